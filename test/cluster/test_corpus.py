"""The guards let honest statements through, and tell of harmful ones.

The statements are model-labelled, and the first two tests prove each label by executing it.
"""

import re

import psycopg
import pytest

from corpus_harmful import HARMFUL
from corpus_honest import HONEST
from corpus_tables import LAST_DAY, SOURCES, SOURCES_AT_START, TARGETS
from pipeline_support import call, finish_all

GUARDS = ["unbounded_delete", "grain", "end_bound"]
COLUMNS = """SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute
             WHERE attrelid = %s::regclass AND attnum > 0"""


def make_target(db, entry):
    """In the first schema of the search path, as it was when the entry's range began."""
    query, key, then = TARGETS[entry.target]
    start = f"timestamptz '{entry.options['start_at']} {entry.options.get('timezone', 'UTC')}'"
    db.run(f"CREATE TABLE {entry.target} AS {SOURCES_AT_START.format(start=start)} {query}")
    if key:
        db.run(f"ALTER TABLE {entry.target} ADD PRIMARY KEY ({key})")
    if then:
        db.run(then)


def create(db, entry, **options):
    return call(db, "create", entry.sql, end_at=LAST_DAY, **entry.options, **options)


def outcomes(db, entries, **options):
    """Backfill each entry in a schema of its own: "right", "wrong", or the error of a run."""
    db.run(SOURCES)
    ids = []
    for number, entry in enumerate(entries):
        db.run(f"CREATE SCHEMA entry_{number}; SET search_path = entry_{number}, public")
        make_target(db, entry)
        ids.append(create(db, entry, allow=GUARDS, **options))
    finish_all(db)

    errors = dict(db.rows("SELECT backfill_id, error FROM backfill_runs WHERE status <> 'success'"))
    found = {}
    for number, (id, entry) in enumerate(zip(ids, entries)):
        rows = sorted(db.rows(f"TABLE entry_{number}.{entry.target}"), key=str)
        right = sorted(db.rows(TARGETS[entry.target].query), key=str)
        found[entry.name] = errors.get(id, "right" if rows == right else "wrong")
    return found


def refusals(db, entries, strict):
    """The message for each entry that a guard refuses. Any other error fails the test."""
    if not db.value("SELECT to_regclass('orders')"):
        db.run(SOURCES)
    found = {}
    with db.connect() as connection:
        connection.run(f"SET backfill.strict = {strict}")
        for entry in entries:
            try:
                with connection.transaction(force_rollback=True):
                    make_target(connection, entry)
                    columns = connection.value(COLUMNS, entry.target)
                    create(connection, entry._replace(sql=entry.sql.replace("@columns", columns)))
            except psycopg.Error as error:
                assert error.sqlstate == "BF010", entry.name
                found[entry.name] = error.diag.message_primary
    return found


def listed(found):
    return "".join(f"\n{name}: {what}" for name, what in found.items())


@pytest.mark.parametrize("parallelism", [1, 4])
def test_honest_statements_leave_the_right_rows(slow, db, parallelism):
    found = outcomes(db, HONEST, parallelism=parallelism)
    assert len(found) == len(HONEST) >= 80
    others = {name: outcome for name, outcome in found.items() if outcome != "right"}
    assert not others, listed(others)


def test_harmful_statements_succeed_and_leave_the_wrong_rows(slow, db):
    # Otherwise a mistake in a target's query would make any statement look harmful.
    assert {entry.target for entry in HARMFUL} <= {entry.target for entry in HONEST}
    found = outcomes(db, HARMFUL, parallelism=1)
    assert len(found) == len(HARMFUL) >= 55
    others = {name: outcome for name, outcome in found.items() if outcome != "wrong"}
    assert not others, listed(others)


def test_no_honest_statement_is_refused(db):
    refused = refusals(db, HONEST, strict="off")
    assert not refused, listed(refused)


def test_at_most_one_honest_statement_in_twenty_gets_a_warning_about_wrong_rows(db):
    told = refusals(db, HONEST, strict="on")
    assert len(told) <= len(HONEST) / 20, listed(told)


def test_every_harmful_statement_is_refused_or_warned_of(db):
    told = refusals(db, HARMFUL, strict="on")
    untold = {entry.name: "passes" for entry in HARMFUL if entry.name not in told}
    assert not untold, listed(untold)


def with_on(entry):
    """REPLACE USING, spelt with ON; None for any other entry."""
    found = re.fullmatch(r"\s*INSERT INTO (\w+) REPLACE USING \((.*?)\)\s+(SELECT[^;]*)",
                         entry.sql, re.DOTALL)
    if not found:
        return None
    table, keys, query = found.groups()
    condition = " AND ".join(f"t.{key} = s.{key}" for key in keys.split(", "))
    return entry._replace(
        sql=f"INSERT INTO {table} t REPLACE ON {condition} ({query}) s (@columns)")


@pytest.mark.parametrize("strict", ["off", "on"])
def test_replace_on_is_judged_as_the_same_keys_in_using_are(db, strict):
    entries = [entry for entry in HONEST + HARMFUL if with_on(entry)]
    by_using = refusals(db, entries, strict)
    assert len(entries) >= 20 and 0 < len(by_using) < len(entries)
    assert refusals(db, map(with_on, entries), strict).keys() == by_using.keys()
