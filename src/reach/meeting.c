/*
 * meeting.c
 *		Whether two runs can meet, and how far apart they may be and still do so.
 *
 * Two accesses to a table are apart if they have a dimension in common and its ranges are apart.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "reach/limits.h"

/* Runs further apart than this are not told from runs that are infinitely so. */
#define LONGEST_DISTANCE (USECS_PER_DAY * 366 * 100)

typedef enum Question
{
	MAY_MEET,
	READS_FROM,
	MEETS_EARLIER, /* the second extent is of a moment, and stands for all runs that end by it */
	MEETS_LATER    /* or that start from it */
} Question;

static bool
kinds_conflict(const Access *a, const Access *b, Question question)
{
	if (question == READS_FROM ? a->kind == ACCESS_ADD || b->kind == ACCESS_READ
							   : a->kind == b->kind && a->kind <= ACCESS_ADD)
		return false;
	return strcmp(a->table, b->table) == 0;
}

static bool
ranges_are_apart(Range a, Range b, const RowLimit *of_b, Question question)
{
	if (question == MEETS_EARLIER)
		return of_b->rises && b.high < a.low;
	if (question == MEETS_LATER)
		return of_b->rises && b.low > a.high;
	return Max(a.low, b.low) > Min(a.high, b.high);
}

/* "i" and "j" are the indexes of an access in each. */
static bool
are_apart(const Extent *a, int i, const Extent *b, int j, Question question)
{
	ListCell *first;
	ListCell *second;

	foreach (first, ((Access *) list_nth(a->accesses, i))->dimensions)
	{
		foreach (second, ((Access *) list_nth(b->accesses, j))->dimensions)
		{
			const Dimension *other = lfirst(second);

			if (strcmp(((Dimension *) lfirst(first))->name, other->name) == 0 &&
				ranges_are_apart(a->ranges[i][foreach_current_index(first)],
								 b->ranges[j][foreach_current_index(second)], other->limit,
								 question))
				return true;
		}
	}
	return false;
}

/* Extents of two runs are compared only within one backfill, whose batches share no key. */
static bool
keep_to_batches(const Access *a, const Access *b)
{
	ListCell *first;
	ListCell *second;

	foreach (first, a->dimensions)
	{
		const Dimension *dimension = lfirst(first);

		foreach (second, dimension->limit->kind == LIMIT_BATCH ? b->dimensions : NIL)
		{
			if (strcmp(dimension->name, ((Dimension *) lfirst(second))->name) == 0)
				return true;
		}
	}
	return false;
}

/* Without ranges, an extent stands for any run. */
static const char *
find_meeting(const Extent *a, const Extent *b, Question question)
{
	for (int i = 0; i < list_length(a->accesses); i++)
	{
		const Access *access = list_nth(a->accesses, i);

		CHECK_FOR_INTERRUPTS();
		for (int j = 0; j < list_length(b->accesses); j++)
		{
			if (kinds_conflict(access, list_nth(b->accesses, j), question) &&
				!keep_to_batches(access, list_nth(b->accesses, j)) &&
				(a->ranges == NULL || !are_apart(a, i, b, j, question)))
				return access->table;
		}
	}
	return NULL;
}

const char *
reaches_may_meet(const Reach *a, const Reach *b)
{
	return find_meeting(&(Extent){a->accesses}, &(Extent){b->accesses}, MAY_MEET);
}

void
extent_widen(Extent *extent, const Extent *more)
{
	Assert(extent->accesses == more->accesses);
	for (int i = 0; i < list_length(extent->accesses); i++)
	{
		for (int d = 0; d < list_length(((Access *) list_nth(extent->accesses, i))->dimensions);
			 d++)
			extent->ranges[i][d] = (Range){Min(extent->ranges[i][d].low, more->ranges[i][d].low),
										   Max(extent->ranges[i][d].high, more->ranges[i][d].high)};
	}
}

const char *
extents_meet(const Extent *a, const Extent *b)
{
	return find_meeting(a, b, MAY_MEET);
}

bool
extents_meet_beyond(const Extent *a, const Extent *b, int side)
{
	return find_meeting(a, b,
						side == 0  ? MAY_MEET
						: side < 0 ? MEETS_EARLIER
								   : MEETS_LATER) != NULL;
}

const char *
extent_reads_from(const Extent *reader, const Extent *writer)
{
	return find_meeting(reader, writer, READS_FROM);
}

bool
accesses_meet(Access *a, const Slice *run_a, Access *b, const Slice *run_b)
{
	return !are_apart(accesses_extent(list_make1(a), run_a), 0,
					  accesses_extent(list_make1(b), run_b), 0, MAY_MEET);
}

const char *
reach_refills_for(const Reach *filler, const Reach *reader)
{
	Extent cleared = {0};
	ListCell *cell;

	foreach (cell, filler->accesses)
	{
		if (((Access *) lfirst(cell))->kind == ACCESS_CLEAR)
			cleared.accesses = lappend((List *) cleared.accesses, lfirst(cell));
	}
	return find_meeting(&(Extent){reader->accesses}, &cleared, READS_FROM);
}

/*
 * Where a limit rises with the interval, no run that ends by some time has a higher range than a
 * run of the last microsecond before that time would have. So one such run answers for them all.
 */
static bool
meets_beyond(const Extent *extent, Reach *other, TimestampTz time, Question question)
{
	Slice moment = question == MEETS_EARLIER ? slice_of_interval(time - 1, time)
											 : slice_of_interval(time, time + 1);

	return find_meeting(extent, reach_extent(other, &moment), question) != NULL;
}

/* When a clock goes back, in whatever zone, short runs an hour apart have the same local times. */
static bool
meets_around(const Extent *extent, Reach *other, TimestampTz time, Question question)
{
	bool is_short = (extent->slice.end - extent->slice.start) % USECS_PER_HOUR != 0;
	int side = question == MEETS_EARLIER ? -1 : 1;

	return meets_beyond(extent, other, time, question) ||
		   (is_short && (meets_beyond(extent, other, half_hour_beside(time, side), question) ||
						 meets_beyond(extent, other, half_hour_beside(time, 2 * side), question)));
}

static TimestampTz
find_edge(const Extent *extent, Reach *other, Question question)
{
	int side = question == MEETS_EARLIER ? -1 : 1;
	TimestampTz from = side < 0 ? extent->slice.start : extent->slice.end;
	int64 distance = Max(extent->slice.end - extent->slice.start, USECS_PER_SEC);

	if (!meets_around(extent, other, from, question))
		return from;
	if (meets_beyond(extent, other, from + side * LONGEST_DISTANCE, question))
		return side < 0 ? DT_NOBEGIN : DT_NOEND;
	while (distance < LONGEST_DISTANCE &&
		   meets_around(extent, other, from + side * distance, question))
		distance *= 2;
	return from + side * distance;
}

Slice
extent_neighbourhood(const Extent *extent, Reach *other, bool before, bool after)
{
	if (!extent->slice.has_interval)
		return slice_of_interval(DT_NOBEGIN, DT_NOEND);
	return slice_of_interval(before ? find_edge(extent, other, MEETS_EARLIER) : extent->slice.start,
							 after ? find_edge(extent, other, MEETS_LATER) : extent->slice.end);
}

static uint32
hash_name(const char *name)
{
	return hash_bytes((const unsigned char *) name, (int) strlen(name));
}

void
extent_summarize(const Extent *extent, WriteSummary *summary)
{
	summary->count = 0;
	for (int i = 0; i < list_length(extent->accesses) && summary->count <= SUMMARY_WRITES; i++)
	{
		const Access *access = list_nth(extent->accesses, i);
		SummarizedWrite *write;

		if (access->kind == ACCESS_READ || summary->count++ == SUMMARY_WRITES)
			continue;
		write = &summary->writes[summary->count - 1];
		write->table = hash_name(access->table);
		write->only_adds = access->kind == ACCESS_ADD;
		write->dimension_count = Min(list_length(access->dimensions), SUMMARY_DIMENSIONS);
		for (int d = 0; d < write->dimension_count; d++)
		{
			write->dimensions[d] = hash_name(((Dimension *) list_nth(access->dimensions, d))->name);
			write->low[d] = extent->ranges[i][d].low;
			write->high[d] = extent->ranges[i][d].high;
		}
	}
}

static bool
writes_meet(const SummarizedWrite *a, const SummarizedWrite *b)
{
	for (int i = 0; i < a->dimension_count; i++)
	{
		for (int j = 0; j < b->dimension_count; j++)
		{
			if (a->dimensions[i] == b->dimensions[j] &&
				Max(a->low[i], b->low[j]) > Min(a->high[i], b->high[j]))
				return false;
		}
	}
	return a->table == b->table && !(a->only_adds && b->only_adds);
}

bool
summaries_meet(const WriteSummary *a, const WriteSummary *b)
{
	if (a->count > SUMMARY_WRITES || b->count > SUMMARY_WRITES)
		return a->count > 0 && b->count > 0;
	for (int i = 0; i < a->count; i++)
	{
		for (int j = 0; j < b->count; j++)
		{
			if (writes_meet(&a->writes[i], &b->writes[j]))
				return true;
		}
	}
	return false;
}
