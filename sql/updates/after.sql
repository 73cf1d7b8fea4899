
-- What every update does last.

-- A new public function has got the default privileges of whoever runs the update. If everybody may
-- execute it anyway, those add nothing, and would only keep roles from being dropped.
SELECT backfill_script.set_privileges('pg_proc', objid, NULL)
FROM backfill_script.member JOIN pg_proc p ON (p.tableoid, p.oid) = (classid, objid)
WHERE NOT is_private AND (classid, objid) NOT IN (TABLE backfill_script.old_member)
  AND proacl IS NOT NULL AND has_function_privilege('public', p.oid, 'EXECUTE');

-- A function that was created anew gets the owner and the privileges of the one that it replaces.
DO $$
DECLARE
    old record;
    new regprocedure;
BEGIN
    FOR old IN TABLE backfill_script.recreated LOOP
        SELECT objid INTO STRICT new FROM backfill_script.member JOIN pg_proc p ON p.oid = objid
        WHERE classid = p.tableoid AND NOT is_private AND proname = old.name;
        EXECUTE format('ALTER ROUTINE %s OWNER TO %s', new, old.owner);
        PERFORM backfill_script.set_privileges('pg_proc', new, old.privileges);
    END LOOP;
END
$$;

-- The text of a reach holds only for the version that wrote it. Workers read each afresh.
UPDATE backfill_catalog.activation SET reach = NULL WHERE reach IS NOT NULL;

-- No DDL on watched tables has been followed since the library was replaced.
SELECT backfill_catalog.catch_up_watches(pipeline_id) FROM backfill_catalog.pipeline;

-- No scheduler has run since the library was replaced. Work that may run here goes on at commit.
SELECT backfill_catalog.wake_scheduler()
WHERE EXISTS (SELECT FROM backfill_catalog.activation WHERE home = backfill_catalog.home());
