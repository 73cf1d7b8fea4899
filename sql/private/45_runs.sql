-- How a run moves from asset to asset. Callers hold the backfill's lock, shared at least.
-- The commonest steps are in C: the claim of an unparked run of bare SQL (src/queue/claim.c), and
-- every success (src/queue/success.c).

CREATE TYPE backfill_catalog.task AS (
    -- 'execute' or 'poll' for a claim; 'none' if the run is parked, finished or taken; 'blocked' if
    -- neither it nor any run behind it may start; 'overlaps' if another backfill's run is in its way.
    verdict    text,
    claim      int,
    asset      text,
    attempt    int,
    last       boolean,     -- the asset's success is the run's
    started_at timestamptz
);

-- depends_on_past across ticks: whether the time just before a run has failed, or is still owed by
-- an earlier tick. That is asked of one asset, or with NULL of all.
CREATE FUNCTION backfill_catalog.past_is_missing(id bigint, start timestamptz, name text)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    moment tstzmultirange := multirange(tstzrange(start - interval '1 microsecond', start));
BEGIN
    RETURN EXISTS (
        SELECT FROM backfill_catalog.backfill_asset a
        CROSS JOIN LATERAL backfill_catalog.outcomes_within(a.dataset_id, moment) o
        WHERE a.backfill_id = id AND NOT a.excluded AND a.asset = coalesce(name, a.asset)
          AND CASE WHEN o IS NULL OR backfill_catalog.available(a.dataset_id, moment) = moment THEN false
                   WHEN o.failed = moment THEN true
                   -- The OFFSET leaves the planner no index but the one on ranges.
                   ELSE EXISTS (
                       SELECT FROM (SELECT backfill_id FROM backfill_catalog.backfill
                                    WHERE kind = 'scheduled' AND ranges && moment OFFSET 0) earlier
                       WHERE earlier.backfill_id < id AND EXISTS (
                           SELECT FROM backfill_catalog.backfill_asset
                           WHERE (backfill_id, asset) = (earlier.backfill_id, a.asset)
                             AND dataset_id = a.dataset_id OFFSET 0)) END);
END
$$;

CREATE FUNCTION backfill_catalog.span_of(r backfill_catalog.run) RETURNS tstzmultirange
    LANGUAGE sql IMMUTABLE
    RETURN multirange(tstzrange(r.interval_start, r.interval_end));

-- Give an asset of a run its final status, unless that is success. upstream_failed has a message only
-- if the cause lies in another run. Then no other asset marks this interval as failed, so this does,
-- unless the interval may not even have been stale.
CREATE FUNCTION backfill_catalog.settle_asset(
    r backfill_catalog.run, name text, outcome text, code text, message text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    was_optional boolean;
BEGIN
    INSERT INTO backfill_catalog.asset_run (backfill_id, run_id, asset, status, sqlstate, error)
    VALUES (r.backfill_id, r.run_id, name, outcome, code, message)
    ON CONFLICT (backfill_id, run_id, asset) DO UPDATE
    SET status = outcome, sqlstate = code, error = message, not_before = NULL, waiting_on = NULL,
        awaited_uri = NULL, awaited_run = NULL
    RETURNING is_optional INTO was_optional;

    PERFORM backfill_catalog.record_coverage(dataset_id, backfill_catalog.span_of(r),
                                             CASE outcome WHEN 'skipped' THEN outcome ELSE 'failed' END)
    FROM backfill_catalog.backfill_asset
    WHERE backfill_id = r.backfill_id AND asset = name AND r.closes IS NULL AND NOT left_out
      AND (outcome IN ('failed', 'skipped') OR message IS NOT NULL AND NOT was_optional);
END
$$;

-- Note that an asset waits, or fail it if it has waited too long. Returns where it then stands. For a
-- URI it waits until its own interval is covered, or else for an asset of one upstream run.
CREATE FUNCTION backfill_catalog.keep_waiting(
    r backfill_catalog.run, name text, what text, uri text, upstream_run bigint, upstream_asset text)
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
    code     text := CASE WHEN uri IS NULL THEN 'wait_for' ELSE 'upstream' END;
    s        backfill_catalog.asset_run;
BEGIN
    IF now >= deadline THEN
        s.status := 'failed';
        s.sqlstate := 'BF021';
        s.error := format('waited %s for %s, which is its wait_timeout', patience, what);
        PERFORM backfill_catalog.settle_asset(r, name, s.status, s.sqlstate, s.error);
        PERFORM backfill_catalog.log_failure(r.backfill_id, r.run_id, name, NULL::int, false, s.sqlstate, s.error);
        RETURN s;
    END IF;

    INSERT INTO backfill_catalog.asset_run
        (backfill_id, run_id, asset, status, not_before, waiting_code, waiting_on, waiting_since,
         awaited_uri, awaited_run, awaited_asset)
    VALUES (r.backfill_id, r.run_id, name, 'queued', deadline, code, what, since, uri, upstream_run,
            upstream_asset)
    ON CONFLICT (backfill_id, run_id, asset) DO UPDATE
    SET not_before = deadline, waiting_code = code, waiting_on = what, waiting_since = since,
        awaited_uri = uri, awaited_run = upstream_run, awaited_asset = upstream_asset, awaits_attempt = false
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
    IF s.not_before > clock_timestamp() THEN
        IF s.awaited_run IS NULL AND s.awaited_uri IS NULL THEN
            RETURN s;
        ELSIF s.awaited_run IS NOT NULL AND NOT backfill_catalog.wait_is_over(
            r.backfill_id, s.awaited_run, s.awaited_asset, s.awaits_attempt, s.awaited_uri IS NOT NULL)
        THEN
            RETURN s;
        END IF;
    END IF;
    s.not_before := NULL;

    IF a.depends_on_past THEN
        s := backfill_catalog.check_past(r, a, s);
        IF s.status <> 'queued' OR s.not_before IS NOT NULL THEN
            RETURN s;
        END IF;
    END IF;
    FOREACH wanted IN ARRAY a.depends_on_uri LOOP
        IF backfill_catalog.available(
               (SELECT dataset_id FROM backfill_catalog.dataset WHERE uri = wanted), span) <> span
        THEN
            RETURN backfill_catalog.keep_waiting(r, a.asset, 'the upstream ' || wanted, wanted,
                                                 NULL::bigint, NULL::text);
        END IF;
    END LOOP;
    RETURN s;
END
$$;

CREATE FUNCTION backfill_catalog.park_run(
    r backfill_catalog.run, until timestamptz, kind text, code text, why text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE backfill_catalog.run
    SET status = 'queued', pid = NULL, asset = NULL, attempt_started_at = NULL,
        not_before = until, parked_for = kind, waiting_code = code, waiting_on = why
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
    LEFT JOIN backfill_catalog.backfill_asset a USING (backfill_id, asset)
    WHERE s.backfill_id = r.backfill_id AND s.run_id = r.run_id
      AND s.status IN ('failed', 'upstream_failed', 'cancelled')
    ORDER BY s.status <> 'failed', s.status = 'cancelled', a.position LIMIT 1;

    UPDATE backfill_catalog.run
    SET status = CASE WHEN worst.status IS NULL THEN 'success'
                      WHEN worst.status = 'cancelled' THEN 'cancelled' ELSE 'failed' END,
        finished_at = clock_timestamp(), asset = NULL, attempt_started_at = NULL,
        not_before = NULL, parked_for = NULL, waiting_on = NULL, sqlstate = worst.sqlstate,
        error = coalesce(worst.error, CASE WHEN worst.status = 'upstream_failed' THEN
                    format('asset "%s" has not run since its upstream failed', worst.asset) END)
    WHERE run_id = r.run_id;

    -- Workers count the failures again. The row lock makes the later of two see both.
    UPDATE backfill_catalog.backfill SET version = version + 1
    WHERE backfill_id = r.backfill_id AND max_failures IS NOT NULL AND worst.status <> 'cancelled';
END
$$;

CREATE FUNCTION backfill_catalog.claim_asset(
    r backfill_catalog.run, name text, place int, verdict text, last boolean)
RETURNS backfill_catalog.task LANGUAGE plpgsql AS $$
DECLARE
    now      timestamptz := clock_timestamp();
    executes boolean := verdict = 'execute';
BEGIN
    INSERT INTO backfill_catalog.asset_run AS s (backfill_id, run_id, asset, status, queued_at)
    VALUES (r.backfill_id, r.run_id, name, 'queued', r.queued_at)
    ON CONFLICT (backfill_id, run_id, asset) DO UPDATE
    SET not_before = NULL, awaited_uri = NULL, awaited_run = NULL, queued_at = r.queued_at,
        waiting_on = CASE WHEN NOT executes THEN s.waiting_on END,
        waiting_since = CASE WHEN NOT executes THEN s.waiting_since END;

    UPDATE backfill_catalog.run
    SET status = CASE WHEN executes THEN 'running' ELSE 'polling' END,
        claim = r.claim + 1, pid = pg_backend_pid(), asset = name, asset_position = place,
        attempt_started_at = now,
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

-- What an asset means for those that depend on it: 'done', 'broken', or NULL while they must wait.
-- A skipped asset stands for its own upstreams, so that the order still holds without it.
CREATE FUNCTION backfill_catalog.upstream_state(r backfill_catalog.run, name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        WITH RECURSIVE upstream (status, depends_on) AS (
            VALUES ('skipped', ARRAY[name])
            UNION
            SELECT a.status, a.depends_on
            FROM upstream u, unnest(u.depends_on) wanted, LATERAL (
                SELECT CASE WHEN excluded AND s.status IS DISTINCT FROM 'success' THEN 'skipped'
                            ELSE coalesce(s.status, 'queued') END AS status, depends_on
                FROM backfill_catalog.backfill_asset
                LEFT JOIN backfill_catalog.asset_run s
                    ON (s.backfill_id, s.run_id, s.asset) = (r.backfill_id, r.run_id, wanted)
                WHERE (backfill_asset.backfill_id, backfill_asset.asset) = (r.backfill_id, wanted)
                OFFSET 0) a
            WHERE u.status = 'skipped')
        SELECT CASE WHEN bool_and(status IN ('success', 'skipped')) THEN 'done'
                    WHEN bool_or(status NOT IN ('success', 'skipped', 'queued')) THEN 'broken' END
        FROM upstream);
END
$$;

-- What a look through some of a run's assets has found.
CREATE TYPE backfill_catalog.prospect AS (
    asset      text,        -- the first that can start, if any
    place      int,         -- its position
    verdict    text,        -- 'execute' or 'poll'
    pending    int,         -- how many are still queued; with one that can start, counted up to 2
    is_broken  boolean,     -- one of them has failed or was cancelled
    not_before timestamptz, -- of the one whose wait may end soonest
    waiting_code text,
    waiting_on text,
    parked_for text
);

-- Look through a run's assets from position "first" on, and settle those that will never start.
CREATE FUNCTION backfill_catalog.look_ahead(r backfill_catalog.run, first int)
RETURNS backfill_catalog.prospect LANGUAGE plpgsql AS $$
DECLARE
    step     record;
    a        backfill_catalog.backfill_asset;
    s        backfill_catalog.asset_run;
    upstream text;
    known    text[] := '{}';
    done     text[] := '{}';
    broken   text[] := '{}';
    p        backfill_catalog.prospect;
BEGIN
    p.pending := 0;
    FOR step IN
        SELECT defined, (SELECT state FROM backfill_catalog.asset_run state
                         WHERE (backfill_id, run_id, asset) = (r.backfill_id, r.run_id, defined.asset))
        FROM backfill_catalog.backfill_asset defined
        WHERE backfill_id = r.backfill_id AND position > 0 AND position >= first ORDER BY position
    LOOP
        a := step.defined;
        s := step.state;
        s.status := coalesce(s.status, 'queued');

        -- Upstreams that come before "first" have not been seen by this loop.
        IF first > 1 AND p.asset IS NULL AND s.status <> 'success' THEN
            FOREACH upstream IN ARRAY a.depends_on LOOP
                CONTINUE WHEN upstream = ANY (known);
                known := known || upstream;
                CASE backfill_catalog.upstream_state(r, upstream)
                    WHEN 'done' THEN done := done || upstream;
                    WHEN 'broken' THEN broken := broken || upstream;
                    ELSE NULL;
                END CASE;
            END LOOP;
        END IF;
        known := known || a.asset;

        IF a.excluded AND s.status NOT IN ('success', 'skipped') THEN
            PERFORM backfill_catalog.settle_asset(r, a.asset, 'skipped'::text, NULL::text, NULL::text);
            s.status := 'skipped';
        ELSIF s.status = 'queued' AND a.depends_on && broken THEN
            s.status := 'upstream_failed';
            PERFORM backfill_catalog.settle_asset(r, a.asset, s.status, NULL::text, NULL::text);
        ELSIF s.status = 'queued' AND p.asset IS NULL AND a.depends_on <@ done THEN
            s := backfill_catalog.check_waits(r, a, s);
            IF s.status = 'queued' AND s.not_before IS NULL THEN
                p.asset := a.asset;
                p.place := a.position;
                p.verdict := CASE WHEN a.wait_for IS NULL OR s.polled THEN 'execute' ELSE 'poll' END;
            ELSIF s.status = 'queued' THEN
                IF p.not_before IS NULL OR s.not_before < p.not_before THEN
                    p.not_before := s.not_before;
                    p.waiting_code := s.waiting_code;
                    p.waiting_on := s.waiting_on;
                END IF;
                -- Of several kinds of wait, the run is parked for the one that costs most to watch.
                p.parked_for := CASE
                    WHEN p.parked_for = 'poll' OR s.awaited_uri IS NULL AND s.waiting_since IS NOT NULL
                        THEN 'poll'
                    WHEN p.parked_for = 'uri' OR s.awaited_uri IS NOT NULL THEN 'uri'
                    WHEN p.parked_for = 'turn' OR s.awaited_run IS NOT NULL THEN 'turn' END;
            END IF;
        END IF;

        -- As in upstream_state, a skipped asset stands for its own upstreams.
        IF s.status = 'queued' THEN
            p.pending := p.pending + 1;
        ELSIF s.status = 'success' OR s.status = 'skipped' AND a.depends_on <@ done THEN
            done := done || a.asset;
        ELSIF s.status <> 'skipped' OR a.depends_on && broken THEN
            broken := broken || a.asset;
        END IF;
        EXIT WHEN p.asset IS NOT NULL AND p.pending > 1;
    END LOOP;
    p.is_broken := broken <> '{}';
    RETURN p;
END
$$;

-- Take a run, whose row the caller has locked, one step on: claim an asset that can start, or park
-- the run until one can, or end it. Without may_claim, it is left for any worker; only a worker,
-- which alone can tell whose turn it is, passes true.
CREATE FUNCTION backfill_catalog.advance(r backfill_catalog.run, may_claim boolean)
RETURNS backfill_catalog.task LANGUAGE plpgsql AS $$
DECLARE
    -- Looking from the first asset every time would cost the square of their number, so go on from
    -- the one that was claimed last. A retry clears started_at, and so starts at the first again.
    -- So do the first few steps, for which that is cheaper than the second look below.
    first   int := CASE WHEN r.started_at IS NOT NULL AND r.asset_position > 3
                        THEN r.asset_position ELSE 1 END;
    p       backfill_catalog.prospect;
    t       backfill_catalog.turn;
    nothing backfill_catalog.task;
BEGIN
    IF r.closes IS NOT NULL THEN
        RETURN backfill_catalog.advance_closing(r, may_claim);
    END IF;
    LOOP
        p := backfill_catalog.look_ahead(r, first);
        -- Only all of its assets can show that a run must wait, has ended, or is at its last one.
        IF first > 1 AND (p.asset IS NULL OR p.pending = 1) THEN
            p := backfill_catalog.look_ahead(r, 1);
        END IF;
        EXIT WHEN p.asset IS NULL OR NOT may_claim;

        t := backfill_catalog.ask_turn(r, p.asset, p.verdict = 'execute');
        IF t.verdict = 'now' THEN
            RETURN backfill_catalog.claim_asset(r, p.asset, p.place, p.verdict,
                                                p.pending = 1 AND NOT p.is_broken);
        END IF;
        EXIT WHEN t.verdict = 'overlaps';
        -- Another asset may be able to start meanwhile.
        PERFORM backfill_catalog.defer_asset(r, p.asset, t);
        first := p.place;
    END LOOP;

    IF t.verdict = 'overlaps' AND r.status = 'queued' THEN
        nothing.verdict := t.verdict;
        RETURN nothing;
    ELSIF p.asset IS NOT NULL THEN
        PERFORM backfill_catalog.park_run(r, clock_timestamp(), NULL::text, NULL::text, NULL::text);
    ELSIF p.pending > 0 THEN
        PERFORM backfill_catalog.park_run(r, p.not_before, p.parked_for, p.waiting_code, p.waiting_on);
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
    IF r.closes IS NOT NULL THEN
        RETURN backfill_catalog.advance_closing(r, true);
    ELSIF r.not_before IS NULL AND backfill_catalog.head_is_blocked(b, id, false) THEN
        refusal.verdict := 'blocked';
    ELSIF b.depends_on_past AND b.kind = 'scheduled' AND r.started_at IS NULL
          AND (backfill_catalog.run_before(r.backfill_id, id)).run_id IS NULL
          AND backfill_catalog.past_is_missing(r.backfill_id, r.interval_start, NULL::text) THEN
        PERFORM backfill_catalog.park_run(r, 'infinity'::timestamptz, 'past'::text, 'depends_on_past'::text,
            'the interval before it, which has not succeeded (depends_on_past)'::text);
    ELSE
        RETURN backfill_catalog.advance(r, true);
    END IF;
    RETURN refusal;
END
$$;
