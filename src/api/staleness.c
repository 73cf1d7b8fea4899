/*
 * staleness.c
 *		Asking an asset's reach what is stale (sql/private/49_readers.sql).
 *
 * Those that take a reader begin with its owner and its settings, and act as acting.c does.
 */
#include "postgres.h"

#include "utils/array.h"
#include "utils/timestamp.h"

#include "api/acting.h"
#include "api/arguments.h"
#include "api/results.h"
#include "reach/changes.h"
#include "reach/flow.h"
#include "stale/marks.h"

PG_FUNCTION_INFO_V1(backfill_map_news);
PG_FUNCTION_INFO_V1(backfill_overlay);
PG_FUNCTION_INFO_V1(backfill_writes_within);
PG_FUNCTION_INFO_V1(backfill_tables_of);
PG_FUNCTION_INFO_V1(backfill_reading_of);

enum
{
	ARG_SETTINGS = 1,
	ARG_READER,
	ARG_OWN
};

typedef Datum (*Question)(Reader *reader, FunctionCallInfo fcinfo);

/* A reach may call the owner's functions. Were one to get here again, it could free that reach. */
static Datum
ask(Question question, FunctionCallInfo fcinfo, bool may_guess)
{
	static bool is_asking = false;
	const Row *row = row_from_datum(PG_GETARG_DATUM(ARG_READER));
	volatile Datum answer = 0;
	Act act;

	if (is_asking)
		ereport(ERROR, errcode(ERRCODE_INVALID_RECURSION),
				errmsg("a function that an asset's condition calls cannot ask what is stale"));
	act_begin(&act, fcinfo, row_text(row, "asset"));
	is_asking = true;
	PG_TRY();
	{
		answer = question(reader_from_row(row, PG_GETARG_JSONB_P(ARG_SETTINGS), may_guess), fcinfo);
	}
	PG_FINALLY();
	{
		is_asking = false;
	}
	PG_END_TRY();
	act_end(&act);
	return answer;
}

static Datum
return_marks(FunctionCallInfo fcinfo, int64 dataset_id, const List *marks)
{
	const ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, marks)
	{
		const Mark *mark = lfirst(cell);

		tuplestore_putvalues(
			set->setResult, set->setDesc,
			(Datum[]){Int64GetDatum(dataset_id), TimestampTzGetDatum(mark->span.start),
					  TimestampTzGetDatum(mark->span.end), CStringGetTextDatum(mark->cause),
					  TimestampTzGetDatum(mark->since), TimestampTzGetDatum(mark->latest),
					  Int64GetDatum(mark->round)},
			(bool[7]){0});
	}
	return (Datum) 0;
}

static Datum
map_news(Reader *reader, FunctionCallInfo fcinfo)
{
	return return_marks(fcinfo, 0,
						marks_of_news(reader, rows_from_array(PG_GETARG_DATUM(ARG_OWN)),
									  PG_GETARG_TIMESTAMPTZ(ARG_OWN + 1)));
}

Datum
backfill_map_news(PG_FUNCTION_ARGS)
{
	return ask(map_news, fcinfo, PG_GETARG_BOOL(ARG_OWN + 2));
}

Datum
backfill_overlay(PG_FUNCTION_ARGS)
{
	List *marks = NIL;
	ListCell *cell;

	foreach (cell, rows_from_array(PG_GETARG_DATUM(1)))
	{
		const Row *row = lfirst(cell);
		Mark *mark = palloc(sizeof(Mark));

		*mark = (Mark){{row_int64(row, "span_start"), row_int64(row, "span_end")},
					   row_text(row, "cause"),
					   row_int64(row, "since"),
					   row_int64(row, "latest"),
					   row_int64(row, "round")};
		marks = lappend(marks, mark);
	}
	return return_marks(fcinfo, PG_GETARG_INT64(0), marks_overlay(marks));
}

static Datum
writes_within(Reader *reader, FunctionCallInfo fcinfo)
{
	Slice span =
		slice_of_interval(PG_GETARG_TIMESTAMPTZ(ARG_OWN), PG_GETARG_TIMESTAMPTZ(ARG_OWN + 1));

	if (reader->is_unreadable)
		PG_RETURN_NULL();
	PG_RETURN_ARRAYTYPE_P(texts_to_array(
		reader_writes(reader, span, texts_from_array(PG_GETARG_ARRAYTYPE_P(ARG_OWN + 2)))));
}

Datum
backfill_writes_within(PG_FUNCTION_ARGS)
{
	return ask(writes_within, fcinfo, false);
}

static Datum
tables_of(Reader *reader, FunctionCallInfo fcinfo)
{
	const Reach *reach = reader->asset.reach;

	if (reader->is_unreadable)
		PG_RETURN_NULL();
	return result_row(fcinfo, texts_arg(reach_tables_touched(reach)),
					  texts_arg(reach_tables_written(reach)),
					  texts_arg(reach_tables_emptied(reach)));
}

Datum
backfill_tables_of(PG_FUNCTION_ARGS)
{
	return ask(tables_of, fcinfo, false);
}

static Datum
reading_of(Reader *reader, FunctionCallInfo fcinfo)
{
	Exposure exposure = {0};

	if (!reader->is_unreadable)
		exposure =
			exposure_to_source(reader->asset.reach, flow_table_name(PG_GETARG_OID(ARG_OWN), NULL),
							   text_argument(fcinfo, ARG_OWN + 1), RANGE_ALL);
	if (!exposure.is_touched)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(exposure.is_unlimited ? "unlimited" : "limited"));
}

Datum
backfill_reading_of(PG_FUNCTION_ARGS)
{
	return ask(reading_of, fcinfo, false);
}
