/*
 * acting.c
 *		The private SQL functions that look at users' SQL (sql/private/30_native.sql).
 *
 * They are called with a superuser's privileges, and analysing SQL can run the code of whoever
 * wrote it. So each first becomes that role, in a restricted operation that cannot turn back.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "api/acting.h"
#include "api/arguments.h"
#include "api/pieces.h"
#include "api/results.h"
#include "check/validate.h"
#include "store/store.h"

PG_FUNCTION_INFO_V1(backfill_validate_script);
PG_FUNCTION_INFO_V1(backfill_validate_condition);
PG_FUNCTION_INFO_V1(backfill_markers);
PG_FUNCTION_INFO_V1(backfill_params_marked);
PG_FUNCTION_INFO_V1(backfill_execute_as);

/* The arguments that they begin with. */
enum
{
	ARG_ROLE,
	ARG_SETTINGS,
	ARG_PARAMS,
	ARG_INTERVAL_START,
	ARG_INTERVAL_END,
	ARG_PIPELINE,
	ARG_ASSET,
	ARG_AFTER_UPSTREAM,
	ARG_OWN
};

static List *
texts_or_nil(FunctionCallInfo fcinfo, int number)
{
	return PG_ARGISNULL(number) ? NIL : texts_from_array(PG_GETARG_ARRAYTYPE_P(number));
}

static void
require_argument(FunctionCallInfo fcinfo, int number)
{
	if (PG_ARGISNULL(number))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("argument %d must not be null", number + 1));
}

static void
name_asset(void *asset)
{
	if (asset != NULL)
		errcontext("asset \"%s\"", (const char *) asset);
}

void
act_begin(Act *act, FunctionCallInfo fcinfo, const char *asset)
{
	require_superuser();
	require_argument(fcinfo, ARG_ROLE);
	require_argument(fcinfo, ARG_SETTINGS);
	act->previous = identity_assume(PG_GETARG_OID(ARG_ROLE), SECURITY_RESTRICTED_OPERATION);
	act->context = error_context_stack;
	act->note = (ErrorContextCallback){.callback = name_asset, .arg = (void *) asset};
	error_context_stack = &act->note;
	store_unpin_planner();
	settings_apply(PG_GETARG_JSONB_P(ARG_SETTINGS), GUC_ACTION_SAVE);
}

void
act_end(const Act *act)
{
	error_context_stack = act->context;
	identity_restore(act->previous);
}

/* The argument after the start is the end. */
static Slice
slice_argument(FunctionCallInfo fcinfo, int start)
{
	if (PG_ARGISNULL(start))
		return (Slice){.has_interval = false};
	return slice_of_interval(PG_GETARG_TIMESTAMPTZ(start), PG_GETARG_TIMESTAMPTZ(start + 1));
}

static RunValues
values_of(FunctionCallInfo fcinfo)
{
	return (RunValues){.slice = slice_argument(fcinfo, ARG_INTERVAL_START),
					   .pipeline = text_argument(fcinfo, ARG_PIPELINE),
					   .asset = text_argument(fcinfo, ARG_ASSET)};
}

Datum
backfill_validate_script(PG_FUNCTION_ARGS)
{
	enum
	{
		ARG_STATEMENT = ARG_OWN,
		ARG_CHECKS,
		ARG_ALLOW,
		ARG_SKIP_UNCHANGED,
		ARG_RUNS,
		ARG_SAMPLE,
		ARG_DEPENDS_ON_PAST,
		ARG_NEWEST_FIRST,
		ARG_IS_LENIENT,
		ARG_LONGEST_START,
		ARG_LONGEST_END,
		ARG_SPLITTING,
		ARG_PIECES,
		ARG_IS_CAPTURED
	};
	ScriptSource source = {text_argument(fcinfo, ARG_STATEMENT), texts_or_nil(fcinfo, ARG_CHECKS),
						   jsonb_argument(fcinfo, ARG_PARAMS), PG_GETARG_BOOL(ARG_SKIP_UNCHANGED),
						   jsonb_argument(fcinfo, ARG_SPLITTING)};
	ScriptUse use = {.first = values_of(fcinfo),
					 .runs = PG_GETARG_INT64(ARG_RUNS),
					 .depends_on_past = PG_GETARG_BOOL(ARG_DEPENDS_ON_PAST),
					 .newest_first = PG_GETARG_BOOL(ARG_NEWEST_FIRST),
					 .is_captured = PG_GETARG_BOOL(ARG_IS_CAPTURED),
					 .is_lenient = PG_GETARG_BOOL(ARG_IS_LENIENT),
					 .allow = texts_or_nil(fcinfo, ARG_ALLOW),
					 .after_upstream = PG_GETARG_BOOL(ARG_AFTER_UPSTREAM)};
	Findings findings;
	Act act;

	require_argument(fcinfo, ARG_STATEMENT);
	require_argument(fcinfo, ARG_SAMPLE);
	require_argument(fcinfo, ARG_PIECES);
	act_begin(&act, fcinfo, use.first.pipeline ? use.first.asset : NULL);
	use.sample = slices_from_array(PG_GETARG_ARRAYTYPE_P(ARG_SAMPLE));
	use.first.piece = sample_take_pieces(use.sample, PG_GETARG_ARRAYTYPE_P(ARG_PIECES));
	use.longest = slice_argument(fcinfo, ARG_LONGEST_START);
	findings = script_validate(&source, &use);
	act_end(&act);

	return result_row(fcinfo, texts_arg(findings.warnings), texts_arg(findings.doubts),
					  text_arg(findings.reach));
}

Datum
backfill_validate_condition(PG_FUNCTION_ARGS)
{
	enum
	{
		ARG_WHAT = ARG_OWN,
		ARG_QUERY
	};
	RunValues values = values_of(fcinfo);
	List *warnings;
	Act act;

	/* hold_while belongs to no asset, and so has none of a run's markers. */
	require_argument(fcinfo, ARG_QUERY);
	act_begin(&act, fcinfo, values.asset);
	warnings = condition_validate(text_argument(fcinfo, ARG_WHAT), text_argument(fcinfo, ARG_QUERY),
								  jsonb_argument(fcinfo, ARG_PARAMS),
								  values.asset == NULL ? NULL : &values,
								  PG_GETARG_BOOL(ARG_AFTER_UPSTREAM));
	act_end(&act);
	PG_RETURN_ARRAYTYPE_P(texts_to_array(warnings));
}

Datum
backfill_markers(PG_FUNCTION_ARGS)
{
	RunValues values = values_of(fcinfo);
	Jsonb *markers;
	Act act;

	act_begin(&act, fcinfo, NULL);
	values.piece = jsonb_argument(fcinfo, ARG_ASSET + 2);
	markers = markers_to_jsonb(jsonb_argument(fcinfo, ARG_PARAMS),
							   jsonb_argument(fcinfo, ARG_ASSET + 1), &values);
	act_end(&act);
	PG_RETURN_JSONB_P(markers);
}

Datum
backfill_params_marked(PG_FUNCTION_ARGS)
{
	List *keys;
	Act act;

	act_begin(&act, fcinfo, NULL);
	keys = markers_params_in(jsonb_argument(fcinfo, ARG_PARAMS),
							 jsonb_argument(fcinfo, ARG_PARAMS + 1),
							 texts_or_nil(fcinfo, ARG_PARAMS + 2));
	act_end(&act);
	PG_RETURN_ARRAYTYPE_P(texts_to_array(keys));
}

Datum
backfill_execute_as(PG_FUNCTION_ARGS)
{
	const char *command = text_argument(fcinfo, ARG_SETTINGS + 1);
	int result;
	Act act;

	act_begin(&act, fcinfo, NULL);
	SPI_connect();
	result = SPI_execute(command, false, 0);
	if (result < 0)
		elog(ERROR, "could not execute \"%s\": %s", command, SPI_result_code_string(result));
	SPI_finish();
	act_end(&act);
	PG_RETURN_VOID();
}
