-- A pipeline's health (docs/monitoring.md). Monitoring asks every few seconds, so this reads the
-- coverage and the unfinished backfills, and never the history.

-- How many of a pipeline's intervals these spans touch. Counting visits each one, so it has a limit.
CREATE FUNCTION backfill_catalog.count_intervals(p backfill_catalog.pipeline, spans tstzmultirange)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF spans IS NULL OR isempty(spans) THEN
        RETURN 0;
    END IF;
    RETURN (SELECT count(*)
            FROM (SELECT backfill_catalog.intervals(ranges => spans, schedule => p.schedule,
                                                    timezone => p.timezone, align => true)
                  LIMIT 100000) counted);
END
$$;

-- The pipeline's backfill that ended last in this state, of those that had something to load. With "="
-- in place of BETWEEN, the planner might walk back through every pipeline's history to find it.
CREATE FUNCTION backfill_catalog.latest_backfill(id bigint, outcome text) RETURNS backfill_catalog.backfill
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT b FROM backfill_catalog.backfill b
            WHERE pipeline_id BETWEEN id AND id AND state = outcome AND finished_at IS NOT NULL
              AND kind <> 'undo' AND total_runs > 0
            ORDER BY pipeline_id DESC, finished_at DESC LIMIT 1);
END
$$;

-- Keep last_success_at when this backfill is removed: a monthly pipeline's history expires before its
-- next run. Ticks remove backfills and must not wait for each other, so a locked pipeline is skipped.
CREATE FUNCTION backfill_catalog.remember_success(id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    b backfill_catalog.backfill := backfill_catalog.latest_backfill(
        (SELECT pipeline_id FROM backfill_catalog.backfill WHERE backfill_id = id), 'success'::text);
BEGIN
    IF b.backfill_id = id THEN
        UPDATE backfill_catalog.pipeline SET removed_success_at = greatest(removed_success_at, b.finished_at)
        WHERE pipeline_id = (SELECT pipeline_id FROM backfill_catalog.pipeline
                             WHERE pipeline_id = b.pipeline_id FOR NO KEY UPDATE SKIP LOCKED);
    END IF;
END
$$;

-- What to do about a failure that coverage does not show, unless a backfill has succeeded since.
CREATE FUNCTION backfill_catalog.uncovered_failure(id bigint, succeeded_at timestamptz) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    b backfill_catalog.backfill := backfill_catalog.latest_backfill(id, 'failed'::text);
BEGIN
    RETURN format('backfill_retry(%s): ', b.backfill_id)
        || CASE WHEN b.finished_at < succeeded_at THEN NULL
                WHEN b.abandoned THEN 'no worker could start'
                WHEN (SELECT status FROM backfill_catalog.run WHERE run_id = b.success_run) = 'failed'
                    THEN 'on_success failed' END;
END
$$;

-- Why a schedule that is on has not queued what was due by "deadline", or will not. NULL if all is well.
CREATE FUNCTION backfill_catalog.tick_problem(
    p backfill_catalog.pipeline, ticked_at timestamptz, deadline timestamptz)
RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN greatest(ticked_at, p.scheduled_at) < deadline THEN
                    'backfill_tick(): ' || CASE WHEN ticked_at IS NULL THEN 'nothing has called it'
                                                ELSE 'it is no longer being called' END
                WHEN p.queued_until < backfill_catalog.due_until(p, deadline) THEN
                    coalesce(p.tick_error, 'backfill_tick()') END;
END
$$;

-- What holds up a pipeline's unfinished backfills: the schedule's come first, and then the oldest.
CREATE FUNCTION backfill_catalog.first_wait(id bigint) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT s.waiting_on
            FROM (SELECT backfill_id FROM backfill_catalog.backfill
                  WHERE pipeline_id = id AND state IN ('active', 'paused')
                  ORDER BY kind <> 'scheduled', backfill_id OFFSET 0) b,
                 LATERAL (SELECT waiting_on FROM @extschema@.backfill_status
                          WHERE backfill_id = b.backfill_id OFFSET 0) s
            WHERE s.waiting_on IS NOT NULL LIMIT 1);
END
$$;

-- Whether a backfill of the pipeline is getting on with some of this time. One that is "unknown" may
-- still count the runs that were running when the server stopped.
CREATE FUNCTION backfill_catalog.is_loading(id bigint, spans tstzmultirange) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM (SELECT backfill_id FROM backfill_catalog.backfill
                     WHERE pipeline_id = id AND state IN ('active', 'paused') AND ranges && spans
                     OFFSET 0) b,
                    LATERAL (SELECT status, running_runs, waiting_on FROM @extschema@.backfill_status
                             WHERE backfill_id = b.backfill_id OFFSET 0) s
        WHERE s.running_runs > 0 AND s.status <> 'unknown' OR s.waiting_on IS NULL);
END
$$;

-- What a schedule should have loaded by the end of its interval "last", and has not. "tried" has, for each
-- asset, the time in which it has succeeded, failed or been skipped.
--
-- An asset does not owe the time before it was defined, but we do not know when that was. So it owes only
-- what ticks have queued, and "last" if it has ever run. Beyond that, the pipeline owes the holes in which
-- none of its assets has run, as a tick leaves them that was stopped, cancelled or undone.
CREATE FUNCTION backfill_catalog.arrears(p backfill_catalog.pipeline, last tstzrange, tried tstzmultirange[])
RETURNS tstzmultirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    expected tstzmultirange := multirange(tstzrange(least(p.scheduled_from, upper(last)), upper(last)));
    by_any   tstzmultirange := (SELECT coalesce(range_agg(spans), '{}') FROM unnest(tried) spans);
    holes    tstzmultirange := CASE WHEN isempty(by_any) THEN multirange(last)
                                    ELSE multirange(tstzrange(lower(by_any), NULL)) - by_any END;
    queued   tstzmultirange := (
        SELECT coalesce(range_agg(ranges), '{}') FROM backfill_catalog.backfill
        WHERE pipeline_id = p.pipeline_id AND state IN ('active', 'paused') AND kind || '' = 'scheduled');
BEGIN
    RETURN (SELECT coalesce(range_agg(
                       (queued + holes + CASE WHEN isempty(spans) THEN '{}' ELSE multirange(last) END)
                       * expected - spans), '{}')
            FROM unnest(tried) spans);
END
$$;

-- The call runs every asset, so it is given only if none can have loaded this time. One that is not
-- repeatable may have without covering it: a tick passes over what was loaded before the interval had ended.
CREATE FUNCTION backfill_catalog.how_to_load(
    p backfill_catalog.pipeline, arrears tstzmultirange, tried tstzmultirange[])
RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF arrears && ANY (tried)
       OR EXISTS (SELECT FROM backfill_catalog.asset WHERE pipeline_id = p.pipeline_id AND NOT repeatable) THEN
        RETURN format('its gaps in %s to be loaded: nothing is queued for them', arrears);
    END IF;
    -- After a change of schedule, a whole interval would include time that is loaded already.
    RETURN format('backfill_create(%L, ranges => %L, align => false, reprocess => ''missing''): '
                  'nothing is queued to load it', p.name, arrears);
END
$$;

-- A watch that has stopped working, so that changes go unnoticed. Its other problems are limits that
-- nobody can mend, such as a foreign table's.
CREATE FUNCTION backfill_catalog.broken_watch(id bigint) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT min(warning) FROM unnest(backfill_catalog.watch_warnings(id)) warning
            WHERE warning LIKE '%: call backfill\_watch again');
END
$$;

CREATE TYPE backfill_catalog.health AS (
    status           text,
    last_success_at  timestamptz,
    covered_until    timestamptz,
    lag              interval,
    failed_intervals bigint,
    stale_intervals  bigint,
    last_tick_at     timestamptz,
    waiting_on       text
);

CREATE FUNCTION backfill_catalog.health_of(p backfill_catalog.pipeline, now timestamptz)
RETURNS backfill_catalog.health LANGUAGE plpgsql STABLE SET lock_timeout = '100 ms' AS $$
DECLARE
    deadline     timestamptz := now - current_setting('backfill.late_after')::interval;
    h            backfill_catalog.health;
    is_on        boolean;
    loads        record;
    failure      text;
    broken_watch text := backfill_catalog.broken_watch(p.pipeline_id);
    tick_problem text;
    last         tstzrange;
    arrears      tstzmultirange;
    is_stuck     boolean;
BEGIN
    SELECT range_intersect_agg(covered) AS covered, range_agg(failed) AS failed,
           array_agg(covered + failed + skipped) AS tried
    INTO loads
    FROM backfill_catalog.asset a,
         LATERAL (SELECT * FROM backfill_catalog.dataset_outcomes WHERE dataset_id = a.dataset_id OFFSET 0) o
    WHERE pipeline_id = p.pipeline_id;
    h.covered_until := upper(loads.covered);
    h.lag := CASE WHEN isfinite(h.covered_until) THEN date_trunc('second', now - least(h.covered_until, now)) END;
    h.failed_intervals := backfill_catalog.count_intervals(p, loads.failed);
    h.stale_intervals := backfill_catalog.count_intervals(p, (
        SELECT range_agg(tstzrange(span_start, span_end))
        FROM backfill_catalog.stale_marks(p.pipeline_id, '[-infinity, infinity)'::tstzrange, true)));
    h.last_success_at := greatest(
        (backfill_catalog.latest_backfill(p.pipeline_id, 'success'::text)).finished_at, p.removed_success_at);
    failure := backfill_catalog.uncovered_failure(p.pipeline_id, h.last_success_at);

    SELECT ticked_at INTO h.last_tick_at FROM backfill_catalog.schedule_activation
    WHERE pipeline_id = p.pipeline_id AND home = backfill_catalog.home();
    is_on := FOUND AND p.scheduled;
    IF is_on THEN
        tick_problem := backfill_catalog.tick_problem(p, h.last_tick_at, deadline);
        last := backfill_catalog.interval_at(deadline - p.start_delay, p.schedule, p.timezone, -1);
        arrears := backfill_catalog.arrears(p, last, loads.tried);
        is_stuck := NOT isempty(arrears) AND NOT backfill_catalog.is_loading(p.pipeline_id, arrears);
    END IF;

    h.status := CASE WHEN tick_problem IS NOT NULL THEN 'late'
                     WHEN h.failed_intervals > 0 OR failure IS NOT NULL THEN 'failing'
                     WHEN is_stuck OR lower(arrears) < lower(last) THEN 'late'
                     WHEN h.stale_intervals > 0 OR broken_watch IS NOT NULL THEN 'stale'
                     WHEN is_on THEN 'ok' ELSE 'off' END;
    h.waiting_on := coalesce(
        tick_problem,
        CASE WHEN p.scheduled AND NOT is_on THEN
            (SELECT waiting_on FROM @extschema@.backfill_pipelines WHERE name = p.name) END,
        backfill_catalog.first_wait(p.pipeline_id), failure,
        -- Which call mends them without loading anything twice depends on the assets.
        CASE WHEN h.failed_intervals > 0 THEN
            concat('its failed intervals to be loaded again', ': the last to fail was backfill '
                   || (backfill_catalog.latest_backfill(p.pipeline_id, 'failed'::text)).backfill_id) END,
        broken_watch,
        CASE WHEN is_stuck THEN backfill_catalog.how_to_load(p, arrears, loads.tried)
             WHEN h.stale_intervals > 0 AND p.heal IS NOT NULL AND NOT is_on THEN
                 format('backfill_schedule(%L): only a scheduled pipeline heals', p.name)
             WHEN h.stale_intervals > 0 AND p.heal IS NULL THEN
                 format('backfill_create(%L, reprocess => ''stale''): it does not heal by itself', p.name) END);
    RETURN h;
END
$$;

CREATE FUNCTION backfill_catalog.do_health_of(r backfill_catalog.request) RETURNS SETOF backfill_catalog.health
LANGUAGE plpgsql STABLE AS $$
DECLARE
    p backfill_catalog.pipeline;
    h backfill_catalog.health;
BEGIN
    PERFORM backfill_catalog.require_library();
    SELECT * INTO p FROM backfill_catalog.pipeline
    WHERE name = r.pipeline AND backfill_catalog.may_see(pg_get_userbyid(r.caller), owner);
    IF NOT FOUND THEN
        RETURN;
    END IF;

    -- One pipeline must not hide the others, as it would if the server no longer knew its time zone.
    BEGIN
        h := backfill_catalog.health_of(p, statement_timestamp());
    EXCEPTION WHEN OTHERS THEN
        h.status := 'failing';
        h.waiting_on := 'its health cannot be worked out: ' || SQLERRM;
    END;
    RETURN NEXT h;
END
$$;

-- For backfill_health, as backfill_stale_of is for backfill_stale.
CREATE FUNCTION backfill_catalog.backfill_health_of(pipeline text) RETURNS SETOF backfill_catalog.health
    LANGUAGE c STABLE ROWS 1 AS 'MODULE_PATHNAME', 'backfill_delegate';
