-- What "assets" chooses and refuses.
SELECT no_plan();
SET client_min_messages = error;
SET TimeZone = 'UTC';
CREATE TABLE sales (day date, n int);
CREATE TABLE staging (LIKE sales);
CREATE TABLE daily (LIKE sales);

DO $$ BEGIN
    PERFORM backfill_define_pipeline('p');
    PERFORM backfill_define_asset('p', name, 'SELECT :date', depends_on::text[], uri => 'u://' || name,
                                  depends_on_uri => uris::text[])
    FROM (VALUES ('raw', NULL, NULL), ('clean', '{raw}', NULL), ('daily', '{clean}', NULL),
                 ('other', '{raw}', NULL), ('report', '{daily, other}', NULL), ('export', NULL, '{u://report}'),
                 ('c', NULL, NULL), ('c+', '{c}', NULL), ('tail', '{c+}', NULL)) asset (name, depends_on, uris);
    PERFORM backfill_define_pipeline('staged');
    PERFORM backfill_define_asset('staged', 'fill',
        'TRUNCATE staging; INSERT INTO staging SELECT * FROM sales WHERE day = :date', allow => '{unbounded_delete}');
    PERFORM backfill_define_asset('staged', 'load',
        'INSERT INTO daily REPLACE WHERE day = :date TABLE staging', '{fill}');
    PERFORM backfill_publish('u://clean', '2024-01-01', '2024-01-02');
END $$;

CREATE FUNCTION tried(assets text[], exclude text[] DEFAULT NULL) RETURNS text LANGUAGE sql
RETURN (SELECT string_agg(asset, ' ')
        FROM backfill_dry_run('p', '2024-01-01', '2024-01-01', assets => assets, exclude => exclude));

SELECT is(tried(assets::text[]), chosen, assets)
FROM (VALUES ('{daily}', 'daily'), ('{daily, raw, daily}', 'raw daily'), ('{+daily}', 'raw clean daily'),
             ('{daily+}', 'daily report export'), ('{+daily+}', 'raw clean daily report export'),
             ('{+export}', 'raw clean daily other report export'), ('{c+}', 'c+'), ('{c++}', 'c+ tail'),
             ('{+c+}', 'c c+')) example (assets, chosen);
SELECT is(tried('{+daily}', '{clean, report}'), 'raw daily', 'exclude takes from what is chosen');
SELECT results_eq($$SELECT line FROM backfill_explain('p', '2024-01-01', assets => '{+clean}') line
                    WHERE line LIKE '-- asset %'$$, ARRAY['-- asset raw', '-- asset clean']);
SELECT is((SELECT count(*) FROM backfill_diff('staged', '2024-01-01', '2024-01-01', assets => '{load}')), 0::bigint);
SELECT results_eq($$SELECT will_run FROM backfill_preview('p', '2024-01-02', '2024-01-03', assets => '{clean}',
                                                          reprocess => 'missing')$$, ARRAY[false, true]);

SELECT throws_ok(format($$SELECT backfill_create(%L, '2024-01-01', '2024-01-01', assets => %L)$$, work, assets),
                 code, message)
FROM (VALUES ('p', '{nope+}', '42704', 'asset "nope" does not exist'),
             ('p', '{+}', '42704', 'asset "+" does not exist'),
             ('p', '{daily++}', '42704', 'asset "daily+" does not exist'),
             ('p', '{}', '22023', 'assets must not be empty'),
             ('p', '{""}', '22023', 'a name in assets must not be empty'),
             ('p', '{daily, NULL}', '22023', 'assets must be a list without nulls'),
             ('SELECT :date', '{main}', '22023', 'assets needs a pipeline')) example (work, assets, code, message);

CREATE FUNCTION make(work text, last date, assets text[], key text DEFAULT NULL) RETURNS bigint LANGUAGE sql
RETURN backfill_create(work, '2024-01-01', last, assets => assets, paused => true, idempotency_key => key);
CREATE FUNCTION warnings_of(id bigint) RETURNS text[] LANGUAGE sql
RETURN ARRAY(SELECT warning FROM backfill_status, unnest(warnings) warning
             WHERE backfill_id = id AND warning LIKE '%left out%');

SELECT is(make('p', '2024-01-01', '{daily+}', 'key'), make('p', '2024-01-01', '{daily+}', 'key'));
SELECT throws_ok($$SELECT make('p', '2024-01-01', '{daily}', 'key')$$, '23505');

SELECT is(warnings_of(make('p', '2024-01-02', '{daily}')), '{}', 'an upstream that covers the range');
SELECT is(warnings_of(make('p', '2024-01-04', '{daily}')), ARRAY[
    'asset "daily" depends on asset "clean", which is left out and does not cover the range: '
    'its first gap starts at 2024-01-03 00:00']);
SELECT is((warnings_of(make('staged', '2024-01-02', '{load}')))[1],
          'asset "load" uses the staging table public.staging, but asset "fill", which fills it, is left out');
SELECT is(warnings_of(make('staged', '2024-01-02', '{+load}')), '{}');
SELECT is(warnings_of(make('staged', '2024-01-02', '{fill}')), '{}');
SET backfill.strict = on;
SELECT throws_ok($$SELECT make('staged', '2024-01-02', '{load}')$$, 'BF010');
SELECT lives_ok($$SELECT make('staged', '2024-01-02', '{+load}')$$);
RESET backfill.strict;

SELECT * FROM finish();
