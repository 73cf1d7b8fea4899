-- Logical replication of our tables (docs/replication.md). 50_ids.sql has what it does to ids.

-- Work runs only where it has an activation row with the database's home(). A subscriber that began
-- as a physical copy has its publisher's home(), so it must not take over those rows.
CREATE FUNCTION backfill_catalog.skip_replicated_row() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_skip_replicated_row';

CREATE TRIGGER skip_replicated_row BEFORE INSERT OR UPDATE ON backfill_catalog.activation
    FOR EACH ROW EXECUTE FUNCTION backfill_catalog.skip_replicated_row();
ALTER TABLE backfill_catalog.activation ENABLE REPLICA TRIGGER skip_replicated_row;

CREATE TRIGGER skip_replicated_row BEFORE INSERT OR UPDATE ON backfill_catalog.schedule_activation
    FOR EACH ROW EXECUTE FUNCTION backfill_catalog.skip_replicated_row();
ALTER TABLE backfill_catalog.schedule_activation ENABLE REPLICA TRIGGER skip_replicated_row;

-- How writing our tables could stop a subscription. This avoids pg_publication_tables, which
-- lists every table of the database for a publication FOR ALL TABLES.
CREATE FUNCTION backfill_catalog.replication_warnings() RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    ours CONSTANT regnamespace := 'backfill_catalog';
BEGIN
    RETURN ARRAY(
        SELECT format('publication "%s" includes tables in backfill_catalog, so a subscriber that '
                      'lacks them stops; run CREATE EXTENSION backfill on each subscriber, if that '
                      'has not been done', pubname)
        FROM pg_publication p
        WHERE puballtables
           OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = ours)
           OR EXISTS (SELECT FROM pg_publication_rel
                      WHERE prpubid = p.oid
                        AND (SELECT relnamespace FROM pg_class WHERE oid = prrelid) = ours)
        UNION ALL
        SELECT format('subscription "%s" writes tables in backfill_catalog, and stops if its '
                      'publisher uses an id that was used here; create work on one side only', subname)
        FROM pg_subscription s
        WHERE subenabled
          AND EXISTS (SELECT FROM pg_subscription_rel
                      WHERE srsubid = s.oid
                        AND (SELECT relnamespace FROM pg_class WHERE oid = srrelid) = ours)
        ORDER BY 1);
END
$$;

-- A publication FOR ALL TABLES has ours from the moment they are created.
SELECT backfill_catalog.warn(backfill_catalog.replication_warnings());
