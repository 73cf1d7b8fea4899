/*
 * logging.c
 *		log_statement and log_min_duration_statement, for the statements and checks of a run.
 *
 * The server applies these only to what a client sends, so a worker has to. The lines have the
 * server's form, for the programs that read them. What is logged is the user's statement, not the
 * steps that it is executed as.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "portability/instr_time.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "compat.h"
#include "statement/logging.h"

static bool
matches_log_statement(const Statement *statement)
{
	if (log_statement == LOGSTMT_NONE)
		return false;
	return (int) (statement->kind == STATEMENT_PLAIN ? GetCommandLogLevel(statement->raw->stmt)
													 : LOGSTMT_MOD) <= log_statement;
}

/*
 * A text-valued marker is bound as NULL, since analysis puts its value into the query. Keys and the
 * values of for_each are rows of users' tables, which stay out of the log.
 */
static ParamExternData
parameter_to_show(const Execution *request, int number)
{
	const MarkerSet *set = request->kept->statement->text->set;
	const Marker *marker = markers_get(set, number);
	const char *text;

	if (marker->field == FIELD_NONE && marker->type != UNKNOWNOID)
		return request->bindings.params->params[number - 1];
	text = marker->field != FIELD_NONE ? "(withheld)" : markers_value_text(set, number);
	return (ParamExternData){.value = text != NULL ? CStringGetTextDatum(text) : (Datum) 0,
							 .isnull = text == NULL,
							 .ptype = TEXTOID};
}

static bool
has_markers(const Statement *statement)
{
	const MarkedText *text = statement->text;
	int first = markers_first_use(text, token_at(text->tokens, statement->range.first)->start);

	return first < text->use_count &&
		   text->uses[first].start < token_at(text->tokens, statement->range.end - 1)->end;
}

/* A script's statements and checks share one list. */
static char *
describe_parameters(const Execution *request)
{
	int count = request->bindings.params->numParams;
	ParamListInfo shown;

	if (log_parameter_max_length == 0 || !has_markers(request->kept->statement))
		return NULL;
	shown = makeParamList(count);
	for (int i = 0; i < count; i++)
		shown->params[i] = parameter_to_show(request, i + 1);
	return BuildParamLogString(shown, NULL, log_parameter_max_length);
}

static void
log_text(const Execution *request, const char *prefix)
{
	const Statement *statement = request->kept->statement;
	const RunValues *values = request->values;
	const char *parameters = describe_parameters(request);
	const SqlText *sql = sql_text_of_range(statement->text, statement->range);

	ereport(LOG,
			errmsg_internal("%sstatement: /* backfill %lld, run %lld, %s */ %s", prefix,
							(long long) values->backfill_id, (long long) values->run_id,
							values->asset, sql->buffer.data),
			parameters != NULL ? errdetail_internal(COMPAT_PARAMETERS_DETAIL, parameters) : 0,
			errhidestmt(true), errhidecontext(true));
}

/* check_log_duration would count from the start of the attempt, and not of this statement. */
RowCounts
execution_run_logged(Execution request, ExecutionBody body, void *arg)
{
	bool is_logged = request.values->is_logged && matches_log_statement(request.kept->statement);
	instr_time start;
	instr_time duration;
	RowCounts counts;
	double milliseconds;

	if (is_logged)
		log_text(&request, "");
	if (!request.values->is_logged || log_min_duration_statement < 0)
		return execution_run(request, body, arg);

	INSTR_TIME_SET_CURRENT(start);
	counts = execution_run(request, body, arg);
	INSTR_TIME_SET_CURRENT(duration);
	INSTR_TIME_SUBTRACT(duration, start);
	milliseconds = INSTR_TIME_GET_MILLISEC(duration);

	if (log_min_duration_statement < 0 || milliseconds < log_min_duration_statement)
		return counts;
	if (is_logged)
		ereport(LOG, errmsg_internal("duration: %.3f ms", milliseconds), errhidestmt(true),
				errhidecontext(true));
	else
		log_text(&request, psprintf("duration: %.3f ms  ", milliseconds));
	return counts;
}
