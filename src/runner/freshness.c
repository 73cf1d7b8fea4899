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
#include "store/record.h"
#include "store/store.h"
#include "store/version.h"

/* With a dataset of 0, of any. */
static bool
has_rows(Table table, const char *index, int64 dataset_id)
{
	Record record;
	ScanKeyData key;
	bool found;

	record_open(&record, table, AccessShareLock);
	if (dataset_id != 0)
		key = record_id_key(&record, COLUMN_dataset_id, dataset_id);
	record_scan(&record, index, SnapshotSelf, &key, dataset_id != 0 ? 1 : 0);
	found = record_next(&record, ForwardScanDirection);
	record_close(&record);
	return found;
}

/*
 * Whether nothing has happened since the last catching up found no mark, which is several times
 * quicker to see than to catch up again. The tables are read in the order that changes pass them.
 */
static bool
is_as_before(const Asset *asset)
{
	Record dataset;
	ScanKeyData key;
	bool is_same;

	version_require_schema();
	if (!asset->was_unmarked || has_rows(TABLE_SOURCE_CHANGE, "source_change_in_order", 0) ||
		has_rows(TABLE_ASSET_CHANGE, "asset_change_of_dataset", 0) ||
		has_rows(TABLE_NEWS, "news_of_dataset", asset->dataset_id))
		return false;
	record_open(&dataset, TABLE_DATASET, AccessShareLock);
	key = record_id_key(&dataset, COLUMN_dataset_id, asset->dataset_id);
	record_scan(&dataset, "dataset_pkey", SnapshotSelf, &key, 1);
	is_same = record_next(&dataset, ForwardScanDirection) &&
			  record_int64(&dataset, COLUMN_round) == asset->round;
	record_close(&dataset);
	return is_same;
}

static Freshness
catch_up(const Claim *claim)
{
	Asset *asset = claim->asset;
	const Row *row =
		store_row("SELECT * FROM backfill_catalog.begin_attempt($1, $2, $3)",
				  INT64_ARG(claim->run_id), text_arg(asset->name), BOOL_ARG(claim->is_poll));

	asset->was_unmarked = row_bool(row, "is_unmarked");
	asset->round = row_int64(row, "round");
	asset->is_outdated = row_bool(row, "is_outdated");
	return (Freshness){.is_needless = row_bool(row, "is_needless"),
					   .is_marked = row_bool(row, "is_marked"),
					   .is_outdated = asset->is_outdated,
					   .round = asset->round};
}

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

/*
 * Does each run replace all that earlier ones wrote, as a summary of all history does? With an
 * excluded asset it is not assumed, since that one might read the table as a staging table.
 */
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

	if (claim->asset->dataset_id == 0 || !claim->slice.has_interval)
		return freshness;

	/* A reach may call the owner's functions, so this can be cancelled and time out too. */
	watchdog_arm(definition->timeout);
	sandbox_configure(claim->asset->settings);
	store_begin();
	MemoryContextSwitchTo(worker->scratch);
	freshness = is_as_before(claim->asset) ? (Freshness){.round = claim->asset->round,
														 .is_outdated = claim->asset->is_outdated}
										   : catch_up(claim);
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
