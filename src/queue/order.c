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

/* The cursor stops at the first queued run, since whoever is claiming that may yet roll back. */
static void
visit_unparked(QueueCursor *cursor, Record *run, RunVisitor visit, void *argument)
{
	bool backward = cursor->newest_first;
	bool cursor_stopped = false;
	ScanKeyData keys[] = {
		record_id_key(run, COLUMN_backfill_id, cursor->backfill_id),
		record_key(run, COLUMN_run_id,
				   backward ? BTLessEqualStrategyNumber : BTGreaterEqualStrategyNumber,
				   backward ? F_INT8LE : F_INT8GE, Int64GetDatum(cursor->run_id))};

	record_scan(run, "run_pkey", SnapshotSelf, keys, cursor->run_id == 0 ? 1 : 2);
	while (record_next(run, backward ? BackwardScanDirection : ForwardScanDirection))
	{
		CHECK_FOR_INTERRUPTS();
		if (!cursor_stopped)
			cursor->run_id = record_int64(run, COLUMN_run_id);
		if (!record_text_is(run, COLUMN_status, "queued") ||
			!record_is_null(run, COLUMN_not_before))
			continue;
		cursor_stopped = true;
		if (visit(run, argument))
			return;
	}
}

void
order_visit(QueueCursor *cursor, Record *run, int which, RunVisitor visit, void *argument)
{
	if ((which & ORDER_PARKED) && visit_parked(cursor, run, visit, argument))
		return;
	if (which & ORDER_UNPARKED)
		visit_unparked(cursor, run, visit, argument);
}
