/*
 * batch_condition.c
 *		Confining SQL to the run's batch, where the user has left that to us.
 *
 * This is done once, to the text that is stored, so backfill_statements shows what is run.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "statement/batch_condition.h"
#include "statement/parse_forms.h"
#include "statement/target.h"

/* A DO block or a function that the SQL defines can get at the keys only by backfill_param. */
static bool
has_key_marker(const MarkedText *text)
{
	for (int i = 0; i < text->use_count; i++)
	{
		if (markers_get(text->set, text->uses[i].number)->field != FIELD_NONE)
			return true;
	}
	for (int i = 0; i < text->tokens->count; i++)
	{
		const Token *token = token_at(text->tokens, i);

		if (token->kind == TOKEN_STRING && strstr(token->value, "key_start") != NULL &&
			(token_is_word(text->tokens, i - 2, PARAM_FUNCTION) ||
			 strstr(token->value, PARAM_FUNCTION) != NULL))
			return true;
	}
	return false;
}

static bool
only_reads(const WithClause *with)
{
	ListCell *cell;

	foreach (cell, with != NULL ? with->ctes : NIL)
	{
		if (!IsA(lfirst_node(CommonTableExpr, cell)->ctequery, SelectStmt))
			return false;
	}
	return true;
}

/* The target of a lone UPDATE or DELETE, or NULL. */
static const RangeVar *
lone_target(const List *statements)
{
	const Statement *statement = linitial(statements);
	const Node *raw = statement->kind == STATEMENT_PLAIN ? statement->raw->stmt : NULL;

	if (list_length(statements) > 1 || raw == NULL)
		return NULL;
	if ((IsA(raw, UpdateStmt) && only_reads(((const UpdateStmt *) raw)->withClause)) ||
		(IsA(raw, DeleteStmt) && only_reads(((const DeleteStmt *) raw)->withClause)))
		return target_of_command(raw);
	return NULL;
}

/* The first such word in [first, end) that is outside brackets, or else "end". */
static int
find_clause(const Tokens *tokens, int first, int end, const char *word)
{
	while (first < end && !is_outer_word(tokens, first, word))
		first++;
	return first;
}

/* Text is put in at the ends of tokens, where it cannot fall into a comment. */
static char *
with_condition(const char *sql, const char *alias)
{
	const Tokens *tokens = tokens_scan(sql);
	int first = 0;
	int end;
	int where;
	int from;
	int to;

	while (token_is_symbol(tokens, first, ";"))
		first++;
	end = find_clause(tokens, first, tokens_statement_end(tokens, first), "returning");
	where = find_clause(tokens, first, end, "where");
	to = token_at(tokens, end - 1)->end;
	if (where == end)
		return psprintf("%.*s WHERE :in_batch(%s)%s", to, sql, alias, sql + to);
	from = token_at(tokens, where + 1)->start;
	return psprintf("%.*s(%.*s) AND :in_batch(%s)%s", from, sql, to - from, sql + from, alias,
					sql + to);
}

const char *
batch_condition_add(const ScriptSource *source)
{
	MarkerSet *set = markers_create(source->params, source->splitting);
	const MarkedText *text = markers_replace(set, source->sql, MARKER_SCOPE_RUN);
	const RangeVar *target = lone_target(statements_parse(text));
	const char *table = markers_splitting(set)->table;

	/* A time marker is the likelier mistake, and this refuses it. */
	markers_bind(set, &(RunValues){0});
	if (has_key_marker(text))
		return source->sql;
	if (target == NULL || table_find(target) != table_of_splitting(markers_splitting(set)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the SQL has no key marker, so every batch would do the same work"),
				errdetail("The condition is added only to a lone UPDATE or DELETE of %s.", table),
				errhint("Pick each batch's rows with WHERE :in_batch, or with :in_batch(alias)."));
	return with_condition(
		source->sql,
		quote_identifier(target->alias != NULL ? target->alias->aliasname : target->relname));
}
