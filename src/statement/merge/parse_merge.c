/*
 * parse_merge.c
 *		Finding the parts of a MERGE.
 *
 * The stars, BY SOURCE and BY TARGET are first replaced with words that every version knows, and
 * PostgreSQL parses the result. After that the statement is known to be well formed, and a few
 * reserved words mark its parts.
 */
#include "postgres.h"

#include "statement/parse_forms.h"

/* The first of these words in the range that is outside brackets and CASE, or the range's end. */
static int
find_word(const Tokens *tokens, int first, int end, const char *words)
{
	int open_cases = 0;

	for (int i = first; i < end; i++)
	{
		if (open_cases == 0 && is_outer_word(tokens, i, words))
			return i;
		if (is_outer_word(tokens, i, "case"))
			open_cases++;
		else if (open_cases > 0 && is_outer_word(tokens, i, "end"))
			open_cases--;
	}
	return end;
}

static CmdType
action_command(const Tokens *tokens, int i)
{
	if (token_is_word(tokens, i, "insert"))
		return CMD_INSERT;
	if (token_is_word(tokens, i, "update"))
		return CMD_UPDATE;
	return token_is_word(tokens, i, "delete") ? CMD_DELETE : CMD_NOTHING;
}

/* UPDATE SET * or INSERT [OVERRIDING SYSTEM VALUE] *, and then perhaps EXCEPT (columns). */
static void
read_star(const Statement *statement, MergeClause *clause)
{
	const Tokens *tokens = statement->text->tokens;
	int at = clause->action.first + 1;
	bool has_set = token_is_word(tokens, at, "set");
	bool overrides = tokens_are_words(tokens, has_set ? ++at : at, OVERRIDING_WORDS);

	if (overrides && clause->command == CMD_UPDATE)
		ereport(ERROR,
				(errcode(ERRCODE_SYNTAX_ERROR),
				 errmsg("OVERRIDING SYSTEM VALUE is not possible in an UPDATE"),
				 errdetail("PostgreSQL updates an always-identity column only to its default."),
				 errhint("Write UPDATE SET *, which leaves the column as it is."),
				 statement_errposition(statement, at)));
	at += overrides ? 3 : 0;
	if (clause->command != (has_set ? CMD_UPDATE : CMD_INSERT) || !token_is_symbol(tokens, at, "*"))
		return;
	clause->star = true;
	clause->overrides = overrides;
	clause->star_token = at++;
	if (token_is_word(tokens, at, "except"))
	{
		at++;
		clause->excepted = parse_names(statement, &at);
	}
	if (at != clause->range.end)
		parse_refuse(statement, at,
					 clause->excepted == NIL ? "EXCEPT or the end of the WHEN clause"
											 : "the end of the WHEN clause");
}

static MergeClause *
read_clause(const Statement *statement, TokenRange range)
{
	const Tokens *tokens = statement->text->tokens;
	MergeClause *clause = palloc0(sizeof(MergeClause));
	int then = find_word(tokens, range.first, range.end, "then");
	int conjunction = find_word(tokens, range.first, then, "and");

	if (tokens_are_words(tokens, range.first, "when not matched by source"))
		clause->kind = CLAUSE_BY_SOURCE;
	else if (tokens_are_words(tokens, range.first, "when not"))
		clause->kind = CLAUSE_BY_TARGET;
	else
		clause->kind = CLAUSE_MATCHED;
	clause->range = range;
	clause->condition = (TokenRange){Min(conjunction + 1, then), then};
	clause->action = (TokenRange){Min(then + 1, range.end), range.end};
	clause->command = action_command(tokens, clause->action.first);
	read_star(statement, clause);
	return clause;
}

static void
add_standard_clause(SqlText *sql, const MergeClause *clause)
{
	const Tokens *tokens = sql->text->tokens;
	TokenRange rest = clause->range;

	if (clause->kind == CLAUSE_BY_SOURCE ||
		tokens_are_words(tokens, rest.first, "when not matched by target"))
	{
		sql_add(sql, clause->kind == CLAUSE_BY_SOURCE ? " WHEN MATCHED" : " WHEN NOT MATCHED");
		rest.first += 5;
	}
	if (!clause->star)
		sql_add_range(sql, " ", rest, "");
	else
		sql_add_range(sql, " ", (TokenRange){rest.first, clause->action.first + 1},
					  clause->command == CMD_INSERT ? " DEFAULT VALUES" : " SET x = DEFAULT");
}

static void
check_syntax(Statement *statement, int first_clause)
{
	SqlText *sql =
		sql_text_of_range(statement->text, (TokenRange){statement->range.first, first_clause});
	MergeStmt *merge;
	ListCell *cell;

	foreach (cell, statement->clauses)
		add_standard_clause(sql, lfirst(cell));
	sql_add_range(sql, " ", statement->returning, "");
	merge = (MergeStmt *) sql_text_parse(sql)->stmt;
	if (!IsA(merge, MergeStmt))
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR), errmsg("MERGE INTO is out of place here"),
						statement_errposition(statement, statement->with.end)));
	statement->relation = merge->relation;
	statement->relation->location = sql_text_origin(sql, merge->relation->location);
	statement->raw_source = merge->sourceRelation;
}

/* PostgreSQL never sees all the clauses together, so it cannot make these checks. */
static void
check_clauses(const Statement *statement)
{
	bool closed[CLAUSE_BY_SOURCE + 1] = {false};
	ListCell *cell;

	foreach (cell, statement->clauses)
	{
		const MergeClause *clause = lfirst(cell);

		if (closed[clause->kind])
			ereport(ERROR,
					(errcode(ERRCODE_SYNTAX_ERROR),
					 errmsg("unreachable WHEN clause specified after unconditional WHEN clause"),
					 statement_errposition(statement, clause->range.first)));
		if (clause->kind == CLAUSE_BY_SOURCE && clause->star)
			ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR),
							errmsg("UPDATE SET * is not possible in WHEN NOT MATCHED BY SOURCE"),
							errdetail("There is no source row to take the values from."),
							statement_errposition(statement, clause->action.first)));
		closed[clause->kind] = range_is_empty(clause->condition);
	}
}

void
parse_merge(Statement *statement, int verb)
{
	const Tokens *tokens = statement->text->tokens;
	int end = find_word(tokens, verb, statement->range.end, "returning");
	int first_clause = find_word(tokens, verb, end, "when");
	int using = find_word(tokens, verb, first_clause, "using");
	int on = first_clause;

	statement->kind = STATEMENT_MERGE;
	statement->returning = (TokenRange){end, statement->range.end};
	for (int first = first_clause, next = 0; first < end; first = next)
	{
		next = find_word(tokens, first + 1, end, "when");
		statement->clauses =
			lappend(statement->clauses, read_clause(statement, (TokenRange){first, next}));
	}
	check_syntax(statement, first_clause);
	check_clauses(statement);

	/* Any ON before the last belongs to a join in the source. */
	while (on > using && !is_outer_word(tokens, on, "on"))
		on--;
	statement->target = (TokenRange){verb + 2, using};
	statement->source = (TokenRange){using + 1, on};
	statement->condition = (TokenRange){on + 1, first_clause};
}
