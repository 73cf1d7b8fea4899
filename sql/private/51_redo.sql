-- reprocess => 'stale': which intervals of which assets a backfill may have to redo.
--
-- Only a run can tell whether its rows change. So the plan supposes that each does, and follows that
-- through the pipeline. Workers then pass over whatever has not become stale when its turn comes.

-- The places of the other assets that write a staging table which one asset uses, or which those do.
CREATE FUNCTION backfill_catalog.fillers_for(tables backfill_catalog.tables[], reader int, staged text[])
RETURNS int[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF staged = '{}' THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        WITH RECURSIVE needed (place) AS (
            SELECT reader
            UNION
            SELECT other FROM needed, generate_subscripts(tables, 1) other
            WHERE (tables[other]).written
                  && ARRAY(SELECT unnest((tables[place]).touched) INTERSECT SELECT unnest(staged)))
        SELECT place FROM needed WHERE place <> reader ORDER BY place);
END
$$;

-- Why an asset is not redone, as a warning, or NULL. It needs those that fill its staging tables.
CREATE FUNCTION backfill_catalog.why_not_redone(
    assets backfill_catalog.backfill_asset[], reader int, fillers int[])
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    place int;
    why   text;
BEGIN
    FOREACH place IN ARRAY reader || fillers LOOP
        SELECT CASE WHEN (assets[place]).excluded THEN 'it is not in this backfill'
                    ELSE backfill_catalog.why_unrepeatable(a) END
        INTO why FROM backfill_catalog.asset a WHERE dataset_id = (assets[place]).dataset_id;
        IF why IS NOT NULL THEN
            RETURN format('asset "%s" is not redone and stays stale, since %s%s', (assets[reader]).asset,
                CASE WHEN place <> reader THEN
                    format('it shares a staging table with asset "%s", and ', (assets[place]).asset) END,
                why || CASE WHEN (assets[place]).excluded THEN '' ELSE
                    '; if running it again is safe, define it with repeatable => true' END);
        END IF;
    END LOOP;
    RETURN NULL;
END
$$;

-- What would be stale in a pipeline's assets if these spans of one of them changed.
CREATE FUNCTION backfill_catalog.stale_after(
    r backfill_catalog.reader, spans tstzmultirange, staged text[], among bigint[])
RETURNS TABLE (reader bigint, stale tstzmultirange) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT n.dataset_id,
           backfill_catalog.spans_of(backfill_catalog.marks_of(n.dataset_id, array_agg(n), 0::bigint, false))
    FROM (SELECT ROW(r.dataset_id, lower(span), upper(span), now(), backfill_catalog.writes_within(
                     r.owner, r.settings, r, lower(span), upper(span), staged))::backfill_catalog.asset_change
          FROM unnest(spans) span OFFSET 0) changes (c),
         backfill_catalog.news_of_asset(c) n
    WHERE n.dataset_id = ANY (among)
    GROUP BY n.dataset_id;
END
$$;

-- Of these spans, the intervals in which an asset would wait for a URI that is not loaded there. One such
-- wait would keep a healing unfinished, and so put off all later ones.
CREATE FUNCTION backfill_catalog.lacking_upstream(a backfill_catalog.backfill_asset, spans tstzmultirange)
RETURNS tstzmultirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(range_agg(tstzrange(
                   lower(backfill_catalog.interval_at(lower(gap), r.schedule, r.timezone)),
                   upper(backfill_catalog.interval_at(upper(gap) - interval '1 microsecond', r.schedule,
                                                      r.timezone)))), '{}')
        FROM unnest(a.depends_on_uri) wanted,
             backfill_catalog.outcomes_within(
                 (SELECT dataset_id FROM backfill_catalog.dataset WHERE uri = wanted), spans) o,
             unnest(spans - coalesce(o.covered + o.skipped, '{}')) gap,
             backfill_catalog.reader r
        WHERE r.dataset_id = a.dataset_id);
END
$$;

-- The time within "bounds" in which a backfill may redo an asset.
CREATE FUNCTION backfill_catalog.may_redo(
    a backfill_catalog.backfill_asset, kind text, bounds tstzmultirange)
RETURNS tstzmultirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    loaded tstzmultirange := CASE WHEN a.excluded THEN '{}'
                                  ELSE backfill_catalog.loaded_within(a.dataset_id, bounds) END;
BEGIN
    RETURN CASE WHEN kind = 'heal' THEN loaded - backfill_catalog.lacking_upstream(a, loaded) ELSE loaded END;
END
$$;

-- Give a draft its plan, from the marks that are to be mended. Nothing is redone outside "bounds".
CREATE FUNCTION backfill_catalog.plan_redo(
    d backfill_catalog.draft, marks backfill_catalog.stale_mark[], bounds tstzmultirange)
RETURNS backfill_catalog.draft LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- An asset whose runs each read the one before would be followed an interval at a time.
    max_steps CONSTANT int := 16;
    b        backfill_catalog.backfill := d.backfill;
    datasets bigint[] := ARRAY(SELECT dataset_id FROM unnest(d.assets));
    nothing  tstzmultirange[] := array_fill('{}'::tstzmultirange, ARRAY[cardinality(datasets)]);
    steps    int[] := array_fill(0, ARRAY[cardinality(datasets)]);
    followed tstzmultirange[] := nothing;
    needed   tstzmultirange[] := nothing;
    loaded   tstzmultirange[];
    planned  tstzmultirange[];
    readers  backfill_catalog.reader[];
    tables   backfill_catalog.tables[];
    staged   text[];
    fillers  int[];
    fresh    tstzmultirange;
    warning  text;
    found    record;
    i        int;
    j        int;
BEGIN
    d.stale := ARRAY(SELECT CASE WHEN a.excluded THEN '{}' ELSE bounds * backfill_catalog.spans_of(
                                ARRAY(SELECT m FROM unnest(marks) m WHERE dataset_id = a.dataset_id)) END
                     FROM unnest(d.assets) a);
    planned := d.stale;
    IF planned <> nothing THEN
        loaded := ARRAY(SELECT backfill_catalog.may_redo(a, b.kind, bounds) FROM unnest(d.assets) a);
        planned := ARRAY(SELECT stale * allowed FROM unnest(planned, loaded) both_of (stale, allowed));
        readers := ARRAY(SELECT backfill_catalog.reader_of(dataset) FROM unnest(datasets) dataset);
        tables := ARRAY(SELECT backfill_catalog.tables_of(r.owner, r.settings, r) FROM unnest(readers) r);
        staged := ARRAY(SELECT unnest(emptied) FROM unnest(tables));
    END IF;

    WHILE planned <> followed LOOP
        i := (SELECT min(n) FROM generate_subscripts(planned, 1) n WHERE planned[n] <> followed[n]);
        fillers := backfill_catalog.fillers_for(tables, i, staged);
        warning := CASE WHEN steps[i] = 0 THEN backfill_catalog.why_not_redone(d.assets, i, fillers) END;
        IF warning IS NOT NULL THEN
            b.warnings := b.warnings || warning;
            loaded[i] := '{}';
            planned[i] := '{}';
            CONTINUE;
        END IF;

        steps[i] := steps[i] + 1;
        IF steps[i] > max_steps THEN
            planned[i] := planned[i] + loaded[i] * multirange(tstzrange(lower(planned[i] - followed[i]), NULL));
        END IF;
        fresh := planned[i] - followed[i];
        followed[i] := planned[i];
        FOREACH j IN ARRAY fillers LOOP
            needed[j] := needed[j] + fresh;
            planned[j] := planned[j] + fresh;
        END LOOP;
        FOR found IN SELECT * FROM backfill_catalog.stale_after(readers[i], fresh, staged, ARRAY(
            SELECT datasets[n] FROM generate_subscripts(datasets, 1) n WHERE NOT planned[n] @> loaded[n]))
        LOOP
            j := array_position(datasets, found.reader);
            planned[j] := planned[j] + found.stale * loaded[j];
        END LOOP;
    END LOOP;

    d.backfill := b;
    d.planned := planned;
    d.needed := needed;
    RETURN d;
END
$$;

CREATE FUNCTION backfill_catalog.has_no_range(r backfill_catalog.request) RETURNS boolean
    LANGUAGE sql IMMUTABLE RETURN num_nonnulls(r.start_at, r.end_at, r.ranges, r.dates) = 0;

-- Add the intervals to a draft that goes by time. The request gets the ranges that they were split from.
CREATE FUNCTION backfill_catalog.draft_time(INOUT r backfill_catalog.request, INOUT d backfill_catalog.draft)
LANGUAGE plpgsql AS $$
DECLARE
    is_open boolean := r.reprocess = 'stale' AND backfill_catalog.has_no_range(r);
    bounds  tstzmultirange := '{[-infinity, infinity)}';
    b       backfill_catalog.backfill;
BEGIN
    IF r.reprocess IN ('missing', 'failed') AND backfill_catalog.has_no_range(r)
       AND NOT backfill_catalog.is_allowed_empty(r, (d.backfill).timezone) THEN
        RAISE null_value_not_allowed USING
            MESSAGE = format('reprocess => %L needs a range to look in', r.reprocess),
            DETAIL = 'start_at, end_at, ranges and dates are all NULL or left out.',
            HINT = 'Pass start_at and end_at. The range can be wide, since only the intervals that need it are run.';
    END IF;
    r := backfill_catalog.with_dates_as_ranges(r, (d.backfill).timezone);
    IF is_open IS NOT TRUE THEN
        d := backfill_catalog.draft_intervals(r, d);
        bounds := coalesce((d.backfill).ranges, '{}');
    END IF;
    IF r.reprocess = 'stale' THEN
        d := backfill_catalog.plan_redo(d, ARRAY(
            SELECT m FROM backfill_catalog.stale_marks((d.backfill).pipeline_id, range_merge(bounds), false) m),
            bounds);
        b := d.backfill;
        b.warnings := b.warnings || backfill_catalog.watch_warnings(b.pipeline_id);
        d.backfill := b;
    END IF;
    IF is_open THEN
        r.ranges := backfill_catalog.all_planned(d);
        r.allow := r.allow || '{empty}';
        r.align := true;
        d := backfill_catalog.draft_intervals(r, d);
        d.widened := false;
    END IF;
END
$$;

-- Note in each run of a new backfill which of its assets are passed over, and which may be.
CREATE FUNCTION backfill_catalog.store_plan(id bigint, d backfill_catalog.draft) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    planned tstzmultirange;
    needed  tstzmultirange;
BEGIN
    FOR i IN 1 .. cardinality(d.assets) LOOP
        planned := d.planned[i];
        needed := d.needed[i];
        INSERT INTO backfill_catalog.asset_run (backfill_id, run_id, asset, status, is_optional)
        SELECT id, run_id, (d.assets[i]).asset, CASE WHEN planned && span THEN 'queued' ELSE 'skipped' END, true
        FROM backfill_catalog.run, tstzrange(interval_start, interval_end) span
        WHERE backfill_id = id AND NOT needed && span;
    END LOOP;
END
$$;

-- For a retry: leave out the assets that the backfill was to redo, but that are no longer repeatable.
CREATE FUNCTION backfill_catalog.without_unrepeatable(id bigint, assets backfill_catalog.backfill_asset[])
RETURNS backfill_catalog.backfill_asset[] LANGUAGE plpgsql AS $$
DECLARE
    kept    text[] := ARRAY(SELECT asset FROM unnest(assets) WHERE NOT left_out);
    name    text;
    warning text;
BEGIN
    FOR i IN 1 .. cardinality(assets) LOOP
        name := (assets[i]).asset;
        CONTINUE WHEN (assets[i]).excluded OR NOT EXISTS (
            SELECT FROM backfill_catalog.asset_run WHERE backfill_id = id AND asset = name AND status <> 'skipped');
        warning := backfill_catalog.why_not_redone(assets, i, '{}'::int[]);
        IF warning IS NOT NULL THEN
            RAISE WARNING USING MESSAGE = warning;
            kept := array_remove(kept, name);
        END IF;
    END LOOP;
    RETURN backfill_catalog.leave_out(assets, kept);
END
$$;

-- What a run of a draft would do, for backfill_preview.
CREATE FUNCTION backfill_catalog.describe_redo(
    assets text[], stale tstzmultirange[], planned tstzmultirange[], span tstzrange)
RETURNS text LANGUAGE sql IMMUTABLE
RETURN (SELECT concat_ws('; ', 'stale: ' || string_agg(asset, ', ') FILTER (WHERE is_stale && span),
                         'if rows change: ' || string_agg(asset, ', ') FILTER (WHERE NOT is_stale && span))
        FROM unnest(assets, stale, planned) a (asset, is_stale, is_planned) WHERE is_planned && span);
