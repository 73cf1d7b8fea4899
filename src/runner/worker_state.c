/*
 * worker_state.c
 *		A worker's state from its start to its exit, and the transactions of bookkeeping in it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "pgstat.h"
#include "replication/syncrep.h"
#include "storage/ipc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "runner/process.h"
#include "runner/reaches.h"
#include "runner/sandbox.h"
#include "runner/slots.h"
#include "runner/worker_state.h"
#include "store/store.h"
#include "undo/undo.h"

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
	if (reaches_may_have_changed(worker))
		worker->knows_reaches = false;
	if (queue->is_current)
		return;

	queue_reload(queue);
	worker->knows_targets = worker->knows_reaches = false;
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
 * An owner who asks for synchronous replication must not see a run succeed that a failover would
 * undo. The scheduler's last commit cannot see to that, since it has the server's setting.
 */
void
worker_wait_for_standbys(WorkerState *worker, int synchronous_commit_level)
{
	if (SyncRepStandbyNames == NULL || SyncRepStandbyNames[0] == '\0')
		return;

	/* The SQL may have raised the level with SET LOCAL, which sandbox_seal has since undone. */
	if (synchronous_commit_level > Max(synchronous_commit, SYNCHRONOUS_COMMIT_LOCAL_FLUSH))
		set_config_option(
			"synchronous_commit",
			synchronous_commit_level == SYNCHRONOUS_COMMIT_REMOTE_APPLY ? "remote_apply" : "on",
			PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
	worker->must_flush = synchronous_commit > SYNCHRONOUS_COMMIT_LOCAL_FLUSH;
}

/*
 * A crash loses a run's data and its status together, so a commit need not wait for the disk.
 * Flushing now and then bounds what a crash undoes. A worker's first claim is flushed, and after a
 * lost worker every claim, so that a statement that crashes the server is found to have been
 * running.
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
	bool flush =
		worker->must_flush || is_flush_due(worker, claim, now) || may_commit_on_other_nodes();

	/* Under the lock, so that the scheduler knows of any claim that can be revoked. */
	slot_set_claim(claim ? claim->run_id : 0, claim ? claim->token : 0);
	queue_leave(&worker->queue);
	worker->must_flush = false;
	store_commit(flush);
	if (flush)
		worker->flushed_at = GetCurrentTimestamp();
	MemoryContextSwitchTo(worker->scratch);
}

static Reservation
reserve(int64 run_id, const Slice *slice, const WriteSummary *writes, void *argument)
{
	WorkerState *worker = argument;
	Obstacle obstacle;
	Reservation reservation = overlap_reserve(run_id, slice, writes, &obstacle);

	if (reservation == RESERVATION_REFUSED && worker->obstacle.run_id == 0)
		worker->obstacle = obstacle;
	return reservation;
}

void
worker_init(WorkerState *worker)
{
	*worker = (WorkerState){.queue = {.reserve = reserve,
									  .reserve_argument = worker,
									  .claimed_by_others = overlap_held_by_siblings},
							.scratch = AllocSetContextCreate(TopMemoryContext, "backfill attempt",
															 ALLOCSET_DEFAULT_SIZES)};
}

ClaimOutcome
worker_claim(WorkerState *worker, bool only_directly, Claim *claim)
{
	Assert(worker->knows_reaches && worker->reaches.missing == NULL);
	worker->reaches.was_used = true;
	worker->obstacle = (Obstacle){0};
	return queue_claim(&worker->queue, only_directly, claim);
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

/* SQL that does not parse names no table; its runs will report the error. */
static List *
add_targets(WorkerState *worker, Asset *asset, List *known)
{
	List *volatile targets = known;

	PG_TRY();
	{
		int64 undoes = worker->queue.definition->undoes;
		List *names;
		ListCell *cell;

		sandbox_configure(asset->settings);
		store_begin();
		PushActiveSnapshot(GetTransactionSnapshot());
		names = undoes != 0 ? undo_targets(undoes) : script_targets(worker_script(worker, asset));
		MemoryContextSwitchTo(worker->scratch);
		foreach (cell, names)
			targets = list_append_unique(targets, makeString(pstrdup(lfirst(cell))));
		PopActiveSnapshot();
		store_commit(false);
	}
	PG_CATCH();
	{
		/* A cancel says nothing about the SQL, which must not run as if it touched no table. */
		if (geterrcode() == ERRCODE_QUERY_CANCELED)
			PG_RE_THROW();
		(void) process_recover(worker->scratch);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(worker->scratch);
	return targets;
}

static void
learn_targets(WorkerState *worker)
{
	List *targets = NIL;
	ListCell *cell;

	foreach (cell, worker->queue.definition->assets)
	{
		if (!((Asset *) lfirst(cell))->excluded)
			targets = add_targets(worker, lfirst(cell), targets);
	}
	overlap_describe(targets, worker->queue.definition->suspected_of_crash);
}

void
worker_learn(WorkerState *worker)
{
	if (!worker->knows_targets)
		learn_targets(worker);
	if (!worker->knows_reaches || worker->reaches.missing != NULL)
		reaches_learn(worker);
	worker->knows_targets = worker->knows_reaches = true;
}

void
worker_nap_until(TimestampTz end)
{
	TimestampTz now;

	pgstat_report_activity(STATE_IDLE, NULL);
	pgstat_report_stat(false);

	/* The watchdog's timer cuts every nap short. */
	while ((now = GetCurrentTimestamp()) < end)
		process_nap(end - now);
}
