/*
 * conflicts.h
 *		Finding and locking the rows to undo, and dealing with those that have changed since.
 */
#ifndef BACKFILL_CONFLICTS_H
#define BACKFILL_CONFLICTS_H

#include "undo/apply.h"

/* Each takes the list of a change set's Reversals, and raises BF023 for a conflict that remains. */

/* Leave only what can be done, each with the place of its row. */
extern void conflicts_resolve(const List *tables, const ConflictPolicy *policy);

/* Once the rows are written, and before foreign keys act. */
extern void conflicts_refuse_cascades(const List *tables, const ConflictPolicy *policy);

#endif
