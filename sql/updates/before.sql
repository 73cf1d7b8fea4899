-- What every update does first: it strips the extension down to its tables and its public names.
-- The tables are then changed, and everything else is made again as in a fresh install.

CREATE FUNCTION backfill_script.lock_all(relations oid[]) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_lock_all';

SELECT backfill_script.lock_all(ARRAY(
    SELECT objid FROM backfill_script.member WHERE kind IN ('table', 'view')));

-- Users' views and grants depend on the public views and functions, so those are never dropped.
-- Until their new definitions arrive they get ones that depend on nothing private.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('CREATE OR REPLACE VIEW %s AS SELECT %s', name, string_agg(
                   format('NULL::%s %s AS %I', format_type(atttypid, atttypmod),
                          'COLLATE ' || nullif(attcollation, 0)::regcollation, attname),
                   ', ' ORDER BY attnum))
        FROM backfill_script.member JOIN pg_attribute ON attrelid = objid
        WHERE kind = 'view' AND NOT is_private
        GROUP BY name
        UNION ALL
        SELECT format('CREATE OR REPLACE FUNCTION %s.%I(%s) RETURNS %s LANGUAGE plpgsql AS %L',
                      pronamespace::regnamespace, proname, pg_get_function_arguments(p.oid),
                      pg_get_function_result(p.oid), 'BEGIN END')
        FROM backfill_script.member JOIN pg_proc p ON p.oid = objid
        WHERE kind = 'function' AND NOT is_private AND prosqlbody IS NOT NULL
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;

-- Our triggers on our tables. Others, such as pg_repack's, stay.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, t.name)
        FROM pg_trigger
        JOIN backfill_script.member t ON (t.kind, t.objid) = ('table', tgrelid)
        JOIN backfill_script.member f ON (f.kind, f.objid) = ('function', tgfoid)
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;

-- The server's own hint, to use CASCADE, would be of no help.
CREATE PROCEDURE backfill_script.drop(command text) LANGUAGE plpgsql AS $$
DECLARE
    dependents text;
BEGIN
    EXECUTE command;
EXCEPTION WHEN dependent_objects_still_exist THEN
    GET STACKED DIAGNOSTICS dependents = PG_EXCEPTION_DETAIL;
    RAISE dependent_objects_still_exist USING MESSAGE = SQLERRM, DETAIL = dependents,
        HINT = 'Drop those that are not backfill''s, update, and then create them again.';
END
$$;

-- Private views, composite types and functions, but for those that a stored type is made of, and
-- the two that a watch's triggers and event triggers call.
--
-- There is no CASCADE, so an object of a user's that depends on one fails the update, and the error
-- names it. Ours depend on each other too. Dropping the newest first nearly always suits that, and
-- what it does not suit is tried again.
DO $$
DECLARE
    command  text;
    commands text[] := ARRAY(
        SELECT format('DROP %s %s', kind, name)
        FROM backfill_script.member m
        WHERE is_private AND CASE kind
            WHEN 'type' THEN (SELECT typtype = 'c' FROM pg_type WHERE oid = m.objid)
            WHEN 'function' THEN name NOT IN ('backfill_catalog.note_change()',
                                              'backfill_catalog.note_ddl()') AND NOT EXISTS (
                SELECT FROM pg_depend
                WHERE (refclassid, refobjid, classid) = (m.classid, m.objid, 'pg_type'::regclass))
            ELSE kind IN ('view', 'procedure', 'aggregate') END
        ORDER BY objid DESC);
    refused text[];
BEGIN
    WHILE commands <> '{}' LOOP
        refused := '{}';
        FOREACH command IN ARRAY commands LOOP
            BEGIN
                EXECUTE command;
            EXCEPTION WHEN dependent_objects_still_exist THEN
                refused := refused || command;
            END;
        END LOOP;
        IF refused = commands THEN
            CALL backfill_script.drop(refused[1]);
        END IF;
        commands := refused;
    END LOOP;
END
$$;

-- CREATE OR REPLACE cannot give a function another argument or result column. For that, an update
-- calls this with the public function's name, and after.sql gives the new one its privileges.
CREATE UNLOGGED TABLE backfill_script.recreated (name name, owner regrole, privileges aclitem[]);

CREATE PROCEDURE backfill_script.recreate(function_name name) LANGUAGE plpgsql AS $$
DECLARE
    old record;
BEGIN
    -- There is none if an earlier step of this update has dropped it, or if it is newer than the
    -- version that is being updated.
    FOR old IN
        SELECT name, proowner, proacl FROM backfill_script.member JOIN pg_proc p ON p.oid = objid
        WHERE classid = p.tableoid AND NOT is_private AND proname = function_name
    LOOP
        INSERT INTO backfill_script.recreated VALUES (function_name, old.proowner, old.proacl);
        CALL backfill_script.drop('DROP ROUTINE ' || old.name);
    END LOOP;
END
$$;

