\echo Use "CREATE EXTENSION backfill" or "ALTER EXTENSION backfill UPDATE" to load this file. \quit

-- The start of the install script and of every update script.

-- Views and SQL-standard bodies bind their names now. Others may be able to create functions in the
-- extension's schema, and one of those must not be taken for an overload of the server's.
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL default_table_access_method = heap;

-- For what only this script needs; end.sql drops it. Temporary objects would not do, since Citus
-- prepares the transaction on its other nodes.
CREATE SCHEMA backfill_script;

-- A session keeps the first library that it loads, and a preloaded one lasts as long as the server.
-- 0.1.0's cannot tell which schema it is facing, and is known by its lack of this function.
DO $$
BEGIN
    CREATE FUNCTION backfill_script.check_library() RETURNS void
        LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_check_library';
EXCEPTION WHEN undefined_function THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'this session has loaded version 0.1.0 of backfill''s library',
        HINT = 'Reconnect. If backfill is in shared_preload_libraries, restart the server.';
END
$$;
SELECT backfill_script.check_library();

-- Processes that started before the files were replaced still run the old library. No more of them
-- can start, as this session has the new one, so looking for them needs no lock.
CREATE FUNCTION backfill_script.runs_this_library(pid int) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_runs_this_library';

DO $$
DECLARE
    ours CONSTANT text := 'datname = current_database() AND backend_type LIKE ''backfill %''';
    pids text;
BEGIN
    -- A process that is exiting is in pg_stat_activity for longer than in our shared memory.
    FOR try IN 1..30 LOOP
        PERFORM pg_stat_clear_snapshot();
        EXECUTE format('SELECT string_agg(pid::text, '', '' ORDER BY pid) FROM pg_stat_activity '
                       'WHERE %s AND NOT backfill_script.runs_this_library(pid)', ours) INTO pids;
        IF pids IS NULL THEN
            RETURN;
        END IF;
        PERFORM pg_sleep(0.1);
    END LOOP;
    RAISE object_in_use USING
        MESSAGE = 'processes of an earlier version of backfill are running in this database',
        DETAIL = format('Their process IDs are %s. Ending them rolls back the runs in progress, '
                        'which the new version starts again.', pids),
        HINT = format('End them with "SELECT pg_terminate_backend(pid) FROM pg_stat_activity '
                      'WHERE %s", and then run the command again.', ours);
END
$$;

-- The extension's objects, with "kind" and "name" as ALTER and DROP want them. It leaves out what is
-- only a part of another object, such as a view's row type or an array type.
CREATE VIEW backfill_script.member AS
SELECT m.classid, m.objid, o.type AS kind, o.identity AS name,
       'backfill_catalog' IN (o.schema, o.identity) IS TRUE AS is_private
FROM pg_extension e
JOIN pg_depend m ON (m.refclassid, m.refobjid, m.deptype) = (e.tableoid, e.oid, 'e')
CROSS JOIN pg_identify_object(m.classid, m.objid, 0) o
WHERE e.extname = 'backfill' AND coalesce(o.schema, o.identity) <> 'backfill_script'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (m.classid, m.objid, 'i'));

-- Replaces an object's ACL, and unlike GRANT leaves its initial privileges (pg_init_privs) alone.
CREATE FUNCTION backfill_script.set_privileges(catalog regclass, object oid, privileges aclitem[])
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_set_privileges';

-- What was there before this script. It is unlogged so that no publication takes it up.
CREATE UNLOGGED TABLE backfill_script.old_member AS SELECT classid, objid FROM backfill_script.member;

