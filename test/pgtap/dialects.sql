-- SQL from Databricks, Airflow and others, and PostgreSQL's own that looks like it.
SELECT no_plan();
\ir attempt.psql

CREATE TABLE source (id int, date date, qty int, note text);
INSERT INTO source VALUES (1, '2025-03-08', 10, 'new'), (2, '2025-03-08', 20, 'new'),
                          (3, '2025-03-08', 30, 'new'), (4, '2025-03-09', 40, 'new');
CREATE TABLE sales (id int, date date, qty int, note text DEFAULT 'none');
INSERT INTO sales VALUES (1, '2025-03-08', 10, 'old'), (2, '2025-03-08', 0, 'old'),
                         (9, '2025-03-07', 0, 'old');
\set day '(SELECT * FROM source WHERE date = :date)'
\set merge 'MERGE INTO sales t USING ' :day ' s ON t.id = s.id AND t.date = s.date '

-- The SQLSTATE, message and hint with which a backfill is refused; or else its warnings.
CREATE FUNCTION told(work text, params jsonb DEFAULT NULL) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    id   bigint;
    hint text;
BEGIN
    id := backfill_create(work, '2025-03-08', '2025-03-12', params => params, paused => true);
    RETURN (SELECT coalesce(array_to_string(warnings, E'\n'), '')
            FROM backfill_status WHERE backfill_id = id);
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN concat_ws(' | ', SQLSTATE, SQLERRM, hint);
END $$;

-- EXCEPT

\set spare 'WHEN MATCHED THEN UPDATE SET * EXCEPT (note) WHEN NOT MATCHED THEN INSERT * EXCEPT (NOTE)'
SELECT is(rows_after(:'merge' || :'spare', 'SELECT id, qty, note FROM sales'),
          '(1,10,old) (2,20,old) (3,30,none) (9,0,old)', 'they keep their value, or get their default');
SELECT is(counts(:'merge' || :'spare'), '+1 ~1 -0 =1', 'a row that differs only there is unchanged');
SELECT is(counts(replace(:'merge', '*', 'id, date, qty') || :'spare'), '+1 ~1 -0 =1',
          'the source need not have them');
SELECT is(counts(replace(:'merge', '*', '*, 1 AS op') || 'WHEN MATCHED THEN UPDATE SET * EXCEPT (op)'),
          '+0 ~2 -0 =0', 'a column of the source alone may be named');
SELECT is(rows_after(:'merge' || 'WHEN MATCHED AND t.id = 2 THEN UPDATE SET * EXCEPT (note)
                                  WHEN MATCHED THEN UPDATE SET *', 'SELECT id, qty, note FROM sales'),
          '(1,10,new) (2,20,old) (9,0,old)', 'each star has its own list');
SELECT is(counts(:'merge' || 'WHEN ' || tail), code, tail) FROM (VALUES
    ('MATCHED THEN UPDATE SET * EXCEPT (ntoe)', '42703'),
    ('MATCHED THEN UPDATE SET * EXCEPT (id, date, qty, note)', '42703'),
    ('MATCHED THEN UPDATE SET * EXCEPT (note, note)', '42701'),
    ('MATCHED THEN UPDATE SET * EXCEPT note', '42601'),
    ('MATCHED THEN UPDATE SET * EXCEPT ()', '42601'),
    ('MATCHED THEN UPDATE SET * EXCEPT (note), qty = 1', '42601'),
    ('MATCHED THEN UPDATE SET OVERRIDING SYSTEM VALUE *', '42601'),
    ('MATCHED THEN INSERT * EXCEPT (note)', '42601'),
    ('NOT MATCHED BY SOURCE THEN UPDATE SET * EXCEPT (note)', '42601')) AS mistakes (tail, code);

-- The target's name before a column

SELECT is(rows_after(work, 'SELECT qty FROM sales WHERE id = 2'), '(7)', work) FROM unnest(ARRAY[
    :'merge' || 'WHEN MATCHED THEN UPDATE SET t.qty = 7, T."note" = s.note',
    :'merge' || 'WHEN MATCHED THEN UPDATE SET (t.qty, note) = (7, s.note) WHEN NOT MATCHED THEN INSERT *',
    'MERGE INTO sales t USING (SELECT 1 id) s ON t.id = s.id
     WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN UPDATE SET t.qty = 7',
    'UPDATE sales SET sales.qty = 7 WHERE date = :date',
    'WITH u AS (UPDATE sales t SET t.qty = 7 WHERE date = :date) SELECT',
    'DELETE FROM sales WHERE id = 2; ' || :'merge'
    || 'WHEN NOT MATCHED THEN INSERT (t.id, t.qty) VALUES (s.id, 7)',
    'CREATE UNIQUE INDEX ON sales (id);
     INSERT INTO sales AS t VALUES (2, :date) ON CONFLICT (id) DO UPDATE SET t.qty = 7']) AS work;
SELECT is(counts(:'merge' || 'WHEN MATCHED THEN UPDATE SET s.qty = 7'), '42703', 'but not the source''s');

CREATE TYPE pair AS (v int, w int);
CREATE DOMAIN checked_pair AS pair;
CREATE TABLE t (date date, v int, u int, t checked_pair);
INSERT INTO t VALUES ('2025-03-08', 0, 0, (0, 0));
SELECT is(rows_after('UPDATE t SET t.v = 1, t.u = 2 WHERE date = :date', 'SELECT v, u, (t).v FROM t'),
          '(0,2,1)', 'a field of a column with that name comes first');
SELECT is(rows_after('UPDATE t AS x SET x.t.w = 1 WHERE date = :date', 'SELECT (t).w FROM t'), '(1)',
          'and may follow the alias');

-- REPLACE ON

SELECT is(rows_after('INSERT INTO ' || tail, 'SELECT id, qty FROM sales'),
          '(1,10) (2,20) (3,30) (9,0)', tail) FROM unnest(ARRAY[
    'sales AS t REPLACE ON t.date = s.date ' || :'day' || ' AS s',
    'TABLE public.sales t BY NAME REPLACE ON s.id = t.id AND t.date = :date ' || :'day' || ' s',
    'sales REPLACE ON sales.id IN (SELECT s.id) AND sales.date = :date ' || :'day' || ' s',
    'sales REPLACE ON sales.date = s.date ' || :'day' || ' U&"\0073"',
    'sales (qty, id, date) REPLACE ON date = day
     (VALUES (10, 1, :date), (20, 2, :date), (30, 3, :date)) AS s (n, key, day)',
    'sales REPLACE ON date = day SELECT * FROM (SELECT id k, date AS day, qty FROM source
     WHERE date = :date) AS x',
    'sales REPLACE ON sales.date = :date ' || :'day' || ' UNION (TABLE source LIMIT 0)']) AS tail;
SELECT is(counts('WITH d AS (SELECT :date AS d) INSERT INTO sales t
                  REPLACE ON t.id = s.id AND t.date IN (TABLE d)
                  (SELECT source.* FROM source, d WHERE date = d) s'), '+3 ~0 -2 =0', 'with WITH');
SELECT is(counts('INSERT INTO sales REPLACE ON sales.date = :date SELECT 1 WHERE false'), '+0 ~0 -0 =0',
          'an empty source deletes nothing');
SELECT is(counts($$INSERT INTO sales t (id, date) REPLACE ON t.date = s.at
                   (SELECT 1, :date + time '12:00' AS at) s$$), '+1 ~0 -0 =0',
          'the condition sees the source''s values before their casts');
SELECT is(counts('INSERT INTO sales t REPLACE ON (t.*) = (s.*) (SELECT * FROM sales WHERE date = :date) s'),
          '+0 ~0 -0 =2', 'and its whole rows');
SELECT is(counts('INSERT INTO sales t REPLACE ON ' || tail), code, tail) FROM (VALUES
    ('date = date (TABLE source) s', '42702'),
    ('t.date = t.date (TABLE source) t', '42712'),
    ('t.date = s.dtae (TABLE source) s', '42703'),
    ('t.date = s.date TABLE source', '42P01'),
    ('t.id (TABLE source) s', '42804'),
    ('(TABLE source) s', '42601'),
    ('t.date = s.date source s', '42601'),
    ('t.date = s.date (TABLE source) s (a, 1)', '42601')) AS mistakes (tail, code);
SELECT matches(told('INSERT INTO sales t REPLACE ON t.date = s.date SELECT * FROM source s'),
               '^42P01 .* put the query in parentheses', 'an alias within the query is explained');
SELECT is(told('INSERT INTO sales REPLACE WHERE date = :date ' || :'day' || ' AS s'),
          '42601 | syntax error at or near "AS" | ', 'only ON takes an alias, which is blamed');
SELECT matches(told('INSERT INTO sales t REPLACE ON ' || condition || ' ' || :'day' || ' s'),
               '^BF010 .*REPLACE ON has no (upper |lower )?bound in time', 'guarded: ' || condition)
FROM unnest(ARRAY['true', 's.qty > 0', 't.date <= :date', 't.date = s.date OR t.qty = 0',
                  't.date = :date OR s.qty > 0', 't.id = s.id AND t.qty = 1 OR t.qty = 2']) AS condition;
SELECT matches(told('INSERT INTO sales t REPLACE ON t.id = s.id AND t.date = :date (TABLE source) s'),
               'ON is limited to less time than the source', 'other days would be inserted again');
SELECT is(told('INSERT INTO sales t REPLACE ON ' || condition || ' ' || :'day' || ' s'), '',
          'no warning: ' || condition)
FROM unnest(ARRAY['t.date = s.date', 't.date = :date', 't.id = s.id', 't.id = s.id OR t.date = :date',
                  't.id = s.id OR (t.id IS NULL AND s.id IS NULL)',
                  't.date = s.date AND (t.id = s.id OR t.qty = 0)']) AS condition;
SELECT is((SELECT string_agg(change || ' ' || (new ->> 'id'), ', ' ORDER BY change)
           FROM backfill_diff('INSERT INTO sales t REPLACE ON t.id = s.id
                               (SELECT * FROM source WHERE date = :date) s', '2025-03-09', '2025-03-09')),
          'insert 4', 'backfill_diff shows it');
SELECT matches((SELECT string_agg(line, E'\n') FROM backfill_explain(
                    'INSERT INTO sales t REPLACE ON t.date = s.date ' || :'day' || ' s', '2025-03-08') line),
               'EXISTS \(SELECT FROM .*\) AND t.date = \$2', 'explain shows the target narrowed to the keys');

CREATE FOREIGN DATA WRAPPER nowhere;
CREATE SERVER nowhere FOREIGN DATA WRAPPER nowhere;
CREATE FOREIGN TABLE remote (date date) SERVER nowhere;
SELECT matches(told('INSERT INTO remote t REPLACE ON t.date = s.d (SELECT :date AS d) s'),
               '^0A000 \| REPLACE ON cannot write to a foreign table', 'a foreign table is refused');

-- OVERRIDING SYSTEM VALUE

CREATE TABLE numbered (id int GENERATED ALWAYS AS IDENTITY (START 100), date date, qty int, note text,
                       twice int GENERATED ALWAYS AS (qty * 2) STORED);
SELECT unnest(ARRAY[
    is(rows_after(repeat(work || ';', 2), 'SELECT id, twice FROM numbered'), '(1,20) (2,40) (3,60)', work),
    is(counts(repeat(work || ';', 2)), '+3 ~0 -0 =3', 'a rerun skips them'),
    is(told(work), '', 'and nothing is doubted')])
FROM unnest(ARRAY[
    'INSERT INTO numbered OVERRIDING SYSTEM VALUE REPLACE USING (id) ' || :'day',
    'INSERT INTO numbered (id, date, qty, note) REPLACE USING (id) OVERRIDING SYSTEM VALUE ' || :'day',
    'INSERT INTO numbered BY NAME OVERRIDING SYSTEM VALUE REPLACE WHERE date = :date ' || :'day',
    'INSERT INTO numbered REPLACE WHERE date = :date OVERRIDING SYSTEM VALUE ' || :'day',
    'INSERT INTO numbered t REPLACE ON t.id = s.id OVERRIDING SYSTEM VALUE ' || :'day' || ' s',
    replace(:'merge', 'sales', 'numbered') || 'WHEN MATCHED THEN UPDATE SET * EXCEPT (note)
        WHEN NOT MATCHED THEN INSERT OVERRIDING SYSTEM VALUE * EXCEPT (note)']) AS work;
SELECT matches(told('INSERT INTO numbered t BY NAME REPLACE ON t.id = s.id ' || :'day' || ' s'),
               'number new rows itself.*OVERRIDING SYSTEM VALUE', 'without it, ON is warned of');
SELECT matches(told('INSERT INTO numbered BY NAME REPLACE USING (id) ' || :'day'),
               '^42P10 .*OVERRIDING SYSTEM VALUE', 'and USING is refused');

-- Airflow

CREATE FUNCTION value_of(expression text, params jsonb DEFAULT NULL) RETURNS text LANGUAGE sql AS $$
    SELECT error FROM backfill_dry_run(
        format('SELECT tell(format(''SELECT %%L::text'', %s))', expression), '2025-03-08', '2025-03-08',
        timezone => 'Asia/Tokyo', params => params)
$$;
SELECT is(value_of(written, '{"shop": 7, "day_of": "{{ ds }}"}'), value, written) FROM (VALUES
    ('{{ ds }}', '(2025-03-08)'),
    (':ds', '(2025-03-08)'),
    ($$'{{ds}}'::date + 1$$, '(2025-03-09)'),
    ($$DATE '{{ ds }}' - 1$$, '(2025-03-07)'),
    ('{{ ds_nodash }} + 1', '(20250309)'),
    ($$'{{ data_interval_start }}'$$, '("2025-03-08 00:00:00+09")'),
    ('{{ data_interval_end }}', '("2025-03-09 00:00:00+09")'),
    ($$'{{ data_interval_start | ds }}'$$, '(2025-03-08)'),
    ('{{data_interval_start|ds_nodash}}', '(20250308)'),
    ($$'{{ data_interval_end | ds }}'$$, '(2025-03-09)'),
    ($$TIMESTAMP '{{ data_interval_end | ds }}'$$, '("2025-03-09 00:00:00")'),
    ('{{ params.shop }} + 1', '(8)'),
    ($${{ params['shop'] }}$$, '(7)'),
    ($$'{{ params.shop }}'$$, '(7)'),
    (':day_of', '(2025-03-08)'),
    ('(SELECT (ARRAY[5, 6, 7])[:ds] FROM (SELECT 2 AS ds) x)', '("{5,6}")'),
    ($$'{{ds}}'::text[]$$, '({{ds}})')) AS cases (written, value);
SELECT is(value_of('{{ ds }}', '{"ds": 1}'), '(1)', 'params come first');
SELECT is(told('SELECT :date, {{ params.day }}', '{"day": 1}'), '', 'with no doubt');
SELECT matches(told('SELECT :date, {{ data_interval_start | ds }}', '{"data_interval_start": 1}'),
               '^42601 \| template syntax', 'so a filter does not pass over them');
SELECT is(told($$INSERT INTO sales REPLACE WHERE date = '{{ ds }}' SELECT * FROM source
                 WHERE date >= '{{ data_interval_start | ds }}' AND date < '{{ data_interval_end | ds }}'$$),
          '', 'the guards understand them');
SELECT matches(told($$INSERT INTO sales SELECT * FROM source
                      WHERE date BETWEEN '{{ ds }}' AND '{{ data_interval_end | ds }}'$$),
               '^BF010', 'and that the end is exclusive');
SELECT matches(told('SELECT :date, ' || written), pattern, written) FROM (VALUES
    ('{{ params.shpo }}', '^42P02 \| unknown marker ":shpo"'),
    ('{{ params.ds }}', '^42P02 \| unknown marker ":ds"'),
    ($$'{{ var.ds }}'$$, '^42P02 \| unknown marker ":ds"'),
    ($$'{{ params.start_date }}'$$, '^params has no key "start_date", so .* is the built-in'),
    ('{{ params.day }}', '^params has no key "day"'),
    ($$'{{ params.src }}'$$, 'is text, since params has no key "src"'),
    ('1 IN {{ day }}', '^42601 .* write = ANY'),
    ('{{ yesterday_ds }}', '^42P02 .* meant ":date - 1"'),
    ($$'{{ next_ds }}'$$, '^42P02 .* meant ":interval_end"'),
    ($$'{{ execution_date.strftime("%Y") }}'$$, '^Airflow''s execution_date stays text.*:interval_start'),
    ($$'{{ macros.ds_add(ds, 1) }}'$$, '^42601 \| template syntax'),
    ($$'{{ data_interval_start | ts_nodash }}'$$, '^42601 \| template syntax'),
    ($$'{{ data_interval_start | ds }} 06:00'$$, '^42601 \| template syntax'),
    ($$'{{ ts }}'$$, '^42P02 .* meant ":interval_start"'),
    ($$'dt={{ ds }}'$$, '^Airflow''s ds stays text.*:start_date'),
    ($$'{{ data_interval_start.year }}'$$, '^Airflow''s data_interval_start stays text'),
    ($$now() > '{{ ds }} 06:00'$$, '^22007 .* from :start_date')) AS cases (written, pattern);

-- Refused by name. A tilde stands for a no-break space.

SELECT matches(told(replace(work, '~', U&'\00A0')), pattern, work) FROM (VALUES
    ('<=>.*IS NOT DISTINCT FROM', ARRAY[
        replace(:'merge', 't.id =', 't.id <=>') || 'WHEN MATCHED THEN UPDATE SET *',
        'INSERT INTO sales t REPLACE ON t.id<=>s.id ' || :'day' || ' s',
        'DELETE FROM sales WHERE note <=> NULL']),
    ('backticks.*Write "(sales|qty|the qty|2024|2nd)" in double quotes', ARRAY[
        'SELECT `qty` FROM sales', 'SELECT * FROM `sales`', 'SELECT s.`qty` FROM sales s',
        'SELECT qty AS `the qty` FROM sales', 'DELETE FROM sales WHERE `qty`=1',
        'SELECT s.`2024` FROM sales s', 'SELECT `2nd` FROM sales',
        'SELECT `qty` + 1 FROM sales', 'INSERT INTO `sales` REPLACE USING (date) TABLE source',
        'INSERT INTO sales REPLACE USING (`qty`) TABLE source',
        :'merge' || 'WHEN MATCHED THEN UPDATE SET * EXCEPT (`qty`)']),
    ('@(start_date|date) is not a marker \| Write :\1', ARRAY[
        'DELETE FROM sales WHERE date = @start_date', 'DELETE FROM sales WHERE date>=@start_date',
        'DELETE FROM sales WHERE date = @date', 'INSERT INTO sales REPLACE WHERE date = @start_date TABLE source']),
    ('^42601 \| INSERT OVERWRITE.*REPLACE WHERE', ARRAY['INSERT OVERWRITE TABLE sales TABLE source']),
    ('^42601 .* list those that you want', ARRAY['SELECT * EXCEPT (note) FROM sales']),
    ('define it in params and write :shop', ARRAY['DELETE FROM sales WHERE id = @shop']),
    ('^42601 \| WITH SCHEMA EVOLUTION.*ALTER TABLE', ARRAY[
        replace(:'merge', 'INTO', 'WITH SCHEMA EVOLUTION INTO') || 'WHEN MATCHED THEN UPDATE SET *',
        'INSERT WITH SCHEMA EVOLUTION INTO sales REPLACE USING (date) TABLE source']),
    ('no-break space.*ordinary space', ARRAY[
        'SELECT~* FROM sales', 'SELECT * FROM sales~s', 'SELECT * FROM sales ~~ WHERE~date = :date',
        'SELECT s.~qty FROM sales s', 'SELECT FROM sales ~s WHERE s.id = 1', 'SELECT 1~+ 1',
        'SELECT :date~AS d', $$SELECT '{{~ds~}}'$$, $$SELECT '{{ data_interval_end~| ds }}'$$,
        'SELECT {{~params.shop~}}', 'INSERT INTO sales REPLACE USING~(date) TABLE source',
        :'merge' || 'WHEN~MATCHED THEN UPDATE SET *', :'merge' || 'WHEN MATCHED THEN UPDATE SET *~'])
    ) AS kinds (pattern, works), unnest(works) AS work;

SELECT matches(told('DO ''BEGIN END''; DELETE FROM sales WHERE date = @start_date'),
               '@start_date is not a marker.*Write :start_date', 'where it can only be warned of, the hint stays');

-- What PostgreSQL accepts stays as it is.

CREATE OPERATOR <=> (LEFTARG = int, RIGHTARG = int, FUNCTION = int4mi);
CREATE OPERATOR ` (LEFTARG = int, RIGHTARG = int, FUNCTION = int4pl);
SELECT is(value_of(replace(written, '~', U&'\00A0')), replace(value, '~', U&'\00A0'), written) FROM (VALUES
    ('5 <=> 3', '(2)'),
    ('(SELECT 1 `x` 3 FROM (SELECT 2 AS x) s)', '(6)'),
    ('(SELECT @start_date FROM (SELECT -4 AS start_date) s)', '(4)'),
    ($$(SELECT a~b /* ~ */ FROM (SELECT 'x~y' AS a~b) s)$$, '(x~y)'),
    ('(WITH schema AS (SELECT 1 evolution) TABLE schema)', '(1)')) AS cases (written, value);
CREATE TABLE replace (LIKE source);
SELECT is(counts(work), code, work) FROM (VALUES
    ('INSERT INTO sales TABLE replace', '+0 ~0 -0 =0'),
    ('INSERT INTO sales SELECT (1) replace', '+1 ~0 -0 =0'),
    ('INSERT INTO sales AS replace OVERRIDING SYSTEM VALUE WITH replace AS (SELECT 1) TABLE replace',
     '+1 ~0 -0 =0')) AS cases (work, code);
SELECT matches(told($$SELECT ntoe, '`a`' FROM sales$$), '^42703 \| column "ntoe" does not exist',
               'other errors keep their words');

SELECT * FROM finish();
