-- The event triggers that notice DDL on watched tables.
--
-- They exist only while something is watched, and are not members of the extension. So pg_dump has
-- them, and a restore creates them last, when all of its own DDL is done.

CREATE FUNCTION backfill_catalog.follow_command(relation oid, command pg_ddl_command, users_path text)
    RETURNS void LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_follow_command';

CREATE FUNCTION backfill_catalog.follow_dropped(relations oid[], triggers text[]) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_follow_dropped';

CREATE FUNCTION backfill_catalog.follow_detaching(users_path text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_follow_detaching';

CREATE FUNCTION backfill_catalog.tie_event_trigger(event_trigger oid) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_tie_event_trigger';

-- Whether the client's statement drops the extension, which has this owner and is in this schema.
CREATE FUNCTION backfill_catalog.drops_extension(owner oid, schema name) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_drops_extension';

CREATE FUNCTION backfill_catalog.lock_for_drop(relations oid[]) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_lock_for_drop';

-- Before a command that may drop the extension.
CREATE FUNCTION backfill_catalog.prepare_for_drop(tag text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    callers text;
BEGIN
    -- No dump can keep this dependency, so it is recorded only when it may be needed.
    PERFORM backfill_catalog.tie_event_trigger(oid)
    FROM pg_event_trigger WHERE evtfoid = 'backfill_catalog.note_ddl'::regproc AND tag = 'DROP EXTENSION';

    -- The command would lock the log and then the watched tables. Writers do the opposite.
    -- Of a command in DO or a function, only the text is to be had.
    GET DIAGNOSTICS callers = PG_CONTEXT;
    IF callers ~* E'drop\\s+extension\\s+(if\\s+exists\\s+)?(\\S+\\s*,\\s*)*"?backfill\\M'
       OR (SELECT backfill_catalog.drops_extension(extowner, nspname)
           FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = 'backfill')
    THEN
        PERFORM backfill_catalog.lock_for_drop(ARRAY(SELECT DISTINCT relation FROM backfill_catalog.present_trigger));
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.follow_event(event text, tag text, users_path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF event = 'ddl_command_end' THEN
        PERFORM backfill_catalog.follow_command(objid, command, users_path)
        FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass;
    ELSIF event = 'sql_drop' THEN
        PERFORM backfill_catalog.follow_dropped(
            coalesce(array_agg(objid) FILTER (WHERE objsubid > 0), '{}'),
            coalesce(array_agg(address_names[3]) FILTER (WHERE object_type = 'trigger'), '{}'))
        FROM pg_event_trigger_dropped_objects()
        WHERE object_type IN ('table column', 'trigger') HAVING count(*) > 0;
    ELSIF tag <> 'ALTER TABLE' THEN
        PERFORM backfill_catalog.prepare_for_drop(tag);
    ELSE
        PERFORM backfill_catalog.follow_detaching(users_path);
    END IF;
END
$$;

-- It must not fail the command. What it could not do is made up for by catch_up_watches().
-- It runs under the user's search_path, so it must have no operator and no unqualified name.
CREATE OR REPLACE FUNCTION backfill_catalog.note_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    PERFORM backfill_catalog.follow_event(TG_EVENT, TG_TAG, pg_catalog.current_setting('search_path'));
EXCEPTION
    WHEN undefined_function THEN
        -- An update keeps this function and drops the others. Nobody else sees its schema.
        IF pg_catalog.to_regnamespace('backfill_script') IS NULL THEN
            RAISE WARNING 'backfill could not follow this command: %', SQLERRM
                USING HINT = 'This session has loaded an older version of the library. Reconnect.';
        END IF;
    WHEN OTHERS THEN
        RAISE WARNING 'backfill could not follow this command: %', SQLERRM
            USING HINT = 'See backfill_watches. Calling backfill_watch again brings a watch up to date.';
END
$$;

-- "retyped" is the table of an ALTER COLUMN TYPE or SET EXPRESSION, which can change any value; or 0.
CREATE FUNCTION backfill_catalog.follow_ddl(id bigint, retyped oid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.follow_source(id, true);
    IF retyped <> 0 AND EXISTS (SELECT relation FROM backfill_catalog.known_member WHERE source_id = id
                                INTERSECT
                                SELECT relation FROM backfill_catalog.tree_of(retyped))
    THEN
        PERFORM backfill_catalog.note_any_row(id);
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.note_detaching(id bigint, partition oid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.note_range(id, low, high)
    FROM backfill_catalog.known_member
    WHERE source_id = id AND relation IN (SELECT relation FROM backfill_catalog.tree_of(partition))
      AND low IS NOT NULL;
END
$$;

-- The event triggers that there should be, and their evtenabled; NULL for one that is missing.
CREATE VIEW backfill_catalog.event_trigger AS
SELECT wanted.*, (SELECT evtenabled FROM pg_event_trigger WHERE evtname = name) AS state
FROM (VALUES
    ('backfill_watch_start'::name, $$ddl_command_start WHEN TAG IN ('ALTER TABLE',
                                         'DROP EXTENSION', 'DROP OWNED', 'DROP SCHEMA')$$),
    ('backfill_watch_drop', 'sql_drop'),
    ('backfill_watch_end', $$ddl_command_end WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE',
                                 'CREATE FOREIGN TABLE', 'ALTER FOREIGN TABLE', 'CREATE SCHEMA')$$)
) wanted (name, event);

-- Under lock_definitions(). Commands on event triggers fire none.
CREATE FUNCTION backfill_catalog.create_event_triggers() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- A dump names their owner, and DROP OWNED must take them along with the extension.
    owner name := (SELECT rolname FROM pg_extension JOIN pg_roles r ON r.oid = extowner
                   WHERE extname = 'backfill' AND rolsuper);
    e     record;
BEGIN
    FOR e IN SELECT * FROM backfill_catalog.event_trigger WHERE state IS DISTINCT FROM 'A' LOOP
        IF e.state IS NULL THEN
            EXECUTE format('CREATE EVENT TRIGGER %I ON %s EXECUTE FUNCTION backfill_catalog.note_ddl()',
                           e.name, e.event);
            EXECUTE format('ALTER EVENT TRIGGER %I OWNER TO %I', e.name, coalesce(owner, current_user));
        END IF;
        EXECUTE format('ALTER EVENT TRIGGER %I ENABLE ALWAYS', e.name);
    END LOOP;
    -- If there are sources already, nobody knows what has been done to them meanwhile.
    IF FOUND THEN
        PERFORM backfill_catalog.note_any_row(source_id) FROM backfill_catalog.source;
    END IF;
END
$$;

-- The lock is that of lock_definitions(), whose holder may be adding a source. DROP TABLE comes here
-- without it and does not wait for it: the event triggers then stay until the next source is removed.
CREATE FUNCTION backfill_catalog.drop_idle_event_triggers() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    idle name;
BEGIN
    IF EXISTS (SELECT FROM backfill_catalog.source) THEN
        RETURN;
    END IF;
    LOCK TABLE backfill_catalog.asset IN SHARE ROW EXCLUSIVE MODE NOWAIT;
    FOR idle IN
        SELECT name FROM backfill_catalog.event_trigger
        WHERE state IS NOT NULL AND NOT EXISTS (SELECT FROM backfill_catalog.source)
    LOOP
        EXECUTE format('DROP EVENT TRIGGER %I', idle);
    END LOOP;
EXCEPTION WHEN lock_not_available THEN
    NULL;
END
$$;

-- Make up for DDL that the event triggers missed: while the library did not fit the schema, say, or
-- in a command that began before they were created. It waits for no table; a later call will do.
--
-- That takes time for each member. So that ticks cost the same on average however many there are,
-- they leave a large source alone for a second per member.
CREATE FUNCTION backfill_catalog.catch_up_watches(pipeline bigint, is_tick boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100 ms' AS $$
DECLARE
    few CONSTANT int := 32;
    id      bigint;
    members bigint;
BEGIN
    FOR id IN
        SELECT source_id FROM backfill_catalog.watch
        WHERE pipeline_id = pipeline AND (is_tick AND rests_until > now()) IS NOT TRUE ORDER BY 1
    LOOP
        BEGIN
            PERFORM backfill_catalog.follow_source(id, false);
            members := (SELECT count(*) FROM backfill_catalog.source_member WHERE source_id = id);
            UPDATE backfill_catalog.watch SET rests_until = now() + make_interval(secs => members)
            WHERE (pipeline_id, source_id) = (pipeline, id) AND is_tick AND members > few;
        EXCEPTION WHEN lock_not_available THEN
            NULL;
        END;
    END LOOP;
END
$$;
