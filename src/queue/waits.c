/*
 * waits.c
 *		The hold_while and wait_for queries that are left to the watcher.
 */
#include "postgres.h"

#include "queue/waits.h"
#include "store/store.h"

static Wait *
read_wait(const Row *row)
{
	Wait *wait = palloc(sizeof(Wait));

	*wait = (Wait){.backfill_id = row_int64(row, "backfill_id"),
				   .version = row_int32(row, "version"),
				   .pause = row_int64(row, "pause"),
				   .held_by = row_text(row, "held_by"),
				   .run_id = row_int64(row, "run_id"),
				   .asset = row_text(row, "asset"),
				   .slice = row_slice(row)};
	return wait;
}

List *
waits_read(Oid owner)
{
	List *rows = store_rows(
		"SELECT * FROM backfill_catalog.watched WHERE owner = $1 ORDER BY backfill_id, place",
		OID_ARG(owner));
	List *waits = NIL;
	ListCell *cell;

	foreach (cell, rows)
		waits = lappend(waits, read_wait(lfirst(cell)));
	return waits;
}

void
waits_wake_poll(const Wait *wait, bool holds)
{
	Assert(wait->run_id != 0);
	store_rows("SELECT backfill_catalog.wake_poll($1, $2, $3, $4, $5)",
			   INT64_ARG(wait->backfill_id), INT32_ARG(wait->version), INT64_ARG(wait->run_id),
			   text_arg(wait->asset), BOOL_ARG(holds));
}

void
waits_note_hold(int64 backfill_id, int32 version, const char *reason)
{
	store_rows("SELECT backfill_catalog.note_hold($1, $2, $3)", INT64_ARG(backfill_id),
			   INT32_ARG(version), text_arg(reason));
}
