-- Creating a backfill, looking at one beforehand, and waiting for it.

CREATE OR REPLACE FUNCTION @extschema@.backfill_create(
    work text,
    start_at @extschema@.backfill_bound DEFAULT NULL,
    end_at @extschema@.backfill_bound DEFAULT NULL,
    step interval DEFAULT NULL,
    parallelism int DEFAULT NULL,
    schedule text DEFAULT NULL,
    timezone text DEFAULT NULL,
    align boolean DEFAULT true,
    ranges tstzmultirange DEFAULT NULL,
    newest_first boolean DEFAULT false,
    depends_on_past boolean DEFAULT NULL,
    params jsonb DEFAULT NULL,
    name text DEFAULT NULL,
    idempotency_key text DEFAULT NULL,
    allow text[] DEFAULT NULL,
    paused boolean DEFAULT false,
    retries int DEFAULT NULL,
    retry_delay interval DEFAULT NULL,
    timeout interval DEFAULT NULL,
    max_failures int DEFAULT NULL,
    checks text[] DEFAULT NULL,
    skip_unchanged boolean DEFAULT true,
    exclude text[] DEFAULT NULL,
    reprocess text DEFAULT 'all',
    sleep interval DEFAULT NULL,
    max_replica_lag interval DEFAULT NULL,
    yield_after interval DEFAULT NULL,
    hold_while text DEFAULT NULL,
    over regclass DEFAULT NULL,
    key_columns text[] DEFAULT NULL,
    batch_size int DEFAULT NULL,
    batch_time interval DEFAULT NULL,
    for_each text DEFAULT NULL,
    dates date[] DEFAULT NULL,
    gentle boolean DEFAULT NULL,
    on_success text DEFAULT NULL,
    on_failure text DEFAULT NULL,
    keep_undo interval DEFAULT NULL,
    assets text[] DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_create IS
    'Splits work by time, by key or by value, and runs SQL for each part once the caller commits.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_preview(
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
    over regclass DEFAULT NULL,
    key_columns text[] DEFAULT NULL,
    batch_size int DEFAULT NULL,
    batch_time interval DEFAULT NULL,
    for_each text DEFAULT NULL,
    dates date[] DEFAULT NULL,
    assets text[] DEFAULT NULL)
    RETURNS TABLE (n bigint, interval_start timestamptz, interval_end timestamptz,
                   will_run boolean, note text, params jsonb, label text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_preview IS
    'Lists the runs that backfill_create would make, with the values of their markers.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_dry_run(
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
    assets text[] DEFAULT NULL)
    RETURNS TABLE (interval_start timestamptz, interval_end timestamptz, asset text,
                   rows_inserted bigint, rows_updated bigint, rows_deleted bigint,
                   rows_unchanged bigint, duration interval, sqlstate text, error text, label text)
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.backfill_dry_run IS
    'Executes the first runs in this connection, rolls them back, and says what each changed.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_explain(
    work text,
    at @extschema@.backfill_bound,
    step interval DEFAULT NULL,
    schedule text DEFAULT NULL,
    timezone text DEFAULT NULL,
    params jsonb DEFAULT NULL,
    checks text[] DEFAULT NULL,
    skip_unchanged boolean DEFAULT true,
    exclude text[] DEFAULT NULL,
    assets text[] DEFAULT NULL)
    RETURNS SETOF text LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.backfill_explain IS
    'Shows the SQL that is really executed for the interval that holds "at", and its plans.';

CREATE OR REPLACE PROCEDURE @extschema@.backfill_wait(
    backfill_id bigint DEFAULT NULL, timeout interval DEFAULT NULL, idempotency_key text DEFAULT NULL)
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE @extschema@.backfill_wait IS
    'Commits, then shows progress until a backfill stops. Raises an error unless it succeeded.';
