/*
 * covering_node.c
 *		Puts a custom scan on top of the plan of each write to a table named "covered".
 *
 * TimescaleDB does that for a hypertable.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/extensible.h"
#include "optimizer/planner.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

PG_MODULE_MAGIC;

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the server looks for this name */
PGDLLEXPORT void _PG_init(void);

static void
begin_scan(CustomScanState *node, EState *estate, int flags)
{
	Plan *write = linitial(((CustomScan *) node->ss.ps.plan)->custom_plans);

	node->custom_ps = list_make1(ExecInitNode(write, estate, flags));
}

static TupleTableSlot *
next_row(CustomScanState *node)
{
	return ExecProcNode(linitial(node->custom_ps));
}

static void
end_scan(CustomScanState *node)
{
	ExecEndNode(linitial(node->custom_ps));
}

static Node *
create_state(CustomScan *scan)
{
	static const CustomExecMethods methods = {.CustomName = "Cover",
											  .BeginCustomScan = begin_scan,
											  .ExecCustomScan = next_row,
											  .EndCustomScan = end_scan};
	CustomScanState *node = makeNode(CustomScanState);

	node->methods = &methods;
	return (Node *) node;
}

static const CustomScanMethods scan_methods = {"Cover", create_state};

static PlannedStmt *
plan_with_cover(Query *query, const char *text, int options, ParamListInfo params)
{
	Oid target = query->resultRelation > 0 ? rt_fetch(query->resultRelation, query->rtable)->relid
										   : InvalidOid;
	PlannedStmt *plan = standard_planner(query, text, options, params);
	CustomScan *cover = makeNode(CustomScan);

	if (!OidIsValid(target) || strcmp(get_rel_name(target), "covered") != 0)
		return plan;
	cover->methods = &scan_methods;
	cover->custom_plans = list_make1(plan->planTree);
	plan->planTree = &cover->scan.plan;
	return plan;
}

void
_PG_init(void)
{
	RegisterCustomScanMethods(&scan_methods);
	planner_hook = plan_with_cover;
}
