/*
 * range_set.c
 *		A set of positions in bounded memory. It may hold more than was added, but never less.
 *
 * A bulk load adds a range for each row, so adding must be cheap in any order. What the set does
 * not yet cover goes at the end of its array, which is sorted only when it is full.
 */
#include "postgres.h"

#include "stale/range_set.h"

#define FIRST_CAPACITY 4

#define ST_SORT sort_by_low
#define ST_ELEMENT_TYPE Range
#define ST_COMPARE(a, b) (((a)->low > (b)->low) - ((a)->low < (b)->low))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

RangeSet
range_set_make(MemoryContext context)
{
	return (RangeSet){.ranges = MemoryContextAlloc(context, FIRST_CAPACITY * sizeof(Range)),
					  .capacity = FIRST_CAPACITY};
}

/* How many positions lie after the one range and before the other. That can exceed an int64. */
static uint64
gap_between(Range earlier, Range later)
{
	return later.low <= earlier.high ? 0 : (uint64) later.low - (uint64) earlier.high - 1;
}

/* Join sorted neighbours whose gap is at most "bridged". */
static void
close_gaps(RangeSet *set)
{
	int last = 0;

	for (int i = 1; i < set->count; i++)
	{
		if (gap_between(set->ranges[last], set->ranges[i]) <= set->bridged)
			set->ranges[last].high = Max(set->ranges[last].high, set->ranges[i].high);
		else
			set->ranges[++last] = set->ranges[i];
	}
	set->count = Min(set->count, last + 1);
}

/* The least width such that closing all gaps up to it leaves at most RANGE_SET_SIZE ranges. */
static uint64
width_to_bridge(const RangeSet *set)
{
	uint64 too_little = set->bridged;
	uint64 enough = gap_between(set->ranges[0], set->ranges[set->count - 1]);

	while (enough - too_little > 1)
	{
		uint64 width = too_little + (enough - too_little) / 2;
		int left = 1;

		for (int i = 1; i < set->count; i++)
			left += gap_between(set->ranges[i - 1], set->ranges[i]) > width;
		if (left <= RANGE_SET_SIZE)
			enough = width;
		else
			too_little = width;
	}
	return enough;
}

void
range_set_settle(RangeSet *set)
{
	sort_by_low(set->ranges, set->count);
	close_gaps(set);
	if (set->count > RANGE_SET_SIZE)
	{
		set->bridged = width_to_bridge(set);
		close_gaps(set);
	}
	set->settled = set->count;
	set->recent = 0;
}

/* The last settled range that begins at or before the position, or else the first. */
static int
find_settled(const RangeSet *set, int64 position)
{
	int found = 0;

	for (int left = set->settled; left > 1; left -= left / 2)
		found += set->ranges[found + left / 2].low <= position ? left / 2 : 0;
	return found;
}

/* Let the nth range take the new one, if that begins in it or just after it. */
static bool
extend(RangeSet *set, int n, Range range)
{
	Range *known = &set->ranges[n];

	if (n >= set->count || range.low < known->low || gap_between(*known, range) > set->bridged)
		return false;
	known->high = Max(known->high, range.high);
	set->recent = n;
	return true;
}

void
range_set_add(RangeSet *set, Range range)
{
	Assert(range.low <= range.high);
	if (extend(set, set->recent, range) || extend(set, find_settled(set, range.low), range))
		return;
	if (set->count == set->capacity)
	{
		range_set_settle(set);
		if (set->count > set->capacity / 2)
		{
			set->ranges = repalloc(set->ranges, 2 * sizeof(Range) * set->capacity);
			set->capacity *= 2;
		}
	}
	set->recent = set->count;
	set->ranges[set->count++] = range;
}

void
range_set_absorb(RangeSet *set, RangeSet *other)
{
	/* The smaller goes into the larger, or each level of savepoints would copy a large set. */
	if (other->count > set->count)
	{
		RangeSet smaller = *set;

		*set = *other;
		*other = smaller;
	}
	for (int i = 0; i < other->count; i++)
		range_set_add(set, other->ranges[i]);
}
