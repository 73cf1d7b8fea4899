"""The examples of docs/drivers.md, the tables that they work on, and what those must then hold."""

import os
import re
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest

from tools.installation import TOP

PAGE = (TOP / "docs/drivers.md").read_text()

TABLES = """
    CREATE TABLE source AS
        SELECT date '2025-03-01' + day AS date, shop, day AS amount, tags::jsonb
        FROM generate_series(0, 30) day, unnest('{Hull, Hove, York}'::text[]) shop,
             unnest(ARRAY['["paid"]', '[]']) tags;
    CREATE TABLE sales (LIKE source);
    CREATE TABLE orders AS SELECT id, id % 50 AS amount FROM generate_series(1, 500) id;
    ALTER TABLE orders ADD PRIMARY KEY (id)"""


def examples(heading):
    section = PAGE.split(f"# {heading}\n")[1].split("\n## ")[0]
    return [dedent(code) for code in re.findall(r"^ *```\w+\n(.*?)^ *```", section, re.M | re.S)]


WORK = examples("Drivers and migration tools")[0]


def edited(example, old, new):
    assert old in example
    return example.replace(old, new)


def take_last_day(db):
    """Check that sales has what WORK selects from the 8th on. Empty it, and give its last day."""
    last = db.value("SELECT max(date) FROM sales")
    assert db.rows("TABLE sales ORDER BY date, shop") == db.rows("""
        SELECT * FROM source WHERE date BETWEEN '2025-03-08' AND %s AND shop <> 'York'
          AND tags <> '[]' ORDER BY date, shop""", last)
    db.run("TRUNCATE sales")
    return last.day


def assert_cents_are_filled(db, table="orders"):
    assert db.row(f"SELECT count(*), count(*) FILTER (WHERE cents = amount * 100) FROM {table}") \
        == (500, 500)


def from_debian(path):
    """A package's file, whether tools/with has unpacked that package or it is installed."""
    places = [Path(root, path) for root in (os.environ.get("BACKFILL_UNPACKED", "/"), "/")]
    return next(filter(Path.exists, places), None) or pytest.skip(
        f'/{path} is missing: "tools/with drivers" gets it')


def run(db, *command, cwd=None, fails=False, **variables):
    """Run a program with the variables that lead it to the database, and give all that it said."""
    result = subprocess.run(
        command, cwd=cwd, env=db.server.environment(db.name) | variables, text=True,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )
    assert (result.returncode != 0) == fails, result.stdout
    return result.stdout
