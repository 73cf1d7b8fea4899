/*
 * worker.c
 *		The process that executes one backfill's runs, connected as its owner.
 *
 * It claims runs for itself, and exits as soon as there is none that it could start. An error in
 * users' SQL is recorded; any other ends the worker, and the scheduler takes its claim back.
 */
#include "postgres.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "queue/waits.h"
#include "runner/attempt.h"
#include "runner/fairness.h"
#include "runner/gates.h"
#include "runner/gentle.h"
#include "runner/load.h"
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

/* After a slow hold_while it stays empty so many times as long as the query took. */
#define SLOW_HOLD_FACTOR 10

/* How often, and for how long, a worker looks whether another has drawn its batch. */
#define DRAWING_NAP MILLISECOND
#define DRAWING_NAPS 200

/* A gentle backfill's shorter rests are saved up, since a nap is at least a millisecond. */
#define SHORTEST_REST (5 * MILLISECOND)

/* How long a worker for which the pace has no room stays, with its plans, in case the load ends. */
#define SURPLUS_PATIENCE (10 * SECOND)

/* For a hold_while query of a backfill that has no timeout. */
#define DEFAULT_TIMEOUT (60 * SECOND)

#define KEPT_MEMORY (16 * 1024 * 1024)

/* Why the worker starts no run, and since when. */
typedef struct Hold
{
	Reason reason;
	TimestampTz since;
} Hold;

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
		if (end - now > IDLE_NAP && fairness_should_leave(worker->queue.definition->width, true))
			worker_exit(end);
		worker_nap_until(Min(end, now + IDLE_NAP));
		if (end - now > IDLE_NAP)
			refresh(worker);
		now = GetCurrentTimestamp();
	}
}

/*
 * Wait until a gentle backfill's pace lets this worker start a run. The pace is read again after
 * every nap, so a rest ends when the load does. So it does with a new version of the backfill.
 */
static void
keep_pace(WorkerState *worker, Stint *stint)
{
	int32 version = worker->queue.definition->version;
	TimestampTz start = GetCurrentTimestamp();
	TimestampTz refreshed_at = start;

	for (TimestampTz now = start; worker->queue.definition->is_gentle; now = GetCurrentTimestamp())
	{
		Pace pace = gentle_pace();
		bool is_surplus = fairness_count_seniors() >= pace.workers;
		TimestampTz end = is_surplus ? DT_NOEND : gentle_rest_end(pace, *stint);

		if (now >= end)
			break;
		if (now == start && end < now + SHORTEST_REST)
			return;

		/* That may have been the last run. */
		if (now == start && end - now >= IDLE_NAP / 4)
			service_nudge();

		if ((is_surplus && now - start >= SURPLUS_PATIENCE) ||
			fairness_should_leave(worker->queue.definition->width, end - now > IDLE_NAP))
			worker_exit(0);

		worker_nap_until(Min(end, now + IDLE_NAP / 4));
		if (now - refreshed_at >= IDLE_NAP)
		{
			refresh(worker);
			refreshed_at = now;
		}
		if (worker->queue.definition->version != version)
			*stint = (Stint){0};
	}
	*stint = (Stint){0};
}

static void
set_hold(Hold *hold, WaitKind kind, const char *words, int64 by_run)
{
	bool is_new = strcmp(hold->reason.words, words) != 0;

	if (is_new && hold->reason.kind == WAIT_NONE)
		hold->since = GetCurrentTimestamp();
	if (is_new)
		hold->reason = reason_make(kind, words);
	overlap_note_waiting(by_run != 0);
	if (is_new || by_run != 0)
		slot_set_held(&hold->reason, by_run);
	if (is_new)
		service_nudge();
}

/*
 * Take one nap of a hold. One worker of the backfill stays to see the hold end, unless its slot is
 * needed. A worker that exits is not replaced until "absence" has passed.
 */
static void
wait_out(WorkerState *worker, const Hold *hold, int64 nap, int64 absence)
{
	TimestampTz now;

	worker_nap_until(GetCurrentTimestamp() + nap);
	now = GetCurrentTimestamp();
	if (fairness_should_leave(worker->queue.definition->width, true) ||
		(now - hold->since >= HELD_PATIENCE && fairness_has_held_sibling()))
		worker_exit(now + absence);
}

/* Note that hold_while holds, and exit. Returns only if the backfill has changed meanwhile. */
static void
leave_to_watcher(WorkerState *worker, const char *reason)
{
	const Queue *queue = &worker->queue;
	int32 version = queue->definition->version;

	worker_begin(worker);
	waits_note_hold(queue->cursor.backfill_id, version, reason);
	worker_commit(worker, NULL);
	if (queue->is_current)
		worker_exit(0);
}

/*
 * Whether max_replica_lag and hold_while let a run start. If not the worker usually exits: the
 * scheduler sees the lag fall, and the watcher sees the query turn false.
 */
static bool
pass_gates(WorkerState *worker, Hold *hold)
{
	const Definition *definition = worker->queue.definition;
	TimestampTz asked_at;
	const char *reason;

	if (gate_replica_lags(definition->max_replica_lag))
		worker_exit(0);
	if (definition->hold_while == NULL)
		return true;

	asked_at = GetCurrentTimestamp();
	reason = gate_describe_hold(gate_ask(
		definition, NULL, NULL, definition->timeout > 0 ? definition->timeout : DEFAULT_TIMEOUT));
	if (reason == NULL)
		return true;
	if (gate_is_quick(asked_at))
		leave_to_watcher(worker, reason);
	else
	{
		set_hold(hold, WAIT_HOLD_WHILE, reason, 0);
		wait_out(worker, hold, IDLE_NAP,
				 Min(SLOW_HOLD_FACTOR * (GetCurrentTimestamp() - asked_at), DEFAULT_TIMEOUT));
	}
	refresh(worker);
	return false;
}

/* Whether every asset has a reach (reaches.c). If not, the worker has waited a while. */
static bool
has_reaches(WorkerState *worker, Hold *hold)
{
	if (worker->reaches.missing == NULL)
		return true;
	set_hold(hold, WAIT_LOCK,
			 psprintf("a lock on a table of asset \"%.64s\"", worker->reaches.missing->name), 0);
	wait_out(worker, hold, IDLE_NAP, HELD_PATIENCE);
	refresh(worker);
	return false;
}

/* One transaction's try. If the definition has changed, its reach and gates come first. */
static ClaimOutcome
try_claim(WorkerState *worker, Claim *claim)
{
	ClaimOutcome outcome = CLAIM_AGAIN;

	worker_begin(worker);
	load_count_worker(!worker->queue.definition->is_gentle);
	if (!worker_may_start(worker) || fairness_should_leave(worker->queue.definition->width, false))
		outcome = CLAIM_NOTHING;
	else if (worker->knows_reaches)
		outcome = worker_claim(worker, false, claim);
	worker_commit(worker, outcome == CLAIM_MADE ? claim : NULL);
	overlap_move_on(outcome == CLAIM_MADE);
	return outcome;
}

static void
hold_for_obstacle(Hold *hold, Obstacle obstacle)
{
	if (obstacle.backfill_id == 0)
		set_hold(hold, WAIT_CRASHES,
				 "its turn: runs that were in flight at repeated crashes go one at a time",
				 obstacle.run_id);
	else
		set_hold(hold, WAIT_OVERLAP,
				 psprintf("an overlapping run of backfill %lld", (long long) obstacle.backfill_id),
				 obstacle.run_id);
}

/* Returns with a claim, and the time at which the try that got it began, or exits. */
static TimestampTz
get_claim(WorkerState *worker, Claim *claim)
{
	TimestampTz tried_at = 0;
	ClaimOutcome outcome = CLAIM_AGAIN;
	Hold hold = {0};
	int drawing_naps = 0;

	while (outcome != CLAIM_MADE)
	{
		MemoryContextReset(worker->scratch);
		process_check_signals();
		worker_learn(worker);
		if (!has_reaches(worker, &hold) || !pass_gates(worker, &hold))
			continue;

		tried_at = GetCurrentTimestamp();
		outcome = try_claim(worker, claim);
		slot_note_working();
		if (outcome == CLAIM_OVERLAPS)
		{
			hold_for_obstacle(&hold, worker->obstacle);
			wait_out(worker, &hold, OVERLAP_NAP, HELD_PATIENCE);
		}
		else
			set_hold(&hold, WAIT_NONE, "", 0);
		if (outcome == CLAIM_SOON && ++drawing_naps <= DRAWING_NAPS)
			worker_nap_until(GetCurrentTimestamp() + DRAWING_NAP);
		else if (outcome == CLAIM_SOON || outcome == CLAIM_NOTHING)
			worker_exit(0);
	}

	/* A backfill with hold_while has had only one worker until its first run. */
	if (!worker->queue.has_started && worker->queue.definition->hold_while != NULL)
		service_nudge();
	return tried_at;
}

/* Each run frees its memory. If that went back to the kernel, the next would fault it in again. */
static void
keep_freed_memory(void)
{
#ifdef __GLIBC__
	mallopt(M_TRIM_THRESHOLD, KEPT_MEMORY);
	mallopt(M_MMAP_THRESHOLD, KEPT_MEMORY);
#endif
}

static void
start(WorkerState *worker, Datum argument)
{
	WorkerView self;
	Oid database;

	process_accept_signals();
	keep_freed_memory();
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
	WorkerState worker;
	Claim claim;
	Stint stint = {0};

	worker_init(&worker);
	start(&worker, argument);
	for (;;)
	{
		bool has_executed = false;
		TimestampTz began_at = get_claim(&worker, &claim);

		do
		{
			has_executed |= !claim.is_poll;
			MemoryContextReset(worker.scratch);
			process_check_signals();
			pgstat_report_stat(false);
		} while (attempt_make(&worker, &claim));

		stint.ended_at = GetCurrentTimestamp();
		stint.length += stint.ended_at - began_at;

		/* "sleep" or "gentle" may have been set during the run. */
		if (!worker.queue.is_current)
			refresh(&worker);

		/* If this worker leaves, the scheduler sees to its rest. */
		if (worker.queue.definition->is_gentle)
			slot_set_stint(stint);
		if (has_executed && worker.queue.definition->sleep > 0)
			rest(&worker);
		keep_pace(&worker, &stint);
	}
}
