"""The reports of runs that have a label in place of an interval."""

import re
import unicodedata

from report_scenes import create_split, finish, play_by_value, stop_by_key
from report_support import columns, masked, page_data, report, retries, section

BY_KEY_REPORT = """\
Backfill 1
  Status       failed, 30% done
  Runs         4 so far (1 failed), up to 1 at a time
  Over         public.orders by id, about 100 rows, in batches of 10
  On success   ANALYZE orders
  On failure   SELECT :error
  Created at   TIME (UTC) by postgres
  Finished at  TIME after DURATION
  Waiting on   backfill_retry(1): it has reached max_failures
  Rows         0 inserted, 20 updated, 0 deleted, 0 unchanged

Timeline, a character for each run
  run 1       run 3
  |           |
  #     #     X     .

  # success   X failed   > running   . queued   - cancelled

Summary (keys not yet in a batch count as one run)
  success             2
  failed              1
  queued              1

Failures
  run 3: id 70021 to 70030
    22012 division by zero
    SELECT backfill_retry(1, 3);

Runs 1 to 4 of 4 (page 1 of 1)
  run  status   duration  changed  keys
    1  success DURATION       10  id 70001 to 70010
    2  success DURATION       10  id 70011 to 70020
    3  failed DURATION           id 70021 to 70030
    4  queued                      id after 70030"""


def test_batches_show_their_keys_and_the_sql_shown_finishes_them(db):
    id = stop_by_key(db, on_success="ANALYZE orders", on_failure="SELECT :error")
    text = report(db, id)
    assert masked(text) == BY_KEY_REPORT

    db.run("UPDATE orders SET sound = 1")
    db.run(*retries(text))
    text = report(db, finish(db, id))
    assert db.column("SELECT DISTINCT n FROM orders") == [1]
    assert "  Runs         11 (0 failed)," in text and "100 rows" not in text
    assert section(text, "Summary")[0].split()[:3] == ["success", "11", "100.0%"]
    assert text.endswith(" on_success")


def test_an_empty_table_is_not_said_to_have_rows_while_on_success_runs(db):
    db.run("CREATE TABLE nothing (id int PRIMARY KEY); SELECT pg_advisory_lock(1)")
    id = create_split(db, "DELETE FROM nothing", over="nothing",
                      on_success="SELECT pg_advisory_xact_lock(1)")
    db.wait_until("SELECT status = 'running' FROM backfill_runs WHERE label = 'on_success'")
    assert report(db, id).splitlines()[2:4] == [
        "  Runs         1 (0 failed), up to 4 at a time",
        "  Over         public.nothing by id, in batches of about 200 ms"]


def test_values_are_shown_within_80_columns_and_the_sql_retries_those_that_failed(db):
    slugs = ["acme", "売上" * 60, "x" * 500, "a\tb\r\nc\x1b[2Jd\u202e"]
    id = play_by_value(db, slugs, slugs[1:3])
    lines = db.psql(f"SELECT backfill_report({id})").stdout.split("\n")
    assert max(map(columns, lines)) == 80
    assert not [c for c in "".join(lines) if unicodedata.category(c).startswith("C")]

    text = report(db, id)
    assert "  For each     SELECT slug FROM tenants ORDER BY n\n" in text
    assert section(text, "Failures")[0].startswith("  run 2: slug = 売上")
    table = section(text, "Runs ")
    assert table[0].split() == ["run", "status", "duration", "changed", "values"]
    assert table[1].endswith("  slug = acme") and table[-1].endswith("  slug = a b c?[2Jd?")

    db.run("UPDATE tenants SET sound = 1")
    db.run(*retries(text))
    finish(db, id)
    assert sorted(db.column("TABLE served")) == sorted(slugs)


def test_a_role_that_only_monitors_gets_ids_for_keys_and_values(db):
    db.run("CREATE ROLE watcher LOGIN IN ROLE pg_monitor")
    watcher = db.connect("watcher")
    by_key = stop_by_key(db, on_failure="SELECT :error")
    by_value = play_by_value(db, ["acme", "globex"], ["globex"])
    for id, secret in [(by_key, r"\b700\d\d\b"), (by_value, "acme|globex")]:
        for reader in (db, watcher):
            page = page_data(reader.value("SELECT backfill_report_html(%s)", id))
            for shown in (report(reader, id), str(page)):
                assert bool(re.search(secret, shown)) == (reader is db)
    assert section(report(watcher, by_key), "Failures")[0] == "  run 3"


def test_on_success_follows_the_dates_and_has_none(db):
    id = create_split(db, "SELECT :date", dates="{2025-03-08, 2025-06-01}",
                      on_success="SELECT count(*) / 0 FROM pg_am")
    text = report(db, finish(db, id))
    assert section(text, "Failures")[0] == "  run 3: on_success"
    assert [line.split()[:3] for line in section(text, "Runs ")[1:]] == [
        ["1", "2025-03-08", "2025-03-09"], ["2", "2025-06-01", "2025-06-02"],
        ["3", "on_success", "failed"]]


def test_no_runs_are_explained(db):
    db.run("CREATE TABLE nothing (id int PRIMARY KEY)")
    for work, options, reason in [
        ("DELETE FROM nothing", {"over": "nothing"}, ": the table was empty"),
        ("SELECT :id", {"for_each": "TABLE nothing"}, ": for_each returned no rows"),
        ("SELECT :date", {"allow": "{empty}"}, ""),
    ]:
        header, rest = report(db, finish(db, create_split(db, work, **options))).split("\n\n")
        assert "  Status       success, 100% done\n  Runs         none\n" in header
        assert rest == f"There are no runs{reason}."
