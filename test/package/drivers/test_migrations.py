"""What docs/drivers.md says of Alembic and Django, tried with their own commands."""

import sys

import pytest

from driver_support import assert_cents_are_filled, edited, examples, run

pytest.importorskip("alembic")
pytest.importorskip("django")

WRITTEN = "cannot wait in a transaction that has written"


def assert_migrated(db, table):
    assert_cents_are_filled(db, table)
    assert db.value("SELECT attnotnull FROM pg_attribute WHERE attrelid = %s::regclass"
                    " AND attname = 'cents'", table)


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


@pytest.fixture
def alembic(db, tmp_path):
    """Upgrades through the revisions given, in a project as "alembic init" makes it."""
    def command(*args, **options):
        return run(db, sys.executable, "-B", "-m", "alembic.config", *args, cwd=tmp_path, **options)

    def upgrade(revisions, *args, **options):
        write_files(tmp_path, {
            f"project/versions/r{n}.py": "import sqlalchemy as sa\nfrom alembic import op\n"
            f"revision, down_revision = 'r{n}', {f'r{n - 1}' if n else None!r}\n{revision}"
            for n, revision in enumerate(revisions)})
        return command("upgrade", "head", *args, **options)

    command("init", "project")
    ini = tmp_path / "alembic.ini"
    ini.write_text(edited(ini.read_text(), "driver://user:pass@localhost/dbname", "postgresql://"))
    return upgrade


def test_alembic_waits_in_an_autocommit_block_and_goes_on_after_a_retry(db, alembic):
    start, wait = examples("Alembic")
    plain = edited(wait, "with op.get_context().autocommit_block()", "if True")
    assert WRITTEN in alembic([start, plain], fails=True)
    assert db.rows("TABLE backfill_status") == []

    db.run("UPDATE orders SET amount = 2e9 WHERE id = 7")
    assert "integer out of range (SQLSTATE 22003)" in alembic([start, wait], fails=True)
    assert db.value("TABLE alembic_version") == "r0"
    db.run("UPDATE orders SET amount = 7 WHERE id = 7")
    db.run("SELECT backfill_retry(backfill_id) FROM backfill_status")
    alembic([start, wait])
    assert_migrated(db, "orders")


def test_alembic_writes_a_script_in_which_a_bare_marker_is_null(db, alembic):
    marked = """def upgrade():
        op.execute(r"SELECT $$ :date, \\:date, {{ date }}$$")"""
    printed = alembic([*examples("Alembic"), marked], "--sql")
    assert "$$ NULL, :date, {{ date }}$$" in printed
    db.psql(printed.replace("INFO  [", "-- "))
    assert_migrated(db, "orders")


DJANGO_SETTINGS = """
import os
SECRET_KEY, INSTALLED_APPS, USE_TZ, TIME_ZONE = "none", ["shop"], True, "Asia/Tokyo"
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql",
                         "NAME": os.environ["PGDATABASE"]}}
"""
DJANGO_INITIAL = """
from django.contrib.postgres.operations import CreateExtension
class Migration(migrations.Migration):
    operations = [
        CreateExtension("backfill"),
        migrations.CreateModel("Order", [("id", models.AutoField(primary_key=True)),
                                         ("amount", models.IntegerField())]),
        migrations.RunSQL("INSERT INTO shop_order SELECT n, n % 50 FROM generate_series(1, 500) n"
                          " WHERE current_database() !~ '^test_'"),
    ]
"""
DJANGO_TESTS = """
from django.db import InternalError, connection
from django.test import TestCase, TransactionTestCase

CALL = '''CALL backfill_wait(backfill_create(
    $$INSERT INTO shop_order (id, amount, cents) VALUES (-:day, :day % 5, 0)$$, %s, %s))'''
DAYS = ["2025-03-08", "2025-03-10"]

class Uncommitted(TestCase):
    def test(self):
        with self.assertRaisesRegex(InternalError, "has written"):
            connection.cursor().execute(CALL.replace("% 5", "%% 5"), DAYS)

class Committed(TransactionTestCase):
    def test(self):
        cursor = connection.cursor()
        with self.assertRaises((IndexError, ValueError)):
            cursor.execute(CALL, DAYS)
        cursor.execute(CALL.replace("% 5", "%% 5"), DAYS)
        cursor.execute("SELECT amount FROM shop_order WHERE id < 0 ORDER BY id DESC")
        self.assertEqual(cursor.fetchall(), [(3,), (4,), (0,)])
"""


@pytest.fixture
def django(db, tmp_path):
    def command(migrations, *args, **options):
        names = ("0001_initial", "0002_cents", "0003_not_null")
        write_files(tmp_path, {
            "settings.py": DJANGO_SETTINGS, "shop/tests.py": DJANGO_TESTS, "shop/models.py": "",
            "shop/__init__.py": "", "shop/migrations/__init__.py": "",
        } | {
            f"shop/migrations/{name}.py": f"from django.db import migrations, models\n{migration}"
            for name, migration in zip(names, [DJANGO_INITIAL, *migrations])})
        return run(db, sys.executable, "-B", "-m", "django", *args, "--settings=settings",
                   cwd=tmp_path, **options)

    return command


def test_django_migrates_in_utc_and_again_after_going_back(db, django):
    db.run(f"ALTER DATABASE {db.name} SET TimeZone = 'Europe/Berlin'")
    django(examples("Django"), "migrate")
    assert_migrated(db, "shop_order")
    assert db.value("SELECT timezone FROM backfill_status") == "UTC"

    django(examples("Django"), "migrate", "shop", "0001")
    django(examples("Django"), "migrate")
    assert_migrated(db, "shop_order")


def test_django_migrates_an_empty_database_tests_a_backfill_there_and_drops_it(db, django):
    assert "Ran 2 tests" in django(examples("Django"), "test", "--noinput")
    assert db.rows("SELECT FROM pg_database WHERE datname = %s", f"test_{db.name}") == []
