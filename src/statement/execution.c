/*
 * execution.c
 *		Running the queries that one statement becomes, and counting the rows that they write.
 *
 * This drives the executor itself. SPI would hold every returned row in memory, and has no way to
 * tell MERGE's counts by action or to make several queries act as one.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "statement/execution.h"

typedef struct Receiver
{
	DestReceiver base;
	const Step *step;
} Receiver;

static EphemeralNamedRelation current_rows = NULL;

static bool
receive_row(TupleTableSlot *row, DestReceiver *receiver)
{
	const Step *step = ((Receiver *) receiver)->step;

	step->on_row(row, step->arg);
	return step->enough == NULL || !*step->enough;
}

static void
push_fresh_snapshot(void)
{
	CommandCounterIncrement();
	PushActiveSnapshot(GetTransactionSnapshot());
}

Execution
execution_begin(KeptStatement *kept, const RunValues *values)
{
	/* This one serves planning, and keeps vacuum from what the stored rows have in TOAST tables. */
	push_fresh_snapshot();
	prepared_start_run(&kept->prepared);
	return (Execution){.statement = kept->statement,
					   .kept = kept,
					   .values = values,
					   .bindings.params = markers_param_list(kept->statement->text->set),
					   .counts.known = true};
}

void
execution_end(Execution *execution)
{
	if (execution->bindings.rows != NULL && execution->analyzed == NULL)
		tuplestore_end(execution->bindings.rows->reldata);
	PopActiveSnapshot();
	CommandCounterIncrement();
}

int
execution_bind(Execution *execution, Oid type, const NullableDatum *value)
{
	ParamListInfo old = execution->bindings.params;
	ParamListInfo params = makeParamList(old->numParams + 1);

	memcpy(params->params, old->params, old->numParams * sizeof(ParamExternData));
	params->params[old->numParams] = (ParamExternData){.ptype = type, .isnull = true};
	if (value != NULL)
		params->params[old->numParams] = (ParamExternData){.ptype = type,
														   .value = value->value,
														   .isnull = value->isnull,
														   .pflags = PARAM_FLAG_CONST};
	execution->bindings.params = params;
	return params->numParams;
}

void
execution_begin_group(Execution *execution)
{
	push_fresh_snapshot();
	AfterTriggerBeginQuery();
	execution->in_group = true;
}

void
execution_end_group(Execution *execution)
{
	EState *estate;

	if (!execution->in_group)
		return;
	execution->in_group = false;
	estate = CreateExecutorState();
	AfterTriggerEndQuery(estate);
	ExecResetTupleTable(estate->es_tupleTable, false);
	ExecCloseResultRelations(estate);
	FreeExecutorState(estate);
	PopActiveSnapshot();
}

/* NULL where an extension such as Citus has put a node of its own on top. */
static ModifyTableState *
modifying_node(const QueryDesc *query)
{
	return IsA(query->planstate, ModifyTableState) ? (ModifyTableState *) query->planstate : NULL;
}

static bool
is_upsert(const ModifyTableState *node)
{
	return node != NULL && ((ModifyTable *) node->ps.plan)->onConflictAction == ONCONFLICT_UPDATE;
}

static void
count_insert(RowCounts *counts, const ModifyTableState *node, int64 processed)
{
	int64 updated = 0;

	/* The conflicts, less those that failed the WHERE of DO UPDATE. */
	if (is_upsert(node))
		updated = (int64) (node->ps.instrument->ntuples2 - node->ps.instrument->nfiltered1);
	updated = Min(updated, processed);
	counts->updated += updated;
	counts->inserted += processed - updated;
}

static void
count_query(RowCounts *counts, const QueryDesc *query)
{
	const ModifyTableState *node = modifying_node(query);
	int64 processed = (int64) query->estate->es_processed;

	if (!query->plannedstmt->canSetTag ||
		(node != NULL && RelationUsesLocalBuffers(node->rootResultRelInfo->ri_RelationDesc)))
		return;
	if (query->operation == CMD_INSERT)
		count_insert(counts, node, processed);
	else if (query->operation == CMD_UPDATE)
		counts->updated += processed;
	else if (query->operation == CMD_DELETE)
		counts->deleted += processed;
	else if (query->operation == CMD_MERGE && node == NULL)
		counts->known = false;
	else if (query->operation == CMD_MERGE)
	{
		counts->inserted += (int64) node->mt_merge_inserted;
		counts->updated += (int64) node->mt_merge_updated;
		counts->deleted += (int64) node->mt_merge_deleted;
	}
}

static uint64
run_query(Execution *execution, const Step *step, PlannedStmt *plan)
{
	Receiver receiver = {.base = *None_Receiver, .step = step};
	QueryDesc *query;
	ModifyTableState *node;
	uint64 processed;

	if (step->on_row != NULL && plan->canSetTag)
		receiver.base.receiveSlot = receive_row;
	query = CreateQueryDesc(plan, step->sql->buffer.data, GetActiveSnapshot(), InvalidSnapshot,
							&receiver.base, execution->bindings.params,
							execution->bindings.environment, 0);
	ExecutorStart(query, execution->in_group ? EXEC_FLAG_SKIP_TRIGGERS : 0);
	node = modifying_node(query);
	if (is_upsert(node) && node->ps.instrument == NULL)
		node->ps.instrument = InstrAlloc(1, INSTRUMENT_ROWS, false);
	compat_executor_run(query);
	ExecutorFinish(query);
	count_query(&execution->counts, query);
	processed = plan->canSetTag ? query->estate->es_processed : 0;
	ExecutorEnd(query);
	FreeQueryDesc(query);
	return processed;
}

static bool
is_permanent(const RangeVar *relation)
{
	Oid relid = RangeVarGetRelid(relation, NoLock, true);

	return OidIsValid(relid) && get_rel_persistence(relid) != RELPERSISTENCE_TEMP;
}

static bool
any_is_permanent(const List *relations)
{
	ListCell *cell;

	foreach (cell, relations)
	{
		if (is_permanent(lfirst(cell)))
			return true;
	}
	return false;
}

static void
count_utility(RowCounts *counts, const Node *node, const QueryCompletion *completion)
{
	const RangeVar *filled = NULL;

	if (IsA(node, CreateTableAsStmt))
		filled = ((const CreateTableAsStmt *) node)->into->rel;
	else if (IsA(node, CopyStmt) && ((const CopyStmt *) node)->is_from)
		filled = ((const CopyStmt *) node)->relation;
	else if (IsA(node, CallStmt) || IsA(node, DoStmt) || IsA(node, ExecuteStmt) ||
			 IsA(node, RefreshMatViewStmt) ||
			 (IsA(node, TruncateStmt) &&
			  any_is_permanent(((const TruncateStmt *) node)->relations)))
		counts->known = false;
	if (filled != NULL && is_permanent(filled))
		counts->inserted += (int64) completion->nprocessed;
}

/* Not being at the top level makes VACUUM, and COMMIT within a procedure, fail as they should. */
static void
run_utility(Execution *execution, const Step *step, PlannedStmt *plan)
{
	QueryCompletion completion;

	InitializeQueryCompletion(&completion);
	ProcessUtility(plan, step->sql->buffer.data, true, PROCESS_UTILITY_QUERY,
				   execution->bindings.params, NULL, None_Receiver, &completion);
	CommandCounterIncrement();
	count_utility(&execution->counts, plan->utilityStmt, &completion);
}

static uint64
run_plans(Execution *execution, const Step *step, const List *plans)
{
	uint64 processed = 0;
	ListCell *cell;

	/* Planning may have waited for a lock, and what its holder wrote must be seen. */
	if (!execution->in_group)
		push_fresh_snapshot();
	foreach (cell, plans)
	{
		PlannedStmt *plan = lfirst(cell);

		/* Each of the queries that rules make sees the work of those before it. */
		if (cell != list_head(plans))
		{
			CommandCounterIncrement();
			PushCopiedSnapshot(GetActiveSnapshot());
			UpdateActiveSnapshotCommandId();
		}
		if (plan->commandType == CMD_UTILITY)
			run_utility(execution, step, plan);
		else
			processed += run_query(execution, step, plan);
		if (cell != list_head(plans))
			PopActiveSnapshot();
	}
	if (!execution->in_group)
		PopActiveSnapshot();
	return processed;
}

static uint64
run_plans_with_rows(Execution *execution, const Step *step, const List *plans)
{
	EphemeralNamedRelation outer = current_rows;
	volatile uint64 processed = 0;

	current_rows = execution->bindings.rows;
	PG_TRY();
	{
		processed = run_plans(execution, step, plans);
	}
	PG_FINALLY();
	{
		current_rows = outer;
	}
	PG_END_TRY();
	return processed;
}

EphemeralNamedRelation
execution_current_rows(void)
{
	return current_rows;
}

static uint64
note_step(Execution *execution, const Step *step, const List *plans)
{
	AnalyzedStep *noted = palloc(sizeof(AnalyzedStep));
	const Plan *plan = plans != NIL ? linitial_node(PlannedStmt, plans)->planTree : NULL;

	*noted = (AnalyzedStep){.kind = step->kind,
							.sql = step->sql,
							.query = analyze_once(step->sql, &execution->bindings),
							.plans = copyObjectImpl(plans),
							.params = execution->bindings.params,
							.environment = execution->bindings.environment};
	execution->analyzed->steps = lappend(execution->analyzed->steps, noted);
	return plan != NULL ? (uint64) Min(plan->plan_rows, 1e15) : 0;
}

uint64
execute_step(Execution *execution, Step step)
{
	const Bindings *bindings = &execution->bindings;
	Prepared *prepared = prepared_get(&execution->kept->prepared, step.sql, bindings);
	PlanRequest request = {.params = bindings->params,
						   .environment = bindings->environment,
						   .joined_rows = step.joins_source ? bindings->rows->md.enrtuples : -1};
	MarkedErrorContext context;
	CachedPlan *plan;
	uint64 processed;
	double start;

	CHECK_FOR_INTERRUPTS();
	if (execution->analyzed != NULL && execution->analyzed->unplanned)
		return note_step(execution, &step, NIL);
	sql_text_push_error_context(&context, step.sql);
	plan = plan_choose(prepared->source, &prepared->history, &request);
	start = plan_clock();
	if (execution->analyzed != NULL)
		processed = note_step(execution, &step, plan->stmt_list);
	else
		processed = run_plans_with_rows(execution, &step, plan->stmt_list);
	plan_note_execution(&prepared->history, plan_clock() - start);
	ReleaseCachedPlan(plan, CurrentResourceOwner);
	markers_pop_error_context(&context);
	return processed;
}

uint64
execute_as_written(Execution *execution, RowCallback on_row, void *arg)
{
	const Statement *statement = execution->statement;

	return execute_step(execution,
						(Step){.kind = STEP_PLAIN,
							   .sql = sql_text_of_range(statement->text, statement->range),
							   .on_row = on_row,
							   .arg = arg});
}
