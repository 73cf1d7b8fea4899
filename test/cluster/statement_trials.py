"""Trying a statement on the cases of a series: in a dry run, or by one worker that commits."""

import json
from collections import Counter, namedtuple
from contextlib import contextmanager

from control_support import Gate
from statement_cases import CASES, ROWS_TO_SPILL, ROWS_TO_SPILL_AGAIN
from statement_tables import Row

# "kept" are the rows that have not been written again, which is told by their places.
Outcome = namedtuple("Outcome", "sqlstate rows kept log counts", defaults=[None] * 4)
Counts = namedtuple("Counts", "inserted updated deleted unchanged")

RESULT = "sqlstate, rows_inserted, rows_updated, rows_deleted, rows_unchanged"
WAITER = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
ENDED = f"""SELECT {RESULT} FROM backfill_runs
            WHERE backfill_id = %s AND interval_start = %s AND status IN ('success', 'failed')"""
OPTIONS = "skip_unchanged => %s, allow => '{unbounded_delete, grain}'"

# Each must occur in a case where rows are skipped, and in a skipped row if it is true of rows.
FEATURES = [
    "compressed", "out of line", "a column added with a default", "a dropped column", "a cast",
    "partitions", "a reordered partition", "a key", "no key", "a NULL", "duplicates in the target",
    "equal but not the same", "spilling", "spilling again", "a worker's later run",
    "a worker's run after DDL",
]

SCHEMA = """
    CREATE TABLE setups (day date PRIMARY KEY, setup text);
    ALTER TABLE setups ALTER setup SET STORAGE EXTERNAL;

    -- A notice outlives the rollback.
    CREATE FUNCTION show(date, moment text) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        RAISE NOTICE '%', json_build_array(
            $1, moment, CASE moment WHEN 'toasted' THEN toasted() ELSE tables() END);
    END $$;
    CREATE FUNCTION set_up(date) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE (SELECT setup FROM setups WHERE day = $1);
        PERFORM show($1, 'before'), show($1, 'toasted');
    END $$"""


def outcome(before, after, counts):
    """From two results of tables()."""
    old, (new, log) = before[0] or {}, after
    rows = {place: Row(*values) for place, values in (new or {}).items()}
    kept = Counter(row for place, row in rows.items() if place in old)
    return Outcome(None, Counter(rows.values()), kept, Counter(log), Counts(*counts))


def has_near_twins(tables, case):
    """Is a new row equal to an old one in every column, and yet not the same?"""
    def compared(row):
        return tables.key_of(row, "kdvw"), row.x, row.m

    old = set(map(compared, case.old))
    return any(compared(row) in old for row in set(map(tables.stored, case.source)) - set(case.old))


def features(series, case, counts, skipped):
    # Some of the rows that were drawn are of other days, or have gone.
    compared = min(len(case.source), counts.inserted + counts.updated + counts.unchanged)
    is_later_run = series.by_worker and case is not series.cases[0]
    found = {
        "a column added with a default": any(row in skipped for row in case.short),
        "a NULL": any(None in row for row in skipped),
        "duplicates in the target": max(skipped.values()) > 1,
        "equal but not the same": not series.spills and has_near_twins(series.tables, case),
        "spilling": compared > 0.75 * ROWS_TO_SPILL,
        "spilling again": compared > 0.75 * ROWS_TO_SPILL_AGAIN,
        "a worker's later run": is_later_run,
        "a worker's run after DDL": is_later_run and series.alters,
    }
    return series.tables.features | {what for what in found if found[what]}


class Trials:
    def __init__(self, db, abilities, directory, also_wanted):
        self.db, self.connection, self.directory = db, db.connect(), directory
        abilities.prepare(self.connection)
        self.connection.run(SCHEMA)
        self.seen, self._wanted = Counter(), FEATURES + also_wanted
        self._toasted = {}

    def _note_toasted(self, day, found):
        self._toasted[day] = [(Row(*values), what) for values, what in found]

    def outcomes(self, series, sql):
        way = self._by_worker if series.by_worker else self._by_dry_run
        with self.explaining(series, series.cases[0], sql):
            outcomes = list(way(series, series.settings + sql))
            assert len(outcomes) == len(series.cases)
        self.seen.update(each.sqlstate or "success" for each in outcomes)
        return outcomes

    def note(self, series, case, ours, skipped):
        """After a success, with the rows that the statement would have written but left alone."""
        if skipped:
            self.seen.update({"skipping", *features(series, case, ours.counts, skipped),
                              *(what for row, what in self._toasted[case.day] if row in skipped)})

    def lacking(self):
        """A generator that has stopped reaching some kind of case proves less than it claims."""
        return [what for what in self._wanted if self.seen[what] <= CASES // 20_000]

    def assert_variety(self):
        print(dict(sorted(self.seen.items())))
        assert self.seen["success"] > CASES / 2 and self.seen["skipping"] > CASES / 8

    def _by_dry_run(self, series, sql):
        connection, days = self.connection, [case.day for case in series.cases]
        connection.notices.clear()
        connection.run("""INSERT INTO setups SELECT * FROM unnest(%b::text[]::date[], %b::text[])
                          ON CONFLICT (day) DO UPDATE SET setup = excluded.setup""",
                       days, [case.setup for case in series.cases])
        results = connection.rows(
            f"SELECT {RESULT} FROM backfill_dry_run(%s, %s, %s, {OPTIONS}) ORDER BY interval_start",
            f"SELECT set_up(:date); {sql}; SELECT show(:date, 'after')", days[0], days[-1],
            series.skip_unchanged)
        notices = (json.loads(notice.removeprefix("NOTICE: "))
                   for notice in connection.notices if notice.startswith("NOTICE: ["))
        shown = {(day, moment): tables for day, moment, tables in notices}
        for day, (sqlstate, *counts) in zip(days, results):
            self._note_toasted(day, shown[day, "toasted"])
            yield Outcome(sqlstate) if sqlstate else outcome(
                shown[day, "before"], shown[day, "after"], counts)

    def _by_worker(self, series, sql):
        """Each run waits at a gate until another session has committed its case."""
        connection, days = self.connection, [case.day for case in series.cases]
        gate, workers = Gate(self.db, range(32)), set()
        id = connection.value(
            f"""SELECT backfill_create(%s, %s, %s, {OPTIONS}, parallelism => 1, retries => 0,
                                       max_failures => 99)""",
            f"SELECT pg_advisory_xact_lock_shared(:day); {sql}", days[0], days[-1],
            series.skip_unchanged)
        for case in series.cases:
            workers.add(connection.wait_until(WAITER))
            connection.run(case.setup)
            before, toasted = connection.row("SELECT tables(), toasted()")
            self._note_toasted(case.day, toasted)
            gate.let_through(int(case.day[-2:]))
            ended = connection.wait_until(lambda: connection.rows(ENDED, id, case.day))
            sqlstate, *counts = ended[0]
            yield Outcome(sqlstate) if sqlstate else outcome(
                before, connection.value("SELECT tables()"), counts)
        gate.connection.close()
        assert len(workers) == 1, "the state of one worker was to last through the series"

    @contextmanager
    def explaining(self, series, case, sql):
        """A failure names a script for psql that repeats the case."""
        try:
            yield
        except Exception as error:
            path = self.directory / "case.sql"
            tables = series.tables.definition(self.db.server.version)
            path.write_text(f"""{tables};\n{case.setup};
                SELECT * FROM backfill_dry_run($${series.settings}{sql};
                    SELECT show(:date, 'after')$$, '{case.day}', '{case.day}',
                    {OPTIONS % series.skip_unchanged});\n""")
            raise AssertionError(
                f"series {series.number}, {case.day}, by a worker: {series.by_worker}, in {path}:\n"
                f"{tables};\n{sql}") from error
