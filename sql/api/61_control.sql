-- The control functions. Each returns the number of runs that it affected.

CREATE OR REPLACE FUNCTION @extschema@.backfill_pause(
    backfill_id bigint, reason text DEFAULT NULL) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_pause IS
    'Starts no more runs of a backfill; running ones finish.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_resume(
    backfill_id bigint, reason text DEFAULT NULL) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_resume IS
    'Carries on with a backfill that is paused or unknown.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_cancel(
    backfill_id bigint, run_id bigint DEFAULT -1, reason text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_cancel IS
    'Cancels one run or all: queued ones never start, and running ones roll back.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_delete(
    backfill_id bigint, reason text DEFAULT NULL) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_delete IS
    'Removes the history of a finished backfill. The audit log and coverage stay.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_purge(
    older_than interval, reason text DEFAULT NULL) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_purge IS
    'Removes the history of the caller''s backfills that finished at least this long ago.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_alter(
    backfill_id bigint,
    parallelism int DEFAULT NULL,
    retries int DEFAULT NULL,
    retry_delay interval DEFAULT NULL,
    timeout interval DEFAULT NULL,
    max_failures int DEFAULT NULL,
    sleep interval DEFAULT NULL,
    max_replica_lag interval DEFAULT NULL,
    yield_after interval DEFAULT NULL,
    hold_while text DEFAULT NULL,
    work text DEFAULT NULL,
    params jsonb DEFAULT NULL,
    checks text[] DEFAULT NULL,
    allow text[] DEFAULT NULL,
    reason text DEFAULT NULL,
    batch_size int DEFAULT NULL,
    batch_time interval DEFAULT NULL,
    gentle boolean DEFAULT NULL,
    on_success text DEFAULT NULL,
    on_failure text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_alter IS
    'Changes the limits of a backfill, or mends its SQL, for the attempts that start from now on.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_exclude(
    backfill_id bigint, assets text[], reason text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_exclude IS
    'Skips assets in every run that has not done them.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_mark(
    backfill_id bigint, status text, run_id bigint DEFAULT -1, reason text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_mark IS
    'Sets one run or all to success or failed without executing them. Running ones roll back.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_retry(
    backfill_id bigint,
    run_id bigint DEFAULT -1,
    asset text DEFAULT NULL,
    downstream boolean DEFAULT false,
    reason text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_retry IS
    'Requeues failed and cancelled runs. With run_id it also runs again one that succeeded.';
