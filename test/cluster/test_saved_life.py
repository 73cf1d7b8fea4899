"""Saved rows are there once their run has committed, and until they expire or are deleted."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from control_support import await_quiet
from fault_support import outcome, refusal
from pipeline_support import call
from saved_support import NOT_NOW, RAISE, STOCK, changes, keep, stored, undo, unreadable

pytestmark = pytest.mark.usefixtures("slow")

NOTHING = [0, 0, 0]


@pytest.fixture(autouse=True)
def _stock(db):
    db.run(STOCK)


def age(db, id):
    """As if its keep_undo had just ended."""
    db.run("UPDATE backfill_catalog.backfill SET undo_expires_at = now() WHERE backfill_id = %s",
           id)


def expired(id):
    return NOT_NOW, f"the saved rows of backfill {id} have expired"


def tick_until_quiet(db):
    db.run("SELECT backfill_tick()")
    await_quiet(db)


def paused_undo(db, id):
    with db.connection.transaction():
        new = call(db, "undo", id)
        call(db, "pause", new)
    return new


@pytest.mark.parametrize("work, split", [
    (RAISE, {"start_at": "2025-01-01", "end_at": "2025-01-03"}),
    ("UPDATE stock SET amount = amount + 10 WHERE item = 1", {"over": "stock", "batch_size": 3}),
    (RAISE.replace(":date", ":d"), {"for_each": "SELECT DISTINCT day AS d FROM stock ORDER BY 1"}),
], ids=["time", "key", "value"])
def test_each_runs_changes_are_listed_under_its_id_and_label(db, work, split):
    db.run("CREATE TABLE earlier AS TABLE stock")
    id = call(db, "create", work, keep_undo="1 day", **split)
    assert outcome(db, id) == "success"
    expected = db.rows("""
        SELECT run_id, label, 'main', 'stock', 'update', old, new, ARRAY['amount']
        FROM (SELECT row_number() OVER (ORDER BY day), to_jsonb(e) AS old, to_jsonb(s) AS new
              FROM earlier e JOIN stock s USING (day, item) WHERE e.amount <> s.amount) changed
        JOIN (SELECT row_number() OVER (ORDER BY run_id), * FROM backfill_runs
              WHERE rows_updated > 0) run USING (row_number) ORDER BY 1""")
    assert len(expected) == 3 and changes(db, id, "*") == expected
    assert db.rows("SELECT * FROM backfill_changes(%s, %s)", id, expected[1][0]) == [expected[1]]


def test_arguments_that_name_no_saved_rows_are_refused(db):
    kept, plain = keep(db), keep(db, keep_undo=None)
    other = db.value("SELECT min(run_id) FROM backfill_runs WHERE backfill_id = %s", plain)
    assert unreadable(db, plain) == (NOT_NOW, f"backfill {plain} has saved no rows")
    for arguments, sqlstate in [("NULL", "22004"), (f"{kept}, NULL", "22004"), ("99", "42704"),
                                (f"{kept}, {other}", "42704")]:
        assert refusal(db, f"SELECT backfill_changes({arguments})").sqlstate == sqlstate
    assert stored(db) == [3, 3, 3]


def test_a_time_that_could_not_be_added_to_the_finish_is_refused(db):
    for time in "-1 day", "101 years", "60000000 months -1799999999 days":
        error = refusal(
            db, "SELECT backfill_create(%s, '2025-01-01', '2025-01-01', keep_undo => %s)",
            RAISE, time)
        assert error.sqlstate == "22023" and str(error).startswith("keep_undo must"), time


def test_an_attempt_that_rolls_back_saves_nothing_and_a_second_success_saves_again(db):
    db.run("CREATE TABLE broken AS SELECT date '2025-01-02' AS day")
    id = keep(db, checks=["SELECT NOT EXISTS (SELECT FROM broken WHERE day = :date)"],
              ends="failed")
    amounts = "label, old -> 'amount', new -> 'amount'"
    assert changes(db, id, amounts) == [("2025-01-01", 1, 11), ("2025-01-03", 1, 11)]
    assert stored(db) == [2, 2, 2]

    db.run("DELETE FROM broken")
    db.run("SELECT backfill_retry(%s, run_id) FROM backfill_runs WHERE label < '2025-01-03'", id)
    assert outcome(db, id) == "success"
    assert changes(db, id, amounts) == [("2025-01-01", 1, 11), ("2025-01-01", 11, 21),
                                        ("2025-01-02", 1, 11), ("2025-01-03", 1, 11)]


def test_the_time_counts_from_the_latest_finish(db):
    times = "SELECT finished_at, undo_expires_at - finished_at = keep_undo FROM backfill_status"
    id = keep(db, keep_undo="36 hours")
    first, is_exact = db.row(times)
    assert is_exact
    with db.connection.transaction():
        db.run("SELECT backfill_retry(%s, min(run_id)) FROM backfill_runs", id)
        assert db.value("SELECT undo_expires_at FROM backfill_status") is None
    outcome(db, id)
    second, is_exact = db.row(times)
    assert is_exact and second > first


def test_expired_rows_are_refused_at_once_and_removed_by_the_next_tick(db):
    staying, id = keep(db, days=1), keep(db)
    await_quiet(db)
    age(db, id)
    assert unreadable(db, id) == expired(id)
    assert refusal(db, "SELECT backfill_undo(%s)", id).diag.message_primary == expired(id)[1]
    assert stored(db) == [4, 4, 4]
    db.run("SELECT backfill_tick()")
    db.wait_until(lambda: stored(db) == [4, 1, 1])
    await_quiet(db)
    assert unreadable(db, id) == expired(id) and len(changes(db, staying)) == 1


def test_a_short_time_ends_by_itself_and_a_retry_then_saves_nothing(db):
    id = keep(db, keep_undo="1 microsecond")
    db.wait_until(lambda: stored(db)[1:] == [0, 0])
    db.run("SELECT backfill_retry(%s, min(run_id)) FROM backfill_runs", id)
    assert f"WARNING: what backfill {id} does from now on cannot be undone" in db.notices
    assert outcome(db, id) == "success"
    assert db.value("SELECT max(amount) FROM stock") == 21
    assert stored(db) == [3, 0, 0] and unreadable(db, id) == expired(id)


def test_a_retry_does_not_bring_back_expired_rows_that_are_still_stored(db):
    id = keep(db)
    await_quiet(db)
    age(db, id)
    db.run("SELECT backfill_retry(%s, min(run_id)) FROM backfill_runs", id)
    assert outcome(db, id) == "success"
    assert unreadable(db, id) == expired(id)
    db.wait_until(lambda: stored(db)[1:] == [0, 0])


@pytest.mark.parametrize("has_expired", [False, True])
def test_a_retry_executes_what_was_undone_and_only_once(db, has_expired):
    db.run("""CREATE TABLE a (day date); CREATE TABLE b (day date, n int);
              CREATE TABLE broken AS SELECT date '2025-01-02' AS day""")
    call(db, "define_pipeline", "p", retries=0)
    call(db, "define_asset", "p", "a", "INSERT INTO a VALUES (:date)")
    call(db, "define_asset", "p", "b", """
        INSERT INTO b SELECT :date, count(*) / (SELECT 1 - count(*) FROM broken WHERE day = :date)
        FROM a WHERE day = :date""", depends_on=["a"])
    id = keep(db, "p", days=2, ends="failed")
    undo(db, id)
    if has_expired:
        age(db, id)
        db.run("SELECT backfill_tick()")
        db.wait_until(lambda: stored(db) == [3, 0, 0])
    undone = "SELECT undone FROM backfill_runs WHERE backfill_id = %s"
    assert db.column(undone, id) == [True, True]
    report = "\n".join(db.column("SELECT backfill_report(%s)", id))
    assert "Undo         " + ("expired at 2" if has_expired else "possible until 2") in report

    db.run("DELETE FROM broken")
    assert (call(db, "retry", id), outcome(db, id)) == (2, "success")
    assert db.column("SELECT n FROM b") == [1, 1]
    assert db.column(undone, id) == [False, False] and call(db, "retry", id) == 0


def test_removal_stops_within_a_change_set_when_its_time_is_up(db):
    id = keep(db, days=1)
    db.run("""INSERT INTO backfill_catalog.saved_chunk SELECT change_set_id, position, n, ''
              FROM backfill_catalog.saved_chunk, generate_series(1, 99) n""")
    remove = "SELECT backfill_catalog.remove_saved_rows(%s, '-infinity')"
    assert [(db.value(remove, id), stored(db)) for _ in range(3)] == [
        (False, [1, 1, 36]), (False, [1, 1, 0]), (True, [1, 0, 0])]


def test_rows_in_a_later_format_are_refused(db):
    id = keep(db, days=1)
    db.run("UPDATE backfill_catalog.saved_chunk SET bytes = set_byte(bytes, 0, 2)")
    assert unreadable(db, id)[0] == "0A000"


def test_rows_outlast_their_time_and_cannot_be_deleted_while_an_undo_is_unfinished(db):
    id = keep(db)
    new = paused_undo(db, id)
    age(db, id)
    tick_until_quiet(db)
    assert refusal(db, "SELECT backfill_delete(%s)", id).sqlstate == NOT_NOW
    assert call(db, "purge", "0") == 0
    assert len(changes(db, id)) == 3

    call(db, "resume", new)
    assert outcome(db, new) == "success"
    assert db.value("SELECT bool_and(amount = item) FROM stock")
    db.wait_until(lambda: stored(db)[1:] == [0, 0])


def test_delete_and_purge_remove_the_rows(db):
    first, second = keep(db), keep(db, days=2)
    call(db, "delete", first)
    assert stored(db) == [2, 2, 2] and len(changes(db, second)) == 2
    call(db, "purge", "0")
    assert stored(db) == NOTHING


def test_a_pipeline_saves_for_its_backfills_and_its_ticks(db):
    call(db, "define_pipeline", "p", schedule="daily", keep_undo="2 days")
    call(db, "define_asset", "p", "raise", RAISE)
    call(db, "define_asset", "p", "trim", "DELETE FROM stock WHERE day = :date AND item = 3",
         depends_on=["raise"])
    db.run("UPDATE stock SET day = day + (current_date - 2 - date '2025-01-01')")
    days = db.column("SELECT (current_date - n)::text FROM generate_series(2, 1, -1) n")
    call(db, "schedule", "p", days[0])
    db.run("SELECT backfill_tick()")
    ticked = db.value("SELECT backfill_id FROM backfill_status WHERE kind = 'scheduled'")
    assert outcome(db, ticked) == "success"
    assert changes(db, ticked, "label, asset, change")[:4] == [
        (day, *what) for day in days for what in (("raise", "update"), ("trim", "delete"))]

    for given in None, "1 hour", "0":
        keep(db, "p", keep_undo=given)
    assert db.column("""(SELECT keep_undo::text FROM backfill_pipelines) UNION ALL
                        (SELECT keep_undo::text FROM backfill_status ORDER BY backfill_id)""") == [
        "2 days", "2 days", "2 days", "01:00:00", None]

    # Retention spares a tick's backfill for as long as it can be undone.
    scheduled = "SELECT count(*) FROM backfill_status WHERE kind = 'scheduled'"
    db.run("SET backfill.retention = 0; SELECT backfill_tick()")
    assert db.value(scheduled) == 1
    age(db, ticked)
    db.run("SELECT backfill_tick()")
    assert db.value(scheduled) == 0


def test_a_pipeline_cannot_keep_undo_with_an_asset_whose_writes_cannot_be_seen(db):
    db.run("CREATE PROCEDURE hidden(date) BEGIN ATOMIC DELETE FROM stock; END")
    call(db, "define_pipeline", "p")
    call(db, "define_asset", "p", "a", "CALL hidden(:date)")
    call(db, "define_pipeline", "q", keep_undo="1 day")
    for sql in ["backfill_define_pipeline('p', keep_undo => '1 day')",
                "backfill_create('p', '2025-01-01', '2025-01-01', keep_undo => '1 day')",
                "backfill_define_asset('q', 'a', 'CALL hidden(:date)')"]:
        assert refusal(db, f"SELECT {sql}").sqlstate == "0A000", sql


def test_ids_go_on_rising_after_a_restore_that_has_lost_the_sequence(db):
    id = keep(db)
    db.run("ALTER SEQUENCE backfill_catalog.change_set_id_seq RESTART")
    again = keep(db)
    undo(db, again)
    undo(db, id)
    assert db.value("SELECT bool_and(amount = item) FROM stock")


def test_a_missing_chunk_is_an_error_and_no_shorter_answer(db):
    id = keep(db, "INSERT INTO stock SELECT :date, i, 0 FROM generate_series(4, 30000) i", days=1)
    assert db.run("DELETE FROM backfill_catalog.saved_chunk WHERE chunk = 1").rowcount == 1
    assert unreadable(db, id)[0] == "XX001"


def test_a_reader_whose_rows_are_deleted_midway_is_told_so(db):
    id = keep(db)
    deleter = db.connect()
    with deleter.transaction():
        deleter.run("LOCK stock")
        call(deleter, "delete", id)
        reading = ThreadPoolExecutor(1).submit(unreadable, db.connect(), id)
        db.wait_until(
            "SELECT count(*) FROM pg_locks WHERE relation = 'stock'::regclass AND NOT granted")
    assert reading.result() == (NOT_NOW, "the saved rows are gone")


def test_a_standby_shows_the_rows(make_server):
    primary = make_server()
    db = primary.create_database()
    db.run(STOCK)
    id = keep(db)
    standby = primary.standby()
    standby.catch_up(primary)
    assert changes(standby.database(db.name), id) == changes(db, id) != []
