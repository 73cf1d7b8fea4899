/*
 * row_match.c
 *		Whether two rows of a table are the same, or have the same unique key.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "statement/image.h"
#include "undo/row_match.h"
#include "undo/unique_keys.h"

typedef struct KeyColumn
{
	int column;
	Oid collation;
	TypeCacheEntry *type; /* NULL if values are compared by image, for lack of a hash function */
} KeyColumn;

struct RowKey
{
	TupleDesc type;
	bool nulls_are_equal;
	int count;
	KeyColumn columns[INDEX_MAX_KEYS];
};

bool
column_is_same(TupleDesc type, int column, RowValues a, RowValues b)
{
	const FormData_pg_attribute *attribute = TupleDescAttr(type, column);
	Datum x = a.values[column];
	Datum y = b.values[column];

	if (attribute->attisdropped)
		return true;
	if (a.nulls[column] || b.nulls[column])
		return a.nulls[column] == b.nulls[column];
	return attribute->attbyval ? x == y : image_is_same(x, y, attribute->attlen);
}

bool
rows_are_same(TupleDesc type, RowValues a, RowValues b)
{
	for (int i = 0; i < type->natts; i++)
	{
		if (!column_is_same(type, i, a, b))
			return false;
	}
	return true;
}

static uint64
column_hash(TupleDesc type, int column, RowValues row, uint64 seed)
{
	const FormData_pg_attribute *attribute = TupleDescAttr(type, column);
	Datum value = row.values[column];

	if (attribute->attisdropped || row.nulls[column])
		return hash_combine64(seed, 1);
	if (attribute->attbyval)
		return hash_bytes_extended((unsigned char *) &value, sizeof(Datum), seed);
	return image_hash(value, attribute->attlen, seed);
}

uint64
row_hash(TupleDesc type, RowValues row)
{
	uint64 hash = 0;

	for (int i = 0; i < type->natts; i++)
		hash = column_hash(type, i, row, hash);
	return hash;
}

static KeyColumn
key_column(TupleDesc type, const UniqueKey *key, int position)
{
	int column = key->columns[position] - 1;
	TypeCacheEntry *entry = lookup_type_cache(getBaseType(TupleDescAttr(type, column)->atttypid),
											  TYPECACHE_BTREE_OPFAMILY | TYPECACHE_EQ_OPR_FINFO |
												  TYPECACHE_HASH_EXTENDED_PROC_FINFO);
	bool can_hash =
		entry->btree_opf == key->families[position] && OidIsValid(entry->hash_extended_proc);

	return (KeyColumn){column, key->collations[position], can_hash ? entry : NULL};
}

RowKey *
row_key_of_table(Relation table)
{
	List *keys = unique_keys_in(table);
	const UniqueKey *first;
	RowKey *key;

	if (keys == NIL)
		return NULL;
	first = linitial(keys);
	key = palloc(sizeof(RowKey));
	key->type = CreateTupleDescCopy(RelationGetDescr(table));
	key->nulls_are_equal = first->nulls_are_equal;
	key->count = first->count;
	for (int i = 0; i < key->count; i++)
		key->columns[i] = key_column(key->type, first, i);
	return key;
}

bool
row_has_key(const RowKey *key, RowValues row)
{
	for (int i = 0; key != NULL && i < key->count; i++)
	{
		if (row.nulls[key->columns[i].column] && !key->nulls_are_equal)
			return false;
	}
	return key != NULL;
}

bool
keys_are_equal(const RowKey *key, RowValues a, RowValues b)
{
	for (int i = 0; i < key->count; i++)
	{
		const KeyColumn *part = &key->columns[i];

		if (column_is_same(key->type, part->column, a, b))
			continue;
		if (part->type == NULL || a.nulls[part->column] || b.nulls[part->column] ||
			!DatumGetBool(FunctionCall2Coll(&part->type->eq_opr_finfo, part->collation,
											a.values[part->column], b.values[part->column])))
			return false;
	}
	return true;
}

uint64
key_hash(const RowKey *key, RowValues row)
{
	uint64 hash = 0;

	for (int i = 0; i < key->count; i++)
	{
		const KeyColumn *part = &key->columns[i];

		if (part->type == NULL || row.nulls[part->column])
			hash = column_hash(key->type, part->column, row, hash);
		else
			hash = DatumGetUInt64(FunctionCall2Coll(&part->type->hash_extended_proc_finfo,
													part->collation, row.values[part->column],
													UInt64GetDatum(hash)));
	}
	return hash;
}
