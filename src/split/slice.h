/*
 * slice.h
 *		The part of a backfill's work that one run does.
 *
 * The queue identifies and orders runs by their ids. It passes a run's slice on, whole, to the
 * markers and to the overlap rule, and needs to know nothing of what is in it.
 */
#ifndef BACKFILL_SLICE_H
#define BACKFILL_SLICE_H

#include "datatype/timestamp.h"

/* Runs of for_each are told apart by so many of its first columns. */
#define SLICE_MARKS 8

typedef struct Slice
{
	bool has_interval; /* false for a run that is not a span of time */
	TimestampTz start; /* inclusive */
	TimestampTz end;   /* exclusive */
	int mark_count;
	int32 marks[SLICE_MARKS]; /* hashes of its values: if two differ, so do the values */
} Slice;

static inline Slice
slice_of_interval(TimestampTz start, TimestampTz end)
{
	Assert(start <= end);
	return (Slice){.has_interval = true, .start = start, .end = end};
}

/* A slice without an interval could be about any time. */
static inline bool
slices_may_overlap(const Slice *a, const Slice *b)
{
	return !a->has_interval || !b->has_interval || (a->start < b->end && b->start < a->end);
}

#endif
