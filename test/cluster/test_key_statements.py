"""How much of its target a batch reads, and SQL that only seems to keep to its batch."""

import pytest
from psycopg import Error

from pipeline_support import call, emptied_db, refused, run  # noqa: F401

BATCH = "SELECT * FROM orders WHERE :in_batch"
STARS = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
LISTED = """WHEN MATCHED THEN UPDATE SET n = s.n
            WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.shop, s.n)"""
READ = """INSERT INTO reads SELECT :key_end, {} * (seq_tup_read + idx_tup_fetch)
          FROM pg_stat_xact_user_tables WHERE relname = 'copy'"""


@pytest.fixture
def db(emptied_db):  # noqa: F811
    emptied_db.run("""
        CREATE TABLE orders (id int PRIMARY KEY, shop int, n int);
        INSERT INTO orders SELECT i, i % 7, i FROM generate_series(1, 10000) i;
        CREATE TABLE copy (LIKE orders); CREATE INDEX ON copy (id);
        CREATE TABLE shops (shop int PRIMARY KEY, n int); CREATE TABLE reads (key int, rows int)""")
    return emptied_db


@pytest.mark.parametrize("work", [
    f"MERGE INTO copy t USING ({BATCH}) s ON t.id = s.id {STARS}",
    f"MERGE INTO copy t USING ({BATCH}) s ON t.id = s.id {LISTED}",
    f"WITH s AS ({BATCH}) MERGE INTO copy t USING s ON s.id = t.id {LISTED}",
    f"""MERGE INTO copy t USING (SELECT o.*, o.id AS order_id, x.* FROM orders o,
            (SELECT 1 AS twice, 2 AS twice) x WHERE :in_batch) s ON t.id = order_id {LISTED}""",
    f"INSERT INTO copy REPLACE USING (id) {BATCH}",
    f"INSERT INTO copy t REPLACE ON t.id = s.id ({BATCH}) s",
])
def test_a_batch_reads_only_its_keys_of_the_target(db, work):
    db.run("INSERT INTO copy SELECT id, shop, 0 FROM orders WHERE id % 10 > 0;"
           "ANALYZE copy, orders")
    run(db, f"{READ.format(-1)}; {work}; {READ.format(1)}", over="orders", batch_size=1000)
    assert db.rows("SELECT error FROM backfill_runs WHERE status <> 'success'") == []
    assert max(db.column("SELECT sum(rows) FROM reads GROUP BY key")) <= 2000
    assert db.rows("TABLE copy ORDER BY id") == db.rows("TABLE orders ORDER BY id")


def test_a_key_whose_order_has_other_operators_is_matched_all_the_same(db):
    db.run("CREATE EXTENSION hstore; CREATE TABLE tags (tag hstore)")
    run(db, "INSERT INTO tags REPLACE USING (tag) SELECT hstore('id', id::text) FROM orders"
            " WHERE :in_batch AND id < 4", over="orders", batch_size=5000)
    assert db.value("SELECT count(*) FROM tags") == 3


REPEATS = "rows for scratch.copy are not limited"
DOUBTFUL = [
    ("INSERT INTO copy SELECT * FROM orders WHERE shop = 1 OR shop = 2 AND :in_batch", REPEATS),
    ("INSERT INTO copy SELECT * FROM orders WHERE id >= :key_start", REPEATS),
    ("INSERT INTO copy SELECT o.* FROM orders o LEFT JOIN shops s"
     " ON s.shop = o.shop AND :in_batch(o)", REPEATS),
    (f"MERGE INTO copy t USING orders s ON t.id = s.id AND :in_batch(t) {STARS}", REPEATS),
    (f"INSERT INTO copy REPLACE USING (shop) {BATCH}", "with a part of its rows"),
    (f"INSERT INTO copy REPLACE WHERE id <= :key_end {BATCH}", "REPLACE WHERE is not limited"),
    ("UPDATE orders SET n = n + 1 WHERE id >= :key_start", "UPDATE of scratch.orders is not"),
    ("UPDATE copy SET n = n + 1 WHERE shop = 1 OR :in_batch", "UPDATE of scratch.copy is not"),
    (f"INSERT INTO copy {BATCH} LIMIT 1000", "a LIMIT may take only a part"),
    ("UPDATE orders SET n = 0 WHERE id = :key_start", "only one key"),
    ("INSERT INTO shops SELECT shop, sum(n) FROM orders WHERE :in_batch GROUP BY shop"
     " ON CONFLICT DO NOTHING", "a part of its sum"),
    ("UPDATE orders SET n = 0 WHERE :in_batch; DELETE FROM orders WHERE shop = 1",
     "removing rows of scratch.orders is not limited"),
]
HONEST = [
    f"INSERT INTO copy {BATCH}; DELETE FROM orders WHERE :in_batch",
    f"INSERT INTO copy {BATCH}; DELETE FROM orders WHERE id IN (SELECT id FROM copy)",
    f"INSERT INTO copy {BATCH}; DELETE FROM reads WHERE rows = 0",
    f"INSERT INTO copy {BATCH}; INSERT INTO reads SELECT id, n FROM copy WHERE :in_batch;"
    " DELETE FROM copy",
    "UPDATE orders o SET n = (SELECT n FROM shops s WHERE s.shop = o.shop LIMIT 1)",
    "INSERT INTO copy SELECT o.* FROM orders o, LATERAL (SELECT FROM orders p"
    " WHERE p.shop = o.shop LIMIT 1) p WHERE :in_batch(o)",
    "INSERT INTO copy SELECT * FROM orders WHERE id >= :key_start AND id < :key_end + 1",
    "INSERT INTO copy SELECT o.* FROM generate_series(:key_start, :key_end) id"
    " JOIN orders o USING (id)",
    "INSERT INTO copy SELECT o.* FROM orders o LEFT JOIN shops USING (shop) WHERE :in_batch",
    "INSERT INTO reads SELECT :key_end, count(*) FROM shops",
    "WITH gone AS (DELETE FROM orders WHERE :in_batch RETURNING *) INSERT INTO copy TABLE gone",
    "MERGE INTO copy t USING orders s ON t.id = s.id"
    " WHEN NOT MATCHED AND :in_batch(s) THEN INSERT *",
    "INSERT INTO shops REPLACE USING (shop) SELECT DISTINCT shop, 0 FROM orders WHERE :in_batch",
    "DELETE FROM copy c WHERE :in_batch AND NOT EXISTS (SELECT FROM orders o WHERE o.id = c.id)",
    "DELETE FROM copy WHERE shop IN (SELECT shop FROM orders WHERE :in_batch)"
    " AND shop NOT IN (SELECT shop FROM shops)",
    "UPDATE reads SET key = :key_end, rows = rows + 1 WHERE key < :key_end",
]


def test_sql_that_misses_its_batch_is_told_and_honest_sql_is_not(db):
    for work, words in DOUBTFUL + [(work, None) for work in HONEST]:
        id = call(db, "create", work, over="orders", paused=True)
        warnings = db.value("SELECT warnings FROM backfill_status WHERE backfill_id = %s", id)
        assert len(warnings) == bool(words) and all(words in w for w in warnings), work


@pytest.mark.parametrize("work", [
    "INSERT INTO copy SELECT * FROM orders WHERE {} AND n > 5; DELETE FROM orders WHERE n > 5",
    "INSERT INTO copy SELECT * FROM orders WHERE {}; TRUNCATE orders",
    "INSERT INTO copy SELECT * FROM orders WHERE {0}; DELETE FROM orders WHERE n = 1 OR {0}",
    "WITH gone AS (DELETE FROM orders RETURNING *) INSERT INTO copy SELECT * FROM gone WHERE {}",
])
def test_archiving_the_runs_rows_and_deleting_more_is_refused(db, work):
    with refused("BF010", "removing rows of scratch.orders"):
        call(db, "create", work.format(":in_batch"), over="orders")
    with refused("BF010", "removing rows of scratch.orders"):
        call(db, "create", work.format("shop = :s"), for_each="SELECT generate_series(1, 2) s")


def test_a_delete_of_all_but_the_runs_rows_is_refused(db):
    for condition in ["id NOT IN (SELECT id FROM orders WHERE {})",
                      "id <> ALL (SELECT id FROM orders WHERE {})",
                      "NOT EXISTS (SELECT FROM orders o WHERE o.id = copy.id AND {})"]:
        work = "DELETE FROM copy WHERE " + condition
        with refused("BF010", "unbounded_delete"):
            call(db, "create", work.format(":in_batch"), over="orders")
        with refused("BF010", "unbounded_delete"):
            call(db, "create", work.format("shop = :s"), for_each="SELECT generate_series(1, 2) s")


def test_an_unknown_marker_gets_a_hint_that_fits_the_split(db):
    for split, hint in [({"over": "orders"}, ":key_start"),
                        ({"for_each": "TABLE shops"}, "for_each")]:
        with pytest.raises(Error) as caught:
            call(db, "create", "DELETE FROM orders WHERE id = :start_id", **split)
        assert hint in caught.value.diag.message_hint
