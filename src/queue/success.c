/*
 * success.c
 *		Recording an attempt's success, in the transaction that did the work.
 */
#include "postgres.h"

#include "commands/sequence.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "queue/claim.h"
#include "store/store.h"

/* Under the backfill's lock, nobody else changes the rows of a run that we have claimed. */
static bool
find_claimed_run(Record *run, const Claim *claim)
{
	if (!record_fetch(run, claim->location) || record_int64(run, COLUMN_run_id) != claim->run_id)
	{
		ScanKeyData key = record_id_key(run, COLUMN_run_id, claim->run_id);

		record_scan(run, "run_run_id_key", SnapshotSelf, &key, 1);
		if (!record_next(run, ForwardScanDirection))
			return false;
	}
	return DatumGetInt32(record_get(run, COLUMN_claim)) == claim->token &&
		   record_text_is(run, COLUMN_status, "running");
}

static void
add_rows(Record *record, const RowCounts *rows)
{
	if (!rows->known)
		return;
	record_add(record, COLUMN_rows_inserted, rows->inserted);
	record_add(record, COLUMN_rows_updated, rows->updated);
	record_add(record, COLUMN_rows_deleted, rows->deleted);
	record_add(record, COLUMN_rows_unchanged, rows->unchanged);
}

static void
set_succeeded(Record *record)
{
	record_set(record, COLUMN_status, CStringGetTextDatum("success"));
	record_set_null(record, COLUMN_sqlstate);
	record_set_null(record, COLUMN_error);
}

static void
update_run(Record *run, const Claim *claim, const RowCounts *rows, int64 wal_bytes, TimestampTz now)
{
	int32 attempts = DatumGetInt32(record_get(run, COLUMN_attempts));

	record_set(run, COLUMN_attempts, Int32GetDatum(Max(attempts, claim->attempt)));
	record_set_null(run, COLUMN_asset);
	record_set_null(run, COLUMN_attempt_started_at);
	record_add(run, COLUMN_wal_bytes, wal_bytes);
	add_rows(run, rows);
	if (claim->is_last)
	{
		set_succeeded(run);
		record_set(run, COLUMN_finished_at, TimestampTzGetDatum(now));
	}
	record_update(run);
}

static void
insert_attempt(int64 backfill_id, const Claim *claim, const RowCounts *rows, TimestampTz now)
{
	Record attempt;

	record_open(&attempt, TABLE_ATTEMPT, RowExclusiveLock);
	record_set(&attempt, COLUMN_backfill_id, Int64GetDatum(backfill_id));
	record_set(&attempt, COLUMN_run_id, Int64GetDatum(claim->run_id));
	record_set(&attempt, COLUMN_asset, CStringGetTextDatum(claim->asset->name));
	record_set(&attempt, COLUMN_attempt, Int32GetDatum(claim->attempt));
	record_set(&attempt, COLUMN_started_at, TimestampTzGetDatum(claim->started_at));
	record_set(&attempt, COLUMN_finished_at, TimestampTzGetDatum(now));
	set_succeeded(&attempt);
	add_rows(&attempt, rows);
	record_insert(&attempt);
	record_close(&attempt);
}

static void
update_asset_run(int64 backfill_id, const Claim *claim)
{
	Record asset_run;

	record_open(&asset_run, TABLE_ASSET_RUN, RowExclusiveLock);
	if (!record_find_asset_run(&asset_run, SnapshotSelf, backfill_id, claim->run_id,
							   claim->asset->name))
		elog(ERROR, "run %lld has no record of asset \"%s\"", (long long) claim->run_id,
			 claim->asset->name);
	set_succeeded(&asset_run);
	record_update(&asset_run);
	record_close(&asset_run);
}

/* Begin a row about the claim's asset and interval. */
static void
open_for_interval(Record *record, Table table, const Claim *claim)
{
	record_open(record, table, RowExclusiveLock);
	record_set(record, COLUMN_dataset_id, Int64GetDatum(claim->asset->dataset_id));
	record_set(record, COLUMN_span_start, TimestampTzGetDatum(claim->slice.start));
	record_set(record, COLUMN_span_end, TimestampTzGetDatum(claim->slice.end));
}

static void
insert_and_close(Record *record)
{
	record_insert(record);
	record_close(record);
}

static void
insert_coverage(const Claim *claim)
{
	/* An attempt that began while its interval was open may have missed rows. */
	const char *outcome = claim->started_at >= claim->slice.end ? "covered" : "early";
	int64 event_id = nextval_internal(store_relation("event_id_seq"), false);
	Record coverage;

	open_for_interval(&coverage, TABLE_COVERAGE, claim);
	record_set(&coverage, COLUMN_event_id, Int64GetDatum(event_id));
	record_set(&coverage, COLUMN_outcome, CStringGetTextDatum(outcome));
	insert_and_close(&coverage);
}

static bool
may_have_changed_rows(const Claim *claim, const RowCounts *rows)
{
	return !rows->known || rows->has_more || rows->inserted + rows->updated + rows->deleted > 0 ||
		   claim->asset->reach == NULL || reach_hides_writes(claim->asset->reach);
}

void
queue_renew(const Claim *claim, const Freshness *freshness, const RowCounts *rows)
{
	Datum now = TimestampTzGetDatum(GetCurrentTimestamp());
	Record record;

	if (claim->asset->dataset_id == 0 || !claim->slice.has_interval)
		return;
	if (freshness->is_marked || freshness->renews_past)
	{
		open_for_interval(&record, TABLE_RENEWAL, claim);
		if (freshness->renews_past)
			record_set(&record, COLUMN_span_start, TimestampTzGetDatum(DT_NOBEGIN));
		record_set(&record, COLUMN_round, Int64GetDatum(freshness->round));
		insert_and_close(&record);
	}
	if (freshness->is_outdated)
	{
		open_for_interval(&record, TABLE_NEWS, claim);
		record_set(&record, COLUMN_origin, CStringGetTextDatum("definition"));
		record_set(&record, COLUMN_changed_at, now);
		insert_and_close(&record);
	}
	if (may_have_changed_rows(claim, rows))
	{
		open_for_interval(&record, TABLE_ASSET_CHANGE, claim);
		record_set(&record, COLUMN_changed_at, now);
		if (freshness->writes != NULL)
			record_set(&record, COLUMN_writes, PointerGetDatum(freshness->writes));
		insert_and_close(&record);
	}
}

bool
queue_succeed(Queue *queue, const Claim *claim, const RowCounts *rows, int64 wal_bytes)
{
	TimestampTz now = GetCurrentTimestamp();

	Assert(!claim->is_poll);
	if (!find_claimed_run(&queue->run, claim))
		return false;
	order_pass(&queue->cursor, claim->run_id);
	queue->moved_run = claim->run_id;
	tally_count(&queue->tally, &queue->run, -1);
	update_run(&queue->run, claim, rows, wal_bytes, now);
	tally_count(&queue->tally, &queue->run, 1);
	queue->tally.progressed_at = now;

	insert_attempt(queue->cursor.backfill_id, claim, rows, now);
	if (claim->has_asset_run)
		update_asset_run(queue->cursor.backfill_id, claim);
	if (claim->asset->dataset_id != 0 && claim->slice.has_interval)
		insert_coverage(claim);
	return true;
}
