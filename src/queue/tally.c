/*
 * tally.c
 *		Counting a backfill's runs and rows, as changes to its totals.
 *
 * Were the totals kept in one row, workers would queue for its lock. So the table "tally" holds
 * rows of differences, which the view "totals" adds up (sql/private/32_tally.sql).
 */
#include "postgres.h"

#include "miscadmin.h"

#include "queue/tally.h"

/* How a column of the tally follows from a run. */
static const struct
{
	Column column;
	const char *status; /* if set, it counts the runs with this status; else it sums their column */
} rules[TALLY_COLUMNS] = {
	{COLUMN_queued, "queued"},   {COLUMN_polling, "polling"},   {COLUMN_running, "running"},
	{COLUMN_success, "success"}, {COLUMN_failed, "failed"},     {COLUMN_cancelled, "cancelled"},
	{COLUMN_counted, NULL},      {COLUMN_rows_inserted, NULL},  {COLUMN_rows_updated, NULL},
	{COLUMN_rows_deleted, NULL}, {COLUMN_rows_unchanged, NULL},
};

static int64
share_of(const Record *run, int rule)
{
	if (rules[rule].status != NULL)
		return record_text_is(run, COLUMN_status, rules[rule].status);
	if (rules[rule].column == COLUMN_counted)
		return !record_is_null(run, COLUMN_rows_inserted);
	return record_int64(run, rules[rule].column);
}

void
tally_count(Tally *tally, const Record *run, int sign)
{
	Assert(run->table == TABLE_RUN && (sign == 1 || sign == -1));
	for (int i = 0; i < TALLY_COLUMNS; i++)
		tally->changes[i] += sign * share_of(run, i);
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

	/* The row is updated for every run, and its dead versions would soon fill the page. */
	if (exists)
		record_prune_page(&row);
	else
	{
		record_clear(&row);
		record_set(&row, COLUMN_backfill_id, Int64GetDatum(backfill_id));
		record_set(&row, COLUMN_epoch, Int64GetDatum(epoch));
		if (own_row != NULL)
			record_set(&row, COLUMN_pid, Int32GetDatum(MyProcPid));
	}
	for (int i = 0; i < TALLY_COLUMNS; i++)
		record_add(&row, rules[i].column, tally->changes[i]);
	if (exists)
		record_update(&row);
	else
		record_insert(&row);
	if (own_row != NULL)
		*own_row = row.location;
	record_close(&row);
}
