"""The benchmarks still run, and notice wrong rows. Nothing here looks at a speed."""

from dataclasses import replace
from itertools import cycle

import pytest

from bench import main, sales, waiting
from bench.measure import Side, alternate, backfill, twinned, wait_until_idle
from bench.results import against_release
from bench.rig import QUICK, RELEASE, Rig

pytestmark = pytest.mark.usefixtures("slowest")


@pytest.fixture(scope="module")
def rig():
    with Rig(replace(QUICK, rows_a_day=500), repeat=1) as rig:
        yield rig


# The first run on a machine builds the last release.
@pytest.mark.timeout(600)
def test_a_case_prints_rows_of_the_table_and_fails_on_wrong_rows(rig, capsys, monkeypatch):
    assert main.run_case(rig, "rollups")
    rows = capsys.readouterr().out.splitlines()
    assert [row.split(" | ")[2] for row in rows] == ["a PL/pgSQL loop with `COMMIT`", RELEASE]
    for row in rows:
        assert row.startswith("| 96 hourly rollups, one at a time |")
        assert row.count("|") == main.HEADER.splitlines()[0].count("|")

    never_deletes = sales.MERGE.partition("WHEN NOT MATCHED BY SOURCE")[0]
    monkeypatch.setattr(sales, "MERGING", sales.Form("", never_deletes, "", sales.DELETE_AND_MERGE))
    assert not main.run_case(rig, "merge")
    assert "WrongResult" in capsys.readouterr().out


@pytest.mark.parametrize("case", ["heal", "tick", "health"])
def test_the_cases_of_pipelines_pass_their_own_checks(rig, case):
    assert main.run_case(rig, case)


@pytest.mark.parametrize("times, turns, met", [
    ([1.0], 5, True), ([1.2], 5, False), ([1.3, 1.0, 1.0, 1.0], 11, True),
])
def test_a_close_comparison_with_the_release_gets_more_turns(monkeypatch, times, turns, met):
    monkeypatch.setattr(Side, "measure", lambda side: side.times.append(side.run()))
    ours = twinned([Side(None, cycle(times).__next__, None), Side(None, lambda: 1.0, None)])
    alternate(None, ours)
    (verdict,) = against_release("work", ours).verdicts
    assert (len(ours.times), len(ours.twin.times), verdict.met) == (turns, turns, met)


def test_the_processor_time_of_a_worker_still_counts_once_it_has_exited(rig):
    # Until the kernel has charged it a third of a second, however long that takes.
    spin = """DO $$ BEGIN
        WHILE split_part(pg_read_file('/proc/self/stat'), ' ', 14)::int
              + split_part(pg_read_file('/proc/self/stat'), ' ', 15)::int < 33 LOOP END LOOP;
        END $$"""
    with rig.scratch_database() as db:
        before = waiting.cpu_seconds(db)
        backfill(db, spin, "2020-01-01", "2020-01-01")()
        wait_until_idle(db)
        db.wait_until(lambda: waiting.cpu_seconds(db) - before >= 0.3, timeout=10)
