"""Generated pipelines that read a watched table. Each asset replaces its whole interval."""

import copy
import random
from zoneinfo import ZoneInfo

from serial_queries import MODULUS, Queries
from serial_tables import Table
from serial_times import DAILY_CLOCKS, INSTANT_CLOCKS, OWN, Speller, Split, Window
from stale_source import Source

KINDS = ["rollup", "rolling window", "running balance", "month to date", "dimension", "hidden CALL",
         "odd window", "coarse values"]
FORMS = ["REPLACE", "DELETE and INSERT", "MERGE"]
# A local time does not tell two hours apart when the clocks go back.
TARGET_CLOCKS = {"hour": [clock for clock in INSTANT_CLOCKS if clock.columns != ["ts"]]}
TARGET_CLOCKS["day"] = TARGET_CLOCKS["hour"] + [
    clock for clock in DAILY_CLOCKS if clock.is_sorted and len(clock.columns) == 1]
# The second pipeline's intervals end at these. No clock is changed in those hours.
WEEKDAYS, HOURS = (1, 3, 6), (3, 5, 8, 16, 18, 21)


class Asset:
    """Each of its versions is its SQL, and plain SQL that does the same to an empty interval."""

    def __init__(self, pipeline, name, versions, **arguments):
        self.pipeline, self.name, self.versions = pipeline, name, versions
        self.arguments = arguments

    @property
    def sql(self):
        return self.versions[0][0]


class Pipeline:
    def __init__(self, name, split, schedule):
        self.name, self.split, self.schedule = name, split, schedule
        self.assets, self.params = [], {"factor": 1}

    def add(self, name, versions, **arguments):
        self.assets.append(Asset(self, name, versions, **arguments))

    def readers(self, text):
        return [asset.name for asset in self.assets
                if any(text in plain for _, plain in asset.versions)]

    def plain_sql(self):
        return [self.split.filled(
                    asset.versions[0][1].replace(":factor", str(self.params["factor"])), number)
                for asset in self.assets for number in range(self.split.runs)]


class Case:
    """The first kind of asset and the source's layout go by the number, so a few cases have all."""

    def __init__(self, seed, number):
        self.seed, self.number = seed, number
        self.rng = rng = random.Random(f"{seed} {number}")
        self.split = split = Split(rng, [(1, "hour" if number % 5 == 4 else "day")])
        self._speller = Speller(rng, split)
        self._queries = Queries(self._speller, set())
        self.source = Source(rng, split, self._speller.clock(), number % 3 != 0)
        self.targets, self.procedures = [], {}
        self.features = {f"by {split.unit}"}

        main = Pipeline(f"main_{number}", split, {"day": "daily", "hour": "hourly"}[split.unit])
        self.pipelines = [main]
        if rng.random() < 0.25:
            self._add_cleaning(main)
        for kind in [KINDS[number % len(KINDS)], *rng.choices(KINDS, k=rng.randint(0, 2))]:
            self._add_asset(main, kind)
        if rng.random() < 0.5:
            self._add_report(main)

    def _add_cleaning(self, pipeline):
        self.features.add("cleaning")
        # Not spelt at random, since "the same hour" may be two intervals.
        time = self.source.clock.decode("t")
        own = (f"{time.sql} = :date" if time.is_date
               else f"{time.sql} >= :interval_start AND {time.sql} < :interval_end")
        action = self.rng.choice(["DELETE FROM src t", "UPDATE src t SET v = -v"])
        sql = f"{action} WHERE t.v < 0 AND {own}"
        pipeline.add("clean", [(sql, sql)], repeatable=True)

    def _new_target(self, unit):
        key = ("time", "id") if self.rng.random() < 0.5 else None
        self.targets.append(Table(f"t{len(self.targets) + 1}", self.split,
                                  self.rng.choice(TARGET_CLOCKS[unit]), key))
        return self.targets[-1]

    def _time(self, target):
        moment = self._speller.first_day() if target.clock.is_daily else self._speller.start()
        return target.clock.encode(moment)[0]

    def _select(self, target, time, rows, total="sum(s.v)"):
        values = [time, "s.id", f"({total})::bigint % {MODULUS}", "min(s.due)"]
        return f"SELECT {target.named(values)} FROM {rows} GROUP BY s.id"

    def _version(self, target, time, rows, total):
        query = self._select(target, time, rows, total)
        name, column = target.name, target.clock.columns[0]
        own, plain = f"t.{column} = {time}", f"INSERT INTO {name} {query}"
        form = self.rng.choice(FORMS)
        self.features.add(form)
        if form == "REPLACE":
            return f"INSERT INTO {name} AS t REPLACE WHERE {own} {query}", plain
        if form == "MERGE":
            return (f"MERGE INTO {name} t USING ({query}) s ON t.{column} = s.{column}"
                    " AND t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
                    f" WHEN NOT MATCHED BY SOURCE AND {own} THEN DELETE"), plain
        return f"DELETE FROM {name} t WHERE {own}; {plain}", plain

    def _window(self, kind):
        if kind == "rolling window":
            return Window("span", self.rng.choice([1, 2, 6]), self.rng.choice([0, 0, 1]))
        if kind == "month to date":
            return Window("to date", bucket="month" if self.split.unit == "day" else "day")
        return self._speller.wide_window() if kind == "odd window" else OWN

    def _open_version(self, kind, source, target):
        is_deceptive = kind == "odd window" and self.rng.random() < 0.5
        item, condition = self._queries.reading(source, "s", self._window(kind), is_deceptive)
        rows = f"{item} WHERE {condition}"
        total = self.rng.choice(["sum(s.v) * :factor", f"sum(s.v) + {self.rng.randrange(1000)}"])
        if kind == "dimension":
            total += " + (SELECT count(*) FROM shops h WHERE h.id <= s.id)"
        elif kind == "coarse values":
            total = "max(s.v) / 700"
        elif kind == "running balance":
            # A day before the end of a day of 25 hours may lie within it.
            before = (f"{self._speller.condition(target.clock, 'b', Window('span', 1, -1))}"
                      f" AND b.{target.clock.columns[0]} < {self._time(target)}")
            rows = (f"(SELECT s.id, s.v, s.due FROM {rows} UNION ALL"
                    f" SELECT b.id, b.v, b.due FROM {target.name} b WHERE {before}) s")
        return self._version(target, self._time(target), rows, total)

    def _hidden_version(self, source, target, back):
        time = source.clock.decode("s").instant
        rows = (f"{source.name} s WHERE {time} >= :interval_start - interval '{back}'"
                f" AND {time} < :interval_end")
        (own,) = target.clock.encode(self._speller.start()._replace(sql=":interval_start"))
        plain = f"INSERT INTO {target.name} {self._select(target, own, rows)}"
        body = f"DELETE FROM {target.name} WHERE {target.clock.columns[0]} = {own}; {plain}"
        self.procedures[target.name] = (
            f"CREATE OR REPLACE PROCEDURE load_{target.name}(interval_start timestamptz,"
            " interval_end timestamptz) LANGUAGE sql"
            f" AS $${body.replace(':interval', 'interval')}$$")
        return f"CALL load_{target.name}(:interval_start, :interval_end)", plain

    def _add_asset(self, pipeline, kind):
        self.features.add(kind)
        # What a CALL writes is taken to be whichever tables its readers limit by time.
        upstreams = [table for table in self.targets
                     if kind != "odd window" or table.name not in self.procedures]
        source = self.rng.choice([self.source, *upstreams * 2])
        target = self._new_target(self.split.unit)
        upstream = "clean" if source is self.source else source.name
        arguments = {"depends_on": [a.name for a in pipeline.assets if a.name == upstream]}
        if kind == "hidden CALL":
            back = f"{self.rng.randint(0, 3)} {self.split.unit}s"
            versions = [self._hidden_version(source, target, back)]
            arguments |= {"reads_back": back, "repeatable": True}
        else:
            versions = [self._open_version(kind, source, target) for _ in range(2)]
        if kind == "running balance":
            # In some spellings of the interval before, its runs cannot be told apart.
            arguments |= {"repeatable": True, "depends_on_past": self.rng.random() < 0.3}
        pipeline.add(target.name, versions, **arguments)

    def _add_report(self, main):
        """A pipeline whose intervals are each several of the other's."""
        starts = [self.split.start(n).astimezone(ZoneInfo(self.split.zone))
                  for n in range(self.split.runs + 1)]
        if self.split.unit == "day":
            schedule = f"0 0 * * {','.join(map(str, WEEKDAYS))}"
            ends = [n for n, start in enumerate(starts) if start.isoweekday() in WEEKDAYS]
        else:
            schedule = f"0 {','.join(map(str, HOURS))} * * *"
            ends = [n for n, start in enumerate(starts) if start.hour in HOURS]
        if len(ends) < 2:
            return
        self.features.add("by URI")
        split = copy.copy(self.split)
        split.runs, split.start = len(ends) - 1, lambda number: self.split.start(ends[number])

        source, target = self.rng.choice(self.targets), self._new_target("hour")
        uri = f"case://{self.number}"
        next(asset for asset in main.assets if asset.name == source.name).arguments["uri"] = uri
        time = source.clock.decode("s").instant

        def version():
            back = f"interval '{self.rng.choice([0, 0, 2])} {split.unit}s'"
            rows = (f"{source.name} s WHERE {time} >= :interval_start - {back}"
                    f" AND {time} < :interval_end")
            (own,) = target.clock.encode(self._speller.start())
            return self._version(target, own, rows, f"sum(s.v) + {self.rng.randrange(1000)}")

        report = Pipeline(f"report_{self.number}", split, schedule)
        report.add(target.name, [version(), version()], depends_on_uri=[uri])
        self.pipelines.append(report)
