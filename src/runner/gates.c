/*
 * gates.c
 *		The conditions under which a backfill starts no run: hold_while and max_replica_lag.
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

#include "runner/gates.h"
#include "runner/process.h"
#include "runner/registry.h"
#include "runner/sandbox.h"

/* For a hold_while query of a backfill that has no timeout. */
#define DEFAULT_TIMEOUT (60 * SECOND)

#define HELD_BY_QUERY "hold_while to return false"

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
 * Workers share that clock, or each new one would start it again.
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

static const char *
describe_failure(Failure failure)
{
	/* Control has changed the backfill, and the query is about to be asked again. */
	if (failure.interruption == INTERRUPTION_REVOKED)
		return HELD_BY_QUERY;
	return psprintf("hold_while, which fails: %s", failure.interruption == INTERRUPTION_TIMEOUT
													   ? "it takes too long"
													   : failure.error->message);
}

/* A query that fails holds too: it is there to protect something. */
static const char *
ask_hold_while(const Definition *definition)
{
	MemoryContext caller = CurrentMemoryContext;
	const char *volatile reason = NULL;

	PG_TRY();
	{
		sandbox_begin(definition->settings,
					  definition->timeout > 0 ? definition->timeout : DEFAULT_TIMEOUT);

		/* Without its text, or a query on pg_stat_activity could find itself. */
		pgstat_report_activity(STATE_RUNNING, psprintf("/* backfill %lld */ hold_while",
													   (long long) definition->backfill_id));
		if (condition_holds("hold_while", definition->hold_while, definition->params, NULL))
			reason = HELD_BY_QUERY;
		sandbox_seal();
		AbortCurrentTransaction();
		sandbox_tidy();
	}
	PG_CATCH();
	{
		reason = describe_failure(sandbox_recover(caller));
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	return reason;
}

const char *
gates_check(const Definition *definition)
{
	if (definition->max_replica_lag > 0 && replica_lag() > definition->max_replica_lag)
		return "replica lag to fall below max_replica_lag";
	return definition->hold_while != NULL ? ask_hold_while(definition) : NULL;
}
