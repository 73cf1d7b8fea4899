/*
 * reversals.c
 *		What an undo means to do to each row of one table.
 *
 * The list is a tuplestore, so it spills beyond work_mem, and queries can join it with the table.
 * It is in the order of its numbers. A query's answer in the same order is merged with it to make
 * the next list. Rows are held as composite values, since twice a table's columns may be more than
 * a relation can have.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "executor/tstoreReceiver.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/partcache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "statement/target.h"
#include "undo/reversals.h"
#include "undo/row_match.h"

/* An answer has the columns up to FIELD_PRESENT. */
typedef enum Field
{
	FIELD_NUMBER,
	FIELD_RELID,
	FIELD_PLACE,
	FIELD_PRESENT,
	FIELD_FORMER,
	FIELD_KEYED,
	FIELD_REMOVES,
	FIELD_UPDATES,
	FIELD_ADDS,
	FIELD_COUNT
} Field;

static TupleDesc
describe_fields(Oid row_type, int count)
{
	static const char *const names[] = {"number", "relid",   "place",   "present", "former",
										"keyed",  "removes", "updates", "adds"};
	const Oid types[] = {INT8OID, OIDOID,  TIDOID,  row_type, row_type,
						 BOOLOID, BOOLOID, BOOLOID, BOOLOID};
	TupleDesc fields = CreateTemplateTupleDesc(count);

	for (int i = 0; i < count; i++)
		TupleDescInitEntry(fields, (AttrNumber) (i + 1), names[i], types[i], -1, 0);
	return fields;
}

static bool
is_written(const Reversals *reversals, int column, bool with_added)
{
	const FormData_pg_attribute *attribute = TupleDescAttr(reversals->changes->type, column - 1);

	return !attribute->attisdropped && attribute->attgenerated == '\0' &&
		   (with_added || !bms_is_member(column, reversals->changes->added));
}

static HeapTupleData
tuple_of(HeapTupleHeader row)
{
	return (HeapTupleData){.t_len = HeapTupleHeaderGetDatumLength(row), .t_data = row};
}

static RowValues
values_of(TupleDesc type, HeapTupleHeader row)
{
	HeapTupleData tuple = tuple_of(row);
	RowValues result = {palloc(type->natts * sizeof(Datum)), palloc(type->natts * sizeof(bool))};

	heap_deform_tuple(&tuple, type, result.values, result.nulls);
	return result;
}

Bitmapset *
reversals_compare(const Reversals *reversals, HeapTupleHeader a, HeapTupleHeader b)
{
	TupleDesc type = reversals->changes->type;
	RowValues left = values_of(type, a);
	RowValues right = values_of(type, b);
	Bitmapset *differing = NULL;

	for (int i = 0; i < type->natts; i++)
	{
		if (is_written(reversals, i + 1, false) && !column_is_same(type, i, left, right))
			differing = bms_add_member(differing, i + 1);
	}
	return differing;
}

bool
reversal_is_keyed(const Reversals *reversals, const Reversal *reversal)
{
	const UniqueKey *key = reversals->keys != NIL ? linitial(reversals->keys) : NULL;
	HeapTupleData row = tuple_of(reversal->present ? reversal->present : reversal->former);

	for (int i = 0; key != NULL && !key->nulls_are_equal && i < key->count; i++)
	{
		if (heap_attisnull(&row, key->columns[i], reversals->changes->type))
			return false;
	}
	return key != NULL;
}

static void
start_list(Reversals *reversals)
{
	reversals->rows->reldata = tuplestore_begin_heap(false, false, reversals->changes->kilobytes);
	reversals->rows->md.enrtuples = 0;
	reversals->sought_by_key = reversals->sought_by_image = 0;
	reversals->removes = reversals->updates = reversals->adds = reversals->replaces = 0;
	reversals->updated_columns = NULL;
}

static void
note_updated(Reversals *reversals, const Bitmapset *columns)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(reversals));

	reversals->updated_columns = bms_add_members(reversals->updated_columns, columns);
	MemoryContextSwitchTo(caller);
}

/* A row keeps what it has in the columns that were added since, even if it is inserted anew. */
static HeapTupleHeader
row_to_be(const TableChanges *changes, const Reversal *row)
{
	RowValues present;
	RowValues former;

	if (changes->added == NULL || row->present == NULL || row->former == NULL)
		return row->former;
	present = values_of(changes->type, row->present);
	former = values_of(changes->type, row->former);
	for (int column = -1; (column = bms_next_member(changes->added, column)) >= 0;)
	{
		former.values[column - 1] = present.values[column - 1];
		former.nulls[column - 1] = present.nulls[column - 1];
	}
	return heap_form_tuple(changes->type, former.values, former.nulls)->t_data;
}

static void
append(Reversals *reversals, Reversal *row)
{
	bool is_pair = row->present != NULL && row->former != NULL;
	Bitmapset *differing = is_pair ? reversals_compare(reversals, row->present, row->former) : NULL;
	bool updates = is_pair && !bms_overlap(differing, reversals->not_settable);
	bool removes = row->present != NULL && !updates;
	bool adds = row->former != NULL && !updates;
	bool keyed = reversal_is_keyed(reversals, row);
	HeapTupleHeader former = row_to_be(reversals->changes, row);
	Datum values[FIELD_COUNT] = {
		Int64GetDatum(row->number),    ObjectIdGetDatum(row->relid), PointerGetDatum(&row->place),
		PointerGetDatum(row->present), PointerGetDatum(former),      BoolGetDatum(keyed),
		BoolGetDatum(removes),         BoolGetDatum(updates),        BoolGetDatum(adds)};
	bool nulls[FIELD_COUNT] = {
		[FIELD_PRESENT] = row->present == NULL, [FIELD_FORMER] = row->former == NULL};

	/* With overwrite, the row that was found may already be what it is to become. */
	if (is_pair && differing == NULL)
	{
		reversals->unchanged++;
		return;
	}
	tuplestore_putvalues(reversals->rows->reldata, reversals->rows->md.tupdesc, values, nulls);
	reversals->rows->md.enrtuples++;
	reversals->sought_by_key += row->present != NULL && keyed;
	reversals->sought_by_image += row->present != NULL && !keyed;
	reversals->removes += removes;
	reversals->updates += updates;
	reversals->adds += adds;
	reversals->replaces += removes && adds;
	if (updates)
		note_updated(reversals, differing);
}

static MemoryContext
create_row_context(void)
{
	return AllocSetContextCreate(CurrentMemoryContext, "backfill reversal", ALLOCSET_DEFAULT_SIZES);
}

/* NULL at the end, or if there is no store. */
static HeapTupleHeader
next_row(Tuplestorestate *store, TupleTableSlot *slot, MemoryContext context)
{
	MemoryContext caller;
	Datum row;

	if (store == NULL || !tuplestore_gettupleslot(store, true, false, slot))
		return NULL;
	caller = MemoryContextSwitchTo(context);
	row = ExecFetchSlotHeapTupleDatum(slot);
	MemoryContextSwitchTo(caller);
	return DatumGetHeapTupleHeader(row);
}

/* Either store may be NULL. */
static void
load_rows(Reversals *reversals, Tuplestorestate *present, Tuplestorestate *former)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(reversals->changes->type, &TTSOpsMinimalTuple);
	MemoryContext per_row = create_row_context();

	if (present != NULL)
		tuplestore_rescan(present);
	if (former != NULL)
		tuplestore_rescan(former);
	for (;;)
	{
		Reversal row = {.number = (int64) reversals->rows->md.enrtuples};
		MemoryContext caller;

		CHECK_FOR_INTERRUPTS();
		row.present = next_row(present, slot, per_row);
		row.former = next_row(former, slot, per_row);
		if (row.present == NULL && row.former == NULL)
			break;
		caller = MemoryContextSwitchTo(per_row);
		append(reversals, &row);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(per_row);
	}
	ExecDropSingleTupleTableSlot(slot);
	MemoryContextDelete(per_row);
}

/* Saved rows cannot be sought by a key on a column that they do not have. */
static List *
keys_without(List *keys, const Bitmapset *added)
{
	ListCell *cell;

	foreach (cell, keys)
	{
		const UniqueKey *key = lfirst(cell);
		bool is_newer = false;

		for (int i = 0; i < key->count; i++)
			is_newer |= bms_is_member(key->columns[i], added);
		if (is_newer)
			keys = foreach_delete_current(keys, cell);
	}
	return keys;
}

Reversals *
reversals_load(const TableChanges *changes, const Bitmapset *not_settable, int index)
{
	Relation table = table_open(changes->relid, NoLock);
	PartitionKey partitioning = RelationGetPartitionKey(table);
	Reversals *reversals = palloc(sizeof(Reversals));

	*reversals = (Reversals){.changes = changes,
							 .table = table_qualified_name(changes->relid),
							 .only = partitioning != NULL ? "" : "ONLY ",
							 .keys = keys_without(unique_keys_in(table), changes->added),
							 .partition_column = partitioning != NULL ? partitioning->partattrs[0]
																	  : InvalidAttrNumber,
							 .not_settable = not_settable,
							 .rows = palloc0(sizeof(EphemeralNamedRelationData)),
							 .name = psprintf("backfill_reversals_%d", index)};
	reversals->rows->md.name = pstrdup(reversals->name);
	reversals->rows->md.tupdesc = describe_fields(table->rd_rel->reltype, FIELD_COUNT);
	reversals->rows->md.enrtype = ENR_NAMED_TUPLESTORE;
	table_close(table, NoLock);

	start_list(reversals);
	load_rows(reversals, changes->inserted, NULL);
	load_rows(reversals, changes->after, changes->before);
	load_rows(reversals, NULL, changes->deleted);
	SPI_register_relation(reversals->rows);
	return reversals;
}

void
reversals_free(Reversals *reversals)
{
	tuplestore_end(reversals->rows->reldata);
}

Tuplestorestate *
reversals_ask(const char *query)
{
	Tuplestorestate *answer = tuplestore_begin_heap(false, false, work_mem);
	DestReceiver *receiver = CreateDestReceiver(DestTuplestore);
	int result;

	SetTuplestoreDestReceiverParams(receiver, answer, CurrentMemoryContext, false, NULL, NULL);
	result = SPI_execute_extended(query, &(SPIExecuteOptions){.dest = receiver});
	if (result < 0)
		elog(ERROR, "could not look up the rows to undo: %s", SPI_result_code_string(result));
	return answer;
}

static HeapTupleHeader
row_in(const TupleTableSlot *slot, Field field)
{
	if ((int) field >= slot->tts_nvalid || slot->tts_isnull[field])
		return NULL;
	return DatumGetHeapTupleHeader(slot->tts_values[field]);
}

static Reversal
reversal_in(const TupleTableSlot *slot)
{
	return (Reversal){DatumGetInt64(slot->tts_values[FIELD_NUMBER]),
					  DatumGetObjectId(slot->tts_values[FIELD_RELID]),
					  *(ItemPointer) DatumGetPointer(slot->tts_values[FIELD_PLACE]),
					  row_in(slot, FIELD_PRESENT), row_in(slot, FIELD_FORMER)};
}

/* Returns the row's number, which is above any other at the end. */
static int64
advance(Tuplestorestate *store, TupleTableSlot *slot)
{
	CHECK_FOR_INTERRUPTS();
	if (!tuplestore_gettupleslot(store, true, false, slot))
		return PG_INT64_MAX;
	slot_getallattrs(slot);
	return DatumGetInt64(slot->tts_values[FIELD_NUMBER]);
}

void
reversals_revise(Reversals *reversals, Tuplestorestate *answer, Reviser revise, void *arg)
{
	TupleDesc fields = reversals->rows->md.tupdesc;
	Tuplestorestate *old = reversals->rows->reldata;
	TupleTableSlot *listed = MakeSingleTupleTableSlot(fields, &TTSOpsMinimalTuple);
	TupleTableSlot *found = MakeSingleTupleTableSlot(
		describe_fields(TupleDescAttr(fields, FIELD_PRESENT)->atttypid, FIELD_PRESENT + 1),
		&TTSOpsMinimalTuple);
	MemoryContext per_row = create_row_context();
	int64 answered = advance(answer, found);
	int64 number;

	/* Each query has left a read pointer of its own selected. */
	tuplestore_select_read_pointer(old, 0);
	tuplestore_rescan(old);
	start_list(reversals);
	while ((number = advance(old, listed)) != PG_INT64_MAX)
	{
		MemoryContext caller;
		Reversal reversal;
		Reversal finding = {0};

		while (answered < number)
			answered = advance(answer, found);
		caller = MemoryContextSwitchTo(per_row);
		reversal = reversal_in(listed);
		if (answered == number)
			finding = reversal_in(found);
		if (revise(&reversal, answered == number ? &finding : NULL, arg))
			append(reversals, &reversal);
		else
			reversals->unchanged++;
		MemoryContextSwitchTo(caller);
		MemoryContextReset(per_row);
	}
	ExecDropSingleTupleTableSlot(listed);
	ExecDropSingleTupleTableSlot(found);
	MemoryContextDelete(per_row);
	tuplestore_end(answer);
	tuplestore_end(old);
}

const char *
reversals_column(const Reversals *reversals, AttrNumber column)
{
	return quote_identifier(NameStr(TupleDescAttr(reversals->changes->type, column - 1)->attname));
}

char *
reversals_columns(const Reversals *reversals, const char *prefix, bool with_added)
{
	TupleDesc type = reversals->changes->type;
	StringInfoData list;

	initStringInfo(&list);
	for (int column = 1; column <= type->natts; column++)
	{
		if (is_written(reversals, column, with_added))
			appendStringInfo(&list, "%s%s%s", list.len > 0 ? ", " : "", prefix,
							 reversals_column(reversals, (AttrNumber) column));
	}
	return list.data;
}

static void
add_bound(StringInfo sql, const Reversals *reversals, const char *name, const TypeCacheEntry *type,
		  int16 strategy)
{
	add_comparison(
		sql, type->type_id, psprintf("t.%s", name),
		get_opfamily_member(type->btree_opf, type->btree_opintype, type->btree_opintype, strategy),
		psprintf("(SELECT (b.present).%s FROM %s b ORDER BY 1 %s NULLS LAST LIMIT 1)", name,
				 reversals->name, strategy == BTLessEqualStrategyNumber ? "DESC" : "ASC"));
}

void
reversals_add_bounds(StringInfo sql, const Reversals *reversals, AttrNumber column)
{
	const FormData_pg_attribute *attribute = TupleDescAttr(reversals->changes->type, column - 1);
	const TypeCacheEntry *type =
		lookup_type_cache(attribute->atttypid, TYPECACHE_BTREE_OPFAMILY | TYPECACHE_LT_OPR);
	const char *name = reversals_column(reversals, column);

	if (!OidIsValid(type->lt_opr) || !is_written(reversals, column, false))
		return;
	appendStringInfoString(sql, " AND (");
	add_bound(sql, reversals, name, type, BTGreaterEqualStrategyNumber);
	appendStringInfoString(sql, " AND ");
	add_bound(sql, reversals, name, type, BTLessEqualStrategyNumber);
	if (!attribute->attnotnull)
		appendStringInfo(sql, " OR t.%s IS NOT DISTINCT FROM NULL", name);
	appendStringInfoChar(sql, ')');
}
