"""Mending days of a large table with MERGE and REPLACE USING."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

from bench.measure import Action, Side, alternate, backfill, psql_scripts, rows_check, twinned
from bench.results import Result, compared, speed_at_least, time_at_most, wal_at_most, with_release
from bench.rig import Rig, Sizes
from tools.cluster import Database

Tables = Callable[[Database, Sizes], None]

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

# The least that a comparison must do: fetch every column of the day's rows, within the server.
READ_BOTH = ";".join(
    "SELECT sum(num_nonnulls(date, business_key, shop, quantity, amount, note))"
    f" FROM {table} WHERE date = :date" for table in ("source", "sales")
)


@dataclass(frozen=True)
class Form:
    name: str
    statement: str
    script_name: str
    script: str


MERGING = Form("`MERGE`", MERGE, "a `DELETE` and `MERGE` script", DELETE_AND_MERGE)
NATIVE = Form("`MERGE`", MERGE, "its own `NOT MATCHED BY SOURCE`", NATIVE_MERGE)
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
NONE_CHANGED = "SELECT * FROM source WHERE true"

SPREAD, TOGETHER = "on every page", "together"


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


def year_without_a_key(db: Database, sizes: Sizes) -> None:
    year_of_sales(db, sizes)
    db.run("ALTER TABLE sales DROP CONSTRAINT sales_pkey")
    db.run("CREATE INDEX ON sales (date, business_key)")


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

    def by_backfill(self, statement: str, **options: object) -> Side:
        first, last = self.days[0], self.days[-1]
        return self.side(backfill(self.db, statement, first, last, parallelism=1, **options))

    def by_script(self, sql: str) -> Side:
        days = (sql.replace(":date", f"'{day}'") for day in self.days)
        return self.side(psql_scripts(self.db, "".join(f"BEGIN; {d}; COMMIT;\n" for d in days)))


def both(mendings: list[Mending], form: Form, repeat: int | None) -> tuple[Side, Side]:
    """By a backfill on each of Rig.servers, and by the script on the first."""
    ours = twinned(mending.by_backfill(form.statement) for mending in mendings)
    theirs = mendings[0].by_script(form.script)
    alternate(repeat, ours, theirs)
    return ours, theirs


def describe(form: Form, days: int, sizes: Sizes) -> str:
    return f"{form.name}, {days} days of {sizes.days} × {sizes.rows_a_day:,} rows"


def native(rig: Rig) -> Iterator[Result]:
    servers = rig.servers(at_least=17)
    mendings = [Mending(rig.database(year_of_sales, s), 9, ONE_PERCENT_CHANGED) for s in servers]
    ours, theirs = both(mendings, NATIVE, rig.repeat)
    yield from with_release(
        f"{describe(NATIVE, 9, rig.sizes)}, 1% changed, on PostgreSQL {servers[0].version}", ours,
        NATIVE.script_name, theirs, speed_at_least(150, ours, theirs),
    )


def _one_percent(rig: Rig, form: Form, tables: Tables, *damages: str) -> Iterator[Result]:
    together = ONE_PERCENT_TOGETHER.format(last=rig.sizes.rows_a_day // 100)
    for where in damages:
        damaged = together if where == TOGETHER else ONE_PERCENT_CHANGED
        mendings = [Mending(rig.database(tables, s), MOST_MENDED_DAYS, damaged)
                    for s in rig.servers()]
        ours, theirs = both(mendings, form, rig.repeat)
        yield from with_release(
            f"{describe(form, MOST_MENDED_DAYS, rig.sizes)}, 1% changed, {where}", ours,
            form.script_name, theirs, speed_at_least(6, ours, theirs),
            wal_at_most(0.25, ours, theirs),
        )


def merge(rig: Rig) -> Iterator[Result]:
    return _one_percent(rig, MERGING, year_of_sales, SPREAD, TOGETHER)


def replace_using(rig: Rig) -> Iterator[Result]:
    return _one_percent(rig, REPLACING, year_of_sales, SPREAD, TOGETHER)


def keyless(rig: Rig) -> Iterator[Result]:
    form = replace(REPLACING, name=f"{REPLACING.name} without a key")
    return _one_percent(rig, form, year_without_a_key, SPREAD)


def _both_forms(
    rig: Rig, mendings: list[Mending], what: str, limit: float, **baseline: str
) -> Iterator[Result]:
    for form in MERGING, REPLACING:
        form = replace(form, **baseline)
        ours, theirs = both(mendings, form, rig.repeat)
        yield from with_release(
            f"{form.name}, {len(mendings[0].days)} days, {what}", ours, form.script_name, theirs,
            time_at_most(limit, ours, theirs),
        )


def unchanged(rig: Rig) -> Iterator[Result]:
    mendings = [Mending(rig.database(year_of_sales, s), MOST_MENDED_DAYS, NONE_CHANGED)
                for s in rig.servers()]
    return _both_forms(
        rig, mendings, "nothing changed", 2, script_name="reading both sides", script=READ_BOTH)


def empty_target(rig: Rig) -> Iterator[Result]:
    mendings = [Mending(rig.database(no_sales, s), MOST_MENDED_DAYS, None) for s in rig.servers()]
    return _both_forms(rig, mendings, "into an empty target", 1.1)


def all_changed(rig: Rig) -> Iterator[Result]:
    mendings = [Mending(rig.database(year_of_sales, s), 9, ALL_CHANGED) for s in rig.servers()]
    return _both_forms(rig, mendings, "every row changed", 1.1)


def keeping_undo(rig: Rig) -> Iterator[Result]:
    for days, damaged, what, limit in (
        (MOST_MENDED_DAYS, ONE_PERCENT_CHANGED, "1% changed", 1.15),
        (9, ALL_CHANGED, "every row changed", 2),
    ):
        mending = Mending(rig.database(year_of_sales), days, damaged)
        for form in MERGING, REPLACING:
            keeping = mending.by_backfill(form.statement, keep_undo="1 day")
            plain = mending.by_backfill(form.statement)
            alternate(rig.repeat, keeping, plain)
            yield compared(
                f"{form.name} with `keep_undo`, {days} days, {what}", keeping, "without it", plain,
                time_at_most(limit, keeping, plain),
            )
