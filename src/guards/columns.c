/*
 * columns.c
 *		Where the columns of an analysed query come from, and what indexes say about columns.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/pg_index.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "compat.h"
#include "guards/columns.h"

/* "levels" has the query at hand first, and then those around it. */
static const Query *
find_cte(const RangeTblEntry *entry, List **levels)
{
	ListCell *cell;

	if (entry->self_reference || (int) entry->ctelevelsup >= list_length(*levels))
		return NULL;
	*levels = list_copy_tail(*levels, (int) entry->ctelevelsup);
	foreach (cell, linitial_node(Query, *levels)->cteList)
	{
		const CommonTableExpr *cte = lfirst(cell);

		if (strcmp(cte->ctename, entry->ctename) == 0)
			return (const Query *) cte->ctequery;
	}
	return NULL;
}

/* What a column stands for one step further down, or NULL. */
static Node *
step_down(const Var *column, List **levels, ColumnOrigin *origin)
{
	const RangeTblEntry *entry = rt_fetch(column->varno, linitial_node(Query, *levels)->rtable);
	const Query *inner = entry->rtekind == RTE_CTE ? find_cte(entry, levels) : entry->subquery;
	List *aliases =
		entry->rtekind == RTE_JOIN ? entry->joinaliasvars : compat_group_expressions(entry);
	const TargetEntry *item;

	if (aliases != NIL)
		return list_nth(aliases, column->varattno - 1);
	if (inner == NULL || inner->commandType != CMD_SELECT ||
		(item = get_tle_by_resno(inner->targetList, column->varattno)) == NULL)
		return NULL;
	*levels = lcons(unconstify(Query *, inner), *levels);
	origin->grouped |= inner->groupClause != NIL || inner->distinctClause != NIL;
	return (Node *) item->expr;
}

ColumnOrigin
column_origin(const AnalyzedStatement *analysis, const char *column)
{
	ColumnOrigin origin = {.grouped = analysis->source->groupClause != NIL};
	List *levels = list_make1(analysis->source);
	Node *next = NULL;
	ListCell *name;
	ListCell *item;

	forboth (name, analysis->filled_columns, item, analysis->source->targetList)
	{
		if (lfirst(name) != NULL && strcmp(lfirst(name), column) == 0)
			next = (Node *) lfirst_node(TargetEntry, item)->expr;
	}
	while (next != NULL)
	{
		const Var *var = (const Var *) next;

		origin.expression = next;
		if (!IsA(next, Var) || var->varlevelsup > 0 || var->varattno <= 0)
			break;
		next = step_down(var, &levels, &origin);
	}
	return origin;
}

List *
columns_of_keys(const Statement *statement)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, statement->keys)
		names = lappend(
			names, makeString(pstrdup(token_at(statement->text->tokens, lfirst_int(cell))->value)));
	return names;
}

/* Are the index's first "count" columns all among the names? */
static bool
starts_with_some(const FormData_pg_index *index, int count, const List *names)
{
	for (int i = 0; i < count; i++)
	{
		char *name = get_attname(index->indrelid, index->indkey.values[i], true);

		if (name == NULL || !list_member(names, makeString(name)))
			return false;
	}
	return true;
}

static bool
has_index(Oid table, const List *names, bool unique)
{
	Relation relation = try_relation_open(table, AccessShareLock);
	List *indexes = relation != NULL ? RelationGetIndexList(relation) : NIL;
	ListCell *cell;

	if (relation != NULL)
		relation_close(relation, NoLock);
	foreach (cell, indexes)
	{
		HeapTuple row = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		const FormData_pg_index *index = row != NULL ? (Form_pg_index) GETSTRUCT(row) : NULL;

		if (index != NULL && index->indisvalid && (index->indisunique || !unique) &&
			heap_attisnull(row, Anum_pg_index_indpred, NULL) &&
			starts_with_some(index, unique ? index->indnkeyatts : 1, names))
			return true;
	}
	return false;
}

bool
columns_are_unique(Oid table, const List *names)
{
	return has_index(table, names, true);
}

bool
columns_are_indexed(Oid table, const List *names)
{
	return has_index(table, names, false);
}
