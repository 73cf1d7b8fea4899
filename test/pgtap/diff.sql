-- backfill_diff: its rows, its limits, and who may see what. capture.sql has the ways to write.
SELECT no_plan();
SET TimeZone = 'UTC';
SET client_min_messages = error;

CREATE TABLE sales (id int PRIMARY KEY, day date, amount int, note text);
INSERT INTO sales SELECT n, date '2025-03-07' + n, n, 'secret' FROM generate_series(1, 3) n;
CREATE TABLE before AS TABLE sales;

SELECT results_eq(
    $$SELECT * FROM backfill_diff($w$
          UPDATE sales SET amount = 0, note = NULL WHERE day = :date AND id = 1;
          DELETE FROM sales WHERE day = :date AND id = 2;
          INSERT INTO sales SELECT 4, :date WHERE :day = 10 $w$, '2025-03-08', '2025-03-10')$$,
    $$VALUES (1::bigint, '2025-03-08', 'main', 'sales'::regclass, 'update',
              jsonb '{"id": 1, "day": "2025-03-08", "amount": 1, "note": "secret"}',
              jsonb '{"id": 1, "day": "2025-03-08", "amount": 0, "note": null}', '{amount, note}'::text[]),
             (2, '2025-03-09', 'main', 'sales', 'delete',
              '{"id": 2, "day": "2025-03-09", "amount": 2, "note": "secret"}', NULL, NULL),
             (3, '2025-03-10', 'main', 'sales', 'insert',
              NULL, '{"id": 4, "day": "2025-03-10", "amount": null, "note": null}', NULL)$$,
    'each change is a row');
SELECT results_eq(
    $$SELECT new -> 'amount' FROM backfill_diff('UPDATE sales SET amount = amount * :day WHERE id = 1',
                                                '2025-03-02', '2025-03-04')$$,
    ARRAY['2', '6', '24']::jsonb[], 'a run sees what those before it wrote');
SELECT results_eq(
    $$SELECT run_id, new -> 'id' FROM backfill_diff('UPDATE sales SET amount = 0', over => 'sales', batch_size => 2)$$,
    $$VALUES (1::bigint, jsonb '1'), (1, '2'), (2, '3')$$, 'by key');
SELECT results_eq(
    $$SELECT label, old -> 'id' FROM backfill_diff('DELETE FROM sales WHERE id = :n',
                                                   for_each => 'SELECT unnest(ARRAY[3, 9, 1]) AS n')$$,
    $$SELECT label, params -> 'n' FROM backfill_preview('SELECT :n', for_each => 'SELECT unnest(ARRAY[3, 1]) AS n')$$,
    'by value');

CREATE TABLE totals (day date PRIMARY KEY, total int);
SELECT backfill_define_pipeline('shop');
SELECT backfill_define_asset('shop', 'raised', 'UPDATE sales SET amount = 10 WHERE day = :date');
SELECT backfill_define_asset('shop', 'summed', depends_on => '{raised}', statement =>
    'INSERT INTO totals REPLACE USING (day) SELECT day, sum(amount) AS total FROM sales WHERE day = :date GROUP BY 1');
SELECT results_eq(
    $$SELECT asset, target, new -> 'total' FROM backfill_diff('shop', '2025-03-08', '2025-03-08')$$,
    $$VALUES ('raised', 'sales'::regclass, NULL), ('summed', 'totals', jsonb '10')$$,
    'an asset sees its upstream');
SELECT results_eq(
    $$SELECT asset, new -> 'total' FROM backfill_diff('shop', '2025-03-08', '2025-03-08', exclude => '{raised}')$$,
    $$VALUES ('summed', jsonb '1')$$, 'unless that is excluded');

CREATE TABLE docs AS SELECT json '["\u0000"]' AS odd, json '[1]' AS plain, ARRAY[json '1e999999'] AS huge;
SELECT is(old, jsonb_build_object('odd', '["\u0000"]', 'plain', jsonb '[1]', 'huge', '{1e999999}'),
          'a value that jsonb cannot hold is shown as its text')
FROM backfill_diff('DELETE FROM docs', '2025-03-08', '2025-03-08');

CREATE TABLE many (day date, n int);
\set load 'INSERT INTO many SELECT :date, generate_series(1, 600)'
SELECT is(count(*), 1000::bigint, 'it returns 1,000 rows') FROM backfill_diff(:'load', '2025-03-08', '2025-03-10');
SELECT is(count(*), 1000::bigint, 'also for NULL')
FROM backfill_diff(:'load', '2025-03-08', '2025-03-10', max_rows => NULL);
SELECT is(count(*), 1201::bigint, 'or max_rows') FROM backfill_diff(:'load', '2025-03-08', '2025-03-10', max_rows => 1201);
SELECT is(count(*), 600::bigint, 'of max_intervals runs')
FROM backfill_diff(:'load', '2025-03-08', '2025-03-10', max_intervals => 1);
SELECT throws_ok($$SELECT backfill_diff('SELECT :date', '2025-03-08', '2025-03-08', max_rows => 0)$$,
                 '22023', 'max_rows must be at least 1');
SELECT is_empty($$SELECT backfill_diff('DELETE FROM sales WHERE id = :n', for_each => 'SELECT 1 AS n WHERE false')$$,
                'no runs, no rows');

SELECT throws_ok($$SELECT backfill_diff('UPDATE sales SET amount = 1 / (id - 2) WHERE day = :date',
                                        '2025-03-08', '2025-03-10')$$, '22012', NULL, 'the error of a run is raised');
SELECT throws_ok($$SELECT backfill_diff('DELETE FROM sales WHERE day = :date', '2025-03-08', '2025-03-10',
                                        checks => '{SELECT false}')$$, '23514', NULL, 'as is a check that fails');
SELECT bag_eq('TABLE sales', 'TABLE before', 'nothing has changed');
SELECT is_empty('SELECT FROM many UNION ALL SELECT FROM totals UNION ALL SELECT FROM backfill_status',
                'and nothing is stored');

-- Writing a row gives no right to see it.
CREATE ROLE diff_clerk LOGIN;
GRANT USAGE ON SCHEMA backfill_catalog TO diff_clerk;
CREATE FUNCTION as_clerk(work text) RETURNS text LANGUAGE plpgsql SET role = diff_clerk AS $$
BEGIN
    RETURN (SELECT count(*) FROM backfill_diff(work, '2025-03-08', '2025-03-08'));
EXCEPTION WHEN insufficient_privilege THEN
    RETURN SQLERRM;
END $$;
\set denied 'permission denied to see the changes to table '

GRANT INSERT, UPDATE, DELETE, SELECT (id, day, amount) ON sales TO diff_clerk;
SELECT is(as_clerk(work), :'denied' || 'sales', 'a column is hidden: ' || work)
FROM unnest(ARRAY['UPDATE sales SET amount = 0', 'DELETE FROM sales', 'INSERT INTO sales VALUES (9)',
                  $$UPDATE sales SET note = 'a wrong guess'$$, $$UPDATE sales SET note = 'secret'$$]) work;
GRANT SELECT (note) ON sales TO diff_clerk;
SELECT is(as_clerk('DELETE FROM sales'), '3', 'grants on all columns will do');

ALTER TABLE sales ENABLE ROW LEVEL SECURITY;
CREATE POLICY reads ON sales FOR SELECT USING (id = 1);
CREATE POLICY deletes ON sales FOR DELETE USING (true);
SELECT is(as_clerk('DELETE FROM sales'), :'denied' || 'sales', 'row security');
ALTER TABLE sales OWNER TO diff_clerk;
SELECT is(as_clerk('DELETE FROM sales'), '3', 'which does not apply to the owner');
ALTER TABLE sales FORCE ROW LEVEL SECURITY;
SELECT is(as_clerk('DELETE FROM sales'), :'denied' || 'sales', 'unless it is forced');

CREATE VIEW amounts AS SELECT id, amount FROM before;
GRANT ALL ON amounts TO diff_clerk;
SELECT is(as_clerk('UPDATE amounts SET amount = 0'), :'denied' || 'before', 'a view lends nothing');
CREATE TABLE inbox (id int);
CREATE RULE clears AS ON INSERT TO inbox DO ALSO DELETE FROM before;
GRANT ALL ON inbox TO diff_clerk;
SELECT is(as_clerk('INSERT INTO inbox VALUES (1)'), :'denied' || 'before', 'nor does a rule');

CREATE SCHEMA closed CREATE TABLE kept (id int);
CREATE VIEW window_on_kept AS TABLE closed.kept;
GRANT ALL ON closed.kept, window_on_kept TO diff_clerk;
SELECT is(as_clerk('INSERT INTO window_on_kept VALUES (1)'), :'denied' || 'kept', 'the schema counts');

CREATE TABLE whole (id int) PARTITION BY LIST (id);
CREATE TABLE part PARTITION OF whole DEFAULT;
INSERT INTO whole VALUES (1);
GRANT ALL ON whole TO diff_clerk;
GRANT DELETE ON part TO diff_clerk;
SELECT is(as_clerk('DELETE FROM whole'), '1', 'a partition is seen through its parent');
SELECT is(as_clerk('DELETE FROM part'), :'denied' || 'part', 'and not otherwise');

CREATE TABLE person (id int);
CREATE TABLE employee (salary int) INHERITS (person);
INSERT INTO employee VALUES (1, 100);
GRANT ALL ON person TO diff_clerk;
SELECT is(as_clerk('DELETE FROM person'), :'denied' || 'employee', 'a child has columns of its own');

SELECT throws_ok($$SELECT as_clerk('shop')$$, 'pipeline "shop" does not exist', 'another role''s pipeline');

DROP OWNED BY diff_clerk;
DROP ROLE diff_clerk;
SELECT * FROM finish();
