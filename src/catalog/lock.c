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
#include "utils/fmgrprotos.h"
#include "utils/inval.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "catalog/catalog.h"
#include "catalog/lock.h"

/* Well below any sensible deadlock_timeout. */
#define PATIENCE_US 100000
#define LONGEST_NAP_US 20000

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
			return (Installation){extension, catalog_relation("backfill")};
	}
}

void
lock_backfill(int64 backfill_id)
{
	LOCKTAG tag = backfill_tag(lock_installation(), backfill_id);

	(void) LockAcquire(&tag, ExclusiveLock, false, false);
}

static bool
try_shared(Installation installation, int64 backfill_id)
{
	LOCKTAG backfill = backfill_tag(installation, backfill_id);
	LOCKTAG extension;

	SET_LOCKTAG_OBJECT(extension, MyDatabaseId, ExtensionRelationId, installation.extension, 0);
	if (LockAcquire(&extension, AccessShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	if (LockAcquire(&backfill, ShareLock, false, true) != LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&extension, AccessShareLock, false);
	return false;
}

/*
 * A worker polls, and so never joins a lock queue. If it did, a user's transaction that had paused
 * the backfill and then touched the run's rows could be chosen as a deadlock's victim.
 */
LockOutcome
lock_backfill_shared(Installation installation, int64 backfill_id, bool may_give_way)
{
	long nap = 100;
	long waited = 0;

	while (!try_shared(installation, backfill_id))
	{
		CHECK_FOR_INTERRUPTS();
		if (may_give_way && waited >= PATIENCE_US)
		{
			if (lock_blocking_since(MyProcPid, NIL) != 0)
				return LOCK_GAVE_WAY;
			waited = 0;
		}
		pg_usleep(nap);
		waited += nap;
		nap = Min(nap + nap / 2, LONGEST_NAP_US);
	}

	AcceptInvalidationMessages();
	return SearchSysCacheExists1(RELOID, ObjectIdGetDatum(installation.backfill_table)) ? LOCK_TAKEN
																						: LOCK_GONE;
}

static bool
is_blocked_by(int waiter, int pid)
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
			is_blocked_by(lock->leaderPid, pid))
			since = lock->waitStart;
	}
	pfree(locks->locks);
	pfree(locks);
	return since;
}
