-- What follows from an asset's definition: whether it has changed, and whether it can be redone.

CREATE FUNCTION backfill_catalog.sql_differs(
    old_statement text, old_params jsonb, new_statement text, new_params jsonb)
    RETURNS boolean LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'backfill_sql_differs';

-- These act as "role" (src/stale/repeatable.h). "runs" are two neighbouring intervals.
CREATE FUNCTION backfill_catalog.judge_script(
    role oid, settings jsonb, runs tstzrange[], statement text, params jsonb,
    OUT why text, OUT reach text)
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_judge_script';

CREATE FUNCTION backfill_catalog.judge_sibling(
    role oid, settings jsonb, runs tstzrange[], own_reach text, name text, reach text,
    is_later boolean, is_repeatable boolean)
    RETURNS text LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_judge_sibling';

-- Whether an asset may now write other rows. Layout, comments and params that it does not use do not count.
CREATE FUNCTION backfill_catalog.definition_differs(
    old_statement text, old_params jsonb, new_statement text, new_params jsonb)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    changed text[];
BEGIN
    -- As jsonb, 1.0 equals 1.00.
    IF old_statement = new_statement AND old_params::text IS NOT DISTINCT FROM new_params::text THEN
        RETURN false;
    ELSIF backfill_catalog.sql_differs(old_statement, old_params, new_statement, new_params) THEN
        RETURN true;
    END IF;
    changed := ARRAY(
        SELECT name
        FROM (SELECT lower(key COLLATE "C"), value::text FROM jsonb_each(nullif(old_params, 'null'))) old (name, value)
        FULL JOIN (SELECT lower(key COLLATE "C"), value::text FROM jsonb_each(nullif(new_params, 'null'))) new (name, value)
            USING (name)
        WHERE old.value IS DISTINCT FROM new.value);
    RETURN changed <> '{}' AND backfill_catalog.may_read_params(new_statement, changed);
END
$$;

-- Why an asset is not to be redone unasked, as a phrase that fits after "since"; NULL if it may be.
-- This writes nothing, and keeps no lock on users' tables.
CREATE FUNCTION backfill_catalog.why_unrepeatable(a backfill_catalog.asset) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    p        backfill_catalog.pipeline;
    in_zone  jsonb;
    runs     tstzrange[];
    own      record;
    touched  text[];
    why      text;
BEGIN
    IF a.repeatable IS NOT NULL THEN
        RETURN CASE WHEN NOT a.repeatable THEN 'it is defined with repeatable => false' END;
    END IF;
    SELECT * INTO p FROM backfill_catalog.pipeline WHERE pipeline_id = a.pipeline_id;
    IF NOT EXISTS (SELECT FROM pg_roles WHERE oid = p.owner::oid) THEN
        RETURN 'its owner no longer exists';
    END IF;
    PERFORM backfill_catalog.require_plain_session(p.owner::oid, p.name);
    in_zone := backfill_catalog.in_zone(a.settings, p.timezone);
    runs := ARRAY(SELECT backfill_catalog.interval_at(now(), p.schedule, p.timezone, n)
                  FROM generate_series(-2, -1) n);
    own := backfill_catalog.judge_script(p.owner::oid, in_zone, runs, a.statement, coalesce(p.params, '{}'));
    IF own.why IS NOT NULL THEN
        RETURN own.why;
    END IF;

    touched := backfill_catalog.tables_touched(own.reach);
    SELECT reason INTO why
    FROM (SELECT * FROM backfill_catalog.asset
          WHERE pipeline_id = p.pipeline_id AND name <> a.name AND (writes IS NULL OR writes && touched)
          ORDER BY position OFFSET 0) other,
         backfill_catalog.judge_script(p.owner::oid, backfill_catalog.in_zone(other.settings, p.timezone),
                                       runs, other.statement, coalesce(p.params, '{}')) theirs,
         backfill_catalog.judge_sibling(p.owner::oid, in_zone, runs, own.reach, other.name, theirs.reach,
                                        other.position > a.position,
                                        coalesce(other.repeatable, theirs.why IS NULL)) reason
    WHERE reason IS NOT NULL LIMIT 1;
    RETURN why;
END
$$;

CREATE FUNCTION backfill_catalog.warn_if_unhealed(a backfill_catalog.asset) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    why text := CASE WHEN a.repeatable IS NULL THEN backfill_catalog.why_unrepeatable(a) END;
BEGIN
    IF why IS NOT NULL THEN
        RAISE WARNING 'heal will leave asset "%" alone, since %', a.name, why
            USING HINT = 'If loading an interval again does no harm, define it with repeatable => true.';
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.warn_if_passed_over(a backfill_catalog.asset) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT a.repeatable THEN
        RAISE WARNING 'lookback will not redo asset "%", since it is defined with repeatable => false', a.name
            USING DETAIL = 'The other assets are redone without it, also those that depend on it.';
    END IF;
END
$$;

-- All that the asset has loaded is stale.
CREATE FUNCTION backfill_catalog.note_new_definition(a backfill_catalog.asset) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO backfill_catalog.news (dataset_id, origin, changed_at, span_start, span_end)
    VALUES (a.dataset_id, 'definition', clock_timestamp(), '-infinity', 'infinity');
END
$$;

-- "old" is all NULL for a new asset.
CREATE FUNCTION backfill_catalog.note_asset_defined(
    p backfill_catalog.pipeline, old backfill_catalog.asset, a backfill_catalog.asset)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF old.name IS NOT NULL
       AND backfill_catalog.definition_differs(old.statement, p.params, a.statement, p.params)
    THEN
        PERFORM backfill_catalog.note_new_definition(a);
    END IF;
    IF p.heal IS NOT NULL THEN
        PERFORM backfill_catalog.warn_if_unhealed(a);
    END IF;
    IF p.lookback > 0 THEN
        PERFORM backfill_catalog.warn_if_passed_over(a);
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.note_pipeline_defined(
    old backfill_catalog.pipeline, p backfill_catalog.pipeline)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    a backfill_catalog.asset;
BEGIN
    FOR a IN SELECT * FROM backfill_catalog.asset WHERE pipeline_id = p.pipeline_id ORDER BY position LOOP
        IF backfill_catalog.definition_differs(a.statement, old.params, a.statement, p.params) THEN
            PERFORM backfill_catalog.note_new_definition(a);
        END IF;
        IF p.heal IS NOT NULL AND old.heal IS NULL THEN
            PERFORM backfill_catalog.warn_if_unhealed(a);
        END IF;
        IF p.lookback > 0 AND old.lookback = 0 THEN
            PERFORM backfill_catalog.warn_if_passed_over(a);
        END IF;
    END LOOP;
END
$$;
