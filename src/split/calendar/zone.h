/*
 * zone.h
 *		Time zones, and conversion between instants and local times.
 *
 * Throughout the calendar a TimestampTz is an instant and a Timestamp is what a local clock shows.
 */
#ifndef BACKFILL_ZONE_H
#define BACKFILL_ZONE_H

#include "datatype/timestamp.h"
#include "pgtime.h"

typedef struct Zone
{
	const char *name; /* valid for TimeZone, and for zone_lookup() in any other connection */
	pg_tz *tz;

	/* As last looked up: the clock is `offset` microseconds ahead of UTC in [from, until). */
	TimestampTz from;
	TimestampTz until;
	int64 offset;
} Zone;

extern Zone *zone_lookup(const char *name);
extern Timestamp zone_local(Zone *zone, TimestampTz at);
extern TimestampTz zone_instant(Zone *zone, Timestamp local);
extern bool zone_starts_day(Zone *zone, TimestampTz at);
extern void check_calendar_limits(TimestampTz at);

/* Division that rounds down, since times before the year 2000 are negative. */
static inline int64
floor_div(int64 value, int64 unit)
{
	return value / unit - (value % unit < 0);
}

static inline Timestamp
midnight_of(Timestamp local)
{
	return floor_div(local, USECS_PER_DAY) * USECS_PER_DAY;
}

#endif
