"""What docs/drivers.md says of PgBouncer, with pool_mode = transaction."""

import subprocess
import tempfile
from concurrent.futures import wait
from datetime import date, timedelta
from pathlib import Path

import psycopg
import pytest

from driver_support import WORK, assert_cents_are_filled, examples, from_debian, take_last_day
from tools.client import Connection, wait_until
from tools.installation import as_server_user, give_to_server_user

SETTINGS = """
[databases]
pooled = host={server.host} port={server.port} dbname={name} user=postgres
[pgbouncer]
unix_socket_dir = {directory}
logfile = {directory}/log
listen_port = 6432
auth_type = any
admin_users = postgres
pool_mode = transaction
default_pool_size = 1
"""


@pytest.fixture
def dsn(db):
    """That of a pool with one server connection."""
    with tempfile.TemporaryDirectory(prefix="backfill-pool-") as name:
        directory = Path(name)
        give_to_server_user(directory)
        ini, log = directory / "pgbouncer.ini", directory / "log"
        ini.write_text(SETTINGS.format(server=db.server, name=db.name, directory=directory))
        with subprocess.Popen(as_server_user(from_debian("usr/sbin/pgbouncer"), ini)) as pgbouncer:
            try:
                wait_until(lambda: log.exists() and "process up" in log.read_text())
                yield f"host={directory} port=6432 user=postgres dbname=pooled"
            finally:
                pgbouncer.terminate()


def connect(dsn, **options):
    return Connection.connect(dsn, autocommit=True, prepare_threshold=None, **options)


def console(dsn, command):
    with connect(dsn, dbname="pgbouncer") as connection:
        cursor = connection.run(command)
        names = [column.name for column in cursor.description or []]
        return names and [dict(zip(names, row)) for row in cursor]


def test_workers_need_no_connection_of_the_pool(db, dsn, capsys):
    exec(examples("psycopg 3")[0],
         {"psycopg": psycopg, "dsn": dsn, "work": WORK, "date": date, "timedelta": timedelta})
    assert take_last_day(db) == 16
    assert "created: 9 runs" in capsys.readouterr().out


def test_a_wait_keeps_its_connection_until_query_timeout_and_the_work_goes_on(db, dsn, held, pool):
    waiter, poller = connect(dsn), connect(dsn)
    waited = pool.submit(waiter.run, "CALL backfill_wait(%s)", held.id)
    db.wait_until("SELECT true FROM pg_stat_activity WHERE query ^@ 'CALL backfill_wait'"
                  " AND datname = current_database()")
    polled = pool.submit(poller.value, "SELECT 1")
    wait_until(lambda: any(row["cl_waiting"] for row in console(dsn, "SHOW POOLS")))
    console(dsn, "SET query_timeout = '0.3'")
    assert "query timeout" in str(waited.exception())
    wait([polled])
    console(dsn, "SET query_timeout = '0'")
    held.release()
    connect(dsn).wait_until("SELECT status = 'success' FROM backfill_status")
    assert take_last_day(db) == 16


def test_search_path_needs_set_local_since_reconnect_replaces_the_connection(db, dsn):
    db.run("CREATE SCHEMA shop; ALTER TABLE orders ADD cents bigint;"
           "ALTER TABLE orders SET SCHEMA shop")
    begin, set_local, create, commit = examples("PgBouncer")[0].splitlines()
    client = connect(dsn)
    client.run(set_local.replace("LOCAL", ""))
    before = client.value("SELECT pg_backend_pid()")
    console(dsn, "RECONNECT")
    client.wait_until("SELECT pg_backend_pid() <> %s", before)
    with pytest.raises(psycopg.errors.UndefinedTable):
        client.run(create)
    for statement in (begin, set_local, create, commit):
        client.run(statement)
    client.wait_until("SELECT status = 'success' FROM backfill_status")
    assert_cents_are_filled(db, "shop.orders")
