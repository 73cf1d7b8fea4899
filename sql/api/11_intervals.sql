-- The calendar, for users' own queries.

CREATE OR REPLACE FUNCTION @extschema@.backfill_intervals(
    start_at @extschema@.backfill_bound DEFAULT NULL,
    end_at @extschema@.backfill_bound DEFAULT NULL,
    step interval DEFAULT NULL,
    schedule text DEFAULT NULL,
    timezone text DEFAULT NULL,
    align bool DEFAULT true,
    ranges tstzmultirange DEFAULT NULL)
    RETURNS TABLE (n bigint, interval_start timestamptz, interval_end timestamptz)
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';

COMMENT ON FUNCTION @extschema@.backfill_intervals IS
    'Splits a range into half-open intervals by a step or a cron schedule, as a backfill does.';
