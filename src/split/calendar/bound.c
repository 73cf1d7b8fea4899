/*
 * bound.c
 *		Reads start_at and end_at.
 *
 * The server's own parser does the reading, so every spelling that it knows works here.  What it
 * would settle by the connection's TimeZone, or by its own rule for clock changes, is taken out of
 * the fields first.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "split/calendar/bound.h"
#include "split/calendar/describe.h"

#define MAX_BOUND_LENGTH 200

typedef struct Fields
{
	int count;
	char *text[MAXDATEFIELDS];
	int type[MAXDATEFIELDS];
} Fields;

typedef struct Decoded
{
	int kind; /* DTK_DATE for any ordinary date or time */
	struct pg_tm tm;
	fsec_t fsec;
	int seconds_west;
} Decoded;

static void
check_syntax(int status, const char *text)
{
	if (status == 0)
		return;
	if (status == DTERR_FIELD_OVERFLOW || status == DTERR_MD_FIELD_OVERFLOW ||
		status == DTERR_TZDISP_OVERFLOW)
		ereport(ERROR, errcode(ERRCODE_DATETIME_FIELD_OVERFLOW),
				errmsg("a field of the date or time \"%s\" is out of range", text),
				status == DTERR_MD_FIELD_OVERFLOW
					? errhint("Write the date as year-month-day, or change DateStyle.")
					: 0);
	ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
			errmsg("\"%s\" is not a date or a time", text),
			errhint("Write a day as 2025-03-08, and an instant as 2025-03-08 14:30."));
}

/*
 * The server reads any run of digits as a date whose last four are the month and the day, so an
 * hour that is written 2025030816 would be in the year 202503. Only a Julian day has seven digits.
 */
static void
check_digits(const Fields *fields, const char *text)
{
	for (int i = 0; i < fields->count; i++)
	{
		size_t digits = strspn(fields->text[i], "0123456789");
		const char *rest = fields->text[i] + digits;
		bool is_year = *rest != '\0' && strchr(rest + 1, *rest) != NULL;
		int unit;
		bool is_julian = i > 0 && DecodeSpecial(i - 1, fields->text[i - 1], &unit) == UNITS &&
						 unit == DTK_JULIAN;

		if ((digits == 7 || digits > 8) && !is_year && !is_julian)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
				errmsg("\"%s\" is not a date or a time: it has %zu digits in a row", text, digits),
				errdetail("A date without separators has eight digits."),
				errhint("Write an hour as 2025-03-08 16:00. For seconds since 1970, use "
						"to_timestamp()."));
	}
}

/* The parser would take the W10 of 2025W10, or the Q1 of 2025-Q1, for a POSIX time zone. */
static void
check_period(const char *text)
{
	char letter[2];
	char digit[2];

	if (sscanf(text, " %*4[0-9]%1[WwQq]%1[0-9]", letter, digit) == 2 ||
		sscanf(text, " %*4[0-9]%*1[- ]%1[WwQq]%1[0-9]", letter, digit) == 2)
		ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
				errmsg("\"%s\" is not a date or a time", text),
				errdetail("A week or a quarter cannot be a bound."),
				errhint("Give its first day as the start, or its last day as the end."));
}

static Fields
split_fields(const char *text)
{
	size_t size = MAXDATELEN + MAXDATEFIELDS;
	Fields fields;

	if (strlen(text) > MAX_BOUND_LENGTH)
		ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT), errmsg("date or time is too long"),
				errdetail("The limit is %d bytes.", MAX_BOUND_LENGTH));

	check_period(text);

	/* One place is kept free for lacks(). */
	check_syntax(ParseDateTime(text, palloc(size), size, fields.text, fields.type,
							   MAXDATEFIELDS - 1, &fields.count),
				 text);
	check_digits(&fields, text);
	return fields;
}

/* Works on a copy, because the server's decoder writes into its input. */
static int
decode(Fields fields, Decoded *result)
{
	memset(result, 0, sizeof(Decoded));
	for (int i = 0; i < fields.count; i++)
		fields.text[i] = pstrdup(fields.text[i]);
	return compat_decode_datetime(fields.text, fields.type, fields.count, &result->kind,
								  &result->tm, &result->fsec, &result->seconds_west);
}

/* The decoder does not tell which parts it found, but it refuses any part that comes twice. */
static bool
lacks(Fields fields, int type, const char *sample)
{
	Decoded ignored;

	fields.type[fields.count] = type;
	fields.text[fields.count++] = pstrdup(sample);
	return decode(fields, &ignored) == 0;
}

static void
remove_field(Fields *fields, int position)
{
	fields->count--;
	for (int i = position; i < fields->count; i++)
	{
		fields->text[i] = fields->text[i + 1];
		fields->type[i] = fields->type[i + 1];
	}
}

/*
 * The parser gives "mar-08-2025", "europe/paris" and "utc+3" one type, and "march", "est" and
 * "cuba" another.  Abbreviations stand for offsets, and are left to the server.
 */
static bool
is_zone_name(const Fields *fields, int position)
{
	static const char letters[] = "abcdefghijklmnopqrstuvwxyz";
	char *text = fields->text[position];
	size_t word = strspn(text, letters);
	int value;

	if (fields->type[position] == DTK_STRING)
		return DecodeSpecial(position, text, &value) == UNKNOWN_FIELD &&
			   !compat_is_zone_abbreviation(position, text, &value) && pg_tzset(text) != NULL;
	if (fields->type[position] != DTK_DATE || word == 0)
		return false;
	return strpbrk(text + word, letters) != NULL ||
		   DecodeSpecial(position, pnstrdup(text, word), &value) != MONTH;
}

/* Takes out the name of a zone and returns that zone, or NULL if there is none. */
static Zone *
take_zone(Fields *fields, const char *text)
{
	const char *name = NULL;
	Decoded rest;

	for (int i = fields->count - 1; i >= 0; i--)
	{
		if (!is_zone_name(fields, i))
			continue;
		if ((i == 0 && fields->type[i] == DTK_DATE) || name != NULL)
			check_syntax(DTERR_BAD_FORMAT, text);
		name = fields->text[i];
		remove_field(fields, i);
	}
	if (name == NULL)
		return NULL;

	/* A word is to blame as a zone only if what stands beside it is a date. */
	check_syntax(decode(*fields, &rest), text);
	return zone_lookup(name);
}

/* Replaces "yesterday", "today" or "tomorrow" with that date in the zone. */
static void
spell_out_relative_day(Fields *fields, Zone *zone)
{
	static const char *const words[] = {"yesterday", "today", "tomorrow"};

	for (int i = 0; i < fields->count; i++)
	{
		for (int word = 0; word < (int) lengthof(words); word++)
		{
			Timestamp now;

			if (strcmp(fields->text[i], words[word]) != 0)
				continue;

			/* A date in this form must come before the time. */
			memmove(fields->text + 1, fields->text, i * sizeof(char *));
			memmove(fields->type + 1, fields->type, i * sizeof(int));
			now = zone_local(zone, GetCurrentTransactionStartTimestamp());
			fields->text[0] = describe_date((DateADT) floor_div(now, USECS_PER_DAY) + word - 1);
			fields->type[0] = DTK_DATE;
			return;
		}
	}
}

/* An instant as a bound.  The first instant of a day stands for midnight, skipped or not. */
Bound
bound_at(TimestampTz at, Zone *zone)
{
	Timestamp local = zone_local(zone, at);

	return (Bound){at, zone_starts_day(zone, at) ? midnight_of(local) : local};
}

static Bound
bound_at_local(Timestamp local, Zone *zone)
{
	return (Bound){zone_instant(zone, local), local};
}

static Timestamp
written_time(Decoded *decoded, const char *text)
{
	Timestamp local;

	if (decoded->kind == DTK_LATE || decoded->kind == DTK_EARLY)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the range is infinite"),
				errdetail("\"%s\" cannot be its start or end.", text));
	if (decoded->kind == DTK_EPOCH)
		return SetEpochTimestamp();
	if (tm2timestamp(&decoded->tm, decoded->fsec, NULL, &local) != 0)
		local = DT_NOEND;
	check_calendar_limits(local);
	return local;
}

/* Reads a bound; a date gives the start of that day, and sets *is_date. */
static Bound
parse_bound(const char *text, Zone *zone, bool *is_date)
{
	Fields written = split_fields(text);
	Fields fields = written;
	Zone *named = take_zone(&fields, text);
	Decoded decoded;
	Timestamp local;
	bool has_offset;

	/* Moving or removing a field can give nonsense a meaning, so judge the text as written too. */
	check_syntax(decode(written, &decoded), text);
	spell_out_relative_day(&fields, zone);
	check_syntax(decode(fields, &decoded), text);
	local = written_time(&decoded, text);

	*is_date = false;
	if (decoded.kind == DTK_EPOCH)
	{
		/* PostgreSQL 15 would ignore a date beside it. */
		if (written.count > 1)
			check_syntax(DTERR_BAD_FORMAT, text);
		return bound_at(local, zone);
	}

	has_offset = !lacks(fields, DTK_TZ, "+00");
	if (has_offset && named != NULL)
		check_syntax(DTERR_BAD_FORMAT, text);

	/* JDBC adds the client's offset to a date, which still means that day in our zone. */
	*is_date = local == midnight_of(local) && lacks(fields, DTK_TIME, "00:00:00");
	if (*is_date || (!has_offset && named == NULL))
		return bound_at_local(local, zone);
	if (named != NULL)
		return bound_at(zone_instant(named, local), zone);
	return bound_at(local + decoded.seconds_west * USECS_PER_SEC, zone);
}

Bound
bound_parse_start(const char *text, Zone *zone)
{
	bool is_date;

	return parse_bound(text, zone, &is_date);
}

/* The range between two bounds, either of which may be NULL.  Also gives its start as a bound. */
Span
span_parse(const char *start_at, const char *end_at, Zone *zone, Bound *start)
{
	Bound end;
	bool ends_with_date;

	if (start_at == NULL || end_at == NULL)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("the range has no %s", start_at == NULL ? "start" : "end"),
				errdetail("%s is NULL.", start_at == NULL ? "start_at" : "end_at"));

	*start = bound_parse_start(start_at, zone);
	end = parse_bound(end_at, zone, &ends_with_date);
	if (ends_with_date)
		end = bound_at_local(end.local + USECS_PER_DAY, zone);

	/* The 9th to the 8th starts and ends at one instant, but its fault is the order. */
	if (end.at < start->at || (end.at == start->at && ends_with_date && end.local <= start->local))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the range is reversed"),
				errdetail("Its start, \"%s\", is after its end, \"%s\".", start_at, end_at));
	if (end.at == start->at)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the range is empty"),
				errdetail("No time passes from \"%s\" to \"%s\" in time zone \"%s\".", start_at,
						  end_at, zone->name),
				ends_with_date
					? 0
					: errhint("A time is exclusive as an end. A date alone means that whole day."));
	return (Span){start->at, end.at};
}

/* The 9th to the 8th has no days, as max(day) + 1 to today gives when nothing is missing. */
bool
span_is_empty(const char *start_at, const char *end_at, Zone *zone)
{
	Bound start = start_at != NULL ? bound_parse_start(start_at, zone) : (Bound){0};
	Bound end = {0};
	bool ends_with_date = false;

	if (end_at != NULL)
		end = parse_bound(end_at, zone, &ends_with_date);
	if (ends_with_date)
		end = bound_at_local(end.local + USECS_PER_DAY, zone);
	return start_at == NULL || end_at == NULL || start.at == end.at;
}
