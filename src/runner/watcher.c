/*
 * watcher.c
 *		The process that asks the hold_while and wait_for queries of backfills that only wait.
 *
 * Those queries must run as their backfill's owner, so the scheduler cannot ask them. Starting a
 * worker for each would cost a hundred times what the query does, and would take turns with work
 * that can run. So a worker asks once, and if the answer is to wait it notes that and exits. One
 * watcher then asks again for all the backfills of one owner. It writes nothing until an answer
 * changes, and asks less often the more there is to ask.
 *
 * A database has one watcher at a time. If other owners are waiting for it, or its slot is needed,
 * it asks everything once and exits.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "queue/lock.h"
#include "queue/waits.h"
#include "runner/budget.h"
#include "runner/fairness.h"
#include "runner/gates.h"
#include "runner/service.h"
#include "runner/worker_state.h"
#include "settings.h"
#include "store/store.h"

PGDLLEXPORT void backfill_watcher_main(Datum argument);

/* Asking takes one part in so many of a core, and reading what to ask one in so many. */
#define ASKING_SHARE 100
#define READING_SHARE 300

#define NAP (200 * MILLISECOND)
#define LONGEST_PAUSE (30 * SECOND)

/* Names a query. Two assets whose names hash alike merely share their times. */
typedef struct TimerKey
{
	int64 backfill_id;
	int64 run_id;
	uint64 asset;
} TimerKey;

typedef struct Timer
{
	TimerKey key;
	TimestampTz due_at;
	int64 last_cost;
} Timer;

typedef struct KnownBackfill
{
	int64 backfill_id;
	Definition *definition;
} KnownBackfill;

/* What one reading of the tables found. */
typedef struct Reading
{
	MemoryContext context;
	List *waits;     /* of Wait */
	HTAB *timers;    /* of Timer */
	HTAB *backfills; /* of KnownBackfill */
} Reading;

typedef struct Watcher
{
	Oid owner;
	Installation installation;
	Reading reading;
	TimestampTz read_again_at;
	int64 last_reading_cost;
	int place; /* in the list of waits, where the last round stopped */
	MemoryContext scratch;
} Watcher;

static void
leave(int64 absence)
{
	slot_leave(GetCurrentTimestamp() + absence);
	proc_exit(0);
}

/*
 * Exit for another's sake. Starting a process is costly, so the next watcher must wait until this
 * one's processor time is a small part of the time gone by: twice the share for asking, of which
 * the second half pays for the start.
 */
static void
make_room(void)
{
	int64 debt = budget_cpu_time() * ASKING_SHARE / 2 - (GetCurrentTimestamp() - MyStartTimestamp);

	leave(Min(Max(debt, SECOND), LONGEST_PAUSE));
}

static HTAB *
create_table(const char *name, Size key_size, Size entry_size)
{
	HASHCTL layout = {.keysize = key_size, .entrysize = entry_size, .hcxt = CurrentMemoryContext};

	return hash_create(name, 16, &layout, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static Reading
create_reading(void)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "backfill waits", ALLOCSET_DEFAULT_SIZES);

	MemoryContextSwitchTo(context);
	return (Reading){
		.context = context,
		.timers = create_table("backfill timers", sizeof(TimerKey), sizeof(Timer)),
		.backfills = create_table("backfill definitions", sizeof(int64), sizeof(KnownBackfill))};
}

static void
free_reading(const Reading *reading)
{
	HASH_SEQ_STATUS scan;
	const KnownBackfill *backfill;

	hash_seq_init(&scan, reading->backfills);
	while ((backfill = hash_seq_search(&scan)) != NULL)
	{
		if (backfill->definition != NULL)
			definition_free(backfill->definition);
	}
	MemoryContextDelete(reading->context);
}

static Timer *
timer_of(const Reading *reading, const Wait *wait)
{
	const char *asset = wait->asset != NULL ? wait->asset : "";
	TimerKey key = {wait->backfill_id, wait->run_id,
					hash_bytes_extended((const unsigned char *) asset, (int) strlen(asset), 0)};
	bool found;
	Timer *timer = hash_search(reading->timers, &key, HASH_ENTER, &found);

	if (!found)
		*timer = (Timer){.key = key};
	return timer;
}

/* Take over what the last reading knew of a wait, and load its backfill if that has changed. */
static void
carry_over(const Reading *old, const Reading *new, const Wait *wait)
{
	KnownBackfill *before = hash_search(old->backfills, &wait->backfill_id, HASH_FIND, NULL);
	bool found;
	KnownBackfill *backfill = hash_search(new->backfills, &wait->backfill_id, HASH_ENTER, &found);

	*timer_of(new, wait) = *timer_of(old, wait);
	if (found)
		return;
	if (before != NULL && before->definition != NULL &&
		before->definition->version == wait->version)
	{
		backfill->definition = before->definition;
		before->definition = NULL;
	}
	else
		backfill->definition = definition_load(wait->backfill_id);
}

/* Start a transaction. An extension that was dropped and created again uses the same ids. */
static void
begin(const Watcher *watcher)
{
	store_begin();
	if (lock_installation().extension != watcher->installation.extension)
		leave(NAP);
}

static void
read_waits(Watcher *watcher)
{
	int64 start = budget_cpu_time();
	Reading new = create_reading();
	ListCell *cell;

	begin(watcher);
	MemoryContextSwitchTo(new.context);
	new.waits = waits_read(watcher->owner);
	MemoryContextSwitchTo(watcher->scratch);
	foreach (cell, new.waits)
		carry_over(&watcher->reading, &new, lfirst(cell));
	store_commit(false);

	free_reading(&watcher->reading);
	watcher->reading = new;
	watcher->read_again_at =
		GetCurrentTimestamp() +
		Min(Max(budget_cost(start, &watcher->last_reading_cost) * READING_SHARE, NAP),
			LONGEST_PAUSE);
}

/* If somebody has the backfill locked, the answer is dropped and the query is asked again. */
static bool
record_answer(const Watcher *watcher, const Wait *wait, bool holds, const char *held_by)
{
	bool is_locked;

	begin(watcher);
	is_locked = lock_backfill_try_shared(watcher->installation, wait->backfill_id);
	if (is_locked && wait->run_id != 0)
		waits_wake_poll(wait, holds);
	else if (is_locked)
		waits_note_hold(wait->backfill_id, wait->version, held_by);
	store_commit(false);
	service_wake();
	return is_locked;
}

/*
 * Returns whether the wait has changed. A wait_for that fails goes back to the workers, since the
 * failure is an attempt of its run, and so does any query that needs more time than we can give.
 */
static bool
ask(const Watcher *watcher, const Wait *wait, const Definition *definition)
{
	bool has_own_timeout = definition->timeout > 0 && definition->timeout <= WATCHER_PATIENCE;
	int64 timeout = has_own_timeout ? definition->timeout : WATCHER_PATIENCE;
	const char *held_by = NULL;
	Answer answer;

	Assert(definition->owner == watcher->owner);
	if (wait->run_id != 0)
	{
		RunValues values = {wait->slice, wait->backfill_id, wait->run_id, definition->pipeline,
							wait->asset};

		answer = gate_ask(definition, definition_asset(definition, wait->asset), &values, timeout);
		if (!answer.is_true && (answer.failure.error == NULL || gate_met_lock(answer.failure)))
			return false;
	}
	else
	{
		answer = gate_ask(definition, NULL, NULL, timeout);
		if (has_own_timeout || answer.failure.interruption != INTERRUPTION_TIMEOUT)
			held_by = gate_describe_hold(answer);
		if (held_by != NULL && strcmp(held_by, wait->held_by) == 0)
			return false;
	}
	return record_answer(watcher, wait, answer.is_true, held_by);
}

/*
 * Each query gets an equal part of the budget, so a costly one slows only itself down. Returns
 * whether it was asked and the answer is still to wait: only those count against a round's share.
 */
static bool
ask_if_due(Watcher *watcher, const Wait *wait)
{
	const Reading *reading = &watcher->reading;
	const KnownBackfill *backfill =
		hash_search(reading->backfills, &wait->backfill_id, HASH_FIND, NULL);
	const Definition *definition = backfill->definition;
	Timer *timer = timer_of(reading, wait);
	int64 start;
	int64 pause;
	bool has_changed;

	if (timer->due_at > GetCurrentTimestamp() || definition == NULL ||
		definition->version != wait->version)
		return false;

	process_check_signals();
	MemoryContextSwitchTo(watcher->scratch);
	MemoryContextReset(watcher->scratch);
	start = budget_cpu_time();
	has_changed = ask(watcher, wait, definition);
	if (has_changed)
		watcher->read_again_at = 0;
	pause = budget_cost(start, &timer->last_cost) * list_length(reading->waits) * ASKING_SHARE;
	timer->due_at = GetCurrentTimestamp() + Min(Max(pause, wait->pause), LONGEST_PAUSE);
	return !has_changed;
}

/*
 * Many queries fall due together, and asking them all at once would take a core for a while. So
 * unless it is to be "complete", a round stops when it has used up the share of one nap.
 */
static void
make_round(Watcher *watcher, bool complete)
{
	const List *waits = watcher->reading.waits;
	int64 limit = budget_cpu_time() + NAP / ASKING_SHARE;

	for (int i = 0; i < list_length(waits); i++)
	{
		const Wait *wait = list_nth(waits, watcher->place % list_length(waits));

		watcher->place = (watcher->place + 1) % list_length(waits);
		if (ask_if_due(watcher, wait) && !complete && budget_cpu_time() >= limit)
			return;
	}
}

static void
start(Watcher *watcher, Datum argument)
{
	WorkerView self;
	Oid database;

	process_accept_signals();
	if (!slot_attach(argument, &database, &self))
		proc_exit(0);
	BackgroundWorkerInitializeConnectionByOid(database, self.owner, 0);
	sandbox_start("backfill watcher");

	store_begin();
	watcher->owner = self.owner;
	watcher->installation = lock_installation();
	if (!OidIsValid(watcher->installation.extension))
		leave(NAP);
	slot_set_extension(watcher->installation.extension);
	store_commit(false);
	watcher->reading = create_reading();
}

void
backfill_watcher_main(Datum argument)
{
	Watcher watcher = {.scratch = AllocSetContextCreate(TopMemoryContext, "backfill watcher",
														ALLOCSET_DEFAULT_SIZES)};

	start(&watcher, argument);
	for (;;)
	{
		bool must_leave = fairness_watcher_should_leave();

		if (GetCurrentTimestamp() >= watcher.read_again_at)
			read_waits(&watcher);
		if (watcher.reading.waits == NIL || backfill_max_workers == 0)
			leave(NAP);

		make_round(&watcher, must_leave);
		if (must_leave)
			make_room();
		worker_nap_until(GetCurrentTimestamp() + NAP);
	}
}
