/*
 * confinement.c
 *		Whether a statement keeps to the run's batch or values.
 *
 * There are no ranges to compare. An access is either confined, and then has a dimension
 * (reach/pieces.c), or it is not. One that is not may still depend on the run in another way.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "guards/guards.h"

const Splitting *
review_splitting(const Review *review)
{
	return markers_splitting(review->text->set);
}

bool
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

/* May a scan's rows depend on the run, in a way that gives no dimension? */
bool
scan_may_vary(const TableScan *scan)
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

bool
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

static int
sides_of_fields(const Fact *fact, const TableScan *scan)
{
	int sides = 0;

	if (bms_is_member(scan->number, numbers_in(fact->clause)))
		add_ends(fact->clause, &sides);

	/* Only an inequality with a bare marker is sure to leave the other side open. */
	if (sides != 0 && (fact->operator_strategy == 0 || fact->is_equality ||
					   (field_kind_of(fact->sides[0]) == FIELD_NONE &&
						field_kind_of(fact->sides[1]) == FIELD_NONE)))
		return BOTH_SIDES;
	return sides;
}

/* The sides on which markers may bound a scan, also in ways that give no dimension. */
int
sides_bounded_by_fields(const TableScan *scan)
{
	return sides_bounded_by(sides_of_fields, scan->facts, scan);
}

bool
scan_may_be_confined(const TableScan *scan)
{
	return scan->access->dimensions != NIL || sides_bounded_by_fields(scan) == BOTH_SIDES;
}

/* Does it read some table only within the run's batch or values, other than for a single value? */
bool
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
bool
misses_its_batch(const Flow *flow)
{
	ListCell *cell;

	foreach (cell, flow->scans)
	{
		if (scan_may_be_confined(lfirst(cell)))
			return false;
	}
	return flow->is_analyzed && flow->series == NIL &&
		   range_has_field(flow->statement->text, flow->statement->range) &&
		   !expression_has_field((Node *) flow->arguments, NULL);
}
