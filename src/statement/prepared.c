/*
 * prepared.c
 *		The queries of one statement, analysed once and found again by their text.
 *
 * What a MERGE or a REPLACE executes depends on what its source holds, so its queries are written
 * anew for each run. That takes microseconds; it is the analysis that is worth keeping. The
 * server's plan cache redoes it when a table or the search_path changes.
 */
#include "postgres.h"

#include "parser/analyze.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "statement/prepared.h"
#include "statement/qualified_columns.h"

#define MOST_QUERIES 64

/* The number of source rows is fixed in the analysis, and may be this many times off. */
#define ROW_COUNT_SLACK 4

static Node *
resolve_parameter(ParseState *pstate, ParamRef *reference)
{
	const Prepared *prepared = pstate->p_ref_hook_state;
	MarkerSet *markers = prepared->sql->text->set;
	Param *param;

	if (markers_get(markers, reference->number) != NULL)
	{
		ParseState theirs = {0};

		markers_parser_setup(&theirs, markers);
		return theirs.p_paramref_hook(&theirs, reference);
	}
	if (reference->number < 1 || reference->number > prepared->param_count)
		return NULL;
	param = makeNode(Param);
	param->paramkind = PARAM_EXTERN;
	param->paramid = reference->number;
	param->paramtype = prepared->param_types[reference->number - 1 - prepared->marker_count];
	param->paramtypmod = -1;
	param->paramcollid = get_typcollation(param->paramtype);
	param->location = reference->location;
	return (Node *) param;
}

static void
parser_setup(ParseState *pstate, void *prepared)
{
	pstate->p_paramref_hook = resolve_parameter;
	pstate->p_ref_hook_state = prepared;
}

/* A marker's type never changes, and a script may have a great many. */
static void
note_param_types(Prepared *prepared, ParamListInfo params)
{
	int first = markers_count(prepared->sql->text->set);

	Assert(params->numParams >= first);
	prepared->marker_count = first;
	prepared->param_count = params->numParams;
	prepared->param_types = palloc((params->numParams - first) * sizeof(Oid));
	for (int i = first; i < params->numParams; i++)
		prepared->param_types[i - first] = params->params[i].ptype;
}

static RawStmt *
parse_for_analysis(const SqlText *sql)
{
	RawStmt *raw = sql_text_parse(sql);

	unqualify_columns(raw->stmt);
	return raw;
}

Query *
analyze_once(const SqlText *sql, const Bindings *bindings)
{
	Prepared passing = {.sql = unconstify(SqlText *, sql)};
	RawStmt *raw = parse_for_analysis(sql);
	MarkedErrorContext context;
	Query *query;

	note_param_types(&passing, bindings->params);
	sql_text_push_error_context(&context, sql);
	query =
		parse_analyze_withcb(raw, sql->buffer.data, parser_setup, &passing, bindings->environment);
	markers_pop_error_context(&context);
	return query;
}

static void
drop_plans(void *source)
{
	DropCachedPlan(source);
}

static void
analyze(Prepared *prepared, const Bindings *bindings)
{
	const char *sql = prepared->sql->buffer.data;
	RawStmt *raw = parse_for_analysis(prepared->sql);
	CachedPlanSource *source = CreateCachedPlan(raw, sql, CreateCommandTag(raw->stmt));
	MarkedErrorContext context;
	List *queries;

	sql_text_push_error_context(&context, prepared->sql);
	queries =
		pg_analyze_and_rewrite_withcb(raw, sql, parser_setup, prepared, bindings->environment);
	markers_pop_error_context(&context);
	CompleteCachedPlan(source, queries, NULL, NULL, 0, parser_setup, prepared, 0, false);
	SaveCachedPlan(source);

	prepared->source = source;
	prepared->on_delete = (MemoryContextCallback){.func = drop_plans, .arg = source};
	MemoryContextRegisterResetCallback(prepared->context, &prepared->on_delete);
}

/* It joins the set only once it is whole, so that an error leaves nothing behind. */
static Prepared *
prepare(PreparedSet *set, const SqlText *sql, const Bindings *bindings)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "backfill query", ALLOCSET_SMALL_SIZES);
	MemoryContext previous = MemoryContextSwitchTo(context);
	Prepared *prepared = palloc0(sizeof(Prepared));

	prepared->context = context;
	prepared->sql = sql_text_create(sql->text);
	sql_add_text(prepared->sql, sql);
	prepared->for_one_run = sql_text_needs_analysis_per_run(sql);
	prepared->run = set->run;
	note_param_types(prepared, bindings->params);
	if (bindings->rows != NULL)
	{
		prepared->row_type = CreateTupleDescCopy(bindings->rows->md.tupdesc);
		prepared->row_count = bindings->rows->md.enrtuples;
	}
	MemoryContextSwitchTo(previous);
	analyze(prepared, bindings);

	MemoryContextSwitchTo(set->context);
	set->queries = lappend(set->queries, prepared);
	MemoryContextSetParent(context, set->context);
	MemoryContextSwitchTo(previous);
	return prepared;
}

static bool
is_same_query(const Prepared *prepared, const SqlText *sql, const Bindings *bindings)
{
	if (prepared->param_count != bindings->params->numParams ||
		(prepared->row_type == NULL) != (bindings->rows == NULL) ||
		strcmp(prepared->sql->buffer.data, sql->buffer.data) != 0)
		return false;
	for (int i = prepared->marker_count; i < prepared->param_count; i++)
	{
		if (prepared->param_types[i - prepared->marker_count] != bindings->params->params[i].ptype)
			return false;
	}
	return bindings->rows == NULL ||
		   equalTupleDescs(prepared->row_type, bindings->rows->md.tupdesc);
}

static void
expire_analysis(Prepared *prepared, uint64 run, const Bindings *bindings)
{
	double rows = bindings->rows != NULL ? bindings->rows->md.enrtuples : 0;

	if ((prepared->for_one_run && prepared->run != run) ||
		rows > ROW_COUNT_SLACK * (prepared->row_count + 1) ||
		prepared->row_count > ROW_COUNT_SLACK * (rows + 10))
	{
		prepared->source->is_valid = false;
		prepared->history = (PlanHistory){0};
		prepared->row_count = rows;
		prepared->run = run;
	}
}

Prepared *
prepared_get(PreparedSet *set, const SqlText *sql, const Bindings *bindings)
{
	ListCell *cell;

	foreach (cell, set->queries)
	{
		if (is_same_query(lfirst(cell), sql, bindings))
		{
			expire_analysis(lfirst(cell), set->run, bindings);
			return lfirst(cell);
		}
	}
	return prepare(set, sql, bindings);
}

void
prepared_refresh(Prepared *prepared, const Bindings *bindings)
{
	MarkedErrorContext context;

	sql_text_push_error_context(&context, prepared->sql);
	CachedPlanGetTargetList(prepared->source, bindings->environment);
	markers_pop_error_context(&context);
}

void
prepared_start_run(PreparedSet *set)
{
	set->run++;
	while (list_length(set->queries) > MOST_QUERIES)
	{
		MemoryContextDelete(((Prepared *) linitial(set->queries))->context);
		set->queries = list_delete_first(set->queries);
	}
}
