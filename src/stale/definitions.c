/*
 * definitions.c
 *		Whether two definitions of an asset are the same but for their layout.
 *
 * They are compared token by token once markers have been replaced, so that a marker's spelling
 * does not count, and its value does.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "markers/markers.h"
#include "stale/definitions.h"
#include "subtransaction.h"

/* SQL, and the markers that its $n stand for. The body of a DO block has none. */
typedef struct Side
{
	const Tokens *tokens;
	const MarkerSet *markers;
} Side;

typedef struct Comparison
{
	const ScriptSource *sources[2];
	bool are_same;
} Comparison;

static bool
texts_are_same(const char *a, const char *b)
{
	return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

static bool
markers_are_same(const Marker *a, const Marker *b)
{
	return a != NULL && b != NULL && strcmp(a->name, b->name) == 0 && a->builtin == b->builtin &&
		   a->type == b->type && texts_are_same(a->text, b->text);
}

/* PL/pgSQL has the tokens of SQL. In another language, such as Python, layout may matter. */
static bool
is_plpgsql_block(const Tokens *tokens, int i)
{
	if (tokens_are_words(tokens, i - 3, "do language"))
		return strcmp(token_at(tokens, i - 1)->value, "plpgsql") == 0;
	return token_is_word(tokens, i - 1, "do") &&
		   (!token_is_word(tokens, i + 1, "language") ||
			strcmp(token_at(tokens, i + 2)->value, "plpgsql") == 0);
}

static bool sides_are_same(Side a, Side b);

static bool
tokens_are_same(Side a, Side b, int i)
{
	const Token *first = token_at(a.tokens, i);
	const Token *second = token_at(b.tokens, i);

	if (first->kind != second->kind)
		return false;
	if (first->kind == TOKEN_PARAM && a.markers != NULL &&
		markers_get(a.markers, first->number) != NULL)
		return markers_are_same(markers_get(a.markers, first->number),
								markers_get(b.markers, second->number));
	if (first->kind == TOKEN_STRING && is_plpgsql_block(a.tokens, i) &&
		strcmp(first->value, second->value) != 0)
		return sides_are_same((Side){tokens_scan(first->value)},
							  (Side){tokens_scan(second->value)});

	/* The scanner leaves the escapes of U&'...' and U&"..." to the parser. */
	if ((first->kind == TOKEN_STRING || first->kind == TOKEN_QUOTED_NAME) &&
		(pg_strncasecmp(a.tokens->text + first->start, "u&", 2) == 0) !=
			(pg_strncasecmp(b.tokens->text + second->start, "u&", 2) == 0))
		return false;
	return strcmp(first->value, second->value) == 0;
}

static int
count_without_last_semicolons(const Tokens *tokens)
{
	int count = tokens->count;

	while (token_is_symbol(tokens, count - 1, ";"))
		count--;
	return count;
}

static bool
sides_are_same(Side a, Side b)
{
	int count = count_without_last_semicolons(a.tokens);

	check_stack_depth();
	if (count != count_without_last_semicolons(b.tokens))
		return false;
	for (int i = 0; i < count; i++)
	{
		if (!tokens_are_same(a, b, i))
			return false;
	}
	return true;
}

static Side
side_of(const ScriptSource *source)
{
	MarkerSet *markers = markers_create(source->params, NULL);

	return (Side){markers_replace(markers, source->sql, MARKER_SCOPE_RUN)->tokens, markers};
}

static void
compare(void *arg)
{
	Comparison *comparison = arg;

	comparison->are_same =
		sides_are_same(side_of(comparison->sources[0]), side_of(comparison->sources[1]));
}

bool
definitions_differ(const ScriptSource *a, const ScriptSource *b)
{
	Comparison comparison = {{a, b}};

	(void) subtransaction_try(compare, &comparison, SUBTRANSACTION_KEEP);
	return !comparison.are_same;
}
