/*
 * snapshot.c
 *		Finding the tables that were reloaded after a snapshot was taken, and so look empty to it.
 *
 * TRUNCATE, REFRESH MATERIALIZED VIEW and the forms of ALTER TABLE that rewrite a table are not
 * MVCC-safe: they discard the rows that older snapshots should see. Putting a newly filled table in
 * the place of another has the same effect. A run that read such a table would take its interval
 * for empty, and delete the target's rows.
 *
 * A lock that is taken before the snapshot prevents that, but is not always to be had: which
 * partitions a step needs depends on the rows that an earlier one has read, and REPEATABLE READ
 * has one snapshot for all statements. So we also look afterwards. pg_class is versioned like any
 * table, and a table has been reloaded if the snapshot sees another row for it than the caches do.
 *
 * Looking is seldom needed. A transaction sends its invalidations after it has become visible and
 * before it releases its locks. So if the snapshot misses a reload of a table that we have locked,
 * an invalidation has arrived since the snapshot was taken.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "statement/invalidations.h"
#include "statement/snapshot.h"

/*
 * The mark of the last snapshot of ours that was its transaction's first. Where other code took the
 * first, as before a dry run, this is older than it need be, which only makes us look more often.
 */
static SnapshotMark first_mark = 0;

SnapshotMark
snapshot_push(void)
{
	SnapshotMark mark;

	CommandCounterIncrement();
	mark = invalidations_received().relations;
	if (!FirstSnapshotSet)
		first_mark = mark;
	PushActiveSnapshot(GetTransactionSnapshot());
	return IsolationUsesXactSnapshot() ? first_mark : mark;
}

bool
snapshot_may_be_stale(SnapshotMark mark)
{
	Assert(ActiveSnapshotSet());
	return mark != invalidations_received().relations;
}

/* VACUUM FULL is MVCC-safe, but looks like any rewrite here. That costs a retry and no more. */
static bool
snapshot_sees_same_table(const FormData_pg_class *table)
{
	Relation pg_class = table_open(RelationRelationId, AccessShareLock);
	bool same = false;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(table->oid));
	scan = systable_beginscan(pg_class, ClassOidIndexId, true, GetActiveSnapshot(), 1, &key);
	row = systable_getnext(scan);
	if (HeapTupleIsValid(row))
	{
		const FormData_pg_class *seen = (Form_pg_class) GETSTRUCT(row);

		same = seen->relfilenode == table->relfilenode &&
			   seen->relispartition == table->relispartition &&
			   seen->relnamespace == table->relnamespace &&
			   strcmp(NameStr(seen->relname), NameStr(table->relname)) == 0;
	}
	systable_endscan(scan);
	table_close(pg_class, AccessShareLock);
	return same;
}

static bool
was_reloaded(Oid relid)
{
	HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	const FormData_pg_class *table;
	bool reloaded;

	/* This transaction has dropped it. */
	if (!HeapTupleIsValid(row))
		return false;
	table = (Form_pg_class) GETSTRUCT(row);
	reloaded =
		(RELKIND_HAS_TABLE_AM(table->relkind) || table->relkind == RELKIND_PARTITIONED_TABLE) &&
		!TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(row->t_data)) &&
		!snapshot_sees_same_table(table);
	ReleaseSysCache(row);
	return reloaded;
}

Oid
snapshot_find_reloaded(SnapshotMark mark, const List *relids)
{
	ListCell *cell;

	if (!snapshot_may_be_stale(mark))
		return InvalidOid;
	foreach (cell, relids)
	{
		CHECK_FOR_INTERRUPTS();
		if (was_reloaded(lfirst_oid(cell)))
			return lfirst_oid(cell);
	}
	return InvalidOid;
}

void
snapshot_refuse(Oid relid)
{
	ereport(ERROR,
			(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			 errmsg("could not serialize access due to a concurrent reload of \"%s\"",
					get_rel_name(relid)),
			 errdetail("The table was truncated, rewritten or replaced after the snapshot was "
					   "taken, and could appear empty."),
			 errhint("To wait for the table's loader instead, begin the SQL with LOCK TABLE ... IN "
					 "ACCESS SHARE MODE.")));
}

static List *
tables_locked_in(LOCKMASK modes)
{
	LockData *locks = GetLockStatusData();
	List *relids = NIL;

	for (int i = 0; i < locks->nelements; i++)
	{
		const LockInstanceData *lock = &locks->locks[i];

		if (lock->pid == MyProcPid && lock->locktag.locktag_type == LOCKTAG_RELATION &&
			(lock->holdMask & modes) != 0)
			relids = lappend_oid(relids, lock->locktag.locktag_field2);
	}
	pfree(locks->locks);
	pfree(locks);
	return relids;
}

void
snapshot_check_locked_tables(SnapshotMark mark)
{
	LOCKMASK modes = LOCKBIT_ON(AccessShareLock) | LOCKBIT_ON(RowShareLock);
	Oid reloaded;

	if (!snapshot_may_be_stale(mark))
		return;

	/* At READ COMMITTED, an UPDATE or a DELETE within a function has a snapshot of its own. */
	if (IsolationUsesXactSnapshot())
		modes |= LOCKBIT_ON(RowExclusiveLock);
	reloaded = snapshot_find_reloaded(mark, tables_locked_in(modes));
	if (OidIsValid(reloaded))
		snapshot_refuse(reloaded);
}
