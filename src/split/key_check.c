/*
 * key_check.c
 *		Whether batches can still be drawn along a table's key.
 *
 * The key was chosen at creation (sql/private/51_keys.sql), and nothing keeps the table from being
 * altered since. These are the changes after which drawing would go on without an error, but badly.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_index.h"
#include "catalog/pg_type.h"
#include "parser/parse_oper.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/typcache.h"
#include "utils/varlena.h"

#include "split/exact_text.h"
#include "split/key_check.h"

/* Without its schema in search_path, a type such as citext would be compared as text. */
static void
require_own_operators(const SplitColumn *column, Oid type)
{
	Oid own = lookup_type_cache(type, TYPECACHE_GT_OPR)->gt_opr;
	Operator found = oper(NULL, list_make1(makeString(">")), type, type, true, -1);
	bool is_own = found != NULL && oprid(found) == own;

	if (found != NULL)
		ReleaseSysCache(found);
	if (!is_own)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("the operators that order the key column \"%s\" are not in search_path",
					   column->name),
				errhint("Add the schema of type %s to search_path.", column->type));
}

/*
 * Bounds are read as the type that the column had. If that loses something, as a date does of a
 * timestamp, a batch may end where it began, and so may every later one. Integers lose nothing.
 */
static AttrNumber
require_column(Relation table, const SplitColumn *column)
{
	AttrNumber number = get_attnum(RelationGetRelid(table), column->name);
	Oid type = split_column_type(column);
	Oid current;

	if (number == InvalidAttrNumber)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("table \"%s\" no longer has the key column \"%s\"",
					   RelationGetRelationName(table), column->name));
	current = getBaseType(get_atttype(RelationGetRelid(table), number));
	if (current != type && !(type_is_integer(current) && type_is_integer(type)))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the type of the key column \"%s\" has changed from %s to %s", column->name,
					   format_type_be(type), format_type_be(current)),
				errhint("Create another backfill for the rows that are left."));
	require_own_operators(column, type);
	return number;
}

static bool
index_begins_with(Oid index, const List *numbers)
{
	Relation relation = relation_open(index, AccessShareLock);
	Form_pg_index form = relation->rd_index;
	bool matches = relation->rd_rel->relam == BTREE_AM_OID && form->indisvalid &&
				   form->indnkeyatts >= list_length(numbers) &&
				   heap_attisnull(relation->rd_indextuple, Anum_pg_index_indpred, NULL);

	for (int i = 0; matches && i < list_length(numbers); i++)
		matches = form->indkey.values[i] == list_nth_int(numbers, i);
	relation_close(relation, NoLock);
	return matches;
}

void
key_check(const Splitting *splitting)
{
	List *name = textToQualifiedNameList(cstring_to_text(splitting->table));
	Relation table = relation_openrv(makeRangeVarFromNameList(name), AccessShareLock);
	List *numbers = NIL;
	bool has_index = false;
	ListCell *cell;

	foreach (cell, splitting->columns)
		numbers = lappend_int(numbers, require_column(table, lfirst(cell)));
	foreach (cell, RelationGetIndexList(table))
		has_index = has_index || index_begins_with(lfirst_oid(cell), numbers);
	if (!has_index)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" no longer has a usable index that begins with its key",
					   RelationGetRelationName(table)),
				errdetail("Without one, every batch would read the whole table."),
				errhint("Create the index again, and then call backfill_retry."));
	relation_close(table, NoLock);
}
