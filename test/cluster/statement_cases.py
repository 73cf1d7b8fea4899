"""Small random tables for the differential tests, and one attempt at a statement on them."""

import json
import os
from collections import namedtuple

CASES = int(os.environ.get("BACKFILL_TEST_CASES", "300"))
SEED = int(os.environ.get("BACKFILL_TEST_SEED", "1"))

DAY = "2025-03-08"
DAYS = ["2025-03-07", DAY, DAY, DAY, "2025-03-09"]

Row = namedtuple("Row", "k d v w")
Outcome = namedtuple("Outcome", "sqlstate rows log counts", defaults=[None] * 3)

COLUMNS = "k int, d date, v numeric, w varchar(3)"
PARTITIONS = """
    CREATE TABLE early PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('2025-03-08');
    CREATE TABLE day (w varchar(3), v numeric, d date, k int);
    ALTER TABLE t ATTACH PARTITION day FOR VALUES FROM ('2025-03-08') TO ('2025-03-09');
    CREATE TABLE rest PARTITION OF t DEFAULT;
"""
AUDIT = """
    CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON t
        FOR EACH ROW EXECUTE FUNCTION public.audit();
"""

# Each is the table t in a schema of that name.
TARGETS = {
    "keyless": f"CREATE TABLE t ({COLUMNS})",
    "keyed": f"CREATE TABLE t ({COLUMNS}, UNIQUE (d, k))",
    "deferrable_key": f"CREATE TABLE t ({COLUMNS}, UNIQUE (d, k) DEFERRABLE)",
    "partitioned": f"CREATE TABLE t ({COLUMNS}) PARTITION BY RANGE (d); {PARTITIONS}",
    "partitioned_keyed":
        f"CREATE TABLE t ({COLUMNS}, UNIQUE (d, k)) PARTITION BY RANGE (d); {PARTITIONS}",
    "audited": f"CREATE TABLE t ({COLUMNS}, UNIQUE (d, k)); {AUDIT}",
    "computed": """
        CREATE TABLE t (gone int, k int, twice numeric GENERATED ALWAYS AS (v * 2) STORED,
                        d date, v numeric, w varchar(3), UNIQUE (d, k));
        ALTER TABLE t DROP gone""",
    "triggered": f"""
        CREATE TABLE t ({COLUMNS}); {AUDIT}
        CREATE TRIGGER meddle BEFORE INSERT OR UPDATE OR DELETE ON t
            FOR EACH ROW EXECUTE FUNCTION public.meddle();
        CREATE TRIGGER ahead BEFORE INSERT OR UPDATE OR DELETE ON t
            EXECUTE FUNCTION public.audit();
        CREATE TRIGGER updated AFTER UPDATE ON t REFERENCING NEW TABLE AS changed
            EXECUTE FUNCTION public.audit_table();
        CREATE TRIGGER deleted AFTER DELETE ON t REFERENCING OLD TABLE AS changed
            EXECUTE FUNCTION public.audit_table()""",
}
KEYED = {"keyed", "deferrable_key", "partitioned_keyed", "audited", "computed"}

SCHEMA = """
    CREATE TABLE src (w text, k bigint, extra int, d date, v numeric);
    CREATE TABLE shops AS SELECT n, n % 2 = 0 AS even FROM generate_series(1, 5) AS n;
    CREATE TABLE log (line text);

    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO log VALUES (concat_ws(' ', TG_LEVEL, TG_OP, OLD, NEW));
        RETURN NULL;
    END $$;
    CREATE FUNCTION audit_table() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO log SELECT concat_ws(' ', TG_OP, count(*), sum(k)) FROM changed;
        RETURN NULL;
    END $$;
    CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF TG_OP = 'DELETE' THEN RETURN CASE WHEN OLD.k <> 3 THEN OLD END; END IF;
        NEW.v := NEW.v + 10;
        RETURN NEW;
    END $$;

    -- A notice outlives the rollback.
    CREATE FUNCTION show_tables() RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        RAISE NOTICE '%', json_build_array(
            ARRAY(SELECT json_build_array(k, d, v::text, w) FROM t), ARRAY(TABLE log));
    END $$;
"""


def create_tables(connection):
    connection.run(SCHEMA)
    for name, definition in TARGETS.items():
        connection.run(f"CREATE SCHEMA {name}; SET search_path = {name}, public; {definition}")


def random_row(rng):
    def maybe(values):
        return None if rng.random() < 0.08 else rng.choice(values)

    return Row(maybe(range(1, 7)), maybe(DAYS), maybe(["1", "1.0", "1.00", "2", "3"]),
               maybe(["a", "b", "abc"]))


def without_duplicates(rows):
    return list({n if None in row[:2] else row[:2]: row for n, row in enumerate(rows)}.values())


def random_rows(rng, target):
    """The target's rows and the source's, many of which are the same."""
    old = [random_row(rng) for _ in range(rng.choice([0, 3, 6, 12]))]
    if target in KEYED or rng.random() < 0.5:
        old = without_duplicates(old)
    if rng.random() < 0.2:
        return old, rng.sample(old, len(old))
    new = [row for row in old if rng.random() < 0.6]
    new += [random_row(rng) for _ in range(rng.choice([0, 2, 5]))]
    if rng.random() < 0.75:
        new = without_duplicates(new)
    elif new:
        new.append(rng.choice(new))
    return old, rng.sample(new, len(new))


def load(connection, target, old, new):
    """Call it within a transaction that will be rolled back."""
    connection.run(f"SET LOCAL search_path = {target}, public")
    connection.run("SET LOCAL session_replication_role = replica")
    for table, rows in ("t", old), ("src", new):
        connection.run(
            f"""INSERT INTO {table} (k, d, v, w) SELECT * FROM json_to_recordset(%s)
                AS (k int, d date, v numeric, w text)""",
            json.dumps([row._asdict() for row in rows]))
    connection.run("SET LOCAL session_replication_role = origin")


def in_order(rows):
    return sorted(rows, key=repr)


def shown_tables(connection):
    rows, log = json.loads(connection.notices[-1].removeprefix("NOTICE: "))
    connection.notices.clear()
    return in_order(Row(*row) for row in rows), sorted(log)


def attempt(connection, sql, skip_unchanged):
    """The counts are those inserted, updated, deleted and unchanged."""
    sqlstate, *counts = connection.row(
        """SELECT sqlstate, rows_inserted, rows_updated, rows_deleted, rows_unchanged
           FROM backfill_dry_run(%s, %s, %s, skip_unchanged => %s,
                                 allow => '{unbounded_delete, grain}')""",
        f"{sql}; SELECT show_tables()", DAY, DAY, skip_unchanged)
    return Outcome(sqlstate) if sqlstate else Outcome(None, *shown_tables(connection), counts)
