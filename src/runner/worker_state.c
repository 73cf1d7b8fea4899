/*
 * worker_state.c
 *		A worker's state from its start to its exit, and the transactions of bookkeeping in it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "runner/process.h"
#include "runner/slots.h"
#include "runner/worker_state.h"
#include "store/store.h"

#define FLUSH_EVERY (100 * MILLISECOND)

void
worker_exit(TimestampTz not_before)
{
	slot_leave(not_before);
	proc_exit(0);
}

void
worker_begin(WorkerState *worker)
{
	Queue *queue = &worker->queue;

	store_begin();
	if (queue_enter(queue, false) != LOCK_TAKEN)
		worker_exit(0);
	if (queue->is_current)
		return;

	queue_reload(queue);
	worker->knows_targets = false;
	if (queue->definition == NULL)
		worker_exit(0);
}

/*
 * Citus commits on its nodes as soon as the commit here has returned. Were this one then lost in a
 * crash, the nodes that had not yet been told would roll back their part.
 */
static bool
may_commit_on_other_nodes(void)
{
	return OidIsValid(get_relname_relid("pg_dist_transaction", PG_CATALOG_NAMESPACE));
}

/*
 * Data and status are lost together, so a commit need not wait for the disk. Flushing now and then
 * bounds what a crash undoes, and keeps workers from running ahead of a synchronous standby. A
 * worker's first claim is flushed, and after a lost worker every claim, so that a statement that
 * crashes the server is found to have been running.
 */
static bool
is_flush_due(const WorkerState *worker, const Claim *claim, TimestampTz now)
{
	if (worker->flushed_at == 0)
		return claim != NULL;
	return now - worker->flushed_at >= FLUSH_EVERY ||
		   (claim != NULL && now < worker->queue.definition->careful_until);
}

void
worker_commit(WorkerState *worker, const Claim *claim)
{
	TimestampTz now = GetCurrentTimestamp();
	bool flush = is_flush_due(worker, claim, now) || may_commit_on_other_nodes();

	/* Under the lock, so that the scheduler knows of any claim that can be revoked. */
	slot_set_claim(claim ? claim->run_id : 0, claim ? claim->token : 0);
	queue_leave(&worker->queue);
	store_commit(flush);
	if (flush)
		worker->flushed_at = GetCurrentTimestamp();
	MemoryContextSwitchTo(worker->scratch);
}

static Reservation
reserve(int64 run_id, const Slice *slice, void *argument)
{
	WorkerState *worker = argument;
	int64 obstacle = slot_reserve(slice->start, slice->end);

	if (obstacle == worker->queue.cursor.backfill_id)
		return RESERVED_BY_SIBLING;
	if (obstacle != 0)
		worker->obstacle = obstacle;
	return obstacle == 0 ? RESERVED : RESERVATION_REFUSED;
}

ClaimOutcome
worker_claim(WorkerState *worker, bool only_directly, Claim *claim)
{
	return queue_claim(&worker->queue, reserve, worker, only_directly, claim);
}

bool
worker_may_start(const WorkerState *worker)
{
	const Definition *definition = worker->queue.definition;
	HeapTuple owner;
	bool may_log_in;

	if (!definition->may_start || definition->owner != GetAuthenticatedUserId())
		return false;
	owner = SearchSysCache1(AUTHOID, ObjectIdGetDatum(definition->owner));
	if (!HeapTupleIsValid(owner))
		return false;
	may_log_in = ((Form_pg_authid) GETSTRUCT(owner))->rolcanlogin;
	ReleaseSysCache(owner);
	return may_log_in;
}

Script *
worker_script(const WorkerState *worker, Asset *asset)
{
	MemoryContext context;
	MemoryContext caller;

	if (asset->script != NULL)
		return asset->script;

	/* Kept only if it parses, or SQL that does not would leak in every run. */
	context = AllocSetContextCreate(worker->scratch, "backfill asset", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(context);
	asset->script = script_parse(&asset->source);
	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(context, worker->queue.definition->context);
	return asset->script;
}
