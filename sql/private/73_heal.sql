-- What a tick does about staleness: it keeps the logs short, and has pipelines with "heal" redone.

-- Turn what has been logged for a pipeline into marks, as far as that takes no waiting.
CREATE FUNCTION backfill_catalog.tidy_pipeline(p backfill_catalog.pipeline) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100 ms' AS $$
DECLARE
    dataset bigint;
BEGIN
    BEGIN
        PERFORM backfill_catalog.hand_out(p.pipeline_id, false);
    EXCEPTION WHEN lock_not_available THEN
        NULL;
    END;
    FOR dataset IN
        SELECT dataset_id FROM backfill_catalog.asset a
        WHERE pipeline_id = p.pipeline_id AND backfill_catalog.is_plain_session(p.owner::oid)
          AND EXISTS (SELECT FROM backfill_catalog.news WHERE dataset_id = a.dataset_id
                      UNION ALL
                      SELECT FROM backfill_catalog.renewal WHERE dataset_id = a.dataset_id)
    LOOP
        BEGIN
            PERFORM backfill_catalog.absorb_news(dataset, false);
        EXCEPTION WHEN lock_not_available THEN
            NULL;
        END;
    END LOOP;
END
$$;

-- The parts of these marks in which healing has lately failed, or been cancelled. They are left until
-- they change again, or for as long again as they had been stale, from 10 minutes up to a day.
CREATE FUNCTION backfill_catalog.resting_spans(id bigint, marks backfill_catalog.stale_mark[], now timestamptz)
RETURNS tstzmultirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(range_agg(
            (SELECT range_agg(tstzrange(interval_start, interval_end)) FROM backfill_catalog.run
             WHERE backfill_id = b.backfill_id AND status <> 'success')
            * (SELECT range_agg(tstzrange(span_start, span_end)) FROM unnest(marks)
               WHERE latest <= b.created_at)), '{}')
        FROM (SELECT backfill_id, created_at, finished_at FROM backfill_catalog.backfill
              WHERE pipeline_id = id AND kind = 'heal' AND state IN ('failed', 'cancelled')
                AND finished_at > now - interval '1 day' OFFSET 0) b
        WHERE now - finished_at < greatest(
            finished_at - (SELECT max(latest) FROM unnest(marks) WHERE latest <= b.created_at), '10 min'));
END
$$;

-- Repeat a plan's warnings only if there are new changes, or the log would have them every minute.
CREATE FUNCTION backfill_catalog.warn_of_unhealed(d backfill_catalog.draft, marks backfill_catalog.stale_mark[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE backfill_catalog.dataset SET warned_at = clock_timestamp()
    WHERE dataset_id = ANY (ARRAY(
        SELECT dataset_id FROM backfill_catalog.dataset known
        WHERE dataset_id = ANY (ARRAY(SELECT (d.assets[n]).dataset_id FROM generate_subscripts(d.assets, 1) n
                                      WHERE NOT d.planned[n] @> d.stale[n]))
          AND coalesce(warned_at, '-infinity')
              < (SELECT max(latest) FROM unnest(marks) WHERE dataset_id = known.dataset_id)
        FOR NO KEY UPDATE SKIP LOCKED));
    IF FOUND THEN
        PERFORM backfill_catalog.warn(ARRAY(SELECT format('pipeline "%s": %s', (d.backfill).pipeline, warning)
                                            FROM unnest((d.backfill).warnings) warning));
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.is_healing(id bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM backfill_catalog.backfill b
        WHERE pipeline_id = id AND state IN ('active', 'paused') AND kind || '' = 'heal'
          AND backfill_catalog.home() = (SELECT home FROM backfill_catalog.activation
                                         WHERE backfill_id = b.backfill_id));
END
$$;

-- Queue a backfill of what is stale, unless one is unfinished. Returns the runs queued.
CREATE FUNCTION backfill_catalog.heal_pipeline(caller oid, p backfill_catalog.pipeline, now timestamptz)
RETURNS bigint LANGUAGE plpgsql SET lock_timeout = '100 ms' AS $$
DECLARE
    recent tstzrange := tstzrange(
        lower(backfill_catalog.interval_at(now - p.heal, p.schedule, p.timezone)), 'infinity');
    marks  backfill_catalog.stale_mark[];
    bounds tstzmultirange;
    d      backfill_catalog.draft;
    until  timestamptz;
BEGIN
    IF backfill_catalog.is_healing(p.pipeline_id) THEN
        RETURN 0;
    END IF;
    marks := ARRAY(SELECT m FROM backfill_catalog.stale_marks(p.pipeline_id, recent, false) m);
    IF marks = '{}' THEN
        RETURN 0;
    END IF;

    -- Intervals that another backfill is loading are left to it for now.
    bounds := multirange(recent) - backfill_catalog.resting_spans(p.pipeline_id, marks, now) - (
        SELECT coalesce(range_agg(ranges), '{}') FROM backfill_catalog.backfill
        WHERE pipeline_id = p.pipeline_id AND state IN ('active', 'paused')
          AND backfill_catalog.is_going(backfill_id));
    PERFORM FROM backfill_catalog.pipeline
    WHERE pipeline_id = p.pipeline_id AND scheduled AND bounds && backfill_catalog.spans_of(marks)
    FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND OR backfill_catalog.is_healing(p.pipeline_id) THEN
        RETURN 0;
    END IF;

    d := backfill_catalog.plan_redo(backfill_catalog.draft_tick(caller, p, 'heal'::text), marks, bounds);
    PERFORM backfill_catalog.warn_of_unhealed(d, marks);
    bounds := backfill_catalog.all_planned(d);
    IF isempty(bounds) THEN
        RETURN 0;
    END IF;
    until := backfill_catalog.end_of_one_backfill(p, bounds, true);
    RETURN backfill_catalog.queue_spans(caller, d, bounds * multirange(tstzrange(NULL, until)));
EXCEPTION WHEN lock_not_available THEN
    RETURN 0;
END
$$;

-- Pipelines that are not scheduled, or do not heal, have their logs kept short too. Returns the runs queued.
CREATE FUNCTION backfill_catalog.heal_pipelines(caller oid) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    p    backfill_catalog.pipeline;
    runs bigint := 0;
BEGIN
    FOR p IN
        SELECT * FROM backfill_catalog.pipeline WHERE pg_has_role(caller, owner, 'USAGE') ORDER BY pipeline_id
    LOOP
        BEGIN
            PERFORM backfill_catalog.catch_up_watches(p.pipeline_id, true);
            PERFORM backfill_catalog.tidy_pipeline(p);
        EXCEPTION WHEN OTHERS THEN
            RAISE WARNING 'could not work out what is stale in pipeline "%": %', p.name, SQLERRM;
        END;
        CONTINUE WHEN p.heal IS NULL OR NOT EXISTS (
            SELECT FROM backfill_catalog.schedule_activation
            WHERE pipeline_id = p.pipeline_id AND home = backfill_catalog.home());
        BEGIN
            runs := runs + backfill_catalog.heal_pipeline(caller, p, clock_timestamp());
        EXCEPTION WHEN OTHERS THEN
            RAISE WARNING 'could not heal pipeline "%": %', p.name, SQLERRM
                USING DETAIL = 'What is stale stays listed, and is healed once that is mended.';
        END;
    END LOOP;
    RETURN runs;
END
$$;
