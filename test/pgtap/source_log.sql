-- What the writers of a watched table log. Each statement here commits, which is when they do so.
SELECT no_plan();
\ir attempt.psql
SELECT backfill_define_pipeline('p');
SELECT backfill_define_asset('p', 'a', 'SELECT :date');

-- Takes the log, so that the next test starts with none.
CREATE FUNCTION taken() RETURNS SETOF backfill_catalog.source_change LANGUAGE sql AS $$
    SELECT c.* FROM backfill_catalog.source s, backfill_catalog.take_source_changes(s.source_id, true) c
$$;
CREATE FUNCTION logged() RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(string_agg(CASE WHEN (low, high) = (-9223372036854775808, 9223372036854775807) THEN 'all'
                                    WHEN high = -9223372036854775808 THEN 'null'
                                    WHEN low = high THEN low::text
                                    ELSE low || '..' || high END, ' ' ORDER BY low, high), '')
    FROM taken()
$$;
CREATE FUNCTION watch(source regclass, time_column text DEFAULT 'at') RETURNS void LANGUAGE sql
RETURN backfill_watch('p', source, time_column, '{a}');

-- Positions. Times count from 2000, and no setting of the writer's matters.
CREATE DOMAIN moment AS timestamptz;
CREATE DOMAIN due AS moment;
CREATE TABLE example (type text, value text, expected text);
INSERT INTO example VALUES
    ('date', '2000-01-11', '10'),
    ('date', NULL, 'null'),
    ('timestamp', '2000-01-01 00:01:59.999999', '60000000..119999999'),
    ('timestamptz', '2000-01-01 00:01:00+00', '60000000..119999999'),
    ('timestamptz', '1999-12-31 23:59:30+00', '-60000000..-1'),
    ('timestamptz', 'infinity', '9223372036854775807'),
    ('due', '2000-01-01 00:00:30+00', '0..59999999'),
    ('smallint', '-7', '-7'),
    ('int', '20250308', '20250308'),
    ('bigint', '9223372036854775807', '9223372036854775807'),
    ('numeric', '1.5', '3000'),
    ('numeric', 'NaN', 'all'),
    ('numeric', '1e400', 'all'),
    ('float8', '0.0005', '1'),
    ('float8', '-Infinity', 'all'),
    ('text', '2025-03-08', '40500616000000000'),
    ('char(12)', '2025-03', '40500600000000000'),
    ('varchar', 'March', 'all'),
    ('text', repeat('0', 100000), '0');
SET DateStyle = 'German';
SET TimeZone = 'Asia/Kathmandu';
SELECT format('CREATE TABLE one (at %s)', type), $$SELECT watch('one')$$,
       format('INSERT INTO one VALUES (%L)', value),
       format('SELECT is(logged(), %L, %L)', expected, format('%s %L', type, left(value, 30))),
       'DROP TABLE one', 'DO $$ BEGIN PERFORM taken(); END $$'
FROM example \gexec
SET DateStyle = 'ISO';
SET TimeZone = 'UTC';

CREATE TABLE epochs (at bigint);
SELECT watch('epochs');
SELECT extract(epoch FROM date_trunc('minute', now()))::bigint AS minute \gset
INSERT INTO epochs SELECT (:minute + 7) * unit FROM unnest('{1, 1000, 1000000, 1000000000}'::bigint[]) unit;
SELECT results_eq('SELECT low, high + 1 FROM taken() ORDER BY 1',
                  format('SELECT %s * unit, (%1$s + 60) * unit
                          FROM unnest(''{1, 1000, 1000000, 1000000000}''::bigint[]) unit', :minute),
                  'an integer that is the present time since 1970 stands for its minute');

-- Commands and transactions.
CREATE TABLE t (id int PRIMARY KEY, at int);
SELECT watch('t');
INSERT INTO t VALUES (1, 10), (2, 11), (3, 30);
SELECT is(logged(), '10..11 30', 'neighbours are joined, and no others');
UPDATE t SET at = 50 WHERE id = 1;
SELECT is(logged(), '10 50', 'an update logs the old value and the new');
DELETE FROM t WHERE id = 2;
SELECT is(logged(), '11', 'DELETE');
MERGE INTO t USING (VALUES (3, 70), (4, 90)) s (id, at) ON t.id = s.id
WHEN MATCHED THEN UPDATE SET at = s.at WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.at);
SELECT is(logged(), '30 70 90', 'MERGE');
INSERT INTO t VALUES (4, 20), (5, 40) ON CONFLICT DO NOTHING;
SELECT is(logged(), '40', 'a row that is not inserted is not logged');
COPY t FROM stdin;
6	60
\.
SELECT is(logged(), '60', 'COPY');
TRUNCATE t;
SELECT is(logged(), 'all', 'TRUNCATE');

BEGIN;
INSERT INTO t VALUES (1, 10);
SAVEPOINT undone;
INSERT INTO t VALUES (2, 20);
SAVEPOINT inside;
INSERT INTO t VALUES (3, 30);
RELEASE inside;
ROLLBACK TO undone;
SAVEPOINT empty;
SAVEPOINT kept;
INSERT INTO t VALUES (4, 40), (5, 50);
INSERT INTO epochs VALUES (45);
RELEASE empty;
SAVEPOINT left_open;
INSERT INTO t VALUES (6, 60);
COMMIT;
SELECT is(logged(), '10 40 45 50 60', 'savepoints that are rolled back leave nothing');
BEGIN;
DELETE FROM t;
ROLLBACK;
INSERT INTO epochs VALUES (1);
SELECT is(logged(), '1', 'nor does a transaction');

CREATE FUNCTION put(n int) RETURNS int LANGUAGE sql AS 'INSERT INTO t VALUES (n, n) RETURNING id';
CREATE FUNCTION put_late() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM put(200); RETURN NULL; END';
CREATE TABLE cause ();
CREATE CONSTRAINT TRIGGER late AFTER INSERT ON cause INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION put_late();
BEGIN;
INSERT INTO cause DEFAULT VALUES;
DECLARE held CURSOR WITH HOLD FOR SELECT put(300);
COMMIT;
SELECT is(logged(), '200 300', 'what deferred triggers and holdable cursors write during the commit');
BEGIN;
DELETE FROM t WHERE id = 200;
SET TRANSACTION READ ONLY;
COMMIT;
SELECT is(logged(), '200', 'a transaction that has turned read-only');

CREATE ROLE source_log_writer;
GRANT INSERT ON t TO source_log_writer;
SET session_replication_role = replica;
SET ROLE source_log_writer;
INSERT INTO t VALUES (7, 70);
RESET ROLE;
RESET session_replication_role;
SELECT is(logged(), '70', 'a writer without privileges of ours, as a replica');
DROP OWNED BY source_log_writer;
DROP ROLE source_log_writer;

-- The log's size.
INSERT INTO epochs SELECT generate_series(1, 9);
INSERT INTO epochs VALUES (1), (5), (9);
INSERT INTO epochs VALUES (9), (10);
INSERT INTO t VALUES (8, 5);
SELECT is(logged(), '1..9 5 9..10', 'a range that a row of its source covers is not appended');
INSERT INTO epochs VALUES (1);
UPDATE backfill_catalog.source_change SET changed_by = 1;
INSERT INTO epochs VALUES (1);
SELECT is(logged(), '1 1', 'unless a run wrote that row');

CREATE TABLE events (at timestamptz);
SELECT watch('events');
CREATE FUNCTION minutes_taken() RETURNS tstzmultirange LANGUAGE sql AS $$
    SELECT range_agg(tstzrange('2000-01-01'::timestamptz + low * interval '1 microsecond',
                               '2000-01-01'::timestamptz + (high + 1) * interval '1 microsecond'))
    FROM taken()
$$;
SELECT setseed(0.5);
INSERT INTO events
SELECT '2020-01-01'::timestamptz + (2 * floor(random() * 500) + random()) * interval '1 day'
FROM generate_series(1, 30000);
SELECT cmp_ok(count(*), '<=', 1024::bigint, 'a large transaction appends few rows')
FROM backfill_catalog.source_change;
SELECT minutes_taken() AS minutes \gset
SELECT is_empty(format('SELECT * FROM events WHERE NOT at <@ %L::tstzmultirange', :'minutes'),
                'they cover all of its rows');
SELECT is_empty(format($$SELECT * FROM generate_series('2020-01-02', '2023-01-01', interval '2 days') day
                         WHERE day + interval '12 hours' <@ %L::tstzmultirange$$, :'minutes'),
                'and none of the days between its 500');

TRUNCATE epochs;
DO $$ BEGIN PERFORM taken(); END $$;
INSERT INTO epochs VALUES (-1000000), (NULL);
DO $$ BEGIN
    FOR n IN 1..3000 LOOP
        INSERT INTO epochs SELECT 1000 * n + 10 * generate_series(1, 10);
        COMMIT;
    END LOOP;
END $$;
CREATE TABLE compacted AS SELECT * FROM taken();
SELECT cmp_ok(count(*), '<', 20000::bigint, 'writers compact a log that nobody takes') FROM compacted;
SELECT is_empty('SELECT * FROM epochs
                 WHERE NOT at <@ (SELECT range_agg(int8range(low, high, ''[]'')) FROM compacted)',
                'that loses nothing');
SELECT results_eq('SELECT low, high FROM compacted WHERE low < 0 ORDER BY 1',
                  'VALUES (-9223372036854775808, -9223372036854775808), (-1000000, -1000000)',
                  'and leaves distant changes apart');

-- Partitions, whose columns are numbered differently.
CREATE TABLE parts (shop int, at int) PARTITION BY RANGE (at);
CREATE TABLE early PARTITION OF parts FOR VALUES FROM (MINVALUE) TO (10);
CREATE TABLE teens (gone int, at int, shop int) PARTITION BY LIST (shop);
ALTER TABLE teens DROP gone;
ALTER TABLE parts ATTACH PARTITION teens FOR VALUES FROM (10) TO (20);
CREATE TABLE teens_1 PARTITION OF teens FOR VALUES IN (1);
CREATE TABLE twenties PARTITION OF parts FOR VALUES FROM (20) TO (30) PARTITION BY LIST (at);
CREATE TABLE listed PARTITION OF twenties FOR VALUES IN (24, 22);
CREATE TABLE unlisted PARTITION OF twenties DEFAULT;
CREATE TABLE thirties PARTITION OF parts FOR VALUES FROM (30) TO (40) PARTITION BY RANGE (at, shop);
CREATE TABLE paired PARTITION OF thirties FOR VALUES FROM (31, 5) TO (35, 5);
CREATE TABLE others PARTITION OF parts DEFAULT;
SELECT watch('parts');
INSERT INTO teens_1 VALUES (15, 1);
SELECT is(logged(), '15', 'a write straight to a partition');
UPDATE parts SET at = 5;
SELECT is(logged(), '5 15', 'a row that moves to another');
SELECT format('TRUNCATE %s', name), format('SELECT is(logged(), %L, %L)', bounds, 'TRUNCATE ' || name)
FROM (VALUES ('early', '-9223372036854775808..9'), ('teens_1', '10..19'), ('listed', '22..24'),
             ('unlisted', '20..29'), ('paired', '31..35'), ('twenties', '20..29'), ('others', 'all'),
             ('parts', 'all')) truncated (name, bounds) \gexec

CREATE FUNCTION bounds(key text, bound text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE TABLE whole %s; CREATE TABLE part PARTITION OF whole FOR VALUES %s', key, bound);
    RAISE '%', (SELECT CASE WHEN high::numeric - low > 1e19 THEN 'all' ELSE low || '..' || high END
                FROM backfill_catalog.source_bounds('part'::regclass, 'at'));
EXCEPTION WHEN raise_exception THEN
    RETURN SQLERRM;
END $$;
CREATE OPERATOR CLASS reversed FOR TYPE int USING btree AS
    OPERATOR 1 >, OPERATOR 2 >=, OPERATOR 3 =, OPERATOR 4 <=, OPERATOR 5 <, FUNCTION 1 btint4cmp(int, int);
SELECT is(bounds(key, bound), expected, key || ' ' || bound) FROM (VALUES
    ('(at due) PARTITION BY RANGE (at)', $$FROM ('2000-01-01') TO ('2000-01-02')$$, '0..86399999999'),
    ('(at numeric) PARTITION BY RANGE (at)', 'FROM (1) TO (2)', '2000..3999'),
    ('(at numeric) PARTITION BY RANGE (at)', 'FROM (1) TO (2.0005)', '2000..4001'),
    ('(at int) PARTITION BY LIST (at)', 'IN (NULL, 3)', '-9223372036854775808..3'),
    ('(at text) PARTITION BY LIST (at)', $$IN ('2025')$$, '40500000000000000..40500000000000000'),
    ('(at text) PARTITION BY LIST (at)', $$IN ('2025', 'soon')$$, 'all'),
    ('(at text) PARTITION BY RANGE (at)', $$FROM ('2025') TO ('2026')$$, 'all'),
    ('(at int) PARTITION BY HASH (at)', 'WITH (MODULUS 2, REMAINDER 0)', 'all'),
    ('(at int) PARTITION BY RANGE ((-at))', 'FROM (1) TO (2)', 'all'),
    ('(at int) PARTITION BY RANGE (at reversed)', 'FROM (1) TO (2)', 'all'),
    ('(at int, id int) PARTITION BY RANGE (id, at)', 'FROM (1, 1) TO (2, 2)', 'all')
) example (key, bound, expected);

-- A table that changes under its watch.
ALTER TABLE t RENAME at TO happened;
INSERT INTO t VALUES (11, 110);
SELECT is(logged(), '110', 'a renamed column');
ALTER TABLE t ALTER happened TYPE jsonb USING '0';
SELECT is(logged(), 'all', 'a new type');
INSERT INTO t VALUES (12, '0');
SELECT is(logged(), 'all', 'a type without positions');
ALTER TABLE t DROP happened;
SELECT is(logged(), 'all', 'dropping the column');
INSERT INTO t VALUES (13);
SELECT is(logged(), 'all', 'a dropped column');
CREATE TABLE shops (id int);
SELECT watch('shops', NULL);
INSERT INTO shops VALUES (1);
SELECT is(logged(), 'all', 'no time column');

SELECT source_id AS shops FROM backfill_catalog.source WHERE relation = 'shops'::regclass \gset
CREATE TABLE stranger (id int);
CREATE TRIGGER borrowed AFTER INSERT ON stranger FOR EACH ROW EXECUTE FUNCTION backfill_catalog.note_change(:shops);
CREATE TRIGGER lost AFTER INSERT ON stranger FOR EACH ROW EXECUTE FUNCTION backfill_catalog.note_change(0);
CREATE TRIGGER bare AFTER INSERT ON stranger FOR EACH ROW EXECUTE FUNCTION backfill_catalog.note_change();
INSERT INTO stranger VALUES (1);
SELECT is_empty('TABLE backfill_catalog.source_change', 'a trigger that is not of its source logs nothing');
CREATE TRIGGER early BEFORE INSERT ON stranger FOR EACH ROW EXECUTE FUNCTION backfill_catalog.note_change();
SELECT throws_ok('INSERT INTO stranger VALUES (1)', '39P01');
DROP TABLE stranger;
BEGIN;
INSERT INTO shops VALUES (2);
SELECT backfill_unwatch('p', 'shops');
COMMIT;
SELECT is_empty('TABLE backfill_catalog.source_change', 'nor does one whose watch ends in the same transaction');

-- Runs treat a watched target like any other.
CREATE TABLE sales (id int, date date, amount int, PRIMARY KEY (id, date)) PARTITION BY RANGE (date);
CREATE TABLE sales_2025 PARTITION OF sales FOR VALUES FROM ('2025-01-01') TO ('2026-01-01');
INSERT INTO sales VALUES (1, '2025-03-08', 1), (2, '2025-03-08', 2);
CREATE FUNCTION treatment(work text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    id bigint := backfill_create(work, '2025-03-08', '2025-03-09', paused => true, keep_undo => '1 day');
BEGIN
    RAISE '%', concat_ws(' | ', counts(work),
        (SELECT string_agg(d::text, ' ' ORDER BY d::text) FROM backfill_diff(work, '2025-03-08', '2025-03-08') d),
        (SELECT warnings FROM backfill_status WHERE backfill_id = id),
        (SELECT 'reach ' || reach::text FROM backfill_catalog.activation WHERE backfill_id = id));
EXCEPTION WHEN raise_exception THEN
    RETURN SQLERRM;
END $$;
CREATE TABLE unwatched AS SELECT work, treatment(work) FROM unnest(ARRAY[
    'INSERT INTO sales REPLACE USING (date) VALUES (1, :date, 1), (2, :date, 3)',
    'MERGE INTO sales t USING (VALUES (1, :date, 1), (2, :date, 3)) s (id, date, amount)
     ON t.id = s.id AND t.date = s.date WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *']) work;
SELECT watch('sales', 'date');
SELECT is(treatment(work), treatment, 'the same counts, diff, warnings and reach for ' || left(work, 6))
FROM unwatched;
SELECT matches(treatment, '=1 .*reach .*sales', 'which skips a row, and has a reach') FROM unwatched;
SELECT is(logged(), '', 'dry runs and diffs log nothing');

SELECT * FROM finish();
