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
 * commit. If it looks afterwards, it sees the deletion and appends. If the taker rolls back,
 * the row is back for the next one. A writer that cannot have the lock at once appends. So does one
 * that is being prepared, which might hold the lock for days.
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

/* A source's rows are compacted beyond this many, and counted once for about so many appends. */
#define MOST_ROWS (4 * RANGE_SET_SIZE)
#define APPENDS_PER_COUNT 1024

/* Compacting leaves at most so many rows that say which asset's run wrote them. */
#define MOST_ROWS_OF_RUNS (2 * RANGE_SET_SIZE)

/*
 * How many index entries a writer tries, to find a row to rely on and to compact. Without a limit,
 * commits would get ever slower while an old snapshot keeps deleted rows from being removed.
 */
#define STEPS_TO_RELY 16
#define STEPS_TO_COMPACT (4 * MOST_ROWS)

/* The rows of one writer that are being compacted. */
typedef struct Share
{
	int64 writer;
	TimestampTz earliest;
	RangeSet set;
} Share;

static LOCKTAG
reliance_tag(Oid log, int64 source_id)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, log, (uint32) source_id, (uint16) (source_id >> 32));
	return tag;
}

/* A writer's lock_timeout is not meant for our tables. An abort also ends this. */
static int
suspend_lock_timeout(void)
{
	int level = NewGUCNestLevel();

	if (LockTimeout != 0)
		settings_pin("lock_timeout", "0");
	return level;
}

static void
scan_source(Record *record, const char *index, Snapshot snapshot, int64 source_id)
{
	ScanKeyData key = record_id_key(record, COLUMN_source_id, source_id);

	record_scan(record, index, snapshot, &key, 1);
}

/* The next row of the scan that this snapshot sees too. */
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

static LoggedSource
read_source(int64 source_id)
{
	LoggedSource found = {InvalidOid};
	Record source;
	Oid table;
	Oid index;

	if (!record_try_open(&source, TABLE_SOURCE, AccessShareLock))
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

LoggedSource
log_find_source(int64 source_id)
{
	int level = suspend_lock_timeout();
	LoggedSource found = read_source(source_id);

	AtEOXact_GUC(true, level);
	return found;
}

/* The next row that no run wrote. Those that one did are not news to every asset. */
static bool
next_of_users(Record *log, ScanDirection direction, int *steps)
{
	while (record_next_within(log, direction, steps))
	{
		if (record_is_null(log, COLUMN_changed_by))
			return true;
	}
	return false;
}

/* Is there one to rely on among the rows that end where the range does, or else after it? */
static bool
find_cover(Record *log, int64 source_id, Range range, bool ends_later)
{
	/* The scan sets xmin and xmax to whoever is still inserting or deleting the row it returns. */
	static SnapshotData dirty = {.snapshot_type = SNAPSHOT_DIRTY};
	ScanKeyData keys[] = {
		record_id_key(log, COLUMN_source_id, source_id),
		record_key(log, COLUMN_high, ends_later ? BTGreaterStrategyNumber : BTEqualStrategyNumber,
				   ends_later ? F_INT8GT : F_INT8EQ, Int64GetDatum(range.high)),
		record_key(log, COLUMN_low, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(range.low))};
	int steps = STEPS_TO_RELY;

	/*
	 * Going backward, the latest of equal rows tends to come before those that were taken. Going
	 * forward, the index is not asked about "low": it could pass any number of entries in one step.
	 */
	record_scan(log, LOG_INDEX, &dirty, keys, ends_later ? 2 : 3);
	while (next_of_users(log, ends_later ? ForwardScanDirection : BackwardScanDirection, &steps))
	{
		if (!TransactionIdIsValid(dirty.xmin) && !TransactionIdIsValid(dirty.xmax) &&
			record_int64(log, COLUMN_low) <= range.low)
			return true;
	}
	return false;
}

static bool
is_covered(Record *log, int64 source_id, Range range)
{
	return find_cover(log, source_id, range, false) || find_cover(log, source_id, range, true);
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

static void
insert_set(Record *log, int64 source_id, RangeSet *set, TimestampTz changed_at, int64 writer)
{
	range_set_settle(set);
	for (int i = 0; i < set->count; i++)
		insert(log, source_id, set->ranges[i], changed_at, writer);
}

static bool
is_too_long(Record *log, int64 source_id)
{
	int steps = STEPS_TO_COMPACT;
	int rows = 0;

	scan_source(log, LOG_INDEX, SnapshotSelf, source_id);
	while (rows <= MOST_ROWS && record_next_within(log, BackwardScanDirection, &steps))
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

static Share *
share_of(List **shares, int64 writer)
{
	Share *share;
	ListCell *cell;

	foreach (cell, *shares)
	{
		if (((Share *) lfirst(cell))->writer == writer)
			return lfirst(cell);
	}
	share = palloc(sizeof(Share));
	*share = (Share){writer, DT_NOEND, range_set_make(CurrentMemoryContext)};
	*shares = lappend(*shares, share);
	return share;
}

/* Delete the source's rows, and return them as a list of Share. */
static List *
delete_into_shares(Record *log, int64 source_id)
{
	List *shares = NIL;
	int steps = STEPS_TO_COMPACT;
	ListCell *cell;

	scan_source(log, LOG_INDEX, SnapshotSelf, source_id);
	while (record_next_within(log, BackwardScanDirection, &steps))
	{
		bool is_of_run = !record_is_null(log, COLUMN_changed_by);
		Share *share;

		if (!record_try_delete(log))
			continue;
		share = share_of(&shares, is_of_run ? record_int64(log, COLUMN_changed_by) : 0);
		range_set_add(&share->set,
					  (Range){record_int64(log, COLUMN_low), record_int64(log, COLUMN_high)});
		share->earliest = Min(share->earliest, record_int64(log, COLUMN_changed_at));
	}
	foreach (cell, shares)
		range_set_settle(&((Share *) lfirst(cell))->set);
	return shares;
}

static int
compare_sizes(const ListCell *a, const ListCell *b)
{
	return ((const Share *) lfirst(a))->set.count - ((const Share *) lfirst(b))->set.count;
}

/*
 * Replace the source's rows with fewer that cover them, which bounds the log where nobody takes it.
 * Writers that rely on an old row need no waiting for: the taker of the new one will do that.
 *
 * If runs have written too many, the largest shares count as users' writes. That can only make more
 * stale, and hardly concerns a pipeline that watches the table, whose workers keep the log short.
 */
static void
compact(Record *log, int64 source_id)
{
	List *shares = delete_into_shares(log, source_id);
	Share *users = share_of(&shares, 0);
	int room = MOST_ROWS_OF_RUNS;
	ListCell *cell;

	shares = list_delete_ptr(shares, users);
	list_sort(shares, compare_sizes);
	foreach (cell, shares)
	{
		Share *share = lfirst(cell);

		room -= share->set.count;
		if (room >= 0)
			insert_set(log, source_id, &share->set, share->earliest, share->writer);
		else
		{
			range_set_absorb(&users->set, &share->set);
			users->earliest = Min(users->earliest, share->earliest);
		}
	}
	insert_set(log, source_id, &users->set, users->earliest, 0);
}

static void
append(Record *log, int64 source_id, RangeSet *set, int64 writer, bool is_preparing)
{
	LOCKTAG tag = reliance_tag(RelationGetRelid(log->relation), source_id);
	bool may_rely =
		!is_preparing && LockAcquire(&tag, ShareLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
	int appended = 0;

	range_set_settle(set);
	for (int i = 0; i < set->count; i++)
	{
		if (may_rely && is_covered(log, source_id, set->ranges[i]))
			continue;
		insert(log, source_id, set->ranges[i], GetCurrentTimestamp(), writer);
		appended++;
	}
	if (may_rely && appended == set->count)
		LockRelease(&tag, ShareLock, false);

	/* By chance, since a session that writes only once would never fill a counter. */
	if (appended > 0 && !is_preparing &&
		pg_prng_uint32(&pg_global_prng_state) % APPENDS_PER_COUNT < (uint32) appended &&
		is_too_long(log, source_id) && try_lock_source(source_id))
		compact(log, source_id);
}

void
log_append(int64 source_id, RangeSet *set, int64 writer, bool is_preparing)
{
	int level = suspend_lock_timeout();
	Record log;

	/* This transaction may have dropped the extension. */
	if (record_try_open(&log, TABLE_SOURCE_CHANGE, RowExclusiveLock))
	{
		append(&log, source_id, set, writer, is_preparing);
		record_close(&log);
	}
	AtEOXact_GUC(true, level);
}

void
log_insert(int64 source_id, RangeSet *set, int64 writer)
{
	Record log;

	record_open(&log, TABLE_SOURCE_CHANGE, RowExclusiveLock);
	insert_set(&log, source_id, set, GetCurrentTimestamp(), writer);
	record_close(&log);
}

void
log_read(int64 source_id, LogVisitor visit, void *arg)
{
	Record log;

	record_open(&log, TABLE_SOURCE_CHANGE, AccessShareLock);
	scan_source(&log, LOG_INDEX, SnapshotAny, source_id);
	while (next_visible(&log, GetActiveSnapshot()))
		visit(arg, &log);
	record_close(&log);
}

void
log_take(int64 source_id, LogVisitor visit, void *arg)
{
	bool took_any = false;
	LOCKTAG tag;
	Record log;

	record_open(&log, TABLE_SOURCE_CHANGE, RowExclusiveLock);
	tag = reliance_tag(RelationGetRelid(log.relation), source_id);
	scan_source(&log, LOG_INDEX, SnapshotSelf, source_id);
	while (next_visible(&log, GetActiveSnapshot()))
	{
		if (!record_try_delete(&log))
			continue;
		visit(arg, &log);
		took_any = true;
	}
	record_close(&log);
	if (!took_any)
		return;
	(void) LockAcquire(&tag, ExclusiveLock, false, false);
	LockRelease(&tag, ExclusiveLock, false);
}
