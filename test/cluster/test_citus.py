"""MERGE and REPLACE on the tables of Citus, with a coordinator and two workers on loopback."""

from contextlib import ExitStack

import psycopg
import pytest

from tools.cluster import Server
from tools.installation import Installation

pytestmark = pytest.mark.skipif(
    not Installation.staged().has_extension("citus"), reason="Citus is not installed"
)

LOOPBACK = "127.0.0.1"
SETTINGS = {
    "shared_preload_libraries": "citus", "listen_addresses": LOOPBACK,
    "citus.local_hostname": LOOPBACK, "citus.node_conninfo": "sslmode=disable",
    "citus.shard_count": 4, "citus.enable_statistics_collection": False,
}

FIRST, LAST = "2025-03-08", "2025-03-10"
MENDED = f"date BETWEEN '{FIRST}' AND '{LAST}'"

MERGE = """
    MERGE INTO sales AS t
    USING (SELECT * FROM source WHERE date = :date) AS s
    ON t.business_key = s.business_key AND t.date = s.date
    WHEN MATCHED THEN UPDATE SET *
    WHEN NOT MATCHED THEN INSERT *
    WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE"""
REPLACE = "INSERT INTO TABLE sales REPLACE USING (date) SELECT * FROM source WHERE date = :date"
BOTH = pytest.mark.parametrize("work", [MERGE, REPLACE], ids=["merge", "replace"])

LAYOUTS = {
    "by key": "SELECT create_distributed_table(%s, 'business_key')",
    "by key, apart": "SELECT create_distributed_table(%s, 'business_key', shard_count => 3)",
    "by date": "SELECT create_distributed_table(%s, 'date')",
    "single shard": "SELECT create_distributed_table(%s, NULL)",
    "reference": "SELECT create_reference_table(%s)",
    "managed": "SELECT citus_add_local_table_to_metadata(%s)",
    "local": "SELECT %s",
}


@pytest.fixture(scope="module")
def nodes():
    with ExitStack() as stack:
        coordinator, *workers = servers = [
            stack.enter_context(Server(**SETTINGS)) for _ in range(3)
        ]
        for server in servers:
            server.execute("CREATE EXTENSION citus")
        coordinator.execute("SELECT citus_set_coordinator_host(%s, %s)", LOOPBACK, coordinator.port)
        for worker in workers:
            coordinator.execute("SELECT citus_add_node(%s, %s)", LOOPBACK, worker.port)
        coordinator.execute("CREATE EXTENSION backfill")
        yield servers


@pytest.fixture
def db(nodes):
    database = nodes[0].database("postgres")
    offsets = [node.log_size() for node in nodes]
    yield database
    database.close()
    database.run("DROP TABLE IF EXISTS sales, source")
    database.close()
    assert not [crash for node, offset in zip(nodes, offsets) for crash in node.crashes(offset)]


def make_tables(db, target="by key", source="by key", partitioned=False):
    """Each of five days has keys 1 to 20 in the target, and 4 to 25 in the source."""
    columns = """(date date, business_key int, amount int CHECK (amount >= 0), note text,
                  PRIMARY KEY (date, business_key))"""
    days = "(SELECT date '2025-03-07' + n FROM generate_series(0, 4) n) days (day)"
    db.run(f"CREATE TABLE source {columns}")
    db.run(f"CREATE TABLE sales {columns}" + partitioned * """ PARTITION BY RANGE (date);
        CREATE TABLE early PARTITION OF sales FOR VALUES FROM (MINVALUE) TO ('2025-03-09');
        CREATE TABLE late PARTITION OF sales FOR VALUES FROM ('2025-03-09') TO (MAXVALUE)""")
    db.run(LAYOUTS[target], "sales")
    db.run(LAYOUTS[source], "source")
    db.run(f"INSERT INTO sales SELECT day, k, k, 'old' FROM {days}, generate_series(1, 20) k")
    db.run(f"""INSERT INTO source SELECT day, k, k + 100, nullif('it''s ' || k, 'it''s 9')
               FROM {days}, generate_series(4, 25) k""")


def rows(db, table, condition="true"):
    return sorted(db.rows(f"SELECT * FROM {table} WHERE {condition}"), key=lambda row: row[:2])


def mended(db, days=MENDED):
    expected = rows(db, "source", days) + rows(db, "sales", f"NOT ({days})")
    return sorted(expected, key=lambda row: row[:2])


def start(db, work, options=""):
    return db.value(f"SELECT backfill_create(%s, %s, %s{options})", work, FIRST, LAST)


def finish(db, id):
    db.run("CALL backfill_wait(%s)", id)
    return db.row(
        """SELECT rows_inserted, rows_updated, rows_deleted, rows_unchanged
           FROM backfill_status WHERE backfill_id = %s""", id,
    )


@BOTH
@pytest.mark.parametrize("target, source", [
    ("by key", "by key"), ("by key", "by key, apart"), ("by key", "by date"),
    ("by key", "reference"), ("by key", "local"), ("by date", "by date"), ("by date", "by key"),
    ("single shard", "by key"), ("reference", "by key"), ("reference", "local"),
    ("managed", "by key"), ("managed", "local"), ("local", "by key"), ("local", "reference"),
])
def test_the_days_are_mended_and_counted(db, work, target, source):
    make_tables(db, target, source)
    expected = mended(db)
    counts = finish(db, start(db, work))
    assert rows(db, "sales") == expected
    assert counts == ((15, 51, 9, 0) if work == MERGE else (66, 0, 60, 0))


@BOTH
def test_a_partitioned_target_works_for_an_ordinary_role(db, work):
    make_tables(db, partitioned=True)
    expected = mended(db)
    db.run("CREATE ROLE loader LOGIN")
    try:
        db.run("GRANT USAGE ON SCHEMA backfill_catalog TO loader")
        db.run("GRANT SELECT ON source TO loader; GRANT SELECT, INSERT, UPDATE ON sales TO loader")
        loader = db.connect("loader")
        with pytest.raises(psycopg.Error, match="permission denied"):
            finish(loader, start(loader, work))
        db.run("GRANT DELETE ON sales TO loader")
        finish(loader, start(loader, work))
    finally:
        db.run("DROP OWNED BY loader; DROP ROLE loader")
    assert rows(db, "sales") == expected


@pytest.mark.parametrize("work, days", [
    (REPLACE.replace("USING (date)", "WHERE date = :date"), MENDED),
    (REPLACE.replace("(date)", "(date, business_key)"), f"{MENDED} AND business_key >= 4"),
    (MERGE.partition("WHEN NOT MATCHED BY")[0], f"{MENDED} AND business_key >= 4"),
], ids=["replace where", "replace by two keys", "merge without by source"])
def test_the_other_forms_work_from_a_local_source(db, work, days):
    make_tables(db, source="local")
    expected = mended(db, days)
    finish(db, start(db, work))
    assert rows(db, "sales") == expected


def test_an_empty_source_empties_the_day_by_merge_only(db):
    make_tables(db)
    db.run("DELETE FROM source")
    assert finish(db, start(db, REPLACE)) == (0, 0, 0, 0)
    assert finish(db, start(db, MERGE)) == (0, 0, 60, 0)
    assert len(rows(db, "sales")) == 40


@pytest.mark.parametrize("clauses", [
    """WHEN MATCHED AND t.amount < 8 THEN UPDATE SET amount = t.amount + 10
       WHEN MATCHED AND t.amount = 12 THEN DO NOTHING
       WHEN MATCHED AND t.amount < 16 THEN DELETE
       WHEN NOT MATCHED AND s.business_key = 21 THEN DO NOTHING
       WHEN NOT MATCHED AND s.business_key < 24 THEN
           INSERT (business_key, date, note) VALUES (s.business_key, s.date, 'few')
       WHEN NOT MATCHED THEN INSERT *
       WHEN NOT MATCHED BY SOURCE AND t.date = :date AND t.amount = 1 THEN UPDATE SET amount = 2
       WHEN NOT MATCHED BY SOURCE AND t.date = :date AND t.amount = 2 THEN DELETE""",
    """AND t.amount < 100 WHEN MATCHED THEN UPDATE SET *
       WHEN NOT MATCHED THEN INSERT VALUES (s.date, s.business_key, 0, :iso_date)
       WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN UPDATE SET note = 'gone'""",
], ids=["many clauses", "an update that ends the match"])
def test_no_clause_sees_what_another_did(db, clauses):
    outcomes = []
    for layout in "local", "by key":
        db.run("DROP TABLE IF EXISTS sales, source")
        make_tables(db, layout, layout)
        counts = finish(db, start(db, MERGE.partition("WHEN")[0] + clauses))
        outcomes.append((counts, rows(db, "sales")))
    assert outcomes[0] == outcomes[1]


def test_a_merge_that_cannot_be_split_is_left_to_citus_or_refused(db):
    make_tables(db)
    expected = mended(db, f"{MENDED} AND business_key >= 4")
    first_update = "WHEN MATCHED AND t.amount > 9 THEN UPDATE SET * WHEN MATCHED"
    two_updates = MERGE.replace("WHEN MATCHED", first_update)
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="a second UPDATE clause"):
        start(db, two_updates)
    assert finish(db, start(db, two_updates.partition("WHEN NOT MATCHED BY")[0])) == (None,) * 4
    assert rows(db, "sales") == expected


def statuses(db, id):
    return db.column(
        "SELECT status FROM backfill_runs WHERE backfill_id = %s ORDER BY run_id", id
    )


TWICE = "(SELECT * FROM source UNION ALL SELECT * FROM source WHERE date = '2025-03-09') AS twice"
NEGATIVE = """(SELECT date, business_key, note, CASE WHEN date = '2025-03-09' AND business_key = 25
                                                THEN -1 ELSE amount END AS amount
               FROM source) AS bad"""


@pytest.mark.parametrize("work, options, error", [
    (MERGE.replace("FROM source", f"FROM {NEGATIVE}"), "", "violates check constraint"),
    (REPLACE.replace("FROM source", f"FROM {NEGATIVE}").replace("sales", "sales BY NAME"), "",
     "violates check constraint"),
    (MERGE.replace("FROM source", f"FROM {TWICE}"), "", "a second time"),
    (f"DELETE FROM sales WHERE date = :date; SELECT 1 / (:day - 9); {REPLACE}", "", "by zero"),
    (REPLACE, ", checks => ARRAY['SELECT :day <> 9']", "23514"),
], ids=["merge", "replace", "two source rows for one", "a later statement", "a check"])
@pytest.mark.parametrize("layout", ["by key", "by date"])
def test_a_failing_run_changes_no_shard(db, layout, work, options, error):
    make_tables(db, layout)
    expected = mended(db, f"{MENDED} AND date <> '2025-03-09'")
    id = start(db, work, options + ", parallelism => 1")
    with pytest.raises(psycopg.Error, match=error):
        finish(db, id)
    assert rows(db, "sales") == expected
    assert statuses(db, id) == ["success", "failed", "success"]


def is_blocked(nodes):
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    return any(node.value(waiting) for node in nodes)


@BOTH
def test_a_cancel_rolls_back_a_run_that_waits_on_a_worker(db, nodes, work):
    make_tables(db)
    before, expected = rows(db, "sales"), mended(db)
    holder = db.connect(autocommit=False)
    holder.run("SELECT FROM sales WHERE date = %s AND business_key = 10 FOR UPDATE", FIRST)
    id = start(db, work, ", parallelism => 1")
    db.wait_until(lambda: is_blocked(nodes[1:]))

    db.run("SELECT backfill_cancel(%s)", id)
    db.wait_until(lambda: not is_blocked(nodes))
    holder.rollback()
    assert statuses(db, id) == ["cancelled"] * 3
    assert rows(db, "sales") == before

    db.run("SELECT backfill_retry(%s)", id)
    finish(db, id)
    assert rows(db, "sales") == expected


def test_a_matched_row_that_is_deleted_meanwhile_is_inserted_by_the_next_attempt(db, nodes):
    make_tables(db)
    expected = mended(db)
    other = db.connect(autocommit=False)
    other.run("DELETE FROM sales WHERE date = %s AND business_key = 10", FIRST)
    id = start(db, MERGE, ", parallelism => 1")
    db.wait_until(lambda: is_blocked(nodes))
    other.commit()
    assert finish(db, id) == (16, 50, 9, 0)
    assert rows(db, "sales") == expected


def test_a_distributed_table_cannot_be_watched(nodes):
    coordinator = nodes[0]
    coordinator.execute("CREATE TABLE spread (day date); CREATE TABLE kept (day date)")
    coordinator.execute("SELECT create_distributed_table('spread', 'day')")
    coordinator.execute("SELECT backfill_define_pipeline('watching')")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="Citus keeps its rows"):
        coordinator.execute("SELECT backfill_watch('watching', 'spread', 'day')")
    coordinator.execute("SELECT backfill_watch('watching', 'kept', 'day')")
    coordinator.execute("DROP TABLE spread, kept")
    assert coordinator.value("SELECT count(*) FROM backfill_catalog.watch") == 0
