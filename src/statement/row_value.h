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

extern NullableDatum row_value_compute(const RowValue *value, TupleTableSlot *row,
									   ExprContext *context);

/* What is computed is in the current memory context. */
static inline NullableDatum
row_value_get(const RowValue *value, TupleTableSlot *row, ExprContext *context)
{
	if (unlikely(value->column == 0))
		return row_value_compute(value, row, context);
	slot_getsomeattrs(row, value->column);
	return (NullableDatum){row->tts_values[value->column - 1], row->tts_isnull[value->column - 1]};
}

#endif
