-- When an asset's definition counts as changed, and what its siblings mean for redoing it.
SELECT no_plan();
SET client_min_messages = error;

SELECT is(backfill_catalog.definition_differs(old, NULL, new, NULL), differs, format('%s / %s', old, new))
FROM (VALUES
    ('SELECT a+1 FROM t', E'\uFEFFselect  A + 1 -- why\r\n\tFROM /* a /* b */ c */ T ;\r\n', false),
    ('SELECT :date', 'SELECT {{date}}', false),
    ($$SELECT '{{ start_date }}'$$, $$SELECT '{{start_date}}'$$, false),
    ($$SELECT 'it''s'$$, 'SELECT $q$it''s$q$', false),
    ('DO $$BEGIN PERFORM 1; END$$', E'do $b$\nbegin -- why\n  perform 1;\nend;\n$b$;', false),
    ('DO LANGUAGE plpgsql $$BEGIN END$$', 'DO LANGUAGE plpgsql $$ BEGIN  END $$', false),
    ('DO $$BEGIN PERFORM 1; END$$', 'DO $$BEGIN PERFORM 2; END$$', true),
    ($q$DO $$BEGIN RAISE 'a b'; END$$ $q$, $q$DO $$BEGIN RAISE 'a  b'; END$$ $q$, true),
    ('DO $$if a: b$$ LANGUAGE plpython3u', E'DO $$if a:\nb$$ LANGUAGE plpython3u', true),
    ($$SELECT 'a'$$, $$SELECT 'A'$$, true),
    ($$SELECT '-- a'$$, $$SELECT '-- b'$$, true),
    ($$SELECT '\0061'$$, $$SELECT U&'\0061'$$, true),
    ('SELECT "a"', 'SELECT "A"', true),
    ('SELECT 1.0', 'SELECT 1.00', true),
    ('SELECT a b', 'SELECT ab', true),
    ('SELECT :date', 'SELECT :year', true),
    ('SELECT 1', 'SELECT 1; SELECT 1', true),
    ($$SELECT 'open$$, $$SELECT 'open$$, false),
    ($$SELECT 'open$$, 'SELECT 1', true),
    ('SELECT 1', 'SELECT :unknown', true),
    (NULL, 'SELECT 1', true)) example (old, new, differs);

CREATE FUNCTION shop() RETURNS text LANGUAGE plpgsql AS $$BEGIN RETURN backfill_param('shop'); END$$;
CREATE FUNCTION outer_call() RETURNS text LANGUAGE sql AS 'SELECT SHOP()';
CREATE FUNCTION uses(sql text, new jsonb DEFAULT '{"Shop": 2, "rate": 1.0}') RETURNS boolean LANGUAGE sql
RETURN backfill_catalog.definition_differs(sql, '{"shop": 1, "rate": 1.0}', sql, new);

SELECT is(uses(sql), differs, sql)
FROM (VALUES ('SELECT :shop', true), ('SELECT {{ SHOP }}', true), ($$SELECT '{{ params.shop }}'$$, true),
             ($$SELECT '${shop}'$$, true), ($q$DO $$BEGIN PERFORM backfill_param('shop'); END$$ $q$, true),
             ('SELECT backfill_param(name) FROM t', true), ('SELECT outer_call()', true),
             ('SELECT :rate -- :shop', false), ($$SELECT backfill_param('rate')$$, false)) example (sql, differs);
SELECT ok(uses('SELECT :rate', '{"shop": 1, "rate": 1.00}'), 'the scale of a number counts');
SELECT ok(uses('SELECT :shop', '{"shop": "1"}'), 'so does its type');
SELECT ok(uses('SELECT shop()', NULL), 'and a key that goes');
SELECT ok(NOT uses('SELECT :shop', '{"SHOP": 1}'), 'the case of a key does not');
CREATE VIEW of_shop AS SELECT outer_call();
SELECT ok(uses('TABLE of_shop'), 'a function may be reached through a view');
DROP VIEW of_shop;

CREATE TABLE sales (day date, n int);
CREATE TABLE staging (LIKE sales);
CREATE TABLE daily (LIKE sales);
CREATE FUNCTION news() RETURNS text LANGUAGE sql
RETURN (SELECT string_agg(name, ' ' ORDER BY name)
        FROM backfill_catalog.news JOIN backfill_catalog.asset USING (dataset_id) WHERE origin = 'definition');

SELECT backfill_define_pipeline('p', params => '{"shop": 1}');
SELECT backfill_define_asset('p', 'a', 'SELECT :date'), backfill_define_asset('p', 'b', 'SELECT :date, :shop');
SELECT backfill_define_pipeline('p', params => '{"shop": 1, "more": 2}', retries => 3);
SELECT backfill_define_asset('p', 'a', 'select :date;', checks => '{SELECT true}', repeatable => true);
SELECT is(news(), NULL, 'new assets, layout and other options change nothing');
SELECT backfill_define_pipeline('p', params => '{"shop": 2}');
SELECT is(news(), 'b');
SELECT backfill_define_asset('p', 'a', 'SELECT :date + 1');
SELECT is(news(), 'a b');

-- Why the first and the second of two assets are not repeatable.
CREATE FUNCTION reasons(first text, second text, repeatable boolean DEFAULT NULL) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_define_pipeline('two');
    PERFORM backfill_define_asset('two', 'first', first, allow => '{unbounded_delete}');
    PERFORM backfill_define_asset('two', 'second', second, allow => '{unbounded_delete}', repeatable => repeatable);
    RETURN ARRAY(SELECT backfill_catalog.why_unrepeatable(a) FROM backfill_catalog.asset a
                 WHERE name IN ('first', 'second') ORDER BY position);
END $$;
\set replace 'INSERT INTO daily REPLACE WHERE day = :date SELECT * FROM sales WHERE day = :date'
\set append 'INSERT INTO daily SELECT * FROM sales WHERE day = :date'
\set clear 'DELETE FROM daily WHERE day = :date'

SELECT is(reasons('DELETE FROM sales WHERE day = :date AND n IS NULL', :'replace'), '{NULL, NULL}');
SELECT is(reasons('TRUNCATE staging; INSERT INTO staging SELECT * FROM sales WHERE day = :date',
                  'INSERT INTO daily REPLACE WHERE day = :date TABLE staging'),
          ARRAY['it empties table public.staging whatever its interval',
                'it reads table public.staging, which asset "first" empties whatever its interval']);
SELECT is(reasons(:'replace', 'DELETE FROM sales WHERE day = :date'),
          ARRAY['it reads rows of table public.sales that asset "second" then deletes',
                'it would delete rows of table public.sales before asset "first" has read them']);
SELECT is(reasons(:'replace', 'UPDATE sales SET n = 0 WHERE day = :date'),
          ARRAY['it reads rows of table public.sales that asset "second" then changes (if that should come first, name it in depends_on)',
                'it would change rows of table public.sales before asset "first" has read them']);
SELECT is((reasons(:'replace', 'TRUNCATE sales', true))[1],
          'it reads table public.sales, which asset "second" empties whatever its interval',
          'a table that no asset fills is no staging table');
SELECT is(reasons(:'clear', :'append'),
          ARRAY['it would undo what asset "second", which is not repeatable, then writes to table public.daily',
                'it appends to table public.daily']);
SELECT is(reasons(:'clear', :'append', true), '{NULL, NULL}');
SELECT is((reasons('SELECT :date', :'replace', false))[2], 'it is defined with repeatable => false');
CREATE MATERIALIZED VIEW totals AS TABLE sales;
SELECT is(reasons('REFRESH MATERIALIZED VIEW totals', replace(:'replace', 'sales', 'totals')), '{NULL, NULL}');

BEGIN READ ONLY;
SELECT count(backfill_catalog.why_unrepeatable(a)) AS judged FROM backfill_catalog.asset a \gset
SELECT count(*) AS locks FROM pg_locks
WHERE pid = pg_backend_pid() AND relation IN ('daily'::regclass, 'totals'::regclass) \gset
COMMIT;
SELECT is(:locks, 0, 'judging keeps no lock');
DROP TABLE daily;
SELECT is(backfill_catalog.why_unrepeatable(a), 'a statement of it cannot be analysed before it runs')
FROM backfill_catalog.asset a WHERE name = 'second';

SELECT * FROM finish();
