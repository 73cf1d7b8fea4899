"""REPLACE into postgres_fdw tables and foreign partitions, across two servers."""

import psycopg
import pytest

ROWS = """SELECT date '2025-03-07' + day, nullif(shop, 0), {qty}
          FROM generate_series(0, 3) day, generate_series(0, {shops}) shop"""
DAY = "SELECT * FROM source WHERE date = :date"
MERGE = """MERGE INTO {} t USING (SELECT * FROM {} WHERE date = :date) s
           ON t.date = s.date AND t.shop = s.shop
           WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *
           WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE"""
CONTENTS = "SELECT date::text, shop, qty FROM {} ORDER BY 1, 2"


@pytest.fixture
def remote(db, make_server):
    """The partitions of its table sales share row addresses, so a delete by ctid would show."""
    if not db.server.has_extension("postgres_fdw"):
        pytest.skip("this server has no postgres_fdw")
    server = make_server()
    connection = server.connect()
    connection.run(f"""
        CREATE TABLE sales (date date, shop int, qty int CHECK (qty >= 0)) PARTITION BY LIST (date);
        CREATE TABLE seventh PARTITION OF sales FOR VALUES IN ('2025-03-07');
        CREATE TABLE eighth PARTITION OF sales FOR VALUES IN ('2025-03-08');
        CREATE TABLE others PARTITION OF sales DEFAULT;
        INSERT INTO sales {ROWS.format(qty=0, shops=260)}""")
    db.execute(f"""
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{server.host}', port '{server.port}', dbname 'postgres',
                     batch_size '100');
        CREATE USER MAPPING FOR CURRENT_USER SERVER far OPTIONS (user '{connection.info.user}');
        CREATE TABLE source (date, shop, qty) AS {ROWS.format(qty=1, shops=250)};
        CREATE FOREIGN TABLE sales (date date, shop int, qty int) SERVER far""")
    with connection:
        yield connection


def run(db, work, last="2025-03-09"):
    backfill_id = db.value("SELECT backfill_create(%s, '2025-03-08', %s)", work, last)
    db.execute("CALL backfill_wait(%s)", backfill_id)
    return db.row("SELECT rows_inserted, rows_deleted FROM backfill_status WHERE backfill_id = %s",
                  backfill_id)


def totals(connection, table="sales"):
    """For each day, its rows and how many of them are new."""
    return connection.rows(f"SELECT count(*), sum(qty) FROM {table} GROUP BY date ORDER BY date")


def test_replace_into_a_foreign_table(db, remote):
    db.execute("CREATE VIEW shown AS TABLE sales")
    for target in "sales", "shown":
        assert run(db, f"INSERT INTO {target} REPLACE USING (date, shop) {DAY}") == (502, 502)
        assert totals(remote) == [(261, 0), (261, 251), (261, 251), (261, 0)]

    assert run(db, f"INSERT INTO sales REPLACE USING (date) {DAY}", "2025-03-08") == (251, 261)
    assert totals(remote) == [(261, 0), (251, 251), (261, 251), (261, 0)]

    work = f"INSERT INTO sales REPLACE WHERE date = :date {DAY} AND shop < 3"
    assert run(db, work) == (4, 512)
    assert totals(remote) == [(261, 0), (2, 2), (2, 2), (261, 0)]

    work = f"INSERT INTO sales REPLACE USING (date, shop) {DAY}"
    plan = db.column("SELECT backfill_explain(%s, '2025-03-08')", work)
    assert any("Foreign Delete on sales" in line for line in plan), plan


def test_replace_into_local_and_foreign_partitions(db, remote):
    db.execute("""
        CREATE TABLE both_kinds (LIKE source) PARTITION BY RANGE (date);
        CREATE TABLE near PARTITION OF both_kinds FOR VALUES FROM ('2025-03-09') TO (MAXVALUE);
        CREATE FOREIGN TABLE far PARTITION OF both_kinds FOR VALUES FROM ('2025-03-08')
            TO ('2025-03-09') SERVER far OPTIONS (table_name 'eighth')""")
    for deleted in 251, 502:
        assert run(db, f"INSERT INTO both_kinds REPLACE USING (shop, date) {DAY}") == (502, deleted)
        assert totals(db, "both_kinds") == [(261, 251), (251, 251)]
    assert totals(remote) == [(261, 0), (261, 251), (261, 0), (261, 0)]
    with pytest.raises(psycopg.errors.FeatureNotSupported):
        run(db, MERGE.format("both_kinds", "source"))


def test_a_failed_run_leaves_the_other_server_as_it_was(db, remote):
    before = remote.rows(CONTENTS.format("sales"))
    db.execute("UPDATE source SET qty = -1 WHERE shop = 250")
    with pytest.raises(psycopg.Error, match="violates check constraint"):
        run(db, f"INSERT INTO sales REPLACE USING (date) {DAY}")
    with pytest.raises(psycopg.Error, match="division by zero"):
        run(db, f"INSERT INTO sales REPLACE USING (date) {DAY} AND qty > 0; SELECT 1 / (:hour)")
    assert remote.rows(CONTENTS.format("sales")) == before


def test_merge_reads_a_foreign_source_but_cannot_write_one(db, remote):
    run(db, MERGE.format("source", "sales"), "2025-03-10")
    assert totals(db, "source") == [(251, 251), (261, 0), (261, 0), (261, 0)]
    with pytest.raises(psycopg.errors.FeatureNotSupported):
        run(db, MERGE.format("sales", "source"))
