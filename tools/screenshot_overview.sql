-- A shop's pipelines as they might stand on a bad morning, for the picture of the overview.
-- Each statement is sent by itself, and waited for: see screenshot.py.

CREATE TABLE till_log AS
SELECT n AS receipt, (ARRAY['Leeds', 'York', 'Hull'])[n % 3 + 1] AS shop,
       current_date - 500 + n * interval '3 hours' AS sold_at, 5 + n * 37 % 90 AS amount
FROM generate_series(0, 501 * 8) n;
CREATE INDEX ON till_log (sold_at);
CREATE TABLE receipts (date date, receipt int, shop text, amount numeric);
CREATE TABLE sales (LIKE receipts, CONSTRAINT amount_is_positive CHECK (amount > 0));
CREATE TABLE refunds (date date, amount numeric);
CREATE TABLE daily_totals (LIKE refunds);
CREATE TABLE shop_ranking (LIKE refunds);
CREATE TABLE margins (LIKE refunds);
CREATE TABLE weekly_report (week date, amount numeric);
CREATE TABLE stock (hour timestamptz, sold bigint);
CREATE TABLE ledger (month date, amount numeric);
CREATE TABLE customers AS SELECT id, 'Customer' || id || '@example.com' AS email FROM generate_series(1, 5000) id;
ALTER TABLE customers ADD PRIMARY KEY (id);

SELECT backfill_define_pipeline('daily_sales', timezone => 'Europe/London');
SELECT backfill_define_asset('daily_sales', 'receipts', $$
    INSERT INTO receipts REPLACE WHERE date = :date
    SELECT :date, receipt, shop, amount FROM till_log
    WHERE sold_at >= :interval_start AND sold_at < :interval_end $$);
SELECT backfill_define_asset('daily_sales', 'sales', $$
    INSERT INTO sales REPLACE WHERE date = :date SELECT * FROM receipts WHERE date = :date
$$, depends_on => '{receipts}');
SELECT backfill_define_asset('daily_sales', 'refunds', $$
    INSERT INTO refunds REPLACE WHERE date = :date
    SELECT :date, sum(amount) FROM receipts WHERE date = :date AND receipt % 20 = 0
$$, depends_on => '{receipts}', depends_on_uri => '{s3://bank/refunds}');
SELECT backfill_define_asset('daily_sales', 'daily_totals', $$
    INSERT INTO daily_totals REPLACE WHERE date = :date
    SELECT :date, sum(amount) - (SELECT coalesce(sum(amount), 0) FROM refunds WHERE date = :date)
    FROM sales WHERE date = :date
$$, depends_on => '{sales, refunds}', uri => 'shop://daily_totals');
SELECT backfill_define_asset('daily_sales', 'shop_ranking', $$
    INSERT INTO shop_ranking REPLACE WHERE date = :date
    SELECT :date, sum(amount) FROM sales WHERE date = :date GROUP BY shop
$$, depends_on => '{sales}');
SELECT backfill_watch('daily_sales', 'till_log', 'sold_at');
SELECT backfill_publish('s3://bank/refunds', current_date - 500, current_date, timezone => 'Europe/London');

SELECT backfill_define_pipeline('weekly_report', 'weekly', timezone => 'Europe/London');
SELECT backfill_define_asset('weekly_report', 'report', $$
    INSERT INTO weekly_report REPLACE WHERE week = :interval_start::date
    SELECT :interval_start::date, sum(amount) FROM daily_totals
    WHERE date >= :interval_start::date AND date < :interval_end::date
$$, depends_on_uri => '{shop://daily_totals}');

SELECT backfill_define_pipeline('stock_levels', 'hourly', timezone => 'UTC');
SELECT backfill_define_asset('stock_levels', 'stock', $$
    INSERT INTO stock REPLACE WHERE hour = :interval_start
    SELECT :interval_start, count(*) FROM till_log WHERE sold_at >= :interval_start AND sold_at < :interval_end $$);

SELECT backfill_define_pipeline('month_end', 'monthly', timezone => 'Europe/London');
SELECT backfill_define_asset('month_end', 'ledger', $$
    INSERT INTO ledger REPLACE WHERE month = :interval_start::date
    SELECT :interval_start::date, sum(amount) FROM till_log
    WHERE sold_at >= :interval_start AND sold_at < :interval_end $$);

-- The tills sent a negative amount on three days.
UPDATE till_log SET amount = -amount WHERE sold_at IN (current_date - 31, current_date - 4, current_date - 3);
SELECT backfill_create('daily_sales', current_date - 120, current_date - 1, name => 'Load the last 120 days');

-- An asset is added, whose history is only partly loaded.
SELECT backfill_define_asset('daily_sales', 'margins', $$
    INSERT INTO margins REPLACE WHERE date = :date SELECT date, amount * 0.3 FROM receipts WHERE date = :date
$$, depends_on => '{receipts}');
SELECT backfill_create('daily_sales', current_date - 120, current_date - 49, assets => '{margins}');
SELECT backfill_create('daily_sales', current_date - 40, current_date - 1, assets => '{margins}');

SELECT backfill_create('UPDATE customers SET email = lower(email)', over => 'customers', name => 'Lower-case emails');
SELECT backfill_schedule('daily_sales'), backfill_schedule('stock_levels', now() - interval '30 hours'),
       backfill_schedule('month_end', current_date - 450), backfill_schedule('weekly_report', current_date - 110);
SELECT backfill_tick();

-- Receipts come late.
INSERT INTO till_log SELECT -ago, 'York', current_date - ago + time '12:00', 40 FROM unnest('{12, 13, 14, 22}'::int[]) ago;
