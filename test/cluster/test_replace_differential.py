"""Random REPLACE statements give what deleting from and adding to a Python list gives."""

import random
from collections import Counter
from decimal import Decimal

from statement_cases import (
    CASES, DAY, KEYED, SEED, TARGETS, Row, attempt, create_tables, in_order, load, random_rows,
)

# Each in SQL and in Python.
PREDICATES = {
    "d = :date": lambda row: row.d == DAY,
    "d >= :iso_date": lambda row: row.d is not None and row.d >= DAY,
    "d = :date OR d IS NULL": lambda row: row.d in (DAY, None),
    "d = :date AND k IN (SELECT n FROM shops WHERE even)":
        lambda row: row.d == DAY and row.k in (2, 4),
    "true": lambda row: True,
}
KEYS = ["d", "d", "dk", "kd", "k", "dv", "wdk"]


def key(row, columns):
    """1.0 and 1.00 are one key, and NULL is a key like any other."""
    values = row._replace(v=row.v and Decimal(row.v))
    return [getattr(values, column) for column in columns]


def random_replace(rng, old, source):
    """The SQL, the rows that it deletes and inserts, and whether any is outside its predicate."""
    narrowing = rng.choice(list(PREDICATES))
    predicate = narrowing if rng.random() < 0.8 else rng.choice(list(PREDICATES))
    keys = rng.choice(KEYS) if rng.random() < 0.6 else None
    columns = rng.sample("kdvw", 4)
    if "w" not in (keys or "") and rng.random() < 0.2:
        columns.remove("w")
    names = rng.choice([f"({', '.join(columns)})", "BY NAME", ""])
    if not names:
        columns = Row._fields[:3] if len(columns) == 3 else Row._fields
    table, rows = ("t", old) if rng.random() < 0.1 else ("src", source)
    query = f"SELECT {', '.join(columns)} FROM {table} WHERE {narrowing}"
    query = rng.choice([query, query, f"({query})", f"WITH q AS ({query}) TABLE q"])

    new = [row if "w" in columns else row._replace(w=None)
           for row in rows if PREDICATES[narrowing](row)]
    if keys:
        form = f"USING ({', '.join(keys)})"
        gone = [row for row in old if any(key(row, keys) == key(other, keys) for other in new)]
    else:
        form = f"WHERE {predicate}"
        gone = [row for row in old if PREDICATES[predicate](row)]
    outside = not keys and not all(map(PREDICATES[predicate], new))
    return f"INSERT INTO t {names} REPLACE {form} {query}", gone, new, outside


def has_duplicate_key(rows):
    keys = [row[:2] for row in rows if None not in row[:2]]
    return len(set(keys)) < len(keys)


def unchanged_rows(target, gone, new):
    if target == "audited":
        return 0
    if Counter(gone) == Counter(new):
        return len(new)
    if target in KEYED and target != "deferrable_key":
        return sum(row in gone and None not in row[:2] for row in new)
    return 0


def test_replace_does_what_a_list_does(db):
    connection = db.connect()
    create_tables(connection)
    seen = Counter()

    for number in range(CASES):
        rng = random.Random(f"{SEED} {number}")
        target = rng.choice([name for name in TARGETS if name != "triggered"])
        old, source = random_rows(rng, target)
        sql, gone, new, outside = random_replace(rng, old, source)
        rows = in_order([row for row in old if row not in gone] + new)
        duplicates = target in KEYED and has_duplicate_key(rows)
        sqlstate = "23514" if outside else "23505" if duplicates else None
        seen[sqlstate or "success"] += 1
        with connection.transaction(force_rollback=True):
            load(connection, target, old, source)
            outcomes = {skip: attempt(connection, sql, skip) for skip in (False, True)}

        for skip, outcome in outcomes.items():
            case = f"case {number}, {target}, skip_unchanged {skip}:\n{sql}\n{old}\n{source}"
            assert outcome.sqlstate == sqlstate, case
            if sqlstate:
                continue
            same = unchanged_rows(target, gone, new) if skip else 0
            seen["skipping"] += same > 0
            assert outcome.rows == rows, case
            assert outcome.counts == [len(new) - same, 0, len(gone) - same, same], case
            assert len(outcome.log) == (len(new) + len(gone) if target == "audited" else 0), case

    print(dict(seen))
    assert seen["success"] > CASES / 2 and seen["skipping"] > CASES / 20
    assert seen["23505"] > 0 and seen["23514"] > 0
