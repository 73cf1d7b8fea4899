-- The demo, as a psql script. The variables "page" and "overview" say where to save the two pages.

\pset pager off
\pset footer off

CREATE EXTENSION backfill;
\ir shop.sql

\echo
\echo '== 1. A till was faulty, so sales is wrong from the 8th to the 16th'
\echo
TABLE days;

\echo '== 2. Which rows would this statement change? Nothing is kept yet'
\echo
SELECT $$
    MERGE INTO sales AS t
    USING (SELECT * FROM source WHERE date = :date) AS s
    ON t.business_key = s.business_key AND t.date = s.date
    WHEN MATCHED THEN UPDATE SET *
    WHEN NOT MATCHED THEN INSERT *
    WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE
$$ AS mend \gset
\set ECHO queries
CREATE TEMPORARY TABLE diff AS
SELECT * FROM backfill_diff(:'mend', '2025-03-08', '2025-03-16', max_rows => 10000);
\set ECHO none
\echo
\echo 'How many there are of each kind, and the first:'
SELECT DISTINCT ON (change) change, count(*) OVER (PARTITION BY change) AS rows, label,
       coalesce(old, new)->'business_key' AS business_key, changed,
       old->'amount' AS old_amount, new->'amount' AS new_amount
FROM diff ORDER BY change, run_id, business_key;

\echo '== 3. It mends those nine days, four at a time, and can be undone for a week'
\echo
\set ECHO queries
SELECT backfill_create(:'mend', '2025-03-08', '2025-03-16', name => 'faulty till', keep_undo => '7 days') AS id \gset
CALL backfill_wait(:id);
\set ECHO none

\echo
\echo '== 4. Each day was a run, in a transaction of its own'
\echo
SELECT run_id, interval_start::date AS date, status, rows_inserted AS inserted,
       rows_updated AS updated, rows_deleted AS deleted, rows_unchanged AS unchanged,
       round(extract(epoch FROM duration) * 1000) AS ms
FROM backfill_runs WHERE backfill_id = :id ORDER BY interval_start;

\echo '== 5. Those days are right now, and no other was touched'
\echo
TABLE days;

\echo '== 6. One line fills a new column of 200,000 orders by key, in batches that size themselves'
\echo
\set ECHO queries
SELECT backfill_create('UPDATE orders SET cents = amount * 100 WHERE cents IS NULL', over => 'orders') AS by_key \gset
CALL backfill_wait(:by_key);
\set ECHO none
\echo
\echo 'The first batches, and then all of them:'
SELECT label, status, rows_updated AS updated, round(extract(epoch FROM duration) * 1000) AS ms
FROM backfill_runs WHERE backfill_id = :by_key ORDER BY run_id LIMIT 6;
SELECT total_runs AS batches, rows_updated AS updated,
       (SELECT count(*) FROM orders WHERE cents IS DISTINCT FROM amount * 100) AS unfilled
FROM backfill_status WHERE backfill_id = :by_key;

\echo '== 7. Saved pipelines backfill too: examples/shop_pipeline.sql'
\echo '      Each day is staged, merged and rolled up, and a weekly report waits for its days.'
\echo
\ir ../examples/shop_pipeline.sql

\echo '== 8. The report of the first backfill'
\echo
\pset format unaligned
\pset tuples_only on
SELECT backfill_report(:id);
SELECT backfill_report_html(:id) \g :page
\echo
\echo 'Saved the same report as a page, to open in a browser:' :page

\pset format aligned
\pset tuples_only off
\echo
\echo '== 9. Three receipts come late, and their days and their week mend themselves'
\echo
-- This server has no pg_cron, which backfill_schedule would warn of.
SET client_min_messages = error;
SELECT backfill_schedule('daily_sales') AS days, backfill_schedule('weekly_report') AS weeks \gset
CREATE TEMPORARY TABLE before AS TABLE shop.weekly_report;
\set ECHO queries
INSERT INTO shop.till_log VALUES (9001, 1, 'York', '2025-03-11 10:15Z', 100),
                                 (9002, 1, 'York', '2025-03-11 16:40Z', 200),
                                 (9003, 1, 'Hull', '2025-03-13 09:05Z', 400);
SELECT pipeline, asset, interval_start::date AS date, cause FROM backfill_stale ORDER BY date;
\set ECHO none
\echo 'Nobody has to ask. pg_cron would call backfill_tick() every minute, and here are two of those calls:'
\echo
SELECT backfill_tick() \gset
SELECT max(backfill_id) AS days FROM backfill_status \gset
CALL backfill_wait(:days);
SELECT backfill_tick() \gset
SELECT max(backfill_id) AS weeks FROM backfill_status \gset
CALL backfill_wait(:weeks);
SELECT kind, pipeline, interval_start::date AS date, string_agg(asset, ', ' ORDER BY r.started_at) AS redone
FROM backfill_asset_runs r JOIN backfill_status USING (backfill_id)
WHERE backfill_id IN (:days, :weeks) AND r.status = 'success'
GROUP BY 1, 2, 3 ORDER BY 2, 3;
SELECT week, shop, before.revenue AS before, after.revenue AS after,
       nullif(after.revenue - before.revenue, 0) AS late
FROM before JOIN shop.weekly_report after USING (week, shop) ORDER BY week, shop;

\pset format unaligned
\pset tuples_only on
SELECT backfill_overview_html() \g :overview
\echo 'Saved a page of all these pipelines and backfills:' :overview
