-- Looking at a backfill before it runs. Nothing here stores anything.

CREATE FUNCTION backfill_catalog.do_preview(r backfill_catalog.request)
RETURNS TABLE (n bigint, interval_start timestamptz, interval_end timestamptz, will_run boolean,
               note text, params jsonb, label text)
LANGUAGE plpgsql AS $$
DECLARE
    most     bigint := current_setting('backfill.max_runs');
    d        backfill_catalog.draft := backfill_catalog.draft_work(r);
    b        backfill_catalog.backfill := d.backfill;
    now      timestamptz := clock_timestamp();
    settings jsonb := backfill_catalog.in_zone(r.settings, b.timezone);
    names    text[] := ARRAY(SELECT asset FROM unnest(d.assets));
    split    record;
BEGIN
    IF backfill_catalog.goes_by_time(r) THEN
        split := backfill_catalog.draft_time(r, d);
        r := split.r;
        d := split.d;
        PERFORM backfill_catalog.warn(coalesce((d.backfill).warnings, '{}'));
    ELSE
        -- Batches that size themselves cannot be foretold, so a few stand for them.
        SELECT * INTO split FROM backfill_catalog.draft_pieces(
            r, d, CASE WHEN r.batch_size IS NULL THEN 10 ELSE most END);
        d := split.draft;
    END IF;
    b := d.backfill;
    IF b.total_runs > 0 OR d.is_empty THEN
        d := backfill_catalog.validate_draft(d);
        PERFORM backfill_catalog.warn((d.backfill).sql_warnings);
    END IF;
    PERFORM backfill_catalog.warn(backfill_catalog.replication_warnings());

    IF b.splitting IS NOT NULL THEN
        RETURN QUERY
        SELECT p.n, NULL::timestamptz, NULL::timestamptz, true,
               CASE WHEN r.over IS NULL THEN NULL
                    WHEN NOT piece ? 'first' THEN 'drawn into batches as the work goes'
                    WHEN r.batch_size IS NULL THEN 'an example: batches size themselves' END,
               backfill_catalog.markers(r.caller, settings, b.params, NULL::timestamptz,
                                        NULL::timestamptz, NULL::text, 'main'::text, b.splitting, piece),
               backfill_catalog.label(b.splitting, piece, NULL, NULL, NULL)
        FROM unnest(split.pieces) WITH ORDINALITY p (piece, n);
        RETURN;
    END IF;
    RETURN QUERY
    SELECT i.n, i.interval_start, i.interval_end, i.wanted AND i.n <= b.total_runs,
           CASE WHEN i.n > b.total_runs THEN 'has not begun'
                WHEN NOT i.wanted AND r.reprocess = 'missing' THEN 'already covered'
                WHEN NOT i.wanted AND r.reprocess = 'stale' THEN 'nothing to redo'
                WHEN r.reprocess = 'stale' THEN backfill_catalog.describe_redo(
                    names, d.stale, d.planned, tstzrange(i.interval_start, i.interval_end))
                WHEN NOT i.wanted THEN 'has not failed'
                WHEN i.interval_start > now THEN 'in the future'
                WHEN i.interval_end > now THEN 'in progress' END,
           backfill_catalog.markers(r.caller, settings, b.params, i.interval_start, i.interval_end,
                                    b.pipeline, CASE WHEN b.pipeline IS NULL THEN 'main' END,
                                    NULL::jsonb, NULL::jsonb),
           backfill_catalog.label(NULL, NULL, i.interval_start, i.interval_end, b.timezone)
    FROM backfill_catalog.draft_runs(r, d, least(b.total_runs + b.left_out, most)) i;
END
$$;

-- One asset of one run, for the caller to execute or explain (src/api/dry_run.c).
CREATE TYPE backfill_catalog.dry_run_part AS (
    n              bigint,              -- the run's place
    interval_start timestamptz,
    interval_end   timestamptz,
    pipeline       text,
    asset          text,
    statement      text,
    checks         text[],
    depends_on     text[],
    excluded       boolean,
    params         jsonb,
    skip_unchanged boolean,
    settings       jsonb,
    depends_on_past boolean,            -- the backfill's
    asset_depends_on_past boolean,
    splitting      jsonb,
    piece          jsonb,
    label          text,
    max_rows       int                  -- of backfill_diff
);

-- Either the spans or the pieces are NULL.
CREATE FUNCTION backfill_catalog.dry_run_parts(
    r backfill_catalog.request, d backfill_catalog.draft, spans tstzrange[], pieces jsonb[])
RETURNS SETOF backfill_catalog.dry_run_part LANGUAGE plpgsql AS $$
DECLARE
    b backfill_catalog.backfill := d.backfill;
BEGIN
    -- Executed as the caller, the owner's SQL would get the caller's privileges. Executed as the
    -- owner, its errors and plans would show the caller what only the owner may see.
    IF b.owner::oid <> r.caller THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('only its owner may execute or explain the SQL of pipeline "%s"', b.pipeline),
            HINT = format('Connect as the role %I.', b.owner_name);
    END IF;
    RETURN QUERY
    SELECT n, lower(span), upper(span), b.pipeline, a.asset, a.statement, a.checks, a.depends_on,
           a.excluded OR coalesce(NOT d.planned[a.position] && span, false), b.params, b.skip_unchanged, backfill_catalog.in_zone(a.settings, b.timezone),
           b.depends_on_past, a.depends_on_past, b.splitting, piece,
           backfill_catalog.label(b.splitting, piece, lower(span), upper(span), b.timezone),
           coalesce(r.max_rows, 1000)
    FROM unnest(spans, pieces) WITH ORDINALITY runs (span, piece, n), unnest(d.assets) a
    ORDER BY n, a.position;
END
$$;

CREATE FUNCTION backfill_catalog.do_dry_run(r backfill_catalog.request)
RETURNS SETOF backfill_catalog.dry_run_part LANGUAGE plpgsql AS $$
DECLARE
    d      backfill_catalog.draft := backfill_catalog.draft_work(r);
    most   bigint := coalesce(r.max_intervals, 31);
    split  record;
    spans  tstzrange[];
    pieces jsonb[];
BEGIN
    IF backfill_catalog.goes_by_time(r) THEN
        split := backfill_catalog.draft_time(r, d);
        r := split.r;
        d := backfill_catalog.validate_draft(split.d);
        spans := ARRAY(SELECT tstzrange(interval_start, interval_end)
                       FROM backfill_catalog.draft_runs(r, d, (d.backfill).total_runs)
                       WHERE wanted LIMIT most + 1);
    ELSE
        SELECT * INTO split FROM backfill_catalog.draft_pieces(r, d, most);
        d := backfill_catalog.validate_draft(split.draft);
        pieces := split.pieces;
    END IF;
    PERFORM backfill_catalog.warn((d.backfill).warnings || (d.backfill).sql_warnings);
    IF coalesce(cardinality(spans), cardinality(pieces)) > most THEN
        RAISE NOTICE 'executing only the first %',
            backfill_catalog.count_of(most, CASE WHEN spans IS NULL THEN 'run' ELSE 'interval' END)
            USING HINT = 'Raise max_intervals to see more.';
    END IF;
    RETURN QUERY SELECT * FROM backfill_catalog.dry_run_parts(r, d, spans[:most], pieces[:most]);
END
$$;

CREATE FUNCTION backfill_catalog.do_diff(r backfill_catalog.request)
RETURNS SETOF backfill_catalog.dry_run_part LANGUAGE plpgsql AS $$
BEGIN
    -- Rows are captured as for keep_undo, so the same SQL is refused and warned of.
    r.keep_undo := '1 day';
    RETURN QUERY SELECT * FROM backfill_catalog.do_dry_run(r);
END
$$;

CREATE FUNCTION backfill_catalog.do_explain(r backfill_catalog.request)
RETURNS SETOF backfill_catalog.dry_run_part LANGUAGE plpgsql AS $$
DECLARE
    d    backfill_catalog.draft := backfill_catalog.draft_work(r);
    zone text := (d.backfill).timezone;
    at   timestamptz := backfill_catalog.instant(r.at, zone);
BEGIN
    IF at IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'at must not be null',
            HINT = 'Pass a date or a time in the interval to explain.';
    END IF;
    -- A step that cannot be aligned is cut short where the range ends, so leave room for a whole one.
    r.ranges := multirange(tstzrange(at, at + greatest(r.step, '1 microsecond')));
    RETURN QUERY SELECT * FROM backfill_catalog.dry_run_parts(r, d, ARRAY(
        SELECT tstzrange(interval_start, interval_end) FROM backfill_catalog.draft_runs(r, d, 1::bigint)),
        NULL::jsonb[]);
END
$$;
