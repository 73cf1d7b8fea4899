-- backfill_preview, backfill_dry_run and backfill_explain.
SELECT no_plan();
SET TimeZone = 'UTC';
SET client_min_messages = error;

CREATE TABLE source AS
    SELECT date '2025-03-01' + day AS date, key, key AS amount
    FROM generate_series(0, 59) day, generate_series(1, 3) key;
CREATE TABLE sales (date date, key int, amount int, PRIMARY KEY (date, key));
INSERT INTO sales TABLE source;
UPDATE sales SET amount = 0 WHERE date = '2025-03-09' AND key = 1;
CREATE TABLE before AS TABLE sales;
\set replace 'INSERT INTO TABLE sales REPLACE USING (date) SELECT * FROM source WHERE date = :date'

SELECT results_eq(
    $$SELECT n, interval_start::date, will_run, note, params ->> 'date', params ->> 'shop'
      FROM backfill_preview('SELECT :date, :shop', '2025-03-08', '2025-03-09', params => '{"shop": 7}')$$,
    $$VALUES (1::bigint, date '2025-03-08', true, NULL, '2025-03-08', '7'),
             (2, '2025-03-09', true, NULL, '2025-03-09', '7')$$,
    'a preview lists the intervals with their markers');
SELECT results_eq(
    $$SELECT will_run, note FROM backfill_preview('SELECT :interval_start', now() - interval '36 h',
                                                  now() + interval '36 h', align => false)$$,
    $$VALUES (true, NULL), (true, 'in progress'), (false, 'has not begun')$$,
    'and says which would not run');
SELECT throws_ok($$SELECT * FROM backfill_preview('SELECT :date FROM nowhere', '2025-03-08', '2025-03-09')$$,
                 '42P01', NULL, 'it refuses what backfill_create would');

SELECT is(array_agg(interval_start::date) FILTER (WHERE rows_unchanged < 3), '{2025-03-09}',
          'a dry run says which days would change')
FROM backfill_dry_run(:'replace', '2025-03-08', '2025-03-16');
SELECT is(count(*), 31::bigint, 'it stops after 31 intervals')
FROM backfill_dry_run(:'replace', '2025-03-01', '2025-04-29');
SELECT is(count(*), 2::bigint, 'or after max_intervals')
FROM backfill_dry_run(:'replace', '2025-03-01', '2025-04-29', max_intervals => 2);
SELECT results_eq(
    $$SELECT rows_deleted, sqlstate, error FROM backfill_dry_run(
          'DELETE FROM sales WHERE date <= :date; SELECT 1 / (:day - 2)', '2025-03-01', '2025-03-03')$$,
    $$VALUES (3::bigint, NULL, NULL), (NULL, '22012', 'division by zero'), (9, NULL, NULL)$$,
    'each interval is rolled back before the next, and an error stops no other');
SELECT is(array_agg(sqlstate), '{NULL, 23514}', 'checks count')
FROM backfill_dry_run(:'replace', '2025-03-08', '2025-03-09', checks => ARRAY['SELECT :rows_unchanged = 3']);

CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
SELECT is(sqlstate, '23505', 'deferred constraints count')
FROM backfill_dry_run('INSERT INTO once VALUES (:day), (:day)', '2025-03-08', '2025-03-08');

BEGIN;
INSERT INTO once VALUES (1);
SELECT is(count(error), 0::bigint, 'a dry run works in a transaction that has written')
FROM backfill_dry_run($$SET LOCAL work_mem = '77MB'; SELECT :date$$, '2025-03-08', '2025-03-09',
                      timezone => 'Asia/Tokyo');
SELECT ok(current_setting('work_mem') <> '77MB' AND current_setting('TimeZone') = 'UTC',
          'it leaves the settings alone');
SELECT lives_ok('INSERT INTO once VALUES (1)', 'and the constraints deferred');
DELETE FROM once;
COMMIT;

SELECT backfill_define_pipeline('chain');
SELECT backfill_define_asset('chain', 'first', 'SELECT 1 / (:day - 8)');
SELECT backfill_define_asset('chain', 'middle', 'SELECT :date', '{first}');
SELECT backfill_define_asset('chain', 'last', 'SELECT :date', '{middle}');
SELECT results_eq(
    $$SELECT asset, error IS NULL FROM backfill_dry_run('chain', '2025-03-08', '2025-03-09', exclude => '{middle}')$$,
    $$VALUES ('first', false), ('last', false), ('first', true), ('last', true)$$,
    'a failure reaches the dependants of an excluded asset');

SELECT matches(string_agg(line, E'\n'), $$(?s)2025-03-09.*Scan on source.*on sales$$,
               'an explanation has the values and the plans')
FROM backfill_explain(:'replace', '2025-03-09 12:00') line;
SELECT alike(string_agg(line, E'\n'), '%2025-03-09 12:00:00%', 'for the interval that holds the time')
FROM backfill_explain('SELECT :interval_start', '2025-03-09 12:34', step => '1 hour') line;
SELECT throws_ok($$SELECT backfill_explain('SELECT :date', NULL)$$, '22004', 'at must not be null');

SELECT bag_eq('TABLE sales', 'TABLE before', 'none of them changed a row');
SELECT is_empty('TABLE backfill_status', 'or stored a backfill');

SELECT finish();
