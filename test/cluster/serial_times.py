"""Time in generated SQL: a split, its markers' values, and the ways to hold and to select time."""

import re
from collections import namedtuple
from datetime import date, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

# Every range has one of these inside it. In Havana midnight comes twice, in Santiago not at all.
EVENTS = [
    ("UTC", "2025-03-01"), ("UTC", "2025-01-01"), ("UTC", "2024-03-01"), ("UTC", "2025-03-12"),
    ("Pacific/Kiritimati", "2025-01-01"), ("Pacific/Pago_Pago", "2025-03-01"),
    ("Asia/Kolkata", "2025-06-01"), ("America/New_York", "2024-03-10"),
    ("America/New_York", "2024-11-03"), ("Europe/Berlin", "2024-03-31"),
    ("Europe/Berlin", "2024-10-27"), ("America/Havana", "2024-11-03"),
    ("America/Santiago", "2024-09-08"),
]
STEPS = [(1, "day")] * 6 + [(1, "hour")] * 3 + [(2, "day"), (3, "day"), (7, "day")]

MARKER = re.compile(r"(?<![:\w]):([a-z_]+)|'\{\{ (\w+) \}\}'")


class Split:
    """Intervals are numbered from 0 in the order of time."""

    def __init__(self, rng, steps=STEPS):
        self.zone, event = rng.choice(EVENTS)
        self.length, self.unit = rng.choice(steps)
        self.step = f"{self.length} {self.unit}"
        self.runs = rng.randint(5, 12)
        self.newest_first = rng.random() < 0.35
        self._event = date.fromisoformat(event)
        self._runs_before_event = rng.randint(1, self.runs - 3)

    def _midnight(self, day):
        return datetime.combine(day, time(), ZoneInfo(self.zone)).astimezone(timezone.utc)

    def _day(self, number):
        return self._event + timedelta(days=(number - self._runs_before_event) * self.length)

    def start(self, number):
        if self.unit == "day":
            return self._midnight(self._day(number))
        return self._midnight(self._event) + timedelta(hours=number - self._runs_before_event)

    def bounds(self):
        if self.unit == "day":
            return str(self._day(0)), str(self._day(self.runs) - timedelta(days=1))
        return str(self.start(0)), str(self.start(self.runs))

    def order(self):
        return sorted(range(self.runs), reverse=self.newest_first)

    def filled(self, sql, number):
        """The SQL with constants, of the markers' types, in place of its markers."""
        start, end = self.start(number), self.start(number + 1)
        first = start.astimezone(ZoneInfo(self.zone))
        last = (end - timedelta(microseconds=1)).astimezone(ZoneInfo(self.zone))
        values = {
            "interval_start": f"('{start}'::timestamptz)",
            "interval_end": f"('{end}'::timestamptz)",
            "date": f"('{first:%F}'::date)",
            "year": first.year, "month": first.month, "day": first.day, "hour": first.hour,
            "iso_weekday": first.isoweekday(),
            "timestamp_ms": int(start.timestamp()) * 1000,
            "iso_date": f"'{first:%F}'",
            "start_date": f"'{first:%F}'", "end_date": f"'{last:%F}'",
            "start_date_nodash": f"'{first:%Y%m%d}'", "end_date_nodash": f"'{last:%Y%m%d}'",
            "start_timestamp": f"'{first.isoformat()}'", "end_timestamp": f"'{last.isoformat()}'",
        }
        return MARKER.sub(lambda match: str(values[match[1] or match[2]]), sql)


class Moment(namedtuple("Moment", "sql is_date")):
    """An expression of type date or timestamptz."""

    @property
    def date(self):
        return self.sql if self.is_date else f"{self.sql}::date"

    @property
    def instant(self):
        return f"{self.sql}::timestamptz" if self.is_date else self.sql

    def plus(self, count, unit):
        """The count is a number or SQL."""
        if count == 0:
            return self
        sign, count = ("-", -count) if isinstance(count, int) and count < 0 else ("+", count)
        if self.is_date and unit == "day":
            return Moment(f"({self.sql} {sign} {count})", True)
        span = (f"interval '{count} {unit}'" if isinstance(count, int)
                else f"{count} * interval '1 {unit}'")
        return Moment(f"({self.instant} {sign} {span})", False)

    def truncated(self, unit):
        sql = f"date_trunc('{unit}', {self.sql})"
        return Moment(f"{sql}::date", True) if self.is_date else Moment(sql, False)

    def date_in(self, zone):
        return Moment(f"({self.instant} AT TIME ZONE '{zone}')::date", True)


class Clock(namedtuple("Clock", "columns type is_daily encodings decoding markers is_sorted",
                       defaults=[None, True])):
    """How a table holds time. "markers" are the text markers that compare with it uncast."""

    def of(self, alias):
        return [f"{alias}.{column}" for column in self.columns]

    def encode(self, moment):
        if len(self.columns) == 3 and moment.sql == ":date":
            return [":year", ":month", ":day"]
        return [form.format(moment.date if self.is_daily else moment.instant)
                for form in self.encodings]

    def decode(self, alias):
        return Moment(self.decoding.format(*self.of(alias)), self.is_daily)


DATES = ":start_date", ":end_date"
DIGITS = ":start_date_nodash", ":end_date_nodash"

DATE = Clock(["day"], "date", True, ["{}"], "{}", DATES)
INSTANT = Clock(["at"], "timestamptz", False, ["{}"], "{}", (":start_timestamp", ":end_timestamp"))
DAILY_CLOCKS = [
    DATE, DATE, DATE, DATE,
    Clock(["day_key"], "int", True, ["to_char({}, 'YYYYMMDD')::int"],
          "to_date({}::text, 'YYYYMMDD')", DIGITS),
    Clock(["ds"], "text", True, ["to_char({}, 'YYYY-MM-DD')"], "{}::date", DATES),
    Clock(["dt"], "varchar(8)", True, ["to_char({}, 'YYYYMMDD')"], "to_date({}, 'YYYYMMDD')",
          DIGITS),
    Clock(["dmy"], "varchar(10)", True, ["to_char({}, 'DD/MM/YYYY')"],
          "to_date({}, 'DD/MM/YYYY')", is_sorted=False),
    Clock(["y", "m", "d"], "int", True,
          [f"extract({field} FROM {{}})::int" for field in ("year", "month", "day")],
          "make_date({}, {}, {})"),
]
INSTANT_CLOCKS = [
    INSTANT, INSTANT, INSTANT,
    Clock(["ts"], "timestamp", False, ["{}::timestamp"], "{}::timestamptz"),
    Clock(["utc"], "timestamp", False, ["({} AT TIME ZONE 'UTC')"], "({} AT TIME ZONE 'UTC')"),
    Clock(["secs"], "bigint", False, ["extract(epoch FROM {})::bigint"], "to_timestamp({})"),
    Clock(["ms"], "bigint", False, ["(extract(epoch FROM {}) * 1000)::bigint"],
          "to_timestamp({} / 1000)"),
]

# A run's interval, widened by so many days or hours, or to the bucket that it lies in.
Window = namedtuple("Window", "kind back ahead bucket", defaults=[0, 0, None])
OWN, EVERYTHING = Window("span"), Window("everything")


def row(values):
    return values[0] if len(values) == 1 else f"({', '.join(values)})"


class Speller:
    """Writes a window as a condition, each time in another way."""

    def __init__(self, rng, split):
        self.rng, self.split = rng, split

    def clock(self):
        daily = self.rng.random() < (0.6 if self.split.unit == "day" else 0.1)
        return self.rng.choice(DAILY_CLOCKS if daily else INSTANT_CLOCKS)

    def bucket(self):
        return self.rng.choice(["week", "month"] if self.split.unit == "day" else ["day"])

    def wide_window(self):
        near, far = self.rng.randint(1, 3), self.rng.randint(2, 3) * self.split.length
        return self.rng.choice([
            Window("span", back=near), Window("span", back=near), Window("span", back=6),
            Window("span", ahead=near), Window("span", back=near, ahead=1),
            Window("span", back=self.split.length, ahead=-self.split.length),
            Window("span", back=-far, ahead=far), Window("pair", back=far),
            Window("bucket", bucket=self.bucket()), Window("to date", bucket=self.bucket()),
            Window("so far"), Window("cycle"),
        ])

    def start(self):
        return Moment(self.rng.choice([":interval_start"] * 6 + [
            ":start_timestamp::timestamptz", "to_timestamp(:timestamp_ms / 1000)"]), False)

    def first_day(self):
        return Moment(self.rng.choice([":date"] * 8 + [
            ":start_date::date", "CAST(:iso_date AS date)", "(DATE '{{ start_date }}')",
            ":interval_start::date", "make_date(:year, :month, :day)",
            f"(:interval_start AT TIME ZONE '{self.split.zone}')::date"]), True)

    def last_day(self):
        return self.rng.choice([
            Moment(":end_date::date", True), Moment("(:interval_end::date - 1)", True),
            self.first_day().plus(self.split.length - 1, "day")])

    def condition(self, clock, alias, window):
        if window == EVERYTHING:
            return "true"
        if window.kind == "pair":
            earlier = Window("span", window.back, -window.back)
            either = [self.condition(clock, alias, part) for part in (OWN, earlier)]
            return f"({' OR '.join(either)})"
        if window.kind == "cycle":
            return self._cycle(clock.decode(alias))
        if window.kind == "bucket" and self.rng.random() < 0.5:
            return (f"date_trunc('{window.bucket}', {clock.decode(alias).sql})"
                    f" = date_trunc('{window.bucket}', {self.first_day().sql})")
        if window == OWN and self.rng.random() < 0.35:
            if short := self._with_bare_markers(clock, alias):
                return short
        if clock.is_daily or self.split.unit == "day" and self.rng.random() < 0.3:
            return self._by_days(clock, alias, window)
        return self._by_instants(clock, alias, window)

    def _cycle(self, moment):
        """Runs meet that are not neighbours."""
        if self.split.unit == "hour":
            return f"extract(hour FROM {moment.instant})::int % 3 = :hour % 3"
        return self.rng.choice([f"extract(isodow FROM {moment.sql}) = :iso_weekday",
                                f"extract(day FROM {moment.sql})::int % 3 = :day % 3"])

    def _with_bare_markers(self, clock, alias):
        column = clock.of(alias)[0]
        if self.split.step == "1 day" and len(clock.columns) == 3:
            return f"{alias}.y = :year AND {alias}.m = :month AND {alias}.d = :day"
        if self.split.step == "1 day" and clock.is_daily and clock.markers:
            return f"{column} = {clock.markers[0]}"
        if self.split.step == "1 hour" and not clock.is_daily and self.rng.random() < 0.3:
            instant = clock.decode(alias).sql
            return self.rng.choice([
                f"date_trunc('hour', {instant}) = :interval_start",
                f"{instant}::date = :date AND extract(hour FROM {instant}) = :hour"])
        if clock.columns == ["ms"]:
            return (f"{column} >= :timestamp_ms"
                    f" AND {column} < extract(epoch FROM :interval_end) * 1000")
        return clock.markers and f"{column} BETWEEN {clock.markers[0]} AND {clock.markers[1]}"

    def _ends(self, window, low, high, is_inclusive):
        if window.kind == "so far":
            return None, high
        if window.kind == "to date":
            return low.truncated(window.bucket), high
        if window.kind == "bucket":
            low = low.truncated(window.bucket)
            high = Moment(f"({low.sql} + interval '1 {window.bucket}')", False)
            return low, Moment(f"({high.date} - 1)", True) if is_inclusive else high
        return low.plus(-window.back, self.split.unit), high.plus(window.ahead, self.split.unit)

    def _sides(self, clock, alias, by_days):
        """What to compare, and how to write a bound for it: the bare column, or its meaning."""
        if clock.is_daily == by_days and clock.is_sorted and self.rng.random() < 0.8:
            return row(clock.of(alias)), lambda moment: row(clock.encode(moment))
        moment = clock.decode(alias)
        if not by_days:
            return moment.sql, lambda moment: moment.instant
        if not clock.is_daily:
            moment = self.rng.choice(
                [moment, moment.truncated("day"), moment.date_in(self.split.zone)])
        return moment.date, lambda moment: moment.date

    def _by_days(self, clock, alias, window):
        if self.split.unit == "day":
            first, last = self._ends(window, self.first_day(), self.last_day(), True)
        else:
            end = Moment(":end_timestamp::timestamptz", False)
            first, last = self._ends(window, self.start(), end, True)
        left, bound = self._sides(clock, alias, True)
        if first is None:
            return f"{left} <= {bound(last)}"
        if self.split.step == "1 day" and window.kind == "span":
            days = [bound(first.plus(n, "day")) for n in range(window.back + window.ahead + 1)]
            if len(days) == 1 and self.rng.random() < 0.8:
                return self.rng.choice([f"{left} = {days[0]}"] * 3 + [f"{days[0]} = {left}"])
            if len(days) <= 3 and self.rng.random() < 0.3:
                return f"{left} IN ({', '.join(days)})"
        return self.rng.choice([
            f"{left} BETWEEN {bound(first)} AND {bound(last)}",
            f"{left} >= {bound(first)} AND {left} <= {bound(last)}",
            f"{left} >= {bound(first)} AND {left} < {bound(Moment(f'({last.date} + 1)', True))}"])

    def _by_instants(self, clock, alias, window):
        low, high = self._ends(window, self.start(), Moment(":interval_end", False), False)
        left, bound = self._sides(clock, alias, False)
        if low is None:
            return f"{left} < {bound(high)}"
        if clock.columns == ["ts"] and self.rng.random() < 0.5:
            return f"{alias}.ts >= {low.sql} AND {alias}.ts < {high.sql}"
        return self.rng.choice([f"{left} >= {bound(low)} AND {left} < {bound(high)}"] * 6 + [
            f"{bound(low)} <= {left} AND {bound(high)} > {left}",
            f"NOT ({left} < {bound(low)} OR {left} >= {bound(high)})",
            f"{clock.decode(alias).sql} <@ tstzrange({low.sql}, {high.sql})"])
