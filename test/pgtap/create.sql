-- What backfill_create stores and refuses. Everything is paused, so no worker starts.
SELECT no_plan();
SET TimeZone = 'UTC';
SET client_min_messages = error;

CREATE FUNCTION request(arguments text) RETURNS text LANGUAGE sql AS $$
    SELECT format('SELECT backfill_create(%s, paused => true)', arguments)
$$;
CREATE FUNCTION nine_days(options text) RETURNS text LANGUAGE sql AS $$
    SELECT request($q$'SELECT :date', '2025-03-08', '2025-03-16', $q$ || options)
$$;

-- Refusals

SELECT throws_ok(request(arguments), sqlstate, NULL, 'refused: ' || what) FROM (VALUES
    ('a syntax error', $$'SELEC :date', '2025-03-08', '2025-03-16'$$, '42601'),
    ('a missing table', $$'SELECT :date FROM nowhere', '2025-03-08', '2025-03-16'$$, '42P01'),
    ('an unknown marker', $$'SELECT :dtae', '2025-03-08', '2025-03-16'$$, '42P02'),
    ('a reversed range', $$'SELECT :date', '2025-03-16', '2025-03-08'$$, '22023'),
    ('no work', $$NULL, '2025-03-08', '2025-03-16'$$, '22004'),
    ('an unknown pipeline', $$'nightly', '2025-03-08', '2025-03-16'$$, '42704'),
    ('nothing has begun', $$'SELECT :date', current_date + 2, current_date + 3$$, '22023'),
    ('too many runs', $$'SELECT :interval_start', '2015-01-01', '2024-12-31', '1 microsecond'$$, '54000')
) bad (what, arguments, sqlstate);

SELECT throws_ok(nine_days(options), '22023', message, message) FROM (VALUES
    ('parallelism => 0', 'parallelism must be at least 1'),
    ('retries => -1', 'retries must be at least 0'),
    ('max_failures => 0', 'max_failures must be at least 1'),
    ($$timeout => '-1 s'$$, 'timeout must not be negative'),
    ($$sleep => '101 years'$$, 'sleep must be at most 100 years'),
    ($$checks => '{NULL}'$$, 'checks must be a list without nulls'),
    ($$params => '[1]'$$, 'params must be a JSON object'),
    ($$idempotency_key => repeat('k', 1001)$$, 'idempotency_key must be at most 1000 bytes long'),
    ($$reprocess => 'some'$$, 'reprocess must be all, missing, failed or stale, not "some"'),
    ($$reprocess => 'missing'$$, $$reprocess => 'missing' needs a pipeline$$),
    ('newest_first => true, depends_on_past => true',
     'depends_on_past cannot be combined with newest_first')
) bad (options, message);

SELECT throws_ok(nine_days($$exclude => '{stage}'$$), '42704', 'asset "stage" does not exist');
SELECT throws_ok(nine_days($$hold_while => 'SELECT FROM nowhere'$$), '42P01');

SET backfill.max_runs = 8;
SELECT throws_like(nine_days('name => NULL'), '%backfill.max_runs (8)%', 'the setting limits the runs');
RESET backfill.max_runs;
SELECT throws_ok($$SET backfill.retention = 'a while'$$, '22023');

SELECT is((SELECT count(*) FROM backfill_catalog.backfill) + (SELECT count(*) FROM backfill_catalog.run)
          + (SELECT count(*) FROM backfill_audit), 0::bigint, 'no refusal stored anything');

-- What is stored

SELECT backfill_create('SELECT :date', '2025-03-08', '2025-03-16', name => 'till', paused => true) AS id \gset
SELECT results_eq(
    'SELECT name, kind, owner = current_user, status, parallelism, total_runs, queued_runs, ranges::text
     FROM backfill_status',
    $$VALUES ('till', 'manual', true, 'paused', 4, 9::bigint, 9::bigint,
              '{["2025-03-08 00:00:00+00","2025-03-17 00:00:00+00")}')$$, 'the backfill');
SELECT results_eq(
    'SELECT interval_start, interval_end FROM backfill_runs ORDER BY run_id',
    $$SELECT interval_start, interval_end FROM backfill_intervals('2025-03-08', '2025-03-16')$$,
    'its runs are those of backfill_intervals');
SELECT results_eq('SELECT asset, statement FROM backfill_statements', $$VALUES ('main', 'SELECT :date')$$,
                  'bare SQL is one asset');

SELECT backfill_create('SELECT :date', paused => true,
                       ranges => '{[2025-01-01, 2025-01-03), [2025-02-01, 2025-02-02)}') AS id \gset
SELECT is(array_agg(interval_start::date ORDER BY run_id), '{2025-01-01, 2025-01-02, 2025-02-01}',
          'several ranges') FROM backfill_runs WHERE backfill_id = :id;

-- The future. Bounds far from midnight keep these from depending on when the test runs.

CREATE FUNCTION around_now(newest_first boolean, allow text[]) RETURNS bigint LANGUAGE sql AS $$
    SELECT backfill_create('SELECT :interval_start', now() - interval '60 h', now() + interval '84 h',
                           '1 day', align => false, newest_first => newest_first, allow => allow,
                           paused => true)
$$;
CREATE TABLE made AS
SELECT newest_first, around_now(newest_first, NULL) AS backfill_id FROM unnest('{f, t}'::bool[]) newest_first;
SELECT ok(total_runs = 3 AND warnings[1] LIKE 'left out 3 intervals that have not begun%',
          'what has not begun is left out, with newest_first ' || made.newest_first)
FROM made JOIN backfill_status USING (backfill_id);

SELECT around_now(false, '{future}') AS id \gset
SELECT ok(total_runs = 6 AND warnings = '{}', 'allow => future keeps it')
FROM backfill_status WHERE backfill_id = :id;

SELECT backfill_create('SELECT :date', '2025-03-08', '2025-03-16', parallelism => 50, paused => true) AS id \gset
SELECT alike(warnings[1], '%backfill.max_workers%', 'a parallelism that cannot be had is warned about')
FROM backfill_status WHERE backfill_id = :id;

CREATE TABLE autumn AS
SELECT step, zone, backfill_create('SELECT :date', '2024-11-01', '2024-11-05', step::interval,
                                   timezone => zone, paused => true) AS backfill_id
FROM unnest('{24 hours, 1 day}'::text[]) step, unnest('{America/New_York, UTC}'::text[]) zone;
SELECT results_eq(
    $$SELECT step, zone FROM autumn JOIN backfill_status USING (backfill_id)
      WHERE warnings[1] LIKE '%leaves midnight%'$$,
    $$VALUES ('24 hours', 'America/New_York')$$, 'a step in hours is warned about where it drifts');

-- Idempotency

SELECT backfill_create('SELECT :date', '2025-03-08', '2025-03-16', idempotency_key => 'k', paused => true)
    AS id \gset
SELECT is(backfill_create('SELECT :date', date '2025-03-08', timestamptz '2025-03-17 01:00+01',
                          idempotency_key => 'k', paused => true),
          :id::bigint, 'the same request, however its range is spelt, returns the first id');
SELECT throws_ok(nine_days($$idempotency_key => 'k', retries => 1$$), '23505');
SELECT throws_ok(request($$'SELECT :date', '2025-03-08', '2025-03-15', idempotency_key => 'k'$$), '23505');
SELECT is(count(*), 1::bigint, 'one backfill has the key') FROM backfill_status WHERE idempotency_key = 'k';

SELECT finish();
