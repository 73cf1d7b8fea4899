"""Random REPLACE statements give what deleting from and adding to a Python list gives."""

from collections import Counter
from decimal import Decimal
from functools import partial

from statement_cases import all_series
from statement_tables import SHAPES, Abilities, Row, Tables
from statement_trials import Counts, Outcome, Trials

# Each in SQL and in Python, for a row of either side.
PREDICATES = {
    "d = :date": lambda row, day: row.d == day,
    "d::date = :date": lambda row, day: row.d is not None and row.d.startswith(day),
    "d >= :iso_date": lambda row, day: row.d is not None and row.d >= day,
    "d = :date OR d IS NULL": lambda row, day: row.d in (day, None),
    "d = :date AND k IN (SELECT n FROM shops WHERE even)":
        lambda row, day: row.d == day and Decimal(row.k or 0) in (2, 4),
    "true": lambda row, day: True,
}
KEYS = ["d", "d", "dk", "kd", "k", "dv", "wdk", "w", "dx", "md"]
NEVER_SKIPPED = {"audited", "identity", "inherited"}


class Replace:
    def __init__(self, series):
        rng, tables = series.rng, series.tables
        self.tables = tables
        predicates = ["d = :date"] if series.must_skip else list(PREDICATES)
        self.narrowing = rng.choice(predicates)
        self.predicate = self.narrowing if rng.random() < 0.6 else rng.choice(predicates)
        # Among many rows, keys that go beyond the table's own would always violate that.
        usable = [keys for keys in KEYS if ("x" not in keys or tables.kinds.x.equal)
                  and not (series.spills and tables.key and set(keys) - set("dk"))]
        self.keys = rng.choice(usable) if rng.random() < 0.6 else ""
        self.table = "t" if rng.random() < 0.1 else "src"

        names = rng.choice(["({})", "BY NAME", "", ""])
        self.columns = rng.sample(Row._fields, 6) if names else list(tables.order)
        if rng.random() < 0.25:
            left_out = rng.choice("wxm") if names else "m"
            if left_out not in self.keys:
                self.columns.remove(left_out)
        listed = ", ".join(self.columns)
        query = f"SELECT {listed} FROM {self.table} WHERE {self.narrowing}"
        query = rng.choice([query, query, f"({query})", f"WITH q AS ({query}) TABLE q"])
        form = f"USING ({', '.join(self.keys)})" if self.keys else f"WHERE {self.predicate}"
        self.nulls_match, self.also = self.keys, "true"
        if self.keys and set(self.keys) <= set("dkv") and rng.random() < 0.55:
            form, query = self._on(rng, series), f"({query}) {rng.choice(['s', 'AS s'])}"
        self.sql = f"INSERT INTO t {names.format(listed)} REPLACE {form} {query}"

    def _on(self, rng, series):
        """ON sees the source's own values, so those that the target rounds are cast."""
        self.nulls_match = [key for key in self.keys if not series.spills and rng.random() < 0.3]
        conditions = []
        for key in self.keys:
            kind = getattr(self.tables.kinds, key)
            cast = f"::{kind.target}" if kind.rounds or key == "v" else ""
            sides = rng.sample([f"t.{key}", f"s.{key}{cast}"], 2)
            conditions.append(
                (" IS NOT DISTINCT FROM " if key in self.nulls_match else " = ").join(sides))
        if rng.random() < 0.3:
            self.also = "d = :date"
            conditions.append("t.d = :date")
        return f"ON {' AND '.join(conditions)}"

    def inserted(self, case):
        rows = case.old if self.table == "t" else map(self.tables.stored, case.source)
        given = case.old if self.table == "t" else case.source
        defaults = {name: case.default if name == "m" else None
                    for name in Row._fields if name not in self.columns}
        return [row._replace(**defaults) for row, as_given in zip(rows, given)
                if PREDICATES[self.narrowing](as_given, case.day)]

    def deleted(self, case, new):
        if not self.keys:
            return [row for row in case.old if PREDICATES[self.predicate](row, case.day)]
        keys = {self.tables.key_of(row, self.keys) for row in new
                if all(getattr(row, key) or key in self.nulls_match for key in self.keys)}
        return [row for row in case.old if self.tables.key_of(row, self.keys) in keys
                and PREDICATES[self.also](row, case.day)]

    def expected(self, case, skip_unchanged):
        """The outcome, and the rows that are skipped."""
        tables, new = self.tables, self.inserted(case)
        if not self.keys and not all(PREDICATES[self.predicate](row, case.day) for row in new):
            return Outcome("23514"), None
        gone = Counter(self.deleted(case, new))
        others = Counter(case.old) - gone
        rows = [*others.elements(), *new]
        if tables.key and len(tables.without_duplicates(rows)) < len(rows):
            return Outcome("23505"), None
        skips = skip_unchanged and tables.shape not in NEVER_SKIPPED
        same = gone & Counter(new) if skips else Counter()
        counts = Counts(len(new) - same.total(), 0, gone.total() - same.total(), same.total())
        logged = counts.inserted + counts.deleted if tables.shape == "audited" else 0
        return Outcome(None, Counter(rows), others + same, logged, counts), same


def test_replace_does_what_a_list_does(db, tmp_path):
    abilities = Abilities.of(db)
    trials = Trials(db, abilities, tmp_path,
                    ["23505", "23514", "duplicates in the source", "ON", "ON with a cast"])
    shapes = [shape for shape in SHAPES if shape != "meddled"]
    make_tables = partial(Tables, abilities, shapes, SHAPES["plain"])

    for series in all_series(make_tables, trials.lacking, trials.connection):
        replace = Replace(series)
        for case, ours in zip(series.cases, trials.outcomes(series, replace.sql)):
            with trials.explaining(series, case, replace.sql):
                if not ours.sqlstate:
                    ours = ours._replace(log=ours.log.total())
                expected, skipped = replace.expected(case, series.skip_unchanged)
                assert ours._asdict() == expected._asdict()
            trials.note(series, case, ours, skipped)
            if skipped and "REPLACE ON" in replace.sql:
                trials.seen["ON with a cast" if "a cast" in series.tables.features else "ON"] += 1
            trials.seen["duplicates in the source"] += bool(skipped) and any(
                count > skipped[row] > 0 for row, count in Counter(replace.inserted(case)).items())

    trials.assert_variety()
