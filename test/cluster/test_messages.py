"""Where a call does nothing, or is refused, the message names the cause and advice that works."""

import psycopg
import pytest

from fault_support import hold_fifth, open_gate, outcome, prepared
from pipeline_support import call, define, executions, finish, run

pytestmark = pytest.mark.usefixtures("slow")

RANGE = "2025-03-08", "2025-03-09"


def retry(db, *args, **named):
    """The message and the hint of a retry that finds nothing to do."""
    said = []
    with db.connect() as connection:
        connection.add_notice_handler(lambda n: said.append((n.message_primary, n.message_hint)))
        assert call(connection, "retry", *args, **named) == 0
    (notice,) = said
    return notice


@pytest.mark.parametrize("named, executed", [
    ({}, {"a": 4, "b": 4}),
    ({"asset": "a"}, {"a": 4, "b": 2}),
    ({"asset": "a", "downstream": True}, {"a": 4, "b": 4}),
])
def test_a_retry_after_success_gives_the_query_that_runs_it_again(db, named, executed):
    define(db, "p", {"a": {}, "b": {"depends_on": ["a"]}})
    id = run(db, "p", *RANGE)
    message, hint = retry(db, id, **named)
    assert message == f"nothing to retry: no run of backfill {id} has failed or been cancelled"
    assert db.column(hint[hint.index("SELECT"):]) == [1, 1]
    assert finish(db, id) == "success" and executions(db) == executed


def test_a_retry_of_an_asset_that_did_not_fail_points_to_the_others(db):
    define(db, "p", {"a": {}, "b": {"depends_on": ["a"]}})
    db.run("INSERT INTO broken VALUES ('b')")
    id = run(db, "p", *RANGE)
    message, hint = retry(db, id, asset="a")
    assert 'asset "a" is done in every run' in message
    db.notices.clear()
    assert db.value("SELECT " + hint.split()[0]) == 2 and db.notices == []


def test_a_retry_of_a_run_in_flight_says_to_cancel_it_first(db):
    id = hold_fifth(prepared(db))
    run_id = db.value("SELECT run_id FROM backfill_runs WHERE status = 'running'")
    message, hint = retry(db, id, run_id)
    assert message == f"nothing to retry: run {run_id} has not ended"
    db.run("SELECT " + hint[hint.index("backfill_cancel"):-1])
    assert call(db, "retry", id, run_id) == 1
    open_gate(db)
    assert outcome(db, id) == "success"


def error_of(db, function, *args, **named):
    with pytest.raises(psycopg.Error) as raised:
        call(db, function, *args, **named)
    return raised.value.diag


def test_an_unknown_marker_is_likened_only_to_one_that_is_like_it(db):
    for name, like in [
        ("dtae", "date"), ("startdate", "start_date"), ("start", "start_date"), ("yr", "year"),
        ("countries", "country"), ("end", "end_date"), ("logical_date", "interval_start"),
    ]:
        error = error_of(db, "create", f"SELECT :{name}, :country", *RANGE,
                         params='{"country": 1, "n": 2}')
        assert f'meant ":{like}"' in error.message_hint
    for name in "shop", "tenant", "n", "id", "region", "week":
        assert error_of(db, "create", f"SELECT :{name}", *RANGE).message_hint == (
            f"""Give it a value in params, as in params => '{{"{name}": 7}}'.""")


def test_a_marker_after_a_type_gets_a_spelling_that_works(db):
    for written, advised in [
        ("INTERVAL {{ var.n }} DAY", "{{ var.n }} * INTERVAL '1 day'"),
        ("INTERVAL (:n) DAY", ":n * INTERVAL '1 day'"),
        ("{{ vars.n }}", ":n"),
        ("${n}", ":n"),
        (":date - interval :n", ":n * INTERVAL '1 day'"),
        ("INTERVAL '{{ var.n }} days'", ":n * INTERVAL '1 day'"),
        ("DATE :start_date", "CAST(:start_date AS date)"),
        ("TIMESTAMP WITH TIME ZONE {{ start_date }}", "CAST({{ start_date }} AS timestamptz)"),
    ]:
        error = error_of(db, "create", f"SELECT {written}", *RANGE, params='{"n": 3}')
        assert error.sqlstate == "42601"
        assert advised in error.message_hint and "DO block" not in error.message_hint
        assert db.column("SELECT error FROM backfill_dry_run(%s, %s, %s, params => '{\"n\": 3}')",
                         f"SELECT {advised}", *RANGE) == [None, None]


def test_a_bound_of_run_together_digits_is_refused(db):
    for bound in ["2025030816", " 2025030816 ", "2025030816Z", "2025030816+01", "2025030816-05",
                  "2025030816 UTC", "2025030816 10:00", "202503081", "2020101", "202503081600",
                  "20250308160000", "1741391001", "1741391001000"]:
        for bounds in (RANGE[0], bound), (bound, RANGE[1]):
            error = error_of(db, "create", "SELECT :date", *bounds)
            assert error.sqlstate == "22007" and "eight digits" in error.message_detail, bound
    for bound in ["20250308", "250308", "20250308T160000", "20250308 1600", "J2460743",
                  "2025-03-08 16:00:00.123456789", "20250308T160000.1234567", "2025.067"]:
        assert db.value("SELECT interval_start::date::text FROM backfill_intervals(%s, %s) LIMIT 1",
                        bound, RANGE[1]) == RANGE[0], bound


def test_a_bound_that_is_no_date_is_not_blamed_on_a_time_zone(db):
    for bound in "2025W10", "2025-W10", "2025-W10-1", "2025w101", "2025Q1", "2025 Q1":
        error = error_of(db, "intervals", bound, RANGE[1])
        assert (error.sqlstate, error.message_detail) == (
            "22007", "A week or a quarter cannot be a bound.")
    for bound in "2025H1", "2025M03", "2025 FY25":
        assert error_of(db, "intervals", bound, RANGE[1]).message_primary == (
            f'"{bound}" is not a date or a time')
    assert "time zone" in error_of(db, "intervals", "2025-03-08 10:00 Mars/Base", RANGE[1]
                                   ).message_primary


def test_a_null_range_names_all_three_arguments(db):
    for function, args in ("create", ["SELECT 1"]), ("preview", ["SELECT 1"]), ("intervals", []):
        error = error_of(db, function, *args, ranges=None)
        assert error.sqlstate == "22004" and "start_at, end_at and ranges" in error.message_detail


@pytest.mark.parametrize("waits", [{"depends_on": ["a"]}, {"wait_for": "SELECT true"}])
def test_a_misspelt_name_in_an_asset_that_waits_is_warned_of(db, waits):
    db.run("CREATE TABLE sales (day date, qty int)")
    define(db, "p", {"a": {}})
    for named, words in [
        ({"statement": "SELECT qyt FROM sales WHERE day = :date"}, 'column "qyt" does not exist'),
        ({"statement": "INSERT INTO sales (dya) VALUES (:date)"}, 'column "dya" of relation'),
        ({"statement": "SELECT summ(qty) FROM sales WHERE day = :date"}, "function summ(integer)"),
        ({"statement": "SELECT :date", "checks": ["SELECT max(qyt) > 0 FROM sales"]}, '"qyt"'),
        ({"statement": "SELECT qty FROM made_upstream WHERE day = :date"}, None),
        ({"statement": "ALTER TABLE sales ADD note text; SELECT note, :date FROM sales"}, None),
    ]:
        db.notices.clear()
        call(db, "define_asset", "p", "b", **named, **waits)
        call(db, "preview", "p", RANGE[0], RANGE[0])
        warnings = [notice for notice in db.notices if "every run will fail unless" in notice]
        assert len(warnings) == (2 if words else 0), named
        assert all('asset "b"' in warning and words in warning for warning in warnings)


def test_a_misspelt_name_in_wait_for_is_warned_of(db):
    define(db, "p", {"a": {}})
    db.notices.clear()
    call(db, "define_asset", "p", "b", "SELECT :date", depends_on=["a"],
         wait_for="SELECT max(strat) >= :date FROM trace")
    assert any('asset "b": column "strat" does not exist' in notice for notice in db.notices)


def test_the_failure_that_is_named_first_is_the_cause_of_the_others(db):
    db.run("CREATE TABLE daily (day date); CREATE TABLE ahead (day date, n bigint)")
    call(db, "define_pipeline", "p")
    call(db, "define_asset", "p", "a", "INSERT INTO daily SELECT :date WHERE 1 / (:day - 5) < 2")
    call(db, "define_asset", "p", "b", """INSERT INTO ahead SELECT :date, count(*) FROM daily
                                          WHERE day BETWEEN :date AND :date + 3""",
         depends_on=["a"])
    id = call(db, "create", "p", "2025-03-01", "2025-03-06")
    with pytest.raises(psycopg.Error, match="2025-03-05.*division by zero"):
        db.run("CALL backfill_wait(%s)", id)
    report = "\n".join(db.column("SELECT backfill_report(%s)", id))
    assert report.index("division by zero") < report.index("has not run since")


def test_explain_says_that_a_procedure_is_not_looked_into(db):
    db.run("CREATE PROCEDURE load(date) LANGUAGE sql AS ''")
    for work, is_hidden in ("CALL load(:date)", True), ("SELECT :date", False):
        lines = db.column("SELECT backfill_explain(%s, '2025-03-08')", work)
        assert ("not looked into" in "\n".join(lines)) == is_hidden
