"""The benchmarks still run, and notice wrong rows. Nothing here looks at a speed."""

from dataclasses import replace

import pytest

from bench import main, sales
from bench.rig import QUICK, Rig


@pytest.fixture(scope="module")
def rig():
    with Rig(replace(QUICK, rows_a_day=500), repeat=1) as rig:
        yield rig


def test_a_case_prints_a_row_of_the_table_and_fails_on_wrong_rows(rig, capsys, monkeypatch):
    assert main.run_case(rig, "rollups")
    (row,) = capsys.readouterr().out.splitlines()
    assert row.startswith("| 96 hourly rollups, one at a time |")
    assert row.count("|") == main.HEADER.splitlines()[0].count("|")

    never_deletes = sales.MERGE.partition("WHEN NOT MATCHED BY SOURCE")[0]
    monkeypatch.setattr(sales, "MERGING", sales.Form("", never_deletes, "", sales.DELETE_AND_MERGE))
    assert not main.run_case(rig, "merge")
    assert "WrongResult" in capsys.readouterr().out
