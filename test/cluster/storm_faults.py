"""The faults that the fault tests deal. Each method named in a storm's "kinds" is one."""

import os
import re
import warnings
from contextlib import suppress
from random import Random

import psycopg

from fault_support import OURS
from maintenance_support import CannotMount, SmallDisk, repack
from storm_loads import start_loads

# With 0, a test deals every kind of fault once or twice.
FAULTS = int(os.environ.get("BACKFILL_TEST_FAULTS", "0"))
SEED = int(os.environ.get("BACKFILL_TEST_SEED", "1"))

BLOCKED_BY = f"SELECT count(*) > 0 {OURS} AND %s = ANY (pg_blocking_pids(pid))"

# A lost worker, a deadlock with DDL, and a full disk.
EXPECTED_FAILURES = {"BF020", "40P01", "53100"}
EXPECTED_ERRORS = "deadlock detected|No space left on device"


def start_storm(kind, make_server, request, *arguments):
    """A storm of this class, on a server of its own."""
    try:
        disk = SmallDisk()
        request.addfinalizer(disk.remove)
    except CannotMount as reason:
        warnings.warn(f"a fault is left out: {reason}")
        disk = None
    preloaded = SEED % 2 == 0
    server = make_server(
        shared_preload_libraries="backfill" if preloaded else "", max_worker_processes=32,
        backfill__max_workers=24, deadlock_timeout="100ms", jit=False,
    )
    db = disk.create_database(server) if disk else server.create_database()
    return kind(db, Random(SEED), preloaded, disk, *arguments)


class Storm:
    """The faults that suit any work."""

    def __init__(self, db, random, preloaded, disk, loads):
        self.db = db
        self.server = db.server
        self.random = random
        self.preloaded = preloaded
        self.disk = disk
        self.loads = loads
        self.load = self.loads[0]

        # How many of each there are in a hundred or so. What takes seconds is rare.
        self.kinds = {
            self.terminate_worker: 10, self.terminate_scheduler: 4, self.kill_one_of_ours: 5,
            self.kill_a_backend: 5, self.stop_immediately: 5, self.pause_and_resume: 6,
            self.cancel_running_runs: 6, self.cancel_and_retry: 8,
            self.vacuum_full_our_tables: 4, self.reindex_our_tables: 4,
        }
        if self.server.has_extension("pg_repack"):
            self.kinds[self.repack_database] = 2
        if disk:
            self.kinds[self.fill_disk] = 3

    def faults(self, times=2):
        """Every kind so many times, so that even a short storm has them all, then by weight."""
        deck = list(self.kinds) * times
        while True:
            yield from self.random.sample(deck, len(deck))
            deck = [kind for kind, weight in self.kinds.items() for _ in range(weight)]

    def assert_consistent(self):
        for load in self.loads:
            load.assert_consistent()

    def surprises(self):
        """Crashes of what was not killed, and errors in our own code that it could have avoided."""
        lines = re.findall(
            r"^.*(?:terminated by signal (?!9:)|PANIC|ERROR|after an error).*", self.server.log(),
            re.M,
        )
        return [line for line in lines if not re.search(EXPECTED_ERRORS, line)]

    # Processes die.

    def victim(self, kind):
        pids = self.db.column(f"SELECT pid {OURS} AND backend_type ~ %s ORDER BY pid", kind)
        share = self.random.random()
        return pids[int(share * len(pids))] if pids else None

    def terminate_worker(self):
        self.db.run("SELECT pg_terminate_backend(%s)", self.victim("worker"))

    def terminate_scheduler(self):
        self.db.run("SELECT pg_terminate_backend(%s)", self.victim("scheduler"))

    def kill_one_of_ours(self):
        with suppress(ProcessLookupError):
            self.server.crash(self.victim("backfill"))

    def kill_a_backend(self):
        self.server.crash()

    def stop_immediately(self):
        self.server.restart("immediate")
        if not self.preloaded:
            self.act(self.random.choice(["tick()", f"resume({self.load.id})"]))

    # The owner interferes.

    def act(self, call):
        self.db.run(f"SELECT backfill_{call}")

    def pause_and_resume(self):
        self.act(f"pause({self.load.id})")
        self.load.assert_consistent()
        self.act(f"resume({self.load.id})")

    def cancel_running_runs(self):
        self.act("cancel(backfill_id, run_id) FROM backfill_runs"
                 f" WHERE backfill_id = {self.load.id} AND status = 'running'")

    def cancel_and_retry(self):
        self.act(f"cancel({self.load.id})")
        self.act(f"retry({self.load.id})")

    # Maintenance reaches our own tables.

    def ddl(self, sql):
        """DDL that locks several tables may be the victim of a deadlock with a run."""
        while True:
            with suppress(psycopg.errors.DeadlockDetected):
                return self.db.run(sql)

    def for_our_tables(self, command):
        tables = self.db.column(
            "SELECT oid::regclass::text FROM pg_class"
            " WHERE relnamespace = 'backfill_catalog'::regnamespace AND relkind = 'r' ORDER BY 1"
        )
        for table in self.random.sample(tables, len(tables)):
            self.ddl(f"{command} {table}")

    def vacuum_full_our_tables(self):
        self.for_our_tables("VACUUM FULL")

    def reindex_our_tables(self):
        self.for_our_tables("REINDEX TABLE")

    def repack_database(self):
        assert "backfill_catalog.run" in repack(self.db)

    def fill_disk(self):
        self.disk.be_full(self.db, seconds=self.random.uniform(0, 2))


class IntervalStorm(Storm):
    def __init__(self, db, random, preloaded, disk):
        super().__init__(db, random, preloaded, disk, start_loads(db))
        db.run("CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS"
               " 'BEGIN RETURN coalesce(NEW, OLD); END'")
        self.kinds |= {
            self.reload_source_partition: 8, self.reload_target_partition: 4,
            self.vacuum_full_partition: 4, self.cluster_partition: 4, self.rewrite_partition: 4,
            self.rewrite_table: 3, self.add_or_drop_column: 4, self.add_or_drop_index: 4,
            self.add_or_drop_trigger: 4,
        }

    def await_progress(self):
        """Let a few runs succeed, so that every fault meets workers at work, and pick its load."""
        for load in self.loads:
            if load.shows("queued_runs") < 60:
                load.finish()
                load.start()
        self.load = self.random.choice(self.loads)
        enough = self.load.shows("success_runs") + self.random.randint(1, 10)
        self.db.wait_until(
            lambda: self.load.shows(f"success_runs >= {enough} OR finished_at IS NOT NULL")
        )

    # Tables get new files, in which an older snapshot may see no rows at all.

    def table(self):
        return self.random.choice(["source", self.load.target])

    def partition(self, table):
        return f"{table}_{self.load.partition_in_use()}"

    def commit_once_awaited(self, partition, sql):
        """Run a transaction that locks the partition, and commit when a worker waits for it."""
        with self.server.connect(self.db.name) as loader, loader.transaction():
            loader.run(f"LOCK TABLE {partition}; {sql}")
            self.db.wait_until(
                lambda: self.db.value(BLOCKED_BY, loader.info.backend_pid)
                or not partition.endswith(self.load.partition_in_use())
                or self.load.shows("queued_runs = 0")
            )

    def reload(self, partition):
        self.commit_once_awaited(partition, f"""
            CREATE TEMP TABLE saved AS TABLE {partition};
            TRUNCATE {partition};
            INSERT INTO {partition} TABLE saved""")

    def reload_source_partition(self):
        self.reload(self.partition("source"))

    def reload_target_partition(self):
        self.reload(self.partition(self.load.target))

    def vacuum_full_partition(self):
        self.ddl(f"VACUUM FULL {self.partition(self.table())}")

    def cluster_partition(self):
        partition = self.partition(self.table())
        index = self.db.value(
            "SELECT min(indexname) FROM pg_indexes WHERE tablename = %s", partition
        )
        self.commit_once_awaited(partition, f"CLUSTER {partition} USING {index}")

    def rewrite_partition(self):
        partition = self.partition(self.table())
        self.commit_once_awaited(
            partition, f"ALTER TABLE {partition} SET UNLOGGED; ALTER TABLE {partition} SET LOGGED"
        )

    def rewrite_table(self):
        self.ddl(f"ALTER TABLE {self.table()} ALTER amount TYPE int USING amount + 0")

    # The target changes its shape, so that saved plans are wrong.

    def add_or_drop_column(self):
        """The source has to follow, since the statements copy every column."""
        has = self.db.rows("SELECT FROM information_schema.columns WHERE column_name = 'extra'"
                           " AND table_name = 'source'")
        change = "DROP extra" if has else "ADD extra text DEFAULT 'default'"
        tables = [load.target for load in self.loads] + ["source"]
        self.ddl("; ".join(f"ALTER TABLE {table} {change}" for table in tables))

    def add_or_drop_index(self):
        target = self.load.target
        if self.db.value("SELECT to_regclass(%s)", f"{target}_amounts"):
            self.ddl(f"DROP INDEX {target}_amounts")
        else:
            self.ddl(f"CREATE INDEX {target}_amounts ON {target} (date, amount)")

    def add_or_drop_trigger(self):
        target = self.load.target
        if self.db.rows("SELECT FROM pg_trigger WHERE tgrelid = %s::regclass", target):
            self.ddl(f"DROP TRIGGER pass ON {target}")
        else:
            self.ddl(f"CREATE TRIGGER pass BEFORE INSERT OR UPDATE OR DELETE ON {target}"
                     " FOR EACH ROW EXECUTE FUNCTION pass()")
