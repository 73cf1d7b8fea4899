/*
 * qualified_columns.c
 *		Taking the target's name off the columns that a statement assigns, as in SET t.v = 1.
 *
 * Most other databases allow that name. To PostgreSQL, t.v is field v of the composite column t,
 * so it is left alone if the target has such a column with such a field.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "nodes/parsenodes.h"
#include "utils/lsyscache.h"

#include "statement/qualified_columns.h"

static bool
has_field(Oid relid, const char *column, const char *field)
{
	Oid type = get_atttype(relid, get_attnum(relid, column));
	Oid composite = OidIsValid(type) ? get_typ_typrelid(getBaseType(type)) : InvalidOid;

	return OidIsValid(composite) && get_attnum(composite, field) != InvalidAttrNumber;
}

static void
unqualify(const RangeVar *target, const List *columns)
{
	const char *name = target->alias != NULL ? target->alias->aliasname : target->relname;
	ListCell *cell;

	foreach (cell, columns)
	{
		ResTarget *column = lfirst_node(ResTarget, cell);
		Node *next = column->indirection != NIL ? linitial(column->indirection) : NULL;

		if (next == NULL || !IsA(next, String) || strcmp(column->name, name) != 0 ||
			has_field(RangeVarGetRelid(target, RowExclusiveLock, true), name, strVal(next)))
			continue;
		column->name = strVal(next);
		column->indirection = list_delete_first(column->indirection);
	}
}

/* PostgreSQL lets only the top-level WITH clause write, so nested ones need no visit. */
static void
unqualify_with(const WithClause *with)
{
	ListCell *cell;

	foreach (cell, with != NULL ? with->ctes : NIL)
	{
		Node *query = lfirst_node(CommonTableExpr, cell)->ctequery;

		if (!IsA(query, SelectStmt))
			unqualify_columns(query);
	}
}

static void
unqualify_insert(const InsertStmt *insert)
{
	unqualify_with(insert->withClause);
	if (insert->onConflictClause != NULL)
		unqualify(insert->relation, insert->onConflictClause->targetList);
}

static void
unqualify_merge(const MergeStmt *merge)
{
	ListCell *cell;

	unqualify_with(merge->withClause);
	foreach (cell, merge->mergeWhenClauses)
		unqualify(merge->relation, lfirst_node(MergeWhenClause, cell)->targetList);
}

void
unqualify_columns(Node *raw)
{
	switch (nodeTag(raw))
	{
		case T_UpdateStmt:
			unqualify_with(((UpdateStmt *) raw)->withClause);
			unqualify(((UpdateStmt *) raw)->relation, ((UpdateStmt *) raw)->targetList);
			break;
		case T_InsertStmt:
			unqualify_insert((InsertStmt *) raw);
			break;
		case T_MergeStmt:
			unqualify_merge((MergeStmt *) raw);
			break;
		case T_DeleteStmt:
			unqualify_with(((DeleteStmt *) raw)->withClause);
			break;
		case T_SelectStmt:
			unqualify_with(((SelectStmt *) raw)->withClause);
			break;
		case T_CreateTableAsStmt:
			unqualify_columns(((CreateTableAsStmt *) raw)->query);
			break;
		case T_ExplainStmt:
			unqualify_columns(((ExplainStmt *) raw)->query);
			break;
		default:
			break;
	}
}
