"""What the tests of backfill_undo share."""

from pipeline_support import call, finish


def contents(db, *tables):
    """Each table's rows in their binary form, which tells 1.0 from 1.00 and 0 from -0."""
    return {table: db.rows(f"SELECT md5(record_send(x)), left(x::text, 200) FROM {table} x"
                           " ORDER BY 1") for table in tables}


def change(db, work, **options):
    """A backfill that has succeeded and saved its rows. It has one run unless told otherwise."""
    if {"start_at", "over", "for_each"}.isdisjoint(options):
        options["for_each"] = "SELECT 1 AS n"
    id = call(db, "create", work, **{"keep_undo": "1 day"} | options)
    assert finish(db, id) == "success", errors(db, id)
    return id


def undo(db, id, outcome="success", **options):
    undo_id = call(db, "undo", id, **options)
    assert finish(db, undo_id) == outcome, errors(db, undo_id)
    return undo_id


def errors(db, id):
    return db.rows("SELECT sqlstate, error FROM backfill_runs"
                   " WHERE backfill_id = %s AND status = 'failed' ORDER BY run_id", id)


def warnings(db, id):
    return db.value("SELECT warnings FROM backfill_status WHERE backfill_id = %s", id)


def counts(db, id):
    return db.row("SELECT rows_inserted, rows_updated, rows_deleted, rows_unchanged"
                  " FROM backfill_status WHERE backfill_id = %s", id)


def await_blocked(db, blocker):
    """Wait until a worker waits for this connection, and return its pid."""
    return db.wait_until("SELECT pid FROM pg_stat_activity WHERE backend_type = 'backfill worker'"
                         " AND %s = ANY (pg_blocking_pids(pid))", blocker.info.backend_pid)
