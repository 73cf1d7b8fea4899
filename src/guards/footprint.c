/*
 * footprint.c
 *		The tables and the users' routines that a statement names.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/catcache.h"
#include "utils/syscache.h"

#include "guards/footprint.h"
#include "guards/terms.h"

typedef struct FootprintWalk
{
	Footprint *footprint;
	const RangeVar *filled; /* by the statement at hand */
	List *with_queries;     /* their names */
} FootprintWalk;

/* set_config counts as a user's, since it hands its value to whatever runs later. */
static bool
is_users_routine(const FuncCall *call)
{
	const char *name = expression_name((const Node *) call);
	CatCList *namesakes;
	bool users;

	if (strcmp(name, "set_config") == 0)
		return true;
	if (list_length(call->funcname) > 1)
		return strcmp(strVal(linitial(call->funcname)), "pg_catalog") != 0;
	namesakes = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	users = namesakes->n_members == 0;
	for (int i = 0; i < namesakes->n_members; i++)
		users |= ((Form_pg_proc) GETSTRUCT(&namesakes->members[i]->tuple))->pronamespace !=
				 PG_CATALOG_NAMESPACE;
	ReleaseSysCacheList(namesakes);
	return users;
}

static bool
has_value_of_run(Node *node, void *unused)
{
	if (node == NULL)
		return false;
	return IsA(node, ParamRef) || IsA(node, ColumnRef) ||
		   strcmp(expression_name(node), PARAM_FUNCTION) == 0 ||
		   raw_expression_tree_walker(node, has_value_of_run, NULL);
}

static void
add_table(FootprintWalk *walk, const RangeVar *table)
{
	Footprint *footprint = walk->footprint;
	String *name = makeString(table->relname);

	if (table == walk->filled)
		footprint->filled = lappend(footprint->filled, name);
	else if (table->schemaname != NULL || !list_member(walk->with_queries, name))
		footprint->read = lappend(footprint->read, name);
}

static const WithClause *
with_clause(const Node *node)
{
	return IsA(node, SelectStmt)   ? ((const SelectStmt *) node)->withClause
		   : IsA(node, InsertStmt) ? ((const InsertStmt *) node)->withClause
		   : IsA(node, UpdateStmt) ? ((const UpdateStmt *) node)->withClause
		   : IsA(node, DeleteStmt) ? ((const DeleteStmt *) node)->withClause
		   : IsA(node, MergeStmt)  ? ((const MergeStmt *) node)->withClause
								   : NULL;
}

static bool walk_footprint(Node *node, void *arg);

/* A WITH query may have the name of a table that it reads, so it is walked before it hides that. */
static void
walk_query(FootprintWalk *walk, Node *query, const WithClause *with)
{
	int outer = list_length(walk->with_queries);
	ListCell *cell;

	foreach (cell, with->ctes)
	{
		const CommonTableExpr *each = lfirst(cell);

		if (!with->recursive)
			walk_footprint(each->ctequery, walk);
		walk->with_queries = lappend(walk->with_queries, makeString(each->ctename));
		if (with->recursive)
			walk_footprint(each->ctequery, walk);
	}
	if (IsA(query, InsertStmt))
		walk->filled = ((InsertStmt *) query)->relation;
	raw_expression_tree_walker(query, walk_footprint, walk);
	walk->with_queries = list_truncate(walk->with_queries, outer);
}

static bool
walk_footprint(Node *node, void *arg)
{
	FootprintWalk *walk = arg;

	CHECK_FOR_INTERRUPTS();
	if (node == NULL)
		return false;
	if (with_clause(node) != NULL)
	{
		walk_query(walk, node, with_clause(node));
		return false;
	}
	if (IsA(node, InsertStmt))
		walk->filled = ((InsertStmt *) node)->relation;
	if (IsA(node, IntoClause))
		walk->filled = ((IntoClause *) node)->rel;
	if (IsA(node, RangeVar))
		add_table(walk, (RangeVar *) node);
	if (IsA(node, FuncCall) && strcmp(expression_name(node), PARAM_FUNCTION) != 0 &&
		is_users_routine((FuncCall *) node))
	{
		walk->footprint->calls = true;
		walk->footprint->hands_on |= has_value_of_run((Node *) ((FuncCall *) node)->args, NULL);
	}

	/* A WITH clause has been walked by now. */
	return !IsA(node, WithClause) && raw_expression_tree_walker(node, walk_footprint, walk);
}

void
footprint_add(Footprint *footprint, Node *tree)
{
	FootprintWalk walk = {.footprint = footprint};

	walk_footprint(tree, &walk);
}
