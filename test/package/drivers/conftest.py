"""The tables that the examples work on, and a backfill that cannot finish until it is let."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

pytest.register_assert_rewrite("driver_support")

from driver_support import TABLES, WORK  # noqa: E402


@pytest.fixture
def db(db):
    db.run(TABLES)
    return db


@pytest.fixture
def held(db):
    id = db.value("""SELECT backfill_create(%s, '2025-03-08', '2025-03-16', parallelism => 1,
                                            paused => true)""", WORK)
    holder = db.connect()
    holder.run("BEGIN; LOCK sales")
    db.run("SELECT backfill_resume(%s)", id)
    return SimpleNamespace(id=id, release=holder.close)


@pytest.fixture
def pool():
    """It does not wait for its threads, since after a failure they end only with the database."""
    threads = ThreadPoolExecutor()
    yield threads
    threads.shutdown(wait=False)
