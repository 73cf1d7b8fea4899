/*
 * analysis.c
 *		Having PostgreSQL analyse a query with its markers left as Params.
 *
 * For execution, a text-valued marker becomes a constant of whatever type its place needs. Here it
 * becomes a cast of a Param to that type, so that one analysis holds for every run.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "markers/marker_names.h"
#include "reach/flow.h"
#include "statement/qualified_columns.h"
#include "statement/target.h"
#include "subtransaction.h"

typedef struct Analysis
{
	Flow *flow;
	const SqlText *sql;
	Node *raw;
	Node *result;

	/* For a condition on a table that does not exist: its columns so far, and their type. */
	TableScan *scan;
	List *names;
	Oid type;
} Analysis;

/* A constant from params gets a number past the others, until flow_resolve_marker has noted it. */
static Param *
make_param(const Marker *marker, int number, Oid type, int location)
{
	Param *param = makeNode(Param);

	param->paramkind = PARAM_EXTERN;
	param->paramid = marker->field != FIELD_NONE       ? FIELD_PARAM(marker->field, marker->column)
					 : marker->builtin == BUILTIN_NONE ? ARGUMENT_PARAM + number
					 : type == UNKNOWNOID              ? TEXT_PARAM_OF(marker->builtin)
													   : PARAM_OF(marker->builtin);
	param->paramtype = type;
	param->paramtypmod = -1;
	param->paramcollid = marker->field != FIELD_NONE ? get_typcollation(type) : InvalidOid;
	param->location = location;
	return param;
}

static Node *
resolve_parameter(ParseState *pstate, ParamRef *reference)
{
	const SqlText *sql = ((const Analysis *) pstate->p_ref_hook_state)->sql;
	const Marker *marker = markers_get(sql->text->set, reference->number);

	if (marker == NULL)
		return NULL;

	/* :in_batch is read as it is for a batch with two bounds. Its ends change no dimension. */
	if (marker->field >= FIELD_OPEN_START)
		return makeBoolConst(false, false);
	return (Node *) make_param(marker, reference->number, marker->type,
							   sql_text_origin(sql, reference->location));
}

static Node *
coerce_parameter(ParseState *pstate, Param *param, Oid type, int32 modifier, int location)
{
	CoerceViaIO *cast = makeNode(CoerceViaIO);
	Param *text = copyObject(param);

	if (param->paramtype != UNKNOWNOID)
		return NULL;
	text->paramtype = TEXTOID;
	*cast = (CoerceViaIO){.xpr.type = T_CoerceViaIO,
						  .arg = (Expr *) text,
						  .resulttype = getBaseType(type),
						  .coerceformat = COERCE_IMPLICIT_CAST,
						  .location = -1};
	return type == TEXTOID ? (Node *) text : (Node *) cast;
}

static void
set_hooks(ParseState *pstate, void *analysis)
{
	pstate->p_paramref_hook = resolve_parameter;
	pstate->p_coerce_param_hook = coerce_parameter;
	pstate->p_ref_hook_state = analysis;
}

/* What a marker's Param or a call of backfill_param stands for; NULL for any other node. */
Node *
flow_resolve_marker(Flow *flow, Node *node)
{
	const MarkerSet *set = flow->statement->text->set;
	const FuncExpr *call = (const FuncExpr *) node;
	const Const *name = IsA(node, FuncExpr) && call->args != NIL ? linitial(call->args) : NULL;
	Param *param = IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXTERN
					   ? copyObjectImpl(node)
					   : NULL;
	const Marker *marker = param != NULL ? markers_get(set, param->paramid - ARGUMENT_PARAM) : NULL;

	if (name != NULL && IsA(name, Const) && name->consttype == TEXTOID && !name->constisnull &&
		strcmp(get_func_name(call->funcid), PARAM_FUNCTION) == 0)
	{
		char *word = TextDatumGetCString(name->constvalue);

		marker = marker_names_find(
			markers_names(set), downcase_identifier(word, (int) strlen(word), false, true), false);
		param = marker != NULL ? make_param(marker, 1, UNKNOWNOID, -1) : NULL;
	}
	if (param != NULL && (param->paramtype == UNKNOWNOID || param->paramtype == TEXTOID))
	{
		param->paramtype = TEXTOID;
		param->paramcollid = get_typcollation(TEXTOID);
	}
	if (param == NULL || param->paramid < ARGUMENT_PARAM ||
		field_kind_of((Node *) param) != FIELD_NONE)
		return (Node *) param;
	flow->params = lappend(flow->params, makeString(pstrdup(marker->name)));
	if (marker->text == NULL)
		return (Node *) makeNullConst(param->paramtype, -1, param->paramcollid);
	return (Node *) makeConst(
		param->paramtype, -1, param->paramcollid, get_typlen(param->paramtype),
		param->paramtype == TEXTOID ? CStringGetTextDatum(marker->text) : marker->value, false,
		get_typbyval(param->paramtype));
}

MadeTable *
flow_made_table(const Flow *flow, const char *name)
{
	ListCell *cell;

	foreach (cell, *flow->made)
	{
		if (strcmp(((MadeTable *) lfirst(cell))->relation.md.name, name) == 0)
			return lfirst(cell);
	}
	return NULL;
}

static void
analyze(void *arg)
{
	Analysis *analysis = arg;
	RawStmt raw = {.type = T_RawStmt, .stmt = copyObject(analysis->raw)};
	QueryEnvironment *environment = create_queryEnv();
	ListCell *cell;

	foreach (cell, *analysis->flow->made)
		register_ENR(environment, &((MadeTable *) lfirst(cell))->relation);
	unqualify_columns(raw.stmt);
	analysis->result = (Node *) parse_analyze_withcb(&raw, analysis->sql->buffer.data, set_hooks,
													 analysis, environment);
}

/* "raw" is the text's parse tree or a part of it. NULL if it is left to the run. */
Query *
flow_analyze(Flow *flow, const SqlText *sql, Node *raw)
{
	Analysis analysis = {flow, sql, raw};

	/* A SELECT with INTO comes back as a utility. */
	if (!flow->by_names && subtransaction_probe(analyze, &analysis, SUBTRANSACTION_KEEP) == NULL &&
		(IsA(raw, CallStmt) || ((Query *) analysis.result)->commandType != CMD_UTILITY))
	{
		flow->queries = lappend(flow->queries, copyObject(analysis.result));
		return (Query *) analysis.result;
	}
	flow->is_analyzed = false;
	return NULL;
}

/* Raises no error for a table or a schema that is missing, and takes no lock. */
char *
flow_table_name(Oid relid, const RangeVar *name)
{
	Oid root = table_root(name != NULL ? table_find(name) : relid);
	const char *table = get_rel_name(root);
	List *path;

	if (table != NULL || name == NULL)
		return quote_qualified_identifier(get_namespace_name(get_rel_namespace(root)),
										  table != NULL ? table : "?");
	path = name->schemaname == NULL ? fetch_search_path(false) : NIL;
	return quote_qualified_identifier(
		path != NIL ? get_namespace_name(linitial_oid(path)) : name->schemaname, name->relname);
}

static Node *
invent_column(ParseState *pstate, ColumnRef *reference)
{
	Analysis *analysis = pstate->p_ref_hook_state;
	ListCell *cell;

	foreach (cell, analysis->names)
	{
		if (equal(lfirst(cell), reference->fields))
			return copyObject(list_nth(analysis->scan->columns, foreach_current_index(cell)));
	}
	analysis->names = lappend(analysis->names, reference->fields);
	analysis->scan->columns =
		lappend(analysis->scan->columns,
				makeVar(analysis->scan->number, (AttrNumber) list_length(analysis->names),
						analysis->type, -1, InvalidOid, 0));
	return copyObject(llast(analysis->scan->columns));
}

/* A column of unknown type is taken for the type of the first marker beside it. */
static bool
guess_type(Node *node, void *arg)
{
	Analysis *analysis = arg;
	const Marker *marker = node != NULL && IsA(node, ParamRef)
							   ? markers_get(analysis->sql->text->set, ((ParamRef *) node)->number)
							   : NULL;

	if (marker == NULL || !marker_is_time(marker))
		return raw_expression_tree_walker(node, guess_type, arg);
	analysis->type = marker->type != UNKNOWNOID     ? marker->type
					 : strstr(marker->name, "time") ? TIMESTAMPTZOID
													: DATEOID;
	return true;
}

static Node *
resolve_markers(Node *node, void *flow)
{
	Node *marker = node != NULL ? flow_resolve_marker(flow, node) : NULL;

	return marker != NULL ? marker : expression_tree_mutator(node, resolve_markers, flow);
}

static void
analyze_condition(void *arg)
{
	Analysis *analysis = arg;
	ParseState *pstate = make_parsestate(NULL);
	Node *clause;

	set_hooks(pstate, analysis);
	pstate->p_pre_columnref_hook = invent_column;
	clause = transformExpr(pstate, copyObject(analysis->raw), EXPR_KIND_WHERE);
	assign_expr_collations(pstate, clause);
	if (!pstate->p_hasSubLinks)
		analysis->result = flow_simplify(resolve_markers(clause, analysis->flow));
}

static void
guess_facts(Analysis *analysis, Node *condition)
{
	ListCell *cell;

	check_stack_depth();
	foreach (cell, is_andclause(condition) ? ((BoolExpr *) condition)->args : NIL)
		guess_facts(analysis, lfirst(cell));
	analysis->raw = condition;
	analysis->result = NULL;
	if (is_andclause(condition) || !guess_type(condition, analysis))
		return;
	subtransaction_probe(analyze_condition, analysis, SUBTRANSACTION_KEEP);
	analysis->scan->is_scalar |= analysis->result == NULL;
	if (analysis->result != NULL)
		analysis->scan->facts = list_concat(analysis->scan->facts, facts_of(analysis->result, NIL));
}

static bool
read_raw(Node *node, void *arg)
{
	Analysis *outer = arg;
	Analysis analysis = {outer->flow, outer->sql, .scan = palloc0(sizeof(TableScan))};
	Flow *flow = outer->flow;
	Node *condition = node == NULL            ? NULL
					  : IsA(node, SelectStmt) ? ((SelectStmt *) node)->whereClause
					  : IsA(node, DeleteStmt) ? ((DeleteStmt *) node)->whereClause
					  : IsA(node, UpdateStmt) ? ((UpdateStmt *) node)->whereClause
											  : NULL;
	const RangeVar *name = node == NULL          ? NULL
						   : IsA(node, RangeVar) ? (RangeVar *) node
												 : target_of_command(node);

	if (name != NULL && name != (RangeVar *) outer->raw &&
		flow_made_table(flow, name->relname) == NULL)
	{
		if (get_rel_relkind(table_find(name)) == RELKIND_VIEW)
			flow_read_whole(flow, table_find(name));
		flow_add_access(flow, IsA(node, RangeVar) ? ACCESS_READ : ACCESS_CHANGE,
						flow_table_name(InvalidOid, name), NIL);
	}
	if (condition != NULL || outer->scan == NULL)
	{
		analysis.scan->number = ++flow->numbers;
		guess_facts(&analysis, condition);
		flow->conditions = lappend(flow->conditions, analysis.scan->facts);
		flow->scans = lappend(flow->scans, analysis.scan);
		outer->scan = outer->scan != NULL ? outer->scan : analysis.scan;
	}
	flow->aggregates |=
		node != NULL && IsA(node, SelectStmt) && ((SelectStmt *) node)->groupClause != NIL;
	return raw_expression_tree_walker(node, read_raw, arg);
}

/*
 * A query that cannot be analysed may read all of each table that it names, but for its target, and
 * write all of those that its WITH queries write. For the guards alone, each WHERE is taken for a
 * scan of a table whose columns have the types that suit it. Returns the scan of the outermost.
 */
TableScan *
flow_read_unanalyzed(Flow *flow, const SqlText *sql, Node *raw)
{
	Analysis analysis = {flow, sql, (Node *) target_of_command(raw)};

	read_raw(raw, &analysis);
	return analysis.scan;
}
