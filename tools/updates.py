"""Describes a database's schema, so that a fresh, an updated and a restored one can be compared."""

import difflib
import re

from tools.cluster import Database

# What a dump does not show: which objects belong to the extension, and whose rows it would keep.
MEMBERS = """
    SELECT 'member: ' || pg_describe_object(d.classid, d.objid, d.objsubid)
    FROM pg_extension e
    JOIN pg_depend d ON (d.refclassid, d.refobjid, d.deptype) = (e.tableoid, e.oid, 'e')
    WHERE extname = 'backfill'
    UNION ALL
    SELECT format('dumped: %s %s', relation::regclass, condition)
    FROM pg_extension, unnest(extconfig, extcondition) AS config(relation, condition)
    WHERE extname = 'backfill'
    ORDER BY 1
"""

# pg_dump passes over an extension's objects and their first privileges, unless it is made to
# take them for ordinary ones.
DISOWN = """
    DELETE FROM pg_depend
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'backfill');
    DELETE FROM pg_init_privs WHERE privtype = 'e'
"""

# These lines carry a random key, the server's version, or a mark that some servers give columns.
INCIDENTAL = re.compile(r"\\(un)?restrict |-- Dumped |.* SET \(pg_attver=")


def dump_schema(database: Database) -> list[str]:
    dump = database.server.run("pg_dump", "--schema-only", dbname=database.name).stdout
    return [line for line in dump.splitlines() if not INCIDENTAL.match(line)]


def take_schema(database: Database) -> list[str]:
    """Describe every object, the extension's too. That spoils the database, so it is dropped."""
    database.run("SET search_path = pg_catalog")
    lines = database.column(MEMBERS) + dump_schema(database)
    database.run(DISOWN)
    lines += dump_schema(database)
    database.drop()
    return lines


def assert_same(expected: list[str], found: list[str]) -> None:
    """Fail with a unified diff."""
    if diff := "\n".join(difflib.unified_diff(expected, found, "expected", "found", lineterm="")):
        raise AssertionError(diff)
