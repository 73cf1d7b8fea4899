"""INSERT, REPLACE and MERGE under random faults: each interval is done once, or not yet at all."""

import os
import random
import re
import time
import warnings
from collections import Counter

import pytest

from maintenance_support import CannotMount, SmallDisk
from storm_faults import Storm

# By default, every kind of fault twice.
FAULTS = int(os.environ.get("BACKFILL_TEST_FAULTS", "0"))
SEED = int(os.environ.get("BACKFILL_TEST_SEED", "1"))

# A lost worker, a deadlock with DDL, and a full disk.
EXPECTED_FAILURES = {"BF020", "40P01", "53100"}
EXPECTED_ERRORS = "deadlock detected|No space left on device"


@pytest.fixture
def disk():
    try:
        small = SmallDisk()
    except CannotMount as reason:
        warnings.warn(f"a fault is left out: {reason}")
        yield None
    else:
        yield small
        small.remove()


@pytest.mark.timeout(1200 + 10 * FAULTS)
def test_every_interval_is_loaded_exactly_once_through_random_faults(disk, make_server):
    preloaded = SEED % 2 == 0
    server = make_server(
        shared_preload_libraries="backfill" if preloaded else "", max_worker_processes=16,
        deadlock_timeout="100ms", jit=False,
    )
    db = disk.create_database(server) if disk else server.create_database()
    storm = Storm(db, random.Random(SEED), preloaded, disk)
    dealt, seconds = Counter(), Counter()
    for _, fault in zip(range(FAULTS or 2 * len(storm.kinds)), storm.faults()):
        start = time.monotonic()
        storm.await_progress()
        print(f"{fault.__name__} at {storm.load.target}")
        fault()
        storm.assert_consistent()
        dealt[fault.__name__] += 1
        seconds[fault.__name__] += time.monotonic() - start

    for load in storm.loads:
        load.finish()
    attempts = Counter(attempt for load in storm.loads for attempt in load.attempts)
    print(*(f"{count:5} {name}, {seconds[name]:.1f} s" for name, count in dealt.items()), sep="\n")
    print(f"{sum(load.runs for load in storm.loads)} runs; attempts: {dict(attempts)}")
    failures = {sqlstate for status, sqlstate in attempts if status == "failed"}
    assert {"BF020"} <= failures <= EXPECTED_FAILURES

    # Nothing crashed but what was killed, and our own code failed only where it had to.
    surprises = re.findall(
        r"^.*(?:terminated by signal (?!9:)|PANIC|ERROR|after an error).*", server.log(), re.M
    )
    assert [line for line in surprises if not re.search(EXPECTED_ERRORS, line)] == []
