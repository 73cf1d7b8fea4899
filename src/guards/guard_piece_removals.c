/*
 * guard_piece_removals.c
 *		Runs by key or by value that would remove the rows of other runs.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "guards/guards.h"
#include "statement/target.h"

/* NOT IN, NOT EXISTS and <> ALL are facts about a value that is no column of any scan. */
static bool
has_exclusion(const Flow *flow, const TableScan *scan)
{
	ListCell *cell;

	foreach (cell, scan->facts)
	{
		Node *clause = ((const Fact *) lfirst(cell))->clause;
		const Var *test =
			(const Var *) (is_notclause(clause) ? (Node *) get_notclausearg(clause) : clause);
		bool is_unknown = IsA(test, Var) && test->varno != scan->number;

		for (int i = 0; is_unknown && i < list_length(flow->scans); i++)
			is_unknown = test->varno != ((const TableScan *) list_nth(flow->scans, i))->number;
		if (is_unknown)
			return true;
	}
	return false;
}

/*
 * A removal takes the rows of later runs. Were those runs to read them, as when rows are archived?
 * A table that the script also fills is only a stage on the way.
 */
static Certainty
takes_later_sources(const Review *review, const Flow *flow, const TableScan *removed)
{
	const Splitting *splitting = review_splitting(review);
	const char *table = removed->access->table;
	bool is_source =
		(splitting->table != NULL &&
		 tables_share_rows(removed->relid, table_of_splitting(splitting))) ||
		(flow->inserted != NULL && range_has_field(flow->statement->text, flow->statement->range));
	bool copies = false;
	ListCell *cell;

	if (table == NULL)
		return UNFOUNDED;
	foreach (cell, review->flows)
	{
		const Flow *other = lfirst(cell);

		if (other->inserted != NULL && access_is_of(other->inserted, table))
			return UNFOUNDED;
		copies |= other->inserted != NULL;
		for (int i = 0; i < list_length(other->scans); i++)
		{
			const Access *read = ((const TableScan *) list_nth(other->scans, i))->access;

			is_source |= read->dimensions != NIL && access_is_of(read, table);
		}
	}
	return !is_source ? UNFOUNDED : copies ? CERTAIN : LIKELY;
}

static void
check_removal(Review *review, Flow *flow, const Removal *removal)
{
	const TableScan *scan = removal->scan;
	const Flow *refill = refill_of(review, flow, scan->access->table);
	bool is_by_key = review_splitting(review)->table != NULL;
	Certainty certainty = UNFOUNDED;

	if (scan->access->dimensions != NIL ||
		(refill != NULL && removal_is_of_staging(review, refill, removal->is_command)))
		return;
	if (scan_may_vary(scan))
	{
		int sides = facts_link(scan->facts, scan) ? BOTH_SIDES : sides_bounded_by_fields(scan);

		/* All up to :key_end includes what the earlier batches have written. */
		if (sides == SIDE_HIGH && refill != NULL && has_confined_source(refill))
			certainty = LIKELY;
		else if (sides == SIDE_LOW)
			certainty = takes_later_sources(review, flow, scan);
	}
	else if (refill != NULL)
		certainty = facts_have_field(scan->facts) || (removal->is_command && scan->facts != NIL)
						? LIKELY
						: CERTAIN;

	/* What is not in this batch includes every other batch. */
	else if (has_exclusion(flow, scan) && has_confined_source(flow))
		certainty = CERTAIN;
	else
		certainty = takes_later_sources(review, flow, scan);
	guard_object(review, flow,
				 (Objection){GUARD_UNBOUNDED_DELETE, certainty, removal->offset,
							 psprintf("%s is not limited to the run's %s",
									  removal->is_command
										  ? psprintf("removing rows of %s", scan->access->table)
										  : removal->what,
									  is_by_key ? "batch" : "values"),
							 "Each run would remove or change the rows of the other runs.",
							 is_by_key
								 ? "Limit it with :in_batch, or with :in_batch(alias) in a MERGE."
								 : "Limit it by a column of for_each, as in tenant = :tenant."});
}

/* Do two of the first runs replace the same rows, and read different rows to do so? */
static bool
splits_finer(const Review *review, const Flow *refill, Access *replaced)
{
	const List *sample = review->use->sample;

	/* Each is compared with the first and with the one before it, which suits either sort order. */
	for (int i = 2; i < 2 * list_length(sample); i++)
	{
		const Slice *a = list_nth(sample, i % 2 == 0 ? 0 : i / 2 - 1);
		const Slice *b = list_nth(sample, i / 2);
		ListCell *cell;

		foreach (cell, accesses_meet(replaced, a, replaced, b) ? refill->scans : NIL)
		{
			const TableScan *scan = lfirst(cell);

			if (scan_feeds(refill, scan) && !accesses_meet(scan->access, a, scan->access, b))
				return true;
		}
	}
	return false;
}

/* As where a run for each tenant and day replaces all of the tenant's rows. */
static void
check_grain(Review *review, Flow *flow, const Removal *removal)
{
	const TableScan *scan = removal->scan;
	const Flow *refill = refill_of(review, flow, scan->access->table);
	int facts_with_fields = 0;
	ListCell *cell;

	/* A marker that gives no dimension, as in day >= :day, may yet tell the runs apart. */
	foreach (cell, scan->facts)
		facts_with_fields += expression_has_field(((const Fact *) lfirst(cell))->clause, NULL);
	if (refill != NULL && scan->access->dimensions != NIL &&
		facts_with_fields <= list_length(scan->access->dimensions) &&
		splits_finer(review, refill, scan->access))
		guard_object(
			review, flow,
			(Objection){GUARD_GRAIN, LIKELY, removal->offset,
						psprintf("%s takes in the same rows in several runs", removal->what),
						"Each would replace them all with the part for its own values.",
						"Limit it by every column of for_each that limits the source."});
}

void
guard_piece_removals(Review *review, Flow *flow)
{
	ListCell *cell;

	foreach (cell, flow->removals)
	{
		check_removal(review, flow, lfirst(cell));
		check_grain(review, flow, lfirst(cell));
	}
}
