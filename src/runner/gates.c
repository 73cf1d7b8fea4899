/*
 * gates.c
 *		The conditions under which a run does not start: max_replica_lag, hold_while and wait_for.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "pgstat.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/timestamp.h"

#include "clip.h"
#include "runner/gates.h"
#include "runner/registry.h"
#include "store/identity.h"

#define LOCK_PATIENCE "20ms"

/* The standbys that have WAL yet to replay, taken together. */
typedef struct Arrears
{
	XLogRecPtr replayed; /* by the one that is furthest behind; invalid if none is */
	int64 reported_lag;
} Arrears;

/* A logical subscriber's sender is connected to a database, and a backup's replays nothing. */
static bool
feeds_standby(pid_t pid, XLogRecPtr replayed)
{
	const PGPROC *process = BackendPidGetProc(pid);

	return process != NULL && !OidIsValid(process->databaseId) && !XLogRecPtrIsInvalid(replayed);
}

static Arrears
find_arrears(void)
{
	XLogRecPtr flushed = GetFlushRecPtr(NULL);
	Arrears arrears = {InvalidXLogRecPtr, 0};

	for (int i = 0; i < max_wal_senders; i++)
	{
		WalSnd *sender = &WalSndCtl->walsnds[i];
		XLogRecPtr replayed;
		TimeOffset lag;
		pid_t pid;

		SpinLockAcquire(&sender->mutex);
		pid = sender->pid;
		replayed = sender->apply;
		lag = sender->applyLag;
		SpinLockRelease(&sender->mutex);

		if (replayed >= flushed || !feeds_standby(pid, replayed))
			continue;
		if (XLogRecPtrIsInvalid(arrears.replayed) || replayed < arrears.replayed)
			arrears.replayed = replayed;
		arrears.reported_lag = Max(arrears.reported_lag, lag);
	}
	return arrears;
}

/*
 * replay_lag changes only when a standby replies, so the time in which it has not moved counts too.
 * That clock is in shared memory, or each new process would start it again.
 */
static int64
replica_lag(void)
{
	Arrears arrears = find_arrears();
	TimestampTz now = GetCurrentTimestamp();
	Registry *registry = registry_lock();
	int64 standstill;

	if (arrears.replayed != registry->replayed || XLogRecPtrIsInvalid(arrears.replayed))
		registry->replayed_since = now;
	registry->replayed = arrears.replayed;
	standstill = now - registry->replayed_since;
	registry_unlock();
	return Max(arrears.reported_lag, standstill);
}

bool
gate_replica_lags(int64 max_replica_lag)
{
	return max_replica_lag > 0 && replica_lag() > max_replica_lag;
}

/* The setting lasts until sandbox_seal. */
bool
gate_query_holds(const char *what, const char *query, Jsonb *params, const RunValues *values)
{
	settings_pin("lock_timeout", LOCK_PATIENCE);
	return condition_holds(what, query, params, values);
}

bool
gate_met_lock(Failure failure)
{
	return failure.error != NULL && failure.interruption == INTERRUPTION_NONE &&
		   failure.error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE;
}

Answer
gate_ask(const Definition *definition, const Asset *asset, const RunValues *values, int64 timeout)
{
	MemoryContext caller = CurrentMemoryContext;
	const char *what = asset != NULL ? "wait_for" : "hold_while";
	const char *query = asset != NULL ? asset->wait_for : definition->hold_while;
	volatile bool is_true = false;
	Failure failure = {0};

	Assert((asset == NULL) == (values == NULL));
	if (query == NULL)
		elog(ERROR, "backfill %lld has no %s", (long long) definition->backfill_id, what);
	PG_TRY();
	{
		sandbox_begin(asset != NULL ? asset->settings : definition->settings, timeout);

		/* Without its text, or a query on pg_stat_activity could find itself. */
		pgstat_report_activity(STATE_RUNNING, psprintf("/* backfill %lld */ %s",
													   (long long) definition->backfill_id, what));
		is_true = gate_query_holds(what, query, definition->params, values);
		sandbox_seal();
		AbortCurrentTransaction();
		sandbox_tidy();
	}
	PG_CATCH();
	{
		failure = sandbox_recover(caller);
		is_true = false;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	return (Answer){is_true, failure};
}

/* A query that fails holds too: it is there to protect something. */
const char *
gate_describe_hold(Answer answer)
{
	Failure failure = answer.failure;
	char *reason;

	if (failure.error == NULL && !answer.is_true)
		return NULL;

	if (gate_met_lock(failure))
		return "hold_while, which needs a lock that another connection holds";

	/* If it was revoked, control has changed the backfill and it is about to be asked again. */
	if (failure.error == NULL || failure.interruption == INTERRUPTION_REVOKED)
		return "hold_while to return false";
	reason = palloc(MAX_REASON_BYTES);
	clip_copy(reason,
			  psprintf("hold_while, which fails: %s", failure.interruption == INTERRUPTION_TIMEOUT
														  ? "it takes too long"
														  : failure.error->message),
			  MAX_REASON_BYTES);
	return reason;
}
