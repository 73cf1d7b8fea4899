-- Coverage: which spans of time each dataset holds. It outlives the history of backfills.

CREATE TYPE backfill_catalog.outcomes AS (
    covered tstzmultirange,
    failed  tstzmultirange,
    skipped tstzmultirange
);

-- A view calls this as the user, hence the qualified names and the path of its own.
CREATE FUNCTION backfill_catalog.replay_coverage(events backfill_catalog.coverage[])
RETURNS backfill_catalog.outcomes
LANGUAGE plpgsql IMMUTABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    covered tstzmultirange := '{}';
    failed  tstzmultirange := '{}';
    skipped tstzmultirange := '{}';
    batch   record;
BEGIN
    -- Compacted rows are disjoint and commute; of the rest, neighbours with one outcome do. Both
    -- orders must break ties alike, or a compacted row could pull a later batch forward.
    FOR batch IN
        SELECT outcome, range_agg(tstzrange(span_start, span_end)) AS spans
        FROM (SELECT *, row_number() OVER (ORDER BY event_id, outcome, span_start) AS place,
                     row_number() OVER (PARTITION BY outcome ORDER BY event_id, span_start)
                         AS place_in_outcome
              FROM unnest(events)) e
        GROUP BY outcome, place - place_in_outcome
        ORDER BY min(place)
    LOOP
        IF batch.outcome = 'covered' THEN
            covered := covered + batch.spans;
            failed := failed - batch.spans;
            skipped := skipped - batch.spans;
        ELSIF batch.outcome = 'failed' THEN
            covered := covered - batch.spans;
            failed := failed + batch.spans;
            skipped := skipped - batch.spans;
        ELSE
            failed := failed - batch.spans;
            skipped := skipped + (batch.spans - covered);
        END IF;
    END LOOP;
    RETURN ROW(covered, failed, skipped);
END
$$;

CREATE VIEW backfill_catalog.dataset_outcomes AS
SELECT d.*, o.*
FROM backfill_catalog.dataset d
CROSS JOIN LATERAL backfill_catalog.replay_coverage(ARRAY(
    SELECT c FROM backfill_catalog.coverage c WHERE c.dataset_id = d.dataset_id)) o;

CREATE FUNCTION backfill_catalog.record_coverage(dataset bigint, spans tstzmultirange, outcome text)
RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO backfill_catalog.coverage (dataset_id, span_start, span_end, outcome)
    SELECT d.dataset_id, lower(span), upper(span), record_coverage.outcome
    FROM backfill_catalog.dataset d, unnest(spans) span
    WHERE d.dataset_id = dataset;
END
$$;

-- Leave a row per range. Events that commit meanwhile stay, and override the result.
CREATE FUNCTION backfill_catalog.compact_coverage() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    dataset bigint;
    events  backfill_catalog.coverage[];
BEGIN
    FOR dataset IN
        SELECT dataset_id FROM backfill_catalog.dataset
        WHERE dataset_id IN (SELECT dataset_id FROM backfill_catalog.coverage WHERE event_id > 0)
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        WITH gone AS (DELETE FROM backfill_catalog.coverage c WHERE dataset_id = dataset RETURNING c)
        SELECT array_agg(c) INTO events FROM gone;

        INSERT INTO backfill_catalog.coverage
        SELECT dataset, 0, lower(span), upper(span), outcome
        FROM backfill_catalog.replay_coverage(events) o,
             LATERAL (VALUES ('covered', o.covered), ('failed', o.failed), ('skipped', o.skipped))
                 AS kind (outcome, spans),
             unnest(spans) span;
    END LOOP;
END
$$;

-- The part of "wanted" that a waiting asset may read: loaded or skipped, and not about to be redone.
CREATE FUNCTION backfill_catalog.available(dataset bigint, wanted tstzmultirange)
RETURNS tstzmultirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    loaded tstzmultirange;
BEGIN
    SELECT (covered + skipped) * wanted INTO loaded
    FROM backfill_catalog.dataset_outcomes WHERE dataset_id = dataset;
    IF loaded IS NULL OR isempty(loaded) THEN
        RETURN '{}';
    END IF;

    RETURN loaded - (
        SELECT coalesce(range_agg(tstzrange(r.interval_start, r.interval_end)), '{}')
        FROM backfill_catalog.activation act
        JOIN backfill_catalog.backfill b USING (backfill_id)
        JOIN backfill_catalog.backfill_asset a USING (backfill_id)
        CROSS JOIN LATERAL unnest(loaded * b.ranges) span
        CROSS JOIN LATERAL (
            SELECT * FROM backfill_catalog.run
            WHERE backfill_id = b.backfill_id AND interval_start < upper(span)
              AND interval_start >= coalesce(
                  (SELECT interval_start FROM backfill_catalog.run
                   WHERE backfill_id = b.backfill_id AND interval_start <= lower(span)
                   ORDER BY interval_start DESC LIMIT 1), lower(span))
            OFFSET 0) r
        WHERE act.home = backfill_catalog.home() AND a.dataset_id = dataset AND NOT a.excluded
          AND (r.status = 'running' OR r.status IN ('queued', 'polling') AND b.state = 'active')
          AND coalesce((SELECT status = 'queued' FROM backfill_catalog.asset_run
                        WHERE (backfill_id, run_id, asset) = (r.backfill_id, r.run_id, a.asset)),
                       true));
END
$$;
