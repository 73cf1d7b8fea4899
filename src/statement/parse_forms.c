/*
 * parse_forms.c
 *		What the parsers of MERGE and REPLACE share.
 */
#include "postgres.h"

#include "access/htup_details.h"

#include "markers/foreign_syntax.h"
#include "statement/parse_forms.h"

void
parse_refuse(const Statement *statement, int token, const char *expected)
{
	const Tokens *tokens = statement->text->tokens;
	const MarkerUse *use = markers_use_at(statement->text, token_at(tokens, token)->start);

	if (use != NULL)
		markers_refuse_place(statement->text, use);
	ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR),
					token < statement->range.end ? errmsg("syntax error at or near \"%s\"",
														  tokens_text(tokens, token, token + 1))
												 : errmsg("syntax error at end of input"),
					errdetail("Expected %s.", expected), statement_errposition(statement, token),
					foreign_syntax_explain(statement->text, token_at(tokens, token)->start, true)));
}

static void
refuse_repeated(const Statement *statement, const List *names, int token)
{
	const char *name = token_at(statement->text->tokens, token)->value;
	ListCell *cell;

	foreach (cell, names)
	{
		if (strcmp(token_at(statement->text->tokens, lfirst_int(cell))->value, name) == 0)
			ereport(ERROR, (errcode(ERRCODE_DUPLICATE_COLUMN),
							errmsg("column \"%s\" specified more than once", name),
							statement_errposition(statement, token)));
	}
}

List *
parse_names(const Statement *statement, int *at)
{
	const Tokens *tokens = statement->text->tokens;
	List *names = NIL;

	if (!token_is_symbol(tokens, *at, "("))
		parse_refuse(statement, *at, "column names in parentheses");
	do
	{
		if (!token_is_name(tokens, ++*at))
			parse_refuse(statement, *at, "a column name");
		refuse_repeated(statement, names, *at);
		if (list_length(names) == MaxHeapAttributeNumber)
			parse_refuse(statement, *at, "no more names than a table can have columns");
		names = lappend_int(names, (*at)++);
	} while (token_is_symbol(tokens, *at, ","));
	if (!token_is_symbol(tokens, *at, ")"))
		parse_refuse(statement, *at, "a comma or a closing parenthesis");
	++*at;
	return names;
}
