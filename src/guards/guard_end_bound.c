/*
 * guard_end_bound.c
 *		Refusing bounds that leave a gap between two runs, or give both of them one instant.
 *
 * A marker that is only converted is judged by its name. Once arithmetic comes in, as in
 * BETWEEN :date AND :date + 1, both bounds are computed for the first run and judged by their
 * distance, which a lag on both of them does not change.
 */
#include "postgres.h"

#include "guards/guards.h"

static void
object(const Review *review, const Comparison *bound, const char *fault, const char *detail)
{
	const char *marker = term_spelling(review->text, bound->term);
	const char *what = bound->series ? psprintf("generate_series up to %s", marker)
					   : bound->term->shape.shifted
						   ? psprintf("the bound computed from %s", marker)
						   : psprintf("\"%s %s\"", comparator_name(bound->comparator), marker);

	guard_object(review, (Objection){.guard = GUARD_END_BOUND,
									 .offset = bound->term->offset,
									 .message = psprintf("%s %s", what, fault),
									 .detail = detail,
									 .remedy = bound->series ? "End the series at :end_timestamp."
															 : "Write " HALF_OPEN_BOUNDS "."});
}

static void
object_to_overlap(const Review *review, const Comparison *upper)
{
	object(review, upper, "includes the start of the next interval",
		   "Rows at that time would belong to two runs.");
}

static void
object_to_gap(const Review *review, const Comparison *upper, Grain lost)
{
	object(review, upper,
		   psprintf("stops a timestamp at the start of the last %s", grain_name(lost)),
		   psprintf("No run would take the rows from the rest of that %s.", grain_name(lost)));
}

static bool
is_plain(const Term *term)
{
	return !term->shape.shifted && !term->shape.opaque && term->shape.grain <= GRAIN_DAY;
}

/* As in valid_from <= :interval_end AND valid_to > :interval_end, which asks about one instant. */
static bool
completes_lookup(const Comparison *upper, const Comparison *other)
{
	return upper->partner == NULL && other->partner == NULL &&
		   comparison_sides(other) == BOUNDED_BELOW &&
		   equal(upper->term->expression, other->term->expression);
}

/*
 * A generous bound does no harm beside an exact one: on a partition key, say, or alone on a table
 * that is joined to the interval's rows.
 */
static bool
cuts_overlap(const Comparison *upper, const Comparison *other)
{
	Builtin exact =
		other->comparator == COMPARE_LESS ? BUILTIN_INTERVAL_END : BUILTIN_END_TIMESTAMP;

	return comparison_sides(other) == BOUNDED_ABOVE && is_plain(other->term) &&
		   other->term->marker->builtin == exact &&
		   (upper->series
				? strcmp(expression_name(upper->subject), expression_name(other->subject)) == 0
				: upper->group == other->group ||
					  (upper->partner == NULL && other->partner != NULL));
}

/* Does the subject tell apart times that the term does not? */
static bool
is_finer_timestamp(const Comparison *upper, Grain grain)
{
	return upper->type >= TIME_TYPE_WHOLE_SECONDS && !upper->shape.opaque &&
		   upper->shape.grain < grain;
}

static void
check_inclusive_end(const Review *review, const Comparison *upper)
{
	Grain grain = upper->term->shape.grain;

	if (upper->comparator == COMPARE_LESS)
		object(review, upper, psprintf("leaves out the interval's last %s", grain_name(grain)),
			   "The :end_ markers are inclusive: they name a time within the interval.");
	else if (is_finer_timestamp(upper, grain))
		object_to_gap(review, upper, grain);
}

/* The unit that a bound such as 23:59:59 was taken to include. A wider gap may well be meant. */
static Grain
unit_of_gap(const Comparison *upper, int64 gap)
{
	Grain own = upper->term->shape.grain;

	if (gap > 1 && gap <= USECS_PER_SEC)
		return GRAIN_SECOND;
	if (gap == USECS_PER_MINUTE)
		return GRAIN_MINUTE;
	return gap >= grain_shortest(own) && gap <= grain_longest(own) ? own : GRAIN_INSTANT;
}

static void
check_window(const Review *review, const Comparison *upper, bool overlap_is_cut)
{
	int64 length = review_interval_length(review);
	Window window;
	Grain lost;

	if (upper->comparator != COMPARE_AT_MOST || !comparison_window(review->text, upper, &window) ||
		upper->partner->comparator != COMPARE_AT_LEAST)
		return;

	/* BETWEEN :date - 1 AND :date on dates is two whole days, and meant so. */
	if (window.width == length && !overlap_is_cut &&
		(window.from == review->use->first.slice.start || is_finer_timestamp(upper, GRAIN_DAY)))
		object_to_overlap(review, upper);
	lost = unit_of_gap(upper, length - window.width);
	if (is_finer_timestamp(upper, lost))
		object_to_gap(review, upper, lost);
}

static void
check_upper_bound(const Review *review, const Part *part, int index)
{
	const Comparison *upper = list_nth(part->comparisons, index);
	bool overlap_is_cut = comparison_find_near(part->comparisons, index, cuts_overlap) != NULL;

	if (comparison_find_near(part->comparisons, index, completes_lookup) != NULL)
		return;
	if (!is_plain(upper->term) || !term_has_end(upper->term))
		check_window(review, upper, overlap_is_cut);
	else if (upper->term->marker->builtin != BUILTIN_INTERVAL_END)
		check_inclusive_end(review, upper);
	else if (upper->comparator == COMPARE_AT_MOST && !overlap_is_cut)
		object_to_overlap(review, upper);
}

/* The same gap, made from the other side. */
static void
check_lower_bound(const Review *review, const Comparison *lower)
{
	const Comparison *upper = lower->partner;

	if (lower->comparator == COMPARE_GREATER && is_plain(lower->term) &&
		!term_has_end(lower->term) && upper != NULL && is_plain(upper->term) &&
		term_has_end(upper->term) &&
		(upper->comparator == COMPARE_LESS || upper->term->marker->builtin != BUILTIN_INTERVAL_END))
		object(review, lower, "leaves out the start of the interval",
			   "No run would take the rows at that time.");
}

void
guard_end_bound(const Review *review, const ReviewedStatement *reviewed)
{
	ListCell *part_cell;
	ListCell *cell;

	foreach (part_cell, reviewed->parts)
	{
		const Part *part = lfirst(part_cell);

		foreach (cell, part->comparisons)
		{
			if (comparison_sides(lfirst(cell)) == BOUNDED_ABOVE)
				check_upper_bound(review, part, foreach_current_index(cell));
			else
				check_lower_bound(review, lfirst(cell));
		}
	}
}
