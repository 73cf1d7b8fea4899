/*
 * capture.h
 *		Collecting the rows that users' top-level statements change.
 */
#ifndef BACKFILL_CAPTURE_H
#define BACKFILL_CAPTURE_H

#include "executor/execdesc.h"

#include "statement/statement.h"

typedef struct RowReceiver
{
	/*
	 * The rows that follow are of this table. The statement that wrote them saw only the rows that
	 * commands before this one had written.
	 */
	void (*begin_table)(void *arg, Relation table, CommandId command);

	/* One of the rows is NULL unless it is an update. Their values may be out of line. */
	void (*receive)(void *arg, TupleTableSlot *old, TupleTableSlot *new);
	void *arg;
} RowReceiver;

/* As script_execute. It raises an error for a statement whose writes it cannot see. */
extern RowCounts capture_script(Script *script, const RunValues *values,
								const RowReceiver *receiver);

/* The kilobytes for a tuplestore of the nth of any number of tables, counted from 0. */
extern int capture_memory_share(int n);

/* The rest is for execution.c, and does nothing outside capture_script. */

/* Refuse a step, given as its rewritten queries and their plans, if its writes cannot be seen. */
extern void capture_check(const List *queries, const List *plans);

/* Before and after ExecutorRun. */
extern void capture_query(QueryDesc *query);
extern void capture_query_end(QueryDesc *query);

/* The AFTER triggers of a group are about to fire. */
extern void capture_group_end(void);

#endif
