"""The work that the fault test keeps going, and what its tables must hold at every moment.

Three backfills copy one partitioned source, each into a partitioned target of its own. The rows
that are expected come from a formula, not from the source, so a fault that empties both is seen.
"""

FIRST, LAST, DAYS = "2023-01-01", "2024-12-31", 731
PARTITIONS = {
    "2023a": ("2023-01-01", "2023-07-01"), "2023b": ("2023-07-01", "2024-01-01"),
    "2024a": ("2024-01-01", "2024-07-01"), "2024b": ("2024-07-01", "2025-01-01"),
}

# Of a day's stale rows one is too many, one is wrong and one is right, and two are missing.
VIEWS = f"""
    CREATE VIEW days AS SELECT date '{FIRST}' + n AS date, n FROM generate_series(0, {DAYS - 1}) n;
    CREATE VIEW right_rows AS
        SELECT date, business_key, 10 * n + business_key AS amount
        FROM days, generate_series(1, 4) business_key;
    CREATE VIEW stale_rows AS
        SELECT date, business_key, CASE business_key WHEN 2 THEN 10 * n + 2 ELSE -1 END AS amount
        FROM days, generate_series(0, 2) business_key;
    CREATE VIEW no_rows AS SELECT * FROM right_rows WHERE false"""

# Where the attempts and the views' counts differ from the query "runs".
MISCOUNTS = """
    SELECT concat_ws(' ', 'run', run_id, 'is', status, 'after', coalesce(successes, 0), 'successes')
    FROM runs
    FULL JOIN (SELECT run_id, count(*) AS successes FROM backfill_attempts
               WHERE backfill_id = {id} AND status = 'success' GROUP BY 1) a USING (run_id)
    WHERE successes IS DISTINCT FROM CASE status WHEN 'success' THEN 1 END
    UNION ALL
    SELECT concat_ws(' ', 'the summary has', s.runs, status, 'for', r.runs)
    FROM (SELECT * FROM backfill_summary WHERE backfill_id = {id}) s
    FULL JOIN (SELECT status, count(*) AS runs FROM runs GROUP BY 1) r USING (status)
    WHERE s.runs IS DISTINCT FROM r.runs
    UNION ALL
    SELECT concat_ws(' ', 'the status counts', shown, 'for', counted)
    FROM (SELECT ARRAY[total_runs, queued_runs, running_runs, success_runs, failed_runs,
                       cancelled_runs, coalesce(rows_inserted, 0), coalesce(rows_updated, 0),
                       coalesce(rows_deleted, 0), coalesce(rows_unchanged, 0)]::numeric[] AS shown
          FROM backfill_status WHERE backfill_id = {id}) s,
         (SELECT ARRAY[count(*), count(*) FILTER (WHERE status = 'queued'),
                       count(*) FILTER (WHERE status = 'running'),
                       count(*) FILTER (WHERE status = 'success'),
                       count(*) FILTER (WHERE status = 'failed'),
                       count(*) FILTER (WHERE status = 'cancelled'),
                       coalesce(sum(rows_inserted), 0), coalesce(sum(rows_updated), 0),
                       coalesce(sum(rows_deleted), 0), coalesce(sum(rows_unchanged), 0)] AS counted
          FROM runs) r
    WHERE shown <> counted
    UNION ALL
    SELECT 'finished early' FROM backfill_status
    WHERE backfill_id = {id} AND finished_at IS NOT NULL AND queued_runs + running_runs > 0"""

# One snapshot, in which rows, runs, attempts and counts must all tell the same story.
DISAGREEMENTS = """
    WITH runs AS MATERIALIZED (
        SELECT *, interval_start::date AS date FROM backfill_runs WHERE backfill_id = {id}
    ), expected AS (
        SELECT r.* FROM right_rows r JOIN runs USING (date) WHERE status = 'success'
        UNION ALL
        SELECT r.* FROM {before} r JOIN runs USING (date) WHERE status <> 'success'
    )
    SELECT concat_ws(' ', date, business_key, amount, 'is there', sum(n), 'times too often')
    FROM (SELECT date, business_key, amount, 1 AS n FROM {target}
          UNION ALL SELECT *, -1 FROM expected) both_sides
    GROUP BY date, business_key, amount HAVING sum(n) <> 0
    UNION ALL
    {miscounts}
    LIMIT 20"""

# Most runs are quick, so that faults land in the bookkeeping too.
PAUSE = "SELECT pg_sleep(CASE WHEN :day % 4 = 0 THEN 0.06 ELSE 0 END)"


def create_partitioned(db, table, index):
    db.run(f"""
        CREATE TABLE {table} (date date, business_key int, amount int) PARTITION BY RANGE (date);
        {index}""")
    for name, (start, end) in PARTITIONS.items():
        db.run(f"CREATE TABLE {table}_{name} PARTITION OF {table} "
               f"FOR VALUES FROM ('{start}') TO ('{end}')")


class Load:
    """One statement, run over all days again and again, each time as a new backfill."""

    def __init__(self, db, target, statement, before, parallelism, keyed=False):
        self.db = db
        self.target = target
        self.statement = statement
        self.before = before
        self.parallelism = parallelism
        self.id = None
        self.runs = 0
        self.attempts = []
        create_partitioned(
            db, target, f"ALTER TABLE {target} ADD PRIMARY KEY (date, business_key)" if keyed
            else f"CREATE INDEX ON {target} (date)",
        )

    def start(self):
        self.db.run(f"TRUNCATE {self.target}; INSERT INTO {self.target} TABLE {self.before}")
        self.id = self.db.value(
            "SELECT backfill_create(%s, %s, %s, parallelism => %s, retries => 3,"
            " retry_delay => '100 ms')",
            f"{self.statement}; {PAUSE}", FIRST, LAST, self.parallelism,
        )

    def shows(self, expression):
        return self.db.value(
            f"SELECT {expression} FROM backfill_status WHERE backfill_id = %s", self.id
        )

    def partition_in_use(self):
        """The suffix of the partitions that the workers are in, or are about to enter."""
        day = self.db.value(
            "SELECT coalesce(min(interval_start)::date::text, %s) FROM backfill_runs"
            " WHERE backfill_id = %s AND status = 'queued'", LAST, self.id,
        )
        return next(name for name, (_, end) in PARTITIONS.items() if day < end)

    def assert_consistent(self):
        query = DISAGREEMENTS.format(id=self.id, target=self.target, before=self.before,
                                     miscounts=MISCOUNTS.format(id=self.id))
        assert self.db.column(query) == [], f"in {self.target}"

    def settle(self):
        self.db.wait_until(lambda: self.shows("finished_at IS NOT NULL"))
        self.assert_consistent()

    def finish(self):
        """Do what is left, check it, and delete the backfill, so that a long storm stays quick."""
        db = self.db
        self.settle()
        db.run("SELECT backfill_retry(%s)", self.id)
        self.settle()
        assert self.shows("(status, success_runs)::text") == f"(success,{DAYS})"
        rows = "SELECT date, business_key, amount FROM {} ORDER BY 1, 2"
        assert db.rows(rows.format(self.target)) == db.rows(rows.format("right_rows"))
        assert self.shows("rows_inserted - rows_deleted") == db.value(
            f"SELECT (SELECT count(*) FROM right_rows) - (SELECT count(*) FROM {self.before})"
        )
        self.runs += DAYS
        self.attempts += db.rows(
            "SELECT status, sqlstate FROM backfill_attempts WHERE backfill_id = %s", self.id
        )
        db.run("SELECT backfill_delete(%s)", self.id)


def start_loads(db):
    db.run(VIEWS)
    create_partitioned(db, "source", "ALTER TABLE source ADD PRIMARY KEY (date, business_key)")
    db.run("INSERT INTO source TABLE right_rows")
    day = "SELECT * FROM source WHERE date = :date"
    loads = [
        Load(db, "inserted", f"INSERT INTO inserted {day}", "no_rows", 4),
        Load(db, "replaced", f"INSERT INTO replaced REPLACE WHERE date = :date {day}",
             "stale_rows", 2),
        Load(db, "merged", f"""
            MERGE INTO merged AS t USING ({day}) AS s
            ON t.business_key = s.business_key AND t.date = s.date
            WHEN MATCHED THEN UPDATE SET *
            WHEN NOT MATCHED THEN INSERT *
            WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE""",
             "stale_rows", 2, keyed=True),
    ]
    for load in loads:
        load.start()
    return loads
