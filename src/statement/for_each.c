/*
 * for_each.c
 *		The query of for_each, whose rows become runs.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "markers/marker_names.h"
#include "split/exact_text.h"
#include "statement/condition.h"
#include "statement/for_each.h"
#include "statement/source_rows.h"

/* Of all the rows as they are stored, in megabytes. They are held in memory until then. */
#define MOST_MEGABYTES 256

typedef struct Reading
{
	int64 most;
	MemoryContext result;
	MemoryContext per_row;
	TupleDesc columns;
	Tuplestorestate *rows;
	size_t bytes;
	EachRow each;
} Reading;

/* A domain's base type is enough to hold its values, and its constraints may change. */
static const char *
name_of_type(Oid type, const char *column)
{
	HeapTuple tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(getBaseType(type)));
	const FormData_pg_type *row = tuple != NULL ? (Form_pg_type) GETSTRUCT(tuple) : NULL;

	if (row == NULL || row->typtype == TYPTYPE_PSEUDO || isAnyTempNamespace(row->typnamespace))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" of for_each has type %s, which cannot be stored", column,
					   format_type_be(type)),
				errhint("Select its fields, or cast it to another type."));
	return quote_qualified_identifier(get_namespace_name(row->typnamespace), NameStr(row->typname));
}

static List *
describe_columns(TupleDesc result)
{
	List *columns = NIL;

	if (result->natts == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("for_each must return at least one column"));
	for (int i = 0; i < result->natts; i++)
	{
		const char *name = NameStr(TupleDescAttr(result, i)->attname);
		int length = (int) strlen(name);
		SplitColumn *column = palloc0(sizeof(SplitColumn));

		if (marker_name_length(name) != length)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("column \"%s\" of for_each cannot be the name of a marker", name),
					errhint("Name it with AS, in letters, digits and underscores."));
		column->name = downcase_identifier(name, length, false, false);
		column->type = name_of_type(TupleDescAttr(result, i)->atttypid, name);
		columns = lappend(columns, column);
	}
	return columns;
}

static void
keep_row(TupleTableSlot *row, void *arg)
{
	Reading *reading = arg;

	if (tuplestore_tuple_count(reading->rows) >= reading->most)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("for_each returns more than %lld rows", (long long) reading->most),
				errdetail("Each row is a run, and backfill.max_runs limits those."),
				errhint("To go through a large table, use over."));
	tuplestore_puttupleslot(reading->rows, row);
}

/* Equal values hash alike, even 1.0 and 1.00. A type that has no hash is never told apart. */
static int
mark_of(Datum value, const FormData_pg_attribute *column)
{
	TypeCacheEntry *type = lookup_type_cache(column->atttypid, TYPECACHE_HASH_PROC_FINFO);

	if (!OidIsValid(type->hash_proc))
		return 0;
	return DatumGetInt32(
		FunctionCall1Coll(&type->hash_proc_finfo, get_typcollation(column->atttypid), value));
}

static void
add_piece(TupleTableSlot *row, void *arg)
{
	Reading *reading = arg;
	MemoryContext caller = MemoryContextSwitchTo(reading->per_row);
	Piece piece = {0};
	Jsonb *stored;

	slot_getallattrs(row);
	for (int i = 0; i < reading->columns->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(reading->columns, i);
		Datum value = row->tts_values[i];
		bool is_null = row->tts_isnull[i];

		piece.values =
			lappend(piece.values, is_null ? NULL : exact_text_write(value, column->atttypid));
		if (i < SLICE_MARKS)
			piece.marks = lappend_int(piece.marks, is_null ? 0 : mark_of(value, column));
	}
	stored = piece_to_jsonb(&piece);
	if ((reading->bytes += VARSIZE(stored)) > (size_t) MOST_MEGABYTES * 1024 * 1024)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("for_each returns too much: the limit is %d MB", MOST_MEGABYTES),
				errhint("Return only a key, and have the SQL look up the rest."));

	MemoryContextSwitchTo(reading->result);
	reading->each.pieces =
		lappend(reading->each.pieces, memcpy(palloc(VARSIZE(stored)), stored, VARSIZE(stored)));
	MemoryContextSwitchTo(caller);
	MemoryContextReset(reading->per_row);
}

/* The rows are made into text only afterwards, since that changes settings. */
static void
read_rows(Execution *execution, void *arg)
{
	const Statement *statement = execution->statement;
	Reading *reading = arg;
	const Prepared *prepared =
		prepared_get(&execution->kept->prepared,
					 sql_text_of_range(statement->text, statement->range), &execution->bindings);
	MemoryContext caller = MemoryContextSwitchTo(reading->result);
	int level;

	if (llast_node(Query, prepared->source->query_list)->hasModifyingCTE)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("for_each must not change rows"),
				errdetail("backfill_preview and backfill_dry_run execute it too."));
	reading->columns = CreateTupleDescCopy(prepared->source->resultDesc);
	reading->each.splitting.columns = describe_columns(reading->columns);
	reading->rows = tuplestore_begin_heap(false, false, work_mem);
	MemoryContextSwitchTo(caller);
	execute_as_written(execution, keep_row, reading);

	level = exact_text_begin();
	source_rows_visit(reading->rows, reading->columns, add_piece, reading);
	exact_text_end(level);
	tuplestore_end(reading->rows);
}

EachRow
for_each_read(const char *sql, Jsonb *params, int64 most)
{
	Reading reading = {.most = most, .result = CurrentMemoryContext};
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "backfill for_each", ALLOCSET_DEFAULT_SIZES);

	reading.per_row = AllocSetContextCreate(context, "backfill row", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(context);
	execution_run(
		(Execution){.kept = statement_keep(condition_parse("for_each", sql, params, NULL))},
		read_rows, &reading);
	MemoryContextSwitchTo(reading.result);
	MemoryContextDelete(context);
	return reading.each;
}
