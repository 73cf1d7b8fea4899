/*
 * log_table.c
 *		How writers, takers and readers share the tables source and source_change.
 *
 * A writer is any transaction that changes a watched table, so it gets here without SQL, privileges
 * or a check of the schema's version. It waits for nothing but a command that locks a whole table
 * of ours, such as VACUUM FULL.
 *
 * Steady writes touch the same range again and again, so a writer appends nothing if it can *rely*
 * on a row that covers its range. Whoever takes that row is about to read the watched table, and
 * must see the writer's changes. Hence the source's *reliance lock*:
 *
 *		writer: lock it in shared mode; find a row that nobody is deleting; commit, and so unlock
 *		taker:  delete the row; lock it exclusively; unlock
 *
 * If the writer looks before the deletion, it already has the lock, and the taker waits for its
 * commit. If it looks afterwards, it sees the deletion and appends. If the taker rolls back, the
 *row is back for the next one. A writer that cannot have the lock at once appends. So does one that
 *is being prepared, which might hold the lock for days.
 *
 * No scan here uses an MVCC snapshot, since those take part in the conflict detection of
 * SERIALIZABLE. With no predicate lock on the log, writing to it cannot make a transaction fail.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "stale/log_table.h"
#include "store/store.h"

#define LOG_INDEX "source_change_in_order"

/* How many rows a writer tries before it gives up finding one that covers its range. */
#define MOST_CANDIDATES 16

/* A source's rows are compacted beyond this many, and counted once for about so many appends. */
#define MOST_ROWS (4 * RANGE_SET_SIZE)
#define APPENDS_PER_COUNT 256

static LOCKTAG
reliance_tag(Oid log, int64 source_id)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, log, (uint32) source_id, (uint16) (source_id >> 32));
	return tag;
}

/* Returns false if the extension is gone. A writer's lock_timeout is not meant for our tables. */
static bool
open_for_writer(Record *record, Table table, LOCKMODE lock)
{
	int configured = LockTimeout;
	volatile bool exists = false;

	LockTimeout = 0;
	PG_TRY();
	{
		exists = record_try_open(record, table, lock);
	}
	PG_FINALLY();
	{
		LockTimeout = configured;
	}
	PG_END_TRY();
	return exists;
}

static void
scan_source(Record *record, const char *index, Snapshot snapshot, int64 source_id)
{
	ScanKeyData key = record_id_key(record, COLUMN_source_id, source_id);

	record_scan(record, index, snapshot, &key, 1);
}

/* Of a scan with SnapshotAny. */
static bool
next_visible(Record *record, Snapshot snapshot)
{
	while (record_next(record, ForwardScanDirection))
	{
		if (table_tuple_satisfies_snapshot(record->relation, record->scan->slot, snapshot))
			return true;
	}
	return false;
}

static bool
find_source(Record *source, int64 source_id)
{
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());
	bool is_found;

	scan_source(source, "source_pkey", SnapshotAny, source_id);
	is_found = next_visible(source, latest);
	UnregisterSnapshot(latest);
	return is_found;
}

LoggedSource
log_find_source(int64 source_id)
{
	LoggedSource found = {InvalidOid};
	Record source;
	Oid table;
	Oid index;

	if (!open_for_writer(&source, TABLE_SOURCE, AccessShareLock))
		return found;
	if (find_source(&source, source_id))
	{
		found.relation = DatumGetObjectId(record_get(&source, COLUMN_relation));
		if (!record_is_null(&source, COLUMN_time_column))
			found.time_column = *DatumGetName(record_get(&source, COLUMN_time_column));
	}

	/* Otherwise VACUUM FULL would wait for a long transaction, and other writers behind that. */
	table = RelationGetRelid(source.relation);
	index = RelationGetRelid(source.index);
	record_close(&source);
	UnlockRelationOid(index, AccessShareLock);
	UnlockRelationOid(table, AccessShareLock);
	return found;
}

/* A row that a run wrote does not count, since it is not news to every asset. */
static bool
is_covered(Record *log, int64 source_id, Range range)
{
	ScanKeyData keys[] = {record_id_key(log, COLUMN_source_id, source_id),
						  record_key(log, COLUMN_high, BTGreaterEqualStrategyNumber, F_INT8GE,
									 Int64GetDatum(range.high))};

	/* The scan sets xmin and xmax to whoever is still inserting or deleting the row it returns. */
	static SnapshotData dirty = {.snapshot_type = SNAPSHOT_DIRTY};

	record_scan(log, LOG_INDEX, &dirty, keys, lengthof(keys));
	for (int n = 0; n < MOST_CANDIDATES && record_next(log, ForwardScanDirection); n++)
	{
		if (!TransactionIdIsValid(dirty.xmin) && !TransactionIdIsValid(dirty.xmax) &&
			record_int64(log, COLUMN_low) <= range.low && record_is_null(log, COLUMN_changed_by))
			return true;
	}
	return false;
}

static void
insert(Record *log, int64 source_id, Range range, TimestampTz changed_at, int64 writer)
{
	record_clear(log);
	record_set(log, COLUMN_source_id, Int64GetDatum(source_id));
	record_set(log, COLUMN_low, Int64GetDatum(range.low));
	record_set(log, COLUMN_high, Int64GetDatum(range.high));
	record_set(log, COLUMN_changed_at, TimestampTzGetDatum(changed_at));
	if (writer != 0)
		record_set(log, COLUMN_changed_by, Int64GetDatum(writer));
	record_insert_plainly(log);
}

/* The next row that compaction may replace. */
static bool
next_of_users(Record *log)
{
	while (record_next(log, ForwardScanDirection))
	{
		if (record_is_null(log, COLUMN_changed_by))
			return true;
	}
	return false;
}

static bool
is_too_long(Record *log, int64 source_id)
{
	int rows = 0;

	scan_source(log, LOG_INDEX, SnapshotSelf, source_id);
	while (rows <= MOST_ROWS && next_of_users(log))
		rows++;
	return rows > MOST_ROWS;
}

/* Keep takers out until the transaction ends, as they keep each other out, if none is in. */
static bool
try_lock_source(int64 source_id)
{
	Record source;
	bool is_locked;

	if (!ConditionalLockRelationOid(store_relation("source"), RowShareLock))
		return false;
	record_open(&source, TABLE_SOURCE, RowShareLock);
	is_locked = find_source(&source, source_id) && record_try_lock(&source);
	record_close(&source);
	return is_locked;
}

/*
 * Replace the source's rows with fewer that cover them, which bounds the log where nobody takes it.
 * Writers that rely on an old row need no waiting for: the taker of the new one will do that.
 */
static void
compact(Record *log, int64 source_id)
{
	RangeSet set = range_set_make(CurrentMemoryContext);
	TimestampTz earliest = DT_NOEND;

	scan_source(log, LOG_INDEX, SnapshotSelf, source_id);
	while (next_of_users(log))
	{
		if (!record_try_delete(log))
			continue;
		range_set_add(&set, (Range){record_int64(log, COLUMN_low), record_int64(log, COLUMN_high)});
		earliest = Min(earliest, record_int64(log, COLUMN_changed_at));
	}
	range_set_settle(&set);
	for (int i = 0; i < set.count; i++)
		insert(log, source_id, set.ranges[i], earliest, 0);
}

void
log_append(int64 source_id, RangeSet *set, int64 writer, bool is_preparing)
{
	int appended = 0;
	bool may_rely;
	LOCKTAG tag;
	Record log;

	if (!open_for_writer(&log, TABLE_SOURCE_CHANGE, RowExclusiveLock))
		return;
	tag = reliance_tag(RelationGetRelid(log.relation), source_id);
	may_rely = !is_preparing && LockAcquire(&tag, ShareLock, false, true) != LOCKACQUIRE_NOT_AVAIL;

	range_set_settle(set);
	for (int i = 0; i < set->count; i++)
	{
		if (may_rely && is_covered(&log, source_id, set->ranges[i]))
			continue;
		insert(&log, source_id, set->ranges[i], GetCurrentTimestamp(), writer);
		appended++;
	}
	if (may_rely && appended == set->count)
		LockRelease(&tag, ShareLock, false);

	/* By chance rather than by a counter, which a session that writes only once would never fill.
	 */
	if (appended > 0 && !is_preparing &&
		pg_prng_uint32(&pg_global_prng_state) % APPENDS_PER_COUNT < (uint32) appended &&
		is_too_long(&log, source_id) && try_lock_source(source_id))
		compact(&log, source_id);
	record_close(&log);
}

void
log_await_writers(int64 source_id)
{
	LOCKTAG tag = reliance_tag(store_relation("source_change"), source_id);

	(void) LockAcquire(&tag, ExclusiveLock, false, false);
	LockRelease(&tag, ExclusiveLock, false);
}

void
log_read(int64 source_id, void (*visit)(void *arg, const Record *row), void *arg)
{
	Record log;

	record_open(&log, TABLE_SOURCE_CHANGE, AccessShareLock);
	scan_source(&log, LOG_INDEX, SnapshotAny, source_id);
	while (next_visible(&log, GetActiveSnapshot()))
		visit(arg, &log);
	record_close(&log);
}
