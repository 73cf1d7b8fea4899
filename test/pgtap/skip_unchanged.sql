-- skip_unchanged: what counts as the same row, and when a row is written all the same.
SELECT no_plan();
\ir attempt.psql

CREATE FUNCTION merge(source text) RETURNS text RETURN format(
    'MERGE INTO t USING (%s) AS s ON t.id = s.id AND t.date = :date
     WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *', source);
CREATE FUNCTION replace(source text) RETURNS text
    RETURN 'INSERT INTO t BY NAME REPLACE USING (date) ' || source;

-- Which of MERGE, REPLACE with a key and REPLACE without one leave the only row alone.
CREATE FUNCTION skipped_by(type text, old text, new text, setup text DEFAULT '')
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    source text := format('SELECT 1 AS id, :date AS date, %s AS value', new);
    result text[];
BEGIN
    EXECUTE format('CREATE TABLE t (id int PRIMARY KEY, date date, value %s);
                    INSERT INTO t VALUES (1, ''2025-03-08'', %s); %s', type, old, setup);
    result := ARRAY[counts(merge(source)), counts(replace(source))];
    ALTER TABLE t DROP CONSTRAINT t_pkey CASCADE;
    RAISE '%', (SELECT string_agg(CASE WHEN c = '+0 ~0 -0 =1' THEN 'skips'
                                       WHEN c ~ '=0$' THEN 'writes' ELSE c END, ' ')
                FROM unnest(result || counts(replace(source))) AS c);
EXCEPTION WHEN raise_exception THEN
    RETURN SQLERRM;
END $$;

CREATE DOMAIN code AS varchar(2) CHECK (VALUE <> '');
SELECT is(skipped_by(type, old, new), concat_ws(' ', result, result, result),
          format('%s %s to %s: %s', type, old, new, result))
FROM (VALUES
    ('numeric', '1.0', '1.0', 'skips'),
    ('numeric', '1.0', '1.00', 'writes'),
    ('numeric(5, 2)', '1', '1.001', 'skips'),
    ('float8', '0', $$'-0'::float8$$, 'writes'),
    ('interval', $$'1 day'$$, $$interval '24 hours'$$, 'writes'),
    ('int', 'NULL', 'NULL::int', 'skips'),
    ('int', 'NULL', '0', 'writes'),
    ('int', '0', 'NULL::int', 'writes'),
    ('int', '7', '7::bigint', 'skips'),
    ('json', $$'{"a": 1}'$$, $$json '{"a": 1}'$$, 'skips'),
    ('json', $$'{"a": 1}'$$, $$json '{"a":1}'$$, 'writes'),
    ('point', $$'1,2'$$, 'point(1, 2)', 'skips'),
    ('int[]', $$'{1,2}'$$, 'ARRAY[1] || 2::bigint', 'skips'),
    ('char(4)', $$'ab'$$, $$text 'ab'$$, 'skips'),
    ('text', $$repeat('long', 100000)$$, $$repeat('long', 100000)$$, 'skips'),
    ('text', $$repeat('long', 100000)$$, $$repeat('long', 99999) || 'lonG'$$, 'writes'),
    ('varchar(2)', $$'ab'$$, $$text 'abc'$$, '22001'),
    ('code', $$'ab'$$, $$text 'ab'$$, 'skips'),
    ('code', $$'ab'$$, $$text 'abc'$$, '22001')) AS cases (type, old, new, result);

CREATE FUNCTION let_pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN coalesce(NEW, OLD); END';
SELECT is(skipped_by('int', '1', '1', setup), result, setup) FROM (VALUES
    ('CREATE TRIGGER x AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION let_pass()',
     'writes skips skips'),
    ('CREATE TRIGGER x AFTER DELETE ON t EXECUTE FUNCTION let_pass()', 'skips writes writes'),
    ('CREATE TRIGGER x BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION let_pass()',
     'writes writes writes'),
    ('CREATE TRIGGER x BEFORE INSERT ON t EXECUTE FUNCTION let_pass(); ALTER TABLE t DISABLE TRIGGER x',
     'skips skips skips'),
    ('CREATE RULE x AS ON INSERT TO t DO ALSO NOTIFY x', '0A000 writes writes'),
    ('ALTER TABLE t ADD CHECK (value > 0)', 'skips skips skips'),
    ('ALTER TABLE t ADD CHECK (value > 1) NOT VALID', '23514 23514 23514'),
    ('ALTER TABLE t ADD CHECK (date < current_date)', 'writes writes writes'),
    ('CREATE TABLE child (id int REFERENCES t)', 'skips skips skips'),
    ('CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE)', 'skips writes skips'),
    ('CREATE TABLE child (id int REFERENCES t ON DELETE RESTRICT)', 'skips writes skips'),
    ('CREATE TABLE heir () INHERITS (t)', 'skips writes writes'),
    ('ALTER TABLE t ADD twice int GENERATED ALWAYS AS (value * 2) STORED', 'skips skips skips'),
    ('ALTER TABLE t ADD n int GENERATED ALWAYS AS IDENTITY', 'skips writes writes'),
    ('ALTER TABLE t ADD n int DEFAULT 3', '42703 skips skips'),
    ('ALTER TABLE t ADD n int DEFAULT 3; UPDATE t SET n = 4', '42703 writes writes'),
    ('ALTER TABLE t ADD loaded timestamptz DEFAULT now()', '42703 writes writes'))
    AS cases (setup, result);

CREATE TABLE t (id int, date date) PARTITION BY LIST (id);
CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
INSERT INTO t VALUES (1, '2025-03-08');
SELECT is(counts(merge('TABLE t')), '+0 ~0 -0 =1', 'a partitioned table is skipped');
SELECT is(counts(merge('TABLE t'), skip => false), '+0 ~1 -0 =0', 'unless that is turned off');
SELECT is(counts(merge('TABLE t') || ';
                 CREATE TRIGGER x AFTER UPDATE ON one FOR EACH ROW EXECUTE FUNCTION let_pass();' ||
                 merge('TABLE t')), '+0 ~1 -0 =1', 'or a partition has a trigger');
SELECT is(counts($$MERGE INTO t USING (SELECT 1 AS id, :date AS date) s ON t.id = s.id
                   WHEN MATCHED AND t.id = 1 THEN UPDATE SET * WHEN MATCHED THEN DELETE$$),
          '+0 ~0 -0 =1', 'a skipped row does not fall through to the next clause');
INSERT INTO t VALUES (1, '2025-03-08');
SELECT is(counts(replace('SELECT DISTINCT * FROM t')), '+0 ~0 -1 =1',
          'REPLACE counts how often a row occurs');
SELECT is(counts(replace('TABLE t UNION ALL TABLE t UNION ALL TABLE t')), '+4 ~0 -0 =2',
          'on either side');
DROP TABLE t;

-- Of a thousand rows, ten are wrong, ten are missing and ten should not be there.
CREATE TABLE wanted AS
SELECT id, date '2025-03-08' AS date, md5(id::text) AS value FROM generate_series(1, 1000) id;
CREATE TABLE t AS
SELECT CASE id % 100 WHEN 1 THEN -id ELSE id END AS id, date,
       CASE id % 100 WHEN 2 THEN 'wrong' ELSE value END AS value
FROM wanted;
CREATE TABLE places AS SELECT ctid AS place FROM t;
CREATE VIEW outcome AS
SELECT (SELECT count(*) FROM t JOIN places ON place = t.ctid) AS untouched,
       (SELECT count(*) FROM ((TABLE t EXCEPT ALL TABLE wanted)
                              UNION ALL (TABLE wanted EXCEPT ALL TABLE t)) AS d) AS differing;

SELECT is(counts(work) || ' ' || rows_after(work, 'TABLE outcome'), result || ' (980,0)',
          name || ' in ' || memory)
FROM unnest('{4MB,64kB}'::text[]) AS memory,
     (VALUES ('REPLACE USING without a key', replace('TABLE wanted'), '+20 ~0 -20 =980'),
             ('REPLACE WHERE without a key', 'INSERT INTO t REPLACE WHERE date = :date TABLE wanted',
              '+20 ~0 -20 =980'),
             ('a MERGE that scans', merge('TABLE wanted') ||
              ' WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE', '+10 ~10 -10 =980'),
             ('a MERGE that joins', replace(merge('TABLE wanted'), 'ON', 'ON s.value <> t.id::text AND') ||
              ' WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE', '+10 ~10 -10 =980'))
         AS cases (name, statement, result),
     format('SET LOCAL work_mem = %L; %s', memory, statement) AS work;

SELECT is(rows_after($$WITH moved AS (DELETE FROM t RETURNING *)
                       INSERT INTO t REPLACE WHERE date = :date TABLE moved$$, 'SELECT count(*) FROM t'),
          '(1000)', 'a row that the source itself has deleted is not taken to be there');
CREATE FUNCTION drained() RETURNS SETOF t LANGUAGE sql AS 'DELETE FROM t RETURNING *';
SELECT is(rows_after(replace('SELECT * FROM drained()'), 'SELECT count(*) FROM t'), '(1000)',
          'nor if a function has done that');
CREATE TABLE log (id int);
CREATE FUNCTION logged() RETURNS SETOF t LANGUAGE sql AS 'INSERT INTO log VALUES (1); TABLE t';
SELECT is(counts(replace('SELECT * FROM logged()')), '+0 ~0 -0 =1000', 'but it may write elsewhere');
DROP TABLE t CASCADE;

-- Only BY SOURCE is bounded by the day, so a scan for matches would go through every other day.
CREATE TABLE t AS SELECT id, date '2025-03-08' + id / 100 AS date FROM generate_series(0, 4999) id;
ANALYZE t;
SELECT is(counts($$MERGE INTO t USING (SELECT id, :date AS date FROM generate_series(5, 104) id) AS s
                   ON t.id = s.id WHEN MATCHED THEN UPDATE SET *
                   WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE$$),
          '+0 ~5 -5 =95', 'a scan that is given up leaves nothing behind');
DROP TABLE t;

CREATE FUNCTION is_number(value text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN value::int IS NOT NULL; EXCEPTION WHEN OTHERS THEN RETURN false; END';
CREATE DOMAIN digits AS text CHECK (is_number(VALUE));
CREATE TABLE t AS SELECT id, date, id::text::digits AS value FROM wanted;
SELECT is(counts('SET LOCAL parallel_setup_cost = 0; SET LOCAL parallel_tuple_cost = 0;
                  SET LOCAL min_parallel_table_scan_size = 0; ' ||
                 merge('SELECT id, date, id::text AS value FROM wanted')),
          '+0 ~0 -0 =1000', 'the cast of a star is not evaluated in parallel mode');
DROP TABLE t;

CREATE TABLE t AS SELECT 1::numeric(6, 1) AS id, date '2025-03-08';
ANALYZE t;
SELECT is(counts(merge('SELECT 1::numeric AS id, :date AS date')), '+0 ~0 -0 =1',
          'a key need only be equal until it is assigned');
DROP TABLE t;

CREATE TABLE t AS SELECT timestamptz '2025-03-30 01:30+00' AS id, date '2025-03-08', 1 AS value;
SELECT is(counts('SET LOCAL TimeZone = ''Europe/Berlin''; ' ||
                 merge(format($$SELECT * FROM (VALUES (timestamp '2025-03-30 02:30', :date, 1) %s)
                                                  AS v (id, date, value)$$, second))), result, name)
FROM (VALUES ('', '+0 ~0 -0 =1', 'a local time is paired with an instant'),
             ($$, ('2025-03-30 03:30', :date, 2)$$, '21000', 'and two that are one instant clash'))
    AS cases (second, result, name);
DROP TABLE t;

SELECT format('CREATE TABLE t AS SELECT 1 AS id, date ''2025-03-08'', %s',
              string_agg(format('%s AS c%1$s', n), ', ')) FROM generate_series(1, 120) n \gexec
ALTER TABLE t ADD PRIMARY KEY (id);
CREATE TABLE wide AS TABLE t;
SELECT is(counts(merge('TABLE wide') || ';' || replace('TABLE wide')), '+0 ~0 -0 =2',
          'more columns than a function takes');
UPDATE wide SET c120 = 0;
SELECT is(counts(merge('TABLE wide')) || ', ' || counts(replace('TABLE wide')),
          '+0 ~1 -0 =0, +1 ~0 -1 =0', 'and the last of them is compared');

SELECT throws_ok('SELECT * FROM backfill_catalog.source_rows() AS (a int)', '55000', NULL,
                 'no stored rows are to be had outside a statement');

SELECT * FROM finish();
