-- on_success and on_failure. Each is executed by a *closing* run, which is added when it is due.
--
-- That of on_success stays, and counts like any other. That of on_failure is removed when it has
-- ended, since it must not change how the backfill ends. The audit log keeps what became of it.

-- Give a backfill this SQL, written under these settings. NULL leaves what it has, and '' is none.
CREATE FUNCTION backfill_catalog.with_closings(
    b backfill_catalog.backfill, on_success text, on_failure text, settings jsonb)
RETURNS backfill_catalog.backfill LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    b.on_success := nullif(coalesce(on_success, b.on_success), '');
    b.on_failure := nullif(coalesce(on_failure, b.on_failure), '');
    b.closing_settings := nullif(coalesce(b.closing_settings, '{}') || jsonb_strip_nulls(
        jsonb_build_object('on_success', CASE WHEN on_success <> '' THEN settings END,
                           'on_failure', CASE WHEN on_failure <> '' THEN settings END)), '{}');
    RETURN b;
END
$$;

-- Whether on_success or on_failure was given with the request or altered since,
-- and so is not the pipeline's.
CREATE FUNCTION backfill_catalog.has_own_closing(b backfill_catalog.backfill, closing text)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN b.request ? closing OR EXISTS (
        SELECT FROM backfill_catalog.audit
        WHERE backfill_id = b.backfill_id AND action = 'alter' AND detail ? closing);
END
$$;

CREATE FUNCTION backfill_catalog.closing_sql(b backfill_catalog.backfill, closing text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN CASE closing WHEN 'on_success' THEN b.on_success ELSE b.on_failure END;

-- :error is passed as a row of for_each would be.
CREATE FUNCTION backfill_catalog.closing_splitting(closing text) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    RETURN CASE closing
        WHEN 'on_failure' THEN '{"columns": [{"name": "error", "type": "pg_catalog.text"}]}'::jsonb END;

-- As advance(). The run has no asset but its own SQL, which waits for nothing but a retry.
CREATE FUNCTION backfill_catalog.advance_closing(r backfill_catalog.run, may_claim boolean)
RETURNS backfill_catalog.task LANGUAGE plpgsql AS $$
DECLARE
    s       backfill_catalog.asset_run;
    nothing backfill_catalog.task;
BEGIN
    SELECT * INTO s FROM backfill_catalog.asset_run
    WHERE (backfill_id, run_id, asset) = (r.backfill_id, r.run_id, r.closes);
    IF s.status <> 'queued' THEN
        PERFORM backfill_catalog.end_run(r);
    ELSIF s.not_before > clock_timestamp() OR NOT may_claim THEN
        PERFORM backfill_catalog.park_run(r, coalesce(s.not_before, clock_timestamp()), NULL::text,
                                          s.waiting_code, s.waiting_on);
    ELSE
        RETURN backfill_catalog.claim_asset(r, r.closes, NULL::int, 'execute'::text, true);
    END IF;
    nothing.verdict := 'none';
    RETURN nothing;
END
$$;

-- The warning that note_on_failure has left, or NULL.
CREATE FUNCTION backfill_catalog.on_failure_warning(warnings text[]) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN (SELECT w FROM unnest(warnings) w WHERE starts_with(w, 'on_failure failed: '));

-- The rest need the backfill's lock, exclusively.

CREATE FUNCTION backfill_catalog.note_on_failure(b backfill_catalog.backfill, code text, problem text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.pass_over_event_ids('{}'::bigint[]);
    INSERT INTO backfill_catalog.audit (role, owner, action, backfill_id, detail)
    VALUES (b.owner_name, b.owner, 'on_failure', b.backfill_id, jsonb_strip_nulls(jsonb_build_object(
        'status', CASE WHEN problem IS NULL THEN 'success' ELSE 'failed' END,
        'sqlstate', code, 'error', problem)));

    -- Only the latest is a warning, which backfill_wait repeats.
    UPDATE backfill_catalog.backfill
    SET warnings = array_remove(warnings, backfill_catalog.on_failure_warning(warnings)) || new
    FROM (SELECT array_remove(ARRAY['on_failure failed: ' || problem], NULL)) warning (new)
    WHERE backfill_id = b.backfill_id;
END
$$;

-- A backfill is about to end with this outcome. Add the run that must come first, if there is one,
-- and return whether there was. "told" says that on_failure has just run for this failure.
CREATE FUNCTION backfill_catalog.begin_closing(b backfill_catalog.backfill, outcome text, told boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    id    bigint := b.backfill_id;
    fails boolean := outcome = 'failed' AND b.on_failure IS NOT NULL AND b.state <> 'failed' AND NOT told;
    added bigint;
BEGIN
    IF fails AND b.abandoned THEN
        PERFORM backfill_catalog.note_on_failure(b, NULL::text, 'no worker could start'::text);
        RETURN false;
    ELSIF fails THEN
        added := backfill_catalog.add_run(id,
            jsonb_build_object('values', ARRAY[backfill_catalog.first_failure(id)]), 'on_failure'::text);
        UPDATE backfill_catalog.backfill SET failure_run = added WHERE backfill_id = id;
    ELSIF outcome = 'success' AND b.on_success IS NOT NULL AND b.success_run IS NULL THEN
        added := backfill_catalog.add_run(id, NULL::jsonb, 'on_success'::text);
        UPDATE backfill_catalog.backfill SET success_run = added WHERE backfill_id = id;
    ELSE
        RETURN false;
    END IF;

    PERFORM backfill_catalog.stop_expiry(b) WHERE b.finished_at IS NOT NULL;
    -- A pause holds back on_success, which is part of the work, but not word of a failure.
    UPDATE backfill_catalog.backfill
    SET state = CASE WHEN state = 'paused' AND NOT fails THEN state ELSE 'active' END,
        finished_at = NULL, version = version + 1
    WHERE backfill_id = id;
    UPDATE backfill_catalog.activation SET held_by = NULL WHERE backfill_id = id;

    -- One that has been restored or copied stays idle until it is resumed, unless it had finished.
    IF b.finished_at IS NOT NULL THEN
        PERFORM backfill_catalog.activate(id);
    END IF;
    PERFORM backfill_catalog.wake_scheduler();
    RETURN true;
END
$$;

-- Remove the run of on_failure, which is not in flight. Returns whether there was one.
CREATE FUNCTION backfill_catalog.end_on_failure(id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    b backfill_catalog.backfill;
    r backfill_catalog.run;
BEGIN
    SELECT * INTO b FROM backfill_catalog.backfill WHERE backfill_id = id;
    IF b.failure_run IS NULL THEN
        RETURN false;
    END IF;
    SELECT * INTO r FROM backfill_catalog.run WHERE run_id = b.failure_run;
    PERFORM backfill_catalog.note_on_failure(b, r.sqlstate,
        CASE WHEN r.status <> 'success' THEN coalesce(r.error, 'it was ' || r.status) END);
    PERFORM backfill_catalog.remove_run(r);
    UPDATE backfill_catalog.backfill SET failure_run = NULL, version = version + 1 WHERE backfill_id = id;
    RETURN true;
END
$$;

-- Remove a run of on_success that is no longer due, since another has been retried or marked, or the
-- SQL taken away. One that has succeeded stays, so that it never runs twice unasked.
CREATE FUNCTION backfill_catalog.withdraw_on_success(id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    b backfill_catalog.backfill;
    r backfill_catalog.run;
BEGIN
    SELECT * INTO b FROM backfill_catalog.backfill WHERE backfill_id = id;
    SELECT * INTO r FROM backfill_catalog.run WHERE run_id = b.success_run;
    IF r.status IN ('queued', 'failed', 'cancelled') AND b.failure_run IS NULL
       AND (b.on_success IS NULL
            OR (SELECT success FROM backfill_catalog.totals WHERE backfill_id = id) < b.total_runs - 1)
    THEN
        PERFORM backfill_catalog.remove_run(r);
        UPDATE backfill_catalog.backfill SET success_run = NULL, version = version + 1
        WHERE backfill_id = id;
    END IF;
END
$$;
