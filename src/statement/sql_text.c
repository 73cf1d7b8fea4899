/*
 * sql_text.c
 *		SQL put together from our words and pieces of the user's, remembering which is which.
 */
#include "postgres.h"

#include "parser/parser.h"

#include "statement/sql_text.h"

typedef struct UserWords
{
	int start;  /* in the buffer */
	int origin; /* in text->sql */
	int length;
} UserWords;

SqlText *
sql_text_create(const MarkedText *text)
{
	SqlText *sql = palloc0(sizeof(SqlText));

	sql->text = text;
	initStringInfo(&sql->buffer);
	return sql;
}

SqlText *
sql_text_of_range(const MarkedText *text, TokenRange range)
{
	SqlText *sql = sql_text_create(text);

	sql_add_range(sql, "", range, "");
	return sql;
}

void
sql_add(SqlText *sql, const char *format, ...)
{
	for (;;)
	{
		va_list arguments;
		int needed;

		va_start(arguments, format);
		needed = appendStringInfoVA(&sql->buffer, format, arguments);
		va_end(arguments);
		if (needed == 0)
			return;
		enlargeStringInfo(&sql->buffer, needed);
	}
}

static void
note_piece(SqlText *sql, int start, int origin, int length)
{
	UserWords *piece = palloc(sizeof(UserWords));

	*piece = (UserWords){.start = start, .origin = origin, .length = length};
	sql->pieces = lappend(sql->pieces, piece);
}

void
sql_add_range(SqlText *sql, const char *before, TokenRange range, const char *after)
{
	const Tokens *tokens = sql->text->tokens;
	int origin = token_at(tokens, range.first)->start;
	int length = token_at(tokens, range.end - 1)->end - origin;

	if (range_is_empty(range))
		return;
	appendStringInfoString(&sql->buffer, before);
	note_piece(sql, sql->buffer.len, origin, length);
	appendBinaryStringInfo(&sql->buffer, tokens->text + origin, length);
	appendStringInfoString(&sql->buffer, after);
}

void
sql_add_text(SqlText *sql, const SqlText *other)
{
	ListCell *cell;

	foreach (cell, other->pieces)
	{
		const UserWords *piece = lfirst(cell);

		note_piece(sql, sql->buffer.len + piece->start, piece->origin, piece->length);
	}
	appendBinaryStringInfo(&sql->buffer, other->buffer.data, other->buffer.len);
}

bool
sql_text_needs_analysis_per_run(const SqlText *sql)
{
	ListCell *cell;

	foreach (cell, sql->pieces)
	{
		const UserWords *piece = lfirst(cell);

		if (markers_need_analysis_per_run(sql->text, piece->origin, piece->origin + piece->length))
			return true;
	}
	return false;
}

int
sql_text_origin(const void *sql, int offset)
{
	ListCell *cell;

	foreach (cell, ((const SqlText *) sql)->pieces)
	{
		const UserWords *piece = lfirst(cell);

		/* Just past a piece is where "syntax error at end of input" points. */
		if (offset >= piece->start && offset <= piece->start + piece->length)
			return piece->origin + offset - piece->start;
	}
	return -1;
}

void
sql_text_push_error_context(MarkedErrorContext *context, const SqlText *sql)
{
	markers_push_error_context(context, sql->text, sql->buffer.data, sql_text_origin, sql);
}

RawStmt *
sql_text_parse(const SqlText *sql)
{
	MarkedErrorContext context;
	List *statements;

	sql_text_push_error_context(&context, sql);
	statements = raw_parser(sql->buffer.data, RAW_PARSE_DEFAULT);
	markers_pop_error_context(&context);
	if (list_length(statements) != 1)
		ereport(ERROR,
				(errcode(ERRCODE_SYNTAX_ERROR), errmsg("cannot tell where this statement ends"),
				 markers_errposition(sql->text, sql_text_origin(sql, 0))));
	return linitial_node(RawStmt, statements);
}
