/*
 * scheduler.c
 *		The process that looks after one database's backfills, for as long as there are any.
 *
 * Each pass compares the tables with the workers that exist, and mends the difference. A wake-up
 * only brings the next pass forward, so none can be missed for long. Every change has a transaction
 * to itself and waits only briefly for locks: a backfill that some user has locked holds up no
 * other.
 *
 * Most passes read only the backfills that can move by themselves. Those that only wait are read
 * when a commit may have changed them, and otherwise so rarely that it costs next to nothing.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "queue/lock.h"
#include "runner/budget.h"
#include "runner/dispatch.h"
#include "runner/process.h"
#include "runner/service.h"
#include "settings.h"
#include "store/store.h"
#include "store/version.h"

PGDLLEXPORT void backfill_scheduler_main(Datum database);

#define LONGEST_NAP (500 * MILLISECOND)
#define SHORT_NAP (50 * MILLISECOND)
#define COMPACT_EVERY SECOND
#define REMOVE_EXPIRED_EVERY (10 * SECOND)
#define LOG_ERRORS_EVERY (60 * SECOND)

/* With the delays between them, so many take ten seconds. */
#define MAX_FAILED_STARTS 8

/* Passes that read every backfill without cause take one part in so many of a core. */
#define FULL_PASS_SHARE 300

/* So does looking at the parked runs of a backfill whose workers wake most of them anyway. */
#define WAKE_SHARE 50

/* However often it is woken, it rests this many times as long as it worked, up to a limit. */
#define REST_FACTOR 3
#define LONGEST_REST (200 * MILLISECOND)

/* How long an idle scheduler stays, if no one else is there to start those that found no slot. */
#define LONGEST_WATCH (10 * SECOND)

typedef struct Pass
{
	MemoryContext context;
	List *workers; /* of WorkerView */
	List *entries; /* of BackfillEntry */
	bool is_full;  /* it reads every backfill */
	TimestampTz started_at;
	TimestampTz next_at;
	TimestampTz idle_until; /* there is no run to start before then */
	bool has_more_expired;  /* it has left saved rows for the next pass to remove */
} Pass;

typedef void (*Step)(Pass *pass, BackfillEntry *entry);

static Oid installation = InvalidOid;
static TimestampTz full_pass_at = 0;

static void
log_sparingly(const ErrorData *error)
{
	static TimestampTz logged_at = 0;
	TimestampTz now = GetCurrentTimestamp();

	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE || now - logged_at < LOG_ERRORS_EVERY)
		return;
	logged_at = now;
	ereport(LOG, errcode(error->sqlerrcode),
			errmsg("backfill's scheduler will try again after an error: %s", error->message),
			error->context ? errdetail_internal("%s", error->context) : 0);
}

/* Returns whether the step committed. A later pass repeats one that did not. */
static bool
take_step(Step step, Pass *pass, BackfillEntry *entry, bool flush)
{
	volatile bool committed = false;

	PG_TRY();
	{
		store_begin();
		MemoryContextSwitchTo(pass->context);
		if (entry == NULL || lock_installation().extension == installation)
			step(pass, entry);
		store_commit(flush);
		committed = true;
	}
	PG_CATCH();
	{
		log_sparingly(process_recover(pass->context));
	}
	PG_END_TRY();
	MemoryContextSwitchTo(pass->context);
	return committed;
}

static void
come_back_at(Pass *pass, TimestampTz time)
{
	pass->next_at = Min(pass->next_at, time);
}

static List *
pids_of(const List *workers)
{
	List *pids = NIL;
	ListCell *cell;

	foreach (cell, workers)
		pids = lappend_int(pids, ((const WorkerView *) lfirst(cell))->pid);
	return pids;
}

/*
 * A run cannot commit before its backfill's controller does, so it has nothing to gain by making
 * that wait. Workers do not otherwise yield to each other, or two could keep on doing so.
 */
static bool
must_yield(Pass *pass, const BackfillEntry *entry, int pid)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 patience = entry->item.yield_after;
	TimestampTz blocking_since;

	if (entry->controller != 0)
	{
		come_back_at(pass, now + SHORT_NAP);
		if (lock_is_blocked_by(entry->controller, pid))
			return true;
	}
	if (patience == 0)
		return false;
	come_back_at(pass, now + Max(patience / 4, SHORT_NAP));
	blocking_since = lock_blocking_since(pid, pids_of(pass->workers));
	return blocking_since != 0 && now - blocking_since >= patience;
}

static void
supervise(Pass *pass, const WorkerView *worker)
{
	const BackfillEntry *entry = dispatch_find(worker->backfill_id);

	/* The watcher gives no query long, and sees for itself what has changed. */
	if (worker->backfill_id == 0)
		return;

	/* A worker without a claim may be in a hold_while query that no longer applies. */
	if (worker->run_id == 0 ? entry == NULL || entry->has_changed
							: pending_claim_is_void(worker->run_id, worker->token))
		slots_interrupt(worker, INTERRUPTION_REVOKED);
	else if (entry != NULL && must_yield(pass, entry, worker->pid) && worker->run_id != 0)
		slots_interrupt(worker, INTERRUPTION_YIELD);
}

/* Workers are surveyed before the tables are read, so a claim is never newer than what is seen. */
static void
take_stock(Pass *pass, BackfillEntry *unused)
{
	static bool has_reported_mismatch = false;
	Oid current = lock_installation().extension;
	ListCell *cell;

	/* A schema that this library does not fit is left alone, as if it were not there. */
	if (OidIsValid(current) && !version_schema_fits())
	{
		if (!has_reported_mismatch)
			version_report_mismatch(LOG);
		has_reported_mismatch = true;
		current = InvalidOid;
	}
	if (current != installation || !OidIsValid(current))
	{
		dispatch_reset();
		pass->is_full = true;
		full_pass_at = 0;
	}
	installation = current;

	pass->workers = slots_survey(false);
	if (OidIsValid(installation))
		pass->entries = dispatch_read(pass->is_full, pass->workers);
	foreach (cell, pass->workers)
	{
		const WorkerView *worker = lfirst(cell);

		/* An extension that was dropped and created again uses the same ids. */
		if (OidIsValid(installation) && worker->extension == installation)
			supervise(pass, worker);
		else if (worker->backfill_id != 0)
			slots_interrupt(worker, INTERRUPTION_REVOKED);
	}
}

static void
recover(Pass *pass, BackfillEntry *entry)
{
	pending_recover(entry->backfill_id, service_known_since(), entry->worker_lost_at);
}

static void
unwatch(Pass *pass, BackfillEntry *entry)
{
	pending_unwatch(entry->backfill_id);
}

static void
conclude(Pass *pass, BackfillEntry *entry)
{
	pending_conclude(entry->backfill_id);
}

static void
abandon(Pass *pass, BackfillEntry *entry)
{
	if (entry->item.owner_problem != NULL)
		pending_abandon(entry->backfill_id, "28000", entry->item.owner_problem);
	else
		pending_abandon(
			entry->backfill_id, "BF020",
			"its workers keep exiting before they start a run; the server log says why");
	entry->failed_starts = 0;
}

static void
wake_waiters(Pass *pass, BackfillEntry *entry)
{
	int64 start = budget_cpu_time();
	bool has_woken = pending_wake_waiters(entry->backfill_id);

	entry->wake_at = pass->started_at + WAKE_SHARE * budget_cost(start, &entry->wake_cost);
	if (!has_woken)
		return;
	entry->must_read = true;
	come_back_at(pass, 0);
}

static void
compact(Pass *pass, BackfillEntry *entry)
{
	entry->compacted_at = GetCurrentTimestamp();
	pending_compact(entry->backfill_id);
}

static void
note_wait(Pass *pass, BackfillEntry *entry)
{
	entry->must_read = true;
	pending_note_wait(entry->backfill_id, reason_code(&entry->waiting_on), entry->waiting_on.words,
					  dispatch_is_held(entry));
}

static void
compact_coverage(Pass *pass, BackfillEntry *unused)
{
	if (OidIsValid(installation) && lock_installation().extension == installation)
		pending_compact_coverage();
}

static void
remove_expired(Pass *pass, BackfillEntry *unused)
{
	if (OidIsValid(installation) && lock_installation().extension == installation)
		pass->has_more_expired = pending_remove_expired();
}

/* Now and then, and before it exits. Returns whether that is done with. */
static bool
see_to_expiry(Pass *pass, bool is_idle)
{
	static TimestampTz due_at = 0;

	/* A scheduler that has just started has more urgent things to plan. */
	if (due_at == 0)
		due_at = pass->started_at + SECOND;
	if (!is_idle && pass->started_at < due_at)
		return true;
	if (take_step(remove_expired, pass, NULL, false) && pass->has_more_expired)
	{
		due_at = pass->started_at;
		come_back_at(pass, 0);
		return false;
	}
	due_at = pass->started_at + REMOVE_EXPIRED_EVERY;
	return true;
}

/* Take a step that leaves what was read of a backfill out of date, if there is one to take. */
static bool
change_course(Pass *pass, BackfillEntry *entry)
{
	const PendingBackfill *item = &entry->item;
	bool is_stuck = item->owner_problem != NULL || entry->failed_starts >= MAX_FAILED_STARTS;
	bool done;

	if (item->restarted || entry->may_have_lost_claims)
	{
		done = take_step(recover, pass, entry, false);
		entry->may_have_lost_claims = !done;
	}
	else if (item->is_over)
	{
		done = take_step(conclude, pass, entry, true);

		/* A later tick of its pipeline may be waiting for it (depends_on_past). */
		if (done)
			full_pass_at = 0;
	}
	else if (entry->may_have_lost_watcher || (item->needs_watcher && item->owner_problem != NULL))
	{
		done = take_step(unwatch, pass, entry, false);
		entry->may_have_lost_watcher = !done;
	}
	else if (is_stuck && entry->workers == 0 && item->workers_wanted > 0)
		done = take_step(abandon, pass, entry, true);
	else
		return false;
	entry->must_read = true;
	come_back_at(pass, done ? 0 : GetCurrentTimestamp() + SHORT_NAP);
	return true;
}

static void
look_after(Pass *pass, BackfillEntry *entry)
{
	const PendingBackfill *item = &entry->item;
	TimestampTz now = GetCurrentTimestamp();

	if (change_course(pass, entry))
		return;
	if (item->next_due != 0 && entry->workers > 0 && now < entry->wake_at)
		come_back_at(pass, entry->wake_at);
	else if (item->next_due != 0 && entry->was_read)
		take_step(wake_waiters, pass, entry, false);
	if (item->next_due > item->read_at)
		come_back_at(pass, item->next_due);

	/* The rest can wait for a controller's transaction to end. */
	if (entry->controller != 0)
		return;
	if (item->has_moved && now - entry->compacted_at >= COMPACT_EVERY)
		take_step(compact, pass, entry, false);
	if (strcmp(entry->waiting_on.words, item->waiting_on ? item->waiting_on : "") != 0 ||
		dispatch_is_held(entry) != item->is_held)
		take_step(note_wait, pass, entry, false);
}

/* Returns whether the database was found to have no work, no workers and no expired rows. */
static bool
make_pass(Pass *pass)
{
	static TimestampTz compacted_at = 0;
	static int64 last_full_cost = 0;
	int64 start = budget_cpu_time();
	bool is_idle;
	ListCell *cell;

	if (service_start_wanted())
		come_back_at(pass, pass->started_at + SHORT_NAP);
	if (!take_step(take_stock, pass, NULL, false))
		return false;
	if (pass->is_full)
		full_pass_at = DT_NOEND;

	is_idle = pass->entries == NIL && pass->workers == NIL;
	dispatch_count_workers(pass->entries, slots_survey(true));
	come_back_at(pass, dispatch_start_workers(pass->entries));
	foreach (cell, pass->entries)
		look_after(pass, lfirst(cell));
	if (pass->is_full)
		full_pass_at = Min(full_pass_at, pass->started_at +
											 FULL_PASS_SHARE * budget_cost(start, &last_full_cost));
	pass->idle_until = dispatch_idle_until(pass->entries);

	if (is_idle || (compacted_at != 0 && pass->started_at - compacted_at >= COMPACT_EVERY))
		take_step(compact_coverage, pass, NULL, false);
	if (pass->started_at - compacted_at >= COMPACT_EVERY)
		compacted_at = pass->started_at;
	return see_to_expiry(pass, is_idle) && is_idle;
}

static void
rest(const Pass *pass)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz earliest = now + Min((now - pass->started_at) * REST_FACTOR, LONGEST_REST);

	pgstat_report_activity(STATE_IDLE, NULL);
	pgstat_report_stat(false);
	dispatch_nap(pass->next_at - now);

	/* A scheduler's first passes are slow only because nothing is cached yet. */
	if (now - MyStartTimestamp > SECOND)
	{
		while ((now = GetCurrentTimestamp()) < earliest)
			dispatch_nap(earliest - now);
	}
}

static void
configure(void)
{
	process_configure("backfill scheduler");
	process_override("lock_timeout", "100ms");
}

void
backfill_scheduler_main(Datum database)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "backfill pass", ALLOCSET_DEFAULT_SIZES);
	TimestampTz busy_at = GetCurrentTimestamp();
	uint64 wakeups = 0;
	int max_workers = backfill_max_workers;

	process_accept_signals();
	if (!service_take_up(DatumGetObjectId(database)))
		return;
	configure();

	for (;;)
	{
		uint64 wakeups_before = wakeups;
		TimestampTz now = GetCurrentTimestamp();
		Pass pass = {.context = context, .started_at = now, .next_at = now + LONGEST_NAP};

		wakeups = service_wakeups();
		if (wakeups != wakeups_before || max_workers != backfill_max_workers)
			full_pass_at = 0;
		max_workers = backfill_max_workers;
		pass.is_full = now >= full_pass_at;
		MemoryContextReset(context);
		MemoryContextSwitchTo(context);
		pgstat_report_activity(STATE_RUNNING, "looking after backfills");
		if (!make_pass(&pass))
			busy_at = now;
		else if (service_retire(wakeups, now - busy_at > LONGEST_WATCH))
			return;
		if (service_give_way(wakeups, pass.idle_until))
			return;
		rest(&pass);
	}
}
