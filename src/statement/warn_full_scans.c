/*
 * warn_full_scans.c
 *		Warning of plans that read all of a large table for every interval.
 *
 * It looks at started plans, in which the partitions that a run would skip are gone.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/plancat.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "statement/access.h"
#include "statement/columns.h"
#include "statement/warnings.h"

#define LARGE_TABLE_ROWS 50000

/* A scan that keeps this much of what it reads would gain little from an index. */
#define WELL_USED 0.25

/* What the plans read of one table, with its partitions. */
typedef struct Reading
{
	Oid table;
	List *scanned; /* the OIDs that "rows" counts */
	double rows;
	List *columns; /* those compared with a time, as String nodes */
	bool wrapped;  /* only within expressions, which no plain index serves */
} Reading;

typedef struct Search
{
	const ReviewedStatement *reviewed;
	const SqlText *sql;
	List *readings;
} Search;

/* Is it the operator of a comparison with a time marker? A view's has no location. */
static bool
compares_time_marker(const Search *search, Node *bound)
{
	const MarkedText *text = search->reviewed->statement->text;
	int location = exprLocation(bound);
	const MarkerUse *use =
		location < 0 ? NULL : markers_use_at(text, sql_text_origin(search->sql, location));

	return use != NULL && marker_is_time(markers_get(text->set, use->number));
}

static void
note_filter(const Search *search, Reading *found, Oid table, const OpExpr *filter)
{
	bool left = contain_var_clause(linitial(filter->args));
	Node *subject = left ? linitial(filter->args) : lsecond(filter->args);
	Node *bound = left ? lsecond(filter->args) : linitial(filter->args);
	List *columns = pull_var_clause(subject, PVC_RECURSE_PLACEHOLDERS);
	const Var *column = list_length(columns) == 1 ? linitial(columns) : NULL;
	bool wrapped = !IsA(strip_implicit_coercions(subject), Var);

	if (column == NULL || column->varattno <= 0 || contain_var_clause(bound) ||
		(time_type_of(linitial(columns)) == TIME_TYPE_NONE && !compares_time_marker(search, bound)))
		return;
	if (found->columns == NIL || (found->wrapped && !wrapped))
		*found = (Reading){.wrapped = wrapped};
	if (found->wrapped == wrapped)
		found->columns = list_append_unique(
			found->columns, makeString(get_attname(table, column->varattno, false)));
}

static Reading *
find_reading(Search *search, Oid table)
{
	ListCell *cell;

	foreach (cell, search->readings)
	{
		if (((Reading *) lfirst(cell))->table == table)
			return lfirst(cell);
	}
	search->readings = lappend(search->readings, palloc0(sizeof(Reading)));
	((Reading *) llast(search->readings))->table = table;
	return llast(search->readings);
}

static void
note_scan(Search *search, const ScanState *scan)
{
	Oid table = RelationGetRelid(scan->ss_currentRelation);
	Reading found = {0};
	Reading *reading;
	BlockNumber pages;
	double rows;
	double visible;
	ListCell *cell;

	foreach (cell, scan->ps.plan->qual)
	{
		if (IsA(lfirst(cell), OpExpr) && list_length(((OpExpr *) lfirst(cell))->args) == 2)
			note_filter(search, &found, table, lfirst(cell));
	}
	estimate_rel_size(scan->ss_currentRelation, NULL, &pages, &rows, &visible);
	reading = find_reading(search, warnings_root_table(table));

	/* Without statistics, the estimate says nothing against a partition that pruning chose. */
	if (list_member_oid(reading->scanned, table) ||
		(found.columns != NIL && !found.wrapped &&
		 (scan->ps.plan->plan_rows >= WELL_USED * rows ||
		  (reading->table != table && scan->ss_currentRelation->rd_rel->reltuples < 0))))
		return;
	reading->scanned = lappend_oid(reading->scanned, table);
	reading->rows += rows;
	if (reading->columns == NIL)
	{
		reading->columns = found.columns;
		reading->wrapped = found.wrapped;
	}
}

static bool
reads_everything(const Plan *plan)
{
	return IsA(plan, SeqScan) ||
		   (IsA(plan, IndexScan) && ((const IndexScan *) plan)->indexqual == NIL) ||
		   (IsA(plan, IndexOnlyScan) && ((const IndexOnlyScan *) plan)->indexqual == NIL &&
			plan->qual == NIL);
}

static bool
walk(PlanState *state, void *search)
{
	const Plan *plan = state->plan;

	/* It stops after the first few rows. */
	if (IsA(plan, Limit) && outerPlan(plan)->qual == NIL && reads_everything(outerPlan(plan)))
		return false;
	if (reads_everything(plan))
		note_scan(search, (ScanState *) state);
	return planstate_tree_walker(state, walk, search);
}

static void
visit(const AnalyzedStep *step, const QueryDesc *started, void *arg)
{
	((Search *) arg)->sql = step->sql;
	walk(started->planstate, arg);
}

typedef struct JoinColumns
{
	Oid table;
	List *names;
} JoinColumns;

static bool
collect_join_columns(Node *node, void *arg)
{
	JoinColumns *columns = arg;

	if (node != NULL && IsA(node, ColumnRef) &&
		get_attnum(columns->table, expression_name(node)) > 0)
		columns->names = list_append_unique(columns->names, llast(((ColumnRef *) node)->fields));
	return raw_expression_tree_walker(node, collect_join_columns, arg);
}

/* The columns by which a MERGE or a REPLACE USING finds its target's rows. */
static List *
matching_columns(const ReviewedStatement *reviewed)
{
	const Statement *statement = reviewed->statement;
	JoinColumns columns = {.table = reviewed->target, .names = columns_of_keys(statement)};

	if (statement->kind == STATEMENT_MERGE)
		collect_join_columns(((Part *) lsecond(reviewed->parts))->tree, &columns);
	return columns.names;
}

static char *
index_command(Oid table, const List *columns)
{
	StringInfoData command;
	ListCell *cell;

	initStringInfo(&command);
	appendStringInfo(&command, "CREATE INDEX ON %s (",
					 DatumGetCString(DirectFunctionCall1(regclassout, ObjectIdGetDatum(table))));
	foreach (cell, columns)
		appendStringInfo(&command, "%s%s", foreach_current_index(cell) > 0 ? ", " : "",
						 quote_identifier(strVal(lfirst(cell))));
	appendStringInfoChar(&command, ')');
	return command.data;
}

/* NULL if the index is there, and the planner had its reasons. */
static const char *
remedy(const ReviewedStatement *reviewed, const Reading *reading)
{
	List *columns = reading->columns;
	const char *bounds;
	bool indexed;

	if (columns == NIL && reading->table == warnings_root_table(reviewed->target))
		columns = matching_columns(reviewed);
	if (columns == NIL)
		return "no condition on its own columns has a time marker";
	indexed = columns_are_indexed(linitial_oid(reading->scanned), columns);
	if (!reading->wrapped)
		return indexed ? NULL
					   : psprintf("this would help: %s", index_command(reading->table, columns));
	bounds =
		psprintf("compare the bare column, as in %1$s >= :interval_start AND %1$s < :interval_end",
				 quote_identifier(strVal(linitial(columns))));
	return indexed ? bounds
				   : psprintf("%s, and %s", bounds, index_command(reading->table, columns));
}

List *
warn_of_full_scans(const ReviewedStatement *reviewed)
{
	Search search = {.reviewed = reviewed};
	List *warnings = NIL;
	ListCell *cell;

	access_visit_plans(reviewed->analysis, visit, &search);
	foreach (cell, search.readings)
	{
		const Reading *reading = lfirst(cell);
		const char *advice = reading->rows >= LARGE_TABLE_ROWS ? remedy(reviewed, reading) : NULL;

		if (advice != NULL)
			warnings =
				lappend(warnings, psprintf("every run reads all of the large table \"%s\"; %s",
										   get_rel_name(reading->table), advice));
	}
	return warnings;
}
