"""Trying generated cases side by side: loading, healing, and comparing with plain SQL."""

import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from psycopg.sql import quote
from psycopg.types.json import Jsonb

from stale_moves import MOVES, PARTITION_MOVES, Moves
from stale_source import SHOPS, WRITERS
from tools.client import wait_until

CASES_AT_ONCE = 12
SETTINGS = dict(
    max_worker_processes=CASES_AT_ONCE * 8 + 8, backfill__max_workers=CASES_AT_ONCE * 8,
    max_connections=CASES_AT_ONCE * 5 + 10, max_prepared_transactions=CASES_AT_ONCE,
    max_pred_locks_per_transaction=256, jit=False, shared_buffers="32MB", deadlock_timeout="200ms",
)

# A check, so a run stands here after it has read and written, and before it commits. It is STABLE,
# since whatever calls a volatile function may be taken to have changed rows.
GATE = """
    CREATE FUNCTION pass_gate(lane int) RETURNS bool LANGUAGE plpgsql STABLE AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock_shared(lane);
        RETURN true;
    END $$"""
# A case has the schema and the two roles of its lane. A tick acts for its caller's pipelines only.
LANE = """
    CREATE ROLE owner_{0} LOGIN;
    CREATE ROLE writer_{0} LOGIN;
    CREATE SCHEMA lane_{0};
    GRANT ALL ON SCHEMA lane_{0} TO owner_{0}, writer_{0};
    GRANT USAGE ON SCHEMA backfill_catalog TO owner_{0};
    ALTER ROLE owner_{0} SET search_path = lane_{0}, public;
    ALTER ROLE writer_{0} SET search_path = lane_{0}, public"""
UNFINISHED = "SELECT count(*) FROM backfill_status WHERE finished_at IS NULL"
HELD = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objid = %s AND NOT granted"
STALE = """SELECT pipeline, asset, interval_start::text, cause FROM backfill_stale
           ORDER BY 1, 2, 3"""
FAILURES = """SELECT backfill_id, interval_start::text, asset, status, waiting_on, error
              FROM backfill_asset_runs WHERE status NOT IN ('success', 'skipped') LIMIT 10"""
HEALINGS = TICK, REPROCESS, AT_ONCE = "tick", "reprocess", "tick and reprocess at once"


def try_cases(server, cases):
    """Returns the trials. They go in waves, and every other wave goes on through a crash."""
    db = server.create_database()
    db.run(";".join([GATE, *map(LANE.format, range(CASES_AT_ONCE))]))
    lanes, trials = [Lane(db, number) for number in range(CASES_AT_ONCE)], []
    crashes = cycle([server.crash, None, lambda: server.restart("immediate"), None])
    pool = ThreadPoolExecutor(CASES_AT_ONCE)

    def side_by_side(step, wave):
        list(pool.map(lambda trial: trial.attempt(step), wave))

    try:
        for first, crash in zip(range(0, len(cases), CASES_AT_ONCE), crashes):
            wave = list(map(Trial, lanes, cases[first:first + CASES_AT_ONCE]))
            side_by_side(Trial.load_and_edit, wave)
            if crash:
                side_by_side(lambda trial: trial.moves.before_a_crash(), wave)
                # Some runs are then on their way to a commit.
                side_by_side(Trial.release, wave[::3])
                crash()
                db.close()
                list(pool.map(Lane.connect, lanes))
                side_by_side(Trial.recover_and_edit, wave)
            list(pool.map(Trial.clear_away, wave))
            # No server lives long enough for autovacuum.
            db.run("VACUUM")
            trials += wave
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return trials


class Lane:
    def __init__(self, db, number):
        self.db, self.number = db, number
        self.connect()

    def connect(self):
        # Queries that are polled are prepared, which saves planning our views each time.
        self.owner, self.ticker = (self.db.connect(f"owner_{self.number}", prepare_threshold=2)
                                   for _ in range(2))
        self.writers = {n: self.db.connect(f"writer_{self.number}") for n in WRITERS}


class Trial:
    def __init__(self, lane, case):
        self.lane, self.case, self.rng = lane, case, case.rng
        self.seen = Counter(case.features)
        self.moves = Moves(self)
        self.sql, self.failure = [], None

    def story(self):
        return "\n".join([f"seed {self.case.seed}, case {self.case.number}", *self.sql,
                          self.failure])

    def attempt(self, step):
        if not self.failure:
            try:
                step(self)
            except Exception:
                self.failure = traceback.format_exc(limit=-4)

    def run(self, sql, connection=None):
        """Executes SQL as the pipelines' owner, and keeps it for the story."""
        self.sql.append(f"{sql};")
        return (connection or self.lane.owner).run(sql)

    def call(self, function, *args, **named):
        def quoted(value):
            return f"$${value}$$" if isinstance(value, str) and "'" in value else quote(value)

        places = [*map(quoted, args)]
        places += [f"{name} => {quoted(value)}" for name, value in named.items() if value]
        return self.run(f"SELECT backfill_{function}({', '.join(places)})").fetchone()[0]

    def write(self, writer, sql):
        """Returns the number of rows that were written."""
        cursor = self.run(f"/* writer {writer} */ {sql}", self.lane.writers[writer])
        rows = cursor.rowcount
        while cursor.nextset():
            rows += cursor.rowcount
        return rows

    def copy(self, writer, query):
        self.sql.append(f"/* writer {writer}, by COPY */ INSERT INTO src {query};")
        cursor = self.lane.writers[writer].cursor()
        with cursor.copy(f"COPY ({query}) TO STDOUT") as out:
            data = b"".join(out)
        with cursor.copy("COPY src FROM STDIN") as into:
            into.write(data)
        return cursor.rowcount

    def define_pipeline(self, pipeline):
        self.call("define_pipeline", pipeline.name, schedule=pipeline.schedule, heal="100 years",
                  params=Jsonb(pipeline.params), parallelism=self.rng.choice([1, 1, 2, 3]))

    def define_asset(self, asset):
        self.call("define_asset", asset.pipeline.name, asset.name, asset.sql, **asset.arguments,
                  checks=[f"SELECT pass_gate({self.lane.number})"], allow=["grain", "end_bound"])

    def _set_zone(self):
        for connection in self.lane.owner, *self.lane.writers.values():
            connection.run(f"SET TimeZone = '{self.case.split.zone}'")

    def _watch(self, pipeline):
        if readers := pipeline.readers(" src"):
            # The wrong column may cost runs, but no rows. A CALL can only be taken at its word.
            is_hidden = not self.case.procedures.keys().isdisjoint(readers)
            *others, last = self.case.source.clock.columns
            column = self.rng.choice([last] * 8 + ["due", None])
            if is_hidden and (others or column == "due"):
                column = None
            self.call("watch", pipeline.name, "src", time_column=column,
                      assets=is_hidden and readers)
        if pipeline.readers(" shops"):
            self.call("watch", pipeline.name, "shops")

    def _load(self):
        case, source = self.case, self.case.source
        self.sql.append(f"SET TimeZone = '{case.split.zone}';")
        self._set_zone()
        self.write(WRITERS[0], ";\n".join([
            SHOPS, *source.definition(), source.load(self.rng, 0.9),
            f"GRANT ALL ON ALL TABLES IN SCHEMA lane_{self.lane.number}"
            f" TO owner_{self.lane.number}"]))
        self.run(";\n".join([*(sql for table in case.targets for sql in table.definition()),
                             *case.procedures.values()]))
        for pipeline in case.pipelines:
            self.define_pipeline(pipeline)
            for asset in pipeline.assets:
                self.define_asset(asset)
            self._watch(pipeline)
            # Nothing falls due, so ticks only heal.
            self.call("schedule", pipeline.name, "2100-01-01")
            split = pipeline.split
            self.call("create", pipeline.name, str(split.start(0)), str(split.start(split.runs)))

    def _tick(self):
        self.run("SELECT backfill_tick()", self.lane.ticker)

    def heal(self, way=None):
        """Starts to heal, and does not wait."""
        way = way or self.rng.choice(HEALINGS)
        self.seen[way] += 1
        with ThreadPoolExecutor(1) as other:
            tick = other.submit(self._tick) if way != REPROCESS else None
            for pipeline in self.case.pipelines if way != TICK else ():
                self.call("create", pipeline.name, reprocess="stale")
        if tick:
            tick.result()

    def heal_and_hold(self):
        """Returns the pids of the workers that stand at the gate: none if nothing was stale."""
        owner, lane = self.lane.owner, self.lane.number
        self.run(f"SELECT pg_advisory_lock({lane})")
        self.heal()
        wait_until(lambda: owner.rows(HELD, lane) or not owner.value(UNFINISHED), what="a held run")
        return owner.column(HELD, lane)

    def release(self):
        self.run("SELECT pg_advisory_unlock_all()")

    def terminate(self, pids):
        return sum(self.run(f"SELECT pg_terminate_backend({pid})").fetchone()[0] for pid in pids)

    def wait_for_backfills(self):
        self.sql.append("-- the backfills finish")
        try:
            wait_until(lambda: not self.lane.owner.value(UNFINISHED), what="the backfills finish")
        finally:
            unsuccessful = self.lane.owner.rows(FAILURES)
            assert not unsuccessful, "\n".join(map(str, unsuccessful))

    def settle(self):
        """With no more writes, one healing for each pipeline must do."""
        self.wait_for_backfills()
        # Two backfills have no order, so one may make stale again what the other has redone.
        ways = [AT_ONCE] * (self.rng.random() < 0.3)
        # A cleaning run is a writer too, and the watch may not tell which intervals read its rows.
        # Nor can a run always tell which intervals of a CALL to wait for.
        rounds = (len(self.case.pipelines) + ("cleaning" in self.case.features)
                  + len(self.case.procedures))
        ways += [self.rng.choice([TICK, REPROCESS]) for _ in range(rounds)]
        for way in ways:
            if stale := self.lane.owner.rows(STALE):
                self.sql.append(f"-- stale: {stale}")
                self.heal(way)
                self.wait_for_backfills()
        stale = self.lane.owner.rows(STALE)
        assert not stale, f"it does not come to rest: {stale}"
        self._compare()

    def _compare(self):
        owner, case = self.lane.owner, self.case
        contents = " UNION ALL ".join(f"SELECT '{table.name} ' || r::text FROM {table.name} r"
                                      for table in [case.source, *case.targets])
        found = Counter(owner.column(contents))
        with owner.transaction(force_rollback=True):
            owner.run(";\n".join([*(f"DELETE FROM {table.name}" for table in case.targets),
                                  *(sql for each in case.pipelines for sql in each.plain_sql())]))
            expected = Counter(owner.column(contents))
        assert found == expected, (
            f"wrong rows\nmissing: {sorted((expected - found).elements())[:5]}"
            f"\nsurplus: {sorted((found - expected).elements())[:5]}")
        self.seen["comparisons"] += 1

    def load_and_edit(self):
        self._load()
        if self.rng.random() < 0.7:
            self.wait_for_backfills()
        # With this, a few cases make every move.
        moves = MOVES + PARTITION_MOVES
        self.moves.make(moves[self.case.number * 5 % len(moves)] if self.case.number < 24 else None)
        for _ in range(self.rng.randint(0, 2)):
            self.moves.make()
        self.settle()

    def recover_and_edit(self):
        self.sql.append("-- the server crashes")
        self._set_zone()
        # After a restart it takes a tick to revive the backfills.
        self.heal(TICK)
        if self.rng.random() < 0.5:
            self.wait_for_backfills()
        self.moves.end_prepared()
        for _ in range(self.rng.randint(0, 2)):
            self.moves.make()
        self.settle()

    def clear_away(self):
        owner, writer = self.lane.owner, self.lane.writers[WRITERS[0]]
        for connection in self.lane.writers.values():
            connection.rollback()
        self.moves.end_prepared("ROLLBACK")
        self.seen.update(dict(owner.rows("""
            SELECT CASE status WHEN 'skipped' THEN 'passed over' ELSE 'executed' END, count(*)
            FROM backfill_asset_runs GROUP BY 1""")))
        owner.run("""SELECT pg_advisory_unlock_all();
                     SELECT backfill_cancel(backfill_id) FROM backfill_status
                     WHERE finished_at IS NULL""")
        owner.run("SELECT backfill_drop_pipeline(name) FROM"
                  " (SELECT name FROM backfill_pipelines ORDER BY name DESC) p")
        owner.run("SELECT backfill_purge('0')")
        owner.run(f"DROP TABLE IF EXISTS {', '.join(t.name for t in self.case.targets)} CASCADE")
        writer.run("DROP TABLE IF EXISTS src, shops, early, middle, late CASCADE")
