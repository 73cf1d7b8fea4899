-- What keep_undo has saved.

CREATE OR REPLACE FUNCTION @extschema@.backfill_changes(backfill_id bigint, run_id bigint DEFAULT -1)
    RETURNS TABLE (run_id bigint, label text, asset text, target regclass, change text,
                   old jsonb, new jsonb, changed text[])
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.backfill_changes IS
    'Lists the rows that a backfill with keep_undo has changed, or one of its runs.';
