/*
 * validate.h
 *		Looking at users' SQL before it is stored, on the terms of statement.h.
 */
#ifndef BACKFILL_VALIDATE_H
#define BACKFILL_VALIDATE_H

#include "guards/script_use.h"
#include "statement/statement.h"

/* Raise an error for SQL that cannot be right, and return warnings as a list of char *. */
extern List *script_validate(const ScriptSource *source, const ScriptUse *use);

/* The same for what condition_holds will be asked. */
extern void condition_validate(const char *what, const char *sql, Jsonb *params,
							   const RunValues *values, bool after_upstream);

#endif
