-- Running some of a pipeline's assets.

-- The names that "assets" stands for, in the order of their positions. A "+" before a name adds its
-- upstreams, and one after it its dependants, unless an asset has that very name.
CREATE FUNCTION backfill_catalog.select_assets(assets backfill_catalog.backfill_asset[], selectors text[])
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    known      text[] := ARRAY(SELECT asset FROM unnest(assets));
    selector   text;
    reading    record;
    a          backfill_catalog.backfill_asset;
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

    -- An asset comes after all that it depends on, so one pass in each direction reaches any depth.
    FOR a IN SELECT * FROM unnest(assets) ORDER BY position LOOP
        dependants := dependants || CASE WHEN a.depends_on && dependants THEN ARRAY[a.asset] END;
    END LOOP;
    FOR a IN SELECT * FROM unnest(assets) ORDER BY position DESC LOOP
        IF a.asset = ANY (upstreams) THEN
            upstreams := ARRAY(SELECT DISTINCT unnest(upstreams || a.depends_on));
        END IF;
    END LOOP;
    chosen := chosen || upstreams || dependants;
    RETURN ARRAY(SELECT asset FROM unnest(assets) WHERE asset = ANY (chosen) ORDER BY position);
END
$$;
