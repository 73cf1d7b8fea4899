/*
 * snapshot.h
 *		Finding the tables that were reloaded after a snapshot was taken, and so look empty to it.
 *
 * All but snapshot_push are about the active snapshot, and take the mark that came with it.
 */
#ifndef BACKFILL_SNAPSHOT_H
#define BACKFILL_SNAPSHOT_H

#include "nodes/pg_list.h"

/* How many relation invalidations had arrived when a snapshot was taken, or fewer. */
typedef uint64 SnapshotMark;

/* Push the snapshot for a new statement, which sees all that the transaction has done so far. */
extern SnapshotMark snapshot_push(void);

/* If not, no table that we have locked can have been reloaded. */
extern bool snapshot_may_be_stale(SnapshotMark mark);

/* The first of these tables, which must be locked, that has been reloaded; or InvalidOid. */
extern Oid snapshot_find_reloaded(SnapshotMark mark, const List *relids);

/* Raise the serialization failure for such a table. */
extern void snapshot_refuse(Oid relid);

/* Raise it for any reloaded table that our locks show may have been read with the snapshot. */
extern void snapshot_check_locked_tables(SnapshotMark mark);

#endif
