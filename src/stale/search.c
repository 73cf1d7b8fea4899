/*
 * search.c
 *		Finding the intervals of a schedule that read some rows, without trying them all.
 *
 * A reach says which rows an interval reads, and this asks the opposite. Most limits rise with the
 * interval, so one interval can answer for all before it or all after it. The first and the last
 * that may read the rows are found by bisection, and only those in between are tried one by one.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "stale/search.h"

/* Intervals that are further from a change than this stand for all that are further still. */
#define FARTHEST (USECS_PER_DAY * 366 * 100)

/* So many are tried between the first and the last. The rest are taken to read the rows. */
#define MOST_TRIED 20000

typedef struct Search
{
	Reader *reader;
	const Exposure *exposure; /* NULL if it goes by time */
	Span changed;
	bool in_any_table;
	MemoryContext scratch;
} Search;

static Slice
run_at(const Search *search, TimestampTz at)
{
	return search->exposure != NULL ? reader_extent(search->reader, at)->slice
									: reader_interval(search->reader, at);
}

/* May this run read the change? With a side of -1 or 1: or any run before it, or after it? */
static bool
may_read(const Search *search, Slice run, int side)
{
	MemoryContext caller = MemoryContextSwitchTo(search->scratch);
	bool result;

	CHECK_FOR_INTERRUPTS();
	if (search->exposure != NULL)
	{
		Extent read = exposure_within(search->exposure, reader_extent(search->reader, run.start));

		result = extents_meet_beyond(search->exposure->change, &read, side);
	}
	else
	{
		Part part = {NULL, &search->reader->asset, run, .is_owners_session = true};
		Slice read = search->in_any_table ? precedence_time_read(&part, NIL)
										  : precedence_declared_span(&part);

		result = (side > 0 || read.end > search->changed.start) &&
				 (side < 0 || read.start < search->changed.end);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(search->scratch);
	return result;
}

static TimestampTz
edge_of(Slice run, int side)
{
	return side < 0 ? run.start : run.end;
}

/* The interval that lies so many microseconds beyond an edge of this one; with 1, its neighbour. */
static Slice
beyond(const Search *search, Slice run, int side, int64 distance)
{
	return run_at(search, side < 0 ? run.start - distance : run.end - 1 + distance);
}

/* Where the intervals that may read the change end on one side; the far side's end if none do. */
static TimestampTz
find_edge(const Search *search, Slice from, int side)
{
	bool reads = may_read(search, from, side);
	int direction = reads ? side : -side;
	Slice same = from;
	Slice other = beyond(search, from, direction, 1);

	if (may_read(search, other, side) == reads &&
		may_read(search, beyond(search, from, direction, FARTHEST), side) == reads)
		return direction < 0 ? DT_NOBEGIN : DT_NOEND;
	for (int64 step = from.end - from.start; may_read(search, other, side) == reads; step *= 2)
	{
		if (step > 2 * FARTHEST)
			return side < 0 ? DT_NOBEGIN : DT_NOEND;
		same = other;
		other = beyond(search, same, direction, step);
	}
	while (edge_of(same, direction) != edge_of(other, -direction))
	{
		int64 gap = llabs(edge_of(other, -direction) - edge_of(same, direction));
		Slice middle = beyond(search, same, direction, (gap + 1) / 2);

		if (may_read(search, middle, side) == reads)
			same = middle;
		else
			other = middle;
	}
	return edge_of(same, direction);
}

List *
spans_add(List *spans, TimestampTz start, TimestampTz end)
{
	Span *span;

	if (start >= end)
		return spans;
	if (spans != NIL && ((Span *) llast(spans))->end == start)
	{
		((Span *) llast(spans))->end = end;
		return spans;
	}
	span = palloc(sizeof(Span));
	*span = (Span){start, end};
	return lappend(spans, span);
}

/* Of the hull, try those within "tried" one by one. The rest are taken to read the change. */
static List *
try_each(const Search *search, Span hull, Span tried)
{
	TimestampTz at = Max(hull.start, tried.start);
	List *spans = spans_add(NIL, hull.start, Min(at, hull.end));

	for (int count = 0; at < Min(hull.end, tried.end) && count < MOST_TRIED; count++)
	{
		Slice run = run_at(search, at);

		if (may_read(search, run, 0))
			spans = spans_add(spans, at, run.end);
		at = run.end;
	}
	return spans_add(spans, at, hull.end);
}

/* A limit that does not rise leaves the hull open. Then try only the time that can be stale. */
static Span
worth_trying(const Search *search, Slice near)
{
	Span horizon = reader_horizon(search->reader);
	int64 length = Min(near.end - near.start, FARTHEST / MOST_TRIED * 2);

	horizon.start = Max(horizon.start, near.start - MOST_TRIED / 2 * length);
	return horizon;
}

static List *
find(Search search, TimestampTz near)
{
	Slice from = run_at(&search, reader_plausible(near));

	/* When a clock goes back, short runs an hour apart have the same local times. */
	int64 margin = (from.end - from.start) % USECS_PER_HOUR != 0 ? USECS_PER_HOUR : 0;
	List *spans;
	Span hull;

	search.scratch =
		AllocSetContextCreate(CurrentMemoryContext, "backfill search", ALLOCSET_SMALL_SIZES);
	hull = (Span){find_edge(&search, from, -1), find_edge(&search, from, 1)};
	if (!TIMESTAMP_NOT_FINITE(hull.start) && !TIMESTAMP_NOT_FINITE(hull.end))
	{
		hull = (Span){hull.start - margin, hull.end + margin};
		spans = try_each(&search, hull, hull);
	}
	else if (search.exposure != NULL && search.exposure->is_erratic)
		spans = try_each(&search, hull, worth_trying(&search, from));
	else
		spans = spans_add(NIL, hull.start, hull.end);
	MemoryContextDelete(search.scratch);
	return spans;
}

List *
search_by_rows(Reader *reader, const Exposure *exposure, TimestampTz near)
{
	return exposure->compared == NIL ? NIL : find((Search){reader, exposure}, near);
}

List *
search_by_time(Reader *reader, Span changed, bool in_any_table)
{
	if (!in_any_table && !reader_declares_reach(reader))
		return spans_add(NIL, changed.start, changed.end);
	return find((Search){reader, NULL, changed, in_any_table},
				TIMESTAMP_NOT_FINITE(changed.start) ? GetCurrentTimestamp() : changed.start);
}
