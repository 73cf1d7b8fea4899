-- Runs that meet take turns. A worker finds out whose turn it is (src/queue/turns.c), and here that is
-- noted in asset_run, with the run that it waits for. Callers hold the backfill's lock.

CREATE TYPE backfill_catalog.turn AS (
    -- 'now'; 'after' the other has finished, or 'after attempt' once it is not executing; 'never',
    -- since the other has failed; or 'overlaps' if a run of another backfill is in the way.
    verdict   text,
    run_id    bigint,       -- the other
    asset     text,         -- of that run; NULL for all of it
    meets_in  text,         -- the table, if that is known
    uri       text          -- if the other is an upstream by URI
);

-- Only for a worker that is claiming the run, whose row it has locked. It acts as the owner.
CREATE FUNCTION backfill_catalog.ask_turn(r backfill_catalog.run, asset text, executes boolean)
    RETURNS backfill_catalog.turn LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_ask_turn';

-- Of an asset in a run, or with NULL of the run: 'unfinished', 'done' or 'broken'. NULL if it is gone.
CREATE FUNCTION backfill_catalog.progress_of(run_id bigint, asset text) RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'backfill_progress_of';

-- 'asset "daily" of run 12 (2025-03-08 00:00 to 2025-03-09 00:00)', in its backfill's zone.
CREATE FUNCTION backfill_catalog.describe_run(id bigint, name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT concat(CASE WHEN b.pipeline IS NOT NULL THEN 'asset "' || name || '" of ' END,
                          'run ', id,
                          ' (' || backfill_catalog.describe_time(r.interval_start, b.timezone) || ' to ' ||
                          backfill_catalog.describe_time(r.interval_end, b.timezone) || ')')
            FROM backfill_catalog.run r,
                 LATERAL (SELECT pipeline, timezone FROM backfill_catalog.backfill
                          WHERE backfill_id = r.backfill_id OFFSET 0) b
            WHERE r.run_id = id);
END
$$;

-- Note that an asset waits for its turn, for as long as it takes. Returns where it then stands.
CREATE FUNCTION backfill_catalog.await_turn(
    r backfill_catalog.run, name text, t backfill_catalog.turn, code text, why text)
RETURNS backfill_catalog.asset_run LANGUAGE plpgsql AS $$
DECLARE
    what text := concat('its turn after ', backfill_catalog.describe_run(t.run_id, t.asset), why);
    s    backfill_catalog.asset_run;
BEGIN
    INSERT INTO backfill_catalog.asset_run
        (backfill_id, run_id, asset, status, not_before, waiting_code, waiting_on, awaited_run,
         awaited_asset, awaits_attempt)
    VALUES (r.backfill_id, r.run_id, name, 'queued', 'infinity', code, what, t.run_id, t.asset,
            t.verdict = 'after attempt')
    ON CONFLICT (backfill_id, run_id, asset) DO UPDATE
    SET not_before = 'infinity', waiting_code = code, waiting_on = what, waiting_since = NULL,
        awaited_uri = NULL, watched = false, awaited_run = t.run_id, awaited_asset = t.asset,
        awaits_attempt = excluded.awaits_attempt
    RETURNING * INTO s;
    RETURN s;
END
$$;

-- Act on a verdict that keeps an asset from starting.
CREATE FUNCTION backfill_catalog.defer_asset(r backfill_catalog.run, name text, t backfill_catalog.turn)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF t.verdict = 'never' THEN
        PERFORM backfill_catalog.settle_asset(r, name, 'upstream_failed'::text, NULL::text,
            format('asset "%s" has not run since it reads %s, which has not succeeded',
                   name, backfill_catalog.describe_run(t.run_id, t.asset)));
    ELSIF t.uri IS NOT NULL THEN
        PERFORM backfill_catalog.keep_waiting(r, name,
            format('the upstream %s, in %s', t.uri, backfill_catalog.describe_run(t.run_id, NULL::text)),
            t.uri, t.run_id, t.asset);
    ELSE
        PERFORM backfill_catalog.await_turn(r, name, t, 'turn'::text,
                                            ', which it meets in table ' || t.meets_in);
    END IF;
END
$$;

-- Whether what an asset of backfill "id" waited for is out of its way. Another may be by now.
CREATE FUNCTION backfill_catalog.wait_is_over(
    id bigint, awaited bigint, name text, only_attempt boolean, by_uri boolean)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    other backfill_catalog.run;
BEGIN
    IF backfill_catalog.progress_of(awaited, name) IS DISTINCT FROM 'unfinished' THEN
        RETURN true;
    END IF;
    SELECT * INTO other FROM backfill_catalog.run WHERE run_id = awaited;
    IF only_attempt THEN
        RETURN other.status <> 'running' OR other.asset IS DISTINCT FROM name;
    ELSIF other.backfill_id = id THEN
        RETURN false;
    ELSIF by_uri THEN
        RETURN NOT backfill_catalog.is_going(other.backfill_id);
    END IF;
    RETURN (SELECT finished_at IS NOT NULL FROM backfill_catalog.backfill
            WHERE backfill_id = other.backfill_id);
END
$$;

-- Whether a backfill's queued runs will start without anybody's doing.
CREATE FUNCTION backfill_catalog.is_going(id bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT state = 'active' FROM backfill_catalog.backfill WHERE backfill_id = id)
       AND EXISTS (SELECT FROM backfill_catalog.activation
                   WHERE backfill_id = id AND home = backfill_catalog.home());
END
$$;

-- The runs of a backfill that waited for this one, and need wait no longer.
CREATE FUNCTION backfill_catalog.turns_come(id bigint, awaited bigint) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT unnest(runs)
        FROM (SELECT awaited_asset, awaits_attempt, awaited_uri IS NOT NULL AS by_uri,
                     array_agg(run_id) AS runs
              FROM (SELECT * FROM backfill_catalog.asset_run WHERE awaited_run = awaited OFFSET 0) waits
              WHERE backfill_id = id GROUP BY 1, 2, 3 OFFSET 0) grouped
        WHERE backfill_catalog.wait_is_over(id, awaited, awaited_asset, awaits_attempt, by_uri));
END
$$;

-- Have workers look at these runs again, if they are parked on a wait. One that is locked is being
-- looked at already.
CREATE FUNCTION backfill_catalog.wake_runs(id bigint, runs bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
BEGIN
    -- A microsecond apart, so that they are claimed in the order of the queue.
    UPDATE backfill_catalog.run r
    SET not_before = now - place * interval '1 microsecond', parked_for = NULL, waiting_on = NULL
    FROM (SELECT run_id, row_number() OVER (
                     ORDER BY CASE WHEN newest_first THEN run_id ELSE -run_id END) AS place
          FROM unnest(ARRAY(SELECT run_id FROM (SELECT DISTINCT unnest(runs)) wanted (waiter),
                                LATERAL (SELECT run_id FROM backfill_catalog.run
                                         WHERE run_id = waiter AND parked_for || '' IS NOT NULL
                                         FOR NO KEY UPDATE SKIP LOCKED) parked)) run_id,
               backfill_catalog.backfill
          WHERE backfill_id = id) woken
    WHERE r.run_id = woken.run_id;
END
$$;

-- A worker has moved a run on. It misses a waiter that is being parked at this moment, and those of
-- other backfills; the scheduler finds them (waits_ended).
CREATE FUNCTION backfill_catalog.pass_turn_on(id bigint, moved bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    runs bigint[] := backfill_catalog.turns_come(id, moved);
BEGIN
    IF runs <> '{}' THEN
        PERFORM backfill_catalog.wake_runs(id, runs);
    END IF;
END
$$;

-- The order may have changed, so forget who waits for whom. Needs the backfill's lock, exclusively.
CREATE FUNCTION backfill_catalog.forget_turns(id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    runs bigint[];
BEGIN
    WITH forgotten AS (
        UPDATE backfill_catalog.asset_run
        SET awaited_run = NULL, awaited_uri = NULL, not_before = NULL, waiting_on = NULL
        -- The addition keeps the planner from reading every row of the backfill by the primary key.
        WHERE awaited_run IS NOT NULL AND backfill_id + 0 = id
        RETURNING run_id)
    SELECT array_agg(run_id) INTO runs FROM forgotten;
    IF runs IS NOT NULL THEN
        PERFORM backfill_catalog.wake_runs(id, runs);
    END IF;
END
$$;

-- A worker has read other reaches than those stored at version "seen" (src/runner/reaches.c).
CREATE FUNCTION backfill_catalog.note_reach(id bigint, seen int, names text[], texts text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    new jsonb := jsonb_object(names, texts);
    old jsonb;
BEGIN
    PERFORM backfill_catalog.lock(id);
    SELECT coalesce(reach, '{}') INTO old
    FROM backfill_catalog.activation JOIN backfill_catalog.backfill USING (backfill_id)
    WHERE backfill_id = id AND version = seen;
    IF NOT FOUND OR old @> new THEN
        RETURN;
    END IF;
    UPDATE backfill_catalog.activation SET reach = old || new WHERE backfill_id = id;
    PERFORM backfill_catalog.forget_turns(id);

    -- A worker stores a reach before it uses it, so where none was stored none is in use.
    UPDATE backfill_catalog.backfill SET version = version + 1
    WHERE backfill_id = id AND NOT old || new @> old;
END
$$;

-- The backfills that are loading what an asset waits for by URI.
--
-- Two pipelines may wait for each other's assets. If whole runs of either go one after the other, a
-- wait for a later interval would then never end. "leads_back" says that the upstream's runs have this
-- asset, or one that waits for it. "waits_for_us" says that ours go so ("in_turn"), and that the
-- upstream asset waits for them.
CREATE FUNCTION backfill_catalog.upstream_backfills(id bigint, name text, in_turn boolean)
RETURNS TABLE (uri text, writes text[], backfill_id bigint, version int, newest_first boolean,
               asset text, leads_back boolean, waits_for_us boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT wanted, source.writes, b.backfill_id, b.version, b.newest_first, source.name,
           backfill_catalog.datasets_of(b.backfill_id)
               && (backfill_catalog.dependants(own.dataset_id) || own.dataset_id),
           in_turn AND EXISTS (SELECT FROM unnest(backfill_catalog.datasets_of(id)) ours
                               WHERE source.dataset_id = ANY (backfill_catalog.dependants(ours)))
    FROM backfill_catalog.backfill_asset own
    CROSS JOIN unnest(own.depends_on_uri) wanted
    CROSS JOIN LATERAL (
        SELECT a.pipeline_id, a.name, a.dataset_id, a.writes FROM backfill_catalog.asset a
        WHERE a.dataset_id = (SELECT d.dataset_id FROM backfill_catalog.dataset d WHERE d.uri = wanted)
        OFFSET 0) source
    CROSS JOIN LATERAL (
        SELECT u.backfill_id, u.version, u.newest_first
        FROM backfill_catalog.backfill u
        WHERE u.pipeline_id = source.pipeline_id AND u.state IN ('active', 'paused') OFFSET 0) b
    WHERE (own.backfill_id, own.asset) = (id, upstream_backfills.name)
      AND backfill_catalog.is_going(b.backfill_id)
      AND (SELECT a.dataset_id = source.dataset_id AND NOT a.excluded
           FROM backfill_catalog.backfill_asset a
           WHERE (a.backfill_id, a.asset) = (b.backfill_id, source.name));
END
$$;

-- The run of an earlier tick, or of a backfill that is going, that has yet to load an asset at a time.
CREATE FUNCTION backfill_catalog.run_owing(
    b backfill_catalog.backfill, a backfill_catalog.backfill_asset, moment timestamptz)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT r.run_id
        FROM (SELECT backfill_id, kind FROM backfill_catalog.backfill
              WHERE pipeline_id = b.pipeline_id AND state IN ('active', 'paused') AND ranges @> moment
              OFFSET 0) other
        CROSS JOIN LATERAL (
            SELECT run_id, interval_start, interval_end FROM backfill_catalog.run
            WHERE run_id = (SELECT backfill_catalog.run_at(other.backfill_id, moment)) OFFSET 0) r
        WHERE (other.kind = 'scheduled' AND other.backfill_id < b.backfill_id
               OR backfill_catalog.is_going(other.backfill_id))
          AND tstzrange(r.interval_start, r.interval_end) @> moment
          AND backfill_catalog.progress_of(r.run_id, a.asset) = 'unfinished'
        LIMIT 1);
END
$$;

-- An asset's own depends_on_past. Returns where it stands: not_before is NULL if it can start now.
-- If its past has failed it fails too, so that the run's other assets and the backfill can end.
CREATE FUNCTION backfill_catalog.check_past(
    r backfill_catalog.run, a backfill_catalog.backfill_asset, s backfill_catalog.asset_run)
RETURNS backfill_catalog.asset_run LANGUAGE plpgsql AS $$
DECLARE
    before   bigint := (backfill_catalog.run_before(r.backfill_id, r.run_id)).run_id;
    progress text := backfill_catalog.progress_of(before, a.asset);
    b        backfill_catalog.backfill;
BEGIN
    IF before IS NULL THEN
        SELECT * INTO b FROM backfill_catalog.backfill WHERE backfill_id = r.backfill_id;
        IF b.kind = 'scheduled' AND backfill_catalog.past_is_missing(b.backfill_id, r.interval_start, a.asset)
        THEN
            before := backfill_catalog.run_owing(b, a, r.interval_start - interval '1 microsecond');
            -- Each query here sees later commits than the last, so the past may have just come.
            progress := CASE WHEN before IS NOT NULL THEN 'unfinished'
                             WHEN backfill_catalog.past_is_missing(b.backfill_id, r.interval_start, a.asset)
                             THEN 'broken' END;
        END IF;
    END IF;

    IF progress = 'unfinished' THEN
        RETURN backfill_catalog.await_turn(r, a.asset,
            ROW('after', before, a.asset, NULL, NULL)::backfill_catalog.turn,
            'depends_on_past'::text, ', for depends_on_past'::text);
    ELSIF progress = 'broken' THEN
        s.status := 'upstream_failed';
        PERFORM backfill_catalog.settle_asset(r, a.asset, s.status, NULL::text,
            format('asset "%s" has not run since it depends on its past, and %s has not succeeded',
                   a.asset, coalesce(backfill_catalog.describe_run(before, NULL::text),
                                     'the interval before it')));
    END IF;
    RETURN s;
END
$$;
