-- The overview's grids: for each asset of a pipeline, its states in each of some columns of time.
--
-- A browser knows neither the schedules nor every zone, so the columns are drawn here. They are given
-- by their *edges*: column n lies between edges n and n + 1, and holds whole intervals.
-- Like the reports (80_report.sql), all of this runs as the caller and reads only the public views.

CREATE TYPE backfill_catalog.grid_row AS (
    pipeline text,
    asset    text,
    position int,
    covered  tstzmultirange,
    skipped  tstzmultirange,
    failed   tstzmultirange,
    stale    tstzmultirange,
    pending  tstzmultirange     -- an unfinished backfill is yet to execute it there
);

-- Each asset's state in each run takes several lookups. So in a huge backfill, a run that has not ended
-- counts for all its assets.
CREATE FUNCTION backfill_catalog.grid_pending()
    RETURNS TABLE (pipeline text, asset text, spans tstzmultirange)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT b.pipeline, p.asset, p.spans
    FROM (SELECT backfill_id, pipeline, total_runs > 2000 AS is_huge FROM @extschema@.backfill_status
          WHERE finished_at IS NULL AND pipeline IS NOT NULL AND kind <> 'undo' OFFSET 0) b,
         LATERAL (
             SELECT asset, range_agg(tstzrange(interval_start, interval_end))
             FROM @extschema@.backfill_asset_runs
             WHERE backfill_id = b.backfill_id AND status IN ('queued', 'running') AND NOT b.is_huge
             GROUP BY asset
             UNION ALL
             SELECT asset, (SELECT range_agg(tstzrange(interval_start, interval_end))
                            FROM @extschema@.backfill_runs
                            WHERE backfill_id = b.backfill_id AND status IN ('queued', 'running')
                              AND interval_start IS NOT NULL)
             FROM @extschema@.backfill_statements
             WHERE backfill_id = b.backfill_id AND NOT excluded AND b.is_huge) p (asset, spans);
END;

-- Every asset that the caller may see. Grouping reads each view once, which a join might not.
CREATE FUNCTION backfill_catalog.grid_rows() RETURNS SETOF backfill_catalog.grid_row
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT pipeline, asset, min(position),
           coalesce(range_agg(spans) FILTER (WHERE state = 'covered'), '{}'),
           coalesce(range_agg(spans) FILTER (WHERE state = 'skipped'), '{}'),
           coalesce(range_agg(spans) FILTER (WHERE state = 'failed'), '{}'),
           coalesce(range_agg(spans) FILTER (WHERE state = 'stale'), '{}'),
           coalesce(range_agg(spans) FILTER (WHERE state = 'pending'), '{}')
    FROM (SELECT pipeline, asset, NULL::int, s.state, s.spans
          FROM @extschema@.backfill_coverage,
               LATERAL (VALUES ('covered', covered), ('skipped', skipped), ('failed', failed)) s (state, spans)
          UNION ALL
          SELECT pipeline, asset, NULL, 'stale', range_agg(tstzrange(interval_start, interval_end))
          FROM @extschema@.backfill_stale GROUP BY pipeline, asset
          UNION ALL
          SELECT pipeline, asset, NULL, 'pending', spans FROM backfill_catalog.grid_pending()
          UNION ALL
          SELECT pipeline, asset, position, NULL, NULL FROM @extschema@.backfill_assets
         ) part (pipeline, asset, position, state, spans)
    GROUP BY pipeline, asset HAVING min(position) IS NOT NULL;
END;

-- The end of the last interval that a tick would have queued by now.
CREATE FUNCTION backfill_catalog.grid_due(p @extschema@.backfill_pipelines) RETURNS timestamptz
    LANGUAGE sql STABLE
    RETURN lower(backfill_catalog.interval_at(statement_timestamp() - p.start_delay, p.schedule, p.timezone));

-- A pipeline's history, in whole intervals: from the first that it has tried or was scheduled for to
-- the last, and no further than the one now open. If there is none, its latest fourteen.
CREATE FUNCTION backfill_catalog.grid_history(
    p @extschema@.backfill_pipelines, assets backfill_catalog.grid_row[], due timestamptz)
    RETURNS tstzrange
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT CASE WHEN isempty(known) THEN tstzrange(
                    lower(backfill_catalog.interval_at(due, p.schedule, p.timezone, -14)), due)
                ELSE range_merge(
                    backfill_catalog.interval_at(lower(known), p.schedule, p.timezone),
                    backfill_catalog.interval_at(upper(known) - interval '1 microsecond', p.schedule,
                                                 p.timezone)) END
    FROM (SELECT (coalesce(range_agg(covered + skipped + failed + pending), '{}')
                  + CASE WHEN p.scheduled AND p.scheduled_from < due
                         THEN multirange(tstzrange(p.scheduled_from, due)) ELSE '{}' END)
                 * multirange(tstzrange('0100-01-01 UTC', statement_timestamp()))
          FROM unnest(assets)) history (known);
END;

-- The edges of a history's latest intervals, a column for each. Stepping back through a schedule is
-- slow, so this looks ever further back, and steps forwards.
CREATE FUNCTION backfill_catalog.grid_latest(p @extschema@.backfill_pipelines, history tstzrange, most int)
    RETURNS timestamptz[]
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE attempt (seconds, starts) AS (
        SELECT most * date_part('epoch', upper(last) - lower(last)) / 2, '{}'::timestamptz[]
        FROM backfill_catalog.interval_at(upper(history) - interval '1 microsecond', p.schedule, p.timezone) last
        UNION ALL
        SELECT 2 * seconds, ARRAY(
            SELECT interval_start FROM backfill_catalog.intervals(
                ranges => multirange(tstzrange(to_timestamp(greatest(
                              date_part('epoch', upper(history)) - 2 * seconds,
                              date_part('epoch', lower(history)))), upper(history))),
                schedule => p.schedule, timezone => p.timezone))
        FROM attempt WHERE cardinality(starts) < most AND starts[1] IS DISTINCT FROM lower(history)
    )
    SELECT starts[cardinality(starts) - most + 1:] || upper(history) FROM attempt ORDER BY seconds DESC LIMIT 1;
END;

-- A whole history in about sixty columns at most: one for each hour, day, week or longer, with the
-- intervals that start in it.
CREATE FUNCTION backfill_catalog.grid_whole(p @extschema@.backfill_pipelines, history tstzrange)
    RETURNS TABLE (unit text, edges timestamptz[])
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT unit.name, ARRAY(
        SELECT upper(backfill_catalog.interval_at(interval_start - interval '1 microsecond', p.schedule,
                                                  p.timezone))
        FROM backfill_catalog.intervals(
            ranges => multirange(history), timezone => p.timezone,
            step => nullif(unit.step, '7 days'), schedule => CASE unit.name WHEN 'week' THEN '0 0 * * mon' END)
        WHERE history @> interval_start
        UNION VALUES (lower(history)), (upper(history))
        ORDER BY 1)
    FROM (SELECT * FROM (VALUES ('hour', interval '1 hour'), ('6 hours', '6 hours'), ('day', '1 day'),
                                ('week', '7 days'), ('month', '1 month'), ('quarter', '3 months'),
                                ('year', '1 year'), ('10 years', '10 years'), ('100 years', '100 years'))
                            units (name, step)
          WHERE 60 * step >= upper(history) - lower(history) ORDER BY step LIMIT 1) unit;
END;

-- The columns that some of these spans fall in.
CREATE FUNCTION backfill_catalog.grid_columns(spans tstzmultirange, edges timestamptz[]) RETURNS int4multirange
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT coalesce(range_agg(int4range(width_bucket(lower(span), edges),
                                        width_bucket(upper(span) - interval '1 microsecond', edges), '[]')), '{}')
    FROM unnest(spans * multirange(tstzrange(edges[1], edges[cardinality(edges)]))) span;
END;

-- An asset's cells, as src/report/overview/10_model.js reads them. A cell is the character 63 plus a bit
-- for each state that it has, followed by a count if it repeats. So however fragmented the coverage is, a
-- cell costs a character at most.
CREATE FUNCTION backfill_catalog.grid_cells(a backfill_catalog.grid_row, edges timestamptz[], due timestamptz)
    RETURNS text
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH state (bit, columns) AS MATERIALIZED (
        SELECT bit, backfill_catalog.grid_columns(spans, edges)
        FROM (VALUES (1, a.failed - a.pending), (2, a.stale - a.pending),
                     (4, multirange(tstzrange(NULL, due)) - a.covered - a.skipped - a.failed - a.pending),
                     (8, a.pending), (16, a.skipped - a.pending), (32, a.covered - a.stale - a.pending)
             ) states (bit, spans)
    ), change AS (
        SELECT n, sum(sum(step)) OVER (ORDER BY n)::int AS bits,
               coalesce(lead(n) OVER (ORDER BY n), n) - n AS repeats
        FROM (SELECT n, step FROM state, unnest(columns) part,
                                  LATERAL (VALUES (lower(part), bit), (upper(part), -bit)) ends (n, step)
              UNION ALL VALUES (1, 0), (cardinality(edges), 0)) steps
        GROUP BY n
    )
    SELECT string_agg(concat(chr(63 + bits), nullif(repeats, 1)), '' ORDER BY n) FROM change WHERE repeats > 0;
END;

-- Each edge is given by how far the time and the zone's offset have moved since the one before, in
-- seconds, and by how many edges in a row move like that.
CREATE FUNCTION backfill_catalog.grid_json(
    unit text, edges timestamptz[], assets backfill_catalog.grid_row[], timezone text, due timestamptz)
    RETURNS json
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH move AS (
        SELECT n, at - lag(at, 1, 0) OVER byn AS seconds,
               clock - at - lag(clock - at, 1, 0) OVER byn AS shift
        FROM (SELECT n, date_part('epoch', edge)::bigint,
                     date_part('epoch', backfill_catalog.local_time(edge, timezone))::bigint
              FROM unnest(edges) WITH ORDINALITY e (edge, n) OFFSET 0) reading (n, at, clock)
        WINDOW byn AS (ORDER BY n)
    ), alike AS (
        SELECT min(n) AS n, ARRAY[seconds, shift, count(*)] AS item
        FROM (SELECT *, n - row_number() OVER (PARTITION BY seconds, shift ORDER BY n) AS streak FROM move) m
        GROUP BY seconds, shift, streak
    )
    SELECT json_build_object(
        'unit', unit, 'edges', ARRAY(SELECT item FROM alike ORDER BY n),
        'rows', ARRAY(SELECT backfill_catalog.grid_cells(a, edges, due) FROM unnest(assets) a));
END;

-- A pipeline's grids: that of its latest intervals, and then that of its whole history if it is long.
CREATE FUNCTION backfill_catalog.grids(
    p @extschema@.backfill_pipelines, assets backfill_catalog.grid_row[], most int) RETURNS json[]
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT ARRAY[backfill_catalog.grid_json('interval', latest, assets, p.timezone, due)]
           || ARRAY(SELECT backfill_catalog.grid_json(unit, edges, assets, p.timezone, due)
                    FROM backfill_catalog.grid_whole(p, history)
                    WHERE latest[1] > lower(history) OR cardinality(latest) > 91)
    FROM backfill_catalog.grid_due(p) due, backfill_catalog.grid_history(p, assets, due) history,
         backfill_catalog.grid_latest(p, history, most) latest;
END;
