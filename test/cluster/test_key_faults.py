"""n = n + 1 under random faults and inserts: no old row is missed, and none is done twice."""

import time
from collections import Counter
from random import Random

import pytest

from storm_faults import EXPECTED_FAILURES, FAULTS, SEED, start_storm
from storm_key_faults import KeyStorm
from storm_keys import KEYS, inserts_into

TIMEOUT = "57014"

# By default one storm has all the keys. A number of faults gives each key a storm of its own.
STORMS = {key: [key] for key in KEYS} if FAULTS else {"all": list(KEYS)}


@pytest.mark.timeout(1200 + 10 * FAULTS)
@pytest.mark.parametrize("keys", STORMS.values(), ids=STORMS)
def test_every_row_is_updated_exactly_once_through_random_faults(keys, slow, make_server, request):
    storm = start_storm(KeyStorm, make_server, request, keys, max(3000, 300 * FAULTS))
    dealt, seconds = Counter(), Counter()
    faults = storm.faults(times=1)
    with inserts_into(storm.loads, storm.db, Random(SEED)):
        while sum(sum(load.faults) for load in storm.loads) < (FAULTS or len(storm.kinds)):
            start = time.monotonic()
            storm.await_progress()
            fault = next(faults)
            storm.load.faults[-1] += 1
            fault()
            storm.assert_consistent()
            dealt[fault.__name__] += 1
            seconds[fault.__name__] += time.monotonic() - start
        storm.finish()

    print(*(f"{count:5} {name}, {seconds[name]:.1f} s" for name, count in dealt.items()), sep="\n")
    for load in storm.loads:
        print(f"{load.table}: faults {load.faults}, {dict(load.totals)}, {dict(load.attempts)}")
    attempts = sum((load.attempts for load in storm.loads), Counter())
    failures = {sqlstate for status, sqlstate in attempts if status == "failed"}
    assert {"BF020", TIMEOUT} <= failures <= EXPECTED_FAILURES | {TIMEOUT}
    assert attempts["cancelled", "55P03"] > 0
    totals = sum((load.totals for load in storm.loads), Counter())
    assert totals["new rows at 1"] > 0 and totals["halvings"] > 0
    assert storm.surprises() == []
