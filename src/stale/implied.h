/*
 * implied.h
 *		Proving that the rows which a statement writes pass a condition.
 *
 * A limit says which rows a condition may let through. To know that a DELETE takes all that an
 * INSERT has added, one needs the rows that it must let through. What is not proved is false.
 */
#ifndef BACKFILL_IMPLIED_H
#define BACKFILL_IMPLIED_H

#include "reach/flow.h"

/* Rows of a table, as a statement knows them. */
typedef struct KnownRows
{
	Flow *flow;
	Oid relid;
	const List *values; /* by column; NULL where not known */
	const List *facts;
} KnownRows;

/* Do the rows pass these facts about the scan's columns, in each of the runs (Slice *)? */
extern bool rows_pass(const KnownRows *rows, const TableScan *scan, const List *facts,
					  const List *runs);

/* Would it be the same if the run were repeated, unlike now(), random() or :run_id? */
extern bool value_is_steady(const Flow *flow, Node *value);

extern bool value_is_never_null(const KnownRows *rows, Node *value);

/* The numbers of the scan's columns that are among the mentions. */
extern List *columns_mentioned(const List *mentions, const TableScan *scan);

#endif
