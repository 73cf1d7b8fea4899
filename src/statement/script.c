/*
 * script.c
 *		An asset's statements and checks, from their text to their execution.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "statement/condition.h"
#include "statement/logging.h"
#include "statement/merge/merge.h"
#include "statement/replace/replace.h"
#include "statement/script.h"

/* What a check returned. */
typedef struct Verdict
{
	const Statement *statement;
	uint64 rows;
	NullableDatum value;
} Verdict;

Script *
script_parse(const ScriptSource *source)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "backfill script", ALLOCSET_DEFAULT_SIZES);
	MemoryContext previous = MemoryContextSwitchTo(context);
	Script *script = palloc0(sizeof(Script));
	List *statements;
	ListCell *cell;

	script->context = context;
	script->skip_unchanged = source->skip_unchanged;
	script->markers = markers_create(source->params, source->splitting);
	statements = statements_parse(markers_replace(script->markers, source->sql, MARKER_SCOPE_RUN));
	foreach (cell, statements)
		script->statements = lappend(script->statements, statement_keep(lfirst(cell)));
	foreach (cell, source->checks)
	{
		const MarkedText *text = markers_replace(script->markers, lfirst(cell), MARKER_SCOPE_CHECK);

		CHECK_FOR_INTERRUPTS();
		script->checks =
			lappend(script->checks, statement_keep(statement_parse_query(text, "a check")));
	}
	MemoryContextSwitchTo(previous);
	return script;
}

void
script_free(Script *script)
{
	MemoryContextDelete(script->context);
}

static void
execute_steps(Execution *execution, void *unused)
{
	if (execution->statement->kind == STATEMENT_PLAIN)
		execute_as_written(execution, NULL, NULL);
	else if (execution->statement->kind == STATEMENT_MERGE)
		merge_execute(execution);
	else
		replace_execute(execution);
}

static AnalyzedStatement *
analyze(const Statement *statement, bool skip_unchanged, const RunValues *values, bool unplanned)
{
	Execution request = {.kept = statement_keep(statement),
						 .values = values,
						 .skip_unchanged = skip_unchanged,
						 .analyzed = palloc0(sizeof(AnalyzedStatement))};

	request.analyzed->unplanned = unplanned;
	execution_run(request, execute_steps, NULL);
	return request.analyzed;
}

AnalyzedStatement *
statement_analyze(const Statement *statement, bool skip_unchanged, const RunValues *values)
{
	return analyze(statement, skip_unchanged, values, false);
}

AnalyzedStatement *
statement_analyze_unplanned(const Statement *statement, bool skip_unchanged,
							const RunValues *values)
{
	return analyze(statement, skip_unchanged, values, true);
}

/* An error that has no position would not tell which of several statements raised it. */
static void
name_statement(void *arg)
{
	const Statement *statement = arg;
	const MarkedText *text = statement->text;
	int offset = markers_source_offset(text, token_at(text->tokens, statement->range.first)->start);
	int line = 1;

	for (int i = 0; i < offset; i++)
		line += text->source[i] == '\n' ? 1 : 0;
	errcontext("statement at line %d of the SQL", line);
}

static RowCounts
execute_statements(const Script *script, Execution request)
{
	ErrorContextCallback callback = {.previous = error_context_stack, .callback = name_statement};
	MemoryContext context = CurrentMemoryContext;
	RowCounts total = {.known = true};
	ListCell *cell;

	foreach (cell, script->statements)
	{
		RowCounts counts;

		request.kept = lfirst(cell);
		callback.arg = unconstify(Statement *, request.kept->statement);
		if (list_length(script->statements) > 1)
			error_context_stack = &callback;
		counts = execution_run_logged(request, execute_steps, NULL);
		error_context_stack = callback.previous;
		total.known = total.known && counts.known;
		total.has_more |= counts.has_more;
		total.inserted += counts.inserted;
		total.updated += counts.updated;
		total.deleted += counts.deleted;
		total.unchanged += counts.unchanged;
		MemoryContextSwitchTo(context);
		MemoryContextReset(context);
	}
	return total;
}

/*
 * Do now what a commit would do first, so that deferred triggers can call backfill_param and checks
 * see their work. A subtransaction may be within a query, where only SET CONSTRAINTS can do that.
 */
static void
fire_deferred_triggers(void *unused)
{
	if (IsSubTransaction())
		AfterTriggerSetState(makeNode(ConstraintsSetStmt));
	else
		AfterTriggerFireDeferred();
}

static void
note_verdict(TupleTableSlot *row, void *arg)
{
	Verdict *verdict = arg;

	condition_check_result(verdict->statement, "a check", row->tts_tupleDescriptor);
	verdict->value.value = slot_getattr(row, 1, &verdict->value.isnull);
	verdict->rows++;
}

static void
ask_for_verdict(Execution *execution, void *verdict)
{
	execute_as_written(execution, note_verdict, verdict);
}

static void
execute_check(Execution request, const RowCounts *counts)
{
	const KeptStatement *check = request.kept;
	Verdict verdict = {.statement = check->statement};
	const char *result;

	execution_run_logged(request, ask_for_verdict, &verdict);
	if (verdict.rows != 1)
		result = verdict.rows == 0 ? "no row" : "more than one row";
	else if (verdict.value.isnull)
		result = "NULL";
	else if (!DatumGetBool(verdict.value.value))
		result = "false";
	else
		return;
	ereport(ERROR,
			(errcode(ERRCODE_CHECK_VIOLATION),
			 errmsg("check failed: %s", check->statement->text->source),
			 counts->known
				 ? errdetail("It returned %s, after %lld rows were inserted, %lld updated, "
							 "%lld deleted and %lld left unchanged.",
							 result, (long long) counts->inserted, (long long) counts->updated,
							 (long long) counts->deleted, (long long) counts->unchanged)
				 : errdetail("It returned %s.", result)));
}

/* The current memory context is reset after each statement, and "run" is not. */
static void
execute_all(const Script *script, const RunValues *values, MemoryContext run, RowCounts *counts)
{
	MemoryContext scratch = MemoryContextSwitchTo(run);
	Execution request = {.values = values, .skip_unchanged = script->skip_unchanged};
	ListCell *cell;

	markers_bind(script->markers, values);
	request.bindings.params = markers_param_list(script->markers);
	MemoryContextSwitchTo(scratch);
	*counts = execute_statements(script, request);
	snapshot_watch(fire_deferred_triggers, NULL);
	if (script->checks == NIL)
		return;

	markers_bind_counts(script->markers, counts);
	MemoryContextSwitchTo(run);
	request.bindings.params = markers_param_list(script->markers);
	foreach (cell, script->checks)
	{
		MemoryContextSwitchTo(scratch);
		request.kept = lfirst(cell);
		execute_check(request, counts);
		MemoryContextReset(scratch);
	}
}

RowCounts
script_execute(Script *script, const RunValues *values)
{
	MemoryContext run =
		AllocSetContextCreate(CurrentMemoryContext, "backfill run", ALLOCSET_SMALL_SIZES);
	MemoryContext previous = MemoryContextSwitchTo(
		AllocSetContextCreate(run, "backfill statement", ALLOCSET_DEFAULT_SIZES));
	MarkerSet *outer = markers_make_current(script->markers);
	RowCounts counts = {0};

	PG_TRY();
	{
		execute_all(script, values, run, &counts);
	}
	PG_FINALLY();
	{
		markers_make_current(outer);
		MemoryContextSwitchTo(previous);
	}
	PG_END_TRY();
	MemoryContextDelete(run);
	return counts;
}
