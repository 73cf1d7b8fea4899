/*
 * unique_keys.c
 *		What a table's indexes offer for telling its rows apart, and for finding them.
 *
 * Keys are compared with their indexes' own operators and collations, so that the index can be
 * used, and so that "the same key" means what it does to the constraint.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/stratnum.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/pg_am.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "undo/unique_keys.h"

static bool
is_whole_btree(Relation index)
{
	return index->rd_rel->relam == BTREE_AM_OID && index->rd_index->indisvalid &&
		   RelationGetIndexPredicate(index) == NIL;
}

static UniqueKey *
key_of(Relation index)
{
	UniqueKey *key = palloc(sizeof(UniqueKey));

	key->nulls_are_equal = index->rd_index->indnullsnotdistinct;
	key->count = index->rd_index->indnkeyatts;
	for (int i = 0; i < key->count; i++)
	{
		key->columns[i] = index->rd_index->indkey.values[i];
		key->families[i] = index->rd_opfamily[i];
		key->equalities[i] = get_opfamily_member(index->rd_opfamily[i], index->rd_opcintype[i],
												 index->rd_opcintype[i], BTEqualStrategyNumber);
		key->collations[i] = index->rd_indcollation[i];
	}
	return key;
}

static bool
is_nullable(const UniqueKey *key, TupleDesc type)
{
	for (int i = 0; i < key->count; i++)
	{
		if (!TupleDescAttr(type, key->columns[i] - 1)->attnotnull)
			return true;
	}
	return false;
}

List *
unique_keys_in(Relation table)
{
	List *complete = NIL;
	List *nullable = NIL;
	ListCell *cell;

	foreach (cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		if (index->rd_index->indisunique && is_whole_btree(index) &&
			RelationGetIndexExpressions(index) == NIL)
		{
			UniqueKey *key = key_of(index);

			if (index->rd_index->indisprimary)
				complete = lcons(key, complete);
			else if (is_nullable(key, RelationGetDescr(table)))
				nullable = lappend(nullable, key);
			else
				complete = lappend(complete, key);
		}
		index_close(index, NoLock);
	}
	return list_concat(complete, nullable);
}

void
add_comparison(StringInfo sql, Oid type, const char *left, Oid comparison, const char *right)
{
	Oid base = getBaseType(type);

	/* The parser does not take a domain over an enum for an enum. */
	if (base != type && type_is_enum(base))
	{
		left = psprintf("%s::%s", left, format_type_be_qualified(base));
		right = psprintf("%s::%s", right, format_type_be_qualified(base));
	}
	generate_operator_clause(sql, left, type, comparison, right, type);
}

char *
unique_key_condition(const UniqueKey *key, TupleDesc type, const char *left, const char *right)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < key->count; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(type, key->columns[i] - 1);
		const char *name = quote_identifier(NameStr(column->attname));

		appendStringInfoString(&sql, i > 0 ? " AND (" : "(");
		add_comparison(&sql, column->atttypid, psprintf("%s%s", left, name), key->equalities[i],
					   psprintf("%s%s", right, name));
		if (key->collations[i] != column->attcollation)
			appendStringInfo(&sql, " COLLATE %s", generate_collation_name(key->collations[i]));

		/* IS NULL would also hold for a composite value whose fields are all NULL. */
		if (key->nulls_are_equal && !column->attnotnull)
			appendStringInfo(
				&sql, " OR %s%s IS NOT DISTINCT FROM NULL AND %s%s IS NOT DISTINCT FROM NULL", left,
				name, right, name);
		appendStringInfoChar(&sql, ')');
	}
	return sql.data;
}

Bitmapset *
leading_columns_of(Oid relid)
{
	Relation table = table_open(relid, NoLock);
	Bitmapset *columns = NULL;
	ListCell *cell;

	foreach (cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		if (is_whole_btree(index) && index->rd_index->indkey.values[0] > 0)
			columns = bms_add_member(columns, index->rd_index->indkey.values[0]);
		index_close(index, NoLock);
	}
	table_close(table, NoLock);
	return columns;
}

Bitmapset *
columns_of_index(Oid index_id, Oid relid)
{
	Relation index = index_open(index_id, AccessShareLock);
	Bitmapset *used = NULL;
	Bitmapset *columns = NULL;

	pull_varattnos((Node *) RelationGetIndexExpressions(index), 1, &used);
	pull_varattnos((Node *) RelationGetIndexPredicate(index), 1, &used);
	for (int i = 0; i < index->rd_index->indnkeyatts; i++)
		used = bms_add_member(used, index->rd_index->indkey.values[i] -
										FirstLowInvalidHeapAttributeNumber);

	/* A partition has its parent's columns, but perhaps in another order. */
	for (int member = -1; (member = bms_next_member(used, member)) >= 0;)
	{
		AttrNumber own = (AttrNumber) (member + FirstLowInvalidHeapAttributeNumber);

		if (own > 0)
			columns = bms_add_member(
				columns, get_attnum(relid, get_attname(index->rd_index->indrelid, own, false)));
	}
	index_close(index, NoLock);
	return columns;
}
