/*
 * log.h
 *		The log of changes to watched tables, backfill_catalog.source_change.
 */
#ifndef BACKFILL_LOG_H
#define BACKFILL_LOG_H

#include "reach/limits.h"

/* log_gather.c */

/* Log these positions when the transaction commits, unless the subtransaction is rolled back. */
extern void source_log_note(int64 source_id, int64 low, int64 high);

/* Append what has been noted of a source at once, so that this transaction can take it. */
extern void source_log_flush(int64 source_id);

/* What this transaction logs was written by a run of the asset that has this dataset. */
extern void source_log_set_writer(int64 dataset_id);

/* log_bounds.c. The positions that a partition's rows can have. The column may be NULL. */
extern Range source_bounds_of(Oid partition, const char *time_column);

/* trigger.c. Is it backfill_catalog.note_change(), which changes nothing of a user's? */
extern bool is_watch_trigger(Oid function);

#endif
