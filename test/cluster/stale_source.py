"""The watched tables of a generated case, and the ways to write to them.

Two writers share the source. Each keeps to the rows with its own id, and leaves alone those with a
negative value, which an asset may be cleaning. So nobody waits for a row.
"""

from datetime import timedelta

from serial_tables import Table
from serial_times import Moment

WRITERS = 1, 2
SHOPS = "CREATE TABLE shops AS SELECT generate_series(1, 2) AS id"

WRITES = ["insert", "update", "delete", "COPY", "MERGE", "move", "no time", "partition write"]


class Source(Table):
    """Its partitions go by time or by id. The one named "middle" may have two of its own."""

    def __init__(self, rng, split, clock, is_partitioned):
        super().__init__("src", split, clock)
        self.rng = rng
        self.partitions, self.has_default, self.is_nested = {}, False, False
        self.goes_by_time = is_partitioned and clock.is_sorted and rng.random() < 0.85
        if self.goes_by_time:
            self.has_default, self.is_nested = rng.random() < 0.4, rng.random() < 0.25
            # Those of a daily column must be a day apart, even if the runs are hours.
            middle = split.start(split.runs // 2)
            width = timedelta(**{"days" if clock.is_daily else f"{split.unit}s": 2})
            low, high = (", ".join(self.encoded(middle + n * width)) for n in (-1, 1))
            lowest, highest = (", ".join([word] * len(clock.columns))
                               for word in ("MINVALUE", "MAXVALUE"))
            self.partitions = {"early": f"FROM ({lowest}) TO ({low})",
                               "middle": f"FROM ({low}) TO ({high})",
                               "late": f"FROM ({high}) TO ({highest})"}
        elif is_partitioned:
            self.partitions = {"early": "IN (1)", "middle": "IN (2)", "late": "IN (3)"}

    def definition(self):
        table, *views = super().definition()
        if not self.partitions:
            return [table, *views]
        by = f"RANGE ({', '.join(self.clock.columns)})" if self.goes_by_time else "LIST (id)"
        return [f"{table} PARTITION BY {by}", *map(self.new_partition, self.partitions),
                *["CREATE TABLE rest PARTITION OF src DEFAULT"] * self.has_default, *views]

    def new_partition(self, name):
        sql = f"CREATE TABLE {name} PARTITION OF src FOR VALUES {self.partitions[name]}"
        if name == "middle" and self.is_nested:
            return (f"{sql} PARTITION BY LIST (id);"
                    " CREATE TABLE middle_1 PARTITION OF middle FOR VALUES IN (1);"
                    " CREATE TABLE middle_2 PARTITION OF middle DEFAULT")
        return sql

    def encoded(self, instant):
        return self.clock.encode(Moment(f"'{instant}'::timestamptz", False))

    def some_interval(self):
        """Now and then one outside the range, which a window may reach."""
        return self.rng.randint(-2, self.split.runs + 1)

    def _time_in(self, number):
        start, end = self.split.start(number), self.split.start(number + 1)
        return self.encoded(self.rng.choice(
            [start, start + (end - start) / 3, end - timedelta(seconds=1)]))

    def _value(self):
        return self.rng.choice([1, 1, 1, -1]) * self.rng.randint(1, 999)

    def _new_rows(self, writer, numbers):
        due = self.due.encode(Moment(f"'{self.split.start(self.some_interval())}'::timestamptz",
                                     False))
        return "VALUES " + ", ".join(
            f"({', '.join([*self._time_in(number), str(writer), str(self._value()), *due])})"
            for number in numbers)

    def _own_rows(self, writer, number):
        start, end = (self.encoded(self.split.start(n)) for n in (number, number + 1))
        columns = f"({', '.join(self.clock.of('t'))})"
        time = (f"{columns} = ({', '.join(start)})" if self.clock.is_daily
                else f"{columns} >= {start[0]} AND {columns} < {end[0]}")
        return f"t.id = {writer} AND t.v >= 0 AND {time}"

    def _retimed(self, times):
        return ", ".join(f"{column} = {time}" for column, time in zip(self.clock.columns, times))

    def kinds_of_write(self):
        return [kind for kind in WRITES
                if (kind != "partition write" or self.partitions)
                and (kind != "no time" or self.has_default or not self.goes_by_time)]

    def write(self, kind, writer, number):
        """A statement on the rows of about that interval. For COPY, a query of those to copy."""
        rng, own = self.rng, self._own_rows(writer, number)
        if kind in ("insert", "COPY"):
            others = [self.some_interval() for _ in range(rng.choice([0, 0, 1, 2]))]
            rows = self._new_rows(writer, [number, *others])
            return rows if kind == "COPY" else f"INSERT INTO src {rows}"
        if kind == "update":
            return f"UPDATE src t SET v = {self._value()} WHERE {own}"
        if kind == "delete":
            return f"DELETE FROM src t WHERE {own}"
        if kind == "move":
            times = self._time_in(self.some_interval())
            return f"UPDATE src t SET {self._retimed(times)} WHERE {own}"
        if kind == "no time":
            return f"UPDATE src t SET {self._retimed(['NULL'] * 3)} WHERE {own}"
        if kind == "MERGE":
            moved = self._retimed(self._time_in(self.some_interval()))
            return (f"MERGE INTO src t USING (VALUES (1)) s (n) ON {own}"
                    " WHEN MATCHED AND t.v % 3 = 0 THEN DELETE"
                    f" WHEN MATCHED AND t.v % 3 = 1 THEN UPDATE SET {moved}"
                    " WHEN MATCHED THEN UPDATE SET v = t.v + 1"
                    f" WHEN NOT MATCHED THEN INSERT {self._new_rows(writer, [number])}")
        form = rng.choice(["UPDATE {0} t SET v = v + 7 WHERE {1}", "DELETE FROM {0} t WHERE {1}",
                           "INSERT INTO {0} SELECT * FROM {0} t WHERE {1}"])
        names = [f"middle_{writer}" if name == "middle" and self.is_nested else name
                 for name in self.partitions]
        return "; ".join(form.format(name, own) for name in names)

    def shop_write(self):
        return self.rng.choice([
            "INSERT INTO shops VALUES (3)", "DELETE FROM shops WHERE id = 1",
            "UPDATE shops SET id = 3 WHERE id = 2", "TRUNCATE shops; INSERT INTO shops VALUES (2)"])
