/*
 * agenda.c
 *		What the scheduler reads from the catalog, and what it can do to it.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "catalog/agenda.h"
#include "catalog/catalog.h"

static AgendaItem *
read_item(const Row *row)
{
	AgendaItem *item = palloc(sizeof(AgendaItem));

	*item = (AgendaItem){
		.backfill_id = row_int64(row, "backfill_id"),
		.version = row_int32(row, "version"),
		.owner = row_oid(row, "owner"),
		.in_flight = row_int64(row, "in_flight"),
		.workers_wanted = row_int32(row, "workers_wanted"),
		.next_due = row_int64(row, "next_due"),
		.yield_after = row_int64(row, "yield_after"),
		.is_over = row_bool(row, "is_over"),
		.restarted = row_bool(row, "restarted"),
		.has_moved = row_bool(row, "has_moved"),
		.waiting_on = row_text(row, "waiting_on"),
		.owner_problem = row_text(row, "owner_problem"),
	};
	return item;
}

List *
agenda_read(void)
{
	List *rows = catalog_execute("SELECT * FROM backfill_catalog.agenda ORDER BY backfill_id", NULL,
								 0, NULL);
	List *items = NIL;
	ListCell *cell;

	foreach (cell, rows)
		items = lappend(items, read_item(lfirst(cell)));
	return items;
}

bool
agenda_claim_is_void(int64 run_id, int32 token)
{
	return catalog_rows("SELECT FROM backfill_catalog.run WHERE run_id = $1 AND claim <= $2",
						INT64_ARG(run_id), INT32_ARG(token)) == NIL;
}

void
agenda_recover(int64 backfill_id, TimestampTz known_since, TimestampTz lost_at)
{
	catalog_rows("SELECT backfill_catalog.recover($1, $2, $3)", INT64_ARG(backfill_id),
				 TIME_ARG(known_since), TIME_ARG(lost_at));
}

void
agenda_conclude(int64 backfill_id)
{
	catalog_rows("SELECT backfill_catalog.conclude($1)", INT64_ARG(backfill_id));
}

void
agenda_tend(int64 backfill_id)
{
	catalog_rows("SELECT backfill_catalog.tend($1)", INT64_ARG(backfill_id));
}

bool
agenda_wake_waiters(int64 backfill_id)
{
	return row_bool(
		catalog_row("SELECT backfill_catalog.wake_waiters($1) AS woken", INT64_ARG(backfill_id)),
		"woken");
}

void
agenda_abandon(int64 backfill_id, const char *sqlstate, const char *message)
{
	catalog_rows("SELECT backfill_catalog.abandon($1, $2, $3)", INT64_ARG(backfill_id),
				 text_arg(sqlstate), text_arg(message));
}

void
agenda_note_wait(int64 backfill_id, const char *waiting_on)
{
	catalog_rows("UPDATE backfill_catalog.activation SET waiting_on = $2 WHERE backfill_id = $1",
				 INT64_ARG(backfill_id), text_arg(waiting_on));
}

void
agenda_compact_coverage(void)
{
	catalog_execute("SELECT backfill_catalog.compact_coverage()", NULL, 0, NULL);
}
