-- The rows that are captured, against what the same SQL leaves when nothing captures it.
SELECT no_plan();
\ir attempt.psql

-- Every row of the schema, under its table or the root of its partitions.
CREATE FUNCTION contents(OUT target regclass, OUT image text) RETURNS SETOF record LANGUAGE plpgsql AS $$
DECLARE
    leaf regclass;
BEGIN
    FOR leaf IN SELECT oid FROM pg_class WHERE relnamespace = 'data'::regnamespace AND relkind = 'r' LOOP
        RETURN QUERY EXECUTE format('SELECT $1, to_jsonb(r)::text FROM ONLY %s r', leaf)
            USING coalesce(pg_partition_root(leaf), leaf);
    END LOOP;
END $$;

-- The inserts, updates and deletes as "+1 ~2 -3", if applying them gives the rows that the work leaves.
CREATE FUNCTION verdict(work text) RETURNS text LANGUAGE sql AS $$
    WITH diff AS MATERIALIZED (
        SELECT coalesce(pg_partition_root(target), target) AS target, change, old::text, new::text
        FROM backfill_diff(work, '2025-03-08', '2025-03-08', max_rows => 100000)),
    applied AS (
        (SELECT * FROM contents() EXCEPT ALL SELECT target, old FROM diff)
        UNION ALL SELECT target, new FROM diff WHERE new IS NOT NULL)
    SELECT CASE
        WHEN EXISTS (SELECT target, old FROM diff WHERE old IS NOT NULL EXCEPT ALL SELECT * FROM contents())
        THEN 'an old row never existed'
        WHEN EXISTS (SELECT target, old FROM diff WHERE old IS NOT NULL INTERSECT SELECT target, new FROM diff)
        THEN 'a row comes back the same'
        WHEN (SELECT format('(%s)', sum(hashtextextended(target || image, 0))) FROM applied) IS DISTINCT FROM
             public.rows_after(work, 'SELECT sum(hashtextextended(target || image, 0)) FROM contents()')
        THEN 'the work leaves other rows'
        ELSE (SELECT format('+%s ~%s -%s', count(*) FILTER (WHERE change = 'insert'),
                            count(*) FILTER (WHERE change = 'update'),
                            count(*) FILTER (WHERE change = 'delete')) FROM diff) END
$$;

CREATE FUNCTION captures(expected text, VARIADIC works text[]) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT is(verdict(work), expected, regexp_replace(work, '\s+', ' ', 'g')) FROM unnest(works) work
$$;

CREATE PROCEDURE start_over() LANGUAGE sql AS 'DROP SCHEMA data CASCADE; CREATE SCHEMA data';
CREATE SCHEMA data;
SET search_path = data, public;

-- Each kind of statement
CREATE TABLE t (id int PRIMARY KEY, day date DEFAULT '2025-03-08', v numeric);
INSERT INTO t (id, v) SELECT n, n FROM generate_series(1, 5) n;
CREATE VIEW low AS SELECT v AS amount, id FROM t WHERE id < 3;
CREATE TABLE archive (LIKE t);

SELECT captures('+1 ~0 -0', 'INSERT INTO t VALUES (6)', 'INSERT INTO low VALUES (1, 6)',
                'INSERT INTO t VALUES (5), (6) ON CONFLICT DO NOTHING');
SELECT captures('+0 ~2 -0', 'UPDATE t SET v = 0 WHERE id < 3', 'UPDATE low SET amount = NULL',
                'UPDATE t SET v = greatest(v, 3)', 'UPDATE t SET v = v * 1.0 WHERE id < 3',
                'UPDATE t SET id = -id WHERE id < 3',
                'SET LOCAL session_replication_role = replica; UPDATE low SET amount = 0');
SELECT captures('+0 ~0 -2', 'DELETE FROM t WHERE id < 3', 'DELETE FROM low RETURNING *');
SELECT captures('+1 ~1 -0',
    'INSERT INTO t (id, v) VALUES (4, 4), (5, 0), (6, 0) ON CONFLICT (id) DO UPDATE SET v = excluded.v',
    'WITH unread AS (UPDATE t SET v = 0 WHERE id = 1) INSERT INTO t VALUES (6)',
    'WITH a AS (UPDATE t SET v = 0 WHERE id = 1), b AS (INSERT INTO t VALUES (6) RETURNING id) TABLE b LIMIT 0');
SELECT captures('+2 ~0 -2', 'WITH gone AS (DELETE FROM t WHERE id < 3 RETURNING *) INSERT INTO archive TABLE gone');
\set source '(SELECT n AS id, :date AS day, CASE n WHEN 3 THEN 0 ELSE n END AS v FROM generate_series(2, 6) n)'
SELECT captures('+1 ~1 -1',
    'INSERT INTO t REPLACE USING (day) ' || :'source',
    'INSERT INTO t REPLACE WHERE day = :date ' || :'source',
    'DELETE FROM t WHERE day = :date; INSERT INTO t ' || :'source',
    'DELETE FROM t WHERE day = :date; INSERT INTO t ' || :'source' || ' ORDER BY id DESC',
    'MERGE INTO t USING ' || :'source' || ' s ON s.id = t.id WHEN MATCHED THEN UPDATE SET *
     WHEN NOT MATCHED THEN INSERT * WHEN NOT MATCHED BY SOURCE AND t.day = :date THEN DELETE',
    'MERGE INTO t USING ' || :'source' || ' s ON s.id = t.id WHEN MATCHED AND t.id = 2 THEN DELETE
     WHEN MATCHED THEN UPDATE SET v = s.v WHEN NOT MATCHED THEN INSERT VALUES (s.id)');
SELECT captures('+0 ~1 -0',
    'CREATE TEMP TABLE s AS SELECT 1 AS id; INSERT INTO s VALUES (9); UPDATE t SET v = 0 FROM s WHERE s.id = t.id',
    $$SELECT count(*) FROM backfill_diff('DELETE FROM t', '2025-03-08', '2025-03-08');
      SELECT count(*) FROM backfill_dry_run('DELETE FROM t', '2025-03-08', '2025-03-08');
      UPDATE t SET v = 0 WHERE id = 1$$);

-- Several writes of one row
SELECT captures('+0 ~0 -0', 'UPDATE t SET v = v', 'UPDATE t SET v = v + 1; UPDATE t SET v = v - 1',
                'INSERT INTO t VALUES (6); UPDATE t SET id = 7 WHERE id = 6; DELETE FROM t WHERE id = 7',
                'UPDATE t SET id = -id; UPDATE t SET id = -id');
SELECT captures('+0 ~5 -0', 'UPDATE t SET v = v + 1; UPDATE t SET v = v + 1',
                'UPDATE t SET id = id + 10; UPDATE t SET v = 0; UPDATE t SET id = id + 10');
SELECT captures('+1 ~0 -1', 'INSERT INTO t VALUES (6); UPDATE t SET v = 0 WHERE id > 4; DELETE FROM t WHERE id = 5');

-- Rules
CREATE RULE keep AS ON DELETE TO t DO ALSO INSERT INTO archive VALUES (old.*);
CREATE RULE soften AS ON DELETE TO low DO INSTEAD UPDATE t SET v = NULL WHERE id = old.id;
SELECT captures('+2 ~0 -2', 'DELETE FROM t WHERE id < 3');
SELECT captures('+0 ~2 -0', 'DELETE FROM low');
CREATE RULE mend AS ON INSERT TO t DO ALSO UPDATE t SET v = -1 WHERE v IS NULL;
SELECT captures('+1 ~0 -0', 'INSERT INTO t VALUES (6)', 'INSERT INTO t REPLACE WHERE id = 6 SELECT 6, :date, NULL::int');

-- Without a key, and other keys
CALL start_over();
CREATE TABLE bag (day date DEFAULT '2025-03-08', v int, doc json);
INSERT INTO bag (v, doc) VALUES (1, '{}'), (1, '{}'), (1, '{}'), (NULL, NULL), (NULL, NULL);
SELECT captures('+0 ~3 -0', 'UPDATE bag SET v = 2 WHERE v = 1', 'UPDATE bag SET v = v + 1; UPDATE bag SET v = v + 1');
SELECT captures('+1 ~0 -2',
    $$INSERT INTO bag REPLACE WHERE day = :date
      SELECT :date, v, doc::json FROM (VALUES (1, '{}'), (2, '{}'), (NULL, NULL), (NULL, NULL)) s (v, doc)$$,
    $$DELETE FROM bag WHERE day = :date;
      INSERT INTO bag (v, doc) VALUES (NULL, NULL), (2, '{}'), (1, '{}'), (NULL, NULL)$$);
CREATE TABLE coded (code numeric UNIQUE, v int);
INSERT INTO coded VALUES (1.0, 1), (NULL, 1);
SELECT captures('+1 ~1 -1', 'DELETE FROM coded; INSERT INTO coded VALUES (NULL, 2), (1.00, 1)');
CREATE TABLE swapped (id int PRIMARY KEY DEFERRABLE, v int);
INSERT INTO swapped VALUES (1, 1), (2, 2), (3, 2);
SELECT captures('+0 ~2 -0', 'UPDATE swapped SET id = 3 - id WHERE id < 3');
SELECT captures('+0 ~0 -0', 'UPDATE swapped SET id = 5 - id WHERE id > 1');

-- Values that are out of line, compressed, missing, dropped or generated
CALL start_over();
CREATE TABLE wide (id int PRIMARY KEY, gone text, loose text, packed text,
                   twice int GENERATED ALWAYS AS (id * 2) STORED);
INSERT INTO wide SELECT n, 'x', (SELECT string_agg(md5(n || '.' || m), '') FROM generate_series(1, 400) m),
                        repeat('ab', 50000) FROM generate_series(1, 2) n;
ALTER TABLE wide DROP gone, ADD late int DEFAULT 7;
SELECT captures('+0 ~0 -0', $$UPDATE wide SET loose = loose || '', packed = packed || '', late = 7$$);
SELECT captures('+0 ~2 -0', 'UPDATE wide SET late = 8', $$UPDATE wide SET loose = loose || '.'$$,
                'UPDATE wide SET id = -id');
SELECT captures('+0 ~0 -2', 'DELETE FROM wide');

SELECT current_setting('server_version_num')::int >= 180000 AS has_virtual_columns \gset
\if :has_virtual_columns
ALTER TABLE wide DROP loose, DROP packed, ADD thrice int GENERATED ALWAYS AS (id * 3) VIRTUAL;
SELECT is(old, '{"id": 1, "twice": 2, "late": 7}', 'a virtual column is left out, since no value is stored')
FROM backfill_diff('DELETE FROM wide WHERE id = 1', '2025-03-08', '2025-03-08');
\endif

-- Partitions, one of them with its columns in another order
CALL start_over();
CREATE TABLE p (id int, part int, v text, size int GENERATED ALWAYS AS (length(v)) STORED, PRIMARY KEY (id, part))
    PARTITION BY LIST (part);
CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
CREATE TABLE p2 (gone int, v text, size int GENERATED ALWAYS AS (length(v)) STORED,
                 part int NOT NULL, id int NOT NULL);
ALTER TABLE p2 DROP gone;
ALTER TABLE p ATTACH PARTITION p2 FOR VALUES IN (2);
INSERT INTO p VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 2, 'c'), (4, 2, 'd');

SELECT captures('+2 ~0 -0', $$INSERT INTO p VALUES (5, 1, 'e'), (6, 2, 'ff')$$,
                $$INSERT INTO p2 (id, part) VALUES (5, 2), (6, 2); UPDATE p SET v = 'x' WHERE id > 4$$);
SELECT captures('+0 ~4 -0', $$UPDATE p SET v = 'xx'$$, 'UPDATE p SET part = 3 - part',
                $$UPDATE p SET part = 2, v = 'xx'$$, $$UPDATE p1 SET v = 'x'; UPDATE p SET v = 'yy'$$);
SELECT captures('+1 ~2 -0',
    $$INSERT INTO p VALUES (1, 1, 'x'), (5, 2, 'yy'), (3, 2, 'zzz') ON CONFLICT (id, part) DO UPDATE SET v = excluded.v$$,
    $$MERGE INTO p USING (VALUES (0, 2), (1, 1), (3, 2)) s (id, part) ON s.id = p.id
      WHEN MATCHED THEN UPDATE SET v = 'xx' WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.part, 'new')$$);
SELECT captures('+3 ~1 -2',
    $$MERGE INTO p USING (VALUES (1, 2), (2, 1), (3, 1), (5, 2)) s (id, part) ON s.id = p.id
      WHEN MATCHED THEN UPDATE SET part = s.part, v = 'xx' WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.part, 'new')$$);
SELECT captures('+0 ~1 -1', $$INSERT INTO p REPLACE WHERE part = 2 SELECT 3, 2, 'xx'$$);

CREATE FUNCTION censor() RETURNS trigger LANGUAGE plpgsql AS
    $$BEGIN new.v := upper(new.v); RETURN CASE WHEN new.id % 2 = 0 THEN new END; END$$;
CREATE TRIGGER censor BEFORE INSERT ON p2 FOR EACH ROW EXECUTE FUNCTION censor();
SELECT captures('+1 ~0 -0', $$INSERT INTO p VALUES (5, 2, 'e'), (6, 2, 'f')$$);
SELECT captures('+1 ~0 -2', 'UPDATE p SET part = 2');

-- Inheritance
CALL start_over();
CREATE TABLE parent (id int PRIMARY KEY, v int);
CREATE TABLE child (own text, v int, id int NOT NULL CHECK (id > 1));
ALTER TABLE child INHERIT parent;
CREATE TABLE grandchild () INHERITS (child);
ALTER TABLE parent ADD CHECK (id < 10) NO INHERIT;
INSERT INTO parent VALUES (1, 1), (2, 2);
INSERT INTO child VALUES ('c', 2, 2), ('c', 20, 20);
INSERT INTO grandchild VALUES ('g', 2, 2);
SELECT captures('+0 ~5 -0', 'UPDATE parent SET v = 0', 'UPDATE child SET v = 9; UPDATE parent SET v = 0');
SELECT captures('+0 ~0 -3', 'DELETE FROM parent WHERE id = 2', 'WITH d AS (DELETE FROM child) SELECT');
SELECT captures('+0 ~0 -1', 'DELETE FROM ONLY parent WHERE id = 2', 'DELETE FROM parent WHERE id = 20');
SELECT captures('+1 ~3 -1',
    'MERGE INTO parent USING unnest(ARRAY[2, 3, 20]) s ON s = id WHEN MATCHED AND id = 20 THEN DELETE
     WHEN MATCHED THEN UPDATE SET v = 0 WHEN NOT MATCHED THEN INSERT VALUES (s, 0)');
DROP TABLE grandchild;
SELECT captures('+1 ~1 -0',
    'MERGE INTO parent USING unnest(ARRAY[20, 3]) s ON s = id AND id > 10
     WHEN MATCHED THEN UPDATE SET v = 0 WHEN NOT MATCHED THEN INSERT VALUES (s, 0)');
SELECT captures('+0 ~0 -4',
    'CREATE TEMP TABLE passing () INHERITS (parent); INSERT INTO passing VALUES (7); DELETE FROM parent');

-- Beside users' triggers and foreign keys
CALL start_over();
CREATE TABLE t (id int PRIMARY KEY, v text, boss int REFERENCES t);
INSERT INTO t VALUES (1, 'a', NULL), (2, 'b', 1), (3, 'c', 1), (4, 'd', 1);
CREATE FUNCTION censor() RETURNS trigger LANGUAGE plpgsql AS
    $$BEGIN new.v := upper(new.v); RETURN CASE WHEN new.id <> 3 THEN new END; END$$;
CREATE TRIGGER censor BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION censor();
SELECT captures('+0 ~3 -0', 'UPDATE t SET v = v');
DROP TRIGGER censor ON t;

CREATE FUNCTION note_rows() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('test.seen', format('%s%s %s,', current_setting('test.seen'), TG_OP, count(*)), true) FROM seen;
    RETURN NULL;
END $$;
CREATE TRIGGER inserted AFTER INSERT ON t REFERENCING NEW TABLE seen EXECUTE FUNCTION note_rows();
CREATE TRIGGER updated AFTER UPDATE ON t REFERENCING NEW TABLE seen EXECUTE FUNCTION note_rows();
CREATE TRIGGER deleted AFTER DELETE ON t REFERENCING OLD TABLE seen EXECUTE FUNCTION note_rows();
SET test.seen = '';
CREATE FUNCTION seen_by_triggers(work text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_diff(work, '2025-03-08', '2025-03-08',
                          checks => '{"SELECT tell(''SELECT current_setting(''''test.seen'''')'')"}');
    RETURN NULL;
EXCEPTION WHEN raise_exception THEN
    RETURN SQLERRM;
END $$;
CREATE TEMP TABLE beside (expected, work) AS VALUES
    ('+1 ~1 -0', $$INSERT INTO t VALUES (4, 'x'), (5, 'y') ON CONFLICT (id) DO UPDATE SET v = excluded.v$$),
    ('+0 ~3 -0', $$WITH a AS (UPDATE t SET v = 'x' WHERE id = 1) UPDATE t SET v = 'y' WHERE id > 2$$),
    ('+0 ~1 -1', $$INSERT INTO t REPLACE WHERE id < 3 SELECT 1, 'x', NULL::int$$),
    ('+1 ~1 -1', $$MERGE INTO t USING (VALUES (3, 'x', 1), (5, 'y', 1)) s (id, v, boss) ON s.id = t.id
                   WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *
                   WHEN NOT MATCHED BY SOURCE AND t.id > 3 THEN DELETE$$);
SELECT captures(expected, work) FROM beside;
SELECT is(seen_by_triggers(work), rows_after(work, $$SELECT current_setting('test.seen')$$),
          'triggers see the same transition tables while rows are captured') FROM beside;

ALTER TABLE t DROP CONSTRAINT t_boss_fkey, ADD FOREIGN KEY (boss) REFERENCES t ON DELETE CASCADE;
SELECT results_eq($$SELECT old ->> 'id' FROM backfill_diff('DELETE FROM t WHERE id = 1', '2025-03-08', '2025-03-08')$$,
                  ARRAY['1'], 'what a foreign key deletes is not captured, even in the same table');

-- Beyond work_mem
CALL start_over();
CREATE TABLE keyed (id int PRIMARY KEY, v int);
INSERT INTO keyed SELECT n, n % 100 FROM generate_series(1, 3000) n;
CREATE TABLE bag AS SELECT v FROM keyed;
SET work_mem = '64kB';
SELECT captures('+10 ~30 -10', 'DELETE FROM keyed WHERE true;
    INSERT INTO keyed SELECT n, nullif(n % 100, 50) FROM generate_series(3010, 11, -1) n');
SELECT captures('+0 ~3000 -0', 'UPDATE keyed SET id = -id; UPDATE keyed SET v = v + 1');
SELECT captures('+0 ~30 -0', 'UPDATE bag SET v = v + 1');

SELECT * FROM finish();
