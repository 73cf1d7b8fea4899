"""What docs/drivers.md says of JDBC."""

import re
import secrets

import pytest

from driver_support import TABLES, WORK, edited, examples, from_debian, run, take_last_day

(EXAMPLE,) = examples("JDBC")
END = "setObject(3, LocalDate.of(2025, 3, 16))"
MIDNIGHT = "LocalDate.of(2025, 3, 16).atStartOfDay()"
WRITTEN_IN = """
    var call = connection.prepareStatement(
        "CALL backfill_wait(backfill_create($$" + work + "$$, '2025-03-08', ?, name => 'zone'))");
    call.setString(1, "2025-03-16");
    call.execute();"""

# Each piece of code, and the last day that it loads or else its SQLSTATE.
CASES = [
    (EXAMPLE, 16),
    (edited(EXAMPLE, END, 'setDate(3, Date.valueOf("2025-03-16"))'), 16),
    (edited(EXAMPLE, END, 'setString(3, "2025-03-16")'), 16),
    (edited(EXAMPLE, END, f"setObject(3, {MIDNIGHT})"), 15),
    (edited(EXAMPLE, END, f"setObject(3, {MIDNIGHT}.atOffset(ZoneOffset.UTC))"), 15),
    (edited(EXAMPLE, END, f"setTimestamp(3, Timestamp.valueOf({MIDNIGHT}))"), 15),
    (WRITTEN_IN, 16),
    (edited(EXAMPLE, "?::interval", "?"), "42883"),
    (edited(EXAMPLE, "'UTC'", "'UTC', params => '{}'::varchar"), "42883"),
    (edited(EXAMPLE, "1, work", '1, "SELECT 1 / (:day - 9)"'), "BF001"),
    (edited(EXAMPLE, "1, work", '1, "SELECT :date, ?"'), "42601"),
    ('connection.prepareCall("{call backfill_wait(1)}").execute();', "42809"),
]

# A JVM is slow to start, so one runs every case, each in a schema of its own.
PROGRAM = """
import java.sql.*;
import java.time.*;

class Cases {
    public static void main(String[] args) throws Exception {
        var connection = DriverManager.getConnection(args[0], "postgres", System.getenv("SECRET"));
        var work = args[1];
        %s
    }
}"""
CASE = """
    connection.createStatement().execute("SET search_path = case%d, public");
    try { %s } catch (SQLException error) { System.out.println("%d: " + error.getSQLState()); }"""


@pytest.fixture
def db(make_server):
    """JDBC needs TCP, where any user of the machine can connect, so it takes a password."""
    server = make_server(start=False, listen_addresses="127.0.0.1")
    (server.datadir / "pg_hba.conf").write_text(
        "local all all trust\nhost all all 127.0.0.1/32 md5\n")
    database = server.start().create_database()
    database.run(TABLES)
    return database


def test_each_type_of_date_and_each_mistake(db, tmp_path):
    password = secrets.token_hex()
    # Debian's driver has SCRAM in libraries of its own.
    db.run(f"SET password_encryption = md5; ALTER ROLE postgres PASSWORD '{password}'")
    for n in range(len(CASES)):
        db.run(f"CREATE SCHEMA case{n} CREATE TABLE sales (LIKE public.source)")
    source = tmp_path / "Cases.java"
    source.write_text(PROGRAM % "".join(CASE % (n, code, n) for n, (code, _) in enumerate(CASES)))
    said = run(db, from_debian("usr/bin/javac").with_name("java"),
               "-Duser.timezone=Europe/Berlin", "-XX:TieredStopAtLevel=1",
               "--class-path", from_debian("usr/share/java/postgresql.jar"), source,
               f"jdbc:postgresql://127.0.0.1:{db.server.port}/{db.name}", WORK, SECRET=password)

    errors = dict(re.findall(r"^(\d+): (\w+)$", said, re.M))
    outcomes = []
    for n in range(len(CASES)):
        db.run(f"SET search_path = case{n}, public")
        outcomes.append(errors.get(str(n)) or take_last_day(db))
    assert outcomes == [outcome for _, outcome in CASES]
    assert "created: 9 runs of 1 day, 2025-03-08 to 2025-03-16 (UTC)" in said
    assert db.value("SELECT timezone FROM backfill_status WHERE name = 'zone'") == "Europe/Berlin"
