/*
 * comparison.h
 *		A comparison of the rows with a term, in one form for all the ways to write it.
 */
#ifndef BACKFILL_COMPARISON_H
#define BACKFILL_COMPARISON_H

#include "guards/operands.h"
#include "guards/terms.h"

typedef enum Comparator
{
	COMPARE_LESS,
	COMPARE_AT_MOST,
	COMPARE_EQUAL,
	COMPARE_UNEQUAL,
	COMPARE_GREATER,
	COMPARE_AT_LEAST,
	COMPARE_NONE
} Comparator;

/* The sides on which a condition keeps its rows near the interval. */
#define BOUNDED_BELOW 1
#define BOUNDED_ABOVE 2
#define BOUNDED (BOUNDED_BELOW | BOUNDED_ABOVE)

/* "subject comparator term", with any NOT applied. */
typedef struct Comparison
{
	Node *subject;
	Shape shape;   /* of the subject; a date has the grain of a day */
	TimeType type; /* of the subject */
	bool series;   /* the subject is the result of generate_series */
	Comparator comparator;
	Term *term;
	int group;                        /* shared by comparisons that are joined by AND */
	const struct Comparison *partner; /* the same subject's bound on the other side, or NULL */
} Comparison;

/* What a lower and an upper bound come to in the bound run. */
typedef struct Window
{
	TimestampTz from;
	int64 width;
} Window;

extern Comparator comparator_from_name(const char *name);
extern const char *comparator_name(Comparator comparator);
extern Comparator comparator_negated(Comparator comparator);
extern Comparator comparator_mirrored(Comparator comparator);

extern int comparison_sides(const Comparison *comparison);

/* The coarser of the two sides' grains. */
extern Grain comparison_grain(const Comparison *comparison);

/* Is it an upper bound with a partner, and can both be computed? */
extern bool comparison_window(const MarkedText *text, const Comparison *upper, Window *window);

/*
 * The first comparison near the one at that index which passes the test, or NULL. Looking no
 * further keeps the work linear in the length of the SQL.
 */
typedef bool (*ComparisonTest)(const Comparison *own, const Comparison *other);
extern const Comparison *comparison_find_near(const List *comparisons, int index,
											  ComparisonTest test);

/* Set the partners. */
extern void comparisons_pair(const List *comparisons);

#endif
