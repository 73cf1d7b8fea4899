/*
 * reaches.c
 *		How a worker comes by the reach of its backfill's assets, and keeps it the same as others'.
 *
 * Each worker analyses the SQL itself, since views and keys may have changed since it was stored.
 * That needs locks on its tables, which the worker does not wait for: a run that is blocked must
 * have been claimed, so that it shows as running, times out and yields. It then uses the reach that
 * is stored in the backfill's activation, or failing that assumes the worst of each table written.
 * Only where that would not keep the order does it start no run until the lock is gone.
 *
 * Workers that disagreed about the order could wait for each other. So whoever finds another reach
 * than the stored one stores it under a new version, which has the others read theirs again.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "invalidations.h"
#include "queue/precedence.h"
#include "runner/overlap.h"
#include "runner/reaches.h"
#include "runner/sandbox.h"
#include "store/store.h"

/* In a transaction of its own. With "by_names" it takes no lock, and cannot fail. */
static const char *
read_reach(WorkerState *worker, Asset *asset, bool by_names)
{
	const char *text;

	sandbox_configure(asset->settings);
	store_begin();
	MemoryContextSwitchTo(worker->scratch);
	PushActiveSnapshot(GetTransactionSnapshot());
	text = by_names ? reach_to_text(reach_of_names(asset->script))
					: precedence_read_reach(worker->queue.definition, asset);
	PopActiveSnapshot();
	store_commit(false);
	MemoryContextSwitchTo(worker->scratch);
	return text;
}

static bool
is_same(const char *text, const char *other)
{
	return text != NULL && other != NULL && strcmp(text, other) == 0;
}

/* Names show what an asset writes, but not what it reads of another, nor a staging table. */
static bool
names_suffice(const Definition *definition, const Asset *asset)
{
	return !asset->waits_for_uris &&
		   (list_length(definition->assets) == 1 || !definition->has_many_runs);
}

/* Returns whether the asset's reach is no longer the stored one. It may be left with none. */
static bool
learn_reach(WorkerState *worker, Asset *asset)
{
	const Definition *definition = worker->queue.definition;
	const char *stored = asset->reach_text;
	const char *text = read_reach(worker, asset, false);

	asset->has_unread_reach = text == NULL;
	if (text == NULL && stored == NULL && !names_suffice(definition, asset))
		return false;
	if (text == NULL)
		text = stored != NULL ? stored : read_reach(worker, asset, true);
	else if (stored != NULL && !is_same(text, stored))
	{
		/* A literal such as 'now' is never the same twice, and would make versions without end. */
		const char *again = read_reach(worker, asset, false);

		asset->has_unread_reach = again == NULL;
		text = is_same(text, again) ? text : stored;
	}

	if (!is_same(text, stored) || asset->reach == NULL)
	{
		store_begin();
		precedence_set_reach(definition, asset, text);
		store_commit(false);
		MemoryContextSwitchTo(worker->scratch);
	}
	return !is_same(text, stored);
}

static void
store_reaches(WorkerState *worker, const List *assets)
{
	const Definition *definition = worker->queue.definition;
	List *names = NIL;
	List *texts = NIL;
	ListCell *cell;

	store_begin();
	if (lock_installation().extension != worker->queue.installation.extension)
		worker_exit(0);
	foreach (cell, assets)
	{
		names = lappend(names, ((Asset *) lfirst(cell))->name);
		texts = lappend(texts, ((Asset *) lfirst(cell))->reach_text);
	}
	store_rows("SELECT backfill_catalog.note_reach($1, $2, $3, $4)",
			   INT64_ARG(definition->backfill_id), INT32_ARG(definition->version),
			   ((Argument){TEXTARRAYOID, PointerGetDatum(texts_to_array(names))}),
			   ((Argument){TEXTARRAYOID, PointerGetDatum(texts_to_array(texts))}));
	store_commit(false);
	MemoryContextSwitchTo(worker->scratch);
}

void
reaches_learn(WorkerState *worker)
{
	Definition *definition = worker->queue.definition;
	List *changed = NIL;
	bool is_first = false;
	ListCell *cell;

	worker->reaches = (ReachState){.invalidations = invalidations_received().relations};
	foreach (cell, definition->assets)
	{
		Asset *asset = lfirst(cell);
		bool had_reach = asset->reach != NULL;

		/* SQL that does not parse reaches nothing; its runs will report the error. */
		if (asset->excluded || asset->script == NULL)
			continue;
		if ((!had_reach || asset->has_unread_reach || reach_is_provisional(asset->reach)) &&
			learn_reach(worker, asset))
			changed = lappend(changed, asset);
		worker->reaches.has_unread |= asset->has_unread_reach;
		if (asset->reach == NULL)
		{
			worker->reaches.missing = asset;
			continue;
		}
		is_first |= !had_reach;
		worker->reaches.has_provisional |= reach_is_provisional(asset->reach);
		overlap_add_targets(reach_tables_written(asset->reach));

		/* Of two runs of one interval, the one that read older rows must not commit last. */
		if (asset->dataset_id != 0 && reach_hides_writes(asset->reach))
			overlap_add_targets(list_make1(psprintf("asset %lld", (long long) asset->dataset_id)));
	}
	if (is_first || changed != NIL)
		precedence_prepare(definition);
	if (changed != NIL)
		store_reaches(worker, changed);
}

bool
reaches_may_have_changed(const WorkerState *worker)
{
	const ReachState *state = &worker->reaches;

	/* Each reading is used once, or a stream of invalidations could keep the worker from work. */
	if (!state->was_used)
		return false;
	return (state->has_unread && state->has_executed) ||
		   (state->has_provisional && state->invalidations != invalidations_received().relations);
}
