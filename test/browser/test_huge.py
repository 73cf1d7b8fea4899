"""The HTML report of backfills that do not fit in it."""

import re

from report_scenes import create, create_split, play

LIMIT = 2_000_000


def test_many_runs_are_bucketed_and_every_failure_is_kept(db, save, show):
    faults = {"2025-03-01 00:03": "oh", "2025-03-01 00:04": "oh", "2025-03-07 23:59": "the last"}
    file = save(db, play(db, "2025-03-01", "2025-03-07", faults, step="1 minute"))
    assert file.stat().st_size < LIMIT
    page = show(file)

    listed = int(re.sub(r"\D", "", page.text("#filter-all")))
    assert 917 <= listed <= 920
    assert (f"all 10,080 runs, in buckets of 11. The table lists {listed}, among them the slowest "
            f"of each bucket and every run that failed, and leaves out {10080 - listed:,}."
            ) in page.text(".notice")

    assert len(db.rows(page.text(".notice code"))) == 10080
    assert {"Mar 1", "Mar 2", "Mar 7"} < set(page.texts("#timeline .axis text"))

    first, last = page.all("#timeline :is(.cell, .marker).failed")
    assert page.hover(first).startswith("2025-03-01 00:00 → 2025-03-01 00:11 9 success 2 failed")
    page.click(last)
    assert page.open_run == 10080
    assert page.text(".attempts .error") == "P0001 the last"
    page.click("#filter-failed")
    assert page.run_ids == [4, 5, 10080]

    absent = db.value("SELECT min(run_id) FROM backfill_runs WHERE run_id BETWEEN 12 AND 22"
                      " AND duration < (SELECT max(duration) FROM backfill_runs"
                      "                 WHERE run_id BETWEEN 12 AND 22)")
    page.visit(f"#run-{absent}")
    assert page.shows("#run-notice") and page.texts(".run.open") == []
    assert page.text("#run-notice").startswith(f"Run {absent} is not listed.")
    assert [row[1] for row in db.rows(page.text("#run-notice code"))] == [absent]
    page.find(f"2025-03-01 00:{absent - 1}")
    assert page.text("#run-notice").startswith("No listed run covers")
    assert [row[1] for row in db.rows(page.text("#run-notice code"))] == [absent]

    page.click("#timeline")
    assert page.open_run in db.column(
        "SELECT run_id FROM (SELECT *, max(duration) OVER (PARTITION BY (run_id - 1) / 11)"
        " FROM backfill_runs WHERE status = 'success') r WHERE duration = max")


def test_more_failures_than_fit_are_counted(db, save, show):
    id = create(db, "2025-03-01", "2025-03-10", "SELECT :interval_start", step="1 minute",
                paused=True)
    db.run("SELECT backfill_mark(%s, 'failed')", id)
    file = save(db, id)
    assert file.stat().st_size < LIMIT
    page = show(file)
    assert "10,000 of the 14,400 that failed, and leaves out 4,400" in page.text("#notices")
    assert page.texts("#failures .named li")[-2:] == [
        "14,391 more", "run 14400 at 2025-03-10 23:59"]


def test_long_errors_give_way_before_the_page_outgrows_its_limit(db, save, show):
    faults = {f"2025-03-01 {n // 60}:{n % 60}": f"{n} " + "<🧾" * 1500 for n in range(400)}
    file = save(db, play(db, "2025-03-01", "2025-03-01", faults, step="1 minute"))
    assert 0.9 * LIMIT < file.stat().st_size < LIMIT
    page = show(file, "#run-1")
    assert page.text(".attempts .error").startswith("P0001 0 <🧾<🧾")
    assert page.text("#filter-failed") == "failed400"
    assert re.search(r"attempts of 3\d\d runs are left out. The messages of \d+ runs are left out",
                     page.text(".notice"))

    page = show(file, "#run-400")
    look_up = page.texts(".detail > .sql code")
    assert len(look_up) == 2 and all(len(db.rows(sql)) == 1 for sql in look_up)


def test_many_long_values_are_bucketed_and_the_failures_keep_their_labels(db, save, show):
    query = "SELECT n, repeat('<🧾', 60) AS word FROM generate_series(1, 10080) n"
    id = create_split(db, "SELECT :n", for_each=query, paused=True)
    db.run("SELECT backfill_mark(%s, 'failed', run) FROM unnest('{5, 10080}'::int[]) run", id)
    file = save(db, id)
    assert 0.5 * LIMIT < file.stat().st_size < LIMIT
    page = show(file)

    first, last = page.all("#timeline :is(.cell, .marker).failed")
    assert page.hover(first).startswith("Runs 1 to 11, starting with n = 1, word = <🧾")
    page.click(last)
    assert page.open_run == 10080
    assert page.text(".run.open .label").startswith("n = 10080, word = <🧾")


def test_long_labels_give_way_to_ids(db, save, show):
    query = "SELECT n, repeat('<🧾', 60) AS word FROM generate_series(1, 3000) n"
    id = create_split(db, "SELECT :n", for_each=query, paused=True)
    db.run("SELECT backfill_mark(%s, 'failed', 3000)", id)
    file = save(db, id)
    assert file.stat().st_size < LIMIT
    page = show(file, "#run-3000")
    unnamed, failed = page.texts(".run .label")[-2:]
    assert unnamed == "run 2999" and failed.startswith("n = 3000, word = <🧾")
    assert re.search(r"The labels of [\d,]+ runs are left out", page.text(".notice.skipped"))
    assert len(db.rows(page.text(".notice.skipped code"))) == 3000
