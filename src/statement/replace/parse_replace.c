/*
 * parse_replace.c
 *		Finding the parts of INSERT ... REPLACE.
 *
 *		INSERT INTO [TABLE] name [AS alias] [(columns) | BY NAME]
 *			REPLACE {USING (keys) | WHERE predicate} query
 */
#include "postgres.h"

#include "access/htup_details.h"

#include "statement/parse_forms.h"

static void
refuse(const Statement *statement, int token, const char *expected)
{
	const Tokens *tokens = statement->text->tokens;
	const MarkerUse *use = markers_use_at(statement->text, token_at(tokens, token)->start);

	if (use != NULL)
		markers_refuse_place(statement->text, use);
	ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR),
					token < statement->range.end ? errmsg("syntax error at or near \"%s\"",
														  tokens_text(tokens, token, token + 1))
												 : errmsg("syntax error at end of input"),
					errdetail("Expected %s.", expected), statement_errposition(statement, token)));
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

/* Reads (a, b) at *at, and moves past it. */
static List *
read_names(const Statement *statement, int *at)
{
	const Tokens *tokens = statement->text->tokens;
	List *names = NIL;

	if (!token_is_symbol(tokens, *at, "("))
		refuse(statement, *at, "column names in parentheses");
	do
	{
		if (!token_is_name(tokens, ++*at))
			refuse(statement, *at, "a column name");
		refuse_repeated(statement, names, *at);
		if (list_length(names) == MaxHeapAttributeNumber)
			refuse(statement, *at, "no more names than a table can have columns");
		names = lappend_int(names, (*at)++);
	} while (token_is_symbol(tokens, *at, ","));
	if (!token_is_symbol(tokens, *at, ")"))
		refuse(statement, *at, "a comma or a closing parenthesis");
	++*at;
	return names;
}

static bool
starts_query(const Tokens *tokens, int i)
{
	if (token_is_word(tokens, i, "values"))
		return token_is_symbol(tokens, i + 1, "(");
	if (token_is_word(tokens, i, "with"))
		return !tokens_are_words(tokens, i + 1, "time zone") &&
			   !token_is_word(tokens, i + 1, "unique");
	return token_is_any_word(tokens, i, "select table");
}

/* A subquery of the predicate is followed by more of the predicate, or by the query. */
static bool
starts_bracketed_query(const Tokens *tokens, int i, int end)
{
	int after = token_at(tokens, i)->partner + 1;

	if (!token_is_symbol(tokens, i, "(") ||
		(after != end &&
		 !token_is_any_word(tokens, after, "union intersect except order limit offset fetch for")))
		return false;
	while (token_is_symbol(tokens, i, "("))
		i++;
	return starts_query(tokens, i);
}

static int
predicate_end(const Tokens *tokens, int first, int end)
{
	for (int i = first; i < end; i++)
	{
		if (token_at(tokens, i)->depth == 0 && !token_is_symbol(tokens, i - 1, ".") &&
			(starts_query(tokens, i) || starts_bracketed_query(tokens, i, end)))
			return i;
	}
	return end;
}

static void
check_target(Statement *statement)
{
	SqlText *sql = sql_text_create(statement->text);

	sql_add_range(sql, "", statement->with, " ");
	sql_add_range(sql, "INSERT INTO ", statement->target, " DEFAULT VALUES");
	statement->relation = ((InsertStmt *) sql_text_parse(sql)->stmt)->relation;
	statement->relation->location = sql_text_origin(sql, statement->relation->location);
}

/* Bare, it gets the better message; in parentheses, it cannot go on with ORDER BY or the like. */
static void
check_predicate(const Statement *statement)
{
	SqlText *bare = sql_text_create(statement->text);
	SqlText *enclosed = sql_text_create(statement->text);

	sql_add_range(bare, "SELECT WHERE ", statement->condition, "");
	sql_text_parse(bare);
	sql_add_range(enclosed, "SELECT WHERE (", statement->condition, ")");
	sql_text_parse(enclosed);
}

static void
check_query(const Statement *statement)
{
	Node *query = NULL;

	if (!range_is_empty(statement->source))
		query = sql_text_parse(sql_text_of_range(statement->text, statement->source))->stmt;
	if (query == NULL || !IsA(query, SelectStmt) || ((SelectStmt *) query)->intoClause != NULL)
		refuse(statement, statement->source.first, "the query that gives the new rows");
}

/* What follows the word REPLACE. */
static void
read_replacement(Statement *statement, int at)
{
	const Tokens *tokens = statement->text->tokens;

	if (token_is_word(tokens, at, "using"))
	{
		at++;
		statement->kind = STATEMENT_REPLACE_USING;
		statement->keys = read_names(statement, &at);
	}
	else if (token_is_word(tokens, at, "where"))
	{
		statement->kind = STATEMENT_REPLACE_WHERE;
		statement->condition =
			(TokenRange){at + 1, predicate_end(tokens, at + 1, statement->range.end)};
		at = statement->condition.end;
		if (range_is_empty(statement->condition))
			refuse(statement, at, "a condition");
		check_predicate(statement);
	}
	else
		refuse(statement, at, "USING or WHERE");
	statement->source = (TokenRange){at, statement->range.end};
	check_query(statement);
}

static int
target_end(const Tokens *tokens, int at)
{
	while (token_is_symbol(tokens, at + 1, ".") && token_is_name(tokens, at + 2))
		at += 2;
	return token_is_word(tokens, at + 1, "as") && token_is_name(tokens, at + 2) ? at + 3 : at + 1;
}

bool
parse_replace(Statement *statement, int verb)
{
	const Tokens *tokens = statement->text->tokens;
	int name = verb + (token_is_word(tokens, verb + 2, "table") ? 3 : 2);
	int at = target_end(tokens, name);
	int word = at;

	if (token_is_symbol(tokens, word, "(") && token_at(tokens, word)->partner > word)
		word = token_at(tokens, word)->partner + 1;
	if (tokens_are_words(tokens, word, "by name"))
		word += 2;
	if (word >= statement->range.end || !token_is_word(tokens, word, "replace"))
		return false;

	statement->target = (TokenRange){name, at};
	check_target(statement);
	if (token_is_symbol(tokens, at, "("))
		statement->columns = read_names(statement, &at);
	statement->by_name = at < word;
	if (statement->by_name && statement->columns != NIL)
		refuse(statement, at, "either a list of columns or BY NAME, not both");
	read_replacement(statement, word + 1);
	return true;
}
