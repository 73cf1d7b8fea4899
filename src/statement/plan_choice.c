/*
 * plan_choice.c
 *		Deciding, run by run, whether a query is planned afresh or keeps its plan.
 *
 * Planning can be half of a small run, but PostgreSQL's generic plans do not suit a backfill. They
 * guess that a range of time is 0.5% of its table, open every partition, and go on reading the
 * whole of a table that was empty when they were made. So a plan is kept only where planning
 * matters and its shape is safe for any interval; it is estimated with one run's real values; and
 * it lapses once it has used a fixed multiple of its planning time, which a bad plan does soon.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "nodes/plannodes.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "portability/instr_time.h"
#include "utils/resowner.h"

#include "statement/plan_choice.h"

/* In multiples of the planning time: what counts as a quick run, and how long a plan is kept. */
#define QUICK_RUN 20
#define KEPT_FOR 100

/* In seconds, for when planning seemed slow only because of a cold cache or a busy server. */
#define KEPT_AT_MOST 0.1

/* How much dearer a kept plan may look than one that could fold the values in. */
#define KEPT_COST_FACTOR 1.25

/* About the cost of one index probe for each source row. */
#define PROBING_COST(rows) (20 + 5 * (rows))

/* A lookup that costs more goes through much of its index, or finds many rows. */
#define DEAREST_PROBE (10 * random_page_cost + 1)

#define MOST_DISABLED_METHODS 7

/* About as many narrow rows as fill half of shared_buffers. */
#define CACHED_ROWS (50.0 * NBuffers)

double
plan_clock(void)
{
	instr_time now;

	INSTR_TIME_SET_CURRENT(now);
	return INSTR_TIME_GET_DOUBLE(now);
}

static bool plans_suit_any_interval(const List *plans);

static bool
is_lookup(const NestLoop *loop)
{
	const Plan *inner = innerPlan(loop);

	if (IsA(inner, Memoize))
		inner = outerPlan(inner);
	if (IsA(inner, TidScan))
		return loop->nestParams != NIL;
	return loop->nestParams != NIL && loop->join.inner_unique && inner->qual == NIL &&
		   loop->join.joinqual == NIL && (IsA(inner, IndexScan) || IsA(inner, IndexOnlyScan));
}

/* A nested loop that was right for an empty interval can take hours on a full one. */
static bool
plan_suits_any_interval(const Plan *plan)
{
	check_stack_depth();
	if (plan == NULL)
		return true;
	if (IsA(plan, ForeignScan) || IsA(plan, CustomScan) || IsA(plan, MergeAppend) ||
		(IsA(plan, NestLoop) && !is_lookup((const NestLoop *) plan)))
		return false;
	if (IsA(plan, Append))
		return plans_suit_any_interval(((const Append *) plan)->appendplans);
	if (IsA(plan, SubqueryScan))
		return plan_suits_any_interval(((const SubqueryScan *) plan)->subplan);
	return plan_suits_any_interval(outerPlan(plan)) && plan_suits_any_interval(innerPlan(plan));
}

static bool
plans_suit_any_interval(const List *plans)
{
	ListCell *cell;

	foreach (cell, plans)
	{
		if (!plan_suits_any_interval(lfirst(cell)))
			return false;
	}
	return true;
}

/* The plan of an ordinary query; NULL for a utility, or for what rules have made of a query. */
static const PlannedStmt *
only_statement(const CachedPlan *plan)
{
	const PlannedStmt *statement =
		list_length(plan->stmt_list) == 1 ? linitial(plan->stmt_list) : NULL;

	return statement != NULL && statement->commandType != CMD_UTILITY ? statement : NULL;
}

static double
total_cost(const CachedPlan *plan)
{
	const PlannedStmt *statement = only_statement(plan);

	return statement != NULL ? statement->planTree->total_cost : 0;
}

static bool
could_keep(const CachedPlan *plan)
{
	const PlannedStmt *statement = only_statement(plan);
	ListCell *cell;

	if (statement == NULL)
		return false;
	foreach (cell, statement->rtable)
	{
		const RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind == RTE_RELATION && entry->inh)
			return false;
	}
	return plan_suits_any_interval(statement->planTree) &&
		   plans_suit_any_interval(statement->subplans);
}

static CachedPlan *
get_plan(CachedPlanSource *source, const PlanRequest *request, int option)
{
	source->cursor_options = (request->is_serial ? 0 : CURSOR_OPT_PARALLEL_OK) | option;
	return GetCachedPlan(source, request->params, CurrentResourceOwner, request->environment);
}

/* Plan with some of the planner's methods turned off. The list of their settings ends with NULL. */
static CachedPlan *
plan_without(CachedPlanSource *source, const PlanRequest *request, bool *const *methods)
{
	CachedPlan *volatile plan = NULL;
	bool were_enabled[MOST_DISABLED_METHODS];

	for (int i = 0; methods[i] != NULL; i++)
	{
		Assert(i < MOST_DISABLED_METHODS);
		were_enabled[i] = *methods[i];
		*methods[i] = false;
	}
	PG_TRY();
	{
		plan = get_plan(source, request, CURSOR_OPT_CUSTOM_PLAN);
	}
	PG_FINALLY();
	{
		for (int i = 0; methods[i] != NULL; i++)
			*methods[i] = were_enabled[i];
	}
	PG_END_TRY();
	return plan;
}

static bool
reads_outer_row(Node *node, void *context)
{
	if (node != NULL && IsA(node, Param))
		return ((Param *) node)->paramkind == PARAM_EXEC;
	return expression_tree_walker(node, reads_outer_row, context);
}

/* Is it a loop over the stored rows that finds just the matches of each, and does nothing else? */
static bool
probes_for_each_row(const CachedPlan *plan)
{
	const PlannedStmt *statement = only_statement(plan);
	const NestLoop *loop = statement != NULL ? (NestLoop *) outerPlan(statement->planTree) : NULL;
	const Plan *inner;

	if (loop == NULL || !IsA(loop, NestLoop) || loop->nestParams == NIL ||
		!IsA(outerPlan(loop), NamedTuplestoreScan) || statement->subplans != NIL)
		return false;
	inner = innerPlan(loop);
	return IsA(inner, TidScan) ||
		   (IsA(inner, IndexScan) && loop->join.joinqual == NIL &&
			!reads_outer_row((Node *) inner->qual, NULL) && inner->total_cost <= DEAREST_PROBE);
}

/*
 * The planner does not know that the target's pages have just been read, and would rather read them
 * all again than fetch a few of them "from disk".
 */
static CachedPlan *
plan_probes(CachedPlanSource *source, const PlanRequest *request)
{
	CachedPlan *plan = plan_without(
		source, request,
		(bool *[]){&enable_hashjoin, &enable_mergejoin, &enable_material, &enable_memoize,
				   &enable_seqscan, &enable_bitmapscan,
				   request->probing == PROBE_BY_ADDRESS ? &enable_indexscan : NULL, NULL});

	if (probes_for_each_row(plan))
		return plan;
	ReleaseCachedPlan(plan, CurrentResourceOwner);
	return NULL;
}

static bool
merges_along_index(const CachedPlan *plan)
{
	const PlannedStmt *statement = only_statement(plan);
	const Plan *join = statement != NULL ? outerPlan(statement->planTree) : NULL;

	return join != NULL && IsA(join, MergeJoin) &&
		   (IsA(outerPlan(join), IndexScan) || IsA(innerPlan(join), IndexScan));
}

/*
 * MERGE fetches every matched row again, which the planner does not count. After a hash join in
 * batches it does so in no order, and reads a target that outgrows the cache once for each batch.
 */
static CachedPlan *
plan_in_order(CachedPlanSource *source, const PlanRequest *request)
{
	CachedPlan *plan = plan_without(
		source, request,
		(bool *[]){&enable_nestloop, &enable_hashjoin, &enable_seqscan, &enable_bitmapscan, NULL});

	if (merges_along_index(plan) && total_cost(plan) <= PROBING_COST(request->joined_rows))
		return plan;
	ReleaseCachedPlan(plan, CurrentResourceOwner);
	return NULL;
}

/*
 * Statistics know nothing of a day that was just loaded, so the planner expects one target row and
 * compares it with every source row, 10,000 times over. A hash join is safe from that, and is
 * taken unless it looks dearer than probing an index would be.
 */
static CachedPlan *
plan_afresh(CachedPlanSource *source, const PlanRequest *request)
{
	if (request->joined_rows >= 0 && enable_nestloop)
	{
		CachedPlan *plan =
			request->probing != PROBE_IF_CHEAPER ? plan_probes(source, request) : NULL;

		if (plan != NULL)
			return plan;
		if (request->joined_rows > CACHED_ROWS)
			plan = plan_in_order(source, request);
		if (plan == NULL)
			plan = plan_without(source, request, (bool *[]){&enable_nestloop, NULL});
		if (total_cost(plan) <= PROBING_COST(request->joined_rows))
			return plan;
		ReleaseCachedPlan(plan, CurrentResourceOwner);
	}
	return get_plan(source, request, CURSOR_OPT_CUSTOM_PLAN);
}

/* Parameters that are not marked constant guide the estimates, and stay parameters. */
static CachedPlan *
plan_for_any_values(CachedPlanSource *source, const PlanRequest *request)
{
	PlanRequest hinted = *request;

	hinted.params = copyParamList(request->params);
	if (hinted.params == NULL)
		return plan_afresh(source, request);
	for (int i = 0; i < hinted.params->numParams; i++)
		hinted.params->params[i].pflags = 0;
	return plan_afresh(source, &hinted);
}

/* In the place of the generic plan, it is invalidated and freed as that would be. */
static void
keep(CachedPlanSource *source, PlanHistory *history, CachedPlan *plan)
{
	CachedPlan *old = source->gplan;

	plan->refcount++;
	source->gplan = plan;
	history->kept_generation = plan->generation;
	if (old != NULL)
		ReleaseCachedPlan(old, NULL);
}

static CachedPlan *
try_to_keep(CachedPlanSource *source, PlanHistory *history, const PlanRequest *request)
{
	CachedPlan *plan = plan_for_any_values(source, request);

	history->credit = Min(KEPT_FOR * history->planning, KEPT_AT_MOST);
	if (could_keep(plan) && total_cost(plan) <= KEPT_COST_FACTOR * history->cost + 1)
	{
		keep(source, history, plan);
		return plan;
	}
	ReleaseCachedPlan(plan, CurrentResourceOwner);
	return NULL;
}

static CachedPlan *
kept_plan(CachedPlanSource *source, PlanHistory *history, const PlanRequest *request)
{
	if (history->credit > 0 && source->is_valid && source->gplan != NULL && source->gplan->is_valid)
	{
		CachedPlan *plan = get_plan(source, request, CURSOR_OPT_GENERIC_PLAN);

		/* Taking its locks may have shown it to be stale. */
		if (plan->generation == history->kept_generation)
			return plan;
		ReleaseCachedPlan(plan, CurrentResourceOwner);
	}
	*history = (PlanHistory){0};
	return NULL;
}

CachedPlan *
plan_choose(CachedPlanSource *source, PlanHistory *history, const PlanRequest *request)
{
	CachedPlan *plan = NULL;
	double start;

	if (history->kept_generation != 0)
		plan = kept_plan(source, history, request);
	else if (history->could_keep && history->quick && history->credit <= 0 && source->is_valid)
		plan = try_to_keep(source, history, request);
	if (plan != NULL)
		return plan;

	start = plan_clock();
	plan = plan_afresh(source, request);
	history->planning = plan_clock() - start;
	history->cost = total_cost(plan);
	history->could_keep = could_keep(plan);
	return plan;
}

bool
plan_is_in_proportion(const CachedPlan *plan, double rows)
{
	const PlannedStmt *statement = only_statement(plan);

	return statement != NULL && statement->planTree->plan_rows <= SCANNED_ROWS(rows) &&
		   total_cost(plan) <= PROBING_COST(rows);
}

void
plan_note_execution(PlanHistory *history, double seconds)
{
	history->quick = seconds < QUICK_RUN * history->planning;
	history->credit -= seconds;
}
