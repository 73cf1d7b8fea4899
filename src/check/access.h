/*
 * access.h
 *		Whether a worker, connected as the current user, could run a statement.
 */
#ifndef BACKFILL_ACCESS_H
#define BACKFILL_ACCESS_H

#include "statement/parse.h"

/* Refuse a table that is missing or temporary, and return its OID. */
extern Oid access_check_table(const Statement *statement, const RangeVar *name);

/*
 * Analyse the statement, and refuse missing privileges and the caller's temporary objects. The
 * caller ends the locks that this takes.
 */
extern AnalyzedStatement *access_analyze(const Statement *statement, bool skip_unchanged,
										 const RunValues *values, bool plan);

#endif
