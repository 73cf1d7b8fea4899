/*
 * step_support.c
 *		The functions that the SQL written for a MERGE or a REPLACE calls.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"

#include "statement/source_rows.h"

PG_FUNCTION_INFO_V1(backfill_same_values);
PG_FUNCTION_INFO_V1(backfill_count_unchanged);
PG_FUNCTION_INFO_V1(backfill_source_rows);

/* The schema of 0.1.0 names these two, so they must exist for it to be restored or upgraded. */
Datum
backfill_same_values(PG_FUNCTION_ARGS)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("only version 0.1.0 of the library has this function")));
}

Datum
backfill_count_unchanged(PG_FUNCTION_ARGS)
{
	return backfill_same_values(fcinfo);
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
