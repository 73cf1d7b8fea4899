-- What monitoring reads (sql/private/76_health.sql).

CREATE OR REPLACE VIEW @extschema@.backfill_health WITH (security_barrier) AS
SELECT p.name AS pipeline, h.status, h.last_success_at, h.covered_until, h.lag, h.failed_intervals,
       h.stale_intervals, h.last_tick_at, h.waiting_on
FROM backfill_catalog.visible_pipeline p, backfill_catalog.backfill_health_of(p.name) h;
COMMENT ON VIEW @extschema@.backfill_health IS
    'A row per pipeline: whether it is ok, late, failing, stale or off, and how far it has loaded';
