"""Mutated and outsized SQL: each input is accepted or gets a clear error, and promptly.

BACKFILL_TEST_CASES is the number of inputs, BACKFILL_TEST_SEED picks them, and
BACKFILL_TEST_VALGRIND=1 adds a run under Valgrind.
"""

import collections
import json
import os
import random
import re
import subprocess

import pytest

from tools.installation import as_server_user, clean_environment

CASES = int(os.environ.get("BACKFILL_TEST_CASES", 1000))
SEED = os.environ.get("BACKFILL_TEST_SEED", "1")

SAMPLES = [
    "MERGE INTO sales AS t USING (SELECT * FROM source WHERE date = :date) AS s ON t.id = s.id "
    "AND t.date = s.date WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT * "
    "WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE;",
    "WITH p AS (SELECT :end_date::date AS last) MERGE INTO ONLY sales t USING source s JOIN p ON "
    "s.date <= p.last ON t.id = s.id WHEN MATCHED AND s.qty > :n THEN UPDATE SET qty = CASE WHEN "
    "true THEN 1 END WHEN NOT MATCHED BY TARGET THEN INSERT (id) VALUES (s.id) WHEN NOT MATCHED "
    "BY SOURCE AND t.date <> :d THEN DO NOTHING WHEN NOT MATCHED BY SOURCE THEN UPDATE SET qty = 0",
    "INSERT INTO TABLE sales REPLACE USING (date, id) SELECT * FROM source WHERE date = :d",
    "INSERT INTO public.sales (date, qty) REPLACE USING (date) WITH c AS (TABLE source) "
    "SELECT date_trunc('day', ts)::date, sum(qty) FROM c WHERE id IN (:n, 2) GROUP BY 1",
    "INSERT INTO sales BY NAME REPLACE WHERE ts >= :interval_start AND ts < :interval_end "
    "(SELECT * FROM source WHERE ts <@ tstzrange(:interval_start, :interval_end, '[)'))",
    "INSERT INTO sales REPLACE WHERE date = DATE '{{ start_date }}' VALUES (1, {{ date }})",
    "MERGE INTO sales t USING (SELECT * FROM source WHERE date = '{{ ds }}') s ON t.id = s.id AND "
    "t.date = s.date WHEN MATCHED AND s.qty > {{ params.n }} THEN UPDATE SET * EXCEPT (ts, qty) "
    "WHEN MATCHED THEN UPDATE SET t.qty = 0 WHEN NOT MATCHED THEN "
    "INSERT OVERRIDING SYSTEM VALUE * EXCEPT (ts)",
    "INSERT INTO sales t BY NAME OVERRIDING SYSTEM VALUE REPLACE ON t.date = s.date AND t.id IS "
    "NOT DISTINCT FROM s.id (SELECT id, ts FROM source WHERE ts >= '{{ data_interval_start }}' "
    "AND ts < '{{ data_interval_end | ds }}') AS s (id, date)",
    "DELETE FROM sales WHERE NOT (date < :date OR date >= :date + 1); INSERT INTO sales SELECT "
    "* FROM source WHERE date BETWEEN :date AND :date + 0 ON CONFLICT (id) DO NOTHING",
    "CREATE TEMP TABLE t AS SELECT (ARRAY[1, :n])[1:2], $q$:date$q$ AS \"a b\" /* c */ FROM "
    "generate_series(:interval_start, :end_timestamp, INTERVAL '{{ n }}' HOUR) AS h (at); TABLE t",
    "UPDATE sales SET qty = extract(day FROM :date) WHERE to_char(ts, 'YYYYMMDD') = "
    "backfill_param('start_date_nodash') AND id IS DISTINCT FROM {{ var.n }} RETURNING *",
    "SET LOCAL work_mem = '8MB'; TRUNCATE sales; CALL load(:date); DO $$BEGIN END$$; "
    "CREATE FUNCTION f(int) RETURNS int BEGIN ATOMIC SELECT $1; END; EXPLAIN SELECT :year",
]
PIECES = [
    *"()[]{},;:.*'\"$\\-+<>=\n\r\t\x01é\u00a0\ufeff😀", "{{", "}}", "{%", "::", "--", "/*", "*/",
    "$$", "$1", "$0", "E'", "U&'", "U&\"", "9" * 20, "%s%n", "NULL", "DEFAULT", "NOT", "OR", "<=",
    "(SELECT)", "(VALUES (1))", "UNION", "s.*", "ROW()", ":end_date", ":interval_end", ":hour",
    "<=>", "`", "`qty`", "@", "@date", "WITH SCHEMA EVOLUTION",
]
TOKEN = re.compile(r"'[^']*'|\{\{.*?\}\}|::|:?\w+|[<>=@]+|\S")
TOKENS = sorted({token for sample in SAMPLES for token in TOKEN.findall(sample)})
MARKERS = [token for token in TOKENS + PIECES if re.match(r":\w|'?\{\{.", token)]

SETUP = """
    CREATE TABLE source (id int, date date, ts timestamptz, qty int);
    CREATE TABLE sales (LIKE source, PRIMARY KEY (id));
    CREATE PROCEDURE load(date) LANGUAGE sql AS '';

    -- A preview parses, analyses and plans the SQL, and runs none of it.
    CREATE FUNCTION try(input text, OUT state text, OUT error text)
    LANGUAGE plpgsql SET client_min_messages = error SET log_min_messages = error AS $$
    BEGIN
        PERFORM backfill_preview(input || ' ', '2025-03-08', '2025-03-11',
                                 ('{12 hours,NULL,2 days}'::interval[])[length(input) % 4 + 1],
                                 params => '{"n": 2, "d": "{{backfill.iso_date}}"}');
        state := '00000';
    EXCEPTION WHEN OTHERS THEN
        SELECT SQLSTATE, SQLERRM INTO state, error;
    END
    $$"""


def mutate(rng, text):
    spans = [token.span() for token in TOKEN.finditer(text)] or [(0, 0)]
    first = rng.randrange(len(spans))
    start, end = spans[first]
    if rng.random() < 0.15:
        start = rng.randint(0, len(text))
        return text[:start] + rng.choice(PIECES) + text[start + rng.randint(0, 1):]
    if rng.random() < 0.45:
        # One marker for another keeps the syntax, so that the mutant reaches the guards.
        start, end = rng.choice([span for span in spans if text[slice(*span)] in MARKERS] or spans)
        return text[:start] + rng.choice(MARKERS) + rng.choice(["", " + 1", "::date"]) + text[end:]

    end = spans[min(len(spans) - 1, first + rng.choice([0, 0, 0, 1, 2, 6]))][1]
    own, other = text[start:end], TOKEN.findall(rng.choice(SAMPLES))
    borrowed = " ".join(other[rng.randrange(len(other)):][:rng.choice([2, 4, 8, 99])])
    middle = rng.choice([
        "", "", rng.choice(TOKENS), rng.choice(PIECES), f"{own} {rng.choice(TOKENS + PIECES)}",
        f"({own})", f"{own} " * rng.choice([2, 2, 40]), borrowed, f"{own} {borrowed}",
    ])
    return text[:start] + middle + (text[end:] if rng.random() < 0.95 else "")


def outcomes(db):
    """(state, error) for CASES different inputs. Sound mutants breed, to get beyond the parser."""
    rng = random.Random(SEED)
    families = [[sample] for sample in SAMPLES]
    found = {}
    while len(found) < CASES:
        batch = {}
        while len(batch) < min(200, CASES - len(found)):
            family = rng.choice(families)
            text = rng.choice(family)
            for _ in range(rng.choice([1, 1, 1, 1, 1, 2, 3])):
                text = mutate(rng, text)[:2000]
            if text not in found:
                batch[text] = family
        query = "SELECT * FROM unnest(%s::text[]) AS input, try(input)"
        for text, state, error in db.rows(query, list(batch)):
            found[text] = state, error
            if state in ("00000", "BF010") and len(TOKEN.findall(text)) > 12 and "--" not in text:
                batch[text].append(text)
    return found


@pytest.fixture
def fuzzed(db):
    db.execute(SETUP)
    db.execute("SET statement_timeout = '60 s'")
    return db


def test_the_samples_are_sound(fuzzed):
    for sample in SAMPLES:
        state, error = fuzzed.row("SELECT * FROM try(%s)", sample + " " * (-len(sample) % 4 + 1))
        assert state == "00000", error


def test_mutated_sql_is_accepted_or_gets_a_clear_error(fuzzed):
    found = outcomes(fuzzed)
    states = collections.Counter(state for state, _ in found.values())
    internal = [(text, error) for text, (state, error) in found.items() if state.startswith("XX")]
    print(f"{CASES} inputs: {states.most_common()}")
    assert not internal, internal[:20]
    assert min(states["00000"], states["BF010"], states["42601"]) > CASES * 0.005, states


DEEP = 30000
OUTSIZED = {
    "parentheses": ("SELECT " + "(" * DEEP + ":date" + ")" * DEEP, "54001"),
    "unclosed": ("MERGE INTO sales USING " + "(" * DEEP, "54001"),
    "subqueries": ("SELECT " + "(SELECT " * 300 + ":date" + ")" * 300, "00000"),
    "sum": ("SELECT FROM source WHERE date < :date" + " + 1" * DEEP * 3, "54001"),
    "unanalysed sum": ("DO ''; SELECT FROM t WHERE date" + " + 1" * DEEP * 3, "54001"),
    "negations": ("INSERT INTO sales REPLACE WHERE " + "NOT " * DEEP + "true VALUES (1)", "42601"),
    "comments": ("SELECT :date" + "/* " * DEEP + "*/ " * DEEP, "00000"),
    "comparisons": ("DO ''; SELECT FROM t WHERE true" + " AND a <= :date" * DEEP, "00000"),
    "statements": ("DO ''; SELECT FROM t WHERE d < :end_date;" + "SELECT :date;" * 3000, "BF010"),
    "length": ("SELECT :date" + ", 1" * 400000, "54000"),
}


def test_outsized_sql_gets_an_answer(fuzzed):
    for kind, (sql, state) in OUTSIZED.items():
        assert fuzzed.row("SELECT * FROM try(%s)", sql)[0] == state, kind


@pytest.mark.skipif(not os.environ.get("BACKFILL_TEST_VALGRIND"),
                    reason="slow; set BACKFILL_TEST_VALGRIND=1")
@pytest.mark.timeout(1800)
def test_valgrind_finds_no_fault_in_validation(make_server):
    server = make_server()
    db = server.create_database()
    db.execute(SETUP)
    db.execute("CREATE TABLE inputs AS SELECT json_array_elements_text(%s) AS input",
               json.dumps(list(outcomes(db))))
    server.stop()

    command = as_server_user("valgrind", "--quiet", "--error-exitcode=99",
                             server.bindir / "postgres", "--single", "-D", server.datadir, db.name)
    result = subprocess.run(
        command, input="SELECT count(state) FROM inputs, try(input)",
        cwd=server.directory, env=clean_environment(), capture_output=True, text=True,
    )
    assert result.returncode == 0, result.stderr[-8000:]
    assert f'count = "{CASES}"' in result.stdout
