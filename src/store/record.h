/*
 * record.h
 *		Rows of our tables without SQL, for the few writes that every run makes.
 */
#ifndef BACKFILL_RECORD_H
#define BACKFILL_RECORD_H

#include "access/genam.h"
#include "utils/relcache.h"

typedef enum Table
{
	TABLE_BACKFILL,
	TABLE_RUN,
	TABLE_ASSET_RUN,
	TABLE_ATTEMPT,
	TABLE_TALLY,
	TABLE_COVERAGE,
	TABLE_COUNT
} Table;

typedef enum TableIndex
{
	INDEX_BACKFILL_BY_ID,
	INDEX_RUN_BY_START,
	INDEX_RUN_BY_ID,
	INDEX_RUN_PARKED,
	INDEX_ASSET_RUN,
	INDEX_COUNT
} TableIndex;

/* clang-format off */
/* A name stands for the column of that name in whichever table has one. */
#define FOR_EACH_COLUMN(X)                                                                         \
	X(asset)                                                                                       \
	X(attempt)                                                                                     \
	X(attempt_started_at) X(attempts) X(backfill_id) X(claim) X(counted) X(dataset_id) X(epoch)    \
		X(error) X(event_id) X(finished_at) X(interval_end) X(interval_start) X(not_before)        \
			X(outcome) X(pid) X(queued) X(rows_deleted) X(rows_inserted) X(rows_unchanged)         \
				X(rows_updated) X(run_id) X(running) X(span_end) X(span_start) X(sqlstate)         \
					X(started_at) X(status) X(success) X(tally_epoch) X(version) X(wal_bytes)      \
						X(polling) X(failed) X(cancelled)

/* clang-format on */
#define COLUMN_ENUM(name) COLUMN_##name,
typedef enum Column
{
	FOR_EACH_COLUMN(COLUMN_ENUM) COLUMN_COUNT
} Column;

#define MAX_RECORD_COLUMNS 64

/* An open table, and one row of it. */
typedef struct Record
{
	Table table;
	Relation relation;
	ItemPointerData location;
	TransactionId changer; /* who has updated or locked the row, if anybody */
	Datum values[MAX_RECORD_COLUMNS];
	bool nulls[MAX_RECORD_COLUMNS];
	Relation index;
	SysScanDesc scan;
} Record;

/* Look the tables up, once for each process. */
extern void access_init(void);

/* The record starts as a row of NULLs. The caller holds the backfill's lock, and a snapshot. */
extern void record_open(Record *record, Table table);
extern void record_close(Record *record);

/* Reads see the latest committed rows and this transaction's own, at any isolation level. */
extern bool record_fetch(Record *record, ItemPointerData location);
extern ScanKeyData record_key(const Record *record, Column column, StrategyNumber strategy,
							  RegProcedure comparison, Datum value);
extern void record_scan(Record *record, TableIndex index, ScanKeyData *keys, int count);
extern bool record_next(Record *record, ScanDirection direction);

/* Whether a transaction in progress is changing the row, or has locked it. Only a hint. */
extern bool record_is_contended(const Record *record);

extern bool record_is_null(const Record *record, Column column);
extern Datum record_get(const Record *record, Column column);
extern bool record_text_is(const Record *record, Column column, const char *text);
extern void record_set(Record *record, Column column, Datum value);
extern void record_set_null(Record *record, Column column);

/* Add to a bigint, where NULL counts as 0. */
extern void record_add(Record *record, Column column, int64 amount);

/* These fire no triggers, check no constraints and fill in no defaults. */
extern void record_insert(Record *record);

/* False if another transaction has changed the row or, without "wait", is changing it. */
extern bool record_update(Record *record, bool wait);

#endif
