/*
 * values.c
 *		A query's expressions as values, and its conditions as facts, in terms of scans and markers.
 *
 * rows.c calls this for each expression that it meets, and this calls it back for each subquery.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "reach/flow.h"
#include "subtransaction.h"

#define COST_OF_CASE 50

Node *
value_unknown(Flow *flow, Node *like)
{
	return (Node *) makeVar(++flow->numbers, 1, exprType(like), exprTypmod(like),
							exprCollation(like), 0);
}

/* Note that an unknown value may be this one, for which the facts hold. Returns the first. */
Node *
value_may_be(Flow *flow, Node *unknown, Node *value, List *facts)
{
	Rows *summary = palloc0(sizeof(Rows));

	if (exprType(value) != exprType(unknown))
		value = coerce_to_target_type(NULL, value, exprType(value), exprType(unknown), -1,
									  COERCION_EXPLICIT, COERCE_IMPLICIT_CAST, -1);
	*summary = (Rows){list_make2(unknown, value != NULL ? value : unknown), facts};
	flow->summaries = lappend(flow->summaries, summary);
	return unknown;
}

/*
 * The value or NULL. What holds for the value need not hold for this, so it is *wrapped* in a
 * COALESCE of it alone. The two sides of a full join, of which one is always there, have opposite
 * numbers as "side". That is kept as the location, which copying preserves and equal() ignores.
 */
Node *
value_or_null(Flow *flow, Node *value, List *facts, int side)
{
	CoalesceExpr *wrapper = makeNode(CoalesceExpr);

	wrapper->coalescetype = exprType(value);
	wrapper->coalescecollid = exprCollation(value);
	wrapper->args = list_make1(value_may_be(flow, value_unknown(flow, value), value, facts));
	wrapper->location = side;
	return (Node *) wrapper;
}

Node *
value_unwrapped(Node *value)
{
	return IsA(value, CoalesceExpr) && list_length(((CoalesceExpr *) value)->args) == 1
			   ? linitial(((CoalesceExpr *) value)->args)
			   : value;
}

static Rows *
subquery_in_expression(Level *level, const SubLink *link)
{
	int first = list_length(level->flow->scans);
	Rows *rows = rows_of_query(level->flow, level, (Query *) link->subselect);

	for (int i = first; link->subLinkType == EXPR_SUBLINK && i < list_length(level->flow->scans);
		 i++)
		((TableScan *) list_nth(level->flow->scans, i))->is_scalar = true;
	level->rows->scans = list_concat(level->rows->scans, rows->scans);
	return rows;
}

static Node *
translate_subquery(Level *level, SubLink *link)
{
	int numbers = level->flow->numbers;
	const Rows *rows = subquery_in_expression(level, link);
	Node *value;

	level_value(level, link->testexpr);
	if (link->subLinkType != EXPR_SUBLINK)
		return value_unknown(level->flow, (Node *) link);
	value = linitial(rows->columns);
	if (rows->facts != NIL)
		return value_or_null(level->flow, value, rows->facts, 0);

	/* With no table and no condition, it always has a row. */
	if (level->flow->numbers == numbers && expression_is_evaluable(value))
		return value;
	return value_or_null(level->flow, value_unwrapped(value), NIL, 0);
}

static Node *
value_of_aggregate(Level *level, Aggref *aggregate)
{
	Flow *flow = level->flow;
	Node *args = level_value(level, (Node *) aggregate->args);
	const char *name = get_func_name(aggregate->aggfnoid);

	level_value(level, (Node *) aggregate->aggdirectargs);
	level_facts(level, (Node *) aggregate->aggfilter);
	flow->measured = bms_union(flow->measured, numbers_in(args));
	if (aggregate->aggfnoid >= FirstNormalObjectId || aggregate->agglevelsup > 0 ||
		(strcmp(name, "min") != 0 && strcmp(name, "max") != 0))
		return value_unknown(flow, (Node *) aggregate);
	args = flow_simplify((Node *) linitial_node(TargetEntry, (List *) args)->expr);
	if (level->query->groupClause == NIL || aggregate->aggfilter != NULL)
		return value_or_null(flow, args, level->rows->facts, 0);
	return value_may_be(flow, value_unknown(flow, (Node *) aggregate), args, level->rows->facts);
}

static Node *
translate_aggregate(Level *level, Aggref *aggregate)
{
	Node *value;
	ListCell *cell;

	foreach (cell, level->aggregates)
	{
		if (equal(linitial(lfirst(cell)), aggregate))
			return llast(lfirst(cell));
	}
	value = value_of_aggregate(level, aggregate);
	if (!contain_volatile_functions((Node *) aggregate))
		level->aggregates = lappend(level->aggregates, list_make2(aggregate, value));
	return value;
}

static bool
counts_up(const List *args)
{
	const Const *step = list_length(args) > 2 ? lthird(args) : NULL;

	if (step == NULL || !IsA(step, Const) || step->constisnull)
		return step == NULL;
	if (step->consttype != INTERVALOID)
		return position_of(step->constvalue, step->consttype) > 0;
	return DatumGetIntervalP(step->constvalue)->month >= 0 &&
		   DatumGetIntervalP(step->constvalue)->day >= 0 &&
		   DatumGetIntervalP(step->constvalue)->time >= 0;
}

/* The call's arguments have been translated. */
static Node *
translate_call(Level *level, FuncExpr *call)
{
	Flow *flow = level->flow;
	bool is_volatile = func_volatile(call->funcid) == PROVOLATILE_VOLATILE;
	Node *value;

	if (call->funcid >= FirstNormalObjectId)
	{
		flow->hides_writes |= is_volatile;
		flow->arguments = list_concat(flow->arguments, call->args);
	}
	if (!call->funcretset && !is_volatile)
		return (Node *) call;
	value = value_unknown(flow, (Node *) call);
	level->set_calls += call->funcretset;
	if (call->funcid < FirstNormalObjectId &&
		strcmp(get_func_name(call->funcid), "generate_series") == 0 &&
		counts_up(call->args = (List *) flow_simplify((Node *) call->args)))
	{
		flow->series = lappend_int(flow->series, flow->numbers);
		level->rows->facts = list_concat(
			list_make2(fact_compare(value, BTGreaterEqualStrategyNumber, linitial(call->args)),
					   fact_compare(value, BTLessEqualStrategyNumber, lsecond(call->args))),
			level->rows->facts);
	}
	return value;
}

static Node *
translate_column(Level *level, Var *column)
{
	const List *aliases = NIL;
	const Rows *rows;

	for (Index up = 0; up < column->varlevelsup; up++)
		level = level->parent;
	if (column->varno > 0)
	{
		const RangeTblEntry *entry = rt_fetch(column->varno, level->query->rtable);

		aliases =
			entry->rtekind == RTE_JOIN ? entry->joinaliasvars : compat_group_expressions(entry);
	}
	if (aliases != NIL && column->varattno > 0)
		return level_value(level, list_nth(aliases, column->varattno - 1));
	rows = level_entry(level, column->varno);
	if (column->varattno <= 0 || column->varattno > list_length(rows->columns) ||
		list_nth(rows->columns, column->varattno - 1) == NULL)
	{
		if (column->varattno == 0)
			level->flow->mentions = list_concat(level->flow->mentions, rows->columns);
		return value_unknown(level->flow, (Node *) column);
	}
	level->flow->mentions =
		lappend(level->flow->mentions, list_nth(rows->columns, column->varattno - 1));
	return llast(level->flow->mentions);
}

static Node *
translate(Node *node, void *arg)
{
	Level *level = arg;
	Node *marker = node != NULL ? flow_resolve_marker(level->flow, node) : NULL;

	if (node == NULL || marker != NULL)
		return marker;
	switch (nodeTag(node))
	{
		case T_Var:
			return translate_column(level, (Var *) node);
		case T_Aggref:
			return translate_aggregate(level, (Aggref *) node);
		case T_FuncExpr:
			return translate_call(level,
								  (FuncExpr *) expression_tree_mutator(node, translate, arg));
		case T_CaseWhen:
			flow_spend(level->flow, COST_OF_CASE);
			level_facts(level, (Node *) ((CaseWhen *) node)->expr);
			return expression_tree_mutator(node, translate, arg);
		case T_SubLink:
			return translate_subquery(level, (SubLink *) node);
		case T_WindowFunc:
		case T_GroupingFunc:
		case T_Param:
			expression_tree_mutator(node, translate, arg);
			return value_unknown(level->flow, node);
		default:
			return expression_tree_mutator(node, translate, arg);
	}
}

/* An expression of a query, in terms of scans and markers. It may be a list of them. */
Node *
level_value(Level *level, Node *expression)
{
	return translate(expression, level);
}

static void
simplify(void *value)
{
	*(Node **) value = eval_const_expressions(NULL, *(Node **) value);
}

/* This also inlines SQL functions, and pushes NOT down. A value such as 1/0 stays as it is. */
Node *
flow_simplify(Node *value)
{
	if (!IsA(value, Var) && !IsA(value, Const) && !IsA(value, Param))
		subtransaction_probe(simplify, (void *) &value, SUBTRANSACTION_KEEP);
	fix_opfuncids(value);
	return value;
}

/* The columns of the subquery of IN are made those of entry 0, which no query has. */
static Node *
replace_outputs(Node *node, void *unused)
{
	if (node == NULL || !IsA(node, Param) || ((Param *) node)->paramkind != PARAM_SUBLINK)
		return expression_tree_mutator(node, replace_outputs, NULL);
	return (Node *) makeVar(0, (AttrNumber) ((Param *) node)->paramid, exprType(node), -1,
							InvalidOid, 0);
}

/* EXISTS and IN are joins that return no column. */
static List *
facts_of_conjunct(Level *level, Node *conjunct)
{
	const SubLink *link = (const SubLink *) conjunct;
	Rows *outer = level->entries[0];
	List *facts = NIL;
	Node *clause;

	if (IsA(conjunct, SubLink) &&
		(link->subLinkType == EXISTS_SUBLINK || link->subLinkType == ANY_SUBLINK))
	{
		level->entries[0] = subquery_in_expression(level, link);
		facts = level->entries[0]->facts;
		conjunct =
			link->testexpr ? replace_outputs(link->testexpr, NULL) : makeBoolConst(true, false);
	}
	level->flow->params = NIL;
	clause = flow_simplify(level_value(level, conjunct));
	level->entries[0] = outer;
	return list_concat_copy(facts, facts_of(clause, level->flow->params));
}

static List *
facts_of_conjuncts(Level *level, Node *condition)
{
	List *facts = NIL;
	ListCell *cell;

	check_stack_depth();
	if (!is_andclause(condition))
		return condition != NULL ? facts_of_conjunct(level, condition) : NIL;
	foreach (cell, ((BoolExpr *) condition)->args)
		facts = list_concat(facts, facts_of_conjuncts(level, lfirst(cell)));
	return facts;
}

/* What holds for a row that passes a condition, which may be NULL. */
List *
level_facts(Level *level, Node *condition)
{
	List *facts = facts_of_conjuncts(level, condition);

	if (facts != NIL)
		level->flow->conditions =
			lappend(level->flow->conditions, list_concat_copy(facts, level->rows->facts));
	return facts;
}
