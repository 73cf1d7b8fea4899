/*
 * merge_citus.c
 *		A MERGE into a table of Citus, as a DELETE, an UPDATE or an INSERT for each clause.
 *
 * Citus's MERGE cannot read stored rows, call a function that is not immutable, write a reference
 * table or count by action. Its plain statements can, but each sees what those before it wrote. So
 * which source rows match is settled first, deletes come before updates, and a MERGE for which that
 * is not enough is not split.
 */
#include "postgres.h"

#include "statement/fragments.h"
#include "statement/merge/merge.h"
#include "statement/merge/merge_citus.h"

/* The pairs of a target row and a source row that a WHEN MATCHED clause acts on. */
typedef struct Matches
{
	int64 pairs;
	int64 target_rows;
} Matches;

/* What is between the brackets of an INSERT's VALUES; empty for DEFAULT VALUES. */
static TokenRange
inserted_values(const Tokens *tokens, const MergeClause *clause)
{
	int last = clause->action.end - 1;

	if (!token_is_symbol(tokens, last, ")"))
		return (TokenRange){0};
	return (TokenRange){token_at(tokens, last)->partner + 1, last};
}

static bool
inserts_default(const Tokens *tokens, const MergeClause *clause)
{
	if (clause->command != CMD_INSERT || clause->star)
		return false;
	for (int i = clause->action.first; i < clause->action.end; i++)
	{
		if (token_is_word(tokens, i, "default"))
			return true;
	}
	return false;
}

/* Is the target's name there, other than to qualify a column? */
static bool
names_target(const Statement *statement, TokenRange range)
{
	const Tokens *tokens = statement->text->tokens;

	for (int i = range.first; i < range.end; i++)
	{
		if (token_is_name(tokens, i) && !token_is_symbol(tokens, i + 1, ".") &&
			strcmp(token_at(tokens, i)->value, statement->relation->relname) == 0)
			return true;
	}
	return false;
}

static bool
has_query_of_target(const Statement *statement, TokenRange range)
{
	for (int i = range.first; i < range.end; i++)
	{
		if (token_is_any_word(statement->text->tokens, i, "select table"))
			return names_target(statement, (TokenRange){i, range.end});
	}
	return false;
}

/* What keeps the MERGE from being split, and its token; NULL if nothing does. */
static const char *
find_obstacle(const Statement *statement, int *token)
{
	Bitmapset *updating = NULL;
	ListCell *cell;

	*token = statement->returning.first;
	if (!range_is_empty(statement->returning))
		return "RETURNING";
	*token = statement->condition.first;
	if (has_query_of_target(statement, (TokenRange){*token, statement->range.end}))
		return "a condition or an action that reads the target again";
	foreach (cell, statement->clauses)
	{
		const MergeClause *clause = lfirst(cell);

		*token = clause->action.first;
		if (inserts_default(statement->text->tokens, clause))
			return "DEFAULT in an INSERT";
		if (clause->command != CMD_UPDATE)
			continue;
		if (bms_is_member(clause->kind, updating))
			return "a second UPDATE clause of one kind";
		updating = bms_add_member(updating, clause->kind);
	}
	return NULL;
}

bool
merge_citus_can_split(const Statement *statement)
{
	int token;
	const char *obstacle = find_obstacle(statement, &token);

	if (obstacle != NULL && merge_has_clause(statement, CLAUSE_BY_SOURCE))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("on a Citus table, WHEN NOT MATCHED BY SOURCE cannot be combined "
							   "with %s",
							   obstacle),
						errhint("Write the BY SOURCE clause as a DELETE or an UPDATE of its own."),
						statement_errposition(statement, token)));
	return obstacle == NULL;
}

static void
add_stored_source(SqlText *sql, const Shape *shape)
{
	sql_add_source_rows(sql, &shape->layout, shape->source_name);
}

/*
 * An item of FROM with the target rows that match, numbered. Citus refuses to look up each source
 * row in a distributed table, and the window makes it bring these to the coordinator.
 */
static void
add_matched_rows(SqlText *sql, Execution *execution, const Shape *shape, SourceRows *rows)
{
	const Statement *statement = execution->statement;

	sql_add(sql, "(SELECT %s.*, pg_catalog.row_number() OVER () AS %s_row FROM ",
			shape->target->name, shape->layout.name);
	sql_add_range(sql, "", statement->target, "\nWHERE EXISTS (SELECT FROM ");
	add_stored_source(sql, shape);
	sql_add_range(sql, " WHERE ", statement->condition, ")");
	sql_add_key_narrowing(sql, execution, rows);
	sql_add(sql, ") AS %s", shape->target->name);
}

static void
note_matches(TupleTableSlot *row, void *arg)
{
	Matches *matches = arg;
	bool isnull;

	matches->pairs = DatumGetInt64(slot_getattr(row, 1, &isnull));
	matches->target_rows = DatumGetInt64(slot_getattr(row, 2, &isnull));
}

/* An UPDATE with two source rows for a target row would take either, where a MERGE must fail. */
static int64
count_matches(Execution *execution, const Shape *shape, SourceRows *rows)
{
	const Statement *statement = execution->statement;
	const List *clauses = merge_clauses(statement, CLAUSE_MATCHED);
	SqlText *sql = sql_start_step(statement, shape);
	Matches matches = {0};

	if (clauses == NIL)
		return 0;
	sql_add(sql, "SELECT pg_catalog.count(*), pg_catalog.count(DISTINCT %s_row) FROM ",
			shape->layout.name);
	add_matched_rows(sql, execution, shape, rows);
	sql_add(sql, "\nJOIN ");
	add_stored_source(sql, shape);
	sql_add_range(sql, " ON ", statement->condition, "\nWHERE false");
	for (int i = 0; i < list_length(clauses); i++)
	{
		if (((MergeClause *) list_nth(clauses, i))->command == CMD_NOTHING)
			continue;
		sql_add(sql, " OR ");
		merge_add_clause_applies(sql, clauses, i);
		sql_add(sql, "true");
	}
	execute_step(execution,
				 (Step){.kind = STEP_COMPARE, .sql = sql, .on_row = note_matches, .arg = &matches});
	if (matches.pairs > matches.target_rows)
		ereport(ERROR,
				(errcode(ERRCODE_CARDINALITY_VIOLATION),
				 errmsg("MERGE command cannot affect row a second time"),
				 errhint("Ensure that not more than one source row matches any one target row.")));
	return matches.pairs;
}

/* Stores the source rows that match nothing, and returns the bindings that read them. */
static Bindings
store_unmatched(Execution *execution, const Shape *shape, SourceRows *rows)
{
	SqlText *sql = sql_start_step(execution->statement, shape);
	Bindings all_rows;
	Bindings unmatched;

	sql_add(sql, "SELECT * FROM ");
	add_stored_source(sql, shape);
	sql_add(sql, "\nWHERE NOT EXISTS (SELECT FROM ");
	add_matched_rows(sql, execution, shape, rows);
	sql_add_range(sql, " WHERE ", execution->statement->condition, ")");

	all_rows = execution->bindings;
	source_rows_read(execution, &shape->layout, sql);
	unmatched = execution->bindings;
	execution->bindings = all_rows;
	return unmatched;
}

static bool
every_key_has_value(const SourceRows *rows)
{
	for (int i = 0; i < list_length(rows->layout->keys); i++)
	{
		if (!rows->keys[i].any_value)
			return false;
	}
	return true;
}

static uint64
act_on_matched(Execution *execution, const Shape *shape, SourceRows *rows, const List *clauses,
			   int n)
{
	const Statement *statement = execution->statement;
	const MergeClause *clause = list_nth(clauses, n);
	SqlText *sql = sql_start_step(statement, shape);

	if (clause->command == CMD_DELETE)
		sql_add_range(sql, "DELETE FROM ", statement->target, "\nUSING ");
	else
	{
		sql_add_range(sql, "UPDATE ", statement->target, " ");
		if (clause->star)
			merge_add_assignments(sql, merge_star_of(shape, clause));
		else
			sql_add_range(sql, "", (TokenRange){clause->action.first + 1, clause->action.end}, "");
		sql_add(sql, "\nFROM ");
	}
	add_stored_source(sql, shape);
	sql_add(sql, "\nWHERE ");
	merge_add_clause_applies(sql, clauses, n);
	sql_add_range(sql, "(", statement->condition, ")");

	/* Narrowed to "false", it would not show Citus that the distribution column keeps its value. */
	if (every_key_has_value(rows))
		sql_add_key_narrowing(sql, execution, rows);
	return execute_step(execution, (Step){.kind = STEP_WRITE, .sql = sql});
}

/* Deletes go first: they change nothing that the conditions of other clauses could see. */
static int64
act_on_target(Execution *execution, const Shape *shape, SourceRows *rows, ClauseKind kind)
{
	static const CmdType order[] = {CMD_DELETE, CMD_UPDATE};
	const List *clauses = merge_clauses(execution->statement, kind);
	uint64 matched = 0;

	for (int turn = 0; turn < (int) lengthof(order); turn++)
	{
		for (int i = 0; i < list_length(clauses); i++)
		{
			if (((MergeClause *) list_nth(clauses, i))->command != order[turn])
				continue;
			if (kind == CLAUSE_BY_SOURCE)
				merge_remove_plainly(execution, shape, clauses, i);
			else
				matched += act_on_matched(execution, shape, rows, clauses, i);
		}
	}
	return (int64) matched;
}

static void
insert_unmatched(Execution *execution, const Shape *shape, const List *clauses, int n)
{
	const MergeClause *clause = list_nth(clauses, n);
	TokenRange values = inserted_values(execution->statement->text->tokens, clause);
	SqlText *sql = sql_start_step(execution->statement, shape);

	sql_add(sql, "INSERT INTO %s ", shape->target->from_item);
	if (clause->star)
	{
		const Star *star = merge_star_of(shape, clause);

		sql_add_inserted_columns(sql, star->columns, clause->overrides);
		sql_add(sql, "SELECT ");
		sql_add_list(sql, star->values);
	}
	else
	{
		sql_add_range(sql, "", (TokenRange){clause->action.first + 1, values.first - 2}, "");
		sql_add_range(sql, "\nSELECT ", values, "");
	}
	sql_add(sql, " FROM ");
	add_stored_source(sql, shape);
	sql_add(sql, "\nWHERE ");
	merge_add_clause_applies(sql, clauses, n);
	sql_add(sql, "true");
	execute_step(execution, (Step){.kind = STEP_WRITE, .sql = sql});
}

/* A matched row that has gone meanwhile would leave its source row neither updated nor inserted. */
static void
check_matches_held(const Target *target, int64 expected, int64 written)
{
	if (written > expected || (written < expected && !target->filters_rows))
		ereport(ERROR,
				(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				 errmsg("MERGE matched %lld rows of a Citus table, and then found %lld",
						(long long) expected, (long long) written),
				 errdetail("Another transaction or a BY SOURCE clause has changed which rows "
						   "match, or row security hides some from the write.")));
}

void
merge_citus_execute(Execution *execution, const Shape *shape, SourceRows *rows)
{
	const List *inserts = merge_clauses(execution->statement, CLAUSE_BY_TARGET);
	int64 expected = count_matches(execution, shape, rows);
	Bindings unmatched = {0};
	int64 written;

	if (inserts != NIL)
		unmatched = store_unmatched(execution, shape, rows);
	act_on_target(execution, shape, rows, CLAUSE_BY_SOURCE);
	written = act_on_target(execution, shape, rows, CLAUSE_MATCHED);
	if (execution->analyzed == NULL)
		check_matches_held(shape->target, expected, written);
	if (inserts == NIL)
		return;

	if (execution->analyzed == NULL)
		tuplestore_end(rows->store);
	execution->bindings = unmatched;
	for (int i = 0; i < list_length(inserts); i++)
	{
		if (((MergeClause *) list_nth(inserts, i))->command == CMD_INSERT)
			insert_unmatched(execution, shape, inserts, i);
	}
}
