-- What holds for every table: pg_dump keeps its rows, and only superusers write it directly.
-- An update runs this again, having dropped the triggers, so it also covers the tables that one adds.

CREATE FUNCTION backfill_catalog.refuse_direct_write() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_refuse_direct_write';

DO $$
DECLARE
    member record;
BEGIN
    FOR member IN
        SELECT oid::regclass AS name, relname, relkind FROM pg_class
        WHERE relnamespace = 'backfill_catalog'::regnamespace AND relkind IN ('r', 'S')
    LOOP
        IF member.relname NOT IN ('activation', 'schedule_activation') THEN
            PERFORM pg_extension_config_dump(member.name, '');
        END IF;
        -- Whoever can write a row can have SQL run as any role, and pg_write_all_data needs no grant.
        IF member.relkind = 'r' THEN
            EXECUTE format(
                'CREATE TRIGGER refuse_direct_write BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE '
                'ON %s EXECUTE FUNCTION backfill_catalog.refuse_direct_write()', member.name);
            EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER refuse_direct_write', member.name);
            -- A subscription fires no statement triggers. Nothing else fires this one.
            EXECUTE format(
                'CREATE TRIGGER refuse_replicated_write AFTER INSERT OR UPDATE OR DELETE ON %s '
                'FOR EACH ROW EXECUTE FUNCTION backfill_catalog.refuse_direct_write()', member.name);
            EXECUTE format('ALTER TABLE %s ENABLE REPLICA TRIGGER refuse_replicated_write', member.name);
        END IF;
    END LOOP;
END
$$;
