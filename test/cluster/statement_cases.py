"""Random rows for the differential tests. A series tries one statement on several days' cases."""

import os
import random
from dataclasses import dataclass
from datetime import date, timedelta

from statement_tables import TRIGGERS, Row
from statement_values import KINDS, LONG, whole

CASES = int(os.environ.get("BACKFILL_TEST_CASES", "200"))
SEED = int(os.environ.get("BACKFILL_TEST_SEED", "1"))

FIRST_DAY = date(2025, 3, 2)
SPILLING = "SET LOCAL work_mem = '64kB'; SET LOCAL hash_mem_multiplier = 1; "
# Otherwise a table without statistics seems too large to scan for a few rows, and MERGE joins it.
CHEAP_SCANS = "".join(f"SET LOCAL {what}_cost = 0.0001; "
                      for what in ("seq_page", "cpu_tuple", "cpu_operator"))
ROWS_TO_SPILL = 1500
ROWS_TO_SPILL_AGAIN = 7000  # each of the eight parts of the first spill is still too large

# Making tables and validating a statement are dear, so a long test does more with each.
SERIES_ON_SAME_TABLES, DAYS = (2, 6) if CASES < 2000 else (9, 9)

# A turn is all the series on one pair of tables. Of every six turns, these two end with a series by
# a worker, and with one that spills.
BY_WORKER, SPILLS = 2, 5


@dataclass(frozen=True)
class Case:
    day: str
    old: list[Row]  # in the target
    source: list[Row]
    default: str  # of the column m
    short: list[Row]  # those of the old rows that were stored before m was added
    setup: str  # SQL that puts the rows there


class Rows:
    """Draws rows for one day, as the source would hold them."""

    def __init__(self, rng, tables, day, many=0):
        self.rng, self.tables = rng, tables
        self.unused_keys = rng.sample(range(1, 30_000), 2 * many)
        self.days = [str(day + timedelta(n)) for n in (-1, 1, *[0] * (30 if many else 5))]
        self.values = {name: kind.values for name, kind in zip(Row._fields, tables.kinds)}
        if many:
            self.values["x"] = [x for x in self.values["x"] for _ in range(1 + 29 * (len(x) < 99))]

    def value(self, name):
        if self.rng.random() < 0.05:
            return None
        value = self.rng.choice(self.values[name])
        if name == "k":
            unused = self.unused_keys
            return value.format(unused.pop() if unused else self.rng.randint(1, 8))
        return value.format(self.rng.choice(self.days)) if name == "d" else value

    def draw(self, count):
        return [Row(*map(self.value, Row._fields)) for _ in range(count)]

    def altered(self, row):
        if row.x in LONG and self.rng.random() < 0.8:
            return row._replace(x=LONG[LONG.index(row.x) ^ 1])  # only its last byte differs
        twins = self.rng.random() < (0.01 if self.unused_keys else 0.4) and self.twins(row)
        name = self.rng.choice("kdvvwwxxm")
        return self.rng.choice(twins) if twins else row._replace(**{name: self.value(name)})

    def twins(self, row):
        """Rows that are spelt differently, but are equal to it in the target."""
        def compared(one):
            return self.tables.key_of(self.tables.stored(one), "kvw")

        values = {**self.values, "k": [k.format(whole(row.k)) for k in self.values["k"] if row.k]}
        others = (row._replace(**{name: value}) for name in "kvw" for value in values[name])
        key = compared(row)
        return [other for other in others if other != row and compared(other) == key]

    def revised(self, rows):
        """Most stay as they are. The others go, or have one column drawn again."""
        share = self.rng.choice([0, 0.05, 0.2, 0.2, 0.6])
        return [self.altered(row) if chance < share else row
                for row in rows if (chance := self.rng.random()) > share / 3
                ] + self.draw(self.rng.choice([0, 0, 1, 3]))


def _few_rows(rng, tables, day):
    rows = Rows(rng, tables, day)
    old = rows.draw(rng.choice([0, 2, 5, 5, 9, 12]))
    if tables.key or rng.random() < 0.6:
        old = tables.without_duplicates(old)
    else:
        old += rng.choices(old, k=min(len(old), 3))
    source = rows.revised(old)
    if rng.random() < 0.8:
        source = tables.without_duplicates(source)
    elif source:
        source.append(rng.choice(source))
    return old, source


def _many_rows(rng, tables, day, count):
    """Only one key is repeated, so that no MERGE has two reasons to fail."""
    rows = Rows(rng, tables, day, many=count)
    old = tables.without_duplicates(rows.draw(count))
    source = tables.without_duplicates(rows.revised(old))
    if count == ROWS_TO_SPILL and rng.random() < 0.5:
        heavy = rng.choice(source)
        copies = rng.choice([[heavy], [heavy._replace(v=rows.value("v")) for _ in range(9)]])
        in_old, in_source = rng.choice([(1, 0), (1, 0), (0, 1), (1, 1), (1, 0.9), (0.9, 1)])
        if not tables.key:
            old += rng.choices(copies, k=int(in_old * ROWS_TO_SPILL))
        source += rng.choices(copies, k=int(in_source * ROWS_TO_SPILL))
    return old, source


def insert(table, rows, columns=Row._fields):
    values = ("(" + ",".join("NULL" if v is None else f"'{v}'" for v in row[:len(columns)]) + ")"
              for row in rows)
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES {', '.join(values)}" if rows else ""


def _lots(rng, rows, new_column, default):
    """Two lots, which may be compressed differently, and the first of which may lack m."""
    lots = [], []
    cut = rng.randint(len(rows) // 3, len(rows))
    for n, row in enumerate(rows):
        lots[n >= cut or bool(new_column and row.m != default)].append(row)
    return lots


def _load(rng, tables, table, lots, new_column, default):
    inherited = table == "t" and tables.shape == "inherited"
    yield f"DELETE FROM {table}"
    if new_column:
        yield f"ALTER TABLE {table} DROP m"
    yield f"SET LOCAL default_toast_compression = {rng.choice(tables.compressions)}"
    yield insert(table, lots[0], Row._fields[:-1] if new_column else Row._fields)
    if new_column:
        yield f"ALTER TABLE {table} ADD m {new_column} DEFAULT {default}"
    yield f"SET LOCAL default_toast_compression = {rng.choice(tables.compressions)}"
    yield insert("child" if inherited else table, lots[1])


def must_skip(turn):
    """Some series are rare, so their tables and statements are chosen to let them skip rows."""
    return turn % 60 in (BY_WORKER, SPILLS)


class Series:
    def __init__(self, rng, number, tables):
        self.rng, self.number, self.tables = rng, number, tables
        # A worker commits, and many rows leave the tables bloated, so nothing comes after either.
        turn, place = divmod(number, SERIES_ON_SAME_TABLES)
        is_last = place == SERIES_ON_SAME_TABLES - 1
        self.by_worker = is_last and turn % 6 == BY_WORKER
        self.spills = is_last and (turn % 6 == SPILLS or turn % 48 == 36 + BY_WORKER)
        self.must_skip = is_last and must_skip(turn)
        self.alters = (self.by_worker and turn % 12 == BY_WORKER) or rng.random() < 0.08
        self.skip_unchanged = self.spills or self.must_skip or rng.random() < 0.9
        self.settings = SPILLING if self.spills or rng.random() < 0.1 else ""
        self.settings += CHEAP_SCANS if self.must_skip or rng.random() < 0.7 else ""
        days = 8 if self.by_worker else 1 if self.spills else DAYS
        self.cases = [self._case(n) for n in range(days)]

    def _case(self, n):
        rng, tables, day = self.rng, self.tables, FIRST_DAY + timedelta(n)
        many = ROWS_TO_SPILL_AGAIN if self.must_skip else ROWS_TO_SPILL
        old, source = (_many_rows(rng, tables, day, many) if self.spills and n % 4 == 0
                       else _few_rows(rng, tables, day))
        return self.case(str(day), [tables.stored(row) for row in old], source)

    def case(self, day, old, source):
        rng, tables = self.rng, self.tables
        default = rng.choice("78") if self.alters else "7"
        in_target = self.alters and rng.choice(KINDS["m"]).target
        in_source = self.alters and rng.random() < 0.5 and "int"
        old_lots = _lots(rng, old, in_target, default)
        # Rows that come in the same order on both sides are paired without hashing.
        ordered = rng.choice([source, rng.sample(source, len(source))])
        source_lots = _lots(rng, ordered, in_source, "7")
        steps = [*_load(rng, tables, "t", old_lots, in_target, default),
                 *_load(rng, tables, "src", source_lots, in_source, "7")]
        if tables.shape in TRIGGERS:
            steps = ["ALTER TABLE t DISABLE TRIGGER USER", *steps,
                     "ALTER TABLE t ENABLE TRIGGER USER", "DELETE FROM log"]
        return Case(day, old, source, default, old_lots[0] if in_target else [],
                    ";\n".join(filter(None, steps)))


def all_series(make_tables, lacking, *connections):
    """Until there have been enough cases, and nothing is lacking. Their tables exist meanwhile."""
    number = cases = 0
    while cases < CASES or lacking():
        assert cases < CASES + 10_000, f"the generator no longer reaches {lacking()}"
        rng = random.Random(f"{SEED} {number}")
        if number % SERIES_ON_SAME_TABLES == 0:
            tables = make_tables(rng, must_skip(number // SERIES_ON_SAME_TABLES))
            for connection in connections:
                connection.run(tables.definition(connection.info.server_version // 10000))
        series = Series(rng, number, tables)
        yield series
        number, cases = number + 1, cases + len(series.cases)
