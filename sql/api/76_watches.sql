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
SELECT p.name AS pipeline, w.relation AS source, w.time_column::text COLLATE "default" AS time_column,
       w.assets, w.problem, w.created_at
FROM backfill_catalog.visible_pipeline p
JOIN backfill_catalog.watch_state w USING (pipeline_id);
COMMENT ON VIEW @extschema@.backfill_watches IS
    'A row per table that a pipeline watches: for which assets, and what keeps that from working';
