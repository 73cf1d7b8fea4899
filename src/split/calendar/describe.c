/*
 * describe.c
 *		Dates, times, steps and ranges as text, whatever the DateStyle and IntervalStyle.
 *
 * Every date and time written here means the same again when it is read as a bound.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/datetime.h"

#include "split/calendar/describe.h"

#define MAX_LISTED_RANGES 4

char *
describe_date(DateADT date)
{
	char *text = palloc(MAXDATELEN + 1);
	struct pg_tm tm = {0};

	if (DATE_NOT_FINITE(date))
		EncodeSpecialDate(date, text);
	else
	{
		j2date(date + POSTGRES_EPOCH_JDATE, &tm.tm_year, &tm.tm_mon, &tm.tm_mday);
		EncodeDateOnly(&tm, USE_ISO_DATES, text);
	}
	return text;
}

static char *
describe_time(Timestamp local, bool with_offset, int64 offset)
{
	char *text = palloc(MAXDATELEN + 1);
	struct pg_tm tm = {0};
	fsec_t fsec;

	if (TIMESTAMP_NOT_FINITE(local))
		EncodeSpecialTimestamp(local, text);
	else if (timestamp2tm(local, NULL, &tm, &fsec, NULL, NULL) == 0)
	{
		/* timestamp2tm() marks the zone as unknown, which would hide the offset. */
		tm.tm_isdst = 0;
		EncodeDateTime(&tm, fsec, with_offset, (int) (-offset / USECS_PER_SEC), NULL, USE_ISO_DATES,
					   text);
	}
	else
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("timestamp out of range"));
	return text;
}

char *
describe_timestamp(Timestamp time, bool is_utc)
{
	return describe_time(time, is_utc, 0);
}

/* The local time, with its offset only where the clock shows it for the second time. */
static char *
describe_instant(TimestampTz at, Zone *zone)
{
	Timestamp local = zone_local(zone, at);

	return describe_time(local, zone_instant(zone, local) != at, local - at);
}

static void
append_amount(StringInfo text, int64 amount, const char *unit)
{
	if (amount != 0)
		appendStringInfo(text, "%s%lld %s%s", text->len > 0 ? " " : "", (long long) amount, unit,
						 amount == 1 ? "" : "s");
}

char *
describe_step(const Interval *step)
{
	int64 fraction = step->time % USECS_PER_SEC;
	StringInfoData text;

	initStringInfo(&text);
	append_amount(&text, step->month / MONTHS_PER_YEAR, "year");
	append_amount(&text, step->month % MONTHS_PER_YEAR, "month");
	append_amount(&text, step->day, "day");
	append_amount(&text, step->time / USECS_PER_HOUR, "hour");
	append_amount(&text, step->time % USECS_PER_HOUR / USECS_PER_MINUTE, "minute");
	append_amount(&text, step->time % USECS_PER_MINUTE / USECS_PER_SEC, "second");
	if (fraction % 1000 == 0)
		append_amount(&text, fraction / 1000, "millisecond");
	else
		append_amount(&text, fraction, "microsecond");
	return text.data;
}

static char *
describe_day(TimestampTz at, Zone *zone)
{
	return describe_date((DateADT) floor_div(zone_local(zone, at), USECS_PER_DAY));
}

static bool
are_whole_days(const SpanSet *ranges, Zone *zone)
{
	for (int i = 0; i < ranges->count; i++)
	{
		if (!zone_starts_day(zone, ranges->spans[i].start) ||
			!zone_starts_day(zone, ranges->spans[i].end))
			return false;
	}
	return true;
}

/* A long list keeps its first two ranges and its last, so that the whole extent shows. */
char *
describe_ranges(const SpanSet *ranges, Zone *zone)
{
	bool whole_days = are_whole_days(ranges, zone);
	StringInfoData text;

	initStringInfo(&text);
	for (int i = 0; i < ranges->count; i++)
	{
		Span span;
		const char *first;
		const char *last;

		if (i == 2 && ranges->count > MAX_LISTED_RANGES)
		{
			appendStringInfo(&text, ", %d more ranges", ranges->count - 3);
			i = ranges->count - 1;
		}
		span = ranges->spans[i];
		first = whole_days ? describe_day(span.start, zone) : describe_instant(span.start, zone);
		last = whole_days ? describe_day(span.end - 1, zone) : describe_instant(span.end, zone);
		appendStringInfo(&text, "%s%s", i > 0 ? ", " : "", first);
		if (!whole_days || strcmp(first, last) != 0)
			appendStringInfo(&text, " to %s", last);
	}
	return text.data;
}
