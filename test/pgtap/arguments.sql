-- An argument that several functions share means the same in each, and the views show what was given.
SELECT no_plan();
SET TimeZone = 'UTC';
SET client_min_messages = error;

CREATE TABLE items (id int PRIMARY KEY, code text NOT NULL UNIQUE);
INSERT INTO items VALUES (1, 'c'), (2, 'b'), (3, 'a');
CREATE TABLE seen (what text);

CREATE FUNCTION rows_seen(arguments text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE format($q$SELECT new ->> 'what' FROM backfill_diff(%s)$q$, arguments);
END $$;

CREATE TABLE splits AS
SELECT name, format('work => %L, %s', work, split) AS arguments, expected::text[]
FROM (SELECT $$INSERT INTO seen SELECT to_char(:interval_start, 'DD HH24') || to_char(:interval_end, '-DD HH24')$$,
             'INSERT INTO seen SELECT string_agg(code, '''' ORDER BY code) FROM items WHERE :in_batch') w (by_time, by_key),
LATERAL (VALUES
    ('step and parallelism', by_time,
     $$start_at => '2025-03-08', end_at => '2025-03-08', step => '12 hours', parallelism => 1$$,
     '{08 00-08 12, 08 12-09 00}'),
    ('schedule', by_time, $$start_at => '2025-03-08', end_at => '2025-03-08', schedule => '0 6 * * *'$$,
     '{07 06-08 06, 08 06-09 06}'),
    ('align and timezone', by_time,
     $$start_at => '2025-03-08 03:00Z', end_at => '2025-03-09', align => false, timezone => 'Asia/Tokyo'$$,
     '{08 12-09 12, 09 12-10 00}'),
    ('ranges', by_time, $$ranges => '{[2025-03-01, 2025-03-02), [2025-03-05, 2025-03-06)}'$$,
     '{01 00-02 00, 05 00-06 00}'),
    ('dates', by_time, $$dates => '{2025-03-09, 2025-03-02}'$$, '{02 00-03 00, 09 00-10 00}'),
    ('allow', by_time, $$dates => '{2999-03-09}', allow => '{future}'$$, '{09 00-10 00}'),
    ('params', 'INSERT INTO seen SELECT :shop || :day::text',
     $$dates => '{2025-03-09}', params => '{"shop": "Hull "}'$$, '{Hull 9}'),
    ('key_columns', by_key, $$over => 'items', key_columns => '{code}', batch_size => 2$$, '{ab, c}'),
    ('batch_time', by_key, $$over => 'items', batch_time => '1 s'$$, '{abc}')) v (name, work, split, expected);

SELECT is(ARRAY(SELECT rows_seen(arguments)), expected, 'backfill_diff takes ' || name) FROM splits;
SELECT results_eq(format('SELECT label FROM %s(%s)', function, arguments),
                  format('SELECT label FROM backfill_diff(%s)', arguments), function || ' takes ' || name)
FROM splits, unnest('{backfill_preview, backfill_dry_run}'::text[]) function;

CREATE TABLE days (day date PRIMARY KEY);
INSERT INTO days VALUES ('2025-03-08');
\set reload '$$INSERT INTO days REPLACE WHERE day = :date SELECT :date$$'
SELECT results_eq(
    format('SELECT rows_unchanged, duration > ''0'' FROM unnest(ARRAY[true, false]) skip,
                backfill_dry_run(%L, ''2025-03-08'', ''2025-03-08'', skip_unchanged => skip)', :reload),
    'VALUES (1::bigint, true), (0, true)', 'a dry run takes skip_unchanged, and is timed');
SELECT is_empty(
    format('SELECT FROM backfill_diff(%L, ''2025-03-08'', ''2025-03-08'', skip_unchanged => false)', :reload),
    'a row that is written again as it was is no change');

SELECT backfill_define_pipeline('shop', parallelism => 2, timeout => '1 min', max_failures => 3, sleep => '4 s',
    max_replica_lag => '5 s', yield_after => '6 s', gentle => true, on_success => 'SELECT 7',
    on_failure => 'SELECT :error', reason => 'define_pipeline');
SELECT backfill_define_asset('shop', 'first', :reload, repeatable => false, reason => 'define_asset');
SELECT backfill_define_asset('shop', 'second', 'SELECT :date', depends_on => '{first}');
SELECT backfill_create('shop', '2025-03-08', '2025-03-09', paused => true) AS id \gset

SELECT results_eq(
    'SELECT parallelism, timeout, max_failures, sleep, max_replica_lag, yield_after, gentle, on_success, on_failure
     FROM ' || view,
    $$VALUES (2, interval '1 min', 3, interval '4 s', interval '5 s', interval '6 s', true, 'SELECT 7', 'SELECT :error')$$,
    view || ' has the options of the pipeline')
FROM unnest('{backfill_pipelines, backfill_status}'::text[]) view;
SELECT ok(created_at BETWEEN now() - interval '10 min' AND now(), 'and when it was defined') FROM backfill_pipelines;
SELECT results_eq('SELECT asset, repeatable, search_path FROM backfill_assets ORDER BY position',
                  $$VALUES ('first', false, current_setting('search_path')), ('second', NULL, current_setting('search_path'))$$,
                  'backfill_assets has repeatable as it was given, and the search_path');
SELECT results_eq('SELECT asset, position::int FROM backfill_statements ORDER BY position',
                  $$VALUES ('first', 1), ('second', 2)$$, 'backfill_statements has the order of the assets');

SELECT backfill_exclude(backfill_id => :id, assets => '{second}', reason => 'exclude');
SELECT backfill_publish(uri => 'shop://days', start_at => '2025-03-08', end_at => '2025-03-08', reason => 'publish');
SELECT backfill_watch(pipeline => 'shop', source => 'days', time_column => 'day', assets => '{second}', reason => 'watch');
SELECT backfill_unwatch(pipeline => 'shop', source => 'days', reason => 'unwatch');
SELECT backfill_invalidate(pipeline => 'shop', start_at => '2025-03-08', end_at => '2025-03-08', assets => '{first}',
                           reason => 'invalidate');
SELECT bag_eq('SELECT action, reason FROM backfill_audit WHERE reason IS NOT NULL',
              $$SELECT action, action AS reason
                FROM unnest('{define_pipeline, define_asset, exclude, publish, watch, unwatch, invalidate}'::text[]) action$$,
              'each reason is kept with its action');

SELECT * FROM finish();
