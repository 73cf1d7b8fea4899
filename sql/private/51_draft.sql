-- From a request to the backfill that it asks for, before anything is stored.

CREATE TYPE backfill_catalog.draft AS (
    backfill    backfill_catalog.backfill,          -- without an id; total_runs is before "reprocess"
    assets      backfill_catalog.backfill_asset[],  -- in the order of their positions
    schedule    text,                               -- the caller's, or else the pipeline's
    sample      tstzrange[],                        -- the first intervals; NULL for each of the pieces
    pieces      jsonb[],                            -- the first batches or values; NULL by time
    reach       jsonb,                              -- as in findings, once it is validated
    widened     boolean,
    is_empty    boolean,                            -- it may have no runs at all
    range       text,                               -- in words
    -- With reprocess => 'stale', for each asset: the time that is stale, that which it may redo, and that
    -- in which it must run since another needs its staging table (51_redo.sql).
    stale       tstzmultirange[],
    planned     tstzmultirange[],
    needed      tstzmultirange[]
);

CREATE FUNCTION backfill_catalog.all_planned(d backfill_catalog.draft) RETURNS tstzmultirange
    LANGUAGE sql IMMUTABLE RETURN (SELECT range_agg(spans) FROM unnest(d.planned) spans);

-- An asset's definition as a backfill holds it, with the checks and "allow" that a request adds.
CREATE FUNCTION backfill_catalog.draft_asset(
    defined backfill_catalog.asset, more_checks text[], more_allowed text[], excluded text[])
RETURNS backfill_catalog.backfill_asset LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    a backfill_catalog.backfill_asset;
BEGIN
    a.asset := defined.name;
    a.position := defined.position;
    a.dataset_id := defined.dataset_id;
    a.statement := defined.statement;
    a.checks := coalesce(defined.checks || more_checks, '{}');
    a.allow := coalesce(defined.allow || more_allowed, '{}');
    a.depends_on := coalesce(defined.depends_on, '{}');
    a.depends_on_uri := coalesce(defined.depends_on_uri, '{}');
    a.wait_for := defined.wait_for;
    a.wait_timeout := defined.wait_timeout;
    a.settings := defined.settings;
    a.excluded := coalesce(defined.name = ANY (excluded), false);
    a.left_out := false;
    a.reads_back := defined.reads_back;
    a.reads_ahead := defined.reads_ahead;
    a.depends_on_past := coalesce(defined.depends_on_past, false);
    a.predates_reach := coalesce(defined.predates_reach, false);
    RETURN a;
END
$$;

-- A pipeline's assets as they are now.
CREATE FUNCTION backfill_catalog.assets_of_pipeline(
    id bigint, more_checks text[], more_allowed text[], excluded text[])
RETURNS backfill_catalog.backfill_asset[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT backfill_catalog.draft_asset(defined, more_checks, more_allowed, excluded)
                 FROM backfill_catalog.asset defined WHERE pipeline_id = id ORDER BY position);
END
$$;

-- The one asset of bare SQL.
CREATE FUNCTION backfill_catalog.assets_of_sql(r backfill_catalog.request)
RETURNS backfill_catalog.backfill_asset[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    main backfill_catalog.asset;
BEGIN
    main.name := 'main';
    main.position := 1;
    main.statement := r.work;
    main.settings := r.settings;
    RETURN ARRAY[backfill_catalog.draft_asset(main, r.checks, r.allow, r.exclude)];
END
$$;

CREATE FUNCTION backfill_catalog.require_assets(
    assets backfill_catalog.backfill_asset[], wanted text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    known   text[] := ARRAY(SELECT asset FROM unnest(assets));
    unknown text := (SELECT name FROM unnest(wanted) name WHERE name <> ALL (known) LIMIT 1);
BEGIN
    IF unknown IS NOT NULL THEN
        RAISE undefined_object USING MESSAGE = format('asset "%s" does not exist', unknown),
            HINT = format('The assets are: %s.',
                          backfill_catalog.clip(array_to_string(known, ', '), 500));
    END IF;
END
$$;

-- A request's own options, then its pipeline's, then the defaults. Zero switches a limit off.
CREATE FUNCTION backfill_catalog.with_options(
    r backfill_catalog.request, p backfill_catalog.pipeline)
RETURNS backfill_catalog.backfill LANGUAGE plpgsql AS $$
DECLARE
    b backfill_catalog.backfill;
BEGIN
    b.name := r.name;
    b.kind := 'manual';
    b.state := CASE WHEN r.paused THEN 'paused' ELSE 'active' END;
    b.pipeline_id := p.pipeline_id;
    b.pipeline := p.name;
    b.owner := coalesce(p.owner::oid, r.caller);
    b.owner_name := coalesce((SELECT rolname FROM pg_roles WHERE oid = b.owner::oid), p.owner_name);
    b.idempotency_key := r.idempotency_key;
    b.timezone := backfill_catalog.zone(coalesce(r.timezone, p.timezone));
    b.newest_first := coalesce(r.newest_first, false);
    b.depends_on_past := coalesce(r.depends_on_past, p.depends_on_past, false);
    b.params := coalesce(p.params || r.params, r.params, p.params);
    b.skip_unchanged := coalesce(r.skip_unchanged, true);
    b.parallelism := coalesce(r.parallelism, p.parallelism, 4);
    b.retries := coalesce(r.retries, p.retries, 0);
    b.retry_delay := coalesce(r.retry_delay, p.retry_delay, '10 s');
    b.timeout := nullif(coalesce(r.timeout, p.timeout), '0');
    b.max_failures := coalesce(r.max_failures, p.max_failures);
    b.sleep := nullif(coalesce(r.sleep, p.sleep), '0');
    b.max_replica_lag := nullif(coalesce(r.max_replica_lag, p.max_replica_lag), '0');
    b.yield_after := nullif(coalesce(r.yield_after, p.yield_after), '0');
    b.hold_while := nullif(coalesce(r.hold_while, p.hold_while), '');
    b.settings := CASE WHEN r.hold_while <> '' THEN r.settings
                       ELSE coalesce(p.settings, r.settings) END;
    b.keep_undo := nullif(coalesce(r.keep_undo, p.keep_undo), '0');
    b.gentle := coalesce(r.gentle, p.gentle, current_setting('backfill.gentle')::boolean);
    b := backfill_catalog.with_closings(b, p.on_success, p.on_failure, p.settings);
    b := backfill_catalog.with_closings(b, r.on_success, r.on_failure, r.settings);
    b.sql_warnings := '{}';
    b.doubts := '{}';

    IF b.depends_on_past AND b.newest_first THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'depends_on_past cannot be combined with newest_first',
            DETAIL = 'Each run would wait for one that comes after it in the queue.';
    END IF;
    RETURN b;
END
$$;

-- A request to run a pipeline, without the arguments that leave it as it was defined.
CREATE FUNCTION backfill_catalog.beyond_pipeline(
    r backfill_catalog.request, p backfill_catalog.pipeline)
RETURNS backfill_catalog.request LANGUAGE plpgsql STABLE AS $$
BEGIN
    r.work := NULL;
    r.checks := nullif(r.checks, '{}');
    r.allow := nullif(r.allow, '{}');
    r.params := nullif(r.params, '{}');
    r.timezone := nullif(backfill_catalog.zone(coalesce(r.timezone, p.timezone)), p.timezone);
    RETURN r;
END
$$;

-- The draft without its runs.
CREATE FUNCTION backfill_catalog.draft_work(r backfill_catalog.request)
RETURNS backfill_catalog.draft LANGUAGE plpgsql AS $$
DECLARE
    d backfill_catalog.draft;
    p backfill_catalog.pipeline;
BEGIN
    IF r.work IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'work must not be null',
            HINT = 'Pass SQL, or the name of a pipeline.';
    END IF;
    PERFORM backfill_catalog.check_options(r);

    PERFORM backfill_catalog.require_one_split(r);
    IF backfill_catalog.is_name(r.work) THEN
        p := backfill_catalog.find_pipeline(r.caller, r.work);
        IF backfill_catalog.supplies_sql(backfill_catalog.beyond_pipeline(r, p)) THEN
            PERFORM backfill_catalog.require_author(r.caller, p.owner::oid,
                                                    format('pipeline "%s"', p.name));
        END IF;
        d.assets := backfill_catalog.assets_of_pipeline(p.pipeline_id, r.checks, r.allow, r.exclude);
        IF d.assets = '{}' THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('pipeline "%s" has no assets', p.name),
                HINT = 'Add one with backfill_define_asset.';
        ELSIF r.assets IS NOT NULL THEN
            d.assets := backfill_catalog.leave_out(d.assets, backfill_catalog.select_assets(d.assets, r.assets));
        END IF;
    ELSIF r.assets IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'assets needs a pipeline',
            HINT = 'Pass the name of a pipeline as the work, or leave assets out.';
    ELSIF r.reprocess <> 'all' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('reprocess => %L needs a pipeline', r.reprocess),
            DETAIL = 'Coverage is kept for the assets of pipelines only.';
    ELSE
        d.assets := backfill_catalog.assets_of_sql(r);
    END IF;
    PERFORM backfill_catalog.require_assets(d.assets, r.exclude);

    d.backfill := backfill_catalog.with_options(r, p);
    d.schedule := coalesce(r.schedule, CASE WHEN r.step IS NULL THEN p.schedule END);
    RETURN d;
END
$$;

-- A request whose dates, if it has any, have become ranges.
CREATE FUNCTION backfill_catalog.with_dates_as_ranges(r backfill_catalog.request, zone text)
RETURNS backfill_catalog.request LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF r.dates IS NOT NULL THEN
        r.ranges := (SELECT coalesce(range_agg(backfill_catalog.span(day, day, zone)), '{}')
                     FROM (SELECT to_jsonb(unnest(r.dates)) #>> '{}') days (day));
        r.dates := NULL;
    END IF;
    RETURN r;
END
$$;

-- Whether a request has no time in it, and allows that. A reversed range is still a mistake.
CREATE FUNCTION backfill_catalog.is_allowed_empty(r backfill_catalog.request, zone text)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT coalesce('empty' = ANY (r.allow), false) THEN
        RETURN false;
    ELSIF r.ranges IS NOT NULL THEN
        RETURN isempty(r.ranges) AND num_nonnulls(r.start_at, r.end_at) = 0;
    END IF;
    RETURN backfill_catalog.span_is_empty(r.start_at, r.end_at, zone);
END
$$;

-- Add the intervals to a draft. There may be none that have begun.
CREATE FUNCTION backfill_catalog.draft_intervals(
    r backfill_catalog.request, d backfill_catalog.draft)
RETURNS backfill_catalog.draft LANGUAGE plpgsql AS $$
DECLARE
    b backfill_catalog.backfill := d.backfill;
    s record;
BEGIN
    -- With no time in the range, the SQL and the other arguments are judged by those of yesterday.
    d.is_empty := backfill_catalog.is_allowed_empty(r, b.timezone);
    IF d.is_empty THEN
        r.start_at := NULL;
        r.end_at := NULL;
        r.align := true;
        r.ranges := multirange(tstzrange(now() - interval '1 day', now() - interval '1 day', '[]'));
    END IF;
    SELECT * INTO s FROM backfill_catalog.survey(
        r.start_at, r.end_at, r.ranges, r.step, d.schedule, b.timezone, r.align,
        CASE WHEN 'future' = ANY (r.allow) THEN 'infinity' ELSE clock_timestamp() END,
        current_setting('backfill.max_runs')::bigint);

    b.ranges := s.ranges;
    b.split := s.split;
    b.longest := s.longest;
    b.aligned_to := CASE WHEN s.whole_days THEN 'day' ELSE 'none' END;
    b.total_runs := s.runs;
    b.left_out := s.left_out;
    IF d.is_empty THEN
        b.ranges := '{}';
        b.total_runs := 0;
    END IF;
    d.backfill := b;
    d.sample := ARRAY(
        SELECT tstzrange((i).interval_start, (i).interval_end)
        FROM (SELECT backfill_catalog.intervals(r.start_at, r.end_at, r.ranges, r.step, d.schedule,
                                                b.timezone, r.align)
              LIMIT least(s.runs, backfill_catalog.sample_size())) intervals (i));
    d.widened := s.widened AND NOT d.is_empty;
    d.range := s.range;
    RETURN d;
END
$$;

-- The first intervals of a draft, and whether "reprocess" wants each.
CREATE FUNCTION backfill_catalog.draft_runs(
    r backfill_catalog.request, d backfill_catalog.draft, how_many bigint)
RETURNS TABLE (n bigint, interval_start timestamptz, interval_end timestamptz, wanted boolean)
LANGUAGE sql STABLE AS $$
    WITH coverage AS MATERIALIZED (
        SELECT CASE r.reprocess
                   WHEN 'missing' THEN '{(,)}'::tstzmultirange - range_intersect_agg(o.covered)
                   ELSE range_agg(o.failed) END AS to_redo
        FROM unnest(d.assets) a JOIN backfill_catalog.dataset_outcomes o USING (dataset_id)
        WHERE NOT a.excluded AND r.reprocess IN ('missing', 'failed')
        HAVING d.planned IS NULL
        UNION ALL
        SELECT backfill_catalog.all_planned(d) WHERE d.planned IS NOT NULL)
    SELECT (i).n, (i).interval_start, (i).interval_end,
           coalesce(r.reprocess, 'all') = 'all' OR coalesce(
               (SELECT to_redo FROM coverage) && tstzrange((i).interval_start, (i).interval_end), false)
    -- A function in FROM would run to its end first. In the select list, LIMIT stops it.
    FROM (SELECT backfill_catalog.intervals(r.start_at, r.end_at, r.ranges, r.step, d.schedule,
                                            (d.backfill).timezone, r.align)
          WHERE how_many > 0
          LIMIT how_many) intervals (i)
$$;

-- Whether a step such as '24 hours' is carried off midnight by a clock change within the range.
CREATE FUNCTION backfill_catalog.drifts(b backfill_catalog.backfill) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    step interval := b.request ->> 'step';
BEGIN
    RETURN date_trunc('day', step) = '0' AND extract(epoch FROM step) % 86400 = 0
       AND b.aligned_to NOT IN ('day', 'month', 'year')
       AND backfill_catalog.local_time(lower(b.ranges), b.timezone)::time = '00:00'
       AND backfill_catalog.local_time(upper(b.ranges), b.timezone)::time = '00:00';
END
$$;

CREATE FUNCTION backfill_catalog.option_warnings(b backfill_catalog.backfill) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    max_workers int := current_setting('backfill.max_workers');
    max_runs    bigint := current_setting('backfill.max_runs');
    slots       int := current_setting('max_worker_processes')::int - 1;    -- less the scheduler's
    wanted      bigint := least(b.parallelism, CASE WHEN b.estimated_keys IS NULL THEN b.total_runs END);
BEGIN
    RETURN array_remove(ARRAY[
        CASE WHEN b.left_out > 0 THEN
            format('left out %s%s that %s not begun; allow => ''{future}'' includes the future',
                   CASE WHEN b.left_out > max_runs THEN 'at least ' END,
                   backfill_catalog.count_of(b.left_out, 'interval'::text),
                   CASE b.left_out WHEN 1 THEN 'has' ELSE 'have' END) END,
        CASE WHEN backfill_catalog.drifts(b) THEN
            'a step in hours leaves midnight when the clock changes, so a :date can come twice or '
            'not at all; a step in days does not' END,
        CASE WHEN b.parallelism > max_workers AND max_workers BETWEEN 1 AND slots
                  AND (b.request ? 'parallelism' OR wanted > max_workers) THEN
                 format('parallelism is %s, but backfill.max_workers allows %s at a time',
                        b.parallelism, max_workers)
             WHEN wanted > slots THEN
                 format('parallelism is %s, but max_worker_processes allows at most %s at a time',
                        b.parallelism, greatest(slots, 0)) END], NULL);
END
$$;
