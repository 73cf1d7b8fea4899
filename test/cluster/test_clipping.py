"""Long text is shortened between characters, also where the server counts bytes as characters."""

import pytest

from pipeline_support import call, finish, refused

pytestmark = pytest.mark.usefixtures("slowest")

# Behind prefixes of 0 to 3 bytes, a cut by bytes falls within a character three times in four.
LONG = "🧾" * 9000
FAIL = """CREATE FUNCTION fail(day int) RETURNS void LANGUAGE plpgsql AS $$
          DECLARE
              words text := repeat('x', day) || repeat('🧾', 9000);
          BEGIN
              RAISE USING MESSAGE = words, DETAIL = words, HINT = words;
          END $$"""
VIEWS = ["status", "runs", "asset_runs", "attempts", "audit", "report(1)", "report_html(1)"]


@pytest.fixture(params=["SQL_ASCII", "UTF8"])
def client(server, request):
    db = server.database("clipping")
    server.execute(
        f"CREATE DATABASE {db.name} ENCODING {request.param} LOCALE 'C' TEMPLATE template0")
    request.addfinalizer(db.drop)
    connection = db.connect(client_encoding="UTF8")
    connection.run(f"CREATE EXTENSION backfill; {FAIL}")
    return connection


def assert_readable(client):
    for view in VIEWS:
        assert client.rows(f"SELECT * FROM backfill_{view}")
    assert "\\ufffd" not in client.value("SELECT backfill_report_html(1)")


def test_long_errors_stay_readable(client):
    finish(client, call(client, "create", "SELECT fail(:day)", "2025-01-01", "2025-01-04"))
    assert_readable(client)
    assert client.rows("SELECT error, detail, hint FROM backfill_attempts ORDER BY run_id") == [
        (("x" * day + LONG)[:8000],) * 3 for day in range(1, 5)]


def test_the_reason_for_a_delay_or_a_mark_stays_readable(client):
    id = call(client, "create", "SELECT fail(:day)", "2025-01-01", "2025-01-04", retries=1,
              retry_delay="1 hour")
    client.wait_until("SELECT count(next_attempt_at) = 4 FROM backfill_runs")
    assert_readable(client)
    assert {len(why) for why in client.column("SELECT waiting_on FROM backfill_runs")} == {200}
    call(client, "mark", id, "failed", reason="x" + LONG)
    assert_readable(client)


def test_a_long_list_of_assets_in_a_hint_stays_readable(client):
    call(client, "define_pipeline", "p")
    for name in "x" + LONG[:200], "y" + LONG[:200], "z" + LONG[:200]:
        call(client, "define_asset", "p", name, "SELECT :date")
    with refused("42704", "The assets are: x🧾"):
        call(client, "create", "p", "2025-01-01", "2025-01-01", exclude=["other"])


@pytest.mark.parametrize("work, code", [
    ("INSERT INTO notes VALUES (:date, repeat('x', :day) || repeat('🧾', 900), NULL)", "23502"),
    ("""INSERT INTO notes REPLACE WHERE day = :date
        SELECT :date + 1, repeat('x', :day) || repeat('🧾', 900), 1""", "23514"),
])
def test_a_long_value_in_a_failing_row_stays_readable(client, work, code):
    client.run("CREATE TABLE notes (day date, note text, n int NOT NULL)")
    finish(client, call(client, "create", work, "2025-01-01", "2025-01-04"))
    assert_readable(client)
    assert client.rows("SELECT sqlstate, detail ~ 'Failing row.*x🧾' FROM backfill_attempts") == [
        (code, True)] * 4
