/*
 * tally.c
 *		Counting a backfill's runs and rows, as changes to its totals.
 *
 * Were the totals kept in one row, workers would queue for its lock. So the table "tally" holds
 * rows of differences, which the view "totals" adds up (sql/private/32_tally.sql).
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "queue/tally.h"

/* The tally's columns: one for each status of a run, "counted", and those that sum a run's own. */
static const char *const statuses[] = {"running", "queued", "success",
									   "polling", "failed", "cancelled"};
static const Column columns[TALLY_COLUMNS] = {
	COLUMN_running,      COLUMN_queued,       COLUMN_success,        COLUMN_polling,
	COLUMN_failed,       COLUMN_cancelled,    COLUMN_counted,        COLUMN_rows_inserted,
	COLUMN_rows_updated, COLUMN_rows_deleted, COLUMN_rows_unchanged, COLUMN_key_count};

#define COUNTED ((int) lengthof(statuses))
#define KEYS (TALLY_COLUMNS - 1)

void
tally_count(Tally *tally, const Record *run, int sign)
{
	Assert(run->table == TABLE_RUN && (sign == 1 || sign == -1));
	for (int i = 0; i < COUNTED; i++)
	{
		if (record_text_is(run, COLUMN_status, statuses[i]))
		{
			tally->changes[i] += sign;
			break;
		}
	}

	if (!record_is_null(run, COLUMN_finished_at))
	{
		tally->changes[KEYS] += sign * record_int64(run, COLUMN_key_count);
		tally->progressed_at = Max(tally->progressed_at, record_int64(run, COLUMN_finished_at));
	}

	/* A run's four row counts are known together, or not at all. */
	if (record_is_null(run, COLUMN_rows_inserted))
		return;
	tally->changes[COUNTED] += sign;
	for (int i = COUNTED + 1; i < KEYS; i++)
		tally->changes[i] += sign * record_int64(run, columns[i]);
}

/* Folding deletes a worker's row, and VACUUM FULL can move another worker's to its place. */
static bool
fetch_own_row(Record *row, int64 backfill_id, int64 epoch, ItemPointerData location)
{
	return record_fetch(row, location) && record_int64(row, COLUMN_backfill_id) == backfill_id &&
		   record_int64(row, COLUMN_epoch) == epoch && !record_is_null(row, COLUMN_pid) &&
		   DatumGetInt32(record_get(row, COLUMN_pid)) == MyProcPid;
}

void
tally_write(const Tally *tally, int64 backfill_id, int64 epoch, ItemPointer own_row)
{
	Record row;
	bool exists;

	if (memcmp(tally, &(Tally){0}, sizeof(Tally)) == 0)
		return;

	record_open(&row, TABLE_TALLY, RowExclusiveLock);
	exists = own_row != NULL && fetch_own_row(&row, backfill_id, epoch, *own_row);
	if (!exists)
	{
		record_clear(&row);
		record_set(&row, COLUMN_backfill_id, Int64GetDatum(backfill_id));
		record_set(&row, COLUMN_epoch, Int64GetDatum(epoch));
		if (own_row != NULL)
			record_set(&row, COLUMN_pid, Int32GetDatum(MyProcPid));
	}
	for (int i = 0; i < TALLY_COLUMNS; i++)
	{
		if (tally->changes[i] != 0 || !exists)
			record_add(&row, columns[i], tally->changes[i]);
	}
	if (tally->progressed_at != 0)
		record_set(&row, COLUMN_progressed_at, TimestampTzGetDatum(tally->progressed_at));
	if (exists)
		record_update(&row);
	else
		record_insert(&row);
	if (own_row != NULL)
		*own_row = row.location;
	record_close(&row);
}
