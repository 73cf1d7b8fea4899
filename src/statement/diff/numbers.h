/*
 * numbers.h
 *		Any number of 64-bit numbers, collected in any order and read once in ascending order.
 */
#ifndef BACKFILL_NUMBERS_H
#define BACKFILL_NUMBERS_H

#include "utils/tuplesort.h"

/* It starts zeroed. Its memory is under the context that is current at the first numbers_add. */
typedef struct Numbers
{
	Tuplesortstate *sort;
	bool is_sorted;
} Numbers;

extern void numbers_add(Numbers *numbers, int64 number);
extern bool numbers_next(Numbers *numbers, int64 *number);
extern void numbers_end(Numbers *numbers);

#endif
