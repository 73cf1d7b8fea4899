/*
 * zone.c
 *		Time zones: which names are accepted, and what a local time means when the clock changes.
 *
 * pg_tzset() takes nearly any word with a digit in it for a POSIX zone, counts its offset
 * westwards, and keeps 23 kB for it until the connection ends.  So a name is judged by its
 * spelling before the server sees it.
 */
#include "postgres.h"

#include "nodes/pg_list.h"
#include "nodes/value.h"
#include "utils/datetime.h"
#include "utils/memutils.h"

#include "split/calendar/zone.h"

#define UNIX_SECONDS_AT_2000 ((int64) (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * SECS_PER_DAY)
#define MAX_POSIX_ZONES 100

/* What the server assumes when a POSIX zone has daylight-saving time but no dates for it. */
#define DEFAULT_POSIX_RULE ",M3.2.0,M11.1.0"

/* The POSIX zones that this connection has had the server load, as String nodes. */
static List *posix_zones = NIL;

/* Can the server take this name for nothing but an entry of the time zone database? */
static bool
is_database_name(const char *name)
{
	static const char *const with_digits[] = {"EST5EDT", "CST6CDT", "MST7MDT",  "PST8PDT",  "GMT0",
											  "GMT+0",   "GMT-0",   "Etc/GMT0", "Etc/GMT-0"};

	if (strpbrk(name, "0123456789") == NULL)
		return true;
	for (size_t i = 0; i < lengthof(with_digits); i++)
	{
		if (pg_strcasecmp(name, with_digits[i]) == 0)
			return true;
	}
	for (int hours = -14; hours <= 12; hours++)
	{
		char fixed[16];

		snprintf(fixed, sizeof(fixed), "Etc/GMT%+d", hours);
		if (pg_strcasecmp(name, fixed) == 0)
			return true;
	}
	return false;
}

/*
 * Is this a POSIX zone whose sign is beyond doubt?  That is a full rule, which nobody writes by
 * accident, or the server's own spelling of a bare offset, such as <+03>-03.  We need them because
 * the caller's TimeZone may be one, and it is stored and read back.
 */
static bool
is_deliberate_posix_name(const char *name)
{
	const char *close = strchr(name, '>');
	size_t digits;

	if (strchr(name, ',') != NULL)
		return strchr(name, ',') != strrchr(name, ',');
	if (name[0] != '<' || close == NULL || close - name < 3)
		return false;
	if (!(name[1] == '+' && close[1] == '-') && !(name[1] == '-' && close[1] == '+'))
		return false;
	digits = close - name - 2;
	return strlen(close + 2) == digits && strncmp(name + 2, close + 2, digits) == 0;
}

static pg_tz *
load_posix_zone(const char *name)
{
	bool known = list_member(posix_zones, makeString(pstrdup(name)));
	pg_tz *tz;

	if (!known && list_length(posix_zones) >= MAX_POSIX_ZONES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("too many different POSIX time zones in one connection"),
				errdetail("The limit is %d.", MAX_POSIX_ZONES),
				errhint("Use names from pg_timezone_names."));

	tz = pg_tzset(name);
	if (tz != NULL && !known)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		posix_zones = lappend(posix_zones, makeString(pstrdup(name)));
		MemoryContextSwitchTo(caller);
	}
	return tz;
}

/* Does the name look like 3, +03:00 or UTC+3? */
static bool
looks_like_offset(const char *name)
{
	const char *rest = name;

	while (isalpha((unsigned char) *rest))
		rest++;
	rest += strspn(rest, " +-");
	return isdigit((unsigned char) *rest) && rest[strspn(rest, "0123456789:.")] == '\0';
}

static pg_tz *
load_zone(const char *name)
{
	pg_tz *tz = NULL;

	if (strlen(name) > TZ_STRLEN_MAX)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("time zone name is too long"),
				errdetail("The limit is %d bytes.", TZ_STRLEN_MAX));

	if (is_database_name(name))
		tz = name[0] == '\0' || name[0] == ':' ? NULL : pg_tzset(name);
	else if (is_deliberate_posix_name(name))
		tz = load_posix_zone(name);
	else if (looks_like_offset(name))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the sign of time zone \"%s\" is ambiguous", name),
				errdetail("ISO 8601 counts offsets east of Greenwich, and POSIX counts them west."),
				errhint("Use a name from pg_timezone_names, such as \"Europe/Istanbul\"."));

	if (tz == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unknown time zone \"%s\"", name),
				errhint("Use a name from pg_timezone_names, such as \"Europe/Istanbul\"."));
	if (!pg_tz_acceptable(tz))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("time zone \"%s\" is not supported", name),
				errdetail("It uses leap seconds, or its offset is not a whole number of minutes."));
	return tz;
}

/* The caller's TimeZone, in a spelling that load_zone() accepts. */
static const char *
session_zone_name(void)
{
	const char *name = pg_get_timezone_name(session_timezone);
	long offset;

	if (is_database_name(name) || is_deliberate_posix_name(name))
		return name;
	if (pg_get_timezone_offset(session_timezone, &offset))
		return pg_get_timezone_name(pg_tzset_offset(-offset));
	return psprintf("%s%s", name, DEFAULT_POSIX_RULE);
}

/* The zone of that name, or the caller's for NULL. */
Zone *
zone_lookup(const char *name)
{
	Zone *zone = palloc0(sizeof(Zone));

	zone->tz = name != NULL ? load_zone(name) : session_timezone;
	zone->name = name != NULL ? pg_get_timezone_name(zone->tz) : session_zone_name();
	return zone;
}

/* Finds the offset in force at a Unix time, and whether and when it next changes. */
static bool
find_clock_change(const Zone *zone, pg_time_t at, long *offset, pg_time_t *change)
{
	long later_offset;
	int is_dst;
	int found =
		pg_next_dst_boundary(&at, offset, &is_dst, change, &later_offset, &is_dst, zone->tz);

	if (found < 0 || labs(*offset) > SECS_PER_DAY)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("time zone \"%s\" is not supported", zone->name),
				errdetail("Its offset from UTC is more than a day."));
	return found > 0 && *change > at;
}

static void
zone_seek(Zone *zone, TimestampTz at)
{
	pg_time_t second;
	pg_time_t change;
	long offset;
	bool changes;

	if (at >= zone->from && at < zone->until)
		return;

	/*
	 * In the very second of the last change in its table the server reports no further one, even
	 * though the rules go on for ever.  A second later it does.
	 */
	second = floor_div(at, USECS_PER_SEC) + UNIX_SECONDS_AT_2000;
	changes = find_clock_change(zone, second, &offset, &change) ||
			  find_clock_change(zone, second + 1, &offset, &change);

	zone->from = at;
	zone->until = changes ? (change - UNIX_SECONDS_AT_2000) * USECS_PER_SEC : DT_NOEND;
	zone->offset = offset * USECS_PER_SEC;
}

Timestamp
zone_local(Zone *zone, TimestampTz at)
{
	zone_seek(zone, at);
	return at + zone->offset;
}

/*
 * The first instant at which the clock shows `local` or later.  For a skipped time that is the
 * jump, and for a repeated one its first occurrence; the server's own conversion gives neither.
 */
TimestampTz
zone_instant(Zone *zone, Timestamp local)
{
	for (TimestampTz earliest = local - USECS_PER_DAY;; earliest = zone->until)
	{
		zone_seek(zone, earliest);
		if (local - zone->offset < zone->until)
			return Max(local - zone->offset, earliest);
	}
}

/* Not every day begins at 00:00, and not every 00:00 begins a day. */
bool
zone_starts_day(Zone *zone, TimestampTz at)
{
	return zone_instant(zone, midnight_of(zone_local(zone, at))) == at;
}

/*
 * Staying centuries inside the range of a timestamp lets the rest of the calendar look for the
 * ticks around an instant without checking for overflow.
 */
void
check_calendar_limits(TimestampTz at)
{
	if (at < (date2j(-3999, 1, 1) - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY ||
		at >= (date2j(290001, 1, 1) - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY)
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE), errmsg("time is out of range"),
				errdetail("Intervals lie between the years 4000 BC and 290000."));
}
