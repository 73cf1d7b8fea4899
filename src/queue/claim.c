/*
 * claim.c
 *		Finding the next run, and claiming it.
 *
 * A run of bare SQL that has never been parked is claimed here, directly. Anything else is left to
 * the state machine in sql/private/45_runs.sql.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "queue/claim.h"
#include "store/store.h"

/* Between runs that are shorter than this, in microseconds, parked runs are not looked for. */
#define PARKED_EVERY 2000

/* One look for a run. */
typedef struct Search
{
	Queue *queue;
	ReserveRun reserve;
	void *argument;
	bool only_directly;
	Claim *claim;
	int refused;
	ClaimOutcome outcome;
} Search;

static ClaimOutcome
read_task(const Queue *queue, const Row *task, Claim *claim)
{
	const char *verdict = row_text(task, "verdict");

	if (verdict == NULL || strcmp(verdict, "none") == 0)
		return CLAIM_AGAIN;
	if (strcmp(verdict, "blocked") == 0)
		return CLAIM_NOTHING;

	claim->token = row_int32(task, "claim");
	claim->version = queue->definition->version;
	claim->started_at = row_int64(task, "started_at");
	claim->asset = definition_asset(queue->definition, row_text(task, "asset"));
	claim->attempt = row_int32(task, "attempt");
	claim->is_poll = strcmp(verdict, "poll") == 0;
	claim->is_last = row_bool(task, "last");
	claim->has_asset_run = true;
	ItemPointerSetInvalid(&claim->location);
	return CLAIM_MADE;
}

static void
claim_directly(Queue *queue, Record *run, Claim *claim)
{
	Assert(list_length(queue->definition->assets) == 1);
	claim->token = DatumGetInt32(record_get(run, COLUMN_claim)) + 1;
	claim->version = queue->definition->version;
	claim->started_at = GetCurrentTimestamp();
	claim->asset = linitial(queue->definition->assets);
	claim->attempt = DatumGetInt32(record_get(run, COLUMN_attempts)) + 1;
	claim->is_last = true;

	tally_count(&queue->tally, run, -1);
	record_set(run, COLUMN_status, CStringGetTextDatum("running"));
	record_set(run, COLUMN_claim, Int32GetDatum(claim->token));
	record_set(run, COLUMN_pid, Int32GetDatum(MyProcPid));
	record_set(run, COLUMN_asset, CStringGetTextDatum(claim->asset->name));
	record_set(run, COLUMN_started_at, TimestampTzGetDatum(claim->started_at));
	record_set(run, COLUMN_attempt_started_at, TimestampTzGetDatum(claim->started_at));
	tally_count(&queue->tally, run, 1);
	record_update(run);
	claim->location = run->location;
	queue_note_start(queue, claim->started_at);
}

/*
 * Go past a run that may not start now, unless too many have been passed already: runs should stay
 * roughly in order. It is parked, since the cursor would otherwise stay at it, and every later
 * claim would walk over all the runs that have been done meanwhile.
 */
static bool
pass_over(Search *search, Record *run)
{
	if (++search->refused >= search->queue->definition->width)
		return false;
	if (record_is_null(run, COLUMN_not_before) && record_try_lock(run))
	{
		record_set(run, COLUMN_not_before, TimestampTzGetDatum(GetCurrentTimestamp()));
		record_update(run);
	}
	return true;
}

static Slice
slice_of(const Record *run)
{
	if (record_is_null(run, COLUMN_interval_start))
		return (Slice){.has_interval = false};
	return slice_of_interval(record_int64(run, COLUMN_interval_start),
							 record_int64(run, COLUMN_interval_end));
}

/* Returns false if the search should go on to the next run. */
static bool
try_run(Record *run, void *argument)
{
	Search *search = argument;
	Claim *claim = search->claim;
	bool directly = search->queue->definition->is_simple && record_is_null(run, COLUMN_not_before);
	Reservation reservation;

	*claim = (Claim){.run_id = record_int64(run, COLUMN_run_id), .slice = slice_of(run)};
	reservation = search->reserve(claim->run_id, &claim->slice, search->argument);
	if (reservation != RESERVED)
		return reservation == RESERVATION_REFUSED && !pass_over(search, run);

	if (!directly && search->only_directly)
		search->outcome = CLAIM_AGAIN;
	else if (!record_try_lock(run))
		return false;
	else if (directly)
	{
		claim_directly(search->queue, run, claim);
		search->outcome = CLAIM_MADE;
	}
	else
		search->outcome = read_task(
			search->queue,
			store_row("SELECT * FROM backfill_catalog.take_run($1)", INT64_ARG(claim->run_id)),
			claim);
	return true;
}

ClaimOutcome
queue_claim(Queue *queue, ReserveRun reserve, void *argument, bool only_directly, Claim *claim)
{
	Search search = {.queue = queue,
					 .reserve = reserve,
					 .argument = argument,
					 .only_directly = only_directly,
					 .claim = claim,
					 .outcome = CLAIM_NOTHING};
	TimestampTz now = GetCurrentTimestamp();
	int which = ORDER_UNPARKED;

	Assert(queue->is_current);
	if (!only_directly || now - queue->looked_at_parked >= PARKED_EVERY)
	{
		which |= ORDER_PARKED;
		queue->looked_at_parked = now;
	}
	order_visit(&queue->cursor, &queue->run, which, try_run, &search);
	return search.outcome == CLAIM_NOTHING && search.refused > 0 ? CLAIM_OVERLAPS : search.outcome;
}

bool
queue_continue(Queue *queue, Claim *claim, bool may_claim)
{
	const Row *task =
		store_row("SELECT * FROM backfill_catalog.continue_run($1, $2, $3)",
				  INT64_ARG(claim->run_id), INT32_ARG(claim->token), BOOL_ARG(may_claim));

	return read_task(queue, task, claim) == CLAIM_MADE;
}

void
queue_report_poll(const Claim *claim, bool holds, bool quick)
{
	store_rows("SELECT backfill_catalog.report_poll($1, $2, $3, $4, $5)", INT64_ARG(claim->run_id),
			   INT32_ARG(claim->token), INT32_ARG(claim->version), BOOL_ARG(holds),
			   BOOL_ARG(quick));
}

void
queue_fail(const Claim *claim, const char *kind, const ErrorData *error)
{
	store_rows("SELECT backfill_catalog.report_failure($1, $2, $3, $4, $5, $6, $7, $8)",
			   INT64_ARG(claim->run_id), INT32_ARG(claim->token), text_arg(kind),
			   text_arg(unpack_sql_state(error->sqlerrcode)), text_arg(error->message),
			   text_arg(error->detail), text_arg(error->hint), text_arg(error->context));
}
