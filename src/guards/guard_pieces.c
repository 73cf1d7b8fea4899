/*
 * guard_pieces.c
 *		Runs by key or by value that would leave rows out, or write them more than once.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "guards/guards.h"
#include "statement/target.h"

static int
start_of(const Flow *flow)
{
	return token_at(flow->statement->text->tokens, flow->statement->range.first)->start;
}

static void
check_update(Review *review, Flow *flow)
{
	const Splitting *splitting = review_splitting(review);
	const TableScan *scan = flow->updated;
	Certainty certainty = UNFOUNDED;
	bool is_own;

	if (splitting->table == NULL || scan == NULL || scan->access->dimensions != NIL)
		return;
	is_own = tables_share_rows(scan->relid, table_of_splitting(splitting));
	if (is_own && !scan_may_vary(scan))
		certainty = flow->accumulates ? CERTAIN : LIKELY;

	/* In another table, a row may keep count of the runs. */
	else if ((is_own || (flow->accumulates && !scan_may_vary(scan))) &&
			 facts_have_field(scan->facts) && !scan_may_be_confined(scan) && misses_its_batch(flow))
		certainty = LIKELY;
	guard_object(
		review, flow,
		(Objection){GUARD_GRAIN, certainty, start_of(flow),
					psprintf("the UPDATE of %s is not limited to the run's batch", flow->table),
					"Each run would update rows of the other batches too.",
					"Write WHERE (condition) AND :in_batch, with the parentheses."});
}

/* As where the marker is on one side of an OR, or only in the ON of an outer join or of a MERGE. */
static void
check_repeats(Review *review, Flow *flow)
{
	const Statement *statement = flow->statement;
	bool has_source = false;
	ListCell *cell;

	if (review_splitting(review)->table == NULL || flow->inserted == NULL ||
		flow->inserted->dimensions != NIL || expression_has_field((Node *) flow->values, NULL) ||
		!misses_its_batch(flow) ||
		!(statement->kind == STATEMENT_MERGE || statement->kind == STATEMENT_REPLACE_ON
			  ? range_has_field(statement->text, statement->condition)
			  : flow_appends(review, flow)))
		return;
	foreach (cell, flow->scans)
	{
		const TableScan *scan = lfirst(cell);

		/* The script may put other rows there in each run. */
		if (scan->access->table == NULL ||
			script_has_access(review, NULL, scan->access->table, ACCESS_CHANGE))
			return;
		has_source |= !scan->is_scalar && !scan->is_apart;
	}
	guard_object(
		review, flow,
		(Objection){GUARD_GRAIN, has_source ? LIKELY : UNFOUNDED, start_of(flow),
					psprintf("the rows for %s are not limited to the run's batch", flow->table),
					"Several runs would insert the same rows.",
					"Limit the source in its own WHERE, on both sides, and outside any OR."});
}

static bool
includes_unique_key(Oid relid, const List *columns)
{
	ListCell *cell;

	foreach (cell, unique_keys_of(relid))
	{
		if (lfirst(cell) != NIL && list_difference_int(lfirst(cell), columns) == NIL)
			return true;
	}
	return false;
}

/* REPLACE USING (shop) takes whole groups, and a batch has only some of a shop's rows. */
static void
check_groups(Review *review, Flow *flow)
{
	ListCell *cell;
	ListCell *key;

	if (!statement_replaces_matches(flow->statement) || flow->removals != NIL ||
		!flow->is_analyzed || flow->aggregates || flow->matched == NULL ||
		flow->matched->dimensions != NIL || !OidIsValid(flow->relid) ||
		includes_unique_key(flow->relid, flow->keys))
		return;
	foreach (cell, flow->scans)
	{
		const TableScan *scan = lfirst(cell);
		List *columns = NIL;

		foreach (key, flow->keys)
		{
			const Var *value = (const Var *) value_of_key(flow, lfirst_int(key));

			if (value != NULL && IsA(value, Var) && value->varno == scan->number)
				columns = lappend_int(columns, value->varattno);
		}
		if (scan->access->dimensions != NIL && OidIsValid(scan->relid) &&
			list_length(columns) == list_length(flow->keys) &&
			!includes_unique_key(scan->relid, columns))
			guard_object(
				review, flow,
				(Objection){GUARD_GRAIN, LIKELY, start_of(flow),
							psprintf("runs may each replace a group of %s with a part of its rows",
									 flow->table),
							"The keys of REPLACE are not unique, and are not what the runs "
							"are split by.",
							"Add that to the keys, or split the work by them."});
	}
}

static void
check_sums(Review *review, Flow *flow)
{
	bool sums_own_rows = false;
	ListCell *cell;

	if (flow->matched == NULL || flow->matched->dimensions != NIL || flow->accumulates ||
		!flow->aggregates)
		return;
	foreach (cell, flow->scans)
	{
		const TableScan *scan = lfirst(cell);

		sums_own_rows |=
			!scan->is_scalar && scan->access->dimensions != NIL &&
			(bms_is_empty(flow->measured) || bms_is_member(scan->number, flow->measured));
	}
	if (sums_own_rows)
		guard_object(
			review, flow,
			(Objection){GUARD_GRAIN, LIKELY, start_of(flow),
						psprintf("runs may leave a row of %s with a part of its sum", flow->table),
						"Rows are summed up within a run, but not by what the runs are split by.",
						"Split the work by what it is grouped by, or add to the old value."});
}

static bool
is_at_an_end(const TableScan *scan)
{
	ListCell *cell;

	foreach (cell, scan->facts)
	{
		Node *start = value_bounded_by(lfirst(cell), FIELD_KEY_START, BTEqualStrategyNumber);
		Node *end = value_bounded_by(lfirst(cell), FIELD_KEY_END, BTEqualStrategyNumber);

		if (bms_is_member(scan->number, numbers_in(start != NULL ? start : end)))
			return true;
	}
	return false;
}

/* As where a LIMIT is left over from a loop, or with id = :key_start. */
static void
check_whole_batch(Review *review, Flow *flow)
{
	const Splitting *splitting = review_splitting(review);
	List *scans = list_copy(flow->scans);
	ListCell *cell;

	if (flow->updated != NULL)
		scans = lappend(scans, flow->updated);
	foreach (cell, flow->removals)
		scans = lappend(scans, ((const Removal *) lfirst(cell))->scan);
	foreach (cell, splitting->table != NULL ? scans : NIL)
	{
		const TableScan *scan = lfirst(cell);
		bool is_cut = scan->is_limited && scan->access->dimensions != NIL;

		if (!scan->is_scalar && (is_cut || (!has_confined_source(flow) && is_at_an_end(scan))) &&
			tables_share_rows(scan->relid, table_of_splitting(splitting)))
			guard_object(review, flow,
						 (Objection){GUARD_GRAIN, LIKELY, start_of(flow),
									 is_cut ? "a LIMIT may take only a part of the run's batch"
											: "only one key of the run's batch is picked",
									 "No other run would take up the rest.",
									 "Pick the rows with :in_batch, and set the size with "
									 "batch_size."});
	}
}

/* Do the facts have a value between the two key markers, in just this way? */
static bool
lies_between(const List *facts, int from_start, int to_end)
{
	ListCell *lower;
	ListCell *upper;

	foreach (lower, facts)
	{
		Node *value = value_bounded_by(lfirst(lower), FIELD_KEY_START, from_start);

		foreach (upper, value != NULL ? facts : NIL)
		{
			if (equal(value_bounded_by(lfirst(upper), FIELD_KEY_END, to_end), value))
				return true;
		}
	}
	return false;
}

static void
check_bounds(Review *review, Flow *flow)
{
	ListCell *cell;

	foreach (cell, flow->conditions)
	{
		const List *facts = lfirst(cell);

		if (lies_between(facts, BTGreaterEqualStrategyNumber, BTLessStrategyNumber) ||
			lies_between(facts, BTGreaterStrategyNumber, BTLessEqualStrategyNumber) ||
			lies_between(facts, BTGreaterStrategyNumber, BTLessStrategyNumber))
			guard_object(review, flow,
						 (Objection){GUARD_END_BOUND, CERTAIN, start_of(flow),
									 ":key_start and :key_end are both inclusive",
									 "A key at the edge of each batch would be left out.",
									 "Write BETWEEN :key_start AND :key_end, or :in_batch."});
	}
}

void
guard_pieces(Review *review)
{
	ListCell *cell;

	if (!range_has_field(review->text, (TokenRange){0, review->text->tokens->count}))
	{
		if (review->use->runs > 1 && !script_hides_markers(review))
			review->warnings = messages_add(
				review->warnings,
				psprintf(
					"the SQL has no marker of for_each, so every run does the same work; "
					"the column \"%1$s\" is written :%1$s",
					((const SplitColumn *) linitial(review_splitting(review)->columns))->name));
		return;
	}
	foreach (cell, review->use->runs > 1 ? review->flows : NIL)
	{
		Flow *flow = lfirst(cell);

		check_bounds(review, flow);
		if (flow->table == NULL || flow_is_temporary(flow))
			continue;
		guard_piece_removals(review, flow);
		check_whole_batch(review, flow);
		check_update(review, flow);
		check_repeats(review, flow);
		check_groups(review, flow);
		check_sums(review, flow);
	}
}
