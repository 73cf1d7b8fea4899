-- Looking at the SQL of a draft, before anything is stored.

-- What is known of some assets' SQL once it has passed.
CREATE TYPE backfill_catalog.findings AS (
    warnings text[],
    doubts   text[],    -- those of the warnings that are about wrong rows
    reach    jsonb      -- of each asset by its name, as text (src/reach/reach.h)
);

-- How many of a backfill's first runs its SQL is judged by.
CREATE FUNCTION backfill_catalog.sample_size() RETURNS int LANGUAGE sql IMMUTABLE RETURN 64;

-- A pipeline's SQL is analysed as its owner, but in the caller's session. There a temporary view or
-- type could hide one that the SQL names, and the planner would run its functions as the owner.
CREATE FUNCTION backfill_catalog.is_plain_session(owner oid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pg_my_temp_schema() = 0 THEN
        RETURN true;
    END IF;
    RETURN backfill_catalog.can_become((SELECT oid FROM pg_roles WHERE rolname = session_user), owner)
        OR NOT EXISTS (SELECT FROM pg_depend
                       WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema());
END
$$;

CREATE FUNCTION backfill_catalog.require_plain_session(owner oid, pipeline text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pipeline IS NOT NULL AND NOT backfill_catalog.is_plain_session(owner) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('cannot check the SQL of pipeline "%s" in a session that has temporary objects',
                             pipeline),
            DETAIL = 'It is checked as its owner, whom this session''s role cannot become.',
            HINT = 'Run DISCARD TEMP first, or use another connection.';
    END IF;
END
$$;

-- Check one asset's SQL as its owner, for a backfill whose first intervals, or first pieces, are given.
CREATE FUNCTION backfill_catalog.validate_asset(
    b backfill_catalog.backfill, a backfill_catalog.backfill_asset, sample tstzrange[], pieces jsonb[])
RETURNS backfill_catalog.findings LANGUAGE plpgsql AS $$
DECLARE
    settings jsonb := backfill_catalog.in_zone(a.settings, b.timezone);
    waits    boolean := a.depends_on <> '{}' OR a.depends_on_uri <> '{}';
    prefix   text := CASE WHEN b.pipeline IS NULL THEN '' ELSE format('asset "%s": ', a.asset) END;
    -- SQL that an earlier release accepted is not refused for the same intervals: those of its
    -- backfill when that is mended, or of its pipeline's own schedule.
    is_old   boolean := (b.pipeline IS NULL AND a.predates_reach) OR EXISTS (
        SELECT FROM backfill_catalog.asset JOIN backfill_catalog.pipeline p USING (pipeline_id)
        WHERE dataset_id = a.dataset_id AND predates_reach AND statement = a.statement
          AND p.schedule = coalesce(b.split, p.schedule));
    script   record;
    f        backfill_catalog.findings;
BEGIN
    PERFORM backfill_catalog.require_plain_session(b.owner::oid, b.pipeline);
    IF a.wait_for IS NOT NULL THEN
        f.warnings := backfill_catalog.validate_condition(b.owner::oid, settings, b.params,
            lower(sample[1]), upper(sample[1]), b.pipeline, a.asset, waits, 'wait_for'::text,
            a.wait_for);
    END IF;
    SELECT * INTO script FROM backfill_catalog.validate_script(b.owner::oid, settings, b.params,
        lower(sample[1]), upper(sample[1]), b.pipeline, a.asset, waits OR a.wait_for IS NOT NULL,
        a.statement, a.checks, a.allow, b.skip_unchanged,
        CASE WHEN b.estimated_keys IS NULL THEN b.total_runs ELSE greatest(b.total_runs, 2) END, sample,
        b.depends_on_past OR a.depends_on_past, coalesce(b.newest_first, false), is_old,
        lower(b.longest), upper(b.longest), b.splitting, coalesce(pieces, '{}'), b.keep_undo IS NOT NULL);

    f.doubts := ARRAY(SELECT prefix || doubt FROM unnest(script.doubts) doubt);
    f.warnings := f.doubts
        || ARRAY(SELECT prefix || warning FROM unnest(f.warnings || script.warnings) warning)
        || ARRAY(
        SELECT format('asset "%s" waits for "%s", which no asset has as its uri and nobody has published',
                      a.asset, wanted)
        FROM unnest(a.depends_on_uri) WITH ORDINALITY AS u (wanted, position)
        WHERE NOT EXISTS (SELECT FROM backfill_catalog.dataset WHERE uri = wanted)
        ORDER BY position);
    f.reach := jsonb_build_object(a.asset, script.reach);
    RETURN f;
END
$$;

CREATE FUNCTION backfill_catalog.validate_assets(
    b backfill_catalog.backfill, assets backfill_catalog.backfill_asset[], sample tstzrange[],
    pieces jsonb[])
RETURNS backfill_catalog.findings LANGUAGE plpgsql AS $$
DECLARE
    a     backfill_catalog.backfill_asset;
    f     backfill_catalog.findings;
    total backfill_catalog.findings := ROW('{}', '{}', '{}');
BEGIN
    FOREACH a IN ARRAY assets LOOP
        CONTINUE WHEN a.excluded;
        f := backfill_catalog.validate_asset(b, a, sample, pieces);
        total := ROW(total.warnings || f.warnings, total.doubts || f.doubts, total.reach || f.reach);
    END LOOP;
    IF EXISTS (SELECT FROM unnest(assets) WHERE left_out) THEN
        f.doubts := backfill_catalog.selection_doubts(assets, total.reach);
        IF f.doubts <> '{}' AND current_setting('backfill.strict')::boolean THEN
            RAISE EXCEPTION USING ERRCODE = 'BF010', MESSAGE = f.doubts[1], HINT = 'Run both assets together.';
        END IF;
        total.doubts := total.doubts || f.doubts;
        total.warnings := total.warnings || f.doubts || backfill_catalog.upstream_warnings(b, assets);
    END IF;
    RETURN total;
END
$$;

CREATE FUNCTION backfill_catalog.validate_hold_while(b backfill_catalog.backfill) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF b.hold_while IS NOT NULL THEN
        PERFORM backfill_catalog.require_plain_session(b.owner::oid, b.pipeline);
        PERFORM backfill_catalog.validate_condition(b.owner::oid,
            backfill_catalog.in_zone(b.settings, b.timezone), b.params, NULL::timestamptz,
            NULL::timestamptz, b.pipeline, NULL::text, false, 'hold_while'::text, b.hold_while);
    END IF;
END
$$;

-- Check on_success and on_failure, which may name what only the runs create. Returns the warnings.
CREATE FUNCTION backfill_catalog.validate_closings(b backfill_catalog.backfill) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    closing  text;
    warnings text[] := '{}';
BEGIN
    FOREACH closing IN ARRAY '{on_success, on_failure}'::text[] LOOP
        CONTINUE WHEN backfill_catalog.closing_sql(b, closing) IS NULL;
        PERFORM backfill_catalog.require_plain_session(b.owner::oid, b.pipeline);
        warnings := warnings || ARRAY(
            SELECT closing || ': ' || unnest(script.doubts || script.warnings)
            FROM backfill_catalog.validate_script(b.owner::oid,
                backfill_catalog.in_zone(b.closing_settings -> closing, b.timezone), b.params,
                NULL::timestamptz, NULL::timestamptz, b.pipeline, closing, true,
                backfill_catalog.closing_sql(b, closing), '{}'::text[], '{}'::text[], true, 1::bigint,
                '{NULL}'::tstzrange[], false, false, false, NULL::timestamptz, NULL::timestamptz,
                backfill_catalog.closing_splitting(closing), '{}'::jsonb[], false) script);
    END LOOP;
    RETURN warnings;
END
$$;

CREATE FUNCTION backfill_catalog.warn(warnings text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    warning text;
BEGIN
    FOREACH warning IN ARRAY warnings LOOP
        RAISE WARNING USING MESSAGE = warning;
    END LOOP;
END
$$;

-- Refuse a draft that cannot be right, and add its warnings to it.
CREATE FUNCTION backfill_catalog.validate_draft(d backfill_catalog.draft)
RETURNS backfill_catalog.draft LANGUAGE plpgsql AS $$
DECLARE
    b backfill_catalog.backfill := d.backfill;
    f backfill_catalog.findings;
BEGIN
    IF b.total_runs = 0 AND d.is_empty IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'no interval of the range has begun',
            HINT = 'To run intervals that lie in the future, pass allow => ''{future}''.';
    END IF;
    f := backfill_catalog.validate_assets(b, d.assets, d.sample, d.pieces);
    PERFORM backfill_catalog.validate_hold_while(b);
    b.sql_warnings := f.warnings || backfill_catalog.validate_closings(b)
                      || backfill_catalog.params_warnings(b, d.assets);
    b.doubts := f.doubts;
    d.reach := f.reach;
    d.backfill := b;
    RETURN backfill_catalog.validate_order(d);
END
$$;
