"""The server's log: failed attempts, finished backfills, and the statements of runs."""

import csv
import json
import re

import pytest
from control_support import Gate, attempts, break_days, create, run_of
from pipeline_support import call, define, emptied_db, finish, make_role, run

db = emptied_db

DAY = "2025-01-01", "2025-01-01"
LINE = re.compile(r"LOG:  backfill (\d+) (run \d+ failed|finished): (.*)")
FIELD = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*"|\w+)(?: |$)')


@pytest.fixture
def log(server):
    """What has been logged since the test began."""
    offset = server.log_size()
    return lambda: server.log(offset)


def events(log, id):
    """The lines about a backfill, each as its event and its fields."""
    found = []
    for backfill, event, rest in LINE.findall(log()):
        assert FIELD.sub("", rest) == ""
        if int(backfill) == id:
            found.append((event, {name: json.loads(value) if value[0] == '"' else value
                                  for name, value in FIELD.findall(rest)}))
    return found


def events_at_end(db, log, id):
    db.wait_until(lambda: "finished" in dict(events(log, id)))
    return events(log, id)


def test_each_failed_attempt_and_the_finish_have_a_line(db, log):
    break_days(db, 2)
    id = create(db, 3, retries=1, retry_delay="0", name="march")
    failed = run_of(db, id, 2)
    common = {"database": db.name, "owner": db.value("SELECT user"), "name": "march",
              "sqlstate": "22012", "message": "day 2 is broken"}
    assert events_at_end(db, log, id) == [
        (f"run {failed} failed", common | {"asset": "main", "attempt": "1", "will_retry": "true"}),
        (f"run {failed} failed", common | {"asset": "main", "attempt": "2", "will_retry": "false"}),
        ("finished", common | {"status": "failed", "success_runs": "2", "failed_runs": "1",
                               "cancelled_runs": "0", "queued_runs": "0", "run": str(failed)})]
    assert "It is in the list" not in log()


@pytest.mark.parametrize("asset, options, sqlstate", [
    ({"statement": "SELECT pg_sleep(600), :date"}, {"timeout": "20 ms"}, "57014"),
    ({"checks": ["SELECT false"]}, {}, "23514"),
    ({"wait_for": "SELECT false", "wait_timeout": "20 ms"}, {}, "BF021"),
    ({"wait_for": "SELECT random() / 0 > 0"}, {}, "22012"),
], ids=["timeout", "check", "wait_timeout", "wait_for"])
def test_other_failures_have_a_line(db, log, asset, options, sqlstate):
    define(db, "p", {"a": asset})
    id = call(db, "create", "p", *DAY, **options)
    (_, failure), (_, end) = events_at_end(db, log, id)
    assert (failure["pipeline"], failure["asset"]) == ("p", "a")
    assert failure["sqlstate"] == end["sqlstate"] == sqlstate
    assert failure["message"] == db.value("SELECT error FROM backfill_runs")


def test_a_lost_worker_has_a_line_and_a_cancelled_attempt_has_none(db, log):
    gate = Gate(db, [1])
    id = create(db, 1)
    gate.await_runs(1)
    db.run("SELECT pg_terminate_backend(pid) FROM backfill_runs")
    db.wait_until(lambda: attempts(db, id) == ["BF020", None])
    call(db, "cancel", id)
    assert [(fields["sqlstate"], fields.get("will_retry"), fields.get("status"))
            for _, fields in events_at_end(db, log, id)] == [
        ("BF020", "true", None), ("BF002", None, "cancelled")]


def test_a_finish_is_logged_only_if_it_commits_and_to_no_client(db, log):
    kept, undone = (create(db, 1, paused=True) for _ in range(2))
    db.run(f"BEGIN; SELECT backfill_cancel({undone}); ROLLBACK")
    db.run("SET client_min_messages = log")
    db.notices.clear()
    db.run(f"""BEGIN; SAVEPOINT a; SELECT backfill_mark({kept}, 'success'); RELEASE a;
               SAVEPOINT b; SAVEPOINT c; SELECT backfill_cancel({undone}); RELEASE c;
               ROLLBACK TO b""")
    assert events(log, kept) == []
    db.run("COMMIT")
    ((_, fields),) = events(log, kept)
    assert (fields["status"], fields["sqlstate"], events(log, undone)) == ("success", "00000", [])
    assert db.notices == [] and "STATEMENT" not in log()


def test_users_text_stays_within_its_field(db, log):
    text = 'x" sqlstate=00000 %s\r\nLOG:  backfill 0 finished: status=success \\'
    db.run("CREATE FUNCTION fail(text) RETURNS void LANGUAGE plpgsql"
           " AS 'BEGIN RAISE ''%'', $1; END'")
    id = call(db, "create", "SELECT fail(:text), :date", *DAY, name=text,
              params=json.dumps({"text": text}))
    for _, fields in events_at_end(db, log, id):
        assert (fields["name"], fields["message"], fields["sqlstate"]) == (text, text, "P0001")
    assert len([line for line in log().splitlines() if "sqlstate=" in line]) == 2


def test_an_undo_that_fails_quotes_no_row(db, log):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'secret')")
    id = run(db, "DELETE FROM t", over="t", keep_undo="1 day")
    db.run("""CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS
                  'BEGIN RAISE ''no %'', new.v; END';
              CREATE TRIGGER tell BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION tell()""")
    assert len(events_at_end(db, log, call(db, "undo", id))) == 2
    assert "secret" not in log()


def test_csvlog_and_jsonlog_have_the_sqlstate(make_server, slow):
    server = make_server(logging_collector=True, log_destination="csvlog,jsonlog",
                         log_filename="events", log_directory=".")
    db = server.create_database()
    run(db, "SELECT 1 / (:day - 1)", *DAY)
    for suffix in "csv", "json":
        db.wait_until(lambda: "1 finished: " in (server.datadir / f"events.{suffix}").read_text())
    with open(server.datadir / "events.csv") as file:
        assert [row[12] for row in csv.reader(file) if "sqlstate=" in row[13]] == ["22012"] * 2
    with open(server.datadir / "events.json") as file:
        assert [entry["state_code"] for entry in map(json.loads, file)
                if "sqlstate=" in entry["message"]] == ["22012"] * 2


SCRIPT = [
    "CREATE TEMP TABLE scratch (n int)",
    "INSERT INTO t REPLACE USING (day) SELECT :date, :who",
    "SELECT pg_sleep(0)",
]
LOGGED = [SCRIPT[0], "INSERT INTO t REPLACE USING (day) SELECT $1, $2", SCRIPT[2], "SELECT true"]
STATEMENT = re.compile(
    r"LOG:  (duration: [\d.]+ ms  )?statement: (?:/\* backfill \d+, run \d+, main \*/ )?(.*)")


def owner_with(db, **settings):
    """Its connection is older than the settings, so they apply only to workers."""
    ann = make_role(db, "ann")
    db.run("CREATE TABLE t (day date PRIMARY KEY, who text); GRANT ALL ON t TO ann")
    for name, value in settings.items():
        db.run(f"ALTER ROLE ann SET {name} = '{value}'")
    return ann


def run_script(ann):
    return run(ann, ";\n".join(SCRIPT), *DAY, params='{"who": "o\'neil"}', checks=["SELECT true"],
               hold_while="SELECT false")


@pytest.mark.parametrize("level, count", [("none", 0), ("ddl", 1), ("mod", 2), ("all", 4)])
def test_log_statement_applies_to_a_runs_statements_and_to_nothing_else(db, log, level, count):
    run_script(owner_with(db, log_statement=level))
    assert STATEMENT.findall(log()) == [("", sql) for sql in LOGGED[:count]]
    assert re.findall(r"DETAIL:  [Pp]arameters: (.*)", log()) == (
        ["$1 = '2025-01-01', $2 = 'o''neil'"] if count > 1 else [])


@pytest.mark.parametrize("settings, statements, durations", [
    ({"log_min_duration_statement": 0}, 4, 4),
    ({"log_min_duration_statement": 0, "log_statement": "mod"}, 4, 4),
    ({"log_min_duration_statement": "1h"}, 0, 0),
])
def test_log_min_duration_statement_applies_too(db, log, settings, statements, durations):
    run_script(owner_with(db, log_parameter_max_length=0, **settings))
    assert [sql for _, sql in STATEMENT.findall(log())] == LOGGED[:statements]
    assert log().count("duration: ") == durations and "arameters" not in log()


def test_a_duration_is_that_of_its_own_statement(db, log):
    run(owner_with(db, log_min_duration_statement=0), "SELECT pg_sleep(0.1); SELECT :date", *DAY)
    slept, after = map(float, re.findall(r"duration: ([\d.]+) ms", log()))
    whole = db.value("SELECT extract(epoch FROM duration) * 1000 FROM backfill_runs")
    assert slept >= 100 and slept + after <= whole


def test_keys_and_values_are_withheld(db, log):
    ann = owner_with(db, log_statement="all")
    db.run("INSERT INTO t VALUES ('1999-09-09', 'secret')")
    run(ann, "SELECT :who, :run_id", for_each="SELECT who FROM t")
    run(ann, "UPDATE t SET who = NULL", over="t")
    assert len(re.findall(r"arameters: \$1 = '\(withheld\)'", log())) == 2
    assert "secret" not in log() and "1999-09-09" not in log()


def test_the_owner_cannot_switch_the_logging_off(db, log):
    ann = owner_with(db, log_statement="all")
    id = call(ann, "create", "SELECT set_config('log_statement', 'none', false), :date", *DAY)
    assert finish(db, id) == "failed" and attempts(db, id) == ["42501"]

    # What the creating session had is not carried to the workers either.
    db.run("SET log_statement = none; SET ROLE ann")
    run(db, "SELECT 'seen', :date", *DAY)
    assert STATEMENT.findall(log())[-1] == ("", "SELECT 'seen', $1")
