"""Backfills that go over a table by key: what they accept, and the rows that they leave."""

import pytest

from pipeline_support import call, emptied_db, finish, make_role, refused, run  # noqa: F401

pytestmark = pytest.mark.usefixtures("slow")

ORDERS = """
    CREATE TABLE orders (id int PRIMARY KEY, shop int NOT NULL, note text, n int DEFAULT 0);
    INSERT INTO orders SELECT i * 3, i % 7, 'order ' || i FROM generate_series(1, 100) i;
    CREATE TABLE copy (LIKE orders INCLUDING ALL);
    CREATE TABLE totals (shop int PRIMARY KEY, n bigint);
"""
BUMP = "UPDATE orders SET n = n + 1"


@pytest.fixture
def db(emptied_db):  # noqa: F811
    emptied_db.run(ORDERS)
    return emptied_db


def go(db, work, **named):
    id = run(db, work, **({"over": "orders", "batch_size": 30} | named))
    assert db.rows("SELECT status, error FROM backfill_runs"
                   " WHERE backfill_id = %s AND status <> 'success'", id) == []
    return id


def labels(db, id):
    return db.column("SELECT label FROM backfill_runs WHERE backfill_id = %s ORDER BY run_id", id)


def differences(db, a, b):
    return db.rows(f"(({a}) EXCEPT ALL ({b})) UNION ALL (({b}) EXCEPT ALL ({a}))")


def test_a_batch_is_a_run_with_a_label_and_no_interval(db):
    id = go(db, BUMP, checks=["SELECT :rows_updated = count(*) FROM orders WHERE :in_batch"])
    assert "about" in db.notices[-1] and "of orders by id, in batches of 30, 4 at" in db.notices[-1]
    assert labels(db, id) == ["id 3 to 90", "id 93 to 180", "id 183 to 270", "id 273 to 300"]
    assert db.rows("SELECT DISTINCT interval_start, interval_end FROM backfill_runs") == [
        (None, None)]
    assert db.row("SELECT total_runs, rows_updated, percent_done, ranges, key_columns"
                  " FROM backfill_status") == (4, 100, 100, None, ["id"])
    assert db.column("SELECT DISTINCT n FROM orders") == [1]


@pytest.mark.parametrize("work, condition", [
    (BUMP + " WHERE shop = 1 OR shop = 2", "shop IN (1, 2)"),
    ("\ufeff;update ONLY orders AS \"O o\" set n = n + 1 -- where false\r\n;\r\n", "true"),
    (BUMP + " WHERE/**/shop = 1 -- one\nRETURNING id AS where", "shop = 1"),
    ("WITH s AS (SELECT 3 AS id WHERE true) UPDATE orders o SET n = (SELECT o.n + 1 WHERE true)"
     " FROM s WHERE s.id = o.shop", "shop = 3"),
    (BUMP + ", id = id WHERE id BETWEEN :key_start AND {{ key_end }}", "true"),
    ("DO $$ BEGIN UPDATE orders SET n = n + 1 WHERE id BETWEEN backfill_param('key_start')::int"
     " AND backfill_param('key_end')::int; END $$", "true"),
    ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;" + BUMP + " WHERE :in_batch", "true"),
])
def test_each_row_is_updated_once(db, work, condition):
    go(db, work)
    assert db.rows(f"SELECT id FROM orders WHERE n <> ({condition})::int") == []


def test_a_lone_delete_gets_the_condition(db):
    id = go(db, "DELETE FROM orders WHERE shop > 0")
    assert db.row("SELECT count(*), max(shop) FROM orders") == (14, 0)
    assert max(db.column("SELECT rows_deleted FROM backfill_runs WHERE backfill_id = %s", id)) <= 30


@pytest.mark.parametrize("key", [None, ["shop", "id"], ["note"]])
@pytest.mark.parametrize("work", [
    "INSERT INTO copy REPLACE WHERE :in_batch SELECT * FROM orders WHERE :in_batch",
    """MERGE INTO copy t USING (SELECT * FROM orders WHERE :in_batch) s
       ON t.id = s.id AND t.shop = s.shop AND t.note = s.note
       WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *
       WHEN NOT MATCHED BY SOURCE AND :in_batch(t) THEN DELETE""",
])
def test_a_copy_loses_the_rows_before_between_and_after_the_keys(db, icu, work, key):
    db.run("""ALTER TABLE orders ALTER note SET NOT NULL;
              CREATE INDEX ON orders (shop, id); CREATE INDEX ON orders (note COLLATE "und-x-icu");
              INSERT INTO copy VALUES (-1, -1, '', 0), (91, 3, 'Order 5', 0), (999, 9, 'z', 0);
              INSERT INTO copy SELECT id, shop, note, id % 2 FROM orders WHERE id < 200""")
    go(db, work, key_columns=key)
    assert "4 at a time" in db.notices[-1] and len(db.notices) == 1
    assert differences(db, "TABLE orders", "TABLE copy") == []


def test_integer_markers_leave_no_gap(db):
    go(db, "INSERT INTO totals SELECT generate_series(:key_start, :key_end)")
    assert db.row("SELECT min(shop), max(shop), count(*) FROM totals") == (3, 300, 298)


def test_text_markers_are_compared_as_the_index_has_them(db, icu):
    db.run("""CREATE TABLE words (w text COLLATE "und-x-icu" NOT NULL, n int DEFAULT 0);
              CREATE INDEX ON words (w COLLATE "C");
              INSERT INTO words SELECT chr(c) FROM generate_series(65, 122) c""")
    go(db, "UPDATE words SET n = n + 1 WHERE w BETWEEN :key_start AND :key_end",
       over="words", key_columns=["w"], batch_size=7)
    assert db.column("SELECT DISTINCT n FROM words") == [1]


def test_an_empty_table_succeeds_with_no_runs_and_one_filled_before_the_commit_is_done(db):
    id = go(db, "DELETE FROM copy", over="copy")
    assert db.row("SELECT status, total_runs FROM backfill_status") == ("success", 0)
    with db.connect() as other, other.transaction():
        id = call(other, "create", "UPDATE copy SET n = n + 1", over="copy")
        other.run("INSERT INTO copy TABLE orders")
    assert finish(db, id) == "success"
    assert db.rows("SELECT n, count(*) FROM copy GROUP BY n") == [(1, 100)]


def test_batches_that_meet_go_in_the_order_of_their_keys(db):
    go(db, """INSERT INTO totals SELECT DISTINCT ON (shop) shop, id FROM orders WHERE :in_batch
              AND pg_sleep((300 - id) / 1e5) IS NOT NULL ORDER BY shop, id DESC
              ON CONFLICT (shop) DO UPDATE SET n = excluded.n""", batch_size=10)
    assert "1 at a time; each run meets the one before it in table" in db.notices[-1]
    assert differences(db, "TABLE totals", "SELECT shop, max(id) FROM orders GROUP BY 1") == []


def test_control_acts_on_the_keys_that_are_left(db):
    id = call(db, "create", BUMP + " WHERE 1 / (id - 150) < 9", over="orders", batch_size=30,
              parallelism=1, max_failures=1)
    assert finish(db, id) == "failed"
    assert db.rows("SELECT label, status FROM backfill_runs ORDER BY run_id") == [
        ("id 3 to 90", "success"), ("id 93 to 180", "failed"), ("id after 180", "queued")]
    assert call(db, "cancel", id) == 1
    call(db, "alter", id, work=BUMP, batch_size=35)
    assert call(db, "retry", id) == 2
    assert finish(db, id) == "success"
    assert labels(db, id)[2:] == ["id 183 to 285", "id 288 to 300"]
    assert db.column("SELECT DISTINCT n FROM orders") == [1]


def test_progress_goes_by_rows(db):
    db.run("ANALYZE orders")
    id = call(db, "create", BUMP, over="orders", batch_size=30, parallelism=1, sleep="1 h")
    db.wait_until("SELECT success_runs = 1 FROM backfill_status")
    assert db.row("SELECT total_runs, percent_done, time_left IS NOT NULL FROM backfill_status"
                  " WHERE backfill_id = %s", id) == (2, 30, True)


def test_preview_and_dry_run_show_batches_and_change_nothing(db):
    assert db.rows("SELECT label, interval_start, params -> 'key_start' FROM backfill_preview("
                   "%s, over => 'orders', batch_size => 60)", BUMP) == [
        ("id 3 to 180", None, 3), ("id 183 to 300", None, 181)]
    assert db.rows("SELECT label, rows_updated FROM backfill_dry_run("
                   "%s, over => 'orders', batch_size => 40, max_intervals => 2)", BUMP) == [
        ("id 3 to 120", 40), ("id 123 to 240", 40)]
    assert db.row("SELECT max(n), (SELECT count(*) FROM backfill_status) FROM orders") == (0, 0)


def test_an_idempotency_key_stands_for_the_table_however_it_is_named(db):
    id = go(db, BUMP, idempotency_key="k")
    assert call(db, "create", BUMP, over="scratch.orders", batch_size=30, idempotency_key="k") == id
    with refused("23505", "different request"):
        call(db, "create", BUMP, over="orders", batch_size=31, idempotency_key="k")


REFUSALS = [
    (BUMP, {"over": "heap"}, "55000", "has no primary key"),
    (BUMP, {"key_columns": ["shop"]}, "55000", r"no usable index that begins with \(shop\)"),
    (BUMP, {"key_columns": ["id", "shop"]}, "55000", "no usable index"),
    (BUMP, {"key_columns": ["ID"]}, "42703", 'no column "ID"'),
    (BUMP, {"key_columns": []}, "22023", "at least one column"),
    (BUMP, {"over": "heap", "key_columns": ["a"]}, "55000", "is partial"),
    (BUMP, {"over": "heap", "key_columns": ["b"]}, "55000", "is not a btree"),
    (BUMP, {"over": "heap", "key_columns": ["c"]}, "55000", "default operator class"),
    (BUMP, {"over": "heap", "key_columns": ["d", "a"]}, "55000", "mixes ascending and descending"),
    (BUMP, {"over": "heap", "key_columns": ["e"]}, "55000", '"e" of table .* can be NULL'),
    (BUMP, {"over": "heap", "key_columns": ["f"]}, "55000", "is not valid"),
    (BUMP, {"over": "seen"}, "42809", "is not a table"),
    (BUMP, {"over": "brief"}, "42809", "is temporary"),
    ("UPDATE orders SET id = id + 1000", {}, "0A000", 'updates "id"'),
    ("UPDATE seen SET id = -id WHERE :in_batch", {}, "0A000", 'updates "id"'),
    ("UPDATE heap SET a = a + 1", {"over": "heap", "key_columns": ["g"]}, "0A000", 'updates "g"'),
    ("MERGE INTO orders t USING copy s ON t.shop = s.shop AND :in_batch(t)"
     " WHEN MATCHED THEN UPDATE SET *", {}, "0A000", 'updates "id"'),
    ("WITH a AS (INSERT INTO orders SELECT -id, shop FROM orders WHERE :in_batch) SELECT",
     {}, "0A000", "inserts into"),
    ("INSERT INTO orders REPLACE WHERE :in_batch SELECT * FROM copy WHERE :in_batch",
     {}, "0A000", "inserts into"),
    ("INSERT INTO copy TABLE orders", {}, "22023", "no key marker"),
    ("UPDATE copy SET n = 1", {}, "22023", "no key marker"),
    (BUMP + ";" + BUMP, {}, "22023", "no key marker"),
    (BUMP + " WHERE note = :iso_date", {}, "42P02", "no value in this run"),
    ("SELECT :key_start", {"over": "heap", "key_columns": ["d", "g"]}, "42P02", "of one column"),
    (BUMP, {"params": '{"key_end": 1}'}, "22023", 'params define "key_end"'),
    (BUMP + " WHERE id >= :key_start AND id < :key_end", {}, "BF010", "end_bound"),
    (BUMP + " WHERE shop = 1 OR shop = 2 AND :in_batch", {}, "BF010", "not limited to the run's"),
    ("TRUNCATE copy; INSERT INTO copy SELECT * FROM orders WHERE :in_batch",
     {}, "BF010", "unbounded_delete"),
    ("MERGE INTO copy t USING (SELECT * FROM orders WHERE :in_batch) s ON t.id = s.id"
     " WHEN NOT MATCHED THEN INSERT * WHEN NOT MATCHED BY SOURCE THEN DELETE",
     {}, "BF010", "unbounded_delete"),
    (BUMP, {"start_at": "2025-01-01"}, "22023", "over cannot be combined with start_at"),
    (BUMP, {"for_each": "SELECT 1 AS a"}, "22023", "over cannot be combined with for_each"),
    (BUMP, {"batch_size": 5, "batch_time": "1 s"}, "22023", "cannot be combined with batch_time"),
    (BUMP, {"batch_size": 0}, "22023", "batch_size must be at least 1"),
    (BUMP, {"over": None, "batch_size": 5}, "22023", "batch_size needs over"),
    ("nightly", {}, "22023", "not the name of a pipeline"),
]


def test_what_cannot_be_right_is_refused_and_nothing_is_stored(db):
    db.run("""CREATE TABLE heap (a int NOT NULL, b int NOT NULL, c text NOT NULL, d int NOT NULL,
                  e int, f int NOT NULL, g int NOT NULL GENERATED ALWAYS AS (a * 2) STORED);
              CREATE INDEX ON heap (a) WHERE a > 0; CREATE INDEX ON heap USING hash (b);
              CREATE INDEX ON heap (c text_pattern_ops); CREATE INDEX ON heap (d, a DESC);
              CREATE INDEX ON heap (e); CREATE INDEX ON heap (g); CREATE INDEX ON heap (d, g);
              INSERT INTO heap VALUES (1, 1, '', 1, 1, 1), (2, 2, '', 2, 2, 1);
              CREATE VIEW seen AS TABLE orders; CREATE TEMP TABLE brief (id int PRIMARY KEY)""")
    with refused("23505", "could not create"):
        db.run("CREATE UNIQUE INDEX CONCURRENTLY ON heap (f)")
    for work, named, sqlstate, words in REFUSALS:
        with refused(sqlstate, words):
            call(db, "create", work, **({"over": "orders"} | named))
    db.run("ANALYZE orders; SET backfill.max_runs = 10")
    with refused("54000", "would make about 100 runs"):
        call(db, "create", BUMP, over="orders", batch_size=1)
    assert db.rows("SELECT FROM backfill_status UNION ALL SELECT FROM backfill_audit") == []


def test_sums_that_each_batch_would_overwrite_are_warned_of(db):
    work = """INSERT INTO totals SELECT shop, count(*) FROM orders WHERE :in_batch GROUP BY shop
              ON CONFLICT (shop) DO UPDATE SET n = """
    go(db, work + "totals.n + excluded.n")
    assert differences(db, "TABLE totals", "SELECT shop, count(*) FROM orders GROUP BY 1") == []
    call(db, "create", work + "excluded.n", over="orders", paused=True)
    assert [len(w) for w in db.column("SELECT warnings FROM backfill_status")] == [1, 0]
    assert "with a part of its sum" in db.notices[-2]


def test_a_large_table_that_each_batch_would_read_whole_is_warned_of(db):
    db.run("CREATE TABLE lines AS SELECT i AS order_id, 0 AS n FROM generate_series(1, 60000) i;"
           "ANALYZE lines")
    work = "UPDATE lines SET n = 1 FROM orders o WHERE o.id = order_id AND :in_batch(o)"
    call(db, "create", work, over="orders", paused=True)
    db.run("CREATE INDEX ON lines (order_id)")
    call(db, "create", work, over="orders", paused=True)
    assert db.column("SELECT warnings FROM backfill_status") == [[], [
        'every run reads all of the large table "lines"; this would help:'
        " CREATE INDEX ON lines (order_id)"]]


def test_keys_are_read_as_the_owner_and_hidden_from_monitors(db):
    owner = make_role(db, "key_owner")
    monitor = make_role(db, "key_monitor", "IN ROLE pg_monitor")
    db.run("GRANT INSERT ON totals TO key_owner; GRANT SELECT (shop) ON orders TO key_owner")
    work = "INSERT INTO totals SELECT :key_end FROM pg_advisory_xact_lock_shared(1)"
    for function in ["create", "preview"]:
        with refused("42501", "permission denied for table orders"):
            call(owner, function, work, over="orders")
    db.run("GRANT SELECT ON orders TO key_owner")
    with refused("42501", "permission denied for table orders"):
        call(owner, "create", BUMP, over="orders")
    assert db.rows("SELECT FROM backfill_status") == []

    db.run("""ALTER TABLE orders ENABLE ROW LEVEL SECURITY; SELECT pg_advisory_lock(1);
              INSERT INTO orders VALUES (987654, 1);
              CREATE POLICY own ON orders USING (id > 999)""")
    logged = db.server.log_size()
    id = call(owner, "create", work, over="orders")
    activity = monitor.wait_until("SELECT query FROM pg_stat_activity WHERE wait_event = 'advisory'"
                                  " AND datname = current_database()")
    db.run("SELECT pg_advisory_unlock(1)")
    assert finish(db, id) == "success"
    assert labels(owner, id) == ["id 987654"]
    assert labels(monitor, id) == [f"run {db.value('SELECT run_id FROM backfill_runs')}"]
    views = ["status", "runs", "asset_runs", "attempts", "audit", "statements"]
    seen = [monitor.value(f"SELECT string_agg(v::text, '') FROM backfill_{v} v") for v in views]
    assert "987654" not in "".join(seen) + activity + db.server.log(logged)
    owner.close()
    monitor.close()


def test_a_table_that_was_never_analysed_is_estimated_by_its_size_and_still_ends_at_100(db):
    db.run("CREATE TABLE fresh (id int PRIMARY KEY, n int) WITH (autovacuum_enabled = off)")
    progress = "SELECT estimated_rows, percent_done FROM backfill_status WHERE backfill_id = %s"
    assert db.row(progress, run(db, "UPDATE fresh SET n = 1", over="fresh")) == (0, 100)
    db.run("INSERT INTO fresh SELECT generate_series(1, 10)")
    id = run(db, "UPDATE fresh SET n = 1", over="fresh", on_success="SELECT 1 / (n - 1) FROM fresh")
    estimate, percent = db.row(progress, id)
    assert (10 < estimate < 300, percent) == (True, 100)
