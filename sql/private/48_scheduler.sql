-- What the scheduler (src/runner/scheduler.c) reads and does. It runs no SQL of users'.

-- Why no worker can connect as this role, or NULL if one can.
CREATE FUNCTION backfill_catalog.owner_problem(owner oid, name name) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    role pg_authid;
BEGIN
    SELECT * INTO role FROM pg_authid WHERE oid = owner;
    RETURN CASE
        WHEN NOT FOUND THEN format('role "%s" no longer exists', name)
        WHEN NOT role.rolcanlogin THEN format('role "%s" is not permitted to log in', role.rolname)
        WHEN role.rolconnlimit = 0 AND NOT role.rolsuper THEN
            format('role "%s" has a connection limit of 0', role.rolname)
        WHEN NOT has_database_privilege(owner, current_database(), 'CONNECT') THEN
            format('role "%s" is not permitted to connect to this database', role.rolname)
        WHEN NOT (SELECT datallowconn FROM pg_database WHERE datname = current_database()) THEN
            format('database "%s" is not currently accepting connections', current_database()) END;
END
$$;

-- The most runs that may be in flight. Runs that may be what kills workers go one at a time.
CREATE FUNCTION backfill_catalog.width(
    b backfill_catalog.backfill, act backfill_catalog.activation) RETURNS int
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN b.depends_on_past OR act.suspects IS NOT NULL THEN 1 ELSE b.parallelism END;

-- How many runs could be claimed now, counting no further than "enough".
CREATE FUNCTION backfill_catalog.ready_runs(b backfill_catalog.backfill, enough int) RETURNS int
LANGUAGE plpgsql STABLE AS $$
DECLARE
    now  timestamptz := clock_timestamp();
    head timestamptz[] := '{}';
BEGIN
    IF NOT backfill_catalog.window_is_full(b) THEN
        head := backfill_catalog.queue_head(b, enough);
    END IF;
    IF b.depends_on_past AND backfill_catalog.status_before(b.backfill_id, head[1]) <> 'success' THEN
        head := '{}';
    END IF;
    RETURN cardinality(head) + (
        SELECT count(*) FROM (SELECT FROM backfill_catalog.run
                              WHERE backfill_id = b.backfill_id AND not_before <= now
                              LIMIT enough) due);
END
$$;

CREATE FUNCTION backfill_catalog.microseconds(duration interval) RETURNS bigint
    LANGUAGE sql IMMUTABLE RETURN extract(epoch FROM duration) * 1000000;

-- A row for each backfill that needs looking after (src/queue/pending.h).
CREATE VIEW backfill_catalog.pending AS
SELECT b.backfill_id, b.version, b.owner::oid, t.running + t.polling AS in_flight,
       least(width, t.running + t.polling + CASE
           WHEN b.state <> 'active' OR t.queued = 0 OR t.failed >= b.max_failures THEN 0
           WHEN t.queued = b.total_runs AND parked.next_due IS NULL THEN t.queued
           WHEN t.running + t.polling >= width THEN 0
           ELSE backfill_catalog.ready_runs(b, width) END)::int AS workers_wanted,
       parked.next_due,
       backfill_catalog.microseconds(b.yield_after) AS yield_after,
       backfill_catalog.is_over(b, t) AS is_over,
       act.server_started_at <> pg_postmaster_start_time() AS restarted,
       EXISTS (SELECT FROM backfill_catalog.tally
               WHERE backfill_id = b.backfill_id AND epoch = b.tally_epoch OFFSET 1) AS has_moved,
       act.waiting_on,
       backfill_catalog.owner_problem(b.owner::oid, b.owner_name) AS owner_problem
FROM backfill_catalog.activation act
JOIN backfill_catalog.backfill b USING (backfill_id)
JOIN backfill_catalog.totals t USING (backfill_id)
CROSS JOIN LATERAL (SELECT backfill_catalog.width(b, act)) allowed (width)
LEFT JOIN LATERAL (SELECT not_before AS next_due FROM backfill_catalog.run
                   WHERE backfill_id = b.backfill_id AND not_before IS NOT NULL
                   ORDER BY not_before LIMIT 1) parked ON true
WHERE act.home = (SELECT backfill_catalog.home())
  AND (b.state = 'active'
       OR b.state = 'paused' AND (t.running + t.polling > 0 OR backfill_catalog.is_over(b, t)));

-- The parked runs whose wait for a URI or for the past has ended.
CREATE FUNCTION backfill_catalog.waits_ended(id bigint) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH parked AS MATERIALIZED (
            SELECT run_id, parked_for, tstzrange(interval_start, interval_end) AS span
            FROM backfill_catalog.run
            WHERE backfill_id = id AND parked_for IS NOT NULL),
        waits AS MATERIALIZED (
            SELECT p.*, s.awaited_uri
            FROM parked p, LATERAL (SELECT awaited_uri FROM backfill_catalog.asset_run
                                    WHERE backfill_id = id AND run_id = p.run_id OFFSET 0) s
            WHERE s.awaited_uri IS NOT NULL),
        loaded AS MATERIALIZED (
            SELECT awaited_uri, backfill_catalog.available(
                       (SELECT dataset_id FROM backfill_catalog.dataset WHERE uri = awaited_uri),
                       range_agg(span)) AS spans
            FROM waits GROUP BY awaited_uri)
        SELECT run_id FROM waits JOIN loaded USING (awaited_uri) WHERE spans @> span
        UNION
        SELECT run_id FROM parked
        WHERE CASE WHEN parked_for = 'past' THEN
                  NOT backfill_catalog.past_is_missing(id, lower(span)) END);
END
$$;

CREATE FUNCTION backfill_catalog.wake_waiters(id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    ended bigint[] := backfill_catalog.waits_ended(id);
    now   timestamptz := clock_timestamp();
BEGIN
    IF ended = '{}' THEN
        RETURN false;
    END IF;
    PERFORM backfill_catalog.lock(id);

    -- A microsecond apart, so that they are claimed in the order of the queue.
    UPDATE backfill_catalog.run r
    SET not_before = now - place * interval '1 microsecond', parked_for = NULL, waiting_on = NULL
    FROM (SELECT run_id, row_number() OVER (
                     ORDER BY CASE WHEN newest_first THEN run_id ELSE -run_id END) AS place
          FROM unnest(ended) run_id, backfill_catalog.backfill WHERE backfill_id = id) woken
    WHERE r.run_id = woken.run_id AND r.parked_for IS NOT NULL;
    RETURN true;
END
$$;

-- Keep reading a backfill cheap, however many runs it has done.
CREATE FUNCTION backfill_catalog.compact(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.lock(id);
    PERFORM backfill_catalog.fold_tally(id);
    UPDATE backfill_catalog.backfill b
    SET position = coalesce((backfill_catalog.queue_head(b, 1))[1],
                            CASE WHEN newest_first THEN '-infinity' ELSE 'infinity' END::timestamptz)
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
        f := ROW('error', '57014', 'canceling attempt due to its timeout', NULL, NULL, NULL);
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
    b backfill_catalog.backfill;
BEGIN
    PERFORM backfill_catalog.lock(id);
    SELECT * INTO b FROM backfill_catalog.backfill JOIN backfill_catalog.totals USING (backfill_id)
    WHERE backfill_id = id AND state = 'active' AND running + polling = 0;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    UPDATE backfill_catalog.run
    SET status = 'failed', finished_at = clock_timestamp(), sqlstate = code, error = message,
        not_before = NULL, parked_for = NULL, waiting_on = NULL
    WHERE backfill_id = id AND interval_start = coalesce(
        (SELECT interval_start FROM backfill_catalog.run
         WHERE backfill_id = id AND not_before IS NOT NULL ORDER BY not_before LIMIT 1),
        (backfill_catalog.queue_head(b, 1))[1]);
    UPDATE backfill_catalog.backfill SET abandoned = true WHERE backfill_id = id;
    PERFORM backfill_catalog.finish(id);
END
$$;
