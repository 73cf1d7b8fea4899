"""A watched table with two partitions, and a pipeline that has loaded six days of it."""

TABLES = """
    CREATE TABLE t (gone int, day date) PARTITION BY RANGE (day);
    ALTER TABLE t DROP gone;
    CREATE TABLE t1 PARTITION OF t FOR VALUES FROM ('2025-01-01') TO ('2025-01-03');
    CREATE TABLE t2 PARTITION OF t FOR VALUES FROM ('2025-01-03') TO ('2025-01-05');
    INSERT INTO t VALUES ('2025-01-01'), ('2025-01-03')"""


def watch(connection, assets=None):
    connection.run("SELECT backfill_watch('p', 't', 'day', %s)", assets)


def make_watched(db):
    db.run(f"""{TABLES};
        SELECT backfill_define_pipeline('p');
        SELECT backfill_define_asset('p', 'a', 'SELECT FROM t WHERE day = :date', uri => 'u://a');
        SELECT backfill_publish('u://a', '2025-01-01', '2025-01-06')""")
    watch(db)
    return db


def stale(db):
    return db.column("SELECT extract(day FROM interval_start)::int FROM backfill_stale ORDER BY 1")


def problems(connection):
    return connection.column("SELECT problem FROM backfill_watches ORDER BY created_at")


def assert_no_trigger_remains(db):
    assert db.column("SELECT tgname FROM pg_trigger WHERE tgname ~ 'backfill' "
                     "UNION ALL SELECT evtname FROM pg_event_trigger") == []


def assert_goes_on(db):
    """After a move or an update, before which a row of the second day was written."""
    assert (stale(db), problems(db)) == ([2], [None])
    db.run("DROP TABLE t2; CREATE TABLE t3 PARTITION OF t DEFAULT")
    db.run("INSERT INTO t3 VALUES ('2025-01-06')")
    assert stale(db) == [2, 3, 4, 6]
    db.run("ALTER TABLE t RENAME day TO night")
    assert db.column("SELECT time_column FROM backfill_watches") == ["night"]
    db.run("DROP EXTENSION backfill")
    assert_no_trigger_remains(db)
