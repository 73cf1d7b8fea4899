-- Taking a backfill back.

CREATE OR REPLACE FUNCTION @extschema@.backfill_undo(
    backfill_id bigint,
    run_id bigint DEFAULT -1,
    on_conflict text DEFAULT 'fail',
    reason text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_undo IS
    'Starts a backfill that puts back the rows which one run or all have changed, and returns its id.';
