"""A long past, made in seconds: finished backfills, coverage in pieces, and many assets."""

from datetime import datetime, timedelta

from bench.measure import wait_until_idle
from tools.cluster import Database

START = datetime(2020, 1, 1)
HOUR = timedelta(hours=1)
NOTHING = "SELECT :interval_start"

# What a copy of a backfill, numbered n, changes in each table that has rows of it.
_COPIES = {
    "backfill": """, 'created_at', original.created_at + n * interval '1 us',
        'ranges', multirange(tstzrange(lower(ranges) - n * interval '1 day',
                                       upper(ranges) - n * interval '1 day'))""",
    "backfill_asset": "",
    "run": ", 'run_id', n",
    "asset_run": ", 'run_id', n",
    "attempt": ", 'run_id', n",
    "tally": "",
    "audit": ", 'audit_id', nextval('backfill_catalog.event_id_seq')",
}


def schedule(db: Database) -> None:
    """The daily pipeline "daily", with one finished backfill of one run, and nothing more due."""
    db.run("SELECT backfill_define_pipeline('daily', depends_on_past => true)")
    db.run("SELECT backfill_define_asset('daily', 'a', %s, uri => 'u://daily')", NOTHING)
    db.run("SELECT backfill_schedule('daily', (current_date - 1)::text)")
    db.run("SELECT backfill_tick()")
    db.run("CALL backfill_wait(1)")
    wait_until_idle(db)


def repeat_backfills(db: Database, last_id: int, originals: int = 1) -> None:
    """Copy the first backfills, of one run each, which is quicker than to run thousands."""
    first_id = db.value("SELECT max(backfill_id) + 1 FROM backfill_catalog.backfill")
    for table, changes in _COPIES.items():
        db.run(f"""
            INSERT INTO backfill_catalog.{table}
            SELECT copy.*
            FROM backfill_catalog.{table} original, generate_series({first_id}, {last_id}) n,
                 jsonb_populate_record(
                     original, jsonb_build_object('backfill_id', n {changes})) copy
            WHERE original.backfill_id = (n - 1) % {originals} + 1""")
    for sequence in "backfill_id_seq", "run_id_seq":
        db.run(f"SELECT setval('backfill_catalog.{sequence}', {last_id})")


def scheduled_pipelines(db: Database, pipelines: int, days: int) -> None:
    """Daily pipelines of three assets, each with a backfill for every one of its last days."""
    for n in range(pipelines):
        chain_of_assets(db, f"p{n}", 3, "daily")
        db.run("SELECT backfill_schedule(%s, current_date - 1)", f"p{n}")
    db.run("SELECT backfill_tick()")
    db.wait_until("SELECT bool_and(status = 'success') FROM backfill_status")
    wait_until_idle(db)
    repeat_backfills(db, pipelines * days, pipelines)
    db.run("""SELECT backfill_catalog.record_coverage(dataset_id, multirange(
                  tstzrange(current_date - %s::int, current_date)), 'covered')
              FROM backfill_catalog.dataset""", days)
    db.run("SELECT backfill_catalog.compact_coverage()")


def pieces_of_coverage(db: Database, pieces: int) -> None:
    """The hourly pipeline "up" covers every other hour before START, and "down" waits for it."""
    for name, link in ("up", "uri => 'u://up'"), ("down", "depends_on_uri => '{u://up}'"):
        db.run("SELECT backfill_define_pipeline(%s, schedule => 'hourly')", name)
        db.run(f"SELECT backfill_define_asset(%s, 'a', %s, {link})", name, NOTHING)
    db.run(f"""
        SELECT backfill_catalog.record_coverage(dataset_id, (
            SELECT range_agg(tstzrange(start, start + interval '1 hour'))
            FROM generate_series(timestamptz '{START - 2 * pieces * HOUR}', '{START - 2 * HOUR}',
                                 '2 hours') start), 'covered')
        FROM backfill_catalog.dataset WHERE uri = 'u://up'""")
    db.run("SELECT backfill_catalog.compact_coverage()")
    db.run("VACUUM backfill_catalog.coverage")


def chain_of_assets(db: Database, pipeline: str, assets: int, every: str = "hourly") -> None:
    """A pipeline whose assets, a1 and so on, each depend on the one before."""
    db.run("SELECT backfill_define_pipeline(%s, schedule => %s)", pipeline, every)
    db.run(
        """SELECT backfill_define_asset(%s, 'a' || n, %s,
                      depends_on => CASE WHEN n > 1 THEN ARRAY['a' || n - 1] END)
           FROM generate_series(1, %s::int) n""",
        pipeline, NOTHING, assets,
    )
