-- Keys of params that nothing uses. Such a key was probably meant as a filter that is missing from
-- the SQL, or is spelt there in a way that is not a marker.

-- The names that are passed to backfill_param in this SQL or anywhere in the database, since any
-- function may be reached through a trigger or dynamic SQL. A NULL stands for any name.
CREATE FUNCTION backfill_catalog.params_read(sql text[]) RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    SELECT lower(call[1] COLLATE "C")
    FROM (SELECT unnest(sql) COLLATE "C"
          UNION ALL
          SELECT prosrc FROM pg_proc
          WHERE prosrc ILIKE '%backfill_param%' AND pronamespace <> 'backfill_catalog'::regnamespace
         ) code (body),
         regexp_matches(body, 'backfill_param"?\s*\(\s*(?:''+([^''%\s]+)''+\s*[,)])?', 'gi') call
    UNION ALL
    -- Views, policies, defaults and BEGIN ATOMIC bodies are stored parsed, and reading one as text
    -- would lock its tables.
    SELECT NULL FROM pg_proc p
    JOIN pg_depend ON (refclassid, refobjid) = (p.tableoid, p.oid)
    WHERE proname = 'backfill_param' AND deptype = 'n'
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
