/*
 * merge_shape.c
 *		What a MERGE's stars stand for, whether its source can be stored, and its join keys.
 */
#include "postgres.h"

#include "catalog/heap.h"
#include "catalog/namespace.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "compat.h"
#include "statement/fragments.h"
#include "statement/merge/merge.h"
#include "statement/merge/merge_citus.h"
#include "statement/merge/merge_compare.h"

/* The ON condition and everything after it. */
static TokenRange
after_source(const Statement *statement)
{
	return (TokenRange){statement->condition.first, statement->range.end};
}

static const char *
source_name(const Query *source)
{
	const Node *item = linitial(source->jointree->fromlist);
	int index = IsA(item, JoinExpr) ? ((const JoinExpr *) item)->rtindex
									: ((const RangeTblRef *) item)->rtindex;

	if (IsA(item, JoinExpr) && ((const JoinExpr *) item)->alias == NULL)
		return NULL;
	return rt_fetch(index, source->rtable)->eref->aliasname;
}

static bool
reads_system_column(const Statement *statement, const char *name)
{
	const Tokens *tokens = statement->text->tokens;

	for (int i = statement->condition.first; i < statement->range.end; i++)
	{
		if (token_is_name(tokens, i) && strcmp(token_at(tokens, i)->value, name) == 0 &&
			token_is_symbol(tokens, i + 1, ".") &&
			SystemAttributeByName(token_at(tokens, i + 2)->value) != NULL)
			return true;
	}
	return false;
}

/*
 * Is the source a table that stored rows cannot stand in for? They have no system columns and no
 * schema, and storing reads every column, which the user may not be allowed to.
 */
static bool
needs_table_itself(const Statement *statement, const char *name)
{
	Oid relid;

	if (!IsA(statement->raw_source, RangeVar))
		return false;
	relid = RangeVarGetRelid((RangeVar *) statement->raw_source, NoLock, true);
	return reads_system_column(statement, name) ||
		   range_has_long_name(statement, after_source(statement)) ||
		   (OidIsValid(relid) && pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK);
}

static bool
range_has_marker(const Statement *statement, TokenRange range)
{
	for (int i = range.first; i < range.end; i++)
	{
		if (token_at(statement->text->tokens, i)->kind == TOKEN_PARAM)
			return true;
	}
	return false;
}

/* As in USING source ON source.date = :date, where storing would copy every other day too. */
static bool
only_condition_narrows_source(const Statement *statement)
{
	return !merge_has_clause(statement, CLAUSE_BY_TARGET) &&
		   !range_has_marker(statement,
							 (TokenRange){statement->range.first, statement->source.end}) &&
		   range_has_marker(statement, statement->condition);
}

/*
 * The planner carries no range across a join, so it would read the whole target for each batch.
 * A query's rows are stored to learn that range. A table or a function keeps its own row type.
 */
static bool
is_of_batch(const Shape *shape, const Statement *statement)
{
	const Node *source = statement->raw_source;

	return shape->is_by_key && !shape->target->distributed &&
		   (IsA(source, RangeSubselect) ||
			(IsA(source, RangeVar) && !range_is_empty(statement->with)));
}

static void
refuse_unrepeatable(const Statement *statement)
{
	ereport(ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("WHEN NOT MATCHED BY SOURCE needs a source that can be stored or read twice"),
			 errdetail("This one could give other rows the second time, and is not a single "
					   "relation that the rest of the statement reads only by its columns."),
			 errhint("Write the source as one subquery, as in USING (SELECT ...) AS s, and use "
					 "WITH queries only there."),
			 statement_errposition(statement, statement->source.first)));
}

static void
choose_storing(Shape *shape, const Statement *statement, const Query *source)
{
	const char *name = source_name(source);
	bool by_source = merge_has_clause(statement, CLAUSE_BY_SOURCE);
	bool names_with = range_names_with_query(statement, after_source(statement), source);

	/* The nodes of Citus share no snapshot, so a second read there may give other rows. */
	bool repeatable = shape->layout.has_no_effect && !shape->target->distributed;

	shape->source_name = name != NULL ? quote_identifier(name) : NULL;
	shape->stored = name != NULL && !needs_table_itself(statement, name) &&
					(!names_with || with_is_repeatable(source)) &&
					!(repeatable && only_condition_narrows_source(statement)) &&
					(by_source || merge_has_star(statement) || is_of_batch(shape, statement));
	if (shape->stored && shape->target->distributed)
		shape->stored = merge_citus_can_split(statement);
	shape->needs_with = names_with || !shape->stored;
	if (by_source && !shape->stored && !repeatable)
		refuse_unrepeatable(statement);
}

static const TargetEntry *
find_source_column(const Statement *statement, const MergeClause *star, const Query *source,
				   const char *name)
{
	const TargetEntry *found = NULL;
	ListCell *cell;

	foreach (cell, source->targetList)
	{
		const TargetEntry *entry = lfirst(cell);

		if (entry->resjunk || strcmp(entry->resname, name) != 0)
			continue;
		if (found != NULL)
			ereport(ERROR, (errcode(ERRCODE_AMBIGUOUS_COLUMN),
							errmsg("the source has more than one column \"%s\"", name),
							statement_errposition(statement, star->star_token)));
		found = entry;
	}
	if (found == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_COLUMN), errmsg("the source has no column \"%s\"", name),
				 errdetail("A star stands for every writable column of \"%s\", by name.",
						   statement->relation->relname),
				 errhint("Add the column to the source, or write * EXCEPT (%s).",
						 quote_identifier(name)),
				 statement_errposition(statement, star->star_token)));
	return found;
}

/* The sides of a join keep their own names. */
static const char *
source_value(const Shape *shape, const Query *source, const TargetEntry *entry)
{
	const char *column = quote_identifier(entry->resname);
	const Node *value = strip_implicit_coercions((Node *) entry->expr);
	const RangeTblEntry *side;

	if (shape->source_name != NULL)
		return psprintf("%s.%s", shape->source_name, column);
	side = IsA(value, Var) ? rt_fetch(((const Var *) value)->varnosyn, source->rtable) : NULL;
	if (side == NULL || (side->rtekind == RTE_JOIN && side->alias == NULL))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("a star cannot take column \"%s\" from both sides of a join", entry->resname),
			 errhint("Write the source as one subquery, as in USING (SELECT ...) AS s.")));
	return psprintf("%s.%s", quote_identifier(side->eref->aliasname), column);
}

/* A slip in the list would have the star overwrite the very column that was to be spared. */
static void
check_excepted(const Shape *shape, const Statement *statement, const MergeClause *clause)
{
	ListCell *cell;

	foreach (cell, clause->excepted)
	{
		const char *name = token_at(statement->text->tokens, lfirst_int(cell))->value;

		if (column_find(shape->target->columns, name) < 0 &&
			column_find(shape->layout.read, name) < 0)
			ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
							errmsg("column \"%s\" of relation \"%s\" does not exist", name,
								   statement->relation->relname),
							statement_errposition(statement, lfirst_int(cell))));
	}
}

static Star *
expand_star(const Shape *shape, const Statement *statement, const MergeClause *clause,
			const Query *source)
{
	Star *star = palloc0(sizeof(Star));

	star->clause = clause;
	check_excepted(shape, statement, clause);
	for (int i = 0; i < shape->target->columns->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(shape->target->columns, i);
		const TargetEntry *entry;

		if (!merge_star_writes(statement, clause, column))
			continue;
		entry = find_source_column(statement, clause, source, NameStr(column->attname));
		star->columns = lappend(star->columns, pstrdup(quote_identifier(entry->resname)));
		star->values =
			lappend(star->values, unconstify(char *, source_value(shape, source, entry)));
	}
	if (star->columns == NIL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
						clause->excepted != NIL
							? errmsg("EXCEPT leaves no column of \"%s\" to write",
									 statement->relation->relname)
							: errmsg("\"%s\" has no writable column", statement->relation->relname),
						statement_errposition(statement, clause->star_token)));
	return star;
}

/* The join, and the conditions that skipping would evaluate twice. */
static const Query *
analyze_join(const Shape *shape, const Execution *execution)
{
	SqlText *sql = merge_start_step(execution->statement, shape);
	Bindings bindings = execution->bindings;
	ListCell *cell;

	if (shape->stored)
		source_rows_declare(&bindings, &shape->layout);
	foreach (cell, execution->statement->clauses)
	{
		const MergeClause *clause = lfirst(cell);

		if (clause->kind == CLAUSE_MATCHED)
			sql_add_range(sql, " WHEN MATCHED AND ", clause->condition, " THEN DO NOTHING");
	}
	sql_add(sql, " WHEN MATCHED THEN DO NOTHING");
	return analyze_once(sql, &bindings);
}

void
merge_build_shape(Shape *shape, const Execution *execution, const Query *source)
{
	const Statement *statement = execution->statement;
	const Query *join;
	ListCell *cell;

	choose_storing(shape, statement, source);
	foreach (cell, statement->clauses)
	{
		const MergeClause *clause = lfirst(cell);

		if (clause->star)
			shape->stars = lappend(shape->stars, expand_star(shape, statement, clause, source));
		if (clause->star && clause->command == CMD_UPDATE && shape->compared == NULL)
			shape->compared = llast(shape->stars);
	}
	join = analyze_join(shape, execution);
	shape->may_skip = shape->may_skip && shape->compared != NULL && shape->stored &&
					  shape->target->may_skip_update && range_is_empty(statement->returning) &&
					  !contain_volatile_functions((Node *) join);
	if (shape->stored)
		shape_find_keys(shape, join, compat_merge_condition(join));
	if (shape->may_skip)
		merge_plan_comparison(shape, execution, join);
}
