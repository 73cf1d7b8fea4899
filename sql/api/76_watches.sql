-- Watched tables.

CREATE OR REPLACE FUNCTION @extschema@.backfill_watch(
    pipeline text,
    source regclass,
    time_column text DEFAULT NULL,
    assets text[] DEFAULT NULL,
    reason text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_watch IS
    'From now on, has changes to a table make stale the intervals of a pipeline that read them.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_unwatch(
    pipeline text, source regclass, reason text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_delegate';
COMMENT ON FUNCTION @extschema@.backfill_unwatch IS
    'Ends a pipeline''s watch of a table. What is stale stays so.';

CREATE OR REPLACE VIEW @extschema@.backfill_watches WITH (security_barrier) AS
SELECT p.name AS pipeline, s.relation AS source, s.time_column::text COLLATE "default" AS time_column,
       shown.assets,
       coalesce(backfill_catalog.source_problem(s.source_id),
                CASE WHEN shown.assets = '{}' THEN 'no asset is seen to read the table' END) AS problem,
       w.created_at
FROM backfill_catalog.visible_pipeline p
JOIN backfill_catalog.watch_readers w USING (pipeline_id)
JOIN backfill_catalog.source s USING (source_id)
-- 0.1.0 did not note which tables an asset reads.
CROSS JOIN LATERAL (SELECT CASE WHEN w.assets IS NOT NULL OR NOT EXISTS (
    SELECT FROM backfill_catalog.asset WHERE pipeline_id = p.pipeline_id AND predates_reach AND touches IS NULL)
    THEN w.readers END) shown (assets);
COMMENT ON VIEW @extschema@.backfill_watches IS
    'A row per table that a pipeline watches: for which assets, and what keeps that from working';
