-- Pipelines, their assets, coverage and schedules.

CREATE OR REPLACE FUNCTION @extschema@.backfill_define_pipeline(
    name text,
    schedule text DEFAULT 'daily',
    timezone text DEFAULT NULL,
    parallelism int DEFAULT NULL,
    params jsonb DEFAULT NULL,
    retries int DEFAULT NULL,
    retry_delay interval DEFAULT NULL,
    timeout interval DEFAULT NULL,
    depends_on_past boolean DEFAULT false,
    start_delay interval DEFAULT '0',
    lookback int DEFAULT 0,
    sleep interval DEFAULT NULL,
    max_replica_lag interval DEFAULT NULL,
    yield_after interval DEFAULT NULL,
    hold_while text DEFAULT NULL,
    max_failures int DEFAULT NULL,
    reason text DEFAULT NULL,
    gentle boolean DEFAULT NULL,
    on_success text DEFAULT NULL,
    on_failure text DEFAULT NULL,
    keep_undo interval DEFAULT NULL,
    heal interval DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_define_pipeline IS
    'Saves a pipeline, or redefines one and keeps its assets, coverage and the schedule''s position.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_drop_pipeline(
    name text, reason text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_drop_pipeline IS
    'Removes a pipeline with its assets, schedule and coverage. The history of its backfills stays.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_define_asset(
    pipeline text,
    name text,
    statement text,
    depends_on text[] DEFAULT NULL,
    checks text[] DEFAULT NULL,
    allow text[] DEFAULT NULL,
    uri text DEFAULT NULL,
    depends_on_uri text[] DEFAULT NULL,
    wait_for text DEFAULT NULL,
    wait_timeout interval DEFAULT '12 hours',
    reason text DEFAULT NULL,
    reads_back interval DEFAULT NULL,
    reads_ahead interval DEFAULT NULL,
    depends_on_past boolean DEFAULT NULL,
    repeatable boolean DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_define_asset IS
    'Adds a step to a pipeline, or redefines one and keeps its coverage.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_drop_asset(
    pipeline text, name text, reason text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_drop_asset IS
    'Removes an asset and its coverage, unless something depends on it.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_publish(
    uri text,
    start_at @extschema@.backfill_bound,
    end_at @extschema@.backfill_bound,
    timezone text DEFAULT NULL,
    reason text DEFAULT NULL)
    RETURNS tstzrange LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_publish IS
    'Reports that something outside has loaded a range of a URI, so that what waits for it goes on.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_gaps(
    pipeline text, start_at @extschema@.backfill_bound, end_at @extschema@.backfill_bound)
    RETURNS TABLE (asset text, gap_start timestamptz, gap_end timestamptz, reason text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_gaps IS
    'Lists the parts of a range that a pipeline''s assets do not cover: missing, failed or skipped.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_schedule(
    pipeline text, start_at @extschema@.backfill_bound DEFAULT NULL, reason text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_schedule IS
    'Turns a pipeline''s schedule on, and has pg_cron call backfill_tick every minute.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_unschedule(
    pipeline text, reason text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_unschedule IS
    'Turns a pipeline''s schedule off. It keeps its position, and what is queued still runs.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_tick() RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_tick IS
    'Queues the scheduled intervals that are due, revives work after a restart, and drops old history.';
