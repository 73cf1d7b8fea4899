/*
 * analyzed_plans.h
 *		Looking at an analysed statement's plans as the executor would start them.
 */
#ifndef BACKFILL_ANALYZED_PLANS_H
#define BACKFILL_ANALYZED_PLANS_H

#include "executor/execdesc.h"

#include "statement/parse.h"

typedef void (*PlanVisitor)(const AnalyzedStep *step, QueryDesc *started, void *arg);

/* Start a plan as EXPLAIN does, which checks privileges and prunes partitions, and show it. */
extern void analyzed_plan_visit(const AnalyzedStep *step, PlannedStmt *plan, PlanVisitor visit,
								void *arg);

/* The same for every plan of the statement, and for the query of CREATE TABLE AS and its kin. */
extern void analyzed_plans_visit(const AnalyzedStatement *analysis, PlanVisitor visit, void *arg);

#endif
