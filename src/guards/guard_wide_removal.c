/*
 * guard_wide_removal.c
 *		Refusing to remove a week of rows for a source that brings back one day.
 *
 * It is judged only where both sides filter the same bare column, and by nothing else in time.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "guards/columns.h"
#include "guards/guards.h"

/* The equality or the upper bound that is a part's only filter in time, or NULL. */
static const Comparison *
only_filter(const Part *part)
{
	ListCell *cell;

	foreach (cell, part->terms)
	{
		if (((Term *) lfirst(cell))->shape.shifted || ((Term *) lfirst(cell))->shape.opaque)
			return NULL;
	}
	foreach (cell, part->comparisons)
	{
		const Comparison *each = lfirst(cell);

		if (IsA(each->subject, ColumnRef) && (comparison_sides(each) & BOUNDED_ABOVE) != 0 &&
			list_length(part->comparisons) == (each->partner != NULL ? 2 : 1))
			return each;
	}
	return NULL;
}

static bool
names_a_result(Node *node, void *name)
{
	if (node != NULL && IsA(node, ResTarget) && ((ResTarget *) node)->name != NULL &&
		strcmp(((ResTarget *) node)->name, name) == 0)
		return true;
	return raw_expression_tree_walker(node, names_a_result, name);
}

/* Not so in a forecast, which makes the rows of a week from those of a day. */
static bool
source_passes_column_on(const ReviewedStatement *reviewed, const Comparison *filter,
						const char *column)
{
	const Node *origin = NULL;

	if (reviewed->statement->kind == STATEMENT_REPLACE_WHERE && reviewed->analysis != NULL)
		origin = column_origin(reviewed->analysis, column).expression;
	return strcmp(expression_name(filter->subject), column) == 0 &&
		   (origin == NULL || IsA(origin, Var)) &&
		   (list_length(((ColumnRef *) filter->subject)->fields) == 1 ||
			list_length(reviewed->footprint.read) == 1) &&
		   !names_a_result(review_source(reviewed)->tree, unconstify(char *, column));
}

/* The most that a filter takes in, in microseconds; or false if that is not known. */
static bool
most_taken(const Review *review, const Comparison *filter, int64 *extent)
{
	Window window = {0};

	if (filter->comparator != COMPARE_EQUAL && !comparison_window(review->text, filter, &window))
		return false;
	*extent = window.width;
	if (filter->comparator != COMPARE_LESS)
		*extent += grain_longest(comparison_grain(filter));
	return true;
}

static int64
least_taken(const Comparison *upper, const Window *window)
{
	int64 extent = window->width;

	if (upper->comparator == COMPARE_AT_MOST)
		extent += grain_shortest(upper->shape.grain);
	if (upper->partner->comparator == COMPARE_GREATER)
		extent -= grain_longest(upper->shape.grain);
	return extent;
}

bool
removal_is_too_wide(const Review *review, const ReviewedStatement *reviewed, const Part *removal)
{
	const Comparison *removed = removal->terms == NIL ? only_filter(removal) : NULL;
	const Comparison *loaded = only_filter(review_source(reviewed));
	Window window;
	int64 extent;

	if (removed == NULL || loaded == NULL ||
		!source_passes_column_on(reviewed, loaded, expression_name(removed->subject)) ||
		!comparison_window(review->text, removed, &window) || !most_taken(review, loaded, &extent))
		return false;
	return least_taken(removed, &window) - review_slack(review) >
		   Max(extent, review_interval_length(review));
}
