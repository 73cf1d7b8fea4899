"""Pipelines in known states, for the tests of the overview."""

from cluster.pipeline_support import call, define, run

# From 1 to 12 March 2025, in the letters of overview_page.py.
SALES = ["###~########",
         "#X####XX#>##",
         "#.####..#>##",
         "####..#####-"]


def sales(db):
    """The daily pipeline "sales" as in SALES. Its faults are over, and its trace is empty."""
    define(db, "sales", {
        "stage": {"repeatable": True},
        "merge": {"repeatable": True, "depends_on": ["stage"]},
        "rollup": {"repeatable": True, "depends_on": ["merge"], "uri": "shop://totals"},
        "audit": {"depends_on_uri": ["s3://bank"]},
    }, timezone="America/New_York")
    call(db, "publish", "s3://bank", "2025-01-01", "2025-12-31")
    db.run("INSERT INTO broken SELECT 'merge', (day || ' America/New_York')::timestamptz"
           " FROM unnest('{2025-03-02, 2025-03-07, 2025-03-08}'::text[]) day")
    run(db, "sales", "2025-03-01", "2025-03-04")
    run(db, "sales", "2025-03-05", "2025-03-06", assets=["+rollup"])
    run(db, "sales", "2025-03-07", "2025-03-11")
    run(db, "sales", "2025-03-12", "2025-03-12", exclude=["audit"])
    call(db, "create", "sales", "2025-03-10", "2025-03-10", assets=["merge+"], paused=True)
    call(db, "invalidate", "sales", "2025-03-04", "2025-03-04", assets=["stage"])
    db.run("TRUNCATE broken, trace")


def cover(db, pipeline, start, end, outcome="covered", asset="%"):
    """Gives a pipeline a past without running it."""
    db.run("""SELECT backfill_catalog.record_coverage(
                  dataset_id, multirange(tstzrange(%s::timestamptz, %s::timestamptz)), %s)
              FROM backfill_catalog.asset a JOIN backfill_catalog.pipeline p USING (pipeline_id)
              WHERE p.name = %s AND a.name LIKE %s""", start, end, outcome, pipeline, asset)


def save_overview(db, file):
    db.psql("SELECT public.backfill_overview_html()", "-At", "-o", file)
    return file
