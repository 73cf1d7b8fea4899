/*
 * execution.c
 *		Running the queries that one statement becomes, and counting the rows that they write.
 *
 * This drives the executor itself. SPI would hold every returned row in memory, and has no way to
 * tell MERGE's counts by action or to make several queries act as one.
 *
 * A query must not read with a snapshot that is older than its locks (see snapshot.c). A step on
 * its own is therefore planned first. The steps of a group cannot all be, since the later ones are
 * written from what the first has read. If planning one of them shows the shared snapshot to be
 * stale, the statement starts over, now holding the lock; or, if it is too late for that, raises a
 * serialization failure, and the run is requeued.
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
#include "utils/timeout.h"

#include "compat.h"
#include "invalidations.h"
#include "statement/capture.h"
#include "statement/execution.h"
#include "statement/transaction_modes.h"

typedef struct Receiver
{
	DestReceiver base;
	const Step *step;
} Receiver;

/* A call of execution_run. */
typedef struct Call
{
	Execution request;
	ExecutionBody body;
	void *arg;
	RowCounts counts;
} Call;

static EphemeralNamedRelation current_rows = NULL;

static bool
receive_row(TupleTableSlot *row, DestReceiver *receiver)
{
	const Step *step = ((Receiver *) receiver)->step;

	step->on_row(row, step->arg);
	return step->is_too_wide == NULL || !*step->is_too_wide;
}

KeptStatement *
statement_keep(const Statement *statement)
{
	KeptStatement *kept = palloc0(sizeof(KeptStatement));

	kept->statement = statement;
	kept->prepared.context = CurrentMemoryContext;
	return kept;
}

static void
run_body(Execution *execution, ExecutionBody body, void *arg)
{
	/*
	 * Analysis and planning need an active snapshot; steps push newer ones to run with. Holding it
	 * to the end also keeps vacuum from removing the TOAST values that stored source rows point to.
	 */
	execution->snapshot = snapshot_push();
	prepared_start_run(&execution->kept->prepared);
	if (execution->bindings.params == NULL)
		execution->bindings.params = markers_param_list(execution->statement->text->set);
	body(execution, arg);
	Assert(!execution->in_group);
	if (execution->bindings.rows != NULL && execution->analyzed == NULL)
		tuplestore_end(execution->bindings.rows->reldata);
	PopActiveSnapshot();
}

/*
 * As on a client's connection, SET and LOCK take no snapshot, so that they can come before the
 * transaction's first. They need no analysis either.
 */
static void
run_without_snapshot(const Statement *statement)
{
	const SqlText *sql = sql_text_of_range(statement->text, statement->range);
	MarkedErrorContext context;

	CHECK_FOR_INTERRUPTS();
	sql_text_push_error_context(&context, sql);
	execute_command(&(PlannedStmt){.type = T_PlannedStmt,
								   .commandType = CMD_UTILITY,
								   .canSetTag = true,
								   .utilityStmt = statement->raw->stmt},
					sql, NULL);
	markers_pop_error_context(&context);
}

static void
run_statement(void *arg)
{
	Call *call = arg;
	Execution execution;

	if (call->request.analyzed == NULL && !statement_needs_snapshot(call->request.statement))
	{
		run_without_snapshot(call->request.statement);
		return;
	}

	/*
	 * Each round keeps the lock that it found missing, so no table causes two. It goes on only for
	 * as long as further tables are reloaded or attached meanwhile.
	 */
	do
	{
		execution = call->request;
		run_body(&execution, call->body, call->arg);
	} while (execution.must_start_over);
	CommandCounterIncrement();
	call->counts = execution.counts;
}

static void
run_watched_statement(void *call)
{
	snapshot_watch(run_statement, call);
}

RowCounts
execution_run(Execution request, ExecutionBody body, void *arg)
{
	Call call = {.request = request, .body = body, .arg = arg, .counts.known = true};

	call.request.statement = request.kept->statement;
	call.request.counts.known = true;
	ignoring_transaction_timeout(run_watched_statement, &call);
	return call.counts;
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
	Assert(!execution->in_group);
	execution->snapshot = snapshot_push();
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
	capture_group_end();
	estate = CreateExecutorState();
	AfterTriggerEndQuery(estate);
	ExecResetTupleTable(estate->es_tupleTable, false);
	ExecCloseResultRelations(estate);
	FreeExecutorState(estate);
	PopActiveSnapshot();
}

/* NULL where an extension such as Citus or TimescaleDB has put a node of its own on top. */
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
count_query(RowCounts *counts, const QueryDesc *query, bool may_update_on_conflict)
{
	const ModifyTableState *node = modifying_node(query);
	int64 processed = (int64) query->estate->es_processed;

	counts->has_more |= query->plannedstmt->hasModifyingCTE;
	if (!query->plannedstmt->canSetTag ||
		(node != NULL && RelationUsesLocalBuffers(node->rootResultRelInfo->ri_RelationDesc)))
		return;

	/* Only the server's own node tells one action from another. */
	if (node == NULL && (query->operation == CMD_MERGE || may_update_on_conflict))
		counts->known = false;
	else if (query->operation == CMD_INSERT)
		count_insert(counts, node, processed);
	else if (query->operation == CMD_UPDATE)
		counts->updated += processed;
	else if (query->operation == CMD_DELETE)
		counts->deleted += processed;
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
	capture_query(query);
	compat_executor_run(query);
	capture_query_end(query);
	ExecutorFinish(query);
	count_query(&execution->counts, query, execution->updates_on_conflict);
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

QueryCompletion
execute_command(const PlannedStmt *plan, const SqlText *sql, ParamListInfo params)
{
	PlannedStmt command = *plan;
	QueryCompletion completion;

	Assert(plan->commandType == CMD_UTILITY);
	InitializeQueryCompletion(&completion);

	/* A dry run or an EXPLAIN is part of its caller's transaction. */
	if (IsSubTransaction())
		command.utilityStmt = command_for_subtransaction(command.utilityStmt);

	/* Below the top level, VACUUM fails as it should, and so does COMMIT within a procedure. */
	if (command.utilityStmt != NULL)
		ProcessUtility(&command, sql->buffer.data, true, PROCESS_UTILITY_QUERY, params, NULL,
					   None_Receiver, &completion);
	CommandCounterIncrement();
	return completion;
}

static void
run_utility(Execution *execution, const Step *step, const PlannedStmt *plan)
{
	QueryCompletion completion = execute_command(plan, step->sql, execution->bindings.params);
	const CopyStmt *copy = (const CopyStmt *) plan->utilityStmt;

	/* COPY TO scans a table without the executor. */
	if (IsA(copy, CopyStmt) && !copy->is_from && copy->relation != NULL)
		snapshot_note_read(RangeVarGetRelid(copy->relation, NoLock, false));
	count_utility(&execution->counts, plan->utilityStmt, &completion);
}

static uint64
run_plans(Execution *execution, const Step *step, const List *plans)
{
	uint64 processed = 0;
	ListCell *cell;

	/* Planning may have waited for a lock, and what its holder wrote must be seen. */
	if (!execution->in_group)
		execution->snapshot = snapshot_push();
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
	snapshot_check_reads();
	execution->has_effects |= !step->has_no_effect;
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

/* The server starts the deadlock timer whenever this process has to wait for a lock. */
static TimestampTz
last_lock_wait(void)
{
	return get_timeout_start_time(DEADLOCK_TIMEOUT);
}

/*
 * The planner lists a table's inheritance children and then locks them, skipping any that has been
 * dropped by then. It does not see a child that the same transaction created in its place, so we
 * plan again. A mere invalidation causes that only once, as a busy server may send them without
 * end.
 */
static CachedPlan *
plan_with_current_children(Prepared *prepared, const PlanRequest *request)
{
	for (bool is_first = true;; is_first = false)
	{
		TimestampTz earlier_wait = last_lock_wait();
		uint64 invalidations = invalidations_received().relations;
		CachedPlan *plan = plan_choose(prepared->source, &prepared->history, request);

		if (invalidations == invalidations_received().relations ||
			(!is_first && last_lock_wait() == earlier_wait) ||
			!plans_read_inheritance_parent(plan->stmt_list))
			return plan;
		ReleaseCachedPlan(plan, CurrentResourceOwner);
	}
}

/* Planning has just taken the step's locks. Is the snapshot that it will run with older? */
static void
check_snapshot(Execution *execution, const List *plans, bool waited_for_lock)
{
	bool could_be_newer = !IsolationUsesXactSnapshot();
	Oid reloaded;

	/* At READ COMMITTED a step on its own takes its snapshot after this, so after its locks. */
	if (could_be_newer && !execution->in_group)
		return;

	/* At READ COMMITTED, a statement sees what the holder of a lock that it waited for has done. */
	reloaded = snapshot_find_reloaded(execution->snapshot, plans);
	if (!OidIsValid(reloaded) && !(could_be_newer && waited_for_lock))
		return;
	if (could_be_newer && !execution->has_effects)
		execution->must_start_over = true;
	else if (OidIsValid(reloaded))
		snapshot_refuse(reloaded);
	else
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("could not serialize access due to a wait for a table lock"),
						errdetail("The statement had already taken its snapshot, and would not "
								  "see what the lock's holder wrote.")));
}

static bool
updates_on_conflict(const List *queries)
{
	ListCell *cell;

	foreach (cell, queries)
	{
		const Query *query = lfirst(cell);

		if (query->onConflict != NULL && query->onConflict->action == ONCONFLICT_UPDATE)
			return true;
	}
	return false;
}

static uint64
plan_and_run(Execution *execution, const Step *step, Prepared *prepared, TimestampTz earlier_wait)
{
	const Bindings *bindings = &execution->bindings;
	PlanRequest request = {.params = bindings->params,
						   .environment = bindings->environment,
						   .joined_rows = step->joins_source ? bindings->rows->md.enrtuples : -1,
						   .probing = step->probing,
						   .is_serial = step->is_serial};
	CachedPlan *plan = plan_with_current_children(prepared, &request);
	double start = plan_clock();
	uint64 processed = 0;

	execution->updates_on_conflict = updates_on_conflict(prepared->source->query_list);
	capture_check(prepared->source->query_list, plan->stmt_list);
	if (execution->analyzed == NULL)
		check_snapshot(execution, plan->stmt_list, last_lock_wait() != earlier_wait);
	if (step->is_too_wide != NULL && !plan_is_in_proportion(plan, bindings->rows->md.enrtuples))
		*step->is_too_wide = true;
	else if (execution->analyzed != NULL)
		processed = note_step(execution, step, plan->stmt_list);
	else if (!execution->must_start_over)
		processed = run_plans_with_rows(execution, step, plan->stmt_list);
	plan_note_execution(&prepared->history, plan_clock() - start);
	ReleaseCachedPlan(plan, CurrentResourceOwner);
	return processed;
}

uint64
execute_step(Execution *execution, Step step)
{
	TimestampTz earlier_wait = last_lock_wait();
	MarkedErrorContext context;
	Prepared *prepared;
	uint64 processed;

	Assert(!step.joins_source || execution->bindings.rows != NULL);
	CHECK_FOR_INTERRUPTS();
	if (execution->must_start_over)
		return 0;
	prepared = prepared_get(&execution->kept->prepared, step.sql, &execution->bindings);
	if (execution->analyzed != NULL && execution->analyzed->unplanned)
		return note_step(execution, &step, NIL);
	sql_text_push_error_context(&context, step.sql);
	processed = plan_and_run(execution, &step, prepared, earlier_wait);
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
