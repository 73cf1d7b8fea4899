"""What the tests of saved rows share: a backfill that keeps them, and ways to look at them."""

from fault_support import outcome, refusal
from pipeline_support import call

STOCK = """
    CREATE TABLE stock (day date, item int, amount numeric, PRIMARY KEY (day, item));
    INSERT INTO stock SELECT date '2025-01-01' + d, i, i FROM generate_series(0, 2) d,
                                                              generate_series(1, 3) i"""
RAISE = "UPDATE stock SET amount = amount + 10 WHERE day = :date AND item = 1"

NOT_NOW = "55000"


def keep(connection, work=RAISE, days=3, keep_undo="1 day", ends="success", **options):
    """Run a backfill of the first days of 2025 to its end."""
    id = call(connection, "create", work, "2025-01-01", f"2025-01-{days:02}",
              keep_undo=keep_undo, **options)
    assert outcome(connection, id) == ends, connection.column("SELECT error FROM backfill_runs")
    return id


def undo(connection, id, **options):
    new = call(connection, "undo", id, **options)
    assert outcome(connection, new) == "success", connection.column(
        "SELECT error FROM backfill_runs WHERE backfill_id = %s", new)
    return new


def changes(connection, id, columns="change, old, new"):
    found = connection.rows(f"SELECT {columns} FROM backfill_changes(%s)", id)
    return [row if len(row) > 1 else row[0] for row in found]


def unreadable(connection, id):
    """The SQLSTATE and the message with which backfill_changes is refused."""
    error = refusal(connection, "SELECT FROM backfill_changes(%s)", id)
    return error.sqlstate, error.diag.message_primary


def stored(db):
    """How many rows each of the tables for saved rows has."""
    return [db.value(f"SELECT count(*) FROM backfill_catalog.{table}")
            for table in ("change_set", "saved_table", "saved_chunk")]
