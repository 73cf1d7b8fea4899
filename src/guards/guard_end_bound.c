/*
 * guard_end_bound.c
 *		Bounds that leave a sliver out between two runs, or give one instant to both.
 *
 * Where a column has both bounds, the first run's upper one is held against the next run's lower
 * one, which a lag on both does not disturb. An upper bound alone is judged by its marker.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "guards/guards.h"

/* A condition with more is generated, and judging it would take the square of their number. */
#define MOST_BOUNDS 100

/* A comparison of a column, or of a function of one, with markers. */
typedef struct Bound
{
	Fact *fact;
	Var *column;
	Node *value;
	bool is_upper;
	bool is_strict;
} Bound;

typedef struct Check
{
	Review *review;
	Flow *flow;
	Slice run;
	List *bounds; /* those of one condition */
} Check;

/* In positions of a timestamp: what a bound of 23:59:59, 23:59 or the last midnight leaves out. */
static bool
is_sliver(int64 gap)
{
	return (gap > 0 && gap < USECS_PER_SEC) || gap + 1 == USECS_PER_MINUTE ||
		   (llabs(gap + 1 - USECS_PER_DAY) <= USECS_PER_HOUR && (gap + 1) % USECS_PER_HOUR == 0);
}

/* The least that two values of a column can differ by, as for timestamp(0). */
static int64
precision_of(const Var *column)
{
	int64 precision = 1;
	int32 digits = column->vartypmod;

	getBaseTypeAndTypmod(column->vartype, &digits);
	for (; digits >= 0 && digits < MAX_TIMESTAMP_PRECISION; digits++)
		precision *= 10;
	return precision;
}

/* The limit that all of a condition's bounds, or just one, put on a column. */
static RowLimit *
limit_from(const Check *check, const Bound *bound, bool alone)
{
	Flow bare = {.budget = 10000};
	List *facts = NIL;
	Node *subject = bound->fact->sides[bound->fact->sides[0] == bound->value ? 1 : 0];
	RowLimit *limit;
	ListCell *cell;

	foreach (cell, check->bounds)
	{
		if (lfirst(cell) == bound ||
			(!alone && equal(((Bound *) lfirst(cell))->column, bound->column)))
			facts = lappend(facts, ((Bound *) lfirst(cell))->fact);
	}
	limit = limit_of(&bare, (Node *) bound->column, facts);
	return limit != NULL ? limit : limit_of(&bare, subject, facts);
}

/* The positions that lie between this run and the next: -1 if they share one. */
static bool
measure_gap(const Check *check, RowLimit *limit, int64 *gap)
{
	Slice next = run_after(check->run);
	int64 high = limit != NULL ? limit_range(limit, &check->run).high : PG_INT64_MAX;
	int64 low = limit != NULL ? limit_range(limit, &next).low : PG_INT64_MIN;

	*gap = high != PG_INT64_MAX && low != PG_INT64_MIN ? low - high - 1 : 0;
	return high != PG_INT64_MAX && low != PG_INT64_MIN;
}

static void
object(const Check *check, const Bound *bound, const char *fault, const char *detail)
{
	int offset = expression_offset(bound->value);
	const char *marker = marker_at(check->review, offset);
	bool is_series = list_member_int(check->flow->series, bound->column->varno) &&
					 bound->fact->sides[1] == bound->value && IsA(bound->fact->clause, List);
	const char *what = is_series ? psprintf("generate_series up to %s", marker)
					   : expression_shifts(bound->value)
						   ? psprintf("the bound computed from %s", marker)
						   : psprintf("\"%s%s %s\"", bound->is_upper ? "<" : ">",
									  bound->is_strict ? "" : "=", marker);

	guard_object(check->review, check->flow,
				 (Objection){GUARD_END_BOUND, CERTAIN, offset, psprintf("%s %s", what, fault),
							 detail,
							 is_series ? "End the series at :end_timestamp."
									   : "Write " HALF_OPEN_BOUNDS "."});
}

/* A row that two runs share does no harm if the second only puts it in its own place again. */
static bool
overlap_is_harmless(const Check *check, const Bound *bound, bool has_both)
{
	const Flow *flow = refill_of(check->review, check->flow, check->flow->table);
	bool is_series = list_member_int(check->flow->series, bound->column->varno);
	int64 gap;
	ListCell *cell;

	/* A generous bound beside an exact one, as on a partition key. */
	foreach (cell, is_series ? NIL : check->bounds)
	{
		if (measure_gap(check, limit_from(check, lfirst(cell), false), &gap) && gap == 0)
			return true;
	}

	/* An upper bound alone may give the state at an instant, for a total, a snapshot or a join. */
	foreach (cell, has_both ? NIL : check->flow->scans)
	{
		if (check->flow->aggregates || is_stamped(check->flow) ||
			access_is_closed(((TableScan *) lfirst(cell))->access, check->run))
			return true;
	}
	flow = check->flow->updated != NULL ? check->flow : flow;
	if (flow == NULL || flow->aggregates || flow->accumulates ||
		flow_appends(check->review, flow) || (flow->inserted == NULL && flow->matched == NULL) ||
		(flow->updated == NULL &&
		 sources_are_apart(flow, check->run, run_after(check->run)) != UNFOUNDED))
		return false;

	/* By a key such as the date, the shared row would replace all of the next day. */
	return !statement_replaces_matches(flow->statement) || bound->column->vartype == DATEOID ||
		   list_length(flow->keys) != 1 ||
		   equal(value_of_key(flow, linitial_int(flow->keys)), bound->column) ||
		   line_of(get_atttype(flow->relid, (AttrNumber) linitial_int(flow->keys))) < LINE_DATE;
}

/* The lower bound on the same column, or on another one as in valid_from <= x AND valid_to > x. */
static const Bound *
find_lower(const Check *check, const Bound *upper, bool same_column)
{
	ListCell *cell;

	foreach (cell, check->bounds)
	{
		const Bound *other = lfirst(cell);

		if (!other->is_upper &&
			(same_column ? equal(other->column, upper->column) : equal(other->value, upper->value)))
			return other;
	}
	return NULL;
}

/* A column of a UNION, say, may hold only whole days, whatever its type. */
static bool
is_derived(const Flow *flow, const Var *column)
{
	ListCell *cell;

	foreach (cell, flow->summaries)
	{
		const Rows *summary = lfirst(cell);

		if (equal(linitial(summary->columns), column) && !IsA(llast(summary->columns), Var))
			return true;
	}
	return false;
}

/* Does a bound on a timestamp end at the start of the last day, hour, minute or second? */
static bool
stops_short(const Check *check, const Bound *bound, const RowLimit *limit, int64 high, int64 gap)
{
	int64 precision = precision_of(bound->column);

	if (gap != 0 && is_sliver(gap))
		return gap >= precision;
	if (expression_shifts(bound->value) ||
		(expression_markers(bound->value) & ~INCLUSIVE_END_MARKERS) != 0)
		return false;
	return high % (precision == USECS_PER_SEC ? USECS_PER_MINUTE : USECS_PER_SEC) == 0 ||
		   check->run.end - time_of_position(high, limit->type, true, check->run.start) ==
			   USECS_PER_DAY - USECS_PER_HOUR;
}

/* Is the one value that two runs share a boundary? Otherwise it is a day that holds both. */
static bool
is_next_start(const Check *check, RowLimit *limit, uint32 markers)
{
	Range range = limit_range(limit, &check->run);

	return range.low < range.high &&
		   ((markers & 1 << BUILTIN_INTERVAL_END) != 0 ||
			time_of_position(range.low, limit->type, false, check->run.start) == check->run.start);
}

static void
check_upper(const Check *check, const Bound *bound)
{
	RowLimit *own = limit_from(check, bound, true);
	RowLimit *all = limit_from(check, bound, false);
	const Bound *lower = find_lower(check, bound, true);
	uint32 markers = expression_markers(bound->value);
	bool is_plain = !expression_shifts(bound->value);
	int64 gap;
	bool has_both = measure_gap(check, all, &gap);
	Range range = all != NULL ? limit_range(all, &check->run) : RANGE_ALL;
	bool is_timestamp = all != NULL && line_of(all->type) >= LINE_LOCAL &&
						line_of(getBaseType(bound->column->vartype)) >= LINE_LOCAL;

	if ((own != NULL && limit_range(own, &check->run).high != range.high) ||
		(!has_both && find_lower(check, bound, false) != NULL))
		return;
	if (is_plain && bound->is_strict && (markers & ~INCLUSIVE_END_MARKERS) == 0)
		object(check, bound, "leaves out the end of the interval",
			   "The :end_ markers are inclusive: they name a time within the interval.");
	else if (has_both ? gap == -1 && (is_timestamp || is_next_start(check, all, markers))
					  : is_plain && !bound->is_strict && markers == 1 << BUILTIN_INTERVAL_END)
	{
		if (!overlap_is_harmless(check, bound, has_both))
			object(check, bound, "includes the start of the next interval",
				   "Rows at that time would belong to two runs.");
	}
	else if (list_member_int(check->flow->series, bound->column->varno) ||
			 is_derived(check->flow, bound->column))
		return;
	else if (gap == 1 && lower != NULL &&
			 (is_timestamp || ((markers & END_MARKERS) != 0 && line_of(all->type) == LINE_DATE)))
		object(check, lower->is_strict ? lower : bound,
			   lower->is_strict ? "leaves out the start of the interval"
								: "leaves out the end of the interval",
			   "No run would take the rows at that time.");
	else if (is_timestamp && stops_short(check, bound, all, range.high, gap))
		object(check, bound, "stops a timestamp short of the end of the interval",
			   "No run would take the rows that come after it.");
}

/* A time that is chosen among columns, or read from a document, is judged as one column. */
static Node *
as_column(Node *node, void *unused)
{
	bool chooses = node != NULL && (IsA(node, CoalesceExpr) || IsA(node, MinMaxExpr));
	bool reads = node != NULL && IsA(node, CoerceViaIO) && IsA(((CoerceViaIO *) node)->arg, OpExpr);
	List *columns = chooses || reads ? pull_var_clause(node, 0) : NIL;

	if (list_length(columns) < (chooses ? 2 : 1) || expression_markers(node) != 0 ||
		expression_shifts(node))
		return expression_tree_mutator(node, as_column, NULL);
	return (Node *) makeVar(0, linitial_node(Var, columns)->varattno, exprType(node), -1,
							InvalidOid, 0);
}

static void
check_condition(Check check, const List *facts)
{
	ListCell *cell;

	CHECK_FOR_INTERRUPTS();
	check.bounds = NIL;
	foreach (cell, facts)
	{
		Fact *fact = memcpy(palloc(sizeof(Fact)), lfirst(cell), sizeof(Fact));
		int side = fact->strategy != 0 && contain_var_clause(fact->sides[1]) ? 1 : 0;
		List *columns = NIL;
		Bound *bound = palloc(sizeof(Bound));

		if (fact->strategy != 0 && !fact->is_equality)
		{
			fact->sides[side] = as_column(fact->sides[side], NULL);
			columns = pull_var_clause((Node *) list_make2(fact->sides[0], fact->sides[1]), 0);
		}
		for (int i = 0; i < list_length(fact->arms); i++)
			check_condition(check, list_nth(fact->arms, i));
		if (list_length(columns) != 1 || expression_markers(fact->sides[1 - side]) == 0)
			continue;
		*bound = (Bound){fact, linitial(columns), fact->sides[1 - side],
						 (fact->strategy < BTEqualStrategyNumber) == (side == 0),
						 fact->strategy == BTLessStrategyNumber ||
							 fact->strategy == BTGreaterStrategyNumber};
		check.bounds = lappend(check.bounds, bound);
	}
	foreach (cell, list_length(check.bounds) <= MOST_BOUNDS ? check.bounds : NIL)
	{
		if (((Bound *) lfirst(cell))->is_upper)
			check_upper(&check, lfirst(cell));
	}
}

void
guard_end_bound(Review *review, Flow *flow)
{
	ListCell *cell;

	foreach (cell, flow->conditions)
		check_condition((Check){review, flow, review_run(review, 0)}, lfirst(cell));
}
