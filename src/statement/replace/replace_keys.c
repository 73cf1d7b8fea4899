/*
 * replace_keys.c
 *		Selecting the target rows whose keys equal those of some source row, for REPLACE USING.
 *
 * NULL keys match each other. IS NOT DISTINCT FROM would say so, but defeats indexes and hash
 * joins, so each pattern of NULLs that the source has gets a condition of its own.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "statement/fragments.h"
#include "statement/replace/replace.h"

/* About how many values one DELETE names. */
#define BATCH_VALUES 200

typedef struct Patterns
{
	const SourceRows *rows;
	int key_count;
	List *found; /* of Bitmapset: which keys are NULL */
} Patterns;

typedef struct Batch
{
	Execution *execution;
	const SourceRows *rows;
	ParamListInfo markers;
	MemoryContext context;
	SqlText *sql; /* NULL while it is empty */
} Batch;

static AttrNumber
key_number(const Key *key)
{
	return ((const Var *) key->value)->varattno;
}

static const char *
key_name(const RowLayout *layout, const Key *key)
{
	return quote_identifier(NameStr(TupleDescAttr(layout->stored, key_number(key) - 1)->attname));
}

/* Of a composite value, IS NULL asks about the fields. */
static const char *
null_test(const KeyValues *values, bool isnull)
{
	if (type_is_rowtype(values->type))
		return isnull ? "IS NOT DISTINCT FROM NULL" : "IS DISTINCT FROM NULL";
	return isnull ? "IS NULL" : "IS NOT NULL";
}

static void
note_pattern(TupleTableSlot *row, void *arg)
{
	Patterns *patterns = arg;
	Bitmapset *nulls = NULL;
	ListCell *cell;

	for (int i = 0; i < patterns->key_count; i++)
	{
		if (slot_attisnull(row, key_number(patterns->rows->keys[i].key)))
			nulls = bms_add_member(nulls, i);
	}
	foreach (cell, patterns->found)
	{
		if (bms_equal(lfirst(cell), nulls))
		{
			bms_free(nulls);
			return;
		}
	}
	patterns->found = lappend(patterns->found, nulls);
}

static List *
null_patterns(const SourceRows *rows, int key_count)
{
	Patterns patterns = {.rows = rows, .key_count = key_count};

	for (int i = 0; i < key_count; i++)
	{
		if (rows->keys[i].any_null)
		{
			source_rows_visit(rows->store, rows->layout->stored, note_pattern, &patterns);
			return patterns.found;
		}
	}
	return list_make1(NULL);
}

/* Without DISTINCT, a million rows of one key could end up in one bucket of a hash table. */
static void
add_join(SqlText *sql, const SourceRows *rows, int key_count, const Bitmapset *nulls,
		 const List *joined)
{
	const RowLayout *layout = rows->layout;
	const char *word = "WHERE";
	ListCell *cell;

	sql_add(sql, " AND EXISTS (SELECT FROM (SELECT DISTINCT ");
	foreach (cell, joined)
		sql_add(sql, "%s%s", cell == list_head(joined) ? "" : ", ", key_name(layout, lfirst(cell)));
	sql_add(sql, " FROM %s", layout->name);
	for (int i = 0; i < key_count; i++)
	{
		if (!rows->keys[i].any_null)
			continue;
		sql_add(sql, " %s %s %s", word, key_name(layout, rows->keys[i].key),
				null_test(&rows->keys[i], bms_is_member(i, nulls)));
		word = "AND";
	}
	sql_add(sql, ") AS %s", layout->name);
	foreach (cell, joined)
	{
		const Key *key = lfirst(cell);

		sql_add(sql, " %s %s %s %s.%s", cell == list_head(joined) ? "WHERE" : "AND", key->column,
				key_operator(key, "="), layout->name, key_name(layout, key));
	}
	sql_add(sql, ")");
}

static SqlText *
pattern_condition(Execution *execution, SourceRows *rows, const Bitmapset *nulls)
{
	int key_count = list_length(execution->statement->keys);
	SqlText *sql = sql_text_create(execution->statement->text);
	SqlText *condition;
	List *joined = NIL;

	for (int i = 0; i < key_count; i++)
	{
		KeyValues *values = &rows->keys[i];

		if (bms_is_member(i, nulls))
		{
			sql_add(sql, " AND %s %s", values->key->column, null_test(values, true));
			continue;
		}
		sql_add_narrowing(sql, execution, values);
		if (values->several)
			joined = lappend(joined, unconstify(Key *, values->key));
	}
	if (joined != NIL)
		add_join(sql, rows, key_count, nulls, joined);

	/* Every key has added something, and none of it is the user's text. */
	condition = sql_text_create(sql->text);
	sql_add(condition, "%s", sql->buffer.data + strlen(" AND "));
	return condition;
}

List *
replace_key_conditions(Execution *execution, SourceRows *rows)
{
	List *patterns = null_patterns(rows, list_length(execution->statement->keys));
	List *conditions = NIL;
	ListCell *cell;

	foreach (cell, patterns)
	{
		CHECK_FOR_INTERRUPTS();
		conditions = lappend(conditions, pattern_condition(execution, rows, lfirst(cell)));
	}
	return conditions;
}

bool
replace_keys_need_join(const Execution *execution, const SourceRows *rows)
{
	for (int i = 0; i < list_length(execution->statement->keys); i++)
	{
		if (rows->keys[i].several)
			return true;
	}
	return false;
}

static void
send_batch(Batch *batch)
{
	MemoryContext previous = MemoryContextSwitchTo(batch->context);

	if (batch->sql != NULL)
		execute_step(batch->execution, (Step){.kind = STEP_REMOVE, .sql = batch->sql});
	MemoryContextSwitchTo(previous);
	batch->execution->bindings.params = batch->markers;
	batch->sql = NULL;
	if (batch->execution->analyzed == NULL)
		MemoryContextReset(batch->context);
}

static void
add_value(Batch *batch, int i, TupleTableSlot *row)
{
	const KeyValues *values = &batch->rows->keys[i];
	const Key *key = values->key;
	const FormData_pg_attribute *column =
		TupleDescAttr(batch->rows->layout->stored, key_number(key) - 1);
	NullableDatum value = {.value = values->least};
	int param;

	if (row != NULL)
		value.value = slot_getattr(row, i + 1, &value.isnull);
	if (!value.isnull && !values->unknown)
		value.value = datumCopy(value.value, column->attbyval, column->attlen);
	param = execution_bind(batch->execution, values->type, values->unknown ? NULL : &value);

	/* The planner folds this to one test or the other; the text stays the same for every batch. */
	if (values->any_null)
		sql_add(batch->sql, "(%s %s $%d OR $%d %s AND %s %s)", key->column, key_operator(key, "="),
				param, param, null_test(values, true), key->column, null_test(values, true));
	else
		sql_add(batch->sql, "%s %s $%d", key->column, key_operator(key, "="), param);
}

/* There is no row where the source was not run. */
static void
add_to_batch(TupleTableSlot *row, void *arg)
{
	Batch *batch = arg;
	const Statement *statement = batch->execution->statement;
	MemoryContext previous = MemoryContextSwitchTo(batch->context);

	if (batch->sql == NULL)
	{
		batch->sql = sql_text_create(statement->text);
		sql_add_range(batch->sql, "DELETE FROM ", statement->target, "\nWHERE ");
	}
	else
		sql_add(batch->sql, " OR ");
	for (int i = 0; i < list_length(statement->keys); i++)
	{
		sql_add(batch->sql, "%s", i > 0 ? " AND " : "");
		add_value(batch, i, row);
	}
	MemoryContextSwitchTo(previous);
	if (batch->execution->bindings.params->numParams - batch->markers->numParams >= BATCH_VALUES)
		send_batch(batch);
}

/*
 * For a join, postgres_fdw would fetch the rows and delete each by its ctid, which is slow and, if
 * the remote table is partitioned, hits rows of other partitions. Plain conditions it sends whole.
 */
void
replace_delete_by_values(Execution *execution, const SourceRows *rows)
{
	int key_count = list_length(execution->statement->keys);
	Tuplestorestate *keys = tuplestore_begin_heap(false, false, work_mem);
	TupleDesc type = CreateTemplateTupleDesc(key_count);
	SqlText *sql = sql_text_create(execution->statement->text);
	Batch batch = {.execution = execution,
				   .rows = rows,
				   .markers = execution->bindings.params,
				   .context = AllocSetContextCreate(CurrentMemoryContext, "backfill keys",
													ALLOCSET_DEFAULT_SIZES)};

	for (int i = 0; i < key_count; i++)
	{
		TupleDescCopyEntry(type, i + 1, rows->layout->stored, key_number(rows->keys[i].key));
		sql_add(sql, "%s%s", i > 0 ? ", " : "SELECT DISTINCT ",
				key_name(rows->layout, rows->keys[i].key));
	}
	sql_add(sql, " FROM %s", rows->layout->name);
	execute_step(execution,
				 (Step){.kind = STEP_CHECK, .sql = sql, .on_row = source_rows_put, .arg = keys});
	source_rows_visit(keys, type, add_to_batch, &batch);
	if (execution->analyzed != NULL)
		add_to_batch(NULL, &batch);
	send_batch(&batch);
	tuplestore_end(keys);
}
