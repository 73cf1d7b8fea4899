/*
 * claim.c
 *		Finding the next run, and claiming it.
 *
 * A run of bare SQL that has never been parked is claimed here, directly. Anything else is left to
 * the state machine in sql/private/45_runs.sql.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "queue/claim.h"
#include "store/record.h"
#include "store/store.h"

/* One look for a run. */
typedef struct Search
{
	Queue *queue;
	ReserveInterval reserve;
	void *argument;
	bool only_directly;
	Claim *claim;
	Record run;
	int refused;
} Search;

static ScanKeyData
backfill_key(const Record *record, const Queue *queue)
{
	return record_key(record, COLUMN_backfill_id, BTEqualStrategyNumber, F_INT8EQ,
					  Int64GetDatum(queue->backfill_id));
}

static bool
is_of_backfill(const Record *record, const Queue *queue)
{
	return DatumGetInt64(record_get(record, COLUMN_backfill_id)) == queue->backfill_id;
}

/* Another worker may be updating the row, and a scan can then miss it; SQL cannot. */
static bool
find_backfill(Record *backfill, const Queue *queue)
{
	if (record_fetch(backfill, queue->backfill_location) && is_of_backfill(backfill, queue))
		return true;
	do
	{
		ScanKeyData key = backfill_key(backfill, queue);

		record_scan(backfill, INDEX_BACKFILL_BY_ID, &key, 1);
		if (record_next(backfill, ForwardScanDirection))
			return true;
	} while (store_rows("SELECT FROM backfill_catalog.backfill WHERE backfill_id = $1",
						INT64_ARG(queue->backfill_id)) != NIL);
	return false;
}

LockOutcome
queue_enter(Queue *queue, bool may_give_way)
{
	LockOutcome outcome =
		lock_backfill_shared(queue->installation, queue->backfill_id, may_give_way);
	Record backfill;

	if (outcome != LOCK_TAKEN)
		return outcome;

	PushActiveSnapshot(GetTransactionSnapshot());
	queue->tally = (Tally){0};
	queue->is_current = false;
	record_open(&backfill, TABLE_BACKFILL);
	if (find_backfill(&backfill, queue))
	{
		queue->backfill_location = backfill.location;
		queue->epoch = DatumGetInt64(record_get(&backfill, COLUMN_tally_epoch));
		queue->has_started = !record_is_null(&backfill, COLUMN_started_at);
		queue->is_current =
			queue->definition != NULL &&
			queue->definition->version == DatumGetInt32(record_get(&backfill, COLUMN_version));
	}
	record_close(&backfill);
	return LOCK_TAKEN;
}

static void
add_tally(Record *record, const Tally *tally)
{
	record_add(record, COLUMN_queued, -tally->claimed);
	record_add(record, COLUMN_polling, 0);
	record_add(record, COLUMN_running, tally->claimed - tally->succeeded);
	record_add(record, COLUMN_success, tally->succeeded);
	record_add(record, COLUMN_failed, 0);
	record_add(record, COLUMN_cancelled, 0);
	record_add(record, COLUMN_counted, tally->counted);
	record_add(record, COLUMN_rows_inserted, tally->rows.inserted);
	record_add(record, COLUMN_rows_updated, tally->rows.updated);
	record_add(record, COLUMN_rows_deleted, tally->rows.deleted);
	record_add(record, COLUMN_rows_unchanged, tally->rows.unchanged);
}

static bool
update_own_tally(Record *record, const Queue *queue)
{
	if (!record_fetch(record, queue->tally_location) || !is_of_backfill(record, queue) ||
		DatumGetInt64(record_get(record, COLUMN_epoch)) != queue->epoch)
		return false;
	add_tally(record, &queue->tally);
	return record_update(record, false);
}

void
queue_leave(Queue *queue)
{
	const Tally *tally = &queue->tally;
	Record record;

	if (tally->claimed != 0 || tally->succeeded != 0 || tally->rows.known)
	{
		record_open(&record, TABLE_TALLY);
		if (!update_own_tally(&record, queue))
		{
			memset(record.nulls, true, sizeof(record.nulls));
			record_set(&record, COLUMN_backfill_id, Int64GetDatum(queue->backfill_id));
			record_set(&record, COLUMN_epoch, Int64GetDatum(queue->epoch));
			add_tally(&record, tally);
			record_insert(&record);
		}
		queue->tally_location = record.location;
		record_close(&record);
	}
	PopActiveSnapshot();
}

void
queue_reload(Queue *queue)
{
	if (queue->definition != NULL)
		definition_free(queue->definition);
	queue->definition = NULL;
	queue->definition = definition_load(queue->backfill_id);
	if (queue->definition != NULL)
		queue->cursor = queue->definition->position;
}

static ClaimOutcome
read_task(const Queue *queue, const Row *task, Claim *claim)
{
	const char *verdict = row_text(task, "verdict");

	if (verdict == NULL || strcmp(verdict, "none") == 0)
		return CLAIM_AGAIN;
	if (strcmp(verdict, "blocked") == 0)
		return CLAIM_NOTHING;

	claim->token = row_int32(task, "claim");
	claim->started_at = row_int64(task, "started_at");
	claim->asset = definition_asset(queue->definition, row_text(task, "asset"));
	claim->attempt = row_int32(task, "attempt");
	claim->is_poll = strcmp(verdict, "poll") == 0;
	claim->is_last = row_bool(task, "last");
	claim->has_asset_run = true;
	ItemPointerSetInvalid(&claim->location);
	return CLAIM_MADE;
}

/* If another worker is changing the row, it is doing this or has done. */
static void
note_start(const Queue *queue, TimestampTz started_at)
{
	Record backfill;

	record_open(&backfill, TABLE_BACKFILL);
	if (find_backfill(&backfill, queue) && record_is_null(&backfill, COLUMN_started_at))
	{
		record_set(&backfill, COLUMN_started_at, TimestampTzGetDatum(started_at));
		(void) record_update(&backfill, false);
	}
	record_close(&backfill);
}

static bool
claim_directly(Queue *queue, Record *run, Claim *claim)
{
	claim->token = DatumGetInt32(record_get(run, COLUMN_claim)) + 1;
	claim->started_at = GetCurrentTimestamp();
	claim->asset = linitial(queue->definition->assets);
	claim->attempt = DatumGetInt32(record_get(run, COLUMN_attempts)) + 1;
	claim->is_last = true;

	record_set(run, COLUMN_status, CStringGetTextDatum("running"));
	record_set(run, COLUMN_claim, Int32GetDatum(claim->token));
	record_set(run, COLUMN_pid, Int32GetDatum(MyProcPid));
	record_set(run, COLUMN_asset, CStringGetTextDatum(claim->asset->name));
	record_set(run, COLUMN_started_at, TimestampTzGetDatum(claim->started_at));
	record_set(run, COLUMN_attempt_started_at, TimestampTzGetDatum(claim->started_at));
	if (!record_update(run, false))
		return false;
	claim->location = run->location;
	queue->tally.claimed++;
	if (!queue->has_started)
		note_start(queue, claim->started_at);
	return true;
}

/*
 * Only so many runs are passed over, which keeps them roughly in order. Each is parked, or the
 * cursor would stay at it, and every claim would walk over all that has been done since.
 */
static bool
pass_over(Search *search)
{
	Record *run = &search->run;

	if (++search->refused >= search->queue->definition->width)
		return false;
	if (record_is_null(run, COLUMN_not_before))
	{
		record_set(run, COLUMN_not_before, TimestampTzGetDatum(GetCurrentTimestamp()));
		(void) record_update(run, false);
	}
	return true;
}

/* Try for the run at hand. Returns false if the search should go on to the next. */
static bool
try_run(Search *search, bool directly, ClaimOutcome *outcome)
{
	Record *run = &search->run;
	Claim *claim = search->claim;

	if (record_is_contended(run))
		return false;

	*claim = (Claim){
		.run_id = DatumGetInt64(record_get(run, COLUMN_run_id)),
		.interval_start = DatumGetTimestampTz(record_get(run, COLUMN_interval_start)),
		.interval_end = DatumGetTimestampTz(record_get(run, COLUMN_interval_end)),
	};
	if (!search->reserve(claim->interval_start, claim->interval_end, search->argument))
	{
		*outcome = CLAIM_OVERLAPS;
		return !pass_over(search);
	}
	if (!directly && search->only_directly)
		*outcome = CLAIM_AGAIN;
	else if (!directly)
		*outcome = read_task(
			search->queue,
			store_row("SELECT * FROM backfill_catalog.take_run($1)", INT64_ARG(claim->run_id)),
			claim);
	else if (claim_directly(search->queue, run, claim))
		*outcome = CLAIM_MADE;
	else
		return false;
	return true;
}

static bool
search_parked(Search *search, ClaimOutcome *outcome)
{
	Record *run = &search->run;
	ScanKeyData keys[] = {backfill_key(run, search->queue),
						  record_key(run, COLUMN_not_before, BTLessEqualStrategyNumber,
									 F_TIMESTAMPTZ_LE, TimestampTzGetDatum(GetCurrentTimestamp()))};

	record_scan(run, INDEX_RUN_PARKED, keys, lengthof(keys));
	while (record_next(run, ForwardScanDirection))
	{
		if (try_run(search, false, outcome))
			return true;
	}
	return false;
}

/* The cursor stops at the first queued run, since whoever is claiming that may yet roll back. */
static void
search_queue(Search *search, ClaimOutcome *outcome)
{
	Queue *queue = search->queue;
	Record *run = &search->run;
	bool backward = queue->definition->newest_first;
	bool directly = queue->definition->is_simple;
	bool cursor_stopped = false;
	ScanKeyData keys[] = {
		backfill_key(run, queue),
		record_key(run, COLUMN_interval_start,
				   backward ? BTLessEqualStrategyNumber : BTGreaterEqualStrategyNumber,
				   backward ? F_TIMESTAMPTZ_LE : F_TIMESTAMPTZ_GE,
				   TimestampTzGetDatum(queue->cursor))};

	record_scan(run, INDEX_RUN_BY_START, keys, lengthof(keys));
	while (record_next(run, backward ? BackwardScanDirection : ForwardScanDirection))
	{
		CHECK_FOR_INTERRUPTS();
		if (!cursor_stopped)
			queue->cursor = DatumGetTimestampTz(record_get(run, COLUMN_interval_start));
		if (!record_text_is(run, COLUMN_status, "queued") ||
			!record_is_null(run, COLUMN_not_before))
			continue;
		cursor_stopped = true;
		if (try_run(search, directly, outcome))
			return;
	}
}

ClaimOutcome
queue_claim(Queue *queue, ReserveInterval reserve, void *argument, bool only_directly, Claim *claim)
{
	Search search = {.queue = queue,
					 .reserve = reserve,
					 .argument = argument,
					 .only_directly = only_directly,
					 .claim = claim};
	ClaimOutcome outcome = CLAIM_NOTHING;

	record_open(&search.run, TABLE_RUN);
	if (!search_parked(&search, &outcome))
		search_queue(&search, &outcome);
	record_close(&search.run);
	return outcome == CLAIM_NOTHING && search.refused > 0 ? CLAIM_OVERLAPS : outcome;
}

bool
queue_continue(Queue *queue, Claim *claim, bool poll_holds)
{
	const Row *task =
		store_row("SELECT * FROM backfill_catalog.continue_run($1, $2, $3)",
				  INT64_ARG(claim->run_id), INT32_ARG(claim->token), BOOL_ARG(poll_holds));

	return read_task(queue, task, claim) == CLAIM_MADE;
}

void
queue_fail(const Claim *claim, const char *kind, const ErrorData *error)
{
	store_rows("SELECT backfill_catalog.report_failure($1, $2, $3, $4, $5, $6, $7, $8)",
			   INT64_ARG(claim->run_id), INT32_ARG(claim->token), text_arg(kind),
			   text_arg(unpack_sql_state(error->sqlerrcode)), text_arg(error->message),
			   text_arg(error->detail), text_arg(error->hint), text_arg(error->context));
}
