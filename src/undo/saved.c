/*
 * saved.c
 *		Storing an attempt's changes in its own transaction, and reading them back.
 *
 * A table's bytes are FORMAT_VERSION, its columns' headers, and then its deleted rows, its inserted
 * rows, and its updated rows before and after. In each of those lists a 1 precedes every row, and
 * a 0 follows the last.
 *
 * Domains' checks run as the current user, and only for rows that are to be written. Only our own
 * tables are read with other privileges.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/sequence.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "split/exact_text.h"
#include "store/record.h"
#include "store/store.h"
#include "undo/change_rows.h"
#include "undo/layout.h"
#include "undo/saved.h"

/* One table's rows on their way in or out. */
typedef struct Transfer
{
	Layout *layout;
	Chunks *chunks;
	TupleTableSlot *row;
	MemoryContext row_context;
} Transfer;

static Transfer
begin_transfer(int64 change_set_id, int position, Layout *layout, TupleDesc type)
{
	return (Transfer){
		layout, chunks_open(change_set_id, position),
		MakeSingleTupleTableSlot(type, &TTSOpsMinimalTuple),
		AllocSetContextCreate(CurrentMemoryContext, "backfill saved row", ALLOCSET_DEFAULT_SIZES)};
}

static void
end_transfer(const Transfer *transfer)
{
	chunks_close(transfer->chunks);
	ExecDropSingleTupleTableSlot(transfer->row);
	MemoryContextDelete(transfer->row_context);
}

static void
write_row(const Transfer *transfer)
{
	TupleTableSlot *row = transfer->row;
	MemoryContext caller = MemoryContextSwitchTo(transfer->row_context);
	ListCell *cell;

	slot_getallattrs(row);
	foreach (cell, transfer->layout->saved)
	{
		const LayoutColumn *column = lfirst(cell);

		format_write(
			column->format,
			(NullableDatum){row->tts_values[column->offset], row->tts_isnull[column->offset]},
			transfer->chunks);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(transfer->row_context);
}

static void
write_rows(const Transfer *transfer, Tuplestorestate *rows)
{
	tuplestore_rescan(rows);
	while (tuplestore_gettupleslot(rows, true, false, transfer->row))
	{
		CHECK_FOR_INTERRUPTS();
		chunks_put_number(transfer->chunks, 1);
		write_row(transfer);
	}
	chunks_put_number(transfer->chunks, 0);
}

static void
write_table(int64 backfill_id, int64 change_set_id, int position, const TableChanges *changes)
{
	int level = exact_text_begin();
	Layout *layout =
		layout_store(backfill_id, change_set_id, position, changes->relid, changes->type);
	Transfer transfer = begin_transfer(change_set_id, position, layout, changes->type);
	ListCell *cell;

	chunks_put_number(transfer.chunks, FORMAT_VERSION);
	foreach (cell, layout->saved)
		format_write_header(((LayoutColumn *) lfirst(cell))->format, transfer.chunks);
	write_rows(&transfer, changes->deleted);
	write_rows(&transfer, changes->inserted);
	write_rows(&transfer, changes->before);
	write_rows(&transfer, changes->after);
	chunks_flush(transfer.chunks);
	end_transfer(&transfer);
	exact_text_end(level);
}

static int64
insert_change_set(const RunValues *values)
{
	int64 id = nextval_internal(store_relation("change_set_id_seq"), false);
	Record record;

	record_open(&record, TABLE_CHANGE_SET, RowExclusiveLock);
	record_set(&record, COLUMN_change_set_id, Int64GetDatum(id));
	record_set(&record, COLUMN_backfill_id, Int64GetDatum(values->backfill_id));
	record_set(&record, COLUMN_run_id, Int64GetDatum(values->run_id));
	record_set(&record, COLUMN_asset, CStringGetTextDatum(values->asset));
	record_insert(&record);
	record_close(&record);
	return id;
}

RowCounts
saved_execute(Script *script, const RunValues *values)
{
	List *changes;
	RowCounts counts = changes_of_script(script, values, &changes);
	bool is_read_only = XactReadOnly;
	int64 id;
	ListCell *cell;

	/* An attempt that may only read has a change set too. */
	XactReadOnly = false;
	PushActiveSnapshot(GetTransactionSnapshot());
	id = insert_change_set(values);
	XactReadOnly = is_read_only;

	foreach (cell, changes)
		write_table(values->backfill_id, id, foreach_current_index(cell), lfirst(cell));
	PopActiveSnapshot();
	changes_free(changes);
	return counts;
}

/* The slot's arrays already have the added and dropped columns, which are null in every row. */
static void
read_row(const Transfer *transfer, Tuplestorestate *rows, bool checks_domains)
{
	TupleTableSlot *row = transfer->row;
	MemoryContext caller = MemoryContextSwitchTo(transfer->row_context);
	ListCell *cell;

	foreach (cell, transfer->layout->saved)
	{
		const LayoutColumn *column = lfirst(cell);
		NullableDatum value = format_read(column->format, transfer->chunks);

		if (checks_domains)
			format_check_domain(column->format, value);
		row->tts_values[column->offset] = value.value;
		row->tts_isnull[column->offset] = value.isnull;
	}
	MemoryContextSwitchTo(caller);
	tuplestore_putvalues(rows, row->tts_tupleDescriptor, row->tts_values, row->tts_isnull);
	MemoryContextReset(transfer->row_context);
}

static void
read_rows(const Transfer *transfer, Tuplestorestate *rows, bool checks_domains)
{
	while (chunks_get_number(transfer->chunks) != 0)
	{
		CHECK_FOR_INTERRUPTS();
		read_row(transfer, rows, checks_domains);
	}
}

static TableChanges *
read_table(const Row *stored, Layout *layout, bool is_for_writing)
{
	TableChanges *changes = table_changes_create(layout->relid, row_int32(stored, "position"));
	Transfer transfer = begin_transfer(row_int64(stored, "change_set_id"),
									   row_int32(stored, "position"), layout, changes->type);
	ListCell *cell;

	if (chunks_get_number(transfer.chunks) != FORMAT_VERSION)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the saved rows are in a format that this version of backfill cannot read"),
				errhint("Use the version that saved them, or a later one."));
	memset(transfer.row->tts_isnull, true, changes->type->natts * sizeof(bool));
	changes->added = layout->added;

	foreach (cell, layout->saved)
	{
		const LayoutColumn *column = lfirst(cell);

		format_read_header(column->format, layout->encoding, layout->is_restored, transfer.chunks);
		if (!is_for_writing && format_avoid_checks(column->format))
			changes->as_text = bms_add_member(changes->as_text, column->offset + 1);
	}
	read_rows(&transfer, changes->deleted, is_for_writing);
	read_rows(&transfer, changes->inserted, false);
	read_rows(&transfer, changes->before, is_for_writing);
	read_rows(&transfer, changes->after, false);
	end_transfer(&transfer);
	return changes;
}

List *
saved_read(int64 change_set_id, LOCKMODE lock)
{
	List *tables =
		store_rows("SELECT * FROM " CATALOG_SCHEMA ".saved_tables($1)", INT64_ARG(change_set_id));
	bool is_for_writing = lock >= RowExclusiveLock;
	List *changes = NIL;
	ListCell *cell;

	foreach (cell, tables)
	{
		Layout *layout = layout_load(lfirst(cell), lock);

		if (!is_for_writing)
			change_rows_require_access(layout->relid);
		PushActiveSnapshot(GetTransactionSnapshot());
		changes = lappend(changes, read_table(lfirst(cell), layout, is_for_writing));
		PopActiveSnapshot();
	}
	return changes;
}
