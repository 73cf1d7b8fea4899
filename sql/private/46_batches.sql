-- Drawing and halving batches (src/runner/batches.c). Callers hold the backfill's lock.

-- A worker has drawn the batch that it claimed, and leaves the rest, if any. Without a batch the table
-- is empty. Returns false if the claim has been taken away.
CREATE FUNCTION backfill_catalog.note_batch(id bigint, token int, batch jsonb, keys bigint, rest jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    r backfill_catalog.run := backfill_catalog.claimed_run(id, token);
BEGIN
    IF r.run_id IS NULL THEN
        RETURN false;
    ELSIF batch IS NULL THEN
        PERFORM backfill_catalog.remove_run(r);
        RETURN true;
    END IF;
    UPDATE backfill_catalog.run SET piece = batch, key_count = keys WHERE run_id = id;
    IF rest IS NULL THEN
        RETURN true;
    END IF;

    -- The second half of a batch must come before the keys after it. Where the order matters, those
    -- are the last run and have not been drawn from, so the half joins them.
    IF rest ? 'until' THEN
        UPDATE backfill_catalog.run SET piece = piece || jsonb_build_object('after', rest -> 'after')
        WHERE run_id = (SELECT backfill_catalog.last_run_id(r.backfill_id))
          AND status = 'queued' AND key_count IS NULL AND piece -> 'after' = rest -> 'until';
        IF FOUND THEN
            RETURN true;
        END IF;
    END IF;
    PERFORM backfill_catalog.add_run(r.backfill_id, rest, NULL::text);
    RETURN true;
END
$$;

-- Have a run's batch drawn again at half its size. False if it has only one key, or is no batch.
CREATE FUNCTION backfill_catalog.halve_batch(b backfill_catalog.backfill, r backfill_catalog.run)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    -- Rows that share a key stay together, so a batch may have more than it was halved to. Going by
    -- their number alone, it would be drawn the same for ever. Drawing can time out too, and then
    -- there is no number. The last figure is FIRST_BATCH_SIZE.
    size bigint := coalesce(least(r.key_count, (r.piece -> 'most')::bigint), b.batch_size,
                            (r.piece -> 'size')::bigint, 100);
BEGIN
    IF b.estimated_keys IS NULL OR r.closes IS NOT NULL
       OR size <= 1 OR r.piece -> 'first' = r.piece -> 'last' THEN
        RETURN false;
    END IF;
    UPDATE backfill_catalog.run
    SET key_count = NULL,
        piece = piece - '{first, last}'::text[] || jsonb_build_object('most', size / 2)
    WHERE run_id = r.run_id;
    RETURN true;
END
$$;
