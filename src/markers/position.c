/*
 * position.c
 *		Making errors point into the text that the user wrote.
 *
 * An error's ordinary position refers to the client's query, which is a call of one of our
 * functions. The "internal" query and position are the server's way to show some other text.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/memutils.h"

#include "markers/position.h"

/* Context callbacks run in ErrorContext, where CopyErrorData must not be called. */
static ErrorData *
copy_error(void)
{
	MemoryContext previous = MemoryContextSwitchTo(TopMemoryContext);
	ErrorData *error = CopyErrorData();

	MemoryContextSwitchTo(previous);
	return error;
}

/* SPI has made the position an internal one by now, but so has any function that sql called. */
static bool
internal_query_is(const char *sql)
{
	ErrorData *error = copy_error();
	bool same = error->internalquery != NULL && strcmp(error->internalquery, sql) == 0;

	FreeErrorData(error);
	return same;
}

int
position_of_error(const char *sql)
{
	int position = geterrposition();
	int length = (int) strlen(sql);

	if (position <= 0 && getinternalerrposition() > 0 && internal_query_is(sql))
		position = getinternalerrposition();
	if (position <= 0)
		return -1;
	return pg_mbcharcliplen(sql, length, position - 1);
}

bool
position_error_is_from_grammar(void)
{
	ErrorData *error;
	bool result;

	if (geterrcode() != ERRCODE_SYNTAX_ERROR)
		return false;
	error = copy_error();
	result = error->funcname != NULL && strcmp(error->funcname, "scanner_yyerror") == 0;
	FreeErrorData(error);
	return result;
}

int
errposition_in(const char *source, int offset)
{
	errposition(0);
	internalerrposition(offset < 0 ? 0 : pg_mbstrlen_with_len(source, offset) + 1);
	return internalerrquery(offset < 0 ? NULL : source);
}
