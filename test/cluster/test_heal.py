"""Ticks that redo what is stale."""

from pipeline_support import call, emptied_db, finish_all, run
from shop_support import RANGE, WRONG_DAYS, correct, open_shop, stale

db = emptied_db


def tick(db):
    runs = call(db, "tick")
    finish_all(db)
    return runs


def heal_since(db, start):
    return db.value("SELECT (now() - %s::timestamptz)::text", start)


def test_a_tick_heals_recent_intervals_while_the_schedule_is_on(db):
    open_shop(db, heal=heal_since(db, "2025-03-10 12:00"))
    correct(db, 9)
    correct(db, 10)
    assert tick(db) == 0
    call(db, "schedule", "shop")
    assert (tick(db), tick(db)) == (3, 0)
    assert stale(db) == {"daily": [9]}
    assert db.value("SELECT count(*) FROM backfill_status WHERE kind = 'heal'") == 1

    # The schedule of a restored copy has no activation.
    correct(db, 15)
    db.run("DELETE FROM backfill_catalog.schedule_activation")
    assert (tick(db), stale(db)) == (0, {"daily": [9, 15]})


def test_an_interval_that_fails_rests_until_it_changes_or_time_has_passed(db):
    open_shop(db, heal="100 years")
    call(db, "schedule", "shop")
    correct(db, 5, 5000)
    assert (tick(db), tick(db)) == (3, 0)
    correct(db, 15)
    assert (tick(db), stale(db)) == (3, {"daily": [5]})

    db.run("UPDATE backfill_catalog.backfill SET finished_at = finished_at - interval '11 min'")
    assert (tick(db), tick(db)) == (3, 0)
    correct(db, 5)
    assert (tick(db), stale(db), db.value(WRONG_DAYS)) == (3, {}, 0)


def test_what_cannot_be_healed_is_warned_of_once_for_each_change(db):
    open_shop(db, {"other": {"statement": "INSERT INTO other SELECT :date, 1"}}, heal="100 years")
    call(db, "schedule", "shop")
    for _ in range(2):
        call(db, "invalidate", "shop", "2025-03-05", "2025-03-05", ["other"])
        db.notices.clear()
        assert (tick(db), tick(db)) == (0, 0)
        assert ["stays stale" in notice for notice in db.notices] == [True]
    assert db.value("SELECT count(*) FROM other") == 20


def test_a_tick_in_an_open_transaction_holds_up_no_run(db):
    open_shop(db)
    correct(db, 5)
    with db.connect() as ticker:
        ticker.run("BEGIN; SELECT backfill_tick()")
        call(db, "create", "shop", "2025-03-05", "2025-03-05", assets=["daily"])
        finish_all(db)
    assert db.value("SELECT total FROM daily WHERE day = '2025-03-05'") == 20


def test_a_failed_upstream_holds_up_only_the_intervals_that_need_it(db):
    open_shop(db)
    call(db, "define_pipeline", "report", heal="100 years")
    call(db, "define_asset", "report", "other", """
         INSERT INTO other REPLACE WHERE day = :date SELECT * FROM daily WHERE day = :date""",
         depends_on_uri=["shop://daily"])
    run(db, "report", *RANGE)
    call(db, "schedule", "report")
    correct(db, 15)
    correct(db, 5, 5000)
    run(db, "shop", reprocess="stale")
    call(db, "invalidate", "report", "2025-03-05", "2025-03-05")
    assert (tick(db), stale(db)) == (1, {"daily": [5], "other": [5]})
    assert db.value("SELECT total FROM other WHERE day = '2025-03-15'") == 20
