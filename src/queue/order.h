/*
 * order.h
 *		Which run of a backfill is next.
 */
#ifndef BACKFILL_ORDER_H
#define BACKFILL_ORDER_H

#include "store/record.h"

/* A place in a backfill's queue. */
typedef struct QueueCursor
{
	int64 backfill_id;
	bool newest_first;
	int64 run_id; /* all runs before this one have been claimed or parked; 0 is the beginning */
} QueueCursor;

/* Which runs to visit. */
#define ORDER_PARKED 1   /* those whose not_before has come */
#define ORDER_UNPARKED 2 /* queued ones without a not_before */

/* Is shown each run as the record's row. Returns true to stop. */
typedef bool (*RunVisitor)(Record *run, void *argument);

/* Visit the runs that could be next, in order. The cursor moves up to the first unparked one. */
extern void order_visit(QueueCursor *cursor, Record *run, int which, RunVisitor visit,
						void *argument);

/* This run's claim has been committed, so the cursor need not stay at it. */
extern void order_pass(QueueCursor *cursor, int64 run_id);

#endif
