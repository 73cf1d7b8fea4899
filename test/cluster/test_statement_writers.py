"""Another transaction writes the rows of a MERGE or a REPLACE meanwhile, and who wins.

Each case is one day of a backfill. Advisory locks hold the run at the moment that the case names.
"""

from collections import namedtuple
from datetime import date, timedelta

import pytest

from control_support import Gate, in_background
from pipeline_support import call, finish

pytestmark = pytest.mark.usefixtures("slow")

# The keys of a day. The run writes FIRST before any other row, and can be held there.
FIRST, UNCHANGED, CHANGED, OBSOLETE, MISSING, STRANGE = range(1, 7)
OLD = [(FIRST, "old"), (UNCHANGED, "source"), (CHANGED, "old"), (OBSOLETE, "old")]
SOURCE = [(k, "source") for k in (FIRST, UNCHANGED, CHANGED, MISSING)]

# The writer begins before the run and commits once that waits for it, or has ended. Or it writes
# and commits while the run reads its source, or when the run has compared and is about to write.
BEFORE, READING, WRITING = MOMENTS = range(3)
FIRST_DAY = date(2025, 1, 1)
LOCK = f"pg_advisory_xact_lock_shared(3 * ({{}} - '{FIRST_DAY}') + {{}})"
ROW_LOCK = -1

TABLES = f"""
    -- With a CHECK that is not immutable, every row would be written.
    CREATE FUNCTION hold(day date, moment int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
        AS $$ BEGIN PERFORM {LOCK.format("day", "moment")}; RETURN true; END $$;
    CREATE TABLE src (day date, k int, v text);
    CREATE TABLE t (day date, k int, v text,
        CHECK (CASE WHEN (k, v) = ({FIRST}, 'source') THEN hold(day, {WRITING}) END))"""
PARTITIONS = """ PARTITION BY RANGE (k);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (100);
    CREATE TABLE high PARTITION OF t DEFAULT"""
KEY = "; ALTER TABLE t ADD PRIMARY KEY (day, k)"

DAY = f"SELECT * FROM src WHERE day = :date AND hold(day, {READING}) ORDER BY k"
MERGE = f"""MERGE INTO t USING ({DAY}) s ON t.day = s.day AND t.k = s.k
            WHEN MATCHED {{}} THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *
            WHEN NOT MATCHED BY SOURCE AND t.day = :date THEN DELETE"""
FORMS = {
    "merge": MERGE.format(""),
    "merge_by_join": MERGE.format("AND s.v IS NOT NULL"),
    "using": f"INSERT INTO t REPLACE USING (day) {DAY}",
    "where": f"INSERT INTO t REPLACE WHERE day = :date {DAY}",
}

ROW = "WHERE day = '{day}' AND k = {k}"
INSERT = "INSERT INTO t VALUES ('{day}', {k}, 'writer')"
WRITES = {
    "update": f"UPDATE t SET v = 'writer' {ROW}",
    "rekey": f"UPDATE t SET v = 'rekeyed', k = k + 100 {ROW}",
    "evict": f"UPDATE t SET v = 'evicted', day = day - 1000 {ROW}",
    "delete": f"DELETE FROM t {ROW}",
    "insert": INSERT,
    "reinsert": f"DELETE FROM t {ROW}; {INSERT}",
    "lock": f"SELECT FROM t {ROW} FOR SHARE",
    "update_two": f"UPDATE t SET v = 'writer' WHERE day = '{{day}}' AND k IN ({{k}}, {CHANGED})",
}

# What is left of a row that the run has skipped: what the writer made of it.
AFTER_SKIPPING = {"update": "writer", "rekey": "rekeyed", "evict": "evicted", "delete": "",
                  "reinsert": "writer", "lock": "source"}
# What is left of any other row that the writer reaches first: by MERGE, and by REPLACE.
WRITER_FIRST = {
    ("update", CHANGED): ("source", "source"),
    ("rekey", CHANGED): ("rekeyed source", "source"),
    ("evict", CHANGED): ("evicted source", "evicted source"),
    ("delete", CHANGED): ("source", "source"),
    ("reinsert", CHANGED): ("source writer", "source writer"),
    ("lock", CHANGED): ("source", "source"),
    ("update", OBSOLETE): ("", ""),
    ("rekey", OBSOLETE): ("", ""),
    ("evict", OBSOLETE): ("evicted", "evicted"),
    ("delete", OBSOLETE): ("", ""),
    ("reinsert", OBSOLETE): ("writer", "writer"),
    ("insert", MISSING): ("source writer", "source writer"),
    ("insert", STRANGE): ("writer", "writer"),
}

Case = namedtuple("Case", "write k moment")
# The versions of the case's row, the SQLSTATE of each attempt, and the writer's.
Outcome = namedtuple("Outcome", "versions attempts writer", defaults=[[None], None])


class Race:
    def __init__(self, db, work, cases, skip_unchanged=True, isolation="READ COMMITTED"):
        self.db, self.writer, self.cases = db, db.connect(), cases
        # The day after the last case shows when that has ended.
        self.days = [FIRST_DAY + timedelta(n) for n in range(len(cases) + 1)]
        db.run("TRUNCATE t, src")
        for table, rows in ("t", OLD), ("src", SOURCE):
            db.run(f"""INSERT INTO {table} SELECT * FROM unnest(%s::date[]) days,
                       unnest(%s::int[], %s::text[]) rows ORDER BY 1, 2""",
                   self.days, *map(list, zip(*rows)))
        self.gate = Gate(db, range(3 * len(self.days)))
        self.id = call(
            db, "create", f"""SET TRANSACTION ISOLATION LEVEL {isolation};
                              SELECT {LOCK.format(":date", BEFORE)}; {work}""",
            str(self.days[0]), str(self.days[-1]), skip_unchanged=skip_unchanged,
            parallelism=1, retries=0, max_failures=len(self.days))

    def _await_waiter(self, *locks, unless=lambda: False):
        self.db.wait_until(lambda: unless() or self.db.value(
            f"""SELECT array_agg(coalesce(objid::int, {ROW_LOCK})) && %s::int[]
                FROM pg_locks WHERE NOT granted""", list(locks)))

    def _write(self, n, case):
        """Returns the writer's SQLSTATE."""
        sql = WRITES[case.write].format(day=self.days[n], k=case.k)
        held = 3 * n + case.moment
        self.gate.let_through(*(3 * n + moment for moment in MOMENTS if moment != case.moment))
        self._await_waiter(held)
        if case.moment == BEFORE:
            with self.writer.transaction():
                self.writer.run(sql)
                self.gate.let_through(held)
                self._await_waiter(ROW_LOCK, 3 * (n + 1) + BEFORE)
            return None
        with in_background(self.writer, sql) as written:
            self._await_waiter(ROW_LOCK, unless=written.done)
            self.gate.let_through(held)
            return written.exception() and written.exception().sqlstate

    def outcomes(self):
        errors = [self._write(n, case) for n, case in enumerate(self.cases)]
        self.gate.open()
        finish(self.db, self.id)
        rows = self.db.rows("SELECT day + 1000 * (v = 'evicted')::int, k % 100, v FROM t")
        attempts = dict(self.db.rows(
            """SELECT r.interval_start::date, array_agg(a.sqlstate ORDER BY attempt)
               FROM backfill_runs r JOIN backfill_attempts a USING (run_id)
               WHERE r.backfill_id = %s GROUP BY 1""", self.id))
        outcomes = {}
        for case, day, error in zip(self.cases, self.days, errors):
            of_day = sorted((k, v) for row_day, k, v in rows if row_day == day)
            others = OLD if attempts[day][-1] else SOURCE
            assert [row for row in of_day if row[0] != case.k] == [
                row for row in others if row[0] != case.k], case
            versions = " ".join(v for k, v in of_day if k == case.k)
            outcomes[case] = Outcome(versions, attempts[day], error)
        return outcomes


def at_each_moment(writes):
    return [Case(write, k, moment) for write, k in writes for moment in MOMENTS]


def is_deleted_by_then(form, case):
    return case.moment == WRITING and (
        case.k == OBSOLETE or case.k == CHANGED and not form.startswith("merge"))


def expected(form, case, has_key):
    if case.k == UNCHANGED:
        return Outcome(AFTER_SKIPPING[case.write])
    is_deleted = is_deleted_by_then(form, case)
    if is_deleted and case.write != "reinsert":  # the writer waits, and then finds no row
        return Outcome("source" if case.k == CHANGED else "")
    versions = WRITER_FIRST[case.write, case.k][not form.startswith("merge")]
    if has_key and versions == "source writer":  # whoever inserts second fails
        return Outcome("source", writer="23505") if is_deleted else Outcome("writer", ["23505"])
    return Outcome(versions)


def assert_outcomes(db, form, writes, expect):
    """Without skipping, an unchanged row must fare as a changed one does."""
    cases = at_each_moment(writes)
    assert Race(db, FORMS[form], cases).outcomes() == {case: expect(case) for case in cases}
    cases = [case for case in cases if case.k == UNCHANGED]
    assert Race(db, FORMS[form], cases, skip_unchanged=False).outcomes() == {
        case: expect(case._replace(k=CHANGED)) for case in cases}


@pytest.mark.parametrize("form, has_key", [
    ("merge", True), ("merge", False), ("merge_by_join", True),
    ("using", True), ("using", False), ("where", True), ("where", False)])
def test_a_writer_keeps_skipped_rows_and_meets_the_others_as_in_plain_sql(db, form, has_key):
    db.run(TABLES + KEY * has_key)
    writes = [*WRITER_FIRST, *((write, UNCHANGED) for write in AFTER_SKIPPING)]
    assert_outcomes(db, form, writes, lambda case: expected(form, case, has_key))


@pytest.mark.parametrize("form, has_key", [("merge", True), ("using", False), ("where", True)])
def test_a_run_starts_again_if_a_row_that_it_needs_moves_to_another_partition(db, form, has_key):
    def expect(case):
        if case.k == UNCHANGED or is_deleted_by_then(form, case):
            return expected(form, case, has_key)
        return Outcome("source" if case.k == CHANGED else "", ["40001", None])

    db.run(TABLES + PARTITIONS + KEY * has_key)
    assert_outcomes(db, form, [("rekey", k) for k in (UNCHANGED, CHANGED, OBSOLETE)], expect)


@pytest.mark.parametrize("form, winner", [("merge", "writer"), ("using", "source")])
def test_a_replace_that_meets_a_writer_skips_nothing(db, form, winner):
    db.run(TABLES)
    cases = [Case("update_two", UNCHANGED, moment) for moment in (BEFORE, READING)]
    assert Race(db, FORMS[form], cases).outcomes() == dict.fromkeys(cases, Outcome(winner))


@pytest.mark.parametrize("form", ["merge", "using"])
def test_at_repeatable_read_a_row_that_is_deleted_and_inserted_again_is_not_doubled(db, form):
    db.run(TABLES)
    cases = [Case("reinsert", CHANGED, READING)]
    outcomes = Race(db, FORMS[form], cases, isolation="REPEATABLE READ").outcomes()
    assert outcomes == {cases[0]: Outcome("source", ["40001", None])}
