"""Row counts are right or NULL where an extension puts its own node above the one that writes."""

from c_modules import built_module

SOURCE = "SELECT :date AS day, id, 1 AS n FROM generate_series(1, 3) id"
MERGE = f"MERGE INTO covered t USING ({SOURCE}) s ON t.day = s.day AND t.id = s.id"
UNKNOWN = None, None, None, None

# Rows 1 and 2 are there, and row 2 is already what the source has.
COUNTS = {
    f"INSERT INTO covered {SOURCE} ON CONFLICT (day, id) DO UPDATE SET n = 1": UNKNOWN,
    f"{MERGE} WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *": UNKNOWN,
    f"INSERT INTO covered REPLACE USING (day) {SOURCE}": (2, 0, 1, 1),
    f"UPDATE covered SET n = 1 WHERE day = :date;"
    f" INSERT INTO covered {SOURCE} ON CONFLICT DO NOTHING": (1, 2, 0, 0),
}


def test_counts_below_a_custom_scan_are_right_or_null(db):
    db.run("""CREATE TABLE covered (day date, id int, n int, PRIMARY KEY (day, id));
              INSERT INTO covered VALUES ('2025-03-08', 1, 0), ('2025-03-08', 2, 1)""")
    with built_module("covering_node") as path, db.connect() as connection:
        connection.run(f"LOAD '{path}'")
        assert "Custom Scan" in connection.column("EXPLAIN DELETE FROM covered")[0]
        for work, counts in COUNTS.items():
            assert connection.row(
                """SELECT error, rows_inserted, rows_updated, rows_deleted, rows_unchanged
                   FROM backfill_dry_run(%s, '2025-03-08', '2025-03-08', checks => ARRAY[
                       'SELECT array_agg(n) = ARRAY[1, 1, 1] FROM covered'])""",
                work) == (None, *counts), work
