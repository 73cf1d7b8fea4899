/*
 * implied.c
 *		Proving that the rows which a statement writes pass a condition.
 *
 * The rows' values are put in the place of the condition's columns. The result holds if it is known
 * of the source already, or if it compares two values whose ranges decide it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "stale/implied.h"

typedef struct Proof
{
	const KnownRows *rows;
	const TableScan *scan;
	const List *runs;
	bool lacks_value;
} Proof;

static const TableScan *
scan_of(const Flow *flow, const Var *column)
{
	ListCell *cell;

	foreach (cell, flow->scans)
	{
		if (((TableScan *) lfirst(cell))->number == column->varno)
			return lfirst(cell);
	}
	foreach (cell, flow->removals)
	{
		if (((Removal *) lfirst(cell))->scan->number == column->varno)
			return ((Removal *) lfirst(cell))->scan;
	}
	return flow->target != NULL && flow->target->number == column->varno ? flow->target : NULL;
}

/* Of Rows, as in flow->summaries: the branches of a UNION, for instance. */
static List *
summaries_of(const Flow *flow, const Var *unknown)
{
	List *found = NIL;
	ListCell *cell;

	CHECK_FOR_INTERRUPTS();
	foreach (cell, flow->summaries)
	{
		const Rows *summary = lfirst(cell);

		if (!equal(linitial(summary->columns), unknown))
			continue;
		if (equal(llast(summary->columns), unknown))
			return NIL;
		found = lappend(found, lfirst(cell));
	}
	return found;
}

static bool
reads_clock(Oid function, void *unused)
{
	return func_volatile(function) != PROVOLATILE_IMMUTABLE &&
		   (get_func_nargs(function) == 0 || function == F_AGE_TIMESTAMP ||
			function == F_AGE_TIMESTAMPTZ);
}

/* The result of a volatile function or an aggregate is a Var of no scan, with no summary. */
static bool
is_unsteady(Node *node, void *arg)
{
	const Flow *flow = arg;
	List *summaries;
	ListCell *cell;

	if (node == NULL)
		return false;
	if (IsA(node, Param))
		return BUILTIN_OF(((Param *) node)->paramid) == BUILTIN_RUN_ID ||
			   BUILTIN_OF(((Param *) node)->paramid) == BUILTIN_BACKFILL_ID;
	if (!IsA(node, Var))
		return IsA(node, SQLValueFunction) || check_functions_in_node(node, reads_clock, NULL) ||
			   expression_tree_walker(node, is_unsteady, arg);
	if (scan_of(flow, (Var *) node) != NULL || list_member_int(flow->series, ((Var *) node)->varno))
		return false;
	check_stack_depth();
	summaries = summaries_of(flow, (Var *) node);
	foreach (cell, summaries)
	{
		if (is_unsteady(llast(((Rows *) lfirst(cell))->columns), arg))
			return true;
	}
	return summaries == NIL;
}

bool
value_is_steady(const Flow *flow, Node *value)
{
	return !is_unsteady(value, unconstify(Flow *, flow));
}

static bool
is_declared_not_null(Oid relid, int column)
{
	HeapTuple row =
		SearchSysCacheCopy2(ATTNUM, ObjectIdGetDatum(relid), Int16GetDatum((int16) column));

	return row != NULL && ((Form_pg_attribute) GETSTRUCT(row))->attnotnull;
}

static bool
facts_refuse_null(const List *facts, Node *value)
{
	ListCell *cell;

	foreach (cell, facts)
	{
		const Fact *fact = lfirst(cell);
		const NullTest *test = (const NullTest *) fact->clause;

		if (IsA(test, NullTest) && test->nulltesttype == IS_NOT_NULL && equal(test->arg, value))
			return true;
		if (fact->operator_strategy != 0 && !fact->nulls_match &&
			(equal(without_casts(fact->sides[0]), value) ||
			 equal(without_casts(fact->sides[1]), value)))
			return true;
	}
	return false;
}

static bool
column_is_never_null(const KnownRows *rows, const Var *column)
{
	const TableScan *scan = scan_of(rows->flow, column);
	List *summaries = summaries_of(rows->flow, column);
	ListCell *cell;

	if (scan != NULL)
		return is_declared_not_null(scan->relid, column->varattno);
	foreach (cell, summaries)
	{
		const Rows *summary = lfirst(cell);

		if (!value_is_never_null(&(KnownRows){rows->flow, .facts = summary->facts},
								 llast(summary->columns)))
			return false;
	}
	return summaries != NIL;
}

bool
value_is_never_null(const KnownRows *rows, Node *value)
{
	ListCell *cell;

	check_stack_depth();
	value = without_casts(value);
	if (IsA(value, Const))
		return !((Const *) value)->constisnull;
	foreach (cell, rows->values)
	{
		if (lfirst(cell) != NULL && equal(without_casts(lfirst(cell)), value) &&
			is_declared_not_null(rows->relid, foreach_current_index(cell) + 1))
			return true;
	}
	if (IsA(value, Param) || facts_refuse_null(rows->facts, value) ||
		limit_of(rows->flow, value, rows->facts) != NULL)
		return true;
	if (IsA(value, CoalesceExpr) && value_unwrapped(value) == value)
		return value_is_never_null(rows, llast(((CoalesceExpr *) value)->args));
	return IsA(value, Var) && column_is_never_null(rows, (Var *) value);
}

static Node *
put_values(Node *node, void *arg)
{
	Proof *proof = arg;
	const Var *column = (const Var *) node;
	Node *value;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, put_values, arg);

	/* Other scans' numbers mean something only in their own statement. */
	if (column->varno != proof->scan->number)
	{
		proof->lacks_value |= proof->scan != proof->rows->flow->target;
		return node;
	}
	value = list_nth(proof->rows->values, column->varattno - 1);
	proof->lacks_value |= value == NULL;
	return value != NULL ? value : node;
}

static bool
ranges_decide(Range left, int strategy, Range right)
{
	bool is_below = left.high != PG_INT64_MAX && right.low != PG_INT64_MIN;
	bool is_above = left.low != PG_INT64_MIN && right.high != PG_INT64_MAX;

	if (strategy == BTLessStrategyNumber)
		return is_below && left.high < right.low;
	if (strategy == BTGreaterStrategyNumber)
		return is_above && left.low > right.high;
	return (strategy == BTGreaterEqualStrategyNumber || (is_below && left.high <= right.low)) &&
		   (strategy == BTLessEqualStrategyNumber || (is_above && left.low >= right.high));
}

/* Different texts or fractions can have one position, so their ranges prove nothing. */
static bool
holds_by_ranges(const Proof *proof, Node *left, int strategy, Node *right)
{
	RowLimit *limits[] = {limit_of(proof->rows->flow, left, proof->rows->facts),
						  limit_of(proof->rows->flow, right, proof->rows->facts)};
	ListCell *cell;

	if (limits[0] == NULL || limits[1] == NULL || line_of(limits[0]->type) < LINE_INTEGER)
		return false;
	foreach (cell, proof->runs)
	{
		if (!ranges_decide(limit_range(limits[0], lfirst(cell)), strategy,
						   limit_range(limits[1], lfirst(cell))))
			return false;
	}
	return true;
}

static bool
comparison_holds(Proof *proof, const Fact *fact)
{
	Node *left = without_casts(flow_simplify(put_values(fact->sides[0], proof)));
	Node *right = without_casts(flow_simplify(put_values(fact->sides[1], proof)));
	int strategy = fact->operator_strategy;

	if (strategy != BTLessStrategyNumber && strategy != BTGreaterStrategyNumber &&
		list_member(values_equal_to(left, proof->rows->facts), right) &&
		(fact->nulls_match || value_is_never_null(proof->rows, left)))
		return true;
	return fact->strategy != 0 && holds_by_ranges(proof, left, strategy, right);
}

static bool all_hold(Proof *proof, const List *facts);

static bool
fact_holds(Proof *proof, const Fact *fact)
{
	Node *clause;
	ListCell *cell;

	check_stack_depth();
	foreach (cell, fact->arms)
	{
		if (all_hold(proof, lfirst(cell)))
			return true;
	}
	proof->lacks_value = false;
	clause = put_values(fact->clause, proof);
	if (proof->lacks_value || !value_is_steady(proof->rows->flow, clause))
		return false;

	/* A comparison that was not written as one has just its two sides as its clause. */
	if (!IsA(clause, List))
	{
		clause = flow_simplify(clause);
		if (equal(clause, makeBoolConst(true, false)))
			return true;
		foreach (cell, proof->rows->facts)
		{
			if (equal(((Fact *) lfirst(cell))->clause, clause))
				return true;
		}
	}
	return fact->operator_strategy != 0 && comparison_holds(proof, fact);
}

static bool
all_hold(Proof *proof, const List *facts)
{
	ListCell *cell;

	foreach (cell, facts)
	{
		CHECK_FOR_INTERRUPTS();
		if (!fact_holds(proof, lfirst(cell)))
			return false;
	}
	return true;
}

bool
rows_pass(const KnownRows *rows, const TableScan *scan, const List *facts, const List *runs)
{
	return rows->relid == scan->relid && all_hold(&(Proof){rows, scan, runs}, facts);
}

List *
columns_mentioned(const List *mentions, const TableScan *scan)
{
	List *columns = NIL;
	ListCell *cell;

	foreach (cell, pull_var_clause((Node *) unconstify(List *, mentions), 0))
	{
		if (lfirst_node(Var, cell)->varno == scan->number)
			columns = list_append_unique_int(columns, lfirst_node(Var, cell)->varattno);
	}
	return columns;
}
