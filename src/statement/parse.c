/*
 * parse.c
 *		Splitting a script into statements, and telling their kinds apart.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "statement/parse_forms.h"

int
statement_errposition(const Statement *statement, int token)
{
	return markers_errposition(statement->text, token_at(statement->text->tokens, token)->start);
}

/* The INSERT INTO or MERGE INTO that starts the statement or follows its WITH clause, or -1. */
static int
find_verb(const Tokens *tokens, TokenRange range)
{
	int end = token_is_word(tokens, range.first, "with") ? range.end : range.first + 1;

	for (int i = range.first; i < end; i++)
	{
		if (is_outer_word(tokens, i, "select"))
			break;
		if (is_outer_word(tokens, i, "insert merge") && token_is_word(tokens, i + 1, "into"))
			return i;
	}
	return -1;
}

static bool
imports_snapshot(const Node *node)
{
	const VariableSetStmt *set = (const VariableSetStmt *) node;

	return IsA(node, VariableSetStmt) && set->kind == VAR_SET_MULTI &&
		   strcmp(set->name, "TRANSACTION SNAPSHOT") == 0;
}

static void
refuse_unrunnable(const Statement *statement)
{
	const Node *node = statement->raw->stmt;

	if (IsA(node, TransactionStmt))
		ereport(ERROR, (errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
						errmsg("transaction control is not allowed in a backfill"),
						errdetail("The statements run in one transaction, which also records "
								  "their success."),
						errhint("Leave out BEGIN and COMMIT. Work that must commit in parts can "
								"be the assets of a pipeline."),
						statement_errposition(statement, statement->range.first)));
	if (imports_snapshot(node))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("SET TRANSACTION SNAPSHOT is not possible in a backfill"),
						errdetail("A run must see what earlier runs have written."),
						statement_errposition(statement, statement->range.first)));
	if (IsA(node, ListenStmt) ||
		(IsA(node, CopyStmt) && ((const CopyStmt *) node)->filename == NULL))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("%s is not possible in a backfill",
							   IsA(node, ListenStmt) ? "LISTEN" : "COPY to or from the client"),
						errdetail("Runs execute in background workers, which have no client."),
						statement_errposition(statement, statement->range.first)));
}

static Statement *
parse_statement(const MarkedText *text, TokenRange range)
{
	Statement *statement = palloc0(sizeof(Statement));
	int verb = find_verb(text->tokens, range);

	statement->text = text;
	statement->range = range;
	statement->with = (TokenRange){range.first, verb};
	if (token_is_word(text->tokens, verb, "merge"))
		parse_merge(statement, verb);
	else if (verb < 0 || !parse_replace(statement, verb))
	{
		statement->kind = STATEMENT_PLAIN;
		statement->with.end = range.first;
		statement->raw = sql_text_parse(sql_text_of_range(text, range));
		refuse_unrunnable(statement);
	}
	return statement;
}

static List *
parse_all(const MarkedText *text)
{
	List *statements = NIL;

	for (int first = 0, end = 0; first < text->tokens->count; first = end + 1)
	{
		CHECK_FOR_INTERRUPTS();
		end = tokens_statement_end(text->tokens, first);
		if (end > first)
			statements = lappend(statements, parse_statement(text, (TokenRange){first, end}));
	}
	return statements;
}

List *
statements_parse(const MarkedText *text)
{
	List *statements = parse_all(text);

	if (statements == NIL)
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR), errmsg("the SQL has no statement")));
	return statements;
}

Statement *
statement_parse_query(const MarkedText *text, const char *what)
{
	List *statements = parse_all(text);
	Statement *last = statements != NIL ? llast(statements) : NULL;

	if (list_length(statements) != 1 || last->kind != STATEMENT_PLAIN ||
		!IsA(last->raw->stmt, SelectStmt) || ((SelectStmt *) last->raw->stmt)->intoClause != NULL)
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR), errmsg("%s must be one query", what),
						strcmp(what, "for_each") == 0
							? errhint("Write a SELECT that returns a row for each run.")
							: errhint("Write a SELECT that returns one boolean."),
						last != NULL ? statement_errposition(last, last->range.first) : 0));
	return last;
}
