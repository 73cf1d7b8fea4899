/*
 * keys.c
 *		Drawing a batch, by stepping along the index of a table's key.
 *
 * A backfill starts as one batch that is open at both ends. Drawing cuts a batch in two at a key,
 * so whatever happens to the table meanwhile, the batches have neither gaps nor overlaps. Each
 * query here may see a later state of the table than the one before; that only changes the sizes.
 *
 * The batch that is open at its end remembers a *goal*, the greatest key when the work began. Once
 * the batches have got there the goal is read once more, and the batch that gets to that one is the
 * last. So the work ends, however fast rows are added. The last batch stays open at its end, unless
 * so many rows have been added behind the goal that it would be far larger than the others.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "split/exact_text.h"
#include "split/key_check.h"
#include "split/keys.h"

/* Statistics may know nothing of the keys ahead, and any other plan reads the whole table. */
static const char *const planner_settings[][2] = {{"enable_seqscan", "off"},
												  {"enable_bitmapscan", "off"},
												  {"enable_sort", "off"},
												  {"enable_indexscan", "on"},
												  {"jit", "off"},
												  {"max_parallel_workers_per_gather", "0"}};

/* The most keys in one query: its two bounds, and the goal. */
#define MOST_KEYS 3

/* How many times its size the last batch may come to, and still be open at its end. */
#define MOST_OVERSIZE 8

typedef struct KeyQuery
{
	const Splitting *splitting;
	List *types;          /* of its columns */
	MemoryContext result; /* the caller's */
	StringInfoData sql;
	int count; /* of the parameters, in the three arrays */
	Oid *parameter_types;
	Datum *values;
} KeyQuery;

const char *
keys_collate_clause(const SplitColumn *column)
{
	return column->collation != NULL ? psprintf(" COLLATE %s", column->collation) : "";
}

/* The operators of enums do not take a domain over one. The cast leaves the index usable. */
const char *
keys_column_sql(const char *qualifier, const SplitColumn *column)
{
	const char *name = psprintf("%s%s", qualifier, quote_identifier(column->name));

	return type_is_enum(split_column_type(column)) ? psprintf("%s::%s", name, column->type) : name;
}

static void
add_columns(KeyQuery *query, bool in_order, bool descending)
{
	ListCell *cell;

	foreach (cell, query->splitting->columns)
	{
		const SplitColumn *column = lfirst(cell);

		appendStringInfo(&query->sql, "%s%s%s", foreach_current_index(cell) > 0 ? ", " : "",
						 keys_column_sql("k.", column), keys_collate_clause(column));
		if (in_order)
			appendStringInfo(&query->sql, " %s NULLS %s", descending ? "DESC" : "ASC",
							 column->nulls_first != descending ? "FIRST" : "LAST");
	}
}

/* Add "(a, b) > ($1, $2)", or true if there is no key. */
static void
add_comparison(KeyQuery *query, const char *comparison, const List *key)
{
	int level;
	ListCell *cell;

	if (key == NIL)
	{
		appendStringInfoString(&query->sql, "true");
		return;
	}
	appendStringInfoChar(&query->sql, '(');
	add_columns(query, false, false);
	appendStringInfo(&query->sql, ") %s (", comparison);
	level = exact_text_begin();
	foreach (cell, query->types)
	{
		query->parameter_types[query->count] = lfirst_oid(cell);
		query->values[query->count++] =
			exact_text_read(list_nth(key, foreach_current_index(cell)), lfirst_oid(cell)).value;
		appendStringInfo(&query->sql, "%s$%d", foreach_current_index(cell) > 0 ? ", " : "",
						 query->count);
	}
	exact_text_end(level);
	appendStringInfoChar(&query->sql, ')');
}

/* Add a subquery "k" of the keys within a batch's bounds, in order. */
static void
add_keys(KeyQuery *query, const Piece *within, bool descending, int64 offset, int64 limit)
{
	ListCell *cell;

	appendStringInfoString(&query->sql, " FROM (SELECT ");
	foreach (cell, query->splitting->columns)
		appendStringInfo(&query->sql, "%sk.%s", foreach_current_index(cell) > 0 ? ", " : "",
						 quote_identifier(((const SplitColumn *) lfirst(cell))->name));
	appendStringInfo(&query->sql, " FROM %s k WHERE ", query->splitting->table);
	add_comparison(query, ">", within->after);
	appendStringInfoString(&query->sql, " AND ");
	add_comparison(query, "<=", within->until);
	appendStringInfoString(&query->sql, " ORDER BY ");
	add_columns(query, true, descending);
	appendStringInfo(&query->sql, " OFFSET %lld LIMIT %lld) k", (long long) offset,
					 (long long) limit);
}

/*
 * Returns whether there is a row. SPI takes the snapshot of a query that is not read-only once it
 * has its locks, so a table that was rewritten meanwhile does not look empty.
 */
static bool
execute(KeyQuery *query)
{
	int result = SPI_execute_with_args(query->sql.data, query->count, query->parameter_types,
									   query->values, NULL, false, 0);

	if (result != SPI_OK_SELECT)
		elog(ERROR, "could not read keys: %s", SPI_result_code_string(result));
	resetStringInfo(&query->sql);
	query->count = 0;
	return SPI_processed > 0;
}

static Datum
result_value(int number)
{
	bool is_null;
	Datum value = SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, number, &is_null);

	if (is_null)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("a key column is no longer NOT NULL, and has a null value"));
	return value;
}

/* The key of the nth row within a batch's bounds, or with -1 of the last. NIL if there is none. */
static List *
read_key(KeyQuery *query, const Piece *within, int64 n, bool *reaches_goal)
{
	MemoryContext before;
	List *key = NIL;
	int level;

	appendStringInfoString(&query->sql, "SELECT k.*, ");
	add_comparison(query, ">=", reaches_goal != NULL ? within->goal : NIL);
	add_keys(query, within, n < 0, Max(n - 1, 0), 1);
	if (!execute(query))
		return NIL;

	level = exact_text_begin();
	before = MemoryContextSwitchTo(query->result);
	for (int i = 1; i <= list_length(query->types); i++)
		key = lappend(key,
					  exact_text_write(result_value(i), SPI_gettypeid(SPI_tuptable->tupdesc, i)));
	MemoryContextSwitchTo(before);
	exact_text_end(level);
	if (reaches_goal != NULL)
		*reaches_goal = DatumGetBool(result_value(list_length(query->types) + 1));
	return key;
}

static int64
count_rows(KeyQuery *query, const Piece *within, int64 most)
{
	appendStringInfoString(&query->sql, "SELECT pg_catalog.count(*)");
	add_keys(query, within, false, 0, most);
	execute(query);
	return DatumGetInt64(result_value(1));
}

/* The last batch has rows behind its goal. One that has been halved is too large for them. */
static bool
may_stay_open(KeyQuery *query, const Piece *whole, int64 size)
{
	return whole->most == 0 && read_key(query, whole, MOST_OVERSIZE * size + 1, NULL) == NIL;
}

static Drawing
draw(KeyQuery *query, Piece whole, int64 size)
{
	Drawing drawing = {.batch = whole, .rows = size};
	bool is_open = whole.until == NIL;
	bool reaches_goal = false;
	List *boundary;

	drawing.batch.first = read_key(query, &whole, 1, NULL);
	if (is_open && whole.goal == NIL)
		drawing.batch.goal = whole.goal = read_key(query, &whole, -1, NULL);
	boundary = read_key(query, &whole, size, is_open ? &reaches_goal : NULL);
	drawing.rest = (Piece){.after = boundary,
						   .until = whole.until,
						   .goal = whole.goal,
						   .is_last_pass = whole.is_last_pass || reaches_goal,
						   .size = size};
	drawing.has_rest = boundary != NIL && read_key(query, &drawing.rest, 1, NULL) != NIL;
	if (drawing.has_rest && reaches_goal && !whole.is_last_pass)
		drawing.rest.goal = read_key(query, &drawing.rest, -1, NULL);

	if (!drawing.has_rest ||
		(reaches_goal && whole.is_last_pass && may_stay_open(query, &whole, size)))
	{
		drawing.has_rest = false;
		drawing.batch.last = read_key(query, &whole, -1, NULL);
		drawing.rows = count_rows(query, &whole, PG_INT64_MAX);
		return drawing;
	}
	drawing.has_rest = !(reaches_goal && whole.is_last_pass);
	drawing.batch = (Piece){
		.after = whole.after, .until = boundary, .first = drawing.batch.first, .last = boundary};
	return drawing;
}

Drawing
keys_draw(const Splitting *splitting, const Piece *whole, int64 size)
{
	int most_parameters = MOST_KEYS * list_length(splitting->columns);
	KeyQuery query = {.splitting = splitting,
					  .result = CurrentMemoryContext,
					  .parameter_types = palloc(most_parameters * sizeof(Oid)),
					  .values = palloc(most_parameters * sizeof(Datum))};
	int level = NewGUCNestLevel();
	Drawing drawing;
	ListCell *cell;

	Assert(splitting->table != NULL && size > 0);
	key_check(splitting);
	foreach (cell, splitting->columns)
		query.types = lappend_oid(query.types, split_column_type(lfirst(cell)));
	for (size_t i = 0; i < lengthof(planner_settings); i++)
		set_config_option(planner_settings[i][0], planner_settings[i][1], PGC_USERSET,
						  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	initStringInfo(&query.sql);
	SPI_connect();
	drawing = draw(&query, *whole, size);
	SPI_finish();
	AtEOXact_GUC(true, level);
	drawing.batch.size = 0;
	return drawing;
}
