"""The faults that only test_key_faults.py deals."""

from contextlib import contextmanager, suppress

import psycopg

from fault_support import OURS, open_gate, prepared
from storm_faults import FAULTS, Storm
from storm_keys import SCHEMA, KeyLoad

DRAWER_BLOCKED_BY = """
    SELECT min(pid) FROM backfill_catalog.run
    WHERE backfill_id = %s AND status = 'running' AND key_count IS NULL
      AND %s = ANY (pg_blocking_pids(pid))"""
HELD = f"SELECT count(*) > 0 {OURS} AND application_name = %s AND wait_event = 'PgSleep'"


class KeyStorm(Storm):
    def __init__(self, db, random, preloaded, disk, keys, size):
        prepared(db).run(SCHEMA)
        super().__init__(db, random, preloaded, disk, [KeyLoad(db, key, size) for key in keys])
        for load in self.loads:
            load.start()
        self.kinds |= {
            self.time_out: 6, self.hold_a_row: 5, self.make_it_yield: 5, self.alter_size: 6,
            self.alter_parallelism: 4, self.reload_table: 5, self.vacuum_full_table: 3,
            self.rewrite_table: 3, self.reindex_table: 2, self.terminate_drawer: 5,
            self.kill_drawer: 3, self.cancel_drawer: 5, self.time_out_drawer: 3,
        }
        if not FAULTS:
            # These take seconds, and test_faults.py deals them too.
            for kind in self.repack_database, self.fill_disk:
                self.kinds.pop(kind, None)

    def await_progress(self):
        """Pick the load that has had the fewest faults, and let a few of its batches succeed."""
        self.load = load = min(self.loads, key=lambda load: sum(load.faults))
        enough = load.shows("success_runs") + self.random.randint(1, 2)
        self.db.wait_until(
            lambda: load.revive() or load.is_closing()
            or load.shows(f"success_runs >= {enough} AND running_runs > 0")
        )
        if load.is_closing():
            load.finish()
            load.start()
            self.await_progress()

    def finish(self):
        """Go at full speed to the end, and crash while on_success has inserted its row."""
        self.db.run("INSERT INTO gate VALUES (1); UPDATE delay SET seconds = 0")
        unfinished = [load for load in self.loads if not load.is_closing()]
        for self.load in unfinished:
            self.alter(f"batch_size => {self.load.size // 20}")
        # The others may be held too, or may have passed the gate before it was shut.
        for load in unfinished:
            self.db.wait_until(lambda: load.revive() or load.is_closing())
            self.db.wait_until(HELD, f"backfill {load.id}")
        self.kill_a_backend()
        open_gate(self.db)
        for load in self.loads:
            load.finish()

    def victim(self, kind):
        if kind != "worker":
            return super().victim(kind)
        return self.db.value(
            f"SELECT min(pid) {OURS} AND application_name = %s", f"backfill {self.load.id}"
        )

    def until(self, condition):
        """Wait for this, unless the backfill has run out of batches."""
        self.db.wait_until(lambda: condition() or self.load.revive() or self.load.is_closing())

    @contextmanager
    def transaction(self):
        """It is rolled back, if no crash has done that."""
        connection = self.server.connect(self.db.name)
        try:
            connection.run("BEGIN")
            yield connection
        finally:
            connection.close()

    # Batches change their size.

    def alter(self, options):
        self.act(f"alter({self.load.id}, {options})")

    def alter_size(self):
        self.alter(self.random.choice([
            "batch_size => 1", "batch_size => 7", "batch_size => 30", "batch_time => '30 ms'",
            "batch_time => '200 ms'",
        ]))

    def alter_parallelism(self):
        self.alter(f"parallelism => {self.random.randint(1, 4)}")

    def stopped_attempts(self, sqlstate):
        return self.db.value(
            "SELECT count(*) FROM backfill_attempts WHERE backfill_id = %s AND sqlstate = %s",
            self.load.id, sqlstate,
        )

    @contextmanager
    def timeouts(self, count, options):
        """Have a short timeout, until so many attempts have met it."""
        enough = self.stopped_attempts("57014") + count
        self.alter(f"timeout => '100 ms', {options}")
        altered = self.db.value("SELECT now()")
        self.until(lambda: not self.db.rows(
            "SELECT FROM backfill_catalog.run WHERE backfill_id = %s AND attempt_started_at < %s",
            self.load.id, altered,
        ))
        yield lambda: self.until(lambda: self.stopped_attempts("57014") >= enough)
        self.alter("timeout => '0', batch_time => '100 ms'")

    def time_out(self):
        """A worker that has timed out once keeps its batches small, so rows must get slower too."""
        with self.timeouts(1, "batch_size => 60") as await_them:
            self.db.run("UPDATE delay SET seconds = seconds + 0.1")
            await_them()
            self.db.run("UPDATE delay SET seconds = seconds - 0.1")

    def hold_a_row(self):
        with self.timeouts(3, "batch_size => 8") as await_them, self.transaction() as holder:
            holder.run(f"""
                SELECT FROM {self.load.table} WHERE n = 0 AND is_old
                ORDER BY {self.load.columns} LIMIT 1 FOR UPDATE SKIP LOCKED""")
            await_them()

    def make_it_yield(self):
        before = self.stopped_attempts("55P03")
        self.alter("yield_after => '10 ms', batch_size => 60")

        def has_yielded():
            self.ddl(f"DO 'BEGIN LOCK {self.load.table} IN SHARE MODE; END'")
            return self.stopped_attempts("55P03") > before

        self.until(has_yielded)
        self.alter("yield_after => '0', batch_time => '100 ms'")

    # The table gets new files, in which an older snapshot may see no rows at all.

    def reload_table(self):
        table = self.load.table
        self.ddl(f"""
            LOCK {table}; CREATE TEMP TABLE saved ON COMMIT DROP AS TABLE {table};
            TRUNCATE {table}; INSERT INTO {table} TABLE saved""")

    def vacuum_full_table(self):
        self.ddl(f"VACUUM FULL {self.load.table}")

    def rewrite_table(self):
        self.ddl(f"ALTER TABLE {self.load.table} ALTER n TYPE int USING n + 0")

    def reindex_table(self):
        self.ddl(f"REINDEX TABLE {self.load.table}")

    # A batch is being drawn.

    def while_drawing(self, fault):
        """Deal a fault to a worker that waits to read the keys, which is given its pid."""
        def try_once():
            with suppress(psycopg.errors.DeadlockDetected), self.transaction() as holder:
                holder.run(f"LOCK {self.load.table}")
                with suppress(TimeoutError):
                    drawer = self.db.wait_until(
                        DRAWER_BLOCKED_BY, self.load.id, holder.info.backend_pid, timeout=0.3
                    )
                    self.load.totals["faults while drawing"] += 1
                    fault(drawer)
                    return True
            return False

        self.until(try_once)

    def terminate_drawer(self):
        self.while_drawing(lambda pid: self.db.run("SELECT pg_terminate_backend(%s, 9000)", pid))

    def kill_drawer(self):
        self.while_drawing(self.server.crash)

    def cancel_drawer(self):
        self.while_drawing(lambda _: self.cancel_and_retry())

    def time_out_drawer(self):
        with self.timeouts(1, "batch_size => 8") as await_them:
            self.while_drawing(lambda _: await_them())
