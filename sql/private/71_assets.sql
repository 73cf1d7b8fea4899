-- Defining and dropping assets, and keeping what they depend on free of cycles.

-- A row for each thing that an asset waits for, by name or by URI. As joins, these would be planned
-- for tables that are still small, and take the square of their size.
CREATE VIEW backfill_catalog.dependency AS
SELECT a.dataset_id, format('asset "%s"', wanted) AS label,
       (SELECT dataset_id FROM backfill_catalog.asset
        WHERE (pipeline_id, name) = (a.pipeline_id, wanted)) AS upstream_id
FROM backfill_catalog.asset a, unnest(a.depends_on) wanted
UNION ALL
SELECT a.dataset_id, format('uri "%s"', wanted),
       (SELECT dataset_id FROM backfill_catalog.dataset WHERE uri = wanted)
FROM backfill_catalog.asset a, unnest(a.depends_on_uri) wanted;

-- The datasets of all assets that wait for this one, directly or not, in any pipeline.
CREATE FUNCTION backfill_catalog.dependants(dataset bigint) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE edge AS MATERIALIZED (
            SELECT dataset_id, upstream_id FROM backfill_catalog.dependency),
        reached (id) AS (
            SELECT dataset_id FROM edge WHERE upstream_id = dataset
            UNION
            SELECT dataset_id FROM edge JOIN reached ON upstream_id = id)
        SELECT id FROM reached);
END
$$;

-- Number a pipeline's assets from 1 in the order that they have, but with "last" at the end.
CREATE FUNCTION backfill_catalog.renumber_assets(id bigint, last bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE backfill_catalog.asset a SET position = place
    FROM (SELECT name, row_number() OVER (ORDER BY dataset_id = ANY (last), position) AS place
          FROM backfill_catalog.asset WHERE pipeline_id = id) sorted
    WHERE a.pipeline_id = id AND a.name = sorted.name AND a.position <> place;
END
$$;

-- After an asset's dependencies have changed: refuse a cycle, and put it behind its upstreams.
CREATE FUNCTION backfill_catalog.place_asset(a backfill_catalog.asset) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    behind bigint[] := backfill_catalog.dependants(a.dataset_id);
BEGIN
    IF a.dataset_id = ANY (behind) THEN
        RAISE invalid_recursion USING
            MESSAGE = format('asset "%s" would be part of a dependency cycle', a.name),
            DETAIL = (SELECT format('It depends on %s, which leads back to it.', min(label))
                      FROM backfill_catalog.dependency
                      WHERE dataset_id = a.dataset_id AND upstream_id = ANY (behind));
    END IF;
    IF EXISTS (SELECT FROM backfill_catalog.asset
               WHERE pipeline_id = a.pipeline_id AND name = ANY (a.depends_on) AND position > a.position)
    THEN
        PERFORM backfill_catalog.renumber_assets(a.pipeline_id, a.dataset_id || behind);
    END IF;
END
$$;

-- The assets that unfinished backfills may still execute. The OFFSET rules out a merge join, which
-- would read those of the finished ones too.
CREATE VIEW backfill_catalog.unfinished_asset AS
SELECT b.backfill_id, b.pipeline_id, b.owner::oid, a.dataset_id, a.depends_on_uri
FROM backfill_catalog.backfill b
CROSS JOIN LATERAL (SELECT dataset_id, depends_on_uri FROM backfill_catalog.backfill_asset
                    WHERE backfill_id = b.backfill_id AND NOT excluded OFFSET 0) a
WHERE b.state IN ('active', 'paused');

-- Refuse "deed" if an asset that stays, or an unfinished backfill, waits for one of these URIs.
CREATE FUNCTION backfill_catalog.require_uris_unused(caller oid, datasets bigint[], deed text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    waiter record;
BEGIN
    SELECT d.uri, CASE WHEN backfill_catalog.may_see(pg_get_userbyid(caller), w.owner) THEN w.label
                       ELSE 'work of another role' END AS label
    INTO waiter
    FROM backfill_catalog.dataset d
    JOIN (SELECT a.depends_on_uri, p.owner::oid,
                 format('asset "%s" of pipeline "%s"', a.name, p.name) AS label
          FROM backfill_catalog.asset a JOIN backfill_catalog.pipeline p USING (pipeline_id)
          WHERE a.dataset_id <> ALL (datasets)
          UNION ALL
          SELECT depends_on_uri, owner, 'backfill ' || backfill_id
          FROM backfill_catalog.unfinished_asset) w ON d.uri = ANY (w.depends_on_uri)
    WHERE d.dataset_id = ANY (datasets) AND d.uri IS NOT NULL
    ORDER BY label LIMIT 1;
    IF FOUND THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot %s because %s depends on uri "%s"', deed, waiter.label, waiter.uri),
            HINT = 'Redefine, drop or cancel what depends on it first.';
    END IF;
END
$$;

-- The dataset that an asset has from now on. It keeps its coverage whatever becomes of its URI, and
-- gains what was published under a URI that it takes over.
CREATE FUNCTION backfill_catalog.assign_dataset(
    r backfill_catalog.request, p backfill_catalog.pipeline, own bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    published bigint;
BEGIN
    IF own IS NULL THEN
        INSERT INTO backfill_catalog.dataset (owner) VALUES (p.owner) RETURNING dataset_id INTO own;
    END IF;
    IF r.uri IS NOT DISTINCT FROM (SELECT uri FROM backfill_catalog.dataset WHERE dataset_id = own) THEN
        RETURN own;
    END IF;
    PERFORM backfill_catalog.require_uris_unused(r.caller, ARRAY[own],
                                                 format('change the uri of asset "%s"', r.name));
    IF r.uri IS NOT NULL THEN
        published := backfill_catalog.dataset_of_uri(p.owner::oid, r.uri);
        PERFORM backfill_catalog.absorb_dataset(own, published);
    END IF;
    UPDATE backfill_catalog.dataset SET uri = r.uri WHERE dataset_id = own;
    RETURN own;
END
$$;

CREATE FUNCTION backfill_catalog.absorb_dataset(own bigint, published bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    holder text;
BEGIN
    SELECT format('uri "%s" already belongs to asset "%s" of pipeline "%s"', d.uri, a.name, p.name)
    INTO holder
    FROM backfill_catalog.dataset d
    JOIN backfill_catalog.asset a USING (dataset_id) JOIN backfill_catalog.pipeline p USING (pipeline_id)
    WHERE dataset_id = published;
    IF FOUND THEN
        RAISE duplicate_object USING MESSAGE = holder;
    END IF;

    -- This waits for whoever is publishing to it.
    PERFORM FROM backfill_catalog.dataset WHERE dataset_id = published FOR UPDATE;
    PERFORM backfill_catalog.record_coverage(own, theirs.covered - ours.failed, 'covered')
    FROM backfill_catalog.dataset_outcomes theirs, backfill_catalog.dataset_outcomes ours
    WHERE theirs.dataset_id = published AND ours.dataset_id = own;
    PERFORM backfill_catalog.hand_out_asset(published, true);
    PERFORM backfill_catalog.remove_datasets(ARRAY[published]);
    PERFORM backfill_catalog.wake_busy_scheduler();
END
$$;

CREATE FUNCTION backfill_catalog.remove_datasets(datasets bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- In this order, so that a compaction or a publication in progress has ended before the rest.
    DELETE FROM backfill_catalog.dataset WHERE dataset_id = ANY (datasets);
    DELETE FROM backfill_catalog.coverage WHERE dataset_id = ANY (datasets);
    DELETE FROM backfill_catalog.asset_change WHERE dataset_id = ANY (datasets);
    DELETE FROM backfill_catalog.news WHERE dataset_id = ANY (datasets);
    DELETE FROM backfill_catalog.renewal WHERE dataset_id = ANY (datasets);
    DELETE FROM backfill_catalog.stale_mark WHERE dataset_id = ANY (datasets);
END
$$;

CREATE FUNCTION backfill_catalog.check_asset_options(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.require_text('name', r.name);
    PERFORM backfill_catalog.require_text('statement', r.statement);
    PERFORM backfill_catalog.check_options(r);
    PERFORM backfill_catalog.require_text('a uri', uri)
    FROM unnest(r.depends_on_uri || r.uri) uri WHERE uri IS NOT NULL;
END
$$;

-- The position for one more asset. Positions run from 1 without gaps.
CREATE FUNCTION backfill_catalog.next_position(p backfill_catalog.pipeline) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    max_assets CONSTANT int := 1000;
    assets     int := (SELECT coalesce(max(position), 0) FROM backfill_catalog.asset
                       WHERE pipeline_id = p.pipeline_id AND position > 0);
BEGIN
    IF assets >= max_assets THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('pipeline "%s" already has %s assets, which is the most', p.name, max_assets),
            HINT = 'Split it into pipelines that wait for each other with depends_on_uri.';
    END IF;
    RETURN assets + 1;
END
$$;

CREATE FUNCTION backfill_catalog.store_asset(r backfill_catalog.request, p backfill_catalog.pipeline)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old     backfill_catalog.asset;
    old_uri text;
    a       backfill_catalog.asset;
BEGIN
    DELETE FROM backfill_catalog.asset WHERE (pipeline_id, name) = (p.pipeline_id, r.name)
    RETURNING * INTO old;
    SELECT uri INTO old_uri FROM backfill_catalog.dataset WHERE dataset_id = old.dataset_id;

    INSERT INTO backfill_catalog.asset
        (pipeline_id, name, position, dataset_id, statement, checks, allow, depends_on,
         depends_on_uri, wait_for, wait_timeout, settings, reads_back, reads_ahead, depends_on_past,
         repeatable, predates_reach)
    VALUES (p.pipeline_id, r.name, coalesce(old.position, backfill_catalog.next_position(p)),
            backfill_catalog.assign_dataset(r, p, old.dataset_id), r.statement,
            coalesce(r.checks, '{}'), coalesce(r.allow, '{}'), coalesce(r.depends_on, '{}'),
            coalesce(r.depends_on_uri, '{}'), nullif(r.wait_for, ''), nullif(r.wait_timeout, '0'),
            r.settings, nullif(r.reads_back, '0'), nullif(r.reads_ahead, '0'),
            coalesce(r.depends_on_past, false), r.repeatable,
            -- A migration that is run again repeats its definitions, and must not be newly refused.
            coalesce(old.predates_reach AND r.reads_ahead IS NULL
                     AND (old.statement, old.allow, old.depends_on)
                       = (r.statement, coalesce(r.allow, '{}'), coalesce(r.depends_on, '{}')), false))
    RETURNING * INTO a;

    -- Nothing can depend on a new asset yet, but through its URI or the asset itself.
    IF (old.name IS NOT NULL OR r.uri IS NOT NULL OR a.name = ANY (a.depends_on))
       AND (a.depends_on, a.depends_on_uri, r.uri)
           IS DISTINCT FROM (old.depends_on, old.depends_on_uri, old_uri)
    THEN
        PERFORM backfill_catalog.place_asset(a);
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.do_define_asset(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    p   backfill_catalog.pipeline;
    old backfill_catalog.asset;
BEGIN
    PERFORM backfill_catalog.require_usage(r.caller);
    PERFORM backfill_catalog.check_asset_options(r);
    p := backfill_catalog.take_pipeline(r.caller, r.pipeline);
    PERFORM backfill_catalog.require_author(r.caller, p.owner::oid, format('pipeline "%s"', p.name));
    PERFORM backfill_catalog.require_login(p.owner::oid, p.owner_name);

    SELECT * INTO old FROM backfill_catalog.asset WHERE (pipeline_id, name) = (p.pipeline_id, r.name);
    PERFORM backfill_catalog.store_asset(r, p);
    -- The pipeline's other assets are read only to list them in the error.
    PERFORM backfill_catalog.require_assets(
        backfill_catalog.assets_of_pipeline(p.pipeline_id, NULL, NULL, NULL), ARRAY[wanted])
    FROM unnest(r.depends_on) wanted
    WHERE NOT EXISTS (SELECT FROM backfill_catalog.asset
                      WHERE (pipeline_id, name) = (p.pipeline_id, wanted) OFFSET 0);
    PERFORM backfill_catalog.validate_definition(p, ARRAY[jsonb_populate_record(
        NULL::backfill_catalog.backfill_asset,
        to_jsonb(a) || jsonb_build_object('asset', a.name, 'excluded', false))])
    FROM backfill_catalog.asset a WHERE (pipeline_id, name) = (p.pipeline_id, r.name);
    PERFORM backfill_catalog.note_asset_defined(p, old, a)
    FROM backfill_catalog.asset a WHERE (pipeline_id, name) = (p.pipeline_id, r.name);
    PERFORM backfill_catalog.record_pipeline_action(r, p, 'define_asset');
END
$$;

-- Remove assets of one pipeline with their coverage, or refuse "deed" if anything needs them.
CREATE FUNCTION backfill_catalog.remove_assets(
    caller oid, p backfill_catalog.pipeline, datasets bigint[], deed text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    unfinished bigint;
BEGIN
    -- This waits for whoever is creating a backfill of the pipeline.
    PERFORM FROM backfill_catalog.pipeline WHERE pipeline_id = p.pipeline_id FOR UPDATE;
    SELECT min(backfill_id) INTO unfinished FROM backfill_catalog.unfinished_asset
    WHERE pipeline_id = p.pipeline_id AND dataset_id = ANY (datasets);
    IF unfinished IS NOT NULL THEN
        RAISE object_in_use USING
            MESSAGE = format('cannot %s because backfill %s has not finished', deed, unfinished),
            HINT = format('Wait for it, or cancel it with backfill_cancel(%s).', unfinished);
    END IF;
    PERFORM backfill_catalog.require_uris_unused(caller, datasets, deed);

    DELETE FROM backfill_catalog.asset WHERE dataset_id = ANY (datasets);
    PERFORM backfill_catalog.remove_datasets(datasets);
END
$$;

CREATE FUNCTION backfill_catalog.do_drop_asset(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    p         backfill_catalog.pipeline := backfill_catalog.take_pipeline(r.caller, r.pipeline);
    deed      text := format('drop asset "%s"', r.name);
    dependant text := (SELECT min(name) FROM backfill_catalog.asset
                       WHERE pipeline_id = p.pipeline_id AND r.name = ANY (depends_on));
BEGIN
    PERFORM backfill_catalog.require_text('name', r.name);
    PERFORM backfill_catalog.require_assets(
        backfill_catalog.assets_of_pipeline(p.pipeline_id, NULL, NULL, NULL), ARRAY[r.name]);
    IF dependant IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot %s because asset "%s" depends on it', deed, dependant),
            HINT = 'Redefine or drop what depends on it first.';
    END IF;

    PERFORM backfill_catalog.remove_assets(r.caller, p, ARRAY(
        SELECT dataset_id FROM backfill_catalog.asset
        WHERE (pipeline_id, name) = (p.pipeline_id, r.name)), deed);
    PERFORM backfill_catalog.forget_watched_assets(p.pipeline_id);
    PERFORM backfill_catalog.renumber_assets(p.pipeline_id, '{}');
    PERFORM backfill_catalog.record_pipeline_action(r, p, 'drop_asset');
END
$$;
