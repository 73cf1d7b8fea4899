-- Coverage: which spans of time each dataset holds. It outlives the history of backfills.

CREATE TYPE backfill_catalog.outcomes AS (
    covered tstzmultirange,
    failed  tstzmultirange,
    skipped tstzmultirange,
    lapsed  tstzmultirange      -- of the failed or skipped time, that which had been covered and so holds rows
);

-- A view calls this as the user, hence the qualified names and the path of its own.
CREATE FUNCTION backfill_catalog.replay_coverage(events backfill_catalog.coverage[])
RETURNS backfill_catalog.outcomes
LANGUAGE plpgsql IMMUTABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    covered tstzmultirange := '{}';
    failed  tstzmultirange := '{}';
    skipped tstzmultirange := '{}';
    lapsed  tstzmultirange := '{}';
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
        -- A success before the interval has ended covers nothing new, but it does take back a failure.
        IF batch.outcome = 'early' THEN
            covered := covered + lapsed * failed * batch.spans;
            lapsed := lapsed - failed * batch.spans;
            failed := failed - batch.spans;
            CONTINUE;
        END IF;

        lapsed := CASE WHEN batch.outcome IN ('covered', 'undone') THEN lapsed - batch.spans
                       WHEN batch.outcome = 'failed' THEN lapsed + batch.spans * covered
                       WHEN batch.outcome = 'skipped' THEN lapsed ELSE lapsed + batch.spans END;
        IF batch.outcome = 'covered' THEN
            covered := covered + batch.spans;
            failed := failed - batch.spans;
            skipped := skipped - batch.spans;
        ELSIF batch.outcome IN ('failed', 'lapsed, failed') THEN
            covered := covered - batch.spans;
            failed := failed + batch.spans;
            skipped := skipped - batch.spans;
        ELSIF batch.outcome = 'undone' THEN
            covered := covered - batch.spans;
        ELSE
            failed := failed - batch.spans;
            skipped := skipped + (batch.spans - covered);
        END IF;
    END LOOP;
    RETURN ROW(covered, failed, skipped, lapsed);
END
$$;

-- All that a dataset has ever covered. To ask about a given time, use outcomes_within.
CREATE VIEW backfill_catalog.dataset_outcomes AS
SELECT d.dataset_id, d.owner, d.uri, o.covered, o.failed, o.skipped
FROM backfill_catalog.dataset d
CROSS JOIN LATERAL backfill_catalog.replay_coverage(ARRAY(
    SELECT c FROM backfill_catalog.coverage c WHERE c.dataset_id = d.dataset_id)) o;

-- The compacted rows that overlap or adjoin these spans. Compacted rows are disjoint, so of those
-- that start before a span only the last can reach it, and the primary key finds them all.
CREATE FUNCTION backfill_catalog.compacted_near(dataset bigint, spans tstzmultirange)
RETURNS SETOF backfill_catalog.coverage LANGUAGE sql STABLE AS $$
    SELECT DISTINCT ON (c.span_start) c.dataset_id, c.event_id, c.span_start, c.span_end, c.outcome
    FROM (SELECT coalesce(lower(span), '-infinity'), coalesce(upper(span), 'infinity')
          FROM unnest(spans) span) wanted (first, last)
    CROSS JOIN LATERAL (
        (SELECT * FROM backfill_catalog.coverage
         WHERE dataset_id = dataset AND event_id = 0 AND span_start < first
         ORDER BY span_start DESC LIMIT 1)
        UNION ALL
        (SELECT * FROM backfill_catalog.coverage
         WHERE dataset_id = dataset AND event_id = 0 AND span_start BETWEEN first AND last
         OFFSET 0)) c
    WHERE c.span_end >= first
$$;

-- A dataset's outcomes within "wanted", at a cost that does not depend on what it covers elsewhere.
-- They are NULL if there is no such dataset.
CREATE FUNCTION backfill_catalog.outcomes_within(dataset bigint, wanted tstzmultirange)
RETURNS backfill_catalog.outcomes LANGUAGE plpgsql STABLE AS $$
DECLARE
    events backfill_catalog.coverage[];
    o      backfill_catalog.outcomes;
BEGIN
    SELECT ARRAY(SELECT c FROM backfill_catalog.compacted_near(dataset, wanted) c
                 UNION ALL
                 SELECT c FROM backfill_catalog.coverage c
                 WHERE dataset_id = dataset AND event_id > 0
                   AND tstzrange(span_start, span_end) && wanted)
    INTO events FROM backfill_catalog.dataset d WHERE d.dataset_id = dataset;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    o := backfill_catalog.replay_coverage(events);
    RETURN ROW(o.covered * wanted, o.failed * wanted, o.skipped * wanted, o.lapsed * wanted);
END
$$;

CREATE FUNCTION backfill_catalog.record_coverage(dataset bigint, spans tstzmultirange, outcome text)
RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO backfill_catalog.coverage (dataset_id, span_start, span_end, outcome)
    SELECT d.dataset_id, lower(span), upper(span), record_coverage.outcome
    FROM backfill_catalog.dataset d, unnest(spans) span
    WHERE d.dataset_id = dataset;
END
$$;

-- Leave a row per range, rewriting only those that the events touch. Events that commit meanwhile
-- stay, and override the result.
CREATE FUNCTION backfill_catalog.compact_coverage() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    dataset bigint;
    events  backfill_catalog.coverage[];
    touched tstzmultirange;
    piece   backfill_catalog.coverage;
BEGIN
    FOR dataset IN
        SELECT dataset_id FROM backfill_catalog.dataset
        WHERE dataset_id = ANY (ARRAY(
            SELECT DISTINCT dataset_id FROM backfill_catalog.coverage WHERE event_id > 0))
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        WITH gone AS (DELETE FROM backfill_catalog.coverage c
                      WHERE dataset_id = dataset AND event_id > 0
                      RETURNING c, tstzrange(span_start, span_end) AS span)
        SELECT array_agg(c), range_agg(span) INTO events, touched FROM gone;

        FOR piece IN SELECT * FROM backfill_catalog.compacted_near(dataset, touched) LOOP
            DELETE FROM backfill_catalog.coverage
            WHERE (dataset_id, event_id, span_start) = (dataset, 0, piece.span_start);
            events := array_append(events, piece);
        END LOOP;

        INSERT INTO backfill_catalog.coverage (dataset_id, event_id, span_start, span_end, outcome)
        SELECT dataset, 0, lower(span), upper(span), outcome
        FROM backfill_catalog.replay_coverage(events) o,
             LATERAL (VALUES ('covered', o.covered), ('failed', o.failed - o.lapsed),
                             ('skipped', o.skipped - o.lapsed), ('lapsed, failed', o.failed * o.lapsed),
                             ('lapsed, skipped', o.skipped * o.lapsed)) AS kind (outcome, spans),
             unnest(spans) span;
    END LOOP;
END
$$;

-- The part of "wanted" that a waiting asset may read: loaded or skipped, and not about to be redone.
CREATE FUNCTION backfill_catalog.available(dataset bigint, wanted tstzmultirange)
RETURNS tstzmultirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    o      backfill_catalog.outcomes := backfill_catalog.outcomes_within(dataset, wanted);
    loaded tstzmultirange := o.covered + o.skipped;
BEGIN
    IF loaded IS NULL OR isempty(loaded) THEN
        RETURN '{}';
    END IF;

    -- Each OFFSET 0 keeps a lookup by key from becoming a merge join, which would read the history.
    RETURN loaded - (
        SELECT coalesce(range_agg(tstzrange(r.interval_start, r.interval_end)), '{}')
        FROM (SELECT backfill_id, state, ranges FROM backfill_catalog.backfill
              WHERE state IN ('active', 'paused') AND ranges && loaded AND pipeline_id = (
                  SELECT pipeline_id FROM backfill_catalog.asset WHERE dataset_id = dataset)
              OFFSET 0) b
        CROSS JOIN LATERAL (
            SELECT asset FROM backfill_catalog.backfill_asset
            WHERE backfill_id = b.backfill_id AND dataset_id = dataset AND NOT excluded
              AND backfill_catalog.home() = (SELECT home FROM backfill_catalog.activation
                                             WHERE backfill_id = b.backfill_id)
            OFFSET 0) a
        CROSS JOIN LATERAL unnest(loaded * b.ranges) span
        CROSS JOIN LATERAL backfill_catalog.runs_within(b.backfill_id, span) r
        WHERE (r.status = 'running' OR r.status IN ('queued', 'polling') AND b.state = 'active')
          AND coalesce((SELECT status = 'queued' FROM backfill_catalog.asset_run
                        WHERE (backfill_id, run_id, asset) = (r.backfill_id, r.run_id, a.asset)),
                       true));
END
$$;
