/*
 * tick.c
 *		The instants at which a schedule ticks in a time zone.
 *
 * There is only a search forwards.  Looking back is done by bisecting with it, so the two
 * directions cannot disagree about a clock change.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/datetime.h"

#include "split/calendar/cron.h"

#define ALL_HOURS (CRON_BIT(HOURS_PER_DAY) - 1)
#define NO_MATCH (-1)

static int
first_bit_from(uint64 bits, int from)
{
	bits >>= from;
	return bits == 0 ? NO_MATCH : from + pg_rightmost_one_pos64(bits);
}

/* The first matching second of a day, at or after the given one. */
static int
match_time(const Cron *cron, int from)
{
	int hour = from / SECS_PER_HOUR;
	int minute = from / SECS_PER_MINUTE % MINS_PER_HOUR;
	int second = first_bit_from(cron->seconds, from % SECS_PER_MINUTE);
	int found;

	if (second == NO_MATCH)
		minute++;
	found = first_bit_from(cron->minutes, minute);
	if (found != minute || second == NO_MATCH)
		second = first_bit_from(cron->seconds, 0);
	minute = found;

	if (minute == NO_MATCH)
		hour++;
	found = first_bit_from(cron->hours, hour);
	if (found == NO_MATCH)
		return NO_MATCH;
	if (found != hour || minute == NO_MATCH)
	{
		minute = first_bit_from(cron->minutes, 0);
		second = first_bit_from(cron->seconds, 0);
	}
	return found * SECS_PER_HOUR + minute * SECS_PER_MINUTE + second;
}

static bool
day_matches(const Cron *cron, int julian, int day, int last_day)
{
	bool by_day = (cron->days & (CRON_BIT(day) | (day == last_day ? CRON_LAST_DAY : 0))) != 0;
	bool by_weekday = (cron->weekdays & CRON_BIT(j2day(julian))) != 0;

	return cron->either_day ? by_day || by_weekday : by_day && by_weekday;
}

/* The first matching Julian day at or after the given one; at most 40 years later. */
static int
match_day(const Cron *cron, int julian)
{
	for (;;)
	{
		int year;
		int month;
		int day;
		int last_day;

		j2date(julian, &year, &month, &day);
		last_day = day_tab[isleap(year)][month - 1];
		if ((cron->months & CRON_BIT(month)) == 0)
		{
			julian += last_day - day + 1;
			continue;
		}
		for (; day <= last_day; day++, julian++)
		{
			if (day_matches(cron, julian, day, last_day))
				return julian;
		}
	}
}

/* The first matching local time at or after the given one. */
static Timestamp
match_local(const Cron *cron, Timestamp local)
{
	int64 seconds = floor_div(local + USECS_PER_SEC - 1, USECS_PER_SEC);
	int64 date = floor_div(seconds, SECS_PER_DAY);
	int today = (int) date + POSTGRES_EPOCH_JDATE;
	int time = match_time(cron, (int) (seconds - date * SECS_PER_DAY));
	int julian = match_day(cron, time == NO_MATCH ? today + 1 : today);

	if (julian != today)
		time = match_time(cron, 0);
	return (julian - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY + time * USECS_PER_SEC;
}

/* Ticks whenever the clock shows a match: twice in a repeated hour, never in a skipped one. */
static TimestampTz
real_time_tick(const Cron *cron, Zone *zone, TimestampTz at)
{
	for (;; at = zone->until)
	{
		Timestamp match = match_local(cron, zone_local(zone, at));

		if (match - zone->offset < zone->until)
			return match - zone->offset;

		/* A POSIX zone can skip the only matching times year after year. */
		check_calendar_limits(zone->until);
		CHECK_FOR_INTERRUPTS();
	}
}

/* Ticks once for each match, when the clock first reaches or passes it. */
static TimestampTz
wall_clock_tick(const Cron *cron, Zone *zone, TimestampTz at)
{
	/* Start from the clock just before, in case `at` is a jump over a match. */
	Timestamp match = zone_local(zone, at - 1);
	TimestampTz tick;

	do
	{
		match = match_local(cron, match + 1);
		tick = zone_instant(zone, match);
	} while (tick < at);
	return tick;
}

/* The first tick at or after an instant.  Ticks fall on whole seconds. */
TimestampTz
tick_from(const Cron *cron, Zone *zone, TimestampTz at)
{
	CHECK_FOR_INTERRUPTS();
	return cron->hours == ALL_HOURS ? real_time_tick(cron, zone, at)
									: wall_clock_tick(cron, zone, at);
}

/* The last tick at or before an instant. */
static TimestampTz
tick_until(const Cron *cron, Zone *zone, TimestampTz at)
{
	TimestampTz too_late = at + 1;
	TimestampTz tick;

	for (int64 reach = USECS_PER_SEC;; reach *= 2)
	{
		tick = tick_from(cron, zone, too_late - reach);
		if (tick <= at)
			break;
		too_late -= reach;
		check_calendar_limits(too_late);
	}
	while (too_late - tick > USECS_PER_SEC)
	{
		TimestampTz middle = tick + (too_late - tick) / 2;
		TimestampTz later = tick_from(cron, zone, middle);

		if (later <= at)
			tick = later;
		else
			too_late = middle;
	}
	return tick;
}

/* The interval that holds an instant, or the one `shift` intervals after or before that. */
Span
interval_holding(const Cron *cron, Zone *zone, TimestampTz at, int shift)
{
	TimestampTz start;

	check_calendar_limits(at);
	start = tick_until(cron, zone, at);
	for (; shift != 0; shift += shift > 0 ? -1 : 1)
	{
		start = shift > 0 ? tick_from(cron, zone, start + 1) : tick_until(cron, zone, start - 1);
		check_calendar_limits(start);
	}
	return (Span){start, tick_from(cron, zone, start + 1)};
}
