"""Mending days of a large table with MERGE and REPLACE USING."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta

from bench.measure import (
    Action, MemoryWatch, Side, alternate, backfill, psql_scripts, rows_check,
)
from bench.results import (
    Result, compared, memory_within, speed_at_least, time_at_most, wal_at_most,
)
from bench.rig import Rig, Sizes
from tools.cluster import Database

FIRST_DAY = date(2025, 1, 1)
FIRST_MENDED_DAY = date(2025, 1, 6)
MOST_MENDED_DAYS = 30

MERGE = """
    MERGE INTO sales AS t
    USING (SELECT * FROM source WHERE date = :date) AS s
    ON t.business_key = s.business_key AND t.date = s.date
    WHEN MATCHED THEN UPDATE SET *
    WHEN NOT MATCHED THEN INSERT *
    WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE"""

REPLACE = "INSERT INTO TABLE sales REPLACE USING (date) SELECT * FROM source WHERE date = :date"

# The same work without the extension.
NATIVE_MERGE = MERGE.replace(
    "SET *", "SET shop = s.shop, quantity = s.quantity, amount = s.amount, note = s.note"
).replace("INSERT *", "INSERT VALUES (s.*)")

DELETE_AND_MERGE = """
    DELETE FROM sales AS t WHERE date = :date AND NOT EXISTS (
        SELECT FROM source AS s WHERE s.date = :date AND s.business_key = t.business_key);
""" + NATIVE_MERGE.partition("WHEN NOT MATCHED BY SOURCE")[0]

DELETE_AND_INSERT = """
    DELETE FROM sales WHERE date = :date;
    INSERT INTO sales SELECT * FROM source WHERE date = :date"""


@dataclass(frozen=True)
class Form:
    name: str
    statement: str
    script_name: str
    script: str


MERGING = Form("`MERGE`", MERGE, "a `DELETE` and `MERGE` script", DELETE_AND_MERGE)
REPLACING = Form("`REPLACE USING`", REPLACE, "a `DELETE` and `INSERT` script", DELETE_AND_INSERT)

# What the target holds in place of the source's rows. Of each thousand, eight have a wrong value,
# one is missing and one should not be there. They are evenly spread, so most pages have one.
ONE_PERCENT_CHANGED = """
    SELECT date,
           business_key * CASE WHEN business_key % 1000 = 500 THEN -1 ELSE 1 END AS business_key,
           shop, quantity + (business_key % 100 = 0)::int AS quantity, amount, note
    FROM source WHERE business_key % 1000 <> 0"""
# The same share, but in one stretch of each day, as when a till was faulty for a while.
ONE_PERCENT_TOGETHER = """
    SELECT date, business_key, shop, quantity + (business_key <= {last})::int, amount, note
    FROM source WHERE true"""
ALL_CHANGED = "SELECT date, business_key, shop, quantity + 1, amount, note FROM source WHERE true"


def generated(first: date, days: int, rows_a_day: int) -> str:
    return f"""
        SELECT date '{first}' + day AS date, key AS business_key, key % 50 AS shop,
               1 + (key + day) % 7 AS quantity,
               ((key::bigint * 37 + day) % 10000 / 100.0)::numeric(10, 2) AS amount,
               'receipt ' || key AS note
        FROM generate_series(0, {days - 1}) day,
             LATERAL (SELECT generate_series(1, {rows_a_day} + 0 * day)) keys (key)"""


def create_table(db: Database, name: str, query: str) -> None:
    # A vacuum would otherwise fall into the time of whichever side came next.
    db.run(f"CREATE TABLE {name} WITH (autovacuum_enabled = false) AS {query}")
    db.run(f"ALTER TABLE {name} ADD PRIMARY KEY (date, business_key)")


def year_of_sales(db: Database, sizes: Sizes) -> None:
    create_table(db, "sales", generated(FIRST_DAY, sizes.days, sizes.rows_a_day))
    last = FIRST_MENDED_DAY + timedelta(MOST_MENDED_DAYS)
    create_table(db, "source", f"SELECT * FROM sales WHERE date <= '{last}' ORDER BY 1, 2")


def no_sales(db: Database, sizes: Sizes) -> None:
    create_table(db, "source", generated(FIRST_MENDED_DAY, MOST_MENDED_DAYS, sizes.rows_a_day))
    create_table(db, "sales", "SELECT * FROM source LIMIT 0")


class Mending:
    """Some days of the target, which hold the given rows, or none, before each measurement."""

    def __init__(self, db: Database, days: int, damaged: str | None) -> None:
        self.db = db
        self.days = [FIRST_MENDED_DAY + timedelta(n) for n in range(days)]
        self.damaged = damaged
        self.within = f"date BETWEEN '{self.days[0]}' AND '{self.days[-1]}'"
        beside = f"date IN ('{self.days[0] - timedelta(1)}', '{self.days[-1] + timedelta(1)}')"
        self.verify = rows_check(
            db, f"SELECT * FROM sales WHERE {self.within} OR {beside}",
            f"SELECT * FROM source WHERE {self.within}"
            f" UNION ALL SELECT * FROM sales WHERE {beside}",
        )

    def reset(self) -> None:
        if self.damaged is None:
            self.db.run("TRUNCATE sales")
            return
        self.db.run(f"DELETE FROM sales WHERE {self.within}")
        self.db.run("VACUUM (INDEX_CLEANUP ON) sales")
        self.db.run(f"INSERT INTO sales {self.damaged} AND {self.within}")
        self.db.run("VACUUM sales")

    def side(self, run: Action) -> Side:
        return Side(self.db, run, self.verify, self.reset)

    def by_backfill(self, statement: str) -> Side:
        return self.side(backfill(self.db, statement, self.days[0], self.days[-1], parallelism=1))

    def by_script(self, sql: str) -> Side:
        days = (sql.replace(":date", f"'{day}'") for day in self.days)
        return self.side(psql_scripts(self.db, "".join(f"BEGIN; {d}; COMMIT;\n" for d in days)))

    def both(self, form: Form, repeat: int | None) -> tuple[Side, Side]:
        sides = self.by_backfill(form.statement), self.by_script(form.script)
        alternate(repeat, *sides)
        return sides


def describe(form: Form, days: int, sizes: Sizes) -> str:
    return f"{form.name}, {days} days of {sizes.days} × {sizes.rows_a_day:,} rows"


def native(rig: Rig) -> Iterator[Result]:
    server = rig.server_of_at_least(17)
    mending = Mending(rig.database(year_of_sales, server), 9, ONE_PERCENT_CHANGED)
    ours, theirs = mending.by_backfill(MERGE), mending.by_script(NATIVE_MERGE)
    alternate(rig.repeat, ours, theirs)
    yield compared(
        f"{describe(MERGING, 9, rig.sizes)}, 1% changed, on PostgreSQL {server.version}", ours,
        "its own `NOT MATCHED BY SOURCE`", theirs, speed_at_least(100, ours, theirs),
    )


def _one_percent(rig: Rig, form: Form, speed: float) -> Iterator[Result]:
    together = ONE_PERCENT_TOGETHER.format(last=rig.sizes.rows_a_day // 100)
    for damaged, where in (ONE_PERCENT_CHANGED, "on every page"), (together, "together"):
        mending = Mending(rig.database(year_of_sales), MOST_MENDED_DAYS, damaged)
        ours, theirs = mending.both(form, rig.repeat)
        yield compared(
            f"{describe(form, MOST_MENDED_DAYS, rig.sizes)}, 1% changed, {where}", ours,
            form.script_name, theirs, speed_at_least(speed, ours, theirs),
            wal_at_most(0.25, ours, theirs),
        )


def merge(rig: Rig) -> Iterator[Result]:
    return _one_percent(rig, MERGING, 1.5)


def replace_using(rig: Rig) -> Iterator[Result]:
    return _one_percent(rig, REPLACING, 1)


def _nothing_to_skip(rig: Rig, mending: Mending, what: str) -> Iterator[Result]:
    for form in MERGING, REPLACING:
        ours, theirs = mending.both(form, rig.repeat)
        yield compared(
            f"{form.name}, {len(mending.days)} days, {what}", ours, form.script_name, theirs,
            time_at_most(1.25, ours, theirs),
        )


def empty_target(rig: Rig) -> Iterator[Result]:
    mending = Mending(rig.database(no_sales), MOST_MENDED_DAYS, None)
    return _nothing_to_skip(rig, mending, "into an empty target")


def all_changed(rig: Rig) -> Iterator[Result]:
    mending = Mending(rig.database(year_of_sales), 9, ALL_CHANGED)
    return _nothing_to_skip(rig, mending, "every row changed")


def _one_day(db: Database, rows: int, watch: MemoryWatch) -> Side:
    # Only the larger interval would load the compiler, whose memory has nothing to do with rows.
    db.run(f"ALTER DATABASE {db.quoted_name} SET jit = off")
    create_table(db, "source", generated(FIRST_DAY, 1, rows))
    verify = rows_check(db, "TABLE sales", "TABLE source")

    def reset() -> None:
        db.run("DROP TABLE IF EXISTS sales")
        create_table(db, "sales", ONE_PERCENT_CHANGED)
        db.run("VACUUM ANALYZE sales, source")

    return Side(db, watch.during(backfill(db, MERGE, FIRST_DAY, FIRST_DAY)), verify, reset)


def large_interval(rig: Rig) -> Iterator[Result]:
    rows = rig.sizes.large_interval
    watches = MemoryWatch(rig.server), MemoryWatch(rig.server)
    with rig.scratch_database() as db, rig.scratch_database() as small_db:
        large, small = _one_day(db, rows, watches[0]), _one_day(small_db, rows // 10, watches[1])
        alternate(rig.repeat, small, large)
        work_mem = db.value("SELECT pg_size_bytes(current_setting('work_mem'))")
    yield compared(
        f"`MERGE`, one interval of {rows:,} rows, 1% changed, JIT off", large,
        f"{rows // 10:,} rows", small,
        time_at_most(12, large, small),
        memory_within(2 * work_mem, watches[0].peak, watches[1].peak),
    )
