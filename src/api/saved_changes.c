/*
 * saved_changes.c
 *		backfill_changes: the rows that keep_undo has saved; and whether a key can find them.
 *
 * Private SQL decides whether the caller controls the backfill, and lists its change sets. They are
 * read as the caller, who may be a superuser, so no code of users runs meanwhile.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type_d.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "api/delegate.h"
#include "compat.h"
#include "store/rows.h"
#include "undo/change_rows.h"
#include "undo/saved.h"
#include "undo/unique_keys.h"

PG_FUNCTION_INFO_V1(backfill_changes);
PG_FUNCTION_INFO_V1(backfill_has_unique_key);

/* The result of do_changes. */
static TupleDesc
listing_type(void)
{
	TupleDesc type = CreateTemplateTupleDesc(4);

	TupleDescInitEntry(type, 1, "change_set_id", INT8OID, -1, 0);
	TupleDescInitEntry(type, 2, "run_id", INT8OID, -1, 0);
	TupleDescInitEntry(type, 3, "label", TEXTOID, -1, 0);
	TupleDescInitEntry(type, 4, "asset", TEXTOID, -1, 0);
	return type;
}

static void
return_change_set(ReturnSetInfo *set, const Row *listed)
{
	ChangeSource source = {row_int64(listed, "run_id"), row_text(listed, "label"),
						   row_text(listed, "asset")};
	List *changes = saved_read(row_int64(listed, "change_set_id"), AccessShareLock);

	change_rows_return(set, &source, changes, PG_INT64_MAX);
	changes_free(changes);
}

Datum
backfill_changes(PG_FUNCTION_ARGS)
{
	TupleDesc type = listing_type();
	TupleTableSlot *slot = MakeSingleTupleTableSlot(type, &TTSOpsMinimalTuple);
	Tuplestorestate *listing = tuplestore_begin_heap(false, false, work_mem);
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "backfill change set", ALLOCSET_DEFAULT_SIZES);

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	delegate_into(fcinfo, listing, type);
	while (tuplestore_gettupleslot(listing, true, false, slot))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		return_change_set((ReturnSetInfo *) fcinfo->resultinfo,
						  &(Row){type, ExecCopySlotHeapTuple(slot)});
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	ExecDropSingleTupleTableSlot(slot);
	tuplestore_end(listing);
	MemoryContextDelete(scratch);
	return (Datum) 0;
}

Datum
backfill_has_unique_key(PG_FUNCTION_ARGS)
{
	Relation table = try_table_open(PG_GETARG_OID(0), AccessShareLock);
	bool has_key;

	if (table == NULL)
		PG_RETURN_NULL();
	has_key = unique_keys_in(table) != NIL;
	table_close(table, NoLock);
	PG_RETURN_BOOL(has_key);
}
