-- How a backfill starts, ends and is removed.

CREATE FUNCTION backfill_catalog.notify(id bigint, event text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('backfill', jsonb_build_object(
        'backfill_id', id, 'event', event,
        'status', CASE b.state WHEN 'active' THEN 'queued' ELSE b.state END,
        'total_runs', b.total_runs, 'queued_runs', t.queued + t.polling, 'running_runs', t.running,
        'success_runs', t.success, 'failed_runs', t.failed, 'cancelled_runs', t.cancelled)::text)
    FROM backfill_catalog.backfill b JOIN backfill_catalog.totals t USING (backfill_id)
    WHERE backfill_id = id;
END
$$;

-- Let a backfill run in this database, and measure its pace afresh.
CREATE FUNCTION backfill_catalog.activate(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.pass_over_change_set_ids()
    FROM backfill_catalog.backfill WHERE backfill_id = id AND keep_undo IS NOT NULL;

    -- Claims that came with a dump or a copy were made under some other server.
    INSERT INTO backfill_catalog.activation AS old
        (backfill_id, home, server_started_at, activated_at, runs_done_before)
    SELECT id, backfill_catalog.home(),
           CASE WHEN running + polling = 0 THEN pg_postmaster_start_time() ELSE '-infinity' END,
           clock_timestamp(), work_done
    FROM backfill_catalog.totals WHERE backfill_id = id
    ON CONFLICT (backfill_id) DO UPDATE
    SET home = excluded.home, activated_at = excluded.activated_at,
        runs_done_before = excluded.runs_done_before, waiting_on = NULL, held_by = NULL,
        reach = CASE WHEN old.home = excluded.home THEN old.reach END,
        server_started_at = CASE WHEN old.home = excluded.home THEN old.server_started_at
                                 ELSE excluded.server_started_at END;

    IF current_setting('backfill.max_workers') = '0' AND backfill_catalog.queued_runs(id) > 0 THEN
        RAISE WARNING 'backfill % starts no run while backfill.max_workers is 0', id;
    END IF;
END
$$;

-- Whether nothing is in flight and nothing more will start unless somebody acts.
CREATE FUNCTION backfill_catalog.is_over(b backfill_catalog.backfill, t backfill_catalog.totals)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    -- A paused backfill with queued runs stays paused, even at max_failures. If it were to finish,
    -- a later mark could make it active again, and its runs would start without a resume.
    IF t.running + t.polling > 0 OR b.state = 'paused' AND t.queued > 0 THEN
        RETURN false;
    ELSIF b.failure_run IS NOT NULL THEN
        RETURN (SELECT finished_at IS NOT NULL FROM backfill_catalog.run WHERE run_id = b.failure_run);
    ELSIF t.queued = 0 OR t.reached_max_failures OR b.abandoned AND t.failed > 0 THEN
        RETURN true;
    ELSIF NOT b.depends_on_past OR t.failed + t.cancelled = 0 THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM backfill_catalog.run
                       WHERE backfill_id = b.backfill_id AND not_before IS NOT NULL)
       AND backfill_catalog.head_is_blocked(b, backfill_catalog.queue_head(b), false);
END
$$;

-- End a backfill that is over, unless on_success or on_failure is yet to run. This and the next need
-- the backfill's lock, exclusively.
CREATE FUNCTION backfill_catalog.finish(id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    told    boolean := backfill_catalog.end_on_failure(id);
    b       backfill_catalog.backfill;
    t       backfill_catalog.totals;
    outcome text;
BEGIN
    PERFORM backfill_catalog.fold_tally(id);
    SELECT * INTO b FROM backfill_catalog.backfill WHERE backfill_id = id;
    SELECT * INTO t FROM backfill_catalog.totals WHERE backfill_id = id;
    outcome := CASE WHEN t.failed > 0 THEN 'failed' WHEN t.cancelled > 0 THEN 'cancelled'
                    ELSE 'success' END;

    -- Runs may have been retried while on_failure was running.
    IF told AND NOT backfill_catalog.is_over(b, t) THEN
        RETURN;
    ELSIF backfill_catalog.begin_closing(b, outcome, told) THEN
        RETURN;
    END IF;

    UPDATE backfill_catalog.backfill
    SET state = outcome, finished_at = clock_timestamp(), version = version + 1
    WHERE backfill_id = id AND state <> outcome;
    IF FOUND THEN
        PERFORM backfill_catalog.start_expiry(id) WHERE b.keep_undo IS NOT NULL;
        PERFORM backfill_catalog.note_conflicts(b, t.rows_unchanged::bigint) WHERE b.undoes IS NOT NULL;
        PERFORM backfill_catalog.notify(id, 'finished'::text);
        PERFORM backfill_catalog.log_finish(t, outcome);
    END IF;

    -- With runs still queued, a mark or a higher max_failures can set it going again.
    DELETE FROM backfill_catalog.activation WHERE backfill_id = id AND t.queued = 0;
END
$$;

-- Bring a backfill's state into line with its runs, whichever way they have changed.
CREATE FUNCTION backfill_catalog.reconsider(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.withdraw_on_success(id);
    IF (SELECT backfill_catalog.is_over(b, t)
        FROM backfill_catalog.backfill b JOIN backfill_catalog.totals t USING (backfill_id)
        WHERE backfill_id = id)
    THEN
        PERFORM backfill_catalog.finish(id);
    ELSE
        PERFORM backfill_catalog.stop_expiry(b) FROM backfill_catalog.backfill b
        WHERE backfill_id = id AND finished_at IS NOT NULL;
        UPDATE backfill_catalog.backfill SET state = 'active', finished_at = NULL, abandoned = false
        WHERE backfill_id = id AND finished_at IS NOT NULL;
    END IF;
END
$$;

-- Remove a run as if it had never been. It has no row counts.
CREATE FUNCTION backfill_catalog.remove_run(r backfill_catalog.run) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM backfill_catalog.attempt WHERE (backfill_id, run_id) = (r.backfill_id, r.run_id);
    DELETE FROM backfill_catalog.asset_run WHERE (backfill_id, run_id) = (r.backfill_id, r.run_id);
    DELETE FROM backfill_catalog.run WHERE run_id = r.run_id;
    WITH shrunk AS (UPDATE backfill_catalog.backfill SET total_runs = total_runs - 1
                    WHERE backfill_id = r.backfill_id RETURNING tally_epoch)
    INSERT INTO backfill_catalog.tally (backfill_id, epoch, queued, running, success, failed, cancelled)
    SELECT r.backfill_id, tally_epoch, -(r.status = 'queued')::int, -(r.status = 'running')::int,
           -(r.status = 'success')::int, -(r.status = 'failed')::int, -(r.status = 'cancelled')::int
    FROM shrunk;
END
$$;

-- Queue one more run, and return its id. The lock on the backfill's row makes such ids commit in
-- their order, so that a worker's cursor cannot pass one that is yet to appear.
CREATE FUNCTION backfill_catalog.add_run(id bigint, piece jsonb, closes text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    epoch bigint;
    added bigint;
BEGIN
    PERFORM backfill_catalog.pass_over_run_ids();
    UPDATE backfill_catalog.backfill SET total_runs = total_runs + 1 WHERE backfill_id = id
    RETURNING tally_epoch INTO epoch;
    INSERT INTO backfill_catalog.tally (backfill_id, epoch, queued) VALUES (id, epoch, 1);

    -- A closing run is parked, since it has no place in the order of the others.
    INSERT INTO backfill_catalog.run (backfill_id, run_id, piece, closes, queued_at, not_before)
    VALUES (id, nextval('backfill_catalog.run_id_seq'), piece, closes, clock_timestamp(),
            CASE WHEN closes IS NOT NULL THEN clock_timestamp() END)
    RETURNING run_id INTO added;
    RETURN added;
END
$$;

-- Remove a finished backfill, whose row the caller has locked. Returns the number of its runs.
CREATE FUNCTION backfill_catalog.remove_backfill(id bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    runs bigint;
BEGIN
    PERFORM backfill_catalog.remember_success(id);
    PERFORM backfill_catalog.remove_saved_rows(id, 'infinity'::timestamptz);
    DELETE FROM backfill_catalog.change_set WHERE backfill_id = id;
    DELETE FROM backfill_catalog.attempt WHERE backfill_id = id;
    DELETE FROM backfill_catalog.asset_run WHERE backfill_id = id;
    DELETE FROM backfill_catalog.run WHERE backfill_id = id;
    DELETE FROM backfill_catalog.tally WHERE backfill_id = id;
    DELETE FROM backfill_catalog.backfill_asset WHERE backfill_id = id;
    DELETE FROM backfill_catalog.activation WHERE backfill_id = id;
    DELETE FROM backfill_catalog.backfill WHERE backfill_id = id RETURNING total_runs INTO runs;
    RETURN runs;
END
$$;
