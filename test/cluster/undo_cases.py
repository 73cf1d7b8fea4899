"""Generated backfills to undo: tables of many shapes, a way to split, and scripts that write them.

Each case has a schema of its own, with the tables t and u, a source for each, and a counter that
every run may write. Rows of u may refer to those of t.
"""

import random

# A type, and its values. Some are equal but not the same, and some have no equality at all.
PAYLOADS = [
    ("numeric", ["1.0", "1.00", "'NaN'", "-7"]),
    ("float8", ["'0'", "'-0'", "'NaN'", "0.1"]),
    ("json", ["'{}'", "'{ }'", "'{\"a\": 1, \"a\": 2}'", "'null'"]),
    ("point", ["'(0,0)'", "'(0,1e-300)'"]),
    ("interval", ["'1 day'", "'24 hours'"]),
    ("int[]", ["'{1}'", "'[0:0]={1}'", "'{NULL}'", "'{}'"]),
    ("bytea", ["''", "'\\x00'"]),
    ("text", ["''", "'é'", "repeat('long', 3000)",
              "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 200) i)"]),
]
KEYS = ["PRIMARY KEY (id, day)", "UNIQUE (id, day)", "UNIQUE (id, day) DEFERRABLE", None]
REFERENCES = ["ON DELETE NO ACTION", "INITIALLY DEFERRED",
              "ON DELETE CASCADE", "ON DELETE RESTRICT"]
COLUMNS = "id, day, n, a, b, place"
DAYS = 4
IDS = 8 * DAYS

# The arguments of backfill_create, and the condition that a row of the alias is the run's.
SPLITS = {
    "time": ({"start_at": "2025-01-01", "end_at": f"2025-01-0{DAYS}"}, "{0}.day = :date"),
    "key": ({"over": "ids", "batch_size": 9}, ":in_batch({0})"),
    "value": ({"for_each": "SELECT unnest('{2,0,1}'::int[]) AS part"}, "{0}.id % 3 = :part"),
}

SOURCE = "SELECT * FROM {t}_source s WHERE {s}"
LACKING = "NOT EXISTS (SELECT FROM {t} x WHERE (x.id, x.day) = (s.id, s.day))"
MERGE = f"MERGE INTO {{t}} AS t USING ({SOURCE}) AS s ON t.id = s.id AND t.day = s.day "
WRITES = {
    "update": "UPDATE {t} AS t SET n = n + 1, b = {b} WHERE {own} AND id % 4 <> {k}",
    "update to the same": "UPDATE {t} AS t SET a = {a} WHERE {own}",
    "swap": "UPDATE {t} AS t SET place = -place WHERE {own};"
            " UPDATE {t} AS t SET place = CASE WHEN EXISTS (SELECT FROM {t} x"
            " WHERE x.day = t.day AND x.place = -(-t.place # 12) AND {x}) THEN -place # 12"
            " ELSE -place END WHERE {own}",
    "insert": f"INSERT INTO {{t}} ({{columns}}) {SOURCE} AND {LACKING}",
    "merge": MERGE + "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
    "merge except": MERGE + "WHEN MATCHED THEN UPDATE SET * EXCEPT (a)"
                            " WHEN NOT MATCHED THEN INSERT * EXCEPT (b)",
    "plain merge": MERGE + "WHEN MATCHED AND s.n > 0 THEN UPDATE SET n = t.n + s.n, a = s.a",
}
REMOVALS = {
    "delete": "DELETE FROM {t} AS t WHERE {own} AND id % 4 = {k}",
    "delete and insert": "DELETE FROM {t} AS t WHERE {own}; INSERT INTO {t} ({columns}) " + SOURCE,
    "merge by source": WRITES["merge"] + " WHEN NOT MATCHED BY SOURCE AND {own} THEN DELETE",
    "replace using": "INSERT INTO {t} ({columns}) REPLACE USING (id) " + SOURCE,
    "replace on": "INSERT INTO {t} t ({columns}) REPLACE ON t.id = s.id (" + SOURCE + ") s",
    "replace where": "INSERT INTO {t} AS t ({columns}) REPLACE WHERE {own} " + SOURCE,
}
UPSERT = {"upsert": "INSERT INTO {t} AS t ({columns}) " + SOURCE +
                    " ON CONFLICT (id, day) DO UPDATE SET n = t.n + 1, b = excluded.b"}
KEYLESS = {
    "double": "INSERT INTO {t} ({columns}) SELECT {columns} FROM {t} t"
              " WHERE {own} AND id % 4 = {k}",
}
# Only the reverse order of the runs leads back from this.
COUNT = "UPDATE counter SET n = n * 2 + 1"


class Table:
    def __init__(self, chance, name, reference):
        self.chance, self.name, self.reference = chance, name, reference
        self.is_parent = reference and name == "t"
        self.key = KEYS[0] if self.is_parent else chance.choice(KEYS)
        self.a, self.b = chance.sample(PAYLOADS, 2)

    def value(self, payload):
        return f"({self.chance.choice([*payload[1], 'NULL'])})::{payload[0]}"

    def rows(self, ids):
        return ", ".join(
            f"({id}, date '2025-01-01' + {id % DAYS}, {self.chance.randrange(3)},"
            f" {self.value(self.a)}, {self.value(self.b)})" for id in ids)

    def create(self):
        chance, name = self.chance, self.name
        is_partitioned = chance.random() < 0.4
        extras = chance.choice(["", ", twice int GENERATED ALWAYS AS (n * 2) STORED"])
        if self.key:
            extras += f", {self.key}" + chance.choice(["", ", UNIQUE (place, day)"])
        if self.reference and not self.is_parent:
            extras += f", FOREIGN KEY (id, day) REFERENCES t {self.reference}"
        yield (f"CREATE TABLE {name} (id int NOT NULL, gone text, day date, n int, a {self.a[0]},"
               f" b {self.b[0]}, place serial {extras})"
               + " PARTITION BY RANGE (day)" * is_partitioned)
        if is_partitioned:
            yield (f"CREATE TABLE {name}1 PARTITION OF {name}"
                   " FOR VALUES FROM (MINVALUE) TO ('2025-01-03')")
        yield f"ALTER TABLE {name} DROP gone"
        if is_partitioned:
            yield f"CREATE TABLE {name}2 PARTITION OF {name} DEFAULT"
        if not self.key and chance.random() < 0.5:
            yield f"CREATE INDEX ON {name} (day)"

    def fill(self, present, offered):
        for table, ids in [(self.name, present), (f"{self.name}_source", offered)]:
            if table != self.name:
                yield f"CREATE TABLE {table} AS SELECT {COLUMNS} FROM {self.name} LIMIT 0"
            yield (f"INSERT INTO {table} ({COLUMNS}) SELECT *, column1 + 16"
                   f" FROM (VALUES {self.rows(ids)}) v")

    def write(self, condition):
        """The kind of a statement, and its SQL."""
        kinds = WRITES | ({} if self.is_parent else REMOVALS)
        if self.key in KEYS[:2]:
            kinds |= UPSERT
        elif not self.key:
            kinds |= KEYLESS
        if self.is_parent and self.reference in REFERENCES[2:]:
            del kinds["swap"]  # docs/undo.md says why that is a conflict
        kind = self.chance.choice(sorted(kinds))
        return kind, kinds[kind].format(
            t=self.name, own=condition.format("t"), s=condition.format("s"),
            x=condition.format("x"), k=self.chance.randrange(4), a=self.value(self.a),
            b=self.value(self.b), columns=COLUMNS)


class Case:
    tables = ("t", "u", "counter")

    def __init__(self, seed, number):
        self.number, self.schema = number, f"case{number}"
        self.chance = chance = random.Random(f"{seed} {number}")
        reference = chance.choice(REFERENCES) if chance.random() < 0.3 else None
        t, u = Table(chance, "t", reference), Table(chance, "u", reference)
        parents = chance.sample(range(IDS), 24)
        children = parents if reference else range(IDS)
        self.setup = [
            f"CREATE SCHEMA {self.schema}", f"SET search_path = {self.schema}, public",
            f"CREATE TABLE ids AS SELECT generate_series(0, {IDS - 1}) id",
            "ALTER TABLE ids ADD PRIMARY KEY (id)", "CREATE TABLE counter AS SELECT 0::numeric n",
            *t.create(), *t.fill(parents, chance.sample(range(IDS), 20)),
            *u.create(), *u.fill(chance.sample(children, 18), chance.sample(children, 18))]

        self.split = chance.choice(sorted(SPLITS))
        arguments, condition = SPLITS[self.split]
        self.arguments = arguments | {"allow": ["grain", "unbounded_delete"], "parallelism": 1}
        writes = [chance.choice([t, u]).write(condition) for _ in range(chance.randint(1, 4))]
        # After a swap, the source's values of "place" would not be unique.
        writes.sort(key=lambda write: write[0] == "swap")
        self.kinds = {kind for kind, _ in writes}
        self.statements = [sql for _, sql in writes]
        if chance.random() < 0.5:
            self.statements.append(COUNT)
        else:
            self.arguments["parallelism"] = 3
        self.work = ";\n".join(self.statements)
        if self.split == "time" and chance.random() < 0.4:
            self.split, self.work = "pipeline", self.schema

    def story(self):
        return ";\n".join([f"-- case {self.number}: {self.split}, {self.arguments}",
                           *(sql[:300] for sql in self.setup), *self.statements])
