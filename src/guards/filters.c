/*
 * filters.c
 *		Finding the comparisons with time markers in a raw parse tree, however they are spelled.
 *
 * The read_ functions return the sides on which their condition is bounded.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"

#include "guards/aliases.h"
#include "guards/filters.h"

/* Returned, with nothing read, for an operator of another kind. */
#define NOT_READ (-1)

struct FilterReader
{
	const Operands *operands;
	Oid target;              /* for want of an analysis; else invalid */
	const char *target_name; /* as a column is qualified with it */
	List *aliases;
	int groups;
	Part *part; /* the one at hand */
	const SqlText *sql;
};

/* Where in a condition we are. */
typedef struct Place
{
	int group;
	bool negated;
} Place;

typedef struct Subject
{
	Node *node;
	TimeType type;
	bool series;
} Subject;

static bool walk(Node *node, void *arg);

static Place
new_group(FilterReader *reader, bool negated)
{
	return (Place){.group = ++reader->groups, .negated = negated};
}

/* The term that "bound" is, or names, if "subject" is of the rows. */
static Term *
bound_term(const FilterReader *reader, Node *subject, Node *bound)
{
	Term *term = term_from(reader->sql, bound);

	if (term == NULL && aliases_find(reader->aliases, subject) == NULL)
		term = aliases_find(reader->aliases, bound);
	return term != NULL && expression_reads_rows(subject) ? term : NULL;
}

static Subject
side_of(const FilterReader *reader, const A_Expr *operation, bool right)
{
	Node *node = right ? operation->rexpr : operation->lexpr;
	TimeType type =
		operands_type(reader->operands, sql_text_origin(reader->sql, operation->location), right);

	if (type == TIME_TYPE_NONE && reader->part->kind == PART_REMOVAL && IsA(node, ColumnRef))
		type = time_type_of_column(reader->target, expression_name(node));
	return (Subject){.node = node, .type = type};
}

static int
add_comparison(FilterReader *reader, Subject subject, Comparator comparator, Term *term,
			   Place place)
{
	Comparison *comparison = palloc(sizeof(Comparison));

	*comparison =
		(Comparison){.subject = subject.node,
					 .shape = expression_shape(reader->sql, subject.node),
					 .type = subject.type,
					 .series = subject.series,
					 .comparator = place.negated ? comparator_negated(comparator) : comparator,
					 .term = term,
					 .group = place.group};
	if (subject.type == TIME_TYPE_WHOLE_SECONDS)
		comparison->shape.grain = Max(comparison->shape.grain, GRAIN_SECOND);
	if (subject.type == TIME_TYPE_DATE)
		comparison->shape.grain = Max(comparison->shape.grain, GRAIN_DAY);

	/* Beside a date, a literal is read as a date. */
	if (subject.type == TIME_TYPE_DATE && IsA(term->expression, ParamRef) &&
		term->marker->type == UNKNOWNOID)
		term->shape.grain = Max(term->shape.grain, GRAIN_DAY);
	reader->part->comparisons = lappend(reader->part->comparisons, comparison);
	reader->part->builtins |= term->builtins;
	return comparison_sides(comparison);
}

static int
count_found(const Part *part)
{
	return list_length(part->comparisons) + list_length(part->terms);
}

/* Returns whether it has a time marker. */
static bool
take_expression(FilterReader *reader, Node *node)
{
	int before = count_found(reader->part);
	Term *term = term_from(reader->sql, node);

	if (term == NULL)
		raw_expression_tree_walker(node, walk, reader);
	else
	{
		reader->part->terms = lappend(reader->part->terms, term);
		reader->part->builtins |= term->builtins;
	}
	return count_found(reader->part) > before;
}

static int
read_bound(FilterReader *reader, Subject subject, Comparator comparator, Node *bound, Place place)
{
	Term *term = bound_term(reader, subject.node, bound);

	if (term != NULL)
		return add_comparison(reader, subject, comparator, term, place);
	return take_expression(reader, bound) ? BOUNDED : 0;
}

/* The subject lies between the first two of the bounds, as BETWEEN or a range says. */
static int
read_span(FilterReader *reader, Subject subject, const List *bounds, const char *brackets,
		  Place place)
{
	Comparator lower = brackets[0] == '[' ? COMPARE_AT_LEAST : COMPARE_GREATER;
	Comparator upper = brackets[1] == ']' ? COMPARE_AT_MOST : COMPARE_LESS;
	int sides;

	if (!expression_reads_rows(subject.node))
		return NOT_READ;
	sides = read_bound(reader, subject, lower, linitial(bounds),
					   place.negated ? new_group(reader, true) : place);
	sides |= read_bound(reader, subject, upper, lsecond(bounds),
						place.negated ? new_group(reader, true) : place);
	if (take_expression(reader, subject.node))
		sides = BOUNDED;
	return place.negated ? 0 : sides;
}

/* The brackets of a range that a call builds, or NULL. */
static const char *
range_brackets(const Node *node)
{
	const char *name = expression_name(node);
	const List *args = IsA(node, FuncCall) ? ((const FuncCall *) node)->args : NIL;
	const char *brackets;

	if (list_length(args) < 2 || (strcmp(name, "tstzrange") != 0 && strcmp(name, "tsrange") != 0 &&
								  strcmp(name, "daterange") != 0))
		return NULL;
	brackets = list_length(args) == 2 ? "[)" : expression_string(lthird(args));
	return brackets != NULL && strlen(brackets) == 2 ? brackets : NULL;
}

static int
read_containment(FilterReader *reader, const A_Expr *operation, bool range_first, Place place)
{
	const Node *range = range_first ? operation->lexpr : operation->rexpr;
	const char *brackets = range_brackets(range);

	if (brackets == NULL)
		return NOT_READ;
	return read_span(reader, side_of(reader, operation, range_first),
					 ((const FuncCall *) range)->args, brackets, place);
}

static int
read_comparison(FilterReader *reader, const A_Expr *operation, Comparator comparator, Node *right,
				Place place)
{
	Term *term;
	bool mirrored;
	Subject subject;

	if (comparator == COMPARE_NONE)
		return NOT_READ;
	term = bound_term(reader, operation->lexpr, right);
	mirrored = term == NULL;
	if (mirrored && operation->kind != AEXPR_IN)
		term = bound_term(reader, right, operation->lexpr);
	if (term == NULL)
		return NOT_READ;
	subject = side_of(reader, operation, mirrored);
	take_expression(reader, subject.node);
	return add_comparison(reader, subject, mirrored ? comparator_mirrored(comparator) : comparator,
						  term, place);
}

static int
read_operator(FilterReader *reader, const A_Expr *operation, Place place)
{
	const char *name = strVal(llast(operation->name));
	Node *right = operation->rexpr;

	if (operation->lexpr == NULL)
		return NOT_READ;
	switch (operation->kind)
	{
		case AEXPR_NOT_BETWEEN:
		case AEXPR_NOT_BETWEEN_SYM:
			return read_span(reader, side_of(reader, operation, false), (List *) right, "[]",
							 (Place){place.group, !place.negated});
		case AEXPR_BETWEEN:
		case AEXPR_BETWEEN_SYM:
			return read_span(reader, side_of(reader, operation, false), (List *) right, "[]",
							 place);
		case AEXPR_IN:
			if (list_length((List *) right) != 1)
				return NOT_READ;
			return read_comparison(reader, operation, comparator_from_name(name),
								   linitial((List *) right), place);
		case AEXPR_DISTINCT:
			return read_comparison(reader, operation, COMPARE_UNEQUAL, right, place);
		case AEXPR_NOT_DISTINCT:
		case AEXPR_OP:
			if (strcmp(name, "<@") == 0 || strcmp(name, "@>") == 0)
				return read_containment(reader, operation, name[0] == '@', place);
			return read_comparison(reader, operation, comparator_from_name(name), right, place);
		default:
			return NOT_READ;
	}
}

/* As in NOT IN and <> ALL. */
static bool
is_exclusion(const Node *node)
{
	const List *name = IsA(node, A_Expr)    ? ((const A_Expr *) node)->name
					   : IsA(node, SubLink) ? ((const SubLink *) node)->operName
											: NIL;

	return name != NIL && strcmp(strVal(llast(name)), "<>") == 0;
}

static int read_condition(FilterReader *reader, Node *node, Place place);

static int
read_junction(FilterReader *reader, const BoolExpr *junction, Place place)
{
	bool all_hold = (junction->boolop == AND_EXPR) != place.negated;
	int sides = all_hold ? 0 : BOUNDED;
	ListCell *cell;

	if (junction->boolop == NOT_EXPR)
		return read_condition(reader, linitial(junction->args),
							  (Place){place.group, !place.negated});
	foreach (cell, junction->args)
	{
		if (all_hold)
			sides |= read_condition(reader, lfirst(cell), place);
		else
			sides &= read_condition(reader, lfirst(cell), new_group(reader, place.negated));
	}
	return sides;
}

static int
read_condition(FilterReader *reader, Node *node, Place place)
{
	int sides = NOT_READ;

	check_stack_depth();
	if (IsA(node, BoolExpr))
		return read_junction(reader, (BoolExpr *) node, place);
	if (IsA(node, A_Expr))
		sides = read_operator(reader, (A_Expr *) node, place);
	if (sides != NOT_READ)
		return sides;

	/* Believe the best of a condition that we cannot take apart. */
	return take_expression(reader, node) && is_exclusion(node) == place.negated &&
				   expression_reads_own_row(node, reader->target_name)
			   ? BOUNDED
			   : 0;
}

/* generate_series includes its end, so it is a BETWEEN on the column that it makes. */
static bool
take_series(FilterReader *reader, Node *node, char *name)
{
	ColumnRef *column;

	if (node == NULL || !IsA(node, FuncCall) || list_length(((FuncCall *) node)->args) != 3 ||
		strcmp(expression_name(node), "generate_series") != 0)
		return false;
	column = makeNode(ColumnRef);
	column->fields = list_make1(makeString(name != NULL ? name : "generate_series"));
	read_span(reader, (Subject){.node = (Node *) column, .series = true}, ((FuncCall *) node)->args,
			  "[]", new_group(reader, false));
	return true;
}

static bool
take_series_in_from(FilterReader *reader, const RangeFunction *from)
{
	char *name = from->alias != NULL ? from->alias->aliasname : NULL;

	if (from->alias != NULL && from->alias->colnames != NIL)
		name = strVal(linitial(from->alias->colnames));
	return list_length(from->functions) == 1 &&
		   take_series(reader, linitial((List *) linitial(from->functions)), name);
}

static bool
walk(Node *node, void *arg)
{
	FilterReader *reader = arg;

	if (node == NULL ||
		(IsA(node, RangeFunction) && take_series_in_from(reader, (RangeFunction *) node)) ||
		(IsA(node, ResTarget) &&
		 take_series(reader, ((ResTarget *) node)->val, ((ResTarget *) node)->name)))
		return false;
	if (IsA(node, BoolExpr) || IsA(node, A_Expr))
		read_condition(reader, node, new_group(reader, false));
	else if (IsA(node, ParamRef) || IsA(node, TypeCast) || IsA(node, FuncCall))
		take_expression(reader, node);
	else
		raw_expression_tree_walker(node, walk, reader);
	return false;
}

FilterReader *
filters_begin(const Statement *statement, const AnalyzedStatement *analysis, Oid target)
{
	FilterReader *reader = palloc0(sizeof(FilterReader));
	const RangeVar *name = statement->relation;

	reader->operands = operands_collect(statement, analysis);
	reader->target = analysis == NULL ? target : InvalidOid;
	reader->target_name = name == NULL ? "" : name->alias ? name->alias->aliasname : name->relname;
	return reader;
}

void
filters_read(FilterReader *reader, Part *part, Node *tree, const SqlText *sql)
{
	reader->part = part;
	reader->sql = sql;
	reader->aliases = aliases_collect(reader->aliases, sql, tree);
	part->tree = tree;

	if (tree != NULL && IsA(tree, BoolExpr))
		part->sides = read_condition(reader, tree, new_group(reader, false));
	else
		walk(tree, reader);
	comparisons_pair(part->comparisons);
}

static const Term *
finer_term(const Term *finest, const Term *term)
{
	return finest == NULL || term->shape.grain < finest->shape.grain ? term : finest;
}

const Term *
part_finest_term(const Part *part)
{
	const Term *finest = NULL;
	ListCell *cell;

	foreach (cell, part->comparisons)
		finest = finer_term(finest, ((Comparison *) lfirst(cell))->term);
	foreach (cell, part->terms)
		finest = finer_term(finest, lfirst(cell));
	return finest;
}
