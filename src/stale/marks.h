/*
 * marks.h
 *		From news to stale marks, and laying marks over each other.
 */
#ifndef BACKFILL_MARKS_H
#define BACKFILL_MARKS_H

#include "stale/reader.h"

/* A row of backfill_catalog.stale_mark. */
typedef struct Mark
{
	Span span;
	const char *cause; /* NULL for a renewal */
	TimestampTz since;
	TimestampTz latest;
	int64 round;
} Mark;

/*
 * news.c. The marks, as a list of Mark *, that rows of backfill_catalog.news mean for
 * their reader. Those of sources must be in order. "loaded_until" is where its coverage ends.
 */
extern List *marks_of_news(Reader *reader, const List *all, TimestampTz loaded_until);

/* overlay.c. What is left of marks and renewals that may overlap: disjoint marks, in order. */
extern List *marks_overlay(const List *marks);

#endif
