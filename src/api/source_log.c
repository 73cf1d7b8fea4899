/*
 * source_log.c
 *		The log of changes to watched tables, for sql/private/34_source_log.sql.
 */
#include "postgres.h"

#include "utils/tuplestore.h"

#include "api/arguments.h"
#include "api/results.h"
#include "stale/log.h"
#include "stale/log_table.h"

PG_FUNCTION_INFO_V1(backfill_note_range);
PG_FUNCTION_INFO_V1(backfill_flush_noted);
PG_FUNCTION_INFO_V1(backfill_source_bounds);
PG_FUNCTION_INFO_V1(backfill_read_source_changes);
PG_FUNCTION_INFO_V1(backfill_delete_source_changes);

Datum
backfill_note_range(PG_FUNCTION_ARGS)
{
	require_superuser();
	source_log_note(PG_GETARG_INT64(0), PG_GETARG_INT64(1), PG_GETARG_INT64(2));
	PG_RETURN_VOID();
}

Datum
backfill_flush_noted(PG_FUNCTION_ARGS)
{
	require_superuser();
	source_log_flush(PG_GETARG_INT64(0));
	PG_RETURN_VOID();
}

Datum
backfill_source_bounds(PG_FUNCTION_ARGS)
{
	Range bounds = PG_ARGISNULL(0) || PG_ARGISNULL(1)
					   ? RANGE_ALL
					   : source_bounds_of(PG_GETARG_OID(0), NameStr(*PG_GETARG_NAME(1)));

	return result_row(fcinfo, INT64_ARG(bounds.low), INT64_ARG(bounds.high));
}

static void
return_row(void *arg, const Record *row)
{
	const ReturnSetInfo *result = arg;

	tuplestore_putvalues(result->setResult, result->setDesc, row->values, row->nulls);
}

Datum
backfill_read_source_changes(PG_FUNCTION_ARGS)
{
	require_superuser();
	InitMaterializedSRF(fcinfo, 0);
	log_read(PG_GETARG_INT64(0), return_row, fcinfo->resultinfo);
	return (Datum) 0;
}

Datum
backfill_delete_source_changes(PG_FUNCTION_ARGS)
{
	require_superuser();
	InitMaterializedSRF(fcinfo, 0);
	log_take(PG_GETARG_INT64(0), return_row, fcinfo->resultinfo);
	return (Datum) 0;
}
