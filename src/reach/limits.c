/*
 * limits.c
 *		From conditions to facts, and from facts to the limits that they put on a value.
 *
 * Leaving out a fact only widens a limit. So whatever is not understood here is ignored.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "reach/flow.h"

/* How many joins or functions may lie between a column and a marker. */
#define DEEPEST 12

/* For one limit, which each run must evaluate. */
#define MOST_STEPS 10000

static Oid
type_of(Node *node)
{
	return getBaseType(exprType(node));
}

/* Times of different types are compared as the finer one. */
Fact *
fact_compare(Node *left, int strategy, Node *right)
{
	Fact *fact = palloc0(sizeof(Fact));
	Line lines[] = {line_of(type_of(left)), line_of(type_of(right))};
	int coarser = lines[0] < lines[1] ? 0 : 1;

	*fact = (Fact){.clause = (Node *) list_make2(left, right),
				   .sides = {expression_bare(left), expression_bare(right)},
				   .operator_strategy = strategy,
				   .is_equality = strategy == BTEqualStrategyNumber};
	if (lines[0] != lines[1] && lines[coarser] >= LINE_DATE)
		fact->sides[coarser] = coerce_to_target_type(
			NULL, fact->sides[coarser], type_of(fact->sides[coarser]),
			type_of(fact->sides[1 - coarser]), -1, COERCION_EXPLICIT, COERCE_EXPLICIT_CAST, -1);
	if (lines[coarser] != LINE_NONE && (lines[0] == lines[1] || lines[coarser] >= LINE_DATE))
		fact->strategy = strategy;
	return fact;
}

static int
strategy_of(Oid opno)
{
	static const char *const names[] = {"<", "<=", "=", ">=", ">"};

	for (int i = 0; i < (int) lengthof(names) && opno < FirstNormalObjectId; i++)
	{
		if (strcmp(get_opname(opno), names[i]) == 0)
			return BTLessStrategyNumber + i;
	}
	return 0;
}

/* For x <@ tstzrange(a, b) and its kin; NIL for any other operation. */
static List *
facts_of_range(const OpExpr *operation)
{
	bool within = operation->opfuncid == F_ELEM_CONTAINED_BY_RANGE;
	Node *value = within ? linitial(operation->args) : llast(operation->args);
	const FuncExpr *range = within ? llast(operation->args) : linitial(operation->args);
	const char *ends = "[)";
	List *facts;

	if ((!within && operation->opfuncid != F_RANGE_CONTAINS_ELEM) || !IsA(range, FuncExpr) ||
		range->funcid >= FirstNormalObjectId || list_length(range->args) < 2 ||
		exprType(linitial(range->args)) != exprType(value))
		return NIL;
	if (list_length(range->args) == 3)
	{
		const Const *flags = llast(range->args);

		ends = IsA(flags, Const) && !flags->constisnull ? TextDatumGetCString(flags->constvalue)
														: "[]";
	}
	facts = list_make2(
		fact_compare(value,
					 strchr(ends, '(') ? BTGreaterStrategyNumber : BTGreaterEqualStrategyNumber,
					 linitial(range->args)),
		fact_compare(value, strchr(ends, ')') ? BTLessStrategyNumber : BTLessEqualStrategyNumber,
					 lsecond(range->args)));

	/* A bound that is NULL is no bound. */
	((Fact *) linitial(facts))->nulls_match = ((Fact *) llast(facts))->nulls_match = true;
	return facts;
}

/* The clause has been simplified, so NOT stands only before what has no negation of its own. */
List *
facts_of(Node *clause, List *params)
{
	Fact *fact = palloc0(sizeof(Fact));
	bool nulls_match = is_notclause(clause) && IsA(get_notclausearg(clause), DistinctExpr);
	const OpExpr *operation = nulls_match ? (OpExpr *) get_notclausearg(clause) : (OpExpr *) clause;
	const ScalarArrayOpExpr *among = (const ScalarArrayOpExpr *) clause;
	List *facts = NIL;
	ListCell *cell;

	check_stack_depth();
	if (is_andclause(clause))
	{
		foreach (cell, ((BoolExpr *) clause)->args)
			facts = list_concat(facts, facts_of(lfirst(cell), params));
		return facts;
	}
	if ((nulls_match || is_opclause(clause)) && list_length(operation->args) == 2)
	{
		if ((facts = facts_of_range(operation)) != NIL)
			return facts;
		fact = fact_compare(linitial(operation->args), strategy_of(operation->opno),
							llast(operation->args));
	}
	foreach (cell, is_orclause(clause) ? ((BoolExpr *) clause)->args : NIL)
		fact->arms = lappend(fact->arms, facts_of(lfirst(cell), NIL));
	if (IsA(clause, ScalarArrayOpExpr) && among->useOr && IsA(llast(among->args), ArrayExpr))
	{
		foreach (cell, ((ArrayExpr *) llast(among->args))->elements)
			fact->arms = lappend(fact->arms,
								 list_make1(fact_compare(linitial(among->args),
														 strategy_of(among->opno), lfirst(cell))));
	}
	fact->clause = clause;
	fact->nulls_match = nulls_match;
	fact->params = params;
	return list_make1(fact);
}

RowLimit *
limit_create(LimitKind kind, Oid type, int strategy, Node *expr, List *parts)
{
	RowLimit *limit = palloc(sizeof(RowLimit));
	ListCell *cell;

	*limit = (RowLimit){kind, type, strategy, expr, parts, expression_markers(expr)};
	limit->rises = kind != LIMIT_SAMPLED && expression_is_monotonic(expr) &&
				   (kind != LIMIT_PREIMAGE || limit->markers == 0);
	limit->is_plain = expr == NULL || (kind == LIMIT_VALUE && IsA(expr, Param));
	foreach (cell, parts)
	{
		limit->is_plain &= ((RowLimit *) lfirst(cell))->is_plain;
		limit->markers |= ((RowLimit *) lfirst(cell))->markers;
		limit->rises &= ((RowLimit *) lfirst(cell))->rises;
	}
	return limit;
}

/* NULL stands for no limit. It drops out of LIMIT_ALL, and makes any other kind no limit too. */
static RowLimit *
combine(LimitKind kind, Oid type, int strategy, Node *expr, List *parts)
{
	while (kind == LIMIT_ALL && list_member_ptr(parts, NULL))
		parts = list_delete_ptr(parts, NULL);
	if (parts == NIL || list_member_ptr(parts, NULL))
		return NULL;
	if (list_length(parts) == 1 && (kind == LIMIT_ALL || kind == LIMIT_ANY) &&
		((RowLimit *) linitial(parts))->type == type)
		return linitial(parts);
	return limit_create(kind, type, strategy, expr, parts);
}

static Node *
replace_column(Node *node, void *arg)
{
	Node **column = arg;

	if (node == NULL || (!IsA(node, Var) && value_unwrapped(node) == node))
		return expression_tree_mutator(node, replace_column, arg);
	if (*column == NULL)
		*column = node;
	if (!equal(node, *column))
		return (Node *) makeVar(0, 0, exprType(node), -1, InvalidOid, 0);
	return copyObjectImpl(&(Param){.xpr.type = T_Param,
								   .paramkind = PARAM_EXTERN,
								   .paramid = ARGUMENT_PARAM,
								   .paramtype = type_of(node),
								   .paramtypmod = -1,
								   .location = -1});
}

/* The expression as a function of its one column, which must be a time or an integer; or NULL. */
static Node *
as_function(Node *expression, Node **column)
{
	Node *function;

	*column = NULL;
	function = replace_column(expression, (void *) column);
	if (*column == NULL || *column == expression || line_of(type_of(*column)) < LINE_INTEGER ||
		!expression_is_evaluable(function))
		return NULL;
	return function;
}

static RowLimit *derive(Flow *flow, Node *subject, const List *facts, List *path);

static bool
contains(Node *node, void *part)
{
	return node != NULL && (equal(node, part) || expression_tree_walker(node, contains, part));
}

/* What one side of a comparison says of the subject, by being it or a monotonic function of it. */
static RowLimit *
derive_from_side(Flow *flow, Node *subject, const Fact *fact, int side, const List *facts,
				 List *path)
{
	Node *own = fact->sides[side];
	Node *other =
		fact->nulls_match ? fact->sides[1 - side] : value_unwrapped(fact->sides[1 - side]);
	Node *function = NULL;
	Node *column = NULL;
	RowLimit *limit;

	if (!equal(own, subject) &&
		(!contains(own, subject) || (function = as_function(own, &column)) == NULL ||
		 !equal(column, subject) || !expression_is_monotonic(function)))
		return NULL;
	limit = combine(LIMIT_COMPARE, type_of(own),
					side == 0 ? fact->strategy : BTMaxStrategyNumber + 1 - fact->strategy, NULL,
					list_make1(derive(flow, other, facts, path)));
	return function != NULL
			   ? combine(LIMIT_PREIMAGE, type_of(subject), 0, function, list_make1(limit))
			   : limit;
}

/* Is one of the values always there, as far as outer joins go? See value_or_null. */
static bool
one_is_there(const List *values)
{
	List *sides = NIL;
	ListCell *cell;

	foreach (cell, values)
	{
		const CoalesceExpr *wrapper = lfirst(cell);

		if (value_unwrapped(lfirst(cell)) == lfirst(cell) ||
			(wrapper->location != 0 && list_member_int(sides, -wrapper->location)))
			return true;
		sides = lappend_int(sides, wrapper->location);
	}
	return false;
}

static Node *
replace_equal(Node *node, void *pair)
{
	return equal(node, linitial(pair)) ? llast(pair)
									   : expression_tree_mutator(node, replace_equal, pair);
}

/* A text cannot be had back from its position. But where ds = :start_date, left(ds, 7) is known. */
static Node *
with_known_texts(Node *subject, const List *facts)
{
	for (int i = 0; i < 2 * list_length(facts); i++)
	{
		const Fact *fact = list_nth(facts, i / 2);
		Node *column = fact->sides[i % 2];
		Node *value = fact->sides[1 - i % 2];

		if (fact->strategy == BTEqualStrategyNumber && IsA(column, Var) &&
			exprType(value) == TEXTOID && type_of(column) != BPCHAROID &&
			expression_is_evaluable(value))
			subject = replace_equal(subject, list_make2(column, value));
	}
	return subject;
}

/* What follows from how the subject is computed. */
static RowLimit *
derive_from_parts(Flow *flow, Node *subject, const List *facts, List *path)
{
	Node *column;
	Node *function = as_function(subject, &column);
	List *choices = IsA(subject, MinMaxExpr) ? ((MinMaxExpr *) subject)->args : NIL;
	List *parts = NIL;
	ListCell *cell;

	if (function != NULL && value_unwrapped(column) == column)
		return combine(expression_is_monotonic(function) ? LIMIT_IMAGE : LIMIT_SAMPLED,
					   type_of(subject), expression_keeps_for_an_hour(function), function,
					   list_make1(derive(flow, column, facts, path)));
	if (column != NULL && column != subject && line_of(type_of(column)) == LINE_TEXT &&
		expression_is_evaluable(function = with_known_texts(subject, facts)))
		return limit_create(LIMIT_VALUE, type_of(subject), 0, function, NIL);
	if (IsA(subject, CoalesceExpr) && value_unwrapped(subject) == subject)
		choices = ((CoalesceExpr *) subject)->args;
	foreach (cell, one_is_there(choices) ? choices : NIL)
		parts = lappend(parts, derive(flow, value_unwrapped(lfirst(cell)), facts, path));
	foreach (cell, IsA(subject, Var) ? flow->summaries : NIL)
	{
		const Rows *summary = lfirst(cell);

		if (equal(linitial(summary->columns), subject))
			parts = lappend(parts, derive(flow, llast(summary->columns), summary->facts, path));
	}
	return combine(LIMIT_ANY, type_of(subject), 0, NULL, parts);
}

/* "path" has the values whose limits are waiting for this one. */
static RowLimit *
derive(Flow *flow, Node *subject, const List *facts, List *path)
{
	Oid type = type_of(subject = expression_bare(subject));
	List *longer;
	List *parts;
	ListCell *cell;

	CHECK_FOR_INTERRUPTS();
	check_stack_depth();
	if (line_of(type) == LINE_NONE || list_length(path) > DEEPEST || list_member(path, subject))
		return NULL;
	if (expression_is_evaluable(subject))
		return limit_create(LIMIT_VALUE, type, 0, subject, NIL);

	/* Of LEAST(:end_date, current_date), only that it is at most the first can be known now. */
	if (IsA(subject, MinMaxExpr) &&
		expression_is_evaluable(linitial(((MinMaxExpr *) subject)->args)))
		return combine(
			LIMIT_COMPARE, type,
			((MinMaxExpr *) subject)->op == IS_LEAST ? BTLessEqualStrategyNumber
													 : BTGreaterEqualStrategyNumber,
			NULL, list_make1(derive(flow, linitial(((MinMaxExpr *) subject)->args), facts, path)));
	if ((flow->budget -= 1 + list_length(facts) + list_length(flow->summaries) / 8) < 0)
		return NULL;
	longer = lcons(subject, list_copy(path));
	parts = list_make1(derive_from_parts(flow, subject, facts, longer));
	foreach (cell, facts)
	{
		const Fact *fact = lfirst(cell);
		List *arms = NIL;

		for (int side = 0; side < 2 && fact->strategy != 0; side++)
			parts = lappend(parts, derive_from_side(flow, subject, fact, side, facts, longer));
		for (int i = 0; i < list_length(fact->arms) && (arms == NIL || llast(arms) != NULL); i++)
			arms = lappend(arms, derive(flow, subject, list_nth(fact->arms, i), path));
		parts = lappend(parts, combine(LIMIT_ANY, type, 0, NULL, arms));
	}
	return combine(LIMIT_ALL, type, 0, NULL, parts);
}

/* NULL unless the facts limit the subject in a way that depends on the run's interval. */
RowLimit *
limit_of(Flow *flow, Node *subject, const List *facts)
{
	int spare = Max(flow->budget - MOST_STEPS, 0);
	RowLimit *limit;

	flow->budget -= spare;
	limit = derive(flow, subject, facts, NIL);
	flow->budget += spare;
	return limit != NULL && limit->markers != 0 ? limit : NULL;
}

static Node *
replace_by_columns(Node *node, void *values)
{
	ListCell *cell;

	foreach (cell, node != NULL && IsA(node, Var) ? (List *) values : NIL)
	{
		if (equal(lfirst(cell), node))
			return (Node *) makeVar(1, foreach_current_index(cell) + 1, exprType(node),
									exprTypmod(node), exprCollation(node), 0);
	}
	if (node != NULL && (IsA(node, Var) || IsA(node, Param)))
		return (Node *) makeVar(0, 0, exprType(node), -1, InvalidOid, 0);
	return expression_tree_mutator(node, replace_by_columns, values);
}

/* How an expression of the values is written in terms of the table's columns, or NULL. */
static char *
name_of_expression(Oid relid, const List *values, Node *subject)
{
	Node *of_columns = replace_by_columns(subject, unconstify(List *, values));
	List *columns = pull_var_clause(of_columns, 0);
	Node *column;
	Node *function = as_function(subject, &column);
	ListCell *cell;
	char *name;

	/* A monotonic function of a column has been turned into a limit on the column itself. */
	if (columns == NIL || IsA(subject, Var) ||
		(function != NULL && expression_is_monotonic(function)) || !OidIsValid(relid))
		return NULL;
	foreach (cell, columns)
	{
		if (lfirst_node(Var, cell)->varno != 1)
			return NULL;
	}
	name = deparse_expression(of_columns, deparse_context_for("t", relid), false, false);
	return contain_mutable_functions(of_columns)
			   ? psprintf("%s in %s", name, pg_get_timezone_name(session_timezone))
			   : name;
}

/* Unless it has one of that name. */
List *
dimensions_add(List *dimensions, char *name, RowLimit *limit)
{
	Dimension *dimension = palloc(sizeof(Dimension));

	*dimension = (Dimension){name, limit};
	for (int i = 0; i < list_length(dimensions); i++)
	{
		if (strcmp(((Dimension *) list_nth(dimensions, i))->name, name) == 0)
			return dimensions;
	}
	return lappend(dimensions, dimension);
}

/* The limits on rows of a table whose columns have these values. A value may be NULL, for any. */
List *
dimensions_of(Flow *flow, Oid relid, const List *values, const List *facts)
{
	List *dimensions = NIL;
	ListCell *cell;
	RowLimit *limit;
	char *name;

	if (markers_splitting(flow->statement->text->set)->columns != NIL)
		return piece_dimensions(flow, relid, values, facts);
	foreach (cell, values)
	{
		AttrNumber number = (AttrNumber) (foreach_current_index(cell) + 1);

		if (lfirst(cell) != NULL && (limit = limit_of(flow, lfirst(cell), facts)) != NULL)
			dimensions = dimensions_add(dimensions,
										OidIsValid(relid) ? get_attname(relid, number, false)
														  : psprintf("%d", number),
										limit);
	}
	foreach (cell, facts)
	{
		const Fact *fact = lfirst(cell);

		for (int side = 0; side < 2 && fact->strategy != 0; side++)
		{
			if ((name = name_of_expression(relid, values, fact->sides[side])) != NULL &&
				(limit = limit_of(flow, fact->sides[side], facts)) != NULL)
				dimensions = dimensions_add(dimensions, name, limit);
		}
	}
	return dimensions;
}

/* The dimensions of "first", and those of "second" that it lacks. */
List *
dimensions_join(const List *first, const List *second)
{
	List *dimensions = list_copy(first);
	ListCell *cell;

	foreach (cell, second)
		dimensions = dimensions_add(dimensions, ((Dimension *) lfirst(cell))->name,
									((Dimension *) lfirst(cell))->limit);
	return dimensions;
}
