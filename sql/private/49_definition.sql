-- What a worker reads of its backfill (src/queue/definition.h).

CREATE FUNCTION backfill_catalog.in_zone(settings jsonb, timezone text) RETURNS jsonb
    LANGUAGE sql STABLE RETURN settings || jsonb_build_object('TimeZone', timezone);

CREATE VIEW backfill_catalog.definition AS
SELECT b.backfill_id, b.version, b.owner::oid, b.pipeline, b.newest_first, b.skip_unchanged,
       b.depends_on_past, b.total_runs > 1 AS has_many_runs,
       b.state = 'active' AND act.home IS NOT NULL
           AND (b.max_failures IS NULL OR b.failure_run IS NOT NULL
                OR NOT backfill_catalog.reached_max_failures(b.backfill_id))
           AS may_start,
       b.pipeline IS NULL AND NOT b.depends_on_past AND NOT EXISTS (
           SELECT FROM backfill_catalog.backfill_asset WHERE backfill_id = b.backfill_id AND excluded)
           AS is_simple,
       backfill_catalog.width(b, act),
       b.head_run_id,
       act.worker_lost_at + interval '1 min' AS careful_until, act.suspected_of_crash,
       backfill_catalog.microseconds(b.timeout) AS timeout,
       -- Nothing holds on_failure back.
       CASE WHEN b.failure_run IS NULL THEN backfill_catalog.microseconds(b.sleep) END AS sleep,
       CASE WHEN b.failure_run IS NULL THEN backfill_catalog.microseconds(b.max_replica_lag) END
           AS max_replica_lag,
       CASE WHEN b.failure_run IS NULL THEN b.hold_while END AS hold_while,
       b.gentle, b.undoes, act.reach, b.params, backfill_catalog.in_zone(b.settings, b.timezone) AS settings,
       b.splitting, b.estimated_keys IS NOT NULL AS is_by_key, b.batch_size,
       backfill_catalog.microseconds(b.batch_time) AS batch_time,
       b.keep_undo IS NOT NULL AND b.undo_state IS NULL AS keeps_undo, b.failure_run, closing,
       -- The SQL may have been taken away while an attempt at it was running.
       coalesce(CASE closing WHEN 'on_success' THEN b.on_success ELSE b.on_failure END, 'SELECT')
           AS closing_sql,
       backfill_catalog.in_zone(b.closing_settings -> closing, b.timezone) AS closing_settings,
       backfill_catalog.closing_splitting(closing) AS closing_splitting
FROM backfill_catalog.backfill b
CROSS JOIN LATERAL (SELECT CASE WHEN b.failure_run IS NOT NULL THEN 'on_failure'
                                WHEN b.success_run IS NOT NULL THEN 'on_success' END) due (closing)
LEFT JOIN backfill_catalog.activation act
    ON act.backfill_id = b.backfill_id AND act.home = backfill_catalog.home();

-- The assets of a backfill that wait for a dataset, directly or not, if any of them waits for a URI.
CREATE FUNCTION backfill_catalog.waiters_of(id bigint, dataset bigint) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    datasets bigint[];
BEGIN
    IF EXISTS (SELECT FROM backfill_catalog.backfill_asset
               WHERE backfill_id = id AND depends_on_uri <> '{}') THEN
        datasets := backfill_catalog.dependants(dataset);
    END IF;
    RETURN ARRAY(SELECT asset FROM backfill_catalog.backfill_asset
                 WHERE backfill_id = id AND datasets IS NOT NULL AND dataset_id = ANY (datasets));
END
$$;

CREATE VIEW backfill_catalog.definition_asset AS
SELECT backfill_id, a.asset, a.position, a.statement, a.checks, a.wait_for, a.dataset_id, a.excluded,
       backfill_catalog.in_zone(a.settings, b.timezone) AS settings,
       a.allow, a.depends_on, a.depends_on_uri, a.depends_on_past, a.reads_back, a.reads_ahead,
       d.uri IS NOT NULL AS is_awaited,
       CASE WHEN d.uri IS NOT NULL THEN backfill_catalog.waiters_of(backfill_id, a.dataset_id) END
           AS waiters
FROM backfill_catalog.backfill_asset a JOIN backfill_catalog.backfill b USING (backfill_id)
LEFT JOIN LATERAL (SELECT uri FROM backfill_catalog.dataset
                   WHERE dataset_id = a.dataset_id OFFSET 0) d ON true;
