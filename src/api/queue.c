/*
 * queue.c
 *		The private SQL functions by which SQL shares the workers' rules for ordering and counting.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/rel.h"

#include "queue/queue.h"
#include "store/store.h"

PG_FUNCTION_INFO_V1(backfill_next_runs);
PG_FUNCTION_INFO_V1(backfill_tally_changes);

typedef struct RunIds
{
	ArrayBuildState *array;
	int most;
} RunIds;

static bool
add_run_id(Record *run, void *argument)
{
	RunIds *ids = argument;

	accumArrayResult(ids->array, record_get(run, COLUMN_run_id), false, INT8OID,
					 CurrentMemoryContext);
	return ids->array->nelems >= ids->most;
}

static Datum
field_or_zero(HeapTupleHeader row, const char *name)
{
	bool is_null;
	Datum value = GetAttributeByName(row, name, &is_null);

	if (is_null)
		return Int64GetDatum(0);
	return value;
}

Datum
backfill_next_runs(PG_FUNCTION_ARGS)
{
	HeapTupleHeader backfill = PG_GETARG_HEAPTUPLEHEADER(0);
	QueueCursor cursor = {DatumGetInt64(field_or_zero(backfill, "backfill_id")),
						  DatumGetBool(field_or_zero(backfill, "newest_first")),
						  DatumGetInt64(field_or_zero(backfill, "head_run_id"))};
	RunIds ids = {initArrayResult(INT8OID, CurrentMemoryContext, false), PG_GETARG_INT32(1)};
	int which = (PG_GETARG_BOOL(2) ? ORDER_PARKED : 0) | (PG_GETARG_BOOL(3) ? ORDER_UNPARKED : 0);
	Record run;

	record_open(&run, TABLE_RUN, AccessShareLock);
	order_visit(&cursor, &run, which, add_run_id, &ids);
	record_close(&run);
	PG_RETURN_DATUM(makeArrayResult(ids.array, CurrentMemoryContext));
}

typedef struct BackfillTally
{
	int64 backfill_id;
	Tally tally;
} BackfillTally;

/* Our statements update the runs of one backfill, so the list is short. */
static Tally *
tally_of(List **tallies, int64 backfill_id)
{
	BackfillTally *entry;
	ListCell *cell;

	foreach (cell, *tallies)
	{
		entry = lfirst(cell);
		if (entry->backfill_id == backfill_id)
			return &entry->tally;
	}
	entry = palloc0(sizeof(BackfillTally));
	entry->backfill_id = backfill_id;
	*tallies = lappend(*tallies, entry);
	return &entry->tally;
}

/* Other triggers share a transition table, so each reader needs a position of its own. */
static void
count_runs(List **tallies, Record *run, Tuplestorestate *rows, int sign)
{
	TupleTableSlot *row =
		MakeSingleTupleTableSlot(RelationGetDescr(run->relation), &TTSOpsMinimalTuple);

	tuplestore_select_read_pointer(rows, tuplestore_alloc_read_pointer(rows, EXEC_FLAG_REWIND));
	tuplestore_rescan(rows);
	while (tuplestore_gettupleslot(rows, true, false, row))
	{
		CHECK_FOR_INTERRUPTS();
		record_load(run, row);
		tally_count(tally_of(tallies, record_int64(run, COLUMN_backfill_id)), run, sign);
	}
	ExecDropSingleTupleTableSlot(row);
}

Datum
backfill_tally_changes(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	List *tallies = NIL;
	Record record;
	ListCell *cell;

	if (!CALLED_AS_TRIGGER(fcinfo) || trigger->tg_oldtable == NULL ||
		trigger->tg_newtable == NULL ||
		RelationGetRelid(trigger->tg_relation) != store_relation("run"))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("tally_changes must be called as a trigger on the table of runs"));

	record_open(&record, TABLE_RUN, AccessShareLock);
	count_runs(&tallies, &record, trigger->tg_oldtable, -1);
	count_runs(&tallies, &record, trigger->tg_newtable, 1);
	record_close(&record);

	record_open(&record, TABLE_BACKFILL, AccessShareLock);
	foreach (cell, tallies)
	{
		const BackfillTally *entry = lfirst(cell);

		if (queue_find_backfill(&record, entry->backfill_id))
			tally_write(&entry->tally, entry->backfill_id,
						record_int64(&record, COLUMN_tally_epoch), NULL);
	}
	record_close(&record);
	return PointerGetDatum(NULL);
}
