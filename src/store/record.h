/*
 * record.h
 *		Rows of our tables without SQL, for the few reads and writes that every run makes.
 */
#ifndef BACKFILL_RECORD_H
#define BACKFILL_RECORD_H

#include "access/genam.h"
#include "nodes/execnodes.h"

#include "split/piece.h"

typedef enum Table
{
	TABLE_BACKFILL,
	TABLE_RUN,
	TABLE_ASSET_RUN,
	TABLE_ATTEMPT,
	TABLE_TALLY,
	TABLE_COVERAGE,
	TABLE_CHANGE_SET,
	TABLE_SAVED_TABLE,
	TABLE_SAVED_CHUNK,
	TABLE_SOURCE,
	TABLE_SOURCE_CHANGE,
	TABLE_ASSET_CHANGE,
	TABLE_NEWS,
	TABLE_RENEWAL,
	TABLE_DATASET,
	TABLE_COUNT
} Table;

/* clang-format off */
/* A name stands for the column of that name in whichever table has one. */
#define FOR_EACH_COLUMN(X) \
	X(changed_by) X(high) X(low) X(relation) X(source_id) X(time_column) \
	X(asset) X(attempt) X(attempt_started_at) X(attempts) X(awaited_run) X(backfill_id) \
	X(cancelled) X(claim) X(counted) X(dataset_id) X(epoch) X(error) X(event_id) X(failed) \
	X(finished_at) X(interval_end) X(interval_start) X(not_before) X(outcome) X(pid) X(polling) \
	X(queued) X(rows_deleted) X(rows_inserted) X(rows_unchanged) X(rows_updated) X(run_id) \
	X(running) X(span_end) X(span_start) X(sqlstate) X(started_at) X(status) X(success) \
	X(tally_epoch) X(version) X(wal_bytes) X(closes) X(key_count) X(piece) \
	X(bytes) X(change_set_id) X(chunk) X(column_names) X(column_types) X(columns) X(encoding) \
	X(position) X(target) X(target_name) X(changed_at) X(origin) X(round) X(writes) \
	X(progressed_at)
/* clang-format on */

#define COLUMN_ENUM(name) COLUMN_##name,
typedef enum Column
{
	FOR_EACH_COLUMN(COLUMN_ENUM) COLUMN_COUNT
} Column;

/* An open table, and one row of it. Callers may read its fields, but only record.c sets them. */
typedef struct Record
{
	Table table;
	Relation relation;
	ItemPointerData location; /* of the row that was last read or written */
	TupleTableSlot *stored;   /* that row, as it was read */
	Datum *values;            /* and with the changes made since */
	bool *nulls;
	Bitmapset *changed; /* numbered as the executor numbers updated columns */
	Relation index;
	Snapshot snapshot;
	SysScanDesc scan;
	TupleTableSlot *scratch; /* for locking and writing; NULL until it is needed */
	EState *estate;          /* NULL until the first write */
} Record;

/* The record starts as a row of NULLs. Writing needs RowExclusiveLock, and an active snapshot. */
extern void record_open(Record *record, Table table, LOCKMODE lock);
extern void record_close(Record *record);

/* Returns false if there is no such table, or none by the time that it is locked. */
extern bool record_try_open(Record *record, Table table, LOCKMODE lock);

/* Start again with a row of NULLs. */
extern void record_clear(Record *record);

/* Take a row of this table that was read elsewhere. It cannot be updated. */
extern void record_load(Record *record, TupleTableSlot *row);

/*
 * Read the row at a remembered location, if one is still there. Since then VACUUM or a rewrite of
 * the table may have put another row in its place, so callers must check what they get.
 */
extern bool record_fetch(Record *record, ItemPointerData location);

extern ScanKeyData record_key(const Record *record, Column column, StrategyNumber strategy,
							  RegProcedure comparison, Datum value);
extern ScanKeyData record_id_key(const Record *record, Column column, int64 id);

/*
 * Scan in the order of the named index. With SnapshotSelf, which record_fetch uses too, a scan sees
 * the latest committed rows and this transaction's own at any isolation level, and takes no
 * predicate locks. But it may miss a row whose update commits during the scan.
 */
extern void record_scan(Record *record, const char *index, Snapshot snapshot, ScanKeyData *keys,
						int count);
extern bool record_next(Record *record, ScanDirection direction);

/* The same, but each index entry that it tries, dead or not, uses up one of "steps". */
extern bool record_next_within(Record *record, ScanDirection direction, int *steps);

/* Read a row of asset_run by its key. */
extern bool record_find_asset_run(Record *record, Snapshot snapshot, int64 backfill_id,
								  int64 run_id, const char *asset);

/* Of a row of "run". */
extern Slice record_slice(const Record *record);
extern Jsonb *record_piece(const Record *record);

extern bool record_is_null(const Record *record, Column column);
extern Datum record_get(const Record *record, Column column);
extern bool record_text_is(const Record *record, Column column, const char *text);
extern void record_set(Record *record, Column column, Datum value);
extern void record_set_null(Record *record, Column column);

/* For a bigint or a timestamptz. NULL counts as 0. */
extern int64 record_int64(const Record *record, Column column);
extern void record_add(Record *record, Column column, int64 amount);

/* FOR NO KEY UPDATE SKIP LOCKED. Also false if the row has changed since it was read. */
extern bool record_try_lock(Record *record);

/* Columns that have not been set get their defaults. */
extern void record_insert(Record *record);

/* These two run no trigger, default or constraint, and need no snapshot. The second never waits. */
extern void record_insert_plainly(Record *record);
extern bool record_try_delete(Record *record);

/* The caller has locked the row, or knows that nobody else changes it. */
extern void record_update(Record *record);

#endif
