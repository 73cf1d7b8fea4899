/*
 * foreign_keys.h
 *		Finding the rows that cannot be undone because of those that refer to them.
 */
#ifndef BACKFILL_FOREIGN_KEYS_H
#define BACKFILL_FOREIGN_KEYS_H

#include "undo/reversals.h"

typedef struct ForeignKey ForeignKey;

/* The foreign keys that refer to rows of this table, as a list of ForeignKey. */
extern List *foreign_keys_to(Oid relid);

/* The qualified name of the table that refers. */
extern const char *foreign_key_source(const ForeignKey *key);

/*
 * As reversals_ask, or NULL if the key cannot be concerned. "tables" are all the change set's
 * Reversals. Until those are written, the rows that they will remove do not count as referring.
 */
extern Tuplestorestate *foreign_key_find(const ForeignKey *key, const Reversals *reversals,
										 const List *tables, bool are_written);

#endif
