/*
 * overlap.c
 *		Which runs must not execute at once.
 *
 * Two REPLACEs of one day would each miss the other's new rows, and leave both. So runs that write
 * the same table over overlapping slices take turns, whichever backfills they belong to. A worker
 * shows its tables and its slice in shared memory before it claims the run, and until it has
 * committed it.
 *
 * Runs that are suspected of crashing the server take turns too, in the whole cluster, so that the
 * next crash shows which of them is the cause.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "nodes/value.h"

#include "runner/overlap.h"
#include "runner/registry.h"

void
overlap_describe(const List *targets, bool suspected_of_crash)
{
	Slot *mine = slot_own();

	registry_lock();
	mine->suspected_of_crash = suspected_of_crash;
	mine->target_count = list_length(targets);
	for (int i = 0; i < Min(mine->target_count, MAX_TARGETS); i++)
	{
		const char *name = strVal(list_nth(targets, i));

		mine->targets[i] = hash_bytes((const unsigned char *) name, (int) strlen(name));
	}
	registry_unlock();
}

static bool
shares_target(const Slot *mine, const Slot *other)
{
	if (other->database != mine->database || mine->target_count == 0 || other->target_count == 0)
		return false;
	if (other->target_count > MAX_TARGETS || mine->target_count > MAX_TARGETS)
		return true;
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

/* The runs of one backfill are cut so as not to overlap, whatever their slices are made of. */
static Reservation
compare(const Slot *other, const HeldRun *held, const HeldRun *wanted, Obstacle *obstacle)
{
	const Slot *mine = slot_own();
	bool is_sibling =
		other->database == mine->database && other->worker.backfill_id == mine->worker.backfill_id;

	if (held->run_id == 0)
		return RESERVED;
	if (is_sibling && held->run_id == wanted->run_id)
		return RESERVED_BY_SIBLING;
	if (mine->suspected_of_crash && other->suspected_of_crash)
		*obstacle = (Obstacle){0};
	else if (!is_sibling && slices_may_overlap(&held->slice, &wanted->slice) &&
			 shares_target(mine, other))
		*obstacle = (Obstacle){other->worker.backfill_id, held->run_id};
	else
		return RESERVED;
	return RESERVATION_REFUSED;
}

Reservation
overlap_reserve(int64 run_id, const Slice *slice, Obstacle *obstacle)
{
	HeldRun wanted = {run_id, *slice};
	Slot *mine = slot_own();
	const Registry *registry = registry_lock();
	Reservation result = RESERVED;

	Assert(run_id != 0);
	for (int i = 0; i < registry->slot_count && result == RESERVED; i++)
	{
		const Slot *other = &registry->slots[i];

		if (other == mine || (other->state != SLOT_RUNNING && other->state != SLOT_LEAVING))
			continue;
		result = compare(other, &other->current, &wanted, obstacle);
		if (result == RESERVED)
			result = compare(other, &other->next, &wanted, obstacle);
	}
	mine->next = result == RESERVED ? wanted : (HeldRun){0};
	registry_unlock();
	return result;
}

void
overlap_move_on(bool keep_next)
{
	Slot *mine = slot_own();

	registry_lock();
	Assert(!keep_next || mine->next.run_id != 0);
	mine->current = keep_next ? mine->next : (HeldRun){0};
	mine->next = (HeldRun){0};
	registry_unlock();
}
