/*
 * validate.h
 *		Looking at users' SQL before it is stored, on the terms of statement.h.
 */
#ifndef BACKFILL_VALIDATE_H
#define BACKFILL_VALIDATE_H

#include "statement/statement.h"

typedef enum TimeUnit
{
	TIME_UNIT_NONE,
	TIME_UNIT_MINUTE,
	TIME_UNIT_HOUR,
	TIME_UNIT_DAY,
	TIME_UNIT_MONTH,
	TIME_UNIT_YEAR
} TimeUnit;

/* How the SQL is going to be used, which decides the guards and warnings that apply. */
typedef struct ScriptUse
{
	RunValues first;     /* the first run */
	int64 runs;          /* how many there are */
	TimeUnit within;     /* the smallest local unit that holds each interval, or NONE */
	TimeUnit aligned_to; /* the largest local unit that every boundary starts, or NONE */
	int parallelism;
	List *allow;         /* names of guards to switch off, as char * */
	bool after_upstream; /* an earlier asset may yet create the objects that the SQL names */
} ScriptUse;

/* Raise an error for SQL that cannot be right, and return warnings as a list of char *. */
extern List *script_validate(const ScriptSource *source, const ScriptUse *use);

/* The same for what condition_holds will be asked. */
extern void condition_validate(const char *what, const char *sql, Jsonb *params,
							   const RunValues *values, bool after_upstream);

#endif
