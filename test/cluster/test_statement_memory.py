"""The memory of comparing and of capturing rows depends on work_mem, not on how many there are."""

import re
from pathlib import Path

import pytest

WORK_MEM_KB = 256

DAY = "SELECT * FROM src WHERE day = :date"
MERGE = f"""MERGE INTO dst t USING ({DAY}) s ON t.day = s.day AND t.id = s.id
            WHEN MATCHED {{}} THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *
            WHEN NOT MATCHED BY SOURCE AND t.day = :date THEN DELETE"""

# Each with the memory that it may take, in work_mem. The server's hash join has buffers for each
# of its batches.
SCANNING = MERGE.format(""), 12
JOINING = MERGE.format("AND s.id > 0"), 24
USING = f"INSERT INTO dst REPLACE USING (day) {DAY}", 12
WHERE = f"INSERT INTO dst REPLACE WHERE day = :date {DAY}", 12

DRY_RUN = """SELECT rows_unchanged, rows_inserted + rows_updated
             FROM backfill_dry_run(%s, %s::text, %s::text)"""


def peak_kilobytes(connection):
    """Of the address space, in which all shared memory counts from the start."""
    status = Path(f"/proc/{connection.info.backend_pid}/status").read_text()
    return int(re.search(r"VmPeak:\s*(\d+) kB", status)[1])


# The rows of each side take 40 to 160 times work_mem.
@pytest.mark.parametrize("rows, changed, columns, works", [
    (200_000, 2_000, "n AS id, n::text AS v", [SCANNING, JOINING, USING]),
    (4_000, 40, "n AS id, repeat(md5(n::text), 320) AS v", [SCANNING, JOINING, WHERE]),
    (200_000, 100_000, "1 AS id, 'the same' AS v", [USING]),
], ids=["narrow", "wide", "copies"])
def test_comparing_takes_memory_by_work_mem(db, rows, changed, columns, works):
    if db.server.installation.has_assertions:
        pytest.skip("the sanitizer holds on to freed memory")
    db.run(f"""
        CREATE UNLOGGED TABLE stored AS
            SELECT n, DATE '2025-01-01' AS day, {columns} FROM generate_series(1, {rows}) n;
        CREATE UNLOGGED TABLE dst AS
            SELECT day, id, CASE WHEN n <= {changed} THEN v || '!' ELSE v END AS v FROM stored;
        CREATE VIEW src AS SELECT day, id, v || '' AS v FROM stored;  -- no longer compressed
        ANALYZE stored, dst""")
    for work, allowed in works:
        with db.server.connect(db.name) as session:
            session.run(f"SET work_mem = {WORK_MEM_KB}; SET jit = off")
            assert session.row(DRY_RUN, work, "2025-01-02", "2025-01-02") == (0, 0)
            before = peak_kilobytes(session)
            counts = session.row(DRY_RUN, work, "2025-01-01", "2025-01-01")
            assert counts == (rows - changed, changed), work
            print(f"{peak_kilobytes(session) - before} kB more")
            assert peak_kilobytes(session) - before < allowed * WORK_MEM_KB, work


def test_the_tables_whose_rows_are_captured_share_their_memory(db):
    if db.server.installation.has_assertions:
        pytest.skip("the sanitizer holds on to freed memory")
    db.run("CREATE UNLOGGED TABLE parent (id int, v text)")
    for n in range(20):
        db.run(f"""CREATE UNLOGGED TABLE child_{n} () INHERITS (parent);
                   INSERT INTO child_{n} SELECT generate_series(1, 1700), repeat('x', 400)""")
    diff = """SELECT count(*) FROM backfill_diff('UPDATE parent SET id = -id WHERE :day = 1',
                                                 %s::text, %s::text, max_rows => 1)"""
    with db.server.connect(db.name) as session:
        session.run("SET work_mem = '1MB'; SET jit = off")
        assert session.value(diff, "2025-01-02", "2025-01-02") == 0
        before = peak_kilobytes(session)
        assert session.value(diff, "2025-01-01", "2025-01-01") == 1
        print(f"{peak_kilobytes(session) - before} kB more")

        # Each child's old and new rows would just fit, and are held twice: 70 MB in all.
        assert peak_kilobytes(session) - before < 20 * 1024
