-- Schedules: turning them on and off, and the tick that queues what is due.
--
-- A schedule's position, pipeline.queued_until, moves in the transaction that stores the runs and
-- under the pipeline's row lock. That is why each interval is queued once.

CREATE FUNCTION backfill_catalog.describe_next(p backfill_catalog.pipeline) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    next tstzrange := tstzrange(p.queued_until,
        upper(backfill_catalog.interval_at(p.queued_until, p.schedule, p.timezone)));
BEGIN
    RETURN format('%s to %s (%s)',
                  backfill_catalog.describe_time(lower(next), p.timezone),
                  backfill_catalog.describe_time(upper(next), p.timezone),
                  p.timezone);
END
$$;

-- The pipeline with its schedule starting at "start", as far as that repeats and loses nothing: the
-- position goes back only if nothing has been queued, and ahead only while the schedule is off.
CREATE FUNCTION backfill_catalog.with_start(p backfill_catalog.pipeline, start timestamptz)
RETURNS backfill_catalog.pipeline LANGUAGE plpgsql AS $$
BEGIN
    IF start > p.queued_until AND p.scheduled THEN
        RAISE NOTICE 'pipeline "%" is already scheduled, and keeps its position', p.name
            USING HINT = 'To skip ahead to start_at, call backfill_unschedule first.';
        RETURN p;
    ELSIF start < p.queued_until AND p.queued_until > p.scheduled_from THEN
        IF start < p.scheduled_from THEN
            RAISE NOTICE 'pipeline "%" has already queued intervals, and keeps its position', p.name
                USING HINT = 'Load earlier ones with backfill_create and reprocess => ''missing''.';
        END IF;
    ELSE
        p.queued_until := start;
    END IF;
    p.scheduled_from := start;
    RETURN p;
END
$$;

CREATE FUNCTION backfill_catalog.do_schedule(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    p backfill_catalog.pipeline;
BEGIN
    PERFORM backfill_catalog.require_usage(r.caller);
    p := backfill_catalog.take_pipeline(r.caller, r.pipeline);
    PERFORM backfill_catalog.require_login(p.owner::oid, p.owner_name);
    IF r.start_at IS NOT NULL OR p.queued_until IS NULL THEN
        p := backfill_catalog.with_start(p, lower(backfill_catalog.interval_at(
            coalesce(backfill_catalog.instant(r.start_at, p.timezone), clock_timestamp()),
            p.schedule, p.timezone)));
    END IF;

    UPDATE backfill_catalog.pipeline
    SET scheduled = true, scheduled_from = p.scheduled_from, queued_until = p.queued_until,
        scheduled_at = clock_timestamp(), tick_error = NULL
    WHERE pipeline_id = p.pipeline_id;
    INSERT INTO backfill_catalog.schedule_activation (pipeline_id, home)
    VALUES (p.pipeline_id, backfill_catalog.home())
    ON CONFLICT (pipeline_id) DO UPDATE SET home = excluded.home;
    PERFORM backfill_catalog.record_pipeline_action(r, p, 'schedule');

    RAISE NOTICE 'pipeline "%" is scheduled: its next interval is %', p.name,
        backfill_catalog.describe_next(p);
    PERFORM backfill_catalog.register_tick(r.caller, p.owner::oid);
END
$$;

-- The pg_cron job stays: other pipelines share it, and it revives work after a restart.
CREATE FUNCTION backfill_catalog.do_unschedule(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    p backfill_catalog.pipeline := backfill_catalog.take_pipeline(r.caller, r.pipeline);
BEGIN
    UPDATE backfill_catalog.pipeline SET scheduled = false WHERE pipeline_id = p.pipeline_id;
    DELETE FROM backfill_catalog.schedule_activation WHERE pipeline_id = p.pipeline_id;
    PERFORM backfill_catalog.record_pipeline_action(r, p, 'unschedule');
END
$$;

-- The end of the last interval that is due.
CREATE FUNCTION backfill_catalog.due_until(p backfill_catalog.pipeline, now timestamptz)
RETURNS timestamptz LANGUAGE sql STABLE
RETURN lower(backfill_catalog.interval_at(now - p.start_delay, p.schedule, p.timezone));

-- What a tick queues: the intervals up to "until", and the lookback before them and before the
-- position. Only those that were due already when the schedule was turned on are passed over if they
-- are covered: a later one may have been loaded by hand before all its data had arrived.
CREATE FUNCTION backfill_catalog.due_spans(p backfill_catalog.pipeline, until timestamptz)
RETURNS tstzmultirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    earliest timestamptz := CASE p.lookback WHEN 0 THEN p.queued_until ELSE p.scheduled_from END;
    due      tstzmultirange := multirange(tstzrange(p.queued_until, until));
    overdue  tstzmultirange := due * multirange(tstzrange(NULL, backfill_catalog.due_until(p, p.scheduled_at)));
    missing  tstzmultirange := due - (
        SELECT coalesce(range_intersect_agg(o.covered), '{}')
        FROM backfill_catalog.asset, backfill_catalog.outcomes_within(dataset_id, overdue) o
        WHERE pipeline_id = p.pipeline_id AND NOT isempty(overdue));
BEGIN
    RETURN multirange(tstzrange(earliest, until)) * (
        SELECT range_agg(tstzrange(
            lower(backfill_catalog.interval_at(first, p.schedule, p.timezone, -p.lookback)),
            upper(backfill_catalog.interval_at(last - interval '1 microsecond', p.schedule, p.timezone))))
        FROM (SELECT lower(span), upper(span) FROM unnest(missing) span
              UNION ALL
              SELECT p.queued_until, p.queued_until WHERE p.lookback > 0) stretch (first, last));
END
$$;

-- With depends_on_past, backfills behind a stuck one cannot start, and the scheduler would have more
-- of them to look after with every tick. Their intervals lose nothing by being queued later.
CREATE FUNCTION backfill_catalog.require_short_backlog(p backfill_catalog.pipeline) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    max_backlog CONSTANT int := 32;
BEGIN
    IF (p.depends_on_past OR EXISTS (SELECT FROM backfill_catalog.asset
                                     WHERE pipeline_id = p.pipeline_id AND depends_on_past))
       AND max_backlog <= (
        SELECT count((SELECT home FROM backfill_catalog.activation WHERE backfill_id = b.backfill_id))
        FROM backfill_catalog.backfill b
        WHERE pipeline_id = p.pipeline_id AND kind = 'scheduled' AND state IN ('active', 'paused'))
    THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            '%s of its backfills already wait for their past (depends_on_past)', max_backlog);
    END IF;
END
$$;

-- The draft of a backfill that a tick makes, without its runs.
CREATE FUNCTION backfill_catalog.draft_tick(caller oid, p backfill_catalog.pipeline, kind text)
RETURNS backfill_catalog.draft LANGUAGE plpgsql AS $$
DECLARE
    r backfill_catalog.request;
    d backfill_catalog.draft;
    b backfill_catalog.backfill;
BEGIN
    PERFORM backfill_catalog.require_login(p.owner::oid, p.owner_name);
    PERFORM backfill_catalog.require_usage(p.owner::oid);
    r.caller := caller;
    r.work := p.name;
    d := backfill_catalog.draft_work(r);
    b := d.backfill;
    b.kind := kind;
    d.backfill := b;
    RETURN d;
END
$$;

-- Store that with these spans, and return its runs. Its SQL was checked when it was defined.
CREATE FUNCTION backfill_catalog.queue_spans(caller oid, d backfill_catalog.draft, spans tstzmultirange)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    r backfill_catalog.request;
    b backfill_catalog.backfill := d.backfill;
BEGIN
    r.caller := caller;
    r.work := b.pipeline;
    r.ranges := spans;
    r.reprocess := CASE b.kind WHEN 'heal' THEN 'stale' END;
    r.align := b.kind = 'heal';     -- after a change of schedule, the position may lie inside an interval

    d := backfill_catalog.draft_intervals(r, d);
    b := d.backfill;
    b.request := backfill_catalog.canonical(r, b.timezone);
    d.backfill := b;
    b := backfill_catalog.store_draft(r, d, NULL::jsonb[]);
    IF b.kind = 'scheduled' THEN
        PERFORM backfill_catalog.pass_over_unrepeatable(b);
    END IF;
    RETURN b.total_runs;
END
$$;

-- Where as much of these spans ends as one backfill can hold, or NULL if it holds them all.
CREATE FUNCTION backfill_catalog.end_of_one_backfill(
    p backfill_catalog.pipeline, spans tstzmultirange, align boolean)
RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT (backfill_catalog.intervals(ranges => spans, schedule => p.schedule,
                                               timezone => p.timezone, align => align)).interval_start
            WHERE NOT isempty(spans) OFFSET current_setting('backfill.max_runs')::bigint LIMIT 1);
END
$$;

-- Queue what is due at "now", unless another transaction has the pipeline. Returns the runs queued.
CREATE FUNCTION backfill_catalog.tick_pipeline(caller oid, id bigint, now timestamptz)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    max_runs bigint := current_setting('backfill.max_runs');
    p        backfill_catalog.pipeline;
    until    timestamptz;
    spans    tstzmultirange;
BEGIN
    SELECT * INTO p FROM backfill_catalog.pipeline due
    WHERE pipeline_id = id AND scheduled AND queued_until < backfill_catalog.due_until(due, now)
    FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN 0;
    END IF;

    -- What does not fit one backfill is left for the next tick; one new interval always fits.
    p.lookback := least(p.lookback, max_runs - 1);
    until := backfill_catalog.due_until(p, now);
    spans := coalesce(backfill_catalog.due_spans(p, until), '{}');
    until := coalesce(backfill_catalog.end_of_one_backfill(p, spans, false), until);

    UPDATE backfill_catalog.pipeline SET queued_until = until, tick_error = NULL WHERE pipeline_id = id;
    IF isempty(spans) THEN
        RETURN 0;
    END IF;
    PERFORM backfill_catalog.require_short_backlog(p);
    RETURN backfill_catalog.queue_spans(caller, backfill_catalog.draft_tick(caller, p, 'scheduled'::text),
                                        spans * multirange(tstzrange(NULL, until)));
END
$$;

-- Nobody reads what pg_cron's connection is told, so backfill_pipelines shows the error too.
CREATE FUNCTION backfill_catalog.report_tick_error(id bigint, name text, message text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE WARNING 'could not queue pipeline "%": %', name, message
        USING DETAIL = 'It keeps its position, and catches up once that is mended.';
    UPDATE backfill_catalog.pipeline SET tick_error = message
    WHERE pipeline_id = (SELECT pipeline_id FROM backfill_catalog.pipeline
                         WHERE pipeline_id = id AND tick_error IS DISTINCT FROM message
                         FOR NO KEY UPDATE SKIP LOCKED);
END
$$;

CREATE FUNCTION backfill_catalog.drop_old_history(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    retention interval := current_setting('backfill.retention');
    before    timestamptz := clock_timestamp() - retention;
    b         backfill_catalog.backfill;
BEGIN
    r.reason := 'backfill.retention';
    FOR b IN
        SELECT * FROM backfill_catalog.backfill old
        WHERE kind IN ('scheduled', 'heal') AND state = 'success' AND finished_at <= before
          AND pg_has_role(r.caller, owner, 'USAGE')
          AND (keep_undo IS NULL OR backfill_catalog.has_expired(old))
        FOR UPDATE SKIP LOCKED
    LOOP
        PERFORM backfill_catalog.record_action(r, b.owner::oid, 'purge', b.backfill_id, NULL::bigint,
            jsonb_build_object('older_than', retention,
                               'runs', backfill_catalog.remove_backfill(b.backfill_id)));
    END LOOP;
END
$$;

-- Wake the scheduler only if there is work, so that an idle database gets no process of ours.
CREATE FUNCTION backfill_catalog.wake_busy_scheduler() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM backfill_catalog.pending) THEN
        PERFORM backfill_catalog.wake_scheduler();
    END IF;
END
$$;

-- For backfill_health. A row that is locked is being ticked, scheduled or unscheduled by somebody else.
CREATE FUNCTION backfill_catalog.note_tick(caller oid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE backfill_catalog.schedule_activation SET ticked_at = clock_timestamp()
    WHERE pipeline_id = ANY (ARRAY(
        SELECT pipeline_id FROM backfill_catalog.schedule_activation JOIN backfill_catalog.pipeline USING (pipeline_id)
        WHERE home = backfill_catalog.home() AND pg_has_role(caller, owner, 'USAGE')
        FOR NO KEY UPDATE OF schedule_activation SKIP LOCKED));
END
$$;

CREATE FUNCTION backfill_catalog.do_tick(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    p    record;
    runs bigint := 0;
BEGIN
    PERFORM backfill_catalog.require_library();
    IF pg_is_in_recovery() OR current_setting('transaction_read_only')::boolean THEN
        RETURN 0;
    END IF;
    FOR p IN
        SELECT pipeline_id, name
        FROM backfill_catalog.pipeline JOIN backfill_catalog.schedule_activation USING (pipeline_id)
        WHERE home = backfill_catalog.home() AND pg_has_role(r.caller, owner, 'USAGE')
        ORDER BY pipeline_id
    LOOP
        BEGIN
            runs := runs + backfill_catalog.tick_pipeline(r.caller, p.pipeline_id, clock_timestamp());
        EXCEPTION WHEN OTHERS THEN
            PERFORM backfill_catalog.report_tick_error(p.pipeline_id, p.name, SQLERRM);
        END;
    END LOOP;
    runs := runs + backfill_catalog.heal_pipelines(r.caller);
    PERFORM backfill_catalog.drop_old_history(r);
    PERFORM backfill_catalog.note_tick(r.caller);
    PERFORM backfill_catalog.wake_busy_scheduler();
    PERFORM backfill_catalog.wake_for_expired();
    RETURN runs;
END
$$;
