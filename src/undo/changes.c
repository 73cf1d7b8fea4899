/*
 * changes.c
 *		What one attempt has changed, as the difference between its tables before and after it.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/tupconvert.h"
#include "catalog/partition.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "compat.h"
#include "statement/capture.h"
#include "statement/source_rows.h"
#include "undo/change_rows.h"
#include "undo/changes.h"
#include "undo/netting.h"

/* A table while the script is running, when its changes are all that has been written to it. */
typedef struct Written
{
	TableChanges *changes;
	const char *name;
	RowKey *key;
	WriteHistory history;
	CommandId first_adding; /* the least that gave it new rows, or InvalidCommandId, the greatest */
} Written;

typedef struct Gathering
{
	MemoryContext context;
	MemoryContext scratch; /* reset after each row */
	List *tables;          /* of Written */
	Written *table;        /* whose rows are arriving */
	CommandId command;
} Gathering;

TableChanges *
table_changes_create(Oid relid, int position)
{
	Relation relation = relation_open(relid, NoLock);
	TableChanges *changes = palloc(sizeof(TableChanges));
	int kilobytes = capture_memory_share(position);

	*changes = (TableChanges){.relid = relid,
							  .type = CreateTupleDescCopyConstr(RelationGetDescr(relation)),
							  .deleted = tuplestore_begin_heap(false, false, kilobytes),
							  .inserted = tuplestore_begin_heap(false, false, kilobytes),
							  .before = tuplestore_begin_heap(false, false, kilobytes),
							  .after = tuplestore_begin_heap(false, false, kilobytes),
							  .kilobytes = kilobytes};
	relation_close(relation, NoLock);
	return changes;
}

void
changes_free(List *changes)
{
	ListCell *cell;

	foreach (cell, changes)
	{
		const TableChanges *table = lfirst(cell);

		tuplestore_end(table->deleted);
		tuplestore_end(table->inserted);
		tuplestore_end(table->before);
		tuplestore_end(table->after);
	}
}

static Written *
find_table(const Gathering *gathering, Oid relid)
{
	ListCell *cell;

	foreach (cell, gathering->tables)
	{
		if (((Written *) lfirst(cell))->changes->relid == relid)
			return lfirst(cell);
	}
	return NULL;
}

/* Statements that would do this are refused, but a function may. "now" is NULL if it is gone. */
static void
require_same_table(const Written *table, Relation now)
{
	if (now == NULL || !row_types_agree(table->changes->type, RelationGetDescr(now)))
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("cannot capture the changes to table \"%s\"", table->name),
				 errdetail("The run wrote to it, and then dropped it or altered its columns.")));
}

static void
begin_table(void *arg, Relation relation, CommandId command)
{
	Gathering *gathering = arg;
	MemoryContext previous = MemoryContextSwitchTo(gathering->context);
	Written *table = find_table(gathering, RelationGetRelid(relation));

	if (table == NULL)
	{
		table = palloc0(sizeof(Written));
		table->changes =
			table_changes_create(RelationGetRelid(relation), list_length(gathering->tables));
		table->name = pstrdup(RelationGetRelationName(relation));
		table->first_adding = InvalidCommandId;
		table->key = row_key_of_table(relation);
		gathering->tables = lappend(gathering->tables, table);
	}
	require_same_table(table, relation);
	gathering->table = table;
	gathering->command = command;
	MemoryContextSwitchTo(previous);
}

static bool
is_out_of_line(const FormData_pg_attribute *column, RowValues row, int i)
{
	return !row.nulls[i] && column->attlen == -1 &&
		   VARATT_IS_EXTERNAL(DatumGetPointer(row.values[i]));
}

/* A tuple from before ADD COLUMN is short, and one from before DROP COLUMN has that value still. */
static bool
can_store_as_it_is(TupleDesc type, TupleTableSlot *slot)
{
	RowValues row = row_values_of(slot);

	for (int i = 0; i < type->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(type, i);

		if ((column->attisdropped && !row.nulls[i]) || is_out_of_line(column, row, i))
			return false;
	}
	return TTS_IS_MINIMALTUPLE(slot) &&
		   HeapTupleHeaderGetNatts(((MinimalTupleTableSlot *) slot)->tuple->t_data) == type->natts;
}

/* Out-of-line values are fetched now, while they are sure to exist. They stay compressed. */
static void
store_row(Tuplestorestate *store, TupleDesc type, TupleTableSlot *slot)
{
	RowValues row = row_values_of(slot);
	RowValues copy;

	if (can_store_as_it_is(type, slot))
	{
		tuplestore_puttupleslot(store, slot);
		return;
	}
	copy = (RowValues){palloc(type->natts * sizeof(Datum)), palloc(type->natts * sizeof(bool))};
	for (int i = 0; i < type->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(type, i);

		copy.values[i] = row.values[i];
		copy.nulls[i] = row.nulls[i] || column->attisdropped;
		if (is_out_of_line(column, copy, i))
			copy.values[i] = PointerGetDatum(
				detoast_external_attr((struct varlena *) DatumGetPointer(row.values[i])));
	}
	tuplestore_putvalues(store, type, copy.values, copy.nulls);
}

static void
store_update(Written *table, TupleTableSlot *before, TupleTableSlot *after)
{
	const TableChanges *changes = table->changes;
	RowValues old = row_values_of(before);
	RowValues new = row_values_of(after);

	if (rows_are_same(changes->type, old, new))
		return;
	if (!row_has_key(table->key, old) || !keys_are_equal(table->key, old, new))
		table->history.has_other_key = true;
	store_row(changes->before, changes->type, before);
	store_row(changes->after, changes->type, after);
}

static void
receive(void *arg, TupleTableSlot *old, TupleTableSlot *new)
{
	const Gathering *gathering = arg;
	MemoryContext previous = MemoryContextSwitchTo(gathering->scratch);
	Written *table = gathering->table;
	const TableChanges *changes = table->changes;

	if (old != NULL && table->first_adding < gathering->command)
		table->history.may_rewrite = true;
	if (new != NULL)
		table->first_adding = Min(table->first_adding, gathering->command);
	if (old != NULL && new != NULL)
		store_update(table, old, new);
	else if (old != NULL)
		store_row(changes->deleted, changes->type, old);
	else
		store_row(changes->inserted, changes->type, new);
	MemoryContextSwitchTo(previous);
	MemoryContextReset(gathering->scratch);
}

/* The highest of the tables that were written of which this one is a partition, or NULL. */
static Written *
written_ancestor(const Gathering *gathering, Oid relid)
{
	Written *highest = NULL;
	ListCell *cell;

	foreach (cell, get_rel_relispartition(relid) ? get_partition_ancestors(relid) : NIL)
	{
		Written *table = find_table(gathering, lfirst_oid(cell));

		highest = table != NULL ? table : highest;
	}
	return highest;
}

/* Reads one of a partition's stores as rows of its ancestor. */
typedef struct Converter
{
	Tuplestorestate *store; /* or NULL */
	AttrMap *map;
	TupleTableSlot *own;
	TupleTableSlot *converted;
} Converter;

static Converter
begin_converting(Tuplestorestate *store, TupleDesc from, TupleDesc to)
{
	return (Converter){store, compat_map_columns_by_name(from, to),
					   MakeSingleTupleTableSlot(from, &TTSOpsMinimalTuple),
					   MakeSingleTupleTableSlot(to, &TTSOpsVirtual)};
}

static TupleTableSlot *
next_converted(const Converter *rows)
{
	CHECK_FOR_INTERRUPTS();
	if (rows->store == NULL || !tuplestore_gettupleslot(rows->store, true, false, rows->own))
		return NULL;
	return execute_attr_map_slot(rows->map, rows->own, rows->converted);
}

static void
receive_again(Gathering *gathering, TupleDesc type, Tuplestorestate *old, Tuplestorestate *new)
{
	Converter old_rows = begin_converting(old, type, gathering->table->changes->type);
	Converter new_rows = begin_converting(new, type, gathering->table->changes->type);

	for (;;)
	{
		TupleTableSlot *old_row = next_converted(&old_rows);
		TupleTableSlot *new_row = next_converted(&new_rows);

		if (old_row == NULL && new_row == NULL)
			break;
		receive(gathering, old_row, new_row);
	}
}

/*
 * A row may have been written both through its partition and through an ancestor. A partition that
 * was written alone stays as it is, since the owner may have no privilege on its ancestors.
 */
static void
fold_partitions(Gathering *gathering)
{
	ListCell *cell;

	foreach (cell, gathering->tables)
	{
		TableChanges *partition = ((Written *) lfirst(cell))->changes;

		gathering->table = written_ancestor(gathering, partition->relid);
		if (gathering->table == NULL)
			continue;
		gathering->table->history.may_rewrite = true;
		receive_again(gathering, partition->type, partition->deleted, NULL);
		receive_again(gathering, partition->type, partition->before, partition->after);
		receive_again(gathering, partition->type, NULL, partition->inserted);
		changes_free(list_make1(partition));
		gathering->tables = foreach_delete_current(gathering->tables, cell);
	}
}

static void
require_same_tables(const List *tables)
{
	ListCell *cell;

	foreach (cell, tables)
	{
		const Written *table = lfirst(cell);
		Relation relation = try_relation_open(table->changes->relid, NoLock);

		require_same_table(table, relation);
		relation_close(relation, NoLock);
	}
}

static bool
is_empty(const TableChanges *changes)
{
	return tuplestore_tuple_count(changes->deleted) == 0 &&
		   tuplestore_tuple_count(changes->inserted) == 0 &&
		   tuplestore_tuple_count(changes->before) == 0;
}

RowCounts
changes_of_script(Script *script, const RunValues *values, List **changes)
{
	Gathering gathering = {.context = CurrentMemoryContext,
						   .scratch = AllocSetContextCreate(CurrentMemoryContext, "backfill row",
															ALLOCSET_DEFAULT_SIZES)};
	RowCounts counts =
		capture_script(script, values, &(RowReceiver){begin_table, receive, &gathering});
	ListCell *cell;

	require_same_tables(gathering.tables);
	fold_partitions(&gathering);
	*changes = NIL;
	foreach (cell, gathering.tables)
	{
		const Written *table = lfirst(cell);

		net_changes(table->changes, table->key, table->history);

		/* Otherwise a writer could learn a hidden value from whether writing it is a change. */
		if (is_empty(table->changes) && change_rows_may_see(table->changes->relid))
			changes_free(list_make1(table->changes));
		else
			*changes = lappend(*changes, table->changes);
	}
	MemoryContextDelete(gathering.scratch);
	return counts;
}
