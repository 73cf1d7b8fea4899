-- MERGE, in what the comparison with PostgreSQL 17 does not generate.
SELECT no_plan();
\ir attempt.psql

CREATE TABLE source (date date, price numeric, qty int, id int, extra text);
INSERT INTO source VALUES ('2025-03-08', 1.5, 10, 1), ('2025-03-08', 2.5, 20, 2),
                          ('2025-03-09', 3.5, 30, 3);
CREATE TABLE sales (id int, date date, qty int, price numeric);
INSERT INTO sales VALUES (1, '2025-03-08', 0, 0), (7, '2025-03-08', 0, 0), (8, '2025-03-07', 0, 0);

CREATE FUNCTION merge(target text DEFAULT 'sales',
                      source text DEFAULT '(SELECT * FROM source WHERE date = :date) AS s')
RETURNS text RETURN format(
    'MERGE INTO %s AS t USING %s ON t.id = s.id AND t.date = s.date
     WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *
     WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE', target, source);

-- Stars

SELECT is(rows_after(merge(), 'TABLE sales'),
          '(1,2025-03-08,10,1.5) (2,2025-03-08,20,2.5) (8,2025-03-07,0,0)',
          'stars go by name and ignore extra columns; other days are left alone');
SELECT is(counts(merge()), '+1 ~1 -1 =0', 'rows are counted by action');
SELECT is(counts(merge(source => '(SELECT * FROM source WHERE date = :date AND false) AS s')),
          '+0 ~0 -2 =0', 'an empty source deletes the day');
SELECT is(counts(merge(source => '(SELECT id, date, qty FROM source WHERE date = :date) s')),
          '42703', 'a column that the source lacks is an error');
SELECT is(counts(merge(source => '(SELECT *, 1 AS qty FROM source WHERE date = :date) s')),
          '42702', 'so is one that it has twice');
SELECT is(counts(replace(merge(), 'THEN DELETE', 'THEN UPDATE SET *')), '42601',
          'BY SOURCE has no row for a star');
SELECT is(counts(replace(merge(), 'SET *', 'SET *, qty = 1')), '42601', 'a star stands alone');
SELECT is(counts(replace(merge(), 'THEN DELETE', 'THEN INSERT *')), '42601',
          'BY SOURCE cannot insert');
SELECT is(counts(replace(merge(), 'THEN DELETE', 'AND s.qty > 0 THEN DELETE')), '42P01',
          'BY SOURCE cannot see the source');
SELECT is(counts(merge() || ' WHEN MATCHED THEN DELETE'), '42601',
          'an unreachable clause is refused');

CREATE TABLE odd (n int GENERATED ALWAYS AS IDENTITY (START 50), gone int, id int, date date,
                  total numeric GENERATED ALWAYS AS (qty * price) STORED, qty int, price numeric);
ALTER TABLE odd DROP gone;
INSERT INTO odd (id, date, qty, price) VALUES (1, '2025-03-08', 0, 0);
SELECT is(rows_after(merge('odd'), 'SELECT n, id, total FROM odd'), '(50,1,15.0) (51,2,50.0)',
          'generated, identity and dropped columns are left out');

-- Sources

SELECT is(counts(merge(source => 'source AS s')), '+2 ~1 -1 =0', 'a table');
SELECT is(counts(merge(source => 'source s JOIN (VALUES (1), (2)) AS only_ids (id) USING (id)')),
          '+1 ~1 -1 =0', 'a join with USING');
SELECT is(counts(merge(source => 'source s JOIN (SELECT random()) AS r ON true')), '0A000',
          'a join cannot be stored, so it must not be volatile');
CREATE FUNCTION day(date) RETURNS SETOF source LANGUAGE plpgsql
    AS 'BEGIN RETURN QUERY SELECT * FROM source WHERE date = $1; END';
SELECT is(counts(merge(source => 'day(:date) AS s')), '+1 ~1 -1 =0', 'a function');
SELECT is(rows_after($$
    MERGE INTO sales USING source ON sales.id = public.source.id AND source.date = :date
                                  AND source.ctid = '(0,1)'
    WHEN MATCHED THEN UPDATE SET *$$, 'SELECT qty FROM sales WHERE id = 1'),
    '(10)', 'a table by its full name and with its system columns');
SELECT is(rows_after(replace(merge(), 'UPDATE SET *', $$UPDATE SET qty = (to_jsonb(s) -> 'qty')::int$$),
                     'SELECT qty FROM sales WHERE id = 1'), '(10)', 'a whole row of the source');
SELECT is(counts('WITH spared AS (SELECT 7 AS id) ' ||
                 replace(merge(), 'THEN DELETE', 'AND t.id NOT IN (TABLE spared) THEN DELETE')),
          '+1 ~1 -0 =0', 'a WITH query in a condition');
CREATE TABLE backfill_source AS SELECT 7 AS id;
SELECT is(counts(replace(merge(), 'THEN DELETE',
                         'AND t.id NOT IN (SELECT id FROM backfill_source) THEN DELETE')),
          '+1 ~1 -0 =0', 'the stored rows hide no table');

CREATE SEQUENCE ids;
SELECT is(rows_after(merge(source => $$(SELECT nextval('ids')::int AS id, :date AS date, 5 AS qty,
                                               5 AS price) AS s$$),
                     $$SELECT id, qty, currval('ids') FROM sales WHERE date = '2025-03-08'$$),
          '(1,5,1)', 'a volatile source is read once');

-- One statement

CREATE TABLE tree (id int PRIMARY KEY, date date, parent int REFERENCES tree);
INSERT INTO tree VALUES (1, '2025-03-08', NULL), (2, '2025-03-08', 1);
SELECT is(rows_after(merge('tree', '(VALUES (2, :date, 3), (3, :date, NULL)) s (id, date, parent)'),
                     'SELECT id, parent FROM tree'), '(2,3) (3,)',
          'a foreign key is checked after all the actions');
SELECT is(counts(merge('tree', '(VALUES (2, :date, 1)) s (id, date, parent)')), '23503',
          'and it is checked');

CREATE TABLE slots (id int, date date, name text UNIQUE);
INSERT INTO slots VALUES (1, '2025-03-08', 'a');
SELECT is(counts(merge('slots', $$(VALUES (2, :date, 'a')) s (id, date, name)$$)), '+1 ~0 -1 =0',
          'a deleted row frees its unique value for an inserted one');

INSERT INTO source VALUES ('2025-03-08', 0, 0, 1);
SELECT is(counts(merge()), '21000', 'two source rows for one target row fail, though one equals it');
DELETE FROM source WHERE qty = 0;

CREATE TABLE parts (LIKE sales) PARTITION BY RANGE (date);
CREATE TABLE march PARTITION OF parts FOR VALUES FROM ('2025-03-01') TO ('2025-03-08');
SELECT is(counts(merge('parts')), '23514', 'a day without a partition fails');
SELECT is(counts(merge('parts', '(SELECT * FROM source WHERE date = :date AND false) AS s')),
          '+0 ~0 -0 =0', 'unless it is empty');

-- Privileges

CREATE TABLE counted AS TABLE sales;
CREATE TABLE seen (event text, has_row boolean);
CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO seen VALUES (TG_OP, EXISTS (SELECT FROM counted WHERE id = 7));
    RETURN NULL;
END $$;
CREATE TRIGGER look BEFORE INSERT OR UPDATE OR DELETE ON counted EXECUTE FUNCTION look();
SELECT is(rows_after(merge('counted'), 'TABLE seen'), '(DELETE,t) (INSERT,f) (UPDATE,f)',
          'BEFORE statement triggers of the other clauses fire after the BY SOURCE delete');

CREATE ROLE merger LOGIN;
GRANT USAGE ON SCHEMA backfill_catalog TO merger;
GRANT ALL ON sales TO merger;
GRANT SELECT (id, qty) ON source TO merger;
SET ROLE merger;
SELECT is(counts('MERGE INTO sales t USING source s ON t.id = s.id
                  WHEN MATCHED THEN UPDATE SET qty = s.qty WHEN NOT MATCHED THEN DO NOTHING
                  WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE'),
          '+0 ~1 -1 =0', 'privileges on the columns that are used are enough');
SELECT is(counts(merge()), '42501', 'and they are needed');
RESET ROLE;
GRANT SELECT ON source TO merger;
SET ROLE merger;
SELECT is(counts(merge() || ';' || merge()), '+1 ~1 -1 =2', 'an ordinary role skips rows too');
RESET ROLE;
ALTER TABLE sales ENABLE ROW LEVEL SECURITY;
CREATE POLICY anything ON sales USING (true);
CREATE POLICY keep ON sales AS RESTRICTIVE FOR DELETE USING (id <> 7);
SET ROLE merger;
SELECT is(counts(merge()), '42501', 'a delete that row security forbids is an error, as in MERGE');
RESET ROLE;
DROP OWNED BY merger;
DROP ROLE merger;

SELECT * FROM finish();
