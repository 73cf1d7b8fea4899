-- How a run moves from asset to asset. Callers hold the backfill's lock, shared at least.
-- The commonest steps are in C: the claim of an unparked run of bare SQL (src/queue/claim.c), and
-- every success (src/queue/success.c).

CREATE TYPE backfill_catalog.task AS (
    -- 'execute' or 'poll' for a claim; 'none' if the run is parked, finished or taken; 'blocked' if
    -- neither it nor any run behind it may start.
    verdict    text,
    claim      int,
    asset      text,
    attempt    int,
    last       boolean,     -- the asset's success is the run's
    started_at timestamptz
);

-- depends_on_past across ticks: whether the time just before a run has failed, or is still owed by
-- an earlier tick.
CREATE FUNCTION backfill_catalog.past_is_missing(id bigint, start timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    moment tstzmultirange := multirange(tstzrange(start - interval '1 microsecond', start));
BEGIN
    RETURN EXISTS (
        SELECT FROM backfill_catalog.backfill b
        JOIN backfill_catalog.backfill_asset a USING (backfill_id)
        JOIN backfill_catalog.dataset_outcomes o USING (dataset_id)
        WHERE b.backfill_id = id AND NOT a.excluded
          AND isempty(backfill_catalog.available(a.dataset_id, moment))
          AND (o.failed && moment OR (
              -- The tick that has it is nearly always the latest before this one.
              SELECT true FROM backfill_catalog.backfill earlier
              JOIN backfill_catalog.backfill_asset same USING (backfill_id)
              WHERE earlier.pipeline_id = b.pipeline_id AND earlier.backfill_id < id
                AND earlier.kind = 'scheduled' AND earlier.ranges && moment
                AND same.dataset_id = a.dataset_id
              ORDER BY earlier.backfill_id DESC LIMIT 1)));
END
$$;

CREATE FUNCTION backfill_catalog.span_of(r backfill_catalog.run) RETURNS tstzmultirange
    LANGUAGE sql IMMUTABLE
    RETURN multirange(tstzrange(r.interval_start, r.interval_end));

-- Give an asset of a run its final status, unless that is success.
CREATE FUNCTION backfill_catalog.settle_asset(
    r backfill_catalog.run, name text, outcome text, code text, message text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO backfill_catalog.asset_run (backfill_id, run_id, asset, status, sqlstate, error)
    VALUES (r.backfill_id, r.run_id, name, outcome, code, message)
    ON CONFLICT (backfill_id, run_id, asset) DO UPDATE
    SET status = outcome, sqlstate = code, error = message, not_before = NULL, waiting_on = NULL,
        awaited_uri = NULL;

    PERFORM backfill_catalog.record_coverage(dataset_id, backfill_catalog.span_of(r), outcome)
    FROM backfill_catalog.backfill_asset
    WHERE backfill_id = r.backfill_id AND asset = name AND outcome IN ('failed', 'skipped');
END
$$;

-- Note that an asset waits, or fail it if it has waited too long. Returns where it then stands.
CREATE FUNCTION backfill_catalog.keep_waiting(
    r backfill_catalog.run, name text, what text, uri text)
RETURNS backfill_catalog.asset_run LANGUAGE plpgsql AS $$
DECLARE
    now      timestamptz := clock_timestamp();
    patience interval := (SELECT wait_timeout FROM backfill_catalog.backfill_asset
                          WHERE backfill_id = r.backfill_id AND asset = name);
    since    timestamptz := coalesce(
        (SELECT waiting_since FROM backfill_catalog.asset_run
         WHERE (backfill_id, run_id, asset) = (r.backfill_id, r.run_id, name)), now);
    -- No worker need look before then: whoever sees the wait end wakes the run (46_waits.sql).
    deadline timestamptz := coalesce(since + patience, 'infinity');
    s        backfill_catalog.asset_run;
BEGIN
    IF now >= deadline THEN
        PERFORM backfill_catalog.settle_asset(r, name, 'failed'::text, 'BF021'::text,
            format('waited %s for %s, which is its wait_timeout', patience, what));
        s.status := 'failed';
        RETURN s;
    END IF;

    INSERT INTO backfill_catalog.asset_run
        (backfill_id, run_id, asset, status, not_before, waiting_on, waiting_since, awaited_uri)
    VALUES (r.backfill_id, r.run_id, name, 'queued', deadline, what, since, uri)
    ON CONFLICT (backfill_id, run_id, asset) DO UPDATE
    SET not_before = deadline, waiting_on = what, waiting_since = since, awaited_uri = uri
    RETURNING * INTO s;
    RETURN s;
END
$$;

-- Where an asset whose upstreams are done stands: not_before is NULL if it can start now.
CREATE FUNCTION backfill_catalog.check_waits(
    r backfill_catalog.run, a backfill_catalog.backfill_asset, s backfill_catalog.asset_run)
RETURNS backfill_catalog.asset_run LANGUAGE plpgsql AS $$
DECLARE
    wanted text;
    span   tstzmultirange := backfill_catalog.span_of(r);
BEGIN
    IF s.awaited_uri IS NULL AND s.not_before > clock_timestamp() THEN
        RETURN s;
    END IF;
    FOREACH wanted IN ARRAY a.depends_on_uri LOOP
        IF backfill_catalog.available(
               (SELECT dataset_id FROM backfill_catalog.dataset WHERE uri = wanted), span) <> span
        THEN
            RETURN backfill_catalog.keep_waiting(r, a.asset, 'the upstream ' || wanted, wanted);
        END IF;
    END LOOP;
    s.not_before := NULL;
    RETURN s;
END
$$;

CREATE FUNCTION backfill_catalog.park_run(
    r backfill_catalog.run, until timestamptz, kind text, why text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE backfill_catalog.run
    SET status = 'queued', pid = NULL, asset = NULL, attempt_started_at = NULL,
        not_before = until, parked_for = kind, waiting_on = why
    WHERE run_id = r.run_id;
END
$$;

-- End a run in which no asset is left to try.
CREATE FUNCTION backfill_catalog.end_run(r backfill_catalog.run) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    worst backfill_catalog.asset_run;
BEGIN
    SELECT s.* INTO worst
    FROM backfill_catalog.asset_run s
    JOIN backfill_catalog.backfill_asset a USING (backfill_id, asset)
    WHERE s.backfill_id = r.backfill_id AND s.run_id = r.run_id
      AND s.status IN ('failed', 'upstream_failed', 'cancelled')
    ORDER BY s.status <> 'failed', s.status = 'cancelled', a.position LIMIT 1;

    UPDATE backfill_catalog.run
    SET status = CASE WHEN worst.status IS NULL THEN 'success'
                      WHEN worst.status = 'cancelled' THEN 'cancelled' ELSE 'failed' END,
        finished_at = clock_timestamp(), asset = NULL, attempt_started_at = NULL,
        not_before = NULL, parked_for = NULL, waiting_on = NULL, sqlstate = worst.sqlstate,
        error = CASE WHEN worst.status = 'upstream_failed' THEN
                    format('asset "%s" has not run since its upstream failed', worst.asset)
                ELSE worst.error END
    WHERE run_id = r.run_id;

    -- Workers count the failures again. The row lock makes the later of two see both.
    UPDATE backfill_catalog.backfill SET version = version + 1
    WHERE backfill_id = r.backfill_id AND max_failures IS NOT NULL AND worst.status <> 'cancelled';
END
$$;

CREATE FUNCTION backfill_catalog.claim_asset(
    r backfill_catalog.run, name text, verdict text, last boolean)
RETURNS backfill_catalog.task LANGUAGE plpgsql AS $$
DECLARE
    now      timestamptz := clock_timestamp();
    executes boolean := verdict = 'execute';
BEGIN
    INSERT INTO backfill_catalog.asset_run AS s (backfill_id, run_id, asset, status)
    VALUES (r.backfill_id, r.run_id, name, 'queued')
    ON CONFLICT (backfill_id, run_id, asset) DO UPDATE
    SET not_before = NULL, awaited_uri = NULL,
        waiting_on = CASE WHEN NOT executes THEN s.waiting_on END,
        waiting_since = CASE WHEN NOT executes THEN s.waiting_since END;

    UPDATE backfill_catalog.run
    SET status = CASE WHEN executes THEN 'running' ELSE 'polling' END,
        claim = r.claim + 1, pid = pg_backend_pid(), asset = name, attempt_started_at = now,
        started_at = coalesce(started_at, CASE WHEN executes THEN now END),
        not_before = NULL, parked_for = NULL, waiting_on = CASE WHEN NOT executes THEN waiting_on END
    WHERE run_id = r.run_id;

    UPDATE backfill_catalog.backfill SET started_at = now
    WHERE backfill_id = r.backfill_id AND started_at IS NULL AND executes;

    RETURN ROW(verdict, r.claim + 1, name, backfill_catalog.next_attempt(r, name), last, now);
END
$$;

CREATE FUNCTION backfill_catalog.next_attempt(r backfill_catalog.run, name text) RETURNS int
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(max(attempt), 0) + 1 FROM backfill_catalog.attempt
            WHERE (backfill_id, run_id, asset) = (r.backfill_id, r.run_id, name));
END
$$;

-- Take a run, whose row the caller has locked, one step on: claim the first asset that can start,
-- or park the run until one can, or end it. Without may_claim, it is left for any worker.
CREATE FUNCTION backfill_catalog.advance(r backfill_catalog.run, may_claim boolean)
RETURNS backfill_catalog.task LANGUAGE plpgsql AS $$
DECLARE
    step    record;
    a       backfill_catalog.backfill_asset;
    s       backfill_catalog.asset_run;
    done    text[] := '{}';
    broken  text[] := '{}';
    pending int := 0;
    chosen  text;
    verdict text;
    soonest backfill_catalog.asset_run;
    kind    text;
    nothing backfill_catalog.task;
BEGIN
    FOR step IN
        SELECT defined, (SELECT state FROM backfill_catalog.asset_run state
                         WHERE (backfill_id, run_id, asset) = (r.backfill_id, r.run_id, defined.asset))
        FROM backfill_catalog.backfill_asset defined
        WHERE backfill_id = r.backfill_id ORDER BY position
    LOOP
        a := step.defined;
        s := step.state;
        s.status := coalesce(s.status, 'queued');
        IF a.excluded AND s.status NOT IN ('success', 'skipped') THEN
            PERFORM backfill_catalog.settle_asset(r, a.asset, 'skipped'::text, NULL::text, NULL::text);
            s.status := 'skipped';
        ELSIF s.status = 'queued' AND a.depends_on && broken THEN
            s.status := 'upstream_failed';
            PERFORM backfill_catalog.settle_asset(r, a.asset, s.status, NULL::text, NULL::text);
        ELSIF s.status = 'queued' AND chosen IS NULL AND a.depends_on <@ done THEN
            s := backfill_catalog.check_waits(r, a, s);
            IF s.status = 'queued' AND s.not_before IS NULL THEN
                chosen := a.asset;
                verdict := CASE WHEN a.wait_for IS NULL OR s.polled THEN 'execute' ELSE 'poll' END;
            ELSIF s.status = 'queued' THEN
                soonest := CASE WHEN soonest.not_before <= s.not_before THEN soonest ELSE s END;
                kind := least(kind, CASE WHEN s.awaited_uri IS NOT NULL THEN 'uri'
                                         WHEN s.waiting_since IS NOT NULL THEN 'poll' END);
            END IF;
        END IF;

        -- A skipped asset stands for its own upstreams, so that the order still holds without it.
        IF s.status = 'queued' THEN
            pending := pending + 1;
        ELSIF s.status = 'success' OR s.status = 'skipped' AND a.depends_on <@ done THEN
            done := done || a.asset;
        ELSIF s.status <> 'skipped' OR a.depends_on && broken THEN
            broken := broken || a.asset;
        END IF;
        EXIT WHEN chosen IS NOT NULL AND pending > 1;
    END LOOP;

    IF chosen IS NOT NULL AND may_claim THEN
        RETURN backfill_catalog.claim_asset(r, chosen, verdict, pending = 1 AND broken = '{}');
    ELSIF chosen IS NOT NULL THEN
        PERFORM backfill_catalog.park_run(r, clock_timestamp(), NULL::text, NULL::text);
    ELSIF pending > 0 THEN
        PERFORM backfill_catalog.park_run(r, soonest.not_before, kind, soonest.waiting_on);
    ELSE
        PERFORM backfill_catalog.end_run(r);
    END IF;
    nothing.verdict := 'none';
    RETURN nothing;
END
$$;

-- A worker asks for a run that it has seen queued.
CREATE FUNCTION backfill_catalog.take_run(id bigint) RETURNS backfill_catalog.task
LANGUAGE plpgsql AS $$
DECLARE
    r        backfill_catalog.run;
    b        backfill_catalog.backfill;
    refusal  backfill_catalog.task;
BEGIN
    refusal.verdict := 'none';
    SELECT * INTO r FROM backfill_catalog.run
    WHERE run_id = id AND status = 'queued' AND coalesce(not_before <= clock_timestamp(), true)
    FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN refusal;
    END IF;

    SELECT * INTO b FROM backfill_catalog.backfill WHERE backfill_id = r.backfill_id;
    IF r.not_before IS NULL AND backfill_catalog.head_is_blocked(b, id) THEN
        refusal.verdict := 'blocked';
    ELSIF b.depends_on_past AND b.kind = 'scheduled' AND r.started_at IS NULL
          AND backfill_catalog.status_before(r.backfill_id, id) IS NULL
          AND backfill_catalog.past_is_missing(r.backfill_id, r.interval_start) THEN
        PERFORM backfill_catalog.park_run(r, 'infinity'::timestamptz, 'past'::text,
            'the interval before it, which has not succeeded (depends_on_past)'::text);
    ELSE
        RETURN backfill_catalog.advance(r, true);
    END IF;
    RETURN refusal;
END
$$;
