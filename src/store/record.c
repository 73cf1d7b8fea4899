/*
 * record.c
 *		Rows of our tables without SQL, for the few writes that every run makes.
 *
 * Besides being several times quicker, this needs no privileges, and takes no predicate locks, so a
 * transaction that has run users' SQL can record its success at any isolation level.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "executor/executor.h"
#include "storage/bufmgr.h"
#include "storage/procarray.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "store/record.h"
#include "store/store.h"

#define COLUMN_NAME(name) #name,

static const char *const table_names[TABLE_COUNT] = {"backfill", "run",   "asset_run",
													 "attempt",  "tally", "coverage"};
static const char *const index_names[INDEX_COUNT] = {"backfill_pkey", "run_pkey", "run_run_id_key",
													 "run_parked", "asset_run_pkey"};
static const char *const column_names[COLUMN_COUNT] = {FOR_EACH_COLUMN(COLUMN_NAME)};

static Oid tables[TABLE_COUNT];
static AttrNumber columns[TABLE_COUNT][COLUMN_COUNT];

static Oid
find_relation(const char *name)
{
	Oid relation = store_relation(name);

	if (!OidIsValid(relation))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation \"" CATALOG_SCHEMA ".%s\" does not exist", name));
	return relation;
}

void
access_init(void)
{
	for (int table = 0; table < TABLE_COUNT; table++)
		tables[table] = find_relation(table_names[table]);
}

/* Looked up when first used, since most names are in only some of the tables. */
static int
column_offset(const Record *record, Column column)
{
	AttrNumber *number = &columns[record->table][column];

	if (unlikely(*number == InvalidAttrNumber))
		*number = get_attnum(tables[record->table], column_names[column]);
	if (unlikely(*number <= 0))
		elog(ERROR, "table \"%s\" has no column \"%s\"", table_names[record->table],
			 column_names[column]);
	return *number - 1;
}

void
record_open(Record *record, Table table)
{
	record->table = table;
	record->relation = table_open(tables[table], RowExclusiveLock);
	record->scan = NULL;
	if (record->relation->rd_tableam != GetHeapamTableAmRoutine() ||
		RelationGetNumberOfAttributes(record->relation) > MAX_RECORD_COLUMNS)
		elog(ERROR, "table \"%s\" has been altered", table_names[table]);
	memset(record->nulls, true, sizeof(record->nulls));
}

static void
end_scan(Record *record)
{
	if (record->scan == NULL)
		return;
	systable_endscan_ordered(record->scan);
	index_close(record->index, NoLock);
	record->scan = NULL;
}

void
record_close(Record *record)
{
	end_scan(record);
	table_close(record->relation, NoLock);
}

static void
load(Record *record, HeapTuple tuple)
{
	record->location = tuple->t_self;
	record->changer = tuple->t_data->t_infomask & (HEAP_XMAX_INVALID | HEAP_XMAX_IS_MULTI)
						  ? InvalidTransactionId
						  : HeapTupleHeaderGetRawXmax(tuple->t_data);
	heap_deform_tuple(tuple, RelationGetDescr(record->relation), record->values, record->nulls);
}

/* A remembered location may since have been vacuumed or reused, so callers check what they get. */
bool
record_fetch(Record *record, ItemPointerData location)
{
	HeapTupleData tuple = {.t_self = location};
	Buffer buffer;

	if (!ItemPointerIsValid(&location) ||
		ItemPointerGetBlockNumber(&location) >= RelationGetNumberOfBlocks(record->relation) ||
		!heap_fetch(record->relation, SnapshotSelf, &tuple, &buffer, false))
		return false;
	load(record, heap_copytuple(&tuple));

	/* As an index scan would, so that the next update still fits on the page. */
	heap_page_prune_opt(record->relation, buffer);
	ReleaseBuffer(buffer);
	return true;
}

ScanKeyData
record_key(const Record *record, Column column, StrategyNumber strategy, RegProcedure comparison,
		   Datum value)
{
	ScanKeyData key;

	ScanKeyInit(&key, (AttrNumber) (column_offset(record, column) + 1), strategy, comparison,
				value);
	return key;
}

void
record_scan(Record *record, TableIndex index, ScanKeyData *keys, int count)
{
	end_scan(record);

	/* By name each time, since REINDEX CONCURRENTLY gives an index another OID. */
	record->index = index_open(find_relation(index_names[index]), AccessShareLock);
	record->scan =
		systable_beginscan_ordered(record->relation, record->index, SnapshotSelf, count, keys);
}

bool
record_next(Record *record, ScanDirection direction)
{
	HeapTuple tuple = systable_getnext_ordered(record->scan, direction);

	if (tuple != NULL)
		load(record, tuple);
	return tuple != NULL;
}

bool
record_is_contended(const Record *record)
{
	return TransactionIdIsValid(record->changer) && TransactionIdIsInProgress(record->changer);
}

bool
record_is_null(const Record *record, Column column)
{
	return record->nulls[column_offset(record, column)];
}

Datum
record_get(const Record *record, Column column)
{
	return record->values[column_offset(record, column)];
}

bool
record_text_is(const Record *record, Column column, const char *text)
{
	const struct varlena *value;

	if (record_is_null(record, column))
		return false;
	value = PG_DETOAST_DATUM_PACKED(record_get(record, column));
	return VARSIZE_ANY_EXHDR(value) == strlen(text) &&
		   memcmp(VARDATA_ANY(value), text, strlen(text)) == 0;
}

void
record_set(Record *record, Column column, Datum value)
{
	int offset = column_offset(record, column);

	record->values[offset] = value;
	record->nulls[offset] = false;
}

void
record_set_null(Record *record, Column column)
{
	record->nulls[column_offset(record, column)] = true;
}

void
record_add(Record *record, Column column, int64 amount)
{
	if (!record_is_null(record, column))
		amount += DatumGetInt64(record_get(record, column));
	record_set(record, column, Int64GetDatum(amount));
}

static void
insert_index_entries(Relation relation, HeapTuple tuple, bool only_summarizing)
{
	EState *estate = CreateExecutorState();
	ResultRelInfo *target = CatalogOpenIndexes(relation);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(RelationGetDescr(relation), &TTSOpsHeapTuple);

	ExecStoreHeapTuple(tuple, slot, false);
	compat_insert_index_tuples(target, slot, estate, only_summarizing);
	ExecDropSingleTupleTableSlot(slot);
	CatalogCloseIndexes(target);
	FreeExecutorState(estate);
}

static HeapTuple
form(Record *record)
{
	return heap_form_tuple(RelationGetDescr(record->relation), record->values, record->nulls);
}

void
record_insert(Record *record)
{
	HeapTuple tuple = form(record);

	simple_heap_insert(record->relation, tuple);
	insert_index_entries(record->relation, tuple, false);
	record->location = tuple->t_self;
}

bool
record_update(Record *record, bool wait)
{
	HeapTuple tuple = form(record);
	TM_FailureData failure;
	LockTupleMode mode;
	CompatIndexesChanged changed = 0;

	if (compat_heap_update(record->relation, &record->location, tuple, GetCurrentCommandId(true),
						   wait, &failure, &mode, &changed) != TM_Ok)
		return false;
	if (!HeapTupleIsHeapOnly(tuple) || compat_summarizing_changed(changed))
		insert_index_entries(record->relation, tuple, HeapTupleIsHeapOnly(tuple));
	record->location = tuple->t_self;
	return true;
}
