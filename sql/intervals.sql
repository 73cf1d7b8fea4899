-- What backfill_intervals says: its notice, and a cause for every refusal.
SET TimeZone = 'UTC';
SET DateStyle = 'ISO, MDY';
\set SHOW_CONTEXT never

SELECT * FROM backfill_intervals('2025-03-08', '2025-03-10', timezone => 'America/New_York');

-- Widening is announced, in the zone's local time.
SELECT count(*) FROM backfill_intervals('2025-03-10 03:25:26', '2025-03-12');
SELECT count(*) FROM backfill_intervals('2024-11-03 00:10', '2024-11-03 01:10', '1 hour',
                                        timezone => 'america/new_york');
SELECT count(*) FROM backfill_intervals(ranges => (
    SELECT range_agg(tstzrange(day, day + '1 hour'))
    FROM generate_series(timestamptz '2025-01-01', '2025-01-20', '3 days') AS day));

-- Nothing is widened here, so nothing is said.
SELECT count(*) FROM backfill_intervals('2025-03-10 03:25:26', '2025-03-12', align => false);
SELECT count(*) FROM backfill_intervals('2025-03-10 03:25:26', '2025-03-12', '7 days');
SELECT count(*) FROM backfill_catalog.intervals('2025-03-10 03:25:26', '2025-03-12');

-- Ranges
SELECT backfill_intervals('2024-01-01 10:00', '2024-01-01 10:00');
SELECT backfill_intervals('2011-12-30', '2011-12-30', timezone => 'Pacific/Apia');
SELECT backfill_intervals('2024-01-02', '2024-01-01');
SELECT backfill_intervals('2024-01-01 11:00', '2024-01-01 10:00');
SELECT backfill_intervals(NULL, '2024-01-01');
SELECT backfill_intervals('2024-01-01');
SELECT backfill_intervals('2024-01-01', 'infinity');
SELECT backfill_intervals(date '-infinity', '2024-01-01');
SELECT backfill_intervals('2024-01-01', date '5000000-01-01');
SELECT backfill_intervals(ranges => '{}');
SELECT backfill_intervals(ranges => '{[2024-01-01,)}');
SELECT backfill_intervals(ranges => '{[2024-01-01,infinity)}');
SELECT backfill_intervals('2024-01-01', ranges => '{[2024-01-01,2024-01-02)}');

-- Bounds
SELECT backfill_intervals('last week', '2024-01-01');
SELECT backfill_intervals('', '2024-01-01');
SELECT backfill_intervals('10:00', '2024-01-01');
SELECT backfill_intervals('1000 yesterday', 'tomorrow');
SELECT backfill_intervals('2023-01-01 epoch', '2024-01-01');
SELECT backfill_intervals('2023-02-29', '2024-01-01');
SELECT backfill_intervals('16/03/2023', '2024-01-01');
SELECT backfill_intervals('2023-01-01 10:00 UTC+3', '2024-01-01');
SELECT backfill_intervals('2023-01-01 10:00+01 Europe/Paris', '2024-01-01');
SELECT backfill_intervals(repeat('1', 201), '2024-01-01');

-- Steps
SELECT backfill_intervals('2024-01-01', '2024-01-01', '1 month -29 days');
SELECT backfill_intervals('2024-01-01', '2024-01-01', '-1 hour');
SELECT backfill_intervals('2024-01-01', '2024-01-01', '0');
SELECT backfill_intervals('2024-01-01', '2024-01-01', '1 day', 'daily');

-- Schedules
PREPARE by_schedule AS SELECT backfill_intervals('2024-01-01', '2024-01-01', schedule => $1);
EXECUTE by_schedule('0 0 30 2 *');
EXECUTE by_schedule('0 0 0 * *');
EXECUTE by_schedule('*/0 * * * *');
EXECUTE by_schedule('0 0 2 * * ?');
EXECUTE by_schedule('0 2 * * ?');
EXECUTE by_schedule('*/90 * * * *');
EXECUTE by_schedule('0 22-2 * * *');
EXECUTE by_schedule('0 0 1, * *');
EXECUTE by_schedule('0 0 * smarch *');
EXECUTE by_schedule('@reboot');
EXECUTE by_schedule('1 day');
EXECUTE by_schedule(repeat('0,', 500) || '0 * * * *');

-- Zones
PREPARE in_zone AS SELECT backfill_intervals('2024-01-01', '2024-01-01', timezone => $1);
EXECUTE in_zone('Mars/Olympus');
EXECUTE in_zone('Europe/Paris1');
EXECUTE in_zone('');
EXECUTE in_zone('UTC+3');
EXECUTE in_zone('+03:00');
EXECUTE in_zone('AAA-30BBB,M3.5.0,M10.5.0');
EXECUTE in_zone(repeat('a', 256));

-- Too many runs
SELECT backfill_catalog.survey('2015-01-01', '2024-12-31', step => '1 microsecond',
                               max_runs => 1000000);
