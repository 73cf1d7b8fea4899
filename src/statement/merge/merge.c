/*
 * merge.c
 *		Executing MERGE with stars and WHEN NOT MATCHED BY SOURCE.
 *
 * PostgreSQL 17 answers BY SOURCE with a full join, which reads the whole target however narrow
 * the clause's condition is, and older versions do not know it. Here the source is stored, the BY
 * SOURCE clauses act on the rows that their conditions select, and an ordinary MERGE does the rest.
 * The three are one group, so the result is that of a single statement. To skip what is unchanged,
 * the target is first compared with the source, and the other steps get only the rows that differ.
 */
#include "postgres.h"

#include "statement/fragments.h"
#include "statement/merge/merge.h"
#include "statement/merge/merge_citus.h"
#include "statement/merge/merge_compare.h"

/* A hash join reads about so many of the target's rows in the time of one lookup in an index. */
#define ROWS_READ_FOR_A_PROBE 4

List *
merge_clauses(const Statement *statement, ClauseKind kind)
{
	List *clauses = NIL;
	ListCell *cell;

	foreach (cell, statement->clauses)
	{
		if (((MergeClause *) lfirst(cell))->kind == kind)
			clauses = lappend(clauses, lfirst(cell));
	}
	return clauses;
}

bool
merge_has_clause(const Statement *statement, ClauseKind kind)
{
	return merge_clauses(statement, kind) != NIL;
}

bool
merge_has_star(const Statement *statement)
{
	ListCell *cell;

	foreach (cell, statement->clauses)
	{
		if (((MergeClause *) lfirst(cell))->star)
			return true;
	}
	return false;
}

bool
merge_star_writes(const Statement *statement, const MergeClause *clause,
				  const FormData_pg_attribute *column)
{
	ListCell *cell;

	foreach (cell, clause->excepted)
	{
		if (strcmp(token_at(statement->text->tokens, lfirst_int(cell))->value,
				   NameStr(column->attname)) == 0)
			return false;
	}
	return column_is_writable(column, clause->overrides);
}

const Star *
merge_star_of(const Shape *shape, const MergeClause *clause)
{
	ListCell *cell;

	foreach (cell, shape->stars)
	{
		if (((const Star *) lfirst(cell))->clause == clause)
			return lfirst(cell);
	}
	return NULL;
}

static void
add_source(SqlText *sql, const Statement *statement, const Shape *shape)
{
	if (shape->stored)
		sql_add_source_rows(sql, &shape->layout, shape->source_name);
	else
		sql_add_range(sql, "", statement->source, "");
}

SqlText *
merge_start_step(const Statement *statement, const Shape *shape)
{
	SqlText *sql = sql_start_step(statement, shape);

	sql_add_range(sql, "MERGE INTO ", statement->target, "\nUSING ");
	add_source(sql, statement, shape);
	sql_add_range(sql, "\nON (", statement->condition, ")");
	return sql;
}

static void
add_unmatched(SqlText *sql, const Statement *statement, const Shape *shape)
{
	sql_add(sql, "NOT EXISTS (SELECT FROM ");
	add_source(sql, statement, shape);
	sql_add_range(sql, " WHERE ", statement->condition, ")");
}

static void
add_clause_head(SqlText *sql, const MergeClause *clause)
{
	sql_add(sql, clause->kind == CLAUSE_BY_TARGET ? "\nWHEN NOT MATCHED" : "\nWHEN MATCHED");
	sql_add_range(sql, " AND ", clause->condition, "");
	sql_add(sql, " THEN ");
}

static void
remove_step(Execution *execution, const Shape *shape, const SqlText *sql)
{
	execute_step(
		execution,
		(Step){.kind = STEP_REMOVE, .sql = sql, .joins_source = shape->layout.keys != NIL});
}

void
merge_add_clause_applies(SqlText *sql, const List *clauses, int n)
{
	for (int i = 0; i < n; i++)
		sql_add_range(sql, "(", ((MergeClause *) list_nth(clauses, i))->condition,
					  ") IS NOT TRUE AND ");
	sql_add_range(sql, "(", ((MergeClause *) list_nth(clauses, n))->condition, ") AND ");
}

void
merge_remove_plainly(Execution *execution, const Shape *shape, const List *clauses, int n)
{
	const Statement *statement = execution->statement;
	const MergeClause *clause = list_nth(clauses, n);
	SqlText *sql = sql_start_step(statement, shape);

	sql_add_range(sql, clause->command == CMD_DELETE ? "DELETE FROM " : "UPDATE ",
				  statement->target, "");
	sql_add_range(sql, " ", (TokenRange){clause->action.first + 1, clause->action.end}, "");
	sql_add(sql, "\nWHERE ");
	merge_add_clause_applies(sql, clauses, n);
	add_unmatched(sql, statement, shape);
	remove_step(execution, shape, sql);
}

void
merge_add_any_condition(SqlText *sql, const List *clauses)
{
	SqlText *any = sql_text_create(sql->text);
	ListCell *cell;

	foreach (cell, clauses)
	{
		const MergeClause *clause = lfirst(cell);

		if (clause->command == CMD_NOTHING)
			continue;
		sql_add(any, "%s%s", any->buffer.len > 0 ? " OR " : "",
				range_is_empty(clause->condition) ? "true" : "");
		sql_add_range(any, "(", clause->condition, ")");
	}
	sql_add(sql, any->buffer.len > 0 ? "(" : "(false");
	sql_add_text(sql, any);
	sql_add(sql, ")");
}

/*
 * All BY SOURCE clauses as a MERGE, whose source is one empty row or the rows' addresses. Unlike
 * separate statements, it picks a clause anew for a row that is changed meanwhile, and raises what
 * row security raises.
 */
static SqlText *
removing_merge(const Statement *statement, const Shape *shape, bool by_address)
{
	const List *clauses = merge_clauses(statement, CLAUSE_BY_SOURCE);
	SqlText *sql = sql_start_step(statement, shape);
	ListCell *cell;

	sql_add_range(sql, "MERGE INTO ", statement->target, "");
	sql_add(sql, by_address ? "\nUSING %s\nON " : "\nUSING (SELECT) AS %s_none\nON ",
			shape->layout.name);
	merge_add_any_condition(sql, clauses);
	sql_add(sql, " AND ");
	if (by_address)
		sql_add_address_condition(sql, shape);
	else
		add_unmatched(sql, statement, shape);
	foreach (cell, clauses)
	{
		add_clause_head(sql, lfirst(cell));
		sql_add_range(sql, "", ((MergeClause *) lfirst(cell))->action, "");
	}
	return sql;
}

static bool
has_write_step(const Statement *statement)
{
	return merge_has_clause(statement, CLAUSE_MATCHED) ||
		   merge_has_clause(statement, CLAUSE_BY_TARGET) || !range_is_empty(statement->returning);
}

/*
 * A statement trigger fires once for the group, with the transition table of the last step. Minor
 * releases such as 17.5 give a DELETE and a MERGE separate tables, but two MERGEs always share one.
 */
static bool
may_remove_plainly(const Statement *statement, const Target *target, const List *clauses)
{
	return list_length(clauses) == 1 &&
		   ((MergeClause *) linitial(clauses))->command == CMD_DELETE && !target->row_security &&
		   !target->has_rules && !target->foreign &&
		   !(target->captures_old_rows && has_write_step(statement));
}

/* The lock that the clauses will take on a row, if they change no key. */
static LockTupleMode
lock_mode_of(const List *clauses)
{
	ListCell *cell;

	foreach (cell, clauses)
	{
		if (((MergeClause *) lfirst(cell))->command == CMD_DELETE)
			return LockTupleExclusive;
	}
	return LockTupleNoKeyExclusive;
}

/* "diff" is NULL unless the comparison has already found the unmatched rows. */
static void
act_by_source(Execution *execution, const Shape *shape, Diff *diff)
{
	const Statement *statement = execution->statement;
	const List *clauses = merge_clauses(statement, CLAUSE_BY_SOURCE);

	if (clauses == NIL)
		return;
	Assert(execution->in_group);
	if (diff != NULL && diff_lock_removed(diff, lock_mode_of(clauses)))
		diff_remove(diff, removing_merge(statement, shape, true));
	else if (may_remove_plainly(statement, shape->target, clauses))
		merge_remove_plainly(execution, shape, clauses, 0);
	else
		remove_step(execution, shape, removing_merge(statement, shape, false));
}

void
merge_add_assignments(SqlText *sql, const Star *star)
{
	for (int i = 0; i < list_length(star->columns); i++)
		sql_add(sql, "%s%s = %s", i == 0 ? "SET " : ", ", (const char *) list_nth(star->columns, i),
				(const char *) list_nth(star->values, i));
}

static void
add_star(SqlText *sql, const Star *star)
{
	if (star->clause->command == CMD_INSERT)
	{
		sql_add(sql, "INSERT ");
		sql_add_inserted_columns(sql, star->columns, star->clause->overrides);
		sql_add(sql, "VALUES (");
		sql_add_list(sql, star->values);
		sql_add(sql, ")");
		return;
	}
	sql_add(sql, "UPDATE ");
	merge_add_assignments(sql, star);
}

static void
add_clauses(SqlText *sql, const Statement *statement, const Shape *shape)
{
	int start = sql->buffer.len;
	ListCell *cell;

	foreach (cell, statement->clauses)
	{
		const MergeClause *clause = lfirst(cell);

		if (clause->kind == CLAUSE_BY_SOURCE)
			continue;
		add_clause_head(sql, clause);
		if (clause->star)
			add_star(sql, merge_star_of(shape, clause));
		else
			sql_add_range(sql, "", clause->action, "");
	}
	if (sql->buffer.len == start)
		sql_add(sql, "\nWHEN MATCHED THEN DO NOTHING");
	sql_add_range(sql, "\n", statement->returning, "");
}

static void
write_rows(Execution *execution, const Shape *shape, SourceRows *rows, Probing probing)
{
	SqlText *sql = merge_start_step(execution->statement, shape);

	if (rows != NULL)
		sql_add_key_narrowing(sql, execution, rows);
	add_clauses(sql, execution->statement, shape);
	execute_step(execution, (Step){.kind = STEP_WRITE,
								   .sql = sql,
								   .joins_source = shape->layout.keys != NIL,
								   .probing = probing});
}

static void
merge_changed_rows(Execution *execution, const Shape *shape, SourceRows *rows)
{
	bool has_found_unmatched;
	Diff *diff = merge_compare(execution, shape, rows, &has_found_unmatched);
	uint64 unchanged = diff_finish(diff);

	act_by_source(execution, shape, has_found_unmatched ? diff : NULL);
	diff_skip_unchanged(diff);
	diff_end(diff);
	write_rows(execution, shape, rows,
			   unchanged > ROWS_READ_FOR_A_PROBE * rows->count ? PROBE_BY_INDEX : PROBE_IF_CHEAPER);
}

void
merge_execute(Execution *execution)
{
	const Statement *statement = execution->statement;
	SqlText *source = sql_text_create(statement->text);
	bool by_source = merge_has_clause(statement, CLAUSE_BY_SOURCE);
	const Shape *shape;
	SourceRows *rows = NULL;

	sql_add_range(source, "", statement->with, "\n");
	sql_add_range(source, "SELECT * FROM ", statement->source, "");
	shape = shape_get(execution, source, merge_build_shape);
	if (by_source || shape->stored)
		execution_begin_group(execution);
	if (shape->stored)
		rows = source_rows_read(execution, &shape->layout, source);
	if (shape->stored && shape->target->distributed)
		merge_citus_execute(execution, shape, rows);
	else if (shape->stored && diff_applies(shape, rows))
		merge_changed_rows(execution, shape, rows);
	else
	{
		act_by_source(execution, shape, NULL);
		if (has_write_step(statement))
			write_rows(execution, shape, rows, PROBE_IF_CHEAPER);
	}
	execution_end_group(execution);
}
