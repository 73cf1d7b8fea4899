"""make demo tells its story, saves the page and leaves no server behind."""

import re
import subprocess
from pathlib import Path

import pytest

from tools.installation import TOP

FAULTY = [f"2025-03-{day:02}" for day in range(8, 17)]


def sections(output):
    """The numbered parts of the output, by number."""
    parts = re.split(r"^== (\d)\. ", output, flags=re.M)
    return {int(number): text for number, text in zip(parts[1::2], parts[2::2])}


def table(text, number=0):
    """The rows of one of the tables that psql printed, as dictionaries."""
    header, body = re.findall(r"^(.*)\n[-+]+\n((?:.+\n)+)", text, re.M)[number]
    names, *rows = ([cell.strip() for cell in line.split("|")]
                    for line in [header, *body.splitlines()])
    return [dict(zip(names, row)) for row in rows]


@pytest.mark.timeout(300)
def test_the_demo_mends_nine_days_fills_a_column_heals_and_cleans_up(tmp_path):
    page = tmp_path / "a page.html"
    result = subprocess.run(
        ["make", "demo", f"PAGE={page}"], cwd=TOP, capture_output=True, encoding="utf-8"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    shown = sections(result.stdout)
    before, diff, runs, after = (table(shown[number]) for number in (1, 2, 4, 5))

    assert [day["date"] for day in before if day["wrong_rows"] != "0"] == FAULTY
    assert [(run["date"], run["status"]) for run in runs] == [(day, "success") for day in FAULTY]
    assert all(int(run[rows]) > 0 for run in runs for rows in ("inserted", "updated", "deleted"))
    assert {kind["change"]: int(kind["rows"]) for kind in diff} == {
        change: sum(int(run[rows]) for run in runs)
        for change, rows in (("insert", "inserted"), ("update", "updated"), ("delete", "deleted"))
    }
    assert [(day["date"], day["takings"], day["wrong_rows"]) for day in after] == [
        (day["date"], day["should_be"], "0") for day in before
    ]

    batches = table(shown[6])
    (totals,) = table(shown[6], 1)
    assert len(batches) > 1 and {batch["status"] for batch in batches} == {"success"}
    assert (totals["updated"], totals["unfilled"]) == ("200000", "0")

    assert {row["status"] for row in table(shown[7])} == {"success"}
    assert "faulty till" in shown[8] and str(page) in shown[8]
    html = page.read_text()
    assert html.lower().startswith("<!doctype html>") and html.rstrip().endswith("</html>")
    assert "faulty till" in html

    stale, redone, weeks = (table(shown[9], number) for number in range(3))
    assert [(row["asset"], row["date"]) for row in stale] \
        == [("stage", "2025-03-11"), ("stage", "2025-03-13")]
    assert [(row["kind"], row["date"], row["redone"]) for row in redone] == [
        ("heal", "2025-03-11", "stage, merge, rollup"),
        ("heal", "2025-03-13", "stage, merge, rollup"), ("heal", "2025-03-09", "report")]
    assert [(row["week"], row["shop"], row["late"]) for row in weeks if row["late"]] \
        == [("2025-03-09", "Hull", "400.00"), ("2025-03-09", "York", "300.00")]

    overview = tmp_path / "overview.html"
    assert str(overview) in shown[9] and '"name":"weekly_report"' in overview.read_text()

    directory = re.search(r"^Started a private PostgreSQL 15 in (.*)", result.stdout, re.M)[1]
    assert not Path(directory).exists()
