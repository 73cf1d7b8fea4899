/*
 * foreign_keys.h
 *		Finding the rows to delete that a foreign key would still refer to.
 */
#ifndef BACKFILL_FOREIGN_KEYS_H
#define BACKFILL_FOREIGN_KEYS_H

#include "undo/reversals.h"

typedef struct ForeignKey ForeignKey;

/* The foreign keys that refer to rows of this table, as a list of ForeignKey. */
extern List *foreign_keys_to(Oid relid);

/* The qualified name of the table that refers. */
extern const char *foreign_key_source(const ForeignKey *key);

/* As reversals_ask. "tables" are all the change set's Reversals, which may remove referrers. */
extern Tuplestorestate *foreign_key_find(const ForeignKey *key, const Reversals *reversals,
										 const List *tables);

#endif
