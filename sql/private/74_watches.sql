-- Beginning and ending watches, and saying what keeps one from working.

-- "readers" are the assets that it is for, as far as their definitions tell.
CREATE VIEW backfill_catalog.watch_readers AS
SELECT w.*, ARRAY(
    SELECT a.name FROM backfill_catalog.asset a
    WHERE a.pipeline_id = w.pipeline_id
      AND coalesce(a.name = ANY (w.assets), root.name IN (SELECT replace(unnest(a.touches), '"', '')))
    ORDER BY a.position) AS readers
FROM backfill_catalog.watch w
JOIN backfill_catalog.source s USING (source_id)
-- Which names are quoted depends on quote_all_identifiers.
CROSS JOIN LATERAL (SELECT replace((pg_identify_object(
    'pg_class'::regclass, coalesce(pg_partition_root(s.relation), s.relation), 0)).identity, '"', '')) root (name);

-- What keeps changes to a source from being noticed, if anything. Within backfill_watches, this would
-- be estimated to cost enough for JIT. It tells nothing of a table's rows, so anybody may call it.
CREATE FUNCTION backfill_catalog.source_problem(id bigint) RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
SELECT coalesce(
    CASE WHEN NOT EXISTS (SELECT FROM pg_class WHERE oid = s.relation) THEN 'the table does not exist' END,
    (SELECT format('trigger %s on %s is %s: call backfill_watch again', name, relation::regclass,
                   CASE WHEN state IS NULL THEN 'missing' ELSE 'not enabled' END)
     FROM backfill_catalog.member_trigger
     WHERE source_id = s.source_id AND state IS DISTINCT FROM 'A' ORDER BY relation, name LIMIT 1),
    (SELECT format('event trigger %s is %s: call backfill_watch again', name,
                   CASE WHEN state IS NULL THEN 'missing' ELSE 'not enabled' END)
     FROM backfill_catalog.event_trigger WHERE state IS DISTINCT FROM 'A' ORDER BY name LIMIT 1),
    CASE WHEN EXISTS (SELECT relation FROM backfill_catalog.known_member WHERE source_id = s.source_id
                      EXCEPT
                      SELECT relation FROM backfill_catalog.present_member WHERE source_id = s.source_id)
         THEN 'a partition has left unnoticed: call backfill_watch again' END,
    CASE WHEN s.time_column IS NOT NULL AND NOT EXISTS (
             SELECT FROM pg_attribute
             WHERE (attrelid, attname) = (s.relation, s.time_column)
               AND backfill_catalog.has_positions(atttypid))
         THEN 'the time column is gone or has an unsuitable type, so a change makes every interval stale' END,
    (SELECT format('changes to foreign table %s on its own server are not noticed', relation::regclass)
     FROM backfill_catalog.present_member
     WHERE source_id = s.source_id AND relkind = 'f' ORDER BY relation LIMIT 1))
FROM backfill_catalog.source s WHERE source_id = id
$$;

-- What backfill_watches shows.
CREATE VIEW backfill_catalog.watch_state AS
SELECT w.pipeline_id, s.relation, s.time_column, shown.assets, w.created_at,
       coalesce(backfill_catalog.source_problem(s.source_id),
                CASE WHEN shown.assets = '{}' THEN 'no asset is seen to read the table' END) AS problem
FROM backfill_catalog.watch_readers w
JOIN backfill_catalog.source s USING (source_id)
-- 0.1.0 did not note which tables an asset reads.
CROSS JOIN LATERAL (SELECT CASE WHEN w.assets IS NOT NULL OR NOT EXISTS (
    SELECT FROM backfill_catalog.asset WHERE pipeline_id = w.pipeline_id AND predates_reach AND touches IS NULL)
    THEN w.readers END) shown (assets);

-- For whoever is about to rely on what is stale in a pipeline.
CREATE FUNCTION backfill_catalog.watch_warnings(pipeline bigint) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT format('the watch of %s has a problem: %s', relation, problem)
                 FROM (SELECT * FROM backfill_catalog.watch_state WHERE pipeline_id = pipeline OFFSET 0) w
                 WHERE problem IS NOT NULL ORDER BY 1);
END
$$;

-- A session that has loaded 0.1.0's library lacks the triggers' function. No session shows what it
-- has loaded, so this counts those that are older than the library's file.
CREATE FUNCTION backfill_catalog.old_session_warnings() RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    installed timestamptz;
BEGIN
    -- Only the update from 0.1.0 creates this table after the public functions.
    IF 'backfill_catalog.source'::regclass::oid > (SELECT min(oid) FROM pg_proc WHERE proname = 'backfill_tick') THEN
        installed := (SELECT change FROM pg_config, pg_stat_file(setting || '/backfill.so', true)
                      WHERE name = 'PKGLIBDIR');
    END IF;
    RETURN ARRAY(
        SELECT format('sessions that have used backfill 0.1.0 cannot write to a watched table until they reconnect; '
                      'that may be so for %s, which connected before %s', count(*), installed + '1 s')
        FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
          AND backend_start < installed + '1 s'
        HAVING count(*) > 0);
END
$$;

-- The extension that keeps a table's rows where our triggers would not fire, if there is one.
CREATE FUNCTION backfill_catalog.keeper_of_rows(c pg_class) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'citus') THEN
        IF EXISTS (SELECT FROM pg_catalog.pg_dist_partition WHERE logicalrelid = c.oid) THEN
            RETURN 'Citus';
        END IF;
    END IF;
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb') THEN
        IF EXISTS (SELECT FROM timescaledb_information.hypertables
                   WHERE hypertable_name = c.relname
                     AND hypertable_schema = (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace))
        THEN
            RETURN 'TimescaleDB';
        END IF;
    END IF;
    RETURN NULL;
END
$$;

CREATE FUNCTION backfill_catalog.require_watchable(source regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    c      pg_class;
    keeper text;
BEGIN
    SELECT * INTO c FROM pg_class WHERE oid = source;
    IF NOT FOUND THEN
        RAISE undefined_table USING MESSAGE = format('relation with OID %s does not exist', source::oid);
    ELSIF c.relkind NOT IN ('r', 'p') THEN
        RAISE wrong_object_type USING
            MESSAGE = format('cannot watch %s because it is %s', source, CASE c.relkind
                WHEN 'v' THEN 'a view' WHEN 'm' THEN 'a materialized view'
                WHEN 'f' THEN 'a foreign table' ELSE 'not a table' END),
            HINT = CASE c.relkind WHEN 'v' THEN 'Watch the tables that it reads.'
                                  ELSE 'Report its changes with backfill_invalidate.' END;
    ELSIF c.relpersistence = 't' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('cannot watch %I because it is temporary', c.relname),
            HINT = 'Runs execute in other connections. Use a table that those can read.';
    -- Objects of users have OIDs from 16384 on.
    ELSIF c.oid < 16384 OR c.relnamespace IN ('pg_catalog'::regnamespace, 'backfill_catalog'::regnamespace) THEN
        RAISE wrong_object_type USING
            MESSAGE = format('cannot watch %s because it belongs to %s', source,
                             CASE c.relnamespace WHEN 'backfill_catalog'::regnamespace THEN 'backfill'
                                                 ELSE 'the system' END),
            HINT = 'Report its changes with backfill_invalidate.';
    END IF;
    keeper := backfill_catalog.keeper_of_rows(c);
    IF keeper IS NOT NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot watch %s because %s keeps its rows', source, keeper),
            HINT = 'Report its changes with backfill_invalidate.';
    END IF;
END
$$;

-- The caller puts triggers on the table. The pipeline's owner learns the times of the rows that
-- change, whatever the policies say; with TRIGGER it could see those rows anyway.
CREATE FUNCTION backfill_catalog.require_watch_privileges(caller oid, owner oid, source regclass)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    c      pg_class := (SELECT t FROM pg_class t WHERE oid = source);
    lacked record;
BEGIN
    SELECT pg_get_userbyid(role) AS role, privilege, object INTO lacked
    FROM (VALUES (1, caller, 'USAGE'), (2, caller, 'SELECT'), (3, caller, 'TRIGGER'),
                 (4, owner, 'USAGE'), (5, owner, 'SELECT')) needed (position, role, privilege),
         LATERAL (SELECT CASE privilege WHEN 'USAGE' THEN 'schema ' || c.relnamespace::regnamespace
                                        ELSE 'table ' || source END) named (object)
    WHERE NOT CASE privilege WHEN 'USAGE' THEN has_schema_privilege(role, c.relnamespace, privilege)
                             ELSE has_table_privilege(role, source, privilege) END
    ORDER BY position LIMIT 1;
    IF FOUND THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied to watch %s', source),
            DETAIL = 'The caller needs TRIGGER and SELECT on the whole table, and the pipeline''s owner SELECT.',
            HINT = format('GRANT %s ON %s TO %I;', lacked.privilege, lacked.object, lacked.role);
    END IF;
    IF c.relrowsecurity AND NOT has_table_privilege(owner, source, 'TRIGGER')
       AND NOT (SELECT rolbypassrls FROM pg_roles WHERE oid = owner)
    THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied to watch %s', source),
            DETAIL = 'The pipeline''s owner would learn of changes to rows that row security hides from it.',
            HINT = format('To allow that, GRANT TRIGGER ON table %s TO %I;', source, pg_get_userbyid(owner));
    END IF;
END
$$;

-- The column with exactly this name, or else the one that it would name in a query.
CREATE FUNCTION backfill_catalog.find_time_column(source regclass, typed text) RETURNS name
LANGUAGE plpgsql AS $$
DECLARE
    parsed text[];
    a      pg_attribute;
BEGIN
    BEGIN
        parsed := parse_ident(typed);
    EXCEPTION WHEN invalid_parameter_value THEN
        NULL;
    END;
    SELECT * INTO a FROM pg_attribute
    WHERE attrelid = source AND attnum > 0 AND NOT attisdropped
      AND (attname = typed OR attname = parsed[1]::name AND cardinality(parsed) = 1)
    ORDER BY attname <> typed LIMIT 1;

    IF NOT FOUND THEN
        RAISE undefined_column USING MESSAGE = format('table %s has no column "%s"', source, typed),
            HINT = coalesce((
                SELECT 'These can be its time column: '
                       || backfill_catalog.clip(
                           string_agg(quote_ident(attname), ', ' ORDER BY typcategory <> 'D', attnum), 500) || '.'
                FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
                WHERE attrelid = source AND attnum > 0 AND backfill_catalog.has_positions(atttypid)),
                'Leave time_column out, and a change makes every interval stale.');
    ELSIF NOT backfill_catalog.has_positions(a.atttypid) THEN
        RAISE datatype_mismatch USING
            MESSAGE = format('column "%s" of type %s cannot be a time column', a.attname, a.atttypid::regtype),
            HINT = 'Name a column with a timestamp, a date, a number or text, or leave time_column out.';
    ELSIF a.attgenerated = 'v' THEN
        RAISE feature_not_supported USING
            MESSAGE = format('column "%s" cannot be a time column because it is virtual', a.attname),
            HINT = 'Name a stored column, or leave time_column out.';
    END IF;
    RETURN a.attname;
END
$$;

-- Of these sources, return those that only this pipeline watches, and lock them for their removal.
-- Taking those locks one by one, or after weaker ones, could end a writer in a deadlock.
CREATE FUNCTION backfill_catalog.lock_unshared(pipeline bigint, sources bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    unshared bigint[] := ARRAY(SELECT unnest(sources)
                               EXCEPT
                               SELECT source_id FROM backfill_catalog.watch WHERE pipeline_id <> pipeline ORDER BY 1);
BEGIN
    PERFORM backfill_catalog.lock_tables_to_change(unshared, true);
    RETURN unshared;
END
$$;

-- End a pipeline's watches of these sources, under lock_definitions().
CREATE FUNCTION backfill_catalog.remove_watches(pipeline bigint, sources bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    unshared bigint[] := backfill_catalog.lock_unshared(pipeline, sources);
    id       bigint;
BEGIN
    FOREACH id IN ARRAY sources LOOP
        IF id <> ALL (unshared) THEN
            PERFORM backfill_catalog.hand_out_so_far(id);
            DELETE FROM backfill_catalog.watch WHERE (pipeline_id, source_id) = (pipeline, id);
        ELSE
            PERFORM backfill_catalog.remove_source(id);
        END IF;
    END LOOP;
END
$$;

-- After assets have been dropped. A watch that was for those alone ends.
CREATE FUNCTION backfill_catalog.forget_watched_assets(pipeline bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.remove_watches(pipeline, ARRAY(
        SELECT source_id FROM backfill_catalog.watch_readers
        WHERE pipeline_id = pipeline AND assets IS NOT NULL AND readers = '{}'));
    UPDATE backfill_catalog.watch w SET assets = r.readers FROM backfill_catalog.watch_readers r
    WHERE w.pipeline_id = pipeline AND (r.pipeline_id, r.source_id) = (pipeline, w.source_id)
      AND NOT w.assets <@ r.readers;
END
$$;

CREATE FUNCTION backfill_catalog.sources_watched(pipeline bigint, watched regclass) RETURNS bigint[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT source_id FROM backfill_catalog.watch JOIN backfill_catalog.source USING (source_id)
             WHERE pipeline_id = pipeline AND relation = watched);

CREATE FUNCTION backfill_catalog.new_watch_warnings(p backfill_catalog.pipeline, id bigint, named text[])
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    s         backfill_catalog.source := (SELECT t FROM backfill_catalog.source t WHERE source_id = id);
    is_read   boolean;
    unlimited text[];
BEGIN
    -- An asset that is named is taken to read the table, even if it is not seen to.
    SELECT count(reading) > 0, array_agg(name ORDER BY position) FILTER (WHERE reading = 'unlimited')
    INTO is_read, unlimited
    FROM (SELECT name, position, coalesce(backfill_catalog.reads_of(dataset_id, id),
                                          CASE WHEN named IS NOT NULL THEN 'named' END) AS reading
          FROM backfill_catalog.asset
          WHERE pipeline_id = p.pipeline_id AND coalesce(name = ANY (named), true) OFFSET 0) a;

    RETURN array_remove(ARRAY[backfill_catalog.source_problem(id), CASE WHEN NOT is_read THEN
        format('no asset is seen to read %s; if one does so in a function, CALL or DO, name it in assets',
               s.relation) END], NULL)
        || ARRAY(SELECT format('asset "%s" reads %s without a limit on column "%s", so any change makes '
                               'all its intervals stale', name, s.relation, s.time_column)
                 FROM unnest(unlimited) name WHERE s.time_column IS NOT NULL)
        || ARRAY(SELECT format('asset "%s" reads %s too, but is not in assets, so changes will not make it stale',
                               name, s.relation)
                 FROM (SELECT name, dataset_id FROM backfill_catalog.asset
                       WHERE pipeline_id = p.pipeline_id AND named IS NOT NULL AND name <> ALL (named)
                       ORDER BY position OFFSET 0) a
                 WHERE backfill_catalog.reads_of(dataset_id, id) IS NOT NULL);
END
$$;

CREATE FUNCTION backfill_catalog.take_watching_pipeline(r backfill_catalog.request)
RETURNS backfill_catalog.pipeline LANGUAGE plpgsql AS $$
BEGIN
    IF r.source IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'source must not be null';
    END IF;
    RETURN backfill_catalog.take_pipeline(r.caller, r.pipeline);
END
$$;

CREATE FUNCTION backfill_catalog.do_watch(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    p           backfill_catalog.pipeline;
    column_name name;
    id          bigint;
BEGIN
    PERFORM backfill_catalog.require_usage(r.caller);
    PERFORM backfill_catalog.check_options(r);
    p := backfill_catalog.take_watching_pipeline(r);
    PERFORM backfill_catalog.require_login(p.owner::oid, p.owner_name);
    PERFORM backfill_catalog.require_watchable(r.source);
    PERFORM backfill_catalog.require_watch_privileges(r.caller, p.owner::oid, r.source);
    IF r.time_column IS NOT NULL THEN
        column_name := backfill_catalog.find_time_column(r.source, r.time_column);
    END IF;
    IF r.assets = '{}' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'assets must name at least one asset',
            HINT = 'Leave it out for whichever assets read the table.';
    END IF;
    PERFORM backfill_catalog.require_assets(
        backfill_catalog.assets_of_pipeline(p.pipeline_id, NULL, NULL, NULL), r.assets);

    PERFORM backfill_catalog.lock_unshared(p.pipeline_id, ARRAY(
        SELECT source_id FROM backfill_catalog.source
        WHERE source_id = ANY (backfill_catalog.sources_watched(p.pipeline_id, r.source))
          AND time_column IS DISTINCT FROM column_name));
    PERFORM backfill_catalog.catch_up_watches(p.pipeline_id);
    PERFORM backfill_catalog.create_event_triggers();
    PERFORM backfill_catalog.mend_source(source_id) FROM backfill_catalog.source WHERE relation = r.source;
    id := (SELECT min(source_id) FROM backfill_catalog.source
           WHERE relation = r.source AND time_column IS NOT DISTINCT FROM column_name);
    IF id IS NULL THEN
        id := backfill_catalog.create_source(r.source, column_name);
    ELSE
        PERFORM backfill_catalog.hand_out_so_far(id);
    END IF;
    -- The table is locked only now, and one that was dropped meanwhile has got no triggers.
    PERFORM backfill_catalog.require_watchable(r.source);

    PERFORM backfill_catalog.remove_watches(
        p.pipeline_id, array_remove(backfill_catalog.sources_watched(p.pipeline_id, r.source), id));
    INSERT INTO backfill_catalog.watch (pipeline_id, source_id, assets, created_at)
    VALUES (p.pipeline_id, id, r.assets, now())
    ON CONFLICT (pipeline_id, source_id) DO UPDATE SET assets = r.assets;
    PERFORM backfill_catalog.warn(backfill_catalog.new_watch_warnings(p, id, r.assets));
    PERFORM backfill_catalog.warn(backfill_catalog.old_session_warnings());
    PERFORM backfill_catalog.record_pipeline_action(r, p, 'watch');
END
$$;

CREATE FUNCTION backfill_catalog.do_unwatch(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    p       backfill_catalog.pipeline := backfill_catalog.take_watching_pipeline(r);
    sources bigint[] := backfill_catalog.sources_watched(p.pipeline_id, r.source);
BEGIN
    IF sources = '{}' THEN
        RAISE undefined_object USING MESSAGE = format('pipeline "%s" does not watch %s', p.name, r.source),
            HINT = 'backfill_watches lists the tables that it does.';
    END IF;
    PERFORM backfill_catalog.remove_watches(p.pipeline_id, sources);
    PERFORM backfill_catalog.record_pipeline_action(r, p, 'unwatch');
END
$$;
