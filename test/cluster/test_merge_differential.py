"""Random MERGE statements give the rows, triggers, counts or SQLSTATE of PostgreSQL 17's own."""

import random
from collections import Counter
from itertools import combinations

import psycopg

from statement_cases import (
    CASES, DAY, KEYED, SEED, TARGETS, Outcome, attempt, create_tables, load, random_rows,
    shown_tables,
)

# The WITH clause and the source.
SOURCES = [
    ("", "(SELECT * FROM src WHERE d = :date) AS s"),
    ("", "(SELECT * FROM src WHERE d = :date) AS s"),
    ("", "src AS s"),
    ("", "(SELECT * FROM src WHERE d >= :date OR d IS NULL) s"),
    ("", "(SELECT k, d, v, w || 'z' AS w FROM src WHERE k < 3) s"),
    ("", "src AS s JOIN shops ON shops.n = s.k"),
    ("", "(src LEFT JOIN shops ON n = k) AS s"),
    ("", "(SELECT k + 1 AS k, d, v, w FROM t WHERE d = :date) AS s"),
    # Which of 1.0 and 1.00 a UNION keeps would depend on its plan.
    ("", """(SELECT k, d, trim_scale(v) AS v, w FROM t WHERE k < 3
             UNION SELECT k, d, trim_scale(v), w FROM src) AS s"""),
    ("", "(VALUES (1, :date, 1.0, 'a'), (2, :date + 1, NULL, 'b')) AS s (k, d, v, w)"),
    ("WITH day AS (SELECT * FROM src WHERE d = :date)", "day s"),
    ("WITH s AS (DELETE FROM src WHERE d = :date RETURNING *)", "s"),
]
WHOLE_KEYS = ["t.k = s.k AND t.d = s.d", "s.d = t.d AND (s.k = t.k)", "(t.k, t.d) = (s.k, s.d)"]
OTHER_KEYS = [
    "t.k = s.k AND t.d = s.d AND t.d = :date",
    "t.k = s.k AND t.d = s.d AND t.v <= s.v",
    "t.d = s.d AND t.k IS NOT DISTINCT FROM s.k",
    "t.k = s.k AND t.d IS NOT DISTINCT FROM s.d",
    "t.k = s.k", "t.d = s.d", "t.k = s.k + 1 AND t.d = s.d", "t.v = s.v AND t.k = s.k",
]

OF_TARGET = [
    "t.d = :date", "t.d = :date", "t.d >= :date", "t.v > 1", "t.k % 2 = 0 OR t.w IS NULL",
    "CASE WHEN t.w = 'a' THEN true WHEN t.k > 4 THEN t.d = :date END",
    "t.k IN (SELECT n FROM shops WHERE even)",
    "EXISTS (SELECT FROM t AS other WHERE other.k = t.k + 1)",
]
OF_SOURCE = ["s.v > 1", "s.k IS NOT NULL", "s.w <> 'b'", "s.d = :date"]
OF_BOTH = OF_TARGET + OF_SOURCE + ["t.v = s.v", "(t.v, t.w) IS DISTINCT FROM (s.v, s.w)"]

UPDATES = ["UPDATE SET v = t.v + 1", "UPDATE SET (v, w) = ((SELECT count(*) FROM t), DEFAULT)"]
KEY_UPDATES = ["UPDATE SET k = t.k + 1", "UPDATE SET d = t.d + 1"]
STARS = {
    "UPDATE SET *": "UPDATE SET k = s.k, d = s.d, v = s.v, w = s.w",
    "INSERT *": "INSERT (k, d, v, w) VALUES (s.k, s.d, s.v, s.w)",
}


def random_clauses(rng, heads, conditions, actions):
    count = rng.choice([0, 1, 1, 1, 2, 3])
    return [
        f"WHEN {rng.choice(heads)}"
        + (f" AND {rng.choice(conditions)}" if n < count - 1 or rng.random() < 0.5 else "")
        + f" THEN {rng.choice(actions)}"
        for n in range(count)
    ]


def random_merge(rng, target):
    # Under a unique index that is checked at once, moving keys about depends on the order of rows.
    fixed_keys = target in KEYED and target != "deferrable_key"
    changes = ["DELETE", "DELETE", "DO NOTHING"] + UPDATES + ([] if fixed_keys else KEY_UPDATES)
    on = rng.choice(WHOLE_KEYS if fixed_keys else WHOLE_KEYS + OTHER_KEYS)
    kinds = [
        random_clauses(rng, ["MATCHED"], OF_BOTH, ["UPDATE SET *"] * 8 + changes),
        random_clauses(rng, ["NOT MATCHED", "NOT MATCHED BY TARGET"], OF_SOURCE,
                       ["INSERT *"] * 4 + ["DO NOTHING", "INSERT (k, d) VALUES (s.k, s.d)"]),
        random_clauses(rng, ["NOT MATCHED BY SOURCE"], OF_TARGET, changes),
    ]
    clauses = []
    while any(kinds):
        clauses.append(rng.choice([kind for kind in kinds if kind]).pop(0))
    with_clause, source = rng.choice(SOURCES)
    whens = "\n".join(clauses or ["WHEN MATCHED THEN UPDATE SET *"])
    return f"{with_clause} MERGE INTO t USING {source} ON {on}\n{whens}"


def native(oracle, target, old, new, sql):
    """The counts are those inserted, updated and deleted."""
    for star, columns in STARS.items():
        sql = sql.replace(star, columns)
    sql = sql.replace(":date", f"DATE '{DAY}'")
    with oracle.transaction(force_rollback=True):
        load(oracle, target, old, new)
        try:
            actions = Counter(oracle.column(f"{sql} RETURNING merge_action()"))
        except psycopg.Error as error:
            return Outcome(error.sqlstate)
        oracle.run("SELECT show_tables()")
    counts = [actions[action] for action in ("INSERT", "UPDATE", "DELETE")]
    return Outcome(None, *shown_tables(oracle), counts)


def native_errors(oracle, target, old, new, sql):
    """Which of two faults is met first depends on the plan. Two rows are enough to show either."""
    for pair in combinations(new, 2):
        yield native(oracle, target, old, pair, sql).sqlstate
    for pair in combinations(old, 2):
        yield native(oracle, target, pair, new, sql).sqlstate


def test_merge_does_what_postgresql_17_does(db, make_server):
    ours = db.connect()
    create_tables(ours)
    if db.server.version == 17:
        oracle = db.connect()
    else:
        oracle = make_server(version=17).connect()
        create_tables(oracle)
    seen = Counter()

    for number in range(CASES):
        rng = random.Random(f"{SEED} {number}")
        target = rng.choice(list(TARGETS))
        old, new = random_rows(rng, target)
        sql = random_merge(rng, target)
        expected = native(oracle, target, old, new, sql)
        seen[expected.sqlstate or "success"] += 1
        with ours.transaction(force_rollback=True):
            load(ours, target, old, new)
            outcomes = {skip: attempt(ours, sql, skip) for skip in (False, True)}

        for skip, outcome in outcomes.items():
            case = f"case {number}, {target}, skip_unchanged {skip}:\n{sql}\n{old}\n{new}"
            if outcome.counts:
                inserted, updated, deleted, unchanged = outcome.counts
                assert skip or unchanged == 0, case
                seen["skipping"] += unchanged > 0
                outcome = outcome._replace(counts=[inserted, updated + unchanged, deleted])
            if outcome != expected and outcome.sqlstate and expected.sqlstate:
                seen["two faults"] += 1
                assert outcome.sqlstate in native_errors(oracle, target, old, new, sql), case
            else:
                assert outcome == expected, case

    print(dict(seen))
    assert seen["success"] > CASES / 2 and seen["skipping"] > CASES / 30 and seen["21000"] > 0
    assert set(seen) <= {"success", "skipping", "two faults", "21000", "22001", "23505"}
