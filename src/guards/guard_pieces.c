/*
 * guard_pieces.c
 *		The guards for runs that go by key or by value.
 *
 * There are no ranges to compare. An access is either confined to the run's batch or values, and
 * then has a dimension (reach/pieces.c), or it is not.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "guards/guards.h"
#include "statement/target.h"

static const Splitting *
splitting_of(const Review *review)
{
	return markers_splitting(review->text->set);
}

static bool
range_has_field(const MarkedText *text, TokenRange range)
{
	for (int i = range.first; i < range.end; i++)
	{
		const Token *token = token_at(text->tokens, i);
		const Marker *marker =
			token->kind == TOKEN_PARAM ? markers_get(text->set, token->number) : NULL;

		if (marker != NULL && marker->field != FIELD_NONE)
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

/* The ends of the batch that an expression names, as SIDE_LOW and SIDE_HIGH. */
static bool
add_ends(Node *node, void *sides)
{
	FieldKind kind = node != NULL && IsA(node, Param) ? field_kind_of(node) : FIELD_NONE;

	if (kind != FIELD_NONE)
		*(int *) sides |= kind == FIELD_KEY_START || kind == FIELD_AFTER ? SIDE_LOW
						  : kind == FIELD_KEY_END || kind == FIELD_UNTIL ? SIDE_HIGH
																		 : BOTH_SIDES;
	return expression_tree_walker(node, add_ends, sides);
}

/* The sides on which markers may bound a scan, also in ways that give no dimension. */
static int
sides_bounded(const List *facts, const TableScan *scan)
{
	int sides = 0;
	ListCell *cell;

	foreach (cell, facts)
	{
		const Fact *fact = lfirst(cell);
		int own = 0;

		if (bms_is_member(scan->number, numbers_in(fact->clause)))
			add_ends(fact->clause, &own);

		/* Only an inequality with a bare marker is sure to leave the other side open. */
		if (own != 0 && (fact->operator_strategy == 0 || fact->is_equality ||
						 (field_kind_of(fact->sides[0]) == FIELD_NONE &&
						  field_kind_of(fact->sides[1]) == FIELD_NONE)))
			own = BOTH_SIDES;
		for (int i = 0; i < list_length(fact->arms); i++)
			own &= sides_bounded(list_nth(fact->arms, i), scan);
		sides |= own;
	}
	return sides;
}

static bool
may_be_confined(const TableScan *scan)
{
	return scan->access->dimensions != NIL || sides_bounded(scan->facts, scan) == BOTH_SIDES;
}

/* Does it read some table only within the run's batch or values, other than for a single value? */
static bool
has_confined_source(const Flow *flow)
{
	ListCell *cell;

	foreach (cell, flow->scans)
	{
		const TableScan *scan = lfirst(cell);

		if (!scan->is_scalar && scan->access->dimensions != NIL)
			return true;
	}
	return false;
}

/* Does it have key markers, and yet they confine nothing that it reads? */
static bool
misses_its_batch(const Flow *flow)
{
	ListCell *cell;

	foreach (cell, flow->scans)
	{
		if (may_be_confined(lfirst(cell)))
			return false;
	}
	return flow->is_analyzed && flow->series == NIL &&
		   range_has_field(flow->statement->text, flow->statement->range) &&
		   !expression_has_field((Node *) flow->arguments, NULL);
}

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

static void
check_removal(Review *review, Flow *flow, const Removal *removal)
{
	const TableScan *scan = removal->scan;
	const Flow *refill = refill_of(review, flow, scan->access->table);
	bool is_by_key = splitting_of(review)->table != NULL;
	Certainty certainty = UNFOUNDED;

	if (scan->access->dimensions != NIL ||
		(refill != NULL && removal_is_of_staging(review, refill, removal->is_command)))
		return;
	if (may_vary(scan))
	{
		/* All up to :key_end includes what the earlier batches have written. */
		if (refill != NULL && has_confined_source(refill) && !facts_link(scan->facts, scan) &&
			sides_bounded(scan->facts, scan) == SIDE_HIGH)
			certainty = LIKELY;
	}
	else if (refill != NULL)
		certainty = facts_have_field(scan->facts) || (removal->is_command && scan->facts != NIL)
						? LIKELY
						: CERTAIN;

	/* What is not in this batch includes every other batch. */
	else if (has_exclusion(flow, scan) && has_confined_source(flow))
		certainty = CERTAIN;
	guard_object(
		review, flow,
		(Objection){GUARD_UNBOUNDED_DELETE, certainty, removal->offset,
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
	Certainty certainty = UNFOUNDED;
	bool is_own;

	if (splitting->table == NULL || scan == NULL || scan->access->dimensions != NIL)
		return;
	is_own = tables_share_rows(scan->relid, table_of_splitting(splitting));
	if (is_own && !may_vary(scan))
		certainty = flow->accumulates ? CERTAIN : LIKELY;

	/* In another table, a row may keep count of the runs. */
	else if ((is_own || (flow->accumulates && !may_vary(scan))) && facts_have_field(scan->facts) &&
			 !may_be_confined(scan) && misses_its_batch(flow))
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

	if (splitting_of(review)->table == NULL || flow->inserted == NULL ||
		flow->inserted->dimensions != NIL || expression_has_field((Node *) flow->values, NULL) ||
		!misses_its_batch(flow) ||
		!(statement->kind == STATEMENT_MERGE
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

	if (flow->statement->kind != STATEMENT_REPLACE_USING || !flow->is_analyzed ||
		flow->aggregates || flow->matched == NULL || flow->matched->dimensions != NIL ||
		!OidIsValid(flow->relid) || includes_unique_key(flow->relid, flow->keys))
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
							"The keys of REPLACE USING are not unique, and are not what the runs "
							"are split by.",
							"Add that to the keys, or split the work by them."});
	}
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

	if (!range_has_field(review->text, (TokenRange){0, review->text->tokens->count}))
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
		{
			check_removal(review, flow, lfirst(removal));
			check_grain(review, flow, lfirst(removal));
		}
		check_update(review, flow);
		check_repeats(review, flow);
		check_groups(review, flow);
		check_sums(review, flow);
	}
}
