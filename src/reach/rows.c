/*
 * rows.c
 *		Flattening an analysed query into scans, values and facts.
 *
 * The planner does the like, but only for values that it has been given. Here the markers stay
 * unknown, and each step must keep two promises: a fact of some Rows holds for every one of them,
 * and a row of a scan that fails the scan's facts has no effect on the result.
 */
#include "postgres.h"

#include "access/relation.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "compat.h"
#include "reach/flow.h"

/* Larger values are not followed out of their query: each level could double their size. */
#define LARGEST_VALUE 100
#define COST_OF_QUERY 500

void
flow_spend(Flow *flow, int steps)
{
	CHECK_FOR_INTERRUPTS();
	check_stack_depth();
	if ((flow->budget -= steps) < 0)
		ereport(ERROR, errcode(ERRCODE_STATEMENT_TOO_COMPLEX), errmsg("statement is too complex"));
}

void
rows_restrict(Rows *rows, const List *facts)
{
	ListCell *cell;

	rows->facts = list_concat_copy(rows->facts, facts);
	foreach (cell, rows->scans)
		((TableScan *) lfirst(cell))->facts =
			list_concat_unique_ptr(((TableScan *) lfirst(cell))->facts, facts);
}

Rows *
rows_of_relation(Flow *flow, Oid relid)
{
	Relation relation = relation_open(relid, AccessShareLock);
	Query *view =
		relation->rd_rel->relkind == RELKIND_VIEW ? copyObject(get_view_query(relation)) : NULL;
	Rows *rows = palloc0(sizeof(Rows));
	TableScan *scan = palloc0(sizeof(TableScan));

	*scan = (TableScan){.number = ++flow->numbers, .relid = relid};
	for (int i = 0; i < RelationGetNumberOfAttributes(relation); i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(RelationGetDescr(relation), i);

		scan->columns =
			lappend(scan->columns, column->attisdropped
									   ? NULL
									   : makeVar(scan->number, column->attnum, column->atttypid,
												 column->atttypmod, column->attcollation, 0));
	}
	relation_close(relation, NoLock);
	if (view != NULL)
		return rows_of_query(flow, NULL, view);
	flow->scans = lappend(flow->scans, scan);
	*rows = (Rows){.columns = list_copy(scan->columns), .scans = list_make1(scan)};
	return rows;
}

/* Each use of a WITH query is flattened anew, since each has conditions of its own. */
static Rows *
rows_of_with(Level *level, const RangeTblEntry *entry)
{
	Rows *rows = palloc0(sizeof(Rows));
	ListCell *cell;

	for (Index up = 0; up < entry->ctelevelsup; up++)
		level = level->parent;
	foreach (cell, entry->self_reference ? NIL : level->query->cteList)
	{
		const CommonTableExpr *with = lfirst(cell);

		if (strcmp(with->ctename, entry->ctename) != 0 ||
			((Query *) with->ctequery)->commandType != CMD_SELECT)
			continue;
		rows = rows_of_query(level->flow, level, (Query *) with->ctequery);
		if (with->cterecursive)
			*rows = (Rows){0};
	}
	return rows;
}

/* The rows of VALUES or of a set operation: each column is that of one of the branches. */
static void
add_branch(Flow *flow, Rows *rows, Rows *branch, const List *types)
{
	ListCell *cell;

	foreach (cell, types)
	{
		int i = foreach_current_index(cell);
		Node *value = list_nth(branch->columns, i);
		Fact *same;

		if (i == list_length(rows->columns))
			rows->columns = lappend(
				rows->columns, makeVar(++flow->numbers, 1, lfirst_oid(cell), -1, InvalidOid, 0));
		value_may_be(flow, list_nth(rows->columns, i), value, branch->facts);
		same = fact_compare(value, BTEqualStrategyNumber, list_nth(rows->columns, i));
		same->nulls_match = true;
		rows_restrict(&(Rows){.scans = branch->scans}, list_make1(same));
	}
	rows->scans = list_concat(rows->scans, branch->scans);
}

static Rows *
open_entry(Level *level, const RangeTblEntry *entry)
{
	const MadeTable *made =
		entry->rtekind == RTE_NAMEDTUPLESTORE ? flow_made_table(level->flow, entry->enrname) : NULL;
	Rows *outer = level->rows;
	Rows *rows = palloc0(sizeof(Rows));
	ListCell *cell;

	if (entry->rtekind == RTE_RELATION)
		return rows_of_relation(level->flow, entry->relid);
	if (entry->rtekind == RTE_SUBQUERY)
		return rows_of_query(level->flow, level, entry->subquery);
	if (entry->rtekind == RTE_CTE)
		return rows_of_with(level, entry);
	if (made != NULL && made->content != NULL)
		return rows_of_query(level->flow, NULL, made->content);
	level->rows = rows;
	foreach (cell, entry->values_lists)
		add_branch(level->flow, rows,
				   &(Rows){(List *) flow_simplify(level_value(level, lfirst(cell)))},
				   entry->coltypes);
	level_value(level, (Node *) entry->tablefunc);
	foreach (cell, entry->functions)
	{
		Node *value = level_value(level, lfirst_node(RangeTblFunction, cell)->funcexpr);

		if (list_length(entry->functions) > 1)
			rows->facts = NIL;
		else if (line_of(exprType(value)) != LINE_NONE)
			rows->columns = list_make1(flow_simplify(value));
	}
	level->rows = outer;
	return rows;
}

Rows *
level_entry(Level *level, int index)
{
	if (level->entries[index] == NULL)
		level->entries[index] = open_entry(level, rt_fetch(index, level->query->rtable));
	return level->entries[index];
}

/* An outer join may have put NULLs in the place of this side's columns. */
static void
make_nullable(Level *level, Node *item, List *facts, int side)
{
	ListCell *cell;

	if (IsA(item, JoinExpr))
	{
		make_nullable(level, ((JoinExpr *) item)->larg, facts, 0);
		make_nullable(level, ((JoinExpr *) item)->rarg, facts, 0);
		return;
	}
	foreach (cell, level_entry(level, ((RangeTblRef *) item)->rtindex)->columns)
	{
		if (lfirst(cell) != NULL)
			lfirst(cell) = value_or_null(level->flow, lfirst(cell), facts, side);
	}
}

/* The join of some items of FROM on a condition. It becomes the level's rows. */
static Rows *
join_items(Level *level, const List *items, Node *condition, JoinType type)
{
	Rows *rows = palloc0(sizeof(Rows));
	int number = type == JOIN_FULL ? ++level->flow->numbers : 0;
	List *sides = NIL;
	List *facts;
	ListCell *cell;

	foreach (cell, items)
	{
		sides = lappend(sides, level_join(level, lfirst(cell)));
		rows->facts = list_concat(rows->facts, ((Rows *) llast(sides))->facts);
	}
	level->rows = rows;
	facts = level_facts(level, condition);
	facts = list_concat_copy(rows->facts, facts);
	rows->facts = type == JOIN_INNER ? facts : NIL;
	foreach (cell, sides)
	{
		Rows *side = lfirst(cell);
		bool is_kept =
			type == JOIN_FULL || type == (cell == list_head(sides) ? JOIN_LEFT : JOIN_RIGHT);

		/* The rows of a side that an outer join keeps matter whether or not they match. */
		if (!is_kept)
			rows_restrict(&(Rows){.scans = side->scans}, facts);
		if (is_kept && type != JOIN_FULL)
			rows->facts = side->facts;
		else if (type != JOIN_INNER)
			make_nullable(level, list_nth(items, foreach_current_index(cell)),
						  is_kept ? side->facts : facts,
						  cell == list_head(sides) ? number : -number);
	}
	rows_restrict(&(Rows){.scans = rows->scans}, rows->facts);
	for (int i = list_length(sides) - 1; i >= 0; i--)
		rows->scans = list_concat_copy(((Rows *) list_nth(sides, i))->scans, rows->scans);
	return rows;
}

Rows *
level_join(Level *level, Node *item)
{
	const JoinExpr *join = (const JoinExpr *) item;

	check_stack_depth();
	if (IsA(item, RangeTblRef))
		return level_entry(level, ((RangeTblRef *) item)->rtindex);
	if (IsA(item, FromExpr))
		return join_items(level, ((FromExpr *) item)->fromlist, ((FromExpr *) item)->quals,
						  JOIN_INNER);
	return join_items(level, list_make2(join->larg, join->rarg), join->quals, join->jointype);
}

Level *
level_begin(Flow *flow, Level *parent, Query *query)
{
	Level *level = palloc(sizeof(Level));

	flow_spend(flow, COST_OF_QUERY);
	*level =
		(Level){flow, parent, query, palloc0((list_length(query->rtable) + 1) * sizeof(Rows *)),
				palloc0(sizeof(Rows))};
	return level;
}

static void
add_branches(Level *level, Node *operand, const List *types)
{
	check_stack_depth();
	if (IsA(operand, RangeTblRef))
		add_branch(level->flow, level->rows, level_join(level, operand), types);
	else
	{
		add_branches(level, ((SetOperationStmt *) operand)->larg, types);
		add_branches(level, ((SetOperationStmt *) operand)->rarg, types);
	}
}

static bool
exceeds(Node *node, void *left)
{
	return node != NULL && (--*(int *) left < 0 || expression_tree_walker(node, exceeds, left));
}

Rows *
rows_of_query(Flow *flow, Level *parent, Query *query)
{
	Level *level = level_begin(flow, parent, query);
	Rows *rows = level->rows;
	bool compares_rows = query->hasWindowFuncs || query->hasDistinctOn;
	List *facts;
	ListCell *cell;

	if (query->setOperations != NULL)
		add_branches(level, query->setOperations,
					 ((SetOperationStmt *) query->setOperations)->colTypes);
	else
		rows = level_join(level, (Node *) query->jointree);
	facts = rows->facts;
	level->set_calls = 0;
	foreach (cell, query->setOperations == NULL ? query->targetList : NIL)
	{
		Node *value =
			flow_simplify(level_value(level, (Node *) lfirst_node(TargetEntry, cell)->expr));

		if (query->groupingSets != NIL || exceeds(value, &(int){LARGEST_VALUE}))
			value = value_unknown(flow, value);
		if (!lfirst_node(TargetEntry, cell)->resjunk)
			rows->columns = lappend(rows->columns, value);
	}

	/* A row whose series is empty still counts in a window, or beside another series. */
	if (level->set_calls > 1 || compares_rows)
		rows->facts = facts;
	facts = level_facts(level, query->havingQual);
	level_value(level,
				(Node *) list_make3(query->limitCount, query->limitOffset, query->windowClause));
	rows_restrict(&(Rows){.scans = rows->scans}, rows->facts);
	flow->conditions = lappend(flow->conditions, rows->facts);
	flow->aggregates |= query->hasAggs;
	rows->facts = list_concat_copy(rows->facts, facts);

	/* A total has a row even if no row passes. Which rows come first depends on all of them. */
	if (((query->hasAggs || query->havingQual != NULL) && query->groupClause == NIL) ||
		query->groupingSets != NIL)
		rows->facts = NIL;
	if (query->limitCount != NULL || query->limitOffset != NULL || compares_rows)
	{
		foreach (cell, rows->scans)
		{
			TableScan *scan = lfirst(cell);

			scan->is_apart = true;
			scan->is_limited = query->limitCount != NULL || query->limitOffset != NULL;
		}
		rows->scans = NIL;
	}
	return rows;
}
