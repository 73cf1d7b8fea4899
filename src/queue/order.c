/*
 * order.c
 *		Which run of a backfill is next.
 *
 * Parked runs come first, by the time for which they were parked. The others follow in the order of
 * their ids. Those are found by walking on from a cursor, so finding one costs the same after a
 * million runs. Workers claim by this order, and SQL asks for it through next_runs().
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "queue/order.h"

#define NEARBY 8

typedef struct Walk
{
	QueueCursor *cursor;
	RunVisitor visit;
	void *argument;
	bool cursor_stopped;
} Walk;

static bool
visit_parked(const QueueCursor *cursor, Record *run, RunVisitor visit, void *argument)
{
	ScanKeyData keys[] = {record_id_key(run, COLUMN_backfill_id, cursor->backfill_id),
						  record_key(run, COLUMN_not_before, BTLessEqualStrategyNumber,
									 F_TIMESTAMPTZ_LE, TimestampTzGetDatum(GetCurrentTimestamp()))};

	record_scan(run, "run_parked", SnapshotSelf, keys, lengthof(keys));
	while (record_next(run, ForwardScanDirection))
	{
		if (visit(run, argument))
			return true;
	}
	return false;
}

/*
 * Walk on from an id over "distance" more, or with 0 to the end. Returns whether the visitor
 * stopped the walk.
 */
static bool
walk(Walk *state, Record *run, int64 from, int64 distance)
{
	QueueCursor *cursor = state->cursor;
	bool backward = cursor->newest_first;
	int64 low = backward ? (distance > 0 ? from - distance : 0) : from;
	int64 high = backward ? from : (distance > 0 ? from + distance : PG_INT64_MAX);
	ScanKeyData keys[] = {
		record_id_key(run, COLUMN_backfill_id, cursor->backfill_id),
		record_key(run, COLUMN_run_id, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(low)),
		record_key(run, COLUMN_run_id, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(high))};

	record_scan(run, "run_pkey", SnapshotSelf, keys, lengthof(keys));
	while (record_next(run, backward ? BackwardScanDirection : ForwardScanDirection))
	{
		CHECK_FOR_INTERRUPTS();

		/* The cursor stops at the first queued run, since a claim of that may roll back. */
		if (!state->cursor_stopped)
			cursor->run_id = record_int64(run, COLUMN_run_id);
		if (!record_text_is(run, COLUMN_status, "queued") ||
			!record_is_null(run, COLUMN_not_before))
			continue;
		state->cursor_stopped = true;
		if (state->visit(run, state->argument))
			return true;
	}
	return false;
}

/* A btree scan examines a whole leaf page at a time, although the run is nearly always close by. */
static void
visit_unparked(QueueCursor *cursor, Record *run, RunVisitor visit, void *argument)
{
	Walk state = {cursor, visit, argument, false};
	int64 from = cursor->run_id == 0 && cursor->newest_first ? PG_INT64_MAX : cursor->run_id;

	if (!walk(&state, run, from, NEARBY))
		(void) walk(&state, run, from + (cursor->newest_first ? -1 : 1) * (NEARBY + 1), 0);
}

void
order_pass(QueueCursor *cursor, int64 run_id)
{
	if (cursor->run_id == run_id)
		cursor->run_id += cursor->newest_first ? -1 : 1;
}

void
order_visit(QueueCursor *cursor, Record *run, int which, RunVisitor visit, void *argument)
{
	if ((which & ORDER_PARKED) && visit_parked(cursor, run, visit, argument))
		return;
	if (which & ORDER_UNPARKED)
		visit_unparked(cursor, run, visit, argument);
}
