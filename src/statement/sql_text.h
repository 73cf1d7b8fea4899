/*
 * sql_text.h
 *		SQL put together from our words and pieces of the user's, remembering which is which.
 */
#ifndef BACKFILL_SQL_TEXT_H
#define BACKFILL_SQL_TEXT_H

#include "lib/stringinfo.h"
#include "nodes/parsenodes.h"

#include "markers/markers.h"

/* Indexes of tokens, [first, end). */
typedef struct TokenRange
{
	int first;
	int end;
} TokenRange;

static inline bool
range_is_empty(TokenRange range)
{
	return range.end <= range.first;
}

typedef struct SqlText
{
	const MarkedText *text;
	StringInfoData buffer;
	List *pieces; /* where the user's words are in the buffer */
} SqlText;

extern SqlText *sql_text_create(const MarkedText *text);
extern SqlText *sql_text_of_range(const MarkedText *text, TokenRange range);
extern void sql_add(SqlText *sql, const char *format, ...) pg_attribute_printf(2, 3);

/* Add the user's words, between "before" and "after". An empty range adds nothing at all. */
extern void sql_add_range(SqlText *sql, const char *before, TokenRange range, const char *after);
extern void sql_add_text(SqlText *sql, const SqlText *other);

/* Do the user's words in it have a marker for which markers_need_analysis_per_run holds? */
extern bool sql_text_needs_analysis_per_run(const SqlText *sql);

/* An offset in the buffer as one in text->sql; -1 within our own words. It is an OffsetMap. */
extern int sql_text_origin(const void *sql, int offset);

/* Until markers_pop_error_context, errors in the buffer point into the user's text. */
extern void sql_text_push_error_context(MarkedErrorContext *context, const SqlText *sql);

/* Parse one statement. */
extern RawStmt *sql_text_parse(const SqlText *sql);

#endif
