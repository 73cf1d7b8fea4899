/*
 * tally.h
 *		Counting a backfill's runs and rows, as changes to its totals.
 */
#ifndef BACKFILL_TALLY_H
#define BACKFILL_TALLY_H

#include "store/record.h"

#define TALLY_COLUMNS 12

/* Changes that are yet to be written. It starts zeroed. */
typedef struct Tally
{
	int64 changes[TALLY_COLUMNS];
	TimestampTz progressed_at; /* when a run last ended or an asset succeeded, or 0 */
} Tally;

/* To count a change to a run, count it with -1 as it was and with 1 as it is. */
extern void tally_count(Tally *tally, const Record *run, int sign);

/*
 * Add the changes to the backfill's totals. A worker passes where its own row is, or an invalid
 * location if it has none yet, and that is kept up to date. With NULL a row is inserted.
 */
extern void tally_write(const Tally *tally, int64 backfill_id, int64 epoch, ItemPointer own_row);

#endif
