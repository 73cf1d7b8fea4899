"""waiting_code, last_progress_at, waited, and the time that eta leaves out.

The codes that need a load, a standby or a server of their own are provoked where those are tested:
await_reason checks the code of whatever it sees.
"""

import re
from datetime import timedelta

import psycopg
import pytest
from control_support import (
    REASONS, STEP, Gate, await_code, await_status, break_days, create, prepare, run_of, runs,
    status, waiting_code, workers,
)
from pipeline_support import call, define, emptied_db, finish, make_role, run, run_id
from tools.installation import TOP

pytestmark = pytest.mark.usefixtures("slow")
db = emptied_db

DAYS = "2025-01-01", "2025-01-02"


def refusal(db, sql):
    with pytest.raises(psycopg.Error) as raised:
        db.run(sql)
    return raised.value.diag


def let_time_pass(db, seconds):
    until = db.value("SELECT clock_timestamp() + make_interval(secs => %s)", seconds)
    db.wait_until("SELECT clock_timestamp() > %s", until)


def test_the_manual_lists_every_code():
    section = (TOP / "docs/operating.md").read_text().split("### What it waits on")[1]
    assert re.findall(r"^\| `([a-z_]+)` ", section.split("\n#")[0], re.M) == [
        "waiting_code", *REASONS]


def test_options_and_failures_have_their_codes(db):
    break_days(db, 1)
    ids = {code: create(db, 3, parallelism=1, **options) for code, options in {
        "paused": {"paused": True},
        "max_failures": {"max_failures": 1},
        "stopped": {"depends_on_past": True},
        "sleep": {"sleep": "1 hour"},
        "hold_while": {"hold_while": "SELECT true"},
        "retry": {"retries": 1, "retry_delay": "1 hour"},
        "restored": {"hold_while": "SELECT true"},
    }.items()}
    db.run("DELETE FROM backfill_catalog.activation WHERE backfill_id = %s", ids["restored"])
    for code, id in ids.items():
        await_code(db, id, code)
        call(db, "cancel", id)
        assert waiting_code(db, id) is None


def test_an_assets_waits_have_their_codes(db):
    define(db, "upstream", {"a": {"depends_on_uri": ["s3://never"]}})
    define(db, "wait_for", {"a": {"wait_for": "SELECT false"}})
    define(db, "depends_on_past", {"past": {"depends_on_past": True}})
    db.run("INSERT INTO held VALUES ('past'); CREATE TABLE latest (day date)")
    define(db, "turn", {"a": {"statement": """
        DELETE FROM latest; INSERT INTO latest SELECT :date FROM step('past', NULL, NULL)"""}})
    for code in "upstream", "wait_for", "depends_on_past", "turn":
        id = call(db, "create", code, *DAYS)
        await_code(db, id, code)
        call(db, "cancel", id)


def test_a_run_that_has_yielded_has_its_code(db):
    gate = Gate(db, [1])
    id = create(db, 1, yield_after="10 ms")
    gate.await_runs(1)
    with db.connect() as other, other.transaction():
        other.run("LOCK TABLE done")
        await_code(db, id, "yield")
        call(db, "cancel", id)


def test_workers_that_fail_for_want_of_disk_have_their_code(db):
    db.run("""
        CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER fill BEFORE UPDATE ON backfill_catalog.run
            FOR EACH ROW WHEN (new.status = 'running') EXECUTE FUNCTION fill()""")
    id = create(db, 1)
    await_code(db, id, "resources")
    db.run("DROP FUNCTION fill CASCADE")
    assert finish(db, id) == "success"


def test_suspects_of_a_crash_that_take_turns_have_their_code(db):
    gate = Gate(db, [1])
    first, second = (create(db, 1, paused=True) for _ in range(2))
    db.run("""UPDATE backfill_catalog.activation act SET suspected_of_crash = true,
              suspects = ARRAY(SELECT run_id FROM backfill_runs
                               WHERE backfill_id = act.backfill_id)""")
    call(db, "resume", first)
    gate.await_runs(1)
    call(db, "resume", second)
    await_code(db, second, "crashes")
    gate.open()


@pytest.mark.parametrize("option, remedy", [
    ({"paused": True}, "resume"), ({"max_failures": 1}, "retry")])
def test_an_owner_that_cannot_connect_gets_advice_that_works(db, option, remedy):
    ann = make_role(db, "ann")
    mended, given_up = (
        call(ann, "create", "SELECT 1 / (:day - 1)", *DAYS, parallelism=1, **option)
        for _ in range(2))
    ann.close()
    for id in mended, given_up:
        await_status(db, id, "status IN ('paused', 'failed')")

    db.run("ALTER ROLE ann NOLOGIN")
    assert waiting_code(db, mended, f"backfill_{remedy}({mended})") == "owner_login"
    db.run("ALTER ROLE ann LOGIN")
    assert call(db, remedy, mended) > 0
    finish(db, mended)

    db.run("DROP OWNED BY ann; DROP ROLE ann")
    assert waiting_code(db, given_up) == "owner_dropped"
    advice = status(db, given_up, "waiting_on")
    assert runs(db, given_up, "waiting_on")[-1] == advice
    assert refusal(db, f"CALL backfill_wait({given_up})").message_hint == (
        'It cannot go on, since role "ann" no longer exists.')
    db.run("SELECT " + advice.split(",")[0])
    assert waiting_code(db, given_up) is None and call(db, "delete", given_up) == 2


def test_with_max_workers_at_0_runs_finish_and_nothing_starts_until_it_is_raised(make_server):
    server = make_server()
    db, other = server.create_database(), server.create_database()
    prepare(db)
    db.run("CREATE SEQUENCE asked; CREATE TABLE busy AS SELECT")
    held = create(db, 1, hold_while="SELECT nextval('asked') > 0 AND EXISTS (TABLE busy)")
    await_code(db, held, "hold_while")
    gate = Gate(db, [1, 2])
    going = create(db, 6, parallelism=2)
    gate.await_runs(2)

    server.reload(backfill__max_workers=0)
    await_code(db, going, "workers_off")
    db.wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type ~ 'watcher'")
    asked = db.value("SELECT last_value FROM asked")
    db.run("DELETE FROM busy")
    gate.open()
    db.wait_until(lambda: workers(db) == {})
    new = create(other, 2)
    assert f"WARNING: backfill {new} starts no run while backfill.max_workers is 0" in other.notices
    assert refusal(other, f"CALL backfill_wait({new}, '0.6 s')").sqlstate == "BF005"

    assert runs(db, going) == ["success"] * 2 + ["queued"] * 4
    assert (runs(db, held), runs(other, new)) == (["queued"], ["queued"] * 2)
    assert waiting_code(db, held) == waiting_code(other, new) == "workers_off"
    assert db.value("SELECT last_value FROM asked") == asked
    db.wait_until("SELECT bool_and(held_since IS NOT NULL) FROM backfill_catalog.activation")
    time_left = status(db, going, "time_left")
    let_time_pass(db, 0.1)
    assert status(db, going, "time_left") == time_left is not None

    server.reload(backfill__max_workers=2)
    assert [finish(db, going), finish(db, held), finish(other, new)] == ["success"] * 3


@pytest.mark.parametrize("hold", ["hold_while", "wait_for"])
def test_time_left_stands_still_during_a_hold_and_leaves_it_out_afterwards(db, hold):
    prepare(db)
    db.run("CREATE TABLE busy ()")
    call(db, "define_pipeline", "p", parallelism=1,
         hold_while="SELECT EXISTS (TABLE busy)" if hold == "hold_while" else None)
    call(db, "define_asset", "p", "a", STEP,
         wait_for="SELECT NOT EXISTS (TABLE busy)" if hold == "wait_for" else None)
    gate = Gate(db, [1, 2])
    id = call(db, "create", "p", *DAYS)
    gate.await_runs(1)
    db.run("INSERT INTO busy DEFAULT VALUES")
    gate.let_through(1)
    db.wait_until("SELECT held_since IS NOT NULL FROM backfill_catalog.activation")

    held_at, time_left = db.row("SELECT clock_timestamp(), time_left FROM backfill_status")
    let_time_pass(db, 0.4)
    released_at, still_left = db.row("SELECT clock_timestamp(), time_left FROM backfill_status")
    assert still_left == time_left is not None

    db.run("DELETE FROM busy")
    gate.await_runs(1)
    db.wait_until("SELECT held_since IS NULL FROM backfill_catalog.activation")
    # With one of two runs done, the time left is the time taken. It is rounded to 0.1 s.
    time_left, taken = db.row(
        "SELECT time_left, clock_timestamp() - started_at FROM backfill_status")
    assert time_left <= taken - (released_at - held_at) + timedelta(seconds=0.05)
    await_status(db, id, f"time_left > '{time_left}'")
    gate.open()


def test_last_progress_at_is_when_a_run_last_ended_or_an_asset_succeeded(db):
    define(db, "p", {"a": {}, "b": {"depends_on": ["a"]}})
    db.run("INSERT INTO held VALUES ('b'); INSERT INTO broken VALUES ('b', '2025-01-02')")
    id = call(db, "create", "p", *DAYS, parallelism=1, paused=True)
    assert status(db, id, "last_progress_at") is None

    call(db, "resume", id)
    done_at = db.wait_until("SELECT max(finished_at) FROM backfill_asset_runs")
    assert status(db, id, "last_progress_at") == done_at
    db.run("DELETE FROM held")
    assert finish(db, id) == "failed"
    ended_at = max(runs(db, id, "finished_at"))
    assert status(db, id, "last_progress_at") == ended_at

    call(db, "alter", id, hold_while="SELECT true")
    call(db, "retry", id)
    assert status(db, id, "last_progress_at") == ended_at


def times(db, id):
    """For each asset of the one run: when it was ready, going by "waited", and when it ended."""
    rows = db.rows("SELECT asset, started_at - waited, finished_at FROM backfill_asset_runs"
                   " WHERE backfill_id = %s", id)
    return {asset: ready for asset, ready, _ in rows}, {asset: end for asset, _, end in rows}


def test_an_asset_has_waited_since_its_run_was_queued_and_its_upstreams_were_done(db):
    define(db, "p", {"a": {}, "b": {"depends_on": ["a"]}, "c": {"depends_on": ["a"]},
                     "skipped": {"depends_on": ["b", "c"]}, "d": {"depends_on": ["skipped"]},
                     "free": {}})
    id = call(db, "create", "p", DAYS[0], DAYS[0], exclude=["skipped"], paused=True)
    assert set(times(db, id)[0].values()) == {None}
    call(db, "resume", id)
    finish(db, id)
    created_at = status(db, id, "created_at")
    ready, ended = times(db, id)
    assert ready == {"a": created_at, "free": created_at, "b": ended["a"], "c": ended["a"],
                     "skipped": None, "d": max(end for end in ended.values()
                                               if end is not None and end < ended["d"])}

    # A retry changes it only for what runs again, however often the run is queued.
    for asset in "a", "free":
        before = db.value("SELECT clock_timestamp()")
        call(db, "retry", id, run_id(db, id, DAYS[0]), asset=asset)
        after = db.value("SELECT clock_timestamp()")
        finish(db, id)
        ready, earlier = times(db, id)[0], ready
        assert before < ready[asset] < after
        assert ready | {asset: None} == earlier | {asset: None}


def test_a_second_attempt_has_waited_since_the_first(db):
    break_days(db, 1)
    id = create(db, 1, retries=1, retry_delay="50 ms")
    finish(db, id)
    first_ended = db.value("SELECT finished_at FROM backfill_attempts WHERE attempt = 1")
    assert times(db, id)[0] == {"main": first_ended}

    db.run("DELETE FROM broken")
    before = db.value("SELECT clock_timestamp()")
    call(db, "retry", id, run_of(db, id, 1))
    finish(db, id)
    assert before < times(db, id)[0]["main"] < runs(db, id, "started_at")[0]


def test_a_batch_has_waited_since_the_one_before_was_drawn(db):
    db.run("CREATE TABLE keys (id int PRIMARY KEY); INSERT INTO keys VALUES (1), (2), (3)")
    run(db, "DELETE FROM keys", over="keys", batch_size=1, parallelism=1)
    rows = db.rows("SELECT started_at - waited, started_at, finished_at"
                   " FROM backfill_asset_runs ORDER BY run_id")
    assert len(rows) >= 3
    assert all(start < ready < end for (_, start, end), (ready, _, _) in zip(rows, rows[1:]))
