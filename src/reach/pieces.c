/*
 * pieces.c
 *		The limits that a run's keys or values put on rows.
 *
 * Keys may be of any type, so nothing is evaluated. What counts is which columns are known to hold
 * the key of a row in the batch, or one of the run's values, directly or through equalities.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "reach/flow.h"

FieldKind
field_kind_of(Node *node)
{
	const Param *param = (const Param *) without_casts(node);

	return IsA(param, Param) && param->paramid >= FIELD_PARAM(FIELD_NONE, 0)
			   ? FIELD_KIND_OF(param->paramid)
			   : FIELD_NONE;
}

/* An equality that holds between different values, as of 'a' and 'A', ties nothing. */
static bool
ties(const Fact *fact)
{
	const OpExpr *operation = (const OpExpr *) fact->clause;
	Oid types[2];

	if (!fact->is_equality || (IsA(operation, OpExpr) && OidIsValid(operation->inputcollid) &&
							   !get_collation_isdeterministic(operation->inputcollid)))
		return false;
	for (int side = 0; side < 2; side++)
		types[side] = getBaseType(exprType(fact->sides[side]));
	return types[0] == types[1] ||
		   (line_of(types[0]) != LINE_NONE && line_of(types[0]) == line_of(types[1]));
}

/* The value, and all that the facts make equal to it. */
List *
values_equal_to(Node *value, const List *facts)
{
	List *found = list_make1(without_casts(value));

	for (int i = 0; i < list_length(found); i++)
	{
		for (int j = 0; j < 2 * list_length(facts); j++)
		{
			const Fact *fact = list_nth(facts, j / 2);

			if (fact->is_equality && equal(without_casts(fact->sides[j % 2]), list_nth(found, i)) &&
				ties(fact))
				found = list_append_unique(found, without_casts(fact->sides[1 - j % 2]));
		}
	}
	return found;
}

/* The value that a fact puts at or on one side of a key marker, or NULL. */
Node *
value_bounded_by(const Fact *fact, FieldKind marker, int strategy)
{
	if (fact->operator_strategy == 0)
		return NULL;
	if (field_kind_of(fact->sides[1]) == marker && fact->operator_strategy == strategy)
		return without_casts(fact->sides[0]);
	if (field_kind_of(fact->sides[0]) == marker &&
		fact->operator_strategy == BTMaxStrategyNumber + 1 - strategy)
		return without_casts(fact->sides[1]);
	return NULL;
}

/*
 * The values that this fact, with the others, shows to be the key of a row in the batch; or NIL.
 * The markers of :in_batch come only with all of its conditions, so the one on the end stands for
 * them.
 */
static List *
key_in_batch(const Fact *fact, const List *facts, int key_columns)
{
	const RowCompareExpr *rows = (const RowCompareExpr *) fact->clause;
	const OpExpr *operation = (const OpExpr *) fact->clause;
	Node *value = value_bounded_by(fact, FIELD_KEY_END, BTLessEqualStrategyNumber);
	ListCell *cell;

	if (IsA(rows, RowCompareExpr) && field_kind_of(linitial(rows->rargs)) == FIELD_UNTIL)
		return rows->largs;
	if (key_columns == 1 && IsA(operation, OpExpr) &&
		field_kind_of(llast(operation->args)) == FIELD_UNTIL &&
		strcmp(get_opname(operation->opno), "<=") == 0)
		return list_make1(linitial(operation->args));
	foreach (cell, value != NULL ? facts : NIL)
	{
		if (equal(value_bounded_by(lfirst(cell), FIELD_KEY_START, BTGreaterEqualStrategyNumber),
				  value))
			return list_make1(value);
	}
	return NIL;
}

/* "numbers" are those of the columns that hold the key or the value. */
static List *
add_dimension(List *dimensions, Oid relid, const List *numbers, LimitKind kind, int mark)
{
	char *name = kind == LIMIT_BATCH ? "batch" : psprintf("value %d", mark);
	int count = list_length(dimensions);
	List *columns = NIL;
	ListCell *cell;

	foreach (cell, numbers)
	{
		char *column = OidIsValid(relid) ? get_attname(relid, (AttrNumber) lfirst_int(cell), false)
										 : psprintf("%d", lfirst_int(cell));

		columns = lappend(columns, makeString(column));
		name = psprintf("%s:%s", name, quote_identifier(column));
	}
	dimensions = dimensions_add(dimensions, name, limit_create(kind, INT4OID, mark, NULL, NIL));
	if (list_length(dimensions) > count)
		((Dimension *) llast(dimensions))->columns = columns;
	return dimensions;
}

/*
 * "equals" has the result of values_equal_to for each column, and "chosen" the numbers of those
 * that hold the key's first columns. A row may hold the key in several ways.
 */
static List *
add_batch_dimensions(List *dimensions, Oid relid, const List *equals, const List *key,
					 const List *chosen)
{
	ListCell *cell;

	if (list_length(chosen) == list_length(key))
		return add_dimension(dimensions, relid, chosen, LIMIT_BATCH, 0);
	foreach (cell, equals)
	{
		if (list_member(lfirst(cell), without_casts(list_nth(key, list_length(chosen)))) &&
			list_length(dimensions) < list_length(equals))
			dimensions = add_batch_dimensions(
				dimensions, relid, equals, key,
				lappend_int(list_copy(chosen), foreach_current_index(cell) + 1));
	}
	return dimensions;
}

/* May a column hold different values as equal ones, as citext does with 'a' and 'A'? */
static bool
blurs_values(Oid relid, AttrNumber number, Node *value)
{
	Oid type;
	int32 modifier;
	Oid collation;

	if (!OidIsValid(relid) || get_attname(relid, number, true) == NULL)
		return false;
	get_atttypetypmodcoll(relid, number, &type, &modifier, &collation);
	if (!OidIsValid(collation))
		return false;
	type = getBaseType(type);
	return (line_of(type) != LINE_TEXT && type != getBaseType(exprType(value))) ||
		   (collation != exprCollation(value) && !get_collation_isdeterministic(collation));
}

/* What dimensions_of gives for work that does not go by time. */
List *
piece_dimensions(const Flow *flow, Oid relid, const List *values, const List *facts)
{
	const Splitting *splitting = markers_splitting(flow->statement->text->set);
	List *dimensions = NIL;
	List *equals = NIL;
	ListCell *cell;
	ListCell *other;

	foreach (cell, values)
	{
		AttrNumber number = (AttrNumber) (foreach_current_index(cell) + 1);
		bool is_exact =
			lfirst(cell) != NULL && !blurs_values(relid, number, without_casts(lfirst(cell)));

		equals = lappend(equals, is_exact ? values_equal_to(lfirst(cell), facts) : NIL);
	}
	foreach (cell, splitting->table != NULL ? facts : NIL)
	{
		const List *key = key_in_batch(lfirst(cell), facts, list_length(splitting->columns));

		if (key != NIL)
			dimensions = add_batch_dimensions(dimensions, relid, equals, key, NIL);
	}
	foreach (cell, equals)
	{
		foreach (other, (List *) lfirst(cell))
		{
			if (field_kind_of(lfirst(other)) == FIELD_VALUE)
				dimensions = add_dimension(
					dimensions, relid, list_make1_int(foreach_current_index(cell) + 1), LIMIT_MARK,
					FIELD_COLUMN_OF(((const Param *) lfirst(other))->paramid));
		}
	}
	return dimensions;
}

bool
expression_has_field(Node *node, void *unused)
{
	return node != NULL &&
		   (IsA(node, Param) ? field_kind_of(node) != FIELD_NONE
							 : expression_tree_walker(node, expression_has_field, NULL));
}
