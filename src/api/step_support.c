/*
 * step_support.c
 *		The functions that the SQL written for a MERGE or a REPLACE calls.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"

#include "statement/source_rows.h"
#include "statement/unchanged.h"

PG_FUNCTION_INFO_V1(backfill_same_values);
PG_FUNCTION_INFO_V1(backfill_count_unchanged);
PG_FUNCTION_INFO_V1(backfill_source_rows);

Datum
backfill_same_values(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(unchanged_values(fcinfo));
}

Datum
backfill_count_unchanged(PG_FUNCTION_ARGS)
{
	if (PG_GETARG_BOOL(0))
		unchanged_count();
	PG_RETURN_DATUM(PG_GETARG_DATUM(0));
}

Datum
backfill_source_rows(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	EphemeralNamedRelation rows = execution_current_rows();

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	if (rows == NULL || !row_types_agree(rows->md.tupdesc, result->setDesc))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("no source with these columns is stored")));
	source_rows_visit(rows->reldata, rows->md.tupdesc, source_rows_put, result->setResult);
	return (Datum) 0;
}
