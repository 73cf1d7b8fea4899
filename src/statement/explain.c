/*
 * explain.c
 *		The SQL that a script really executes for one interval, and its plans.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "commands/explain.h"
#include "rewrite/rewriteHandler.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include COMPAT_EXPLAIN_STATE_H
#include "statement/analyzed_plans.h"
#include "statement/script.h"
#include "statement/transaction_modes.h"
#include "subtransaction.h"

typedef struct Explainer
{
	Script *script;
	const RunValues *values;
	StringInfoData out;
	bool passed_command; /* a command that could create or alter something has not been run */
} Explainer;

static const char *const step_titles[] = {
	[STEP_PLAIN] = "as written",           [STEP_SOURCE] = "store the source",
	[STEP_CHECK] = "read the stored rows", [STEP_COMPARE] = "compare the old rows with the new",
	[STEP_REMOVE] = "act on the old rows", [STEP_WRITE] = "write the new rows",
};

static void
add_parameter(Explainer *explainer, const AnalyzedStep *step, int number)
{
	const Marker *marker = markers_get(explainer->script->markers, number);
	const char *value = NULL;

	if (marker != NULL)
		value = markers_value_text(explainer->script->markers, number);
	else if (number >= 1 && number <= step->params->numParams &&
			 !step->params->params[number - 1].isnull)
	{
		const ParamExternData *param = &step->params->params[number - 1];
		Oid output;
		bool varlena;

		getTypeOutputInfo(param->ptype, &output, &varlena);
		value = OidOutputFunctionCall(output, param->value);
	}
	if (marker != NULL)
		appendStringInfo(&explainer->out, "-- $%d is :%s, %s\n", number, marker->name,
						 value != NULL ? quote_literal_cstr(value) : "NULL");
	else
		appendStringInfo(&explainer->out, "-- $%d is a key found in the source%s%s\n", number,
						 value != NULL ? ", taken to be " : "",
						 value != NULL ? quote_literal_cstr(value) : "");
}

static void
add_parameters(Explainer *explainer, const AnalyzedStep *step)
{
	const Tokens *tokens = tokens_scan(step->sql->buffer.data);
	Bitmapset *numbers = NULL;

	/* There, $n is the user's own. */
	if (tokens_start_routine(tokens, 0) || token_is_word(tokens, 0, "prepare"))
		return;
	for (int i = 0; i < tokens->count; i++)
	{
		if (tokens->items[i].kind == TOKEN_PARAM)
			numbers = bms_add_member(numbers, tokens->items[i].number);
	}
	for (int n = bms_next_member(numbers, -1); n >= 0; n = bms_next_member(numbers, n))
		add_parameter(explainer, step, n);
}

static void
add_plan(const AnalyzedStep *step, QueryDesc *started, void *explainer)
{
	ExplainState *state = NewExplainState();

	ExplainPrintPlan(state, started);
	appendStringInfoString(&((Explainer *) explainer)->out, state->str->data);
}

/* Later statements may need these to be planned. They touch no existing table. */
static bool
sets_the_scene(const Node *node)
{
	if (IsA(node, CreateTableAsStmt))
		return ((const CreateTableAsStmt *) node)->into->rel->relpersistence == RELPERSISTENCE_TEMP;
	if (IsA(node, CreateStmt))
		return ((const CreateStmt *) node)->relation->relpersistence == RELPERSISTENCE_TEMP;
	return IsA(node, VariableSetStmt);
}

static void
set_the_scene(void *arg)
{
	const AnalyzedStep *step = arg;

	execute_command(linitial(step->plans), step->sql, step->params);
}

static void
pass_command(Explainer *explainer, const AnalyzedStep *step, PlannedStmt *plan)
{
	Node *command = plan->utilityStmt;

	if (!sets_the_scene(command))
	{
		explainer->passed_command = true;
		return;
	}
	if (IsA(command, CreateTableAsStmt))
	{
		Query *query = copyObjectImpl(((CreateTableAsStmt *) command)->query);

		if (query->commandType == CMD_SELECT)
			analyzed_plan_visit(step,
								pg_plan_query(linitial(QueryRewrite(query)), step->sql->buffer.data,
											  CURSOR_OPT_PARALLEL_OK, step->params),
								add_plan, explainer);
		((CreateTableAsStmt *) command)->into->skipData = true;
	}
	Assert(list_length(step->plans) == 1);
	ignoring_transaction_timeout(set_the_scene, unconstify(AnalyzedStep *, step));
}

static void
add_step(Explainer *explainer, const char *title, const AnalyzedStep *step)
{
	MarkedErrorContext context;
	ListCell *cell;

	appendStringInfo(&explainer->out, "\n-- %s: %s\n%s;\n", title, step_titles[step->kind],
					 step->sql->buffer.data);
	add_parameters(explainer, step);
	sql_text_push_error_context(&context, step->sql);
	foreach (cell, step->plans)
	{
		if (lfirst_node(PlannedStmt, cell)->commandType == CMD_UTILITY)
			pass_command(explainer, step, lfirst(cell));
		else
			analyzed_plan_visit(step, lfirst(cell), add_plan, explainer);
	}
	markers_pop_error_context(&context);
}

static bool
names_missing_object(int code)
{
	return code == ERRCODE_UNDEFINED_TABLE || code == ERRCODE_UNDEFINED_COLUMN ||
		   code == ERRCODE_UNDEFINED_FUNCTION || code == ERRCODE_UNDEFINED_OBJECT ||
		   code == ERRCODE_UNDEFINED_SCHEMA || code == ERRCODE_DUPLICATE_TABLE;
}

static void
add_statements(Explainer *explainer, const List *statements, const char *noun)
{
	for (int i = 0; i < list_length(statements); i++)
	{
		const Statement *statement = ((KeptStatement *) list_nth(statements, i))->statement;
		const AnalyzedStatement *analyzed =
			statement_analyze(statement, explainer->script->skip_unchanged, explainer->values);
		ListCell *cell;

		foreach (cell, analyzed->steps)
			add_step(explainer, psprintf("%s %d", noun, i + 1), lfirst(cell));
	}
}

static void
add_script(void *arg)
{
	Explainer *explainer = arg;
	MarkerSet *outer = markers_make_current(explainer->script->markers);

	PG_TRY();
	{
		add_statements(explainer, explainer->script->statements, "statement");
		add_statements(explainer, explainer->script->checks, "check");
	}
	PG_FINALLY();
	{
		markers_make_current(outer);
	}
	PG_END_TRY();
}

static List *
split_lines(const char *text)
{
	List *lines = NIL;

	while (*text != '\0')
	{
		size_t length = strcspn(text, "\r\n");

		lines = lappend(lines, pnstrdup(text, length));
		text += length + (strncmp(text + length, "\r\n", 2) == 0 ? 2 : 1);
	}
	return lines;
}

List *
script_explain(Script *script, const RunValues *values)
{
	Explainer explainer = {.script = script, .values = values};
	ErrorData *error;

	initStringInfo(&explainer.out);
	markers_bind(script->markers, values);
	error = subtransaction_try(add_script, &explainer, SUBTRANSACTION_ROLL_BACK);
	if (error != NULL && !(explainer.passed_command && names_missing_object(error->sqlerrcode)))
		ReThrowError(error);
	if (error != NULL)
		appendStringInfo(&explainer.out,
						 "\n-- The rest cannot be planned without running the commands above: %s\n",
						 error->message);
	return split_lines(explainer.out.data + 1);
}
