"""In a run that is not a span of time, the markers of the interval have no value."""

import pytest

from pipeline_support import call, emptied_db, finish, refused  # noqa: F401

NO_VALUE = "42P02"
PARAMS = '{"shop": 7, "when": "{{ date }}"}'


@pytest.fixture
def db(emptied_db):  # noqa: F811
    emptied_db.run("""CREATE TABLE out (run bigint, shop int, day date, id int);
                      CREATE TABLE one (id int PRIMARY KEY); INSERT INTO one VALUES (1)""")
    return emptied_db


@pytest.fixture(params=["over", "for_each"])
def split(request):
    """The arguments for a backfill of one run, and a marker that it has."""
    if request.param == "over":
        return {"over": "one", "params": PARAMS}, "key_start"
    return {"for_each": "TABLE one", "params": PARAMS}, "id"


def test_the_other_markers_work_and_none_of_time_is_asked_for(db, split):
    named, marker = split
    keys = "= :id" if marker == "id" else "BETWEEN :key_start AND :key_end"
    work = f"""INSERT INTO out REPLACE USING (id, run, day)
               SELECT :run_id, :shop, backfill_param('date', missing_ok => true)::date, id
               FROM one WHERE id {keys}"""
    id = call(db, "create", work, checks=["SELECT :rows_inserted = 1"],
              **named | {"params": '{"shop": 7}'})
    assert finish(db, id) == "success"
    assert db.value("SELECT warnings FROM backfill_status") == []
    assert db.rows("TABLE out") == [(db.value("SELECT run_id FROM backfill_runs"), 7, None, 1)]


def test_a_time_marker_is_refused_even_where_the_sql_cannot_be_analysed(db, split):
    named, marker = split
    for work, name in [
        ("SELECT :interval_end", "interval_end"), ("SELECT '{{ start_date }}'", "start_date"),
        ("SELECT :when", "date"), ("CALL make_table(); INSERT INTO made SELECT :date", "date"),
    ]:
        with refused(NO_VALUE, f'marker ":{name}" has no value in this run'):
            call(db, "create", f"{work}, :{marker}", **named)


def test_asking_for_one_at_run_time_fails_the_run(db, split):
    named, marker = split
    id = call(db, "create", f"SELECT backfill_param('date'), :{marker}", **named)
    assert finish(db, id) == "failed"
    assert db.row("SELECT sqlstate, error FROM backfill_runs") == (
        NO_VALUE, 'marker ":date" has no value in this run')


def test_a_preview_lists_only_the_markers_that_have_values(db, split):
    named, marker = split
    arguments = ", ".join(f"{name} => %s" for name in named)
    markers = db.value(f"SELECT params FROM backfill_preview(%s, {arguments})",
                       f"SELECT :{marker}", *named.values())
    own = {"key_start", "key_end"} if "over" in named else {"id"}
    assert set(markers) == {"backfill_id", "run_id", "pipeline", "asset", "shop"} | own
