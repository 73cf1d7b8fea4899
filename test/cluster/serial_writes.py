"""Generated statements that write a table, each with its meaning in PostgreSQL's own SQL."""

from collections import namedtuple

from serial_queries import MODULUS, STAMP, TOTAL, Queries
from serial_tables import KEYS_WITH_TIME, KEYS_WITHOUT_TIME, Table
from serial_times import DATE, EVERYTHING, OWN

# Both have markers. "sql" is None for a statement that only the plain SQL needs.
Statement = namedtuple("Statement", "sql plain")

# The twists that need a certain kind of statement, each with those kinds.
FORMS = {
    None: ["append", "replace_where", "replace_where", "replace_using", "replace_using",
           "delete_insert", "merge", "merge", "merge_by_source", "upsert", "upsert",
           "insert_missing", "update", "update_from", "delete_returning", "values",
           "merge_narrowed_by_on"],
    "shifted match": ["merge", "merge", "insert_missing", "update_from", "merge_narrowed_by_on"],
    "loose condition": ["replace_where", "delete_insert", "merge_by_source", "update",
                        "delete_returning"],
    "timeless key": ["replace_using", "merge", "upsert", "insert_missing", "update_from", "values"],
    "moved": ["replace_using", "delete_insert", "merge", "merge_by_source", "upsert",
              "insert_missing", "update", "delete_returning", "merge_moving", "merge_moving"],
}
# These could break a unique key, of any kind or of one without the time.
NEED_NO_KEY = {"append", "delete_returning", "merge_moving"}
NEED_TIME_IN_KEY = {"replace_where", "delete_insert", "merge_by_source"}


def ordinary(sql):
    return Statement(sql, sql)


def mixed(old, new):
    """Gives another result in any other order."""
    return f"({old} * 31 + {new}) % {MODULUS}"


def forms_for(target, twists):
    forms = FORMS[next((twist for twist in FORMS if twist in twists), None)]
    if not target.key:
        return [form for form in forms if form != "upsert"]
    unfit = NEED_NO_KEY | (set() if "time" in target.key else NEED_TIME_IN_KEY)
    if twists & {"moved", "loose condition"}:
        unfit |= {"delete_insert"}
    if "moved" in twists:
        unfit |= {"update"}
    if "shifted match" in twists:
        unfit |= {"merge", "insert_missing"}
    return [form for form in forms if form not in unfit]


class Script(Queries):
    """Statements that make one write. "tables" has those that they need to stage rows in."""

    def __init__(self, number, speller, twists, source, target, lookup):
        super().__init__(speller, twists)
        self.number = number
        self.source, self.target, self.lookup = source, target, lookup
        self.window = speller.wide_window() if "wide" in twists else OWN
        self.key = target.key or self.rng.choice(
            KEYS_WITHOUT_TIME if "timeless key" in twists else KEYS_WITH_TIME)
        self.statements, self.tables = [], []

    def write(self, form):
        getattr(self, form)()

    def _add(self, sql, plain=None):
        self.statements.append(Statement(sql, plain or sql))

    def _name(self):
        return self.target.view() if self.rng.random() < 0.15 else self.target.name

    def _condition(self):
        """Selects the rows of the target, which is "t", that the run is to change."""
        target, spell = self.target, self.speller.condition
        condition = spell(target.clock, "t", self.window)
        if "loose condition" not in self.twists:
            return condition + self.rng.choice([""] * 5 + [" AND t.id > 0"])
        by_due = spell(target.due, "t", self.window)
        elsewhere = target.clock.decode("t").date_in("Asia/Tokyo").sql
        return self.rng.choice([
            f"({condition} OR t.id = 1)", f"({condition} OR {by_due})", by_due,
            f"CASE WHEN t.id = 1 THEN {by_due} ELSE {condition} END",
            f"({condition}) = (t.id > 1)",
            spell(DATE._replace(decoding=elsewhere, is_sorted=False, markers=None), "t", OWN)])

    def _equal(self, key):
        return " AND ".join(f"t.{column} = s.{column}" for column in self.target.columns_of(key))

    def _matching(self):
        """Gives each row of the target at most one of the source."""
        if "shifted match" not in self.twists or "time" not in self.key:
            return self._equal(self.key)
        clock, length = self.target.clock, self.rng.choice([-1, 1]) * self.split.length
        if clock.is_daily and self.split.unit == "day" and self.rng.random() < 0.5:
            sides = clock.of("t"), clock.encode(clock.decode("s").plus(length, "day"))
        else:
            sides = clock.encode(self.moved(self.target, "t")), clock.of("s")
        pairs = [*zip(*sides), *[("t.id", "s.id")] * ("id" in self.key)]
        return " AND ".join(f"{left} = {right}" for left, right in pairs)

    def _new_value(self, source):
        """For SET, which may take over the lookup from the query."""
        if self.lookup and self.rng.random() < 0.6:
            source += f" + (SELECT {TOTAL} {self.looked_up(self.lookup)})"
            self.lookup = None
        return f"v = {mixed('t.v', source)}"

    def _new_time(self):
        values = self.target.clock.encode(self.moved(self.target, "t"))
        return ", ".join(f"{c} = {value}" for c, value in zip(self.target.clock.columns, values))

    def _query(self, key):
        """The rows to write, which may first be put in a temporary or a staging table."""
        query = self.rows(self.source, self.target, self.window, key, self.lookup)
        if "staging" in self.twists:
            stage = Table(f"stage{self.number}", self.split, self.target.clock)
            self.tables.append(stage)
            self._add(f"{self.rng.choice(['TRUNCATE', 'DELETE FROM'])} {stage.name}")
            self._add(f"INSERT INTO {stage.name} {query}")
            return f"SELECT * FROM {stage.name}"
        if self.rng.random() < 0.08:
            batch = f"batch{self.number}"
            self.statements += [Statement(None, f"DROP TABLE IF EXISTS pg_temp.{batch}"),
                                ordinary(f"CREATE TEMP TABLE {batch} ON COMMIT DROP AS {query}")]
            return f"SELECT * FROM {batch}"
        return query

    def refill(self):
        query = self._query(None)
        self._add(f"{self.rng.choice(['TRUNCATE', 'DELETE FROM'])} {self.target.name}")
        self._add(f"INSERT INTO {self.target.name} {query}")

    def append(self):
        self._add(f"INSERT INTO {self._name()} {self._query(None)}")

    def insert_missing(self):
        name = self._name()
        self._add(f"INSERT INTO {name} SELECT * FROM ({self._query(self.key)}) s"
                  f" WHERE NOT EXISTS (SELECT FROM {name} t WHERE {self._matching()})")

    def delete_insert(self):
        query = self._query(self.target.key)
        self._add(f"DELETE FROM {self._name()} t WHERE {self._condition()}")
        self._add(f"INSERT INTO {self._name()} {query}")

    def _replace(self, clause, query, gone, fits, alias=""):
        name = self._name()
        # Counting the deleted rows makes the DELETE come first.
        self._add(
            f"INSERT INTO {name} AS t {self.rng.choice(['', 'BY NAME '])}REPLACE {clause} {query}"
            + alias,
            f"WITH new AS ({query}), gone AS (DELETE FROM {name} t WHERE {gone} RETURNING 1)"
            f" INSERT INTO {name} SELECT * FROM new t"
            f" WHERE (SELECT count(*) FROM gone) >= 0 AND must({fits})")

    def replace_where(self):
        query, condition = self._query(self.target.key), self._condition()
        if self.twists - {"wide", "staging", "wide lookup", "deceptive lookup"}:
            query = f"SELECT * FROM ({query}) t WHERE {condition}"
        self._replace(f"WHERE {condition}", query, condition, condition)

    def replace_using(self):
        key = ("time",) if "time" in self.key and self.rng.random() < 0.5 else self.key
        clause = f"USING ({', '.join(self.target.columns_of(key))})"
        query, alias = self._query(self.target.key), ""
        if self.rng.random() < 0.4:
            clause, query, alias = f"ON {self._equal(key)}", f"({query})", " AS s"
        self._replace(clause, query,
                      f"EXISTS (SELECT FROM new s WHERE {self._equal(key)})", "true", alias)

    def _on_conflict(self):
        every = ", ".join(f"{column} = excluded.{column}" for column in self.target.columns)
        action = self.rng.choice([lambda: "NOTHING", lambda: f"UPDATE SET {every}",
                                  lambda: f"UPDATE SET {self._new_value('excluded.v')}"])()
        return f"ON CONFLICT ({', '.join(self.target.columns_of(self.key))}) DO {action}"

    def upsert(self):
        on_conflict = self._on_conflict()
        self._add(f"INSERT INTO {self._name()} AS t {self._query(self.key)} {on_conflict}")

    def values(self):
        """One row for the run, with its columns in any order."""
        target = self.target
        on_conflict = self._on_conflict() if target.key else ""
        time = self.speller.first_day() if target.clock.is_daily else self.speller.start()
        total = f"(SELECT sum(n.v) % {MODULUS} FROM ({self._query(None)}) n)"
        due = target.due.encode(self.speller.start().plus(1, self.split.unit))
        pairs = list(zip(target.columns,
                         [*target.clock.encode(time), "1", f"coalesce({total}, 0)", *due]))
        self.rng.shuffle(pairs)
        columns, values = (", ".join(side) for side in zip(*pairs))
        self._add(f"INSERT INTO {self._name()} AS t ({columns}) VALUES ({values}) {on_conflict}")

    def _merge(self):
        """The statement, the same without stars, and the target's rows that nothing matches."""
        columns, on = self.target.columns, self._matching()
        if not self.target.key and self.rng.random() < 0.25:
            on += f" AND {self.speller.condition(self.target.clock, 't', self.window)}"
        every = "UPDATE SET " + ", ".join(f"{column} = s.{column}" for column in columns)
        update = Statement("UPDATE SET *", every)
        insert = Statement("INSERT *", f"INSERT VALUES ({', '.join(f's.{c}' for c in columns)})")
        if self.rng.random() < 0.3:
            update = ordinary(f"UPDATE SET {self._new_value('s.v')}")
        else:
            update = self.rng.choice([update, update, *map(ordinary, [every, "DO NOTHING"])])
        query = self._query(self.key)
        insert = self.rng.choice([insert, insert, ordinary(insert.plain)])
        delete = self.rng.choice([""] * 4 + [" WHEN MATCHED AND s.v % 3 = 0 THEN DELETE"])
        sql, plain = (f"MERGE INTO {self.target.name} t USING ({query}) s ON {on}{delete}"
                      f" WHEN MATCHED THEN {matched} WHEN NOT MATCHED THEN {unmatched}"
                      for matched, unmatched in zip(update, insert))
        return sql, plain, f"NOT EXISTS (SELECT FROM ({query}) s WHERE {on})"

    def merge(self):
        self._add(*self._merge()[:2])

    def merge_by_source(self):
        sql, plain, unmatched = self._merge()
        name, condition, change = self.target.name, self._condition(), f"v = {mixed('t.v', STAMP)}"
        action, command = self.rng.choice([("DELETE", f"DELETE FROM {name} t")] * 2 + [
            (f"UPDATE SET {change}", f"UPDATE {name} t SET {change}")])
        self._add(f"{sql} WHEN NOT MATCHED BY SOURCE AND {condition} THEN {action}",
                  f"WITH others AS ({command} WHERE {condition} AND {unmatched}) {plain}")

    def merge_moving(self):
        """Matches the run's own rows, and gives them another time."""
        self.twists = self.twists - {"moved"}
        changes = f"{self._new_value('s.v')}, {self._new_time()}"
        self._add(f"MERGE INTO {self.target.name} t USING ({self._query(self.key)}) s"
                  f" ON {self._matching()} WHEN MATCHED THEN UPDATE SET {changes}")

    def merge_narrowed_by_on(self):
        change, window = self._new_value("s.v"), self.window
        self.window = EVERYTHING
        narrowed = self.speller.condition(self.target.clock, "s", window)
        self._add(f"MERGE INTO {self.target.name} t USING ({self._query(self.key)}) s"
                  f" ON {self._matching()} AND {narrowed} WHEN MATCHED THEN UPDATE SET {change}")

    def update(self):
        changes, condition = self._new_value(STAMP), self._condition()
        if self.lookup:
            condition += f" AND t.id <= (SELECT {TOTAL} % 3 + 1 {self.looked_up(self.lookup)})"
        if "moved" in self.twists:
            changes += f", {self._new_time()}"
        self._add(f"UPDATE {self._name()} t SET {changes} WHERE {condition}")

    def update_from(self):
        self._add(f"UPDATE {self._name()} t SET {self._new_value('s.v')}"
                  f" FROM ({self._query(self.key)}) s WHERE {self._matching()}")

    def delete_returning(self):
        time = self.moved(self.target, "g") if "moved" in self.twists else None
        self._add(f"WITH g AS (DELETE FROM {self._name()} t WHERE {self._condition()} RETURNING *)"
                  f" INSERT INTO {self._name()}"
                  f" SELECT {self.target.select_list('g', time, mixed('g.v', STAMP))} FROM g")
