/*
 * lock.c
 *		The lock on a backfill, and who waits for whom.
 *
 * It is an object lock on the backfill table's OID and the backfill's id, so users' SQL can neither
 * take nor release it. Whoever takes it first takes the extension's own lock, as DROP EXTENSION
 * does, and so cannot deadlock with that over the tables.
 */
#include "postgres.h"

#include "catalog/pg_extension_d.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/fmgrprotos.h"
#include "utils/inval.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "queue/lock.h"
#include "store/store.h"
#include "subtransaction.h"

#define LONGEST_WAIT_MS 100
#define POLL_US 5000
#define MAX_POLLS 40

static LOCKTAG
backfill_tag(Installation installation, int64 backfill_id)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, installation.backfill_table, (uint32) backfill_id,
					   (uint16) (backfill_id >> 32));
	return tag;
}

Installation
lock_installation(void)
{
	for (;;)
	{
		Oid extension = get_extension_oid("backfill", true);

		if (!OidIsValid(extension))
			return (Installation){InvalidOid, InvalidOid};
		LockDatabaseObject(ExtensionRelationId, extension, 0, AccessShareLock);
		if (extension == get_extension_oid("backfill", true))
			return (Installation){extension, store_relation("backfill")};
	}
}

void
lock_backfill(int64 backfill_id)
{
	LOCKTAG tag = backfill_tag(lock_installation(), backfill_id);

	(void) LockAcquire(&tag, ExclusiveLock, false, false);
}

static bool
acquire_shared(Installation installation, int64 backfill_id, bool dont_wait)
{
	LOCKTAG backfill = backfill_tag(installation, backfill_id);
	LOCKTAG extension;

	SET_LOCKTAG_OBJECT(extension, MyDatabaseId, ExtensionRelationId, installation.extension, 0);
	if (LockAcquire(&extension, AccessShareLock, false, dont_wait) == LOCKACQUIRE_NOT_AVAIL)
		return false;

	/* A run may have controlled its own backfill, and must not then stand behind the waiters. */
	if (compat_holds_lock(&backfill, ExclusiveLock) ||
		LockAcquire(&backfill, ShareLock, false, dont_wait) != LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&extension, AccessShareLock, false);
	return false;
}

typedef struct LockRequest
{
	Installation installation;
	int64 backfill_id;
} LockRequest;

static void
acquire_with_timeout(void *arg)
{
	const LockRequest *request = arg;
	int configured = LockTimeout;

	LockTimeout = Max(Min(LONGEST_WAIT_MS, DeadlockTimeout / 4), 1);
	PG_TRY();
	{
		(void) acquire_shared(request->installation, request->backfill_id, false);

		/* The timer may have fired just as the lock was granted. That error must be raised here. */
		CHECK_FOR_INTERRUPTS();
	}
	PG_FINALLY();
	{
		LockTimeout = configured;
	}
	PG_END_TRY();
}

/* The server's only bounded wait ends in an error, hence the subtransaction. */
static bool
wait_briefly(Installation installation, int64 backfill_id)
{
	LockRequest request = {installation, backfill_id};
	ErrorData *error = subtransaction_try(acquire_with_timeout, &request, SUBTRANSACTION_KEEP);

	if (error == NULL)
		return true;
	if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		ReThrowError(error);
	FreeErrorData(error);
	return false;
}

/*
 * A user's transaction may pause a backfill and then touch a run's rows, and must not become a
 * deadlock's victim for it. A connection looks for a deadlock once, deadlock_timeout after it began
 * to wait. So a worker joins the lock's queue only while nobody is waiting for it, and leaves well
 * within that time. If somebody is, it only polls, and not for long.
 */
LockOutcome
lock_backfill_shared(Installation installation, int64 backfill_id, bool may_give_way)
{
	int polls = 0;

	while (!acquire_shared(installation, backfill_id, true))
	{
		CHECK_FOR_INTERRUPTS();
		if (may_give_way && lock_blocking_since(MyProcPid, NIL) != 0)
		{
			if (++polls > MAX_POLLS)
				return LOCK_GAVE_WAY;
			pg_usleep(POLL_US);
		}
		else if (wait_briefly(installation, backfill_id))
			break;
	}

	AcceptInvalidationMessages();
	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(installation.backfill_table)))
		return LOCK_GONE;
	return LOCK_TAKEN;
}

bool
lock_backfill_try_shared(Installation installation, int64 backfill_id)
{
	return acquire_shared(installation, backfill_id, true);
}

int
lock_controller(int64 backfill_id)
{
	LOCKTAG tag = backfill_tag(lock_installation(), backfill_id);
	LockData *locks;

	/* Listing every lock in the server is costly, and nearly always needless. */
	if (LockAcquire(&tag, ShareLock, false, true) != LOCKACQUIRE_NOT_AVAIL)
	{
		LockRelease(&tag, ShareLock, false);
		return 0;
	}
	locks = GetLockStatusData();
	for (int i = 0; i < locks->nelements; i++)
	{
		const LockInstanceData *lock = &locks->locks[i];

		if (memcmp(&lock->locktag, &tag, sizeof(tag)) == 0 &&
			(lock->holdMask & LOCKBIT_ON(ExclusiveLock)))
			return lock->leaderPid;
	}
	return 0;
}

bool
lock_is_blocked_by(int waiter, int pid)
{
	ArrayType *blockers =
		DatumGetArrayTypeP(DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(waiter)));
	const int32 *pids = (const int32 *) ARR_DATA_PTR(blockers);
	int count = ArrayGetNItems(ARR_NDIM(blockers), ARR_DIMS(blockers));

	for (int i = 0; i < count; i++)
	{
		if (pids[i] == pid)
			return true;
	}
	return false;
}

TimestampTz
lock_blocking_since(int pid, const List *ignored)
{
	LockData *locks = GetLockStatusData();
	TimestampTz since = 0;

	for (int i = 0; i < locks->nelements; i++)
	{
		const LockInstanceData *lock = &locks->locks[i];

		if (lock->waitLockMode != NoLock && lock->waitStart != 0 &&
			(since == 0 || lock->waitStart < since) && !list_member_int(ignored, lock->leaderPid) &&
			lock_is_blocked_by(lock->leaderPid, pid))
			since = lock->waitStart;
	}
	pfree(locks->locks);
	pfree(locks);
	return since;
}
