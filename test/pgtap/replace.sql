-- REPLACE, in what the comparison with a model does not generate.
SELECT no_plan();
\ir attempt.psql

CREATE TABLE source (date date, shop int, qty int);
INSERT INTO source VALUES ('2025-03-08', 1, 10), ('2025-03-08', NULL, 5), ('2025-03-09', 1, 30);
CREATE TABLE sales (LIKE source);
INSERT INTO sales VALUES ('2025-03-08', 1, 0), ('2025-03-08', 2, 0), ('2025-03-08', 3, 0),
                         ('2025-03-07', 1, 0);
\set day ' SELECT * FROM source WHERE date = :date'
\set mended '(2025-03-07,1,0) (2025-03-08,,5) (2025-03-08,1,10)'

SELECT is(rows_after('INSERT INTO TABLE sales REPLACE USING (date)' || :'day', 'TABLE sales'),
          :'mended', 'USING replaces the day');
SELECT is(rows_after('INSERT INTO public.sales AS t REPLACE WHERE t.date = :date' || :'day',
                     'TABLE sales'), :'mended', 'and so does WHERE');
SELECT is(counts('INSERT INTO sales REPLACE USING (date)' || :'day' || ' AND false'),
          '+0 ~0 -0 =0', 'with an empty source USING deletes nothing');
SELECT is(counts('INSERT INTO sales REPLACE WHERE date = :date' || :'day' || ' AND false'),
          '+0 ~0 -3 =0', 'and WHERE empties the day');
SELECT is(rows_after(repeat('INSERT INTO sales REPLACE USING (date, shop)' || :'day' || ';', 2),
                     'SELECT * FROM sales WHERE shop IS NULL'),
          '(2025-03-08,,5)', 'a rerun does not repeat a row with a NULL key');

-- Where the predicate ends

SELECT is(rows_after('INSERT INTO sales REPLACE WHERE ' || tail, 'TABLE sales'), :'mended', tail)
FROM unnest(ARRAY[
    'date IN (SELECT :date) (SELECT * FROM source WHERE date = :date)',
    'date = (SELECT :date) ((SELECT * FROM source WHERE date = :date)) UNION (TABLE sales LIMIT 0)',
    'date = :interval_start::timestamp with time zone WITH q AS (' || :'day' || ') TABLE q',
    'public.sales.date = :date VALUES (:date, 1, 10), (:date, NULL, 5)']) AS tail;
SELECT is(rows_after('WITH days AS (SELECT :date AS d)
                      INSERT INTO sales REPLACE WHERE date = :date AND date IN (TABLE days)
                      WITH q AS (TABLE source) SELECT q.* FROM q JOIN days ON date = d',
                     'TABLE sales'), :'mended', 'both the statement and its query may have WITH');

SELECT is(counts('INSERT INTO sales ' || tail), code, tail) FROM (VALUES
    ('REPLACE', '42601'),
    ('REPLACE USING date TABLE source', '42601'),
    ('REPLACE USING () TABLE source', '42601'),
    ('REPLACE USING (date)', '42601'),
    ('REPLACE USING (date) DELETE FROM source RETURNING *', '42601'),
    ('REPLACE USING (date) TABLE source ON CONFLICT DO NOTHING', '42601'),
    ('REPLACE WHERE TABLE source', '42601'),
    ('REPLACE WHERE true ORDER BY 1 TABLE source', '42601'),
    ('(date) BY NAME REPLACE USING (date) TABLE source', '42601'),
    ('REPLACE USING (date) SELECT *, 1 FROM source', '42601'),
    ('(date, shop) REPLACE USING (date) SELECT :date', '42601'),
    ('REPLACE USING (date, date) TABLE source', '42701'),
    ('REPLACE USING (dtae) TABLE source', '42703'),
    ('BY NAME REPLACE USING (date) SELECT :date AS date, 1 AS shpo', '42703'),
    ('REPLACE USING (date) SELECT 1', '42804'),
    ('REPLACE USING (shop) SELECT :date', '42P10'),
    ('REPLACE WHERE date = :date TABLE source', '23514'),
    ('REPLACE WHERE date = :date SELECT NULL', '23514')) AS mistakes (tail, code);

-- Columns and casts

CREATE TABLE typed (date date, code varchar(2), price numeric(4, 1), note text DEFAULT 'none');
INSERT INTO typed VALUES ('2025-03-08', 'x', 0);
SELECT is(rows_after($$INSERT INTO typed REPLACE USING (date)
                       VALUES (:iso_date, 'a', '1.25'), ('2025-03-08', NULL, NULL)$$, 'TABLE typed'),
          '(2025-03-08,,,none) (2025-03-08,a,1.3,none)', 'literals take the types of their columns');
SELECT is(counts($$INSERT INTO typed REPLACE USING (date) SELECT :interval_start + '9 hours'$$),
          '+1 ~0 -1 =0', 'keys are compared after their casts');
SELECT is(counts($$INSERT INTO typed REPLACE USING (date) SELECT :date, 'abc'::text$$), '22001',
          'a long value is not cut short');
SELECT is(rows_after('INSERT INTO typed BY NAME REPLACE USING (date) SELECT 2 price, :date date',
                     'TABLE typed'), '(2025-03-08,,2.0,none)', 'BY NAME leaves the rest to defaults');

CREATE TABLE events (n int GENERATED ALWAYS AS IDENTITY (START 50), gone int, at timestamp,
                     date date GENERATED ALWAYS AS (at::date) STORED, body json);
ALTER TABLE events DROP gone;
INSERT INTO events (at) VALUES ('2025-03-08 01:00');
SELECT is(rows_after($$INSERT INTO events REPLACE WHERE date = :date SELECT :date, '{}'$$,
                     'SELECT n, date, body FROM events'), '(51,2025-03-08,{})',
          'by position, the writable columns are filled');
SELECT is(rows_after($$INSERT INTO events REPLACE WHERE date = :date
                       SELECT * FROM events WHERE date = :date$$, 'SELECT n, date FROM events'),
          '(52,2025-03-08)', 'given every column, values for the others are ignored');
SELECT is(counts('INSERT INTO events (at) REPLACE WHERE date = :date SELECT :date + 1'), '23514',
          'a predicate on a generated column is checked too');
SELECT is(counts('INSERT INTO events (n, at) REPLACE USING (at) SELECT 1, :date'), '428C9',
          'listing an identity column is an error');
SELECT is(counts($$INSERT INTO events REPLACE USING (body) SELECT :date, '{}'$$), '42883',
          'a key needs an equality operator');

CREATE TYPE pair AS (a int, b int);
CREATE TABLE pairs AS VALUES (ROW(NULL, NULL)::pair, 1), (NULL, 2);
SELECT is(rows_after('INSERT INTO pairs REPLACE USING (column1) SELECT NULL, :day',
                     'SELECT column2 FROM pairs'), '(1) (8)', 'a NULL key is not a row of NULLs');

-- Foreign keys

CREATE TABLE orders (id int PRIMARY KEY, date date, qty int);
INSERT INTO orders VALUES (1, '2025-03-08', 0);
CREATE TABLE lines (id int REFERENCES orders);
INSERT INTO lines VALUES (1);
SELECT is(counts('INSERT INTO orders REPLACE USING (date) VALUES (1, :date, 5)'), '+1 ~0 -1 =0',
          'a row that is referred to can be replaced');
SELECT is(counts('INSERT INTO orders REPLACE USING (date) VALUES (2, :date, 5)'), '23503',
          'but not removed');
CREATE TABLE invoices (id int REFERENCES orders ON DELETE RESTRICT);
INSERT INTO invoices VALUES (1);
SELECT matches(counts('INSERT INTO orders REPLACE USING (date) VALUES (1, :date, 0)'), '^(23503|23001)$',
               'RESTRICT refuses even a row that comes back the same');

CREATE TABLE tree (id int PRIMARY KEY, date date, parent int REFERENCES tree ON DELETE CASCADE);
INSERT INTO tree VALUES (1, '2025-03-08', NULL), (2, '2025-03-08', 1);
SELECT is(rows_after('INSERT INTO tree REPLACE USING (date) SELECT * FROM tree WHERE date = :date',
                     'SELECT id FROM tree'), '(1) (2)', 'a cascade takes no new row with it');

CREATE DOMAIN hours AS interval hour;
CREATE TABLE spans (date date, i interval day, j hours, k interval);
SELECT is(rows_after($$INSERT INTO spans REPLACE USING (date) SELECT :date, '1', '2', '3'$$,
                     'SELECT i, j, k FROM spans'),
          '("1 day",02:00:00,00:00:03)', 'an interval literal is read in the column''s unit');

CREATE TABLE moved (LIKE source) PARTITION BY RANGE (date);
CREATE TABLE moved_all PARTITION OF moved DEFAULT;
CREATE FUNCTION move_row() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN NEW.date := NEW.date + NEW.qty; RETURN NEW; END';
CREATE TRIGGER move_row BEFORE INSERT ON moved_all FOR EACH ROW EXECUTE FUNCTION move_row();
SELECT is(counts('INSERT INTO moved REPLACE WHERE date = :date SELECT :date, 1, 1'), '23514',
          'a trigger must not move a row outside the condition');
SELECT is(counts('INSERT INTO moved REPLACE WHERE date = :date SELECT :date, 1, 0'), '+1 ~0 -0 =0',
          'but may leave it inside');

-- Views and rules

CREATE VIEW shown AS SELECT * FROM sales;
SELECT is(rows_after('INSERT INTO shown REPLACE USING (date)' || :'day', 'TABLE sales'), :'mended',
          'a view');
CREATE TABLE history (LIKE sales);
CREATE RULE keep AS ON DELETE TO sales DO ALSO INSERT INTO history VALUES (OLD.*);
SELECT is(rows_after('INSERT INTO sales REPLACE USING (date, shop)' || :'day' ||
                     ' UNION SELECT :date, 2, 1', 'TABLE history'),
          '(2025-03-08,1,0) (2025-03-08,2,0)', 'a rule sees each deleted row once');
SELECT is(counts('INSERT INTO sales REPLACE USING (date)' || :'day'), '+2 ~0 -3 =0',
          'and what it writes is not counted');
CREATE VIEW routed AS SELECT DISTINCT * FROM history;
CREATE RULE put AS ON INSERT TO routed DO INSTEAD INSERT INTO history VALUES (NEW.*);
CREATE RULE take AS ON DELETE TO routed DO INSTEAD DELETE FROM history WHERE date = OLD.date;
INSERT INTO history TABLE sales;
SELECT is(rows_after('INSERT INTO routed REPLACE USING (date)' || :'day', 'TABLE history'),
          :'mended', 'a view with INSTEAD rules');

SELECT * FROM finish();
