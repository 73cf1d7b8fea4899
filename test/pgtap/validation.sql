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

SELECT * FROM finish();
