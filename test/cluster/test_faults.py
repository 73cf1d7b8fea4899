"""Plain INSERTs under random faults: every interval's rows are there once, or not at all."""

import os
import random
import re
from collections import Counter
from contextlib import suppress

import pytest

from fault_support import OURS

FAULTS = int(os.environ.get("BACKFILL_TEST_FAULTS", "20"))
SEED = int(os.environ.get("BACKFILL_TEST_SEED", "1"))
ROWS = 3

# Most runs are quick, so that faults land in the bookkeeping too.
WORK = f"""
    INSERT INTO loaded SELECT :backfill_id, :interval_start FROM generate_series(1, {ROWS});
    SELECT pg_sleep(CASE WHEN :hour % 4 = 0 THEN 0.03 ELSE 0 END)"""

# One snapshot, in which rows, runs, attempts and counts must all tell the same story.
DISAGREEMENTS = f"""
    SELECT backfill_id, concat_ws(' ', interval_start, status, rows, successes)
    FROM backfill_runs
    FULL JOIN (SELECT backfill_id, interval_start, count(*) AS rows FROM loaded GROUP BY 1, 2) l
        USING (backfill_id, interval_start)
    LEFT JOIN (SELECT run_id, count(*) AS successes FROM backfill_attempts
               WHERE status = 'success' GROUP BY 1) a USING (run_id)
    WHERE (rows, successes) IS DISTINCT FROM (CASE status WHEN 'success' THEN {ROWS} END,
                                              CASE status WHEN 'success' THEN 1 END)
    UNION ALL
    SELECT backfill_id, concat_ws(' ', status, s.runs, r.runs)
    FROM backfill_summary s
    FULL JOIN (SELECT backfill_id, status, count(*) AS runs FROM backfill_runs GROUP BY 1, 2) r
        USING (backfill_id, status)
    WHERE s.runs IS DISTINCT FROM r.runs
    UNION ALL
    SELECT backfill_id, 'finished early' FROM backfill_status
    WHERE finished_at IS NOT NULL AND queued_runs + running_runs > 0"""


class Storm:
    def __init__(self, server, preloaded):
        self.server = server
        self.preloaded = preloaded
        self.random = random.Random(SEED)
        self.db = server.create_database()
        self.db.run("CREATE TABLE loaded (backfill_id bigint, interval_start timestamptz)")
        self.id = None

    def act(self, call):
        self.db.run(f"SELECT backfill_{call}")

    def runs_left(self):
        return self.db.value("SELECT coalesce(sum(queued_runs), 0) FROM backfill_status")

    def await_progress(self):
        """Let a few runs succeed, so that every fault meets workers at work."""
        if self.runs_left() < 100:
            self.id = self.db.value(
                "SELECT backfill_create(%s, '2025-01-01', '2025-01-15', '1 hour', 4)", WORK
            )
        enough = self.db.value("SELECT count(*) FROM loaded") + ROWS * self.random.randint(1, 20)
        self.db.wait_until("SELECT count(*) >= %s FROM loaded", enough)

    def victim(self, kind):
        pids = self.db.column(f"SELECT pid {OURS} AND backend_type ~ %s ORDER BY pid", kind)
        share = self.random.random()
        return pids[int(share * len(pids))] if pids else None

    def terminate_worker(self):
        self.db.run("SELECT pg_terminate_backend(%s)", self.victim("worker"))

    def terminate_scheduler(self):
        self.db.run("SELECT pg_terminate_backend(%s)", self.victim("scheduler"))

    def kill_one_of_ours(self):
        with suppress(ProcessLookupError):
            self.server.crash(self.victim("backfill"))

    def kill_a_backend(self):
        self.server.crash()

    def stop_immediately(self):
        self.server.restart("immediate")
        if not self.preloaded:
            self.act(self.random.choice(["tick()", f"resume({self.id})"]))

    def pause_and_resume(self):
        self.act(f"pause({self.id})")
        self.assert_consistent()
        self.act(f"resume({self.id})")

    def cancel_running_runs(self):
        self.act("cancel(backfill_id, run_id) FROM backfill_runs WHERE status = 'running'")

    def cancel_and_retry(self):
        self.act(f"cancel({self.id})")
        self.act(f"retry({self.id})")

    def assert_consistent(self):
        assert self.db.rows(DISAGREEMENTS) == []

    def blow(self):
        """Each kind of fault in turn, shuffled, so that even a short storm has them all."""
        kinds = [
            self.terminate_worker, self.terminate_worker, self.terminate_scheduler,
            self.kill_one_of_ours, self.kill_a_backend, self.stop_immediately,
            self.pause_and_resume, self.cancel_running_runs, self.cancel_and_retry,
            self.cancel_and_retry,
        ]
        while True:
            yield from self.random.sample(kinds, len(kinds))

    def settle(self):
        self.db.wait_until("SELECT bool_and(finished_at IS NOT NULL) FROM backfill_status")
        self.assert_consistent()


@pytest.mark.timeout(120 + 10 * FAULTS)
def test_every_interval_is_loaded_exactly_once_through_random_faults(make_server):
    preloaded = SEED % 2 == 0
    storm = Storm(make_server(shared_preload_libraries="backfill" if preloaded else ""), preloaded)
    dealt = Counter()
    for _, fault in zip(range(FAULTS), storm.blow()):
        storm.await_progress()
        fault()
        dealt[fault.__name__] += 1
        storm.assert_consistent()

    db = storm.db
    storm.settle()
    failures = db.column("SELECT DISTINCT sqlstate FROM backfill_attempts WHERE status = 'failed'")
    assert failures == ["BF020"]
    db.run("SELECT backfill_retry(backfill_id) FROM backfill_status")
    storm.settle()
    assert db.column("SELECT DISTINCT status FROM backfill_runs") == ["success"]
    runs = db.value("SELECT count(*) FROM backfill_runs")
    assert db.value("SELECT count(*) FROM loaded") == ROWS * runs
    assert db.value("SELECT sum(rows_inserted) FROM backfill_status") == ROWS * runs

    # Nothing crashed but what was killed, and our own code never failed.
    surprise = r".*(?:terminated by signal (?!9:)|PANIC|ERROR|after an error).*"
    assert re.findall(surprise, storm.server.log()) == []
    attempts = db.rows("SELECT status, count(*) FROM backfill_attempts GROUP BY 1 ORDER BY 1")
    print(f"{runs} runs; faults: {dict(dealt)}; attempts: {dict(attempts)}")
