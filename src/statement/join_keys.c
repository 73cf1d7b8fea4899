/*
 * join_keys.c
 *		The keys in the ON condition of a MERGE or a REPLACE.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "statement/shape.h"

/* The column that an operand is, but for implicit casts; otherwise NULL. */
static const Var *
operand_column(Node *operand)
{
	const Node *bare = strip_implicit_coercions(operand);

	return IsA(bare, Var) && ((const Var *) bare)->varattno > 0 ? (const Var *) bare : NULL;
}

static bool
is_equality_of(Oid operator, Oid type)
{
	const TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY);

	return OidIsValid(entry->btree_opf) && strcmp(get_opname(operator), "=") == 0 &&
		   get_op_opfamily_strategy(operator, entry->btree_opf) == BTEqualStrategyNumber;
}

/* Is the operand its column's value, whatever that is labelled as? */
static bool
is_unconverted(const Node *operand)
{
	return IsA(operand, Var) ||
		   (IsA(operand, RelabelType) && IsA(((const RelabelType *) operand)->arg, Var));
}

/* Will comparing the bare column with the key's least and greatest values mean what ON means? */
static bool
can_narrow(const Key *key, const Node *operand, const Var *column)
{
	/* Local times change their order as instants when the clock jumps. */
	return is_unconverted(operand) && column->varcollid == key->collation &&
		   !(exprType((Node *) key->value) == TIMESTAMPOID &&
			 getBaseType(column->vartype) == TIMESTAMPTZOID);
}

static void
add_key(Shape *shape, const Query *join, const OpExpr *test, bool nulls_match)
{
	const Var *left = operand_column(linitial(test->args));
	bool target_first = left != NULL && left->varno == join->resultRelation;
	Node *operand = target_first ? linitial(test->args) : llast(test->args);
	Node *value = target_first ? llast(test->args) : linitial(test->args);
	const Var *column = operand_column(operand);
	const Var *source = operand_column(value);
	Key *key;

	if (column == NULL || source == NULL || column->varno == source->varno ||
		!is_equality_of(test->opno, exprType(value)))
		return;
	key = palloc(sizeof(Key));
	*key = (Key){.value = expression_planner((Expr *) value),
				 .collation = test->inputcollid,
				 .equality = test->opno,
				 .nulls_match = nulls_match,
				 .source_column = source->varattno};
	if (can_narrow(key, operand, column))
		key_set_column(key, shape, column->varattno);
	if (is_unconverted(value) && exprType(value) == exprType(operand))
		key->stand_in = key->column;
	shape->layout.keys = lappend(shape->layout.keys, key);
}

void
shape_find_keys(Shape *shape, const Query *join, Node *condition)
{
	ListCell *cell;

	check_stack_depth();
	if (is_andclause(condition))
	{
		foreach (cell, ((BoolExpr *) condition)->args)
			shape_find_keys(shape, join, lfirst(cell));
	}
	else if (is_opclause(condition))
		add_key(shape, join, (OpExpr *) condition, false);
	else if (is_notclause(condition) && IsA(get_notclausearg(condition), DistinctExpr))
		add_key(shape, join, (DistinctExpr *) get_notclausearg(condition), true);
}
