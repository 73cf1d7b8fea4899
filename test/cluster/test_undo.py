"""An undo as a backfill: its runs, its refusals, control over it, and whose rights it has."""

import psycopg
import pytest

from pipeline_support import call, emptied_db, finish, gaps, make_role, refused  # noqa: F401
from undo_support import await_blocked, change, errors, undo, warnings

pytestmark = pytest.mark.usefixtures("slow")

# Each run appends its day, so only the reverse order of their commits leads back.
APPEND = "UPDATE t SET v = v || :day"
DAYS = {"start_at": "2025-01-01", "end_at": "2025-01-03", "allow": ["grain"]}


@pytest.fixture
def db(emptied_db):  # noqa: F811
    emptied_db.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, '')")
    return emptied_db


def value(db):
    return db.value("SELECT v FROM t")


def of_runs(db, id, column):
    return db.column(
        f"SELECT {column} FROM backfill_runs WHERE backfill_id = %s ORDER BY run_id", id)


def test_runs_are_undone_in_reverse_order_of_their_commits(db):
    id = change(db, APPEND, **DAYS)
    first, second, third = of_runs(db, id, "run_id")
    call(db, "retry", id, first)
    finish(db, id)
    assert value(db) == "1231"

    undo_id = undo(db, id, reason="wrong")
    assert db.notices[-1] == (
        f"NOTICE: backfill {undo_id} created: 4 runs to undo backfill {id}, one at a time")
    assert value(db) == ""
    assert of_runs(db, undo_id, "label") == [
        f"undo of 2025-01-0{day} (run {run})"
        for day, run in [(1, first), (3, third), (2, second), (1, first)]]
    assert (of_runs(db, id, "undone"), of_runs(db, undo_id, "undone")) == ([True] * 3, [None] * 4)
    assert db.row("SELECT kind, ranges FROM backfill_status LIMIT 1") == ("undo", None)
    assert db.rows("SELECT backfill_id, reason FROM backfill_audit WHERE action = 'undo'") == [
        (id, "wrong")]
    report = "\n".join(db.column("SELECT backfill_report(%s)", undo_id))
    assert f"Undoes       backfill {id}" in report and "undo of 2025-01-03" in report
    report = db.column("SELECT backfill_report(%s)", id)
    assert "  Undone       3 runs" in report and "  <     <     <" in report
    assert [line.split()[:2] for line in report if "100.0%" in line] == [["undone", "3"]]
    assert report[-1].split()[3] == "undone"

    assert of_runs(db, undo(db, id), "label") == []
    call(db, "retry", undo_id, of_runs(db, undo_id, "run_id")[-1])
    assert (finish(db, undo_id), value(db)) == ("success", "")


def test_one_run_is_undone_and_can_be_done_again(db):
    id = change(db, APPEND, **DAYS)
    first, _, third = of_runs(db, id, "run_id")
    undo(db, id, "failed", run_id=first)
    undo(db, id, run_id=third)
    assert (value(db), of_runs(db, id, "undone")) == ("12", [False, False, True])
    call(db, "retry", id, third)
    assert (finish(db, id), value(db), of_runs(db, id, "undone")) == ("success", "123", [False] * 3)
    undo(db, id)
    assert value(db) == ""


def test_undoing_an_early_run_alone_tells_of_the_later_ones(db):
    id = change(db, APPEND, **DAYS)
    first, _, third = of_runs(db, id, "run_id")
    with pytest.raises(psycopg.Error) as caught:
        db.run("CALL backfill_wait(%s)", undo(db, id, "failed", run_id=first))
    hint = caught.value.diag.message_hint
    assert f"run {third}. If they changed these rows, undo those runs first" in hint
    assert f"backfill_undo({id}, {first}, on_conflict => 'skip')" in hint
    [warning] = warnings(db, undo(db, id, run_id=first, on_conflict="overwrite"))
    assert warning.startswith("it overwrote 1 row") and warning.endswith(f"the last is run {third}")


def test_an_asset_is_not_undone_before_those_that_followed_it_in_its_run(db):
    db.run("""CREATE TABLE live (day date PRIMARY KEY, v text); CREATE TABLE archive (LIKE live);
              INSERT INTO live VALUES ('2025-01-01', 'a'), ('2025-01-02', 'b')""")
    call(db, "define_pipeline", "p", keep_undo="1 day")
    call(db, "define_asset", "p", "copy",
         "INSERT INTO archive SELECT * FROM live WHERE day = :date")
    call(db, "define_asset", "p", "purge", "DELETE FROM live WHERE day = :date",
         depends_on=["copy"])
    id = change(db, "p", start_at="2025-01-01", end_at="2025-01-02", keep_undo=None)
    db.run("INSERT INTO live VALUES ('2025-01-02', 'x')")
    undo_id = undo(db, id, "failed")
    assert "what the run did afterwards has not been undone" in errors(db, undo_id)[1][1]
    assert (db.column("SELECT v FROM live ORDER BY 1"), db.column("SELECT v FROM archive")) == (
        ["a", "x"], ["b"])
    db.run("DELETE FROM live WHERE v = 'x'")
    call(db, "retry", undo_id)
    assert finish(db, undo_id) == "success"
    assert (db.column("SELECT v FROM live ORDER BY 1"), db.rows("TABLE archive")) == (
        ["a", "b"], [])


def test_after_a_failed_run_the_next_do_not_skip_what_it_has_yet_to_put_back(db):
    id = change(db, APPEND, **DAYS)
    db.run("ALTER TABLE t ADD CONSTRAINT no CHECK (v <> '12')")
    undo_id = undo(db, id, "failed", on_conflict="skip")
    assert of_runs(db, undo_id, "sqlstate") == ["23514", "BF023", "BF023"]
    broken = of_runs(db, undo_id, "run_id")[0]
    assert f"on_conflict does not apply until run {broken} " in of_runs(db, undo_id, "error")[1]
    db.run("ALTER TABLE t DROP CONSTRAINT no")
    call(db, "retry", undo_id)
    assert (finish(db, undo_id), value(db)) == ("success", "")


def test_bad_calls_are_refused(db):
    db.run("CREATE TABLE keyless (n int)")
    unsaved = change(db, APPEND, keep_undo="0", **DAYS)
    id = change(db, "INSERT INTO keyless VALUES (:n)")
    for sqlstate, words, arguments in [
        ("22004", "backfill_id must not be null", (None,)),
        ("22004", "run_id must not be null", (id, None)),
        ("42704", "backfill 0 does not exist", (0,)),
        ("42704", "has no run", (id, of_runs(db, unsaved, "run_id")[0])),
        ("22023", "fail, skip or overwrite, not 'force'", (id, -1, "force")),
        ("22023", "fail, skip or overwrite, not NULL", (id, -1, None)),
        ("42P10", "table scratch.keyless has none", (id, -1, "overwrite")),
        ("55000", "has saved no rows", (unsaved,)),
    ]:
        with refused(sqlstate, words):
            call(db, "undo", *arguments)
    for sqlstate, alteration in [
            ("55000", "ALTER TABLE keyless ALTER n TYPE text"), ("42P01", "DROP TABLE keyless")]:
        with refused(sqlstate, "keyless"), db.connect() as user, user.transaction():
            user.run(alteration)
            call(user, "undo", id)

    undo_id = undo(db, id)
    with refused("42809", "is an undo, which cannot be undone"):
        call(db, "undo", undo_id)
    for option in [{"work": "SELECT 1"}, {"parallelism": 2}, {"on_success": "SELECT 1"},
                   {"on_failure": "SELECT 1"}]:
        with refused("42809", "is an undo, which has no SQL"):
            call(db, "alter", undo_id, **option)

    expired = change(db, APPEND, keep_undo="1 microsecond", **DAYS)
    with refused("55000", "have expired"):
        call(db, "undo", expired)


def test_of_a_backfill_and_its_undos_only_one_is_unfinished(db):
    id = call(db, "create", APPEND, keep_undo="1 day", paused=True, **DAYS)
    with refused("55000", f"backfill {id} has not finished"):
        call(db, "undo", id)
    call(db, "resume", id)
    finish(db, id)

    with db.connect() as user, user.transaction():
        cancelled = call(user, "undo", id)
        call(user, "cancel", cancelled)
        paused = call(user, "undo", id)
        call(user, "pause", paused)
    for function, *arguments in [
            ("undo", id), ("retry", cancelled), ("retry", id, of_runs(db, id, "run_id")[0])]:
        with refused("55000", f"backfill {paused} has not finished"):
            call(db, function, *arguments)
    with refused("55000", "is being undone"):
        call(db, "delete", id)

    call(db, "alter", paused, timeout="1 min")
    call(db, "resume", paused)
    assert (finish(db, paused), value(db)) == ("success", "")
    call(db, "delete", id)
    assert of_runs(db, cancelled, "label")[0].startswith("undo of 2025-01-03")
    with refused("55000", "which has been deleted"):
        call(db, "retry", cancelled)


def test_an_undo_and_another_backfill_of_the_table_take_turns(db):
    id = change(db, APPEND, **DAYS)
    with db.connect() as holder, holder.transaction():
        holder.run("SELECT pg_advisory_xact_lock(1)")
        other = call(db, "create", "INSERT INTO t SELECT :day, pg_advisory_xact_lock(1)::text",
                     "2025-02-02", "2025-02-02")
        await_blocked(db, holder)
        undo_id = call(db, "undo", id)
        db.wait_until("SELECT waiting_on LIKE %s FROM backfill_status WHERE backfill_id = %s",
                      f"%backfill {other}%", undo_id)
        assert value(db) == "123"
    assert finish(db, undo_id) == "success"


def test_what_a_pipeline_has_undone_is_no_longer_covered(db):
    db.run("CREATE TABLE a (day date PRIMARY KEY); CREATE TABLE b (day date REFERENCES a)")
    call(db, "define_pipeline", "p", keep_undo="1 day")
    call(db, "define_asset", "p", "a", "INSERT INTO a VALUES (:date)")
    call(db, "define_asset", "p", "b", "INSERT INTO b VALUES (:date)", depends_on=["a"])
    id = change(db, "p", start_at="2025-01-01", end_at="2025-01-03", keep_undo=None)
    second = of_runs(db, id, "run_id")[1]
    assert of_runs(db, undo(db, id, run_id=second), "label") == [
        f"undo of 2025-01-02, asset {asset} (run {second})" for asset in "ba"]
    assert gaps(db, "p", "2025-01-01", "2025-01-03") == [
        (asset, "01-02", "01-03", "missing") for asset in "ab"]

    call(db, "retry", id, second)
    assert (finish(db, id), gaps(db, "p", "2025-01-01", "2025-01-03")) == ("success", [])
    undo(db, id)
    assert db.rows("TABLE a UNION TABLE b") == []
    assert gaps(db, "p", "2025-01-01", "2025-01-03") == [
        (asset, "01-01", "01-04", "missing") for asset in "ab"]


def test_it_has_the_rights_of_the_owner_whoever_calls(db):
    owner, stranger = make_role(db, "ann"), make_role(db, "bob")
    monitor = make_role(db, "mon", "IN ROLE pg_monitor")
    db.run("""GRANT SELECT, INSERT ON t TO ann; CREATE SCHEMA hidden;
              CREATE TABLE hidden.child (id int REFERENCES t ON DELETE CASCADE);
              ALTER TABLE hidden.child ENABLE ROW LEVEL SECURITY""")
    id = change(owner, "INSERT INTO t VALUES (2), (3)")
    with refused("42704", "does not exist"):
        call(stranger, "undo", id)
    with refused("42501", "permission denied for backfill"):
        call(monitor, "undo", id)
    assert errors(owner, undo(db, id, "failed")) == [("42501", "permission denied for table t")]

    db.run("GRANT DELETE ON t TO ann; INSERT INTO hidden.child VALUES (2)")
    undo(owner, id, on_conflict="skip")
    assert (db.column("SELECT id FROM t ORDER BY 1"), db.column("TABLE hidden.child")) == (
        [1, 2], [2])


def test_an_owner_that_may_not_select_cannot_tell_whether_a_row_changed(db):
    owner = make_role(db, "ann")
    db.run("GRANT UPDATE (v), SELECT (id) ON t TO ann")
    for guess in ["", "wrong"]:
        id = change(owner, f"UPDATE t SET v = '{guess}'")
        assert errors(owner, undo(owner, id, "failed")) == [
            ("42501", "permission denied for table t")]


def test_nothing_is_undone_while_row_security_applies_to_the_owner(db):
    owner = make_role(db, "ann")
    db.run("""GRANT ALL ON t TO ann; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
              CREATE POLICY writes ON t FOR UPDATE USING (true)""")
    for guess in ["", "wrong"]:
        id = change(owner, f"UPDATE t SET v = '{guess}'")
        assert any("neither shown nor undone" in warning for warning in warnings(db, id))
        assert of_runs(db, undo(db, id, "failed", on_conflict="overwrite"), "sqlstate") == ["42501"]
    db.run("ALTER ROLE ann BYPASSRLS")
    undo(db, id)
    db.run("ALTER ROLE ann NOBYPASSRLS")
    assert value(db) == ""


@pytest.mark.parametrize("obstacle, sqlstate", [
    ("ALTER TABLE t ADD CHECK (v = '')", "23514"),
    ("CREATE INDEX ON t ((v::int))", "22P02"),
    ("""CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN RAISE check_violation USING MESSAGE = NEW.v, HINT = NEW.v; END $$;
        CREATE CONSTRAINT TRIGGER tell AFTER INSERT ON t INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION tell()""", "23514"),
    ("""CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN EXECUTE 'SELECT ' || NEW.v; END $$;
        CREATE TRIGGER tell BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION tell()""", "42703"),
])
def test_a_role_that_monitors_learns_no_saved_value(db, obstacle, sqlstate):
    monitor = make_role(db, "mon", "IN ROLE pg_monitor")
    db.run("UPDATE t SET v = 'secret'")
    id = change(db, "DELETE FROM t WHERE v = :v", for_each="SELECT v FROM t")
    db.run(obstacle)
    offset = db.server.log_size()
    undo_id = undo(db, id, "failed")
    with refused("BF001", sqlstate):
        monitor.run("CALL backfill_wait(%s)", undo_id)
    seen = [monitor.rows(f"SELECT x::text FROM backfill_{view} x") for view in [
        "status", "runs", "asset_runs", "attempts", "statements", "audit",
        f"report({undo_id})", f"report_html({undo_id})"]]
    assert all(seen) and "secret" not in f"{seen} {db.server.log(offset)}"


def test_a_paused_undo_goes_on_in_a_restored_database_whose_table_has_changed(server):
    old, new = server.create_database(), server.create_database(extension=False)
    old.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, '')")
    id = change(old, APPEND, **DAYS)
    with old.connect() as user, user.transaction():
        undo_id = call(user, "undo", id)
        call(user, "pause", undo_id)
    new.psql(server.run("pg_dump", dbname=old.name).stdout)
    new.run(f"""ALTER TABLE t ADD more int DEFAULT 7; ALTER TABLE t RENAME v TO w;
                ALTER DATABASE {new.name} SET default_transaction_isolation = serializable""")
    call(new, "resume", undo_id)
    assert (finish(new, undo_id), new.rows("TABLE t")) == ("success", [(1, "", 7)])
    old.drop()
    new.drop()
