-- A shop's sales from 5 to 19 March 2025. "source" is right; "sales" has a faulty till's mistakes.
-- "orders" has a column that is yet to be filled.

CREATE TABLE source (
    date date,
    business_key bigint,
    till int NOT NULL,
    product text NOT NULL,
    amount numeric(8, 2) NOT NULL,
    PRIMARY KEY (date, business_key)
);
CREATE TABLE sales (LIKE source INCLUDING ALL);

DO $$ BEGIN PERFORM setseed(0.5); END $$;

INSERT INTO source
SELECT date, n, 1 + n % 4,
       (ARRAY['bread', 'cheese', 'coffee', 'fruit', 'milk', 'tea'])[1 + floor(random() * 6)],
       1 + random() * 19
FROM generate_series(0, 14) AS day,
     LATERAL (SELECT DATE '2025-03-05' + day) AS calendar(date),
     generate_series(1, 4000 + day * 373 % 500 + 1500 * (extract(isodow FROM date) > 5)::int) AS n;

INSERT INTO sales SELECT * FROM source;

-- Till 3 misplaced decimal points, lost some sales and rang up others twice.
CREATE TEMPORARY VIEW faulty AS
SELECT * FROM sales WHERE till = 3 AND date BETWEEN '2025-03-08' AND '2025-03-16';

UPDATE faulty SET amount = amount * 10 WHERE random() < 0.10;
DELETE FROM faulty WHERE random() < 0.03;
INSERT INTO sales
SELECT date, business_key + 100000, till, product, amount FROM faulty WHERE random() < 0.02;

CREATE TABLE orders AS SELECT id, round(1 + id % 1900 / 100.0, 2) AS amount FROM generate_series(1, 200000) AS id;
ALTER TABLE orders ADD PRIMARY KEY (id), ADD COLUMN cents bigint;

ANALYZE source, sales, orders;

CREATE VIEW days AS
SELECT date, count(t) AS sales, sum(t.amount) AS takings, sum(s.amount) AS should_be,
       count(*) FILTER (WHERE t IS DISTINCT FROM s) AS wrong_rows
FROM sales AS t FULL JOIN source AS s USING (date, business_key)
GROUP BY date
ORDER BY date;
