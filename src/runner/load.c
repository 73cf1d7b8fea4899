/*
 * load.c
 *		How many other connections are working, for the sake of gentle backfills.
 *
 * Schedulers that have a gentle backfill sample every process's wait event, which they read from
 * its PGPROC without a lock, as pg_stat_activity does. A transaction is caught with a probability
 * in proportion to its length, so many short ones weigh as much as one long one.
 *
 * The server's statistics would not do. They can be turned off, they are late by a second or by a
 * whole statement, and they include our own work.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "compat.h"
#include "queue/lock.h"
#include "runner/load.h"
#include "runner/process.h"
#include "runner/registry.h"

#define SAMPLE_EVERY (5 * MILLISECOND)
#define PERIOD_LENGTH (SECOND / LOAD_PERIODS)
#define ENOUGH_SAMPLES 20

/* A look at a status excuses so many samples, which covers it and the planning of the next. */
#define EXCUSED_SAMPLES 6

/* A shorter wait for a lock is part of any work. Finding out who holds it would cost too much. */
#define BRIEF_WAIT (100 * MILLISECOND)

#define WAIT_CLASS_MASK 0xFF000000

/* The last long wait of a process for a lock. */
typedef struct LockWait
{
	TimestampTz since;
	bool is_for_worker;
} LockWait;

static bool
is_blocked_by_worker(int pid)
{
	List *workers = slots_survey(false);
	ListCell *cell;

	foreach (cell, workers)
	{
		const WorkerView *worker = lfirst(cell);

		if (worker->run_id != 0 && lock_is_blocked_by(pid, worker->pid))
			return true;
	}
	return false;
}

/* Asking locks the whole lock table, so it is done once for a wait, and once in a sample. */
static bool
lock_wait_counts(int number, TimestampTz now, bool *has_asked)
{
	static LockWait *waits = NULL;
	PGPROC *process = GetPGProcByNumber(number);
	TimestampTz since = (TimestampTz) pg_atomic_read_u64(&process->waitStart);

	if (since == 0 || now - since < BRIEF_WAIT)
		return true;
	if (waits == NULL)
		waits =
			MemoryContextAllocZero(TopMemoryContext, ProcGlobal->allProcCount * sizeof(LockWait));
	if (waits[number].since != since && !*has_asked)
	{
		waits[number] = (LockWait){since, is_blocked_by_worker(process->pid)};
		*has_asked = true;
	}
	return waits[number].since == since && waits[number].is_for_worker;
}

/*
 * Clients and background workers count, such as those of parallel queries, subscriptions and
 * pg_cron. Autovacuum, WAL senders and auxiliary processes have their PGPROC from other lists.
 */
static bool
is_working(int number, TimestampTz now, bool *has_asked)
{
	const volatile PGPROC *process = GetPGProcByNumber(number);

	if (!LocalTransactionIdIsValid(compat_local_transaction(process)) ||
		(process->procgloballist != &ProcGlobal->freeProcs &&
		 process->procgloballist != &ProcGlobal->bgworkerFreeProcs))
		return false;

	switch (process->wait_event_info & WAIT_CLASS_MASK)
	{
		case 0:
		case PG_WAIT_IO:
		case PG_WAIT_LWLOCK:
			return true;
		case PG_WAIT_LOCK:
			return lock_wait_counts(number, now, has_asked);
		default:
			return false;
	}
}

/* A parallel worker goes by the pid of its leader. */
static List *
list_working(TimestampTz now)
{
	List *pids = NIL;
	bool has_asked = false;

	for (int i = 0; i < (int) ProcGlobal->allProcCount; i++)
	{
		const volatile PGPROC *process = GetPGProcByNumber(i);
		const PGPROC *leader;

		if (!is_working(i, now, &has_asked))
			continue;
		leader = process->lockGroupLeader;
		pids = lappend_int(pids, leader != NULL ? leader->pid : process->pid);
	}
	return pids;
}

/* Of our own processes, only the workers of backfills that are not gentle count. */
static bool
is_exempt(const Registry *registry, int pid)
{
	for (int i = 0; i < registry->slot_count; i++)
	{
		const Slot *slot = &registry->slots[i];

		if (slot->state != SLOT_FREE && slot->worker.pid == pid)
			return !slot->counts_as_load;
	}
	for (int i = 0; i < registry->service_count; i++)
	{
		if (registry->services[i].latch != NULL && registry->services[i].latch->owner_pid == pid)
			return true;
	}
	return false;
}

static Reader *
find_reader(Registry *registry, int pid)
{
	for (int i = 0; i < MAX_READERS; i++)
	{
		if (registry->readers[i].pid == pid)
			return &registry->readers[i];
	}
	return NULL;
}

static bool
use_excuse(Registry *registry, int pid)
{
	Reader *reader = find_reader(registry, pid);

	if (reader == NULL || reader->excused_samples == 0)
		return false;
	reader->excused_samples--;
	return true;
}

static void
take_sample(TimestampTz now)
{
	List *pids = list_working(now);
	int64 number = now / PERIOD_LENGTH;
	Registry *registry = registry_lock();
	LoadPeriod *period = &registry->load[(uint64) number % LOAD_PERIODS];
	ListCell *cell;

	if (period->number != number)
		*period = (LoadPeriod){.number = number};
	period->samples++;
	foreach (cell, pids)
		period->working +=
			!is_exempt(registry, lfirst_int(cell)) && !use_excuse(registry, lfirst_int(cell));
	registry_unlock();
	list_free(pids);
}

TimestampTz
load_sample(void)
{
	static TimestampTz sampled_at = 0;
	TimestampTz now = GetCurrentTimestamp();

	/* The clock may have been set back. */
	if (now - sampled_at >= SAMPLE_EVERY || now < sampled_at)
	{
		take_sample(now);
		sampled_at = now;
	}
	return sampled_at + SAMPLE_EVERY;
}

Load
load_read(void)
{
	const Registry *registry = registry_lock();
	int64 current = GetCurrentTimestamp() / PERIOD_LENGTH;
	int samples = 0;
	int working = 0;

	for (int i = 0; i < LOAD_PERIODS; i++)
	{
		const LoadPeriod *period = &registry->load[i];

		if (period->number > current - LOAD_PERIODS && period->number <= current)
		{
			samples += period->samples;
			working += period->working;
		}
	}
	registry_unlock();
	return (Load){(double) working / Max(samples, 1), samples >= ENOUGH_SAMPLES};
}

void
load_excuse_reader(void)
{
	Registry *registry = registry_lock();
	Reader *reader = find_reader(registry, MyProcPid);

	if (reader == NULL)
		reader = &registry->readers[registry->readers_seen++ % MAX_READERS];
	*reader = (Reader){MyProcPid, EXCUSED_SAMPLES};
	registry_unlock();
}

/* No lock is needed: only its worker writes the flag, and a sample may see either value. */
void
load_count_worker(bool counts)
{
	slot_own()->counts_as_load = counts;
}
