"""Creating, publishing, looking and waiting in transactions that keep one snapshot."""

import pytest

from control_support import Gate, create, done, in_background
from pipeline_support import call, finish, gaps, refused

DAYS = "2025-01-01", "2025-01-02"
KEYED = "SELECT backfill_create('SELECT :date', '2025-01-01', '2025-01-02', idempotency_key => 'k')"
PUBLISH = "SELECT backfill_publish('s3://a', '2025-01-01', '2025-01-02')"
SERIALIZE = "40001", "could not serialize"


@pytest.fixture(params=["repeatable read", "serializable"])
def level(request):
    return request.param


@pytest.fixture
def caller(db, level):
    connection = db.connect()
    connection.run(f"SET default_transaction_isolation = '{level}'")
    return connection


def take_snapshot(caller):
    caller.run("BEGIN; SELECT 1")


def define(db, *assets):
    call(db, "define_pipeline", "p")
    for asset in assets:
        call(db, "define_asset", "p", asset, "SELECT :date")


@pytest.mark.parametrize("request_", [KEYED, PUBLISH], ids=["key", "uri"])
@pytest.mark.parametrize("has_committed", [True, False])
def test_a_rival_for_a_key_or_uri_fails_to_serialize_and_then_succeeds(
    db, caller, request_, has_committed
):
    take_snapshot(caller)
    rival = db.connect()
    rival.run("BEGIN")
    first = rival.value(request_)
    if has_committed:
        rival.commit()
    with in_background(caller, request_) as second, refused(*SERIALIZE):
        if not has_committed:
            db.wait_until("SELECT pg_blocking_pids(%s) <> '{}'", caller.info.backend_pid)
            rival.commit()
        second.result(60)
    caller.rollback()
    assert caller.value(request_) == first
    assert db.value("SELECT (SELECT count(*) FROM backfill_status) + count(*)"
                    " FROM backfill_coverage") == 1


def test_ids_that_the_snapshot_does_not_show_are_not_used_again(db, caller):
    take_snapshot(caller)
    first, second = create(db, 2, paused=True), create(caller, 3, "SELECT :date")
    caller.commit()
    assert (first, second, finish(db, second)) == (1, 2, "success")


@pytest.mark.parametrize("drop", ["drop_asset('p', 'b')", "drop_pipeline('p')"])
def test_no_backfill_is_made_of_an_asset_that_has_since_been_dropped(db, caller, drop):
    define(db, "a", "b")
    take_snapshot(caller)
    db.run(f"SELECT backfill_{drop}")
    with refused(*SERIALIZE):
        call(caller, "create", "p", *DAYS)


def test_looking_shows_the_callers_snapshot(db, caller):
    define(db, "a")
    take_snapshot(caller)
    finish(db, call(db, "create", "p", *DAYS))
    missing = "('p', '2025-01-01', '2025-01-02', reprocess => 'missing')"

    def look():
        return (len(gaps(caller, "p", *DAYS)),
                caller.value(f"SELECT count(*) FROM backfill_preview{missing} WHERE will_run"),
                caller.value(f"SELECT count(*) FROM backfill_dry_run{missing} WHERE error IS NULL"))

    assert look() == (1, 2, 2)
    caller.commit()
    assert look() == (0, 0, 0)


def test_a_wait_sees_the_end_and_leaves_the_caller_its_level(db, caller, level):
    gate = Gate(db, [2])
    create(db, 1)
    wait = """DO $$ BEGIN
                  CALL backfill_wait(
                      backfill_create('SELECT step(:date)', '2025-01-02', '2025-01-03'));
                  RAISE NOTICE '% at %', (SELECT count(*) FROM done WHERE day > 1),
                      current_setting('transaction_isolation');
              END $$"""
    with in_background(caller, wait) as waiting:
        gate.await_runs(1)
        gate.open()
        waiting.result(60)
    assert caller.notices[-1] == f"NOTICE: 2 at {level}"


def test_a_wait_takes_no_predicate_locks_that_could_fail_it_or_a_run(db):
    """They would outlast its transactions, for as long as this older one is open."""
    db.connect().run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1")
    id = create(db, 3)
    db.run("SET default_transaction_isolation = serializable")
    db.run("CALL backfill_wait(%s)", id)
    db.run("RESET default_transaction_isolation")
    assert db.rows("""SELECT relation::regclass FROM pg_locks JOIN pg_database d ON d.oid = database
                      WHERE mode = 'SIReadLock' AND datname = current_database()""") == []
    assert sorted(done(db)) == [1, 2, 3]
