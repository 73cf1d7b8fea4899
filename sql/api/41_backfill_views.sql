-- The views of backfills. Each shows only what the current role may see, behind a security barrier.
--
-- A backfill is usually newer than the statistics, so the planner expects one row of it in each table,
-- and would join two of them by rereading one for every row of the other. A run's rows in other tables
-- are therefore looked up by a lateral subquery, which OFFSET 0 keeps from being turned into a join.

CREATE OR REPLACE VIEW @extschema@.backfill_status WITH (security_barrier) AS
SELECT b.backfill_id, b.name, b.pipeline, b.kind,
       coalesce((SELECT rolname FROM pg_roles WHERE oid = b.owner::oid),
                (b.owner_name || ' (dropped)')::name) AS owner,
       b.status, waits.words AS waiting_on,
       b.warnings || b.sql_warnings AS warnings,
       CASE WHEN b.splitting IS NULL THEN b.ranges END AS ranges, b.timezone, b.parallelism, b.total_runs,
       t.queued + t.polling AS queued_runs, t.running AS running_runs, t.success AS success_runs,
       t.failed AS failed_runs, t.cancelled AS cancelled_runs,
       coalesce(trunc(100.0 * t.work_done / nullif(whole.work, 0), 1), 100.0) AS percent_done,
       clock_timestamp() + pace.time_left AS eta, pace.time_left,
       CASE WHEN t.counted > 0 THEN t.rows_inserted END AS rows_inserted,
       CASE WHEN t.counted > 0 THEN t.rows_updated END AS rows_updated,
       CASE WHEN t.counted > 0 THEN t.rows_deleted END AS rows_deleted,
       CASE WHEN t.counted > 0 THEN t.rows_unchanged END AS rows_unchanged,
       b.created_at, b.started_at, b.finished_at,
       b.split, b.newest_first, b.depends_on_past, b.skip_unchanged, b.retries, b.retry_delay,
       b.timeout, b.max_failures, b.sleep, b.max_replica_lag, b.yield_after, b.hold_while,
       b.idempotency_key, b.gentle, b.on_success, b.on_failure,
       b.splitting ->> 'table' AS over,
       CASE WHEN b.estimated_keys IS NOT NULL THEN
           ARRAY(SELECT jsonb_array_elements(b.splitting -> 'columns') ->> 'name') END AS key_columns,
       b.estimated_keys AS estimated_rows, b.batch_size, b.batch_time,
       b.splitting ->> 'query' AS for_each, b.keep_undo, b.undo_expires_at,
       waits.code AS waiting_code,
       -- 0.1.0 did not keep it.
       coalesce(t.progressed_at, b.finished_at) AS last_progress_at
FROM backfill_catalog.backfill_state b
CROSS JOIN LATERAL (
    SELECT queued, polling, running, success, failed, cancelled, counted,
           rows_inserted, rows_updated, rows_deleted, rows_unchanged, work_done, progressed_at
    FROM backfill_catalog.totals WHERE backfill_id = b.backfill_id OFFSET 0) t
-- The first of these reasons that there is. An aggregate gives exactly one row, so the planner can leave
-- the join out of a query that does not ask for it.
LEFT JOIN LATERAL (
    SELECT min(code), min(words) FROM (
        SELECT * FROM (
            SELECT b.waiting_code, b.waiting_on
            UNION ALL
            -- A run that waits for its turn, if that leaves a worker unused.
            (SELECT waiting_code, waiting_on FROM backfill_catalog.run
             WHERE t.queued > 0 AND t.running > 0 AND t.running < b.parallelism
               AND backfill_id = b.backfill_id AND parked_for IS NOT NULL AND parked_for || '' = 'turn' LIMIT 1)
            UNION ALL
            -- The parked run that is due first. 0.1.0 parked runs without a code.
            (SELECT coalesce(waiting_code,
                             CASE parked_for WHEN 'poll' THEN 'wait_for' WHEN 'uri' THEN 'upstream'
                                             WHEN 'past' THEN 'depends_on_past' ELSE 'retry' END),
                    waiting_on
             FROM backfill_catalog.run
             WHERE t.queued > 0 AND t.running = 0 AND b.state = 'active'
               AND backfill_id = b.backfill_id AND not_before IS NOT NULL ORDER BY not_before LIMIT 1)
            UNION ALL
            SELECT 'sleep', 'the end of its sleep'
            WHERE t.queued + t.polling > 0 AND t.running = 0 AND b.sleep IS NOT NULL AND b.started_at IS NOT NULL
        ) reason (code, words)
        WHERE b.state <> 'success' AND words IS NOT NULL LIMIT 1) first) waits (code, words) ON true
CROSS JOIN LATERAL (
    -- In the unit of work_done. An estimate may be too low, but only the end is 100%.
    SELECT CASE WHEN b.estimated_keys IS NULL THEN b.total_runs + (
                    b.on_success IS NOT NULL AND b.success_run IS NULL AND b.finished_at IS NULL)::int
                WHEN b.state = 'success' OR (b.state = 'failed' AND b.success_run IS NOT NULL)
                    THEN t.work_done
                ELSE greatest(b.estimated_keys, t.work_done + 1) END
) whole (work)
CROSS JOIN LATERAL (
    -- Capped at a century, which keeps a very slow start from overflowing "eta".
    SELECT CASE WHEN b.status = 'running' AND t.work_done > b.runs_done_before THEN
        make_interval(secs => least(3.2e9, greatest(0, round(
            extract(epoch FROM coalesce(b.held_since, clock_timestamp()) - greatest(b.activated_at, b.started_at))
            * (whole.work - t.work_done) / (t.work_done - b.runs_done_before), 1)))) END
) pace (time_left)
-- A query's ORDER BY and LIMIT do not pass a security barrier, but the planner does use an order that
-- the view has of itself. So the latest ten are read from the end of the index, and no others.
ORDER BY b.backfill_id DESC;
COMMENT ON VIEW @extschema@.backfill_status IS
    'A row per backfill: its status, counts, progress and options';

CREATE OR REPLACE VIEW @extschema@.backfill_runs WITH (security_barrier) AS
SELECT r.backfill_id, r.run_id, r.interval_start, r.interval_end,
       CASE r.status WHEN 'polling' THEN 'queued' ELSE r.status END AS status,
       CASE WHEN r.status NOT IN ('queued', 'polling') THEN NULL
            WHEN b.waiting_code IN ('owner_dropped', 'owner_login', 'workers_off') THEN b.waiting_on
            WHEN b.status IN ('failed', 'cancelled') THEN format('backfill_retry(%s)', b.backfill_id)
            WHEN b.status IN ('paused', 'unknown') THEN b.waiting_on
            ELSE coalesce(r.waiting_on, b.waiting_on,
                          CASE WHEN b.depends_on_past THEN 'the run before it'
                               WHEN parked.waits THEN 'its turn, behind runs that are waiting'
                               ELSE 'a free worker' END) END AS waiting_on,
       CASE WHEN r.status = 'running' THEN
                greatest(r.attempts,
                         (SELECT attempt FROM backfill_catalog.open_attempt WHERE run_id = r.run_id))
            ELSE r.attempts END AS attempts,
       r.started_at, r.finished_at,
       CASE r.status WHEN 'running' THEN greatest(statement_timestamp(), r.started_at)
                     ELSE r.finished_at END - r.started_at AS duration,
       r.rows_inserted, r.rows_updated, r.rows_deleted, r.rows_unchanged, r.wal_bytes,
       CASE WHEN r.status NOT IN ('queued', 'polling') THEN r.pid END AS pid,
       r.sqlstate, r.error,
       CASE WHEN coalesce(r.parked_for = 'turn', true) AND isfinite(r.not_before) THEN r.not_before END
           AS next_attempt_at,
       -- Keys and values are users' data, which a role that only monitors does not get to see.
       CASE WHEN r.closes IS NOT NULL THEN r.closes
            WHEN r.interval_start IS NULL AND NOT pg_has_role(b.owner::oid, 'USAGE')
                THEN 'run ' || r.run_id
            ELSE backfill_catalog.label(b.splitting, r.piece, r.interval_start, r.interval_end,
                                        b.timezone) END AS label,
       (SELECT bool_and(undone_by IS NOT NULL) FROM backfill_catalog.change_set
        WHERE (backfill_id, run_id) = (r.backfill_id, r.run_id)) AS undone
FROM backfill_catalog.backfill_state b
LEFT JOIN LATERAL (SELECT parked_for IS NOT NULL FROM backfill_catalog.run
                   WHERE backfill_id = b.backfill_id AND not_before IS NOT NULL
                   ORDER BY not_before DESC LIMIT 1) parked (waits) ON true
JOIN backfill_catalog.run r ON r.backfill_id = b.backfill_id;
COMMENT ON VIEW @extschema@.backfill_runs IS 'A row per run: one interval, batch or value of a backfill';

CREATE OR REPLACE VIEW @extschema@.backfill_asset_runs WITH (security_barrier) AS
SELECT r.backfill_id, r.run_id, a.asset, r.interval_start, r.interval_end, now.status,
       coalesce(last.attempt, 0) + (now.status = 'running')::int AS attempts,
       began.at AS started_at, shown.finished_at,
       CASE now.status WHEN 'running' THEN
                greatest(statement_timestamp() - r.attempt_started_at, '0')
            ELSE shown.finished_at - shown.started_at END AS duration,
       shown.rows_inserted, shown.rows_updated, shown.rows_deleted, shown.rows_unchanged,
       CASE WHEN now.status IN ('queued', 'failed') THEN s.sqlstate END AS sqlstate,
       CASE WHEN now.status IN ('queued', 'failed', 'upstream_failed') THEN s.error END AS error,
       CASE WHEN now.status = 'queued' THEN s.waiting_on END AS waiting_on,
       -- It was ready once its run was queued, and its upstreams and its own last attempt had ended. A
       -- retry of other assets queues the run again, and an upstream that was skipped has no attempt.
       CASE WHEN began.at IS NOT NULL THEN began.at - least(began.at, greatest(
           b.created_at, s.queued_at, CASE WHEN r.queued_at <= began.at THEN r.queued_at END,
           coalesce((SELECT coalesce(max(finished_at), '-infinity') FROM backfill_catalog.attempt
                     WHERE (backfill_id, run_id) = (r.backfill_id, r.run_id)
                       AND asset = ANY (a.depends_on || a.asset) AND started_at < began.at
                     HAVING coalesce(array_agg(asset), '{}') @> a.depends_on),
                    (SELECT max(finished_at) FROM backfill_catalog.attempt
                     WHERE (backfill_id, run_id) = (r.backfill_id, r.run_id) AND started_at < began.at))))
       END AS waited
FROM backfill_catalog.visible_backfill b
JOIN backfill_catalog.run r USING (backfill_id)
JOIN backfill_catalog.backfill_asset a USING (backfill_id)
LEFT JOIN LATERAL (
    SELECT status, sqlstate, error, waiting_on, queued_at FROM backfill_catalog.asset_run
    WHERE (backfill_id, run_id, asset) = (r.backfill_id, r.run_id, a.asset) OFFSET 0) s ON true
CROSS JOIN LATERAL (
    SELECT CASE WHEN r.status = 'running' AND r.asset = a.asset THEN 'running'
                WHEN s.status = 'success' THEN 'success'
                WHEN s.status IS NULL AND r.status = 'success' THEN
                    -- In a pipeline, this is an asset that was added after the run had succeeded.
                    CASE WHEN a.dataset_id IS NULL THEN 'success' ELSE 'skipped' END
                WHEN a.excluded THEN 'skipped'
                WHEN s.status <> 'queued' THEN s.status
                WHEN r.status IN ('failed', 'cancelled') THEN r.status
                ELSE 'queued' END) now (status)
LEFT JOIN LATERAL (
    SELECT * FROM backfill_catalog.attempt
    WHERE (backfill_id, run_id, asset) = (r.backfill_id, r.run_id, a.asset)
    ORDER BY attempt DESC LIMIT 1) last ON true
LEFT JOIN LATERAL (SELECT last.* WHERE last.status = now.status) shown ON true
CROSS JOIN LATERAL (
    SELECT CASE now.status WHEN 'running' THEN r.attempt_started_at ELSE shown.started_at END) began (at)
WHERE r.closes IS NULL;
COMMENT ON VIEW @extschema@.backfill_asset_runs IS 'A row per asset of a run';

-- The planner takes a view apart, barrier and all, if UNION ALL is at its top.
CREATE OR REPLACE VIEW @extschema@.backfill_attempts WITH (security_barrier) AS
SELECT r.backfill_id, r.run_id, t.asset, t.attempt, t.status, t.started_at, t.finished_at,
       t.sqlstate, t.error, t.detail, t.hint, t.context
FROM backfill_catalog.visible_backfill b
JOIN backfill_catalog.run r USING (backfill_id)
CROSS JOIN LATERAL (
    SELECT asset, attempt, status, started_at, finished_at, sqlstate, error, detail, hint, context
    FROM backfill_catalog.attempt WHERE (backfill_id, run_id) = (r.backfill_id, r.run_id)
    UNION ALL
    SELECT asset, attempt, 'running', started_at, NULL, NULL, NULL, NULL, NULL, NULL
    FROM backfill_catalog.open_attempt WHERE r.status = 'running' AND run_id = r.run_id
    OFFSET 0) t;
COMMENT ON VIEW @extschema@.backfill_attempts IS
    'A row per try at one asset of one run, with its error';

CREATE OR REPLACE VIEW @extschema@.backfill_statements WITH (security_barrier) AS
SELECT a.backfill_id, a.asset, a.statement, a.checks, b.params, a.excluded, a.position,
       a.depends_on, a.settings ->> 'search_path' AS search_path
FROM backfill_catalog.visible_backfill b JOIN backfill_catalog.backfill_asset a USING (backfill_id);
COMMENT ON VIEW @extschema@.backfill_statements IS
    'A row per asset of a backfill: the SQL that it runs';

CREATE OR REPLACE VIEW @extschema@.backfill_summary AS
SELECT b.backfill_id, s.status, s.runs, round(100.0 * s.runs / b.total_runs, 1) AS percent
FROM @extschema@.backfill_status b,
     LATERAL (VALUES ('queued', queued_runs), ('running', running_runs), ('success', success_runs),
                     ('failed', failed_runs), ('cancelled', cancelled_runs)) s (status, runs)
WHERE s.runs > 0;
COMMENT ON VIEW @extschema@.backfill_summary IS 'A row per status that some run of a backfill has';

CREATE OR REPLACE VIEW @extschema@.backfill_audit WITH (security_barrier) AS
SELECT at, role, action, backfill_id, run_id, detail, reason
FROM backfill_catalog.audit
WHERE backfill_catalog.may_see(current_user, owner);
COMMENT ON VIEW @extschema@.backfill_audit IS 'A row per action taken on a backfill or a pipeline';
