-- Privileges, set last so that they cover everything above.

-- Start from nothing, whatever default privileges the installing role has set up: a stray TRIGGER
-- or EXECUTE grant on a private object would be a way to run SQL as another role.
DO $$
DECLARE
    views CONSTANT text := (
        SELECT string_agg('@extschema@.backfill_' || name, ', ')
        FROM unnest('{status, runs, asset_runs, attempts, statements, summary, audit, pipelines,
                      assets, coverage}'::text[]) name);
    grantee text;
BEGIN
    FOR grantee IN
        SELECT 'PUBLIC'
        UNION
        SELECT acl.grantee::regrole::text FROM pg_default_acl, aclexplode(defaclacl) acl
        WHERE acl.grantee <> 0 AND pg_get_userbyid(acl.grantee) <> current_user
    LOOP
        EXECUTE format('REVOKE ALL ON SCHEMA backfill_catalog FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA backfill_catalog FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON ALL SEQUENCES IN SCHEMA backfill_catalog FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON ALL ROUTINES IN SCHEMA backfill_catalog FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON %s FROM %s', views, grantee);
    END LOOP;
    EXECUTE format('GRANT SELECT ON %s TO PUBLIC', views);
END
$$;

-- The views call these as the user. They read no table.
GRANT EXECUTE ON FUNCTION backfill_catalog.may_see, backfill_catalog.home,
    backfill_catalog.scheduler_state, backfill_catalog.interval_at, backfill_catalog.local_time,
    backfill_catalog.replay_coverage TO PUBLIC;

-- The reports call their parts as the user too. Those read only the public views.
DO $$
DECLARE
    part regprocedure;
BEGIN
    FOR part IN
        WITH RECURSIVE called (oid) AS (
            VALUES ('@extschema@.backfill_report(bigint, int)'::regprocedure::oid),
                   ('@extschema@.backfill_report_html(bigint)'::regprocedure::oid)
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

-- The SQL written for a MERGE or a REPLACE calls these as the user. They read no table either.
GRANT EXECUTE ON FUNCTION backfill_catalog.same_values, backfill_catalog.count_unchanged,
    backfill_catalog.source_rows TO PUBLIC;
