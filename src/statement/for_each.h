/*
 * for_each.h
 *		The query of for_each, whose rows become runs.
 */
#ifndef BACKFILL_FOR_EACH_H
#define BACKFILL_FOR_EACH_H

#include "split/piece.h"

typedef struct EachRow
{
	Splitting splitting;
	List *pieces; /* of Jsonb *, in the query's order */
} EachRow;

/* Execute the query as the current user. More than "most" rows are refused. */
extern EachRow for_each_read(const char *sql, Jsonb *params, int64 most);

#endif
