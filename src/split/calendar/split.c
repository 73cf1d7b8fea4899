/*
 * split.c
 *		Splits a range into intervals, one at a time.
 *
 * Each interval starts where the last one ended and ends strictly later, which is why there can be
 * no gap, overlap or empty interval whatever the zone does.
 */
#include "postgres.h"

#include "common/int.h"
#include "miscadmin.h"
#include "utils/datetime.h"

#include "split/calendar/describe.h"
#include "split/calendar/split.h"

static void
check_step(const Interval *step)
{
	if (step->month < 0 || step->day < 0 || step->time < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("step has a negative part"),
				errdetail("None of its months, days and time may be below zero."));
	if (step->month == 0 && step->day == 0 && step->time == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("step must be above zero"));

	/* This is how servers that have an infinite interval store it. */
	if (step->month == PG_INT32_MAX && step->day == PG_INT32_MAX && step->time == PG_INT64_MAX)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("step must be finite"));
}

static void
choose_boundaries(Split *split, const SplitRequest *request)
{
	if (request->step != NULL && request->schedule != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("step and schedule cannot both be given"));

	if (request->schedule != NULL)
	{
		split->cron = cron_parse(request->schedule);
		split->description = request->schedule;
		return;
	}
	split->step = request->step != NULL ? *request->step : (Interval){.day = 1};
	check_step(&split->step);
	split->counted = !request->align || !cron_from_step(&split->step, &split->cron);
	split->description = describe_step(&split->step);
}

static void
read_ranges(Split *split, const SplitRequest *request)
{
	if (request->ranges == NULL && request->start_at == NULL && request->end_at == NULL)
		ereport(
			ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("there is no range"),
			errdetail("start_at, end_at and ranges are all NULL or left out."),
			errhint(
				"An aggregate such as range_agg() or min() is NULL if its query finds no rows, "
				"which backfill_create accepts with allow => '{empty}'. Work that does not go by "
				"time needs over or for_each."));
	if (request->ranges == NULL)
	{
		span_set_append(&split->ranges, span_parse(request->start_at, request->end_at, split->zone,
												   &split->origin));
		return;
	}
	if (request->start_at != NULL || request->end_at != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("ranges cannot be given together with start_at or end_at"));

	split->ranges = span_set_from_multirange(request->ranges);
	if (split->ranges.count == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the range is empty"),
				errdetail("There is no time in ranges or dates."),
				errhint("backfill_create accepts that with allow => '{empty}'."));
	split->origin = bound_at(split->ranges.spans[0].start, split->zone);
}

/* Ranges that widen into the same interval merge, so that it comes only once. */
static void
widen_ranges(Split *split)
{
	int count = split->ranges.count;

	/* The set is refilled in place, which never overtakes the reading. */
	split->ranges.count = 0;
	for (int i = 0; i < count; i++)
	{
		Span asked = split->ranges.spans[i];
		Span first = interval_holding(&split->cron, split->zone, asked.start, 0);
		Span last = interval_holding(&split->cron, split->zone, asked.end - 1, 0);

		if (first.start < asked.start)
			split->widened_at = Min(split->widened_at, first.start);
		if (last.end > asked.end)
			split->widened_at = Min(split->widened_at, last.start);
		span_set_append(&split->ranges, (Span){first.start, last.end});
	}
}

/* Raises every error that the arguments deserve.  The result points into the request's strings. */
Split *
split_begin(const SplitRequest *request)
{
	Split *split = palloc0(sizeof(Split));

	split->zone = zone_lookup(request->timezone);
	choose_boundaries(split, request);
	read_ranges(split, request);

	split->widened_at = DT_NOEND;
	if (request->align && !split->counted)
		widen_ranges(split);
	split->position = split->ranges.spans[0].start;
	return split;
}

/*
 * Moves a local time on by months and then days, as the server does, keeping a 31st within its
 * month.  Returns DT_NOEND when that is beyond every range.
 */
static Timestamp
add_to_date(Timestamp local, int64 months, int64 days)
{
	Timestamp midnight = midnight_of(local);
	int64 julian;
	int year;
	int month;
	int day;

	j2date((int) (midnight / USECS_PER_DAY) + POSTGRES_EPOCH_JDATE, &year, &month, &day);
	months += month - 1;
	if (months / MONTHS_PER_YEAR >= JULIAN_MAXYEAR - year)
		return DT_NOEND;
	year += (int) (months / MONTHS_PER_YEAR);
	month = (int) (months % MONTHS_PER_YEAR);

	julian = date2j(year, month + 1, Min(day, day_tab[isleap(year)][month])) + days;
	if (julian >= TIMESTAMP_END_JULIAN - 1000)
		return DT_NOEND;
	return (julian - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY + (local - midnight);
}

/*
 * The origin plus so many steps.  Multiplying, instead of adding to the last boundary, keeps a
 * short month or a skipped hour from shifting all that follow.
 */
static TimestampTz
counted_boundary(const Split *split)
{
	const Interval *step = &split->step;
	TimestampTz at = split->origin.at;
	int64 elapsed;

	if (step->month != 0 || step->day != 0)
	{
		/* These products are small, since the boundary before this one was inside the range. */
		Timestamp local =
			add_to_date(split->origin.local, split->steps * step->month, split->steps * step->day);

		if (local == DT_NOEND)
			return DT_NOEND;
		at = zone_instant(split->zone, local);
	}
	if (pg_mul_s64_overflow(split->steps, step->time, &elapsed) ||
		pg_add_s64_overflow(at, elapsed, &at))
		return DT_NOEND;
	return at;
}

static TimestampTz
next_boundary(Split *split)
{
	TimestampTz boundary;

	if (!split->counted)
		return tick_from(&split->cron, split->zone, split->position + 1);

	/* Two steps land on one instant where the zone skips a whole day. */
	do
	{
		CHECK_FOR_INTERRUPTS();
		split->steps++;
		boundary = counted_boundary(split);
	} while (boundary <= split->position);
	return boundary;
}

/* Gives the next interval, or false at the end.  Allocates nothing. */
bool
split_next(Split *split, Span *interval)
{
	TimestampTz boundary;

	if (split->position == split->ranges.spans[split->range].end)
	{
		if (split->range == split->ranges.count - 1)
			return false;
		split->position = split->ranges.spans[++split->range].start;
		split->origin = bound_at(split->position, split->zone);
		split->steps = 0;
	}
	boundary = next_boundary(split);
	interval->start = split->position;
	interval->end = Min(boundary, split->ranges.spans[split->range].end);
	split->position = interval->end;
	return true;
}
