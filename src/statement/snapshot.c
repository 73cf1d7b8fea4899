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
 * has one snapshot for all statements. A function that is not volatile locks its tables when it is
 * called, but reads them with its caller's snapshot. So while users' SQL runs, an executor hook
 * compares each query that starts, at any depth, with that query's own snapshot. pg_class is
 * versioned like any table, and a table has been reloaded if the snapshot sees another row for it
 * than the caches do.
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
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "invalidations.h"
#include "statement/snapshot.h"

/* A call of snapshot_watch. */
typedef struct Watch
{
	SnapshotMark mark; /* no snapshot that is used within the call has an older one */
	char *reloaded;    /* the name of the first table that was read with too old a snapshot */
	List *written;     /* of Oid */
	MemoryContext context;
} Watch;

/* The innermost call. It is NULL in a parallel worker, where the hook is not even installed. */
static Watch *watch = NULL;

static ExecutorStart_hook_type next_executor_start = NULL;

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

static bool
may_be_stale(SnapshotMark mark)
{
	return mark != invalidations_received().relations;
}

/* VACUUM FULL is MVCC-safe, but looks like any rewrite here. That costs a retry and no more. */
static bool
snapshot_sees_same_table(Snapshot snapshot, const FormData_pg_class *table)
{
	Relation pg_class = table_open(RelationRelationId, AccessShareLock);
	bool same = false;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(table->oid));
	scan = systable_beginscan(pg_class, ClassOidIndexId, true, snapshot, 1, &key);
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
was_reloaded(Snapshot snapshot, Oid relid)
{
	HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	const FormData_pg_class *table;
	TransactionId writer;
	bool reloaded;

	/* It has been dropped. */
	if (!HeapTupleIsValid(row))
		return false;
	table = (Form_pg_class) GETSTRUCT(row);
	writer = HeapTupleHeaderGetXmin(row->t_data);
	reloaded =
		(RELKIND_HAS_TABLE_AM(table->relkind) || table->relkind == RELKIND_PARTITIONED_TABLE) &&
		!TransactionIdPrecedes(writer, snapshot->xmin) &&
		!TransactionIdIsCurrentTransactionId(writer) && !snapshot_sees_same_table(snapshot, table);
	ReleaseSysCache(row);
	return reloaded;
}

static bool
is_inheritance_parent(const RangeTblEntry *entry)
{
	return entry->rtekind == RTE_RELATION && entry->inh && entry->relkind == RELKIND_RELATION;
}

bool
plans_read_inheritance_parent(const List *plans)
{
	ListCell *plan;
	ListCell *cell;

	foreach (plan, plans)
	{
		foreach (cell, lfirst_node(PlannedStmt, plan)->rtable)
		{
			if (is_inheritance_parent(lfirst(cell)))
				return true;
		}
	}
	return false;
}

/* A child that was replaced while the planner waited for it is in no plan, so ask the catalog. */
static Oid
find_reloaded_child(Snapshot snapshot, Oid parent)
{
	List *children = find_inheritance_children(parent, NoLock);
	Oid reloaded = InvalidOid;

	for (int i = 0; i < list_length(children) && !OidIsValid(reloaded); i++)
	{
		if (was_reloaded(snapshot, list_nth_oid(children, i)))
			reloaded = list_nth_oid(children, i);
	}
	list_free(children);
	return reloaded;
}

static Oid
find_reloaded(Snapshot snapshot, const PlannedStmt *plan)
{
	Oid reloaded = InvalidOid;

	for (int i = 0; i < list_length(plan->rtable) && !OidIsValid(reloaded); i++)
	{
		const RangeTblEntry *entry = list_nth(plan->rtable, i);

		CHECK_FOR_INTERRUPTS();
		if (entry->rtekind == RTE_RELATION && was_reloaded(snapshot, entry->relid))
			reloaded = entry->relid;
		else if (is_inheritance_parent(entry))
			reloaded = find_reloaded_child(snapshot, entry->relid);
	}
	return reloaded;
}

Oid
snapshot_find_reloaded(SnapshotMark mark, const List *plans)
{
	Oid reloaded = InvalidOid;

	if (!may_be_stale(mark))
		return InvalidOid;
	for (int i = 0; i < list_length(plans) && !OidIsValid(reloaded); i++)
		reloaded = find_reloaded(GetActiveSnapshot(), list_nth_node(PlannedStmt, plans, i));
	return reloaded;
}

static void
refuse(const char *table)
{
	ereport(ERROR,
			(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			 errmsg("could not serialize access due to a concurrent reload of \"%s\"", table),
			 errdetail("The table was truncated, rewritten or replaced after the snapshot was "
					   "taken, and could appear empty."),
			 errhint("To wait for the table's loader instead, begin the SQL with LOCK TABLE ... IN "
					 "ACCESS SHARE MODE.")));
}

void
snapshot_refuse(Oid relid)
{
	refuse(get_rel_name(relid));
}

/*
 * An error raised here could be caught by the function that is running. Its subtransaction may
 * also release the table's lock, after which the table can be dropped, so we keep the name.
 */
static void
note_reloaded(Oid relid)
{
	MemoryContext previous = MemoryContextSwitchTo(watch->context);

	watch->reloaded = get_rel_name(relid);
	MemoryContextSwitchTo(previous);
}

static bool
has_reason_to_look(void)
{
	return watch != NULL && watch->reloaded == NULL && may_be_stale(watch->mark);
}

static void
note_written(const PlannedStmt *plan)
{
	MemoryContext previous = MemoryContextSwitchTo(watch->context);
	ListCell *cell;

	foreach (cell, plan->resultRelations)
		watch->written =
			list_append_unique_oid(watch->written, rt_fetch(lfirst_int(cell), plan->rtable)->relid);
	MemoryContextSwitchTo(previous);
}

const List *
snapshot_written_tables(void)
{
	return watch->written;
}

/* Other hooks come first, since they may change the query's plan or its snapshot. */
static void
start_executor(QueryDesc *query, int flags)
{
	next_executor_start(query, flags);
	if (watch != NULL)
		note_written(query->plannedstmt);
	if (has_reason_to_look() && (flags & EXEC_FLAG_EXPLAIN_ONLY) == 0 &&
		query->snapshot != InvalidSnapshot && IsMVCCSnapshot(query->snapshot))
	{
		Oid reloaded = find_reloaded(query->snapshot, query->plannedstmt);

		if (OidIsValid(reloaded))
			note_reloaded(reloaded);
	}
}

void
snapshot_note_read(Oid relid)
{
	if (has_reason_to_look() && was_reloaded(GetActiveSnapshot(), relid))
		note_reloaded(relid);
}

void
snapshot_check_reads(void)
{
	Assert(watch != NULL);
	if (watch->reloaded != NULL)
		refuse(watch->reloaded);
}

void
snapshot_watch(void (*work)(void *), void *arg)
{
	Watch *outer = watch;
	Watch *inner = palloc(sizeof(Watch));

	/* Even at READ COMMITTED a query can get an earlier statement's snapshot, from a cursor. */
	*inner = (Watch){.mark = FirstSnapshotSet ? first_mark : invalidations_received().relations,
					 .context = CurrentMemoryContext};

	/* It stays for the life of the process, since another library may have chained it since. */
	if (next_executor_start == NULL)
	{
		next_executor_start =
			ExecutorStart_hook != NULL ? ExecutorStart_hook : standard_ExecutorStart;
		ExecutorStart_hook = start_executor;
	}
	watch = inner;
	PG_TRY();
	{
		work(arg);
		snapshot_check_reads();
	}
	PG_FINALLY();
	{
		/* A cached plan may have a constant that an immutable function got from the empty table. */
		if (inner->reloaded != NULL)
			ResetPlanCache();
		watch = outer;
	}
	PG_END_TRY();
	list_free(inner->written);
	pfree(inner);
}
