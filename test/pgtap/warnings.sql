-- The warnings given at creation, each beside SQL that comes close and earns none.
SELECT no_plan();
SET TimeZone = 'UTC';
SET client_min_messages = error;

CREATE TABLE source (date date, shop int, qty int, price int);
CREATE TABLE sales (LIKE source);
CREATE TABLE keyed (LIKE source, PRIMARY KEY (date, qty));
CREATE VIEW sales_view AS SELECT * FROM sales;

-- The stored warnings about the SQL, a line each.
CREATE FUNCTION warnings(work text, parallelism int DEFAULT 2, end_at date DEFAULT '2024-01-09')
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    id bigint := backfill_create(work, '2024-01-01', end_at, parallelism => parallelism,
                                 paused => true, params => (
        SELECT jsonb_object_agg(key, value) FROM jsonb_each('{"s": 7, "d": "{{ start_date }}"}')
        WHERE work ~ format('(:|\{\{ )%s\M', key)));
BEGIN
    RETURN (SELECT coalesce(array_to_string(warnings, E'\n'), '')
            FROM backfill_status WHERE backfill_id = id);
END $$;

CREATE FUNCTION warns(pattern text, VARIADIC works text[]) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT matches(warnings(work), '^[^\n]*' || pattern || '[^\n]*$', 'one warning: ' || translate(work, E'\n', ''))
    FROM unnest(works) AS work
$$;

CREATE FUNCTION silent(VARIADIC works text[]) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT is(warnings(work), '', 'no warning: ' || translate(work, E'\n', ''))
    FROM unnest(works) AS work
$$;

-- No time marker

SELECT warns('no time marker', 'INSERT INTO sales TABLE source', 'SELECT :run_id, :s, :asset',
             'SELECT '':date'' -- :date', 'DO $$BEGIN END$$');
SELECT silent('SELECT :date', 'SELECT :d', 'SELECT 1; SELECT ''{{ year }}''',
              'SELECT backfill_param(''date'')', 'CREATE TEMP TABLE t AS SELECT :date',
              'SELECT 1 LIMIT :day', 'SELECT count(*) OVER (ROWS :day PRECEDING)',
              'DO $$BEGIN PERFORM BACKFILL_PARAM(''date''); END$$');

-- A source that reads the target takes turns instead

SELECT silent('INSERT INTO sales SELECT * FROM sales_view WHERE date = :date - 1',
    'UPDATE sales t SET qty = s.qty FROM sales s WHERE t.date = :date AND s.date = :date - 1');

-- A statement that is analysed only in the run

SELECT warns('can be analysed only in the run',
    'DO $$BEGIN END$$; MERGE INTO sales t USING (SELECT * FROM not_yet WHERE date = :date) s
     ON t.shop = s.shop WHEN MATCHED THEN UPDATE SET *');
SELECT silent('CREATE TEMP TABLE staged AS SELECT * FROM source WHERE date = :date;
               MERGE INTO sales t USING staged s ON t.shop = s.shop WHEN MATCHED THEN UPDATE SET *');

-- A timestamp that equals a date

CREATE TABLE events (at timestamptz);
SELECT warns('"at" is a timestamp, so = :date picks only', 'SELECT FROM events WHERE at = :date');
SELECT silent('SELECT FROM events WHERE at::date = :date', 'SELECT FROM events WHERE at = :interval_start');

-- Permuted columns

SELECT warns('column "price" fills the column "qty" of "sales"',
    'INSERT INTO sales SELECT date, shop, price, qty FROM source WHERE date = :date',
    'INSERT INTO sales (qty, price) SELECT price, qty::bigint FROM source WHERE date = :date',
    'INSERT INTO sales REPLACE USING (date)
     SELECT date, shop, price, qty FROM source WHERE date = :date',
    'INSERT INTO sales (date, qty, price) REPLACE WHERE date = :date
     SELECT date, price, qty * 2 AS qty FROM source WHERE date = :date');
SELECT silent(
    'INSERT INTO sales (price, qty) SELECT price, qty FROM source WHERE date = :date',
    'INSERT INTO sales SELECT date, shop AS store, qty, qty FROM source WHERE date = :date',
    'INSERT INTO sales BY NAME REPLACE USING (date)
     SELECT date, shop, price, qty FROM source WHERE date = :date');

-- A marker that narrows only the source

SELECT warns(':s narrows the source but not what is deleted from "sales"',
    'INSERT INTO sales REPLACE USING (date) SELECT * FROM source WHERE date = :date AND shop = :s',
    'INSERT INTO sales REPLACE WHERE date = :date
     SELECT * FROM source WHERE date = :date AND shop IN (''{{ s }}'', 8)',
    'MERGE INTO sales t USING (SELECT * FROM source WHERE date = :date AND shop = :s) s
     ON t.date = s.date WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE',
    'DELETE FROM sales WHERE date = :date;
     INSERT INTO sales SELECT * FROM source WHERE date = :date AND shop = :s');
SELECT silent(
    'INSERT INTO sales REPLACE USING (date, shop)
     SELECT * FROM source WHERE date = :d AND shop = :s',
    'INSERT INTO keyed REPLACE USING (date, qty) SELECT * FROM source WHERE date = :d AND shop = :s',
    'INSERT INTO sales REPLACE WHERE date = :date AND shop = {{ var.s }}
     SELECT * FROM source WHERE date = :date AND shop = :s',
    'INSERT INTO sales REPLACE USING (date)
     SELECT date, shop, qty * :s, price FROM source WHERE date = :date',
    'INSERT INTO sales SELECT * FROM source WHERE date = :date AND shop = :s');

-- Cascades

CREATE TABLE orders (date date, id int, PRIMARY KEY (date, id)) PARTITION BY RANGE (date);
CREATE TABLE orders_all PARTITION OF orders DEFAULT;
CREATE TABLE lines (date date, id int, FOREIGN KEY (date, id) REFERENCES orders ON DELETE CASCADE);
CREATE TABLE notes (date date, qty int, FOREIGN KEY (date, qty) REFERENCES keyed);

SELECT warns('cascades to "lines"', 'INSERT INTO orders REPLACE USING (date) SELECT :date, 1',
             'INSERT INTO orders_all REPLACE WHERE date = :date SELECT :date, 1');
SELECT silent('INSERT INTO lines REPLACE USING (date) SELECT :date, 1',
    'INSERT INTO keyed REPLACE USING (date) SELECT * FROM source WHERE date = :date',
    'MERGE INTO orders t USING (SELECT :date AS date, 1 AS id) s ON t.id = s.id
     WHEN NOT MATCHED THEN INSERT *');

-- Reading all of a large table

CREATE TABLE "Big" WITH (autovacuum_enabled = off) AS
SELECT date '2024-01-01' + n / 600 AS date, timestamptz '2024-01-01' + n * interval '144 s' AS ts,
       n / 600 AS day, n AS id
FROM generate_series(0, 59999) AS n;
CREATE TABLE parted (LIKE "Big") PARTITION BY RANGE (date);
CREATE TABLE parted_first PARTITION OF parted FOR VALUES FROM ('2024-01-01') TO ('2024-01-02');
CREATE TABLE parted_rest PARTITION OF parted FOR VALUES FROM ('2024-01-02') TO (MAXVALUE);
INSERT INTO parted TABLE "Big";
ANALYZE "Big", parted;

\set merge_into_big 'MERGE INTO "Big" t USING (SELECT * FROM source WHERE date = :date) s'
\set merge_into_big :merge_into_big ' ON t.date = s.date WHEN MATCHED THEN DELETE'

SELECT warns('reads all of the large table "Big".*CREATE INDEX ON "Big" \(date\)',
    'SELECT count(*) FROM "Big" WHERE date = :date',
    'CREATE TEMP TABLE t AS SELECT * FROM "Big" WHERE date BETWEEN :start_date AND :end_date',
    'INSERT INTO sales REPLACE USING (date) SELECT date, 1, 1, 1 FROM "Big" WHERE date = :date',
    'INSERT INTO "Big" (date) REPLACE USING (date) SELECT date FROM source WHERE date = :date',
    'INSERT INTO "Big" (date) REPLACE WHERE date = :date SELECT :date', :'merge_into_big');
SELECT warns('CREATE INDEX ON "Big" \(day\)', 'DELETE FROM "Big" WHERE day = :day');
SELECT warns('CREATE INDEX ON "Big" \(date\)', 'SELECT FROM "Big" WHERE date IN (:date, :date - 1)',
             'SELECT FROM "Big" WHERE ts > ''2020-01-01'' AND date = :date');
SELECT warns('CREATE INDEX ON "Big" \(id\)',
             'SELECT day FROM "Big" JOIN source s ON id = qty WHERE s.date = :date');
SELECT warns('compare the bare column.*CREATE INDEX ON "Big" \(ts\)',
             'SELECT FROM "Big" WHERE ts::date = :date');
SELECT warns('no condition on a time', 'SELECT :date, sum(id) FROM "Big"');
SELECT warns('CREATE INDEX ON parted \(ts\)',
             'SELECT FROM parted WHERE ts >= :interval_start AND ts < :interval_end');
SELECT silent('SELECT FROM parted WHERE date = :date', 'SELECT :date FROM "Big" LIMIT 1',
              'SELECT FROM parted WHERE date >= :interval_start AND date < :interval_end');
SELECT is(warnings('SELECT FROM "Big" WHERE date = :date', end_at => '2024-01-01'), '',
          'a single run may read a table once');

CREATE INDEX ON "Big" (date);
CREATE INDEX ON "Big" (ts);
SELECT silent('SELECT count(*) FROM "Big" WHERE date = :date', :'merge_into_big',
    'INSERT INTO "Big" (date) REPLACE USING (date) SELECT date FROM source WHERE date = :date');
SELECT warns('ts < :interval_end$', 'SELECT id FROM "Big" WHERE ts::date = :date');

-- extract gives numeric, to which the key is then cast.
CREATE TABLE ticks WITH (autovacuum_enabled = off) AS
SELECT extract(epoch FROM ts)::bigint AS id FROM "Big";
ALTER TABLE ticks ADD PRIMARY KEY (id);
ANALYZE ticks;
SELECT warns('large table "ticks"; id is cast .* cast that to bigint instead',
    'DELETE FROM ticks WHERE id >= extract(epoch FROM :interval_start)
                         AND id < extract(epoch FROM :interval_end)',
    'SELECT FROM ticks WHERE id >= extract(epoch FROM :interval_start)',
    'SELECT FROM ticks WHERE date_part(''epoch'', :interval_start) = id');
SELECT silent('DELETE FROM ticks WHERE id >= extract(epoch FROM :interval_start)::bigint
                                   AND id < extract(epoch FROM :interval_end)::bigint');

SELECT * FROM finish();
