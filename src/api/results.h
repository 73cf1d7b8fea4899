/*
 * results.h
 *		Returning a row from a function that SQL calls.
 */
#ifndef BACKFILL_RESULTS_H
#define BACKFILL_RESULTS_H

#include "funcapi.h"

#include "store/rows.h"
#include "store/store.h"

static inline Datum
result_row_of(FunctionCallInfo fcinfo, const Argument *columns, int count)
{
	Datum *values = palloc(count * sizeof(Datum));
	bool *nulls = palloc(count * sizeof(bool));
	TupleDesc type;

	get_call_result_type(fcinfo, NULL, &type);
	Assert(type->natts == count);
	for (int i = 0; i < count; i++)
	{
		Assert(TupleDescAttr(type, i)->atttypid == columns[i].type);
		values[i] = columns[i].value;
		nulls[i] = columns[i].is_null;
	}
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(type), values, nulls));
}

static inline Argument
texts_arg(const List *texts)
{
	return (Argument){TEXTARRAYOID, PointerGetDatum(texts_to_array(texts))};
}

#define result_row(fcinfo, ...)                                                                    \
	result_row_of(fcinfo, (Argument[]){__VA_ARGS__},                                               \
				  (int) (sizeof((Argument[]){__VA_ARGS__}) / sizeof(Argument)))

#endif
