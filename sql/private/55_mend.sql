-- Changing what a backfill is or does: alter, exclude and mark.

CREATE FUNCTION backfill_catalog.assets_of(id bigint) RETURNS backfill_catalog.backfill_asset[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT a FROM backfill_catalog.backfill_asset a WHERE backfill_id = id
                 ORDER BY position);
END
$$;

-- Give a backfill other SQL and b's params, validated as at creation.
CREATE FUNCTION backfill_catalog.replace_assets(
    b backfill_catalog.backfill, assets backfill_catalog.backfill_asset[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    sample tstzrange[] := ARRAY(
        SELECT CASE WHEN interval_start IS NOT NULL THEN tstzrange(interval_start, interval_end) END
        FROM backfill_catalog.run
        WHERE backfill_id = b.backfill_id AND run_id >= backfill_catalog.first_run_id(b.backfill_id)
          AND closes IS NULL
        ORDER BY run_id LIMIT backfill_catalog.sample_size());
    pieces jsonb[] := ARRAY(
        SELECT piece FROM backfill_catalog.run
        WHERE backfill_id = b.backfill_id AND run_id >= backfill_catalog.first_run_id(b.backfill_id)
          AND closes IS NULL AND b.splitting IS NOT NULL
        ORDER BY run_id LIMIT backfill_catalog.sample_size());
    f      backfill_catalog.findings;
BEGIN
    IF cardinality(sample) > 0 THEN
        f := backfill_catalog.validate_assets(b, assets, sample, pieces);
        PERFORM backfill_catalog.validate_hold_while(b);
        PERFORM backfill_catalog.require_order(b, assets, f.reach, sample);
        f.warnings := f.warnings || backfill_catalog.validate_closings(b)
                      || backfill_catalog.params_warnings(b, assets);
        PERFORM backfill_catalog.warn(f.warnings);
        b.sql_warnings := f.warnings;
        b.doubts := f.doubts || ARRAY(SELECT unnest(b.doubts) INTERSECT SELECT unnest(b.warnings));
    END IF;

    DELETE FROM backfill_catalog.backfill_asset WHERE backfill_id = b.backfill_id;
    PERFORM backfill_catalog.store_assets(b.backfill_id, assets);
    UPDATE backfill_catalog.backfill
    SET params = b.params, sql_warnings = b.sql_warnings, doubts = b.doubts
    WHERE backfill_id = b.backfill_id;
    UPDATE backfill_catalog.activation SET reach = f.reach WHERE backfill_id = b.backfill_id;
    PERFORM backfill_catalog.forget_turns(b.backfill_id);
END
$$;

CREATE FUNCTION backfill_catalog.mend(r backfill_catalog.request, b backfill_catalog.backfill)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    main backfill_catalog.backfill_asset := (backfill_catalog.assets_of(b.backfill_id))[1];
BEGIN
    IF b.pipeline IS NOT NULL THEN
        RAISE wrong_object_type USING
            MESSAGE = format('the SQL of backfill %s belongs to pipeline "%s"', b.backfill_id, b.pipeline),
            HINT = 'Mend it with backfill_define_asset, and then call backfill_retry.';
    END IF;
    main.predates_reach := main.predates_reach AND coalesce(r.work, main.statement) = main.statement
                           AND coalesce(r.allow, main.allow) @> main.allow;
    main.statement := coalesce(r.work, main.statement);
    main.checks := coalesce(r.checks, main.checks);
    main.allow := coalesce(r.allow, main.allow);
    main.settings := CASE WHEN r.work IS NULL THEN main.settings ELSE r.settings END;
    b.params := coalesce(r.params, b.params);
    PERFORM backfill_catalog.replace_assets(b, ARRAY[backfill_catalog.confined_to_batch(b, main)]);
END
$$;

CREATE FUNCTION backfill_catalog.do_alter(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    s       backfill_catalog.scope := backfill_catalog.take_backfill(r);
    b       backfill_catalog.backfill := s.backfill;
    mends   boolean := num_nonnulls(r.work, r.params, r.checks, r.allow) > 0;
    checked backfill_catalog.request := r;
    about_parallelism CONSTANT text := 'parallelism is %';
BEGIN
    PERFORM backfill_catalog.require_usage(r.caller);
    checked.max_failures := nullif(r.max_failures, 0);
    checked.batch_size := nullif(r.batch_size, 0);
    PERFORM backfill_catalog.check_options(checked);
    IF backfill_catalog.arguments(r) = '{}' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'backfill_alter was given nothing to change',
            HINT = 'NULL leaves an option as it is. To switch a limit off, pass 0, or '''' for hold_while.';
    ELSIF b.estimated_keys IS NULL AND num_nonnulls(r.batch_size, r.batch_time) > 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('backfill %s has no batches, since it does not go over a table', s.id);
    ELSIF b.undoes IS NOT NULL AND (mends OR r.parallelism > 1 OR r.on_success <> '' OR r.on_failure <> '') THEN
        RAISE wrong_object_type USING
            MESSAGE = format('backfill %s is an undo, which has no SQL and goes one run at a time', s.id);
    ELSIF backfill_catalog.supplies_sql(r) THEN
        PERFORM backfill_catalog.require_author(r.caller, b.owner::oid, 'backfill ' || s.id);
        PERFORM backfill_catalog.require_login(b.owner::oid, b.owner_name);
    END IF;

    b := backfill_catalog.with_closings(b, r.on_success, r.on_failure, r.settings);
    IF num_nonnulls(r.batch_size, r.batch_time) > 0 THEN
        b := backfill_catalog.with_batch_size(b, checked.batch_size, r.batch_time);
    END IF;
    UPDATE backfill_catalog.backfill
    SET parallelism = coalesce(r.parallelism, parallelism),
        retries = coalesce(r.retries, retries),
        retry_delay = coalesce(r.retry_delay, retry_delay),
        timeout = nullif(coalesce(r.timeout, timeout), '0'),
        max_failures = nullif(coalesce(r.max_failures, max_failures), 0),
        sleep = nullif(coalesce(r.sleep, sleep), '0'),
        max_replica_lag = nullif(coalesce(r.max_replica_lag, max_replica_lag), '0'),
        yield_after = nullif(coalesce(r.yield_after, yield_after), '0'),
        hold_while = nullif(coalesce(r.hold_while, hold_while), ''),
        gentle = coalesce(r.gentle, gentle), batch_size = b.batch_size, batch_time = b.batch_time,
        on_success = b.on_success, on_failure = b.on_failure, closing_settings = b.closing_settings,
        settings = CASE WHEN r.hold_while <> '' THEN r.settings ELSE settings END
    WHERE backfill_id = s.id
    RETURNING * INTO b;

    IF mends THEN
        PERFORM backfill_catalog.mend(r, b);
    ELSIF r.hold_while IS NOT NULL THEN
        PERFORM backfill_catalog.validate_hold_while(b);
    END IF;
    IF NOT mends AND num_nonnulls(r.on_success, r.on_failure) > 0 THEN
        PERFORM backfill_catalog.warn(backfill_catalog.validate_closings(b));
    END IF;
    IF r.parallelism IS NOT NULL THEN
        b.request := b.request || backfill_catalog.arguments(r);
        -- Only the warning about parallelism is replaced. The others are as true as they were.
        UPDATE backfill_catalog.backfill
        SET warnings = ARRAY(SELECT w FROM unnest(warnings) w WHERE w NOT LIKE about_parallelism) ||
                       ARRAY(SELECT w FROM unnest(backfill_catalog.option_warnings(b)) w
                             WHERE w LIKE about_parallelism)
        WHERE backfill_id = s.id;
        b.left_out := 0;
        PERFORM backfill_catalog.warn(backfill_catalog.option_warnings(b));
    END IF;
    IF r.retry_delay IS NOT NULL THEN
        PERFORM backfill_catalog.shorten_delays(s.id, clock_timestamp() + r.retry_delay);
    END IF;
    RETURN backfill_catalog.release(r, s, 'alter'::text, backfill_catalog.queued_runs(s.id));
END
$$;

-- Bring forward the retries that are due later than this.
CREATE FUNCTION backfill_catalog.shorten_delays(id bigint, latest timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH delayed AS (
        UPDATE backfill_catalog.run SET not_before = latest
        WHERE backfill_id = id AND not_before > latest AND isfinite(not_before)
          AND coalesce(parked_for = 'turn', true)
        RETURNING run_id)
    UPDATE backfill_catalog.asset_run SET not_before = latest
    WHERE backfill_id = id AND run_id IN (SELECT run_id FROM delayed) AND not_before > latest
      AND awaited_run IS NULL;
END
$$;

-- Have workers look at every parked run again.
CREATE FUNCTION backfill_catalog.unpark(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE backfill_catalog.run SET not_before = clock_timestamp(), parked_for = NULL, waiting_on = NULL
    WHERE backfill_id = id AND not_before IS NOT NULL;
END
$$;

CREATE FUNCTION backfill_catalog.do_exclude(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    s    backfill_catalog.scope := backfill_catalog.take_backfill(r);
    runs bigint;
BEGIN
    PERFORM backfill_catalog.check_options(r);
    IF coalesce(cardinality(r.assets), 0) = 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'assets must name at least one asset';
    END IF;
    PERFORM backfill_catalog.require_assets(backfill_catalog.assets_of(s.id), r.assets);

    SELECT count(*) INTO runs FROM backfill_catalog.run
    WHERE backfill_id = s.id AND status <> 'success' AND closes IS NULL AND EXISTS (
        SELECT FROM backfill_catalog.backfill_asset a
        WHERE a.backfill_id = s.id AND a.asset = ANY (r.assets) AND NOT a.excluded
          AND NOT EXISTS (SELECT FROM backfill_catalog.asset_run done
                          WHERE (done.backfill_id, done.run_id, done.asset, done.status)
                              = (s.id, run.run_id, a.asset, 'success')));

    UPDATE backfill_catalog.backfill_asset SET excluded = true
    WHERE backfill_id = s.id AND asset = ANY (r.assets);
    -- What a parked run waits for may just have been excluded.
    PERFORM backfill_catalog.forget_turns(s.id);
    PERFORM backfill_catalog.unpark(s.id);
    RETURN backfill_catalog.release(r, s, 'exclude'::text, runs);
END
$$;

-- Give the assets of a pipeline's runs the status that the runs are marked with, and record their
-- coverage. An interval that has not ended is never taken for covered. What was passed over stays so.
CREATE FUNCTION backfill_catalog.mark_assets(
    s backfill_catalog.scope, mark text, code text, message text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    now     timestamptz := clock_timestamp();
    a       backfill_catalog.backfill_asset;
    spans   tstzmultirange;
    changed tstzmultirange;
    early   tstzmultirange;
BEGIN
    PERFORM backfill_catalog.pass_over_event_ids(backfill_catalog.datasets_of(s.id));
    FOREACH a IN ARRAY backfill_catalog.assets_of(s.id) LOOP
        CONTINUE WHEN a.left_out OR a.excluded AND mark = 'failed';
        WITH part AS MATERIALIZED (
            SELECT run_id, tstzrange(interval_start, interval_end) AS span, old.status
            FROM backfill_catalog.run r
            LEFT JOIN LATERAL (SELECT status, is_optional FROM backfill_catalog.asset_run
                               WHERE (backfill_id, run_id, asset) = (s.id, r.run_id, a.asset) OFFSET 0) old ON true
            WHERE backfill_id = s.id AND run_id BETWEEN s.first AND s.last AND closes IS NULL
              AND (old.is_optional AND old.status = 'skipped') IS NOT TRUE),
        marked AS (
            INSERT INTO backfill_catalog.asset_run (backfill_id, run_id, asset, status, sqlstate, error)
            SELECT s.id, run_id, a.asset, mark, code, message FROM part
            WHERE NOT a.excluded AND status IS DISTINCT FROM mark
            ON CONFLICT (backfill_id, run_id, asset) DO UPDATE
            SET status = mark, sqlstate = code, error = message, not_before = NULL, waiting_on = NULL,
                awaited_uri = NULL)
        SELECT range_agg(span) FILTER (WHERE counts),
               range_agg(span) FILTER (WHERE counts AND status IS DISTINCT FROM mark),
               range_agg(span) FILTER (WHERE NOT counts)
        INTO spans, changed, early FROM part, LATERAL (SELECT mark = 'failed' OR upper(span) <= now) c (counts);

        PERFORM backfill_catalog.record_coverage(a.dataset_id, spans,
            CASE WHEN a.excluded THEN 'skipped' WHEN mark = 'success' THEN 'covered' ELSE 'failed' END);
        IF mark = 'success' AND NOT a.excluded THEN
            PERFORM backfill_catalog.record_coverage(a.dataset_id, early, 'early'::text);
            PERFORM backfill_catalog.take_as_loaded(a.dataset_id, changed);
        END IF;
    END LOOP;
END
$$;

CREATE FUNCTION backfill_catalog.do_mark(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    s       backfill_catalog.scope;
    code    text := CASE r.status WHEN 'failed' THEN 'BF022' END;
    message text;
    spared  bigint[];
BEGIN
    IF r.status IS NULL OR r.status NOT IN ('success', 'failed') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('status must be success or failed, not %L', r.status);
    END IF;
    s := backfill_catalog.take_runs(r);
    message := CASE r.status WHEN 'failed' THEN
        concat('marked as failed by ', pg_get_userbyid(r.caller),
               ': ' || backfill_catalog.clip(r.reason, 500)) END;

    -- Marking every run neither takes away an on_failure that is due, nor has on_success run again.
    spared := ARRAY(SELECT run_id FROM backfill_catalog.run
                    WHERE s.run_id IS NULL
                      AND run_id IN ((s.backfill).success_run, (s.backfill).failure_run)
                      AND (closes = 'on_failure' OR status = 'success'));

    IF (s.backfill).pipeline IS NOT NULL THEN
        PERFORM backfill_catalog.mark_assets(s, r.status, code, message);
    END IF;
    DELETE FROM backfill_catalog.asset_run
    WHERE backfill_id = s.id AND status <> r.status AND run_id BETWEEN s.first AND s.last
      AND run_id <> ALL (spared)
      AND ((s.backfill).pipeline IS NULL OR run_id = (s.backfill).success_run);
    RETURN backfill_catalog.release(r, s, 'mark'::text, backfill_catalog.impose_status(
        s, spared, array_remove('{queued, polling, running, success, failed, cancelled}', r.status),
        r.status, code, message));
END
$$;
