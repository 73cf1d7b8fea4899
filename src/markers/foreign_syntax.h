/*
 * foreign_syntax.h
 *		Naming the cause when PostgreSQL refuses another dialect's syntax, or an odd space.
 */
#ifndef BACKFILL_FOREIGN_SYNTAX_H
#define BACKFILL_FOREIGN_SYNTAX_H

#include "markers/markers.h"

/*
 * For use in ereport() or an error context callback, once the error has its SQLSTATE, message and
 * position. "offset" is that position in text->sql. Rewords the error if the cause is of this kind.
 */
extern int foreign_syntax_explain(const MarkedText *text, int offset, bool is_from_grammar);

/* The first character in so many bytes that looks like white space but is not; or NULL. */
extern const char *odd_space_find(const char *text, int length);

/* For use in ereport(): name such a character, and say what to do. */
extern int errmsg_odd_space(const char *space);

/* If the text starts with a name in backticks, the length of that name; otherwise 0. */
extern int backticked_length(const char *text);

/* For use in ereport(), on such a text. */
extern int errmsg_backticks(const char *text);

#endif
