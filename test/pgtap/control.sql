-- The contract of the views and the control functions. Everything is paused, or has no queued run
-- left when it commits, so no SQL is executed.
SELECT no_plan();
SET TimeZone = 'UTC';
SET client_min_messages = error;

CREATE FUNCTION five_days() RETURNS bigint LANGUAGE sql AS $$
    SELECT backfill_create('SELECT :date', '2025-03-01', '2025-03-05', paused => true)
$$;
CREATE FUNCTION run_of(id bigint, day int) RETURNS bigint LANGUAGE sql AS $$
    SELECT run_id FROM backfill_runs WHERE backfill_id = id AND extract(day FROM interval_start) = day
$$;
-- The backfill's status, and the initials of its runs'.
CREATE FUNCTION picture(id bigint) RETURNS text LANGUAGE sql AS $$
    SELECT b.status || ' ' || string_agg(left(r.status, 1), '' ORDER BY interval_start)
    FROM backfill_status b JOIN backfill_runs r USING (backfill_id)
    WHERE backfill_id = id GROUP BY b.status
$$;

-- Names

SELECT is(ARRAY(SELECT unnest(columns) EXCEPT
                SELECT attname FROM pg_attribute WHERE attrelid = view::regclass),
          '{}', view || ' has its columns')
FROM (VALUES
    ('backfill_status', '{backfill_id, name, pipeline, kind, owner, status, waiting_on, warnings,
        ranges, timezone, parallelism, total_runs, queued_runs, running_runs, success_runs,
        failed_runs, cancelled_runs, percent_done, eta, rows_inserted, rows_updated, rows_deleted,
        rows_unchanged, created_at, started_at, finished_at}'::text[]),
    ('backfill_runs', '{backfill_id, run_id, interval_start, interval_end, status, waiting_on,
        attempts, started_at, finished_at, duration, rows_inserted, rows_updated, rows_deleted,
        rows_unchanged, wal_bytes, pid, sqlstate, error, next_attempt_at}'),
    ('backfill_asset_runs', '{backfill_id, run_id, asset, interval_start, status, attempts,
        started_at, finished_at, duration, rows_inserted, rows_updated, rows_deleted,
        rows_unchanged, sqlstate, error}'),
    ('backfill_attempts', '{backfill_id, run_id, asset, attempt, status, started_at, finished_at,
        sqlstate, error, detail, context}'),
    ('backfill_statements', '{backfill_id, asset, statement, checks, params, excluded}'),
    ('backfill_summary', '{backfill_id, status, runs, percent}'),
    ('backfill_audit', '{at, role, action, backfill_id, run_id, detail, reason}')
) expected (view, columns);

SELECT is((SELECT (proargnames, prorettype::regtype)::text FROM pg_proc WHERE proname = name),
          (arguments, 'bigint')::text, name || ' has its arguments')
FROM (VALUES
    ('backfill_pause', '{backfill_id, reason}'::text[]),
    ('backfill_resume', '{backfill_id, reason}'),
    ('backfill_cancel', '{backfill_id, run_id, reason}'),
    ('backfill_retry', '{backfill_id, run_id, asset, downstream, reason}'),
    ('backfill_mark', '{backfill_id, status, run_id, reason}'),
    ('backfill_alter', '{backfill_id, parallelism, retries, retry_delay, timeout, max_failures, sleep,
        max_replica_lag, yield_after, hold_while, work, params, checks, allow, reason, batch_size,
        batch_time, gentle, on_success, on_failure}'),
    ('backfill_delete', '{backfill_id, reason}'),
    ('backfill_purge', '{older_than, reason}')
) expected (name, arguments);

-- Refusals

SELECT is(five_days(), 1::bigint);
SELECT is(five_days(), 2::bigint);

SELECT throws_ok(format('SELECT backfill_' || call, id), sqlstate, message, format(call, id))
FROM unnest('{pause(%s), resume(%s), cancel(%s), retry(%s), delete(%s), "mark(%s, ''failed'')",
              "alter(%s, 2)"}'::text[]) call,
     (VALUES ('NULL', '22004', 'backfill_id must not be null'),
             ('99', '42704', 'backfill 99 does not exist')) bad (id, sqlstate, message);

SELECT throws_ok(format('SELECT backfill_' || call, run), sqlstate, message, format(call, run))
FROM unnest(ARRAY['cancel(1, %s)', 'retry(1, %s)', $$mark(1, 'success', %s)$$]) call,
     (VALUES ('run_of(1, 31)', '22004', 'run_id must not be null'),
             ('0', '42704', 'backfill 1 has no run 0'),
             ('run_of(2, 1)', '42704', 'backfill 1 has no run 6')) bad (run, sqlstate, message);

SELECT throws_ok('SELECT backfill_' || call, sqlstate, message, call) FROM (VALUES
    ($$mark(1, 'queued')$$, '22023', $$status must be success or failed, not 'queued'$$),
    ('mark(1, NULL)', '22023', 'status must be success or failed, not NULL'),
    ($$retry(1, asset => 'other')$$, '42704', 'asset "other" does not exist'),
    ('delete(1)', '55000', 'backfill 1 has not finished'),
    ('purge(NULL)', '22004', 'older_than must not be null'),
    ($$purge('-1 day')$$, '22023', 'older_than must not be negative'),
    ($$alter(1, reason => 'none')$$, '22023', 'backfill_alter was given nothing to change'),
    ('alter(1, parallelism => 0)', '22023', 'parallelism must be at least 1'),
    ('alter(1, retries => -1)', '22023', 'retries must be at least 0'),
    ('alter(1, max_failures => -1)', '22023', 'max_failures must be at least 1'),
    ($$alter(1, yield_after => '-1 s')$$, '22023', 'yield_after must not be negative'),
    ($$alter(1, params => '[]')$$, '22023', 'params must be a JSON object'),
    ($$alter(1, work => 'SELEC :date')$$, '42601', NULL),
    ($$alter(1, work => '')$$, '42601', NULL),
    ($$alter(1, work => 'SELECT :dtae')$$, '42P02', NULL),
    ($$alter(1, work => 'SELECT :date FROM nowhere')$$, '42P01', NULL),
    ($$alter(1, work => 'SELECT FROM backfill_audit WHERE at <= :interval_end')$$, 'BF010', NULL),
    ($$alter(1, checks => '{SELECT 1}')$$, '42804', NULL),
    ($$alter(1, hold_while => 'SELECT 1')$$, '42804', NULL),
    ($$alter(1, hold_while => 'SELECT :date IS NULL')$$, '42P02', NULL)
) bad (call, sqlstate, message);

SELECT is(picture(1), 'paused qqqqq', 'a refusal changes no run');
SELECT results_eq('SELECT action FROM backfill_audit', $$VALUES ('create'), ('create')$$,
                  'and is not in the audit log');

-- What each returns, and does

BEGIN;
SELECT is(backfill_pause(1), 0::bigint, 'pausing twice touches nothing');
SELECT is(backfill_resume(1, 'go'), 5::bigint, 'resume counts the queued runs');
SELECT is(picture(1), 'queued qqqqq');
SELECT is(backfill_resume(1), 0::bigint, 'resuming twice touches nothing');
SELECT is(backfill_pause(1, 'stop'), 5::bigint, 'pause counts them too');
COMMIT;

SELECT is(backfill_cancel(1, run_of(1, 1), 'not needed'), 1::bigint);
SELECT is(backfill_cancel(1, run_of(1, 1)), 0::bigint, 'cancelling twice touches nothing');
SELECT is(backfill_mark(1, 'success', run_of(1, 2)), 1::bigint);
SELECT is(backfill_mark(1, 'failed', run_of(1, 3), 'wrong prices'), 1::bigint);
SELECT is(picture(1), 'paused csfqq');
SELECT set_eq('SELECT sqlstate, error FROM backfill_runs WHERE run_id = run_of(1, 3)',
                  $$VALUES ('BF022', format('marked as failed by %s: wrong prices', current_user))$$);
SELECT set_eq('SELECT status, runs, percent FROM backfill_summary WHERE backfill_id = 1',
              $$VALUES ('cancelled', 1, 20), ('success', 1, 20), ('failed', 1, 20), ('queued', 2, 40)$$);

SELECT is(backfill_retry(1, run_of(1, 4)), 0::bigint, 'a queued run needs no retry');
SELECT is(backfill_retry(1), 2::bigint, 'retry takes the failed and the cancelled');
SELECT is(picture(1), 'paused qsqqq', 'and does not end a pause');

SELECT is(backfill_cancel(1), 4::bigint, 'cancel leaves what has succeeded');
SELECT is(picture(1), 'cancelled csccc');
SELECT is(ARRAY[backfill_pause(1), backfill_resume(1)], '{0, 0}', 'a finished backfill stays so');
SELECT is(backfill_mark(1, 'failed', run_of(1, 5)), 1::bigint);
SELECT is(picture(1), 'failed csccf', 'one failure outweighs the cancelled');
SELECT is(backfill_mark(1, 'success'), 4::bigint, 'mark counts the runs that it changed');
SELECT is(picture(1), 'success sssss');
SELECT is(picture(2), 'paused qqqqq', 'the other backfill is untouched');

SELECT results_eq($$SELECT action, run_id, detail::text, reason FROM backfill_audit
                    WHERE reason IS NOT NULL AND role = current_user AND backfill_id = 1 ORDER BY at$$,
    $$VALUES ('resume', NULL::bigint, '{"runs": 5}', 'go'), ('pause', NULL, '{"runs": 5}', 'stop'),
             ('cancel', 1, '{"runs": 1}', 'not needed'),
             ('mark', 3, '{"runs": 1, "status": "failed"}', 'wrong prices')$$,
    'the audit log has the role, the run, the arguments and the reason');

-- Altering

CREATE VIEW limits AS
SELECT concat_ws(', ', parallelism, retries, retry_delay, timeout, max_failures, sleep,
                 max_replica_lag, yield_after, hold_while)
FROM backfill_status WHERE backfill_id = 2;

SELECT is(backfill_alter(2, 99, 3, '1 min', '2 min', 7, '3 min', '4 min', '5 min', 'SELECT false'),
          5::bigint, 'alter counts the queued runs');
SELECT is((TABLE limits), '99, 3, 00:01:00, 00:02:00, 7, 00:03:00, 00:04:00, 00:05:00, SELECT false');
SELECT matches(warnings[1], 'backfill.max_workers') FROM backfill_status WHERE backfill_id = 2;

SELECT is(backfill_alter(2, parallelism => 2, timeout => '0', max_failures => 0, sleep => '0',
                         max_replica_lag => '0', yield_after => '0', hold_while => ''), 5::bigint);
SELECT is((TABLE limits), '2, 3, 00:01:00', 'zero switches a limit off, and NULL leaves it');
SELECT is(warnings, '{}', 'a warning goes with its cause') FROM backfill_status WHERE backfill_id = 2;

SELECT is(backfill_alter(2, work => 'SELECT :shop', params => '{"shop": 7}',
                         checks => '{SELECT true}', reason => 'mended'), 5::bigint);
SELECT results_eq('SELECT asset, statement, checks, params, excluded FROM backfill_statements
                   WHERE backfill_id = 2',
                  $$VALUES ('main', 'SELECT :shop', '{SELECT true}'::text[], '{"shop": 7}'::jsonb, false)$$);
SELECT matches(warnings[1], 'time marker') FROM backfill_status WHERE backfill_id = 2;
SELECT is((SELECT detail ->> 'work' FROM backfill_audit WHERE reason = 'mended'), 'SELECT :shop');
SELECT throws_ok($$SELECT backfill_alter(2, params => '{}')$$, '42P02', NULL,
                 'new params must still serve the SQL');

-- Deleting and purging

SELECT is(backfill_cancel(five_days()), 5::bigint);
SELECT is(backfill_mark(five_days(), 'failed'), 5::bigint);
SELECT is(backfill_delete(1, 'tidy'), 5::bigint, 'delete counts the runs');
SELECT is(backfill_purge('1 hour'), 0::bigint, 'purge keeps what is recent');
SELECT is(backfill_purge('0', 'tidy'), 10::bigint, 'and counts the runs');

SELECT results_eq(format('SELECT DISTINCT backfill_id FROM backfill_catalog.%s', name),
                  'VALUES (2::bigint)', 'only the unfinished backfill is left in ' || name)
FROM unnest('{backfill, backfill_asset, run, tally, activation}'::text[]) name;
SELECT is_empty('TABLE backfill_catalog.asset_run');
SELECT set_eq($$SELECT backfill_id, action FROM backfill_audit WHERE reason = 'tidy'$$,
              $$VALUES (1, 'delete'), (3, 'purge'), (4, 'purge')$$);
SELECT is((SELECT count(*) FROM backfill_audit WHERE action = 'create'), 4::bigint,
          'the audit log stays');

SELECT finish();
