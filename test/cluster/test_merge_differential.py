"""Random MERGE statements give the rows, triggers, counts or SQLSTATE of PostgreSQL 17's own."""

from collections import namedtuple
from functools import partial
from itertools import combinations

from statement_cases import CHEAP_SCANS, all_series
from statement_tables import ANY_KEY, IMAGE, KEY, SHAPES, TRIGGERS, Abilities, Row, Tables
from statement_trials import Outcome, Trials, outcome

# The WITH clause and the source. These give rows of src, each at most once.
PLAIN_SOURCES = [
    ("", "(SELECT * FROM src WHERE d = :date) AS s"),
    ("", "(SELECT m, x, w, v, d, k FROM src WHERE d::date = :date) AS s"),
    ("", "(SELECT * FROM src WHERE d >= :date OR d IS NULL) s"),
    ("WITH day AS (SELECT * FROM src WHERE d = :date)", "day s"),
]
# Which of two equal values a UNION keeps would depend on its plan.
NORMALIZED = """k::int, d::date, trim_scale(v::numeric) AS v,
                rtrim(lower(w::text COLLATE "default")) AS w"""
OTHER_SOURCES = [
    ("", "src AS s"),
    ("", "(SELECT k, d, v, w || 'z' AS w, x, m FROM src WHERE k < 3) s"),
    ("", "src AS s JOIN shops ON shops.n = s.k"),
    ("", "(src LEFT JOIN shops ON n = k) AS s"),
    ("", "(SELECT k + 1 AS k, d, v, w, x, m FROM t WHERE d = :date) AS s"),
    ("", f"""(SELECT *, NULL::{{x}} AS x, 7 AS m FROM (SELECT {NORMALIZED} FROM t WHERE k < 3
                                                   UNION SELECT {NORMALIZED} FROM src) u) AS s"""),
    ("", """(VALUES (1, :date, 1.0, 'a', NULL::{x}, 7), (2, :date + 1, NULL, 'b', NULL, 8))
            AS s (k, d, v, w, x, m)"""),
    ("WITH s AS (DELETE FROM src WHERE d = :date RETURNING *)", "s"),
]

WHOLE_KEYS = ["t.k = s.k AND t.d = s.d", "s.d = t.d AND (s.k = t.k)", "(t.k, t.d) = (s.k, s.d)"]
ROUNDED_KEY = "t.k = s.k::int AND t.d = s.d::date"
NARROWED_KEYS = [
    f"t.k = s.k AND t.d = s.d AND {condition}"
    for condition in ("t.d = :date", "t.v <= s.v", "t.w = s.w", "t.v = s.v",
                      "s.m = '7'", "t.k > 2")
]
NULL_KEYS = ["t.d = s.d AND t.k IS NOT DISTINCT FROM s.k",
             "t.k = s.k AND t.d IS NOT DISTINCT FROM s.d"]
OTHER_KEYS = [
    "t.k = s.k", "t.d = s.d", "t.k = s.k + 1 AND t.d = s.d", "t.v = s.v AND t.k = s.k",
    "t.w = s.w AND t.d = s.d", ROUNDED_KEY,
]

OF_TARGET = [
    "t.d = :date", "t.d = :date", "t.d >= :date", "t.v > 1", "t.k % 2 = 0 OR t.w IS NULL",
    "CASE WHEN t.w = 'a' THEN true WHEN t.k > 4 THEN t.d = :date END",
    "t.k IN (SELECT n FROM shops WHERE even)",
    "EXISTS (SELECT FROM t AS other WHERE other.k = t.k + 1)",
]
OF_SOURCE = ["s.v > 1", "s.k IS NOT NULL", "s.w <> 'b'", "s.d = :date"]
OF_BOTH = OF_TARGET + OF_SOURCE + ["t.v = s.v", "(t.v, t.w) IS DISTINCT FROM (s.v, s.w)"]

UPDATES = ["UPDATE SET v = t.v + 1", "UPDATE SET t.v = t.v + 2",
           "UPDATE SET (v, w) = ((SELECT count(*) FROM t), DEFAULT)"]
KEY_UPDATES = ["UPDATE SET k = t.k + 1", "UPDATE SET d = t.d + 1"]
USUAL_CLAUSES = ["WHEN MATCHED THEN UPDATE SET *", "WHEN NOT MATCHED THEN INSERT *",
                 "WHEN NOT MATCHED BY SOURCE AND t.d = :date THEN DELETE"]

UPDATE_STARS = [f"UPDATE SET * EXCEPT ({columns})" for columns in ("v", "k, d", "w, x, m")]
INSERT_STARS = ["INSERT * EXCEPT (m)", "INSERT * EXCEPT (w, x)"]


def spelt_out(star):
    """The oracle's target has one more column, where a star notes the row that it overwrote."""
    names = [name for name in Row._fields if name not in star.partition("EXCEPT")[2]]
    columns, values = ", ".join(names), ", ".join(f"s.{name}" for name in names)
    if star.startswith("INSERT"):
        return f"INSERT ({columns}) VALUES ({values})"
    return f"UPDATE SET ({columns}, was) = ({values}, {IMAGE})"


SPELLINGS = {star: spelt_out(star)
             for star in [*UPDATE_STARS, *INSERT_STARS, "UPDATE SET *", "INSERT *"]}
SPELLINGS["SET t.v"] = "SET v"
RETURNING = f"""RETURNING CASE WHEN t.was COLLATE "C" = {IMAGE} THEN 'same'
                               ELSE merge_action() END"""
ORACLE = """
    CREATE FUNCTION try(setup text, merge text, OUT state text, OUT before json, OUT after json,
                        OUT actions text[]) LANGUAGE plpgsql AS $$
    DECLARE
        action text;
    BEGIN
        actions := '{}';
        EXECUTE setup;
        before := tables();
        BEGIN
            FOR action IN EXECUTE merge LOOP
                actions := actions || action;
            END LOOP;
            after := tables();
        EXCEPTION WHEN OTHERS THEN
            state := SQLSTATE;
        END;
    END $$"""

FAULTS = {"21000", "22001", "23505"}

# "plain" if the manual promises to skip every unchanged row, given keys without duplicates.
# "path" is how the target is compared with the source, where that is certain.
Merge = namedtuple("Merge", "sql plain path")


def random_clauses(rng, heads, conditions, actions):
    count = rng.choice([0, 1, 1, 1, 2, 3])
    return [
        f"WHEN {rng.choice(heads)}"
        + (f" AND {rng.choice(conditions)}" if n < count - 1 or rng.random() < 0.5 else "")
        + f" THEN {rng.choice(actions)}"
        for n in range(count)
    ]


def random_whens(rng, changes, usual):
    if rng.random() < usual:
        first = rng.choice([USUAL_CLAUSES[0]] * 2 + ["WHEN MATCHED AND s.k > 1 THEN UPDATE SET *"])
        return [first, *USUAL_CLAUSES[1:rng.choice([1, 2, 3, 3, 3])]]
    kinds = [
        random_clauses(rng, ["MATCHED"], OF_BOTH, ["UPDATE SET *"] * 12 + changes),
        random_clauses(rng, ["NOT MATCHED", "NOT MATCHED BY TARGET"], OF_SOURCE,
                       ["INSERT *"] * 4 + ["DO NOTHING", "INSERT (k, d) VALUES (s.k, s.d)"]),
        random_clauses(rng, ["NOT MATCHED BY SOURCE"], OF_TARGET, changes),
    ]
    clauses = []
    while any(kinds):
        clauses.append(rng.choice([kind for kind in kinds if kind]).pop(0))
    return clauses or USUAL_CLAUSES


def with_exceptions(rng, whens):
    """Also tells whether all updating stars stand for the same columns."""
    update, is_mixed = rng.choice(UPDATE_STARS), rng.random() < 0.3
    return [
        when.replace("UPDATE SET *", rng.choice(["UPDATE SET *", *UPDATE_STARS]) if is_mixed
                     else update).replace("INSERT *", rng.choice(["INSERT *", *INSERT_STARS]))
        for when in whens
    ], not is_mixed


def path_of(series, on, whens):
    if USUAL_CLAUSES[0] not in whens:
        return "a join"
    kinds = series.tables.kinds
    scans = (CHEAP_SCANS in series.settings and on in WHOLE_KEYS and whens[0] == USUAL_CLAUSES[0]
             and all(kind.source == kind.target for kind in (kinds.k, kinds.d)))
    return "a scan" if scans else "either"


def random_merge(series):
    rng, tables = series.rng, series.tables
    changes = ["DELETE", "DELETE", "DO NOTHING", *UPDATES]
    # Under a unique index that is checked at once, moving keys about depends on the order of rows.
    if tables.key == KEY:
        keys = [ROUNDED_KEY] if tables.kinds.k.rounds or tables.kinds.d.rounds else WHOLE_KEYS
    else:
        changes += KEY_UPDATES
        keys = WHOLE_KEYS * 3 + NARROWED_KEYS + NULL_KEYS + ([] if series.spills else OTHER_KEYS)
    on = rng.choice(WHOLE_KEYS if series.must_skip else keys)
    plain_source = series.spills or series.must_skip or rng.random() < 0.55
    with_clause, source = rng.choice(PLAIN_SOURCES if plain_source else OTHER_SOURCES)
    source = source.format(x=tables.kinds.x.source)
    usual = 1 if series.must_skip else 0.7 if series.spills or series.by_worker else 0.35
    whens = random_whens(rng, changes, usual)
    plain = (plain_source and tables.shape not in TRIGGERS
             and on in WHOLE_KEYS + NARROWED_KEYS + NULL_KEYS)
    path = path_of(series, on, whens) if plain else "either"
    if not series.must_skip and rng.random() < 0.35:
        whens, is_uniform = with_exceptions(rng, whens)
        plain &= is_uniform
    return Merge("\n".join([f"{with_clause} MERGE INTO t USING {source} ON {on}", *whens]),
                 plain, path)


def native(oracle, sql, cases):
    """It counts as unchanged the rows that a star wrote again just as they were."""
    for star, columns in SPELLINGS.items():
        sql = sql.replace(star, columns)
    # Its full join needs an equality that can be hashed, which date = timestamp is not.
    sql = sql.replace("ON t.d = s.d", "ON t.d::timestamp = s.d::timestamp")
    with oracle.transaction(force_rollback=True):
        oracle.run("ALTER TABLE t ADD was text[]")
        results = oracle.rows(
            "SELECT try.* FROM unnest(%b::text[], %b::text[]) c (setup, sql), try(setup, sql)",
            [case.setup for case in cases],
            [f"{sql} {RETURNING}".replace(" :date", f" DATE '{case.day}'") for case in cases])
    return [
        Outcome(sqlstate) if sqlstate else outcome(
            before, after, map(actions.count, ("INSERT", "UPDATE", "DELETE", "same")))
        for sqlstate, before, after, actions in results
    ]


def native_errors(oracle, sql, series, case):
    """Which of two faults is met first depends on the plan. Two rows are enough to show either."""
    for pair in combinations(case.source, 2):
        yield native(oracle, sql, [series.case(case.day, case.old, pair)])[0].sqlstate
    for pair in combinations(case.old, 2):
        yield native(oracle, sql, [series.case(case.day, pair, case.source)])[0].sqlstate


def has_one_version_a_key(tables, case, nulls_match):
    """In the source, and but for identical copies in the target."""
    keys = ([tables.key_of(row, "dk") for row in rows if nulls_match or (row.d and row.k)]
            for rows in (map(tables.stored, case.source), set(case.old)))
    return all(len(set(side)) == len(side) for side in keys)


def compare(ours, theirs, may_skip, must_skip):
    assert ours.sqlstate == theirs.sqlstate
    if ours.sqlstate:
        return
    assert ours.rows == theirs.rows
    assert ours.log == theirs.log
    skipped, same = ours.counts.unchanged, theirs.counts.unchanged
    assert (same if may_skip and must_skip else 0) <= skipped <= (same if may_skip else 0)
    assert ours.counts == theirs.counts._replace(
        updated=theirs.counts.updated + same - skipped, unchanged=skipped)
    assert ours.kept >= theirs.kept and ours.kept.total() == theirs.kept.total() + skipped


def test_merge_does_what_postgresql_17_does(db, make_server, tmp_path):
    oracle = make_server(version=17).connect()
    abilities = Abilities.of(db, oracle)
    trials = Trials(db, abilities, tmp_path, ["21000", "a scan", "a join", "EXCEPT"])
    abilities.prepare(oracle)
    oracle.run(ORACLE)
    make_tables = partial(Tables, abilities, SHAPES, ANY_KEY)

    for series in all_series(make_tables, trials.lacking, trials.connection, oracle):
        sql, plain, path = random_merge(series)
        for case, ours, theirs in zip(
            series.cases, trials.outcomes(series, sql), native(oracle, sql, series.cases)
        ):
            with trials.explaining(series, case, sql):
                if ours.sqlstate and theirs.sqlstate not in (None, ours.sqlstate):
                    assert len(case.source) < 100 and theirs.sqlstate in FAULTS
                    assert ours.sqlstate in native_errors(oracle, sql, series, case)
                    continue
                compare(ours, theirs, series.skip_unchanged,
                        plain and has_one_version_a_key(series.tables, case, "NOT DISTINCT" in sql))
            if not ours.sqlstate and ours.counts.unchanged:
                trials.note(series, case, ours, ours.kept - theirs.kept)
                trials.seen[path] += 1
                trials.seen["EXCEPT"] += "SET * EXCEPT" in sql

    trials.assert_variety()
    assert {key for key in trials.seen if key[0].isdigit()} <= FAULTS
