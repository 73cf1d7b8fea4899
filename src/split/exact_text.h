/*
 * exact_text.h
 *		Keys and values as text that is read back as the same value, in any session.
 */
#ifndef BACKFILL_EXACT_TEXT_H
#define BACKFILL_EXACT_TEXT_H

#include "catalog/pg_type.h"

#include "split/piece.h"

extern Oid split_column_type(const SplitColumn *column);

static inline bool
type_is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

/* The two functions after these go between them. An error needs no exact_text_end. */
extern int exact_text_begin(void);
extern void exact_text_end(int level);

extern char *exact_text_write(Datum value, Oid type);

/* NULL gives null. It takes no snapshot of the transaction's. */
extern NullableDatum exact_text_read(const char *text, Oid type);

#endif
