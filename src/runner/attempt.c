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

typedef enum Sequel
{
	SEQUEL_NONE,     /* the claim is done with */
	SEQUEL_NEXT_RUN, /* and the next run was claimed in the same commit */
	SEQUEL_SAME_RUN, /* the run has more to do */
	SEQUEL_POLL_HELD
} Sequel;

static RunValues
values_of(const Shift *shift, const Claim *claim)
{
	return (RunValues){.interval_start = claim->interval_start,
					   .interval_end = claim->interval_end,
					   .backfill_id = shift->queue.backfill_id,
					   .run_id = claim->run_id,
					   .pipeline = shift->queue.definition->pipeline,
					   .asset = claim->asset->name};
}

static void
report_activity(const Shift *shift, const Claim *claim)
{
	/* timestamptz_to_str returns a static buffer. */
	char *start = pstrdup(timestamptz_to_str(claim->interval_start));
	char *activity = palloc(pgstat_track_activity_query_size);

	snprintf(activity, pgstat_track_activity_query_size,
			 "/* backfill %lld, run %lld, %s to %s, %s */ %s", (long long) shift->queue.backfill_id,
			 (long long) claim->run_id, start, timestamptz_to_str(claim->interval_end),
			 claim->asset->name,
			 claim->is_poll ? claim->asset->wait_for : claim->asset->source.sql);
	pgstat_report_activity(STATE_RUNNING, activity);
}

/* Gates are checked, and settings reread, outside any transaction; then the claim is separate. */
static bool
claim_next_run(Shift *shift, Claim *next)
{
	const Definition *definition = shift->queue.definition;

	return shift->queue.is_current && !ConfigReloadPending && definition->is_simple &&
		   definition->sleep == 0 && definition->max_replica_lag == 0 &&
		   definition->hold_while == NULL && shift_may_start(shift) &&
		   !slot_should_leave(definition->width, false) &&
		   shift_claim(shift, true, next) == CLAIM_MADE;
}

static void
record_success(Shift *shift, const Claim *claim, const RowCounts *rows, int64 wal_bytes)
{
	LockOutcome outcome = queue_enter(&shift->queue, true);

	shift->gave_way = outcome == LOCK_GAVE_WAY;
	if (shift->gave_way)
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("the attempt gave way to a transaction that is controlling its backfill"));

	/* If another transaction took the claim away, nobody will see this error. */
	if (outcome == LOCK_GONE || !queue_succeed(&shift->queue, claim, rows, wal_bytes))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("a run cannot cancel or mark itself"));
}

static Sequel
execute(Shift *shift, const Claim *claim, Claim *next)
{
	RunValues values = values_of(shift, claim);
	uint64 wal_before = pgWalUsage.wal_bytes;
	RowCounts rows = script_execute(shift_script(shift, claim->asset), &values);
	bool has_next;

	sandbox_seal();
	record_success(shift, claim, &rows, (int64) (pgWalUsage.wal_bytes - wal_before));

	has_next = claim->is_last && claim_next_run(shift, next);
	shift_commit(shift, has_next ? next : NULL);
	if (claim->asset->is_awaited)
		service_nudge();
	if (!claim->is_last)
		return SEQUEL_SAME_RUN;
	return has_next ? SEQUEL_NEXT_RUN : SEQUEL_NONE;
}

static Sequel
poll_once(const Shift *shift, const Claim *claim)
{
	RunValues values = values_of(shift, claim);
	bool holds =
		condition_holds("wait_for", claim->asset->wait_for, claim->asset->source.params, &values);

	sandbox_seal();
	AbortCurrentTransaction();
	return holds ? SEQUEL_POLL_HELD : SEQUEL_SAME_RUN;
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
classify(const Shift *shift, Mishap mishap)
{
	ErrorData *error = mishap.error;

	if (mishap.interruption == INTERRUPTION_TIMEOUT)
		restate(error, ERRCODE_QUERY_CANCELED,
				psprintf("canceling attempt due to its timeout of %g s",
						 (double) shift->queue.definition->timeout / SECOND));
	else if (mishap.interruption == INTERRUPTION_YIELD)
		restate(error, ERRCODE_LOCK_NOT_AVAILABLE,
				"the attempt yielded to a connection that was waiting for its locks");

	if (mishap.interruption == INTERRUPTION_YIELD || shift->gave_way)
		return "yield";
	if (error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED ||
		error->sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE)
		return "transient";
	return "error";
}

static void
record_failure(Shift *shift, const Claim *claim, Mishap mishap)
{
	const char *kind = classify(shift, mishap);

	shift_enter(shift);
	queue_fail(claim, kind, mishap.error);
	shift_commit(shift, NULL);
	service_nudge();
}

static bool
continue_run(Shift *shift, Claim *claim, bool poll_held)
{
	bool has_claim;

	shift_enter(shift);
	has_claim = queue_continue(&shift->queue, claim, poll_held);
	shift_commit(shift, has_claim ? claim : NULL);
	return has_claim;
}

bool
attempt_make(Shift *shift, Claim *claim)
{
	volatile Sequel sequel = SEQUEL_NONE;
	Mishap mishap = {0};
	Claim next = {0};

	shift->gave_way = false;
	PG_TRY();
	{
		sandbox_begin(claim->asset->settings, shift->queue.definition->timeout);
		report_activity(shift, claim);
		sequel = claim->is_poll ? poll_once(shift, claim) : execute(shift, claim, &next);
		sandbox_tidy();
	}
	PG_CATCH();
	{
		mishap = sandbox_recover(shift->scratch);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(shift->scratch);

	if (mishap.error != NULL)
		record_failure(shift, claim, mishap);
	else if (sequel == SEQUEL_NEXT_RUN)
	{
		slot_move_on(true);
		*claim = next;
		return true;
	}
	else if (sequel != SEQUEL_NONE && continue_run(shift, claim, sequel == SEQUEL_POLL_HELD))
		return true;
	slot_move_on(false);
	return false;
}
