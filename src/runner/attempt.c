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
#include "runner/batches.h"
#include "runner/fairness.h"
#include "runner/freshness.h"
#include "runner/gates.h"
#include "runner/reaches.h"
#include "runner/service.h"
#include "stale/log.h"
#include "undo/saved.h"
#include "undo/undo.h"

#define SHORTAGE_NAP (200 * MILLISECOND)
#define LOG_SHORTAGE_EVERY (60 * SECOND)

typedef enum Outcome
{
	OUTCOME_FAILED,
	OUTCOME_RUN_DONE,
	OUTCOME_NEXT_CLAIMED, /* the run is done, and the next was claimed in the same commit */
	OUTCOME_ASSET_DONE,   /* the run has more to do */
	OUTCOME_PASSED_OVER,  /* it is not stale */
	OUTCOME_POLLED_TRUE,
	OUTCOME_POLLED_FALSE
} Outcome;

static RunValues
values_of(const WorkerState *worker, const Claim *claim)
{
	return (RunValues){.slice = claim->slice,
					   .backfill_id = worker->queue.cursor.backfill_id,
					   .run_id = claim->run_id,
					   .pipeline = worker->queue.definition->pipeline,
					   .asset = claim->asset->name,
					   .piece = worker->queue.piece,
					   .is_logged = true};
}

static void
report_activity(const WorkerState *worker, const Claim *claim)
{
	char *activity = palloc(pgstat_track_activity_query_size);
	const char *interval = "";

	if (claim->slice.has_interval)
	{
		/* timestamptz_to_str returns a static buffer. */
		const char *start = pstrdup(timestamptz_to_str(claim->slice.start));

		interval = psprintf(", %s to %s", start, timestamptz_to_str(claim->slice.end));
	}
	snprintf(activity, pgstat_track_activity_query_size, "/* backfill %lld, run %lld%s, %s */ %s",
			 (long long) worker->queue.cursor.backfill_id, (long long) claim->run_id, interval,
			 claim->asset->name,
			 claim->is_poll ? claim->asset->wait_for : claim->asset->source.sql);
	pgstat_report_activity(STATE_RUNNING, activity);
}

/*
 * Claim the next run in the transaction that finishes this one, which saves a commit. That cannot
 * be done if a sleep, a gate or a reload of the settings must come in between.
 */
static bool
claim_next_run(WorkerState *worker, Claim *next)
{
	const Definition *definition = worker->queue.definition;

	return worker->queue.is_current && !ConfigReloadPending && definition->is_simple &&
		   definition->sleep == 0 && definition->max_replica_lag == 0 &&
		   definition->hold_while == NULL && !definition->is_gentle && worker->knows_reaches &&
		   !reaches_may_have_changed(worker) && worker_may_start(worker) &&
		   !fairness_should_leave(definition->width, false) &&
		   worker_claim(worker, true, next) == CLAIM_MADE;
}

/* If another transaction took the claim away, nobody will see this error. */
static void
refuse_void_claim(void)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("a run cannot cancel or mark itself"));
}

/* Go from users' SQL to our tables, in the same transaction. */
static void
enter_queue(WorkerState *worker)
{
	LockOutcome outcome = queue_enter(&worker->queue, true);

	worker->gave_way = outcome == LOCK_GAVE_WAY;
	if (worker->gave_way)
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("the attempt gave way to a transaction that is controlling its backfill"));
	if (outcome == LOCK_GONE)
		refuse_void_claim();
}

/* In a transaction of its own. Returns false if the table is empty, and so the run is gone. */
static bool
draw(WorkerState *worker, Claim *claim)
{
	bool is_first = worker->pace.last.rows == 0;
	Drawing drawing;

	sandbox_begin(claim->asset->settings, worker->queue.definition->timeout);
	report_activity(worker, claim);
	drawing = batch_draw(worker);
	sandbox_seal();
	enter_queue(worker);
	if (!batch_record(worker, claim, &drawing))
		refuse_void_claim();
	worker_commit(worker, drawing_is_of_empty_table(&drawing) ? NULL : claim);
	sandbox_tidy();

	/* The scheduler sees only one queued run, and so starts workers one after the other. */
	if (is_first)
		service_nudge();
	return !drawing_is_of_empty_table(&drawing);
}

static RowCounts
do_work(WorkerState *worker, const Claim *claim)
{
	RunValues values = values_of(worker, claim);
	const Asset *writer;
	Script *script;

	if (worker->queue.definition->undoes != 0)
		return undo_execute(claim->run_id);

	/*
	 * What on_success writes to a watched table counts as written by the last asset. Otherwise it
	 * would make the pipeline stale, and each healing would cause another.
	 */
	writer = claim->is_closing ? llast(worker->queue.definition->assets) : claim->asset;
	if (writer->dataset_id != 0)
		source_log_set_writer(writer->dataset_id);
	script = worker_script(worker, claim->asset);
	if (worker->queue.definition->keeps_undo && !claim->is_closing)
		return saved_execute(script, &values);
	return script_execute(script, &values);
}

static Outcome
execute(WorkerState *worker, const Claim *claim, const Freshness *freshness, Claim *next)
{
	uint64 wal_before = pgWalUsage.wal_bytes;
	RowCounts rows = do_work(worker, claim);
	int synchronous_commit_level = synchronous_commit;
	int64 wal_bytes;
	bool has_next;

	/* What on_success and on_failure write is not among the backfill's rows. */
	rows.known &= !claim->is_closing;
	sandbox_seal();
	wal_bytes = (int64) (pgWalUsage.wal_bytes - wal_before);
	enter_queue(worker);
	if (!queue_succeed(&worker->queue, claim, &rows, wal_bytes))
		refuse_void_claim();
	queue_renew(claim, freshness, &rows);

	has_next = claim->is_last && claim_next_run(worker, next);
	worker_wait_for_standbys(worker, synchronous_commit_level);
	worker_commit(worker, has_next ? next : NULL);
	batch_note_end(worker, claim, false);
	if (claim->asset->is_awaited)
		service_wake();
	if (!claim->is_last)
		return OUTCOME_ASSET_DONE;
	return has_next ? OUTCOME_NEXT_CLAIMED : OUTCOME_RUN_DONE;
}

static Outcome
poll_once(const WorkerState *worker, const Claim *claim)
{
	RunValues values = values_of(worker, claim);
	bool holds =
		gate_query_holds("wait_for", claim->asset->wait_for, claim->asset->source.params, &values);

	sandbox_seal();
	AbortCurrentTransaction();
	return holds ? OUTCOME_POLLED_TRUE : OUTCOME_POLLED_FALSE;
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

	if (worker->queue.definition->undoes != 0)
		undo_withhold_values(error);

	if (failure.interruption == INTERRUPTION_YIELD || worker->gave_way)
		return "yield";
	if (failure.interruption == INTERRUPTION_TIMEOUT)
		return "timeout";
	if (error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED ||
		error->sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE)
		return "transient";
	return "error";
}

/*
 * backfill_retry may have given the run an asset that writes another table. The overlap rule must
 * know of it first, and if that table's slice is then taken the run queues again.
 */
static bool
continue_run(WorkerState *worker, Claim *claim)
{
	bool may_claim;
	bool has_claim;

	for (worker_begin(worker); !worker->knows_reaches; worker_begin(worker))
	{
		worker_commit(worker, claim);
		worker_learn(worker);
	}
	may_claim = worker->reaches.missing == NULL &&
				overlap_reserve(claim->run_id, &claim->slice, NULL, &worker->obstacle) == RESERVED;
	has_claim = queue_continue(&worker->queue, claim, may_claim);
	worker_commit(worker, has_claim ? claim : NULL);
	if (has_claim)
		overlap_move_on(true);
	return has_claim;
}

/* How an attempt went. */
typedef struct AttemptResult
{
	Outcome outcome;
	bool was_quick;
	bool is_awaited; /* as the asset, which a new definition may have replaced by then */
	const ErrorData *error;
	const char *kind; /* of backfill_catalog.failure */
} AttemptResult;

/* Record what the attempt's own transaction has not. Returns whether a claim is held then. */
static bool
follow_up(WorkerState *worker, Claim *claim, const AttemptResult *result)
{
	if (result->outcome == OUTCOME_PASSED_OVER)
	{
		worker_begin(worker);
		queue_pass_over(&worker->queue, claim);
		worker_commit(worker, claim);
		if (result->is_awaited)
			service_wake();
	}
	if (result->outcome == OUTCOME_ASSET_DONE || result->outcome == OUTCOME_PASSED_OVER)
		return continue_run(worker, claim);

	worker_begin(worker);
	if (result->outcome == OUTCOME_FAILED)
		queue_fail(&worker->queue, claim, result->kind, result->error);
	else
		queue_report_poll(claim, result->outcome == OUTCOME_POLLED_TRUE, result->was_quick);
	worker_commit(worker, NULL);
	if (result->outcome == OUTCOME_FAILED)
		service_nudge();
	return false;
}

/* The tables cannot be written, so the log is the only place to say why the run does not end. */
static void
note_shortage(const Claim *claim, ErrorData *error, int tries)
{
	if (tries % (LOG_SHORTAGE_EVERY / SHORTAGE_NAP) == 0)
		ereport(LOG, errcode(error->sqlerrcode),
				errmsg("backfill's worker is waiting to record an attempt of run %lld: %s",
					   (long long) claim->run_id, error->message));
	FreeErrorData(error);
}

/*
 * If the attempt failed for a full disk, so may recording that. Exiting would count as a lost
 * worker, and a few of those fail a run whatever its retries, so the worker waits for room.
 */
static bool
follow_up_patiently(WorkerState *worker, Claim *claim, const AttemptResult *result)
{
	for (volatile int tries = 0;; tries++)
	{
		/* A transaction that is rolled back must leave the claim as it was. */
		Claim tried = *claim;
		volatile bool has_claim = false;
		volatile bool is_recorded = false;

		PG_TRY();
		{
			has_claim = follow_up(worker, &tried, result);
			is_recorded = true;
		}
		PG_CATCH();
		{
			if (!slot_is_shortage(geterrcode()))
				PG_RE_THROW();
			note_shortage(claim, process_recover(worker->scratch), tries);
		}
		PG_END_TRY();
		if (is_recorded)
		{
			*claim = tried;
			return has_claim;
		}
		slot_set_claim(claim->run_id, claim->token);
		worker_nap_until(GetCurrentTimestamp() + SHORTAGE_NAP);
	}
}

static AttemptResult
try_claimed(WorkerState *worker, Claim *claim, Claim *next)
{
	volatile Outcome outcome = OUTCOME_FAILED;
	Failure failure = {0};

	worker->gave_way = false;
	worker->reaches.was_used = worker->reaches.has_executed = true;
	PG_TRY();
	{
		Freshness freshness = freshness_read(worker, claim);

		if (freshness.is_needless)
			outcome = OUTCOME_PASSED_OVER;
		else if (claim->is_undrawn && !draw(worker, claim))
			outcome = OUTCOME_RUN_DONE;
		else
		{
			sandbox_begin(claim->asset->settings, worker->queue.definition->timeout);
			report_activity(worker, claim);
			outcome = claim->is_poll ? poll_once(worker, claim)
									 : execute(worker, claim, &freshness, next);
			sandbox_tidy();
		}
	}
	PG_CATCH();
	{
		failure = sandbox_recover(worker->scratch);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(worker->scratch);

	if (failure.interruption == INTERRUPTION_TIMEOUT)
		batch_note_end(worker, claim, true);
	if (claim->is_poll && gate_met_lock(failure))
		return (AttemptResult){OUTCOME_POLLED_FALSE, .was_quick = true};
	if (failure.error != NULL)
		return (AttemptResult){OUTCOME_FAILED, .error = failure.error,
							   .kind = classify(worker, failure)};
	return (AttemptResult){outcome, .is_awaited = claim->asset->is_awaited,
						   .was_quick = claim->is_poll && gate_is_quick(claim->started_at)};
}

bool
attempt_make(WorkerState *worker, Claim *claim)
{
	Claim next = {0};
	AttemptResult result = try_claimed(worker, claim, &next);

	if (result.outcome == OUTCOME_NEXT_CLAIMED)
	{
		overlap_move_on(true);
		*claim = next;
		return true;
	}
	if (result.outcome != OUTCOME_RUN_DONE && follow_up_patiently(worker, claim, &result))
		return true;
	overlap_move_on(false);
	return false;
}
