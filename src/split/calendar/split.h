/*
 * split.h
 *		Splits a range into intervals, one at a time.
 */
#ifndef BACKFILL_SPLIT_H
#define BACKFILL_SPLIT_H

#include "split/calendar/bound.h"
#include "split/calendar/cron.h"

/* The arguments as the user gave them; any pointer may be NULL. */
typedef struct SplitRequest
{
	const char *start_at;
	const char *end_at;
	const MultirangeType *ranges;
	const Interval *step;
	const char *schedule;
	const char *timezone;
	bool align;
} SplitRequest;

typedef struct Split
{
	Zone *zone;
	const char *description; /* the step in words, or the schedule */
	SpanSet ranges;          /* what the intervals cover, after widening */
	TimestampTz widened_at;  /* start of the first interval not all asked for, or DT_NOEND */

	/* Boundaries are either counted in steps or are the ticks of a schedule. */
	bool counted;
	Interval step;
	Cron cron;

	int range;            /* index of the range being split */
	TimestampTz position; /* start of the next interval */
	Bound origin;         /* start of that range */
	int64 steps;          /* taken from the origin so far */
} Split;

extern Split *split_begin(const SplitRequest *request);
extern bool split_next(Split *split, Span *interval);

#endif
