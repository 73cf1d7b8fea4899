-- Defining and dropping pipelines and assets: what is kept, and what is refused.
SELECT no_plan();
SET client_min_messages = error;
CREATE TABLE t (date date, n int);
CREATE TABLE events (ts timestamptz);

CREATE FUNCTION add(pipeline text, name text, depends_on text[] DEFAULT NULL, uri text DEFAULT NULL,
                    depends_on_uri text[] DEFAULT NULL) RETURNS void LANGUAGE sql
RETURN backfill_define_asset(pipeline, name, 'SELECT :interval_start, :interval_end', depends_on,
                             uri => uri, depends_on_uri => depends_on_uri);
CREATE FUNCTION asset_order(wanted text) RETURNS text LANGUAGE sql
RETURN (SELECT string_agg(name || position, ' ' ORDER BY position) FROM backfill_assets
        WHERE pipeline = wanted);
CREATE VIEW definitions AS
SELECT p::text FROM backfill_pipelines p UNION ALL SELECT a::text FROM backfill_assets a
UNION ALL SELECT c::text FROM backfill_coverage c;

DO $$ BEGIN
    PERFORM backfill_define_pipeline('p', timezone => 'asia/tokyo', retries => 2, lookback => 1);
    PERFORM add('p', 'a', uri => 'u://a'), add('p', 'b', '{a}'), add('p', 'c', '{b}', 'u://c');
    PERFORM backfill_define_pipeline('q', 'hourly', params => '{"shop": 7}');
    PERFORM add('q', 'x', uri => 'u://x', depends_on_uri => '{u://c}');
    PERFORM backfill_define_asset('q', 'y', 'SELECT :shop, :interval_start');
    PERFORM backfill_define_pipeline('days');
    PERFORM backfill_define_asset('days', 'load', 'DELETE FROM t WHERE date = :date');
    PERFORM backfill_publish('u://a', '2024-01-01', '2024-01-05', 'Asia/Tokyo');
END $$;

SELECT results_eq(
    $$SELECT schedule, timezone, retries, lookback, start_delay, scheduled FROM backfill_pipelines
      WHERE name = 'p'$$,
    $$VALUES ('daily', 'Asia/Tokyo', 2, 1, interval '0', false)$$, 'a pipeline shows what was defined');
SELECT results_eq(
    $$SELECT depends_on, uri, wait_timeout FROM backfill_assets WHERE name = 'c'$$,
    $$VALUES ('{b}'::text[], 'u://c', interval '12 hours')$$, 'and so does an asset');

CREATE TABLE before AS TABLE definitions;
SELECT throws_ok('SELECT ' || call, code, message, call)
FROM (VALUES
    ($$add('p', 'a', '{c}', 'u://a')$$, '42P19', 'asset "a" would be part of a dependency cycle'),
    ($$add('p', 'new', '{new}')$$, '42P19', 'asset "new" would be part of a dependency cycle'),
    ($$add('p', 'a', NULL, 'u://a', '{u://x}')$$, '42P19', 'asset "a" would be part of a dependency cycle'),
    ($$add('p', 'new', NULL, 'u://new', '{u://new}')$$, '42P19', NULL),
    ($$add('p', 'new', '{a, nope}')$$, '42704', 'asset "nope" does not exist'),
    ($$add('p', 'new', '{x}')$$, '42704', 'asset "x" does not exist'),
    ($$add('nope', 'a')$$, '42704', 'pipeline "nope" does not exist'),
    ($$add('q', 'new', uri => 'u://a')$$, '42710', 'uri "u://a" already belongs to asset "a" of pipeline "p"'),
    ($$add('p', 'c', '{b}')$$, '2BP01',
     'cannot change the uri of asset "c" because asset "x" of pipeline "q" depends on uri "u://c"'),
    ($$add('p', NULL)$$, '22004', 'name must not be null'),
    ($$add('p', '')$$, '22023', 'name must not be empty'),
    ($$add('p', 'new', '{NULL}')$$, '22023', 'depends_on must be a list without nulls'),
    ($$add('p', 'new', uri => '')$$, '22023', 'a uri must not be empty'),
    ($$backfill_define_asset('p', 'new', NULL)$$, '22004', 'statement must not be null'),
    ($$backfill_define_asset('p', 'new', 'SELEC :date')$$, '42601', NULL),
    ($$backfill_define_asset('p', 'new', 'TABLE nope')$$, '42P01', NULL),
    ($$backfill_define_asset('p', 'new', 'SELECT :date', wait_for => 'TABLE nope')$$, '42P01', NULL),
    ($$backfill_define_asset('p', 'new', 'SELECT :date', wait_timeout => '-1 s')$$, '22023', NULL),
    ($$backfill_define_asset('p', 'new', repeat('SELECT :date;', 90000))$$, '54000', NULL),
    ($$backfill_define_asset('p', 'new', 'INSERT INTO t REPLACE WHERE n > 0 SELECT :date, 1')$$, 'BF010', NULL),
    ($$backfill_define_asset('q', 'new', 'INSERT INTO t REPLACE WHERE date = :date SELECT :date, count(*)
                                          FROM events WHERE ts >= :interval_start AND ts < :interval_end')$$, 'BF010', NULL),
    ($$backfill_define_pipeline('days', 'weekly')$$, 'BF010', NULL),
    ($$backfill_define_pipeline('days', '0 0 * * mon-fri')$$, 'BF010', NULL),
    ($$backfill_define_pipeline('q', 'hourly')$$, NULL, NULL),
    ($$backfill_define_pipeline('two words')$$, '42602', '"two words" cannot be the name of a pipeline'),
    ($$backfill_define_pipeline(NULL)$$, '22004', 'name must not be null'),
    ($$backfill_define_pipeline('new', '0 0 30 2 *')$$, '22023', NULL),
    ($$backfill_define_pipeline('new', timezone => 'Mars/Base')$$, '22023', NULL),
    ($$backfill_define_pipeline('new', lookback => -1)$$, '22023', 'lookback must be at least 0'),
    ($$backfill_define_pipeline('new', lookback => 1001)$$, '22023', 'lookback must be at most 1000'),
    ($$backfill_define_pipeline('new', start_delay => '-1 s')$$, '22023', 'start_delay must not be negative'),
    ($$backfill_define_pipeline('new', params => '[]')$$, '22023', 'params must be a JSON object'),
    ($$backfill_define_pipeline('new', hold_while => 'TABLE nope')$$, '42P01', NULL),
    ($$backfill_drop_asset('p', 'a')$$, '2BP01', 'cannot drop asset "a" because asset "b" depends on it'),
    ($$backfill_drop_asset('p', 'c')$$, '2BP01',
     'cannot drop asset "c" because asset "x" of pipeline "q" depends on uri "u://c"'),
    ($$backfill_drop_pipeline('p')$$, '2BP01',
     'cannot drop pipeline "p" because asset "x" of pipeline "q" depends on uri "u://c"'),
    ($$backfill_drop_asset('p', 'nope')$$, '42704', 'asset "nope" does not exist'),
    ($$backfill_drop_pipeline('nope')$$, '42704', 'pipeline "nope" does not exist'),
    ($$backfill_create('nope', '2024-01-01', '2024-01-01')$$, '42704', 'pipeline "nope" does not exist'),
    ($$backfill_schedule('nope')$$, '42704', 'pipeline "nope" does not exist'),
    ($$backfill_schedule('p', '-infinity')$$, NULL, NULL),
    ($$backfill_unschedule(NULL)$$, '22004', 'pipeline must not be null'),
    ($$backfill_gaps('nope', '2024-01-01', '2024-01-01')$$, '42704', 'pipeline "nope" does not exist'),
    ($$backfill_gaps('p', '2024-01-02', '2024-01-01')$$, '22023', NULL),
    ($$backfill_publish(NULL, '2024-01-01', '2024-01-01')$$, '22004', 'uri must not be null'),
    ($$backfill_publish('u://new', '2024-01-01', NULL)$$, '22004', NULL)
) refusals (call, code, message);
SELECT bag_eq('TABLE definitions', 'TABLE before', 'what was refused has changed nothing');

SELECT lives_ok($$SELECT backfill_define_pipeline('p', retries => 2, lookback => 1),
                         add('p', 'a', uri => 'u://a'), add('p', 'b', '{a}')$$, 'a migration is rerun');
SELECT bag_eq('TABLE definitions', 'TABLE before', 'and keeps the zone, assets, order and coverage');
SELECT lives_ok($$SELECT backfill_define_pipeline('p')$$, 'options are left out');
SELECT is((SELECT (retries, lookback)::text FROM backfill_pipelines WHERE name = 'p'), '(,0)',
          'and go back to their defaults');

SELECT lives_ok($$SELECT add('p', 'd'), add('p', 'e'), add('p', 'b', '{a, d}')$$,
                'an asset comes to depend on a later one');
SELECT is(asset_order('p'), 'a1 d2 e3 b4 c5', 'it moves behind that, with its dependants');
SELECT lives_ok($$SELECT backfill_drop_asset('p', 'e'), add('p', 'f')$$, 'one is dropped');
SELECT is(asset_order('p'), 'a1 d2 b3 c4 f5', 'the order stays');

SELECT is(backfill_publish('u://files', '2024-01-04', '2024-01-08', 'Asia/Tokyo'),
          '[2024-01-03 15:00Z, 2024-01-08 15:00Z)', 'publishing reads dates in its zone');
SELECT lives_ok($$SELECT add('p', 'a', uri => 'u://files')$$, 'an asset takes over a published URI');
SELECT results_eq(
    $$SELECT asset, covered FROM backfill_coverage WHERE uri IN ('u://files', 'u://a')$$,
    $$VALUES ('a', tstzmultirange '{[2023-12-31 15:00Z, 2024-01-08 15:00Z)}')$$,
    'with its own coverage and that of the URI');
SELECT results_eq(
    $$SELECT * FROM backfill_gaps('p', '2024-01-01', '2024-01-10') WHERE asset = 'a'$$,
    $$VALUES ('a', timestamptz '2024-01-08 15:00Z', timestamptz '2024-01-10 15:00Z', 'missing')$$,
    'gaps are asked for in the zone of the pipeline');

SELECT backfill_create('q', '2024-01-01', '2024-01-01', paused => true) AS id \gset
SELECT throws_ok($$SELECT backfill_drop_pipeline('q')$$, '55006',
                 format('cannot drop pipeline "q" because backfill %s has not finished', :id));
SELECT throws_ok($$SELECT backfill_drop_asset('q', 'y')$$, '55006');
SELECT lives_ok($$SELECT add('q', 'x')$$, 'the definition stops waiting for a URI');
SELECT throws_ok($$SELECT backfill_drop_pipeline('p')$$, '2BP01',
                 format('cannot drop pipeline "p" because backfill %s depends on uri "u://c"', :id));
SELECT is(backfill_cancel(:id), 24::bigint, 'the backfill is cancelled');
SELECT lives_ok($$SELECT backfill_schedule('q'), backfill_unschedule('q'), backfill_drop_pipeline('q'),
                         backfill_drop_pipeline('p', reason => 'retired')$$, 'then both can be dropped');
SELECT results_eq('SELECT pipeline FROM backfill_coverage', $$VALUES ('days')$$, 'with their coverage');
SELECT is((SELECT pipeline FROM backfill_status), 'q', 'but not their history');

SELECT set_eq($$SELECT action FROM backfill_audit WHERE backfill_id IS NULL$$,
              '{define_pipeline, define_asset, drop_asset, drop_pipeline, schedule, unschedule, publish}'::text[],
              'every action is in the audit log');
SELECT is((SELECT detail ->> 'pipeline' FROM backfill_audit WHERE reason = 'retired'), 'p',
          'with the pipeline and the reason');

-- Defining so many one by one would take most of this file's time.
WITH made AS (
    INSERT INTO backfill_catalog.dataset (owner)
    SELECT owner FROM backfill_catalog.pipeline, generate_series(1, 998) RETURNING dataset_id)
INSERT INTO backfill_catalog.asset
SELECT pipeline_id, 'a' || made.dataset_id, made.dataset_id, 1 + row_number() OVER (), statement,
       checks, allow, depends_on, depends_on_uri, wait_for, wait_timeout, settings
FROM backfill_catalog.asset, made;
SELECT lives_ok($$SELECT add('days', 'last'), add('days', 'last', '{load}')$$,
                'the 1000th asset is defined, and redefined');
SELECT throws_ok($$SELECT add('days', 'more')$$, '54000',
                 'pipeline "days" already has 1000 assets, which is the most');

SELECT throws_ok($$SELECT backfill_create('days', reprocess => 'missing')$$, '22004',
                 $$reprocess => 'missing' needs a range to look in$$);

SELECT * FROM finish();
