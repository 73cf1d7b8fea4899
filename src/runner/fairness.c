/*
 * fairness.c
 *		How many workers there may be in the whole cluster, and whose turn it is to have one.
 *
 * A worker goes to the backfill that has the fewest, and among those to the one that has waited
 * longest. A scheduler that cannot start one states its need in shared memory. Nothing is
 * preempted: workers look between runs whether they should make room.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "runner/fairness.h"
#include "runner/process.h"
#include "runner/registry.h"
#include "settings.h"

/* The time in which a slot that was left for a backfill should have reached it. */
#define HANDOVER (200 * MILLISECOND)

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

/* The workers that count against backfill.max_workers; with "staying", less those about to exit. */
static int
count_workers(const Registry *registry, bool staying)
{
	int count = 0;

	for (int i = 0; i < registry->slot_count; i++)
	{
		const Slot *slot = &registry->slots[i];

		count += slot->worker.backfill_id != 0 &&
				 (is_staying(slot) || (!staying && slot->state == SLOT_LEAVING));
	}
	return count;
}

/* The need of another database that comes before this one, or NULL. */
static const Need *
find_prior_need(const Registry *registry, const Need *own, TimestampTz now)
{
	for (int i = 0; i < registry->service_count; i++)
	{
		const Service *other = &registry->services[i];

		if (other->database != MyDatabaseId && need_is_stated(&other->need, now) &&
			(own->backfill_id != 0 || other->need.lacks_slot) &&
			(other->need.workers < own->workers ||
			 (other->need.workers == own->workers && other->need.since < own->since)))
			return &other->need;
	}
	return NULL;
}

/*
 * Subscriptions, parallel queries and other extensions need background workers too. So the last
 * slot is taken only for a backfill that has no worker, and if somebody would fail for want of it,
 * only when nothing of ours could run otherwise.
 */
static bool
may_take_slot(const Registry *registry, const Need *need)
{
	if (slots_leave_spare(registry))
		return true;
	if (!slots_spare_is_needed())
		return need->workers == 0;
	return registry_count_workers(registry, InvalidOid) == 0 &&
		   service_count_others(registry, MyDatabaseId) == 0;
}

Refusal
fairness_start_worker(int64 backfill_id, Oid owner, TimestampTz since)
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
	if (backfill_id != 0 && count_workers(registry, false) >= backfill_max_workers)
		refusal = REFUSAL_MAX_WORKERS;
	else if (prior != NULL)
		refusal = prior->lacks_slot ? REFUSAL_NO_SLOT : REFUSAL_MAX_WORKERS;
	else if (!may_take_slot(registry, need) || !slots_register(registry, backfill_id, owner, now))
		refusal = REFUSAL_NO_SLOT;
	else
		service->had_worker_at = now;
	need->stated_at = refusal == REFUSAL_NONE ? 0 : now;
	need->lacks_slot = refusal == REFUSAL_NO_SLOT;
	registry_unlock();
	return refusal;
}

void
fairness_withdraw_need(void)
{
	registry_service(registry_lock(), MyDatabaseId, false)->need.stated_at = 0;
	registry_unlock();
}

void
fairness_note_other_owners(bool are_waiting)
{
	registry_service(registry_lock(), MyDatabaseId, false)->has_other_owners = are_waiting;
	registry_unlock();
}

/*
 * Whether another backfill, or a scheduler without a slot, has a better claim to this worker's
 * place. An idle worker gives way to anybody.
 */
static bool
is_outranked(Registry *registry, int own_workers, bool is_idle, TimestampTz now)
{
	const Slot *mine = slot_own();
	bool turn_is_over = now - mine->requested_at >= WORKER_TURN;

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

		if (is_idle ||
			(now - need->answered_at >= HANDOVER &&
			 (own_workers > others_workers + 1 || (others_workers == 0 && turn_is_over))))
		{
			need->answered_at = now;
			return true;
		}
	}
	return false;
}

bool
fairness_should_leave(int width, bool is_idle)
{
	TimestampTz now = GetCurrentTimestamp();
	Slot *mine = slot_own();
	Registry *registry = registry_lock();
	int own_workers = count_workers_of(registry, mine->worker.backfill_id);
	bool leaves = mine->state == SLOT_LEAVING || own_workers > width ||
				  count_workers(registry, true) > backfill_max_workers ||
				  ((mine->worker.has_claimed || is_idle) &&
				   is_outranked(registry, own_workers, is_idle, now));

	if (leaves)
		mine->state = SLOT_LEAVING;
	registry_unlock();
	return leaves;
}

bool
fairness_has_held_sibling(void)
{
	const Slot *mine = slot_own();
	Registry *registry = registry_lock();
	bool found = false;

	for (int i = 0; i < mine->worker.slot; i++)
		found |= works_for(&registry->slots[i], mine->worker.backfill_id) &&
				 registry->slots[i].worker.held_by.kind != WAIT_NONE;
	registry_unlock();
	return found;
}

int
fairness_count_seniors(void)
{
	const Slot *mine = slot_own();
	Registry *registry = registry_lock();
	int count = 0;

	for (int i = 0; i < registry->slot_count; i++)
	{
		const Slot *slot = &registry->slots[i];

		count += works_for(slot, mine->worker.backfill_id) &&
				 (slot->requested_at < mine->requested_at ||
				  (slot->requested_at == mine->requested_at && slot < mine));
	}
	registry_unlock();
	return count;
}

/*
 * It leaves for another owner's watcher, and for any process that lacks a slot. A backfill that
 * backfill.max_workers keeps waiting would gain nothing, as that does not count watchers.
 */
bool
fairness_watcher_should_leave(void)
{
	TimestampTz now = GetCurrentTimestamp();
	const Registry *registry = registry_lock();
	bool leaves = false;

	for (int i = 0; i < registry->service_count; i++)
	{
		const Service *service = &registry->services[i];

		leaves |= (service->database == MyDatabaseId && service->has_other_owners) ||
				  (service->wanted && service->not_before <= now) ||
				  (need_is_stated(&service->need, now) && service->need.lacks_slot);
	}
	registry_unlock();
	return leaves;
}
