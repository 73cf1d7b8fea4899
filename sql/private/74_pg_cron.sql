-- All that is known of pg_cron, which is optional: anything that calls backfill_tick() will do.

-- The name, schedule and command of the job, as arguments for cron.schedule.
CREATE FUNCTION backfill_catalog.cron_arguments() RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN format('%L, %L, %L', 'backfill_tick ' || current_database(), '* * * * *',
                  backfill_catalog.tick_command());
END
$$;

CREATE FUNCTION backfill_catalog.tick_command() RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT format('SELECT %s.backfill_tick()', extnamespace::regnamespace)
            FROM pg_extension WHERE extname = 'backfill');
END
$$;

-- Whether some job already ticks for this owner, whoever made it and however often it runs.
CREATE FUNCTION backfill_catalog.has_cron_job(owner oid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM cron.job JOIN pg_roles ON rolname = username
        WHERE active AND database = current_database() AND command ~* '\mbackfill_tick\s*\('
          AND pg_has_role(pg_roles.oid, owner, 'USAGE'));
END
$$;

-- Make the job as the caller, who can then do no more with pg_cron than before. Returns why that
-- could not be done, or NULL.
CREATE FUNCTION backfill_catalog.make_cron_job(caller oid, owner oid) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT backfill_catalog.has_cron_job(owner) THEN
        PERFORM backfill_catalog.execute_as(caller, '{"search_path": "pg_catalog, pg_temp"}',
            format('SELECT cron.schedule(%s)', backfill_catalog.cron_arguments()));
    END IF;
    RETURN CASE WHEN NOT backfill_catalog.has_cron_job(owner) THEN 'its job is not active' END;
EXCEPTION WHEN OTHERS THEN
    RETURN SQLERRM;
END
$$;

CREATE FUNCTION backfill_catalog.register_tick(caller oid, owner oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- pg_settings has it only while pg_cron is loaded.
    cron_database text := (SELECT setting FROM pg_settings WHERE name = 'cron.database_name');
    command text := format('SELECT cron.schedule_in_database(%s, %L, %L);',
        backfill_catalog.cron_arguments(), current_database(), pg_get_userbyid(owner));
    problem text;
    remedy  text;
BEGIN
    IF cron_database IS NULL THEN
        problem := 'it is not in shared_preload_libraries';
        remedy := format('Have any scheduler run "%s" every minute, or set up pg_cron and run as a superuser: %s',
                         backfill_catalog.tick_command(), command);
    ELSIF cron_database <> current_database() THEN
        problem := format('it lives in database "%s"', cron_database);
        remedy := 'Unless that has been done, run there as a superuser: ' || command;
    ELSIF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
        problem := 'its extension has not been created';
        remedy := 'Run as a superuser: CREATE EXTENSION pg_cron; ' || command;
    ELSE
        problem := backfill_catalog.make_cron_job(caller, owner);
        remedy := 'Run as a superuser: ' || command;
    END IF;

    IF problem IS NOT NULL THEN
        RAISE WARNING 'could not register backfill_tick() with pg_cron: %', problem
            USING DETAIL = 'A schedule queues its intervals only when backfill_tick() is called.',
                  HINT = remedy;
    END IF;
END
$$;
