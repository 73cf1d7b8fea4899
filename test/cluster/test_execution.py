"""MERGE and REPLACE in real runs: what they read, their plans from run to run, and rivals."""

import os
import re

import psycopg
import pytest

ROWS_A_DAY = int(os.environ.get("BACKFILL_TEST_ROWS_A_DAY", "200"))

MERGE = """
    MERGE INTO sales AS t
    USING (SELECT * FROM source WHERE date = :date) AS s
    ON t.business_key = s.business_key AND t.date = s.date
    WHEN MATCHED THEN UPDATE SET *
    WHEN NOT MATCHED THEN INSERT *
    WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE"""
REPLACE = "INSERT INTO TABLE sales REPLACE USING (date) SELECT * FROM source WHERE date = :date"

TABLES = """
    CREATE TABLE source (business_key int, date date, qty int);
    CREATE TABLE sales (LIKE source, PRIMARY KEY (date, business_key))
        WITH (autovacuum_enabled = off)"""
DIFFERENCE = "(TABLE source EXCEPT ALL TABLE sales) UNION ALL (TABLE sales EXCEPT ALL TABLE source)"
COUNTS = """SELECT rows_inserted, rows_updated, rows_deleted, rows_unchanged
            FROM backfill_status WHERE backfill_id = %s"""


def start(db, work, first="2025-03-08", last="2025-03-08"):
    return db.value("SELECT backfill_create(%s, %s, %s, parallelism => 1)", work, first, last)


def finish(db, backfill_id):
    db.execute("CALL backfill_wait(%s)", backfill_id)
    return db.row(COUNTS, backfill_id)


def run(db, *args):
    return finish(db, start(db, *args))


def fill(db, table, first, last, rows):
    db.execute(
        f"""INSERT INTO {table} SELECT n, day, n
            FROM generate_series(%s::date, %s::date, '1 day') day, generate_series(1, %s::int) n""",
        first, last, rows)


def rows_read(db, work, first, last):
    """How many rows of sales and its partitions each run of the work reads."""
    note = """INSERT INTO reads SELECT :date, {} * sum(seq_tup_read + coalesce(idx_tup_fetch, 0))
              FROM pg_stat_xact_user_tables WHERE relname ^@ 'sales'"""
    db.execute("DROP TABLE IF EXISTS reads; CREATE TABLE reads (date date, rows int)")
    run(db, f"{note.format(-1)}; {work}; {note.format(1)}", first, last)
    return db.column("SELECT sum(rows) FROM reads GROUP BY date ORDER BY date")


@pytest.mark.parametrize("partitioned", [False, True])
def test_a_run_reads_only_its_day_of_the_target(db, partitioned):
    db.execute(TABLES)
    if partitioned:
        db.execute("""DROP TABLE sales;
                      CREATE TABLE sales (LIKE source, PRIMARY KEY (date, business_key))
                          PARTITION BY RANGE (date)""")
        for month in range(1, 13):
            db.execute(f"""CREATE TABLE sales_{month} PARTITION OF sales FOR VALUES
                           FROM ('2025-{month}-1') TO (date '2025-{month}-1' + interval '1 mon')""")
    fill(db, "sales", "2025-01-01", "2025-12-31", ROWS_A_DAY)
    fill(db, "source", "2025-03-08", "2025-03-16", ROWS_A_DAY)
    db.execute("ANALYZE")

    for work, steps in (MERGE, 3), (REPLACE, 2):
        db.execute("UPDATE source SET qty = qty + 1 WHERE business_key % 100 = 0")
        reads = rows_read(db, work, "2025-03-08", "2025-03-16")
        assert len(reads) == 9 and all(ROWS_A_DAY <= n <= 1.1 * ROWS_A_DAY for n in reads), reads
        assert db.rows("TABLE source EXCEPT TABLE sales") == []
        assert db.value("SELECT count(*) FROM sales") == 365 * ROWS_A_DAY

        plan = "\n".join(db.column("SELECT backfill_explain(%s, '2025-03-08')", work))
        assert plan.count("Index Cond: (date = '2025-03-08'::date)") == steps, plan
        assert "Seq Scan on sales" not in plan
        assert set(re.findall(r"on sales_(\d+)", plan)) == ({"3"} if partitioned else set())


def test_a_plan_made_for_an_empty_target_does_not_last(db):
    db.execute(TABLES + "; CREATE INDEX ON source (date)")
    fill(db, "source", "2024-01-01", "2024-12-31", 100)
    db.execute("ANALYZE")
    reads = rows_read(db, MERGE, "2024-01-01", "2024-12-31")
    assert len(reads) == 366 and reads[-1] == 0
    assert db.rows(DIFFERENCE) == []


def test_a_day_that_statistics_do_not_know_is_not_joined_row_by_row(db):
    db.execute(TABLES + "; ALTER TABLE sales DROP CONSTRAINT sales_pkey")
    db.execute("CREATE INDEX ON sales (date)")
    fill(db, "sales", "2025-01-01", "2025-01-31", 100)
    db.execute("ANALYZE")
    for table in "source", "sales":
        fill(db, table, "2025-03-08", "2025-03-08", 1000)
    compared = """CREATE SEQUENCE pairs;
                  CREATE FUNCTION seen(int, int) RETURNS boolean STABLE COST 0.001 LANGUAGE plpgsql
                      AS 'BEGIN RETURN nextval(''pairs'') > 0; END'"""
    db.execute(compared)
    run(db, MERGE.replace("ON ", "ON seen(t.qty, s.qty) AND "))
    assert db.value("SELECT last_value FROM pairs") == 2000


@pytest.mark.parametrize("work", [MERGE, REPLACE], ids=["merge", "replace"])
def test_kept_plans_follow_the_data_and_the_schema(db, work):
    db.execute(TABLES + """;
        INSERT INTO source SELECT n, date '2025-01-01' + day, day
        FROM generate_series(0, 59) day,
             generate_series(1, (ARRAY[3, 3, 0, 3, 90])[day / 4 % 5 + 1]) n;
        INSERT INTO sales TABLE source;
        CREATE TABLE log (date date);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO log VALUES (NEW.date); RETURN NULL; END'""")
    change = """DO $$ BEGIN CASE backfill_param('date')
        WHEN '2025-01-22' THEN
            ALTER TABLE source ADD note text;
            ALTER TABLE sales ADD note text;
            UPDATE source SET note = 'new' WHERE date >= '2025-01-22';
        WHEN '2025-02-15' THEN
            UPDATE sales SET note = 'new' WHERE date >= '2025-02-15';
            CREATE TRIGGER note AFTER INSERT OR UPDATE ON sales
                FOR EACH ROW EXECUTE FUNCTION note();
        ELSE END CASE; END $$"""
    run(db, f"{change}; {work}", "2025-01-01", "2025-03-01")
    assert db.rows(DIFFERENCE) == []
    assert db.column("TABLE log") == db.column(
        "SELECT date FROM source WHERE date >= '2025-02-15' ORDER BY 1")


@pytest.mark.parametrize("keyed", [True, False])
def test_more_rows_than_work_mem_holds(db, keyed):
    db.execute(TABLES if keyed else TABLES + "; ALTER TABLE sales DROP CONSTRAINT sales_pkey")
    fill(db, "source", "2025-03-08", "2025-03-08", 20000)
    small = "SET LOCAL work_mem = '64kB'; "
    assert run(db, small + MERGE) == (20000, 0, 0, 0)
    assert run(db, small + REPLACE) == (0, 0, 0, 20000)
    db.execute("UPDATE source SET qty = 0 WHERE business_key = 19999")
    assert run(db, small + REPLACE) == (1, 0, 1, 19999)
    db.execute("INSERT INTO source VALUES (1, '2025-03-08', 1)")
    with pytest.raises(psycopg.Error, match="second time"):
        run(db, small + MERGE)
    assert "leak" not in db.server.log() and "not closed" not in db.server.log()


@pytest.mark.parametrize("work", [MERGE, REPLACE], ids=["merge", "replace"])
def test_rows_that_change_meanwhile_are_waited_for(db, work):
    db.execute(TABLES)
    fill(db, "source", "2025-03-08", "2025-03-08", 3)
    fill(db, "sales", "2025-03-08", "2025-03-08", 5)
    db.execute("UPDATE source SET qty = 0")
    rival = db.connect()
    with rival.transaction():
        rival.run("UPDATE sales SET qty = 99 WHERE business_key IN (1, 4)")
        rival.run("DELETE FROM sales WHERE business_key IN (2, 5)")
        backfill_id = start(db, work)
        db.wait_until(
            "SELECT count(*) FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))",
            rival.info.backend_pid)

        # The run has read its source by now, and goes on with what it read.
        rival.run("UPDATE source SET business_key = -business_key")
    finish(db, backfill_id)
    assert db.rows("SELECT business_key, qty FROM sales ORDER BY 1") == [(1, 0), (2, 0), (3, 0)]


def test_a_run_does_not_wait_for_another_partition(db):
    db.execute("""
        CREATE TABLE source AS SELECT 1 AS business_key, date '2025-03-08', 1 AS qty;
        CREATE TABLE sales (LIKE source) PARTITION BY LIST (date);
        CREATE TABLE wanted PARTITION OF sales FOR VALUES IN ('2025-03-08');
        CREATE TABLE other PARTITION OF sales FOR VALUES IN ('2025-01-01')""")
    rival = db.connect()
    with rival.transaction():
        rival.run("LOCK other")
        assert run(db, MERGE) == (1, 0, 0, 0)
        assert run(db, REPLACE) == (0, 0, 0, 1)


def test_a_deferred_trigger_has_the_markers_and_a_failed_check_undoes_it(db):
    db.execute(TABLES + """;
        CREATE TABLE log (date text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS $$BEGIN INSERT INTO log VALUES (backfill_param('date')); RETURN NULL; END$$;
        CREATE CONSTRAINT TRIGGER note AFTER INSERT ON sales INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION note()""")
    fill(db, "source", "2025-03-08", "2025-03-09", 1)
    backfill_id = db.value(
        "SELECT backfill_create(%s, '2025-03-08', '2025-03-09', checks => %s)", REPLACE,
        ["SELECT EXISTS (SELECT FROM log WHERE date = :iso_date)", "SELECT :day = 8"])
    with pytest.raises(psycopg.Error, match="check failed: SELECT :day = 8"):
        finish(db, backfill_id)
    assert db.column("SELECT sqlstate FROM backfill_runs ORDER BY run_id") == [None, "23514"]
    assert db.column("TABLE log") == db.column("SELECT date::text FROM sales") == ["2025-03-08"]


def test_a_day_that_outgrows_the_cache_is_merged_in_the_order_of_the_index(make_server):
    db = make_server(shared_buffers="2MB").create_database()
    db.run("""
        CREATE TABLE source AS
        SELECT date '2025-03-01' + (key > 20000)::int AS date, key, key AS amount
        FROM generate_series(1, 25000) key;
        CREATE TABLE sales AS SELECT date, key, amount + (key % 100 = 0)::int AS amount FROM source;
        ALTER TABLE sales ADD PRIMARY KEY (date, key);
        ANALYZE""")
    work = """MERGE INTO sales t USING (SELECT * FROM source WHERE date = :date) s
              ON t.date = s.date AND t.key = s.key
              WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""
    joins = [
        re.findall(r"(Hash|Merge) \w+ Join", "".join(db.column("SELECT backfill_explain(%s, %s)",
                                                               work, day)))
        for day in ("2025-03-01", "2025-03-02")
    ]
    assert joins == [["Merge"], ["Hash"]]
    db.run("CALL backfill_wait(backfill_create(%s, '2025-03-01', '2025-03-02'))", work)
    assert db.row("SELECT rows_updated, rows_unchanged FROM backfill_status") == (250, 24750)
