"""What the intervals should be, worked out by brute force on Python's zoneinfo.

It shares no method with the extension: it lists every matching local time and converts each one,
where the extension searches from one tick to the next. An instant is an aware datetime in UTC, and
a local time is a naive one.
"""

from calendar import monthrange
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from itertools import count, pairwise

UTC = timezone.utc
SECOND = timedelta(seconds=1)
MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
LAST_DAY = "last"


def offset_at(zone, at):
    return at.astimezone(zone).utcoffset()


def local_time(zone, at):
    return at.astimezone(zone).replace(tzinfo=None, fold=0)


def clock_change(zone, before, after):
    """An instant at which the offset changes, given whole seconds with different offsets."""
    while after - before > SECOND:
        middle = before + (after - before) // SECOND // 2 * SECOND
        if offset_at(zone, middle) == offset_at(zone, before):
            before = middle
        else:
            after = middle
    return after


def readings(zone, local):
    return sorted({local.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)})


def occurrences(zone, local):
    """The instants at which the clock shows this time: none, one or two."""
    return [at for at in readings(zone, local) if local_time(zone, at) == local]


def instant(zone, local):
    """The first occurrence of a local time, or the jump that skipped it."""
    if found := occurrences(zone, local):
        return found[0]
    return clock_change(zone, *readings(zone, local.replace(microsecond=0)))


def midnight(day):
    return datetime.combine(day, time())


@dataclass
class Schedule:
    seconds: tuple = (0,)
    minutes: tuple = (0,)
    hours: tuple = (0,)
    days: tuple = tuple(range(1, 32))
    months: tuple = tuple(range(1, 13))
    weekdays: tuple = tuple(range(7))
    either_day: bool = False

    def fires_on(self, day):
        by_day = day.day in self.days or (LAST_DAY in self.days and (day + DAY).day == 1)
        by_weekday = any(weekday % 7 == day.isoweekday() % 7 for weekday in self.weekdays)
        matches = by_day or by_weekday if self.either_day else by_day and by_weekday
        return matches and day.month in self.months

    def local_times(self, first, last):
        days = map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1))
        times = map(midnight, filter(self.fires_on, days))
        for values, unit in ((self.hours, HOUR), (self.minutes, MINUTE), (self.seconds, SECOND)):
            times = [start + value * unit for start in times for value in values]
            times = [local for local in times if first - unit < local <= last]
        return times

    def ticks(self, zone, first, last):
        """Every tick from one instant to another."""
        offsets = [offset_at(zone, at + n * DAY) for at in (first, last) for n in (-1, 0, 1)]
        found = set()
        for local in self.local_times(
            first.replace(tzinfo=None) + min(offsets), last.replace(tzinfo=None) + max(offsets)
        ):
            real_time = len(set(self.hours)) == 24
            found.update(occurrences(zone, local) if real_time else [instant(zone, local)])
        return sorted(tick for tick in found if first <= tick <= last)

    def boundaries(self, zone, start, end, align):
        if not align:
            return sorted({start, end, *self.ticks(zone, start, end)})
        first = self.nearest_tick(zone, start, -1)
        return self.ticks(zone, first, self.nearest_tick(zone, end, 1))

    def nearest_tick(self, zone, at, direction):
        for power in count():
            reach = at + direction * MINUTE * 4**power
            if ticks := self.ticks(zone, min(at, reach), max(at, reach)):
                return ticks[0] if direction > 0 else ticks[-1]


@dataclass(frozen=True)
class Step:
    months: int = 0
    days: int = 0
    elapsed: timedelta = timedelta()

    def __str__(self):
        return f"{self.months} months {self.days} days {self.elapsed // timedelta.resolution} us"

    def boundaries(self, zone, start, local_start, end):
        found = {start, end}
        for n in count(1):
            years, month = divmod(local_start.month - 1 + n * self.months, 12)
            year = local_start.year + years
            day = min(local_start.day, monthrange(year, month + 1)[1])
            local = local_start.replace(year, month + 1, day) + n * self.days * DAY
            at = (instant(zone, local) if self.months or self.days else start) + n * self.elapsed
            if at >= end:
                return sorted(found)
            found.add(at)


def grid():
    """Each step on the clock's grid, with the schedule that spells it."""
    hours, sixty = tuple(range(24)), tuple(range(60))
    yield Step(days=1), Schedule()
    for n in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30, 60):
        yield Step(elapsed=n * SECOND), Schedule(sixty[::n], sixty, hours)
        yield Step(elapsed=n * MINUTE), Schedule(minutes=sixty[::n], hours=hours)
    for n in (1, 2, 3, 4, 6, 8, 12):
        yield Step(elapsed=n * HOUR), Schedule(hours=hours[::n])
    for n in (1, 2, 3, 4, 6, 12):
        yield Step(months=n), Schedule(days=(1,), months=tuple(range(1, 13, n)))


GRID = dict(grid())


def read_bound(zone, bound, is_end=False):
    """The instant that a date or a datetime means, and the local time that steps count from."""
    if not isinstance(bound, datetime):
        bound = midnight(bound + DAY if is_end else bound)
    if bound.tzinfo is None:
        return instant(zone, bound), bound
    local = local_time(zone, bound)
    return bound, midnight(local) if instant(zone, midnight(local)) == bound else local


def intervals(zone, ranges, split, align):
    """The (start, end) pairs for pairs of bounds, split by a Step or a Schedule."""
    if align and isinstance(split, Step):
        split = GRID.get(split, split)
    found = set()
    for start_at, end_at in ranges:
        start, local_start = read_bound(zone, start_at)
        end, _ = read_bound(zone, end_at, is_end=True)
        if end <= start:
            continue
        if isinstance(split, Step):
            found.update(pairwise(split.boundaries(zone, start, local_start, end)))
        else:
            found.update(pairwise(split.boundaries(zone, start, end, align)))
    return sorted(found)
