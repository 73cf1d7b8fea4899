/*
 * condition.h
 *		Queries that return one boolean.
 */
#ifndef BACKFILL_CONDITION_H
#define BACKFILL_CONDITION_H

#include "access/tupdesc.h"

#include "statement/parse.h"

/* Parse the query, with a set of markers of its own that is bound to the values, if any. */
extern const Statement *condition_parse(const char *what, const char *sql, Jsonb *params,
										const RunValues *values);

/* Refuse a query that does not return one boolean column. */
extern void condition_check_result(const Statement *statement, const char *what, TupleDesc result);

/* Refuse an analysed query that changes or locks rows. */
extern void condition_check_read_only(const Query *query, const char *what);

#endif
