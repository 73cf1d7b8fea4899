-- Several statements, their row counts, checks, and backfill_explain.
SELECT no_plan();
\ir attempt.psql

CREATE TABLE t (id int PRIMARY KEY, date date, note text);
INSERT INTO t VALUES (1, '2025-03-08'), (2, '2025-03-08'), (3, '2025-03-08');
CREATE PROCEDURE add(id int, date date) LANGUAGE sql AS 'INSERT INTO t VALUES (id, date)';
\set new 'SELECT * FROM t WHERE id > 3'

SELECT is(rows_after($$
    CREATE TEMP TABLE day AS SELECT 4 AS id, :date AS date;
    ALTER TABLE day ADD note text DEFAULT 'new';
    INSERT INTO t REPLACE USING (id) TABLE day$$, :'new'),
    '(4,2025-03-08,new)', 'a statement may use what an earlier one creates');
SELECT is(rows_after($$
    SET LOCAL TimeZone = 'Pacific/Honolulu';
    CALL add(4, :date);
    DO 'BEGIN UPDATE t SET note = current_setting(''TimeZone''); END'$$, :'new'),
    '(4,2025-03-08,Pacific/Honolulu)', 'SET LOCAL, CALL and DO');

SELECT is(counts(work), result, work) FROM (VALUES
    ('SELECT :date', '+0 ~0 -0 =0'),
    ('INSERT INTO t VALUES (4) RETURNING *; UPDATE t SET date = :date; DELETE FROM t WHERE id < 3',
     '+1 ~4 -2 =0'),
    ('INSERT INTO t SELECT generate_series(2, 7) ON CONFLICT DO NOTHING', '+4 ~0 -0 =0'),
    ('INSERT INTO t SELECT generate_series(1, 7) ON CONFLICT (id) DO UPDATE SET date = :date
      WHERE t.id > 1', '+4 ~2 -0 =0'),
    ('MERGE INTO t USING generate_series(1, 7) n ON id = n WHEN MATCHED AND n = 1 THEN DELETE
      WHEN MATCHED THEN UPDATE SET date = :date WHEN NOT MATCHED THEN INSERT VALUES (n)',
     '+4 ~2 -1 =0'),
    ('CREATE TEMP TABLE x AS TABLE t; INSERT INTO x REPLACE USING (id) TABLE t; DELETE FROM x',
     '+0 ~0 -0 =0'),
    ('CREATE TABLE x AS TABLE t', '+3 ~0 -0 =0'),
    ('WITH gone AS (DELETE FROM t RETURNING id) INSERT INTO t SELECT max(id) + 1 FROM gone',
     '+1 ~0 -0 =0'),
    ('DELETE FROM t; CALL add(4, :date)', '+ ~ - ='),
    ($$DO 'BEGIN END'$$, '+ ~ - ='),
    ('TRUNCATE t', '+ ~ - ='),
    ('-- nothing', '42601'),
    ('SELECT 1; COMMIT', '2D000'),
    ('SAVEPOINT s', '2D000'),
    ($$DO 'BEGIN COMMIT; END'$$, '2D000'),
    ('VACUUM t', '25001'),
    ('COPY t FROM STDIN', '0A000')) AS cases (work, result);

-- Checks

SELECT is(counts('DELETE FROM t WHERE date = :date AND id < 3', checks => ARRAY['SELECT true', c]),
          result, c)
FROM (VALUES
    ('SELECT count(*) = 1 FROM t WHERE date = :date', '+0 ~0 -2 =0'),
    ('SELECT (:rows_inserted, :rows_updated, :rows_deleted, :rows_unchanged) = (0, 0, 2, 0)',
     '+0 ~0 -2 =0'),
    ('SELECT :rows_deleted = 0', '23514'),
    ('SELECT NULL::boolean', '23514'),
    ('SELECT true WHERE false', '23514'),
    ('VALUES (true), (true)', '23514'),
    ('SELECT 1', '42804'),
    ('SELECT true; SELECT true', '42601'),
    ('DELETE FROM t RETURNING true', '42601')) AS cases (c, result);

CREATE TABLE log (line text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO log VALUES (backfill_param('date')); RETURN NULL; END$$;
CREATE CONSTRAINT TRIGGER note AFTER INSERT ON t INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION note();
SELECT is(rows_after($$INSERT INTO t VALUES (4); INSERT INTO log SELECT count(*) FROM log$$,
                     'TABLE log'), '(0) (2025-03-08)',
          'a deferred trigger fires after the statements and before the checks, with the markers');

-- backfill_explain

CREATE FUNCTION explained(work text) RETURNS text
    RETURN (SELECT string_agg(line, E'\n') FROM backfill_explain(work, '2025-03-08') AS line);
SELECT matches(explained('INSERT INTO t REPLACE WHERE date = :date SELECT 9, :date'),
               $$DELETE FROM t\n.*\$1 is :date, '2025-03-08'\nDelete on t.*INSERT INTO t.*Insert on t$$,
               'each step comes with its values and its plan');
SELECT matches(explained($$CREATE TEMP TABLE x AS SELECT id FROM t WHERE date = :date;
                           DELETE FROM t USING x WHERE t.id = x.id$$),
               'Seq Scan on t.*Delete on t.* on x', 'a temporary table is known to later statements');
SELECT matches(explained($$CREATE TABLE y AS SELECT :date; DELETE FROM y$$),
               'cannot be planned.*"y" does not exist', 'other commands are not run');
SELECT is((SELECT count(*) FROM t) + num_nonnulls(to_regclass('x'), to_regclass('y')), 3::bigint,
          'explaining has changed nothing');

SELECT * FROM finish();
