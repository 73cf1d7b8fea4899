-- What creation refuses by analysis, and what it lets pass because it cannot know yet.
SELECT no_plan();
SET TimeZone = 'UTC';
SET client_min_messages = error;

CREATE TABLE source (date date, qty int);
CREATE TABLE sales (LIKE source);
CREATE SCHEMA other;
CREATE TABLE other.elsewhere (LIKE source);
CREATE FUNCTION make_tables() RETURNS void LANGUAGE plpgsql AS 'BEGIN END';
CREATE PROCEDURE prepare_day(date) LANGUAGE sql AS '';

CREATE FUNCTION state(work text, checks text[] DEFAULT NULL, hold_while text DEFAULT NULL)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_create(work, '2025-03-08', '2025-03-09', checks => checks,
                            hold_while => hold_while, paused => true);
    RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE;
END $$;

CREATE FUNCTION expect(expected text, VARIADIC works text[]) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT is(state(work), expected, expected || ': ' || left(translate(work, E'\n', ''), 150))
    FROM unnest(works) AS work
$$;

SELECT expect('42601', 'SELEC :date', 'SELECT ''open', ' -- nothing', 'SELECT 1; SELECT (',
              'DO $$BEGIN END$$; SELECT FROM FROM');
SELECT expect('42P01', 'INSERT INTO missing SELECT :date', 'TRUNCATE missing',
    'INSERT INTO missing REPLACE USING (date) SELECT :date',
    'MERGE INTO sales USING missing ON true WHEN MATCHED THEN DELETE',
    'CREATE TEMP TABLE t AS TABLE missing');
SELECT expect('42703', 'SELECT missing FROM source',
    'INSERT INTO sales REPLACE USING (missing) TABLE source',
    'MERGE INTO sales USING (SELECT :date AS date) s ON true WHEN NOT MATCHED THEN INSERT *');
SELECT expect('42883', 'SELECT FROM source WHERE qty = :date', 'CALL missing(:date)');
SELECT expect('22P02', 'SELECT FROM source WHERE qty = :start_date');
SELECT expect('42P02', 'SELECT :dtae');
SELECT expect('2D000', 'BEGIN; SELECT :date; COMMIT', 'SAVEPOINT s');
SELECT expect('25001', 'SELECT :date; VACUUM sales', 'CREATE INDEX CONCURRENTLY ON sales (date)');
SELECT expect('54000', 'SELECT :date' || repeat(' ', 1024 * 1024));
SELECT is(state('SELECT :date' || repeat(' ', 600000), ARRAY['SELECT true' || repeat(' ', 600000)]),
          '54000', 'checks count towards the length');

-- Checks and conditions

SELECT is(CASE what WHEN 'check' THEN state('SELECT :date', ARRAY['SELECT true', query])
                    ELSE state('SELECT :date', hold_while => query) END,
          expected, what || ': ' || query)
FROM unnest('{check, hold_while}'::text[]) AS what,
     (VALUES ('42804', 'SELECT 1'), ('42804', 'SELECT true, true'), ('42P01', 'TABLE missing'),
             ('42601', 'SELECT true; SELECT true'), ('42601', 'DELETE FROM sales RETURNING true'))
         AS cases (expected, query);
SELECT is(state('SELECT :date', hold_while => 'SELECT :is_weekday'), '42P02',
          'hold_while belongs to no run');
SELECT is(state('SELECT :date',
                hold_while => 'WITH d AS (DELETE FROM sales RETURNING 1) SELECT true FROM d'),
          '0A000', 'a condition must not write');

-- The caller's temporary objects

CREATE TEMP TABLE mine (LIKE source);
CREATE TEMP VIEW my_view AS TABLE source;
CREATE FUNCTION pg_temp.my_function() RETURNS int RETURN 1;
SELECT expect('0A000', 'INSERT INTO sales TABLE mine', 'INSERT INTO mine TABLE source',
    'INSERT INTO sales REPLACE USING (date) TABLE mine', 'SELECT (SELECT 1 FROM my_view)',
    'TRUNCATE mine', 'SELECT pg_temp.my_function()', 'CREATE TEMP TABLE copy AS TABLE mine');

SELECT is((SELECT count(*) FROM backfill_status), 0::bigint, 'no refusal has stored anything');

-- Objects that an earlier statement may make

SELECT expect('ok', 'CREATE TEMP TABLE mine (n int); INSERT INTO mine (n) VALUES (:day)',
    'CREATE TEMP TABLE t AS TABLE source; ANALYZE t; INSERT INTO sales REPLACE USING (date) TABLE t',
    'SELECT * INTO TEMP t FROM source; INSERT INTO sales TABLE t',
    'CREATE TABLE t (id serial); SELECT nextval(''t_id_seq'')',
    'CREATE UNIQUE INDEX ON sales (date); INSERT INTO sales VALUES (:date) ON CONFLICT (date) DO NOTHING',
    'ALTER TABLE sales ADD added int; INSERT INTO sales VALUES (:date, 1, 2)',
    'SET LOCAL search_path = other; INSERT INTO elsewhere VALUES (:date)',
    'DO $$BEGIN END$$; TABLE missing', 'CALL prepare_day(:date); SELECT missing()',
    'SELECT make_tables(); TABLE missing');
SELECT is(state('CREATE TEMP TABLE t AS SELECT :date', '{SELECT count(*) = 1 FROM t}'), 'ok',
          'a check may read what the statements make');
SELECT expect('42P01', 'TABLE t; CREATE TEMP TABLE t ()', 'CREATE TEMP TABLE t (); TABLE missing',
    'CREATE TEMP TABLE t (); INSERT INTO missing TABLE t', 'SELECT 1; TABLE missing',
    'SET LOCAL work_mem = ''64MB''; TABLE missing', 'DELETE FROM sales; TABLE missing');
SELECT expect('42804', 'DO $$BEGIN END$$; INSERT INTO sales (qty) VALUES (:date)');

SELECT backfill_define_pipeline('staged');
SELECT backfill_define_asset('staged', 'make', 'CREATE TABLE IF NOT EXISTS stage AS SELECT :date');
SELECT backfill_define_asset('staged', 'use', 'INSERT INTO sales SELECT * FROM stage WHERE date = :date',
                             depends_on => '{make}');
SELECT is(state('staged'), 'ok', 'an asset may read what its upstream makes');

CREATE SEQUENCE calls;
SELECT expect('ok', 'INSERT INTO sales VALUES (:date, nextval(''calls'')); CREATE TABLE made ()');
SELECT ok(NOT is_called AND to_regclass('made') IS NULL AND NOT EXISTS (TABLE sales),
          'validation runs nothing') FROM calls;

-- What the planner evaluates fails a run, not the creation.

CREATE FUNCTION picky(day date, code text) RETURNS date STABLE LANGUAGE plpgsql AS $$
BEGIN
    IF day = '2025-03-08' THEN RAISE 'not that day' USING ERRCODE = code; END IF;
    RETURN day;
END $$;
SELECT expect('ok', 'SELECT 1/(:day-8)', 'SELECT 1/0', 'CREATE TEMP TABLE t AS SELECT 1/(:day-8)',
    'SELECT FROM source WHERE date = picky(:date, ''P0001'')',
    'SELECT FROM source WHERE date = picky(:date, ''42P01'')',
    'INSERT INTO sales REPLACE WHERE date = :date SELECT :date, 1/(:day-8)',
    'MERGE INTO sales t USING (SELECT :date AS date, 1/(:day-8) AS qty) s ON t.date = s.date
     WHEN NOT MATCHED THEN INSERT * WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE');
SELECT is(state('SELECT :date', '{SELECT 1/(:day-8) = 1}', 'SELECT 1/0 = 1'), 'ok',
          'so it is for checks and conditions');
SELECT lives_ok($$SELECT backfill_define_asset('staged', 'waits', 'SELECT :date',
                                               wait_for => 'SELECT 1/0 = 1')$$, 'and for wait_for');
SELECT is(state('SELECT :date', '{SELECT 1/0}'), '42804', 'whose type is still checked');
SELECT results_eq($$SELECT sqlstate FROM backfill_dry_run('SELECT 1/(:day-8)', '2025-03-08', '2025-03-09')$$,
                  $$VALUES ('22012'), (NULL)$$, 'only that interval fails');
SELECT expect(code, format('SELECT FROM source WHERE date = picky(:date, %L)', code))
FROM unnest('{42501, 53200}'::text[]) AS code;
SELECT expect('22P02', 'SELECT 1/0, ''x''::int');
SELECT expect('42P10', 'INSERT INTO sales VALUES (:date) ON CONFLICT (date) DO NOTHING');
SELECT expect('0A000', 'SELECT 1/0 FROM mine');
SELECT expect('BF010', 'SELECT 1/0 FROM source WHERE date < :end_date');

CREATE ROLE validation_reader LOGIN;
GRANT USAGE ON SCHEMA backfill_catalog TO validation_reader;
GRANT SELECT ON source TO validation_reader;
REVOKE EXECUTE ON FUNCTION make_tables FROM PUBLIC;
SET ROLE validation_reader;
SELECT expect('ok', 'SELECT 1/0 FROM source');
SELECT expect('42501', 'INSERT INTO sales SELECT :date, 1/0', 'SELECT 1/0, (SELECT 1 FROM sales)',
              'SELECT 1/0, make_tables()');
RESET ROLE;
DROP OWNED BY validation_reader;
DROP ROLE validation_reader;

SELECT * FROM finish();
