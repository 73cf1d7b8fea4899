"""Running some of a pipeline's assets, and ticks that leave an unrepeatable one alone."""

import pytest

from pipeline_support import (
    await_waiting, call, define, emptied_db, executions, finish, finish_all, gaps, refused, run,
    statuses,
)

pytestmark = pytest.mark.usefixtures("slow")

db = emptied_db

D1, D2, D3 = "2024-01-01", "2024-01-02", "2024-01-03"
CHAIN = {"a": {}, "b": {"depends_on": ["a"], "uri": "u://b"}, "c": {"depends_on": ["b"]}}


def test_assets_that_are_left_out_keep_their_coverage_and_the_order(db):
    define(db, "p", CHAIN)
    db.run("INSERT INTO broken VALUES ('b', %s)", D2)
    run(db, "p", D1, D2)
    before = [gap for gap in gaps(db, "p", D1, D3) if gap[0] == "b"]
    assert [gap[3] for gap in before] == ["failed", "missing"]

    db.run("TRUNCATE trace, broken; INSERT INTO broken VALUES ('a', '2024-01-01')")
    id = run(db, "p", D1, D3, assets=["a", "c"])
    assert statuses(db, id, D1) == {"a": "failed", "b": "skipped", "c": "upstream_failed"}
    assert executions(db) == {"a": 2, "c": 2}
    assert db.column("SELECT seen FROM trace WHERE asset = 'c'") == [["a"], ["a"]]
    call(db, "mark", id, status="success")
    assert gaps(db, "p", D1, D3) == before


def test_a_new_asset_is_loaded_over_history_alone(db):
    define(db, "p", CHAIN)
    run(db, "p", D1, D2)
    define(db, "p", {"new": {"depends_on": ["a"]}})
    run(db, "p", D1, D1, assets=["new"])
    db.run("TRUNCATE trace; INSERT INTO broken VALUES ('new', '2024-01-03')")
    run(db, "p", D1, D3, assets=["new"], reprocess="missing")
    assert executions(db) == {"new": 1}

    db.run("TRUNCATE broken")
    assert db.value("SELECT count(*) FROM backfill_runs WHERE backfill_id = %s",
                    run(db, "p", D1, D3, assets=["c"], reprocess="failed")) == 0
    run(db, "p", D1, D3, assets=["+new"], exclude=["a"], reprocess="failed")
    assert executions(db) == {"new": 2}


def test_a_retry_keeps_the_choice(db):
    define(db, "p", CHAIN)
    db.run("INSERT INTO broken VALUES ('b')")
    id = run(db, "p", D1, D1, assets=["b+"])
    define(db, "p", {"later": {"depends_on": ["b"]}})
    db.run("TRUNCATE broken")
    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert executions(db) == {"b": 1, "c": 1}
    assert [(gap[0], gap[3]) for gap in gaps(db, "p", D1, D1)] == [
        ("a", "missing"), ("later", "missing")]
    with refused("55000", 'asset "a" is excluded'):
        call(db, "retry", id, asset="a")


def test_an_asset_that_is_left_out_neither_ends_a_wait_nor_prolongs_it(db):
    define(db, "p", CHAIN)
    define(db, "q", {"reader": {"depends_on_uri": ["u://b"]}})
    run(db, "p", D1, D1, assets=["a"])
    reader = call(db, "create", "q", D1, D1)
    await_waiting(db, reader, "u://b")

    db.run("INSERT INTO held VALUES ('a')")
    call(db, "create", "p", D1, D1, assets=["a"])
    run(db, "p", D1, D1, assets=["b"])
    assert finish(db, reader) == "success"
    assert "b" in db.value("SELECT seen FROM trace WHERE asset = 'reader'")


@pytest.fixture
def tick(db):
    """Ticks at the start of a day of January 2024, for a pipeline with a lookback."""
    define(db, "p", {"once": {"repeatable": False}, "again": {"depends_on": ["once"]}}, lookback=2)
    call(db, "schedule", "p", D1)

    def tick_on(day):
        db.run("""SELECT backfill_catalog.tick_pipeline(owner::oid, pipeline_id, %s)
                  FROM backfill_catalog.pipeline""", f"2024-01-{day:02}")
        return db.value("SELECT max(backfill_id) FROM backfill_status")
    return tick_on


def days_loaded(db, asset):
    return db.column("SELECT date_part('day', start) FROM trace WHERE asset = %s ORDER BY 1", asset)


def test_lookback_passes_over_what_an_unrepeatable_asset_has_loaded(db, tick):
    for day in (2, 3, 4):
        finish(db, id := tick(day))
    assert days_loaded(db, "once") == [1, 2, 3]
    assert days_loaded(db, "again") == [1, 1, 1, 2, 2, 3]
    assert statuses(db, id, D2) == {"once": "skipped", "again": "success"}
    assert gaps(db, "p", D1, D3) == []
    assert any('"once" is passed over in 2 intervals' in warning for warning in db.value(
        "SELECT warnings FROM backfill_status WHERE backfill_id = %s", id))


def test_lookback_does_not_load_what_an_earlier_tick_has_queued(db, tick):
    db.run("INSERT INTO held VALUES ('once')")
    tick(2)
    call(db, "pause", paused := tick(3))
    tick(4)
    db.run("DELETE FROM held")
    call(db, "resume", paused)
    finish_all(db)
    assert days_loaded(db, "once") == [1, 2, 3]


def test_lookback_tries_a_failure_again_unless_it_had_been_loaded(db, tick):
    finish(db, tick(2))
    db.run("INSERT INTO broken VALUES ('once')")
    finish(db, tick(3))
    run(db, "p", D1, D1)
    db.run("TRUNCATE broken")
    finish(db, tick(4))
    assert days_loaded(db, "once") == [1, 2, 3]


def test_a_tick_does_not_load_again_what_was_loaded_before_it_had_ended(db):
    define(db, "p", {"once": {"repeatable": False}, "again": {}}, schedule="0 0 1 1 *")
    call(db, "schedule", "p")
    today = db.value("SELECT current_date")
    run(db, "p", today, today)
    db.run("""SELECT backfill_catalog.tick_pipeline(owner::oid, pipeline_id,
                                                    now() + interval '1 year')
              FROM backfill_catalog.pipeline""")
    finish_all(db)
    assert executions(db) == {"once": 1, "again": 2}


def test_a_retry_of_stale_work_adds_no_asset(db):
    define(db, "p", {"a": {"repeatable": True}})
    run(db, "p", D1, D1)
    call(db, "invalidate", "p", D1, D1)
    db.run("INSERT INTO broken VALUES ('a')")
    id = run(db, "p", reprocess="stale")
    define(db, "p", {"later": {}})
    db.run("TRUNCATE broken")
    call(db, "retry", id)
    assert (finish(db, id), executions(db)) == ("success", {"a": 2})
