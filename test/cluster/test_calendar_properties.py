"""backfill_intervals against calendar_model, on random zones, splits and ranges.

BACKFILL_TEST_CASES makes the run longer, and BACKFILL_TEST_SEED makes it another.
"""

import os
import random
import re
from calendar import monthrange
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import psycopg
import pytest
from psycopg.types.multirange import Multirange
from psycopg.types.range import Range

import calendar_model as model
from calendar_model import DAY, HOUR, MINUTE, SECOND, UTC, Schedule, Step

pytestmark = pytest.mark.usefixtures("slow")

CASES = int(os.environ.get("BACKFILL_TEST_CASES", 400))
SEED = os.environ.get("BACKFILL_TEST_SEED", "1")

# Days skipped and repeated, changes at or across midnight, by odd amounts, and in winter.
ODD_YEARS = [
    ("Pacific/Apia", 2011), ("Pacific/Kwajalein", 1969), ("Pacific/Kwajalein", 1993),
    ("America/Juneau", 1867), ("America/St_Johns", 1988), ("America/St_Johns", 2006),
    ("America/Santiago", 2022), ("America/Havana", 2024), ("America/Sao_Paulo", 2017),
    ("America/Asuncion", 2023), ("Australia/Lord_Howe", 2024), ("Pacific/Chatham", 2024),
    ("Antarctica/Troll", 2024), ("Africa/Monrovia", 1972), ("Asia/Kathmandu", 1985),
    ("Africa/Casablanca", 2024), ("Europe/Dublin", 2024), ("Europe/Berlin", 1999),
]
MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
WEEKDAYS = "sun mon tue wed thu fri sat".split()

INTERVALS = """
    SELECT n, interval_start, interval_end
    FROM backfill_intervals(%(start_at)s, %(end_at)s, %(step)s, %(schedule)s, %(timezone)s,
                            %(align)s, %(ranges)s)"""


class Zones:
    """The server's own zone files, since it may have another version of them than Python has."""

    def __init__(self, db):
        installation = db.server.installation
        system = re.search(r"--with-system-tzdata=([^' ]+)", installation.config("configure"))
        own = Path(installation.config("sharedir"), "timezone")
        self.directory = Path(system[1]) if system else own
        self.names = sorted(db.column("SELECT name FROM pg_timezone_names WHERE name !~ '^posix'"))

    def load(self, name):
        with open(self.directory / name, "rb") as file:
            return ZoneInfo.from_file(file, name)


def random_place(rng, zones):
    """A zone and an instant, which is a clock change if the chosen year has one."""
    years = rng.choice([(1850, 1969), (1970, 2037), (2000, 2037), (2037, 2900)])
    name, year = rng.choice(zones.names), rng.randint(*years)
    if rng.random() < 0.4:
        name, year = rng.choice(ODD_YEARS)
    zone = zones.load(name)
    samples = [datetime(year, 1, 1, tzinfo=UTC) + n * 16 * DAY for n in range(24)]
    changes = [
        model.clock_change(zone, *pair) for pair in pairwise(samples)
        if model.offset_at(zone, pair[0]) != model.offset_at(zone, pair[1])
    ]
    return zone, rng.choice(changes or samples)


def random_item(rng, low, high, near, names):
    """One member of a cron list, as its text and the values that it matches."""
    def spell(value):
        named = value - low < len(names) and rng.random() < 0.5
        return rng.choice([str.lower, str.upper])(names[value - low]) if named else str(value)

    first = rng.choice([rng.randint(low, high), min(max(near + rng.randint(-1, 1), low), high)])
    last = rng.randint(first, high)
    stride = rng.randint(1, high - low + 1)
    return rng.choice([
        (spell(first), [first]),
        (spell(first), [first]),
        (f"{spell(first)}-{spell(last)}", range(first, last + 1)),
        (f"{spell(first)}-{spell(last)}/{stride}", range(first, last + 1, stride)),
        (f"{spell(first)}/{stride}", range(first, high + 1, stride)),
        (f"*/{stride}", range(low, high + 1, stride)),
    ])


def random_field(rng, star_chance, low, high, near, names=()):
    if rng.random() < star_chance:
        return rng.choice(["*", "*", "*", f"{low}-{high}"]), tuple(range(low, high + 1))
    items = [random_item(rng, low, high, near, names) for _ in range(rng.choice([1, 1, 2, 3]))]
    if high == 31 and rng.random() < 0.3:
        items[0] = rng.choice("$Ll"), [model.LAST_DAY]
    return ",".join(text for text, _ in items), tuple({v for _, values in items for v in values})


def random_schedule(rng, near):
    """A cron line that tends to fire near a local time, and a length of range that suits it."""
    texts, values = zip(
        random_field(rng, 0.05, 0, 59, near.minute),
        random_field(rng, 0.3, 0, 23, near.hour),
        random_field(rng, 0.6, 1, 31, near.day),
        random_field(rng, 0.7, 1, 12, near.month, MONTHS),
        random_field(rng, 0.7, 0, 7, near.isoweekday() % 7, WEEKDAYS),
    )
    schedule = Schedule((0,), *values, either_day="*" not in (texts[2][0], texts[4][0]))
    if not any(schedule.fires_on(datetime(2024, month, day)) for month in schedule.months
               for day in range(1, monthrange(2024, month)[1] + 1)):
        return random_schedule(rng, near)
    ticks_a_day = len(schedule.hours) * len(schedule.minutes)
    return " ".join(texts), schedule, rng.choice([3, 30, 100]) * DAY / ticks_a_day


def random_step(rng):
    step = rng.choice([
        rng.choice(list(model.GRID)),
        Step(days=1),
        Step(elapsed=rng.randint(1, 50) * rng.choice([SECOND / 8, MINUTE, HOUR])),
        Step(days=rng.randint(1, 10)),
        Step(months=rng.randint(1, 14)),
        Step(rng.randint(0, 2), rng.randint(1, 3), rng.randint(0, 100) * 30 * MINUTE),
    ])
    return step, rng.choice([1, 5, 30]) * ((step.months * 30 + step.days) * DAY + step.elapsed)


def random_instant(rng, anchor, reach):
    """On one side of the anchor, and often a round time away, so that bounds meet boundaries."""
    unit = rng.choice([timedelta.resolution, SECOND, 30 * MINUTE, DAY])
    return anchor + int(reach * rng.choice([0, rng.random(), rng.random(), 1]) / unit) * unit


def random_bound(rng, zone, anchor, reach):
    at = random_instant(rng, anchor, reach)
    # A clock that was not changed shows the times that were skipped.
    local = at.replace(tzinfo=None) + model.offset_at(zone, rng.choice([at, anchor - SECOND]))
    return rng.choice([at, local, local.date()] if abs(reach) > 6 * HOUR else [at, local])


def random_case(rng, zones):
    """The arguments of backfill_intervals, and the intervals that the model expects."""
    zone, anchor = random_place(rng, zones)
    arguments = dict.fromkeys(["start_at", "end_at", "step", "schedule", "ranges"])
    arguments |= {"timezone": zone.key, "align": rng.random() < 0.7}
    if rng.random() < 0.5:
        near = model.local_time(zone, anchor - SECOND) + SECOND
        arguments["schedule"], split, reach = random_schedule(rng, near)
    else:
        split, reach = random_step(rng)
        arguments["step"] = str(split)

    edges = sorted({random_instant(rng, anchor, side * reach) for side in (-1, 1) * 3})
    if len(edges) > 1 and rng.random() < 0.2:
        ranges = list(zip(edges[::2], edges[1::2]))
        arguments["ranges"] = Multirange([Range(*pair) for pair in ranges])
    else:
        ranges = [[random_bound(rng, zone, anchor, side * reach) for side in (-1, 1)]]
        arguments["start_at"], arguments["end_at"] = ranges[0]
    return arguments, model.intervals(zone, ranges, split, arguments["align"])


def server_misreads_zone(db, zone, instants):
    """PostgreSQL misreads a few years of a few "slim" zone files, such as Tallinn's in 2000."""
    with db.connection.transaction():
        db.execute("SELECT set_config('TimeZone', %s, true)", zone.key)
        shown = db.column("SELECT unnest(%s)::timestamp", instants)
    return shown != [model.local_time(zone, at) for at in instants]


def assert_whole(rows, ranges, case):
    """No interval is empty or overlaps the next, and gaps are only between ranges."""
    assert all(start < end for _, start, end in rows), case
    assert all(one[2] <= following[1] for one, following in pairwise(rows)), case
    assert sum(one[2] != following[1] for one, following in pairwise(rows)) < ranges, case


def test_intervals_are_those_of_an_independent_calculation(db):
    zones = Zones(db)
    compared = misread = 0
    for number in range(CASES):
        arguments, expected = random_case(random.Random(f"{SEED}/{number}"), zones)
        case = f"case {number} of seed {SEED}: {arguments}"
        if not expected:
            with pytest.raises(psycopg.DataError, match="the range is (empty|reversed)"):
                db.connection.execute(INTERVALS, arguments)
            continue

        rows = db.connection.execute(INTERVALS, arguments, binary=True).fetchall()
        assert_whole(rows, len(arguments["ranges"]) if arguments["ranges"] else 1, case)
        expected_rows = [(n, *interval) for n, interval in enumerate(expected, 1)]
        if rows != expected_rows:
            instants = [at for _, *interval in rows + expected_rows for at in interval]
            if server_misreads_zone(db, zones.load(arguments["timezone"]), instants):
                misread += 1
                continue
        assert rows == expected_rows, case
        compared += len(rows)
    print(f"{CASES} cases, {compared} intervals; {misread} cases in a zone the server misreads")
    assert compared > CASES and misread <= CASES / 100
