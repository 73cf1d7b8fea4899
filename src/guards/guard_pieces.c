/*
 * guard_pieces.c
 *		The guards for runs that go by key or by value.
 *
 * There are no ranges to compare. An access is either confined to the run's batch or values, and
 * then has a dimension (reach/pieces.c), or it is not.
 */
#include "postgres.h"

#include "guards/guards.h"
#include "statement/target.h"

static const Splitting *
splitting_of(const Review *review)
{
	return markers_splitting(review->text->set);
}

static bool
script_has_field(const Review *review)
{
	for (int i = 0; i < review->text->use_count; i++)
	{
		if (markers_get(review->text->set, review->text->uses[i].number)->field != FIELD_NONE)
			return true;
	}
	return false;
}

static int
start_of(const Flow *flow)
{
	return token_at(flow->statement->text->tokens, flow->statement->range.first)->start;
}

/* May a scan's rows depend on the run, in a way that gives no dimension? */
static bool
may_vary(const TableScan *scan)
{
	ListCell *cell;

	foreach (cell, scan->facts)
	{
		const Fact *fact = lfirst(cell);
		const Bitmapset *numbers = numbers_in(fact->clause);

		if (fact->arms == NIL && bms_is_member(scan->number, numbers) &&
			(bms_num_members(numbers) > 1 || expression_has_field(fact->clause, NULL)))
			return true;
	}
	return scan->is_scalar || facts_link(scan->facts, scan);
}

static bool
facts_have_field(const List *facts)
{
	ListCell *cell;

	foreach (cell, facts)
	{
		if (expression_has_field(((const Fact *) lfirst(cell))->clause, NULL))
			return true;
	}
	return false;
}

static void
check_removal(Review *review, Flow *flow, const Removal *removal)
{
	const TableScan *scan = removal->scan;
	const Flow *refill = refill_of(review, flow, scan->access->table);
	bool is_by_key = splitting_of(review)->table != NULL;
	bool may_be_meant =
		facts_have_field(scan->facts) || (removal->is_command && scan->facts != NIL);

	if (refill == NULL || scan->access->dimensions != NIL || may_vary(scan) ||
		removal_is_of_staging(review, refill, removal->is_command))
		return;
	guard_object(
		review, flow,
		(Objection){GUARD_UNBOUNDED_DELETE, may_be_meant ? LIKELY : CERTAIN, removal->offset,
					psprintf("%s is not limited to the run's %s",
							 removal->is_command ? psprintf("removing rows of %s", flow->table)
												 : removal->what,
							 is_by_key ? "batch" : "values"),
					"Each run would remove or change the rows of the other runs.",
					is_by_key ? "Limit it with :in_batch, or with :in_batch(alias) in a MERGE."
							  : "Limit it by a column of for_each, as in tenant = :tenant."});
}

static void
check_update(Review *review, Flow *flow)
{
	const Splitting *splitting = splitting_of(review);
	const TableScan *scan = flow->updated;

	if (splitting->table == NULL || scan == NULL || scan->access->dimensions != NIL ||
		may_vary(scan) || !tables_share_rows(scan->relid, table_of_splitting(splitting)))
		return;
	guard_object(review, flow,
				 (Objection){GUARD_GRAIN, flow->accumulates ? CERTAIN : LIKELY, start_of(flow),
							 psprintf("the UPDATE of %s is not limited to the run's batch",
									  splitting->table),
							 "Each run would update rows of the other batches too.",
							 "Write WHERE (condition) AND :in_batch, with the parentheses."});
}

static void
check_sums(Review *review, Flow *flow)
{
	bool sums_own_rows = false;
	ListCell *cell;

	if (flow->matched == NULL || flow->matched->kind != ACCESS_CHANGE ||
		flow->matched->dimensions != NIL || flow->accumulates || !flow->aggregates)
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
						psprintf("runs may each overwrite one row of %s with a part of its sum",
								 flow->table),
						"Rows are summed up within a run, but not by what the runs are split by.",
						"Split the work by what it is grouped by, or add to the old value."});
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
	ListCell *removal;

	if (!script_has_field(review))
	{
		if (review->use->runs > 1 && !script_hides_markers(review))
			review->warnings = messages_add(
				review->warnings,
				psprintf("the SQL has no marker of for_each, so every run does the same work; "
						 "the column \"%1$s\" is written :%1$s",
						 ((const SplitColumn *) linitial(splitting_of(review)->columns))->name));
		return;
	}
	foreach (cell, review->use->runs > 1 ? review->flows : NIL)
	{
		Flow *flow = lfirst(cell);

		check_bounds(review, flow);
		if (flow->table == NULL || flow_is_temporary(flow))
			continue;
		foreach (removal, flow->removals)
			check_removal(review, flow, lfirst(removal));
		check_update(review, flow);
		check_sums(review, flow);
	}
}
