/*
 * worker.c
 *		The process that executes one backfill's runs, connected as its owner.
 *
 * It claims runs for itself, and exits as soon as there is none that it could start. An error in
 * users' SQL is recorded; any other ends the worker, and the scheduler takes its claim back.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "runner/attempt.h"
#include "runner/gates.h"
#include "runner/process.h"
#include "runner/sandbox.h"
#include "runner/service.h"
#include "store/store.h"

PGDLLEXPORT void backfill_worker_main(Datum argument);

/* How often a worker that rests or is held looks again. */
#define OVERLAP_NAP (20 * MILLISECOND)
#define IDLE_NAP (200 * MILLISECOND)

/* How long a held worker stays beside another, and how long its place then stays empty. */
#define HELD_PATIENCE SECOND

/* Why the worker starts no run, and since when. */
typedef struct Hold
{
	char reason[MAX_REASON_BYTES];
	TimestampTz since;
} Hold;

/* SQL that does not parse names no table; its runs will report the error. */
static List *
add_targets(WorkerState *worker, Asset *asset, List *known)
{
	List *volatile targets = known;

	PG_TRY();
	{
		List *names;
		ListCell *cell;

		sandbox_configure(asset->settings);
		store_begin();
		PushActiveSnapshot(GetTransactionSnapshot());
		names = script_targets(worker_script(worker, asset));
		MemoryContextSwitchTo(worker->scratch);
		foreach (cell, names)
			targets = list_append_unique(targets, makeString(pstrdup(lfirst(cell))));
		PopActiveSnapshot();
		store_commit(false);
	}
	PG_CATCH();
	{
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
	slot_set_targets(targets);
	slot_set_suspect(worker->queue.definition->suspected_of_crash);
	worker->knows_targets = true;
}

/* Look at the backfill again, and exit if it is to start nothing. */
static void
refresh(WorkerState *worker)
{
	bool may_start;

	worker_begin(worker);
	may_start = worker_may_start(worker);
	worker_commit(worker, NULL);
	if (!may_start)
		worker_exit(0);
}

static void
nap_until(TimestampTz end)
{
	TimestampTz now;

	pgstat_report_activity(STATE_IDLE, NULL);
	pgstat_report_stat(false);

	/* The watchdog's timer cuts every nap short. */
	while ((now = GetCurrentTimestamp()) < end)
		process_nap(end - now);
}

/* The backfill's "sleep", which may be altered meanwhile. */
static void
rest(WorkerState *worker)
{
	TimestampTz start = GetCurrentTimestamp();
	TimestampTz now = start;
	TimestampTz end;

	/* That may have been the last run. */
	if (worker->queue.definition->sleep >= IDLE_NAP / 4)
		service_nudge();

	while (now < (end = start + worker->queue.definition->sleep))
	{
		if (end - now > IDLE_NAP && slot_should_leave(worker->queue.definition->width, true))
			worker_exit(end);
		nap_until(Min(end, now + IDLE_NAP));
		if (end - now > IDLE_NAP)
			refresh(worker);
		now = GetCurrentTimestamp();
	}
}

static void
set_hold(Hold *hold, const char *reason)
{
	if (strncmp(hold->reason, reason, MAX_REASON_BYTES - 1) == 0)
		return;
	if (hold->reason[0] == '\0')
		hold->since = GetCurrentTimestamp();
	strlcpy(hold->reason, reason, MAX_REASON_BYTES);
	slot_set_held(reason);
	service_nudge();
}

/* One worker stays to see a hold end, unless its slot is needed. */
static void
wait_out(WorkerState *worker, Hold *hold, const char *reason, int64 nap)
{
	TimestampTz now;

	set_hold(hold, reason);
	nap_until(GetCurrentTimestamp() + nap);
	now = GetCurrentTimestamp();
	if (now - hold->since >= IDLE_NAP &&
		(slot_should_leave(worker->queue.definition->width, true) ||
		 (now - hold->since >= HELD_PATIENCE && slot_has_held_sibling())))
		worker_exit(now + HELD_PATIENCE);
}

/* One transaction's try. If the definition has changed, its targets and gates come first. */
static ClaimOutcome
try_claim(WorkerState *worker, Claim *claim)
{
	ClaimOutcome outcome = CLAIM_AGAIN;

	worker_begin(worker);
	if (!worker_may_start(worker) || slot_should_leave(worker->queue.definition->width, false))
		outcome = CLAIM_NOTHING;
	else if (worker->queue.is_current)
		outcome = worker_claim(worker, false, claim);
	worker_commit(worker, outcome == CLAIM_MADE ? claim : NULL);
	slot_move_on(outcome == CLAIM_MADE);
	return outcome;
}

static const char *
describe_obstacle(int64 obstacle)
{
	if (obstacle == OBSTACLE_SUSPECT)
		return "its turn: runs that were in flight at repeated crashes go one at a time";
	return psprintf("an overlapping run of backfill %lld", (long long) obstacle);
}

/* Returns with a claim, or exits. */
static void
get_claim(WorkerState *worker, Claim *claim)
{
	ClaimOutcome outcome = CLAIM_AGAIN;
	Hold hold = {0};

	while (outcome != CLAIM_MADE)
	{
		const char *gate;

		MemoryContextReset(worker->scratch);
		process_check_signals();
		if (!worker->knows_targets)
			learn_targets(worker);

		gate = gates_check(worker->queue.definition);
		if (gate != NULL)
		{
			wait_out(worker, &hold, gate, IDLE_NAP);
			refresh(worker);
			continue;
		}

		outcome = try_claim(worker, claim);
		slot_note_working();
		if (outcome == CLAIM_OVERLAPS)
			wait_out(worker, &hold, describe_obstacle(worker->obstacle), OVERLAP_NAP);
		else
			set_hold(&hold, "");
		if (outcome == CLAIM_NOTHING)
			worker_exit(0);
	}
}

static void
start(WorkerState *worker, Datum argument)
{
	WorkerView self;
	Oid database;

	process_accept_signals();
	if (!slot_attach(argument, &database, &self))
		proc_exit(0);
	BackgroundWorkerInitializeConnectionByOid(database, self.owner, 0);
	MemoryContextSwitchTo(worker->scratch);
	sandbox_start(psprintf("backfill %lld", (long long) self.backfill_id));

	store_begin();
	worker->queue.cursor.backfill_id = self.backfill_id;
	worker->queue.installation = lock_installation();
	if (!OidIsValid(worker->queue.installation.extension))
		worker_exit(0);
	slot_set_extension(worker->queue.installation.extension);
	store_commit(false);
	refresh(worker);
}

void
backfill_worker_main(Datum argument)
{
	WorkerState worker = {.scratch = AllocSetContextCreate(TopMemoryContext, "backfill attempt",
														   ALLOCSET_DEFAULT_SIZES)};
	Claim claim;

	start(&worker, argument);
	for (;;)
	{
		bool has_executed = false;

		get_claim(&worker, &claim);
		do
		{
			has_executed |= !claim.is_poll;
			MemoryContextReset(worker.scratch);
			process_check_signals();
			pgstat_report_stat(false);
		} while (attempt_make(&worker, &claim));

		/* "sleep" may have been set during the run. */
		if (!worker.queue.is_current)
			refresh(&worker);
		if (has_executed && worker.queue.definition->sleep > 0)
			rest(&worker);
	}
}
