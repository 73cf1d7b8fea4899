-- Keys of params that nothing uses. Such a key was probably meant as a filter that is missing from
-- the SQL, or is spelt there in a way that is not a marker.

-- The names that some code passes to backfill_param. A NULL stands for any name.
CREATE FUNCTION backfill_catalog.params_passed(body text) RETURNS SETOF text
LANGUAGE sql IMMUTABLE AS $$
    SELECT lower(call[1] COLLATE "C")
    FROM regexp_matches(body COLLATE "C",
                        'backfill_param"?\s*\(\s*(?:''+([^''%\s]+)''+\s*[,)])?', 'gi') call
$$;

-- The functions that call backfill_param, with each name that they pass.
CREATE FUNCTION backfill_catalog.param_readers() RETURNS TABLE (function oid, key text)
LANGUAGE sql STABLE AS $$
    SELECT oid, backfill_catalog.params_passed(prosrc) FROM pg_proc
    WHERE prosrc ILIKE '%backfill_param%' AND pronamespace <> 'backfill_catalog'::regnamespace
    UNION ALL
    -- Views, policies, defaults and BEGIN ATOMIC bodies are stored parsed, and reading one as text
    -- would lock its tables. Those that are no function have NULL for that too.
    SELECT CASE WHEN classid = p.tableoid THEN objid END, NULL FROM pg_proc p
    JOIN pg_depend ON (refclassid, refobjid) = (p.tableoid, p.oid)
    WHERE proname = 'backfill_param' AND deptype = 'n'
$$;

-- The names that are passed to backfill_param in this SQL or anywhere in the database, since any
-- function may be reached through a trigger or dynamic SQL.
CREATE FUNCTION backfill_catalog.params_read(sql text[]) RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    SELECT backfill_catalog.params_passed(body) FROM unnest(sql) body
    UNION ALL
    SELECT key FROM backfill_catalog.param_readers()
$$;

-- Whether some code has a function's name before a bracket. Most code fails the first test, which is quick.
CREATE FUNCTION backfill_catalog.calls(body text, function name) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN strpos(lower(body COLLATE "C"), lower(function)) > 0
   AND strpos(regexp_replace(lower(body COLLATE "C"), '"?[[:space:]]*[(]', '(', 'g'), lower(function) || '(') > 0;

-- Whether this SQL may pass one of the keys to backfill_param: itself, or through functions that it
-- names. Any SQL may reach a function that a trigger, a view, a default or the like depends on.
CREATE FUNCTION backfill_catalog.may_read_params(sql text, keys text[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM backfill_catalog.params_passed(sql) key WHERE coalesce(key = ANY (keys), true))
        OR EXISTS (
            WITH RECURSIVE reader (function) AS (
                SELECT function FROM backfill_catalog.param_readers() WHERE coalesce(key = ANY (keys), true)
                UNION
                -- The OFFSET keeps the planner from looking for the callers of every function first.
                SELECT caller
                FROM reader, LATERAL (SELECT tableoid, oid, proname FROM pg_proc WHERE oid = function OFFSET 0) called,
                     LATERAL (
                    SELECT oid FROM pg_proc
                    WHERE backfill_catalog.calls(prosrc, called.proname)
                      AND pronamespace NOT IN ('pg_catalog'::regnamespace, 'backfill_catalog'::regnamespace)
                    UNION ALL
                    SELECT CASE WHEN classid = called.tableoid THEN objid END FROM pg_depend
                    WHERE (refclassid, refobjid) = (called.tableoid, called.oid) AND deptype = 'n') callers (caller))
            SELECT FROM reader LEFT JOIN pg_proc ON oid = function
            WHERE function IS NULL OR backfill_catalog.calls(sql, proname));
END
$$;

-- The assets must be all of the backfill's, and have been validated.
CREATE FUNCTION backfill_catalog.params_warnings(
    b backfill_catalog.backfill, assets backfill_catalog.backfill_asset[])
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    a      backfill_catalog.backfill_asset;
    closing text;
    own    text[];
    sql    text[] := array_remove(ARRAY[b.hold_while, b.splitting ->> 'query'], NULL);
    used   text[];
    unused text[];
BEGIN
    IF coalesce(b.params, '{}') = '{}' THEN
        RETURN '{}';
    END IF;
    used := backfill_catalog.params_marked(b.owner::oid, b.settings, b.params, NULL::jsonb, sql);
    FOREACH closing IN ARRAY '{on_success, on_failure}'::text[] LOOP
        own := array_remove(ARRAY[backfill_catalog.closing_sql(b, closing)], NULL);
        CONTINUE WHEN own = '{}';
        sql := sql || own;
        used := used || backfill_catalog.params_marked(b.owner::oid, b.closing_settings -> closing,
            b.params, backfill_catalog.closing_splitting(closing), own);
    END LOOP;
    FOREACH a IN ARRAY assets LOOP
        own := array_remove(ARRAY[a.statement, a.wait_for] || a.checks, NULL);
        sql := sql || own;
        -- An excluded asset is not validated, and may not even parse. Any word of it counts.
        used := used || CASE
            WHEN a.excluded THEN regexp_split_to_array(
                lower(array_to_string(own, ' ') COLLATE "C"), '(?=[[:ascii:]])\W')
            ELSE backfill_catalog.params_marked(b.owner::oid, a.settings, b.params, b.splitting, own) END;
    END LOOP;

    unused := ARRAY(SELECT lower(key COLLATE "C") FROM jsonb_object_keys(b.params) key
                    EXCEPT SELECT unnest(used));
    IF unused <> '{}' THEN
        used := ARRAY(SELECT backfill_catalog.params_read(sql));
        unused := ARRAY(SELECT unnest(unused) EXCEPT SELECT unnest(used) ORDER BY 1);
    END IF;
    IF unused = '{}' OR array_position(used, NULL) IS NOT NULL THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY[format('nothing uses the params %s "%s"; as a marker it is written :%s, without quotes',
                        CASE cardinality(unused) WHEN 1 THEN 'key' ELSE 'keys' END,
                        backfill_catalog.clip(array_to_string(unused, '", "'), 500), unused[1])];
END
$$;
