"""Random tables for the differential tests: a target "t" and a source "src"."""

from collections import namedtuple
from dataclasses import dataclass

from statement_values import CASELESS, KINDS, LONG, TYPES

Row = namedtuple("Row", "k d v w x m")

SCHEMA = """
    CREATE TABLE shops AS SELECT n, n % 2 = 0 AS even FROM generate_series(1, 5) AS n;
    CREATE TABLE log (line text);

    -- A cast to text would drop the padding of a char(n).
    CREATE FUNCTION printed(anyelement) RETURNS text STABLE LANGUAGE sql
        AS 'SELECT CASE WHEN num_nulls($1) = 0 THEN concat($1) END';
    CREATE FUNCTION tables() RETURNS json LANGUAGE plpgsql AS $$
    BEGIN
        RETURN json_build_array(
            (SELECT json_object_agg(concat(tableoid, ctid), IMAGE) FROM t), ARRAY(TABLE log));
    END $$;
    -- A value that still fills a quarter of a page has been moved out of line, if that is allowed.
    CREATE FUNCTION toasted() RETURNS json LANGUAGE plpgsql AS $$
    BEGIN
        RETURN (SELECT coalesce(json_agg(json_build_array(IMAGE, feature)), '[]')
                FROM t JOIN pg_attribute ON attrelid = t.tableoid AND attname = 'x', unnest(ARRAY[
                    CASE WHEN pg_column_compression(x) IS NOT NULL THEN 'compressed' END,
                    CASE WHEN pg_column_size(x) > 2100 AND attstorage IN ('x', 'e')
                         THEN 'out of line' END]) AS feature
                WHERE feature IS NOT NULL);
    END $$;

    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO log VALUES (concat(TG_LEVEL, ' ', TG_OP, ' ', (OLD.k, OLD.d, OLD.v, OLD.w),
                                       (NEW.k, NEW.d, NEW.v, NEW.w)));
        RETURN NULL;
    END $$;
    CREATE FUNCTION audit_table() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO log SELECT concat_ws(' ', TG_OP, count(*), sum(k)) FROM changed;
        RETURN NULL;
    END $$;
    CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF TG_OP = 'DELETE' THEN RETURN CASE WHEN OLD.k <> 3 THEN OLD END; END IF;
        NEW.v := NEW.v + 10;
        RETURN NEW;
    END $$"""
IMAGE = f"ARRAY[{', '.join(f'printed(t.{name})' for name in Row._fields)}]"

AUDITED = """CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON t
                 FOR EACH ROW EXECUTE FUNCTION audit()"""
MEDDLED = f"""{AUDITED};
    CREATE TRIGGER meddle BEFORE INSERT OR UPDATE OR DELETE ON t
        FOR EACH ROW EXECUTE FUNCTION meddle();
    CREATE TRIGGER ahead BEFORE INSERT OR UPDATE OR DELETE ON t EXECUTE FUNCTION audit();
    CREATE TRIGGER updated AFTER UPDATE ON t REFERENCING NEW TABLE AS changed
        EXECUTE FUNCTION audit_table();
    CREATE TRIGGER deleted AFTER DELETE ON t REFERENCING OLD TABLE AS changed
        EXECUTE FUNCTION audit_table()"""
TRIGGERS = {"audited": AUDITED, "meddled": MEDDLED}

PARTITIONS = {
    "RANGE (d)": ["FOR VALUES FROM (MINVALUE) TO ('2025-03-04')",
                  "FOR VALUES FROM ('2025-03-04') TO ('2025-03-06')", "DEFAULT"],
    "HASH (k)": [f"FOR VALUES WITH (MODULUS 2, REMAINDER {n})" for n in range(2)],
    "LIST (v)": ["FOR VALUES IN (2)", "DEFAULT"],
}
KEY = "UNIQUE (d, k)"
DEFERRABLE_KEY = f"{KEY} DEFERRABLE"
KEY_WITH_NULLS = "UNIQUE NULLS NOT DISTINCT (d, k)"

# What is special about a target, and the keys that it can then have.
ANY_KEY = [None, None, KEY, KEY, DEFERRABLE_KEY]
SHAPES = {
    "plain": [*ANY_KEY, KEY_WITH_NULLS], "identity": ANY_KEY, "inherited": [None],
    "audited": ANY_KEY, "meddled": [None],
    "RANGE (d)": ANY_KEY, "HASH (k)": ANY_KEY, "LIST (v)": [None],
}


@dataclass(frozen=True)
class Abilities:
    """What all the servers of a test were built with."""

    icu: bool
    compressions: list[str]

    @classmethod
    def of(cls, *connections):
        def everywhere(query):
            return all(connection.value(f"SELECT EXISTS ({query})") for connection in connections)

        lz4 = everywhere("SELECT FROM pg_settings WHERE 'lz4' = ANY (enumvals)")
        return cls(everywhere("SELECT FROM pg_collation WHERE collname = 'und-x-icu'"),
                   ["pglz", "lz4"] if lz4 else ["pglz"])

    def prepare(self, connection):
        connection.run(f"{TYPES}; {SCHEMA.replace('IMAGE', IMAGE)}; {CASELESS * self.icu}")


class Tables:
    def __init__(self, abilities, shapes, keys, rng, must_skip):
        self.compressions = abilities.compressions
        self.shape = rng.choice(["plain"] * 6 + list(PARTITIONS if must_skip else shapes))
        self.key = rng.choice([key for key in SHAPES[self.shape] if key in keys])
        # A source that is laid out just like the target invites shortcuts.
        self.alike = rng.random() < 0.3
        uncast = Row._fields if self.alike else "kd" if must_skip else ""
        self.kinds = Row(*(
            rng.choice([kind for kind in KINDS[name]
                        if (kind.source == kind.target or name not in uncast)
                        and (abilities.icu or "caseless" not in kind.source + kind.target)])
            for name in Row._fields))
        self.order = [*rng.sample("kdvwx", 5), "m"]
        self.features = {"a cast" for kind in self.kinds if kind.source != kind.target}
        self.features |= {"a key" if self.key else "no key"}
        self._virtual = rng.random() < 0.5
        self._definition = ";\n".join([
            "DROP TABLE IF EXISTS t, src CASCADE; DELETE FROM log",
            *self._target(rng), *self._source(rng)])

    def definition(self, version):
        virtual = self._virtual and version >= 18
        return self._definition.replace(" STORED", " VIRTUAL" if virtual else " STORED")

    def _create(self, rng, table, columns, rest=""):
        columns, untidy = list(columns), rng.random() < (0.1 if self.alike else 0.4)
        if untidy:
            columns.insert(rng.randint(0, len(columns)), f"gone {rng.choice(['int', 'text'])}")
        yield f"CREATE TABLE {table} ({', '.join(columns)}) {rest}"
        if untidy:
            yield f"ALTER TABLE {table} DROP gone"
            if table == ("part1" if self.shape in PARTITIONS else "t"):
                self.features.add("a dropped column")
        if any(text in value for text in LONG for value in self.kinds.x.values):
            storage = rng.choice(["EXTENDED", "EXTENDED", "EXTERNAL", "MAIN", "PLAIN"])
            yield f"ALTER TABLE {table} ALTER x SET STORAGE {storage}"

    def _target(self, rng):
        columns = [f"{name} {getattr(self.kinds, name).target}" for name in self.order[:-1]]
        if self.shape == "identity":
            columns.insert(rng.randint(0, 5), "id int GENERATED ALWAYS AS IDENTITY")
        elif rng.random() < 0.15:
            columns.insert(rng.randint(0, 5), "twice numeric GENERATED ALWAYS AS (v * 2) STORED")

        bounds = PARTITIONS.get(self.shape, [])
        yield from self._create(rng, "t", columns, f"PARTITION BY {self.shape}" if bounds else "")
        for n, bound in enumerate(bounds):
            order = rng.choice([columns, rng.sample(columns, len(columns))])
            self.features.add("partitions" if order == columns else "a reordered partition")
            yield from self._create(rng, f"part{n}", order)
            yield f"ALTER TABLE t ATTACH PARTITION part{n} {bound}"
        if self.shape == "inherited":
            yield from self._create(rng, "child", ["own int", *rng.sample(columns, len(columns))])
            yield "ALTER TABLE child INHERIT t"
        yield f"ALTER TABLE t ADD m {self.kinds.m.target} DEFAULT 7"
        if self.key:
            yield f"ALTER TABLE t ADD {self.key}"
        elif rng.random() < 0.3:
            yield "CREATE INDEX ON t (d)"
        if self.shape in TRIGGERS:
            yield TRIGGERS[self.shape]

    def _source(self, rng):
        columns = [f"{name} {getattr(self.kinds, name).source}" for name in self.order]
        if not self.alike:
            columns = rng.sample([*columns, "extra int"], len(columns) + 1)
        yield from self._create(rng, "src", columns)

    def stored(self, row):
        """A row of the source as the target would hold it."""
        return Row(*(value and kind.stored(value) for kind, value in zip(self.kinds, row)))

    def key_of(self, row, columns):
        """The same for stored rows that are equal in these columns. NULL equals NULL."""
        values = ((getattr(self.kinds, name), getattr(row, name)) for name in columns)
        return tuple(None if value is None else kind.equal(value) for kind, value in values)

    def without_duplicates(self, rows):
        """The rows, of either side, that a unique key on (d, k) would let into the target."""
        kept = {}
        for n, row in enumerate(rows):
            key = self.key_of(self.stored(row), "dk")
            kept[n if None in key and self.key != KEY_WITH_NULLS else key] = row
        return list(kept.values())
