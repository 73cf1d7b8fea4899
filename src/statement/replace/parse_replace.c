/*
 * parse_replace.c
 *		Finding the parts of INSERT ... REPLACE.
 *
 *		INSERT INTO [TABLE] name [[AS] alias] [(columns) | BY NAME] [OVERRIDING SYSTEM VALUE]
 *			REPLACE {USING (keys) | WHERE predicate | ON condition} query
 *
 * After ON, a query in parentheses may have an alias.
 */
#include "postgres.h"

#include "common/keywords.h"

#include "statement/fragments.h"
#include "statement/parse_forms.h"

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
			(starts_query(tokens, i) || starts_bracketed_query(tokens, i, end) ||
			 tokens_are_words(tokens, i, OVERRIDING_WORDS)))
			return i;
	}
	return end;
}

static void
check_target(Statement *statement)
{
	SqlText *sql = sql_text_create(statement->text);

	sql_add_range(sql, "", statement->with, " ");
	sql_add_insert_into(sql, statement);
	sql_add(sql, " DEFAULT VALUES");
	statement->relation = ((InsertStmt *) sql_text_parse(sql)->stmt)->relation;
	statement->relation->location = sql_text_origin(sql, statement->relation->location);
}

/*
 * Parse it twice. Without parentheses, a syntax error names the user's token and not our bracket.
 * With them, a trailing ORDER BY or the like is refused.
 */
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
		parse_refuse(statement, statement->source.first, "the query that gives the new rows");
}

/* Where OVERRIDING SYSTEM VALUE ends, if it is at this token; otherwise the same token. */
static int
skip_overriding(const Tokens *tokens, int at, bool *overrides)
{
	if (!tokens_are_words(tokens, at, OVERRIDING_WORDS))
		return at;
	*overrides = true;
	return at + 3;
}

static bool
may_be_bare_alias(const Tokens *tokens, int i)
{
	int keyword = token_at(tokens, i)->keyword;

	return token_is_name(tokens, i) && keyword != RESERVED_KEYWORD &&
		   keyword != TYPE_FUNC_NAME_KEYWORD;
}

/*
 * Note the alias of REPLACE ON's query, and return where the query ends. In ON c SELECT * FROM
 * (...) AS x, the alias is within the query.
 */
static int
read_source_alias(Statement *statement, int condition)
{
	const Tokens *tokens = statement->text->tokens;
	int end = statement->range.end;
	int name =
		(token_is_symbol(tokens, end - 1, ")") ? token_at(tokens, end - 1)->partner : end) - 1;
	int query_end = token_is_word(tokens, name - 1, "as") ? name - 1 : name;
	bool overrides;

	if (name <= condition || !may_be_bare_alias(tokens, name) ||
		!token_is_symbol(tokens, query_end - 1, ")") ||
		token_at(tokens, query_end - 1)->partner !=
			skip_overriding(tokens, predicate_end(tokens, condition, query_end), &overrides))
		return end;
	statement->source_alias = (TokenRange){name, end};
	if (++name < end)
		parse_names(statement, &name);
	return query_end;
}

/*
 * No query was found, so all the rest would pass for the condition. If that has a query in
 * parentheses right after a value, the fault is in what follows it.
 */
static void
refuse_words_after_query(const Statement *statement)
{
	const Tokens *tokens = statement->text->tokens;

	for (int i = statement->condition.first + 1; i < statement->condition.end; i++)
	{
		const Token *before = token_at(tokens, i - 1);
		int after = token_at(tokens, i)->partner + 1;

		if (token_at(tokens, i)->depth == 0 && after > i &&
			starts_bracketed_query(tokens, i, after) && before->keyword < 0 &&
			(before->kind != TOKEN_SYMBOL || token_is_symbol(tokens, i - 1, ")")))
			parse_refuse(statement, after,
						 statement->kind == STATEMENT_REPLACE_ON
							 ? "nothing after the query but its alias"
							 : "nothing after the query, which has an alias only in REPLACE ON");
	}
}

/* What follows the word REPLACE. */
static void
read_replacement(Statement *statement, int at)
{
	const Tokens *tokens = statement->text->tokens;
	int end = statement->range.end;

	if (token_is_word(tokens, at, "using"))
	{
		at++;
		statement->kind = STATEMENT_REPLACE_USING;
		statement->keys = parse_names(statement, &at);
	}
	else if (token_is_any_word(tokens, at, "where on"))
	{
		statement->kind =
			token_is_word(tokens, at, "on") ? STATEMENT_REPLACE_ON : STATEMENT_REPLACE_WHERE;
		if (statement->kind == STATEMENT_REPLACE_ON)
			end = read_source_alias(statement, at + 1);
		statement->condition = (TokenRange){at + 1, predicate_end(tokens, at + 1, end)};
		at = statement->condition.end;
		if (range_is_empty(statement->condition))
			parse_refuse(statement, at, "a condition");
		if (at == end)
			refuse_words_after_query(statement);
		check_predicate(statement);
	}
	else
		parse_refuse(statement, at, "USING, WHERE or ON");
	statement->source = (TokenRange){skip_overriding(tokens, at, &statement->overrides), end};
	check_query(statement);
}

static int
target_end(const Tokens *tokens, int at, bool *has_bare_alias)
{
	while (token_is_symbol(tokens, at + 1, ".") && token_is_name(tokens, at + 2))
		at += 2;
	if (token_is_word(tokens, at + 1, "as") && token_is_name(tokens, at + 2))
		return at + 3;
	*has_bare_alias = may_be_bare_alias(tokens, at + 1) &&
					  !token_is_any_word(tokens, at + 1, "by overriding replace values");
	return *has_bare_alias ? at + 2 : at + 1;
}

bool
parse_replace(Statement *statement, int verb)
{
	const Tokens *tokens = statement->text->tokens;
	int name = verb + (token_is_word(tokens, verb + 2, "table") ? 3 : 2);
	bool has_bare_alias = false;
	bool overrides = false;
	int at = target_end(tokens, name, &has_bare_alias);
	int word = at;
	bool by_name;

	if (token_is_symbol(tokens, word, "(") && token_at(tokens, word)->partner > word)
		word = token_at(tokens, word)->partner + 1;
	word = skip_overriding(tokens, word, &overrides);
	by_name = tokens_are_words(tokens, word, "by name");
	if (by_name)
		word = skip_overriding(tokens, word + 2, &overrides);
	if (word >= statement->range.end || !token_is_word(tokens, word, "replace"))
		return false;

	statement->target = (TokenRange){name, at};
	statement->has_bare_alias = has_bare_alias;
	statement->overrides = overrides;
	statement->by_name = by_name;
	check_target(statement);
	if (token_is_symbol(tokens, at, "("))
		statement->columns = parse_names(statement, &at);
	if (by_name && statement->columns != NIL)
		parse_refuse(statement, at, "either a list of columns or BY NAME, not both");
	read_replacement(statement, word + 1);
	return true;
}
