-- What the public views are made of.

CREATE FUNCTION backfill_catalog.may_see(viewer name, owner oid) RETURNS boolean
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN pg_has_role(viewer, owner, 'USAGE') OR pg_has_role(viewer, 'pg_monitor', 'USAGE');

CREATE VIEW backfill_catalog.visible_backfill AS
SELECT backfill_id, params
FROM backfill_catalog.backfill WHERE backfill_catalog.may_see(current_user, owner);

CREATE VIEW backfill_catalog.visible_pipeline AS
SELECT pipeline_id, name, owner, owner_name, schedule, timezone, params, depends_on_past, parallelism,
       retries, retry_delay, timeout, max_failures, sleep, max_replica_lag, yield_after, hold_while,
       start_delay, lookback, scheduled, scheduled_from, queued_until, tick_error, created_at,
       gentle, on_success, on_failure, keep_undo, heal
FROM backfill_catalog.pipeline WHERE backfill_catalog.may_see(current_user, owner);

-- A backfill's status word, and what holds up all of its queued runs.
--
-- Keep the layers of views few. For a user's view on one of ours, pg_dump's archive formats list every
-- path of dependencies, column by column, so each wide layer makes the dump thirty times larger.
CREATE VIEW backfill_catalog.backfill_state AS
SELECT b.backfill_id, b.state, b.name, b.kind, b.pipeline, b.owner, b.owner_name, b.idempotency_key,
       b.warnings, b.sql_warnings, b.ranges, b.timezone, b.split, b.total_runs, b.newest_first,
       b.depends_on_past, b.skip_unchanged, b.parallelism, b.retries, b.retry_delay, b.timeout,
       b.max_failures, b.sleep, b.max_replica_lag, b.yield_after, b.hold_while, b.created_at,
       b.started_at, b.finished_at, act.activated_at, act.runs_done_before, b.gentle, b.splitting,
       b.estimated_keys, b.batch_size, b.batch_time, b.on_success, b.on_failure, b.success_run,
       b.keep_undo, b.undo_expires_at,
       CASE WHEN b.state <> 'active' THEN b.state
            WHEN act.backfill_id IS NULL OR scheduler = 'unknown' THEN 'unknown'
            WHEN b.started_at IS NULL THEN 'queued'
            ELSE 'running' END AS status,
       CASE WHEN b.state = 'paused' THEN format('backfill_resume(%s)', b.backfill_id)
            WHEN is_halted THEN
                format('backfill_retry(%s): it has reached max_failures', b.backfill_id)
            WHEN b.state <> 'active' THEN NULL
            WHEN act.backfill_id IS NULL THEN
                format('backfill_resume(%s): it was restored, copied or upgraded', b.backfill_id)
            WHEN scheduler = 'unknown' THEN
                format('backfill_resume(%s) or backfill_tick(): the server restarted', b.backfill_id)
            WHEN scheduler = 'no slot' THEN 'a free worker slot (max_worker_processes)'
            ELSE coalesce(act.held_by, act.waiting_on) END AS waiting_on
FROM backfill_catalog.backfill b
CROSS JOIN backfill_catalog.scheduler_state() scheduler
-- The OFFSET rules out a merge join, for which backfill_status would sort every backfill.
LEFT JOIN LATERAL (
    SELECT backfill_id, activated_at, runs_done_before, waiting_on, held_by
    FROM backfill_catalog.activation
    WHERE b.state = 'active' AND backfill_id = b.backfill_id AND home = backfill_catalog.home()
    OFFSET 0) act ON true
-- The OFFSET keeps backfill_runs from counting again for every run.
LEFT JOIN LATERAL (
    SELECT true FROM backfill_catalog.totals
    WHERE b.max_failures IS NOT NULL AND backfill_id = b.backfill_id
      AND reached_max_failures AND queued > 0 OFFSET 0) failures (is_halted) ON true
-- Asking also starts a scheduler that had found no slot, so ask even if a filter leaves no row.
WHERE backfill_catalog.require_library() AND backfill_catalog.scheduler_state() IS NOT NULL
  AND backfill_catalog.may_see(current_user, b.owner);

-- The attempt that each running run is making.
CREATE VIEW backfill_catalog.open_attempt AS
SELECT r.backfill_id, r.run_id, r.asset, r.attempt_started_at AS started_at,
       (SELECT coalesce(max(attempt), 0) + 1 FROM backfill_catalog.attempt
        WHERE (backfill_id, run_id, asset) = (r.backfill_id, r.run_id, r.asset)) AS attempt
FROM backfill_catalog.run r
WHERE r.status = 'running' AND r.asset IS NOT NULL;
