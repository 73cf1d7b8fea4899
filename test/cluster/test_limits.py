"""Arguments that are too large are refused before they can use up the server's memory."""

import subprocess

import pytest

from fault_support import refusal
from tools.installation import as_server_user

pytestmark = pytest.mark.usefixtures("slow")

DAY = "'2025-01-01', '2025-01-01'"
TOO_LARGE = {
    "text": "repeat('SELECT 1;;', 110000)",
    "backfill_bound": "repeat('2025-01-01', 110000)",
    "text[]": "array_fill('future'::text, '{100001}')",
    "date[]": "array_fill('2025-01-01'::date, '{1000001}')",
    "jsonb": "jsonb_build_object('a', repeat('0123456789', 1700000))",
    "tstzmultirange": """tstzmultirange(VARIADIC ARRAY(
        SELECT tstzrange(to_timestamp(2 * n), to_timestamp(2 * n + 1))
        FROM generate_series(1, 1700000) n))""",
}
# Every argument of variable length, of every function that makes a request of its arguments.
ARGUMENTS = """
    SELECT proname::text, name, format_type(type, NULL), proargnames[:pronargs - pronargdefaults]
    FROM pg_proc, unnest(proargtypes::oid[], proargnames) a (type, name)
    WHERE prosrc ~ '^backfill_(delegate|dry_run|explain)$' AND pg_function_is_visible(oid)
      AND (SELECT typlen FROM pg_type WHERE oid = type) = -1"""


def cap_memory(connection):
    """Give the connection's backend 1 GB of address space, shared memory included."""
    if connection.value("SHOW debug_assertions") == "off":  # a sanitizer reserves terabytes
        pid = connection.info.backend_pid
        subprocess.run(as_server_user("prlimit", f"--pid={pid}", f"--as={2**30}"), check=True)


def test_every_function_refuses_every_argument_that_is_too_large(db):
    columns = ", ".join(f'({value})::{type} AS "{type}"' for type, value in TOO_LARGE.items())
    db.run(f"CREATE TABLE huge AS SELECT {columns}")
    arguments = db.rows(ARGUMENTS)
    assert len(arguments) > 90
    for function, name, type, required in arguments:
        given = dict.fromkeys(required, "NULL") | {name: f'"{type}"'}
        call = ", ".join(f"{key} => {value}" for key, value in given.items())
        error = refusal(db, f"SELECT {function}({call}) FROM huge")
        assert error.sqlstate == "54000", (function, name)
        assert error.diag.message_primary.startswith(f"{name} ") and "the limit is" in str(error)


@pytest.mark.parametrize("arguments, words", [
    (f"repeat('SELECT 1;;', 20000000), {DAY}", "work is too long: the limit is 1 MB"),
    (f"'SELECT :date', {DAY}, allow => array_fill('future'::text, '{{1000000}}')",
     "allow has too many entries: the limit is 10000"),
    (f"'SELECT :date', {DAY}, idempotency_key => 'k', "
     "params => jsonb_build_object('a', repeat('0123456789', 10000000))",
     "params is too long: the limit is 16 MB"),
], ids=["work", "allow", "params"])
def test_a_huge_value_in_memory_is_refused_within_1_gb(db, arguments, words):
    db.run(f"SELECT backfill_create('SELECT :date', {DAY}, idempotency_key => 'k', paused => true)")
    cap_memory(db.connection)
    error = refusal(db, f"SELECT backfill_create({arguments})")
    assert (error.sqlstate, error.diag.message_primary) == ("54000", words)


def test_arguments_just_within_the_limits_run_within_1_gb(db):
    db.run("CREATE TABLE seen (n int)")
    cap_memory(db.connection)
    db.run(f"""CALL backfill_wait(backfill_create(
                   rpad('INSERT INTO seen SELECT jsonb_array_length(:ids) WHERE :day = 1',
                        1024 * 1024),
                   {DAY}, allow => array_fill('future'::text, '{{10000}}'),
                   params => jsonb_build_object(
                       'ids', array_fill(repeat('x', 16000), '{{1000}}'))))""")
    assert db.column("SELECT n FROM seen") == [1000]


def test_what_was_stored_before_there_were_limits_can_be_run_and_repeated(db):
    many = "array_fill('future'::text, '{10001}')"
    db.run("SELECT backfill_define_pipeline('p'), backfill_define_asset('p', 'a', 'SELECT :date')")
    db.run(f"UPDATE backfill_catalog.asset SET allow = {many}")
    create = f"SELECT backfill_create('p', {DAY}, idempotency_key => %s, allow => {{}})"
    id = db.value(create.format("'{future}'"), "k")
    db.run("CALL backfill_wait(%s)", id)
    db.run(f"""UPDATE backfill_catalog.backfill
               SET request = request || jsonb_build_object('allow', {many})""")

    assert db.value(create.format(many), "k") == id
    assert refusal(db, create.format(many), "another").sqlstate == "54000"
