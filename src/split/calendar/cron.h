/*
 * cron.h
 *		Schedules, and the instants at which they tick.
 */
#ifndef BACKFILL_CRON_H
#define BACKFILL_CRON_H

#include "split/calendar/span.h"
#include "split/calendar/zone.h"

#define CRON_BIT(value) (UINT64CONST(1) << (value))

/* No month has a day 0, so that bit stands for the last day. */
#define CRON_LAST_DAY CRON_BIT(0)

/* In each field, bit n is set if the value n matches.  Some local time matches them all. */
typedef struct Cron
{
	uint64 seconds; /* a line cannot set these, but a step can */
	uint64 minutes;
	uint64 hours;
	uint64 days;
	uint64 months;
	uint64 weekdays; /* Sunday is 0 */
	bool either_day; /* a day needs to match only one of days and weekdays */
} Cron;

/* cron.c */
extern Cron cron_parse(const char *schedule);
extern bool cron_from_step(const Interval *step, Cron *cron);

/* tick.c */
extern TimestampTz tick_from(const Cron *cron, Zone *zone, TimestampTz at);
extern Span interval_holding(const Cron *cron, Zone *zone, TimestampTz at, int shift);

#endif
