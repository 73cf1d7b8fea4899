-- What follows from an asset's definition: whether it has changed, and whether it can be redone.

CREATE FUNCTION backfill_catalog.sql_differs(
    old_statement text, old_params jsonb, new_statement text, new_params jsonb)
    RETURNS boolean LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'backfill_sql_differs';

-- What an asset's own SQL shows: why it is not repeatable, its uses (src/stale/uses.h), and their tables.
CREATE TYPE backfill_catalog.judgement AS (why text, uses text, read text[], emptied text[], loaded text[]);

-- These act as "role" (src/stale/repeatable.h). "runs" are two neighbouring intervals.
CREATE FUNCTION backfill_catalog.judge_script(
    role oid, settings jsonb, runs tstzrange[], statement text, params jsonb)
    RETURNS backfill_catalog.judgement LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_judge_script';

CREATE FUNCTION backfill_catalog.judge_sibling(
    role oid, settings jsonb, runs tstzrange[], own_uses text, name text, uses text, is_later boolean,
    is_dependant boolean, is_repeatable boolean, is_vouched_for boolean, refilled text[])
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

CREATE FUNCTION backfill_catalog.runs_to_judge(p backfill_catalog.pipeline) RETURNS tstzrange[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT backfill_catalog.interval_at(now(), p.schedule, p.timezone, n)
                 FROM generate_series(-2, -1) n);
END
$$;

CREATE FUNCTION backfill_catalog.judge_asset(p backfill_catalog.pipeline, a backfill_catalog.asset)
RETURNS backfill_catalog.judgement LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN backfill_catalog.judge_script(p.owner::oid, backfill_catalog.in_zone(a.settings, p.timezone),
        backfill_catalog.runs_to_judge(p), a.statement, coalesce(p.params, '{}'));
END
$$;

-- Why "other" keeps "a" from being repeatable, or NULL.
CREATE FUNCTION backfill_catalog.why_not_beside(
    p backfill_catalog.pipeline, a backfill_catalog.asset, own backfill_catalog.judgement,
    other backfill_catalog.asset, theirs backfill_catalog.judgement)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    refilled text[] := '{}';
BEGIN
    IF other.repeatable AND theirs.emptied && own.read THEN
        refilled := ARRAY(SELECT unnest((backfill_catalog.judge_asset(p, filler)).loaded)
                          FROM backfill_catalog.asset filler
                          WHERE pipeline_id = p.pipeline_id AND position < a.position
                            AND (writes IS NULL OR writes && theirs.emptied));
    END IF;
    RETURN backfill_catalog.judge_sibling(p.owner::oid, backfill_catalog.in_zone(a.settings, p.timezone),
        backfill_catalog.runs_to_judge(p), own.uses, other.name, theirs.uses, other.position > a.position,
        a.name = ANY (other.depends_on), coalesce(other.repeatable, theirs.why IS NULL),
        other.repeatable IS TRUE, refilled);
END
$$;

-- The other assets that write a table which this one uses, or use one which it writes.
CREATE FUNCTION backfill_catalog.siblings_of(a backfill_catalog.asset, read text[])
RETURNS SETOF backfill_catalog.asset LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM backfill_catalog.asset
    WHERE pipeline_id = a.pipeline_id AND name <> a.name
      AND (writes && (read || a.writes) OR touches && a.writes) IS NOT FALSE
    ORDER BY position;
END
$$;

-- Why an asset is not to be redone unasked, as a phrase that fits after "since"; NULL if it may be.
-- This writes nothing, and keeps no lock on users' tables.
CREATE FUNCTION backfill_catalog.why_unrepeatable(a backfill_catalog.asset) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    p     backfill_catalog.pipeline;
    own   backfill_catalog.judgement;
    other backfill_catalog.asset;
    why   text;
BEGIN
    IF a.repeatable IS NOT NULL THEN
        RETURN CASE WHEN NOT a.repeatable THEN 'it is defined with repeatable => false' END;
    END IF;
    SELECT * INTO p FROM backfill_catalog.pipeline WHERE pipeline_id = a.pipeline_id;
    IF NOT EXISTS (SELECT FROM pg_roles WHERE oid = p.owner::oid) THEN
        RETURN 'its owner no longer exists';
    END IF;
    PERFORM backfill_catalog.require_plain_session(p.owner::oid, p.name);
    own := backfill_catalog.judge_asset(p, a);
    IF own.why IS NOT NULL THEN
        RETURN own.why;
    END IF;
    FOR other IN SELECT * FROM backfill_catalog.siblings_of(a, own.read) LOOP
        why := backfill_catalog.why_not_beside(p, a, own, other, backfill_catalog.judge_asset(p, other));
        EXIT WHEN why IS NOT NULL;
    END LOOP;
    RETURN why;
END
$$;

-- "why" may be NULL, and then there is nothing to warn of.
CREATE FUNCTION backfill_catalog.warn_if_unhealed(p backfill_catalog.pipeline, a backfill_catalog.asset, why text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF why IS NOT NULL AND a.repeatable IS NULL THEN
        RAISE WARNING 'heal will leave asset "%" alone, since %', a.name, why || CASE WHEN p.lookback > 0
            THEN '; but lookback will load it again, unless it is defined with repeatable => false' ELSE '' END
            USING HINT = 'If loading an interval again does no harm, define it with repeatable => true.';
    END IF;
END
$$;

-- Warn of the assets that "a" keeps from being healed. Each is compared with it alone.
CREATE FUNCTION backfill_catalog.warn_of_siblings(p backfill_catalog.pipeline, a backfill_catalog.asset)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    own    backfill_catalog.judgement := backfill_catalog.judge_asset(p, a);
    other  backfill_catalog.asset;
    theirs backfill_catalog.judgement;
BEGIN
    FOR other IN SELECT * FROM backfill_catalog.siblings_of(a, own.read) WHERE repeatable IS NULL LOOP
        theirs := backfill_catalog.judge_asset(p, other);
        CONTINUE WHEN theirs.why IS NOT NULL;
        PERFORM backfill_catalog.warn_if_unhealed(p, other, backfill_catalog.why_not_beside(p, other, theirs, a, own));
    END LOOP;
END
$$;

CREATE FUNCTION backfill_catalog.warn_if_heal_is_short(p backfill_catalog.pipeline) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- The shortest of several, since a day may have 25 hours and a month 31 days.
    IF p.heal < (SELECT min(upper(span) - lower(span)) FROM unnest(backfill_catalog.sample_of(p)) span) THEN
        RAISE WARNING 'heal is %, which is shorter than one interval of pipeline "%"', p.heal, p.name
            USING DETAIL = 'Only the intervals that ended within so long are healed.',
                  HINT = 'A number without a unit counts seconds. Give one, as in ''90 days''.';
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
        PERFORM backfill_catalog.warn_if_unhealed(p, a, backfill_catalog.why_unrepeatable(a));
        PERFORM backfill_catalog.warn_of_siblings(p, a);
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
    IF p.heal IS NOT NULL THEN
        PERFORM backfill_catalog.warn_if_heal_is_short(p);
    END IF;
    FOR a IN SELECT * FROM backfill_catalog.asset WHERE pipeline_id = p.pipeline_id ORDER BY position LOOP
        IF backfill_catalog.definition_differs(a.statement, old.params, a.statement, p.params) THEN
            PERFORM backfill_catalog.note_new_definition(a);
        END IF;
        IF p.heal IS NOT NULL AND (old.heal IS NULL OR (p.lookback > 0 AND old.lookback = 0)) THEN
            PERFORM backfill_catalog.warn_if_unhealed(p, a, backfill_catalog.why_unrepeatable(a));
        END IF;
        IF p.lookback > 0 AND old.lookback = 0 THEN
            PERFORM backfill_catalog.warn_if_passed_over(a);
        END IF;
    END LOOP;
END
$$;
