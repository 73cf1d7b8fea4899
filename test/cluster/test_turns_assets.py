"""Assets wait for the upstream intervals that they read, and for their own past."""

import pytest
from control_support import STEP, Gate, await_reason, break_days, create, done, run_of, runs
from pipeline_support import (
    await_waiting, call, emptied_db, finish, finish_all, gaps, make_role, refused,
)
from turns_support import (
    DAILY, await_turns, define, define_rolling, load, of_asset, rolling, wrong_sums,
)

pytestmark = pytest.mark.usefixtures("slow")

db = emptied_db

FILL = "INSERT INTO staging SELECT amount, day FROM src WHERE day = :date"
REFILL = f"DELETE FROM staging; {FILL}"
FROM_STAGING = """INSERT INTO daily REPLACE WHERE day = :date
                  SELECT :date, sum(amount), :date FROM staging"""


def hide(db, name, statement):
    """The statement as a procedure, into which nothing looks."""
    body = statement.replace(":date", "d")
    db.run(f"CREATE PROCEDURE {name}(d date) LANGUAGE sql AS $$ {body} $$")
    return f"CALL {name}(:date)"


def hidden_daily(db):
    return hide(db, "load_day", """INSERT INTO daily SELECT day, sum(amount), day FROM src
                                   WHERE day = :date GROUP BY day""")


def tick_at(db, now):
    db.run("""SELECT backfill_catalog.tick_pipeline(owner::oid, pipeline_id, %s)
              FROM backfill_catalog.pipeline""", now)
    return db.value("SELECT max(backfill_id) FROM backfill_status")


@pytest.mark.parametrize("newest_first", [False, True])
def test_an_asset_waits_for_the_intervals_that_it_reads_and_for_no_others(db, newest_first):
    load(db, 12, ["daily"])
    define_rolling(db, rolling(":date - 2", ":date + 1"))
    gate = Gate(db, [5])
    id = create(db, 12, "p", newest_first=newest_first)
    waiting = ["success"] * 3 + ["queued"] * 4 + ["success"] * 5
    db.wait_until(lambda: of_asset(db, id, "rolling") == waiting)
    await_waiting(db, id, f'after asset "daily" of run {run_of(db, id, 5)} ', runs=3)
    gate.open()
    assert finish(db, id) == "success"
    assert wrong_sums(db, 12, ahead=1) == []


def test_an_upstream_that_fails_fails_the_intervals_that_read_it_until_it_is_retried(db):
    load(db, 8, ["daily"])
    define_rolling(db)
    break_days(db, 3)
    id = create(db, 8, "p")
    assert finish(db, id) == "failed"
    assert of_asset(db, id, "rolling") == (
        ["success"] * 2 + ["upstream_failed"] * 3 + ["success"] * 3)
    assert runs(db, id, "error")[4] == of_asset(db, id, "rolling", "error")[4] == (
        f'asset "rolling" has not run since it reads asset "daily" of run {run_of(db, id, 3)}'
        " (2025-01-03 00:00 to 2025-01-04 00:00), which has not succeeded")
    assert ("rolling", "01-04", "01-06", "failed") in gaps(db, "p", "2025-01-01", "2025-01-08")

    db.run("DELETE FROM broken")
    call(db, "retry", id)
    assert not [notice for notice in db.notices if "out of order" in notice]
    assert finish(db, id) == "success"
    assert wrong_sums(db, 8) == []


def test_excluding_an_upstream_frees_what_waits_for_it(db):
    load(db, 4, ["daily"])
    define_rolling(db)
    break_days(db, 1)
    id = create(db, 4, "p", retries=1, retry_delay="1 hour")
    await_turns(db, id, 2)
    call(db, "exclude", id, ["daily"])
    assert finish(db, id) == "success"


def test_unordered_keeps_the_waits_for_an_upstream(db):
    load(db, 6, ["daily"])
    define_rolling(db)
    gate = Gate(db, [1])
    id = create(db, 6, "p", allow=["unordered"])
    await_turns(db, id, 2)
    gate.open()
    assert finish(db, id) == "success"
    assert wrong_sums(db, 6) == []


def test_the_queue_goes_on_however_many_runs_wait_for_its_last(db):
    load(db, 1100)
    define_rolling(db, rolling("'2025-01-01'"))
    id = create(db, 1100, "p", newest_first=True, allow=["future"])
    assert finish(db, id) == "success"
    assert wrong_sums(db, 1100, back=1100) == []


@pytest.mark.parametrize("hidden", ["upstream", "both"])
def test_what_the_sql_hides_goes_by_time(db, hidden):
    load(db, 8, ["daily"])
    statement, declared = rolling(":date - 2", ":date + 1"), {}
    if hidden == "both":
        statement = hide(db, "roll", statement.replace("REPLACE WHERE day = :date", ""))
        declared = {"reads_back": "2 days", "reads_ahead": "1 day"}
    define(db, "p", {"daily": (hidden_daily(db), {}),
                     "rolling": (statement, {"depends_on": ["daily"], **declared})})
    gate = Gate(db, [4])
    id = create(db, 8, "p")
    waiting = ["success"] * 2 + ["queued"] * 4 + ["success"] * 2
    db.wait_until(lambda: of_asset(db, id, "rolling") == waiting)
    await_turns(db, id, 3)
    gate.open()
    assert finish(db, id) == "success"
    assert wrong_sums(db, 8, ahead=1) == []


def test_a_table_that_the_upstream_makes_is_looked_into_once_it_is_there(db):
    load(db, 20)
    db.run("ALTER TABLE daily RENAME TO model")
    define(db, "p", {
        "make": ("""SELECT pg_advisory_xact_lock(0), :date;
                    CREATE TABLE IF NOT EXISTS daily (LIKE model)""", {}),
        "daily": (DAILY, {"depends_on": ["make"]}),
        "rolling": (rolling(), {"depends_on": ["daily"]})})
    assert finish(db, create(db, 20, "p", newest_first=True)) == "success"
    assert wrong_sums(db, 20) == []


@pytest.mark.parametrize("emptied", ["first", "last"])
def test_whole_runs_take_turns_at_a_staging_table_and_one_failure_spoils_no_other(db, emptied):
    load(db, 9, ["staging"])
    assets = {"stage": (REFILL if emptied == "first" else FILL, {"allow": ["unbounded_delete"]}),
              "daily": (FROM_STAGING, {"depends_on": ["stage"]})}
    if emptied == "last":
        assets["tidy"] = ("SELECT :date; DELETE FROM staging",
                          {"depends_on": ["daily"], "allow": ["unbounded_delete"]})
    define(db, "p", assets)
    break_days(db, 3)
    id = create(db, 9, "p")
    assert '1 at a time; asset "stage" refills table scratch.staging' in db.notices[-1]
    assert finish(db, id) == "failed"
    assert db.column("SELECT amount / 2 FROM daily ORDER BY day") == [1, 2, 4, 5, 6, 7, 8, 9]


def test_a_retried_run_lets_a_later_one_finish_with_what_that_has_staged(db):
    load(db, 4, ["daily"])
    define(db, "p", {"stage": (REFILL, {"allow": ["unbounded_delete"]}),
                     "daily": (FROM_STAGING, {"depends_on": ["stage"]})})
    break_days(db, 2)
    id = create(db, 4, "p", retries=1, retry_delay="1 hour", paused=True)
    call(db, "cancel", id, run_of(db, id, 1))
    call(db, "resume", id)
    await_reason(db, id, "retry 1 of 1")
    call(db, "retry", id)
    await_turns(db, id, 3)
    db.run("DELETE FROM broken")
    call(db, "alter", id, retry_delay="0")
    assert finish(db, id) == "success"
    assert done(db) == [2, 1, 3, 4]
    assert db.column("SELECT amount / 2 FROM daily ORDER BY day") == [1, 2, 3, 4]


def test_depends_on_past_orders_one_asset_and_its_failure_ends_the_backfill(db):
    load(db, 5)
    define(db, "p", {"balance": (STEP, {"depends_on_past": True}), "daily": (DAILY, {})})
    assert db.column("SELECT asset FROM backfill_assets WHERE depends_on_past") == ["balance"]
    break_days(db, 3)
    gate = Gate(db, [1])
    id = create(db, 5, "p")
    db.wait_until(lambda: of_asset(db, id, "daily")[1:] == ["success"] * 4)
    await_waiting(db, id, "depends_on_past", runs=4)
    gate.open()
    assert finish(db, id) == "failed"
    assert of_asset(db, id, "balance") == ["success"] * 2 + ["failed"] + ["upstream_failed"] * 2

    db.notices.clear()
    call(db, "preview", "p", "2025-01-04", "2025-01-04")
    assert 'asset "balance" has failed in the interval before 2025-01-04' in db.notices[0]
    db.run("DELETE FROM broken")
    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert done(db) == [1, 2, 3, 4, 5]


def test_an_assets_depends_on_past_holds_across_ticks(db):
    load(db, 5)
    define(db, "p", {"balance": (STEP, {"depends_on_past": True}), "daily": (DAILY, {})})
    call(db, "schedule", "p", "2025-01-01")
    break_days(db, 2)
    gate = Gate(db, [1])
    ticks = [tick_at(db, f"2025-01-0{day}") for day in (2, 3, 4, 5)]
    for id in ticks[1:]:
        await_waiting(db, id, "depends_on_past")
    gate.open()
    assert [finish(db, id) for id in ticks] == ["success", "failed", "failed", "failed"]
    assert db.value("SELECT count(*) FROM daily") == 4

    db.run("DELETE FROM broken")
    finish(db, create(db, 4, "p", reprocess="missing"))
    assert finish(db, tick_at(db, "2025-01-06")) == "success"
    assert done(db) == [1, 2, 3, 4, 5]


def test_requests_that_could_never_finish_are_refused(db):
    load(db, 9)
    define(db, "q", {"balance": (STEP, {"depends_on_past": True})})
    with refused("22023", "newest_first could never finish"):
        create(db, 9, "q", newest_first=True)

    ahead = rolling(":date", ":date + 2")
    define_rolling(db, ahead)
    for attempt in (lambda: create(db, 9, "p", depends_on_past=True),
                    lambda: call(db, "define_pipeline", "p", depends_on_past=True)):
        with refused("22023", 'could never finish, since asset "rolling" reads later intervals'):
            attempt()

    # The last day of each month sees all of it.
    month = rolling("date_trunc('month', :date)", "date_trunc('month', :date) + '1 month - 1 day'")
    define_rolling(db, month)
    call(db, "define_pipeline", "p", depends_on_past=True)
    for statement, declared in ((ahead, {}), (rolling(), {"reads_ahead": "1 hour"})):
        with refused("22023", "could never finish"):
            call(db, "define_asset", "p", "rolling", statement, depends_on=["daily"], **declared)
    with refused("22023", "reads_back must not be negative"):
        call(db, "define_asset", "p", "rolling", month, reads_back="-1 day")


def test_a_pipeline_from_before_reach_is_not_newly_refused(db):
    load(db, 3)
    ahead = rolling(":date", ":date + 2")
    define_rolling(db, ahead)
    db.run("UPDATE backfill_catalog.asset SET predates_reach = true")
    define_rolling(db, ahead, depends_on_past=True)
    assert finish(db, create(db, 3, "p")) == "success"


@pytest.mark.parametrize("upstream", ["plain", "hidden"])
def test_by_uri_an_asset_waits_for_upstream_runs_within_its_reach_that_are_going(db, upstream):
    load(db, 8, ["daily"])
    define(db, "up", {"daily": (DAILY if upstream == "plain" else hidden_daily(db), {"uri": "u"})})
    define(db, "down", {"rolling": (rolling(), {"depends_on_uri": ["u"]})})
    gate = Gate(db, [4])
    create(db, 8, "up")
    id = call(db, "create", "down", "2025-01-05", "2025-01-08")
    db.wait_until(lambda: runs(db, id) == ["queued", "queued", "success", "success"])
    await_waiting(db, id, "the upstream u, in run", runs=2)
    gate.open()
    finish_all(db)
    assert wrong_sums(db, 8) == [1, 2, 3, 4]


def test_by_uri_a_paused_upstream_and_intervals_that_nobody_loads_hold_nothing_up(db):
    load(db, 8, ["daily"])
    define(db, "up", {"daily": (DAILY, {"uri": "u"})})
    define(db, "down", {"rolling": (rolling(), {"depends_on_uri": ["u"]})})
    break_days(db, 2)
    up = call(db, "create", "up", "2025-01-02", "2025-01-03", retries=1, retry_delay="1 hour")
    id = call(db, "create", "down", "2025-01-03", "2025-01-03")
    await_waiting(db, id, "the upstream u, in run")
    call(db, "pause", up)
    assert finish(db, id) == "success"


@pytest.mark.parametrize("cause", ["depends_on_past", "staging"])
def test_a_pipeline_that_goes_in_order_and_waits_for_its_own_reader_finishes(db, cause):
    load(db, 4)
    assets = {"daily": (DAILY, {"uri": "u"})}
    if cause == "staging":
        assets = {"stage": (REFILL, {"allow": ["unbounded_delete"]}),
                  "daily": (FROM_STAGING, {"uri": "u", "depends_on": ["stage"]})}
    define(db, "up", {**assets, "last": (STEP, {"depends_on_uri": ["r"]})},
           depends_on_past=cause == "depends_on_past")
    define(db, "down", {"rolling": (rolling(":date", ":date + 2"),
                                    {"depends_on_uri": ["u"], "uri": "r"})})
    ids = [create(db, 4, pipeline) for pipeline in ("up", "down")]
    assert [finish(db, id) for id in ids] == ["success"] * 2


def test_an_asset_may_wait_by_uri_for_a_later_one_of_its_own_pipeline(db):
    load(db, 8)
    define(db, "p", {"rolling": (rolling(), {"depends_on_uri": ["u"]}),
                     "daily": (DAILY, {"uri": "u"})})
    assert finish(db, create(db, 8, "p", newest_first=True)) == "success"
    assert wrong_sums(db, 8) == []


def test_limits_are_evaluated_as_the_owner_and_in_the_backfills_zone(db):
    load(db, 6)
    db.run("GRANT ALL ON ALL TABLES IN SCHEMA scratch TO PUBLIC")
    db.run("""CREATE FUNCTION two_before(d date) RETURNS date LANGUAGE plpgsql IMMUTABLE AS $$
              BEGIN
                  IF current_user <> 'ann' OR current_setting('TimeZone') <> 'Asia/Tokyo' THEN
                      RAISE LOG 'evaluated by % in %', current_user, current_setting('TimeZone');
                  END IF;
                  RETURN d - 2;
              END $$""")
    offset = db.server.log_size()
    with make_role(db, "ann") as ann:
        define_rolling(ann, rolling("two_before(:date)"), timezone="Asia/Tokyo")
    id = create(db, 6, "p", newest_first=True)
    assert finish(db, id) == "success"
    # Only by calling the function can it be known that no later day reads the last.
    call(db, "retry", id, run_of(db, id, 6))
    assert finish(db, id) == "success"
    assert not [notice for notice in db.notices if "out of order" in notice]
    call(db, "retry", id, run_of(db, id, 2))
    assert finish(db, id) == "success"
    assert wrong_sums(db, 6) == []
    assert "evaluated by" not in db.server.log(offset).replace("'evaluated by %", "")


def count_calls(db):
    """A limit of which nothing is known but its values. Returns how often it has been evaluated."""
    db.run("""CREATE SEQUENCE calls;
              CREATE FUNCTION counted(d date) RETURNS date LANGUAGE plpgsql IMMUTABLE AS $$
              BEGIN
                  PERFORM nextval('calls');
                  RETURN d;
              END $$""")
    return lambda: db.value("SELECT last_value FROM calls")


@pytest.mark.parametrize("newest_first", [False, True])
def test_limits_that_may_not_rise_with_time_are_not_evaluated_for_each_pair(db, newest_first):
    load(db, 300, ["daily"])
    calls = count_calls(db)
    daily = """INSERT INTO daily REPLACE WHERE day = counted(:date)
               SELECT counted(:date), sum(amount), :date FROM src WHERE day = :date"""
    define(db, "p", {"daily": (daily, {}),
                     "rolling": (rolling(":date - 2", ":date + 1"), {"depends_on": ["daily"]})})
    gate = Gate(db, [150])
    id = create(db, 300, "p", newest_first=newest_first, parallelism=2)
    waiting = ["success"] * 148 + ["queued"] * 4 + ["success"] * 148
    db.wait_until(lambda: of_asset(db, id, "rolling") == waiting)
    gate.open()
    assert finish(db, id) == "success"
    assert wrong_sums(db, 300, ahead=1) == []
    assert calls() < 300 * 300 / 2


def test_a_retry_of_many_runs_does_not_hold_each_against_every_success(db):
    load(db, 1)
    calls = count_calls(db)
    define(db, "p", {"daily": (hidden_daily(db), {}),
                     "rolling": (rolling("counted(:date)"), {"depends_on": ["daily"]})})
    id = create(db, 800, "p", paused=True, allow=["future"])
    db.run("SELECT backfill_mark(%s, run_id => unnest(%s::bigint[]), status => 'success')",
           id, runs(db, id, "run_id")[:400])
    call(db, "cancel", id)
    with db.connect() as other, other.transaction(force_rollback=True):
        assert call(other, "retry", id) == 400
        assert not [notice for notice in other.notices if "out of order" in notice]
    assert calls() < 400 * 400 / 4


def test_with_no_stored_reach_a_pipeline_starts_nothing_while_it_cannot_read_its_sql(db):
    load(db, 8)
    define_rolling(db)
    id = create(db, 8, "p", newest_first=True, paused=True)
    call(db, "cancel", id)
    with db.connect() as loader, loader.transaction():
        loader.run("LOCK TABLE rolling")
        call(db, "retry", id)
        await_reason(db, id, 'a lock on a table of asset "rolling"')
    assert finish(db, id) == "success"
    assert wrong_sums(db, 8) == []


def test_a_pipeline_that_goes_in_order_and_is_awaited_by_its_own_upstream_finishes(db):
    load(db, 4)
    define(db, "down", {"first": (STEP, {"uri": "f"})}, depends_on_past=True)
    define(db, "up", {"daily": (DAILY, {"uri": "u", "depends_on_uri": ["f"]})})
    call(db, "define_asset", "down", "rolling", rolling(":date", ":date + 2"), depends_on_uri=["u"])
    ids = [create(db, 4, pipeline) for pipeline in ("up", "down")]
    assert [finish(db, id) for id in ids] == ["success"] * 2
    assert wrong_sums(db, 4, back=0) == []


def test_a_removal_that_is_not_understood_does_not_make_its_table_a_staging_table(db):
    load(db, 8)
    daily = """DELETE FROM daily WHERE CASE WHEN amount < 0 THEN false ELSE day = :date END;
               INSERT INTO daily SELECT :date, sum(amount), :date FROM src WHERE day = :date"""
    define(db, "p", {"daily": (daily, {}), "rolling": (rolling(), {"depends_on": ["daily"]})})
    assert finish(db, create(db, 8, "p", newest_first=True)) == "success"
    assert wrong_sums(db, 8) == []


def test_a_staging_table_that_keeps_an_asset_from_waiting_gets_a_warning(db):
    load(db, 6)
    define(db, "p", {"stage": (REFILL, {"allow": ["unbounded_delete"]}),
                     "daily": (FROM_STAGING, {"depends_on": ["stage"]}),
                     "rolling": (rolling(), {"depends_on": ["daily"]})})
    doubt = 'asset "rolling" would read intervals of asset "daily" before they are loaded'
    finish(db, create(db, 6, "p", newest_first=True))
    assert [notice for notice in db.notices if doubt in notice]
    assert wrong_sums(db, 6) == [2, 3, 4, 5, 6]

    with db.connect() as strict:
        strict.run("SET backfill.strict = on")
        with refused("BF010", doubt):
            create(strict, 6, "p", newest_first=True)
        assert finish(db, create(strict, 6, "p")) == "success"
    assert wrong_sums(db, 6) == []
