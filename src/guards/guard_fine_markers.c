/*
 * guard_fine_markers.c
 *		Refusing SQL that picks only a part of each interval, as date = :date does of a week.
 *
 * One narrow filter proves nothing: a query over the whole week may join the rates of its first
 * day. So the script is refused only if nothing in it reaches across the interval.
 */
#include "postgres.h"

#include "guards/guards.h"

typedef struct Reach
{
	const Review *review;
	bool whole;             /* something reaches across the interval */
	bool compared;          /* there is a comparison */
	const Comparison *part; /* the first that picks a part of it */
	const Term *finest;     /* of the terms outside comparisons */
} Reach;

/* The most that a window may take in, in microseconds. */
static int64
window_extent(const Comparison *upper, const Window *window)
{
	Grain grain = comparison_grain(upper);

	if (upper->comparator == COMPARE_AT_MOST)
		return window->width + grain_longest(grain);
	return window->width + (grain >= GRAIN_DAY ? grain_longest(grain) - USECS_PER_DAY : 0);
}

/* Hours within a day that do not begin with it, such as opening hours, are taken to be meant. */
static bool
window_is_short(const Review *review, const Comparison *upper)
{
	int64 length = review_interval_length(review);
	Window window;

	if (upper->series || !(upper->term->shape.shifted || !term_has_end(upper->term)) ||
		!comparison_window(review->text, upper, &window) || window.width >= length)
		return false;
	return window_extent(upper, &window) < length - review_slack(review) &&
		   (window.from == review->use->first.slice.start ||
			window_extent(upper, &window) >= grain_shortest(GRAIN_DAY));
}

static bool
equality_is_narrow(const Review *review, const Comparison *comparison)
{
	return comparison->comparator == COMPARE_EQUAL && !term_has_end(comparison->term) &&
		   !comparison->term->shape.opaque && !comparison->shape.opaque &&
		   !comparison->shape.shifted &&
		   grain_is_too_fine(comparison_grain(comparison), review->use);
}

/* In year = :year AND month = :month AND day = :day, the finest decides. */
static bool
is_finer_equality(const Comparison *own, const Comparison *other)
{
	return own->group == other->group && other->comparator == COMPARE_EQUAL &&
		   comparison_grain(other) > GRAIN_SECOND &&
		   comparison_grain(other) < comparison_grain(own);
}

static void
add_comparison(Reach *reach, const Part *part, int index)
{
	const Comparison *comparison = list_nth(part->comparisons, index);
	bool equality = comparison->comparator == COMPARE_EQUAL;
	bool window = comparison->partner != NULL && comparison_sides(comparison) == BOUNDED_ABOVE;

	reach->compared = true;
	if (equality && comparison_find_near(part->comparisons, index, is_finer_equality) != NULL)
		return;
	if (equality ? equality_is_narrow(reach->review, comparison)
				 : window && window_is_short(reach->review, comparison))
		reach->part = reach->part != NULL ? reach->part : comparison;
	else if (equality || window || term_has_end(comparison->term))
		reach->whole = true;
}

static void
add_part(Reach *reach, const Part *part)
{
	ListCell *cell;

	foreach (cell, part->comparisons)
		add_comparison(reach, part, foreach_current_index(cell));
	foreach (cell, part->terms)
	{
		const Term *term = lfirst(cell);

		/* As in load_days(:date, :date + 7). */
		reach->whole |= term_has_end(term) || term->shape.shifted;
		if (reach->finest == NULL || term->shape.grain < reach->finest->shape.grain)
			reach->finest = term;
	}
}

static void
add_parts(Reach *reach, bool sources)
{
	ListCell *statement;
	ListCell *cell;

	foreach (statement, reach->review->statements)
	{
		if (((ReviewedStatement *) lfirst(statement))->aside)
			continue;
		foreach (cell, ((ReviewedStatement *) lfirst(statement))->parts)
		{
			if ((((Part *) lfirst(cell))->kind == PART_SOURCE) == sources)
				add_part(reach, lfirst(cell));
		}
	}
}

static void
object(const Review *review, const Term *term, const char *message, const char *remedy)
{
	guard_object(review, (Objection){.guard = term_has_end(term) ? GUARD_END_BOUND : GUARD_GRAIN,
									 .offset = term->offset,
									 .message = message,
									 .detail = "No run would take the rest of each interval.",
									 .remedy = remedy});
}

static void
object_to_unit(const Review *review, const Term *term, Grain grain)
{
	object(review, term,
		   psprintf("%s picks one %s, but the intervals are longer",
					term_spelling(review->text, term), grain_name(grain)),
		   psprintf("Write " HALF_OPEN_BOUNDS ", or use intervals of one %s.", grain_name(grain)));
}

void
guard_fine_markers(const Review *review)
{
	Reach reach = {.review = review};

	/* What is removed has no say where a source has a filter: it would go and not come back. */
	add_parts(&reach, true);
	if (!reach.compared)
		add_parts(&reach, false);
	if (reach.whole || review_has_hidden_markers(review))
		return;

	if (reach.part != NULL && reach.part->comparator == COMPARE_EQUAL)
		object_to_unit(review, reach.part->term, comparison_grain(reach.part));
	else if (reach.part != NULL)
		object(review, reach.part->term,
			   psprintf("the bounds computed from %s span less than an interval",
						term_spelling(review->text, reach.part->term)),
			   "Write " HALF_OPEN_BOUNDS ".");
	else if (!reach.compared && reach.finest != NULL && reach.finest->shape.grain > GRAIN_SECOND &&
			 grain_is_too_fine(Max(reach.finest->shape.grain, GRAIN_DAY), review->use))
		object_to_unit(review, reach.finest, Max(reach.finest->shape.grain, GRAIN_DAY));
}
