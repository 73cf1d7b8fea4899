/*
 * freshness.c
 *		What a worker finds out before an attempt, so that its success can say what is stale.
 *
 * Every change that has been noted so far is turned into marks first. The attempt starts
 * after that, and so sees those changes; any other will be in a later round (src/stale/README.md).
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "queue/precedence.h"
#include "reach/changes.h"
#include "runner/freshness.h"
#include "runner/sandbox.h"
#include "runner/watchdog.h"
#include "store/store.h"

static List *
writes_of(const Definition *definition, const Claim *claim)
{
	Part part = {definition, claim->asset, claim->slice, true};
	List *texts;

	PushActiveSnapshot(GetTransactionSnapshot());
	texts = extent_writes_to_texts(claim->asset->reach, precedence_extent(&part),
								   definition->emptied_tables);

	/* Most assets do not read their own past. Saying so here spares each run that news. */
	if (!texts_contain(texts, "stage") &&
		extent_neighbourhood(part.extent, claim->asset->reach, false, true).end <= claim->slice.end)
		texts = list_concat(list_make2("apart", ""), texts);
	PopActiveSnapshot();
	return texts;
}

/* As a summary of all history does. An excluded asset might read it as a staging table. */
static bool
supersedes_earlier_runs(const Definition *definition, const Asset *asset)
{
	ListCell *cell;

	foreach (cell, definition->assets)
	{
		if (((Asset *) lfirst(cell))->excluded)
			return false;
	}
	return definition->refilled_table == NULL && reach_replaces_all(asset->reach);
}

Freshness
freshness_read(WorkerState *worker, const Claim *claim)
{
	const Definition *definition = worker->queue.definition;
	Freshness freshness = {0};
	const Row *row;

	if (claim->asset->dataset_id == 0 || !claim->slice.has_interval)
		return freshness;

	/* A reach may call the owner's functions, so this can be cancelled and time out too. */
	watchdog_arm(definition->timeout);
	sandbox_configure(claim->asset->settings);
	store_begin();
	MemoryContextSwitchTo(worker->scratch);
	row =
		store_row("SELECT * FROM backfill_catalog.begin_attempt($1, $2, $3)",
				  INT64_ARG(claim->run_id), text_arg(claim->asset->name), BOOL_ARG(claim->is_poll));
	freshness = (Freshness){.is_needless = row_bool(row, "is_needless"),
							.is_marked = row_bool(row, "is_marked"),
							.is_outdated = row_bool(row, "is_outdated"),
							.round = row_int64(row, "round")};
	if (!freshness.is_needless && !claim->is_poll && claim->asset->reach != NULL)
	{
		freshness.writes = texts_to_array(writes_of(definition, claim));
		freshness.renews_past =
			!freshness.is_outdated && supersedes_earlier_runs(definition, claim->asset);
	}
	store_commit(false);
	MemoryContextSwitchTo(worker->scratch);
	watchdog_disarm();
	return freshness;
}
