-- Handing out changes to the assets that they may concern (src/stale/README.md).
--
-- Functions that take "waits" either wait for whoever is doing the same, or leave that part out. Only
-- workers wait, for a lock_timeout at a time, so no transaction of a user's can end in a deadlock here.

-- The news that a row of a source's log is. An asset's own writes do not concern it or those before it:
-- that would never come to rest, and what they mean for its later intervals is in its asset_change.
CREATE FUNCTION backfill_catalog.news_of_source(c backfill_catalog.source_change)
RETURNS SETOF backfill_catalog.news LANGUAGE sql STABLE AS $$
    SELECT a.dataset_id, CASE WHEN w.assets IS NULL THEN 'source' ELSE 'named source' END, c.changed_at,
           coalesce(s.time_target, s.target), c.low, c.high, NULL::timestamptz, NULL::timestamptz,
           array_remove(ARRAY[s.watched_as, s.time_column::text], NULL)
    FROM backfill_catalog.source s
    JOIN backfill_catalog.watch w USING (source_id)
    CROSS JOIN LATERAL (SELECT dataset_id, name, position FROM backfill_catalog.asset
                        WHERE pipeline_id = w.pipeline_id OFFSET 0) a
    WHERE s.source_id = c.source_id AND coalesce(a.name = ANY (w.assets), true)
      AND a.position > coalesce((SELECT position FROM backfill_catalog.asset
                                 WHERE dataset_id = c.changed_by AND pipeline_id + 0 = w.pipeline_id), 0)
$$;

-- The same for an asset's change. Within a pipeline it also reaches the assets that use its tables
-- without depending on it.
CREATE FUNCTION backfill_catalog.news_of_asset(c backfill_catalog.asset_change)
RETURNS SETOF backfill_catalog.news LANGUAGE sql STABLE AS $$
    SELECT reader.dataset_id, reader.origin, c.changed_at, NULL::backfill_catalog.reference,
           NULL::bigint, NULL::bigint, c.span_start, c.span_end, c.writes
    FROM backfill_catalog.dataset d
    LEFT JOIN LATERAL (SELECT pipeline_id, name, position,
                              (SELECT depends_on_past FROM backfill_catalog.pipeline
                               WHERE pipeline_id = asset.pipeline_id) AS is_by_run
                       FROM backfill_catalog.asset WHERE dataset_id = d.dataset_id OFFSET 0) w ON true
    CROSS JOIN LATERAL (
        SELECT dataset_id, CASE WHEN name = w.name THEN 'itself'
                                WHEN w.name = ANY (depends_on) THEN 'upstream'
                                WHEN position > w.position THEN 'before' ELSE 'after' END
        FROM backfill_catalog.asset
        WHERE pipeline_id = w.pipeline_id
          AND CASE WHEN name = w.name THEN c.writes[1] IS DISTINCT FROM 'apart' OR depends_on_past OR w.is_by_run
                   WHEN w.name = ANY (depends_on) THEN true
                   ELSE coalesce(touches && c.writes, c.writes IS NOT NULL) END
        UNION ALL
        SELECT dataset_id, CASE WHEN pipeline_id = w.pipeline_id THEN 'upstream' ELSE 'uri' END
        FROM backfill_catalog.asset WHERE d.uri IS NOT NULL AND d.uri = ANY (depends_on_uri)
        OFFSET 0) reader (dataset_id, origin)
    WHERE d.dataset_id = c.dataset_id
$$;

CREATE FUNCTION backfill_catalog.hand_out_source(id bigint, waits boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    changes backfill_catalog.source_change[];
BEGIN
    IF EXISTS (SELECT FROM backfill_catalog.read_source_changes(id)) THEN
        -- The watches are read afterwards, so that none is missed which is older than a writer's commit.
        changes := ARRAY(SELECT c FROM backfill_catalog.take_source_changes(id, waits) c);
        INSERT INTO backfill_catalog.news
        SELECT n.* FROM unnest(changes) c, backfill_catalog.news_of_source(c) n;
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.hand_out_asset(dataset bigint, waits boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF waits THEN
        WITH taken AS (DELETE FROM backfill_catalog.asset_change c WHERE dataset_id = dataset RETURNING c)
        INSERT INTO backfill_catalog.news SELECT n.* FROM taken, backfill_catalog.news_of_asset(c) n;
    ELSE
        WITH taken AS (
            DELETE FROM backfill_catalog.asset_change c
            WHERE ctid = ANY (ARRAY(SELECT ctid FROM backfill_catalog.asset_change
                                    WHERE dataset_id = dataset FOR UPDATE SKIP LOCKED))
            RETURNING c)
        INSERT INTO backfill_catalog.news SELECT n.* FROM taken, backfill_catalog.news_of_asset(c) n;
    END IF;
END
$$;

-- The datasets that have changes to hand out, which may concern a pipeline. Nearly every attempt
-- empties that table, so it is quicker to start from it than from the pipeline's assets.
CREATE FUNCTION backfill_catalog.changed_datasets(id bigint) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT dataset_id FROM (SELECT DISTINCT dataset_id FROM backfill_catalog.asset_change OFFSET 0) c
    WHERE CASE WHEN id = (SELECT pipeline_id FROM backfill_catalog.asset WHERE dataset_id = c.dataset_id)
               THEN true
               ELSE (SELECT EXISTS (SELECT FROM backfill_catalog.asset
                                    WHERE pipeline_id = id AND uri = ANY (depends_on_uri))
                     FROM backfill_catalog.dataset WHERE dataset_id = c.dataset_id AND uri IS NOT NULL) END
$$;

-- Hand out all that may concern a pipeline.
CREATE FUNCTION backfill_catalog.hand_out(id bigint, waits boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.hand_out_source(source_id, waits)
    FROM backfill_catalog.watch WHERE pipeline_id = id ORDER BY source_id;
    PERFORM backfill_catalog.hand_out_asset(dataset, waits)
    FROM backfill_catalog.changed_datasets(id) dataset ORDER BY dataset;
END
$$;

-- The news that a pipeline's assets would have if that were done now. Others' may be among it.
CREATE FUNCTION backfill_catalog.pending_news(id bigint) RETURNS SETOF backfill_catalog.news
LANGUAGE sql STABLE AS $$
    SELECT n.* FROM backfill_catalog.asset a,
        LATERAL (SELECT * FROM backfill_catalog.news WHERE dataset_id = a.dataset_id OFFSET 0) n
    WHERE a.pipeline_id = id
    UNION ALL
    SELECT n.* FROM backfill_catalog.watch w,
        backfill_catalog.read_source_changes(w.source_id) c, backfill_catalog.news_of_source(c) n
    WHERE w.pipeline_id = id
    UNION ALL
    SELECT n.* FROM backfill_catalog.changed_datasets(id) dataset,
        LATERAL (SELECT c FROM backfill_catalog.asset_change c WHERE dataset_id = dataset OFFSET 0) logged,
        backfill_catalog.news_of_asset(c) n
$$;
