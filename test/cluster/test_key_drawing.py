"""How batches are drawn and halved, whatever the key, the settings and the table do meanwhile."""

import pytest

from fault_support import SCHEMA, held_workers, open_gate, wait_until_idle
from pipeline_support import call, emptied_db, finish, finish_all, run  # noqa: F401

pytestmark = pytest.mark.usefixtures("slow")

BUMP = "UPDATE t SET n = n + 1"
GATED = BUMP + " WHERE pass_gate(id) IS NOT NULL"
TIMEOUT, YIELD = "57014", "55P03"


@pytest.fixture
def db(emptied_db):  # noqa: F811
    emptied_db.run(SCHEMA.replace("public.", "scratch."))
    return emptied_db


def fill(db, rows, columns="id int PRIMARY KEY", values="i", table="t"):
    db.run(f"""CREATE TABLE {table} ({columns}, n int DEFAULT 0) WITH (autovacuum_enabled = off);
               INSERT INTO {table} SELECT {values} FROM generate_series(1, {rows}) i""")


def counts(db, condition="true"):
    return dict(db.rows(f"SELECT n, count(*) FROM t WHERE {condition} GROUP BY n"))


def labels(db, status):
    return db.column("SELECT label FROM backfill_runs WHERE status = %s ORDER BY run_id", status)


def stopped(db, sqlstate):
    return db.value("SELECT count(*) FROM backfill_attempts WHERE sqlstate = %s", sqlstate)


def assert_retry_finishes(db, id, rows):
    call(db, "alter", id, timeout="0")
    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert counts(db) == {1: rows}


def stop_after_one_batch(db, work=BUMP, **named):
    id = call(db, "create", work, over="t", batch_size=10, parallelism=1, sleep="1 h", **named)
    db.wait_until("SELECT success_runs = 1 FROM backfill_status")
    return id


def go_on(db, id):
    call(db, "alter", id, sleep="0")
    return finish(db, id)


# Rows arrive.

def insert_at_each_update(db, condition, rows):
    db.run(f"""
        CREATE SEQUENCE ids START 1000;
        CREATE FUNCTION add_rows() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO t SELECT nextval('ids') FROM generate_series(1, {rows});
            RETURN NULL;
        END $$;
        CREATE TRIGGER add_rows AFTER UPDATE ON t FOR EACH ROW WHEN ({condition})
            EXECUTE FUNCTION add_rows()""")


def test_it_ends_though_rows_arrive_faster_than_it_goes_and_no_batch_is_huge(db):
    fill(db, 40)
    insert_at_each_update(db, "true", rows=3)
    assert finish(db, call(db, "create", BUMP, over="t", batch_size=10, parallelism=1)) == "success"
    assert counts(db, "id < 1000") == {1: 40}
    assert counts(db).keys() == {0, 1}
    assert db.value("SELECT max(rows_updated) FROM backfill_runs") == 10


def test_the_last_batch_takes_a_few_rows_that_came_during_the_second_pass(db):
    fill(db, 40)
    insert_at_each_update(db, "NEW.id IN (1, 1000)", rows=25)
    run(db, BUMP, over="t", batch_size=10, parallelism=1)
    assert counts(db) == {1: 90}


# Halving. No backfill here has a retry to use.

def test_a_batch_that_times_out_is_halved_down_to_one_key(db):
    fill(db, 20)
    db.run("INSERT INTO gate VALUES (1)")
    id = run(db, GATED, over="t", batch_size=8, timeout="300 ms", retries=0)
    assert labels(db, "failed") == ["id 1"]
    assert stopped(db, TIMEOUT) >= 4
    assert counts(db, "id > 1") == {1: 19}
    open_gate(db)
    assert_retry_finishes(db, id, 20)


@pytest.mark.parametrize("keys", ["least(i, 2)", "round(2.0, i)"], ids=["2", "2.0 and 2.00"])
def test_halving_ends_at_a_key_that_many_rows_share(db, keys):
    fill(db, 12, "id numeric NOT NULL", keys)
    db.run("CREATE INDEX ON t (id); INSERT INTO gate VALUES (2)")
    id = call(db, "create", BUMP + " WHERE pass_gate(id::int) IS NOT NULL", over="t",
              key_columns=["id"], batch_size=4, timeout="300 ms", retries=0)
    db.wait_until(lambda: labels(db, "failed") or stopped(db, TIMEOUT) > 12)
    assert len(labels(db, "failed")) == 1 and counts(db, "id = 1").keys() <= {1}
    open_gate(db)
    assert_retry_finishes(db, id, 12)


def test_a_batch_that_yields_is_halved_down_to_one_key(db):
    fill(db, 20)
    db.run("INSERT INTO gate VALUES (1)")
    id = call(db, "create", GATED, over="t", batch_size=4, parallelism=1, yield_after="10 ms",
              retries=0)
    for yields, label in enumerate(["id 1 to 4", "id 1 to 2", "id 1", "id 1"], 1):
        held_workers(db)
        assert labels(db, "running") == [label]
        db.run("DO 'BEGIN LOCK t; END'")
        db.wait_until(lambda: stopped(db, YIELD) >= yields)
        call(db, "alter", id, retry_delay="0")
    open_gate(db)
    assert finish(db, id) == "success"
    assert counts(db) == {1: 20}


def test_halves_keep_the_order_of_their_keys_where_batches_meet(db):
    fill(db, 20)
    db.run("CREATE TABLE seen AS SELECT '{}'::int[] AS ids")
    id = run(db, """UPDATE seen
                    SET ids = ids || ARRAY(SELECT id FROM t WHERE :in_batch ORDER BY id);
                    SELECT pg_sleep(60) WHERE :key_start = 1 AND :key_end > 2""",
             over="t", batch_size=8, timeout="300 ms")
    assert finish(db, id) == "success"
    assert db.value("SELECT ids FROM seen") == list(range(1, 21))


# Control meets a worker that is drawing.

@pytest.mark.parametrize("action, status, done", [
    ("cancel(backfill_id)", "cancelled", 10),
    ("mark(backfill_id, status => 'failed', run_id => run_id)", "failed", 10),
    ("pause(backfill_id)", "paused", 20),
], ids=["cancel", "mark", "pause"])
def test_control_while_a_batch_is_drawn_covers_the_keys_behind_it(db, action, status, done):
    fill(db, 40)
    id = stop_after_one_batch(db)
    with db.connect() as holder, holder.transaction():
        holder.run("LOCK t")
        call(db, "alter", id, sleep="0")
        db.wait_until("SELECT running_runs = 1 FROM backfill_status")
        db.run(f"SELECT backfill_{action} FROM backfill_runs WHERE status = 'running'")
    db.wait_until("SELECT status = %s AND running_runs = 0 FROM backfill_status", status)
    assert counts(db) == {1: done, 0: 40 - done}
    call(db, "resume", id)
    assert_retry_finishes(db, id, 40)


# Keys of many types, whose text depends on settings.

SETTINGS = [
    {"DateStyle": "SQL, DMY", "IntervalStyle": "sql_standard", "extra_float_digits": "-15",
     "bytea_output": "escape", "TimeZone": "Asia/Kolkata", "array_nulls": "off"},
    {"DateStyle": "Postgres, MDY", "IntervalStyle": "iso_8601", "TimeZone": "Europe/Dublin"},
]
KEYS = {
    "date": "date '0001-01-01' + i * 5",
    "timestamptz": "timestamptz '1900-01-01' + i * interval '1000 days 1 us'",
    "interval": "make_interval(days => -i, secs => i)",
    "float8": "CASE i WHEN 1 THEN 'NaN' WHEN 2 THEN '-Infinity' ELSE 1 + i * 2 ^ -52 END",
    "bytea": "int4send(i * 23)",
    "money": "(i / 100.0)::money",
    "text[]": "ARRAY[NULL, 'NULL', i::text]",
    "char(5)": "i",
    "mood": "(enum_range(NULL::mood))[i % 3 + 1]",
    "good_mood": "(enum_range(NULL::mood))[i % 3 + 1]",
    "positive": "i",
    "pair": "ROW(i % 2, date '2025-01-01' + i)::pair",
}


def test_keys_of_any_type_are_read_back_the_same_under_other_settings(db):
    db.run("""CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy'); CREATE DOMAIN good_mood AS mood;
              CREATE DOMAIN positive AS int CHECK (VALUE > 0);
              CREATE TYPE pair AS (a int, b date)""")
    with db.connect() as creator, db.connect() as mender:
        for connection, settings in zip([creator, mender], SETTINGS):
            for setting in settings.items():
                connection.run("SELECT set_config(%s, %s, false)", *setting)

        # The first batch is drawn under the creator's settings, and executed under the mender's.
        tables = {}
        for number, (type, values) in enumerate(KEYS.items()):
            table = f"t{number}"
            fill(db, 30, f"id {type} NOT NULL", values, table)
            db.run(f"CREATE INDEX ON {table} (id DESC NULLS LAST)")
            tables[table] = call(creator, "create", f"UPDATE {table} SET n = 1 / n", over=table,
                                 key_columns=["id"], batch_size=10, parallelism=1, max_failures=1)
        finish_all(db)
        for table, id in tables.items():
            call(mender, "alter", id, work=f"UPDATE {table} SET n = n + 1")
            assert call(mender, "retry", id) == 1
        finish_all(db)

    for type, (table, id) in zip(KEYS, tables.items()):
        sizes = db.column("SELECT rows_updated FROM backfill_runs WHERE backfill_id = %s", id)
        assert (sizes, db.column(f"SELECT DISTINCT n FROM {table}")) == ([10, 10, 10], [1]), type


# The table changes.

@pytest.mark.parametrize("change, undo, error", [
    ("ALTER TABLE t RENAME TO u", "ALTER TABLE u RENAME TO t", '"scratch.t" does not exist'),
    ("ALTER TABLE t RENAME id TO di", "ALTER TABLE t RENAME di TO id", 'key column "id"'),
    ("ALTER TABLE t ALTER id TYPE numeric", "ALTER TABLE t ALTER id TYPE int", "has changed"),
    ("ALTER TABLE t DROP CONSTRAINT t_pkey", "CREATE INDEX ON t (id DESC, n)", "usable index"),
], ids=["table", "column", "type", "index"])
def test_it_stops_when_the_key_is_gone_and_goes_on_when_it_is_back(db, change, undo, error):
    fill(db, 40)
    id = stop_after_one_batch(db)
    db.run(change)
    assert go_on(db, id) == "failed"
    assert error in db.value("SELECT error FROM backfill_runs WHERE status = 'failed'")
    db.run(undo)
    assert_retry_finishes(db, id, 40)


def test_a_key_may_be_widened_meanwhile(db):
    fill(db, 40)
    id = stop_after_one_batch(db)
    db.run("ALTER TABLE t ALTER id TYPE bigint")
    assert go_on(db, id) == "success"
    assert counts(db) == {1: 40}


def test_a_dump_restored_midway_finishes_exactly_once(server, request):
    db = server.create_database()
    restored = server.create_database(extension=False)
    request.addfinalizer(db.drop)
    request.addfinalizer(restored.drop)
    db.run(SCHEMA)
    fill(db, 100)
    db.run("INSERT INTO gate VALUES (25), (55)")
    id = call(db, "create", GATED, over="t", batch_size=10, parallelism=2)
    held_workers(db, 2)
    dump = server.directory / "midway"
    server.run("pg_dump", "--no-sync", f"--file={dump}", dbname=db.name)
    restored.psql("", f"--file={dump}")
    assert counts(restored) == {1: 40, 0: 60}
    open_gate(restored)
    call(restored, "resume", id)
    assert finish(restored, id) == "success"
    assert counts(restored) == {1: 100}


# What a batch reads.

@pytest.mark.parametrize("columns, values, key", [
    ("id int", "i", "id"),
    ("shop int, id int", "0, i", "shop, id"),
    ("shop int, till int, id int", "i / 5001, i / 1501, i", "shop, till, id"),
], ids=["one column", "two columns", "three columns"])
def test_a_batch_reads_only_its_own_pages(db, columns, values, key):
    """The batches are so quick that their workers try to keep a plan."""
    rows, batches = 10000, 50
    fill(db, rows, f"{columns}, note text", f"{values}, repeat('x', 200)")
    db.run(f"ALTER TABLE t ADD PRIMARY KEY ({key}); ANALYZE t")
    id = call(db, "create", BUMP + " WHERE n < 0", over="t", batch_size=rows // batches,
              paused=True)
    db.run("SELECT pg_stat_force_next_flush()")
    db.run("SELECT pg_stat_reset()")
    call(db, "resume", id)
    assert finish(db, id) == "success"
    wait_until_idle(db)

    # Every row is read to draw its batch, and again to execute that.
    scanned, pages_read = db.wait_until(lambda: db.rows("""
        SELECT seq_tup_read, heap_blks_hit + heap_blks_read
        FROM pg_stat_user_tables JOIN pg_statio_user_tables USING (relid)
        WHERE relid = 't'::regclass AND seq_tup_read + idx_tup_fetch >= %s""", 2 * rows))[0]
    pages = db.value("SELECT relpages FROM pg_class WHERE oid = 't'::regclass")
    assert scanned == 0 and pages_read <= 2 * pages + 8 * batches
