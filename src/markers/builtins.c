/*
 * builtins.c
 *		The names, types and values of the built-in markers.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "markers/builtins.h"

#define UNIX_EPOCH_MS ((int64) (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * SECS_PER_DAY * 1000)

static const struct
{
	const char *name;
	Oid type;
} builtins[BUILTIN_NONE] = {
	[BUILTIN_INTERVAL_START] = {"interval_start", TIMESTAMPTZOID},
	[BUILTIN_INTERVAL_END] = {"interval_end", TIMESTAMPTZOID},
	[BUILTIN_DATE] = {"date", DATEOID},
	[BUILTIN_YEAR] = {"year", INT4OID},
	[BUILTIN_MONTH] = {"month", INT4OID},
	[BUILTIN_DAY] = {"day", INT4OID},
	[BUILTIN_HOUR] = {"hour", INT4OID},
	[BUILTIN_MINUTE] = {"minute", INT4OID},
	[BUILTIN_ISO_WEEKDAY] = {"iso_weekday", INT4OID},
	[BUILTIN_IS_WEEKDAY] = {"is_weekday", BOOLOID},
	[BUILTIN_TIMESTAMP_MS] = {"timestamp_ms", INT8OID},
	[BUILTIN_ISO_DATE] = {"iso_date", UNKNOWNOID},
	[BUILTIN_ISO_DATETIME] = {"iso_datetime", UNKNOWNOID},
	[BUILTIN_START_DATE] = {"start_date", UNKNOWNOID},
	[BUILTIN_START_DATE_NODASH] = {"start_date_nodash", UNKNOWNOID},
	[BUILTIN_START_DATETIME] = {"start_datetime", UNKNOWNOID},
	[BUILTIN_START_TIMESTAMP] = {"start_timestamp", UNKNOWNOID},
	[BUILTIN_END_DATE] = {"end_date", UNKNOWNOID},
	[BUILTIN_END_DATE_NODASH] = {"end_date_nodash", UNKNOWNOID},
	[BUILTIN_END_DATETIME] = {"end_datetime", UNKNOWNOID},
	[BUILTIN_END_TIMESTAMP] = {"end_timestamp", UNKNOWNOID},
	[BUILTIN_BACKFILL_ID] = {"backfill_id", INT8OID},
	[BUILTIN_RUN_ID] = {"run_id", INT8OID},
	[BUILTIN_PIPELINE] = {"pipeline", UNKNOWNOID},
	[BUILTIN_ASSET] = {"asset", UNKNOWNOID},
	[BUILTIN_ROWS_INSERTED] = {"rows_inserted", INT8OID},
	[BUILTIN_ROWS_UPDATED] = {"rows_updated", INT8OID},
	[BUILTIN_ROWS_DELETED] = {"rows_deleted", INT8OID},
	[BUILTIN_ROWS_UNCHANGED] = {"rows_unchanged", INT8OID},
};

typedef struct LocalTime
{
	struct pg_tm tm;
	fsec_t microseconds;
	int seconds_west;
} LocalTime;

const char *
builtin_name(Builtin builtin)
{
	return builtins[builtin].name;
}

Oid
builtin_type(Builtin builtin)
{
	return builtins[builtin].type;
}

MarkerScope
builtin_scope(Builtin builtin)
{
	if (builtin == BUILTIN_NONE)
		return MARKER_SCOPE_NO_RUN;
	return builtin >= BUILTIN_ROWS_INSERTED ? MARKER_SCOPE_CHECK : MARKER_SCOPE_RUN;
}

bool
builtin_is_time(Builtin builtin)
{
	return builtin <= BUILTIN_END_TIMESTAMP;
}

bool
builtin_has_value(Builtin builtin, const BuiltinInputs *inputs)
{
	return !builtin_is_time(builtin) || inputs->run.slice.has_interval;
}

static LocalTime
local_time(TimestampTz instant, pg_tz *zone)
{
	LocalTime local;

	if (TIMESTAMP_NOT_FINITE(instant) ||
		timestamp2tm(instant, &local.seconds_west, &local.tm, &local.microseconds, NULL, zone) != 0)
		ereport(ERROR,
				(errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE), errmsg("timestamp out of range")));
	return local;
}

/* The date, then "rest". There is no year 0: tm_year 0 is 1 BC. */
static char *
format_date(const LocalTime *local, const char *dash, const char *rest)
{
	int year = local->tm.tm_year;

	return psprintf("%04d%s%02d%s%02d%s%s", year > 0 ? year : 1 - year, dash, local->tm.tm_mon,
					dash, local->tm.tm_mday, rest, year > 0 ? "" : " BC");
}

static char *
format_clock(const LocalTime *local)
{
	return psprintf("T%02d:%02d:%02d", local->tm.tm_hour, local->tm.tm_min, local->tm.tm_sec);
}

static const char *
format_offset(const LocalTime *local)
{
	int seconds = abs(local->seconds_west);
	char *offset;

	if (seconds == 0)
		return "Z";
	offset = psprintf("%c%02d:%02d", local->seconds_west < 0 ? '+' : '-', seconds / SECS_PER_HOUR,
					  seconds / SECS_PER_MINUTE % MINS_PER_HOUR);
	if (seconds % SECS_PER_MINUTE == 0)
		return offset;
	return psprintf("%s:%02d", offset, seconds % SECS_PER_MINUTE);
}

static char *
format_timestamp(const LocalTime *local)
{
	return format_date(
		local, "-",
		psprintf("%s.%06d%s", format_clock(local), local->microseconds, format_offset(local)));
}

static Datum
calendar_value(Builtin builtin, const LocalTime *local)
{
	int julian = date2j(local->tm.tm_year, local->tm.tm_mon, local->tm.tm_mday);
	int iso_weekday = j2day(julian - 1) + 1;

	switch (builtin)
	{
		case BUILTIN_DATE:
			return DateADTGetDatum(julian - POSTGRES_EPOCH_JDATE);
		case BUILTIN_YEAR:
			return Int32GetDatum(local->tm.tm_year > 0 ? local->tm.tm_year : local->tm.tm_year - 1);
		case BUILTIN_MONTH:
			return Int32GetDatum(local->tm.tm_mon);
		case BUILTIN_DAY:
			return Int32GetDatum(local->tm.tm_mday);
		case BUILTIN_HOUR:
			return Int32GetDatum(local->tm.tm_hour);
		case BUILTIN_MINUTE:
			return Int32GetDatum(local->tm.tm_min);
		case BUILTIN_ISO_WEEKDAY:
			return Int32GetDatum(iso_weekday);
		case BUILTIN_IS_WEEKDAY:
			return BoolGetDatum(iso_weekday <= 5);
		case BUILTIN_ISO_DATE:
		case BUILTIN_START_DATE:
		case BUILTIN_END_DATE:
			return CStringGetDatum(format_date(local, "-", ""));
		case BUILTIN_START_DATE_NODASH:
		case BUILTIN_END_DATE_NODASH:
			return CStringGetDatum(format_date(local, "", ""));
		case BUILTIN_ISO_DATETIME:
		case BUILTIN_START_DATETIME:
		case BUILTIN_END_DATETIME:
			return CStringGetDatum(format_date(local, "-", format_clock(local)));
		default:
			return CStringGetDatum(format_timestamp(local));
	}
}

static Datum
time_value(Builtin builtin, const BuiltinInputs *inputs)
{
	TimestampTz start;
	LocalTime local;

	if (!builtin_has_value(builtin, inputs))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_PARAMETER),
						errmsg("marker \":%s\" has no value in this run", builtin_name(builtin)),
						errdetail("The marker comes from a run's interval, and this run is not a "
								  "span of time.")));
	start = inputs->run.slice.start;
	if (builtin == BUILTIN_INTERVAL_START)
		return TimestampTzGetDatum(start);
	if (builtin == BUILTIN_INTERVAL_END)
		return TimestampTzGetDatum(inputs->run.slice.end);
	if (builtin == BUILTIN_TIMESTAMP_MS)
		return Int64GetDatum(start / 1000 - (start % 1000 < 0 ? 1 : 0) + UNIX_EPOCH_MS);
	local =
		local_time(builtin >= BUILTIN_END_DATE ? inputs->run.slice.end - 1 : start, inputs->zone);
	return calendar_value(builtin, &local);
}

static NullableDatum
bigint_if(bool known, int64 value)
{
	return (NullableDatum){.value = Int64GetDatum(value), .isnull = !known};
}

static NullableDatum
string_or_null(const char *value)
{
	return (NullableDatum){.value = CStringGetDatum(value), .isnull = value == NULL};
}

NullableDatum
builtin_value(Builtin builtin, const BuiltinInputs *inputs)
{
	const RunValues *run = &inputs->run;
	const RowCounts *counts = &inputs->counts;

	switch (builtin)
	{
		case BUILTIN_BACKFILL_ID:
			return bigint_if(run->backfill_id != 0, run->backfill_id);
		case BUILTIN_RUN_ID:
			return bigint_if(run->run_id != 0, run->run_id);
		case BUILTIN_PIPELINE:
			return string_or_null(run->pipeline);
		case BUILTIN_ASSET:
			return string_or_null(run->asset);
		case BUILTIN_ROWS_INSERTED:
			return bigint_if(counts->known, counts->inserted);
		case BUILTIN_ROWS_UPDATED:
			return bigint_if(counts->known, counts->updated);
		case BUILTIN_ROWS_DELETED:
			return bigint_if(counts->known, counts->deleted);
		case BUILTIN_ROWS_UNCHANGED:
			return bigint_if(counts->known, counts->unchanged);
		default:
			return (NullableDatum){.value = time_value(builtin, inputs)};
	}
}

static const char *
timestamptz_text(TimestampTz instant, pg_tz *zone)
{
	LocalTime local = local_time(instant, zone);
	char *text = palloc(MAXDATELEN + 1);

	EncodeDateTime(&local.tm, local.microseconds, true, local.seconds_west, NULL, USE_ISO_DATES,
				   text);
	return text;
}

const char *
builtin_text(Builtin builtin, const BuiltinInputs *inputs)
{
	NullableDatum datum = builtin_value(builtin, inputs);

	if (datum.isnull)
		return NULL;
	switch (builtin_type(builtin))
	{
		case DATEOID:
			return builtin_text(BUILTIN_ISO_DATE, inputs);
		case TIMESTAMPTZOID:
			return timestamptz_text(DatumGetTimestampTz(datum.value), inputs->zone);
		case INT4OID:
			return psprintf("%d", DatumGetInt32(datum.value));
		case INT8OID:
			return psprintf(INT64_FORMAT, DatumGetInt64(datum.value));
		case BOOLOID:
			return DatumGetBool(datum.value) ? "true" : "false";
		default:
			return DatumGetCString(datum.value);
	}
}
