/*
 * intervals.c
 *		backfill_intervals(), and the calendar functions that the extension's own SQL calls.
 *
 * None of them is strict: a NULL stands for the default, or is refused by name.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "api/arguments.h"
#include "split/calendar/describe.h"
#include "split/calendar/survey.h"

PG_FUNCTION_INFO_V1(backfill_intervals);
PG_FUNCTION_INFO_V1(backfill_calendar_intervals);
PG_FUNCTION_INFO_V1(backfill_calendar_survey);
PG_FUNCTION_INFO_V1(backfill_calendar_span);
PG_FUNCTION_INFO_V1(backfill_calendar_span_is_empty);
PG_FUNCTION_INFO_V1(backfill_calendar_instant);
PG_FUNCTION_INFO_V1(backfill_calendar_interval_at);
PG_FUNCTION_INFO_V1(backfill_calendar_zone);
PG_FUNCTION_INFO_V1(backfill_calendar_local_time);

/* The bounds always come first; step, schedule, timezone and align always follow each other. */
static Split *
split_from_arguments(FunctionCallInfo fcinfo, int ranges, int step)
{
	SplitRequest request = {
		.start_at = text_argument(fcinfo, 0),
		.end_at = text_argument(fcinfo, 1),
		.ranges = PG_ARGISNULL(ranges) ? NULL : PG_GETARG_MULTIRANGE_P(ranges),
		.step = PG_ARGISNULL(step) ? NULL : PG_GETARG_INTERVAL_P(step),
		.schedule = text_argument(fcinfo, step + 1),
		.timezone = text_argument(fcinfo, step + 2),
		.align = PG_ARGISNULL(step + 3) || PG_GETARG_BOOL(step + 3),
	};

	return split_begin(&request);
}

static TupleDesc
result_row_type(FunctionCallInfo fcinfo)
{
	TupleDesc row_type;

	if (get_call_result_type(fcinfo, NULL, &row_type) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	return BlessTupleDesc(row_type);
}

static Split *
begin_intervals(FunctionCallInfo fcinfo, int ranges, int step)
{
	FuncCallContext *call = SRF_FIRSTCALL_INIT();
	MemoryContext caller = MemoryContextSwitchTo(call->multi_call_memory_ctx);

	call->tuple_desc = result_row_type(fcinfo);
	call->user_fctx = split_from_arguments(fcinfo, ranges, step);
	MemoryContextSwitchTo(caller);
	return call->user_fctx;
}

static Datum
next_interval(FunctionCallInfo fcinfo)
{
	FuncCallContext *call = SRF_PERCALL_SETUP();
	Span interval;
	Datum values[3];
	bool nulls[3] = {false};

	if (!split_next(call->user_fctx, &interval))
		SRF_RETURN_DONE(call);

	values[0] = Int64GetDatum((int64) call->call_cntr + 1);
	values[1] = TimestampTzGetDatum(interval.start);
	values[2] = TimestampTzGetDatum(interval.end);
	SRF_RETURN_NEXT(call, HeapTupleGetDatum(heap_form_tuple(call->tuple_desc, values, nulls)));
}

Datum
backfill_intervals(PG_FUNCTION_ARGS)
{
	if (SRF_IS_FIRSTCALL())
	{
		Split *split = begin_intervals(fcinfo, 6, 2);

		if (split->widened_at != DT_NOEND)
			ereport(NOTICE,
					errmsg("range widened to whole intervals: %s (%s)",
						   describe_ranges(&split->ranges, split->zone), split->zone->name),
					errhint("Pass align => false to keep the range as given."));
	}
	return next_interval(fcinfo);
}

Datum
backfill_calendar_intervals(PG_FUNCTION_ARGS)
{
	if (SRF_IS_FIRSTCALL())
		begin_intervals(fcinfo, 2, 3);
	return next_interval(fcinfo);
}

Datum
backfill_calendar_survey(PG_FUNCTION_ARGS)
{
	Split *split = split_from_arguments(fcinfo, 2, 3);
	Survey survey = survey_split(split, PG_ARGISNULL(7) ? DT_NOEND : PG_GETARG_TIMESTAMPTZ(7),
								 PG_ARGISNULL(8) ? PG_INT64_MAX : Max(PG_GETARG_INT64(8), 0));
	bool no_runs = survey.runs == 0;
	NullableDatum columns[] = {
		{CStringGetTextDatum(split->zone->name), false},
		{Int64GetDatum(survey.runs), false},
		{Int64GetDatum(survey.left_out), false},
		{MultirangeTypePGetDatum(span_set_to_multirange(&survey.ranges)), no_runs},
		{no_runs ? (Datum) 0 : RangeTypePGetDatum(span_to_range(survey.longest)), no_runs},
		{BoolGetDatum(survey.widened), false},
		{CStringGetTextDatum(split->description), false},
		{CStringGetTextDatum(describe_ranges(&survey.ranges, split->zone)), no_runs},
		{BoolGetDatum(survey.whole_days), false},
	};
	Datum values[lengthof(columns)];
	bool nulls[lengthof(columns)];

	for (size_t i = 0; i < lengthof(columns); i++)
	{
		values[i] = columns[i].value;
		nulls[i] = columns[i].isnull;
	}
	return HeapTupleGetDatum(heap_form_tuple(result_row_type(fcinfo), values, nulls));
}

Datum
backfill_calendar_span(PG_FUNCTION_ARGS)
{
	Zone *zone = zone_lookup(text_argument(fcinfo, 2));
	Bound start;

	PG_RETURN_RANGE_P(span_to_range(
		span_parse(text_argument(fcinfo, 0), text_argument(fcinfo, 1), zone, &start)));
}

Datum
backfill_calendar_span_is_empty(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(span_is_empty(text_argument(fcinfo, 0), text_argument(fcinfo, 1),
								 zone_lookup(text_argument(fcinfo, 2))));
}

Datum
backfill_calendar_instant(PG_FUNCTION_ARGS)
{
	Zone *zone = zone_lookup(text_argument(fcinfo, 1));

	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	PG_RETURN_TIMESTAMPTZ(bound_parse_start(text_argument(fcinfo, 0), zone).at);
}

Datum
backfill_calendar_interval_at(PG_FUNCTION_ARGS)
{
	Cron cron = cron_parse(PG_ARGISNULL(1) ? "daily" : text_argument(fcinfo, 1));
	Zone *zone = zone_lookup(text_argument(fcinfo, 2));
	int shift = PG_ARGISNULL(3) ? 0 : PG_GETARG_INT32(3);

	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	PG_RETURN_RANGE_P(
		span_to_range(interval_holding(&cron, zone, PG_GETARG_TIMESTAMPTZ(0), shift)));
}

Datum
backfill_calendar_zone(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(zone_lookup(text_argument(fcinfo, 0))->name));
}

Datum
backfill_calendar_local_time(PG_FUNCTION_ARGS)
{
	TimestampTz at = PG_GETARG_TIMESTAMPTZ(0);

	check_calendar_limits(at);
	PG_RETURN_TIMESTAMP(zone_local(zone_lookup(text_argument(fcinfo, 1)), at));
}
