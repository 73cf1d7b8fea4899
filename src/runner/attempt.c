/*
 * attempt.c
 *		Doing what a claim is for, and recording how it went.
 *
 * An asset's writes and the record of its success are one transaction. That is the whole of
 * "exactly once"; everything else only decides who tries, and when.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/instrument.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "utils/timestamp.h"

#include "runner/attempt.h"
#include "runner/process.h"
#include "runner/sandbox.h"
#include "runner/service.h"

typedef enum NextStep
{
	THEN_NOTHING,  /* the claim is done with */
	THEN_NEXT_RUN, /* and the next run was claimed in the same commit */
	THEN_SAME_RUN, /* the run has more to do */
	THEN_POLL_HELD
} NextStep;

static RunValues
values_of(const WorkerState *worker, const Claim *claim)
{
	return (RunValues){.slice = claim->slice,
					   .backfill_id = worker->queue.cursor.backfill_id,
					   .run_id = claim->run_id,
					   .pipeline = worker->queue.definition->pipeline,
					   .asset = claim->asset->name};
}

static void
report_activity(const WorkerState *worker, const Claim *claim)
{
	/* timestamptz_to_str returns a static buffer. */
	char *start = pstrdup(timestamptz_to_str(claim->slice.start));
	char *activity = palloc(pgstat_track_activity_query_size);

	snprintf(activity, pgstat_track_activity_query_size,
			 "/* backfill %lld, run %lld, %s to %s, %s */ %s",
			 (long long) worker->queue.cursor.backfill_id, (long long) claim->run_id, start,
			 timestamptz_to_str(claim->slice.end), claim->asset->name,
			 claim->is_poll ? claim->asset->wait_for : claim->asset->source.sql);
	pgstat_report_activity(STATE_RUNNING, activity);
}

/* Gates are checked, and settings reread, outside any transaction; then the claim is separate. */
static bool
claim_next_run(WorkerState *worker, Claim *next)
{
	const Definition *definition = worker->queue.definition;

	return worker->queue.is_current && !ConfigReloadPending && definition->is_simple &&
		   definition->sleep == 0 && definition->max_replica_lag == 0 &&
		   definition->hold_while == NULL && worker_may_start(worker) &&
		   !slot_should_leave(definition->width, false) &&
		   worker_claim(worker, true, next) == CLAIM_MADE;
}

static void
record_success(WorkerState *worker, const Claim *claim, const RowCounts *rows, int64 wal_bytes)
{
	LockOutcome outcome = queue_enter(&worker->queue, true);

	worker->gave_way = outcome == LOCK_GAVE_WAY;
	if (worker->gave_way)
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("the attempt gave way to a transaction that is controlling its backfill"));

	/* If another transaction took the claim away, nobody will see this error. */
	if (outcome == LOCK_GONE || !queue_succeed(&worker->queue, claim, rows, wal_bytes))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("a run cannot cancel or mark itself"));
}

static NextStep
execute(WorkerState *worker, const Claim *claim, Claim *next)
{
	RunValues values = values_of(worker, claim);
	uint64 wal_before = pgWalUsage.wal_bytes;
	RowCounts rows = script_execute(worker_script(worker, claim->asset), &values);
	bool has_next;

	sandbox_seal();
	record_success(worker, claim, &rows, (int64) (pgWalUsage.wal_bytes - wal_before));

	has_next = claim->is_last && claim_next_run(worker, next);
	worker_commit(worker, has_next ? next : NULL);
	if (claim->asset->is_awaited)
		service_nudge();
	if (!claim->is_last)
		return THEN_SAME_RUN;
	return has_next ? THEN_NEXT_RUN : THEN_NOTHING;
}

static NextStep
poll_once(const WorkerState *worker, const Claim *claim)
{
	RunValues values = values_of(worker, claim);
	bool holds =
		condition_holds("wait_for", claim->asset->wait_for, claim->asset->source.params, &values);

	sandbox_seal();
	AbortCurrentTransaction();
	return holds ? THEN_POLL_HELD : THEN_SAME_RUN;
}

static void
restate(ErrorData *error, int sqlstate, char *message)
{
	error->sqlerrcode = sqlstate;
	error->message = message;
	error->detail = NULL;
	error->hint = NULL;
}

/* Returns the kind of backfill_catalog.failure, and puts a bare cancel into words. */
static const char *
classify(const WorkerState *worker, Failure failure)
{
	ErrorData *error = failure.error;

	if (failure.interruption == INTERRUPTION_TIMEOUT)
		restate(error, ERRCODE_QUERY_CANCELED,
				psprintf("canceling attempt due to its timeout of %g s",
						 (double) worker->queue.definition->timeout / SECOND));
	else if (failure.interruption == INTERRUPTION_YIELD)
		restate(error, ERRCODE_LOCK_NOT_AVAILABLE,
				"the attempt yielded to a connection that was waiting for its locks");

	if (failure.interruption == INTERRUPTION_YIELD || worker->gave_way)
		return "yield";
	if (error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED ||
		error->sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE)
		return "transient";
	return "error";
}

static void
record_failure(WorkerState *worker, const Claim *claim, Failure failure)
{
	const char *kind = classify(worker, failure);

	worker_begin(worker);
	queue_fail(claim, kind, failure.error);
	worker_commit(worker, NULL);
	service_nudge();
}

static bool
continue_run(WorkerState *worker, Claim *claim, bool poll_held)
{
	bool has_claim;

	worker_begin(worker);
	has_claim = queue_continue(&worker->queue, claim, poll_held);
	worker_commit(worker, has_claim ? claim : NULL);
	return has_claim;
}

bool
attempt_make(WorkerState *worker, Claim *claim)
{
	volatile NextStep next_step = THEN_NOTHING;
	Failure failure = {0};
	Claim next = {0};

	worker->gave_way = false;
	PG_TRY();
	{
		sandbox_begin(claim->asset->settings, worker->queue.definition->timeout);
		report_activity(worker, claim);
		next_step = claim->is_poll ? poll_once(worker, claim) : execute(worker, claim, &next);
		sandbox_tidy();
	}
	PG_CATCH();
	{
		failure = sandbox_recover(worker->scratch);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(worker->scratch);

	if (failure.error != NULL)
		record_failure(worker, claim, failure);
	else if (next_step == THEN_NEXT_RUN)
	{
		slot_move_on(true);
		*claim = next;
		return true;
	}
	else if (next_step != THEN_NOTHING && continue_run(worker, claim, next_step == THEN_POLL_HELD))
		return true;
	slot_move_on(false);
	return false;
}
