-- A session keeps the library that it has loaded, also across an update. Every library but 0.1.0's
-- notices that by itself (src/store/version.c). That one would store work that no scheduler hears
-- of, and show statuses from shared memory that nobody uses any more. So the views of statuses come
-- here, and so does each do_ function that 0.1.0 had, before it calls anything in C: most of them by
-- way of check_options() or require_visible().

CREATE FUNCTION backfill_catalog.checks_versions() RETURNS boolean
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'backfill_checks_versions';

-- A view calls it as the user, who may lack USAGE on this schema.
CREATE FUNCTION backfill_catalog.require_library() RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN backfill_catalog.checks_versions();
EXCEPTION WHEN undefined_function THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'this session has loaded version 0.1.0 of backfill''s library',
        DETAIL = 'The extension has been updated since.',
        HINT = 'Reconnect.';
END
$$;
