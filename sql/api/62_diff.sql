-- Seeing the rows that a backfill would change.

CREATE OR REPLACE FUNCTION @extschema@.backfill_diff(
    work text,
    start_at @extschema@.backfill_bound DEFAULT NULL,
    end_at @extschema@.backfill_bound DEFAULT NULL,
    step interval DEFAULT NULL,
    parallelism int DEFAULT NULL,
    schedule text DEFAULT NULL,
    timezone text DEFAULT NULL,
    align boolean DEFAULT true,
    ranges tstzmultirange DEFAULT NULL,
    params jsonb DEFAULT NULL,
    allow text[] DEFAULT NULL,
    checks text[] DEFAULT NULL,
    skip_unchanged boolean DEFAULT true,
    exclude text[] DEFAULT NULL,
    reprocess text DEFAULT 'all',
    max_intervals int DEFAULT 31,
    depends_on_past boolean DEFAULT NULL,
    over regclass DEFAULT NULL,
    key_columns text[] DEFAULT NULL,
    batch_size int DEFAULT NULL,
    batch_time interval DEFAULT NULL,
    for_each text DEFAULT NULL,
    dates date[] DEFAULT NULL,
    max_rows int DEFAULT 1000,
    assets text[] DEFAULT NULL)
    RETURNS TABLE (run_id bigint, label text, asset text, target regclass, change text,
                   old jsonb, new jsonb, changed text[])
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.backfill_diff IS
    'Executes the first runs in this connection, rolls them back, and lists the rows that they changed.';
