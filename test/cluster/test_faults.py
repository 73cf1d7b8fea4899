"""INSERT, REPLACE and MERGE under random faults: each interval is done once, or not yet at all."""

import time
from collections import Counter

import pytest

from storm_faults import EXPECTED_FAILURES, FAULTS, IntervalStorm, start_storm


@pytest.mark.timeout(1200 + 10 * FAULTS)
def test_every_interval_is_loaded_exactly_once_through_random_faults(slow, make_server, request):
    storm = start_storm(IntervalStorm, make_server, request)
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
    assert storm.surprises() == []
