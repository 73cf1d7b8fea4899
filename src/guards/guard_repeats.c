/*
 * guard_repeats.c
 *		Runs that would each insert the same rows, with nothing to remove or to match them.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "guards/guards.h"

static void
object(Review *review, Flow *flow, Certainty certainty, int offset, const char *message,
	   const char *remedy)
{
	guard_object(review, flow,
				 (Objection){GUARD_GRAIN, certainty, offset, message,
							 "Several runs would insert the same rows.", remedy});
}

static int
offset_of(const Access *access)
{
	return marker_offset(((Dimension *) linitial(access->dimensions))->limit);
}

/* The sources, if each has rows that both runs take; or else NIL. */
static List *
shared_sources(const Flow *flow, Slice a, Slice b, Certainty *certainty)
{
	List *sources = main_sources(flow, a, certainty);
	ListCell *cell;

	foreach (cell, sources)
	{
		if (!access_meets_itself(lfirst(cell), a, b))
			return NIL;
	}
	return access_meets_itself(flow->inserted, a, b) ? sources : NIL;
}

static void
check_append(Review *review, Flow *flow, Slice a, Slice b)
{
	Certainty certainty;
	List *sources = shared_sources(flow, a, b, &certainty);
	const Node *raw = flow->statement->raw != NULL ? flow->statement->raw->stmt : NULL;
	bool is_same =
		raw != NULL && IsA(raw, InsertStmt) && ((InsertStmt *) raw)->onConflictClause == NULL;
	ListCell *cell;

	foreach (cell, sources)
		is_same &= access_is_same(lfirst(cell), a, b);
	if (sources == NIL || (!is_same && flow->inserted->dimensions == NIL && is_stamped(flow)))
		return;

	/* A later statement may move a watermark, or take the rows out of the source. */
	foreach (cell, flow->scans)
	{
		const char *table = ((TableScan *) lfirst(cell))->access->table;

		if (table != NULL && script_has_access(review, flow, table, ACCESS_CHANGE))
			return;
	}

	/* Beside a statement that does the work, this one may only keep a log. */
	foreach (cell, review->flows)
		is_same &= !((Flow *) lfirst(cell))->hides_writes &&
				   (lfirst(cell) == flow || ((Flow *) lfirst(cell))->scans == NIL);
	object(review, flow, is_same ? Min(certainty, limits_are_whole(flow, a)) : LIKELY,
		   offset_of(linitial(sources)), "the source has the same rows in neighbouring runs",
		   "Go by " HALF_OPEN_BOUNDS ", or write MERGE or REPLACE.");
}

/* Does nothing limit in time the rows that it reads and inserts, as far as can be seen? */
static bool
is_unlimited(const Flow *flow)
{
	ListCell *cell;

	foreach (cell, flow->scans)
	{
		if (((TableScan *) lfirst(cell))->access->dimensions != NIL)
			return false;
	}
	return flow->scans != NIL && flow->arguments == NIL && flow->inserted->dimensions == NIL &&
		   !is_stamped(flow);
}

/* As in day = :date AND shop < 2 OR shop = 2. */
static void
check_leaking_or(Review *review, Flow *flow)
{
	ListCell *cell;

	foreach (cell, is_unlimited(flow) ? flow->source_facts : NIL)
	{
		const Fact *fact = lfirst(cell);
		bool leaks = false;

		for (int i = 0; i < list_length(fact->arms) && is_orclause(fact->clause); i++)
			leaks |= expression_markers(list_nth(((BoolExpr *) fact->clause)->args, i)) == 0;
		if (leaks && expression_markers(fact->clause) != 0)
			object(review, flow, LIKELY, expression_offset(fact->clause),
				   "one side of an OR in the source has no bound in time",
				   "Put brackets around the OR, and the bound outside them.");
	}
}

/* As where a marker is in one branch of a UNION, or only in the ON of an outer join. */
static void
check_leaking_scan(Review *review, Flow *flow)
{
	Node *bound = NULL;
	const Access *whole = NULL;
	ListCell *cell;

	foreach (cell, flow->inserted->dimensions == NIL && !is_stamped(flow) ? flow->scans : NIL)
	{
		const TableScan *scan = lfirst(cell);
		bool is_tied = scan->is_apart || scan->is_scalar;

		for (int i = 0; i < list_length(scan->facts); i++)
		{
			Node *clause = ((Fact *) list_nth(scan->facts, i))->clause;

			is_tied |= expression_markers(clause) != 0;
			bound = expression_markers(clause) != 0 ? clause : bound;
		}
		whole = !is_tied && scan->access->table != NULL ? scan->access : whole;
	}
	if (bound != NULL && whole != NULL)
		object(review, flow, LIKELY, expression_offset(bound),
			   psprintf("every run takes all of %s", whole->table),
			   "Give it the bound too, in WHERE and in each branch of a UNION.");
}

/* As where a look-back is added to a total. */
static void
check_total(Review *review, Flow *flow, Slice a, Slice b)
{
	Certainty certainty;
	List *sources = shared_sources(flow, a, b, &certainty);

	if (sources != NIL && access_is_closed(linitial(sources), a) && !is_stamped(flow))
		guard_object(review, flow,
					 (Objection){GUARD_GRAIN, LIKELY, offset_of(linitial(sources)),
								 "the source has the same rows in neighbouring runs",
								 "Several runs would add them to a total.",
								 "Go by " HALF_OPEN_BOUNDS ", or compute the total anew."});
}

/* As in USING source ON t.id = s.id AND t.day = :date, where every other day is "not matched". */
static void
check_unmatched(Review *review, Flow *flow, Slice a, Slice b)
{
	const Statement *merge = flow->statement;
	Certainty certainty;

	if (is_unlimited(flow)
			? has_time_marker(merge, merge->condition)
			: shared_sources(flow, a, b, &certainty) != NIL &&
				  (access_exceeds(flow->inserted, flow->matched, b, 0) & SIDE_LOW) != 0)
		object(review, flow, LIKELY, token_at(review->text->tokens, merge->condition.first)->start,
			   "ON is limited to less time than the source, whose other rows never match",
			   "Put the same condition in the source, as in USING (SELECT * FROM source WHERE "
			   "date = :date).");
}

/* As where one day is deleted, and three or all are inserted. */
static void
check_unremoved(Review *review, Flow *flow, Slice a, Slice b)
{
	const Access *narrow = NULL;
	bool is_whole = list_length(review->flows) == 2 && review->use->first.pipeline == NULL &&
					is_unlimited(flow) && !has_time_marker(flow->statement, flow->statement->range);
	Certainty certainty;
	ListCell *cell;

	foreach (cell, review->flows)
	{
		const Flow *other = lfirst(cell);

		if (other->table == NULL || strcmp(other->table, flow->table) != 0)
			continue;
		for (int i = 0; i < list_length(other->removals); i++)
		{
			narrow = ((Removal *) list_nth(other->removals, i))->scan->access;
			if (other == flow ||
				(!is_whole && (access_exceeds(flow->inserted, narrow, b, 0) & SIDE_LOW) == 0))
				return;
		}
	}
	if (narrow != NULL &&
		(is_whole ? access_is_closed(narrow, a) : shared_sources(flow, a, b, &certainty) != NIL))
		object(review, flow, LIKELY, offset_of(narrow),
			   psprintf("less is deleted from %s than is inserted", flow->table),
			   "Give the DELETE and the source the same bounds.");
}

void
guard_repeats(Review *review, Flow *flow)
{
	int doubts = list_length(review->doubts);

	for (int i = 0; i < PAIRS && i + 1 < review->use->runs && flow->inserted != NULL &&
					list_length(review->doubts) == doubts;
		 i++)
	{
		Slice a = review_run(review, i);
		Slice b = review_run(review, i + 1);

		if (flow_appends(review, flow))
		{
			check_append(review, flow, a, b);
			check_leaking_or(review, flow);
			check_leaking_scan(review, flow);
		}
		else if (flow->adds_up)
			check_total(review, flow, a, b);
		else if ((flow->statement->kind == STATEMENT_MERGE ||
				  flow->statement->kind == STATEMENT_REPLACE_ON) &&
				 flow->matched != NULL)
			check_unmatched(review, flow, a, b);
		else if (flow->matched == NULL &&
				 !script_has_access(review, NULL, flow->table, ACCESS_READ))
			check_unremoved(review, flow, a, b);
	}
}
