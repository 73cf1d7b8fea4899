-- Owners and privileges, set last so that they cover everything above.

-- Only objects that this script has created are touched. A GRANT or REVOKE here makes all of an
-- object's privileges its initial ones (pg_init_privs), so pg_dump would then leave out what users
-- had granted on an older object.
--
-- Private objects start from nothing, whatever default privileges the current role has set up: a
-- stray TRIGGER or EXECUTE grant would be a way to run SQL as another role.
DO $$
DECLARE
    -- Another superuser may be running an update, and must be free to be dropped afterwards.
    owner CONSTANT regrole := (SELECT extowner FROM pg_extension WHERE extname = 'backfill');
    grantees CONSTANT text := (
        SELECT concat_ws(', ', 'PUBLIC', string_agg(DISTINCT grantee::regrole::text, ', '))
        FROM pg_default_acl, aclexplode(defaclacl) WHERE grantee NOT IN (0, owner));
    new record;
BEGIN
    FOR new IN
        SELECT * FROM backfill_script.member
        WHERE kind <> 'cast' AND (classid, objid) NOT IN (TABLE backfill_script.old_member)
    LOOP
        EXECUTE format('ALTER %s %s OWNER TO %s', new.kind, new.name, owner);
        IF new.kind = 'view' OR (new.is_private AND new.kind <> 'type') THEN
            EXECUTE format('REVOKE ALL ON %s %s FROM %s',
                           CASE new.kind WHEN 'view' THEN 'table' WHEN 'aggregate' THEN 'function'
                                         ELSE new.kind END, new.name, grantees);
        END IF;
        IF new.kind = 'view' AND NOT new.is_private THEN
            EXECUTE format('GRANT SELECT ON %s TO PUBLIC', new.name);
        END IF;
    END LOOP;
END
$$;

-- The views call these as the user. They read no table, but for the last three.
GRANT EXECUTE ON FUNCTION backfill_catalog.may_see, backfill_catalog.home,
    backfill_catalog.scheduler_state, backfill_catalog.interval_at, backfill_catalog.local_time,
    backfill_catalog.require_library, backfill_catalog.replay_coverage, backfill_catalog.label,
    backfill_catalog.shown_owner_problem, backfill_catalog.source_problem,
    backfill_catalog.backfill_stale_of, backfill_catalog.backfill_health_of
    TO PUBLIC;

-- The reports call their parts as the user too. Those read only the public views.
DO $$
DECLARE
    part regprocedure;
BEGIN
    FOR part IN
        WITH RECURSIVE called (oid) AS (
            SELECT objid FROM backfill_script.member WHERE kind = 'function' AND NOT is_private
            UNION
            SELECT refobjid FROM pg_depend JOIN called ON objid = called.oid
            WHERE classid = 'pg_proc'::regclass AND refclassid = 'pg_proc'::regclass
        )
        SELECT oid FROM called JOIN pg_proc USING (oid)
        WHERE pronamespace = 'backfill_catalog'::regnamespace
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', part);
    END LOOP;
END
$$;

-- The SQL written for a MERGE or a REPLACE calls this as the user. It reads no table either.
GRANT EXECUTE ON FUNCTION backfill_catalog.source_rows TO PUBLIC;
