/*
 * guard_removals.c
 *		Runs that would remove the rows of other runs by a condition, even one at a time.
 *
 * Two runs may well remove the same rows: they then take turns. The harm is done if the later one
 * cannot make them again, because its source is other rows than the earlier one's.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "guards/guards.h"

/* When a condition such as hour = :hour comes round again. Not every month has a 31st. */
static const Interval cycles[] = {
	{.time = USECS_PER_HOUR}, {.day = 1}, {.day = 7}, {.month = 1}, {.month = 2}, {.month = 12}};

static int
sides_of_time_markers(const Fact *fact, const TableScan *scan)
{
	Node *clause = fact->clause;
	const char *name = is_opclause(clause) ? get_opname(((OpExpr *) clause)->opno) : "";

	if (expression_markers(clause) == 0 ||
		!bms_overlap(numbers_in((Node *) scan->columns), numbers_in(clause)) ||
		is_notclause(clause) || IsA(clause, DistinctExpr) || strcmp(name, "<>") == 0 ||
		(IsA(clause, ScalarArrayOpExpr) && !((ScalarArrayOpExpr *) clause)->useOr))
		return 0;
	if (fact->strategy == 0 || fact->is_equality)
		return BOTH_SIDES;
	return (fact->strategy < BTEqualStrategyNumber) == (expression_markers(fact->sides[1]) != 0)
			   ? SIDE_HIGH
			   : SIDE_LOW;
}

/* The sides on which markers may bound a scan, also in ways that give no limit, such as LIKE. */
static int
sides_bounded(const TableScan *scan)
{
	return sides_bounded_by(sides_of_time_markers, scan->facts, scan);
}

/* Is a removal that has no limits tied to the run in another way, so that none can be judged? */
static bool
may_be_bounded(const Review *review, const Flow *flow, const Removal *removal)
{
	const Statement *statement = flow->statement;
	const TableScan *scan = removal->scan;
	TokenRange condition = statement->kind == STATEMENT_PLAIN ? statement->range
						   : statement->kind == STATEMENT_MERGE
							   ? (TokenRange){statement->condition.end, statement->range.end}
							   : statement->condition;
	bool is_linked = facts_link(scan->facts, scan);
	bool has_marker =
		has_time_marker(statement, condition) || has_time_marker(statement, statement->with);

	for (int i = 0; i < list_length(scan->facts); i++)
	{
		const Fact *fact = list_nth(scan->facts, i);
		const Bitmapset *numbers = fact->strategy != 0 ? numbers_in(fact->clause) : NULL;

		is_linked |= bms_is_member(scan->number, numbers) && bms_num_members(numbers) > 1;
	}

	/* The rows of another table may stand for the interval, if they are picked or staged by it. */
	if (is_linked)
		return has_marker || removal->is_command || flow != linitial(review->flows);
	return scan->is_scalar || sides_bounded(scan) == BOTH_SIDES ||
		   (has_marker && get_rel_relkind(scan->relid) == RELKIND_VIEW);
}

/* Does a later statement use the table's rows, as those of a staging table? Counting is no use. */
bool
removal_is_of_staging(const Review *review, const Flow *refill, bool by_routines)
{
	bool is_later = false;
	bool only_counts = OidIsValid(refill->relid);
	ListCell *cell;

	foreach (cell, review->flows)
	{
		const Flow *flow = lfirst(cell);

		if (is_later && flow->hides_writes && by_routines)
			return true;
		only_counts &= !is_later || flow->is_analyzed;
		for (int i = 0; is_later && i < list_length(flow->scans); i++)
			only_counts &= flow->aggregates && bms_is_empty(flow->measured) &&
						   !scan_feeds(flow, list_nth(flow->scans, i));
		is_later |= flow == refill;
	}
	return !only_counts && script_has_access(review, refill, refill->table, ACCESS_READ);
}

/* The target's own condition does not count. */
static bool
source_has_marker(const Statement *statement)
{
	return has_time_marker(statement, statement->kind == STATEMENT_PLAIN ? statement->range
																		 : statement->source) ||
		   has_time_marker(statement, statement->with) ||
		   (statement->kind == STATEMENT_MERGE && has_time_marker(statement, statement->condition));
}

/* May an earlier statement have left one interval in a table for this one? */
static bool
follows_staging(const Review *review, const Flow *refill, bool by_routines)
{
	for (int i = 0; list_nth(review->flows, i) != refill; i++)
	{
		const Flow *flow = list_nth(review->flows, i);

		if (has_time_marker(flow->statement, flow->statement->range) &&
			((flow->hides_writes && by_routines) ||
			 (flow->table != NULL && flow_has_access(refill, flow->table, ACCESS_READ) &&
			  script_has_access(review, NULL, flow->table, ACCESS_CLEAR))))
			return true;
	}
	return false;
}

/* The second run removes rows of the first. Are they lost? */
static Certainty
loses_rows(const Review *review, const Flow *refill, const Removal *removal, Slice a, Slice b)
{
	const Access *removed = removal->scan->access;
	Certainty sure;
	const List *sources = main_sources(refill, a, &sure);
	const Access *source = sources != NIL ? linitial(sources) : NULL;
	Certainty apart = sources_are_apart(refill, a, b);
	bool is_short = (refill->inserted != NULL && !access_meets_itself(refill->inserted, a, b)) ||
					(access_exceeds(removed, refill->inserted, b, 1) & SIDE_LOW) != 0;

	/* A month to date may be stamped with the day up to which it goes. */
	if (access_is_closed(removed, a) && access_is_same(removed, a, b))
		return !is_short                                                    ? apart
			   : source != NULL && apart == UNFOUNDED && is_stamped(refill) ? LIKELY
																			: CERTAIN;

	/* A window that moves may be meant to hold other times than its source, as a forecast does. */
	if (access_is_closed(removed, a))
		return is_short && access_exceeds(removed, source, b, 0) != 0 ? CERTAIN
			   : is_short                                             ? LIKELY
																	  : Min(apart, LIKELY);
	if (is_short || apart != UNFOUNDED)
		return CERTAIN;

	/* All from some time on may go if the source has all from then on, whatever that time is. */
	for (int i = 0; source == NULL && i < list_length(refill->scans); i++)
	{
		const TableScan *scan = list_nth(refill->scans, i);
		int sides = sides_bounded(scan);

		if (sides != 0 && sides == sides_bounded(removal->scan))
			return UNFOUNDED;
	}

	/* What a function or a lookup makes of a marker is not known, but is hardly the whole table. */
	if (source == NULL)
		return source_has_marker(refill->statement) ||
					   follows_staging(review, refill, !removal->is_command)
				   ? CERTAIN
				   : UNFOUNDED;
	return removed->dimensions == NIL &&
				   dimension_range(source, 0, a).low < dimension_range(source, 0, b).low
			   ? CERTAIN
			   : UNFOUNDED;
}

/* Does a statement after the refill name the table, and so perhaps need it as it is? */
static bool
is_named_later(const Review *review, const Flow *refill)
{
	const Tokens *tokens = review->text->tokens;
	const char *name = get_rel_name(refill->relid);

	for (int i = refill->statement->range.end; name != NULL && i < tokens->count; i++)
	{
		if (token_is_name(tokens, i) && strcmp(token_at(tokens, i)->value, name) == 0)
			return true;
	}
	return name == NULL;
}

/* A DELETE may have a purpose of its own, and a table may keep just the latest rows. */
static bool
may_be_meant(const Review *review, const Flow *refill, const Removal *removal, Slice a, Slice b)
{
	const TableScan *scan = removal->scan;

	if (access_is_closed(scan->access, a))
		return sides_bounded(scan) != BOTH_SIDES ||
			   ((removal->is_command || review->use->runs == 1) &&
				(a.end != b.start || !access_is_same(scan->access, a, b)));
	if (!source_has_marker(refill->statement))
		return removal->is_command || scan->access->dimensions != NIL;
	return removal->is_command && (scan->facts != NIL || is_named_later(review, refill));
}

static void
object(Review *review, Flow *flow, const Removal *removal, Certainty certainty, Slice a, Slice b)
{
	const Access *removed = removal->scan->access;
	Objection objection = {
		GUARD_UNBOUNDED_DELETE, certainty, removal->offset,
		.detail = "Each run would remove or change the rows of the other intervals.",
		.remedy = "Limit it to the run's interval, as in date = :date or " HALF_OPEN_BOUNDS "."};

	if (removal->is_command && removal->scan->facts == NIL)
		objection.message =
			psprintf("all of %s is removed before one interval is inserted", removed->table);
	else if (removed->dimensions == NIL)
		objection.message = psprintf("the condition of %s has no bound in time", removal->what);
	else if (!access_is_closed(removed, a))
		objection.message =
			psprintf("%s has no %s bound in time", removal->what,
					 dimension_range(removed, 0, a).low == PG_INT64_MIN ? "lower" : "upper");
	else
		objection.message =
			psprintf("%s takes in more than a run's source brings back", removal->what);
	if (a.end == b.start && access_is_closed(removed, a) && access_is_same(removed, a, b))
		objection =
			(Objection){GUARD_GRAIN,
						certainty,
						removal->offset,
						psprintf("%s takes in the same rows in neighbouring runs", removal->what),
						"Each run would replace them all with the part from its own interval.",
						"Have the source take in all those rows, or use intervals that fit them."};
	guard_object(review, flow, objection);
}

static Slice
run_later_by(Slice run, const Interval *cycle)
{
	TimestampTz start = DatumGetTimestampTz(DirectFunctionCall2(
		timestamptz_pl_interval, TimestampTzGetDatum(run.start), IntervalPGetDatum(cycle)));

	return slice_of_interval(start, start + (run.end - run.start));
}

static void
check_removal(Review *review, Flow *flow, const Removal *removal)
{
	Access *removed = removal->scan->access;
	const Flow *refill = refill_of(review, flow, removed->table);
	Slice first = review_run(review, 0);

	/* A staging table is emptied so that a later statement or asset finds one interval in it. */
	if (refill == NULL || (removed->dimensions == NIL &&
						   ((removal->is_command && review->use->first.pipeline != NULL) ||
							removal_is_of_staging(review, refill, removal->is_command))))
		return;
	if (access_is_closed(removed, first)
			? !scan_is_understood(removal->scan, first)
			: (review->use->runs == 1 || may_be_bounded(review, flow, removal) ||
			   (removal->closes_rows && (removal->marks_time || review->use->depends_on_past))))
		return;

	/* A DELETE may drop rows that have expired, or a note such as a job's last interval. */
	if (removal->is_command && removal->scan->facts != NIL && refill->inserted != NULL &&
		!access_is_closed(removed, first) &&
		((refill->scans == NIL && refill->arguments == NIL) ||
		 !accesses_meet(removed, &first, refill->inserted, &first)))
		return;

	for (int i = 0; i < PAIRS + (int) lengthof(cycles); i++)
	{
		Slice a = i < PAIRS ? review_run(review, i) : first;
		Slice b = i < PAIRS ? review_run(review, i + 1) : run_later_by(a, &cycles[i - PAIRS]);
		Certainty certainty = b.start >= a.end && access_meets_itself(removed, a, b)
								  ? loses_rows(review, refill, removal, a, b)
								  : UNFOUNDED;

		/* If the backfill ends before the cycle does, the table may hold no other one. */
		if (i >= PAIRS && (b.start - a.start) / (a.end - a.start) >= review->use->runs)
			certainty = Min(certainty, LIKELY);
		if (certainty != UNFOUNDED)
		{
			object(review, flow, removal,
				   may_be_meant(review, refill, removal, a, b) ? LIKELY : certainty, a, b);
			return;
		}
	}
}

void
guard_removals(Review *review, Flow *flow)
{
	ListCell *cell;

	foreach (cell, flow->removals)
		check_removal(review, flow, lfirst(cell));
}
