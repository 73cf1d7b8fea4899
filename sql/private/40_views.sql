-- What the public views are made of.

CREATE FUNCTION backfill_catalog.may_see(viewer name, owner oid) RETURNS boolean
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN pg_has_role(viewer, owner, 'USAGE') OR pg_has_role(viewer, 'pg_monitor', 'USAGE');

CREATE VIEW backfill_catalog.visible_backfill AS
SELECT backfill_id, params, created_at
FROM backfill_catalog.backfill WHERE backfill_catalog.may_see(current_user, owner);

CREATE VIEW backfill_catalog.visible_pipeline AS
SELECT pipeline_id, name, owner, owner_name, schedule, timezone, params, depends_on_past, parallelism,
       retries, retry_delay, timeout, max_failures, sleep, max_replica_lag, yield_after, hold_while,
       start_delay, lookback, scheduled, scheduled_from, queued_until, tick_error, created_at,
       gentle, on_success, on_failure, keep_undo, heal
FROM backfill_catalog.pipeline WHERE backfill_catalog.may_see(current_user, owner);

-- Why no worker can connect as this role, or NULL if one can.
CREATE FUNCTION backfill_catalog.owner_problem(owner oid, name name) RETURNS text
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'backfill_owner_problem';

-- For views. A query looks its C functions up before it starts, and 0.1.0's library lacks that one: a session
-- that still has it would fail before require_library() could tell it to reconnect.
CREATE FUNCTION backfill_catalog.shown_owner_problem(owner oid, name name) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN backfill_catalog.owner_problem(owner, name);
END
$$;

-- A backfill's status word, and what holds up all of its queued runs: a code, and from that the words.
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
       b.keep_undo, b.undo_expires_at, act.held_since,
       CASE WHEN b.state <> 'active' THEN b.state
            WHEN act.backfill_id IS NULL OR scheduler = 'unknown' THEN 'unknown'
            WHEN b.started_at IS NULL THEN 'queued'
            ELSE 'running' END AS status,
       waits.code AS waiting_code,
       CASE waits.code
           WHEN 'owner_dropped' THEN format('backfill_cancel(%s), by a superuser: %s', b.backfill_id, waits.problem)
           WHEN 'owner_login' THEN
               format('its owner to be able to connect, and then backfill_%s(%s): %s',
                      CASE WHEN needs.code IN ('max_failures', 'stopped') THEN 'retry' ELSE 'resume' END,
                      b.backfill_id, waits.problem)
           WHEN 'paused' THEN format('backfill_resume(%s)', b.backfill_id)
           WHEN 'max_failures' THEN format('backfill_retry(%s): it has reached max_failures', b.backfill_id)
           WHEN 'stopped' THEN format('backfill_retry(%s)', b.backfill_id)
           WHEN 'restored' THEN format('backfill_resume(%s): it was restored, copied or upgraded', b.backfill_id)
           WHEN 'restarted' THEN
               format('backfill_resume(%s) or backfill_tick(): the server restarted', b.backfill_id)
           WHEN 'workers_off' THEN 'backfill.max_workers to be raised from 0'
           WHEN 'max_worker_processes' THEN 'a free worker slot (max_worker_processes)'
           ELSE coalesce(act.held_by, act.waiting_on) END AS waiting_on
FROM backfill_catalog.backfill b
CROSS JOIN backfill_catalog.scheduler_state() scheduler
-- The OFFSET rules out a merge join, for which backfill_status would sort every backfill.
LEFT JOIN LATERAL (
    SELECT backfill_id, activated_at, runs_done_before, waiting_code, waiting_on, held_by, held_since
    FROM backfill_catalog.activation
    WHERE b.state = 'active' AND backfill_id = b.backfill_id AND home = backfill_catalog.home()
    OFFSET 0) act ON true
-- This OFFSET and the next two keep backfill_runs from working it out again for every run.
LEFT JOIN LATERAL (
    SELECT reached_max_failures AND queued > 0, true FROM backfill_catalog.totals
    WHERE b.state <> 'success' AND backfill_id = b.backfill_id AND queued + polling > 0
    OFFSET 0) queue (is_halted, has_runs) ON true
-- Whether somebody has to call backfill_resume or backfill_retry.
CROSS JOIN LATERAL (
    SELECT CASE WHEN b.state = 'paused' THEN 'paused'
                WHEN is_halted THEN 'max_failures'
                WHEN b.state <> 'active' THEN CASE WHEN has_runs THEN 'stopped' END
                WHEN act.backfill_id IS NULL THEN 'restored'
                WHEN scheduler = 'unknown' THEN 'restarted' END OFFSET 0) needs (code)
-- Both are refused if the owner cannot connect. A name would pass its collation on to waiting_on.
CROSS JOIN LATERAL (
    SELECT CASE WHEN problem IS NOT NULL THEN
                    CASE WHEN EXISTS (SELECT FROM pg_roles WHERE oid = b.owner::oid)
                         THEN 'owner_login' ELSE 'owner_dropped' END
                WHEN needs.code IS NOT NULL OR b.state <> 'active' THEN needs.code
                WHEN has_runs AND current_setting('backfill.max_workers') = '0' THEN 'workers_off'
                WHEN scheduler = 'no slot' THEN 'max_worker_processes'
                WHEN act.held_by IS NOT NULL THEN 'hold_while'
                WHEN act.waiting_on IS NOT NULL THEN act.waiting_code END, problem
    FROM (SELECT CASE WHEN needs.code IS NOT NULL
                      THEN backfill_catalog.shown_owner_problem(b.owner::oid, b.owner_name) END COLLATE "default"
    ) owner (problem)
    OFFSET 0) waits (code, problem)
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
