/*
 * bound.c
 *		The casts to backfill_bound.
 *
 * A bound is kept as text, because what it means depends on a time zone that is another argument.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "split/calendar/describe.h"

PG_FUNCTION_INFO_V1(backfill_bound_from_date);
PG_FUNCTION_INFO_V1(backfill_bound_from_timestamp);
PG_FUNCTION_INFO_V1(backfill_bound_from_timestamptz);

Datum
backfill_bound_from_date(PG_FUNCTION_ARGS)
{
	return CStringGetTextDatum(describe_date(PG_GETARG_DATEADT(0)));
}

Datum
backfill_bound_from_timestamp(PG_FUNCTION_ARGS)
{
	return CStringGetTextDatum(describe_timestamp(PG_GETARG_TIMESTAMP(0), false));
}

Datum
backfill_bound_from_timestamptz(PG_FUNCTION_ARGS)
{
	return CStringGetTextDatum(describe_timestamp(PG_GETARG_TIMESTAMPTZ(0), true));
}
