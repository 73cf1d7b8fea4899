/*
 * position.h
 *		Making errors point into the text that the user wrote.
 */
#ifndef BACKFILL_POSITION_H
#define BACKFILL_POSITION_H

/* Turns a byte offset in one text into one in another, or into -1 if it has no counterpart. */
typedef int (*OffsetMap)(const void *arg, int offset);

/* The position that the error being raised has in "sql", as a byte offset, or -1. */
extern int position_of_error(const char *sql);

/* Is the error being raised the grammar's "syntax error at or near"? */
extern bool position_error_is_from_grammar(void);

/*
 * For use in ereport() or an error context callback: show "source" with a caret at that byte
 * offset, as psql's LINE does. With -1, show no position at all.
 */
extern int errposition_in(const char *source, int offset);

#endif
