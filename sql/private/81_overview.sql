-- The overview: the JSON that src/report/overview/10_model.js reads, kept within the page's 2 MB.
--
-- Backfills, then the pipelines' health, then their details each take what they need, up to a limit in
-- bytes and the most urgent first. The page says what is left out.

CREATE FUNCTION backfill_catalog.overview_page(data text) RETURNS text
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'backfill_overview_page';

-- A JSON array of as many of the first items as there is room for. One that would take more than two
-- thirds of the room is replaced by null, so that it does not crowd out all the rest.
CREATE FUNCTION backfill_catalog.overview_fit(items text[], room int) RETURNS text
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT concat('[', string_agg(item, ',' ORDER BY n), ']')
    FROM (SELECT n, CASE WHEN fits THEN item ELSE 'null' END,
                 sum(CASE WHEN fits THEN bytes ELSE 4 END + 1) OVER (ORDER BY n)
          FROM unnest(items) WITH ORDINALITY listed (item, n), backfill_catalog.report_bytes(item) bytes,
               LATERAL (VALUES (bytes <= room / 3 * 2)) alone (fits)) sized (n, item, total)
    WHERE total <= room;
END;

CREATE FUNCTION backfill_catalog.overview_backfill(b @extschema@.backfill_status, timezone text) RETURNS text
    LANGUAGE sql STABLE
    RETURN json_strip_nulls(json_build_object(
        'id', b.backfill_id, 'name', backfill_catalog.report_clip(b.name, 100), 'kind', b.kind,
        'pipeline', b.pipeline, 'owner', b.owner, 'status', b.status,
        'waitingOn', backfill_catalog.report_clip(b.waiting_on, 200), 'waitingCode', b.waiting_code,
        'ranges', backfill_catalog.report_clip(backfill_catalog.report_ranges(b.ranges, b.timezone), 200),
        'split', backfill_catalog.report_clip(b.split, 100), 'timezone', b.timezone,
        'percentDone', b.percent_done, 'totalRuns', b.total_runs, 'successRuns', b.success_runs,
        'failedRuns', b.failed_runs, 'cancelledRuns', b.cancelled_runs,
        'keepsUndo', b.keep_undo IS NOT NULL,
        'createdAt', backfill_catalog.report_clock(b.created_at, timezone),
        'finishedAt', backfill_catalog.report_clock(b.finished_at, timezone),
        'finishedInstant', date_part('epoch', b.finished_at),
        'duration', backfill_catalog.report_seconds(b.finished_at - b.started_at),
        'timeLeft', backfill_catalog.report_seconds(b.time_left),
        'failure', (SELECT json_build_object('sqlstate', sqlstate,
                                             'error', backfill_catalog.report_clip(error, 300))
                    FROM @extschema@.backfill_runs
                    WHERE backfill_id = b.backfill_id AND status = 'failed' AND b.failed_runs > 0
                    LIMIT 1)))::text;

-- Ticks can make backfills by the thousand, so the latest of several sorts are listed.
CREATE FUNCTION backfill_catalog.overview_backfills(timezone text, room int) RETURNS text
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH listed (id, priority) AS (
        (SELECT backfill_id, 1 FROM @extschema@.backfill_status WHERE finished_at IS NULL
         ORDER BY backfill_id DESC LIMIT 50)
        UNION ALL
        (SELECT backfill_id, 1 FROM @extschema@.backfill_status WHERE status = 'failed'
         ORDER BY backfill_id DESC LIMIT 25)
        UNION ALL
        (SELECT backfill_id, 2 FROM @extschema@.backfill_status WHERE kind NOT IN ('scheduled', 'heal')
         ORDER BY backfill_id DESC LIMIT 25)
        UNION ALL
        (SELECT backfill_id, 2 FROM @extschema@.backfill_status ORDER BY backfill_id DESC LIMIT 50)
    ), fitted (backfills) AS MATERIALIZED (
        SELECT backfill_catalog.overview_fit(ARRAY(
            SELECT (SELECT backfill_catalog.overview_backfill(b, overview_backfills.timezone)
                    FROM @extschema@.backfill_status b WHERE backfill_id = id)
            FROM listed GROUP BY id ORDER BY min(priority), id DESC), room)
    )
    SELECT format('"backfills":%s,"moreBackfills":%s', backfills, to_json(EXISTS (
               SELECT FROM @extschema@.backfill_status OFFSET json_array_length(backfills::json))))
    FROM fitted;
END;

CREATE FUNCTION backfill_catalog.overview_health(
    p @extschema@.backfill_pipelines, h @extschema@.backfill_health) RETURNS text
    LANGUAGE sql STABLE
    RETURN json_strip_nulls(json_build_object(
        'name', p.pipeline, 'owner', p.owner, 'status', h.status, 'scheduled', p.scheduled,
        'schedule', p.schedule, 'timezone', p.timezone,
        'waitingOn', backfill_catalog.report_clip(h.waiting_on, 300),
        'lag', backfill_catalog.report_seconds(h.lag), 'heal', p.heal::text,
        'failed', h.failed_intervals, 'stale', h.stale_intervals,
        'coveredUntil', backfill_catalog.report_clock(h.covered_until, p.timezone),
        'lastSuccessAt', backfill_catalog.report_clock(h.last_success_at, p.timezone),
        'successInstant', date_part('epoch', h.last_success_at),
        'lastTickAt', backfill_catalog.report_clock(h.last_tick_at, p.timezone)))::text;

-- The latest errors of these backfills' runs, in the time that is still failed.
CREATE FUNCTION backfill_catalog.overview_errors(ids bigint[], failed tstzmultirange, timezone text)
    RETURNS json[]
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT ARRAY(
        SELECT json_build_object(
                   'sqlstate', min(sqlstate), 'error', backfill_catalog.report_clip(error, 300),
                   'backfill', max(id),
                   'start', backfill_catalog.report_clock(max(interval_start), timezone))
        FROM unnest(ids) id,
             LATERAL (SELECT sqlstate, error, interval_start, interval_end FROM @extschema@.backfill_runs
                      WHERE backfill_id = id AND status = 'failed' AND interval_start IS NOT NULL OFFSET 0) r
        WHERE failed && tstzrange(interval_start, interval_end)
        GROUP BY error ORDER BY max(id) DESC, max(interval_start) DESC LIMIT 3);
END;

-- Each pipeline's assets. A URI that one waits for comes with the pipeline and asset that have it, if
-- the caller may see them.
CREATE FUNCTION backfill_catalog.overview_assets() RETURNS TABLE (pipeline text, assets json[])
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT pipeline, array_agg(json_strip_nulls(json_build_object(
               'name', asset, 'uri', uri, 'dependsOn', nullif(depends_on, '{}'),
               'inputs', (SELECT json_agg(json_build_object('uri', wanted, 'source', sources -> wanted))
                          FROM unnest(depends_on_uri) wanted))) ORDER BY position)
    FROM @extschema@.backfill_assets,
         jsonb_strip_nulls((SELECT jsonb_object_agg(uri, ARRAY[pipeline, asset])
                            FROM @extschema@.backfill_assets WHERE uri IS NOT NULL)) sources
    GROUP BY pipeline;
END;

-- FULL JOIN is never planned as a nested loop, which could read a view again for each pipeline.
CREATE FUNCTION backfill_catalog.overview_pipelines(room int) RETURNS text
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH grid AS MATERIALIZED (
        SELECT pipeline, array_agg(a ORDER BY position) AS rows, range_agg(failed) AS failed
        FROM backfill_catalog.grid_rows() a GROUP BY pipeline
    ), with_failures AS MATERIALIZED (
        SELECT pipeline, backfill_id, ranges FROM @extschema@.backfill_status
        WHERE status <> 'success' AND pipeline IS NOT NULL AND failed_runs > 0
    ), failure AS (
        SELECT pipeline, array_agg(backfill_id ORDER BY backfill_id DESC) AS ids
        FROM grid JOIN with_failures USING (pipeline) WHERE ranges && failed GROUP BY pipeline
    ), whole AS MATERIALIZED (
        SELECT pipeline, p, h, assets, rows, failed, ids,
               array_position('{failing,late,stale,ok,off}', h.status) AS urgency
        FROM @extschema@.backfill_pipelines p
        FULL JOIN @extschema@.backfill_health h USING (pipeline)
        FULL JOIN backfill_catalog.overview_assets() USING (pipeline)
        FULL JOIN grid USING (pipeline) FULL JOIN failure USING (pipeline)
    ), ranked AS (
        SELECT *, row_number() OVER (ORDER BY urgency, pipeline) AS n FROM whole WHERE urgency IS NOT NULL
    ), health (items) AS MATERIALIZED (
        SELECT backfill_catalog.overview_fit(
            ARRAY(SELECT backfill_catalog.overview_health(p, h) FROM ranked ORDER BY n), room / 3)
    ), limits (most_intervals, most_pipelines) AS MATERIALIZED (
        -- With many assets the grids get shorter, so that even fragmented ones take half of the room.
        SELECT least(400, greatest(60, room / 2 / (SELECT sum(cardinality(rows)) FROM grid) - 60))::int,
               json_array_length(items::json)
        FROM health
    )
    SELECT format('"counts":%s,"pipelines":%s,"details":%s',
        (SELECT coalesce(json_object_agg(status, pipelines), '{}')
         FROM (SELECT (h).status, count(*) AS pipelines FROM ranked GROUP BY 1) counted),
        items,
        backfill_catalog.overview_fit(ARRAY(
            SELECT json_build_object(
                       'assets', coalesce(assets, '{}'),
                       'grids', CASE WHEN rows IS NULL THEN '{}'
                                     ELSE backfill_catalog.grids(p, rows, most_intervals) END,
                       -- What comes after is not due, or a tick will queue it even if it is loaded.
                       'freeUntil', date_part('epoch', least(
                           backfill_catalog.grid_due(p), CASE WHEN (p).scheduled THEN (p).next_interval_start END)),
                       'unmended', json_build_object('ids', coalesce(ids[:50], '{}'), 'isWhole', ids[51] IS NULL),
                       'errors', backfill_catalog.overview_errors(ids[:10], failed, (p).timezone))::text
            FROM ranked, limits WHERE n <= most_pipelines ORDER BY n),
            room - backfill_catalog.report_bytes(items)))
    FROM health;
END;

CREATE FUNCTION backfill_catalog.overview_data() RETURNS text
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT format('{"about":%s,%s,%s}',
                  json_build_object(
                      'database', current_database(), 'role', current_user, 'timezone', timezone,
                      'prefix', backfill_catalog.report_prefix(),
                      'savedAt', backfill_catalog.report_clock(statement_timestamp(), timezone)),
                  backfills,
                  backfill_catalog.overview_pipelines(1850000 - backfill_catalog.report_bytes(backfills)))
    FROM backfill_catalog.zone() timezone, backfill_catalog.overview_backfills(timezone, 250000) backfills;
END;
