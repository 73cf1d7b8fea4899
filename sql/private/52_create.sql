-- Creating a backfill.

CREATE FUNCTION backfill_catalog.store_assets(id bigint, assets backfill_catalog.backfill_asset[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO backfill_catalog.backfill_asset
        (backfill_id, asset, position, dataset_id, statement, checks, allow, depends_on,
         depends_on_uri, wait_for, wait_timeout, settings, excluded, reads_back, reads_ahead,
         depends_on_past, predates_reach, left_out)
    SELECT id, asset, position, dataset_id, statement, checks, allow, depends_on, depends_on_uri,
           wait_for, wait_timeout, settings, excluded, reads_back, reads_ahead, depends_on_past,
           predates_reach, left_out
    FROM unnest(assets);
END
$$;

-- Returns false if another transaction has just used the idempotency key. If the caller's snapshot
-- cannot show that backfill, ON CONFLICT raises a serialization failure instead.
CREATE FUNCTION backfill_catalog.insert_backfill(b backfill_catalog.backfill) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO backfill_catalog.backfill
        (backfill_id, version, tally_epoch, state, abandoned, name, kind, pipeline_id, pipeline,
         owner, owner_name, idempotency_key, request, warnings, sql_warnings, left_out,
         ranges, timezone, split, longest, aligned_to, total_runs, newest_first,
         depends_on_past, params, skip_unchanged, parallelism, retries, retry_delay,
         timeout, max_failures, sleep, max_replica_lag, yield_after, hold_while,
         settings, created_at, doubts, gentle, splitting, estimated_keys, batch_size, batch_time,
         on_success, on_failure, closing_settings, keep_undo, undoes)
    VALUES
        (b.backfill_id, 1, b.tally_epoch, b.state, false, b.name, b.kind, b.pipeline_id, b.pipeline,
         b.owner, b.owner_name, b.idempotency_key, b.request, b.warnings, b.sql_warnings, b.left_out,
         b.ranges, b.timezone, b.split, b.longest, b.aligned_to, b.total_runs, b.newest_first,
         b.depends_on_past, b.params, b.skip_unchanged, b.parallelism, b.retries, b.retry_delay,
         b.timeout, b.max_failures, b.sleep, b.max_replica_lag, b.yield_after, b.hold_while,
         b.settings, b.created_at, b.doubts, b.gentle, b.splitting, b.estimated_keys, b.batch_size,
         b.batch_time, b.on_success, b.on_failure, b.closing_settings, b.keep_undo, b.undoes)
    ON CONFLICT (owner, idempotency_key) WHERE idempotency_key IS NOT NULL AND owner::oid <> 0
    DO NOTHING;
    RETURN FOUND;
END
$$;

-- Store a draft with its runs, to start at commit. This neither plans nor runs its SQL. Returns
-- the row, which is all NULL if another transaction has just used the idempotency key. "pieces" are
-- those of its runs, unless it goes by time.
CREATE FUNCTION backfill_catalog.store_draft(
    r backfill_catalog.request, d backfill_catalog.draft, pieces jsonb[])
RETURNS backfill_catalog.backfill LANGUAGE plpgsql AS $$
DECLARE
    b    backfill_catalog.backfill := d.backfill;
    runs bigint;
BEGIN
    PERFORM backfill_catalog.pass_over_backfill_ids();
    b.backfill_id := nextval('backfill_catalog.backfill_id_seq');
    b.tally_epoch := 1;
    b.created_at := clock_timestamp();
    b.request := coalesce(b.request, '{}');
    b.warnings := b.warnings || backfill_catalog.option_warnings(b) || backfill_catalog.replication_warnings();
    IF NOT backfill_catalog.insert_backfill(b) THEN
        RETURN NULL;
    END IF;
    PERFORM backfill_catalog.store_assets(b.backfill_id, d.assets);

    IF pieces IS NULL THEN
        INSERT INTO backfill_catalog.run (backfill_id, run_id, interval_start, interval_end)
        SELECT b.backfill_id, nextval('backfill_catalog.run_id_seq'), interval_start, interval_end
        FROM backfill_catalog.draft_runs(r, d, b.total_runs) WHERE wanted;
    ELSE
        INSERT INTO backfill_catalog.run (backfill_id, run_id, piece)
        SELECT b.backfill_id, nextval('backfill_catalog.run_id_seq'), piece FROM unnest(pieces) piece;
    END IF;
    GET DIAGNOSTICS runs = ROW_COUNT;
    UPDATE backfill_catalog.backfill SET total_runs = runs
    WHERE backfill_id = b.backfill_id AND total_runs <> runs;
    b.total_runs := runs;
    PERFORM backfill_catalog.store_plan(b.backfill_id, d) WHERE d.planned IS NOT NULL;

    INSERT INTO backfill_catalog.tally (backfill_id, epoch, queued)
    VALUES (b.backfill_id, b.tally_epoch, runs);
    PERFORM backfill_catalog.activate(b.backfill_id);
    UPDATE backfill_catalog.activation SET reach = d.reach
    WHERE backfill_id = b.backfill_id AND d.reach IS NOT NULL;
    PERFORM backfill_catalog.record_action(r, b.owner::oid, 'create'::text, b.backfill_id,
        NULL::bigint, b.request - 'span' || jsonb_build_object('runs', runs, 'kind', b.kind));
    PERFORM backfill_catalog.notify(b.backfill_id, 'created'::text);

    IF runs = 0 THEN
        PERFORM backfill_catalog.finish(b.backfill_id);
    ELSIF b.state = 'active' THEN
        PERFORM backfill_catalog.wake_scheduler();
    END IF;
    RETURN b;
END
$$;

-- A request in a form that does not depend on how its times were spelt.
CREATE FUNCTION backfill_catalog.canonical(r backfill_catalog.request, zone text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    spans tstzmultirange := r.ranges;
BEGIN
    IF NOT backfill_catalog.goes_by_time(r) OR backfill_catalog.is_allowed_empty(r, zone)
       OR r.reprocess = 'stale' AND backfill_catalog.has_no_range(r)
    THEN
        spans := '{}';
    ELSIF spans IS NULL THEN
        spans := multirange(backfill_catalog.span(r.start_at, r.end_at, zone));
    END IF;
    r.start_at := NULL;
    r.end_at := NULL;
    r.ranges := NULL;
    RETURN backfill_catalog.arguments(r) || jsonb_build_object(
        'timezone', zone,
        'span', ARRAY(SELECT extract(epoch FROM edge)
                      FROM unnest(spans) span, unnest(ARRAY[lower(span), upper(span)]) edge));
END
$$;

-- The backfill that an idempotency key stands for, if any.
CREATE FUNCTION backfill_catalog.find_repeat(b backfill_catalog.backfill) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    first backfill_catalog.backfill;
BEGIN
    SELECT * INTO first FROM backfill_catalog.backfill
    WHERE owner::oid = b.owner::oid AND owner::oid <> 0 AND idempotency_key = b.idempotency_key;
    IF first.request <> b.request THEN
        RAISE unique_violation USING
            MESSAGE = format('idempotency key "%s" belongs to backfill %s, which is a different request',
                             b.idempotency_key, first.backfill_id),
            DETAIL = format('They differ in: %s.', (
                SELECT string_agg(CASE key WHEN 'span' THEN 'the range' ELSE key END, ', ')
                FROM jsonb_object_keys(first.request || b.request) key
                WHERE first.request -> key IS DISTINCT FROM b.request -> key));
    ELSIF FOUND THEN
        RAISE NOTICE 'backfill % already has idempotency key "%"', first.backfill_id, b.idempotency_key;
    END IF;
    RETURN first.backfill_id;
END
$$;

-- A bound such as 2025030816 is refused, but version 0.1.0 read it as 202503-08-16. A request whose
-- idempotency key is taken creates nothing, so it is read in that way, and can still be a repeat.
CREATE FUNCTION backfill_catalog.with_bounds_as_stored(r backfill_catalog.request, role oid)
RETURNS backfill_catalog.request LANGUAGE plpgsql AS $$
DECLARE
    digits CONSTANT text := '^\s*(\d{3}|\d{5,6})(\d\d)(\d\d)(?!\d)';
BEGIN
    IF (r.start_at ~ digits OR r.end_at ~ digits) AND EXISTS (
        SELECT FROM backfill_catalog.backfill
        WHERE owner::oid = role AND owner::oid <> 0 AND idempotency_key = r.idempotency_key)
    THEN
        r.start_at := regexp_replace(r.start_at, digits, '\1-\2-\3');
        r.end_at := regexp_replace(r.end_at, digits, '\1-\2-\3');
    END IF;
    RETURN r;
END
$$;

-- Whether an idempotency key stands for a request that could hold an argument of so many bytes
-- (src/api/argument_limits.c). The request is stored as jsonb, where an argument can be smaller than
-- it was as passed: an array's elements lose their padding. None shrinks to less than half, so a
-- request under bytes / 2 cannot hold it.
CREATE FUNCTION backfill_catalog.may_be_repeat(caller oid, key text, bytes bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM backfill_catalog.backfill
        WHERE owner::oid = ANY (ARRAY(SELECT oid FROM pg_roles WHERE pg_has_role(caller, oid, 'USAGE')))
          AND owner::oid <> 0 AND idempotency_key = key
          -- Concatenating undoes the compression.
          AND pg_column_size(request || '{}') >= bytes / 2);
END
$$;

CREATE FUNCTION backfill_catalog.announce(
    r backfill_catalog.request, d backfill_catalog.draft, b backfill_catalog.backfill)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    runs   record;
    notice text;
    work   text;
BEGIN
    IF d.widened THEN
        RAISE NOTICE 'range widened to whole intervals: % (%)', d.range, b.timezone
            USING HINT = 'Pass align => false to keep the range as given.';
    END IF;
    IF b.ranges @> b.created_at THEN
        RAISE NOTICE 'the range includes the interval now in progress, whose data may be incomplete';
    END IF;
    PERFORM backfill_catalog.warn(b.warnings || b.sql_warnings);

    IF b.total_runs = 0 AND r.reprocess = 'stale' THEN
        RAISE NOTICE 'backfill % created with no runs: nothing %', b.backfill_id,
            CASE WHEN EXISTS (SELECT FROM unnest(d.stale) spans WHERE NOT isempty(spans))
                 THEN 'that is stale can be redone' ELSE 'is stale' END
            || CASE WHEN EXISTS (SELECT FROM unnest(d.assets) WHERE excluded) THEN ' in the chosen assets' ELSE '' END
            USING HINT = 'An asset becomes stale only once its stale upstreams are redone. backfill_stale lists those.';
        RETURN;
    ELSIF b.total_runs = 0 AND d.is_empty THEN
        RAISE NOTICE 'backfill % created with no runs: %', b.backfill_id,
            CASE WHEN b.splitting IS NULL THEN 'the range is empty' ELSE 'for_each returned no rows' END;
        RETURN;
    ELSIF b.total_runs = 0 THEN
        RAISE NOTICE 'backfill % created with no runs: nothing %, % (%)', b.backfill_id,
            CASE r.reprocess WHEN 'missing' THEN 'is missing' ELSE 'has failed' END,
            d.range, b.timezone;
        RETURN;
    END IF;

    runs := backfill_catalog.describe_order(b, d);
    work := CASE WHEN b.splitting IS NOT NULL THEN backfill_catalog.describe_pieces(b) ELSE
        format('%s %s, %s (%s)', backfill_catalog.count_of(b.total_runs, 'run'::text),
               format(CASE WHEN d.schedule IS NULL THEN 'of %s' ELSE 'on the schedule "%s"' END, b.split),
               d.range, b.timezone) END;
    notice := format('backfill %s created: %s, %s at a time%s%s%s', b.backfill_id, work, runs.width,
        CASE WHEN b.gentle THEN ', gentle' END, CASE b.state WHEN 'paused' THEN ', paused' END,
        '; ' || runs.reason);
    IF runs.hint IS NULL THEN
        RAISE NOTICE '%', notice;
    ELSE
        RAISE NOTICE '%', notice USING HINT = runs.hint;
    END IF;
END
$$;

-- Make whoever drops the pipeline, or one of its assets, either come first or see the new backfill.
CREATE FUNCTION backfill_catalog.keep_pipeline(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    id bigint;
BEGIN
    SELECT pipeline_id INTO id FROM backfill_catalog.pipeline
    WHERE name = r.work AND pg_has_role(r.caller, owner, 'USAGE') FOR KEY SHARE;

    -- A transaction's snapshot is older than that lock, and may show an asset that has since been
    -- dropped. Locking its deleted dataset raises a serialization failure.
    IF FOUND AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM FROM backfill_catalog.dataset JOIN backfill_catalog.asset USING (dataset_id)
        WHERE pipeline_id = id FOR KEY SHARE OF dataset;
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.do_create(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    d      backfill_catalog.draft;
    b      backfill_catalog.backfill;
    stored backfill_catalog.backfill;
    given  backfill_catalog.request;
    split  record;
    pieces jsonb[];
    repeat bigint;
BEGIN
    PERFORM backfill_catalog.require_usage(r.caller);
    PERFORM backfill_catalog.keep_pipeline(r);
    d := backfill_catalog.draft_work(r);
    b := d.backfill;
    PERFORM backfill_catalog.require_login(b.owner::oid, b.owner_name);
    r := backfill_catalog.with_bounds_as_stored(r, b.owner::oid);
    r := backfill_catalog.with_dates_as_ranges(r, b.timezone);
    given := r;
    IF backfill_catalog.goes_by_time(r) THEN
        split := backfill_catalog.draft_time(r, d);
        r := split.r;
        d := split.d;
    END IF;
    b := d.backfill;
    b.request := backfill_catalog.canonical(given, b.timezone);
    d.backfill := b;

    LOOP
        repeat := backfill_catalog.find_repeat(b);
        IF repeat IS NOT NULL THEN
            RETURN repeat;
        END IF;
        IF pieces IS NULL AND NOT backfill_catalog.goes_by_time(r) THEN
            SELECT * INTO split FROM backfill_catalog.draft_pieces(r, d, NULL::bigint);
            d := split.draft;
            -- All of a table's keys are one run, until workers draw batches from it.
            pieces := CASE WHEN r.over IS NULL THEN split.pieces ELSE ARRAY['{}'::jsonb] END;
        END IF;
        d := backfill_catalog.validate_draft(d);
        stored := backfill_catalog.store_draft(r, d, pieces);
        EXIT WHEN stored.backfill_id IS NOT NULL;
    END LOOP;
    PERFORM backfill_catalog.announce(r, d, stored);
    RETURN stored.backfill_id;
END
$$;
