/*
 * comparison.c
 *		Hashing rows, and telling whether an old row is byte for byte what a new one would write.
 *
 * Values are compared by their images, as datum_image_eq does. Equality would not do: 1.0 equals
 * 1.00, and json has no equality at all. The keys of a MERGE go by their type's own hash and
 * equality, since keys that are equal match whatever their images are.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "statement/diff/comparison.h"
#include "statement/image.h"
#include "statement/row_value.h"
#include "statement/source_rows.h"

/* What NULL is hashed as. Any value would do that data are unlikely to hold. */
#define NULL_HASH UINT64CONST(0xD6E8FEB86659FD93)

/* A value or a key, as each side has it. */
typedef struct Pair
{
	RowValue new;
	RowValue old;
	uint64 mask;        /* the bits of a Datum that count, if it is passed by value */
	FmgrInfo *hash;     /* NULL if its image is hashed */
	FmgrInfo *equality; /* NULL if it matches only the same image */
	Oid collation;
} Pair;

typedef struct Pairs
{
	Pair *items;
	int count;
	int new_columns; /* how many leading columns of a new row they need */
} Pairs;

struct Comparison
{
	ExprContext *per_row;
	Pairs values;
	Pairs keys; /* for a REPLACE, the values again */
};

bool
key_type_can_pair(Oid type)
{
	return OidIsValid(lookup_type_cache(type, TYPECACHE_HASH_EXTENDED_PROC)->hash_extended_proc);
}

/* Besides being quicker, this avoids the function for 64 bits, which first folds them into 32. */
static bool
is_equal_only_by_image(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID || key_type_is_time(type);
}

static Pair *
add_pair(Pairs *pairs, Expr *new)
{
	Pair *pair = &pairs->items[pairs->count++];

	pair->new = row_value_prepare(new);
	if (pair->new.by_value)
		pair->mask = PG_UINT64_MAX >> (64 - BITS_PER_BYTE * pair->new.length);
	pairs->new_columns = Max(pairs->new_columns, pair->new.column);
	return pair;
}

static void
add_value(Pairs *values, Expr *value)
{
	Pair *pair = add_pair(values, value);

	pair->old = (RowValue){.column = (AttrNumber) values->count,
						   .length = pair->new.length,
						   .by_value = pair->new.by_value};
}

/* A key is one column, perhaps under a cast. The old row has that column at another position. */
static void
add_key(Pairs *keys, const Key *key, AttrNumber position)
{
	Pair *pair = add_pair(keys, key->value);
	Oid type = exprType((Node *) key->value);
	Expr *moved = copyObjectImpl(key->value);
	List *columns = pull_vars_of_level((Node *) moved, 0);
	ListCell *cell;

	foreach (cell, columns)
		lfirst_node(Var, cell)->varattno = position;
	pair->old = row_value_prepare(moved);
	pair->collation = key->collation;
	if (is_equal_only_by_image(type))
		return;
	pair->hash = palloc(sizeof(FmgrInfo));
	fmgr_info(lookup_type_cache(type, TYPECACHE_HASH_EXTENDED_PROC)->hash_extended_proc,
			  pair->hash);
	if (key->stand_in == NULL)
		return;
	pair->equality = palloc(sizeof(FmgrInfo));
	fmgr_info(get_opcode(key->equality), pair->equality);
}

Comparison *
comparison_create(const DiffLayout *layout)
{
	Comparison *comparison = palloc0(sizeof(Comparison));
	Pairs *values = &comparison->values;
	Pairs *keys = &comparison->keys;
	ListCell *cell;

	comparison->per_row = CreateStandaloneExprContext();
	values->items = palloc0(list_length(layout->values) * sizeof(Pair));
	foreach (cell, layout->values)
		add_value(values, lfirst(cell));
	keys->items = palloc0(list_length(layout->keys) * sizeof(Pair));
	foreach (cell, layout->keys)
		add_key(keys, lfirst(cell), (AttrNumber) (values->count + keys->count + 1));
	if (layout->keys == NIL)
		*keys = *values;
	return comparison;
}

static MemoryContext
begin_row(const Comparison *comparison)
{
	return MemoryContextSwitchTo(comparison->per_row->ecxt_per_tuple_memory);
}

static void
end_row(MemoryContext previous)
{
	MemoryContext used = MemoryContextSwitchTo(previous);

	if (!used->isReset)
		MemoryContextReset(used);
}

static pg_attribute_always_inline uint64
hash_of(const Pair *pair, Datum value)
{
	if (pair->hash != NULL)
		return DatumGetUInt64(FunctionCall2Coll(pair->hash, pair->collation, value, 0));
	if (pair->new.by_value)
		return value & pair->mask;
	return image_hash(value, pair->new.length, 0);
}

static pg_attribute_always_inline uint64
hash_row(const Comparison *comparison, TupleTableSlot *row, bool is_new)
{
	MemoryContext previous = begin_row(comparison);
	uint64 hash = 0;

	if (is_new)
		slot_getsomeattrs(row, comparison->keys.new_columns);
	for (int i = 0; i < comparison->keys.count; i++)
	{
		const Pair *pair = &comparison->keys.items[i];
		NullableDatum key =
			row_value_get(is_new ? &pair->new : &pair->old, row, comparison->per_row);

		hash = hash_stir(hash, key.isnull ? NULL_HASH : hash_of(pair, key.value));
	}
	end_row(previous);
	return hash_stir(hash, 0);
}

uint64
comparison_hash_new(const Comparison *comparison, TupleTableSlot *row)
{
	return hash_row(comparison, row, true);
}

uint64
comparison_hash_old(const Comparison *comparison, TupleTableSlot *row)
{
	return hash_row(comparison, row, false);
}

static bool
same_image(const Pair *pair, Datum new, Datum old)
{
	if (pair->new.by_value)
		return ((new ^ old) & pair->mask) == 0;
	return image_is_same(new, old, pair->new.length);
}

static bool
are_equal(const Pair *pair, Datum new, Datum old)
{
	return pair->equality != NULL &&
		   DatumGetBool(FunctionCall2Coll(pair->equality, pair->collation, new, old));
}

static bool
all_agree(const Comparison *comparison, const Pairs *pairs, TupleTableSlot *new,
		  TupleTableSlot *old)
{
	MemoryContext previous = begin_row(comparison);
	bool same = true;

	slot_getsomeattrs(new, comparison->values.new_columns);
	for (int i = 0; same && i < pairs->count; i++)
	{
		const Pair *pair = &pairs->items[i];
		NullableDatum is = row_value_get(&pair->new, new, comparison->per_row);
		NullableDatum was = row_value_get(&pair->old, old, comparison->per_row);

		same = is.isnull == was.isnull && (is.isnull || same_image(pair, is.value, was.value) ||
										   are_equal(pair, is.value, was.value));
	}
	end_row(previous);
	return same;
}

bool
comparison_same_keys(const Comparison *comparison, TupleTableSlot *new, TupleTableSlot *old)
{
	return all_agree(comparison, &comparison->keys, new, old);
}

bool
comparison_same_values(const Comparison *comparison, TupleTableSlot *new, TupleTableSlot *old)
{
	return all_agree(comparison, &comparison->values, new, old);
}
