/*
 * dispatch.c
 *		What a scheduler remembers of each backfill, and the starting of its workers.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/timestamp.h"

#include "queue/lock.h"
#include "runner/dispatch.h"
#include "runner/process.h"

#define RETRY_AFTER (100 * MILLISECOND)

static HTAB *known = NULL;

BackfillEntry *
dispatch_find(int64 backfill_id)
{
	return hash_search(known, &backfill_id, HASH_FIND, NULL);
}

static BackfillEntry *
enter(const PendingBackfill *item)
{
	bool found;
	BackfillEntry *entry = hash_search(known, &item->backfill_id, HASH_ENTER, &found);

	/* What became of the workers of an earlier scheduler is not known. */
	if (!found)
		*entry = (BackfillEntry){.backfill_id = item->backfill_id,
								 .may_have_lost_claims = item->in_flight > 0,
								 .got_worker_at = GetCurrentTimestamp(),
								 .compacted_at = GetCurrentTimestamp()};

	entry->has_changed = found && entry->version != item->version;

	/* The limit that a worker was resting for may have been lifted. */
	if (entry->has_changed && entry->failed_starts == 0)
		entry->not_before = 0;
	entry->version = item->version;
	entry->item = item;
	entry->controller = lock_controller(item->backfill_id);
	return entry;
}

List *
dispatch_update(const List *pending)
{
	HASHCTL layout = {.keysize = sizeof(int64), .entrysize = sizeof(BackfillEntry)};
	HASH_SEQ_STATUS scan;
	BackfillEntry *entry;
	List *entries = NIL;
	ListCell *cell;

	if (known == NULL)
		known = hash_create("backfill entries", 16, &layout, HASH_ELEM | HASH_BLOBS);

	hash_seq_init(&scan, known);
	while ((entry = hash_seq_search(&scan)) != NULL)
		entry->item = NULL;
	foreach (cell, pending)
		entries = lappend(entries, enter(lfirst(cell)));
	hash_seq_init(&scan, known);
	while ((entry = hash_seq_search(&scan)) != NULL)
	{
		if (entry->item == NULL)
			hash_search(known, &entry->backfill_id, HASH_REMOVE, NULL);
	}
	return entries;
}

static void
note_exit(BackfillEntry *entry, const WorkerView *worker)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz not_before = worker->not_before;

	entry->may_have_lost_claims |= !worker->left_cleanly;
	if (!worker->left_cleanly)
		entry->worker_lost_at = Max(entry->worker_lost_at, worker->exited_at);
	if (worker->has_worked || worker->left_cleanly)
		entry->failed_starts = 0;
	else if (now >= entry->not_before)
	{
		not_before = now + (RETRY_AFTER << Min(entry->failed_starts, 5));
		entry->failed_starts++;
	}

	/* If the agenda promises a run that nobody can have, workers must not start in a loop. */
	if (!worker->has_claimed && not_before == 0)
		not_before = now + RETRY_AFTER / 2;
	entry->not_before = Max(entry->not_before, not_before);
}

void
dispatch_count_workers(const List *entries, const List *workers)
{
	TimestampTz now = GetCurrentTimestamp();
	ListCell *cell;

	foreach (cell, entries)
	{
		BackfillEntry *entry = lfirst(cell);

		entry->workers = 0;
		entry->has_held_worker = false;
		if (now >= entry->not_before)
			entry->waiting_on[0] = '\0';
	}
	foreach (cell, workers)
	{
		const WorkerView *worker = lfirst(cell);
		BackfillEntry *entry = dispatch_find(worker->backfill_id);

		if (entry == NULL)
			continue;
		if (worker->held_by[0] != '\0')
			strlcpy(entry->waiting_on, worker->held_by, MAX_REASON_BYTES);
		if (worker->has_exited)
			note_exit(entry, worker);
		else
		{
			entry->workers++;
			entry->has_held_worker |= worker->held_by[0] != '\0';
		}
	}
}

static bool
lacks_worker(const BackfillEntry *entry)
{
	return entry->workers < entry->item->workers_wanted && !entry->has_held_worker &&
		   !entry->may_have_lost_claims && !entry->item->restarted &&
		   entry->item->owner_problem == NULL;
}

static BackfillEntry *
next_in_line(const List *entries, TimestampTz now)
{
	BackfillEntry *next = NULL;
	ListCell *cell;

	foreach (cell, entries)
	{
		BackfillEntry *entry = lfirst(cell);

		if (lacks_worker(entry) && now >= entry->not_before &&
			(next == NULL || entry->workers < next->workers ||
			 (entry->workers == next->workers && entry->got_worker_at < next->got_worker_at)))
			next = entry;
	}
	return next;
}

TimestampTz
dispatch_start_workers(const List *entries)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz try_again = DT_NOEND;
	Refusal refusal = REFUSAL_NONE;
	BackfillEntry *entry;
	ListCell *cell;

	while (refusal == REFUSAL_NONE && (entry = next_in_line(entries, now)) != NULL)
	{
		refusal = slots_start_worker(entry->backfill_id, entry->item->owner, entry->got_worker_at);
		if (refusal == REFUSAL_NONE)
		{
			entry->workers++;
			entry->got_worker_at = now;
		}
	}
	if (refusal == REFUSAL_NONE)
		slots_withdraw_need();

	foreach (cell, entries)
	{
		entry = lfirst(cell);
		if (!lacks_worker(entry))
			continue;
		try_again = Min(try_again, entry->not_before > now ? entry->not_before : now + RETRY_AFTER);
		if (entry->workers == 0 && now >= entry->not_before)
			strlcpy(entry->waiting_on,
					refusal == REFUSAL_MAX_WORKERS ? "a free worker (backfill.max_workers)"
												   : "a free worker slot (max_worker_processes)",
					MAX_REASON_BYTES);
	}
	return try_again;
}
