/*
 * control.c
 *		Calls of the control functions, which act on the latest committed state.
 *
 * These are the public functions that lock a backfill or a pipeline and then change it. The
 * caller's snapshot is older than that lock, and workers commit in between. At REPEATABLE READ,
 * cancelling a busy backfill would therefore always fail to serialize. So the call runs at READ
 * COMMITTED, and the caller gets its snapshot back.
 *
 * PostgreSQL has no call for that: SPI_execute_snapshot does not reach into PL/pgSQL. This file
 * alone writes the snapshot manager's state, and only in a transaction that keeps one snapshot.
 *
 * The transaction's first snapshot stays registered all the while, which protects the rows that it
 * sees. What READ COMMITTED changes is the snapshot that GetTransactionSnapshot() hands out: from
 * then on a static one, whose arrays have room for any snapshot. We put the first one's contents
 * there.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "api/control.h"
#include "api/delegate.h"

typedef struct Isolation
{
	int level;
	SnapshotData first;
	Snapshot current;
} Isolation;

static TransactionId *
copy_ids(const TransactionId *ids, Size count)
{
	TransactionId *copy = palloc(count * sizeof(TransactionId));

	if (count > 0)
		memcpy(copy, ids, count * sizeof(TransactionId));
	return copy;
}

static Isolation *
isolation_suspend(void)
{
	Isolation *isolation = palloc(sizeof(Isolation));

	isolation->level = XactIsoLevel;
	isolation->first = *GetTransactionSnapshot();

	/* A copy of a snapshot that has overflowed may leave its subtransactions out. */
	if (isolation->first.subxip == NULL)
		isolation->first.subxcnt = 0;
	isolation->first.xip = copy_ids(isolation->first.xip, isolation->first.xcnt);
	isolation->first.subxip = copy_ids(isolation->first.subxip, isolation->first.subxcnt);

	XactIsoLevel = XACT_READ_COMMITTED;
	PG_TRY();
	{
		isolation->current = GetTransactionSnapshot();
	}
	PG_CATCH();
	{
		XactIsoLevel = isolation->level;
		PG_RE_THROW();
	}
	PG_END_TRY();
	return isolation;
}

static void
isolation_resume(const Isolation *isolation)
{
	Snapshot current = isolation->current;
	const SnapshotData *first = &isolation->first;

	current->xmin = first->xmin;
	current->xmax = first->xmax;
	current->xcnt = first->xcnt;
	current->subxcnt = first->subxcnt;
	current->suboverflowed = first->suboverflowed;
	current->takenDuringRecovery = first->takenDuringRecovery;
	memcpy(current->xip, first->xip, first->xcnt * sizeof(TransactionId));
	memcpy(current->subxip, first->subxip, first->subxcnt * sizeof(TransactionId));

	/* Or the next transaction might take these contents for up to date. */
	current->snapXactCompletionCount = 0;
	XactIsoLevel = isolation->level;
}

Datum
control_call(FunctionCallInfo fcinfo)
{
	return control_at_read_committed(delegate_scalar, fcinfo);
}

Datum
control_at_read_committed(PGFunction function, FunctionCallInfo fcinfo)
{
	const Isolation *isolation;
	volatile Datum result = 0;

	if (!IsolationUsesXactSnapshot())
		return function(fcinfo);

	isolation = isolation_suspend();
	PG_TRY();
	{
		result = function(fcinfo);
	}
	PG_FINALLY();
	{
		isolation_resume(isolation);
	}
	PG_END_TRY();
	return result;
}
