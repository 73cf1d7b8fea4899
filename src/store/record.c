/*
 * record.c
 *		Rows of our tables without SQL, for the few reads and writes that every run makes.
 *
 * This is several times quicker than SPI and needs no privileges. It also reads past the
 * transaction's snapshot, so a run can record its success at any isolation level. With SnapshotSelf
 * it takes no predicate locks either.
 *
 * Rows are written as logical replication writes them, by ExecSimpleRelationInsert and Update. So
 * row triggers fire, constraints are checked and every index is kept up. That matters although our
 * own tables have little of the kind: pg_repack, for one, learns of changes by adding a trigger.
 * Statement triggers and rules do not apply.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_collation_d.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteHandler.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "store/record.h"
#include "store/store.h"

#define COLUMN_NAME(name) #name,

/* Bytes free on a page: enough for a few more rows, since another's pin can put pruning off. */
#define NEARLY_FULL (BLCKSZ / 8)

static const char *const table_names[TABLE_COUNT] = {
	"backfill",      "run",          "asset_run",   "attempt",     "tally",
	"coverage",      "change_set",   "saved_table", "saved_chunk", "source",
	"source_change", "asset_change", "news",        "renewal",     "dataset"};
static const char *const column_names[COLUMN_COUNT] = {FOR_EACH_COLUMN(COLUMN_NAME)};

/* A column keeps its number for as long as its table has the same OID. */
static struct
{
	Oid table;
	AttrNumber numbers[COLUMN_COUNT];
} known_columns[TABLE_COUNT];

static Oid
require_relation(Oid relation, const char *name)
{
	if (!OidIsValid(relation))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation \"" CATALOG_SCHEMA ".%s\" does not exist", name));
	return relation;
}

/* By name each time, since REINDEX CONCURRENTLY gives an index another OID. */
static Oid
find_index(const Record *record, const char *name)
{
	return require_relation(get_relname_relid(name, RelationGetNamespace(record->relation)), name);
}

/* Looked up when first used, since most names are in only some of the tables. */
static int
column_offset(const Record *record, Column column)
{
	AttrNumber *number = &known_columns[record->table].numbers[column];

	if (unlikely(*number == InvalidAttrNumber))
		*number = get_attnum(RelationGetRelid(record->relation), column_names[column]);
	if (unlikely(*number <= 0))
		elog(ERROR, "table \"%s\" has no column \"%s\"", table_names[record->table],
			 column_names[column]);
	return *number - 1;
}

static int
column_count(const Record *record)
{
	return RelationGetNumberOfAttributes(record->relation);
}

bool
record_try_open(Record *record, Table table, LOCKMODE lock)
{
	Oid oid = store_relation(table_names[table]);

	*record = (Record){.table = table, .relation = try_table_open(oid, lock)};
	if (record->relation == NULL)
		return false;
	if (known_columns[table].table != oid)
	{
		memset(&known_columns[table], 0, sizeof(known_columns[table]));
		known_columns[table].table = oid;
	}
	record->values = palloc(column_count(record) * sizeof(Datum));
	record->nulls = palloc(column_count(record) * sizeof(bool));
	record_clear(record);
	return true;
}

void
record_open(Record *record, Table table, LOCKMODE lock)
{
	if (!record_try_open(record, table, lock))
		require_relation(InvalidOid, table_names[table]);
}

static void
end_scan(Record *record)
{
	if (record->scan == NULL)
		return;
	systable_endscan_ordered(record->scan);
	if (IsMVCCSnapshot(record->snapshot))
		UnregisterSnapshot(record->snapshot);
	index_close(record->index, NoLock);
	record->scan = NULL;
}

void
record_close(Record *record)
{
	end_scan(record);
	if (record->estate != NULL)
	{
		ExecResetTupleTable(record->estate->es_tupleTable, false);
		ExecCloseResultRelations(record->estate);
		FreeExecutorState(record->estate);
	}
	if (record->scratch != NULL)
		ExecDropSingleTupleTableSlot(record->scratch);
	if (record->stored != NULL)
		ExecDropSingleTupleTableSlot(record->stored);
	table_close(record->relation, NoLock);
}

void
record_clear(Record *record)
{
	memset(record->nulls, true, column_count(record) * sizeof(bool));
	ItemPointerSetInvalid(&record->location);
	record->changed = NULL;
}

void
record_load(Record *record, TupleTableSlot *row)
{
	Assert(row->tts_tupleDescriptor->natts == column_count(record));
	slot_getallattrs(row);
	memcpy(record->values, row->tts_values, column_count(record) * sizeof(Datum));
	memcpy(record->nulls, row->tts_isnull, column_count(record) * sizeof(bool));
	record->location = row->tts_tid;
	record->changed = NULL;
}

/*
 * Prune the fetched row's page if it is nearly full, so that the next update fits there and needs
 * no index entries. An index scan would do that, but not while we have the page pinned. The free
 * space is read without a lock, as heap_page_prune_opt reads it.
 */
static void
make_room(Record *record)
{
	Buffer buffer;

	if (!TTS_IS_BUFFERTUPLE(record->stored))
		return;
	buffer = ((BufferHeapTupleTableSlot *) record->stored)->buffer;
	if (PageGetExactFreeSpace(BufferGetPage(buffer)) >= NEARLY_FULL)
		return;

	/* Pruning moves tuples, so the row is copied out first. */
	IncrBufferRefCount(buffer);
	ExecMaterializeSlot(record->stored);
	heap_page_prune_opt(record->relation, buffer);
	ReleaseBuffer(buffer);
}

bool
record_fetch(Record *record, ItemPointerData location)
{
	end_scan(record);
	if (record->stored == NULL)
		record->stored = table_slot_create(record->relation, NULL);
	if (!ItemPointerIsValid(&location) ||
		ItemPointerGetBlockNumber(&location) >= RelationGetNumberOfBlocks(record->relation) ||
		!table_tuple_fetch_row_version(record->relation, &location, SnapshotSelf, record->stored))
		return false;
	make_room(record);
	record_load(record, record->stored);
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

ScanKeyData
record_id_key(const Record *record, Column column, int64 id)
{
	return record_key(record, column, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(id));
}

void
record_scan(Record *record, const char *index, Snapshot snapshot, ScanKeyData *keys, int count)
{
	end_scan(record);
	record->index = index_open(find_index(record, index), AccessShareLock);
	record->snapshot = IsMVCCSnapshot(snapshot) ? RegisterSnapshot(snapshot) : snapshot;
	record->scan =
		systable_beginscan_ordered(record->relation, record->index, record->snapshot, count, keys);
}

bool
record_next(Record *record, ScanDirection direction)
{
	if (systable_getnext_ordered(record->scan, direction) == NULL)
		return false;
	record_load(record, record->scan->slot);
	return true;
}

bool
record_next_within(Record *record, ScanDirection direction, int *steps)
{
	while ((*steps)-- > 0 && index_getnext_tid(record->scan->iscan, direction) != NULL)
	{
		if (index_fetch_heap(record->scan->iscan, record->scan->slot))
		{
			record_load(record, record->scan->slot);
			return true;
		}
	}
	return false;
}

bool
record_find_asset_run(Record *record, Snapshot snapshot, int64 backfill_id, int64 run_id,
					  const char *asset)
{
	ScanKeyData keys[] = {record_id_key(record, COLUMN_backfill_id, backfill_id),
						  record_id_key(record, COLUMN_run_id, run_id),
						  record_key(record, COLUMN_asset, BTEqualStrategyNumber, F_TEXTEQ,
									 CStringGetTextDatum(asset))};

	keys[2].sk_collation = DEFAULT_COLLATION_OID;
	record_scan(record, "asset_run_pkey", snapshot, keys, lengthof(keys));
	return record_next(record, ForwardScanDirection);
}

Jsonb *
record_piece(const Record *record)
{
	return record_is_null(record, COLUMN_piece) ? NULL
												: DatumGetJsonbP(record_get(record, COLUMN_piece));
}

Slice
record_slice(const Record *record)
{
	if (record_is_null(record, COLUMN_interval_start))
		return piece_slice(record_piece(record));
	return slice_of_interval(record_int64(record, COLUMN_interval_start),
							 record_int64(record, COLUMN_interval_end));
}

bool
record_is_null(const Record *record, Column column)
{
	return record->nulls[column_offset(record, column)];
}

Datum
record_get(const Record *record, Column column)
{
	Assert(!record_is_null(record, column));
	return record->values[column_offset(record, column)];
}

int64
record_int64(const Record *record, Column column)
{
	return record_is_null(record, column) ? 0 : DatumGetInt64(record_get(record, column));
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

static int
executor_column(int offset)
{
	return offset + 1 - FirstLowInvalidHeapAttributeNumber;
}

static void
change(Record *record, Column column, Datum value, bool is_null)
{
	int offset = column_offset(record, column);

	record->values[offset] = value;
	record->nulls[offset] = is_null;
	record->changed = bms_add_member(record->changed, executor_column(offset));
}

void
record_set(Record *record, Column column, Datum value)
{
	change(record, column, value, false);
}

void
record_set_null(Record *record, Column column)
{
	change(record, column, (Datum) 0, true);
}

void
record_add(Record *record, Column column, int64 amount)
{
	record_set(record, column, Int64GetDatum(record_int64(record, column) + amount));
}

static TupleTableSlot *
empty_scratch(Record *record)
{
	if (record->scratch == NULL)
		record->scratch = table_slot_create(record->relation, NULL);
	return ExecClearTuple(record->scratch);
}

bool
record_try_lock(Record *record)
{
	TM_FailureData failure;

	return table_tuple_lock(record->relation, &record->location, SnapshotSelf,
							empty_scratch(record), GetCurrentCommandId(true),
							LockTupleNoKeyExclusive, LockWaitSkip, 0, &failure) == TM_Ok;
}

/* Set the executor up for the table. It is kept for all the writes to the record. */
static void
start_executor(Record *record)
{
	RangeTblEntry *entry = makeNode(RangeTblEntry);
	ResultRelInfo *target = makeNode(ResultRelInfo);

	entry->rtekind = RTE_RELATION;
	entry->relid = RelationGetRelid(record->relation);
	entry->relkind = record->relation->rd_rel->relkind;
	entry->rellockmode = RowExclusiveLock;
	record->estate = CreateExecutorState();
	compat_init_range_table(record->estate, entry);

	InitResultRelInfo(target, record->relation, 1, NULL, 0);
	ExecOpenIndices(target, false);
	record->estate->es_opened_result_relations = list_make1(target);
}

/* Make the executor ready to write the record's row. */
static ResultRelInfo *
get_target(Record *record)
{
	if (record->estate == NULL)
		start_executor(record);
	record->estate->es_output_cid = GetCurrentCommandId(true);
	record->estate->es_snapshot = GetActiveSnapshot();
	compat_set_updated_columns(record->estate, record->changed);
	return linitial(record->estate->es_opened_result_relations);
}

static bool
takes_default(const Record *record, int offset)
{
	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(record->relation), offset);

	return (column->atthasdef || column->attidentity) && !column->attgenerated &&
		   !bms_is_member(executor_column(offset), record->changed);
}

static void
fill_defaults(Record *record)
{
	for (int i = 0; i < column_count(record); i++)
	{
		if (takes_default(record, i))
			record->values[i] = ExecEvalExprSwitchContext(
				ExecPrepareExpr((Expr *) build_column_default(record->relation, i + 1),
								record->estate),
				GetPerTupleExprContext(record->estate), &record->nulls[i]);
	}
}

/* Whether a write would run a row trigger or a default. With our tables as installed, none does. */
static bool
runs_code(const Record *record, bool is_insert)
{
	const TriggerDesc *triggers = record->relation->trigdesc;

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (TRIGGER_FOR_ROW(trigger->tgtype) &&
			(trigger->tgenabled != TRIGGER_FIRES_ON_REPLICA ||
			 SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA))
			return true;
	}
	for (int i = 0; is_insert && i < column_count(record); i++)
	{
		if (takes_default(record, i))
			return true;
	}
	return false;
}

static TupleTableSlot *
form_row(Record *record)
{
	TupleTableSlot *row = empty_scratch(record);

	memcpy(row->tts_values, record->values, column_count(record) * sizeof(Datum));
	memcpy(row->tts_isnull, record->nulls, column_count(record) * sizeof(bool));
	return ExecStoreVirtualTuple(row);
}

/* A BEFORE trigger can skip a write. Were that a run's success, the run would be done twice. */
static void
finish_write(Record *record, TupleTableSlot *row)
{
	if (!ItemPointerIsValid(&row->tts_tid))
		ereport(ERROR, errcode(ERRCODE_TRIGGERED_ACTION_EXCEPTION),
				errmsg("a trigger skipped a write to table \"" CATALOG_SCHEMA ".%s\"",
					   table_names[record->table]));
	record->location = row->tts_tid;
	CommandCounterIncrement();
}

/* Triggers and defaults are run as they would be by our SQL. */
static void
write_by_executor(Record *record, bool is_insert)
{
	ResultRelInfo *target = get_target(record);
	EState *estate = record->estate;
	bool switches = runs_code(record, is_insert);
	Identity previous = switches ? store_assume_identity() : (Identity){0};
	TupleTableSlot *row;

	if (is_insert && switches)
		fill_defaults(record);
	row = form_row(record);

	AfterTriggerBeginQuery();
	if (is_insert)
		ExecSimpleRelationInsert(target, estate, row);
	else
	{
		TupleTableSlot *old = record->scan != NULL ? record->scan->slot : record->stored;
		EPQState recheck;

		Assert(ItemPointerEquals(&old->tts_tid, &record->location));
		compat_init_recheck(&recheck, estate);
		ExecSimpleRelationUpdate(target, estate, &recheck, old, row);
		EvalPlanQualEnd(&recheck);
	}
	AfterTriggerEndQuery(estate);
	finish_write(record, row);
	if (switches)
		identity_restore(previous);
}

void
record_insert(Record *record)
{
	write_by_executor(record, true);
}

void
record_insert_plainly(Record *record)
{
	TupleTableSlot *row = form_row(record);

	if (record->estate == NULL)
		start_executor(record);
	simple_table_tuple_insert(record->relation, row);
	compat_insert_indexes(linitial(record->estate->es_opened_result_relations), row,
						  record->estate);
	finish_write(record, row);
}

bool
record_try_delete(Record *record)
{
	TM_FailureData failure;

	return table_tuple_delete(record->relation, &record->location, GetCurrentCommandId(true),
							  SnapshotSelf, InvalidSnapshot, false, &failure, false) == TM_Ok;
}

/* Whether the executor would do no more for this update than to store the row and index it. */
static bool
is_plain_update(const Record *record)
{
	TupleDesc description = RelationGetDescr(record->relation);
	const TupleConstr *constraints = description->constr;

	if (runs_code(record, false) ||
		(constraints != NULL && (constraints->num_check > 0 || constraints->has_generated_stored)))
		return false;
	for (int i = 0; i < description->natts; i++)
	{
		if (record->nulls[i] && TupleDescAttr(description, i)->attnotnull)
			return false;
	}
	return true;
}

/*
 * The executor wants all indexes open beforehand, which would add a tenth to a short run. Nearly
 * all our updates need no index entries, so where it has nothing else to do we open them
 * afterwards.
 */
void
record_update(Record *record)
{
	CompatIndexesToUpdate indexes;
	TupleTableSlot *row;

	if (!is_plain_update(record))
	{
		write_by_executor(record, false);
		return;
	}
	CheckCmdReplicaIdentity(record->relation, CMD_UPDATE);
	row = form_row(record);
	simple_table_tuple_update(record->relation, &record->location, row, GetActiveSnapshot(),
							  &indexes);
	if (indexes)
	{
		ResultRelInfo *target = get_target(record);

		compat_update_indexes(target, row, record->estate, indexes);
	}
	finish_write(record, row);
}
