-- How a wait ends.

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
