/*
 * later_runs.c
 *		A sample of the runs that follow one run, to try a script's limits on.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "stale/later_runs.h"

/* After so many years, each date falls on the same weekday again. */
#define YEARS_OF_CYCLE 28

static TimestampTz
shift(TimestampTz time, Interval by, int times)
{
	by = (Interval){.time = by.time * times, .day = by.day * times, .month = by.month * times};
	return DatumGetTimestampTz(DirectFunctionCall2(
		timestamptz_pl_interval, TimestampTzGetDatum(time), IntervalPGetDatum(&by)));
}

static Interval
length_of(const Slice *run)
{
	int64 days = (run->end - run->start + USECS_PER_HOUR) / USECS_PER_DAY;

	if (days >= 28)
		return (Interval){.month = (int32) (days + 15) / 30};
	if (days > 0)
		return (Interval){.day = (int32) days};
	return (Interval){.time = run->end - run->start};
}

static List *
add_run(List *runs, TimestampTz start, Interval length)
{
	Slice *run = palloc(sizeof(Slice));

	*run = slice_of_interval(start, shift(start, length, 1));
	return lappend(runs, run);
}

/*
 * One window may hold another in some runs only, as the month to date holds the last three days.
 * So imagine runs at each hour of a day, and on each day of a month and in each month.
 */
List *
imagine_runs(const Slice *run)
{
	Interval length = length_of(run);
	List *runs = NIL;

	for (int i = 0; i <= 31; i++)
		runs = add_run(runs, shift(run->start, length, i), length);
	for (int i = 1; i <= 53 && length.month == 0; i++)
		runs = add_run(runs, shift(run->start, (Interval){.day = 7}, i), length);
	return runs;
}

Slice
imagine_far_run(const Slice *run)
{
	TimestampTz start = shift(run->start, (Interval){.month = MONTHS_PER_YEAR}, YEARS_OF_CYCLE);

	return slice_of_interval(start, shift(start, length_of(run), 1));
}

/* Are the rows of "write" in its run all past those of "read" in its own, in some dimension? */
static bool
is_past(const Access *write, const Slice *later, const Access *read, const Slice *run)
{
	ListCell *first;
	ListCell *second;

	foreach (first, write->dimensions)
	{
		foreach (second, read->dimensions)
		{
			const Dimension *a = lfirst(first);
			const Dimension *b = lfirst(second);

			if (strcmp(a->name, b->name) == 0 &&
				limit_range(a->limit, later).low > limit_range(b->limit, run).high)
				return true;
		}
	}
	return false;
}

/* Writes that are behind what a run reads will get there, however long that takes. */
bool
access_meets_later_runs(Access *read, const Slice *run, Access *write)
{
	const List *runs = imagine_runs(run);

	for (int i = 1; i < list_length(runs); i++)
	{
		const Slice *before = list_nth(runs, i - 1);
		const Slice *later = list_nth(runs, i);

		if (later->start >= run->end && !is_past(write, later, read, run))
			return true;
		if (later->start == before->end && !is_past(write, later, read, before))
			return true;
	}
	return false;
}
