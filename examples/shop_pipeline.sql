-- A shop's nightly pipeline (stage, merge, roll up), and a weekly report that waits for it.
--
--     psql -f examples/shop_pipeline.sql
--
-- It can be run again. The last lines say how to schedule it and how to remove it.
\set ON_ERROR_STOP on

CREATE EXTENSION IF NOT EXISTS backfill;
CREATE SCHEMA IF NOT EXISTS shop;

-- What the tills send. A receipt may be sent twice; the later copy is the right one.
CREATE TABLE IF NOT EXISTS shop.till_log (
    receipt bigint, copy int, shop text, sold_at timestamptz, amount numeric(10, 2),
    PRIMARY KEY (sold_at, receipt, copy));
CREATE TABLE IF NOT EXISTS shop.staged_sales (
    date date, receipt bigint, shop text, amount numeric(10, 2), PRIMARY KEY (date, receipt));
CREATE TABLE IF NOT EXISTS shop.sales (
    date date, receipt bigint, shop text, amount numeric(10, 2), PRIMARY KEY (date, receipt));
CREATE TABLE IF NOT EXISTS shop.daily_totals (
    date date, shop text, receipts bigint, revenue numeric, PRIMARY KEY (date, shop));
CREATE TABLE IF NOT EXISTS shop.weekly_report (
    week date, shop text, receipts numeric, revenue numeric, PRIMARY KEY (week, shop));

-- Two weeks of sales, one every ten minutes. Every 50th is corrected by a second copy.
INSERT INTO shop.till_log
SELECT n, copy, (ARRAY['Leeds', 'York', 'Hull'])[n % 3 + 1],
       timestamptz '2025-03-02 00:00 Europe/London' + n * interval '10 minutes',
       5 + n * 37 % 9000 / 100.0 - copy
FROM generate_series(0, 14 * 144 - 1) n,
     generate_series(1, CASE WHEN n % 50 = 0 THEN 2 ELSE 1 END) copy
ON CONFLICT DO NOTHING;

-- The nightly pipeline. Each asset commits on its own, after those it depends on.
SELECT backfill_define_pipeline('daily_sales', schedule => 'daily', timezone => 'Europe/London',
                                start_delay => '30 minutes', retries => 2, heal => '100 years') \gset

SELECT backfill_define_asset('daily_sales', 'stage', $$
    INSERT INTO shop.staged_sales REPLACE WHERE date = :date
    SELECT DISTINCT ON (receipt) :date AS date, receipt, shop, amount
    FROM shop.till_log
    WHERE sold_at >= :interval_start AND sold_at < :interval_end
    ORDER BY receipt, copy DESC
$$, checks => ARRAY['SELECT EXISTS (SELECT FROM shop.staged_sales WHERE date = :date)']) \gset

SELECT backfill_define_asset('daily_sales', 'merge', $$
    MERGE INTO shop.sales AS t
    USING (SELECT * FROM shop.staged_sales WHERE date = :date) AS s
    ON t.date = s.date AND t.receipt = s.receipt
    WHEN MATCHED THEN UPDATE SET *
    WHEN NOT MATCHED THEN INSERT *
    WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE
$$, depends_on => '{stage}') \gset

SELECT backfill_define_asset('daily_sales', 'rollup', $$
    INSERT INTO shop.daily_totals REPLACE WHERE date = :date
    SELECT date, shop, count(*), sum(amount) FROM shop.sales WHERE date = :date GROUP BY date, shop
$$, depends_on => '{merge}', uri => 'shop://daily_totals') \gset

-- A receipt that comes late or is corrected makes its day stale. Ticks redo stale intervals, as far
-- back as "heal" says.
SELECT backfill_watch('daily_sales', 'shop.till_log', 'sold_at') \gset

-- The report has a schedule of its own. A week starts once the rollup covers all its seven days.
SELECT backfill_define_pipeline('weekly_report', schedule => 'weekly',
                                timezone => 'Europe/London', heal => '100 years') \gset

SELECT backfill_define_asset('weekly_report', 'report', $$
    INSERT INTO shop.weekly_report REPLACE WHERE week = :interval_start::date
    SELECT :interval_start::date AS week, shop, sum(receipts), sum(revenue)
    FROM shop.daily_totals
    WHERE date >= :interval_start::date AND date < :interval_end::date
    GROUP BY shop
$$, depends_on_uri => '{shop://daily_totals}') \gset

-- Backfill both with the SQL that is saved. The report's runs wait, and hold no worker meanwhile.
SELECT backfill_create('daily_sales', '2025-03-02', '2025-03-15') AS days \gset
SELECT backfill_create('weekly_report', '2025-03-02', '2025-03-15') AS weeks \gset
CALL backfill_wait(:days);
CALL backfill_wait(:weeks);

SELECT pipeline, asset, r.status, count(*) AS runs, sum(r.rows_inserted) AS rows_inserted
FROM backfill_asset_runs r
JOIN backfill_status USING (backfill_id) JOIN backfill_statements USING (backfill_id, asset)
WHERE backfill_id IN (:days, :weeks)
GROUP BY pipeline, position, asset, r.status ORDER BY pipeline, position;

SELECT * FROM shop.weekly_report ORDER BY week, shop;

-- To run them from now on:
--     SELECT backfill_schedule('daily_sales'), backfill_schedule('weekly_report');
-- To remove them:
--     SELECT backfill_drop_pipeline('weekly_report'), backfill_drop_pipeline('daily_sales');
--     DROP SCHEMA shop CASCADE;
