/*
 * param.c
 *		backfill_param: a marker's value, for code that a run calls.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/builtins.h"

#include "markers/markers.h"

PG_FUNCTION_INFO_V1(backfill_param);

Datum
backfill_param(PG_FUNCTION_ARGS)
{
	bool missing_ok = PG_NARGS() > 1 && PG_GETARG_BOOL(1);
	const char *value = markers_current_value(text_to_cstring(PG_GETARG_TEXT_PP(0)), missing_ok);

	if (value == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(value));
}
