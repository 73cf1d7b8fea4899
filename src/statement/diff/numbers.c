/*
 * numbers.c
 *		Any number of 64-bit numbers, collected in any order and read once in ascending order.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"

#include "compat.h"
#include "statement/diff/numbers.h"

void
numbers_add(Numbers *numbers, int64 number)
{
	Assert(!numbers->is_sorted);
	if (numbers->sort == NULL)
		numbers->sort = tuplesort_begin_datum(INT8OID, Int8LessOperator, InvalidOid, false,
											  work_mem / 4, NULL, TUPLESORT_NONE);
	tuplesort_putdatum(numbers->sort, Int64GetDatum(number), false);
}

bool
numbers_next(Numbers *numbers, int64 *number)
{
	Datum next;
	bool isnull;

	if (numbers->sort == NULL)
		return false;
	if (!numbers->is_sorted)
		tuplesort_performsort(numbers->sort);
	numbers->is_sorted = true;
	if (!compat_sorted_datum(numbers->sort, &next, &isnull))
		return false;
	*number = DatumGetInt64(next);
	return true;
}

void
numbers_end(Numbers *numbers)
{
	if (numbers->sort != NULL)
		tuplesort_end(numbers->sort);
	*numbers = (Numbers){0};
}
