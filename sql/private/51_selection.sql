-- Running some of a pipeline's assets.

-- A row for each of these assets that another of them depends on, by its name or by its URI.
CREATE FUNCTION backfill_catalog.edges_among(assets backfill_catalog.backfill_asset[])
RETURNS TABLE (dependant text, upstream text) LANGUAGE sql STABLE AS $$
    SELECT asset, unnest(depends_on) FROM unnest(assets)
    UNION
    SELECT a.asset, u.asset
    FROM unnest(assets) a, unnest(a.depends_on_uri) wanted
    JOIN backfill_catalog.dataset d ON d.uri = wanted JOIN unnest(assets) u ON u.dataset_id = d.dataset_id
$$;

-- The names that "assets" stands for, in the order of their positions. A "+" before a name adds its
-- upstreams, and one after it its dependants, unless an asset has that very name.
CREATE FUNCTION backfill_catalog.select_assets(assets backfill_catalog.backfill_asset[], selectors text[])
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    known      text[] := ARRAY(SELECT asset FROM unnest(assets));
    selector   text;
    reading    record;
    chosen     text[] := '{}';
    upstreams  text[] := '{}';
    dependants text[] := '{}';
BEGIN
    IF selectors IS NULL THEN
        RETURN known;
    ELSIF cardinality(selectors) = 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'assets must not be empty',
            HINT = 'Leave it out to take every asset.';
    END IF;
    FOREACH selector IN ARRAY selectors LOOP
        PERFORM backfill_catalog.require_text('a name in assets', selector);
        -- The longest name that exists, or else the shortest, for the error.
        SELECT * INTO reading
        FROM (VALUES (false, false), (false, true), (true, false), (true, true)) plus (before, after),
             regexp_replace(regexp_replace(selector, CASE WHEN before THEN '^\+' ELSE '' END, ''),
                            CASE WHEN after THEN '\+$' ELSE '' END, '') name
        WHERE octet_length(name) = octet_length(selector) - before::int - after::int
        ORDER BY CASE WHEN name = ANY (known) THEN -octet_length(name) ELSE octet_length(name) END, before
        LIMIT 1;
        IF reading.name <> ALL (known) THEN
            PERFORM backfill_catalog.require_assets(assets, ARRAY[coalesce(nullif(reading.name, ''), selector)]);
        END IF;
        chosen := chosen || reading.name;
        upstreams := upstreams || CASE WHEN reading.before THEN ARRAY[reading.name] END;
        dependants := dependants || CASE WHEN reading.after THEN ARRAY[reading.name] END;
    END LOOP;

    chosen := chosen || ARRAY(
        WITH RECURSIVE edge AS MATERIALIZED (SELECT * FROM backfill_catalog.edges_among(assets)),
        up (name) AS (SELECT unnest(upstreams) UNION SELECT upstream FROM edge JOIN up ON dependant = name),
        down (name) AS (SELECT unnest(dependants) UNION SELECT dependant FROM edge JOIN down ON upstream = name)
        TABLE up UNION TABLE down);
    RETURN ARRAY(SELECT asset FROM unnest(assets) WHERE asset = ANY (chosen) ORDER BY position);
END
$$;

-- The assets, with all but the chosen ones left out.
CREATE FUNCTION backfill_catalog.leave_out(assets backfill_catalog.backfill_asset[], chosen text[])
RETURNS backfill_catalog.backfill_asset[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    a      backfill_catalog.backfill_asset;
    result backfill_catalog.backfill_asset[] := '{}';
BEGIN
    FOREACH a IN ARRAY assets LOOP
        a.left_out := a.asset <> ALL (chosen);
        a.excluded := a.excluded OR a.left_out;
        result := array_append(result, a);
    END LOOP;
    RETURN result;
END
$$;

-- A staging table holds what the last run put there, which is right only if every asset that fills
-- or empties it takes part. "reach" has that of the assets that do.
CREATE FUNCTION backfill_catalog.selection_doubts(assets backfill_catalog.backfill_asset[], reach jsonb)
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    used text[] := ARRAY(SELECT DISTINCT unnest(backfill_catalog.tables_touched(value)) FROM jsonb_each_text(reach));
BEGIN
    RETURN ARRAY(
        WITH part AS MATERIALIZED (
            SELECT a.asset, a.position, a.left_out, t.*
            FROM (SELECT a.* FROM unnest(assets) a JOIN backfill_catalog.asset defined USING (dataset_id)
                  WHERE NOT a.excluded OR a.left_out AND coalesce(defined.writes && used, true) OFFSET 0) a,
                 backfill_catalog.reader_of(a.dataset_id) r, backfill_catalog.tables_of(r.owner, r.settings, r) t)
        SELECT DISTINCT ON (chosen.position, staging)
               format('asset "%s" uses the staging table %s, but asset "%s", which %s it, is left out',
                      chosen.asset, staging, other.asset,
                      CASE WHEN other.position < chosen.position THEN 'fills' ELSE 'empties' END)
        FROM (SELECT DISTINCT unnest(emptied) FROM part) tables (staging)
        JOIN part chosen ON NOT chosen.left_out AND staging = ANY (chosen.touched)
        JOIN part other ON other.left_out AND staging = ANY (
            CASE WHEN other.position < chosen.position THEN other.written ELSE other.emptied END)
        WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = to_regclass(staging) AND relkind = 'm')
        ORDER BY chosen.position, staging, other.position);
END
$$;

CREATE FUNCTION backfill_catalog.upstream_warnings(
    b backfill_catalog.backfill, assets backfill_catalog.backfill_asset[])
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('asset "%s" depends on asset "%s", which is left out and does not cover the range: '
                      'its first gap starts at %s', dependant, u.asset,
                      backfill_catalog.describe_time(lower(gaps), b.timezone))
        FROM (SELECT upstream, min(dependant) AS dependant
              FROM backfill_catalog.edges_among(assets) JOIN unnest(assets) a ON a.asset = dependant
              WHERE NOT a.excluded GROUP BY upstream) needed
        JOIN unnest(assets) u ON u.asset = upstream AND u.left_out,
             LATERAL (SELECT b.ranges - covered
                      FROM backfill_catalog.outcomes_within(u.dataset_id, b.ranges)) missing (gaps)
        WHERE NOT isempty(gaps) ORDER BY u.position);
END
$$;
