"""What monitoring asks of a database with many pipelines, beside one with a tenth of its past."""

from collections.abc import Iterator
from statistics import median

from bench import past
from bench.measure import expect, sample, timer
from bench.results import MB, Result, Verdict, at_most, duration, size
from bench.rig import Rig

GROWTH = 3
PAGE_LIMIT = 2 * MB
OVERVIEW = "SELECT octet_length(backfill_overview_html())"
QUERIES = {
    "`backfill_health`": "SELECT * FROM backfill_health",
    "`backfill_overview_html()`": OVERVIEW,
    "an idle `backfill_tick()`": "SELECT backfill_tick()",
}


def many_pipelines(rig: Rig) -> Iterator[Result]:
    pipelines = rig.sizes.pipelines
    counts = rig.sizes.monitored, rig.sizes.monitored // 10
    with rig.scratch_database() as many_db, rig.scratch_database() as few_db:
        dbs = many_db, few_db
        for db, backfills in zip(dbs, counts):
            past.scheduled_pipelines(db, pipelines, backfills // pipelines)
            db.run("VACUUM ANALYZE")
            expect(db.value("SELECT count(*) FROM backfill_status"), backfills, "backfills")
            well = db.value("SELECT count(*) FROM backfill_health WHERE status = 'ok'")
            expect(well, pipelines, "pipelines that are ok")

        for work, query in QUERIES.items():
            samples = sample(rig.repeat or 15, *(timer(db, query) for db in dbs))
            many, few = (median(times) for times in samples)
            verdicts = [at_most(GROWTH, "time", many, few)]
            if query == OVERVIEW:
                page = many_db.value(OVERVIEW)
                verdicts.append(Verdict(size(page), f"< {size(PAGE_LIMIT)}", page < PAGE_LIMIT))
            yield Result(
                f"{work}, with {pipelines} pipelines and {counts[0]:,} backfills", duration(many),
                f"{counts[1]:,} backfills", duration(few), verdicts,
            )
