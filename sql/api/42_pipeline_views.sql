-- The views of pipelines. Each shows only what the current role may see, behind a security barrier.

CREATE OR REPLACE VIEW @extschema@.backfill_pipelines WITH (security_barrier) AS
SELECT p.name AS pipeline, p.name,
       coalesce((SELECT rolname FROM pg_roles WHERE oid = p.owner::oid),
                (p.owner_name || ' (dropped)')::name) AS owner,
       p.schedule, p.timezone, p.parallelism, p.params, p.retries, p.retry_delay, p.timeout,
       p.max_failures, p.depends_on_past, p.start_delay, p.lookback, p.sleep, p.max_replica_lag,
       p.yield_after, p.hold_while,
       p.scheduled AND act.home IS NOT NULL AS scheduled,
       CASE WHEN p.scheduled AND act.home IS NULL THEN
                coalesce(backfill_catalog.shown_owner_problem(p.owner::oid, p.owner_name) COLLATE "default",
                         format('backfill_schedule(%L): it was restored, copied or upgraded', p.name))
            WHEN upper(next) <= statement_timestamp() - p.start_delay THEN
                coalesce(p.tick_error, 'backfill_tick()') END AS waiting_on,
       p.scheduled_from,
       lower(last) AS last_interval_start, upper(last) AS last_interval_end,
       CASE WHEN next IS NOT NULL THEN p.queued_until END AS next_interval_start,
       upper(next) AS next_interval_end,
       p.created_at, p.gentle, p.on_success, p.on_failure, p.keep_undo, p.heal
FROM backfill_catalog.visible_pipeline p
LEFT JOIN backfill_catalog.schedule_activation act
    ON act.pipeline_id = p.pipeline_id AND act.home = backfill_catalog.home()
CROSS JOIN LATERAL (
    SELECT CASE WHEN p.queued_until > p.scheduled_from THEN backfill_catalog.interval_at(
               p.queued_until - interval '1 microsecond', p.schedule, p.timezone) END,
           CASE WHEN p.scheduled THEN
               backfill_catalog.interval_at(p.queued_until, p.schedule, p.timezone) END
) around (last, next);
COMMENT ON VIEW @extschema@.backfill_pipelines IS
    'A row per pipeline: its definition, and the last and next scheduled interval';

CREATE OR REPLACE VIEW @extschema@.backfill_assets WITH (security_barrier) AS
SELECT p.name AS pipeline, a.name AS asset, a.name, a.position, a.statement, a.depends_on, a.checks,
       a.allow, d.uri, a.depends_on_uri, a.wait_for, a.wait_timeout,
       a.settings ->> 'search_path' AS search_path, a.reads_back, a.reads_ahead, a.depends_on_past,
       a.repeatable
FROM backfill_catalog.visible_pipeline p
JOIN backfill_catalog.asset a USING (pipeline_id)
JOIN backfill_catalog.dataset d USING (dataset_id);
COMMENT ON VIEW @extschema@.backfill_assets IS 'A row per asset of a pipeline: its definition';

CREATE OR REPLACE VIEW @extschema@.backfill_coverage WITH (security_barrier) AS
SELECT p.name AS pipeline, a.name AS asset, d.uri, d.covered, d.failed, d.skipped
FROM backfill_catalog.dataset_outcomes d
LEFT JOIN backfill_catalog.asset a USING (dataset_id)
LEFT JOIN backfill_catalog.pipeline p USING (pipeline_id)
WHERE backfill_catalog.may_see(current_user, d.owner);
COMMENT ON VIEW @extschema@.backfill_coverage IS
    'A row per asset, and per URI published from outside: the time that it covers';
