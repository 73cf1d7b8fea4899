/*
 * netting.h
 *		Reducing all that was written to a table to the difference that it made.
 */
#ifndef BACKFILL_NETTING_H
#define BACKFILL_NETTING_H

#include "undo/changes.h"
#include "undo/row_match.h"

/* What is known about the writes. The less is true, the less needs to be sorted. */
typedef struct WriteHistory
{
	bool may_rewrite;   /* a statement may have changed a row that an earlier one wrote */
	bool has_other_key; /* some update changed its row's key, or the row had none */
} WriteHistory;

/* The key may be NULL. New stores take the place of old ones, in the current memory context. */
extern void net_changes(TableChanges *changes, const RowKey *key, WriteHistory history);

#endif
