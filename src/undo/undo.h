/*
 * undo.h
 *		One run of an undo.
 */
#ifndef BACKFILL_UNDO_H
#define BACKFILL_UNDO_H

#include "markers/values.h"

/* In place of script_execute, before the transaction has taken a snapshot. */
extern RowCounts undo_execute(int64 run_id);

/* Take out of an attempt's error whatever could quote a saved row. */
extern void undo_withhold_values(ErrorData *error);

/* The tables that undoing this backfill would write, as script_targets names them. */
extern List *undo_targets(int64 original);

#endif
