"""Compares the schema that update scripts arrive at with that of a fresh install."""

import difflib
import re

from tools.cluster import Database, Server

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

# These lines carry a random key.
RESTRICT = re.compile(r"\\(un)?restrict ")


def _take_schema(database: Database) -> list[str]:
    """Describe the extension's objects, which leaves the database fit only to be dropped."""
    members = database.column(MEMBERS)
    database.run(DISOWN)
    dump = database.server.run("pg_dump", "--schema-only", dbname=database.name).stdout
    database.drop()
    return members + [line for line in dump.splitlines() if not RESTRICT.match(line)]


def differences_after_update(server: Server, old_version: str) -> list[str]:
    """A unified diff from a fresh schema to one updated from old_version. Empty if they agree."""
    updated = server.create_database(extension=False)
    create = updated.value("SELECT format('CREATE EXTENSION backfill VERSION %%L', %s::text)",
                           old_version)
    updated.run(create)
    updated.run("ALTER EXTENSION backfill UPDATE")
    return list(difflib.unified_diff(
        _take_schema(server.create_database()), _take_schema(updated),
        "fresh", f"updated from {old_version}", lineterm="",
    ))
