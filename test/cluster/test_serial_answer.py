"""A parallel backfill leaves the rows that plain SQL leaves, one interval at a time.

BACKFILL_TEST_CASES is the number of generated cases, and BACKFILL_TEST_SEED picks them. A failure
shows a case's SQL; BACKFILL_TEST_ONLY=17,42 tries just those cases again.
"""

import os
from collections import Counter

import pytest

from serial_cases import FAULTS, Case
from serial_trials import SETTINGS, try_cases

CASES = int(os.environ.get("BACKFILL_TEST_CASES", 160))
SEED = int(os.environ.get("BACKFILL_TEST_SEED", 1))
ONLY = [int(number) for number in os.environ.get("BACKFILL_TEST_ONLY", "").split(",") if number]

pytestmark = pytest.mark.usefixtures("slow")


@pytest.mark.timeout(120 + CASES)
def test_whatever_is_accepted_leaves_the_serial_answer(make_server):
    cases = (Case(SEED, number) for number in ONLY or range(CASES))
    outcomes = try_cases(make_server(**SETTINGS), cases)

    verdicts = Counter(outcome.verdict for outcome in outcomes)
    parallel = sum(outcome.was_parallel for outcome in outcomes)
    faults = Counter(outcome.case.fault.kind for outcome in outcomes
                     if outcome.case.fault and outcome.verdict == "right")
    print(f"{dict(verdicts)}; {parallel} in parallel; right after faults: {dict(faults)}")
    if bad := [outcome for outcome in outcomes if outcome.verdict in ("wrong rows", "failed")]:
        numbers = ",".join(str(outcome.case.number) for outcome in bad)
        shortest = sorted((outcome.story for outcome in bad), key=len)[:3]
        pytest.fail("\n\n".join([f"BACKFILL_TEST_SEED={SEED} BACKFILL_TEST_ONLY={numbers}",
                                 *shortest]), pytrace=False)
    if not ONLY:
        # Neither refusing everything nor running everything one at a time may pass.
        assert verdicts["right"] > 0.85 * CASES
        assert parallel > 0.3 * CASES
        assert CASES < 160 or set(faults) == set(FAULTS)


def test_the_same_cases_leave_wrong_rows_when_runs_do_not_take_turns(make_server):
    cases = [case for number in range(50) if not (case := Case(SEED, number)).fault]
    server = make_server(**SETTINGS, deadlock_timeout="100ms")
    outcomes = try_cases(server, cases, allow=["unordered"])

    verdicts = Counter(outcome.verdict for outcome in outcomes)
    print(dict(verdicts))
    assert verdicts["wrong rows"] >= 5
    assert verdicts["right"] >= 5
