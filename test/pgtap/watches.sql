-- Watches: what is refused, what DDL on a watched table logs, and what is left when one ends.
SELECT no_plan();
SET client_min_messages = error;

-- Empties the log, and returns the days in it; {(,)} for any row.
CREATE FUNCTION logged() RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(range_agg(int8range(CASE WHEN low > -1000 THEN low END,
                                        CASE WHEN high < 1000 THEN high END, '[]')), '{}')::text
    FROM backfill_catalog.source s, backfill_catalog.take_source_changes(s.source_id, true)
$$;
CREATE FUNCTION triggered() RETURNS text LANGUAGE sql
RETURN (SELECT coalesce(string_agg(DISTINCT tgrelid::regclass::text COLLATE "C", ' '), '')
        FROM pg_trigger WHERE tgfoid = 'backfill_catalog.note_change'::regproc);
CREATE FUNCTION remains() RETURNS bigint LANGUAGE sql
RETURN length(triggered()) + (SELECT count(*) FROM pg_event_trigger)
    + (SELECT count(*) FROM backfill_catalog.source) + (SELECT count(*) FROM backfill_catalog.watch)
    + (SELECT count(*) FROM backfill_catalog.source_member)
    + (SELECT count(*) FROM backfill_catalog.source_change);
CREATE FUNCTION problem() RETURNS text LANGUAGE sql RETURN (SELECT problem FROM backfill_watches);
CREATE FUNCTION trigger_name(kind text) RETURNS text LANGUAGE sql
RETURN (SELECT format('backfill_watch_%s_%s', source_id, kind) FROM backfill_catalog.source);
CREATE PROCEDURE run(command text) LANGUAGE plpgsql AS $$ BEGIN EXECUTE command; END $$;

CREATE TABLE plain (day int, "Sold At" date, flag boolean);
CREATE VIEW a_view AS TABLE plain;
CREATE MATERIALIZED VIEW a_copy AS TABLE plain;
CREATE TEMP TABLE fleeting (day int);
CREATE FOREIGN DATA WRAPPER nowhere;
CREATE SERVER nowhere FOREIGN DATA WRAPPER nowhere;
CREATE FOREIGN TABLE far (day int) SERVER nowhere;
DO $$ BEGIN
    PERFORM backfill_define_pipeline(p), backfill_define_asset(p, 'a', 'SELECT :date'),
            backfill_define_asset(p, 'b', 'SELECT :date')
    FROM unnest('{p, q}'::text[]) p;
END $$;

SELECT throws_ok('SELECT backfill_' || call, code, message, call)
FROM (VALUES
    ($$watch('p', 'a_view')$$, '42809', 'cannot watch public.a_view because it is a view'),
    ($$watch('p', 'a_copy')$$, '42809', 'cannot watch public.a_copy because it is a materialized view'),
    ($$watch('p', 'far')$$, '42809', 'cannot watch public.far because it is a foreign table'),
    ($$watch('p', 'fleeting')$$, '42809', 'cannot watch fleeting because it is temporary'),
    ($$watch('p', 'pg_class')$$, '42809', 'cannot watch pg_class because it belongs to the system'),
    ($$watch('p', 'backfill_catalog.run')$$, '42809',
     'cannot watch backfill_catalog.run because it belongs to backfill'),
    ($$watch('p', 1)$$, '42P01', 'relation with OID 1 does not exist'),
    ($$watch('p', NULL)$$, '22004', 'source must not be null'),
    ($$watch('none', 'plain')$$, '42704', 'pipeline "none" does not exist'),
    ($$watch('p', 'plain', 'ctid')$$, '42703', 'table public.plain has no column "ctid"'),
    ($$watch('p', 'plain', '"day')$$, '42703', 'table public.plain has no column ""day"'),
    ($$watch('p', 'plain', 'flag')$$, '42804', 'column "flag" of type boolean cannot be a time column'),
    ($$watch('p', 'plain', 'day', '{c}')$$, '42704', 'asset "c" does not exist'),
    ($$watch('p', 'plain', 'day', '{}')$$, '22023', 'assets must name at least one asset'),
    ($$watch('p', 'plain', 'day', '{a, NULL}')$$, '22023', 'assets must be a list without nulls'),
    ($$unwatch('p', 'plain')$$, '42704', 'pipeline "p" does not watch public.plain')
) refusal (call, code, message);
CREATE FUNCTION hint_for(typed text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    hint text;
BEGIN
    PERFORM backfill_watch('p', 'plain', typed);
    RETURN NULL;
EXCEPTION WHEN undefined_column THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN hint;
END $$;
SELECT is(hint_for('dya'), 'These can be its time column: "Sold At", day.', 'times are listed first');
SELECT is(remains(), 0::bigint, 'nothing exists before the first watch');

CREATE FUNCTION column_for(typed text) RETURNS text LANGUAGE sql AS $$
    SELECT backfill_watch('p', 'plain', typed, '{a}');
    SELECT string_agg(time_column, ', ') FROM backfill_watches;
$$;
SELECT is(column_for(typed), name, format('%s names the column, and replaces the watch', typed))
FROM (VALUES ('Sold At', 'Sold At'), ('DAY', 'day'), ('"Sold At"', 'Sold At'), (NULL, NULL), ('day', 'day'))
    spelling (typed, name);
SELECT is(logged(), '{}', 'a new watch logs nothing');

-- Sharing and ending

SELECT backfill_watch('q', 'plain', 'day', '{b, a}', 'shared') \gset
SELECT results_eq('SELECT pipeline, source, assets, problem FROM backfill_watches ORDER BY 1',
                  $$VALUES ('p', 'plain'::regclass, '{a}'::text[], NULL), ('q', 'plain', '{a, b}', NULL)$$);
SELECT is(count(*), 2::bigint, 'two pipelines share the triggers') FROM pg_trigger WHERE tgrelid = 'plain'::regclass;
SELECT backfill_unwatch('p', 'plain', 'enough') \gset
SELECT results_eq($$SELECT action, detail ->> 'source', reason FROM backfill_audit WHERE reason IS NOT NULL ORDER BY at$$,
                  $$VALUES ('watch', 'public.plain', 'shared'), ('unwatch', 'public.plain', 'enough')$$);
SELECT backfill_drop_asset('q', 'a') \gset
SELECT backfill_define_asset('q', 'a', 'SELECT :date') \gset
INSERT INTO plain VALUES (3);
SELECT is((logged(), assets)::text, '("{[3,4)}",{b})', 'a watch outlasts another, and one of its assets')
FROM backfill_watches;
INSERT INTO plain VALUES (4);
SELECT backfill_drop_asset('q', 'b') \gset
SELECT is(remains(), 0::bigint, 'it ends with its last asset');

SELECT backfill_watch('q', 'plain', 'day') \gset
SELECT is(problem(), 'no asset is seen to read the table');
BEGIN;
INSERT INTO plain VALUES (5);
SELECT backfill_drop_pipeline('q') \gset
INSERT INTO plain VALUES (6);
COMMIT;
SELECT is(remains(), 0::bigint, 'or with its pipeline, also in a transaction that writes the table');

-- What the same transaction has changed

SELECT backfill_define_pipeline('r') \gset
CREATE TABLE dated (day date, other date, n int);
SELECT backfill_define_asset('r', 'a', 'SELECT FROM dated WHERE day = :date', uri => 'u://r') \gset
CREATE FUNCTION stale_days() RETURNS text LANGUAGE sql
RETURN (SELECT string_agg(extract(day FROM interval_start)::text, '' ORDER BY interval_start) FROM backfill_stale);
SELECT backfill_publish('u://r', '2025-01-01', '2025-01-04') \gset
SELECT backfill_watch('r', 'dated', 'day') \gset
BEGIN;
INSERT INTO dated VALUES ('2025-01-01');
SAVEPOINT inner_level;
INSERT INTO dated VALUES ('2025-01-02');
SELECT backfill_unwatch('r', 'dated') \gset
SELECT stale_days() AS after_unwatch \gset
ROLLBACK TO inner_level;
COMMIT;
SELECT is(:'after_unwatch'::text, '12', 'is stale after the watch has ended');
SELECT is(stale_days(), '1', 'and if that is rolled back');
BEGIN;
INSERT INTO dated VALUES ('2025-01-03');
SELECT backfill_watch('r', 'dated', 'other') \gset
COMMIT;
SELECT is(stale_days(), '13', 'or has been replaced');
SET quote_all_identifiers = on;
SELECT is(problem(), NULL, 'quoting hides no reader');
RESET quote_all_identifiers;
ALTER TABLE dated DISABLE TRIGGER ALL;
SELECT backfill_watch('r', 'dated', 'day') \gset
SELECT is(stale_days(), '1234', 'as is what a replaced watch has missed');
SELECT backfill_drop_pipeline('r') \gset

-- Partitions

CREATE SCHEMA old;
CREATE TABLE t (day int, shop int) PARTITION BY RANGE (day);
CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (10) TO (20);
CREATE TABLE t2 PARTITION OF t FOR VALUES FROM (20) TO (30) PARTITION BY LIST (shop);
CREATE TABLE old.t21 PARTITION OF t2 DEFAULT;
INSERT INTO t VALUES (10), (20);
SELECT backfill_watch('p', 't', 'day', '{a}') \gset
SELECT is(triggered(), 'old.t21 t t1 t2', 'partitions at any depth have triggers');

CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (30) TO (40);
CREATE SCHEMA new CREATE TABLE t4 PARTITION OF public.t FOR VALUES FROM (40) TO (50);
SELECT is(logged(), '{}', 'a new partition logs nothing');
INSERT INTO t3 VALUES (31);
TRUNCATE new.t4;
SELECT is(logged(), '{[31,32),[40,50)}', 'but writing or truncating it does');

ALTER TABLE t DETACH PARTITION t2;
SELECT is((logged(), triggered())::text, '("{[20,30)}","new.t4 t t1 t3")', 'a detached one is logged, and keeps no trigger');
ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (20) TO (25);
SELECT is(logged(), '{[20,25)}', 'an attached one is logged');
ALTER TABLE t DETACH PARTITION t1 CONCURRENTLY;
SELECT is((logged(), triggered())::text, '("{[10,20)}","new.t4 old.t21 t t2 t3")', 'also if detached concurrently');
ALTER TABLE IF EXISTS missing DETACH PARTITION t3 CONCURRENTLY;
ALTER TABLE t DETACH PARTITION new.t4;
BEGIN; DROP TABLE t3; ROLLBACK;
SELECT is(logged(), '{}', 'not if it is empty, or stays');
DROP SCHEMA old CASCADE;
SELECT is(logged(), '{[20,25)}', 'a dropped one is logged');

CREATE TABLE rest PARTITION OF t DEFAULT;
DROP TABLE t3;
INSERT INTO t VALUES (35);
SELECT logged() \gset
DROP TABLE rest;
SELECT ok(logged()::int8multirange @> 35::bigint, 'so are the days that a default partition has gained');

CREATE FOREIGN TABLE t5 PARTITION OF t FOR VALUES FROM (50) TO (60) SERVER nowhere;
SELECT is((logged(), problem())::text,
          '("{[50,60)}","changes to foreign table public.t5 on its own server are not noticed")', 'a foreign one may have rows');
DROP FOREIGN TABLE t5;
SELECT is(logged(), '{[50,60)}', 'and takes them along');

SET session_replication_role = replica;
ALTER TABLE t ATTACH PARTITION t1 FOR VALUES FROM (10) TO (20);
RESET session_replication_role;
SELECT is(logged(), '{[10,20)}', 'the replication role makes no difference');

-- DDL that no event trigger sees

CREATE PROCEDURE unseen(command text) LANGUAGE plpgsql AS $$
BEGIN
    ALTER EVENT TRIGGER backfill_watch_end DISABLE;
    EXECUTE command;
    ALTER EVENT TRIGGER backfill_watch_end ENABLE ALWAYS;
    PERFORM backfill_tick();
END $$;
CALL unseen('ALTER TABLE t ADD extra int');
SELECT is(logged(), '{}', 'a tick finds nothing in a new column');
CALL unseen('ALTER TABLE t DETACH PARTITION t1; ALTER TABLE t ATTACH PARTITION t1 FOR VALUES FROM (5) TO (15)');
SELECT is(logged(), '{[5,20)}', 'but it does in new bounds');
CALL unseen('ALTER TABLE t ALTER extra TYPE bigint');
SELECT is(logged(), '{(,)}', 'and in a new type');

-- Columns and names

ALTER TABLE t RENAME day TO night;
ALTER TABLE t SET SCHEMA new;
ALTER TABLE new.t RENAME TO u;
ALTER SCHEMA new RENAME TO newer;
ALTER TABLE newer.u ADD note text;
CREATE INDEX by_night ON t1 (night);
VACUUM FULL newer.u;
CLUSTER t1 USING by_night;
INSERT INTO newer.u VALUES (12);
SELECT is((logged(), source, time_column, problem)::text, '("{[12,13)}",newer.u,night,)',
          'renames and rewrites log nothing, and the watch goes on')
FROM backfill_watches;
ALTER TABLE newer.u ALTER note TYPE int USING 1;
SELECT is(logged(), '{(,)}', 'a new type may change any row');
DROP TABLE newer.u;
SELECT is(remains(), 0::bigint, 'a watch ends with its table');

-- Inheritance, and a watched table that is itself a child

CREATE TABLE grandparent (day int, n int);
CREATE TABLE parent () INHERITS (grandparent);
CREATE TABLE child (n int, day int);
INSERT INTO child VALUES (1, 1);
SELECT backfill_watch('p', 'parent', 'day', '{a}') \gset
ALTER TABLE child INHERIT parent;
SELECT is(logged(), '{(,)}', 'INHERIT adds rows');
ALTER TABLE grandparent RENAME day TO night;
UPDATE child SET night = 7;
SELECT is(logged(), '{[1,2),[7,8)}', 'the column is followed when an ancestor renames it');
ALTER TABLE child NO INHERIT parent;
SELECT is((logged(), triggered())::text, '("{(,)}",parent)', 'NO INHERIT removes rows');
ALTER TABLE grandparent ALTER night TYPE boolean USING true;
SELECT is(logged(), '{(,)}', 'an ancestor can change its type');
INSERT INTO parent VALUES (true);
SELECT is(logged(), '{(,)}', 'a type without positions breaks no writer');
ALTER TABLE grandparent DROP night;
SELECT is(logged(), '{(,)}', 'dropping the time column may change any row');
INSERT INTO parent VALUES (1);
SELECT is(logged(), '{(,)}', 'and breaks no writer');
SELECT alike(problem(), 'the time column is gone%');
ALTER TABLE parent ADD night int;
SELECT logged() \gset
INSERT INTO parent (night) VALUES (8);
SELECT is((logged(), problem())::text, '("{[8,9)}",)', 'a new column of that name takes its place');

-- The table's owner and our triggers

ALTER TABLE parent DISABLE TRIGGER ALL;
SELECT alike(problem(), 'trigger backfill\_watch\_%\_rows on public.parent is not enabled: call backfill\_watch again');
ALTER TABLE parent ENABLE TRIGGER ALL;
SELECT is((logged(), problem())::text, '("{(,)}",)', 'enabling them again counts as a change, and mends the watch');
ALTER TABLE parent ENABLE TRIGGER ALL;
SELECT backfill_watch('p', 'parent', 'night', '{a}') \gset
SELECT is((logged(), problem())::text, '({},)', 'neither that nor backfill_watch does if they were enabled');

CREATE FUNCTION mended(damage text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format(damage, trigger_name('rows'));
    damage := problem();
    PERFORM backfill_watch('p', 'parent', 'night', '{a}');
    RETURN concat_ws('; ', substring(damage FROM '(missing|not enabled): call'), problem(),
                     (SELECT count(*) FROM pg_trigger WHERE tgrelid = 'parent'::regclass));
END $$;
SELECT is(mended('DROP TRIGGER %I ON parent'), 'missing; 2', 'backfill_watch puts a trigger back');
SELECT is(logged(), '{(,)}', 'which counts as a change of any row');
SELECT is(mended('ALTER TRIGGER %I ON parent RENAME TO mine'), 'missing; 2', 'also a renamed one');
SELECT is(mended('ALTER TABLE parent ENABLE REPLICA TRIGGER %I'), 'not enabled; 2', 'or one for replicas only');
SELECT is(mended('DROP EVENT TRIGGER backfill_watch_drop'), 'missing; 2', 'or an event trigger');
SELECT logged() \gset

CREATE TRIGGER backfill_watch_0_rows BEFORE UPDATE ON child
    FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
CALL run(format('ALTER TRIGGER backfill_watch_0_rows ON child RENAME TO %I', trigger_name('rows')));
ALTER TABLE child ALTER n TYPE bigint;
DROP TABLE child;
SELECT is(logged(), '{}', 'a trigger that only has the name of ours logs nothing');

DROP EXTENSION backfill CASCADE;
SELECT is((SELECT count(*) FROM pg_trigger) + (SELECT count(*) FROM pg_event_trigger), 0::bigint,
          'no trigger outlasts the extension');
SELECT * FROM finish();
