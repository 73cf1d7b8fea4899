"""Whatever is done to the sources while pipelines heal, at rest they equal a recomputation.

BACKFILL_TEST_CASES is the number of generated cases, and BACKFILL_TEST_SEED picks them. A failure
shows a case's SQL; BACKFILL_TEST_ONLY=17,42 tries just those cases again.
"""

import os
from collections import Counter

import pytest

from stale_cases import FORMS, KINDS, Case
from stale_moves import ENDINGS, LEVELS, MOVES, PARTITION_MOVES
from stale_source import WRITES
from stale_trials import HEALINGS, SETTINGS, try_cases

CASES = int(os.environ.get("BACKFILL_TEST_CASES", 12))
SEED = int(os.environ.get("BACKFILL_TEST_SEED", 1))
ONLY = [int(number) for number in os.environ.get("BACKFILL_TEST_ONLY", "").split(",") if number]

FEATURES = {
    *KINDS, *FORMS, "by day", "by hour", "cleaning", "by URI",
    *WRITES, *LEVELS, *ENDINGS, *MOVES, *PARTITION_MOVES, "detach concurrently", *HEALINGS,
    "a run was held", "a worker was terminated", "a run was lost in a crash",
    "prepared through a crash", "passed over",
}

pytestmark = pytest.mark.usefixtures("slow")


@pytest.mark.timeout(120 + 5 * CASES)
def test_once_nothing_is_stale_every_table_equals_a_recomputation(make_server):
    cases = [Case(SEED, number) for number in ONLY or range(CASES)]
    trials = try_cases(make_server(**SETTINGS), cases)

    seen = sum((trial.seen for trial in trials), Counter())
    print(dict(sorted(seen.items())))
    if bad := [trial for trial in trials if trial.failure]:
        numbers = ",".join(str(trial.case.number) for trial in bad)
        causes = [f"{trial.case.number}: {trial.failure.rpartition('Error: ')[2][:300].strip()}"
                  for trial in bad[:20]]
        shortest = sorted((trial.story() for trial in bad), key=len)[:3]
        pytest.fail("\n\n".join([f"BACKFILL_TEST_SEED={SEED} BACKFILL_TEST_ONLY={numbers}",
                                 "\n".join(causes), *shortest]), pytrace=False)
    # What a case gets to do depends on timing too, so a dozen may lack a rare feature.
    if not ONLY:
        assert len(FEATURES - set(seen)) <= (0 if CASES >= 100 else len(FEATURES) / 4)
