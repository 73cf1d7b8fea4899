-- Stopping and starting: pause, resume, cancel, delete and purge, and what all control shares.

-- The runs that a control function is about: all of a backfill's, or one.
CREATE TYPE backfill_catalog.scope AS (
    backfill backfill_catalog.backfill,
    id       bigint,
    run_id   bigint,        -- NULL for all
    first    bigint,        -- the bounds of their ids
    last     bigint
);

CREATE FUNCTION backfill_catalog.find_backfill(r backfill_catalog.request)
RETURNS backfill_catalog.backfill LANGUAGE plpgsql AS $$
DECLARE
    b backfill_catalog.backfill;
BEGIN
    IF r.backfill_id IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'backfill_id must not be null';
    END IF;
    SELECT * INTO b FROM backfill_catalog.backfill WHERE backfill_id = r.backfill_id;
    PERFORM backfill_catalog.require_control(r.caller, b.owner::oid, 'backfill ' || r.backfill_id);
    RETURN b;
END
$$;

-- Lock a backfill against workers and other control, until the transaction ends.
CREATE FUNCTION backfill_catalog.take_backfill(r backfill_catalog.request)
RETURNS backfill_catalog.scope LANGUAGE plpgsql AS $$
BEGIN
    -- Only a role that may act gets to hold the lock; by the time it does, the row may be gone.
    PERFORM backfill_catalog.find_backfill(r);
    PERFORM backfill_catalog.lock(r.backfill_id);
    PERFORM FROM backfill_catalog.backfill WHERE backfill_id = r.backfill_id FOR UPDATE;
    RETURN ROW(backfill_catalog.find_backfill(r), r.backfill_id, NULL::bigint,
               backfill_catalog.first_run_id(r.backfill_id), backfill_catalog.last_run_id(r.backfill_id));
END
$$;

-- The run that a request names in a backfill that has been found. NULL for all, which is run_id's default of -1.
CREATE FUNCTION backfill_catalog.find_run(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    IF r.run_id IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'run_id must not be null',
            HINT = 'To act on every run, leave run_id out.';
    ELSIF r.run_id = -1 THEN
        RETURN NULL;
    END IF;
    PERFORM FROM backfill_catalog.run WHERE run_id = r.run_id AND backfill_id = r.backfill_id;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('backfill %s has no run %s', r.backfill_id, r.run_id),
            HINT = format('SELECT run_id, label FROM backfill_runs WHERE backfill_id = %s lists its runs.',
                          r.backfill_id);
    END IF;
    RETURN r.run_id;
END
$$;

-- As take_backfill, for a function that takes run_id.
CREATE FUNCTION backfill_catalog.take_runs(r backfill_catalog.request)
RETURNS backfill_catalog.scope LANGUAGE plpgsql AS $$
DECLARE
    s backfill_catalog.scope;
BEGIN
    -- A NULL is refused without waiting for the lock.
    PERFORM backfill_catalog.find_run(r) WHERE r.run_id IS NULL;
    s := backfill_catalog.take_backfill(r);
    s.run_id := backfill_catalog.find_run(r);
    s.first := coalesce(s.run_id, s.first);
    s.last := coalesce(s.run_id, s.last);
    RETURN s;
END
$$;

-- End a control function: the audit log learns of the call, and the scheduler of its commit.
CREATE FUNCTION backfill_catalog.acknowledge(
    r backfill_catalog.request, b backfill_catalog.backfill, action text, runs bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.record_action(r, b.owner::oid, action, b.backfill_id,
        nullif(r.run_id, -1), backfill_catalog.arguments(r) || jsonb_build_object('runs', runs));
    PERFORM backfill_catalog.wake_scheduler();
    RETURN runs;
END
$$;

-- The same, for one that has changed the backfill or its runs.
CREATE FUNCTION backfill_catalog.release(
    r backfill_catalog.request, s backfill_catalog.scope, action text, runs bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    -- Workers learn of a cancel from the runs themselves.
    UPDATE backfill_catalog.backfill SET version = version + 1
    WHERE backfill_id = s.id AND action <> 'cancel';

    -- One statement may make thousands of calls, each of which adds to the tally and reads it.
    IF EXISTS (SELECT FROM backfill_catalog.tally
               WHERE backfill_id = s.id AND epoch = (s.backfill).tally_epoch OFFSET 32) THEN
        PERFORM backfill_catalog.fold_tally(s.id);
    END IF;
    PERFORM backfill_catalog.reconsider(s.id);
    PERFORM backfill_catalog.check_revival(b) FROM backfill_catalog.backfill b
    WHERE backfill_id = s.id AND finished_at IS NULL AND (s.backfill).finished_at IS NOT NULL;

    -- Restart the ETA's baseline, since marked runs and the old limits would skew it; cancelled runs
    -- are merely left out of it. hold_while may have changed, so a worker is to ask it afresh.
    IF action = 'cancel' THEN
        UPDATE backfill_catalog.activation SET runs_done_before = runs_done_before + runs
        WHERE backfill_id = s.id;
    ELSE
        UPDATE backfill_catalog.activation act
        SET activated_at = clock_timestamp(), runs_done_before = t.work_done, held_by = NULL
        FROM backfill_catalog.totals t WHERE act.backfill_id = s.id AND t.backfill_id = s.id;
    END IF;
    RETURN backfill_catalog.acknowledge(r, s.backfill, action, runs);
END
$$;

CREATE FUNCTION backfill_catalog.queued_runs(id bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT queued + polling FROM backfill_catalog.totals WHERE backfill_id = id);
END
$$;

CREATE FUNCTION backfill_catalog.do_pause(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    s    backfill_catalog.scope := backfill_catalog.take_backfill(r);
    runs bigint := 0;
BEGIN
    UPDATE backfill_catalog.backfill SET state = 'paused' WHERE backfill_id = s.id AND state = 'active';
    IF FOUND THEN
        runs := backfill_catalog.queued_runs(s.id);
    END IF;
    RETURN backfill_catalog.release(r, s, 'pause'::text, runs);
END
$$;

-- Whether it is paused, or has been restored or copied, so that a scheduler would pass it over.
CREATE FUNCTION backfill_catalog.is_set_aside(b backfill_catalog.backfill) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN b.state = 'paused' OR b.state = 'active' AND NOT EXISTS (
        SELECT FROM backfill_catalog.activation
        WHERE backfill_id = b.backfill_id AND home = backfill_catalog.home());
END
$$;

CREATE FUNCTION backfill_catalog.do_resume(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    b backfill_catalog.backfill := backfill_catalog.find_backfill(r);
    s backfill_catalog.scope;
BEGIN
    PERFORM backfill_catalog.require_usage(r.caller);
    -- With nothing to change it takes no lock, or callers in a loop would keep the workers out.
    IF backfill_catalog.is_set_aside(b) THEN
        s := backfill_catalog.take_backfill(r);
        b := s.backfill;
    END IF;

    IF b.finished_at IS NOT NULL THEN
        RAISE NOTICE 'backfill % has finished, with status %', b.backfill_id, b.state
            USING HINT = 'backfill_retry requeues runs that failed or were cancelled.';
        RETURN backfill_catalog.acknowledge(r, b, 'resume'::text, 0::bigint);
    END IF;
    PERFORM backfill_catalog.require_login(b.owner::oid, b.owner_name);
    IF s.id IS NULL OR NOT backfill_catalog.is_set_aside(b) THEN
        RETURN backfill_catalog.acknowledge(r, b, 'resume'::text,
            CASE backfill_catalog.scheduler_state()
                WHEN 'unknown' THEN backfill_catalog.queued_runs(b.backfill_id) ELSE 0 END);
    END IF;

    UPDATE backfill_catalog.backfill SET state = 'active' WHERE backfill_id = s.id;
    PERFORM backfill_catalog.activate(s.id);
    -- wait_timeout does not count the time in which the run could not have started anyway.
    UPDATE backfill_catalog.asset_run SET waiting_since = clock_timestamp()
    WHERE backfill_id = s.id AND waiting_since IS NOT NULL AND run_id = ANY (ARRAY(
        SELECT run_id FROM backfill_catalog.run WHERE backfill_id = s.id AND not_before IS NOT NULL));
    RETURN backfill_catalog.release(r, s, 'resume'::text, backfill_catalog.queued_runs(s.id));
END
$$;

-- Give runs a final status without executing them. A new claim number takes a running one from its
-- worker, which then cannot commit. Runs that are "spared" stay as they are. Returns the number changed.
CREATE FUNCTION backfill_catalog.impose_status(
    s backfill_catalog.scope, spared bigint[], from_statuses text[], new_status text, code text,
    message text)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    now  timestamptz := clock_timestamp();
    runs bigint;
BEGIN
    WITH interrupted AS (
        INSERT INTO backfill_catalog.attempt
            (backfill_id, run_id, asset, attempt, started_at, finished_at, status)
        SELECT backfill_id, run_id, asset, backfill_catalog.next_attempt(r, asset),
               attempt_started_at, now, 'cancelled'
        FROM backfill_catalog.run r
        WHERE backfill_id = s.id AND run_id BETWEEN s.first AND s.last
          AND status = 'running' AND asset IS NOT NULL AND run_id <> ALL (spared)
        RETURNING run_id, attempt)
    UPDATE backfill_catalog.run r SET attempts = greatest(attempts, attempt)
    FROM interrupted i WHERE r.run_id = i.run_id;

    UPDATE backfill_catalog.run
    SET status = new_status, claim = claim + 1, finished_at = coalesce(finished_at, now),
        asset = NULL, attempt_started_at = NULL, not_before = NULL, parked_for = NULL,
        waiting_on = NULL, sqlstate = code, error = message
    WHERE backfill_id = s.id AND run_id BETWEEN s.first AND s.last
      AND status = ANY (from_statuses) AND run_id <> ALL (spared);
    GET DIAGNOSTICS runs = ROW_COUNT;

    -- Left as they are, they would keep the queue of the run that they awaited going (is_awaited_from).
    UPDATE backfill_catalog.asset_run SET awaited_run = NULL
    WHERE backfill_id = s.id AND run_id BETWEEN s.first AND s.last AND awaited_run + 0 IS NOT NULL;
    RETURN runs;
END
$$;

CREATE FUNCTION backfill_catalog.do_cancel(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    s backfill_catalog.scope := backfill_catalog.take_runs(r);
BEGIN
    RETURN backfill_catalog.release(r, s, 'cancel'::text, backfill_catalog.impose_status(
        s, '{}'::bigint[], '{queued, polling, running}'::text[], 'cancelled'::text, NULL::text,
        NULL::text));
END
$$;

CREATE FUNCTION backfill_catalog.do_delete(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    s backfill_catalog.scope := backfill_catalog.take_backfill(r);
    b backfill_catalog.backfill := s.backfill;
    undo bigint := backfill_catalog.unfinished_undo(s.id);
BEGIN
    IF b.finished_at IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('backfill %s has not finished', s.id),
            HINT = format('Cancel it first, with backfill_cancel(%s).', s.id);
    ELSIF undo IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('backfill %s is being undone by backfill %s', s.id, undo),
            HINT = format('Wait for that, or cancel it with backfill_cancel(%s).', undo);
    END IF;
    PERFORM backfill_catalog.record_action(r, b.owner::oid, 'delete'::text, s.id, NULL::bigint,
                                           jsonb_build_object('runs', b.total_runs));
    RETURN backfill_catalog.remove_backfill(s.id);
END
$$;

CREATE FUNCTION backfill_catalog.do_purge(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    b      backfill_catalog.backfill;
    before timestamptz;
    runs   bigint := 0;
BEGIN
    IF r.older_than IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'older_than must not be null';
    END IF;
    PERFORM backfill_catalog.check_options(r);
    before := clock_timestamp() - r.older_than;

    -- Use row locks: a heavyweight lock for each backfill could exhaust the lock table. They suffice
    -- because workers never touch a finished backfill.
    FOR b IN
        SELECT * FROM backfill_catalog.backfill
        WHERE finished_at <= before AND pg_has_role(r.caller, owner, 'USAGE')
        FOR UPDATE SKIP LOCKED
    LOOP
        CONTINUE WHEN b.keep_undo IS NOT NULL AND backfill_catalog.unfinished_undo(b.backfill_id) IS NOT NULL;
        runs := runs + backfill_catalog.remove_backfill(b.backfill_id);
        PERFORM backfill_catalog.record_action(r, b.owner::oid, 'purge'::text, b.backfill_id,
            NULL::bigint, backfill_catalog.arguments(r) || jsonb_build_object('runs', b.total_runs));
    END LOOP;
    PERFORM backfill_catalog.wake_for_expired();
    RETURN runs;
END
$$;
