-- Keeping ticks from loading an interval twice, for assets that are defined with repeatable => false.

-- Of these spans, the time that an asset has loaded, or that a backfill other than "but" is yet to load.
-- Being STABLE, this sees a run that commits meanwhile either as done or as still to do.
CREATE FUNCTION backfill_catalog.loaded_or_queued(a backfill_catalog.asset, spans tstzmultirange, but bigint)
RETURNS tstzmultirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- An interval that was loaded by hand before it had ended is not covered, so history must tell of it.
    -- Each OFFSET 0 keeps a lookup by key from becoming a merge join, which would read all the history.
    RETURN backfill_catalog.loaded_within(a.dataset_id, spans) + (
        SELECT coalesce(range_agg(tstzrange(r.interval_start, r.interval_end)), '{}')
        FROM (SELECT backfill_id, ranges, true FROM backfill_catalog.backfill
              WHERE state IN ('active', 'paused') AND pipeline_id = a.pipeline_id AND backfill_id <> but
              UNION ALL
              SELECT backfill_id, ranges, false
              FROM (SELECT * FROM backfill_catalog.backfill WHERE finished_at >= lower(spans) OFFSET 0) recent
              WHERE pipeline_id = a.pipeline_id AND kind = 'manual') b (backfill_id, ranges, is_unfinished)
        CROSS JOIN LATERAL (SELECT excluded FROM backfill_catalog.backfill_asset
                            WHERE (backfill_id, asset) = (b.backfill_id, a.name) AND dataset_id = a.dataset_id
                            OFFSET 0) part
        CROSS JOIN LATERAL unnest(spans * b.ranges) span
        CROSS JOIN LATERAL backfill_catalog.runs_within(b.backfill_id, span) r
        WHERE CASE coalesce((SELECT status FROM backfill_catalog.asset_run
                             WHERE (backfill_id, run_id, asset) = (b.backfill_id, r.run_id, a.name)), 'queued')
                  WHEN 'success' THEN NOT backfill_catalog.is_undone(b.backfill_id, r.run_id, a.name)
                  WHEN 'queued' THEN b.is_unfinished AND NOT part.excluded
                                     AND r.status IN ('queued', 'polling', 'running') END);
END
$$;

-- In a backfill that a tick has just stored, skip each such asset where it is loaded or queued already.
-- It makes no attempt there, and keeps its coverage.
CREATE FUNCTION backfill_catalog.pass_over_unrepeatable(b backfill_catalog.backfill) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    a      backfill_catalog.asset;
    loaded tstzmultirange;
    runs   bigint;
BEGIN
    FOR a IN SELECT * FROM backfill_catalog.asset
             WHERE pipeline_id = b.pipeline_id AND NOT repeatable ORDER BY position
    LOOP
        loaded := backfill_catalog.loaded_or_queued(a, b.ranges, b.backfill_id);
        INSERT INTO backfill_catalog.asset_run (backfill_id, run_id, asset, status, is_optional)
        SELECT b.backfill_id, run_id, a.name, 'skipped', true FROM backfill_catalog.run
        WHERE backfill_id = b.backfill_id AND tstzrange(interval_start, interval_end) && loaded;
        GET DIAGNOSTICS runs = ROW_COUNT;
        UPDATE backfill_catalog.backfill
        SET warnings = warnings || format(
            'asset "%s" is passed over in %s already loaded or queued, since it is defined with '
            'repeatable => false', a.name, backfill_catalog.count_of(runs, 'interval'::text))
        WHERE backfill_id = b.backfill_id AND runs > 0;
    END LOOP;
END
$$;
