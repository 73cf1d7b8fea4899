/*
 * access.h
 *		Whether a worker, connected as the current user, could run a statement.
 */
#ifndef BACKFILL_ACCESS_H
#define BACKFILL_ACCESS_H

#include "executor/execdesc.h"

#include "statement/parse.h"

typedef void (*PlanVisitor)(const AnalyzedStep *step, const QueryDesc *started, void *arg);

/* Start each plan as EXPLAIN does, which checks privileges and prunes partitions, and show it. */
extern void access_visit_plans(const AnalyzedStatement *analysis, PlanVisitor visit, void *arg);

/* Refuse a table that is missing or temporary, and return its OID. */
extern Oid access_check_table(const Statement *statement, const RangeVar *name);

/*
 * Analyse the statement, and refuse missing privileges and the caller's temporary objects. The
 * caller ends the locks that this takes.
 */
extern AnalyzedStatement *access_analyze(const Statement *statement, bool skip_unchanged,
										 const RunValues *values, bool plan);

#endif
