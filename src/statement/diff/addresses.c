/*
 * addresses.c
 *		Old rows that a statement acts on, known by where they are in their tables.
 *
 * When another transaction updates a row, a DELETE follows the row to its new version and tests its
 * condition again. An address cannot be followed so: the new version has another one, and would
 * stay beside the row that replaces it. So addresses are used only if all their rows can be locked
 * first. Otherwise the caller goes by the statement's own condition, and the server does the rest.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "statement/diff/addresses.h"

/* An address is one number: its table's place in the list, its block, and its offset. */
#define TABLE_SHIFT 48
#define BLOCK_SHIFT 16

/* The table whose rows are being locked. */
typedef struct OpenTable
{
	Relation relation;
	TupleTableSlot *row;
} OpenTable;

/* Rows come table by table, so the search starts at the end. */
static int
place_of(Addresses *addresses, Oid table)
{
	for (int i = list_length(addresses->tables) - 1; i >= 0; i--)
	{
		if (list_nth_oid(addresses->tables, i) == table)
			return i;
	}
	addresses->tables = lappend_oid(addresses->tables, table);
	return list_length(addresses->tables) - 1;
}

void
addresses_add(Addresses *addresses, Oid table, ItemPointer row)
{
	int64 place = place_of(addresses, table);

	if (place > PG_INT16_MAX)
		addresses->is_incomplete = true;
	else
		numbers_add(&addresses->rows, place << TABLE_SHIFT |
										  (int64) ItemPointerGetBlockNumber(row) << BLOCK_SHIFT |
										  ItemPointerGetOffsetNumber(row));
}

TupleDesc
addresses_row_type(const char *prefix)
{
	TupleDesc type = CreateTemplateTupleDesc(2);

	TupleDescInitEntry(type, 1, psprintf("%s_table", prefix), OIDOID, -1, 0);
	TupleDescInitEntry(type, 2, psprintf("%s_row", prefix), TIDOID, -1, 0);
	return type;
}

static void
close_table(OpenTable *table)
{
	if (table->relation == NULL)
		return;
	ExecDropSingleTupleTableSlot(table->row);
	table_close(table->relation, NoLock);
	table->relation = NULL;
}

/* So far a partition is locked only for reading. Other access methods may have no addresses. */
static bool
open_table(OpenTable *table, Oid relid)
{
	if (table->relation != NULL && RelationGetRelid(table->relation) == relid)
		return true;
	close_table(table);
	if (!ConditionalLockRelationOid(relid, RowExclusiveLock))
		return false;
	table->relation = table_open(relid, NoLock);
	table->row = table_slot_create(table->relation, NULL);
	return table->relation->rd_tableam == GetHeapamTableAmRoutine();
}

static bool
lock_row(const OpenTable *table, ItemPointer row, LockTupleMode mode)
{
	TM_FailureData failure;

	return table_tuple_lock(table->relation, row, GetActiveSnapshot(), table->row,
							GetCurrentCommandId(true), mode, LockWaitSkip, 0, &failure) == TM_Ok;
}

bool
addresses_lock(Addresses *addresses, LockTupleMode mode, Tuplestorestate *store, TupleDesc type)
{
	OpenTable table = {0};
	bool locked = !addresses->is_incomplete && !XactReadOnly;
	int64 address;

	while (locked && numbers_next(&addresses->rows, &address))
	{
		Oid relid = list_nth_oid(addresses->tables, (int) (address >> TABLE_SHIFT));
		ItemPointerData row;

		CHECK_FOR_INTERRUPTS();
		ItemPointerSet(&row, (BlockNumber) (address >> BLOCK_SHIFT), (OffsetNumber) address);
		locked = open_table(&table, relid) && lock_row(&table, &row, mode);
		tuplestore_putvalues(store, type, (Datum[]){ObjectIdGetDatum(relid), PointerGetDatum(&row)},
							 (bool[]){false, false});
	}
	close_table(&table);
	return locked;
}
