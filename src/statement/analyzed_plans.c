/*
 * analyzed_plans.c
 *		Looking at an analysed statement's plans as the executor would start them.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/snapmgr.h"

#include "statement/analyzed_plans.h"

/* For CREATE TABLE AS and its kin, the plans of the query within. */
static List *
executable_plans(const AnalyzedStep *step)
{
	Query *inner;

	if (step->query->commandType != CMD_UTILITY)
		return step->plans;
	inner = UtilityContainsQuery(step->query->utilityStmt);
	if (inner == NULL)
		return NIL;
	return pg_plan_queries(pg_rewrite_query(copyObject(inner)), step->sql->buffer.data, 0,
						   step->params);
}

void
analyzed_plan_visit(const AnalyzedStep *step, PlannedStmt *plan, PlanVisitor visit, void *arg)
{
	QueryDesc *started =
		CreateQueryDesc(plan, step->sql->buffer.data, GetActiveSnapshot(), InvalidSnapshot,
						None_Receiver, step->params, step->environment, 0);

	ExecutorStart(started, EXEC_FLAG_EXPLAIN_ONLY);
	visit(step, started, arg);
	ExecutorEnd(started);
	FreeQueryDesc(started);
}

void
analyzed_plans_visit(const AnalyzedStatement *analysis, PlanVisitor visit, void *arg)
{
	ListCell *cell;

	if (analysis->unplanned)
		return;
	foreach (cell, analysis->steps)
	{
		const AnalyzedStep *step = lfirst(cell);
		MarkedErrorContext context;
		List *plans;
		ListCell *plan;

		sql_text_push_error_context(&context, step->sql);
		plans = executable_plans(step);
		foreach (plan, plans)
		{
			if (lfirst_node(PlannedStmt, plan)->commandType != CMD_UTILITY)
				analyzed_plan_visit(step, lfirst(plan), visit, arg);
		}
		markers_pop_error_context(&context);
	}
}
