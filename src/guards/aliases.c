/*
 * aliases.c
 *		Terms that have been given a name, as in WITH p AS (SELECT :end_date::date AS last_day).
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "guards/aliases.h"

/* Further ones are overlooked, which keeps the work linear. */
#define MAX_ALIASES 100

typedef struct NamedTerm
{
	const char *name;
	const Term *term;
} NamedTerm;

typedef struct Collector
{
	List *aliases;
	const SqlText *sql;
} Collector;

/* With a FROM, the name is likely to label rows rather than to stand for a bound. */
static void
note_query(Collector *collector, const Node *query, const List *names)
{
	const SelectStmt *select = (const SelectStmt *) query;
	ListCell *cell;

	if (!IsA(query, SelectStmt) || select->fromClause != NIL)
		return;
	foreach (cell, select->targetList)
	{
		const ResTarget *column = lfirst(cell);
		int i = foreach_current_index(cell);
		NamedTerm *alias = palloc(sizeof(NamedTerm));

		alias->name = i < list_length(names) ? strVal(list_nth(names, i)) : column->name;
		alias->term = term_from(collector->sql, column->val);
		if (alias->name != NULL && alias->term != NULL &&
			list_length(collector->aliases) < MAX_ALIASES)
			collector->aliases = lappend(collector->aliases, alias);
	}
}

static bool
walk(Node *node, void *collector)
{
	if (node == NULL)
		return false;
	if (IsA(node, CommonTableExpr))
		note_query(collector, ((CommonTableExpr *) node)->ctequery,
				   ((CommonTableExpr *) node)->aliascolnames);
	if (IsA(node, RangeSubselect) && ((RangeSubselect *) node)->alias != NULL)
		note_query(collector, ((RangeSubselect *) node)->subquery,
				   ((RangeSubselect *) node)->alias->colnames);
	return raw_expression_tree_walker(node, walk, collector);
}

List *
aliases_collect(List *aliases, const SqlText *sql, Node *tree)
{
	Collector collector = {.aliases = aliases, .sql = sql};

	walk(tree, &collector);
	return collector.aliases;
}

Term *
aliases_find(const List *aliases, const Node *node)
{
	ListCell *cell;

	if (IsA(node, SubLink) && ((const SubLink *) node)->subLinkType == EXPR_SUBLINK)
	{
		const List *columns = ((SelectStmt *) ((const SubLink *) node)->subselect)->targetList;

		if (list_length(columns) == 1)
			node = linitial_node(ResTarget, columns)->val;
	}
	foreach (cell, aliases)
	{
		const NamedTerm *alias = lfirst(cell);

		if (IsA(node, ColumnRef) && strcmp(alias->name, expression_name(node)) == 0)
			return memcpy(palloc(sizeof(Term)), alias->term, sizeof(Term));
	}
	return NULL;
}
