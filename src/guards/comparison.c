/*
 * comparison.c
 *		A comparison of the rows with a term, in one form for all the ways to write it.
 */
#include "postgres.h"

#include "common/int.h"
#include "miscadmin.h"

#include "guards/comparison.h"

#define NEAR 20

static const struct
{
	const char *name;
	Comparator negated;
	Comparator mirrored;
	int sides;
} comparators[COMPARE_NONE] = {
	[COMPARE_LESS] = {"<", COMPARE_AT_LEAST, COMPARE_GREATER, BOUNDED_ABOVE},
	[COMPARE_AT_MOST] = {"<=", COMPARE_GREATER, COMPARE_AT_LEAST, BOUNDED_ABOVE},
	[COMPARE_EQUAL] = {"=", COMPARE_UNEQUAL, COMPARE_EQUAL, BOUNDED},
	[COMPARE_UNEQUAL] = {"<>", COMPARE_EQUAL, COMPARE_UNEQUAL, 0},
	[COMPARE_GREATER] = {">", COMPARE_AT_MOST, COMPARE_LESS, BOUNDED_BELOW},
	[COMPARE_AT_LEAST] = {">=", COMPARE_LESS, COMPARE_AT_MOST, BOUNDED_BELOW},
};

Comparator
comparator_from_name(const char *name)
{
	int i = 0;

	while (i < COMPARE_NONE && strcmp(comparators[i].name, name) != 0)
		i++;
	return (Comparator) i;
}

const char *
comparator_name(Comparator comparator)
{
	return comparators[comparator].name;
}

Comparator
comparator_negated(Comparator comparator)
{
	return comparators[comparator].negated;
}

Comparator
comparator_mirrored(Comparator comparator)
{
	return comparators[comparator].mirrored;
}

int
comparison_sides(const Comparison *comparison)
{
	return comparators[comparison->comparator].sides;
}

Grain
comparison_grain(const Comparison *comparison)
{
	return Max(comparison->shape.grain, comparison->term->shape.grain);
}

bool
comparison_window(const MarkedText *text, const Comparison *upper, Window *window)
{
	TimestampTz to;

	if (comparison_sides(upper) != BOUNDED_ABOVE || upper->partner == NULL ||
		!term_value(text, upper->partner->term, &window->from) ||
		!term_value(text, upper->term, &to))
		return false;
	return !pg_sub_s64_overflow(to, window->from, &window->width);
}

const Comparison *
comparison_find_near(const List *comparisons, int index, ComparisonTest test)
{
	const Comparison *own = list_nth(comparisons, index);

	CHECK_FOR_INTERRUPTS();
	for (int i = Max(index - NEAR, 0); i < Min(index + NEAR, list_length(comparisons)); i++)
	{
		if (i != index && test(own, list_nth(comparisons, i)))
			return list_nth(comparisons, i);
	}
	return NULL;
}

/* One bound may say s.date where the other says date. */
static bool
same_subject(const Node *a, const Node *b)
{
	if (IsA(a, ColumnRef) && IsA(b, ColumnRef) &&
		list_length(((const ColumnRef *) a)->fields) !=
			list_length(((const ColumnRef *) b)->fields))
		return strcmp(expression_name(a), expression_name(b)) == 0;
	return equal(a, b);
}

static bool
is_partner(const Comparison *own, const Comparison *other)
{
	return own->group == other->group && comparison_sides(own) != 0 &&
		   comparison_sides(other) != 0 &&
		   (comparison_sides(own) ^ comparison_sides(other)) == BOUNDED &&
		   same_subject(own->subject, other->subject);
}

void
comparisons_pair(const List *comparisons)
{
	ListCell *cell;

	foreach (cell, comparisons)
		((Comparison *) lfirst(cell))->partner =
			comparison_find_near(comparisons, foreach_current_index(cell), is_partner);
}
