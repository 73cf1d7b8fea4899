-- The log that the triggers of watched tables write.

-- Remove a source's changes from the log, and return them. Every transaction that they stand for has
-- committed by then. Without "waits", those that another transaction is taking are left.
CREATE FUNCTION backfill_catalog.take_source_changes(id bigint, waits boolean)
RETURNS SETOF backfill_catalog.source_change LANGUAGE plpgsql AS $$
BEGIN
    IF waits THEN
        PERFORM FROM backfill_catalog.source WHERE source_id = id FOR NO KEY UPDATE;
    ELSE
        PERFORM FROM backfill_catalog.source WHERE source_id = id FOR NO KEY UPDATE SKIP LOCKED;
    END IF;
    IF FOUND THEN
        RETURN QUERY DELETE FROM backfill_catalog.source_change WHERE source_id = id RETURNING *;
    END IF;
END
$$;
