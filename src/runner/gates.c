/*
 * gates.c
 *		The conditions under which a backfill starts no run: hold_while and max_replica_lag.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/timestamp.h"

#include "runner/gates.h"
#include "runner/process.h"
#include "runner/sandbox.h"

/* For a hold_while query of a backfill that has no timeout. */
#define DEFAULT_TIMEOUT (60 * SECOND)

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

/* replay_lag changes only when a standby replies, so the time in which it has not moved counts too.
 */
static int64
replica_lag(void)
{
	static XLogRecPtr last_replayed = InvalidXLogRecPtr;
	static TimestampTz moved_at = 0;
	Arrears arrears = find_arrears();
	TimestampTz now = GetCurrentTimestamp();

	if (arrears.replayed != last_replayed || XLogRecPtrIsInvalid(arrears.replayed))
		moved_at = now;
	last_replayed = arrears.replayed;
	return Max(arrears.reported_lag, now - moved_at);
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
		if (condition_holds("hold_while", definition->hold_while, definition->params, NULL))
			reason = "hold_while to return false";
		sandbox_seal();
		AbortCurrentTransaction();
		sandbox_tidy();
	}
	PG_CATCH();
	{
		Mishap mishap = sandbox_recover(caller);

		reason = psprintf("hold_while, which fails: %s", mishap.error->message);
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
