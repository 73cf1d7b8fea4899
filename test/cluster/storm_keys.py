"""The work that test_key_faults.py keeps going: n = n + 1, over a table with each kind of key."""

import threading
from collections import Counter
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psycopg

from storm_loads import MISCOUNTS


class Key(NamedTuple):
    """The key of row i. The first rows have the even numbers below 2 * size."""

    columns: dict
    values: str
    is_unique: bool = True
    is_partitioned: bool = False


LEAST, GREATEST = -2**63, 2**63 - 1
KEYS = {
    "dense": Key({"id": "int"}, "CASE i % 2 WHEN 0 THEN i / 2 ELSE size + i END"),
    "sparse": Key({"id": "bigint"}, f"""
        CASE i WHEN 0 THEN {LEAST} WHEN 2 THEN {LEAST + 1} WHEN 4 THEN {GREATEST - 1}
               WHEN 6 THEN {GREATEST} ELSE hashint8extended(i, 0) END"""),
    "uuid": Key({"id": "uuid"}, "md5(i::text)::uuid"),
    "icu": Key({"id": 'text COLLATE "de-x-icu"'}, """
        (ARRAY['a', 'Ä', 'ä', 'B', 'ß', 'Z', '_', ' ', '"', '''', '\\'])[i % 11 + 1] || i"""),
    "composite": Key({"tenant": "text", "day": "date", "id": "int"},
                     "'tenant ' || i % 3, date '2025-01-01' + i % 35, i"),
    "not_unique": Key({"id": "int"}, "i / 40 * 40 + i % 40 / (1 + i / 40 % 13)", is_unique=False),
    "partitioned": Key({"id": "bigint"}, "i", is_partitioned=True),
}

# Each row takes a while, so that a small table outlasts the storm. Halvings are counted.
SCHEMA = """
    CREATE TABLE delay AS SELECT 0.008 AS seconds;
    CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_sleep(seconds) FROM delay; RETURN NEW; END';

    CREATE TABLE halved (backfill_id bigint);
    CREATE FUNCTION note_halving() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO public.halved VALUES (NEW.backfill_id); RETURN NULL; END';
    CREATE TRIGGER note_halving AFTER UPDATE OF piece ON backfill_catalog.run FOR EACH ROW
        WHEN (NEW.key_count IS NULL AND NEW.piece -> 'most' IS DISTINCT FROM OLD.piece -> 'most')
        EXECUTE FUNCTION note_halving()"""

ON_SUCCESS = "INSERT INTO loaded VALUES (:backfill_id, 1); SELECT pass_gate(1)"

# One snapshot, in which rows, batches, attempts and counts must all tell the same story.
DISAGREEMENTS = """
    WITH runs AS MATERIALIZED (SELECT * FROM backfill_runs WHERE backfill_id = {id})
    SELECT concat_ws(' ', 'n is up to', max(n), 'and adds up to', sum(n), 'for', min(updated))
    FROM {table}, (SELECT coalesce(sum(rows_updated), 0) AS updated
                   FROM runs WHERE status = 'success') r
    HAVING max(n) > 1 OR sum(n) <> min(updated)
    UNION ALL
    SELECT concat_ws(' ', 'run', run_id, 'is', piece, 'and follows', before)
    FROM (SELECT run_id, piece, lag(piece) OVER (ORDER BY piece ? 'after', {after}) AS before,
                 ({after}) >= ({until}) AS is_backwards
          FROM backfill_catalog.run WHERE backfill_id = {id} AND closes IS NULL) batches
    WHERE is_backwards OR piece -> 'after' IS DISTINCT FROM before -> 'until'
       OR NOT before ? 'until'
    UNION ALL
    {miscounts}
    LIMIT 20"""


class KeyLoad:
    """A table, and a backfill over it. Should that end too soon, another begins."""

    def __init__(self, db, name, size):
        self.db = db
        self.key = key = KEYS[name]
        self.table = table = f"by_{name}"
        self.columns = ", ".join(key.columns)
        self.size = size
        self.id = None
        self.faults = []  # for each backfill, those that met it with batches in flight
        self.totals = Counter()
        self.attempts = Counter()

        columns = ", ".join(f"{name} {type} NOT NULL" for name, type in key.columns.items())
        db.run(f"CREATE TABLE {table} ({columns}, n int DEFAULT 0, is_old boolean)"
               + (" PARTITION BY RANGE (id)" if key.is_partitioned else ""))
        if key.is_partitioned:
            db.run(f"""
                CREATE TABLE {table}_first PARTITION OF {table}
                    FOR VALUES FROM (0) TO ({size // 4});
                CREATE TABLE {table}_rest PARTITION OF {table} DEFAULT PARTITION BY HASH (id)""")
            for remainder in 0, 1:
                db.run(f"CREATE TABLE {table}_{remainder} PARTITION OF {table}_rest"
                       f" FOR VALUES WITH (MODULUS 2, REMAINDER {remainder})")
        db.run(f"ALTER TABLE {table} ADD CONSTRAINT {table}_key PRIMARY KEY ({self.columns})"
               if key.is_unique else f"CREATE INDEX {table}_key ON {table} ({self.columns})")
        db.run(f"CREATE TRIGGER dawdle BEFORE UPDATE ON {table}"
               " FOR EACH ROW EXECUTE FUNCTION dawdle()")

    def insertion(self, numbers, is_old):
        return f"""
            INSERT INTO {self.table} ({self.columns}, is_old) SELECT {self.key.values}, {is_old}
            FROM ({numbers}) numbers (i), (SELECT {self.size}) table_ (size)
            ON CONFLICT DO NOTHING"""

    def start(self):
        self.db.run(f"TRUNCATE {self.table}; "
                    + self.insertion(f"SELECT generate_series(0, {2 * self.size - 1}, 2)", True))
        self.id = self.db.value(
            "SELECT backfill_create(%s, over => %s, key_columns => %s, batch_time => '100 ms',"
            " parallelism => 2, retries => 3, retry_delay => '100 ms', on_success => %s)",
            f"UPDATE {self.table} SET n = n + 1", self.table,
            None if self.key.is_unique else list(self.key.columns), ON_SUCCESS,
        )
        self.faults.append(0)

    def shows(self, expression):
        return self.db.value(
            f"SELECT {expression} FROM backfill_status WHERE backfill_id = %s", self.id
        )

    def bound(self, name):
        return ", ".join(f"(piece -> '{name}' ->> {n})::{type}"
                         for n, type in enumerate(self.key.columns.values()))

    def assert_consistent(self):
        query = DISAGREEMENTS.format(
            id=self.id, table=self.table, after=self.bound("after"), until=self.bound("until"),
            miscounts=MISCOUNTS.format(id=self.id),
        )
        assert self.db.column(query) == [], f"in {self.table}"

    def revive(self):
        """A run that was cancelled or failed may be the one that has all the keys that are left."""
        if self.shows("failed_runs + cancelled_runs > 0"):
            self.db.run("SELECT backfill_retry(%s)", self.id)

    def is_closing(self):
        return self.db.value(
            "SELECT success_run IS NOT NULL FROM backfill_catalog.backfill WHERE backfill_id = %s",
            self.id,
        )

    def finish(self):
        db = self.db
        db.wait_until(lambda: self.revive() or self.shows("status = 'success'"))
        self.assert_consistent()
        old = db.rows(f"SELECT n, count(*) FROM {self.table} WHERE is_old GROUP BY n")
        assert old == [(1, self.size)], f"in {self.table}"
        assert db.value("SELECT count(*) FROM loaded WHERE backfill_id = %s", self.id) == 1

        self.totals.update(dict(db.rows(
            f"SELECT CASE WHEN is_old THEN 'old' ELSE 'new' END || ' rows at ' || n, count(*)"
            f" FROM {self.table} GROUP BY 1 ORDER BY 1 DESC"
        )), batches=self.shows("total_runs - 1"), halvings=db.value(
            "SELECT count(*) FROM halved WHERE backfill_id = %s", self.id
        ))
        self.attempts.update(db.rows(
            "SELECT status, sqlstate FROM backfill_attempts WHERE backfill_id = %s", self.id
        ))


@contextmanager
def inserts_into(loads, db, random):
    """Keep inserting rows, between the old ones and behind them, through every crash."""
    stop = threading.Event()

    def insert():
        greatest = 2 * loads[0].size
        while not stop.wait(0.02):
            with suppress(psycopg.OperationalError), db.server.connect(db.name) as writer:
                while not stop.wait(0.02):
                    greatest += 2
                    number = random.choice([greatest, 2 * random.randrange(greatest // 2)]) + 1
                    writer.run(random.choice(loads).insertion(f"SELECT {number}", False))

    thread = threading.Thread(target=insert)
    thread.start()
    try:
        yield
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()
