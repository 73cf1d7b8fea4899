-- Running again: backfill_retry.

-- Bring a backfill of a pipeline up to the pipeline's current SQL, if that still exists. Returns whether
-- its assets have changed.
CREATE FUNCTION backfill_catalog.refresh_definition(b backfill_catalog.backfill) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    given  backfill_catalog.request := jsonb_populate_record(NULL::backfill_catalog.request, b.request);
    old    backfill_catalog.backfill_asset[] := backfill_catalog.assets_of(b.backfill_id);
    new    backfill_catalog.backfill_asset[] := backfill_catalog.assets_of_pipeline(
               b.pipeline_id, given.checks, given.allow,
               ARRAY(SELECT asset FROM unnest(old) WHERE excluded));
    mended backfill_catalog.backfill;
    params jsonb := (SELECT coalesce(p.params || given.params, given.params, p.params)
                     FROM backfill_catalog.pipeline p WHERE pipeline_id = b.pipeline_id);
BEGIN
    -- What was chosen, by name or as stale, stays as it was. So an asset defined since is left out.
    IF given.assets IS NOT NULL OR given.reprocess = 'stale' THEN
        new := backfill_catalog.leave_out(new, ARRAY(SELECT asset FROM unnest(old) WHERE NOT left_out));
    END IF;
    IF given.reprocess = 'stale' THEN
        new := backfill_catalog.without_unrepeatable(b.backfill_id, new);
    END IF;

    -- on_success and on_failure follow the pipeline too, unless the backfill was given its own.
    SELECT (backfill_catalog.with_closings(b,
                CASE WHEN NOT backfill_catalog.has_own_closing(b, 'on_success'::text)
                     THEN coalesce(p.on_success, '') END,
                CASE WHEN NOT backfill_catalog.has_own_closing(b, 'on_failure'::text)
                     THEN coalesce(p.on_failure, '') END,
                p.settings)).*
    INTO mended FROM backfill_catalog.pipeline p WHERE pipeline_id = b.pipeline_id;
    IF FOUND THEN
        b := mended;
        UPDATE backfill_catalog.backfill
        SET on_success = b.on_success, on_failure = b.on_failure, closing_settings = b.closing_settings
        WHERE backfill_id = b.backfill_id;
    END IF;

    IF new <> '{}' AND (params IS DISTINCT FROM b.params OR
           ARRAY(SELECT to_jsonb(a) - 'backfill_id' FROM unnest(new) a) <>
           ARRAY(SELECT to_jsonb(a) - 'backfill_id' FROM unnest(old) a))
    THEN
        b.params := params;
        PERFORM backfill_catalog.replace_assets(b, new);

        -- The new definition may wait for other things, so have every waiting run look again.
        UPDATE backfill_catalog.asset_run
        SET not_before = NULL, waiting_on = NULL, waiting_since = NULL, awaited_uri = NULL
        WHERE backfill_id = b.backfill_id AND waiting_since IS NOT NULL AND status = 'queued';
        PERFORM backfill_catalog.unpark(b.backfill_id);
        RETURN true;
    END IF;
    RETURN false;
END
$$;

-- The assets that a retry is narrowed to.
CREATE FUNCTION backfill_catalog.chosen_assets(r backfill_catalog.request) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    assets backfill_catalog.backfill_asset[] := backfill_catalog.assets_of(r.backfill_id);
    a      backfill_catalog.backfill_asset;
    chosen text[] := ARRAY[r.asset];
BEGIN
    PERFORM backfill_catalog.require_assets(assets, chosen);
    FOREACH a IN ARRAY assets LOOP
        IF a.asset = r.asset AND a.excluded THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('asset "%s" is excluded from backfill %s', r.asset, r.backfill_id),
                HINT = 'Create another backfill to run it.';
        ELSIF r.downstream AND a.depends_on && chosen THEN
            chosen := chosen || a.asset;
        END IF;
    END LOOP;
    RETURN chosen;
END
$$;

-- Forget how these runs' assets ended: those that did not succeed or have been undone, or with
-- "even_success" all. Assets that are not chosen keep their status, and get one if they had none.
--
-- An asset that has been passed over stays so, unless it is "named". Where a backfill redoes what is stale,
-- one that is not optional fills a staging table, which other runs have refilled since.
CREATE FUNCTION backfill_catalog.reset_assets(
    id bigint, runs bigint[], chosen text[], even_success boolean, named text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    redoes boolean := (SELECT request @> '{"reprocess": "stale"}' FROM backfill_catalog.backfill
                       WHERE backfill_id = id);
BEGIN
    IF redoes AND chosen IS NOT NULL THEN
        chosen := chosen || ARRAY(SELECT DISTINCT asset FROM backfill_catalog.asset_run
                                  WHERE backfill_id = id AND run_id = ANY (runs) AND NOT is_optional);
    END IF;
    WITH forgotten AS (
        DELETE FROM backfill_catalog.asset_run
        WHERE backfill_id = id AND run_id = ANY (runs) AND coalesce(asset = ANY (chosen), true)
          AND (even_success OR status <> 'success' OR backfill_catalog.is_undone(id, run_id, asset)
               OR redoes AND NOT is_optional)
          AND NOT (is_optional AND status = 'skipped' AND NOT (even_success AND asset IS NOT DISTINCT FROM named))
        RETURNING run_id, asset, is_optional AND status IN ('queued', 'upstream_failed', 'cancelled') AS stays)
    INSERT INTO backfill_catalog.asset_run (backfill_id, run_id, asset, status, is_optional)
    SELECT id, run_id, asset, 'queued', true FROM forgotten WHERE stays;

    INSERT INTO backfill_catalog.asset_run AS old (backfill_id, run_id, asset, status)
    SELECT id, run_id, a.asset, CASE r.status WHEN 'success' THEN 'skipped' ELSE 'cancelled' END
    FROM backfill_catalog.run r JOIN backfill_catalog.backfill_asset a USING (backfill_id)
    WHERE chosen IS NOT NULL AND run_id = ANY (runs) AND a.asset <> ALL (chosen) AND NOT a.excluded
    ON CONFLICT (backfill_id, run_id, asset) DO UPDATE
    SET status = excluded.status, not_before = NULL, waiting_on = NULL, awaited_uri = NULL
    WHERE old.status = 'queued';
END
$$;

-- The runs in which one of the chosen assets, or with NULL any, has been undone and not executed since.
CREATE FUNCTION backfill_catalog.undone_runs(s backfill_catalog.scope, chosen text[]) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT run_id
        FROM backfill_catalog.change_set JOIN backfill_catalog.backfill_asset USING (backfill_id, asset)
        WHERE backfill_id = s.id AND run_id BETWEEN s.first AND s.last AND undone_by IS NOT NULL
          AND NOT excluded AND coalesce(asset = ANY (chosen), true)
          AND backfill_catalog.is_undone(s.id, run_id, asset));
END
$$;

-- An asset stops counting as undone when it stores another change set. After expiry it stores none.
CREATE FUNCTION backfill_catalog.forget_undone(id bigint, runs bigint[], chosen text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE backfill_catalog.change_set SET undone_by = NULL
    WHERE backfill_id = id AND run_id = ANY (runs) AND coalesce(asset = ANY (chosen), true)
      AND undone_by IS NOT NULL
      AND (SELECT undo_state IS NOT NULL FROM backfill_catalog.backfill WHERE backfill_id = id);
END
$$;

-- Put runs back in the queue, with the row counts of the assets that stay done.
CREATE FUNCTION backfill_catalog.requeue(id bigint, runs bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE backfill_catalog.run r
    SET status = 'queued', pid = NULL, started_at = NULL, finished_at = NULL, wal_bytes = NULL,
        requeues = NULL, yields = NULL, sqlstate = NULL, error = NULL, queued_at = clock_timestamp(),
        (rows_inserted, rows_updated, rows_deleted, rows_unchanged) = (
            SELECT sum(last.rows_inserted), sum(last.rows_updated), sum(last.rows_deleted),
                   sum(last.rows_unchanged)
            FROM backfill_catalog.asset_run s,
                 LATERAL (SELECT * FROM backfill_catalog.attempt
                          WHERE (backfill_id, run_id, asset) = (id, s.run_id, s.asset)
                          ORDER BY attempt DESC LIMIT 1) last
            WHERE s.backfill_id = id AND s.run_id = r.run_id AND s.status = 'success')
    WHERE run_id = ANY (runs);
    UPDATE backfill_catalog.backfill SET head_run_id = NULL, abandoned = false WHERE backfill_id = id;
END
$$;

-- A failure takes coverage away, so a failed asset that covers its interval has been loaded since.
CREATE FUNCTION backfill_catalog.warn_of_reloading(id bigint, runs bigint[], chosen text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name text;
BEGIN
    FOR name IN
        SELECT a.asset
        FROM backfill_catalog.backfill_asset a,
             LATERAL (SELECT range_agg((SELECT tstzrange(interval_start, interval_end) FROM backfill_catalog.run
                                        WHERE run_id = s.run_id))
                      FROM backfill_catalog.asset_run s
                      WHERE (s.backfill_id, s.asset, s.status) = (id, a.asset, 'failed')
                        AND s.run_id = ANY (runs)) failed (spans),
             backfill_catalog.outcomes_within(a.dataset_id, failed.spans) o
        WHERE a.backfill_id = id AND a.dataset_id IS NOT NULL AND NOT a.excluded
          AND coalesce(a.asset = ANY (chosen), true) AND NOT isempty(o.covered)
        ORDER BY a.position
    LOOP
        RAISE WARNING 'asset "%" has been loaded since it failed in backfill %, and is now loaded again', name, id
            USING DETAIL = 'SQL that appends will add its rows twice.',
                  HINT = 'To load only what is still failed, use backfill_create with reprocess => ''failed''.';
    END LOOP;
END
$$;

-- Say so if the runs that have just been requeued will not start.
CREATE FUNCTION backfill_catalog.explain_standstill(id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    b backfill_catalog.backfill;
BEGIN
    SELECT * INTO b FROM backfill_catalog.backfill WHERE backfill_id = id;
    IF b.state = 'paused' THEN
        RAISE NOTICE 'backfill % is paused', id USING HINT = format('Call backfill_resume(%s).', id);
    ELSIF b.state <> 'active' THEN
        RAISE NOTICE 'backfill % is still stopped by %', id,
            CASE WHEN backfill_catalog.reached_max_failures(id) THEN 'max_failures' ELSE 'depends_on_past' END
            USING HINT = 'Retry or mark the other runs that did not succeed.';
    END IF;
END
$$;

-- Say why a retry has requeued no run, and what would.
CREATE FUNCTION backfill_catalog.explain_no_retry(
    r backfill_catalog.request, s backfill_catalog.scope)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    statuses text[] := ARRAY(SELECT DISTINCT status FROM backfill_catalog.run
                             WHERE backfill_id = s.id AND run_id BETWEEN s.first AND s.last);
    assets   text := concat(', asset => ' || quote_literal(r.asset),
                            CASE WHEN r.downstream THEN ', downstream => true' END);
BEGIN
    IF s.run_id IS NOT NULL THEN
        RAISE NOTICE 'nothing to retry: run % has not ended', s.run_id
            USING HINT = format('To start it over, first call backfill_cancel(%s, %s).', s.id, s.run_id);
    ELSIF statuses && '{failed, cancelled}' THEN
        RAISE NOTICE 'nothing to retry: asset "%" is done in every run of backfill % that failed or was cancelled',
            r.asset, s.id
            USING HINT = format('backfill_retry(%s) retries the other assets.', s.id);
    ELSE
        RAISE NOTICE 'nothing to retry: no run of backfill % has failed or been cancelled', s.id
            USING HINT = format('What has succeeded runs again only if its run_id is given: '
                                'SELECT backfill_retry(%1$s, run_id%2$s) FROM backfill_runs '
                                'WHERE backfill_id = %1$s AND status = ''success'';', s.id, assets);
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.do_retry(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    s      backfill_catalog.scope := backfill_catalog.take_runs(r);
    b      backfill_catalog.backfill := s.backfill;
    chosen text[];
    undone bigint[];
    runs   bigint[];
    again  boolean;
    is_new boolean := false;
BEGIN
    PERFORM backfill_catalog.require_usage(r.caller);
    PERFORM backfill_catalog.require_login(b.owner::oid, b.owner_name);
    IF b.pipeline IS NOT NULL THEN
        is_new := backfill_catalog.refresh_definition(b);
    END IF;
    IF r.asset IS NOT NULL THEN
        chosen := backfill_catalog.chosen_assets(r);
    END IF;

    -- What has succeeded runs again only if it has been undone, or the caller names it: a successful
    -- run by run_id, and a successful asset by run_id and asset.
    undone := backfill_catalog.undone_runs(s, chosen);
    again := s.run_id IS NOT NULL AND (chosen IS NOT NULL OR EXISTS (
        SELECT FROM backfill_catalog.run WHERE run_id = s.run_id AND status = 'success'));
    runs := ARRAY(
        SELECT run_id FROM backfill_catalog.run
        WHERE backfill_id = s.id AND run_id BETWEEN s.first AND s.last
          AND (status IN ('failed', 'cancelled') OR status = 'success' AND (again OR run_id = ANY (undone)))
          AND (closes IS NULL OR closes = 'on_success' AND chosen IS NULL)
          AND (chosen IS NULL OR again OR run_id = ANY (undone) OR cardinality(chosen) > (
              SELECT count(*) FROM backfill_catalog.asset_run done
              WHERE done.backfill_id = s.id AND done.run_id = run.run_id
                AND done.asset = ANY (chosen) AND done.status IN ('success', 'skipped'))));

    PERFORM backfill_catalog.warn_of_reloading(s.id, runs, chosen) WHERE b.pipeline IS NOT NULL;
    PERFORM backfill_catalog.reset_assets(s.id, runs, chosen, again, r.asset);
    PERFORM backfill_catalog.refill_staging(b, runs, chosen IS NOT NULL) WHERE b.pipeline IS NOT NULL;
    PERFORM backfill_catalog.requeue(s.id, runs);
    PERFORM backfill_catalog.activate(s.id);
    PERFORM backfill_catalog.release(r, s, 'retry'::text, cardinality(runs)::bigint);
    PERFORM backfill_catalog.forget_undone(s.id, runs, chosen);
    PERFORM backfill_catalog.warn_of_overtaking(s.id, runs);
    PERFORM backfill_catalog.explain_standstill(s.id) WHERE runs <> '{}';
    IF runs = '{}' AND is_new AND b.finished_at IS NULL THEN
        RAISE NOTICE 'no run is requeued, but backfill % goes on with the current definition of pipeline "%"',
            s.id, b.pipeline;
    ELSIF runs = '{}' THEN
        PERFORM backfill_catalog.explain_no_retry(r, s);
    END IF;
    RETURN cardinality(runs);
END
$$;
