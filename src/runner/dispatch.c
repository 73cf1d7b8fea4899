/*
 * dispatch.c
 *		What a scheduler remembers of each backfill, and the starting of workers and the watcher.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "queue/lock.h"
#include "runner/dispatch.h"
#include "runner/fairness.h"
#include "runner/gates.h"
#include "runner/service.h"
#include "settings.h"

#define RETRY_AFTER (100 * MILLISECOND)
#define LAG_NAP (200 * MILLISECOND)

/*
 * A backfill whose worker left because of an overlapping run gets the next when that run ends, or
 * else after a delay, in case another of its runs could start. The delay is this times the number
 * of such backfills, so that between them they start one worker in this time.
 */
#define OVERLAP_PATIENCE (5 * SECOND)

static HTAB *known = NULL; /* of BackfillEntry */

/* This database's watcher. Owners have it in turn, in the order of their OIDs. */
static struct
{
	bool exists;
	Oid owner; /* of this one, or else of the last */
	TimestampTz started_at;
	TimestampTz not_before;
	bool has_looked; /* one has started and left again in the life of this scheduler */
} watcher;

/* This database's gentle backfills that have runs to do, as of the last pass. */
static struct
{
	int count;
	Pace pace;
} gentle;

BackfillEntry *
dispatch_find(int64 backfill_id)
{
	return hash_search(known, &backfill_id, HASH_FIND, NULL);
}

static char *
replace_text(char *old, const char *new)
{
	if (old != NULL)
		pfree(old);
	return new != NULL ? MemoryContextStrdup(TopMemoryContext, new) : NULL;
}

static void
keep_item(BackfillEntry *entry, PendingBackfill item)
{
	item.waiting_on = replace_text(entry->item.waiting_on, item.waiting_on);
	item.owner_problem = replace_text(entry->item.owner_problem, item.owner_problem);
	entry->item = item;
}

static void
forget(BackfillEntry *entry)
{
	keep_item(entry, (PendingBackfill){0});
	hash_search(known, &entry->backfill_id, HASH_REMOVE, NULL);
}

static int
compare_ids(const ListCell *a, const ListCell *b)
{
	int64 first = ((const BackfillEntry *) lfirst(a))->backfill_id;
	int64 second = ((const BackfillEntry *) lfirst(b))->backfill_id;

	return (first > second) - (first < second);
}

static List *
list_entries(void)
{
	HASHCTL layout = {.keysize = sizeof(int64), .entrysize = sizeof(BackfillEntry)};
	HASH_SEQ_STATUS scan;
	BackfillEntry *entry;
	List *entries = NIL;

	if (known == NULL)
		known = hash_create("backfill entries", 16, &layout, HASH_ELEM | HASH_BLOBS);
	hash_seq_init(&scan, known);
	while ((entry = hash_seq_search(&scan)) != NULL)
		entries = lappend(entries, entry);
	list_sort(entries, compare_ids);
	return entries;
}

void
dispatch_reset(void)
{
	List *entries = list_entries();
	ListCell *cell;

	foreach (cell, entries)
		forget(lfirst(cell));
}

static void
enter(const PendingBackfill *item, bool is_first_look)
{
	bool found;
	BackfillEntry *entry = hash_search(known, &item->backfill_id, HASH_ENTER, &found);

	/*
	 * An earlier scheduler may have started workers that are gone since. And if this is the first
	 * look after a crash, a query that the watcher was asking may have caused it.
	 */
	if (!found)
		*entry = (BackfillEntry){.backfill_id = item->backfill_id,
								 .may_have_lost_claims = item->in_flight > 0,
								 .may_have_lost_watcher = is_first_look && item->needs_watcher,
								 .got_worker_at = GetCurrentTimestamp(),
								 .compacted_at = GetCurrentTimestamp()};

	entry->has_changed = found && entry->item.version != item->version;

	/*
	 * The limit that a worker was resting for may have been lifted. A delay after a worker's
	 * failure stays, since taking back that worker's claim is itself a change.
	 */
	if (entry->has_changed && entry->failed_starts == 0 && entry->waiting_on.kind != WAIT_RESOURCES)
		entry->not_before = 0;
	if (entry->has_changed)
		entry->stint = (Stint){0};
	keep_item(entry, *item);

	/* It then only waits, like any that is held. The scheduler reads it again when the setting
	 * changes. */
	if (backfill_max_workers == 0)
	{
		entry->item.workers_wanted = 0;
		entry->item.needs_watcher = false;
	}
	entry->was_read = true;
	entry->must_read = false;
	entry->controller = lock_controller(item->backfill_id);
}

/* Whether its rows can have changed, or need a step, although nobody has woken the scheduler. */
static bool
may_move(const BackfillEntry *entry, TimestampTz now)
{
	const PendingBackfill *item = &entry->item;

	if (entry->must_read || entry->workers > 0 || entry->controller != 0 || item->in_flight > 0 ||
		item->has_moved)
		return true;
	return (item->workers_wanted > 0 ? !entry->replica_lags
									 : item->next_due > item->read_at && item->next_due <= now) &&
		   now >= entry->not_before;
}

List *
dispatch_read(bool all, const List *workers)
{
	TimestampTz now = GetCurrentTimestamp();
	List *entries = list_entries();
	int64 *ids = palloc(list_length(entries) * sizeof(int64));
	int count = 0;
	List *items;
	bool is_first_look;
	ListCell *cell;

	foreach (cell, workers)
	{
		BackfillEntry *entry = dispatch_find(((const WorkerView *) lfirst(cell))->backfill_id);

		if (entry != NULL)
			entry->must_read = true;
	}
	foreach (cell, entries)
	{
		BackfillEntry *entry = lfirst(cell);

		entry->was_read = entry->has_changed = false;
		entry->must_read = all || may_move(entry, now);
		if (entry->must_read)
			ids[count++] = entry->backfill_id;
	}

	items = all || count == list_length(entries) ? pending_read_all() : pending_read(ids, count);
	is_first_look = service_is_first_look();
	foreach (cell, items)
	{
		((PendingBackfill *) lfirst(cell))->read_at = now;
		enter(lfirst(cell), is_first_look);
	}

	/* One that was asked for and not found needs looking after no more. */
	foreach (cell, entries)
	{
		if (((BackfillEntry *) lfirst(cell))->must_read)
			forget(lfirst(cell));
	}
	return list_entries();
}

static int
count_held_by_runs(const List *entries)
{
	int count = 0;
	ListCell *cell;

	foreach (cell, entries)
		count += ((const BackfillEntry *) lfirst(cell))->held_by_run != 0;
	return count;
}

static void
note_exit(const List *entries, BackfillEntry *entry, const WorkerView *worker)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz not_before = worker->not_before;

	entry->must_read = true;
	if (worker->stint.length > 0)
		entry->stint = worker->stint;
	entry->may_have_lost_claims |= !worker->left_cleanly;
	if (!worker->left_cleanly)
		entry->worker_lost_at = Max(entry->worker_lost_at, worker->exited_at);

	if (!worker->left_cleanly && worker->lacked_resources)
	{
		not_before = now + 5 * RETRY_AFTER;
		entry->waiting_on =
			reason_make(WAIT_RESOURCES, "disk space or memory; the server log says which");
	}
	else if (worker->has_worked || worker->left_cleanly)
		entry->failed_starts = 0;
	else if (now >= entry->not_before)
	{
		not_before = now + (RETRY_AFTER << Min(entry->failed_starts, 5));
		entry->failed_starts++;
	}

	/* If the tables promise a run that nobody can have, workers must not start in a loop. */
	if (!worker->has_claimed && not_before == 0)
		not_before = now + RETRY_AFTER / 2;

	entry->held_by_run = worker->left_cleanly ? worker->held_by_run : 0;
	if (entry->held_by_run != 0)
		not_before = now + OVERLAP_PATIENCE * count_held_by_runs(entries);
	entry->not_before = Max(entry->not_before, not_before);
}

static void
note_watcher(const List *entries, const WorkerView *view)
{
	ListCell *cell;

	watcher.exists |= !view->has_exited;
	watcher.owner = view->owner;
	if (!view->has_exited)
		return;
	watcher.has_looked = true;
	watcher.not_before = view->left_cleanly ? view->not_before : GetCurrentTimestamp() + SECOND;
	foreach (cell, entries)
	{
		BackfillEntry *entry = lfirst(cell);

		if (!view->left_cleanly && entry->item.needs_watcher && entry->item.owner == view->owner)
			entry->may_have_lost_watcher = true;
	}
}

static bool
is_in_flight(const List *workers, int64 run_id)
{
	ListCell *cell;

	foreach (cell, workers)
	{
		const WorkerView *worker = lfirst(cell);

		if (worker->run_id == run_id && !worker->has_exited)
			return true;
	}
	return false;
}

/* Those that waited for the same run probably overlap each other too, so they go one by one. */
static void
release_overlapped(const List *entries, const List *workers)
{
	TimestampTz next = GetCurrentTimestamp() + RETRY_AFTER;
	ListCell *cell;

	foreach (cell, entries)
	{
		BackfillEntry *entry = lfirst(cell);

		if (entry->held_by_run == 0 || is_in_flight(workers, entry->held_by_run))
			continue;
		entry->held_by_run = 0;
		entry->not_before = Min(entry->not_before, next);
		next += 2 * RETRY_AFTER;
	}
}

void
dispatch_count_workers(const List *entries, const List *workers)
{
	TimestampTz now = GetCurrentTimestamp();
	ListCell *cell;

	watcher.exists = false;
	foreach (cell, entries)
	{
		BackfillEntry *entry = lfirst(cell);

		entry->workers = 0;
		entry->has_held_worker = false;
		if (now >= entry->not_before)
			entry->waiting_on = (Reason){0};
	}
	foreach (cell, workers)
	{
		const WorkerView *worker = lfirst(cell);
		BackfillEntry *entry = dispatch_find(worker->backfill_id);

		if (worker->backfill_id == 0)
			note_watcher(entries, worker);
		if (entry == NULL)
			continue;
		if (worker->held_by.kind != WAIT_NONE)
			entry->waiting_on = worker->held_by;
		if (worker->has_exited)
			note_exit(entries, entry, worker);
		else
		{
			entry->workers++;
			entry->has_held_worker |= worker->held_by.kind != WAIT_NONE;
		}
	}
	release_overlapped(entries, workers);
}

/* Returns when a backfill that rests without a worker is to have one again, or DT_NOEND. */
static TimestampTz
apply_pace(BackfillEntry *entry, TimestampTz now)
{
	const Pace *pace = &gentle.pace;
	TimestampTz rest_end = gentle_rest_end(*pace, entry->stint);

	if (entry->waiting_on.kind == WAIT_NONE && pace->is_for_load &&
		(pace->rest_factor > 0 || pace->workers < entry->item.workers_wanted))
		entry->waiting_on = reason_make(WAIT_GENTLE, "other connections to be idle (gentle)");
	entry->most_workers = now < rest_end ? 0 : Min(entry->most_workers, pace->workers);
	return now < rest_end ? rest_end : DT_NOEND;
}

static bool
is_paced(const BackfillEntry *entry)
{
	return entry->item.is_gentle && entry->item.workers_wanted > 0;
}

/* Gentle backfills must not ask for workers that would only wait: others would make room. */
static TimestampTz
limit_workers(const List *entries, TimestampTz now)
{
	TimestampTz try_again = DT_NOEND;
	ListCell *cell;

	gentle.count = 0;
	foreach (cell, entries)
		gentle.count += is_paced(lfirst(cell));
	gentle_note_backfills(gentle.count);
	gentle.pace = gentle_pace();

	foreach (cell, entries)
	{
		BackfillEntry *entry = lfirst(cell);

		entry->most_workers = entry->item.workers_wanted;
		if (is_paced(entry))
		{
			TimestampTz rest_end = apply_pace(entry, now);

			try_again = Min(try_again, rest_end);
		}
	}
	return try_again;
}

static bool
lacks_worker(const BackfillEntry *entry)
{
	return entry->workers < entry->most_workers && !entry->has_held_worker &&
		   !entry->may_have_lost_claims && !entry->item.restarted &&
		   entry->item.owner_problem == NULL;
}

static BackfillEntry *
next_in_line(const List *entries, TimestampTz now)
{
	BackfillEntry *next = NULL;
	ListCell *cell;

	foreach (cell, entries)
	{
		BackfillEntry *entry = lfirst(cell);

		if (lacks_worker(entry) && now >= entry->not_before && !entry->replica_lags &&
			(next == NULL || entry->workers < next->workers ||
			 (entry->workers == next->workers && entry->got_worker_at < next->got_worker_at)))
			next = entry;
	}
	return next;
}

/* The owner whose turn with the watcher is next, or InvalidOid. OIDs wrap round when subtracted. */
static Oid
next_owner(const List *entries)
{
	Oid next = InvalidOid;
	ListCell *cell;

	foreach (cell, entries)
	{
		const PendingBackfill *item = &((const BackfillEntry *) lfirst(cell))->item;

		if (item->needs_watcher && item->owner_problem == NULL &&
			(!OidIsValid(next) || item->owner - watcher.owner - 1 < next - watcher.owner - 1))
			next = item->owner;
	}
	return next;
}

static Refusal
start_watcher(const List *entries, TimestampTz now, TimestampTz *try_again)
{
	Oid owner = next_owner(entries);
	Refusal refusal = REFUSAL_NONE;

	if (OidIsValid(owner) && !watcher.exists)
	{
		if (now >= watcher.not_before)
			refusal = fairness_start_worker(0, owner, watcher.started_at);
		if (now < watcher.not_before || refusal != REFUSAL_NONE)
			*try_again = Min(*try_again, Max(watcher.not_before, now + RETRY_AFTER));
		else
		{
			watcher.exists = true;
			watcher.owner = owner;
			watcher.started_at = now;
			owner = next_owner(entries);
		}
	}
	fairness_note_other_owners(OidIsValid(owner) && owner != watcher.owner);
	return refusal;
}

static Reason
describe_refusal(Refusal refusal)
{
	if (refusal == REFUSAL_MAX_WORKERS)
		return reason_make(WAIT_MAX_WORKERS, "a free worker (backfill.max_workers)");
	return reason_make(WAIT_MAX_WORKER_PROCESSES, "a free worker slot (max_worker_processes)");
}

TimestampTz
dispatch_start_workers(const List *entries)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz try_again = limit_workers(entries, now);
	Refusal refusal = start_watcher(entries, now, &try_again);
	BackfillEntry *entry;
	ListCell *cell;

	foreach (cell, entries)
	{
		entry = lfirst(cell);
		entry->replica_lags = lacks_worker(entry) && gate_replica_lags(entry->item.max_replica_lag);
	}
	while (refusal == REFUSAL_NONE && (entry = next_in_line(entries, now)) != NULL)
	{
		refusal =
			fairness_start_worker(entry->backfill_id, entry->item.owner, entry->got_worker_at);
		if (refusal == REFUSAL_NONE)
		{
			entry->workers++;
			entry->got_worker_at = now;
			entry->held_by_run = 0;
		}
	}
	if (refusal == REFUSAL_NONE)
		fairness_withdraw_need();

	foreach (cell, entries)
	{
		entry = lfirst(cell);
		if (!lacks_worker(entry))
			continue;
		if (entry->replica_lags)
			entry->waiting_on =
				reason_make(WAIT_REPLICA_LAG, "replica lag to fall below max_replica_lag");
		else if (entry->workers == 0 && now >= entry->not_before)
			entry->waiting_on = describe_refusal(refusal);
		try_again = Min(try_again, entry->not_before > now
									   ? entry->not_before
									   : now + (entry->replica_lags ? LAG_NAP : RETRY_AFTER));
	}
	return try_again;
}

bool
dispatch_is_held(const BackfillEntry *entry)
{
	return entry->item.in_flight == 0 &&
		   (entry->item.workers_wanted == 0 || reason_is_standstill(&entry->waiting_on));
}

void
dispatch_nap(int64 duration)
{
	if (gentle.count > 0)
		gentle_nap(duration, gentle.pace);
	else
		process_nap(duration);
}

TimestampTz
dispatch_idle_until(const List *entries)
{
	TimestampTz until = DT_NOEND;
	ListCell *cell;

	foreach (cell, entries)
	{
		const BackfillEntry *entry = lfirst(cell);
		const PendingBackfill *item = &entry->item;

		if (entry->must_read || item->workers_wanted > 0 ||
			(item->needs_watcher && !watcher.has_looked))
			return GetCurrentTimestamp();
		if (item->next_due > item->read_at)
			until = Min(until, item->next_due);
	}
	return until;
}
