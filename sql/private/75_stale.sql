-- Staleness as users meet it: listing it, and declaring it by hand.

-- A pipeline's stale intervals, with the earliest cause of each.
CREATE FUNCTION backfill_catalog.stale_intervals(p backfill_catalog.pipeline, wanted tstzrange)
RETURNS TABLE (asset text, interval_start timestamptz, interval_end timestamptz, cause text,
               since timestamptz)
LANGUAGE plpgsql STABLE SET lock_timeout = '100 ms' AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT ON (a.position, i.interval_start)
           a.name, i.interval_start, i.interval_end, m.cause, m.since
    FROM backfill_catalog.stale_marks(p.pipeline_id, wanted, true) m
    CROSS JOIN LATERAL (SELECT name, position FROM backfill_catalog.asset
                        WHERE dataset_id = m.dataset_id OFFSET 0) a
    CROSS JOIN LATERAL backfill_catalog.intervals(ranges => multirange(tstzrange(span_start, span_end)),
                                                  schedule => p.schedule, timezone => p.timezone, align => true) i
    ORDER BY a.position, i.interval_start, m.since;
END
$$;

CREATE FUNCTION backfill_catalog.do_stale_of(r backfill_catalog.request)
RETURNS TABLE (asset text, interval_start timestamptz, interval_end timestamptz, cause text,
               since timestamptz)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM backfill_catalog.require_library();
    RETURN QUERY
    SELECT s.* FROM backfill_catalog.pipeline p, backfill_catalog.stale_intervals(p, '[-infinity, infinity)') s
    WHERE p.name = r.pipeline AND backfill_catalog.may_see(pg_get_userbyid(r.caller), p.owner);
END
$$;

-- For backfill_stale. Unlike the other functions that views call it reads tables, and so checks its caller.
CREATE FUNCTION backfill_catalog.backfill_stale_of(pipeline text)
    RETURNS TABLE (asset text, interval_start timestamptz, interval_end timestamptz, cause text,
                   since timestamptz)
    LANGUAGE c STABLE ROWS 10 AS 'MODULE_PATHNAME', 'backfill_delegate';

-- Returns the number of intervals that it has made stale, or that were so, counted for each asset.
CREATE FUNCTION backfill_catalog.do_invalidate(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    p         backfill_catalog.pipeline;
    span      tstzrange;
    chosen    text[];
    datasets  bigint[];
    intervals bigint;
BEGIN
    PERFORM backfill_catalog.require_usage(r.caller);
    PERFORM backfill_catalog.check_options(r);
    p := backfill_catalog.find_pipeline(r.caller, r.pipeline);
    span := backfill_catalog.span(r.start_at, r.end_at, p.timezone);
    IF r.assets IS NOT NULL THEN
        chosen := backfill_catalog.select_assets(
            backfill_catalog.assets_of_pipeline(p.pipeline_id, NULL, NULL, NULL), r.assets);
    END IF;
    datasets := ARRAY(SELECT dataset_id FROM backfill_catalog.asset JOIN backfill_catalog.dataset USING (dataset_id)
                      WHERE pipeline_id = p.pipeline_id AND coalesce(name = ANY (chosen), true)
                      FOR KEY SHARE OF dataset);

    INSERT INTO backfill_catalog.news (dataset_id, origin, changed_at, span_start, span_end)
    SELECT unnest(datasets), 'manual', clock_timestamp(), lower(span), upper(span);
    SELECT count(*) INTO intervals
    FROM unnest(datasets) dataset,
         LATERAL (SELECT loaded FROM backfill_catalog.loaded_within(dataset, multirange(span)) loaded
                  WHERE NOT isempty(loaded) OFFSET 0) l,
         backfill_catalog.intervals(ranges => loaded, schedule => p.schedule, timezone => p.timezone,
                                    align => true);
    IF intervals = 0 THEN
        RAISE NOTICE 'nothing has become stale: nothing is loaded in that range';
    END IF;
    PERFORM backfill_catalog.record_pipeline_action(r, p, 'invalidate');
    RETURN intervals;
END
$$;
