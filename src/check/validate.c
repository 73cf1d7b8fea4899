/*
 * validate.c
 *		Finding what is wrong with users' SQL before any of it runs.
 *
 * Analysis locks the tables that the SQL names. It happens in a subtransaction that is rolled
 * back, so that a caller whose transaction stays open blocks nobody.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "check/access.h"
#include "check/commands.h"
#include "check/leniency.h"
#include "check/own_table.h"
#include "check/renumbering.h"
#include "check/session_settings.h"
#include "check/uncaptured.h"
#include "check/unfilled.h"
#include "check/validate.h"
#include "guards/guards.h"
#include "reach/flow.h"
#include "statement/condition.h"
#include "statement/script.h"
#include "statement/target.h"
#include "subtransaction.h"

typedef struct Validation
{
	const ScriptSource *source;
	const RunValues *values; /* or NULL */
	const char *what;        /* a condition's name */
	Leniency leniency;
	SettingUses settings;
	int analyses;
	Review review;
	char *reach;
} Validation;

typedef struct Attempt
{
	const Validation *validation;
	const Statement *statement;
	bool plan;
	AnalyzedStatement *analysis;
} Attempt;

static void
attempt_analysis(void *arg)
{
	Attempt *attempt = arg;
	const Validation *validation = attempt->validation;

	attempt->analysis = access_analyze(attempt->statement, validation->source->skip_unchanged,
									   validation->values, attempt->plan);
}

static void
add_doubts(Validation *validation, const Statement *statement, const AnalyzedStatement *analysis)
{
	char *doubts[] = {unfilled_doubt(statement, analysis, validation->review.use->is_lenient),
					  renumbering_doubt(statement, analysis),
					  session_settings_doubt(&validation->settings, statement, analysis)};

	for (int i = 0; i < (int) lengthof(doubts); i++)
		validation->review.doubts = messages_add(validation->review.doubts, doubts[i]);
}

/* NULL if it is left to the run, as when it needs something that may be there by then. */
static const AnalyzedStatement *
analyze(Validation *validation, const Statement *statement)
{
	Attempt attempt = {.validation = validation, .statement = statement, .plan = true};
	ErrorData *error;

	if (++validation->analyses > MOST_ANALYZED)
		return NULL;
	error = subtransaction_probe(attempt_analysis, &attempt, SUBTRANSACTION_KEEP);

	/* What the planner's evaluation raises is one run's failure. A bad literal fails here again. */
	if (error != NULL && leniency_may_be_of_values(error))
	{
		FreeErrorData(error);
		attempt.plan = false;
		error = subtransaction_probe(attempt_analysis, &attempt, SUBTRANSACTION_KEEP);
	}
	if (error != NULL && !leniency_forgives(&validation->leniency, statement, error))
		ReThrowError(error);
	if (error != NULL)
	{
		validation->review.warnings = messages_add(
			validation->review.warnings, leniency_warning(&validation->leniency, statement, error));
		FreeErrorData(error);
	}

	/* A condition has nowhere to put a doubt. */
	if (validation->what == NULL)
		add_doubts(validation, statement, attempt.analysis);
	return attempt.analysis;
}

static const Query *
analyze_boolean(Validation *validation, const Statement *statement, const char *what)
{
	const AnalyzedStatement *analysis = analyze(validation, statement);
	const Query *query;

	if (analysis == NULL)
		return NULL;
	query = ((AnalyzedStep *) linitial(analysis->steps))->query;
	condition_check_result(statement, what, ExecCleanTypeFromTL(query->targetList));
	return query;
}

static void
check_total_length(const ScriptSource *source)
{
	size_t bytes = strlen(source->sql);
	ListCell *cell;

	foreach (cell, source->checks)
		bytes += strlen(lfirst(cell));
	markers_check_length(bytes);
}

/* The table that it writes, for a TRUNCATE the first; or NULL. */
static const RangeVar *
target_of(const Statement *statement)
{
	if (statement->kind != STATEMENT_PLAIN)
		return statement->relation;
	if (IsA(statement->raw->stmt, TruncateStmt))
		return linitial(((TruncateStmt *) statement->raw->stmt)->relations);
	return target_of_command(statement->raw->stmt);
}

static void
analyze_statements(Validation *validation, const List *statements)
{
	TransactionSoFar transaction = {0};
	ListCell *cell;

	foreach (cell, statements)
	{
		const Statement *statement = ((KeptStatement *) lfirst(cell))->statement;
		const RangeVar *target = target_of(statement);
		const AnalyzedStatement *analysis;

		CHECK_FOR_INTERRUPTS();
		commands_check(&transaction, statement);
		analysis = analyze(validation, statement);
		if (analysis == NULL && target != NULL &&
			!leniency_may_have_made(&validation->leniency, target))
			access_check_table(statement, target);
		leniency_note(&validation->leniency, statement, analysis);
		validation->review.analyses =
			lappend(validation->review.analyses, unconstify(AnalyzedStatement *, analysis));
	}
}

static void
validate_script(void *arg)
{
	Validation *validation = arg;
	Review *review = &validation->review;
	Script *script = script_parse(validation->source);
	ListCell *cell;

	/* The planner calls stable functions for its estimates, backfill_param among them. */
	markers_bind(script->markers, validation->values);
	markers_make_current(script->markers);
	analyze_statements(validation, script->statements);
	foreach (cell, script->checks)
	{
		CHECK_FOR_INTERRUPTS();
		analyze_boolean(validation, ((KeptStatement *) lfirst(cell))->statement, "a check");
	}

	review->text = ((KeptStatement *) linitial(script->statements))->statement->text;
	review->flows = flows_of_script(script);
	validation->reach = reach_to_text(reach_of_flows(review->flows));
	foreach (cell, review->flows)
		own_table_check(lfirst(cell));
	review->check_flows = list_copy_tail(review->flows, list_length(script->statements));
	review->flows = list_truncate(review->flows, list_length(script->statements));
	if (list_length(script->statements) > MOST_ANALYZED)
		review->doubts = messages_add(
			review->doubts,
			psprintf("only the first %d statements are looked into, so the rest have no guards and "
					 "do not make runs take turns; split the SQL into assets",
					 MOST_ANALYZED));
	if (review->use->is_captured)
		uncaptured_check(review);
	guards_apply(review);
}

static void
validate_condition(void *arg)
{
	Validation *validation = arg;
	const Statement *statement = condition_parse(validation->what, validation->source->sql,
												 validation->source->params, validation->values);
	const Query *query;

	markers_make_current(statement->text->set);
	query = analyze_boolean(validation, statement, validation->what);
	if (query != NULL)
		condition_check_read_only(query, validation->what);
}

static List *
copy_texts(const List *texts)
{
	List *copy = NIL;
	ListCell *cell;

	foreach (cell, texts)
		copy = lappend(copy, pstrdup(lfirst(cell)));
	return copy;
}

/* Do the work, and keep nothing of it but the findings. */
static Findings
validate(SubtransactionWork work, Validation *validation)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "backfill validation", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	MarkerSet *previous = markers_make_current(NULL);
	Findings findings;

	PG_TRY();
	{
		subtransaction_rehearse(work, validation);
	}
	PG_FINALLY();
	{
		markers_make_current(previous);
	}
	PG_END_TRY();

	MemoryContextSwitchTo(caller);
	findings = (Findings){.warnings = copy_texts(validation->review.warnings),
						  .doubts = copy_texts(validation->review.doubts),
						  .reach = validation->reach ? pstrdup(validation->reach) : NULL};
	MemoryContextDelete(scratch);
	return findings;
}

Findings
script_validate(const ScriptSource *source, const ScriptUse *use)
{
	Validation validation = {.source = source,
							 .values = &use->first,
							 .leniency.any_object = use->after_upstream,
							 .review.use = use};

	validation.review.allowed = guards_allowed(use->allow);
	check_total_length(source);
	return validate(validate_script, &validation);
}

List *
condition_validate(const char *what, const char *sql, Jsonb *params, const RunValues *values,
				   bool after_upstream)
{
	ScriptSource source = {.sql = sql, .params = params};
	Validation validation = {
		.source = &source, .values = values, .what = what, .leniency.any_object = after_upstream};

	return validate(validate_condition, &validation).warnings;
}
