/*
 * change_rows.c
 *		The rows that backfill_diff and backfill_changes return, and who may see them.
 *
 * Rows are captured whole and from the table itself, whereas whoever wrote them may have needed
 * only UPDATE on one column, or a privilege on a view. So writing a row gives no right to see it.
 */
#include "postgres.h"

#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "statement/obstacles.h"
#include "undo/change_rows.h"
#include "undo/row_json.h"

typedef struct Output
{
	ReturnSetInfo *set;
	const ChangeSource *source;
	int64 room;
	MemoryContext scratch;

	const TableChanges *table;
	TupleDesc shown; /* the table's type, in which the columns that are not shown are dropped */
} Output;

/* NULL if nothing keeps the current user from selecting all of the table. */
static const char *
why_hidden(Oid relid)
{
	if (compat_schema_aclcheck(get_rel_namespace(relid), GetUserId(), ACL_USAGE) != ACLCHECK_OK)
		return "That needs the USAGE privilege on its schema.";
	if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
		pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ALL) != ACLCHECK_OK)
		return "That needs the SELECT privilege on every column of the table.";
	if (obstacle_row_security(relid))
		return "Row-level security applies to this role, and may hide some of the rows.";
	return NULL;
}

bool
change_rows_may_see(Oid relid)
{
	return why_hidden(relid) == NULL;
}

void
change_rows_require_access(Oid relid)
{
	const char *reason = why_hidden(relid);

	if (reason != NULL)
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied to see the changes to table %s", get_rel_name(relid)),
				 errdetail_internal("%s", reason)));
}

/* A column that is newer than the rows, or virtual, is NULL in them, which is not its value. */
static TupleDesc
shown_type(const TableChanges *table)
{
	TupleDesc type = table->type;
	TupleDesc shown = CreateTupleDescCopy(type);

	for (int i = 0; i < type->natts; i++)
	{
		char generated = TupleDescAttr(type, i)->attgenerated;

		if (bms_is_member(i + 1, table->added) ||
			(generated != '\0' && generated != ATTRIBUTE_GENERATED_STORED))
			TupleDescAttr(shown, i)->attisdropped = true;
		if (bms_is_member(i + 1, table->as_text))
			TupleDescAttr(shown, i)->atttypid = TEXTOID;
	}
	return shown;
}

static Datum
as_jsonb(const Output *output, TupleTableSlot *row)
{
	return row != NULL ? row_as_jsonb(output->shown, row_values_of(row)) : (Datum) 0;
}

static Datum
changed_columns(TupleDesc type, RowValues old, RowValues new)
{
	ArrayBuildState *names = initArrayResult(TEXTOID, CurrentMemoryContext, false);

	for (int i = 0; i < type->natts; i++)
	{
		if (!column_is_same(type, i, old, new))
			accumArrayResult(names, CStringGetTextDatum(NameStr(TupleDescAttr(type, i)->attname)),
							 false, TEXTOID, CurrentMemoryContext);
	}
	return makeArrayResult(names, CurrentMemoryContext);
}

static void
return_change(Output *output, const char *change, TupleTableSlot *old, TupleTableSlot *new)
{
	const ChangeSource *source = output->source;
	bool is_update = old != NULL && new != NULL;
	Datum values[] = {
		Int64GetDatum(source->run_id),
		CStringGetTextDatum(source->label != NULL ? source->label : ""),
		CStringGetTextDatum(source->asset),
		ObjectIdGetDatum(output->table->relid),
		CStringGetTextDatum(change),
		as_jsonb(output, old),
		as_jsonb(output, new),
		is_update ? changed_columns(output->shown, row_values_of(old), row_values_of(new)) : 0};
	bool nulls[] = {false, !source->label, false, false, false, !old, !new, !is_update};

	tuplestore_putvalues(output->set->setResult, output->set->setDesc, values, nulls);
}

static TupleTableSlot *
begin_reading(Tuplestorestate *store, TupleDesc type)
{
	if (store == NULL)
		return NULL;
	tuplestore_rescan(store);
	return MakeSingleTupleTableSlot(type, &TTSOpsMinimalTuple);
}

static bool
next_row(Tuplestorestate *store, TupleTableSlot *row)
{
	return store == NULL || tuplestore_gettupleslot(store, true, false, row);
}

static void
return_changes(Output *output, const char *change, Tuplestorestate *olds, Tuplestorestate *news)
{
	TupleTableSlot *old = begin_reading(olds, output->table->type);
	TupleTableSlot *new = begin_reading(news, output->table->type);

	for (; output->room > 0 && next_row(olds, old) && next_row(news, new); output->room--)
	{
		MemoryContext previous = MemoryContextSwitchTo(output->scratch);

		CHECK_FOR_INTERRUPTS();
		return_change(output, change, old, new);
		MemoryContextSwitchTo(previous);
		MemoryContextReset(output->scratch);
	}
	if (old != NULL)
		ExecDropSingleTupleTableSlot(old);
	if (new != NULL)
		ExecDropSingleTupleTableSlot(new);
}

int64
change_rows_return(ReturnSetInfo *set, const ChangeSource *source, List *changes, int64 limit)
{
	Output output = {.set = set, .source = source, .room = limit};
	int64 total = 0;
	ListCell *cell;

	output.scratch =
		AllocSetContextCreate(CurrentMemoryContext, "backfill change", ALLOCSET_DEFAULT_SIZES);
	foreach (cell, changes)
	{
		const TableChanges *table = lfirst(cell);

		change_rows_require_access(table->relid);
		output.table = table;
		output.shown = shown_type(table);
		return_changes(&output, "delete", table->deleted, NULL);
		return_changes(&output, "update", table->before, table->after);
		return_changes(&output, "insert", NULL, table->inserted);
		total += tuplestore_tuple_count(table->deleted) + tuplestore_tuple_count(table->before) +
				 tuplestore_tuple_count(table->inserted);
	}
	MemoryContextDelete(output.scratch);
	return total;
}
