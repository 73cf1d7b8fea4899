/*
 * row_value.h
 *		An expression over one row, which is usually just one of its columns.
 */
#ifndef BACKFILL_ROW_VALUE_H
#define BACKFILL_ROW_VALUE_H

#include "executor/executor.h"

typedef struct RowValue
{
	AttrNumber column;     /* or 0, if it has to be computed */
	ExprState *expression; /* NULL for a column */
	int16 length;          /* these two are of its type */
	bool by_value;
} RowValue;

/* The expression has been through expression_planner, and its Vars are columns of the row. */
extern RowValue row_value_prepare(Expr *expression);

/* What is computed is in the current memory context. */
static inline Datum
row_value_get(const RowValue *value, TupleTableSlot *row, ExprContext *context, bool *isnull)
{
	if (value->column != 0)
		return slot_getattr(row, value->column, isnull);
	context->ecxt_scantuple = row;
	return ExecEvalExpr(value->expression, context, isnull);
}

#endif
