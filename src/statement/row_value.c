/*
 * row_value.c
 *		An expression over one row, which is usually just one of its columns.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "statement/row_value.h"

RowValue
row_value_prepare(Expr *expression)
{
	const Expr *bare =
		IsA(expression, RelabelType) ? ((RelabelType *) expression)->arg : expression;
	RowValue value = {0};

	get_typlenbyval(exprType((Node *) expression), &value.length, &value.by_value);
	if (IsA(bare, Var))
		value.column = ((const Var *) bare)->varattno;
	else
		value.expression = ExecInitExpr(expression, NULL);
	return value;
}

NullableDatum
row_value_compute(const RowValue *value, TupleTableSlot *row, ExprContext *context)
{
	NullableDatum result;

	context->ecxt_scantuple = row;
	result.value = ExecEvalExpr(value->expression, context, &result.isnull);
	return result;
}
