/*
 * isolation.c
 *		Reading the latest committed rows inside a transaction that keeps one snapshot.
 *
 * A caller's snapshot is older than the lock that a control function then takes, and workers commit
 * in between. At REPEATABLE READ, cancelling a busy backfill would therefore always fail to
 * serialize. So catalog queries run at READ COMMITTED, and the caller gets its snapshot back.
 *
 * The transaction's first snapshot stays registered all the while, which protects the rows that it
 * sees. What READ COMMITTED changes is the snapshot that GetTransactionSnapshot() hands out: from
 * then on a static one, whose arrays have room for any snapshot. We put the first one's contents
 * there.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "store/isolation.h"

struct Isolation
{
	int level;
	SnapshotData first;
	Snapshot current;
};

static TransactionId *
copy_ids(const TransactionId *ids, Size count)
{
	TransactionId *copy = palloc(count * sizeof(TransactionId));

	if (count > 0)
		memcpy(copy, ids, count * sizeof(TransactionId));
	return copy;
}

Isolation *
isolation_suspend(void)
{
	Isolation *isolation;

	if (!IsolationUsesXactSnapshot())
		return NULL;

	isolation = palloc(sizeof(Isolation));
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

void
isolation_resume(const Isolation *isolation)
{
	Snapshot current;
	const SnapshotData *first;

	if (isolation == NULL)
		return;

	current = isolation->current;
	first = &isolation->first;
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
