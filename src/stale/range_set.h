/*
 * range_set.h
 *		A set of positions in bounded memory. It may hold more than was added, but never less.
 */
#ifndef BACKFILL_RANGE_SET_H
#define BACKFILL_RANGE_SET_H

#include "reach/limits.h"

/* Up to so many separate ranges are kept as they are. Beyond that, the nearest ones are joined. */
#define RANGE_SET_SIZE 1024

/* Only "ranges" and "count" are for callers, after range_set_settle. */
typedef struct RangeSet
{
	Range *ranges;
	int count;
	int capacity;
	int settled;    /* so many at the start are in order and apart */
	int recent;     /* the range that took the last addition */
	uint64 bridged; /* the widest gap that has been closed */
} RangeSet;

/* Its memory stays in that context. */
extern RangeSet range_set_make(MemoryContext context);

extern void range_set_add(RangeSet *set, Range range);

/* Add all of "other", which is then good only for freeing its ranges. */
extern void range_set_absorb(RangeSet *set, RangeSet *other);

/* Leave at most RANGE_SET_SIZE ranges, in order and apart. */
extern void range_set_settle(RangeSet *set);

#endif
