/*
 * warn_full_scans.c
 *		Warning of plans that read all of a large table for every interval.
 *
 * It looks at started plans, in which the partitions that a run would skip are gone.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/plancat.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "guards/guards.h"
#include "statement/analyzed_plans.h"
#include "statement/target.h"

#define LARGE_TABLE_ROWS 50000

/* A scan that keeps this much of what it reads would gain little from an index. */
#define WELL_USED 0.25

/* How well a column that a scan filters by would serve an index, from worst to best. */
typedef enum Fitness
{
	FIT_NONE,
	FIT_WRAPPED, /* within an expression, which no plain index serves */
	FIT_CAST,    /* cast to the type of what it is compared with, which has the same effect */
	FIT_TIME,    /* a time, but not one that the SQL itself compares with a marker */
	FIT_MARKER
} Fitness;

/* The fittest of the columns that a scan filters by. */
typedef struct Filter
{
	Fitness fitness;
	List *columns; /* as String nodes */
} Filter;

/* What the plans read of one table, with its partitions. */
typedef struct Reading
{
	Oid table;
	List *scanned; /* the OIDs that "rows" counts */
	double rows;
	Filter filter;
} Reading;

typedef struct Search
{
	bool is_by_time;
	List *compared; /* the names of the columns that the SQL compares with markers */
	List *joined;   /* and of those that it joins by */
	List *readings;
	Oid table; /* of the scan at hand */
	Filter filter;
} Search;

static List *
add_column(List *names, Oid relid, int number)
{
	char *name = number > 0 ? get_attname(relid, (AttrNumber) number, true) : NULL;

	return name != NULL ? lappend(names, makeString(name)) : names;
}

static Search
begin_search(const Flow *flow)
{
	Search search = {.is_by_time = markers_splitting(flow->statement->text->set)->columns == NIL};
	ListCell *cell;
	ListCell *item;

	foreach (cell, flow->keys)
		search.joined = add_column(search.joined, flow->relid, lfirst_int(cell));
	foreach (cell, flow->accesses)
	{
		foreach (item, ((Access *) lfirst(cell))->dimensions)
		{
			const Dimension *dimension = lfirst(item);

			search.compared = list_concat(
				search.compared,
				search.is_by_time ? list_make1(makeString(dimension->name)) : dimension->columns);
		}
	}
	foreach (cell, flow->scans)
	{
		const TableScan *scan = lfirst(cell);

		for (int i = 0; i < 2 * list_length(scan->facts); i++)
		{
			const Fact *fact = list_nth(scan->facts, i / 2);
			const Var *column = (const Var *) fact->sides[i % 2];

			if (fact->is_equality && IsA(column, Var) && column->varno == scan->number &&
				contain_var_clause(fact->sides[1 - i % 2]))
				search.joined = add_column(search.joined, scan->relid, column->varattno);
		}
	}

	/* The planner carries no range across a join, so a scan may be limited and have no filter. */
	if (!search.is_by_time)
		search.joined = list_concat(search.joined, search.compared);
	return search;
}

/* Has the table an index that begins with one of the columns? */
static bool
columns_are_indexed(Oid table, const List *names)
{
	Relation relation = relation_open(table, AccessShareLock);
	List *indexes = RelationGetIndexList(relation);
	ListCell *cell;

	relation_close(relation, NoLock);
	foreach (cell, indexes)
	{
		HeapTuple row = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		const FormData_pg_index *index = row != NULL ? (Form_pg_index) GETSTRUCT(row) : NULL;
		List *first = index != NULL ? add_column(NIL, table, index->indkey.values[0]) : NIL;

		if (first != NIL && index->indisvalid && heap_attisnull(row, Anum_pg_index_indpred, NULL) &&
			list_member(names, linitial(first)))
			return true;
	}
	return false;
}

static void
note_operands(Search *search, Node *subject, Node *bound)
{
	List *columns = pull_var_clause(subject, PVC_RECURSE_PLACEHOLDERS);
	Var *column = list_length(columns) == 1 ? linitial(columns) : NULL;
	String *name;
	Fitness fitness;

	if (column == NULL || column->varattno <= 0 || contain_var_clause(bound))
		return;
	name = makeString(get_attname(search->table, column->varattno, false));
	fitness = search->is_by_time && line_of(getBaseType(column->vartype)) >= LINE_DATE ? FIT_TIME
																					   : FIT_NONE;
	if (!IsA(strip_implicit_coercions(subject), Var))
		fitness = Min(fitness, FIT_WRAPPED);
	else if (IsA(subject, FuncExpr))
		fitness = fitness != FIT_NONE || list_member(search->compared, name) ||
						  columns_are_indexed(search->table, list_make1(name))
					  ? FIT_CAST
					  : FIT_NONE;
	else if (list_member(search->compared, name))
		fitness = FIT_MARKER;
	if (fitness > search->filter.fitness)
		search->filter = (Filter){.fitness = fitness};
	if (fitness == search->filter.fitness && fitness != FIT_NONE)
		search->filter.columns = list_append_unique(search->filter.columns, name);
}

static void
note_conditions(Search *search, const List *conditions)
{
	ListCell *cell;

	check_stack_depth();
	foreach (cell, conditions)
	{
		const Node *node = lfirst(cell);
		const List *operands = IsA(node, OpExpr) ? ((const OpExpr *) node)->args
							   : IsA(node, ScalarArrayOpExpr)
								   ? ((const ScalarArrayOpExpr *) node)->args
								   : NIL;

		if (IsA(node, BoolExpr))
			note_conditions(search, ((const BoolExpr *) node)->args);
		if (list_length(operands) != 2)
			continue;
		note_operands(search, linitial(operands), lsecond(operands));
		note_operands(search, lsecond(operands), linitial(operands));
	}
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

/* Without statistics, the estimate says nothing against a partition that pruning chose. */
static bool
is_well_used(const ScanState *scan, double rows)
{
	const FormData_pg_class *table = scan->ss_currentRelation->rd_rel;

	return scan->ps.plan->plan_rows >= WELL_USED * rows ||
		   (table->relispartition && table->reltuples < 0);
}

static void
note_scan(Search *search, const ScanState *scan)
{
	Reading *reading;
	BlockNumber pages;
	double rows;
	double visible;

	search->table = RelationGetRelid(scan->ss_currentRelation);
	search->filter = (Filter){0};
	note_conditions(search, scan->ps.plan->qual);
	estimate_rel_size(scan->ss_currentRelation, NULL, &pages, &rows, &visible);
	reading = find_reading(search, table_root(search->table));
	if (list_member_oid(reading->scanned, search->table) ||
		(search->filter.fitness >= FIT_TIME && is_well_used(scan, rows)))
		return;
	reading->scanned = lappend_oid(reading->scanned, search->table);
	reading->rows += rows;
	if (search->filter.fitness > reading->filter.fitness)
		reading->filter = search->filter;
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
visit(const AnalyzedStep *step, QueryDesc *started, void *arg)
{
	walk(started->planstate, arg);
}

static List *
join_columns(const Search *search, Oid table)
{
	List *columns = NIL;
	ListCell *cell;

	foreach (cell, search->joined)
	{
		if (IsA(lfirst(cell), String) && get_attnum(table, strVal(lfirst(cell))) > 0)
			columns = list_append_unique(columns, lfirst(cell));
	}
	return columns;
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
remedy(const Search *search, const Reading *reading)
{
	List *columns = reading->filter.columns;
	const char *column;
	const char *bounds;
	bool indexed;

	if (columns == NIL)
		columns = join_columns(search, reading->table);
	if (columns == NIL)
		return psprintf("it has no condition on %s that an index could serve",
						search->is_by_time ? "a time" : "the run's keys or values");
	indexed = columns_are_indexed(linitial_oid(reading->scanned), columns);
	if (reading->filter.fitness != FIT_WRAPPED && reading->filter.fitness != FIT_CAST)
		return indexed ? NULL
					   : psprintf("this would help: %s", index_command(reading->table, columns));
	column = strVal(linitial(columns));
	if (reading->filter.fitness == FIT_CAST)
		bounds = psprintf(
			"%s is cast to the type of what it is compared with, so cast that to %s instead",
			quote_identifier(column),
			format_type_be(get_atttype(reading->table, get_attnum(reading->table, column))));
	else
		bounds = psprintf(
			"compare the bare column, as in %1$s >= :interval_start AND %1$s < :interval_end",
			quote_identifier(column));
	return indexed ? bounds
				   : psprintf("%s, and %s", bounds, index_command(reading->table, columns));
}

List *
warn_of_full_scans(const Flow *flow, const AnalyzedStatement *analysis)
{
	Search search = begin_search(flow);
	List *warnings = NIL;
	ListCell *cell;

	analyzed_plans_visit(analysis, visit, &search);
	foreach (cell, search.readings)
	{
		const Reading *reading = lfirst(cell);
		const char *advice = reading->rows >= LARGE_TABLE_ROWS ? remedy(&search, reading) : NULL;

		if (advice != NULL)
			warnings =
				lappend(warnings, psprintf("every run reads all of the large table \"%s\"; %s",
										   get_rel_name(reading->table), advice));
	}
	return warnings;
}
