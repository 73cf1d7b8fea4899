/*
 * survey.h
 *		What must be known about a backfill's intervals before any is stored.
 */
#ifndef BACKFILL_SURVEY_H
#define BACKFILL_SURVEY_H

#include "split/calendar/split.h"

/* Apart from left_out, this is about the intervals that start at or before the horizon. */
typedef struct Survey
{
	int64 runs;
	int64 left_out; /* counted up to max_runs + 1 */
	SpanSet ranges;
	Span first; /* unset if there are no runs */
	bool widened;

	/* Each is "minute", "hour", "day", "month", "year" or "none". */
	const char *within;     /* the smallest unit that no interval reaches out of */
	const char *aligned_to; /* the largest unit that begins at every boundary */
} Survey;

extern Survey survey_split(Split *split, TimestampTz horizon, int64 max_runs);

#endif
