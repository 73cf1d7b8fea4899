-- Markers, for the code that a run calls. The values live in the leader, hence PARALLEL RESTRICTED.

CREATE OR REPLACE FUNCTION @extschema@.backfill_param(name text) RETURNS text
    LANGUAGE c STABLE STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'backfill_param';
COMMENT ON FUNCTION @extschema@.backfill_param(text) IS
    'The value of a marker in the current run, as text, for functions, triggers and DO blocks.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_param(name text, missing_ok boolean) RETURNS text
    LANGUAGE c STABLE STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'backfill_param';
COMMENT ON FUNCTION @extschema@.backfill_param(text, boolean) IS
    'The value of a marker as text; with missing_ok, NULL outside a run or for an unknown name.';
