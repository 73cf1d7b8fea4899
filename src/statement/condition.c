/*
 * condition.c
 *		Queries that return one boolean: wait_for and hold_while.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "statement/condition.h"

const Statement *
condition_parse(const char *what, const char *sql, Jsonb *params, const RunValues *values)
{
	MarkerSet *set = markers_create(params);
	MarkerScope scope = values != NULL ? MARKER_SCOPE_RUN : MARKER_SCOPE_NO_RUN;

	if (values != NULL)
		markers_bind(set, values);
	return statement_parse_query(markers_replace(set, sql, scope), what);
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

static bool
read_answer(const Statement *statement, const char *what)
{
	bool isnull = true;
	Datum value;

	condition_check_result(statement, what, SPI_tuptable->tupdesc);
	if (SPI_processed > 1)
		ereport(ERROR, (errcode(ERRCODE_CARDINALITY_VIOLATION),
						errmsg("%s returned more than one row", what),
						errhint("Combine the rows with bool_and(), bool_or() or EXISTS.")));
	if (SPI_processed == 0)
		return false;
	value = SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &isnull);
	return !isnull && DatumGetBool(value);
}

static bool
ask(const Statement *statement, const char *what)
{
	SPIExecuteOptions options = {
		.params = markers_param_list(statement->text->set), .read_only = true, .tcount = 2};
	MarkedErrorContext context;
	int result;

	markers_push_error_context(&context, statement->text, statement->text->sql, NULL, NULL);
	result = SPI_execute_extended(statement->text->sql, &options);
	markers_pop_error_context(&context);
	if (result != SPI_OK_SELECT)
		elog(ERROR, "could not execute %s: %s", what, SPI_result_code_string(result));
	return read_answer(statement, what);
}

bool
condition_holds(const char *what, const char *sql, Jsonb *params, const RunValues *values)
{
	const Statement *statement;
	MarkerSet *previous;
	volatile bool holds = false;

	/* Its memory goes with the connection. */
	SPI_connect();
	statement = condition_parse(what, sql, params, values);
	previous = markers_make_current(statement->text->set);
	PG_TRY();
	{
		holds = ask(statement, what);
	}
	PG_FINALLY();
	{
		markers_make_current(previous);
	}
	PG_END_TRY();
	SPI_finish();
	return holds;
}
