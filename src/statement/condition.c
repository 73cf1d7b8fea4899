/*
 * condition.c
 *		Queries that return one boolean: wait_for and hold_while.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "statement/condition.h"
#include "statement/execution.h"

typedef struct Answer
{
	const char *what;
	uint64 rows;
	bool holds;
} Answer;

const Statement *
condition_parse(const char *what, const char *sql, Jsonb *params, const RunValues *values)
{
	MarkerSet *set = markers_create(params, NULL);
	MarkerScope scope = values != NULL ? MARKER_SCOPE_RUN : MARKER_SCOPE_NO_RUN;
	const MarkedText *text = markers_replace(set, sql, scope);

	if (values != NULL)
		markers_bind(set, values);
	return statement_parse_query(text, what);
}

void
condition_check_result(const Statement *statement, const char *what, TupleDesc result)
{
	Oid type = result->natts == 1 ? TupleDescAttr(result, 0)->atttypid : InvalidOid;

	if (OidIsValid(type) && getBaseType(type) == BOOLOID)
		return;
	ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH), errmsg("%s must return one boolean", what),
					OidIsValid(type) ? errdetail("The query returns type %s.", format_type_be(type))
									 : errdetail("The query returns %d columns.", result->natts),
					errhint("To ask whether there are rows, write SELECT EXISTS (...)."),
					statement_errposition(statement, statement->range.first)));
}

void
condition_check_read_only(const Query *query, const char *what)
{
	if (query->hasModifyingCTE || query->rowMarks != NIL)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("%s must not change or lock rows", what),
						errdetail("It is asked again and again, outside any run's transaction.")));
}

static void
note_answer(TupleTableSlot *row, void *arg)
{
	Answer *answer = arg;
	bool isnull;
	Datum value = slot_getattr(row, 1, &isnull);

	if (++answer->rows > 1)
		ereport(ERROR, (errcode(ERRCODE_CARDINALITY_VIOLATION),
						errmsg("%s returned more than one row", answer->what),
						errhint("Combine the rows with bool_and(), bool_or() or EXISTS.")));
	answer->holds = !isnull && DatumGetBool(value);
}

/* Validation may have left the query unchecked, if it names a table that did not exist then. */
static void
ask(Execution *execution, void *arg)
{
	const Statement *statement = execution->statement;
	const Answer *answer = arg;
	const Prepared *prepared =
		prepared_get(&execution->kept->prepared,
					 sql_text_of_range(statement->text, statement->range), &execution->bindings);

	condition_check_read_only(llast(prepared->source->query_list), answer->what);
	condition_check_result(statement, answer->what, prepared->source->resultDesc);
	execute_as_written(execution, note_answer, arg);
}

bool
condition_holds(const char *what, const char *sql, Jsonb *params, const RunValues *values)
{
	MemoryContext context =
		AllocSetContextCreate(CurTransactionContext, "backfill condition", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	const Statement *statement = condition_parse(what, sql, params, values);
	MarkerSet *previous = markers_make_current(statement->text->set);
	Answer answer = {.what = what};

	PG_TRY();
	{
		execution_run((Execution){.kept = statement_keep(statement), .values = values}, ask,
					  &answer);
	}
	PG_FINALLY();
	{
		markers_make_current(previous);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return answer.holds;
}
