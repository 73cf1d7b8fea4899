/*
 * source_rows.c
 *		The rows of a source, read once and stored, with what their keys turned out to be.
 *
 * The delete and the write must see the same rows, even from a source that is volatile or remote.
 * Reading them first also tells the planner how many there are and which part of the target they
 * can match. Rows go to disk beyond work_mem.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "compat.h"
#include "statement/row_value.h"
#include "statement/source_rows.h"

typedef struct KeyReader
{
	RowValue value;
	TypeCacheEntry *type;
} KeyReader;

typedef struct Reader
{
	SourceRows *rows;
	MemoryContext context;
	ExprContext *per_row;
	ProjectionInfo *conversion;
	KeyReader *keys;
} Reader;

bool
key_type_is_time(Oid type)
{
	Oid base = getBaseType(type);

	return base == DATEOID || base == TIMESTAMPOID || base == TIMESTAMPTZOID;
}

static int
compare(const KeyValues *values, TypeCacheEntry *type, Datum a, Datum b)
{
	return a == b ? 0
				  : DatumGetInt32(
						FunctionCall2Coll(&type->cmp_proc_finfo, values->key->collation, a, b));
}

static void
remember(const Reader *reader, const TypeCacheEntry *type, Datum *place, Datum value)
{
	MemoryContext previous = MemoryContextSwitchTo(reader->context);

	if (!type->typbyval && *place != 0)
		pfree(DatumGetPointer(*place));
	*place = type->typlen == -1 ? PointerGetDatum(PG_DETOAST_DATUM_COPY(value))
								: datumCopy(value, type->typbyval, type->typlen);
	MemoryContextSwitchTo(previous);
}

static void
note_value(const Reader *reader, KeyValues *values, TypeCacheEntry *type, Datum value)
{
	if (!values->any_value)
	{
		values->any_value = true;
		remember(reader, type, &values->least, value);
		remember(reader, type, &values->greatest, value);
	}
	else if (!values->key->ranged)
		values->several =
			values->several || !datum_image_eq(values->least, value, type->typbyval, type->typlen);
	else if (compare(values, type, value, values->greatest) > 0)
	{
		values->several = true;
		remember(reader, type, &values->greatest, value);
	}
	else if (compare(values, type, value, values->least) < 0)
	{
		values->several = true;
		remember(reader, type, &values->least, value);
	}
}

static void
note_keys(const Reader *reader, TupleTableSlot *row)
{
	for (int i = 0; i < list_length(reader->rows->layout->keys); i++)
	{
		KeyValues *values = &reader->rows->keys[i];
		NullableDatum key = row_value_get(&reader->keys[i].value, row, reader->per_row);

		if (key.isnull)
			values->any_null = true;
		else
			note_value(reader, values, reader->keys[i].type, key.value);
	}
}

bool
row_types_agree(TupleDesc a, TupleDesc b)
{
	bool same = a->natts == b->natts;

	for (int i = 0; same && i < a->natts; i++)
		same = TupleDescAttr(a, i)->atttypid == TupleDescAttr(b, i)->atttypid;
	return same;
}

static void
store_row(TupleTableSlot *row, void *arg)
{
	const Reader *reader = arg;
	MemoryContext previous;

	/* Functions are not locked, so one could be replaced between analysis and planning. */
	if (reader->rows->count++ == 0 &&
		!row_types_agree(reader->rows->layout->read, row->tts_tupleDescriptor))
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("the columns of the source changed while it was being planned")));
	ResetExprContext(reader->per_row);
	reader->per_row->ecxt_scantuple = row;
	if (reader->conversion != NULL)
		row = ExecProject(reader->conversion);
	tuplestore_puttupleslot(reader->rows->store, row);
	previous = MemoryContextSwitchTo(reader->per_row->ecxt_per_tuple_memory);
	note_keys(reader, row);
	MemoryContextSwitchTo(previous);
}

static Reader
start_reading(SourceRows *rows)
{
	const RowLayout *layout = rows->layout;
	Reader reader = {.rows = rows,
					 .context = CurrentMemoryContext,
					 .per_row = CreateStandaloneExprContext(),
					 .keys = palloc(list_length(layout->keys) * sizeof(KeyReader))};

	if (layout->conversions != NIL)
		reader.conversion = ExecBuildProjectionInfo(
			layout->conversions, reader.per_row,
			MakeSingleTupleTableSlot(layout->stored, &TTSOpsVirtual), NULL, NULL);
	for (int i = 0; i < list_length(layout->keys); i++)
	{
		const Key *key = list_nth(layout->keys, i);

		rows->keys[i] = (KeyValues){.key = key, .type = exprType((Node *) key->value)};
		reader.keys[i].value = row_value_prepare(key->value);
		reader.keys[i].type = lookup_type_cache(rows->keys[i].type, TYPECACHE_CMP_PROC_FINFO);
	}
	return reader;
}

/* Where the source is not run, a time is taken to be the interval's start, if there is one. */
static void
assume_values(KeyValues *values, const Slice *slice)
{
	Oid type = getBaseType(values->type);

	values->any_value = true;
	values->unknown = values->several = !slice->has_interval || !key_type_is_time(type);
	if (values->unknown)
		return;
	values->least = TimestampTzGetDatum(slice->start);
	if (type == DATEOID)
		values->least = DirectFunctionCall1(timestamptz_date, values->least);
	else if (type == TIMESTAMPOID)
		values->least = DirectFunctionCall1(timestamptz_timestamp, values->least);
}

void
source_rows_declare(Bindings *bindings, const RowLayout *layout)
{
	bindings->rows = palloc0(sizeof(EphemeralNamedRelationData));
	bindings->rows->md.name = pstrdup(layout->name);
	bindings->rows->md.tupdesc = layout->stored;
	bindings->rows->md.enrtype = ENR_NAMED_TUPLESTORE;
	bindings->rows->reldata = tuplestore_begin_heap(false, false, work_mem);
	bindings->environment = create_queryEnv();
	register_ENR(bindings->environment, bindings->rows);
}

SourceRows *
source_rows_read(Execution *execution, const RowLayout *layout, const SqlText *source)
{
	SourceRows *rows = palloc0(sizeof(SourceRows));
	Bindings with_rows = execution->bindings;
	Reader reader;
	uint64 count;

	Assert(layout->conversions != NIL || row_types_agree(layout->read, layout->stored));
	source_rows_declare(&with_rows, layout);
	rows->layout = layout;
	rows->store = with_rows.rows->reldata;
	rows->keys = palloc(list_length(layout->keys) * sizeof(KeyValues));
	reader = start_reading(rows);
	count = execute_step(execution, (Step){.kind = STEP_SOURCE,
										   .sql = source,
										   .has_no_effect = layout->has_no_effect,
										   .on_row = store_row,
										   .arg = &reader});
	FreeExprContext(reader.per_row, true);

	if (execution->analyzed != NULL)
	{
		rows->count = count;
		for (int i = 0; i < list_length(layout->keys); i++)
			assume_values(&rows->keys[i], &execution->values->slice);
	}
	with_rows.rows->md.enrtuples = (double) rows->count;
	execution->bindings = with_rows;
	return rows;
}

void
source_rows_replace(Execution *execution, SourceRows *rows, Tuplestorestate *store)
{
	tuplestore_end(rows->store);
	rows->store = execution->bindings.rows->reldata = store;
	rows->count = tuplestore_tuple_count(store);
	execution->bindings.rows->md.enrtuples = (double) rows->count;
}

void
source_rows_rewind(Tuplestorestate *store)
{
	tuplestore_select_read_pointer(store, tuplestore_alloc_read_pointer(store, EXEC_FLAG_REWIND));
	tuplestore_rescan(store);
}

void
source_rows_put(TupleTableSlot *row, void *store)
{
	tuplestore_puttupleslot(store, row);
}

void
source_rows_visit(Tuplestorestate *store, TupleDesc type, RowCallback visit, void *arg)
{
	TupleTableSlot *row = MakeSingleTupleTableSlot(type, &TTSOpsMinimalTuple);

	source_rows_rewind(store);
	while (tuplestore_gettupleslot(store, true, false, row))
	{
		CHECK_FOR_INTERRUPTS();
		visit(row, arg);
	}
	ExecDropSingleTupleTableSlot(row);
}

void
sql_add_source_rows(SqlText *sql, const RowLayout *layout, const char *alias)
{
	TupleDesc type = layout->stored;

	if (!layout->by_function)
	{
		sql_add(sql, "%s", layout->name);
		if (alias != NULL)
			sql_add(sql, " AS %s", alias);
		return;
	}
	sql_add(sql, "(SELECT stored.* FROM (SELECT * FROM backfill_catalog.source_rows() AS (");
	for (int i = 0; i < type->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(type, i);

		sql_add(sql, "%sc%d %s", i > 0 ? ", " : "", i + 1,
				format_type_with_typemod(column->atttypid, column->atttypmod));
		if (column->attcollation != get_typcollation(column->atttypid) &&
			OidIsValid(column->attcollation))
			sql_add(sql, " COLLATE %s", generate_collation_name(column->attcollation));
	}

	/* Without a local table, a query for a single shard would be sent whole to another node. */
	sql_add(sql, ")) AS stored, (SELECT 1 FROM pg_catalog.pg_am LIMIT 1) AS here");
	sql_add(sql, ") AS %s (", alias != NULL ? alias : layout->name);
	for (int i = 0; i < type->natts; i++)
		sql_add(sql, "%s%s", i > 0 ? ", " : "",
				quote_identifier(NameStr(TupleDescAttr(type, i)->attname)));
	sql_add(sql, ")");
}
