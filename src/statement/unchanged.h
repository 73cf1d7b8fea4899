/*
 * unchanged.h
 *		Telling whether rows are byte for byte what would be written.
 */
#ifndef BACKFILL_UNCHANGED_H
#define BACKFILL_UNCHANGED_H

#include "fmgr.h"

#include "statement/source_rows.h"

/* The arguments are pairs: what a column holds, and what would be assigned to it. */
extern bool unchanged_values(FunctionCallInfo fcinfo);

/* Finishing, with the mark that starting gave, returns the number of rows counted between. */
extern uint64 unchanged_start(void);
extern void unchanged_count(void);
extern uint64 unchanged_finish(uint64 mark);

/* Rows gathered from the target, to be compared with the source as a multiset. */
typedef struct RowBag RowBag;

extern RowBag *row_bag_create(void);
extern void row_bag_add(TupleTableSlot *row, void *bag);

/* This uses the bag up. */
extern bool row_bag_equals(RowBag *bag, const SourceRows *rows);

#endif
