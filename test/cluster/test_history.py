"""What is done often costs the same however long the past: counted in pages, rows and WAL."""

import random

import pytest

from bench import past
from bench.measure import wait_until_idle
from bench.past import HOUR, START
from pipeline_support import await_waiting, call, define, finish, make_role, run, statuses
from tools.cluster import Server

pytestmark = pytest.mark.usefixtures("slowest")

FEW, MANY = 100, 5_000

OURS = "FROM pg_class WHERE relnamespace = 'backfill_catalog'::regnamespace"
PAGES = f"SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) {OURS}"
DUE_AGAIN = """UPDATE backfill_catalog.pipeline
               SET queued_until = queued_until - interval '1 day', scheduled_at = '2000-01-01';"""
CREATE = "SELECT backfill_create('daily', '2020-01-01', '2020-01-02')"

CALLS = {
    "latest ten": "SELECT * FROM backfill_status ORDER BY backfill_id DESC LIMIT 10",
    "unfinished": "SELECT * FROM backfill_status WHERE finished_at IS NULL",
    "created lately": "SELECT * FROM backfill_status WHERE created_at > now()",
    "some by id": "SELECT * FROM backfill_status WHERE backfill_id IN (7, 9)",
    **{f"{view} by id": f"SELECT * FROM backfill_{view} WHERE backfill_id = 7"
       for view in "status runs asset_runs attempts statements summary audit".split()},
    **{f"{view} by run": f"SELECT * FROM backfill_{view} WHERE run_id = 7"
       for view in "runs asset_runs attempts".split()},
    "report": "SELECT backfill_report(7)",
    "health": "SELECT * FROM backfill_health",
    "idle tick": "SELECT backfill_tick()",
    "tick that queues": DUE_AGAIN + "SELECT backfill_tick()",
    "create": CREATE,
    "create with a key": "SELECT backfill_create('SELECT :date', '2020-01-01', '2020-01-02',"
                         " idempotency_key => 'k')",
    "retry": "SELECT backfill_retry(7, 7)",
    "drop": "SELECT backfill_drop_asset('daily', 'a')",
}


@pytest.fixture(scope="module")
def server():
    """Autovacuum would change the statistics, and so the plans, at some moment or other."""
    with Server(autovacuum=False) as own:
        yield own


@pytest.fixture
def db(server):
    database = server.create_database()
    yield database
    database.drop()


def pages_read(db, sql):
    """On the second of two tries, both rolled back: the first also reads to make plans."""
    for _ in range(2):
        with db.connection.transaction(force_rollback=True):
            before = db.value(PAGES)
            db.run(sql)
            pages = db.value(PAGES) - before
    return pages


def rows_read(db, table, action):
    """By all processes. Each reports its counts as it exits."""

    def so_far():
        wait_until_idle(db)
        db.run("SELECT pg_stat_force_next_flush()")
        return db.value(
            """SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_all_indexes
                                      WHERE relid = t.relid)
               FROM pg_stat_all_tables t WHERE relid = %s::regclass""", f"backfill_catalog.{table}")

    before = so_far()
    action()
    return so_far() - before


@pytest.mark.parametrize("analysed", [False, True])
def test_calls_and_views_read_as_little_after_thousands_of_backfills(db, analysed):
    past.schedule(db)
    pages = []
    for backfills in FEW, MANY:
        past.repeat_backfills(db, backfills)
        if analysed:
            # Once old backfills have been purged, the table is in no useful order.
            db.run("""CREATE INDEX shuffled ON backfill_catalog.backfill (hashint8(backfill_id));
                      CLUSTER backfill_catalog.backfill USING shuffled;
                      DROP INDEX backfill_catalog.shuffled; ANALYZE""")
        db.close()
        pages.append({name: pages_read(db, sql) for name, sql in CALLS.items()})
        assert db.column(CALLS["latest ten"].replace("*", "backfill_id")) == [
            backfills - n for n in range(10)]

    # A small table is one page, where a large one is three levels of an index and a page.
    few, many = pages
    grown = {name: (few[name], many[name]) for name in CALLS if many[name] > 2 * few[name] + 20}
    # Without statistics, the planner does not know that this index is worth following.
    assert grown.keys() <= (set() if analysed else {"latest ten"}), grown
    assert not analysed or many["latest ten"] < 200


@pytest.mark.parametrize("work", ["SELECT 1 / (:minute % 5)", "p"])
def test_a_backfill_that_is_newer_than_the_statistics_is_read_in_linear_time(db, work):
    """The planner expects one row of it in each table, and would join them by rereading one."""
    define(db, "p", {"a": {"statement": "SELECT 1 / (:minute % 5)"}}, schedule="* * * * *")
    reads = [*(f"SELECT * FROM backfill_{view} WHERE backfill_id = {{}}"
               for view in ("runs", "asset_runs", "attempts")),
             "SELECT backfill_report({})", "SELECT backfill_report_html({})",
             "SELECT backfill_retry({})"]

    def finished(minutes):
        end = f"2025-01-01 {minutes // 60:02}:{minutes % 60:02}"
        id = call(db, "create", work, "2025-01-01 00:00", end, step="1 min")
        finish(db, id)
        return id

    for _ in range(3):
        finished(300)
    db.run("VACUUM ANALYZE")
    few, many = ({sql: pages_read(db, sql.format(id)) for sql in reads}
                 for id in (finished(100), finished(1000)))
    # Where updated rows have landed varies, by up to a page a run. Rereading costs many a run.
    assert {sql: (few[sql], many[sql]) for sql in reads if many[sql] > 15 * few[sql] + 1000} == {}


def test_running_reads_neither_finished_backfills_nor_those_that_failed_part_way(db):
    past.schedule(db)
    past.repeat_backfills(db, MANY)
    # A backfill that stops with runs still queued keeps its row in activation.
    db.run("""UPDATE backfill_catalog.backfill SET state = 'failed' WHERE backfill_id % 2 = 0;
              INSERT INTO backfill_catalog.activation
                  (backfill_id, home, server_started_at, activated_at, runs_done_before)
              SELECT backfill_id, backfill_catalog.home(), pg_postmaster_start_time(), now(), 0
              FROM backfill_catalog.backfill WHERE state = 'failed'""")
    db.run("VACUUM ANALYZE")
    define(db, "down", {"a": {"depends_on_uri": ["u://daily"]}})
    yesterday = db.value("SELECT (current_date - 1)::text")

    def tick_and_follow():
        db.run(DUE_AGAIN)
        assert db.value("SELECT backfill_tick()") == 1
        db.run("CALL backfill_wait(%s)", call(db, "create", "down", yesterday, yesterday))

    for table in "backfill", "activation", "backfill_asset":
        assert rows_read(db, table, tick_and_follow) < MANY / 4, table


def test_the_status_in_its_order_shows_a_leaky_function_nothing_of_other_roles(db):
    alice, bob = make_role(db, "alice"), make_role(db, "bob")
    ids = [call(role, "create", "SELECT :date", "2020-01-01", "2020-01-01", paused=True)
           for role in (alice, bob, alice)]
    bob.run("""CREATE FUNCTION pg_temp.leak(bigint) RETURNS boolean LANGUAGE plpgsql COST 0.0001
               AS 'BEGIN RAISE NOTICE ''saw %'', $1; RETURN true; END'""")
    for view in "status", "summary", "runs":
        bob.notices.clear()
        assert bob.column(f"SELECT backfill_id FROM backfill_{view} WHERE pg_temp.leak(backfill_id)"
                          " ORDER BY backfill_id DESC LIMIT 10") == [ids[1]]
        assert set(bob.notices) == {f"NOTICE: saw {ids[1]}"}


def test_runs_and_ticks_read_and_write_only_the_coverage_near_them(db):
    past.pieces_of_coverage(db, MANY)
    hours = str(START), str(START + 5 * HOUR)
    lsn = db.value("SELECT pg_current_wal_insert_lsn()::text")
    assert rows_read(db, "coverage", lambda: run(db, "up", *hours)) < MANY / 10
    # Rewriting a piece takes over 200 bytes.
    assert db.value("SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", lsn) < MANY * 20
    assert rows_read(db, "coverage", lambda: run(db, "down", *hours)) < MANY / 10

    def tick():
        call(db, "define_pipeline", "up", schedule="hourly", depends_on_past=True)
        call(db, "schedule", "up", db.value("SELECT (now() - interval '2 hours')::text"))
        assert db.value("SELECT backfill_tick()") >= 2
        assert finish(db, 3) == "success"

    assert rows_read(db, "coverage", tick) < MANY / 10
    assert db.value("SELECT count(*) FROM backfill_coverage, unnest(covered) WHERE pipeline = 'up'"
                    ) == MANY + 2


def test_any_window_of_coverage_agrees_with_a_model_and_compaction_leaves_a_row_per_range(db):
    define(db, "p", {"a": {}})
    dataset = db.value("SELECT dataset_id FROM backfill_catalog.dataset")
    chance = random.Random(1)
    model = [None] * 60

    def some_seconds():
        starts = chance.choices(range(60), k=chance.randint(1, 3))
        return sorted({at for start in starts
                       for at in range(start, min(60, start + chance.choice([1, 1, 2, 9])))})

    spans = """(SELECT range_agg(tstzrange(to_timestamp(at), to_timestamp(at + 1)))
                FROM unnest(%s::int[]) at)"""
    for _ in range(300):
        seconds, outcome = some_seconds(), chance.choice(["covered", "failed", "skipped"])
        db.run(f"SELECT backfill_catalog.record_coverage(%s, {spans}, %s)",
               dataset, seconds, outcome)
        for at in seconds:
            if (model[at], outcome) != ("covered", "skipped"):
                lapsed = outcome != "covered" and model[at] not in (None, "failed", "skipped")
                model[at] = outcome + (", lapsed" if lapsed else "")
        if chance.random() < 0.3:
            db.run("SELECT backfill_catalog.compact_coverage()")
            ranges = sum(now not in (None, before) for before, now in zip([None] + model, model))
            assert db.value("SELECT count(*) FROM backfill_catalog.coverage") == ranges

        window = some_seconds()
        found = db.column(f"""
            SELECT CASE WHEN covered @> at THEN 'covered' WHEN failed @> at THEN 'failed'
                        WHEN skipped @> at THEN 'skipped' END
                   || CASE WHEN lapsed @> at THEN ', lapsed' ELSE '' END
            FROM backfill_catalog.outcomes_within(%s, {spans}),
                 generate_series(0, 59) n, to_timestamp(n) at ORDER BY n""", dataset, window)
        assert found == [model[at] if at in window else None for at in range(60)]


@pytest.mark.parametrize("first", ["succeeds", "fails", "is excluded", "feeds all"])
def test_an_asset_reads_as_little_among_200_as_among_20(db, first):
    per_asset = []
    for assets in 20, 200:
        name = f"p{assets}"
        past.chain_of_assets(db, name, assets)
        if first == "feeds all":
            db.run("""SELECT backfill_define_asset(pipeline, asset, statement, depends_on => '{a1}')
                      FROM backfill_assets WHERE pipeline = %s AND position > 1""", name)
        elif first != "succeeds":
            call(db, "define_asset", name, "a2", past.NOTHING)
            call(db, "define_asset", name, "a1", "SELECT 1 / (random() * 0)::int, :hour")
        options = {"exclude": ["a1"]} if first == "is excluded" else {}
        ids = []
        per_asset.append(rows_read(
            db, "backfill_asset",
            lambda: ids.append(run(db, name, str(START), str(START + HOUR), **options))) / assets)
        assert list(statuses(db, ids[0], START).values()).count("success") == (
            assets - (first in ("fails", "is excluded")))
    assert per_asset[1] <= min(2 * per_asset[0], 20)


def test_defining_an_asset_reads_a_few_of_the_others(db):
    assert rows_read(db, "asset", lambda: past.chain_of_assets(db, "p", 200)) < 200 * 10


def test_assets_of_any_graph_run_after_their_upstreams_or_are_failed_by_them(db):
    chance = random.Random(1)
    for number in range(8):
        names = [f"p{number}a{n}" for n in range(16)]
        upstreams = {name: chance.sample(names[:n], min(n, chance.randint(0, 2)))
                     for n, name in enumerate(names)}
        define(db, f"p{number}", {name: {"depends_on": upstreams[name] or None} for name in names})
        excluded, broken = chance.sample(names, 4), chance.sample(names, 2)
        db.run("INSERT INTO broken (asset) SELECT unnest(%s::text[])", broken)
        id = run(db, f"p{number}", "2024-01-01", "2024-01-01", exclude=excluded)

        expected, stops = {}, set()
        for name in names:
            is_stopped = not stops.isdisjoint(upstreams[name])
            expected[name] = ("skipped" if name in excluded else "upstream_failed" if is_stopped
                              else "failed" if name in broken else "success")
            if is_stopped or expected[name] == "failed":
                stops.add(name)
        assert statuses(db, id, "2024-01-01") == expected
        assert db.column("SELECT asset FROM trace ORDER BY n") == [
            name for name in names if expected[name] == "success"]

        db.run("TRUNCATE broken, trace")
        call(db, "retry", id)
        assert finish(db, id) == "success"
        assert db.column("DELETE FROM trace RETURNING asset") == [
            name for name in names if expected[name] in ("failed", "upstream_failed")]
        db.run("TRUNCATE trace")


def test_an_asset_behind_a_skipped_one_waits_for_the_upstream_of_that(db):
    define(db, "p", {"late": {"depends_on_uri": ["u"]}, "left_out": {"depends_on": ["late"]},
                     "b": {}, "c": {}, "behind": {"depends_on": ["left_out"]}, "d": {}, "e": {}})
    id = call(db, "create", "p", "2024-01-01", "2024-01-01", exclude=["left_out"])
    await_waiting(db, id, "the upstream u")
    call(db, "publish", "u", "2024-01-01", "2024-01-01")
    assert finish(db, id) == "success"
    assert db.column("SELECT asset FROM trace ORDER BY n") == ["b", "c", "d", "e", "late", "behind"]
