-- The log that the triggers of watched tables write. src/stale/log_table.c explains its locks.

-- AFTER each row and AFTER TRUNCATE, with the source's id as its argument. An update keeps it.
CREATE OR REPLACE FUNCTION backfill_catalog.note_change() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_note_change';

-- Log a change that fires no trigger. Like any other, it is appended as the transaction commits.
CREATE FUNCTION backfill_catalog.note_range(source_id bigint, low bigint, high bigint) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_note_range';

-- Append what this transaction has changed in a source so far.
CREATE FUNCTION backfill_catalog.flush_noted(source_id bigint) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_flush_noted';

-- The positions that a partition's rows can have: all, unless the column bounds it or an ancestor.
CREATE FUNCTION backfill_catalog.source_bounds(
    partition oid, time_column name, OUT low bigint, OUT high bigint)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'backfill_source_bounds';

-- Use this instead of selecting from source_change in a user's transaction. Under SERIALIZABLE that
-- would conflict with every writer of the source, and could make either of them fail.
CREATE FUNCTION backfill_catalog.read_source_changes(id bigint)
    RETURNS SETOF backfill_catalog.source_change
    LANGUAGE c STABLE STRICT ROWS 10 AS 'MODULE_PATHNAME', 'backfill_read_source_changes';

CREATE FUNCTION backfill_catalog.delete_source_changes(id bigint)
    RETURNS SETOF backfill_catalog.source_change
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_delete_source_changes';

-- Remove a source's changes from the log, and return them. Every transaction that they stand for has
-- committed by then, which may take a wait. Without "waits", those that another transaction is taking
-- are left.
CREATE FUNCTION backfill_catalog.take_source_changes(id bigint, waits boolean)
RETURNS SETOF backfill_catalog.source_change LANGUAGE plpgsql AS $$
BEGIN
    IF waits THEN
        PERFORM FROM backfill_catalog.source WHERE source_id = id FOR NO KEY UPDATE;
    ELSE
        PERFORM FROM backfill_catalog.source WHERE source_id = id FOR NO KEY UPDATE SKIP LOCKED;
    END IF;
    IF FOUND THEN
        RETURN QUERY SELECT * FROM backfill_catalog.delete_source_changes(id);
    END IF;
END
$$;
