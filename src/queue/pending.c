/*
 * pending.c
 *		What the scheduler reads from our tables, and what it can do to them.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "queue/pending.h"
#include "store/store.h"

static PendingBackfill *
read_item(const Row *row)
{
	PendingBackfill *item = palloc(sizeof(PendingBackfill));

	*item = (PendingBackfill){
		.backfill_id = row_int64(row, "backfill_id"),
		.version = row_int32(row, "version"),
		.owner = row_oid(row, "owner"),
		.in_flight = row_int64(row, "in_flight"),
		.workers_wanted = row_int32(row, "workers_wanted"),
		.next_due = row_int64(row, "next_due"),
		.yield_after = row_int64(row, "yield_after"),
		.max_replica_lag = row_int64(row, "max_replica_lag"),
		.is_gentle = row_bool(row, "gentle"),
		.needs_watcher = row_bool(row, "needs_watcher"),
		.is_over = row_bool(row, "is_over"),
		.restarted = row_bool(row, "restarted"),
		.has_moved = row_bool(row, "has_moved"),
		.is_held = row_bool(row, "is_held"),
		.waiting_on = row_text(row, "waiting_on"),
		.owner_problem = row_text(row, "owner_problem"),
	};
	return item;
}

static List *
read_items(const List *rows)
{
	List *items = NIL;
	ListCell *cell;

	foreach (cell, rows)
		items = lappend(items, read_item(lfirst(cell)));
	return items;
}

List *
pending_read_all(void)
{
	return read_items(store_execute("SELECT * FROM backfill_catalog.pending", NULL, 0, NULL));
}

List *
pending_read(const int64 *ids, int count)
{
	ArrayBuildState *array = initArrayResult(INT8OID, CurrentMemoryContext, false);

	if (count == 0)
		return NIL;
	for (int i = 0; i < count; i++)
		accumArrayResult(array, Int64GetDatum(ids[i]), false, INT8OID, CurrentMemoryContext);
	return read_items(store_rows(
		"SELECT p.* FROM unnest($1) id, LATERAL ("
		"SELECT * FROM backfill_catalog.pending WHERE backfill_id = id OFFSET 0) p",
		((Argument){INT8ARRAYOID, makeArrayResult(array, CurrentMemoryContext), false})));
}

bool
pending_claim_is_void(int64 run_id, int32 token)
{
	return store_rows("SELECT FROM backfill_catalog.run WHERE run_id = $1 AND claim <= $2",
					  INT64_ARG(run_id), INT32_ARG(token)) == NIL;
}

void
pending_recover(int64 backfill_id, TimestampTz known_since, TimestampTz lost_at)
{
	store_rows("SELECT backfill_catalog.recover($1, $2, $3)", INT64_ARG(backfill_id),
			   TIME_ARG(known_since), TIME_ARG(lost_at));
}

void
pending_conclude(int64 backfill_id)
{
	store_rows("SELECT backfill_catalog.conclude($1)", INT64_ARG(backfill_id));
}

void
pending_compact(int64 backfill_id)
{
	store_rows("SELECT backfill_catalog.compact($1)", INT64_ARG(backfill_id));
}

bool
pending_wake_waiters(int64 backfill_id)
{
	return row_bool(
		store_row("SELECT backfill_catalog.wake_waiters($1) AS woken", INT64_ARG(backfill_id)),
		"woken");
}

void
pending_unwatch(int64 backfill_id)
{
	store_rows("SELECT backfill_catalog.unwatch($1)", INT64_ARG(backfill_id));
}

void
pending_abandon(int64 backfill_id, const char *sqlstate, const char *message)
{
	store_rows("SELECT backfill_catalog.abandon($1, $2, $3)", INT64_ARG(backfill_id),
			   text_arg(sqlstate), text_arg(message));
}

void
pending_note_wait(int64 backfill_id, const char *code, const char *words, bool is_held)
{
	store_rows("SELECT backfill_catalog.note_wait($1, $2, $3, $4)", INT64_ARG(backfill_id),
			   text_arg(code), text_arg(code != NULL ? words : NULL), BOOL_ARG(is_held));
}

void
pending_compact_coverage(void)
{
	store_execute("SELECT backfill_catalog.compact_coverage()", NULL, 0, NULL);
}

bool
pending_remove_expired(void)
{
	List *rows = store_execute("SELECT backfill_catalog.remove_expired() AS more", NULL, 0, NULL);

	return row_bool(linitial(rows), "more");
}
