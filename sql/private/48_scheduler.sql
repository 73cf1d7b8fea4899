-- What the scheduler (src/runner/scheduler.c) reads and does. It runs no SQL of users'.

-- The most runs that may be in flight. Runs that may be what kills workers go one at a time.
CREATE FUNCTION backfill_catalog.width(
    b backfill_catalog.backfill, act backfill_catalog.activation) RETURNS int
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN b.depends_on_past OR act.suspects IS NOT NULL THEN 1 ELSE b.parallelism END;

CREATE FUNCTION backfill_catalog.microseconds(duration interval) RETURNS bigint
    LANGUAGE sql IMMUTABLE RETURN extract(epoch FROM duration) * 1000000;

-- A row for each backfill that needs looking after (src/queue/pending.h). A new scheduler must plan
-- this before it can start a worker, so what is seldom needed is left to PL/pgSQL functions.
CREATE VIEW backfill_catalog.pending AS
SELECT b.backfill_id, b.version, b.owner::oid, t.running + t.polling AS in_flight,
       least(width, t.running + t.polling + CASE
           WHEN NOT may_start OR act.held_by IS NOT NULL THEN 0
           -- One worker is enough to find out whether hold_while lets it begin.
           WHEN b.hold_while IS NOT NULL AND b.started_at IS NULL AND b.pipeline IS NULL THEN 1
           WHEN is_new THEN t.queued
           WHEN t.running + t.polling >= width THEN 0
           ELSE cardinality(backfill_catalog.ready_runs(b, width)) END)::int AS workers_wanted,
       parked.next_due, b.gentle,
       may_start AND (act.held_by IS NOT NULL OR parked.next_due IS NOT NULL
                      AND backfill_catalog.has_watched_poll(b.backfill_id)) AS needs_watcher,
       backfill_catalog.microseconds(b.yield_after) AS yield_after,
       CASE WHEN b.failure_run IS NULL THEN backfill_catalog.microseconds(b.max_replica_lag) END
           AS max_replica_lag,
       NOT is_new AND backfill_catalog.is_over(b, t) AS is_over,
       act.server_started_at <> pg_postmaster_start_time() AS restarted,
       EXISTS (SELECT FROM backfill_catalog.tally
               WHERE backfill_id = b.backfill_id AND epoch = b.tally_epoch OFFSET 1) AS has_moved,
       act.waiting_on, act.held_since IS NOT NULL AS is_held,
       backfill_catalog.owner_problem(b.owner::oid, b.owner_name) AS owner_problem
FROM backfill_catalog.backfill b
-- The OFFSET makes the plan start from the unfinished backfills: failed ones keep their activation.
CROSS JOIN LATERAL (SELECT *, backfill_catalog.width(b, a) FROM backfill_catalog.activation a
                    WHERE backfill_id = b.backfill_id OFFSET 0) act
JOIN backfill_catalog.totals t ON t.backfill_id = b.backfill_id
LEFT JOIN LATERAL (SELECT not_before AS next_due FROM backfill_catalog.run
                   WHERE backfill_id = b.backfill_id AND not_before IS NOT NULL
                   ORDER BY not_before LIMIT 1) parked ON true
CROSS JOIN LATERAL (
    SELECT b.state = 'active' AND t.queued > 0 AND (NOT t.reached_max_failures OR b.failure_run IS NOT NULL),
           t.queued > 0 AND t.queued = b.total_runs AND parked.next_due IS NULL) f (may_start, is_new)
WHERE act.home = (SELECT backfill_catalog.home())
  AND b.state IN ('active', 'paused')
  AND (b.state = 'active' OR t.running + t.polling > 0 OR backfill_catalog.is_over(b, t));

-- A row for each query that the watcher asks (src/queue/waits.h). run_id is NULL for hold_while.
CREATE VIEW backfill_catalog.watched AS
SELECT b.backfill_id, b.version, b.owner::oid, w.run_id, w.asset, w.interval_start, w.interval_end,
       act.held_by, backfill_catalog.microseconds(w.pause) AS pause,
       CASE WHEN b.newest_first THEN -w.run_id ELSE w.run_id END AS place
FROM backfill_catalog.backfill b
CROSS JOIN LATERAL (SELECT home, held_by FROM backfill_catalog.activation
                    WHERE backfill_id = b.backfill_id OFFSET 0) act
CROSS JOIN LATERAL (
    SELECT run_id, asset, interval_start, interval_end, backfill_catalog.poll_pause(waiting_since)
    FROM backfill_catalog.watched_poll WHERE backfill_id = b.backfill_id
    UNION ALL
    SELECT NULL, NULL, NULL, NULL, '0.2 s' WHERE act.held_by IS NOT NULL
    OFFSET 0) w (run_id, asset, interval_start, interval_end, pause)
WHERE act.home = (SELECT backfill_catalog.home()) AND b.state = 'active';

-- Keep reading a backfill cheap, however many runs it has done: sum its tally up, and note where
-- its queue now starts. Once the runs that kept losing workers have ended, it may go at full width.
CREATE FUNCTION backfill_catalog.compact(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.lock(id);
    PERFORM backfill_catalog.fold_tally(id);
    UPDATE backfill_catalog.backfill b
    SET head_run_id = coalesce(backfill_catalog.queue_head(b),
                               CASE WHEN b.newest_first THEN backfill_catalog.first_run_id(id)
                                    ELSE backfill_catalog.last_run_id(id) END)
    WHERE backfill_id = id;

    UPDATE backfill_catalog.activation SET suspects = NULL, suspected_of_crash = false
    WHERE backfill_id = id AND suspects IS NOT NULL
      AND NOT EXISTS (SELECT FROM backfill_catalog.run
                      WHERE run_id = ANY (suspects) AND finished_at IS NULL);
    IF FOUND THEN
        UPDATE backfill_catalog.backfill SET version = version + 1 WHERE backfill_id = id;
    END IF;
END
$$;

-- Note why its workers start no run, and whether it is at a standstill. When one ends, the time from
-- which the pace is measured moves on by as much of it as came after that time.
CREATE FUNCTION backfill_catalog.note_wait(id bigint, code text, why text, is_held boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
BEGIN
    UPDATE backfill_catalog.activation
    SET waiting_code = code, waiting_on = why,
        held_since = CASE WHEN is_held THEN coalesce(held_since, now) END,
        activated_at = CASE WHEN is_held OR held_since IS NULL THEN activated_at ELSE (
            SELECT to_timestamp(extract(epoch FROM now)
                                - greatest(0, extract(epoch FROM held_since - greatest(activated_at, started_at))))
            FROM backfill_catalog.backfill WHERE backfill_id = id) END
    WHERE backfill_id = id;
END
$$;

CREATE FUNCTION backfill_catalog.conclude(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.lock(id);
    PERFORM backfill_catalog.reconsider(id)
    FROM backfill_catalog.backfill WHERE backfill_id = id AND finished_at IS NULL;
END
$$;

-- A crash takes every worker with it, so it does not show which run, if any, was the cause.
CREATE FUNCTION backfill_catalog.lose_attempt(
    r backfill_catalog.run, timed_out boolean, crashed boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    f backfill_catalog.failure;
BEGIN
    -- A statement that swallows the cancel of its timeout is ended with its worker.
    IF timed_out AND NOT crashed THEN
        f := ROW('timeout', '57014', 'canceling attempt due to its timeout', NULL, NULL, NULL);
    ELSE
        f := ROW('lost', 'BF020', 'the worker was lost: ' ||
                     CASE WHEN crashed THEN 'the server crashed' ELSE 'it was terminated' END,
                 format('Its process id was %s.', r.pid), 'The server log says why.', NULL);
        UPDATE backfill_catalog.activation
        SET worker_lost_at = clock_timestamp(),
            suspects = CASE WHEN r.requeues > 0 THEN suspects || r.run_id ELSE suspects END,
            suspected_of_crash = suspected_of_crash OR crashed AND r.requeues IS NOT NULL
        WHERE backfill_id = r.backfill_id;
    END IF;
    PERFORM backfill_catalog.fail_attempt(r, f);
END
$$;

-- Take back the claims of workers that are gone. Their transactions are over, so nothing that they
-- had begun has committed. A claim from before "known_since" was lost to a crash or a restart,
-- and any other by "lost_at".
CREATE FUNCTION backfill_catalog.recover(id bigint, known_since timestamptz, lost_at timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    restarted boolean;
    timeout   interval;
    alive     int[];
    r         backfill_catalog.run;
BEGIN
    PERFORM backfill_catalog.lock(id);
    alive := backfill_catalog.worker_pids(id);
    SELECT act.server_started_at <> pg_postmaster_start_time(), b.timeout INTO restarted, timeout
    FROM backfill_catalog.activation act JOIN backfill_catalog.backfill b USING (backfill_id)
    WHERE backfill_id = id;

    FOR r IN
        SELECT * FROM backfill_catalog.run
        WHERE backfill_id = id AND status IN ('running', 'polling')
          AND (restarted OR pid <> ALL (alive))
          AND (SELECT running + polling > 0 FROM backfill_catalog.totals WHERE backfill_id = id)
        ORDER BY run_id
    LOOP
        IF restarted OR r.asset IS NULL THEN
            PERFORM backfill_catalog.advance(r, false);
        ELSE
            PERFORM backfill_catalog.lose_attempt(r, r.attempt_started_at + timeout <= lost_at,
                                                  r.attempt_started_at < known_since);
        END IF;
    END LOOP;

    IF restarted THEN
        PERFORM backfill_catalog.activate(id);
        UPDATE backfill_catalog.activation SET server_started_at = pg_postmaster_start_time()
        WHERE backfill_id = id;
    END IF;
    UPDATE backfill_catalog.backfill SET version = version + 1 WHERE backfill_id = id;
END
$$;

-- No worker can start: fail the next run with the reason, and leave the rest for backfill_retry.
CREATE FUNCTION backfill_catalog.abandon(id bigint, code text, message text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    b    backfill_catalog.backfill;
    next bigint;
BEGIN
    PERFORM backfill_catalog.lock(id);
    SELECT * INTO b FROM backfill_catalog.backfill JOIN backfill_catalog.totals USING (backfill_id)
    WHERE backfill_id = id AND state = 'active' AND running + polling = 0;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    next := (backfill_catalog.next_runs(b, 1, true, true))[1];
    UPDATE backfill_catalog.run
    SET status = 'failed', finished_at = clock_timestamp(), sqlstate = code, error = message,
        not_before = NULL, parked_for = NULL, waiting_on = NULL
    WHERE run_id = next;
    PERFORM backfill_catalog.log_failure(id, next, NULL::text, NULL::int, false, code, message) WHERE FOUND;
    UPDATE backfill_catalog.asset_run SET awaited_run = NULL WHERE backfill_id = id AND run_id = next;
    UPDATE backfill_catalog.backfill SET abandoned = true WHERE backfill_id = id;
    PERFORM backfill_catalog.finish(id);
END
$$;
