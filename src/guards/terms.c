/*
 * terms.c
 *		Expressions that depend on the interval and on no row, such as :date + 1.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/scansup.h"
#include "utils/timestamp.h"

#include "guards/terms.h"
#include "markers/marker_names.h"
#include "subtransaction.h"

/* Above every grain, for an expression that no time has gone into yet. */
#define NO_GRAIN (GRAIN_YEAR + 1)

typedef struct ShapeWalk
{
	const SqlText *sql;
	Term *term;
	int grain; /* the finest so far */
} ShapeWalk;

const char *
expression_name(const Node *node)
{
	const List *names = NIL;

	if (node != NULL && IsA(node, FuncCall))
		names = ((const FuncCall *) node)->funcname;
	if (node != NULL && IsA(node, ColumnRef))
		names = ((const ColumnRef *) node)->fields;
	return names != NIL && IsA(llast(names), String) ? strVal(llast(names)) : "";
}

const char *
expression_string(const Node *node)
{
	const A_Const *constant = (const A_Const *) node;

	if (!IsA(node, A_Const) || constant->isnull || !IsA(&constant->val, String))
		return NULL;
	return constant->val.sval.sval;
}

const Marker *
term_marker(const MarkedText *text, const Node *node)
{
	const char *name;

	if (IsA(node, ParamRef))
		return markers_get(text->set, ((const ParamRef *) node)->number);
	if (!IsA(node, FuncCall) || strcmp(expression_name(node), PARAM_FUNCTION) != 0 ||
		((const FuncCall *) node)->args == NIL)
		return NULL;
	name = expression_string(linitial(((const FuncCall *) node)->args));
	if (name == NULL)
		return NULL;
	return marker_names_find(markers_names(text->set),
							 downcase_truncate_identifier(name, (int) strlen(name), false), false);
}

static bool
reads_rows(Node *node, void *unused)
{
	if (node == NULL)
		return false;
	return IsA(node, ColumnRef) || IsA(node, RangeVar) ||
		   raw_expression_tree_walker(node, reads_rows, NULL);
}

bool
expression_reads_rows(Node *node)
{
	CHECK_FOR_INTERRUPTS();
	return reads_rows(node, NULL);
}

static bool
names_table(Node *node, void *table)
{
	const List *fields = node != NULL && IsA(node, ColumnRef) ? ((ColumnRef *) node)->fields : NIL;

	if (list_length(fields) > 1)
		return strcmp(strVal(list_nth(fields, list_length(fields) - 2)), table) == 0;
	return raw_expression_tree_walker(node, names_table, table);
}

static bool
reads_own_row(Node *node, void *table)
{
	if (node != NULL && IsA(node, SelectStmt))
		return names_table(node, table);
	return node != NULL &&
		   (IsA(node, ColumnRef) || raw_expression_tree_walker(node, reads_own_row, table));
}

bool
expression_reads_own_row(Node *node, const char *table)
{
	return reads_own_row(node, unconstify(char *, table));
}

static bool
is_end(Builtin builtin)
{
	return builtin == BUILTIN_INTERVAL_END ||
		   (builtin >= BUILTIN_END_DATE && builtin <= BUILTIN_END_TIMESTAMP);
}

bool
term_has_end(const Term *term)
{
	return is_end(term->marker->builtin);
}

/* Functions that only give a time another type or spelling, or cut it to a grain. */
static bool
is_conversion(const char *name)
{
	static const char *const names[] = {
		"date",      "timestamp", "timestamptz",    "timezone",         "to_date",
		"to_char",   "extract",   "date_part",      "date_trunc",       "to_timestamp",
		"make_date", "replace",   "make_timestamp", "make_timestamptz", "make_interval"};

	for (int i = 0; i < (int) lengthof(names); i++)
	{
		if (strcmp(name, names[i]) == 0)
			return true;
	}
	return false;
}

static Grain
grain_of_call(const FuncCall *call)
{
	const char *name = expression_name((const Node *) call);
	const char *first;
	const char *last;

	if (strcmp(name, "date") == 0 || strcmp(name, "to_date") == 0)
		return GRAIN_DAY;
	if (list_length(call->args) < 2)
		return GRAIN_INSTANT;
	first = expression_string(linitial(call->args));
	last = expression_string(llast(call->args));
	if (strcmp(name, "to_char") == 0 && last != NULL)
		return grain_of_format(last);
	if (first != NULL && (strcmp(name, "date_trunc") == 0 || strcmp(name, "date_part") == 0 ||
						  strcmp(name, "extract") == 0))
		return grain_of_field(first);
	return GRAIN_INSTANT;
}

/* A product only changes the unit, as in extract(epoch FROM :interval_end) * 1000. */
static void
apply_node(const Node *node, ShapeWalk *walk)
{
	Shape *shape = &walk->term->shape;

	if (IsA(node, TypeCast) &&
		strcmp(strVal(llast(((const TypeCast *) node)->typeName->names)), "date") == 0)
		walk->grain = Max(walk->grain, GRAIN_DAY);
	if (IsA(node, FuncCall))
	{
		walk->grain = Max(walk->grain, (int) grain_of_call((const FuncCall *) node));
		shape->opaque |= !is_conversion(expression_name(node));
	}
	if (IsA(node, A_Expr))
		shape->shifted |= strcmp(strVal(llast(((const A_Expr *) node)->name)), "*") != 0;
	shape->opaque |= IsA(node, CaseExpr);
}

static void
take_marker(ShapeWalk *walk, const Marker *marker, const Node *node)
{
	Term *term = walk->term;

	if (term->marker == NULL || (is_end(marker->builtin) && !term_has_end(term)))
	{
		term->marker = marker;
		term->offset = sql_text_origin(walk->sql, exprLocation(node));
	}
	term->builtins |= 1U << marker->builtin;
	walk->grain = Min(walk->grain, (int) grain_of_builtin(marker->builtin));
}

static bool
walk_shape(Node *node, void *arg)
{
	ShapeWalk *walk = arg;
	const Marker *marker = node != NULL ? term_marker(walk->sql->text, node) : NULL;
	int outer = walk->grain;

	if (marker != NULL && marker_is_time(marker))
		take_marker(walk, marker, node);
	if (node == NULL || marker != NULL)
		return false;
	walk->grain = IsA(node, ColumnRef) ? GRAIN_INSTANT : NO_GRAIN;
	raw_expression_tree_walker(node, walk_shape, walk);
	if (walk->grain != NO_GRAIN)
		apply_node(node, walk);
	walk->grain = Min(walk->grain, outer);
	return false;
}

static Term
describe(const SqlText *sql, Node *node)
{
	Term term = {.expression = node};
	ShapeWalk walk = {.sql = sql, .term = &term, .grain = NO_GRAIN};

	walk_shape(node, &walk);
	term.shape.grain = walk.grain == NO_GRAIN ? GRAIN_INSTANT : (Grain) walk.grain;
	return term;
}

Shape
expression_shape(const SqlText *sql, Node *node)
{
	return describe(sql, node).shape;
}

Term *
term_from(const SqlText *sql, Node *node)
{
	Term term;

	if (expression_reads_rows(node))
		return NULL;
	term = describe(sql, node);
	return term.marker != NULL ? memcpy(palloc(sizeof(Term)), &term, sizeof(Term)) : NULL;
}

const char *
term_spelling(const MarkedText *text, const Term *term)
{
	const MarkerUse *use = markers_use_at(text, term->offset);

	return use != NULL ? markers_spelling(text, use)
					   : psprintf(PARAM_FUNCTION "('%s')", term->marker->name);
}

typedef struct Evaluation
{
	MarkerSet *set;
	Node *expression;
	NullableDatum result;
} Evaluation;

static bool
calls_unknown_function(Node *node, void *unused)
{
	if (node == NULL)
		return false;
	if (IsA(node, SubLink) || (IsA(node, FuncCall) && !is_conversion(expression_name(node)) &&
							   strcmp(expression_name(node), PARAM_FUNCTION) != 0))
		return true;
	return raw_expression_tree_walker(node, calls_unknown_function, NULL);
}

static void
evaluate(void *arg)
{
	Evaluation *evaluation = arg;
	ParseState *parser = make_parsestate(NULL);
	EState *executor = CreateExecutorState();
	TypeCast *cast = makeNode(TypeCast);
	Node *expression;

	cast->arg = copyObject(evaluation->expression);
	cast->typeName = makeTypeNameFromOid(TIMESTAMPTZOID, -1);
	cast->location = -1;
	markers_parser_setup(parser, evaluation->set);
	expression = transformExpr(parser, (Node *) cast, EXPR_KIND_EXECUTE_PARAMETER);
	assign_expr_collations(parser, expression);

	executor->es_param_list_info = markers_param_list(evaluation->set);
	evaluation->result.value =
		ExecEvalExpr(ExecPrepareExpr((Expr *) expression, executor),
					 GetPerTupleExprContext(executor), &evaluation->result.isnull);
	FreeExecutorState(executor);
}

bool
term_value(const MarkedText *text, const Term *term, TimestampTz *value)
{
	Evaluation evaluation = {.set = text->set, .expression = term->expression};

	if (calls_unknown_function(term->expression, NULL) ||
		subtransaction_probe(evaluate, &evaluation, SUBTRANSACTION_ROLL_BACK) != NULL ||
		evaluation.result.isnull)
		return false;
	*value = DatumGetTimestampTz(evaluation.result.value);
	return !TIMESTAMP_NOT_FINITE(*value);
}
