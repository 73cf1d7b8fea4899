"""A key of params reaches the SQL, however it is spelt there, or the user is told."""

import pytest

from pipeline_support import call, define, finish, refused

pytestmark = pytest.mark.usefixtures("slow")

RANGE = "2025-03-08", "2025-03-09"
PARAMS = '{"Country": "DE"}'
DAY = "SELECT :date"


def unused(db, work=DAY, params=PARAMS, **named):
    """The warnings about unused keys, which must be both raised and stored."""
    db.notices.clear()
    id = call(db, "create", work, *RANGE, params=params, paused=True, **named)
    stored = db.value("SELECT warnings FROM backfill_status WHERE backfill_id = %s", id)
    assert {f"WARNING: {warning}" for warning in stored} <= set(db.notices)
    return [warning.split(";")[0] for warning in stored if "nothing uses" in warning]


def test_a_key_that_nothing_uses_is_warned_of(db):
    for work in [
        DAY,
        "SELECT :date -- AND country = :country",
        "SELECT :date AS country, 'in :country'",
        "SELECT :date WHERE 'DE' = '{{ params.contry }}'",
        "SELECT backfill_param('date')",
        "DO $$ BEGIN PERFORM backfill_param('date'), '${country}'; END $$",
    ]:
        assert unused(db, work) == ['nothing uses the params key "country"'], work
    assert unused(db, "SELECT {{backfill.date}}, :b", '{"date": 1, "a": 2, "b": 3}') == [
        'nothing uses the params keys "a", "date"']


def test_a_key_may_be_used_in_any_of_a_backfills_sql(db):
    for named in [
        {"work": "SELECT :date, :COUNTRY"},
        {"work": "SELECT :date, '{{ var.country }}'"},
        {"checks": ["SELECT :country = 'DE'"]},
        {"hold_while": "SELECT :country = 'FR'"},
        {"work": "DO $$ BEGIN PERFORM BACKFILL_PARAM ('Country', true); END $$"},
        {"work": "DO 'BEGIN PERFORM backfill_param(''country''); END'"},
        {"work": "SELECT backfill_param('coun' || 'try')"},
        {"work": "DO $$ BEGIN EXECUTE format('SELECT backfill_param(''%s'')', 'country'); END $$"},
    ]:
        assert unused(db, **named) == [], named


@pytest.mark.parametrize("definition, is_used", [
    ("FUNCTION f() RETURNS text LANGUAGE sql AS $$SELECT backfill_param('country')$$", True),
    ("FUNCTION f() RETURNS text LANGUAGE sql AS $$SELECT backfill_param('shop')$$", False),
    ("FUNCTION f(key text) RETURNS text LANGUAGE sql AS 'SELECT backfill_param(key)'", True),
    ("FUNCTION f() RETURNS text RETURN backfill_param('country')", True),
    ("TABLE t (country text DEFAULT backfill_param('country'))", True),
])
def test_a_key_may_be_read_by_code_in_the_database(db, definition, is_used):
    db.run("CREATE " + definition)
    assert (unused(db) == []) == is_used


def test_a_pipelines_key_may_be_used_by_any_asset(db):
    db.notices.clear()
    define(db, "p", {
        "a": {"statement": DAY},
        "b": {"statement": "SELECT :date, :länder"},
        "c": {"statement": DAY, "wait_for": "SELECT :shop = 7"},
    }, params='{"länder": "DE", "shop": 7}')
    assert not any("nothing uses" in notice for notice in db.notices)
    assert unused(db, "p", None) == []
    assert unused(db, "p", None, exclude=["b", "c"]) == []
    assert unused(db, "p", '{"shops": 8}') == ['nothing uses the params key "shops"']


def test_mending_a_backfill_renews_the_warning(db):
    id = call(db, "create", DAY, *RANGE, params=PARAMS, paused=True)
    warnings = "SELECT warnings::text FROM backfill_status"
    call(db, "alter", id, work="SELECT :date, :country")
    assert db.value(warnings) == "{}"
    call(db, "alter", id, params='{"country": "DE", "contry": "FR"}')
    assert "contry" in db.value(warnings)


SALES = """
    CREATE TABLE source (day date, country text, tags text[], doc jsonb);
    INSERT INTO source
    SELECT DATE '2025-03-08' + n % 2, (ARRAY['DE', 'FR', 'DE'])[1 + n % 3], '{country}',
           '{"@country": "x", "country": "x"}'
    FROM generate_series(1, 12) n;
    CREATE TABLE sales (LIKE source)"""


def load(condition):
    return ("INSERT INTO sales REPLACE WHERE day = :date AND country = :country "
            f"SELECT * FROM source WHERE day = :date AND {condition}")


def inserted(db, condition):
    db.notices.clear()
    return db.value("SELECT sum(rows_inserted) FROM backfill_dry_run(%s, %s, %s, params => %s)",
                    load(condition), *RANGE, PARAMS)


def test_a_string_that_is_one_reference_is_a_marker_in_any_syntax(db):
    db.run(SALES)
    for reference in [
        "{{ params.country }}", "{{params.COUNTRY}}", "{{ vars.country }}", "{{ my.own.country }}",
        '{{ var("country") }}', "{{ params['country'] }}", "{{ dag_run.conf.get('country') }}",
        "{{- country -}}", "{{ .country }}", "${country}", "${ country }", "${var.country}",
        "${hiveconf:country}", "${{ inputs.country }}", "#{country}", "@{country}", "%{country}",
        "$(country)", "%(country)s", "<%= country %>", "[[country]]", "<<country>>",
    ]:
        assert inserted(db, f"country = $q${reference}$q$") == 8 and db.notices == [], reference
    for reference in "'${start_date}'", "DATE '{{ params.date }}'", "'%(iso_date)s'::date":
        assert inserted(db, f"country = 'DE' AND day = {reference}") == 8, reference


def test_workers_fill_such_a_string_too(db):
    db.run(SALES)
    id = call(db, "create", load("country = '{{ params.country }}'"), *RANGE, params=PARAMS)
    assert finish(db, id) == "success"
    assert db.rows("SELECT day, country FROM sales ORDER BY 1") == db.rows(
        "SELECT day, country FROM source WHERE country = 'DE' ORDER BY 1")


def test_other_strings_stay_text(db):
    strings = [
        "${HOME}", "{{ user.name }}", "{{ order.date }}", "in ${country}",
        "${country} ${country}", "{country}", "{{country,city}}", '[["country"]]', "$country",
        "@country", ":country", "%country%", "<country>", "${}", "${", "{{ not country }}", "$",
        "{{ params.other }}",  # last, since a statement is warned of only once
    ]
    db.run("CREATE TABLE notes (note text)")
    values = ", ".join(f"('{string}')" for string in strings)
    id = call(db, "create", f"INSERT INTO notes VALUES {values}; SELECT :date, :country",
              RANGE[0], RANGE[0], params=PARAMS)
    assert finish(db, id) == "success"
    assert db.column("SELECT note FROM notes") == strings
    assert db.value("SELECT warnings FROM backfill_status") == [
        "the string '{{ params.other }}' is text, since params has no key \"other\""
    ]


def test_comparing_with_what_may_be_a_reference_to_a_key_is_refused(db):
    db.run(SALES)
    for condition in [
        "country = '{country}'", "country = '$country'", "'@country' = country",
        "country IN ('FR', '&country')", "country LIKE '<country>'", "country = '${country:-DE}'",
        "country = upper(trim('{country}'))", "CAST('$country' AS text) = country",
        "country = ANY (ARRAY['$country'])", "CASE country WHEN '@country' THEN true END",
        "country IS NOT DISTINCT FROM '{{ params.country | upper }}'",
        """country = '{{ var("country", "DE") }}'""", "true; SET LOCAL app.c = '${country}'",
    ]:
        with refused("42601", "is text, not the value of :country"):
            inserted(db, condition)
    for condition in "country = ':country'", "day::text = '{start_date}'", "'{{ a.year }}' = ''":
        assert inserted(db, condition) == 0
        assert any("is text, not the value of" in notice for notice in db.notices), condition


def test_comparing_with_a_reference_that_stays_text_is_warned_of(db):
    db.run(SALES)
    for condition, words in [
        ("country LIKE '%${country}%'", "reference to :country inside a longer string"),
        ("country = ' {{ params.country }}'", "reference to :country inside a longer string"),
        ("day::text = '${year}-${month}-08'", "reference to :year inside a longer string"),
        ("country = '{{ params.contry }}'", 'params has no key "contry"'),
        ("country IN ('${hiveconf:shop}')", 'params has no key "shop"'),
    ]:
        assert inserted(db, condition) == 0
        assert any(words in notice for notice in db.notices), condition


def test_arrays_and_json_keys_are_not_references(db):
    db.run(SALES)
    for condition in [
        "tags = '{country}'", "tags = '{country}'::text[]", "'country' = ANY ('{country}')",
        "doc ->> '@country' = 'x'", "doc #>> '{country}' = 'x'", "tags <> '{date}'",
        "jsonb_extract_path_text(doc, '@country') = 'x'", "country <> 'see ${HOME}'",
        "lower(doc ->> '@country') = 'x'", "country NOT LIKE '%(country)%'",
    ]:
        assert inserted(db, f"country = :country AND {condition}") == 8, condition
        assert db.notices == []


def test_a_condition_keeps_as_text_a_reference_that_has_no_value_there(db):
    id = call(db, "create", DAY, *RANGE, params=PARAMS,
              hold_while="SELECT length('${date}') <> 7 OR '${country}' <> 'DE'")
    assert finish(db, id) == "success"
