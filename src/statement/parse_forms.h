/*
 * parse_forms.h
 *		The parsers of the two forms that go beyond PostgreSQL's grammar, for parse.c.
 */
#ifndef BACKFILL_PARSE_FORMS_H
#define BACKFILL_PARSE_FORMS_H

#include "statement/parse.h"

/* These fill in a statement whose text, range and WITH clause are set; "verb" follows that. */
extern void parse_merge(Statement *statement, int verb);

/* Returns false, and changes nothing, for an ordinary INSERT. */
extern bool parse_replace(Statement *statement, int verb);

#define OVERRIDING_WORDS "overriding system value"

/* Raise a syntax error at the token. "expected" completes the sentence "Expected ...". */
extern void parse_refuse(const Statement *statement, int token, const char *expected);

/* Read (a, b) at *at, and move past it. Returns the indexes of the names' tokens. */
extern List *parse_names(const Statement *statement, int *at);

/* Is the token one of the words, outside brackets, and not a column's name as in t.end? */
static inline bool
is_outer_word(const Tokens *tokens, int i, const char *words)
{
	return token_at(tokens, i)->depth == 0 && token_is_any_word(tokens, i, words) &&
		   !token_is_symbol(tokens, i - 1, ".");
}

#endif
