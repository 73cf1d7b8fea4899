/*
 * claim.c
 *		Finding the next run, and claiming it.
 *
 * A run of bare SQL that has never been parked is claimed here, directly, if it is its turn.
 * Anything else is left to the state machine in sql/private/45_runs.sql.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "queue/claim.h"
#include "store/store.h"

/* Between runs that are shorter than this, in microseconds, parked runs are not looked for. */
#define PARKED_EVERY 2000

/* One look for a run. */
typedef struct Search
{
	Queue *queue;
	bool only_directly;
	Claim *claim;
	int refused;
	bool is_blocked; /* the first run may not start, nor any behind it */
	ClaimOutcome outcome;
} Search;

/* The queue whose state machine is being called, for the questions that it asks in return. */
static Queue *advancing = NULL;

static ClaimOutcome
read_task(const Queue *queue, const Row *task, Claim *claim)
{
	const char *verdict = row_text(task, "verdict");

	if (verdict == NULL || strcmp(verdict, "none") == 0)
		return CLAIM_AGAIN;
	if (strcmp(verdict, "blocked") == 0)
		return CLAIM_NOTHING;
	if (strcmp(verdict, "overlaps") == 0)
		return CLAIM_OVERLAPS;

	claim->token = row_int32(task, "claim");
	claim->version = queue->definition->version;
	claim->started_at = row_int64(task, "started_at");
	claim->asset = claim->is_closing ? queue->definition->closing
									 : definition_asset(queue->definition, row_text(task, "asset"));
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

static bool
reserve_writes(const Queue *queue, Candidate *candidate)
{
	WriteSummary writes;

	return !turn_summarize(candidate, &writes) ||
		   queue->reserve(candidate->run_id, &candidate->part.slice, &writes,
						  queue->reserve_argument) == RESERVED;
}

Turn
queue_ask_turn(const Row *run, const char *asset, bool executes, bool *overlaps)
{
	Candidate candidate;
	Turn turn;

	if (advancing == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("only a worker that is claiming a run can ask for its turn"));
	candidate = (Candidate){
		.part = {advancing->definition, definition_asset(advancing->definition, asset),
				 row_is_null(run, "piece") ? row_slice(run) : piece_slice(row_jsonb(run, "piece"))},
		.run_id = row_int64(run, "run_id"),
		.may_be_overtaken = advancing->definition->pipeline != NULL ||
							row_int32(run, "claim") > 0 || !row_is_null(run, "not_before"),
		.was_claimed = row_int32(run, "claim") > 0,
		.has_begun = !row_is_null(run, "started_at"),
		.may_read_tables = true};
	turn = turn_find(advancing, &candidate);
	*overlaps = turn.verdict == TURN_NOW && executes && !reserve_writes(advancing, &candidate);
	return turn;
}

/* Call a function of the state machine that returns a task. */
static ClaimOutcome
advance(Queue *queue, Claim *claim, const char *sql, const Argument *arguments, int count)
{
	List *volatile rows = NIL;

	advancing = queue;
	PG_TRY();
	{
		rows = store_execute(sql, arguments, count, NULL);
	}
	PG_FINALLY();
	{
		advancing = NULL;
	}
	PG_END_TRY();
	queue->moved_run = claim->run_id;
	return read_task(queue, linitial(rows), claim);
}

/*
 * Whether a run can be claimed without SQL. The transaction that finishes another run is the
 * user's, at any isolation level, and so can tell only if that takes no look at other runs.
 */
static bool
is_direct(const Search *search, const Record *run, Candidate *candidate)
{
	Definition *definition = search->queue->definition;

	if (!definition->is_simple || search->claim->is_closing ||
		!record_is_null(run, COLUMN_not_before))
		return false;
	*candidate =
		(Candidate){.part = {definition, linitial(definition->assets), search->claim->slice, true},
					.run_id = search->claim->run_id,
					.may_be_overtaken = DatumGetInt32(record_get(run, COLUMN_claim)) > 0,
					.may_read_tables = !search->only_directly};
	return turn_find(search->queue, candidate).verdict == TURN_NOW;
}

static bool
is_undrawn(const Queue *queue, const Record *run)
{
	return queue->definition->is_by_key && record_is_null(run, COLUMN_key_count) &&
		   record_is_null(run, COLUMN_closes);
}

/* Returns false if the search should go on to the next run. */
static bool
try_run(Record *run, void *argument)
{
	Search *search = argument;
	Queue *queue = search->queue;
	Claim *claim = search->claim;
	Reservation reservation;
	Candidate candidate;
	ClaimOutcome outcome = CLAIM_MADE;
	bool directly;

	*claim = (Claim){.run_id = record_int64(run, COLUMN_run_id),
					 .slice = record_slice(run),
					 .key_count = record_int64(run, COLUMN_key_count),
					 .is_undrawn = is_undrawn(queue, run),
					 .is_closing = !record_is_null(run, COLUMN_closes)};
	if (queue->definition->only_run_id != 0 && claim->run_id != queue->definition->only_run_id)
		return false;
	queue_keep_piece(queue, record_piece(run));
	reservation = queue->reserve(claim->run_id, &claim->slice, NULL, queue->reserve_argument);
	if (reservation != RESERVED)
		return reservation == RESERVATION_REFUSED && !pass_over(search, run);

	directly = is_direct(search, run, &candidate);
	if (directly && !reserve_writes(queue, &candidate))
		outcome = CLAIM_OVERLAPS;
	else if (!directly && search->only_directly)
		outcome = CLAIM_AGAIN;
	else if (!record_try_lock(run))
		return false;
	else if (directly)
		claim_directly(queue, run, claim);
	else
		outcome = advance(queue, claim, "SELECT * FROM backfill_catalog.take_run($1)",
						  &INT64_ARG(claim->run_id), 1);

	if (outcome == CLAIM_OVERLAPS)
		return !pass_over(search, run);
	search->outcome = outcome;
	search->is_blocked = outcome == CLAIM_NOTHING && search->refused == 0;
	return true;
}

/* This comes before the next claim, so a worker goes from a run straight to the one behind it. */
static void
wake_waiters(Queue *queue)
{
	if (queue->moved_run != 0)
		turn_pass_on(queue, queue->moved_run);
	queue->moved_run = 0;
}

/* Whether the keys that are left are being drawn from, or have just been left by a drawing. */
static bool
has_more_to_draw(Queue *queue)
{
	Record *run = &queue->run;
	ScanKeyData key = record_id_key(run, COLUMN_backfill_id, queue->cursor.backfill_id);

	record_scan(run, "run_pkey", GetLatestSnapshot(), &key, 1);
	return record_next(run, BackwardScanDirection) && is_undrawn(queue, run) &&
		   record_is_null(run, COLUMN_finished_at) && record_is_null(run, COLUMN_not_before);
}

ClaimOutcome
queue_claim(Queue *queue, bool only_directly, Claim *claim)
{
	Search search = {
		.queue = queue, .only_directly = only_directly, .claim = claim, .outcome = CLAIM_NOTHING};
	TimestampTz now = GetCurrentTimestamp();
	int which = queue->definition->only_run_id == 0 ? ORDER_UNPARKED : 0;

	Assert(queue->is_current);
	if (!only_directly)
		wake_waiters(queue);
	if (!only_directly || now - queue->looked_at_parked >= PARKED_EVERY)
	{
		which |= ORDER_PARKED;
		queue->looked_at_parked = now;
	}
	order_visit(&queue->cursor, &queue->run, which, try_run, &search);
	if (search.outcome != CLAIM_NOTHING || search.is_blocked)
		return search.outcome;
	if (search.refused > 0)
		return CLAIM_OVERLAPS;
	return queue->definition->is_by_key && has_more_to_draw(queue) ? CLAIM_SOON : CLAIM_NOTHING;
}

bool
queue_continue(Queue *queue, Claim *claim, bool may_claim)
{
	Argument arguments[] = {INT64_ARG(claim->run_id), INT32_ARG(claim->token), BOOL_ARG(may_claim)};

	wake_waiters(queue);
	return advance(queue, claim, "SELECT * FROM backfill_catalog.continue_run($1, $2, $3)",
				   arguments, lengthof(arguments)) == CLAIM_MADE;
}

void
queue_pass_over(Queue *queue, const Claim *claim)
{
	queue->moved_run = claim->run_id;
	store_rows("SELECT backfill_catalog.pass_over($1, $2)", INT64_ARG(claim->run_id),
			   INT32_ARG(claim->token));
}

void
queue_report_poll(const Claim *claim, bool holds, bool quick)
{
	store_rows("SELECT backfill_catalog.report_poll($1, $2, $3, $4, $5)", INT64_ARG(claim->run_id),
			   INT32_ARG(claim->token), INT32_ARG(claim->version), BOOL_ARG(holds),
			   BOOL_ARG(quick));
}

void
queue_fail(Queue *queue, const Claim *claim, const char *kind, const ErrorData *error)
{
	queue->moved_run = claim->run_id;
	store_rows("SELECT backfill_catalog.report_failure($1, $2, $3, $4, $5, $6, $7, $8)",
			   INT64_ARG(claim->run_id), INT32_ARG(claim->token), text_arg(kind),
			   text_arg(unpack_sql_state(error->sqlerrcode)), text_arg(error->message),
			   text_arg(error->detail), text_arg(error->hint), text_arg(error->context));
}
