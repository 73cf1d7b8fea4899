-- The boundaries that backfill_intervals gives.
SELECT no_plan();
SET TimeZone = 'UTC';
SET client_min_messages = warning;

-- Every start and then the last end, in UTC, with 00:00 left out.
CREATE FUNCTION boundaries(start_at backfill_bound, end_at backfill_bound,
                           step interval DEFAULT NULL, schedule text DEFAULT NULL,
                           zone text DEFAULT 'UTC', align bool DEFAULT true)
RETURNS text LANGUAGE sql AS $$
    SELECT string_agg(replace(to_char(at AT TIME ZONE 'UTC', 'MM-DD HH24:MI'), ' 00:00', ''),
                      ', ' ORDER BY at)
    FROM (SELECT DISTINCT unnest(ARRAY[interval_start, interval_end])
          FROM backfill_intervals(start_at, end_at, step, schedule, zone, align)) AS all_of (at)
$$;

CREATE FUNCTION how_many(start_at backfill_bound, end_at backfill_bound,
                         step interval DEFAULT NULL, schedule text DEFAULT NULL,
                         zone text DEFAULT 'UTC')
RETURNS text LANGUAGE sql AS $$
    SELECT count(*) || to_char(min(interval_start) AT TIME ZONE 'UTC', '" from" MM-DD HH24:MI')
    FROM backfill_intervals(start_at, end_at, step, schedule, zone)
$$;

-- Ends of the range

SELECT results_eq($$SELECT n FROM backfill_intervals('2025-03-08', '2025-03-16')$$,
                  'SELECT generate_series(1::bigint, 9)', 'the 8th to the 16th is nine days');
SELECT is(how_many('2024-01-01', '2024-01-23', schedule => 'daily'), '23 from 01-01 00:00',
          'a date as the end is included');
SELECT is(how_many('2024-01-01', '2024-01-24 00:00', schedule => 'daily'), '23 from 01-01 00:00',
          'a time as the end is not');
SELECT is(boundaries('2024-01-01', '2024-01-01'), '01-01, 01-02', 'two equal dates are one day');
SELECT is(boundaries('2025-03-10 03:25:26', '2025-03-12', '1 day'), '03-10, 03-11, 03-12, 03-13',
          'a start within a day widens to midnight');
SELECT is(boundaries('2024-02-15', '2024-02-20', '1 month'), '02-01, 03-01',
          'a few days widen to their month');
SELECT is(boundaries('2024-02-15', '2024-02-20', '1 month', align => false), '02-15, 02-21',
          'without align the last step is cut');
SELECT is(boundaries('2024-02-15', '2024-03-20', schedule => 'monthly', align => false),
          '02-15, 03-01, 03-21', 'without align both edges of a schedule are cut');
SELECT is(boundaries('2024-02-15', '2024-02-20', '1 month', align => NULL), '02-01, 03-01',
          'a NULL align is true');

-- Steps

SELECT is(boundaries('2024-01-31', '2024-05-30', '1 month', align => false),
          '01-31, 02-29, 03-31, 04-30, 05-31', 'a short month does not shift those after it');
SELECT is(boundaries('2024-01-03', '2024-01-19', '7 days'), '01-03, 01-10, 01-17, 01-20',
          'a step off the grid counts from the start');
SELECT is(boundaries('2024-02-15', '2024-05-20', '3 months'), '01-01, 04-01, 07-01',
          'three months are quarters');
SELECT is(boundaries('2024-03-09', '2024-03-11', '24 hours', zone => 'America/New_York'),
          '03-09 05:00, 03-10 05:00, 03-11 05:00, 03-12 04:00', '24 hours are elapsed time');
SELECT is(boundaries('2022-09-11', '2022-09-14', '2 days', zone => 'America/Santiago'),
          '09-11 04:00, 09-13 03:00, 09-15 03:00', 'steps from a skipped midnight stay at midnight');
SELECT is(boundaries('2024-01-01', '2024-01-02', step), '01-01, 01-03',
          format('a step of %s is cut without overflow', step))
FROM unnest('{178000000 years, 2147483647 days, 2562047788 hours}'::interval[]) AS step;

-- Schedules

SELECT is(boundaries('2024-01-31', '2024-05-30', schedule => schedule),
          '01-31, 02-29, 03-31, 04-30, 05-31', schedule || ' is the last day of each month')
FROM unnest(ARRAY['0 0 $ * *', '0 0 L * *']) AS schedule;
SELECT results_eq(
    $$SELECT interval_start::date, interval_end::date
      FROM backfill_intervals('2016-02-29', '2024-02-28', schedule => '0 0 29 2 *')$$,
    $$VALUES (date '2016-02-29', date '2020-02-29'), ('2020-02-29', '2024-02-29')$$,
    'a schedule may fire only in leap years');
SELECT is(boundaries('2023-05-01', '2023-05-31', schedule => '0 0 1,15 * 5'),
          '05-01, 05-05, 05-12, 05-15, 05-19, 05-26, 06-01', 'either day field may match');
SELECT is(boundaries('2023-05-05', '2023-05-31', schedule => '0 0 */2 * 5'), '05-05, 05-19, 06-09',
          'both must match if one begins with a star');
SELECT is(boundaries('2024-01-07', '2024-01-13', schedule => schedule), '01-07, 01-14',
          format('%s is Sunday to Sunday', to_json(schedule)))
FROM unnest(ARRAY['weekly', '@WEEKLY', '0 0 * * 0', '0 0 * * 7', E' 0\t0 * jan-Dec Sunday\r\n'])
    AS schedule;
SELECT is(boundaries('2024-01-06', '2024-01-12', schedule => '0 0 * * sat-sun'),
          '01-06, 01-07, 01-13', 'a range of weekdays may end on Sunday');
SELECT is(boundaries('2024-01-01 00:05', '2024-01-01 01:00', schedule => '5/20 * * * *'),
          '01-01 00:05, 01-01 00:25, 01-01 00:45, 01-01 01:05',
          'a value with a stride runs to the end of its field');

-- Clock changes

SELECT is(boundaries('2024-03-09 02:00', '2024-03-12 02:00', NULL, '0 2 * * *', 'America/New_York'),
          '03-09 07:00, 03-10 07:00, 03-11 06:00, 03-12 06:00', 'a skipped 02:00 is the jump');
SELECT is(boundaries('2024-03-09 02:30', '2024-03-11 02:30', NULL, '30 2 * * *', 'America/New_York'),
          '03-09 07:30, 03-10 07:00, 03-11 06:30', 'so is a skipped 02:30');
SELECT is(boundaries('2024-11-02 01:00', '2024-11-05 01:00', NULL, '0 1 * * *', 'America/New_York'),
          '11-02 05:00, 11-03 05:00, 11-04 06:00, 11-05 06:00', 'a repeated 01:00 is the first');
SELECT is(how_many('2022-03-13', '2022-03-13', '1 hour', zone => 'America/New_York'),
          '23 from 03-13 05:00', 'a short day has 23 hours');
SELECT is(how_many('2023-11-05', '2023-11-05', '1 hour', zone => 'America/Los_Angeles'),
          '25 from 11-05 07:00', 'a long day has 25');
SELECT is(how_many('2023-11-05', '2023-11-05', NULL, '0 * * * *', 'America/Los_Angeles'),
          '25 from 11-05 07:00', 'by a cron line too');
SELECT is(boundaries('2022-09-10', '2022-09-12', '1 day', zone => 'America/Santiago'),
          '09-10 04:00, 09-11 04:00, 09-12 03:00, 09-13 03:00', 'a day may begin at 01:00');
SELECT results_eq(
    $$SELECT extract(day FROM interval_start AT TIME ZONE 'America/Santiago')::int
      FROM backfill_intervals('2022-09-10', '2022-09-12', timezone => 'America/Santiago')$$,
    ARRAY[10, 11, 12], 'and still starts on its own date');
SELECT is(boundaries('2024-11-02', '2024-11-04', '1 day', zone => 'America/Havana'),
          '11-02 04:00, 11-03 04:00, 11-04 05:00, 11-05 05:00', 'a repeated midnight begins one day');
SELECT is(boundaries('2011-12-29', '2011-12-31', zone => 'Pacific/Apia', align => align),
          '12-29 10:00, 12-30 10:00, 12-31 10:00', 'a skipped day has no interval; align ' || align)
FROM unnest(ARRAY[true, false]) AS align;
SELECT is(boundaries('2024-02-17 00:00', '2024-02-17 03:00', '1 hour', zone => 'Asia/Kolkata'),
          '02-16 18:30, 02-16 19:30, 02-16 20:30, 02-16 21:30', 'hours are those of the local clock');
SELECT is_empty(
    $$SELECT * FROM backfill_intervals('2000-01-01', '3300-12-31', '6 months',
                                       timezone => 'America/New_York')
      WHERE (interval_start AT TIME ZONE 'America/New_York')::time <> '00:00'$$,
    'clock changes go on beyond the end of the zone''s table');

-- Spellings of a bound

SELECT is(boundaries(day, day, zone => 'Asia/Tokyo'), '03-15 15:00, 03-16 15:00',
          format('%s is that whole day in the zone', to_json(day)))
FROM unnest(ARRAY['2025-03-16', '20250316', 'March 16, 2025', 'Sun 16 Mar 2025', 'mar-16-2025',
                  '16-Mar-2025', '3/16/2025', '2025.075', 'J2460751', E' 2025-03-16\n',
                  '2025-03-16 +01', '2025-03-16 -08:00', '2025-03-16 Europe/Paris']) AS day;
SELECT is(boundaries('2024-11-02', at, '1 year', zone => 'America/New_York', align => false),
          '11-02 04:00, ' || instant, format('%L is an instant', at))
FROM (VALUES ('2024-11-03 00:00', '11-03 04:00'), ('2024-11-03 allballs', '11-03'),
             ('20241103T000000', '11-03 04:00'), ('2024-11-02 24:00', '11-03 04:00'),
             ('2024-11-03 01:30', '11-03 05:30'), ('2024-11-03 01:30-05', '11-03 06:30'),
             ('2024-11-03 01:30 EST', '11-03 06:30'), ('2024-11-03T00:00:00Z', '11-03'),
             ('2024-11-03 01:30 America/Chicago', '11-03 06:30'),
             ('2024-11-03 00:30 Cuba', '11-03 04:30'),
             ('Nov 3 2024 1:30 PM', '11-03 18:30')) AS cases (at, instant);
SELECT results_eq(
    format($$SELECT (interval_start AT TIME ZONE %1$L)::date - (now() AT TIME ZONE %1$L)::date
             FROM backfill_intervals('yesterday', 'Tomorrow', timezone => %1$L)$$, zone),
    ARRAY[-1, 0, 1], 'yesterday and tomorrow are those of ' || zone)
FROM unnest(ARRAY['Pacific/Kiritimati', 'Pacific/Pago_Pago']) AS zone;
SELECT is((SELECT max(interval_end) FROM backfill_intervals('yesterday', 'now', align => false)),
          now(), 'now is an instant');

-- The caller's settings

SET TimeZone = 'Asia/Kathmandu';
SET DateStyle = 'SQL, DMY';
SELECT is(result, '02-01 06:00, 03-01 06:00, 04-01 05:00, 05-01 05:00',
          type || ' bounds ignore TimeZone and DateStyle')
FROM (VALUES
    ('literal', boundaries('2024-02-01', '2024-04-30', '1 month', NULL, 'America/Chicago')),
    ('varchar', boundaries(varchar '2024-02-01', text '2024-04-30', '1 month', NULL,
                           'America/Chicago')),
    ('date', boundaries(date '2024-02-01', date '2024-04-01', '1 month', NULL, 'America/Chicago')),
    ('timestamp', boundaries(timestamp '2024-02-01', timestamp '2024-05-01', '1 month', NULL,
                             'America/Chicago')),
    ('timestamptz', boundaries(timestamptz '2024-02-01 06:00Z', timestamptz '2024-05-01 05:00Z',
                               '1 month', NULL, 'America/Chicago'))) AS cases (type, result);
SELECT is(boundaries('01/02/2024', '01/02/2024', zone => NULL), '01-31 18:15, 02-01 18:15',
          'text is read by DateStyle, and the default zone is TimeZone');
SET TimeZone = 'UTC';
RESET DateStyle;
SELECT is(boundaries(date '0044-03-15 BC', timestamp '0044-03-16 BC'), '03-15, 03-16',
          'years before Christ survive the casts');

-- Several ranges

CREATE FUNCTION pieces(ranges tstzmultirange, step interval DEFAULT NULL)
RETURNS text LANGUAGE sql AS $$
    SELECT string_agg(n || to_char(interval_start, ': DD-') || to_char(interval_end, 'DD'), ', ')
    FROM backfill_intervals(ranges => ranges, step => step)
$$;

SELECT is(pieces('{[2024-01-01,2024-01-03), [2024-01-10,2024-01-11)}'),
          '1: 01-02, 2: 02-03, 3: 10-11', 'n runs on across ranges');
SELECT is(pieces('{[2024-01-01 01:00,2024-01-01 02:00), [2024-01-01 05:00,2024-01-02 01:00)}'),
          '1: 01-02, 2: 02-03', 'ranges that widen into one interval give it once');
SELECT is(pieces('{[2024-01-01,2024-01-04), [2024-01-10,2024-01-12)}', '2 days'),
          '1: 01-03, 2: 03-04, 3: 10-12', 'steps count from the start of each range');
SELECT is(pieces('{[2024-01-01,2024-01-02]}'), '1: 01-02, 2: 02-03',
          'an inclusive end brings in the interval that holds it');
SELECT is(pieces('{(2024-01-01 23:59:59.999999,2024-01-02 23:59:59.999999]}'), '1: 02-03',
          'bounds are exact to the microsecond');

-- Other people's queries

SELECT is_empty(
    $$SELECT * FROM pg_cast WHERE castsource = 'backfill_bound'::regtype AND castcontext = 'i'$$,
    'a bound never turns into another type unasked');
SELECT throws_ok($$SELECT date '2024-01-01' = text '2024-01-01'$$, '42883', NULL,
                 'the casts give dates and text no common type');

SELECT finish();
