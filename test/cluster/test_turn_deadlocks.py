"""Runs that wait for other intervals finish, though one worker has to do all that they wait for.

BACKFILL_TEST_RUNS is the number of runs in each backfill.
"""

import os
from collections import namedtuple
from datetime import datetime, timedelta, timezone
from itertools import accumulate

import pytest

from pipeline_support import call

RUNS = int(os.environ.get("BACKFILL_TEST_RUNS", 40))
MANY_RUNS = max(RUNS, 2_500)  # well above the 1,024 that may be parked
START = datetime(2020, 1, 1, tzinfo=timezone.utc)
MODULUS = 1000003

pytestmark = [pytest.mark.timeout(120 + MANY_RUNS / 20), pytest.mark.usefixtures("slowest")]

# Each asset writes the table of its name, a row for each hour, and may read that of its upstream.
# "expected" gives those rows' values from the upstream's, both in the backfill's order, which
# goes with time if "way" is 1 and against it if -1.
Asset = namedtuple("Asset", "sql expected")


def window(back, ahead):
    def expected(values, way):
        before, after = (back, ahead)[::way]
        return [sum(values[max(n - before, 0):n + after + 1]) for n in range(len(values))]

    return Asset(f"""
        INSERT INTO {{target}} SELECT :interval_start, sum(v) FROM {{upstream}}
        WHERE at >= :interval_start - interval '{back} hours'
          AND at < :interval_end + interval '{ahead} hours'""", expected)


def chained(values, way):
    return list(accumulate(values, lambda total, v: (total * 31 + v) % MODULUS, initial=0))[1:]


COPY = window(0, 0)
BACK, AHEAD = window(6, 0), window(0, 6)
# It may read any row, but needs only the two ends: a sum would make the test quadratic.
EVERYTHING = Asset("""
    INSERT INTO {target} SELECT :interval_start, (SELECT v FROM {upstream} ORDER BY at LIMIT 1)
                                               + (SELECT v FROM {upstream} ORDER BY at DESC LIMIT 1)
    """, lambda values, way: [values[0] + values[-1]] * len(values))
CHAIN = Asset(f"""
    UPDATE total SET v = (total.v * 31 + u.v) % {MODULUS} FROM {{upstream}} u
    WHERE u.at >= :interval_start AND u.at < :interval_end;
    INSERT INTO {{target}} SELECT :interval_start, v FROM total""", chained)

PIPELINES = {
    "reads back": [COPY, BACK],
    "reads ahead": [COPY, AHEAD],
    "reads everything": [COPY, EVERYTHING],
    "a chain": [CHAIN],
    "a chain between windows": [COPY, AHEAD, CHAIN, BACK],
}


def check_pipeline(db, assets, runs, newest_first, parallelism):
    db.run("CREATE TABLE total AS SELECT 0::bigint AS v")
    for n in range(len(assets) + 1):
        db.run(f"CREATE TABLE t{n} (at timestamptz PRIMARY KEY, v bigint)")
    db.run("INSERT INTO t0 SELECT %s + n * interval '1 hour', n * n + 1"
           " FROM generate_series(0, %s::int - 1) n", START, runs)
    call(db, "define_pipeline", "p", schedule="hourly")
    for n, asset in enumerate(assets, 1):
        target, upstream = f"t{n}", f"t{n - 1}"
        call(db, "define_asset", "p", target, asset.sql.format(target=target, upstream=upstream),
             depends_on=[upstream] if n > 1 else None)

    id = call(db, "create", "p", START, START + timedelta(hours=runs),
              newest_first=newest_first, parallelism=parallelism)
    db.run(f"CALL backfill_wait({id}, timeout => '{100 + runs / 20} s')")

    way = -1 if newest_first else 1
    values = [n * n + 1 for n in range(runs)][::way]
    for n, asset in enumerate(assets, 1):
        values = asset.expected(values, way)
        assert db.column(f"SELECT v FROM t{n} ORDER BY at") == values[::way], f"t{n}"


each_pipeline = pytest.mark.parametrize("assets", PIPELINES.values(), ids=PIPELINES)
each_order = pytest.mark.parametrize("newest_first", [False, True], ids=["oldest", "newest"])


@each_order
@each_pipeline
def test_waits_end_with_a_parallelism_of_one(db, assets, newest_first):
    check_pipeline(db, assets, RUNS, newest_first, parallelism=1)


@each_order
@each_pipeline
def test_waits_end_with_one_worker_in_the_cluster(make_server, assets, newest_first):
    db = make_server(backfill__max_workers=1).create_database()
    check_pipeline(db, assets, RUNS, newest_first, parallelism=4)


def test_one_worker_finishes_thousands_of_runs_that_each_wait_for_all_the_others(make_server):
    db = make_server(backfill__max_workers=1).create_database()
    check_pipeline(db, PIPELINES["reads everything"], MANY_RUNS, newest_first=True, parallelism=4)
