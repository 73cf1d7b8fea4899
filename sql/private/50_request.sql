-- What the public functions share.
--
-- backfill_x is the C function backfill_delegate. It copies its arguments, by name, into a request,
-- and calls backfill_catalog.do_x(request) with a superuser's privileges (src/api/delegate.c). So a
-- do_ function must check what request.caller may do, and never run SQL of the caller's itself.

CREATE TYPE backfill_catalog.request AS (
    caller oid,
    settings jsonb,     -- the caller's search_path and the like, to be stored with SQL
    work text, start_at text, end_at text, step interval, parallelism int, schedule text,
    timezone text, align boolean, ranges tstzmultirange, newest_first boolean,
    depends_on_past boolean, params jsonb, name text, idempotency_key text, allow text[],
    paused boolean, retries int, retry_delay interval, timeout interval, max_failures int,
    checks text[], skip_unchanged boolean, exclude text[], reprocess text, sleep interval,
    max_replica_lag interval, yield_after interval, hold_while text, max_intervals int, at text,
    backfill_id bigint, run_id bigint, asset text, assets text[], downstream boolean, status text,
    reason text, older_than interval,
    pipeline text, statement text, depends_on text[], uri text, depends_on_uri text[],
    wait_for text, wait_timeout interval, start_delay interval, lookback int,
    reads_back interval, reads_ahead interval,
    over regclass, key_columns text[], batch_size int, batch_time interval, for_each text,
    dates date[], gentle boolean, on_success text, on_failure text,
    keep_undo interval, max_rows int, on_conflict text,
    heal interval, repeatable boolean, source regclass, time_column text
);

-- The arguments that are not NULL, without those that the audit log has columns for.
-- jsonb_object_agg would take the square of the time for a long list in params.
CREATE FUNCTION backfill_catalog.arguments(r backfill_catalog.request) RETURNS jsonb
LANGUAGE sql STABLE
RETURN (SELECT fields - ARRAY(SELECT key FROM jsonb_each(fields) WHERE value = 'null')
        FROM (SELECT to_jsonb(r) - '{caller, settings, reason, backfill_id, run_id}'::text[] OFFSET 0)
            given (fields));

CREATE FUNCTION backfill_catalog.record_action(
    r backfill_catalog.request, owner oid, action text, backfill_id bigint, run_id bigint,
    detail jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Workers draw ids for coverage without looking, but only for work that an action has started.
    PERFORM backfill_catalog.pass_over_event_ids(backfill_catalog.datasets_of(backfill_id));
    INSERT INTO backfill_catalog.audit (role, owner, action, backfill_id, run_id, detail, reason)
    VALUES (pg_get_userbyid(r.caller), owner, action, backfill_id, run_id, detail, r.reason);
END
$$;

CREATE FUNCTION backfill_catalog.require_usage(caller oid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT has_schema_privilege(caller, 'backfill_catalog', 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" is not permitted to create work', pg_get_userbyid(caller)),
            HINT = format('GRANT USAGE ON SCHEMA backfill_catalog TO %I;', pg_get_userbyid(caller));
    END IF;
END
$$;

-- "what" names the thing: 'backfill 7'. To a role that may not see it, it does not exist.
CREATE FUNCTION backfill_catalog.require_visible(caller oid, owner oid, what text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.require_library();
    IF owner IS NULL OR NOT backfill_catalog.may_see(pg_get_userbyid(caller), owner) THEN
        RAISE undefined_object USING MESSAGE = what || ' does not exist';
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.require_control(caller oid, owner oid, what text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.require_visible(caller, owner, what);
    IF NOT pg_has_role(caller, owner, 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = 'permission denied for ' || what,
            DETAIL = 'Only roles with the privileges of its owner may act on it.';
    END IF;
END
$$;

-- Whether a request changes what the owner's SQL says or means, or the guards that it must pass.
-- An empty hold_while, on_success or on_failure only takes SQL away.
CREATE FUNCTION backfill_catalog.supplies_sql(r backfill_catalog.request) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN num_nonnulls(r.work, r.checks, r.params, r.allow, r.timezone, nullif(r.hold_while, ''),
                    nullif(r.on_success, ''), nullif(r.on_failure, '')) > 0;

-- SQL runs as the owner, so whoever supplies it must be able to become the owner.
CREATE FUNCTION backfill_catalog.require_author(caller oid, owner oid, what text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT backfill_catalog.can_become(caller, owner) THEN
        RAISE insufficient_privilege USING MESSAGE = 'permission denied to supply SQL for ' || what,
            DETAIL = 'Only roles that can SET ROLE to its owner may do that.';
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.require_login(owner oid, name name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    problem text := backfill_catalog.owner_problem(owner, name);
BEGIN
    IF problem IS NOT NULL THEN
        RAISE invalid_authorization_specification USING MESSAGE = problem,
            DETAIL = 'Workers connect as the role that owns the work.',
            HINT = 'The owner needs LOGIN, and CONNECT on the database; it needs no password.';
    END IF;
END
$$;

-- The pipeline of that name, if the caller may act on it.
CREATE FUNCTION backfill_catalog.find_pipeline(caller oid, wanted text)
RETURNS backfill_catalog.pipeline LANGUAGE plpgsql AS $$
DECLARE
    p backfill_catalog.pipeline;
BEGIN
    IF wanted IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'pipeline must not be null';
    END IF;
    SELECT * INTO p FROM backfill_catalog.pipeline WHERE name = wanted;
    PERFORM backfill_catalog.require_control(caller, p.owner::oid, format('pipeline "%s"', wanted));
    RETURN p;
END
$$;

CREATE FUNCTION backfill_catalog.is_name(candidate text) RETURNS boolean
    LANGUAGE sql IMMUTABLE RETURN candidate ~ '^[[:alnum:]_.-]+$';

-- Refuse values that are wrong for whichever function takes them.
CREATE FUNCTION backfill_catalog.check_options(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    problem text;
BEGIN
    PERFORM backfill_catalog.require_library();
    SELECT complaint INTO problem FROM (
        SELECT format('%s must be at least %s', name, low)
        FROM (VALUES ('parallelism', r.parallelism, 1), ('retries', r.retries, 0),
                     ('max_failures', r.max_failures, 1), ('lookback', r.lookback, 0),
                     ('max_intervals', r.max_intervals, 1), ('batch_size', r.batch_size, 1),
                     ('max_rows', r.max_rows, 1))
            number (name, value, low)
        WHERE value < low
        UNION ALL
        SELECT name || CASE WHEN value < '0' THEN ' must not be negative'
                            ELSE ' must be at most 100 years' END
        FROM (VALUES ('retry_delay', r.retry_delay), ('timeout', r.timeout), ('sleep', r.sleep),
                     ('max_replica_lag', r.max_replica_lag), ('yield_after', r.yield_after),
                     ('wait_timeout', r.wait_timeout), ('start_delay', r.start_delay),
                     ('older_than', r.older_than), ('reads_back', r.reads_back),
                     ('reads_ahead', r.reads_ahead), ('batch_time', r.batch_time),
                     ('keep_undo', r.keep_undo), ('heal', r.heal)) duration (name, value)
        WHERE value NOT BETWEEN '0' AND '100 years'
        UNION ALL
        -- Parts that cancel out in a comparison could still overflow when they are added to a time.
        SELECT 'keep_undo must be at most 100 years in each of its parts'
        WHERE abs(extract(year FROM r.keep_undo)) > 100 OR abs(extract(day FROM r.keep_undo)) > 36000
        UNION ALL
        SELECT name || ' must be a list without nulls'
        FROM (VALUES ('allow', r.allow), ('checks', r.checks), ('exclude', r.exclude),
                     ('assets', r.assets), ('depends_on', r.depends_on),
                     ('depends_on_uri', r.depends_on_uri), ('key_columns', r.key_columns),
                     ('dates', r.dates::text[])) list (name, value)
        WHERE array_ndims(value) > 1 OR EXISTS (SELECT FROM unnest(value) item WHERE item IS NULL)
        UNION ALL
        SELECT name || ' must be at most 1000 bytes long'
        FROM (VALUES ('name', r.name), ('idempotency_key', r.idempotency_key), ('uri', r.uri))
            label (name, value)
        WHERE octet_length(value) > 1000
        UNION ALL
        SELECT 'batch_time must be at least 1 ms' WHERE r.batch_time < '1 ms'
        UNION ALL
        SELECT 'batch_size cannot be combined with batch_time, which is for batches that size themselves'
        WHERE r.batch_size IS NOT NULL AND r.batch_time IS NOT NULL
        UNION ALL
        SELECT 'params must be a JSON object' WHERE jsonb_typeof(r.params) <> 'object'
        UNION ALL
        SELECT format('reprocess must be all, missing, failed or stale, not "%s"', r.reprocess)
        WHERE r.reprocess NOT IN ('all', 'missing', 'failed', 'stale')
    ) complaints (complaint) LIMIT 1;

    IF problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = problem;
    END IF;
END
$$;

-- '1 run', '9 runs'
CREATE FUNCTION backfill_catalog.count_of(number bigint, noun text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('%s %s%s', number, noun, CASE WHEN number <> 1 THEN 's' END);
