/*
 * merge_compare.c
 *		Selecting the old rows that a MERGE compares with its source.
 *
 * In general the server has to join the target with the source, to say which rows match and which
 * clause takes them. But usually ON reads the source only to equate keys, and every match is for
 * the star. Then a scan of the target will do: the diff's hash table is the join, and the rows that
 * it leaves unpaired are those for BY SOURCE.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "statement/fragments.h"
#include "statement/merge/merge.h"
#include "statement/merge/merge_compare.h"

/* A star with another EXCEPT counts as any other action does, and its rows are always written. */
static bool
is_compared(const Shape *shape, const MergeClause *clause)
{
	const Star *star = clause->command == CMD_UPDATE ? merge_star_of(shape, clause) : NULL;
	bool same = star != NULL && list_length(star->columns) == list_length(shape->compared->columns);

	for (int i = 0; same && i < list_length(star->columns); i++)
		same = strcmp(list_nth(star->columns, i), list_nth(shape->compared->columns, i)) == 0;
	return same;
}

static void
add_target(SqlText *sql, const Statement *statement, const Shape *shape)
{
	sql_add(sql, "\nFROM %s%s", statement->relation->inh ? "" : "ONLY ", shape->target->from_item);
}

/* For the first clause that takes a row: true for a star, NULL for no action, or else false. */
static void
add_first_action(SqlText *sql, const Shape *shape, const List *clauses)
{
	ListCell *cell;

	sql_add(sql, "CASE");
	foreach (cell, clauses)
	{
		const MergeClause *clause = lfirst(cell);

		sql_add(sql, range_is_empty(clause->condition) ? " WHEN true" : " WHEN ");
		sql_add_range(sql, "(", clause->condition, ")");
		if (clause->command == CMD_NOTHING)
			sql_add(sql, " THEN NULL");
		else
			sql_add(sql, is_compared(shape, clause) ? " THEN true" : " THEN false");
	}
	sql_add(sql, " END");
}

/* The value of each column that the star assigns, or NIL if one cannot be assigned. */
static List *
assigned_values(const Shape *shape, const Statement *statement)
{
	TupleDesc columns = shape->target->columns;
	List *values = NIL;

	for (int i = 0; i < columns->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(columns, i);
		TupleDesc source = shape->layout.stored;
		Node *value;

		if (!merge_star_writes(statement, shape->compared->clause, column))
			continue;
		value = column_assign(column, (Node *) column_variable(
										  source, column_find(source, NameStr(column->attname))));
		if (value == NULL)
			return NIL;
		assign_expr_collations(NULL, value);
		values = lappend(values, expression_planner((Expr *) value));
	}
	return values;
}

/* Does ON read the source only in keys that the target's columns can stand in for? */
static bool
reads_only_keys(const Shape *shape, const Query *join)
{
	List *columns = pull_vars_of_level(compat_merge_condition(join), 0);
	Bitmapset *standing = NULL;
	int read = 0;
	ListCell *cell;

	foreach (cell, columns)
		read += lfirst_node(Var, cell)->varno != join->resultRelation;
	foreach (cell, shape->diff.keys)
	{
		const Key *key = lfirst(cell);

		if (key->stand_in != NULL)
			standing = bms_add_member(standing, key->source_column);
	}
	return bms_num_members(standing) == read;
}

/* After a scan, the conditions of BY SOURCE are evaluated again. */
static bool
by_source_is_volatile(const Shape *shape, const Execution *execution)
{
	const List *clauses = merge_clauses(execution->statement, CLAUSE_BY_SOURCE);
	SqlText *sql = sql_start_step(execution->statement, shape);

	if (clauses == NIL)
		return false;
	sql_add(sql, "SELECT");
	add_target(sql, execution->statement, shape);
	sql_add(sql, " WHERE ");
	add_first_action(sql, shape, clauses);
	sql_add(sql, " IS NULL");
	return contain_volatile_functions((Node *) analyze_once(sql, &execution->bindings));
}

/* Where the clock jumps, two local times equal one instant. As instants they are seen to clash. */
static Key *
pairing_key(const Key *key)
{
	Key *copy = palloc(sizeof(Key));
	Oid type = exprType((Node *) key->value);
	Oid left;
	Oid right;

	*copy = *key;
	op_input_types(key->equality, &left, &right);
	if (left != right && (left == TIMESTAMPTZOID || right == TIMESTAMPTZOID))
		copy->value = expression_planner(
			(Expr *) coerce_to_target_type(NULL, (Node *) key->value, type, TIMESTAMPTZOID, -1,
										   COERCION_IMPLICIT, COERCE_IMPLICIT_CAST, -1));
	return copy;
}

void
merge_plan_comparison(Shape *shape, const Execution *execution, const Query *join)
{
	const MergeClause *first = linitial(merge_clauses(execution->statement, CLAUSE_MATCHED));
	ListCell *cell;

	foreach (cell, shape->layout.keys)
	{
		if (key_type_can_pair(exprType((Node *) ((Key *) lfirst(cell))->value)))
			shape->diff.keys = lappend(shape->diff.keys, pairing_key(lfirst(cell)));
	}
	shape->diff.values = assigned_values(shape, execution->statement);
	shape->may_skip = shape->diff.keys != NIL && shape->diff.values != NIL;
	shape->may_scan = shape->may_skip && is_compared(shape, first) &&
					  range_is_empty(first->condition) && reads_only_keys(shape, join) &&
					  !by_source_is_volatile(shape, execution);
}

static const char *
source_column_name(const Shape *shape, const Key *key)
{
	return quote_identifier(
		NameStr(TupleDescAttr(shape->layout.stored, key->source_column - 1)->attname));
}

/* A step's text, up to the comma after an old row's keys. */
static SqlText *
select_values_and_keys(const Statement *statement, const Shape *shape, bool joins)
{
	SqlText *sql = sql_start_step(statement, shape);
	ListCell *cell;

	sql_add(sql, "SELECT ");
	foreach (cell, shape->compared->columns)
		sql_add(sql, "%s.%s, ", shape->target->name, (const char *) lfirst(cell));
	foreach (cell, shape->diff.keys)
	{
		const Key *key = lfirst(cell);

		if (joins)
			sql_add(sql, "%s.%s, ", shape->source_name, source_column_name(shape, key));
		else
			sql_add(sql, "%s, ", key->stand_in);
	}
	return sql;
}

static SqlText *
joining_query(Execution *execution, const Shape *shape, SourceRows *rows)
{
	const Statement *statement = execution->statement;
	SqlText *sql = select_values_and_keys(statement, shape, true);

	add_first_action(sql, shape, merge_clauses(statement, CLAUSE_MATCHED));
	sql_add(sql, ", false");
	add_target(sql, statement, shape);
	sql_add(sql, ", ");
	sql_add_source_rows(sql, &shape->layout, shape->source_name);
	sql_add_range(sql, "\nWHERE (", statement->condition, ")");
	sql_add_key_narrowing(sql, execution, rows);
	return sql;
}

/*
 * Add an item of FROM with one column: would the row match a source row that had its keys? ON is
 * evaluated against a source that is made of those keys, which leaves its conditions on the target.
 */
static void
add_could_match(SqlText *sql, const Statement *statement, const Shape *shape)
{
	ListCell *cell;

	sql_add_range(sql, ",\nLATERAL (SELECT (", statement->condition, ") FROM (");
	foreach (cell, shape->diff.keys)
	{
		const Key *key = lfirst(cell);

		sql_add(sql, "%s %s AS %s", cell == list_head(shape->diff.keys) ? "SELECT" : ",",
				key->stand_in, source_column_name(shape, key));
	}
	sql_add(sql, ") AS %s) AS %s_on (%s_matches)", shape->source_name, shape->layout.name,
			shape->layout.name);
}

static SqlText *
scanning_query(Execution *execution, const Shape *shape, SourceRows *rows)
{
	const Statement *statement = execution->statement;
	const List *by_source = merge_clauses(statement, CLAUSE_BY_SOURCE);
	SqlText *sql = select_values_and_keys(statement, shape, false);

	sql_add(sql, "CASE WHEN %s_matches THEN true END, ", shape->layout.name);
	if (by_source == NIL)
		sql_add(sql, "false");
	else
	{
		add_first_action(sql, shape, by_source);
		sql_add(sql, " IS NOT NULL, %s.tableoid, %s.ctid", shape->target->name,
				shape->target->name);
	}
	add_target(sql, statement, shape);
	add_could_match(sql, statement, shape);
	sql_add(sql, "\nWHERE %s_matches", shape->layout.name);
	sql_add_key_narrowing(sql, execution, rows);
	if (by_source != NIL)
	{
		sql_add(sql, " OR ");
		merge_add_any_condition(sql, by_source);
	}
	return sql;
}

Diff *
merge_compare(Execution *execution, const Shape *shape, SourceRows *rows, bool *has_found_unmatched)
{
	Diff *diff = diff_begin(execution, shape, rows);
	ScanOutcome scan =
		shape->may_scan ? diff_scan(diff, scanning_query(execution, shape, rows)) : SCAN_NOT_BEGUN;
	Step step;

	*has_found_unmatched = scan == SCAN_DONE;
	if (scan == SCAN_DONE)
		return diff;
	if (scan == SCAN_ABANDONED)
	{
		/* Later runs would fare no better. */
		execution->kept->shape->may_scan = false;
		diff_end(diff);
		diff = diff_begin(execution, shape, rows);
	}
	step = diff_step(diff, joining_query(execution, shape, rows));
	step.joins_source = true;
	execute_step(execution, step);
	return diff;
}
