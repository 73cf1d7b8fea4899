"""One interval that is far larger than work_mem, beside a tenth of it: time and memory."""

from collections.abc import Callable, Iterator

from bench.measure import MemoryWatch, Side, alternate, backfill, rows_check, twinned
from bench.results import Result, against_release, compared, memory_within, time_at_most
from bench.rig import Rig
from bench.sales import (
    FIRST_DAY, MERGING, ONE_PERCENT_CHANGED, REPLACING, Form, create_table, generated,
)
from tools.cluster import Database

NOTE_BYTES = 10_000


def _narrow(rows: int) -> str:
    return generated(FIRST_DAY, 1, rows)


def _wide(rows: int) -> str:
    """Each note is another stretch of one text, which does not compress."""
    return f"""
        SELECT date, business_key, shop, quantity, amount,
               convert_from(substr(noise, business_key, {NOTE_BYTES}), 'UTF8') AS note
        FROM ({_narrow(rows)}) AS narrow,
             (SELECT string_agg(md5(n::text), '')::bytea AS noise
              FROM generate_series(0, ({rows} + {NOTE_BYTES}) / 32) AS n) AS digits"""


def _load_source(db: Database, query: str) -> None:
    # Only the larger interval would load the compiler, whose memory has nothing to do with rows.
    db.run(f"ALTER DATABASE {db.quoted_name} SET jit = off")
    create_table(db, "source", query)


def _one_day(db: Database, form: Form, watch: MemoryWatch) -> Side:
    def reset() -> None:
        db.run("DROP TABLE IF EXISTS sales")
        create_table(db, "sales", ONE_PERCENT_CHANGED)
        db.run("VACUUM ANALYZE sales, source")

    run = watch.during(backfill(db, form.statement, FIRST_DAY, FIRST_DAY))
    return Side(db, run, rows_check(db, "TABLE sales", "TABLE source"), reset)


def _beside_a_tenth(
    rig: Rig, source: Callable[[int], str], rows: int, unit: str
) -> Iterator[Result]:
    with rig.scratch_database() as large_db, rig.scratch_databases() as small_dbs:
        _load_source(large_db, source(rows))
        for db in small_dbs:
            _load_source(db, source(rows // 10))
        work_mem = large_db.value("SELECT pg_size_bytes(current_setting('work_mem'))")

        for form in MERGING, REPLACING:
            large_watch, watches = MemoryWatch(rig.server), [MemoryWatch(s) for s in rig.servers()]
            large = _one_day(large_db, form, large_watch)
            small = twinned(_one_day(db, form, watch) for db, watch in zip(small_dbs, watches))
            alternate(rig.repeat, small, large)
            work = f"{form.name}, one interval of {{:,}} {unit}, 1% changed, JIT off"
            yield compared(
                work.format(rows), large, f"{rows // 10:,} rows", small,
                time_at_most(12, large, small),
                memory_within(2 * work_mem, large_watch.peak, watches[0].peak),
            )
            yield against_release(work.format(rows // 10), small)


def many_rows(rig: Rig) -> Iterator[Result]:
    return _beside_a_tenth(rig, _narrow, rig.sizes.large_interval, "rows")


def wide_rows(rig: Rig) -> Iterator[Result]:
    return _beside_a_tenth(rig, _wide, rig.sizes.wide_rows, f"rows of {NOTE_BYTES // 1000} kB")
