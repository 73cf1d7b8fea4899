/*
 * shift.c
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

#include "catalog/catalog.h"
#include "runner/process.h"
#include "runner/shift.h"
#include "runner/slots.h"

#define FLUSH_EVERY (100 * MILLISECOND)

void
shift_end(TimestampTz not_before)
{
	slot_leave(not_before);
	proc_exit(0);
}

void
shift_enter(Shift *shift)
{
	Queue *queue = &shift->queue;

	catalog_begin();
	if (queue_enter(queue, false) != LOCK_TAKEN)
		shift_end(0);
	if (queue->is_current)
		return;

	queue_reload(queue);
	shift->knows_targets = false;
	if (queue->definition == NULL)
		shift_end(0);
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
is_flush_due(const Shift *shift, const Claim *claim, TimestampTz now)
{
	if (shift->flushed_at == 0)
		return claim != NULL;
	return now - shift->flushed_at >= FLUSH_EVERY ||
		   (claim != NULL && now < shift->queue.definition->careful_until);
}

void
shift_commit(Shift *shift, const Claim *claim)
{
	TimestampTz now = GetCurrentTimestamp();
	bool flush = is_flush_due(shift, claim, now) || may_commit_on_other_nodes();

	/* Under the lock, so that the scheduler knows of any claim that can be revoked. */
	slot_set_claim(claim ? claim->run_id : 0, claim ? claim->token : 0);
	queue_leave(&shift->queue);
	catalog_commit(flush);
	if (flush)
		shift->flushed_at = GetCurrentTimestamp();
	MemoryContextSwitchTo(shift->scratch);
}

static bool
reserve(TimestampTz start, TimestampTz end, void *argument)
{
	Shift *shift = argument;
	int64 obstacle = slot_reserve(start, end);

	if (obstacle != 0)
		shift->obstacle = obstacle;
	return obstacle == 0;
}

ClaimOutcome
shift_claim(Shift *shift, bool only_directly, Claim *claim)
{
	return queue_claim(&shift->queue, reserve, shift, only_directly, claim);
}

bool
shift_may_start(const Shift *shift)
{
	const Definition *definition = shift->queue.definition;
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
shift_script(const Shift *shift, Asset *asset)
{
	MemoryContext context;
	MemoryContext caller;

	if (asset->script != NULL)
		return asset->script;

	/* Kept only if it parses, or SQL that does not would leak in every run. */
	context = AllocSetContextCreate(shift->scratch, "backfill asset", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(context);
	asset->script = script_parse(&asset->source);
	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(context, shift->queue.definition->context);
	return asset->script;
}
