"""What happens to a generated case once it is loaded: transactions, DDL, and faults in between."""

from collections import Counter

from stale_source import WRITERS

# Only the first writer is ever serializable, so any serialization failure is the watch's doing.
LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
ENDINGS = ["commit", "rollback", "savepoint", "prepared", "prepared and rolled back"]
MOVES = ["transaction", "late commit", "commit during a run", "terminated worker", "redefinition",
         "new params", "dimension write", "TRUNCATE"]
PARTITION_MOVES = ["TRUNCATE of a partition", "detach", "attach", "drop"]
# Most others make every interval stale, which would hide a change that was missed.
WEIGHTS = Counter({"transaction": 8, "late commit": 4, "commit during a run": 3}) + Counter(
    MOVES + PARTITION_MOVES)


class Moves:
    def __init__(self, trial):
        self.trial, self.case, self.seen = trial, trial.case, trial.seen
        self.rng, self.source = trial.case.rng, trial.case.source
        self._prepared = []

    def make(self, favourite=None):
        moves = MOVES + PARTITION_MOVES * bool(self.source.partitions)
        if favourite not in moves:
            (favourite,) = self.rng.choices(moves, [WEIGHTS[move] for move in moves])
        getattr(self, favourite.lower().replace(" ", "_"))()
        self.seen[favourite] += 1
        if self.rng.random() < 0.3:
            self.trial.heal()

    def _begin(self, writer):
        level = self.rng.choice(LEVELS if writer == WRITERS[0] else LEVELS[:2])
        self.trial.write(writer, f"BEGIN ISOLATION LEVEL {level}")
        self.seen[level] += 1

    def _write(self, writer, number=None, kind=None):
        kind = kind or self.rng.choice(self.source.kinds_of_write())
        number = self.source.some_interval() if number is None else number
        sql = self.source.write(kind, writer, number)
        rows = (self.trial.copy if kind == "COPY" else self.trial.write)(writer, sql)
        self.seen[kind] += rows > 0

    def _prepare(self, writer):
        self._prepared.append(f"'case {self.case.number}, writer {writer}'")
        self.trial.write(writer, f"PREPARE TRANSACTION {self._prepared[-1]}")

    def end_prepared(self, verb="COMMIT"):
        while self._prepared:
            self.trial.write(WRITERS[0], f"{verb} PREPARED {self._prepared.pop()}")

    def _loaded_interval(self):
        return self.rng.randrange(self.case.split.runs)

    def transaction(self, number=None):
        writer, ending = self.rng.choice(WRITERS), self.rng.choice(ENDINGS + ["commit"] * 2)
        self._begin(writer)
        if ending == "savepoint":
            # The same interval again, after the write that first touched it has been taken back.
            number = self._loaded_interval() if number is None else number
            self.trial.write(writer, "SAVEPOINT a")
            self._write(writer, number)
            self.trial.write(writer, self.rng.choice(["ROLLBACK TO a", "RELEASE a"]))
        self._write(writer, number)
        if self.rng.random() < 0.4:
            self.trial.write(writer, "SAVEPOINT b")
            self._write(writer)
            self.trial.write(writer, "ROLLBACK TO b" if ending == "savepoint" else "RELEASE b")
        if "prepared" in ending:
            self._prepare(writer)
            self.end_prepared("ROLLBACK" if "rolled back" in ending else "COMMIT")
        else:
            self.trial.write(writer, "ROLLBACK" if ending == "rollback" else "COMMIT")
        self.seen[ending] += 1

    def _leave_open(self, is_prepared):
        """One writer writes and does not commit. The other makes the same interval stale."""
        late, prompt = self.rng.sample(WRITERS, 2)
        number = self._loaded_interval()
        self._begin(late)
        self._write(late, number)
        if is_prepared:
            self._prepare(late)
        self._write(prompt, number, "insert")
        return late

    def late_commit(self):
        is_prepared = self.rng.random() < 0.5
        late = self._leave_open(is_prepared)
        self.trial.heal()
        self.trial.wait_for_backfills()
        if is_prepared:
            self.end_prepared()
        else:
            self.trial.write(late, "COMMIT")

    def _hold_a_run(self):
        """Returns an interval that is being redone, and the pids of the workers that are held."""
        number = self._loaded_interval()
        self._write(self.rng.choice(WRITERS), number, "insert")
        return number, self.trial.heal_and_hold()

    def commit_during_a_run(self):
        number, held = self._hold_a_run()
        self.transaction(number)
        self.seen["a run was held"] += bool(held)
        self.trial.release()

    def terminated_worker(self):
        _, held = self._hold_a_run()
        self.seen["a worker was terminated"] += self.trial.terminate(held)
        self.trial.release()

    def before_a_crash(self):
        """Leaves a transaction open or prepared, and workers in the middle of their runs."""
        if self.rng.random() < 0.6:
            is_prepared = self.rng.random() < 0.7
            self._leave_open(is_prepared)
            self.seen["prepared through a crash"] += is_prepared
            self.seen["a run was lost in a crash"] += bool(self.trial.heal_and_hold())
        else:
            self.transaction()
            self.trial.heal()

    def _redefine(self, define):
        """Half of the time a run of the old definition commits afterwards."""
        if self.rng.random() < 0.5:
            self._hold_a_run()
        define()
        self.trial.release()

    def redefinition(self):
        asset = self.rng.choice(self.rng.choice(self.case.pipelines).assets)
        asset.versions.reverse()
        self._redefine(lambda: self.trial.define_asset(asset))

    def new_params(self):
        pipeline = self.case.pipelines[0]
        pipeline.params["factor"] += 1
        self._redefine(lambda: self.trial.define_pipeline(pipeline))

    def _alter(self, *statements):
        for sql in statements:
            self.trial.write(WRITERS[0], sql)

    def dimension_write(self):
        self._alter(self.source.shop_write())

    def truncate(self):
        self._alter("BEGIN; TRUNCATE src", self.source.load(self.rng, 0.5),
                    self.rng.choice(["COMMIT", "COMMIT", "ROLLBACK"]))

    def _partition(self):
        return self.rng.choice(list(self.source.partitions))

    def truncate_of_a_partition(self):
        self._alter(f"TRUNCATE {self._partition()}")

    def _detach(self):
        name = self._partition()
        is_concurrent = not self.source.has_default and self.rng.random() < 0.5
        self._alter(f"ALTER TABLE src DETACH PARTITION {name}" + " CONCURRENTLY" * is_concurrent)
        self.seen["detach concurrently"] += is_concurrent
        return name

    def _while_it_is_missing(self):
        """A new partition may make intervals stale too, so compare before there is one."""
        self.trial.settle()

    def detach(self):
        name = self._detach()
        self._while_it_is_missing()
        self._alter(f"DROP TABLE {name}", self.source.new_partition(name))

    def attach(self):
        name = self._detach()
        self._while_it_is_missing()
        self._alter(f"UPDATE {name} SET v = v + 3",
                    f"ALTER TABLE src ATTACH PARTITION {name}"
                    f" FOR VALUES {self.source.partitions[name]}")

    def drop(self):
        name = self._partition()
        self._alter(f"DROP TABLE {name}")
        self._while_it_is_missing()
        self._alter(self.source.new_partition(name))
