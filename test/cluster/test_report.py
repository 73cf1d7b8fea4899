"""The text report, and what both reports owe their caller. test/browser looks at the page."""

import re
import unicodedata

import psycopg
import pytest
from report_scenes import create, finish, play, set_faults
from report_support import columns, masked, page_data, report, retries, section

pytestmark = pytest.mark.usefixtures("slow")

NINE_DAYS = ("2025-03-08", "2025-03-16")
FAULTS = {"2025-03-10": "till is offline", "2025-03-13": "no prices", "2025-03-14": "no prices"}

NINE_DAYS_REPORT = """\
Backfill 1: mend the till
  Status       failed, 100% done
  Runs         9 (3 failed), split by 1 day, up to 4 at a time
  Ranges       2025-03-08 to 2025-03-16 (UTC)
  Created at   TIME by postgres
  Finished at  TIME after DURATION
  Rows         71 inserted, 0 updated, 0 deleted, 0 unchanged

Timeline, a character for each run
  2025-03-08  2025-03-10  2025-03-12  2025-03-14  2025-03-16
  |           |           |           |           |
  #     #     X     #     #     X     X     #     #

  # success   X failed   > running   . queued   - cancelled

Summary
  success             6   66.7%  ###########################
  failed              3   33.3%  XXXXXXXXXXXXX

Failures
  run 6 at 2025-03-13
  run 7 at 2025-03-14
    P0001 no prices
    To retry these 2 runs:
    SELECT sum(backfill_retry(1, run_id))
    FROM backfill_runs r WHERE backfill_id = 1 AND status = 'failed'
    AND run_id IN (6, 7);

  run 3 at 2025-03-10
    P0001 till is offline
    SELECT backfill_retry(1, 3);

Runs 1 to 9 of 9 (page 1 of 1)
  run  start       end         status   duration  rows changed
    1  2025-03-08  2025-03-09  success DURATION             8
    2  2025-03-09  2025-03-10  success DURATION             9
    3  2025-03-10  2025-03-11  failed DURATION
    4  2025-03-11  2025-03-12  success DURATION            11
    5  2025-03-12  2025-03-13  success DURATION            12
    6  2025-03-13  2025-03-14  failed DURATION
    7  2025-03-14  2025-03-15  failed DURATION
    8  2025-03-15  2025-03-16  success DURATION            15
    9  2025-03-16  2025-03-17  success DURATION            16"""


def test_a_failed_backfill_shows_every_section_whatever_the_settings(db):
    id = play(db, *NINE_DAYS, FAULTS, name="mend the till")
    text = report(db, id)
    assert masked(text) == NINE_DAYS_REPORT

    db.run("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'SQL, DMY'; SET IntervalStyle = iso_8601")
    assert report(db, id) == text


def test_the_sql_under_an_error_retries_those_runs_and_no_others(db):
    id = play(db, *NINE_DAYS, FAULTS)
    set_faults(db, {})
    for sql, still_failed in zip(retries(report(db, id)), ([3], []), strict=True):
        db.run(sql)
        finish(db, id)
        assert db.column("SELECT run_id FROM backfill_runs WHERE status = 'failed'") == still_failed


def test_only_the_most_frequent_errors_are_listed(db):
    faults = {f"2025-03-{day:02}": f"error {min(day, 15)}" for day in range(8, 17)}
    text = report(db, play(db, *NINE_DAYS, faults))
    assert re.findall(r"P0001 error (\d+)", text) == ["15", "8", "9", "10", "11"]
    assert "  run 7 at 2025-03-14\n    other errors\n    To retry these 3 runs:\n" in text
    assert db.value(retries(text)[-1]) == 3


def test_a_year_is_bucketed_without_losing_a_failure_and_comes_thirty_runs_a_page(db):
    id = play(db, "2023-01-01", "2023-12-31", {"2023-01-13": "oh", "2023-12-31": "oh"})
    assert "a character for every 5 runs" in report(db, id)
    dates, _, cells = section(report(db, id), "Timeline")[:3]
    assert dates.split()[:2] == ["2023-01-01", "2023-03-02"]
    assert cells == "  ##X" + "#" * 69 + "X"

    pages = [section(report(db, id, page), "Runs ")[1:] for page in range(1, 14)]
    assert [len(page) for page in pages] == [30] * 12 + [5]
    assert [int(line.split()[0]) for page in pages for line in page] == list(range(1, 366))
    assert report(db, id, 2**31 - 1).endswith("no runs on page 2147483647; the last is 13.")


def test_an_unfinished_backfill_shows_time_left_and_what_it_waits_on(db):
    db.run("SELECT pg_advisory_lock(10)")
    id = create(db, *NINE_DAYS, "SELECT pg_advisory_xact_lock(:day)", parallelism=1)
    db.wait_until("SELECT status = 'running' FROM backfill_runs WHERE run_id = 3")
    db.run("SELECT backfill_cancel(%s, 9)", id)
    text = report(db, id)
    assert section(text, "Timeline")[2].split() == list("##>.....-")
    assert re.search(r"^  Time left +\S.*, until about \d{4}", text, re.M)
    assert re.search(r"^  Progress at +\d{4}.*, .* ago$", text, re.M)
    assert "Failures" not in text and text.count("%") == 1

    db.run("SELECT backfill_pause(%s)", id)
    assert "  Waiting on   backfill_resume(1)\n" in report(db, id)


def test_warnings_are_shown(db):
    id = create(db, *NINE_DAYS, "SELECT 1", paused=True)
    (warning,) = db.value("SELECT warnings FROM backfill_status")
    assert " ".join(f"Warning {warning}".split()) in " ".join(report(db, id).split())


def test_a_repeated_hour_is_told_apart_in_a_zone_that_is_also_an_abbreviation(db):
    id = create(db, "2024-10-27 01:00", "2024-10-27 04:00", "SELECT :interval_start",
                step="1 hour", timezone="CET", paused=True)
    starts = [" ".join(line.split()[2:4]) for line in section(report(db, id), "Runs ")[1:]]
    assert starts == ["01:00 (UTC+2)", "02:00 (UTC+2)", "02:00 (UTC+1)", "03:00 (UTC+1)"]
    db.run("SELECT backfill_mark(%s, 'failed', 3)", id)
    assert section(report(db, id), "Failures")[0] == "  run 3 at 2024-10-27 02:00 (UTC+1)"


def test_psql_prints_no_more_than_80_columns_of_any_text(db):
    awkward = ["売上を直す" * 60, "x" * 500, "e\u0301" * 300, "a\tb\r\nc\x1b[2Jd\x07\x9b\u202e " * 40]
    faults = {f"2025-03-08 00:0{i}:00.000001": text for i, text in enumerate(awkward)}
    id = play(db, "2025-03-08 00:00:00.000001", "2025-03-08 02:00", faults, step="1 minute",
              align=False, name=" ".join(text[:40] for text in awkward))
    lines = db.psql(f"SELECT backfill_report({id})").stdout.split("\n")
    assert max(map(columns, lines)) == 80
    assert not [c for c in "".join(lines) if unicodedata.category(c).startswith("C")]
    for start in ("売上を直す売上", "x" * 60, "e\u0301" * 60, "a b c?[2Jd??? a b"):
        assert any(f"P0001 {start}" in line for line in lines)


@pytest.mark.parametrize("encoding, client", [("LATIN1", "LATIN1"), ("SQL_ASCII", "UTF8")])
def test_other_encodings_give_the_same_text_and_an_ascii_page(server, encoding, client):
    db = server.database(encoding.lower())
    server.execute(f"CREATE DATABASE {db.name} ENCODING {encoding} LOCALE 'C' TEMPLATE template0")
    try:
        connection = db.connect(client_encoding=client)
        connection.run("CREATE EXTENSION backfill")
        id = create(connection, *NINE_DAYS, "SELECT :date", name="ü" * 150, paused=True)
        assert report(connection, id).startswith("Backfill 1: " + "ü" * 66 + "\n")
        page = connection.value("SELECT backfill_report_html(%s)", id)
        assert page.isascii()
        assert page_data(page)["backfill"]["name"].startswith("ü" * 100)
    finally:
        db.drop()


def test_bad_arguments_are_refused(db):
    id = create(db, *NINE_DAYS, "SELECT :date", paused=True)
    for call, sqlstate, message in [
        ("backfill_report(7)", "42704", "backfill 7 does not exist"),
        ("backfill_report_html(7)", "42704", "backfill 7 does not exist"),
        ("backfill_report(NULL)", "22004", "backfill_id must not be null"),
        ("backfill_report_html(NULL)", "22004", "backfill_id must not be null"),
        (f"backfill_report({id}, NULL)", "22004", "page must not be null"),
        (f"backfill_report({id}, 0)", "22023", "page must be at least 1"),
    ]:
        with pytest.raises(psycopg.Error) as refusal:
            db.run(f"SELECT {call}")
        assert (refusal.value.sqlstate, refusal.value.diag.message_primary) == (sqlstate, message)


def test_a_role_gets_the_reports_of_what_it_may_see_and_needs_no_grant(db):
    db.run("CREATE ROLE watcher LOGIN IN ROLE pg_monitor; CREATE ROLE stranger LOGIN")
    id = play(db, *NINE_DAYS, FAULTS)
    watcher = db.connect("watcher")
    watcher.run("SET default_transaction_read_only = on")
    assert report(watcher, id) == report(db, id)
    assert len(page_data(watcher.value("SELECT backfill_report_html(%s)", id))["details"]) == 3

    for function in ("backfill_report", "backfill_report_html"):
        with pytest.raises(psycopg.errors.UndefinedObject, match=f"backfill {id} does not exist"):
            db.connect("stranger").run(f"SELECT {function}(%s)", id)


def test_off_the_search_path_the_sql_shown_is_qualified(db):
    db.run('''DROP EXTENSION backfill; CREATE SCHEMA "My Tools";
              CREATE EXTENSION backfill SCHEMA "My Tools"; SET search_path = public, "My Tools"''')
    id = play(db, *NINE_DAYS, FAULTS)
    set_faults(db, {})
    db.run("SET search_path = ''; CREATE TEMP TABLE backfill_status ()")
    for sql in retries(report(db, id, schema='"My Tools".')):
        db.run(sql)
    db.wait_until('''SELECT status = 'success' FROM "My Tools".backfill_status''')
    page = db.value('SELECT "My Tools".backfill_report_html(%s)', id)
    assert page_data(page)["backfill"]["prefix"] == '"My Tools".'


def test_the_parts_that_anyone_may_execute_can_neither_write_nor_act_as_their_owner(db):
    parts = db.rows("""
        SELECT provolatile, prosecdef FROM pg_proc
        WHERE pronamespace = 'backfill_catalog'::regnamespace AND proname LIKE 'report%'
          AND has_function_privilege('public', oid, 'EXECUTE')""")
    assert set(parts) == {("i", False), ("s", False)}
