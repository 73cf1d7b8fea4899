/*
 * progress.c
 *		Finding runs by their time and by how far an asset has got in them.
 *
 * These reads use an MVCC snapshot. SnapshotSelf could miss a run whose update commits meanwhile,
 * and a run that is missed would not be waited for.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "queue/progress.h"
#include "store/record.h"

/* A finder remembers so many ranges, and none that is quicker to read again than to jump over. */
#define MAX_RANGES 64
#define SHORTEST_RANGE 16

static const IdRange no_ids = {NO_HIGH_ID, NO_LOW_ID};

static Progress
progress_of_status(const Record *record, Progress otherwise)
{
	if (record_text_is(record, COLUMN_status, "success"))
		return PROGRESS_SUCCEEDED;
	if (record_text_is(record, COLUMN_status, "skipped"))
		return PROGRESS_SKIPPED;
	if (record_text_is(record, COLUMN_status, "failed") ||
		record_text_is(record, COLUMN_status, "upstream_failed") ||
		record_text_is(record, COLUMN_status, "cancelled"))
		return PROGRESS_BROKEN;
	return otherwise;
}

/* An asset that has no final status of its own has its run's. A closing run executes none. */
static FoundRun
read_run(const Record *run, const char *asset, Snapshot snapshot)
{
	bool has_begun = !record_is_null(run, COLUMN_started_at);
	FoundRun found = {record_int64(run, COLUMN_run_id), record_slice(run),
					  progress_of_status(run, has_begun ? PROGRESS_UNDER_WAY : PROGRESS_NOT_BEGUN)};
	Record asset_run;

	if (!record_is_null(run, COLUMN_closes))
		found.progress = PROGRESS_SKIPPED;
	if (asset == NULL || found.progress == PROGRESS_SKIPPED || found.progress == PROGRESS_SUCCEEDED)
		return found;
	record_open(&asset_run, TABLE_ASSET_RUN, AccessShareLock);
	if (record_find_asset_run(&asset_run, snapshot, record_int64(run, COLUMN_backfill_id),
							  found.run_id, asset))
		found.progress = progress_of_status(&asset_run, found.progress);
	record_close(&asset_run);
	return found;
}

bool
progress_of(Snapshot snapshot, int64 run_id, const char *asset, FoundRun *found)
{
	Record run;
	ScanKeyData key;
	bool exists;

	record_open(&run, TABLE_RUN, AccessShareLock);
	key = record_id_key(&run, COLUMN_run_id, run_id);
	record_scan(&run, "run_run_id_key", snapshot, &key, 1);
	exists = record_next(&run, ForwardScanDirection);
	if (exists)
	{
		*found = read_run(&run, asset, run.snapshot);
		if (record_text_is(&run, COLUMN_status, "running") && !record_is_null(&run, COLUMN_asset))
			found->executing = TextDatumGetCString(record_get(&run, COLUMN_asset));
	}
	record_close(&run);
	return exists;
}

static void
scan_ids(Record *run, Snapshot snapshot, int64 backfill_id, int64 low, int64 high)
{
	ScanKeyData keys[] = {
		record_id_key(run, COLUMN_backfill_id, backfill_id),
		record_key(run, COLUMN_run_id, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(low)),
		record_key(run, COLUMN_run_id, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(high))};

	record_scan(run, "run_pkey", snapshot, keys, lengthof(keys));
}

List *
progress_slices(int64 backfill_id, IdRange ids)
{
	List *slices = NIL;
	Record run;

	record_open(&run, TABLE_RUN, AccessShareLock);
	scan_ids(&run, GetLatestSnapshot(), backfill_id, ids.low, ids.high);
	while (record_next(&run, ForwardScanDirection))
	{
		Slice *slice = palloc(sizeof(Slice));

		*slice = record_slice(&run);
		slices = lappend(slices, slice);
	}
	record_close(&run);
	return slices;
}

/* Read the first or last run with an id within these. Returns its id, or 0. */
static int64
read_end(Record *run, Snapshot snapshot, int64 backfill_id, IdRange ids, ScanDirection direction)
{
	scan_ids(run, snapshot, backfill_id, ids.low, ids.high);
	return record_next(run, direction) ? record_int64(run, COLUMN_run_id) : 0;
}

/* Ids rise with time, so this is a binary search. They may have gaps. */
int64
progress_run_at(Snapshot snapshot, int64 backfill_id, TimestampTz at)
{
	IdRange all = {NO_LOW_ID, NO_HIGH_ID};
	Record run;
	int64 low;
	int64 high;

	snapshot = RegisterSnapshot(snapshot);
	record_open(&run, TABLE_RUN, AccessShareLock);
	low = read_end(&run, snapshot, backfill_id, all, ForwardScanDirection);
	high = read_end(&run, snapshot, backfill_id, all, BackwardScanDirection);
	while (low < high)
	{
		int64 middle = high - (high - low) / 2;
		int64 probe =
			read_end(&run, snapshot, backfill_id, (IdRange){middle, high}, ForwardScanDirection);

		if (probe != 0 && record_slice(&run).has_interval && record_slice(&run).start <= at)
			low = probe;
		else
			high = middle - 1;
	}
	record_close(&run);
	UnregisterSnapshot(snapshot);
	return low;
}

static IdRange
joined(IdRange a, IdRange b)
{
	return (IdRange){Min(a.low, b.low), Max(a.high, b.high)};
}

static const IdRange *
recall(const RunFinder *finder, int64 run_id)
{
	ListCell *cell;

	foreach (cell, finder->unwanted)
	{
		const IdRange *known = lfirst(cell);

		if (known->low <= run_id && run_id <= known->high)
			return known;
	}
	return NULL;
}

/* The list is in the order of use, and forgets the range that has gone unused longest. */
static void
remember(RunFinder *finder, IdRange ids)
{
	MemoryContext caller;
	IdRange *kept;
	ListCell *cell;

	if (ids.low > ids.high)
		return;
	foreach (cell, finder->unwanted)
	{
		IdRange *known = lfirst(cell);

		if (known->low - 1 > ids.high || ids.low - 1 > known->high)
			continue;
		ids = joined(ids, *known);
		pfree(known);
		finder->unwanted = foreach_delete_current(finder->unwanted, cell);
	}
	if (ids.high - ids.low < SHORTEST_RANGE)
		return;

	if (list_length(finder->unwanted) == MAX_RANGES)
	{
		pfree(linitial(finder->unwanted));
		finder->unwanted = list_delete_first(finder->unwanted);
	}
	caller = MemoryContextSwitchTo(finder->context);
	kept = palloc(sizeof(IdRange));
	*kept = ids;
	finder->unwanted = lappend(finder->unwanted, kept);
	MemoryContextSwitchTo(caller);
}

/* Only the side that the scan starts from needs a search. At the other, it sees the span end. */
static void
narrow_start(RunRange *range, Snapshot snapshot, int64 backfill_id)
{
	if (!range->span.has_interval)
		return;
	if (range->descending && range->high == NO_HIGH_ID && range->span.end != DT_NOEND)
		range->high = progress_run_at(snapshot, backfill_id, range->span.end - 1);
	else if (!range->descending && range->low == NO_LOW_ID && range->span.start != DT_NOBEGIN)
		range->low = progress_run_at(snapshot, backfill_id, range->span.start);
}

static bool
is_beyond(const RunRange *range, Slice slice)
{
	if (!range->span.has_interval || !slice.has_interval)
		return false;
	return range->descending ? slice.end <= range->span.start : slice.start >= range->span.end;
}

bool
progress_find(RunFinder *finder, RunRange range, RunTest test, void *argument, FoundRun *found)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	IdRange unwanted = no_ids; /* the runs since the last wanted one */
	bool is_found = false;
	Record run;

	narrow_start(&range, snapshot, finder->backfill_id);
	record_open(&run, TABLE_RUN, AccessShareLock);
	scan_ids(&run, snapshot, finder->backfill_id, range.low, range.high);
	while (!is_found &&
		   record_next(&run, range.descending ? BackwardScanDirection : ForwardScanDirection) &&
		   !is_beyond(&range, record_slice(&run)))
	{
		const IdRange *known = recall(finder, record_int64(&run, COLUMN_run_id));

		CHECK_FOR_INTERRUPTS();
		if (known != NULL)
		{
			unwanted = joined(unwanted, *known);
			scan_ids(&run, snapshot, finder->backfill_id,
					 range.descending ? range.low : known->high + 1,
					 range.descending ? known->low - 1 : range.high);
			continue;
		}

		*found = read_run(&run, finder->asset, snapshot);
		if (!(found->progress & finder->wanted) && found->run_id != range.unsettled)
		{
			unwanted = joined(unwanted, (IdRange){found->run_id, found->run_id});
			continue;
		}
		remember(finder, unwanted);
		unwanted = no_ids;
		is_found = (found->progress & finder->wanted) &&
				   slices_may_overlap(&found->slice, &range.span) &&
				   (test == NULL || test(found, argument));
	}
	remember(finder, unwanted);
	record_close(&run);
	UnregisterSnapshot(snapshot);
	return is_found;
}
