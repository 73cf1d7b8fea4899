/*
 * definitions.c
 *		What sql/private/71_definitions.sql asks about an asset's SQL.
 */
#include "postgres.h"

#include "api/acting.h"
#include "api/arguments.h"
#include "api/results.h"
#include "stale/definitions.h"
#include "stale/repeatable.h"
#include "stale/uses.h"
#include "store/rows.h"
#include "subtransaction.h"

PG_FUNCTION_INFO_V1(backfill_sql_differs);
PG_FUNCTION_INFO_V1(backfill_judge_script);
PG_FUNCTION_INFO_V1(backfill_judge_sibling);

Datum
backfill_sql_differs(PG_FUNCTION_ARGS)
{
	ScriptSource old = {text_argument(fcinfo, 0), .params = jsonb_argument(fcinfo, 1)};
	ScriptSource new = {text_argument(fcinfo, 2), .params = jsonb_argument(fcinfo, 3)};

	PG_RETURN_BOOL(old.sql == NULL || new.sql == NULL || definitions_differ(&old, &new));
}

typedef struct Judgement
{
	ScriptSource source;
	List *runs;
	const char *why;
	const List *uses;
} Judgement;

static void
judge(void *arg)
{
	Judgement *judgement = arg;
	Script *script = script_parse(&judgement->source);

	judgement->uses = uses_of_script(script, linitial(judgement->runs));
	judgement->why =
		script_why_unrepeatable(script, linitial(judgement->runs), llast(judgement->runs));
	script_free(script);
}

Datum
backfill_judge_script(PG_FUNCTION_ARGS)
{
	enum
	{
		ARG_RUNS = 2,
		ARG_STATEMENT,
		ARG_PARAMS
	};
	Judgement judgement = {
		{text_argument(fcinfo, ARG_STATEMENT), .params = PG_GETARG_JSONB_P(ARG_PARAMS)},
		slices_from_array(PG_GETARG_ARRAYTYPE_P(ARG_RUNS))};
	const ErrorData *error;
	Act act;

	/* Rolling back gives up the locks that analysis has taken. */
	act_begin(&act, fcinfo, NULL);
	error = subtransaction_probe(judge, &judgement, SUBTRANSACTION_ROLL_BACK);
	act_end(&act);
	if (error != NULL)
		judgement = (Judgement){.why = psprintf("its SQL cannot be analysed (%s)", error->message)};
	return result_row(fcinfo, text_arg(judgement.why), text_arg(uses_to_text(judgement.uses)),
					  texts_arg(uses_tables(judgement.uses, USE_READ)),
					  texts_arg(uses_tables(judgement.uses, USE_EMPTY)),
					  texts_arg(uses_tables(judgement.uses, USE_LOAD)));
}

Datum
backfill_judge_sibling(PG_FUNCTION_ARGS)
{
	enum
	{
		ARG_RUNS = 2,
		ARG_OWN_USES,
		ARG_NAME,
		ARG_USES,
		ARG_IS_LATER,
		ARG_IS_DEPENDANT,
		ARG_IS_REPEATABLE,
		ARG_IS_VOUCHED_FOR,
		ARG_REFILLED
	};
	const char *why;
	Act act;

	act_begin(&act, fcinfo, NULL);
	why = sibling_why_unrepeatable(
		uses_from_text(text_argument(fcinfo, ARG_OWN_USES)),
		&(Sibling){text_argument(fcinfo, ARG_NAME), uses_from_text(text_argument(fcinfo, ARG_USES)),
				   PG_GETARG_BOOL(ARG_IS_LATER), PG_GETARG_BOOL(ARG_IS_DEPENDANT),
				   PG_GETARG_BOOL(ARG_IS_REPEATABLE), PG_GETARG_BOOL(ARG_IS_VOUCHED_FOR),
				   texts_from_array(PG_GETARG_ARRAYTYPE_P(ARG_REFILLED))},
		linitial(slices_from_array(PG_GETARG_ARRAYTYPE_P(ARG_RUNS))));
	act_end(&act);
	if (why == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(why));
}
