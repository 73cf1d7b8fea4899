-- What is stale.

CREATE OR REPLACE VIEW @extschema@.backfill_stale WITH (security_barrier) AS
SELECT p.name AS pipeline, s.asset, s.interval_start, s.interval_end, s.cause, s.since
FROM backfill_catalog.visible_pipeline p, backfill_catalog.backfill_stale_of(p.name) s;
COMMENT ON VIEW @extschema@.backfill_stale IS
    'A row per interval of an asset that has been loaded, and whose inputs have changed since';

CREATE OR REPLACE FUNCTION @extschema@.backfill_invalidate(
    pipeline text,
    start_at @extschema@.backfill_bound,
    end_at @extschema@.backfill_bound,
    assets text[] DEFAULT NULL,
    reason text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_invalidate IS
    'Declares stale what a pipeline has loaded in a range, so that it is healed or can be reprocessed.';
