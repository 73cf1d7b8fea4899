"""Updating from any past release gives a fresh install's schema, and the comparison can tell."""

import shutil

import pytest

from tools.cluster import Server
from tools.installation import TOP
from tools.updates import differences_after_update

UPDATES = TOP / "sql" / "updates"

# The made-up release 1 is today's schema, so the comparison meets every kind of object in it.
OLD = """
CREATE TABLE backfill_catalog.note (id int PRIMARY KEY);
CREATE FUNCTION @extschema@.backfill_note() RETURNS int RETURN 1;
"""
NEW = """
CREATE TABLE backfill_catalog.note (id int PRIMARY KEY, body text NOT NULL DEFAULT '');
CREATE INDEX note_body ON backfill_catalog.note (body);
SELECT pg_extension_config_dump('backfill_catalog.note', '');
CREATE FUNCTION @extschema@.backfill_note() RETURNS int RETURN 2;
REVOKE ALL ON FUNCTION @extschema@.backfill_note FROM PUBLIC;
COMMENT ON FUNCTION @extschema@.backfill_note IS 'A made-up function';
"""
# Each statement of the update, with a line that the diff has if it is forgotten.
STEPS = {
    "ALTER TABLE backfill_catalog.note ALTER body SET DEFAULT ''": "-    body text DEFAULT ''",
    "CREATE INDEX note_body ON backfill_catalog.note (body)": "-CREATE INDEX note_body",
    "SELECT pg_extension_config_dump('backfill_catalog.note', '')": "-dumped: backfill_catalog.",
    "CREATE OR REPLACE FUNCTION @extschema@.backfill_note() RETURNS int RETURN 2": "+    RETURN 1",
    "REVOKE ALL ON FUNCTION @extschema@.backfill_note FROM PUBLIC": "-REVOKE ALL ON FUNCTION",
    "COMMENT ON FUNCTION @extschema@.backfill_note IS 'A made-up function'": "-COMMENT ON FUNCTION",
}


def scripts_by_versions(count):
    names = {tuple(file.stem.split("--")[1:]): file for file in UPDATES.glob("backfill--*.sql")}
    return {versions: file for versions, file in names.items() if len(versions) == count}


def install_staged_files(bare, server):
    for file in server.installation.extension_dir.glob("backfill*"):
        shutil.copy(file, bare.extension_dir)
    shutil.copy(f"{server.installation.config('pkglibdir')}/backfill.so", bare.config("pkglibdir"))


@pytest.fixture
def differences(bare, server, version):
    """Compares a made-up release 2 with release 1 updated by the statements given."""
    install_staged_files(bare, server)
    directory = bare.extension_dir
    today = (directory / f"backfill--{version}.sql").read_text()
    (directory / "backfill--1.sql").write_text(today + OLD)
    (directory / "backfill--2.sql").write_text(today + NEW)
    control = directory / "backfill.control"
    control.write_text(control.read_text().replace(f"'{version}'", "'2'"))

    def compare(statements):
        first = "ALTER TABLE backfill_catalog.note ADD body text NOT NULL"
        (directory / "backfill--1--2.sql").write_text(";\n".join([first, *statements]))
        return differences_after_update(own, "1")

    with Server(bare) as own:
        yield compare


def test_a_complete_update_shows_no_difference(differences):
    assert differences(STEPS) == []


def test_everything_that_an_update_forgets_is_shown(differences):
    found = differences([])
    assert [line for line in STEPS.values() if not any(f.startswith(line) for f in found)] == []


def test_an_object_left_outside_the_extension_is_shown(differences):
    detach = "ALTER EXTENSION backfill DROP FUNCTION @extschema@.backfill_note()"
    found = differences([*STEPS, detach])
    assert "-member: function backfill_note()" in found


def test_each_past_release_updates_to_the_schema_of_a_fresh_install(bare, server):
    releases = scripts_by_versions(1)
    assert {(old,) for old, _ in scripts_by_versions(2)} == set(releases)
    if not releases:
        pytest.skip("there is no past release to update from")
    install_staged_files(bare, server)
    with Server(bare) as own:
        for (old,), script in releases.items():
            shutil.copy(script, bare.extension_dir)
            found = differences_after_update(own, old)
            assert not found, "\n".join(found)
