/*
 * snapshot.h
 *		Finding the tables that were reloaded after a snapshot was taken, and so look empty to it.
 */
#ifndef BACKFILL_SNAPSHOT_H
#define BACKFILL_SNAPSHOT_H

#include "nodes/pg_list.h"

/* How many relation invalidations had arrived when a snapshot was taken, or fewer. */
typedef uint64 SnapshotMark;

/* Push the snapshot for a new statement, which sees all that the transaction has done so far. */
extern SnapshotMark snapshot_push(void);

/* A table of these plans that was reloaded after the active snapshot, whose mark this is. */
extern Oid snapshot_find_reloaded(SnapshotMark mark, const List *plans);

/* Raise the serialization failure for such a table. */
extern void snapshot_refuse(Oid relid);

/* Do the work, and then raise it if any query within read a table with too old a snapshot. */
extern void snapshot_watch(void (*work)(void *), void *arg);

/* Within that work: raise it now, if there has been such a query. */
extern void snapshot_check_reads(void);

/* Within that work: a locked table was read with the active snapshot, but not by the executor. */
extern void snapshot_note_read(Oid relid);

/* Within that work: the OIDs of the tables that its queries have written so far, at any depth. */
extern const List *snapshot_written_tables(void);

/* Partitioned tables do not count: a lock on one keeps its partitions from being dropped. */
extern bool plans_read_inheritance_parent(const List *plans);

#endif
