-- The calendar functions that the rest of the extension builds on.
SELECT no_plan();
SET TimeZone = 'UTC';
SET search_path = backfill_catalog, public;

-- survey

SET DateStyle = 'German';
SELECT results_eq(
    $$SELECT * FROM survey('2025-03-08', '2025-03-16', timezone => 'europe/paris')$$,
    $$VALUES ('Europe/Paris', 9::bigint, 0::bigint,
              tstzmultirange '{[2025-03-07 23:00Z,2025-03-16 23:00Z)}',
              tstzrange '[2025-03-07 23:00Z,2025-03-08 23:00Z)',
              false, '1 day', '2025-03-08 to 2025-03-16', true)$$,
    'a survey describes nine days');
RESET DateStyle;

SELECT results_eq(
    $$SELECT runs, left_out, upper(ranges)::date
      FROM survey((current_date - 2)::text, (current_date + 3)::text, horizon => now())$$,
    'VALUES (3::bigint, 3::bigint, current_date + 1)',
    'the day in progress counts, and those that have not begun are left out');
SELECT is((survey('2025-03-08', '2025-03-16', horizon => '2025-03-09')).runs, 2::bigint,
          'an interval that starts at the horizon counts');
SELECT results_eq(
    $$SELECT runs, left_out, num_nulls(ranges, longest, range)
      FROM survey('2025-03-08', '2025-03-16', horizon => '2025-01-01')$$,
    'VALUES (0::bigint, 9::bigint, 3)', 'no runs at all is an answer, not an error');
SELECT is((survey('2025-03-08', '2025-03-16', max_runs => 9)).runs, 9::bigint,
          'max_runs runs are allowed');
SELECT throws_ok($$SELECT survey('2025-03-08', '2025-03-16', max_runs => 8)$$, '54000', NULL,
                 'one more is not');
SELECT is((survey('2015-01-01', '2024-12-31', step => '1 microsecond', horizon => '2015-01-01',
                  max_runs => 10)).left_out, 11::bigint, 'counting what is left out stops too');
SELECT is((survey('2025-03-08', '2025-03-10 12:00', horizon => horizon)).widened, widened,
          'a widened end matters only if it is counted: ' || widened)
FROM (VALUES (timestamptz '2025-03-09', false), ('2025-03-10', true)) AS cases (horizon, widened);

SELECT is((survey('2025-03-08', '2025-03-08 00:00:01', step => step::interval)).split, step,
          'a step is put in words: ' || step)
FROM unnest(ARRAY['1 hour', '7 days', '24 hours', '1 year 2 months', '1 day 1 minute 30 seconds',
                  '250 milliseconds']) AS step;
SELECT is((survey(ranges => ranges, step => '1 hour', timezone => 'Asia/Tokyo')).range, words,
          'ranges are put in local words: ' || words)
FROM (VALUES (tstzmultirange '{[2025-03-08 00:00Z,2025-03-08 02:00Z)}',
              '2025-03-08 09:00:00 to 2025-03-08 11:00:00'),
             ('{[2025-03-08 15:00Z,2025-03-09 15:00Z), [2025-03-11 15:00Z,2025-03-14 15:00Z)}',
              '2025-03-09, 2025-03-12 to 2025-03-14')) AS cases (ranges, words);

SELECT is((survey(start_at, end_at, NULL, step::interval, schedule, zone)).whole_days, whole,
          format('%s from %s in %s is whole days: %s', coalesce(step, schedule), start_at, zone, whole))
FROM (VALUES
    ('UTC', '6 hours', NULL, '2024-01-01', '2024-01-02', false),
    ('UTC', NULL, '30 2 * * *', '2024-01-05', '2024-01-09', false),
    ('UTC', '7 days', NULL, '2024-01-03', '2024-02-19', true),
    ('UTC', '1 month', NULL, '2024-11-01', '2025-02-28', true),
    ('America/New_York', '24 hours', NULL, '2024-03-09', '2024-03-12', false),
    ('America/Santiago', '1 day', NULL, '2022-09-10', '2022-09-12', true),
    ('America/Havana', '1 day', NULL, '2024-11-02', '2024-11-04', true),
    ('America/St_Johns', '1 day', NULL, '2006-10-28', '2006-10-30', true),
    ('America/Asuncion', '1 month', NULL, '2023-09-01', '2023-11-30', true))
    AS cases (zone, step, schedule, start_at, end_at, whole);

SELECT is((survey('2024-01-01', '2024-12-31', schedule => schedule)).longest,
          (SELECT tstzrange(interval_start, interval_end)
           FROM intervals('2024-01-01', '2024-12-31', schedule => schedule)
           ORDER BY interval_end - interval_start DESC, n LIMIT 1),
          'the longest interval of ' || schedule)
FROM unnest(ARRAY['daily', '0 * * * mon-fri', '0 0 1,15 * *', '0 0 * 1-7,9-12 *']) AS schedule;

-- span and instant

SELECT is(span('2025-03-08 03:00', '2025-03-09', 'Asia/Tokyo'),
          '[2025-03-07 18:00Z,2025-03-09 15:00Z)', 'a span is not widened');
SELECT throws_ok($$SELECT span('2025-03-09', '2025-03-08')$$, '22023', 'the range is reversed');
SELECT throws_ok($$SELECT span('2025-03-09')$$, '22004', 'the range has no end');
SELECT is(instant('2025-03-08', 'Asia/Tokyo'), '2025-03-07 15:00Z', 'a date starts with its day');
SELECT is(instant('10:00 today'), current_date + timetz '10:00Z', 'today may follow a time');
SELECT is(instant(NULL), NULL, 'no bound gives no instant');

-- interval_at

SELECT is(interval_at('2024-03-10 07:00Z', '30 2 * * *', 'America/New_York', shift), expected,
          format('the interval %s from the one that starts at a jump', shift))
FROM (VALUES (0, tstzrange '[2024-03-10 07:00Z,2024-03-11 06:30Z)'),
             (-1, '[2024-03-09 07:30Z,2024-03-10 07:00Z)'),
             (2, '[2024-03-12 06:30Z,2024-03-13 06:30Z)')) AS cases (shift, expected);
SELECT is(interval_at('2100-06-01', '0 0 29 2 */7'), '[2088-02-29,2128-02-29)',
          'ticks may be forty years apart');
SELECT throws_ok($$SELECT interval_at(NULL, '0 0 30 2 *')$$, '22023', NULL,
                 'a schedule is checked even without an instant');
SELECT throws_ok($$SELECT interval_at('infinity', 'daily')$$, '22008');
SELECT throws_ok($$SELECT interval_at(now(), 'yearly', 'UTC', -2147483648)$$, '22008');

-- zone

SELECT is(zone(name), name, name || ' is accepted')
FROM unnest(ARRAY['UTC', 'Etc/GMT-3', 'Etc/GMT+12', 'EST5EDT', '<+05:30>-05:30']) AS name;
SELECT is_empty($$SELECT name FROM pg_timezone_names
                  WHERE name NOT LIKE 'posix/%' AND zone(name) <> name$$,
                'so is every zone that the server lists');
SELECT throws_ok(format('SELECT zone(%L)', name), '22023', NULL, name || ' is refused')
FROM unnest(ARRAY['3', '-8', 'GMT+1', 'Etc/GMT+13', '<+03>+03', 'CET-1CEST', 'PDT', '../UTC',
                  ':UTC', 'Europe']) AS name;

CREATE FUNCTION public.survives_storage(setting text) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
    stored text;
    summer timestamptz;
BEGIN
    PERFORM set_config('TimeZone', setting, true);
    stored := zone(NULL);
    summer := '2024-07-01'::text;
    PERFORM set_config('TimeZone', 'UTC', true);
    IF instant('2024-07-01', stored) <> summer THEN
        RETURN false;
    END IF;
    PERFORM set_config('TimeZone', stored, true);
    RETURN '2024-07-01'::text::timestamptz = summer;
END
$$;
SELECT ok(survives_storage(setting), format('a TimeZone of %s keeps its meaning', setting))
FROM unnest(ARRAY['3', '-9.5', 'UTC+3', '+03:00', 'GMT-05:45', 'UTC0', 'CET-1CEST',
                  'CET-1CEST,M3.5.0,M10.5.0/3', 'Asia/Tokyo']) AS setting;

SELECT finish();
