"""What docs/drivers.md says of node-postgres."""

import json

import pytest

from driver_support import WORK, edited, examples, from_debian, run, take_last_day

(EXAMPLE,) = examples("node-postgres")


@pytest.fixture
def node(db):
    modules = from_debian("usr/share/nodejs/pg").parent

    def execute(code, work=WORK, **options):
        return run(db, from_debian("usr/bin/node"), "--eval", f"""
            const client = new (require('pg').Client)({json.dumps(options)});
            const work = {json.dumps(work)};
            client.connect().then(async () => {{ {code} }})
                .catch((error) => console.log('failed with', error.code, error.message))
                .finally(() => client.end());
        """, NODE_PATH=f"{modules}:/usr/share/nodejs", TZ="UTC")

    return execute


@pytest.mark.parametrize("end, last", [
    ("'2025-03-16'", 16),
    ("new Date('2025-03-16')", 15),
    ("new Date(2025, 2, 16)", 15),
    ("(await client.query(`SELECT date '2025-03-16'::text AS day`)).rows[0].day", 16),
], ids=["string", "Date", "local Date", "read as text"])
def test_a_javascript_date_is_an_instant(db, node, end, last):
    assert f"created: {last - 7} runs of 1 day" in node(edited(EXAMPLE, "'2025-03-16'", end))
    assert take_last_day(db) == last


def test_a_failure_has_its_sqlstate(node):
    assert "failed with BF001" in node(EXAMPLE, "SELECT 1 / (:day - 9)")


def test_work_that_is_written_in_stays_as_it_is_and_has_the_servers_zone(db, node):
    db.run(f"ALTER DATABASE {db.name} SET TimeZone = 'Asia/Tokyo'")
    said = node("""
        const send = (sql) => client.query(
            'CALL backfill_wait(backfill_create($$' + sql + '$$, $1, $2, params => $3))',
            ['2025-03-08', '2025-03-16', { initial: 'H' }]);
        await send(work + ' AND shop ^@ :initial');
        await send('SELECT :date, :initial, $1');""")
    assert take_last_day(db) == 16
    assert db.value("SELECT timezone FROM backfill_status") == "Asia/Tokyo"
    assert "failed with 42P02" in said


def test_the_backfill_outlives_the_drivers_timeout(db, node, held):
    assert "Query read timeout" in node(
        f"await client.query('CALL backfill_wait({held.id})');", query_timeout=50)
    held.release()
    db.run("CALL backfill_wait(%s)", held.id)
    assert take_last_day(db) == 16
