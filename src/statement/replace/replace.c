/*
 * replace.c
 *		Executing INSERT ... REPLACE USING and REPLACE WHERE.
 *
 * The source is stored, the old rows are deleted, and the stored rows are inserted. To skip what is
 * unchanged, a target with a unique key leaves out of both steps the rows that the two sides have
 * in common. Any other is compared as a whole beforehand.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "clip.h"
#include "statement/fragments.h"
#include "statement/replace/multiset.h"
#include "statement/replace/replace.h"
#include "statement/unchanged.h"

/* Of a row, in an error. */
#define SHOWN_CHARACTERS 500

typedef enum Skipping
{
	SKIP_NO_ROW,
	SKIP_SAME_ROWS,
	SKIP_EVERY_ROW
} Skipping;

typedef struct Replacement
{
	Execution *execution;
	const Statement *statement;
	const Shape *shape;
	SourceRows *rows;
	List *conditions; /* of SqlText; between them they select the old rows */
	Skipping skipping;
} Replacement;

static void
refuse_row(const Statement *statement, const char *row)
{
	ereport(ERROR,
			(errcode(ERRCODE_CHECK_VIOLATION),
			 errmsg("a source row is outside the condition of REPLACE WHERE"),
			 row != NULL ? errdetail("Failing row contains %s.", row) : 0,
			 errhint("A rerun would not replace that row. Give the query the same condition."),
			 statement_errposition(statement, statement->condition.first)));
}

static void
refuse_source_row(TupleTableSlot *row, void *statement)
{
	bool isnull;
	char *shown = TextDatumGetCString(slot_getattr(row, 1, &isnull));

	shown[clip_characters(shown, (int) strlen(shown), SHOWN_CHARACTERS)] = '\0';
	refuse_row(statement, shown);
}

static void
check_inserted_row(TupleTableSlot *row, void *statement)
{
	bool isnull;

	if (!DatumGetBool(slot_getattr(row, 1, &isnull)))
		refuse_row(statement, NULL);
}

static void
check_source(const Replacement *replacement)
{
	const Shape *shape = replacement->shape;
	SqlText *sql = sql_start_step(replacement->statement, shape);

	sql_add(sql, "SELECT ROW(%s.*)::pg_catalog.text FROM ", shape->target->name);
	sql_add_source_rows(sql, &shape->layout, shape->target->name);
	sql_add_range(sql, "\nWHERE (", replacement->statement->condition, ") IS NOT TRUE");
	execute_step(replacement->execution,
				 (Step){.kind = STEP_CHECK,
						.sql = sql,
						.has_no_effect = true,
						.on_row = refuse_source_row,
						.arg = unconstify(Statement *, replacement->statement)});
}

/* The names of all stored columns, quoted, each after the prefix. */
static List *
stored_names(const RowLayout *layout, const char *prefix)
{
	List *names = NIL;

	for (int i = 0; i < layout->stored->natts; i++)
		names = lappend(
			names, psprintf("%s%s", prefix,
							quote_identifier(NameStr(TupleDescAttr(layout->stored, i)->attname))));
	return names;
}

static bool
joins_on_keys(const Replacement *replacement)
{
	return replace_keys_need_join(replacement->execution, replacement->rows);
}

static bool
old_rows_equal_source(const Replacement *replacement)
{
	const Shape *shape = replacement->shape;
	MultisetTest test = {.source = replacement->rows};
	ListCell *cell;

	foreach (cell, replacement->conditions)
	{
		SqlText *sql = sql_start_step(replacement->statement, shape);

		sql_add(sql, "SELECT ");
		sql_add_list(sql, stored_names(&shape->layout, ""));
		sql_add(sql, " FROM %s\nWHERE ", shape->target->from_item);
		sql_add_text(sql, lfirst(cell));
		execute_step(replacement->execution, (Step){.kind = STEP_COMPARE,
													.sql = sql,
													.joins_source = joins_on_keys(replacement),
													.has_no_effect = true,
													.on_row = multiset_add,
													.arg = &test,
													.enough = &test.differs});
	}
	return multiset_finish(&test);
}

static Skipping
choose_skipping(const Replacement *replacement)
{
	const SourceRows *rows = replacement->rows;
	bool all_identified = !rows->may_have_duplicates;

	if (rows->count == 0 || !shape_may_skip(replacement->shape))
		return SKIP_NO_ROW;
	for (int i = 0; i < list_length(rows->layout->keys); i++)
	{
		if (rows->keys[i].key->identifies && rows->keys[i].any_null)
			all_identified = false;
	}
	if (!all_identified && old_rows_equal_source(replacement))
		return SKIP_EVERY_ROW;
	return rows->may_have_duplicates ? SKIP_NO_ROW : SKIP_SAME_ROWS;
}

/* Add the condition that a target row and a stored row are the same. */
static void
add_same_row(SqlText *sql, const Shape *shape)
{
	const RowLayout *layout = &shape->layout;
	ListCell *cell;

	foreach (cell, layout->keys)
	{
		const Key *key = lfirst(cell);

		if (key->identifies)
			sql_add(sql, "%s %s %s.%s AND ", key->column, key_operator(key, "="), layout->name,
					replace_key_name(layout, key));
	}
	sql_add_unchanged(sql, shape->target, stored_names(layout, ""),
					  stored_names(layout, psprintf("%s.", layout->name)));
}

/* Even with nothing to delete the statement runs, for privileges must not depend on the data. */
static void
delete_where(const Replacement *replacement, const SqlText *condition)
{
	const Shape *shape = replacement->shape;
	SqlText *sql = sql_start_step(replacement->statement, shape);

	sql_add_range(sql, "DELETE FROM ", replacement->statement->target, "\nWHERE ");
	sql_add_text(sql, condition);
	if (replacement->skipping == SKIP_EVERY_ROW)
		sql_add(sql, " AND false");
	else if (replacement->skipping == SKIP_SAME_ROWS)
	{
		sql_add(sql, "\nAND NOT EXISTS (SELECT FROM %s WHERE ", shape->layout.name);
		add_same_row(sql, shape);
		sql_add(sql, ")");
	}
	shape_execute_step(replacement->execution,
					   (Step){.kind = STEP_REMOVE,
							  .sql = sql,
							  .joins_source = replacement->skipping == SKIP_SAME_ROWS ||
											  joins_on_keys(replacement)});
}

static void
delete_old_rows(Replacement *replacement)
{
	uint64 mark = unchanged_start();
	ListCell *cell;

	foreach (cell, replacement->conditions)
		delete_where(replacement, lfirst(cell));

	/* If the delete spared no row, the insert need not look for any. */
	if (unchanged_finish(mark) == 0 && replacement->skipping == SKIP_SAME_ROWS &&
		replacement->execution->analyzed == NULL)
		replacement->skipping = SKIP_NO_ROW;
}

/* The snapshot is still that of the delete, so this finds just the rows that it spared. */
static void
add_not_spared(SqlText *sql, const Replacement *replacement)
{
	sql_add(sql, "\nWHERE NOT EXISTS (SELECT FROM %s WHERE ",
			replacement->shape->target->from_item);
	add_same_row(sql, replacement->shape);
	sql_add_range(sql, " AND (", replacement->statement->condition, ")");
	for (int i = 0; i < list_length(replacement->statement->keys); i++)
	{
		if (!replacement->rows->keys[i].any_null)
			sql_add_narrowing(sql, replacement->execution, &replacement->rows->keys[i]);
	}
	sql_add(sql, ")");
}

/* A trigger may move a row that has passed the check of the source. Rules may forbid RETURNING. */
static bool
checks_inserted_rows(const Shape *shape)
{
	return !shape->checks_source || (shape->target->alters_rows && !shape->target->has_rules);
}

static void
insert_new_rows(const Replacement *replacement)
{
	const Statement *statement = replacement->statement;
	const Shape *shape = replacement->shape;
	SqlText *sql = sql_start_step(statement, shape);
	Step step = {.kind = STEP_WRITE, .sql = sql, .arg = unconstify(Statement *, statement)};
	uint64 mark = unchanged_start();
	uint64 inserted;

	sql_add_range(sql, "INSERT INTO ", statement->target, " (");
	sql_add_list(sql, shape->columns);
	sql_add(sql, ")\nSELECT ");
	sql_add_list(sql, shape->columns);
	sql_add(sql, " FROM ");
	sql_add_source_rows(sql, &shape->layout, NULL);
	if (replacement->skipping == SKIP_EVERY_ROW)
		sql_add(sql, " WHERE false");
	else if (replacement->skipping == SKIP_SAME_ROWS)
		add_not_spared(sql, replacement);
	step.joins_source = replacement->skipping == SKIP_SAME_ROWS;
	if (statement->kind == STATEMENT_REPLACE_WHERE && checks_inserted_rows(shape))
	{
		sql_add_range(sql, "\nRETURNING (", statement->condition, ") IS TRUE");
		step.on_row = check_inserted_row;
	}
	inserted = shape_execute_step(replacement->execution, step);
	unchanged_finish(mark);
	if (replacement->skipping != SKIP_NO_ROW && !shape->target->temporary)
		replacement->execution->counts.unchanged += (int64) (replacement->rows->count - inserted);
}

static SqlText *
source_query(const Statement *statement)
{
	SqlText *sql = sql_text_create(statement->text);

	if (range_is_empty(statement->with))
		return sql_text_of_range(statement->text, statement->source);

	/* The query may have a WITH clause of its own. */
	sql_add_range(sql, "", statement->with, "\n");
	sql_add_range(sql, "SELECT * FROM (", statement->source, ") AS source");
	return sql;
}

static List *
old_row_conditions(const Replacement *replacement)
{
	SqlText *predicate = sql_text_create(replacement->statement->text);

	if (replacement->statement->kind == STATEMENT_REPLACE_USING)
		return replace_key_conditions(replacement->execution, replacement->rows);
	sql_add_range(predicate, "(", replacement->statement->condition, ")");
	return list_make1(predicate);
}

void
replace_execute(Execution *execution)
{
	const SqlText *source = source_query(execution->statement);
	const Shape *shape = shape_get(execution, source, replace_build_shape);
	const Target *target = shape->target;
	Replacement replacement = {
		.execution = execution, .statement = execution->statement, .shape = shape};

	/* In a group, a foreign key sees no moment at which the rows that it refers to are gone. */
	if (!target->has_rules)
		execution_begin_group(execution);
	replacement.rows = source_rows_read(execution, &shape->layout, source);
	if (shape->checks_source)
		check_source(&replacement);
	if ((target->foreign || target->distributed) && joins_on_keys(&replacement))
		replace_delete_by_values(execution, replacement.rows);
	else
	{
		replacement.conditions = old_row_conditions(&replacement);
		replacement.skipping = choose_skipping(&replacement);
		delete_old_rows(&replacement);
	}

	/* A cascade that waited for the insert could take new rows with it. */
	if (target->cascades)
		execution_end_group(execution);
	insert_new_rows(&replacement);
	execution_end_group(execution);
}
