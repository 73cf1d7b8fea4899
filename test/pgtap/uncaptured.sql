-- SQL whose writes keep_undo and backfill_diff would miss: what is refused, and what is warned of.
SELECT no_plan();
SET TimeZone = 'UTC';
SET client_min_messages = error;

CREATE TABLE t (id int PRIMARY KEY, day date, v int);
CREATE PROCEDURE load(date) LANGUAGE sql AS 'INSERT INTO t VALUES (1, $1)';
CREATE MATERIALIZED VIEW summary AS SELECT count(*) FROM t;
CREATE FUNCTION unchanged() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN new; END';
CREATE VIEW facade AS TABLE t;
CREATE TRIGGER instead INSTEAD OF INSERT ON facade FOR EACH ROW EXECUTE FUNCTION unchanged();
CREATE TABLE parent (id int);
CREATE TABLE child () INHERITS (parent);
CREATE TRIGGER audit AFTER DELETE ON parent REFERENCING OLD TABLE gone EXECUTE FUNCTION unchanged();

-- The refusal, or else those of the warnings that are about capture.
CREATE FUNCTION outcome(work text, keep_undo interval DEFAULT '1 day') RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    id bigint;
BEGIN
    id := backfill_create(work, '2025-03-08', '2025-03-08', paused => true, keep_undo => keep_undo);
    RETURN (SELECT coalesce(string_agg(split_part(warning, ', which', 1), '; '), '')
            FROM backfill_status, unnest(warnings) warning WHERE backfill_id = id AND warning ~ 'keep_undo');
EXCEPTION WHEN feature_not_supported THEN
    RETURN SQLERRM;
END $$;

CREATE FUNCTION gives(expected text, VARIADIC works text[]) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT is(outcome(work), expected, regexp_replace(work, '\s+', ' ', 'g')) FROM unnest(works) work
$$;

SELECT gives(format('cannot capture what %s changes', command), work)
FROM (VALUES ('CALL', 'CALL load(:date)'),
             ('CALL', 'CREATE TEMP TABLE s (d date); CALL load(NULL::s)'),
             ('DO', 'DELETE FROM t WHERE day = :date; DO $$BEGIN END$$'),
             ('EXECUTE', 'PREPARE q AS DELETE FROM t; EXECUTE q'),
             ('TRUNCATE TABLE', 'CREATE TEMP TABLE s (); TRUNCATE s, t'),
             ('COPY FROM', $$COPY t FROM '/dev/null'$$),
             ('ALTER TABLE', 'ALTER TABLE t ADD w int'),
             ('DROP TABLE', 'DROP TABLE IF EXISTS missing, child'),
             ('DROP SCHEMA', 'DROP SCHEMA public CASCADE'),
             ('CREATE TABLE', 'CREATE TABLE s (id int)'),
             ('CREATE TABLE AS', 'CREATE UNLOGGED TABLE s AS TABLE t'),
             ('SELECT INTO', 'SELECT * INTO s FROM t'),
             ('CREATE INDEX', 'CREATE INDEX ON t (v)'),
             ('REFRESH MATERIALIZED VIEW', 'REFRESH MATERIALIZED VIEW summary'),
             ('the query within CREATE TABLE AS', 'CREATE TEMP TABLE s AS WITH d AS (DELETE FROM t RETURNING *) TABLE d'),
             ('the query within COPY', $$COPY (DELETE FROM t RETURNING *) TO '/dev/null'$$),
             ('the query within EXPLAIN', 'EXPLAIN ANALYZE DELETE FROM t')) cases (command, work);
SELECT gives('cannot capture the changes to view "facade"', 'INSERT INTO facade VALUES (1)');
SELECT gives('cannot capture the changes to table "parent"', 'DELETE FROM parent');
SELECT gives('', 'UPDATE facade SET v = 1', 'UPDATE parent SET id = 1',
             $$SET LOCAL work_mem = '8MB'; LOCK t; ANALYZE t; NOTIFY done; COPY t TO '/dev/null'$$,
             $$DROP TABLE IF EXISTS s; CREATE TEMP TABLE s (id int); COPY s FROM '/dev/null'; CREATE INDEX ON s (id);
               ALTER TABLE s ADD v int; TRUNCATE s; CREATE TEMP VIEW w AS TABLE s; DROP VIEW w; DROP TABLE s$$,
             'CREATE TEMP TABLE child AS TABLE t; TRUNCATE child');
SELECT is(outcome('CALL load(:date)', NULL), '', 'without keep_undo nothing is refused');
SELECT throws_ok($$SELECT backfill_diff('CALL load(:date)', '2025-03-08', '2025-03-08')$$,
                 '0A000', 'cannot capture what CALL changes', 'backfill_diff refuses the same');
SELECT lives_ok($$SELECT backfill_create('SELECT :date', '2025-03-08', '2025-03-08', paused => true,
                                         keep_undo => '1 day', on_success => 'CREATE INDEX ON t (v)')$$,
                'on_success may do anything');

-- Wherever SQL or keep_undo comes in
SELECT backfill_create('SELECT :date', '2025-03-08', '2025-03-08', paused => true, keep_undo => '1 day') AS id \gset
SELECT backfill_define_pipeline('plain');
SELECT backfill_define_asset('plain', 'a', 'SELECT :date');
SELECT backfill_create('plain', '2025-03-08', '2025-03-08', paused => true, keep_undo => '1 day') AS piped \gset
SELECT backfill_cancel(:piped);
SELECT backfill_define_asset('plain', 'a', 'CALL load(:date)');
SELECT backfill_define_pipeline('kept', keep_undo => '1 day');
SELECT throws_ok(call, '0A000', 'cannot capture what CALL changes', call)
FROM unnest(ARRAY[format($$SELECT backfill_alter(%s, work => 'CALL load(:date)')$$, :id),
                  format('SELECT backfill_retry(%s)', :piped),
                  $$SELECT backfill_create('plain', '2025-03-08', '2025-03-08', keep_undo => '1 day')$$,
                  $$SELECT backfill_define_pipeline('plain', keep_undo => '1 day')$$,
                  $$SELECT backfill_define_asset('kept', 'a', 'CALL load(:date)')$$]) call;

-- What only the run can tell
CREATE SCHEMA elsewhere CREATE TABLE hidden (id int);
CREATE FUNCTION reshape() RETURNS void LANGUAGE sql AS 'ALTER TABLE t ADD w text';
SELECT throws_ok(format($$SELECT backfill_diff(%L, '2025-03-08', '2025-03-08')$$, work), '0A000', message, work)
FROM (VALUES ('CREATE TEMP TABLE s (id int); INSERT INTO facade TABLE s', 'cannot capture the changes to view "facade"'),
             ('SET LOCAL search_path = elsewhere; DROP TABLE hidden', 'cannot capture what DROP TABLE changes'),
             ('INSERT INTO t VALUES (1); SELECT reshape()', 'cannot capture the changes to table "t"'))
     cases (work, message);

-- Warnings
CREATE TRIGGER stamp BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION unchanged();
SELECT gives('trigger "stamp" on public.t may write other rows',
             'UPDATE t SET v = 1', 'UPDATE facade SET v = 1',
             'INSERT INTO t VALUES (1) ON CONFLICT (id) DO UPDATE SET v = 1',
             'MERGE INTO t USING (TABLE t) s ON s.id = t.id WHEN MATCHED THEN UPDATE SET *',
             'CREATE TEMP TABLE s (id int); UPDATE t SET v = 1 FROM s');
SELECT gives('', 'DELETE FROM t', 'CREATE TEMP TABLE s (id int); INSERT INTO t TABLE s');
ALTER FUNCTION unchanged STABLE;
SELECT is(outcome('UPDATE t SET v = 1'), '', 'a trigger that is not volatile cannot write');

CREATE TABLE lines (id int CONSTRAINT of_t REFERENCES t ON DELETE CASCADE ON UPDATE CASCADE);
SELECT gives('foreign key "of_t" may change rows of public.lines',
             'DELETE FROM t', 'UPDATE t SET id = -id', 'INSERT INTO t REPLACE WHERE day = :date SELECT 1, :date, 1',
             'CREATE TEMP TABLE s (id int); DELETE FROM t USING s');
SELECT gives('', 'UPDATE t SET v = 1', 'INSERT INTO t VALUES (1)');

CREATE FUNCTION next_number() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
SELECT gives('function next_number is volatile and may write rows',
             'SELECT next_number()', 'SELECT * FROM next_number()', 'UPDATE t SET v = next_number()',
             'INSERT INTO t VALUES (1), (next_number())', 'UPDATE t SET v = 1 RETURNING next_number()',
             'CREATE TEMP TABLE s AS SELECT next_number()', 'CREATE TEMP TABLE s (); SELECT next_number() FROM s');
SELECT gives('', 'UPDATE t SET v = random()', $$UPDATE t SET day = backfill_param('date')::date$$);
SELECT is(outcome('DELETE FROM t RETURNING next_number()', NULL), '', 'without keep_undo nothing is warned of');

CREATE TABLE numbered (id int, n int DEFAULT next_number());
CREATE TABLE calling (id int);
CREATE RULE calls AS ON INSERT TO calling DO ALSO SELECT next_number();
SELECT gives('function next_number is volatile and may write rows', work)
FROM unnest(ARRAY['INSERT INTO numbered (id) TABLE calling', 'INSERT INTO numbered (id) REPLACE USING (id) TABLE calling',
                  'INSERT INTO calling VALUES (1)', 'DECLARE c CURSOR FOR SELECT next_number()',
                  $$COPY (SELECT next_number()) TO '/dev/null'$$]) work;
SELECT gives('function next_number is volatile and may write rows', 'CREATE TEMP TABLE s (id int); ' || work)
FROM unnest(ARRAY['INSERT INTO numbered (id) TABLE s', 'INSERT INTO numbered (id) REPLACE USING (id) TABLE s',
                  'INSERT INTO calling TABLE s', 'DECLARE c CURSOR FOR SELECT next_number() FROM s']) work;
SELECT gives('', 'INSERT INTO numbered VALUES (1, 1)');
SELECT backfill_create('SELECT :date', '2025-03-08', '2025-03-08', paused => true, keep_undo => '1 day',
                       checks => ARRAY['SELECT next_number() = 1']) AS checked \gset
SELECT matches(warnings::text, 'function next_number is volatile', 'a function in a check')
FROM backfill_status WHERE backfill_id = :checked;

CREATE TABLE deleting (id int);
CREATE RULE deletes AS ON INSERT TO deleting DO ALSO DELETE FROM t WHERE id = new.id;
SELECT gives('foreign key "of_t" may change rows of public.lines',
             'INSERT INTO deleting VALUES (1)', 'CREATE TEMP TABLE s (id int); INSERT INTO deleting TABLE s',
             'INSERT INTO t VALUES (1) ON CONFLICT (id) DO UPDATE SET id = 2',
             'CREATE TEMP TABLE s (id int); WITH d AS (DELETE FROM t USING s) SELECT',
             'CREATE TEMP TABLE s (id int); WITH d AS (DELETE FROM t RETURNING id) INSERT INTO s TABLE d');
SELECT gives('', 'CREATE TEMP TABLE s (id int); UPDATE t SET v = 1 FROM s');

-- A row that moves to another partition is deleted and inserted.
CREATE TABLE whole (id int PRIMARY KEY, v int) PARTITION BY LIST (id);
CREATE TABLE part (v int, id int PRIMARY KEY);
ALTER TABLE whole ATTACH PARTITION part DEFAULT;
CREATE TABLE notes (id int CONSTRAINT of_part REFERENCES part ON DELETE CASCADE);
SELECT gives('foreign key "of_part" may change rows of public.notes', 'DELETE FROM whole', 'UPDATE whole SET id = 2');
SELECT gives('', 'UPDATE whole SET v = 2', 'UPDATE part SET id = 2');
DROP TABLE notes;
CREATE TABLE notes (id int REFERENCES whole ON DELETE CASCADE);
SELECT is(outcome('UPDATE whole SET id = 2'), '', 'but not to a foreign key that refers to the whole table');
ALTER FUNCTION unchanged VOLATILE;
CREATE TRIGGER arrival AFTER INSERT ON whole FOR EACH ROW EXECUTE FUNCTION unchanged();
SELECT gives('trigger "arrival" on public.whole may write other rows', 'UPDATE whole SET id = 2',
             'CREATE TEMP TABLE s (id int); WITH i AS (INSERT INTO whole TABLE s) SELECT');
SELECT gives('', 'UPDATE whole SET v = 2');

SELECT * FROM finish();
