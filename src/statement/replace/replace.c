/*
 * replace.c
 *		Executing INSERT ... REPLACE in its three forms.
 *
 * The source is stored, the old rows are deleted, and the stored rows are inserted. To skip what is
 * unchanged, the two sides are first compared as multisets, and the rows that they have in common
 * are left out of both steps. Keys play no part in that.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "clip.h"
#include "statement/diff/diff.h"
#include "statement/fragments.h"
#include "statement/replace/replace.h"

/* Of a row, in an error. */
#define SHOWN_CHARACTERS 500

typedef struct Replacement
{
	Execution *execution;
	const Statement *statement;
	const Shape *shape;
	SourceRows *rows;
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

	if (!shape->checks_source)
		return;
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

static bool
joins_on_keys(const Replacement *replacement)
{
	if (replacement->statement->kind == STATEMENT_REPLACE_ON)
		return replacement->shape->layout.keys != NIL;
	return replace_keys_need_join(replacement->execution, replacement->rows);
}

static void
compare_where(const Replacement *replacement, Diff *diff, const SqlText *condition)
{
	const Shape *shape = replacement->shape;
	TupleDesc stored = shape->layout.stored;
	SqlText *sql = sql_start_step(replacement->statement, shape);
	Step step = diff_step(diff, sql);

	sql_add(sql, "SELECT ");
	for (int i = 0; i < list_length(shape->diff.values); i++)
		sql_add(sql, "%s, ", quote_identifier(NameStr(TupleDescAttr(stored, i)->attname)));
	sql_add(sql, "true, true, tableoid, ctid\nFROM %s\nWHERE ", shape->target->from_item);
	sql_add_text(sql, condition);
	step.joins_source = joins_on_keys(replacement);
	execute_step(replacement->execution, step);
}

/*
 * Run the DELETE even if there is nothing to delete, so that privileges are checked whatever the
 * data. The ctids alone identify the rows. The other conditions let the planner prune partitions,
 * all of which it would otherwise lock.
 */
static void
delete_by_address(const Replacement *replacement, Diff *diff)
{
	const Statement *statement = replacement->statement;
	SqlText *sql = sql_start_step(statement, replacement->shape);

	sql_add_range(sql, "DELETE FROM ", statement->target, "");
	sql_add(sql, " USING %s\nWHERE ", replacement->shape->layout.name);
	sql_add_address_condition(sql, replacement->shape);
	if (statement->kind == STATEMENT_REPLACE_WHERE)
		sql_add_range(sql, " AND (", statement->condition, ")");
	sql_add_key_narrowing(sql, replacement->execution, replacement->rows);
	diff_remove(diff, sql);
}

/* Leave only what differs in the source, and delete likewise. If false, neither has been done. */
static bool
delete_changed_rows(const Replacement *replacement, const List *conditions)
{
	Diff *diff = diff_begin(replacement->execution, replacement->shape, replacement->rows);
	bool skips;
	ListCell *cell;

	foreach (cell, conditions)
		compare_where(replacement, diff, lfirst(cell));
	skips = diff_finish(diff) > 0 && diff_lock_removed(diff, LockTupleExclusive);
	if (skips)
	{
		/* A new row that is the same as an old one meets the condition, as that one does. */
		diff_skip_unchanged(diff);
		check_source(replacement);
		delete_by_address(replacement, diff);
	}
	diff_end(diff);
	return skips;
}

static void
delete_where(const Replacement *replacement, const SqlText *condition)
{
	SqlText *sql = sql_start_step(replacement->statement, replacement->shape);

	sql_add_range(sql, "DELETE FROM ", replacement->statement->target, "\nWHERE ");
	sql_add_text(sql, condition);
	execute_step(
		replacement->execution,
		(Step){.kind = STEP_REMOVE, .sql = sql, .joins_source = joins_on_keys(replacement)});
}

void
replace_add_query_rows(SqlText *sql, const Statement *statement, const Shape *shape)
{
	const RowLayout *layout = &shape->layout;
	int alias = statement->source_alias.first;

	sql_add(sql, "(SELECT");
	for (int i = 0; i < layout->read->natts; i++)
		sql_add(sql, "%s %s AS %s", i > 0 ? "," : "",
				quote_identifier(NameStr(
					TupleDescAttr(layout->stored, list_nth_int(shape->query_columns, i))->attname)),
				quote_identifier(NameStr(TupleDescAttr(layout->read, i)->attname)));
	sql_add(sql, " FROM ");
	sql_add_source_rows(sql, layout, NULL);
	if (range_is_empty(statement->source_alias))
		sql_add(sql, ") AS %s", layout->name);
	else
		sql_add_range(sql, ") AS ", (TokenRange){alias, alias + 1}, "");
}

/* Conditions, as SqlText, that between them select each old row once. */
static List *
old_row_conditions(const Replacement *replacement)
{
	SqlText *predicate = sql_text_create(replacement->statement->text);

	if (replacement->statement->kind == STATEMENT_REPLACE_USING)
		return replace_key_conditions(replacement->execution, replacement->rows);
	if (replacement->statement->kind == STATEMENT_REPLACE_ON)
	{
		sql_add(predicate, "EXISTS (SELECT FROM ");
		replace_add_query_rows(predicate, replacement->statement, replacement->shape);
		sql_add_range(predicate, " WHERE ", replacement->statement->condition, ")");
		sql_add_key_narrowing(predicate, replacement->execution, replacement->rows);
	}
	else
		sql_add_range(predicate, "(", replacement->statement->condition, ")");
	return list_make1(predicate);
}

static void
delete_old_rows(const Replacement *replacement)
{
	List *conditions = old_row_conditions(replacement);
	ListCell *cell;

	if (diff_applies(replacement->shape, replacement->rows) &&
		delete_changed_rows(replacement, conditions))
		return;
	check_source(replacement);
	foreach (cell, conditions)
		delete_where(replacement, lfirst(cell));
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

	sql_add_insert_into(sql, statement);
	sql_add(sql, " ");
	sql_add_inserted_columns(sql, shape->columns, statement->overrides);
	sql_add(sql, "SELECT ");
	sql_add_list(sql, shape->columns);
	sql_add(sql, " FROM ");
	sql_add_source_rows(sql, &shape->layout, NULL);
	if (statement->kind == STATEMENT_REPLACE_WHERE && checks_inserted_rows(shape))
	{
		sql_add_range(sql, "\nRETURNING (", statement->condition, ") IS TRUE");
		step.on_row = check_inserted_row;
	}
	execute_step(replacement->execution, step);
}

static SqlText *
source_query(const Statement *statement)
{
	SqlText *sql = sql_text_create(statement->text);

	if (range_is_empty(statement->with) &&
		statement->source_alias.end <= statement->source_alias.first + 1)
		return sql_text_of_range(statement->text, statement->source);

	/* The query may have a WITH clause of its own, and an alias may rename its columns. */
	sql_add_range(sql, "", statement->with, "\n");
	sql_add(sql, "SELECT * FROM ");
	sql_add_query_item(sql, statement);
	return sql;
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
	if ((target->foreign || target->distributed) &&
		replace_keys_need_join(execution, replacement.rows))
		replace_delete_by_values(execution, replacement.rows);
	else
		delete_old_rows(&replacement);

	/* A cascade that waited for the insert could take new rows with it. */
	if (target->cascades)
		execution_end_group(execution);
	insert_new_rows(&replacement);
	execution_end_group(execution);
}
