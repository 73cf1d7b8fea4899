/*
 * slots.c
 *		The workers of the whole cluster: how many there may be, whose turn it is, and which
 *		intervals of which tables they hold.
 *
 * A worker goes to the backfill that has the fewest, and among those to the one that has waited
 * longest. Nothing is preempted: workers look between runs whether they should make room.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "storage/ipc.h"
#include "utils/timestamp.h"

#include "runner/process.h"
#include "runner/registry.h"
#include "settings.h"

/* A worker that has not started by then never will: the postmaster could not fork. */
#define START_WITHIN (30 * SECOND)

/* The time in which a slot that was left for a backfill should have reached it. */
#define HANDOVER (200 * MILLISECOND)

/* A worker's own slot. */
static Slot *mine = NULL;

static bool
is_staying(const Slot *slot)
{
	return slot->state == SLOT_STARTING || slot->state == SLOT_RUNNING;
}

static bool
works_for(const Slot *slot, int64 backfill_id)
{
	return is_staying(slot) && slot->database == MyDatabaseId &&
		   slot->worker.backfill_id == backfill_id;
}

static int
count_workers_of(const Registry *registry, int64 backfill_id)
{
	int count = 0;

	for (int i = 0; i < registry->slot_count; i++)
		count += works_for(&registry->slots[i], backfill_id);
	return count;
}

List *
slots_survey(bool reap)
{
	WorkerView *views = palloc(2 * max_worker_processes * sizeof(WorkerView));
	TimestampTz now = GetCurrentTimestamp();
	Registry *registry = registry_lock();
	List *workers = NIL;
	int count = 0;

	for (int i = 0; i < registry->slot_count; i++)
	{
		Slot *slot = &registry->slots[i];

		if (slot->state == SLOT_FREE || slot->database != MyDatabaseId)
			continue;
		if (slot->state == SLOT_STARTING && now - slot->requested_at > START_WITHIN)
			slot->state = SLOT_EXITED;
		slot->worker.has_exited = slot->state == SLOT_EXITED;
		if (reap || !slot->worker.has_exited)
			views[count++] = slot->worker;
		if (reap && slot->worker.has_exited)
			slot->state = SLOT_FREE;
	}
	registry_unlock();

	for (int i = 0; i < count; i++)
		workers = lappend(workers, &views[i]);
	return workers;
}

/* The need of another database that comes before this one, or NULL. */
static const Need *
find_prior_need(const Registry *registry, const Need *own, TimestampTz now)
{
	for (int i = 0; i < registry->service_count; i++)
	{
		const Service *other = &registry->services[i];

		if (other->database != MyDatabaseId && need_is_stated(&other->need, now) &&
			(other->need.workers < own->workers ||
			 (other->need.workers == own->workers && other->need.since < own->since)))
			return &other->need;
	}
	return NULL;
}

static bool
register_worker(Registry *registry, int64 backfill_id, Oid owner, TimestampTz now)
{
	for (int i = 0; i < registry->slot_count; i++)
	{
		Slot *slot = &registry->slots[i];
		uint32 generation = slot->generation + 1;
		BackgroundWorker worker;

		if (slot->state != SLOT_FREE)
			continue;
		worker = process_describe("worker", Int32GetDatum(i), false);
		worker.bgw_notify_pid = MyProcPid;
		memcpy(worker.bgw_extra, &generation, sizeof(generation));
		snprintf(worker.bgw_name, BGW_MAXLEN, "backfill worker for backfill %lld",
				 (long long) backfill_id);
		if (!RegisterDynamicBackgroundWorker(&worker, NULL))
			return false;
		*slot = (Slot){.state = SLOT_STARTING,
					   .generation = generation,
					   .database = MyDatabaseId,
					   .requested_at = now,
					   .worker = {.slot = i, .backfill_id = backfill_id, .owner = owner}};
		return true;
	}
	return false;
}

Refusal
slots_start_worker(int64 backfill_id, Oid owner, TimestampTz since)
{
	TimestampTz now = GetCurrentTimestamp();
	Registry *registry = registry_lock();
	Service *service = registry_service(registry, MyDatabaseId, false);
	Need *need = &service->need;
	Refusal refusal = REFUSAL_NONE;
	const Need *prior;

	need->backfill_id = backfill_id;
	need->workers = count_workers_of(registry, backfill_id);
	need->since = since;
	prior = find_prior_need(registry, need, now);
	if (registry_count_workers(registry, InvalidOid) >= backfill_max_workers)
		refusal = REFUSAL_MAX_WORKERS;
	else if (prior != NULL)
		refusal = prior->lacks_slot ? REFUSAL_NO_SLOT : REFUSAL_MAX_WORKERS;
	else if (!register_worker(registry, backfill_id, owner, now))
		refusal = REFUSAL_NO_SLOT;
	else
		service->had_worker_at = now;
	need->stated_at = refusal == REFUSAL_NONE ? 0 : now;
	need->lacks_slot = refusal == REFUSAL_NO_SLOT;
	registry_unlock();
	return refusal;
}

void
slots_withdraw_need(void)
{
	registry_service(registry_lock(), MyDatabaseId, false)->need.stated_at = 0;
	registry_unlock();
}

void
slots_interrupt(const WorkerView *worker, Interruption interruption)
{
	Slot *slot = &registry_lock()->slots[worker->slot];

	if (slot->worker.pid == worker->pid && slot->worker.run_id == worker->run_id &&
		slot->worker.token == worker->token)
		slot->interruption = interruption;
	registry_unlock();
}

/* Registered before connecting, so this runs after the last transaction has been rolled back. */
static void
at_worker_exit(int code, Datum unused)
{
	Registry *registry = registry_lock();

	mine->state = SLOT_EXITED;
	mine->worker.exited_at = GetCurrentTimestamp();
	for (int i = 0; i < registry->service_count; i++)
	{
		const Service *service = &registry->services[i];

		if (service->latch != NULL &&
			(service->database == mine->database || service->need.stated_at != 0))
			SetLatch(service->latch);
	}
	if (registry_service(registry, mine->database, false) == NULL)
		mine->state = SLOT_FREE;
	mine = NULL;
	registry_unlock();
}

bool
slot_attach(Datum argument, Oid *database, WorkerView *self)
{
	Slot *slot = &registry_lock()->slots[DatumGetInt32(argument)];
	uint32 generation;

	memcpy(&generation, MyBgworkerEntry->bgw_extra, sizeof(generation));
	if (slot->state == SLOT_STARTING && slot->generation == generation)
	{
		mine = slot;
		slot->state = SLOT_RUNNING;
		slot->worker.pid = MyProcPid;
		*database = slot->database;
		*self = slot->worker;
	}
	registry_unlock();

	if (mine != NULL)
		before_shmem_exit(at_worker_exit, 0);
	return mine != NULL;
}

void
slot_set_extension(Oid extension)
{
	mine->worker.extension = extension;
}

void
slot_note_working(void)
{
	mine->worker.has_worked = true;
}

void
slot_set_claim(int64 run_id, int32 token)
{
	registry_lock();
	mine->worker.run_id = run_id;
	mine->worker.token = token;
	mine->worker.has_claimed |= run_id != 0;
	mine->interruption = INTERRUPTION_NONE;
	registry_unlock();
}

void
slot_set_held(const char *reason)
{
	int length = pg_mbcliplen(reason, (int) strlen(reason), MAX_REASON_BYTES - 1);

	registry_lock();
	strlcpy(mine->worker.held_by, reason, length + 1);
	registry_unlock();
}

Interruption
slot_interruption(void)
{
	return mine != NULL ? (Interruption) mine->interruption : INTERRUPTION_NONE;
}

/* Whether another backfill, or a scheduler without a slot, has a better claim to this one. */
static bool
is_outranked(Registry *registry, int own_workers, bool is_idle, TimestampTz now)
{
	bool turn_is_over = is_idle || now - mine->requested_at >= WORKER_TURN;

	for (int i = 0; i < registry->service_count; i++)
	{
		Service *service = &registry->services[i];
		Need *need = &service->need;
		int others_workers;

		if (service->wanted && service->not_before <= now)
			others_workers = 0;
		else if (need_is_stated(need, now) && (service->database != MyDatabaseId ||
											   need->backfill_id != mine->worker.backfill_id))
			others_workers = need->workers;
		else
			continue;

		if (now - need->answered_at >= HANDOVER &&
			(is_idle ? own_workers > others_workers
					 : own_workers > others_workers + 1 || (others_workers == 0 && turn_is_over)))
		{
			need->answered_at = now;
			return true;
		}
	}
	return false;
}

bool
slot_should_leave(int width, bool is_idle)
{
	TimestampTz now = GetCurrentTimestamp();
	Registry *registry = registry_lock();
	int own_workers = count_workers_of(registry, mine->worker.backfill_id);
	int all_workers = 0;
	bool leaves;

	for (int i = 0; i < registry->slot_count; i++)
		all_workers += is_staying(&registry->slots[i]);
	leaves = mine->state == SLOT_LEAVING || own_workers > width ||
			 all_workers > backfill_max_workers ||
			 ((mine->worker.has_claimed || is_idle) &&
			  is_outranked(registry, own_workers, is_idle, now));
	if (leaves)
		mine->state = SLOT_LEAVING;
	registry_unlock();
	return leaves;
}

bool
slot_has_held_sibling(void)
{
	Registry *registry = registry_lock();
	bool found = false;

	for (int i = 0; i < mine->worker.slot; i++)
		found |= works_for(&registry->slots[i], mine->worker.backfill_id) &&
				 registry->slots[i].worker.held_by[0] != '\0';
	registry_unlock();
	return found;
}

void
slot_leave(TimestampTz not_before)
{
	registry_lock();
	mine->state = SLOT_LEAVING;
	mine->worker.left_cleanly = true;
	mine->worker.not_before = not_before;
	registry_unlock();
}

void
slot_set_targets(const List *names)
{
	registry_lock();
	mine->target_count = list_length(names);
	for (int i = 0; i < Min(mine->target_count, MAX_TARGETS); i++)
	{
		const char *name = strVal(list_nth(names, i));

		mine->targets[i] = hash_bytes((const unsigned char *) name, (int) strlen(name));
	}
	registry_unlock();
}

static bool
shares_target(const Slot *other)
{
	if (other->target_count > MAX_TARGETS || mine->target_count > MAX_TARGETS)
		return other->target_count > 0;
	for (int i = 0; i < mine->target_count; i++)
	{
		for (int j = 0; j < other->target_count; j++)
		{
			if (mine->targets[i] == other->targets[j])
				return true;
		}
	}
	return false;
}

static bool
overlaps(HeldInterval held, HeldInterval wanted)
{
	return held.start < held.end && held.start < wanted.end && wanted.start < held.end;
}

void
slot_set_suspect(bool suspected_of_crash)
{
	registry_lock();
	mine->suspected_of_crash = suspected_of_crash;
	registry_unlock();
}

static bool
is_other_suspect_running(const Registry *registry)
{
	HeldInterval any = {DT_NOBEGIN, DT_NOEND};

	for (int i = 0; i < registry->slot_count; i++)
	{
		const Slot *other = &registry->slots[i];

		if (other != mine && (other->state == SLOT_RUNNING || other->state == SLOT_LEAVING) &&
			other->suspected_of_crash &&
			(overlaps(other->current, any) || overlaps(other->next, any)))
			return true;
	}
	return false;
}

int64
slot_reserve(TimestampTz start, TimestampTz end)
{
	HeldInterval wanted = {start, end};
	Registry *registry = registry_lock();
	int64 obstacle = 0;

	mine->next = (HeldInterval){0};
	for (int i = 0; i < registry->slot_count && mine->target_count > 0; i++)
	{
		const Slot *other = &registry->slots[i];

		if (other != mine && (other->state == SLOT_RUNNING || other->state == SLOT_LEAVING) &&
			other->database == MyDatabaseId &&
			(overlaps(other->current, wanted) || overlaps(other->next, wanted)) &&
			shares_target(other))
			obstacle = other->worker.backfill_id;
	}
	if (mine->suspected_of_crash && is_other_suspect_running(registry))
		obstacle = OBSTACLE_SUSPECT;
	if (obstacle == 0)
		mine->next = wanted;
	registry_unlock();
	return obstacle;
}

void
slot_move_on(bool keep_next)
{
	registry_lock();
	mine->current = keep_next ? mine->next : (HeldInterval){0};
	mine->next = (HeldInterval){0};
	registry_unlock();
}
