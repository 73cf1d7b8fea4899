"""examples/prometheus: the real exporter scrapes a server, and Prometheus's own engine alerts."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

import pytest

from tools.cluster import free_port
from tools.installation import TOP

EXAMPLES = TOP / "examples/prometheus"
FAILS_ON_THE_SECOND = "SELECT 1 / (:day - 2)"

pytestmark = pytest.mark.skipif(
    not shutil.which("prometheus-postgres-exporter"), reason="it needs Debian's exporter")


@contextmanager
def exporter(db):
    """Gives a function that scrapes it, and returns our series with their values."""
    address = f"127.0.0.1:{free_port()}"

    def scrape():
        try:
            page = build_opener(ProxyHandler({})).open(f"http://{address}/metrics").read().decode()
        except OSError:
            return None
        return dict(re.findall(r"^(backfill_\S+\{.*\}) (\S+)$", page, re.M))

    command = [shutil.which("prometheus-postgres-exporter"), f"--web.listen-address={address}",
               f"--extend.query-path={EXAMPLES / 'queries.yaml'}"]
    source = db.server.conninfo(db.name, "prometheus") + " sslmode=disable"
    with subprocess.Popen(command, env={"DATA_SOURCE_NAME": source}) as process:
        try:
            db.wait_until(lambda: scrape() is not None)
            yield scrape
        finally:
            process.terminate()


def assert_alerts(tmp_path, scrapes, *expected):
    """Each scrape holds for seven hours. Then just these alerts must be firing."""
    inputs = [
        {"series": series,
         "values": " ".join(" ".join([scrape.get(series, "_")] * 84) for scrape in scrapes)}
        for series in set().union(*scrapes)
    ]
    firing = {
        "expr": 'group by (alertname, pipeline) (ALERTS{alertstate="firing"})',
        "eval_time": f"{len(scrapes) * 420 - 5}m",
        "exp_samples": [{"labels": f'{{alertname="Backfill{name}", pipeline="{pipeline}"}}'
                         .replace(', pipeline=""', ""), "value": 1} for name, pipeline in expected],
    }
    test = tmp_path / "test.json"
    test.write_text(json.dumps({
        "rule_files": [str(EXAMPLES / "alerts.yaml")], "evaluation_interval": "5m",
        "tests": [{"interval": "5m", "input_series": inputs, "promql_expr_test": [firing]}],
    }))
    result = subprocess.run(["promtool", "test", "rules", test], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def values(scraped, metric):
    """By pipeline."""
    return {re.search(r'pipeline="(\w*)"', series)[1]: float(value)
            for series, value in scraped.items() if series.startswith(f"backfill_{metric}{{")}


def settle(db):
    db.wait_until("SELECT bool_and(finished_at IS NOT NULL) FROM backfill_status")


@pytest.fixture
def scrape(db):
    """Three pipelines that are well, and an exporter with the role that the manual gives it."""
    manual = (TOP / "docs/monitoring.md").read_text()
    db.run(re.search(r"^CREATE ROLE prometheus.*", manual, re.M)[0])
    for name in "abc":
        db.run("SELECT backfill_define_pipeline(%s)", name)
        db.run("SELECT backfill_define_asset(%s, 'load', 'SELECT :date')", name)
        db.run("SELECT backfill_schedule(%s, current_date - 2)", name)
    db.run("SELECT backfill_tick()")
    settle(db)
    with exporter(db) as scrape:
        yield scrape


def test_failures_and_a_stopped_tick_are_seen(db, scrape, tmp_path):
    well = scrape()
    assert all(0 <= lag < 25 * 3600 for lag in values(well, "pipeline_lag_seconds").values())
    assert_alerts(tmp_path, [well])

    db.run("SELECT backfill_create('a', '2025-03-01', '2025-03-03', checks => '{SELECT false}')")
    db.run("SELECT backfill_create(%s, '2025-03-01', '2025-03-03')", FAILS_ON_THE_SECOND)
    settle(db)
    failing = scrape()
    assert values(failing, "pipeline_failed_intervals") == {"a": 3, "b": 0, "c": 0}
    assert values(failing, "failed_runs") == {"a": 3, "": 1}
    failures = ("PipelineFailing", "a"), ("Failed", "")
    assert_alerts(tmp_path, [well, failing], *failures)

    # Ten minutes pass without a tick.
    for table, column in ("schedule_activation", "ticked_at"), ("pipeline", "scheduled_at"):
        db.run(f"UPDATE backfill_catalog.{table} SET {column} = {column} - interval '10 min'")
    stopped = scrape()
    assert values(stopped, "pipeline_late") == {"a": 1, "b": 1, "c": 1}
    assert_alerts(tmp_path, [failing, stopped], ("TickStopped", ""), *failures)

    db.run("SELECT backfill_tick()")
    db.run("SELECT backfill_create('a', '2025-03-01', '2025-03-03', reprocess => 'failed')")
    settle(db)
    assert_alerts(tmp_path, [stopped, scrape()], ("Failed", ""))


def test_work_that_is_quietly_not_done_is_seen(db, scrape, tmp_path):
    well = scrape()
    db.run("""SELECT backfill_unschedule('a');
              SELECT backfill_invalidate('b', current_date - 2, current_date - 2);
              SELECT backfill_define_pipeline('d');
              SELECT backfill_define_asset('d', 'load', 'SELECT :date');
              SELECT backfill_schedule('d', current_date - 3)""")
    id = db.value("SELECT backfill_create('SELECT :date', '2025-03-01', '2025-03-03',"
                  " hold_while => 'SELECT true')")
    db.wait_until("SELECT waiting_on IS NOT NULL FROM backfill_status WHERE backfill_id = %s", id)
    db.run("""UPDATE backfill_catalog.backfill SET created_at = created_at - interval '2 hours'
              WHERE backfill_id = %s""", id)
    db.run("""CREATE TABLE source (day date);
              SELECT backfill_watch('c', 'source', 'day', '{load}');
              ALTER TABLE source DISABLE TRIGGER USER;
              SELECT backfill_create('a', '2025-03-01', '2025-03-03', paused => true)""")
    quiet = scrape()
    assert values(quiet, "pipeline_waiting_backfills") == {"a": 1}
    assert_alerts(tmp_path, [well, quiet], ("ScheduleTurnedOff", "a"), ("PipelineStale", "b"),
                  ("PipelineStale", "c"), ("PipelineLate", "d"), ("Stalled", ""))


@pytest.mark.parametrize("fault", [
    "REVOKE pg_monitor FROM prometheus",
    "REVOKE SELECT ON backfill_health FROM PUBLIC",
    "DROP EXTENSION backfill",
])
def test_an_exporter_that_cannot_see_is_seen(db, scrape, tmp_path, fault):
    well = scrape()
    db.run(fault)
    assert_alerts(tmp_path, [well, scrape()], ("NotMonitored", ""))
