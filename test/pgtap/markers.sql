-- Every marker and spelling, as a run sees them.
SELECT no_plan();
SET TimeZone = 'UTC';
SET client_min_messages = error;

-- A dry run keeps nothing, so a value has to come out as its error.
CREATE FUNCTION tell(value text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE '%', coalesce(value, 'NULL');
END $$;

-- What the SQL tells in one interval in Berlin, or the SQLSTATE that refuses it.
CREATE FUNCTION told(work text, params jsonb DEFAULT NULL, start_at text DEFAULT '2025-03-08',
                     end_at text DEFAULT '2025-03-08', step interval DEFAULT NULL,
                     checks text[] DEFAULT NULL)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT error FROM backfill_dry_run(work, start_at, end_at, step, params => params,
                timezone => 'Europe/Berlin', checks => checks, allow => '{grain}'));
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE;
END $$;

CREATE FUNCTION value_of(expression text, params jsonb DEFAULT NULL) RETURNS text
RETURN told(format('SELECT tell((%s)::text)', expression), params);

-- Built-in markers

CREATE TABLE builtins (name, type, value) AS VALUES
    ('interval_start', 'timestamp with time zone', '2025-03-08 00:00:00+01'),
    ('interval_end', 'timestamp with time zone', '2025-03-09 00:00:00+01'),
    ('date', 'date', '2025-03-08'), ('year', 'integer', '2025'), ('month', 'integer', '3'),
    ('day', 'integer', '8'), ('hour', 'integer', '0'), ('minute', 'integer', '0'),
    ('iso_weekday', 'integer', '6'), ('is_weekday', 'boolean', 'false'),
    ('timestamp_ms', 'bigint', '1741388400000'),
    ('iso_date', 'unknown', '2025-03-08'), ('iso_datetime', 'unknown', '2025-03-08T00:00:00'),
    ('start_date', 'unknown', '2025-03-08'), ('start_date_nodash', 'unknown', '20250308'),
    ('start_datetime', 'unknown', '2025-03-08T00:00:00'),
    ('start_timestamp', 'unknown', '2025-03-08T00:00:00.000000+01:00'),
    ('end_date', 'unknown', '2025-03-08'), ('end_date_nodash', 'unknown', '20250308'),
    ('end_datetime', 'unknown', '2025-03-08T23:59:59'),
    ('end_timestamp', 'unknown', '2025-03-08T23:59:59.999999+01:00'),
    ('backfill_id', 'bigint', 'NULL'), ('run_id', 'bigint', 'NULL'),
    ('pipeline', 'unknown', 'NULL'), ('asset', 'unknown', 'main');

SET DateStyle = 'ISO, MDY';
SELECT is(value_of(format(spelling, name)), value, format(spelling, name))
FROM builtins, unnest(ARRAY[':%s', '{{%s}}', '{{ backfill.%s }}', '''{{ %s }}''',
                            'backfill_param(%L)']) AS spelling;
SELECT is(value_of(format('pg_typeof(:%s)', upper(name))), type, 'the type of :' || upper(name))
FROM builtins;
SELECT set_eq($$SELECT key, coalesce(replace(value, 'T00:00:00+01:00', ' 00:00:00+01'), 'NULL')
                FROM backfill_preview('SELECT :date', '2025-03-08', '2025-03-08',
                                      timezone => 'Europe/Berlin'), jsonb_each_text(params)$$,
              'SELECT name, value FROM builtins', 'a preview shows the same values');

SELECT is(told('SELECT tell(concat_ws('' '', :date, :hour, :minute, :is_weekday, :end_timestamp))',
               NULL, '2024-12-31 23:45', '2025-01-01 00:00', '15 minutes'),
          '2024-12-31 23 45 t 2024-12-31T23:59:59.999999+01:00', 'the last quarter hour of a year');
SELECT is(told('SELECT tell(concat_ws('' '', :start_timestamp, :end_timestamp, :iso_weekday))',
               NULL, '2025-03-30', '2025-03-30'),
          '2025-03-30T00:00:00.000000+01:00 2025-03-30T23:59:59.999999+02:00 7',
          'a Sunday on which the clock changes');
SELECT is(told('SELECT tell(:end_date)', NULL, '2024-02-01', '2024-02-29', '1 month'), '2024-02-29',
          ':end_date is the last day of a month');
SELECT is(told('SET LOCAL TimeZone = ''Pacific/Honolulu''; SELECT tell(:iso_date)'), '2025-03-08',
          'SET LOCAL TimeZone moves no marker');
SET DateStyle = 'SQL, DMY';
SELECT is(value_of('backfill_param(''date'') || extract(day FROM :start_date::date)'), '2025-03-088',
          'values do not depend on DateStyle');
RESET DateStyle;

-- Spellings

SELECT is(value_of(expression, '{"shop": 7, "lag": "2", "n": 2}'), value, expression)
FROM (VALUES
    ('DATE ''{{ start_date }}'' - DATE ''2025-03-01''', '7'),
    ('extract(hour FROM TIMESTAMP WITH TIME ZONE ''{{ end_timestamp }}'')', '23'),
    ('extract(second FROM timestamp(0) ''{{end_datetime}}'')::int', '59'),
    ('INTERVAL ''{{ lag }}'' DAY', '2 days'),
    ('$q${{ year }}$q$', '2025'), ('pg_typeof(''{{ year }}'')', 'unknown'),
    ('{{ var.shop }} + {{job.parameters.shop}}', '14'), ('{{ BACKFILL.Year }}', '2025'),
    (':start_date_nodash + 1', '20250309'), (':start_date = DATE ''2025-03-08''', 'true'),
    ('format(''%s!'', :iso_date)', '2025-03-08!'), ('1+:day*-:month', '-23'),
    ('SELECT 5 LIMIT:n', '5'), ('(ARRAY[4,5,6])[:n]', '5'),
    ('ARRAY[:day,:month]', '{8,3}'), ('(ARRAY[4,5,6])[1: :n]', '{4,5}'),
    ('SELECT a[:day_] FROM (VALUES (ARRAY[4,5], 1)) AS v (a, day_)', '{4}'),
    ('make_interval(days := :n)', '2 days'),
    ('''{{1,2},{3,4}}''::int[]', '{{1,2},{3,4}}'), ('''Dear {{name}}''', 'Dear {{name}}'),
    ('''{'' || ''{ date }}''', '{{ date }}')
) AS cases (expression, value);

SELECT is(told($work$
    SELECT tell(concat_ws(' ', :date::text, x::date, ':date', $q$:date$q$, ":date", /* :date */
                          E'\':date', a[1:n])) -- :dtae
    FROM (VALUES ('2000-01-01', 'quoted', ARRAY[4, 5, 6], 2)) AS v (x, ":date", a, n)$work$),
    '2025-03-08 2000-01-01 :date :date quoted '':date {4,5}',
    'strings, names, comments, casts and slices hold no marker');

SELECT is(told(work), state, 'refused: ' || work)
FROM (VALUES
    ('42P02', ARRAY['SELECT :dtae', 'SELECT {{ dtae }}', 'SELECT ''{{ dtae }}''', 'SELECT $1',
                    'SELECT :rows_inserted']),
    ('42601', ARRAY['SELECT {{ start_date | add_days(1) }}', 'SELECT ''{{ ds | nodash }}''',
                    '{% if x %} SELECT 1 {% endif %}', 'SELECT ${date}', 'SELECT ''{{job.id}}''',
                    'SELECT ''day {{ date }}''', 'SELECT 1 AS "{{ date }}"',
                    'TABLE sales_{{ year }}', 'TABLE :asset', 'SET LOCAL work_mem = :day',
                    'CREATE VIEW v AS SELECT :date', 'ALTER TABLE builtins ADD d date DEFAULT :date',
                    'DO $$BEGIN PERFORM {{ date }}; END$$', 'SELECT : date'])
) AS cases (state, works), unnest(works) AS work;

-- params

SELECT is(value_of('concat(pg_typeof(:v), '' '', :v)', jsonb_build_object('V', json::jsonb)), value,
          'the params value ' || json)
FROM (VALUES ('7', 'integer 7'), ('5000000000', 'bigint 5000000000'), ('1.50', 'numeric 1.50'),
             ('true', 'boolean t'), ('null', 'unknown '), ('[1]', 'jsonb [1]'),
             ('{"a": 1}', 'jsonb {"a": 1}'), ('"é:date"', 'unknown é:date'),
             ('"{{backfill.iso_date}}"', 'unknown 2025-03-08')) AS cases (json, value);
SELECT is(value_of('8 = ANY (:shops)', '{"shops": "{7,8}"}'), 'true', 'a string can be an array');
SELECT is(value_of(':year || ''/'' || {{backfill.year}}', '{"year": 1999}'), '1999/2025',
          'params may redefine a built-in name');
SELECT is(value_of(':día', '{"día": 1}'), '1', 'a name may be in any script');
SELECT is(value_of('1', params::jsonb), state, 'refused params: ' || params)
FROM (VALUES ('[1]', '22023'), ('{"1a": 1}', '22023'), ('{"a b": 1}', '22023'),
             ('{"a": 1, "A": 2}', '22023'), ('{"a": "x{{ date }}"}', '22023'),
             ('{"a": "{{ dtae }}"}', '42P02')) AS cases (params, state);

-- Checks and backfill_param

CREATE TABLE log (day date);
SELECT is(told('INSERT INTO log VALUES (:date), (:date)', checks => ARRAY[
               'SELECT tell(concat(:rows_inserted, :rows_updated, :rows_deleted, :rows_unchanged,
                                   '' '', :date)) IS NULL']),
          '2000 2025-03-08', 'checks also have the row counts');
SELECT is(told('DO $$BEGIN PERFORM tell(backfill_param(''Shop'')); END$$', '{"shop": 7}'), '7',
          'a DO block reads params');
CREATE FUNCTION tell_day() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tell(backfill_param('day'));
END $$;
CREATE CONSTRAINT TRIGGER late AFTER INSERT ON log INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION tell_day();
SELECT is(told('INSERT INTO log VALUES (:date)'), '8', 'so does a deferred trigger');
SELECT is(value_of('backfill_param(''dtae'')'), 'unknown marker ":dtae"', 'an unknown name fails');
SELECT is(value_of('backfill_param(''dtae'', true)'), 'NULL', 'unless it may be missing');
SELECT throws_ok($$SELECT backfill_param('date')$$, '55000', NULL,
                 'outside a run there is no value, also after runs that failed');
SELECT is(backfill_param('date', true), NULL, 'or NULL, if it may be missing');

SELECT * FROM finish();
