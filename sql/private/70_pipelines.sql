-- Defining and dropping pipelines.

-- Definitions change one transaction at a time, or two could each add half of a cycle. Nothing else
-- writes this table, so the lock holds up neither runs nor ticks. The caller may then draw ids.
CREATE FUNCTION backfill_catalog.lock_definitions() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    LOCK TABLE backfill_catalog.asset IN SHARE ROW EXCLUSIVE MODE;
    PERFORM backfill_catalog.pass_over_definition_ids();
END
$$;

-- A pipeline that the caller is about to change. Ticks pass it over until the transaction ends.
CREATE FUNCTION backfill_catalog.take_pipeline(caller oid, wanted text)
RETURNS backfill_catalog.pipeline LANGUAGE plpgsql AS $$
BEGIN
    -- Only a role that may act gets to hold the locks; by the time it does, the row may be gone.
    PERFORM backfill_catalog.find_pipeline(caller, wanted);
    PERFORM backfill_catalog.lock_definitions();
    PERFORM FROM backfill_catalog.pipeline WHERE name = wanted FOR NO KEY UPDATE;
    RETURN backfill_catalog.find_pipeline(caller, wanted);
END
$$;

CREATE FUNCTION backfill_catalog.record_pipeline_action(
    r backfill_catalog.request, p backfill_catalog.pipeline, action text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.record_action(r, p.owner::oid, action, NULL::bigint, NULL::bigint,
        backfill_catalog.arguments(r) || jsonb_build_object('pipeline', p.name));
    PERFORM backfill_catalog.warn(backfill_catalog.replication_warnings());
END
$$;

CREATE FUNCTION backfill_catalog.require_text(argument text, value text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF value IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = argument || ' must not be null';
    ELSIF value = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = argument || ' must not be empty';
    END IF;
END
$$;

-- The schedule's latest intervals, by which its assets are judged.
CREATE FUNCTION backfill_catalog.sample_of(p backfill_catalog.pipeline) RETURNS tstzrange[]
LANGUAGE plpgsql AS $$
DECLARE
    latest tstzrange := backfill_catalog.interval_at(clock_timestamp(), p.schedule, p.timezone, -1);
BEGIN
    RETURN ARRAY(SELECT backfill_catalog.interval_at(lower(latest), p.schedule, p.timezone, n)
                 FROM generate_series(1 - backfill_catalog.sample_size(), 0) n);
END
$$;

-- The schedule's longest interval in the year up to an instant at which it fires. One of over a day
-- holds one of the instants a day apart. Shorter ones recur on every day or in every hour in which
-- the schedule fires, so they hold one of those an hour apart, or are in sample_of.
CREATE FUNCTION backfill_catalog.longest_of(p backfill_catalog.pipeline, tick timestamptz)
RETURNS tstzrange LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT span
            FROM (SELECT generate_series(-24, 24) UNION SELECT generate_series(-366 * 24, 0, 24)) n (hours),
                 backfill_catalog.interval_at(tick + hours * interval '1 hour', p.schedule, p.timezone) span
            ORDER BY upper(span) - lower(span) DESC, hours DESC LIMIT 1);
END
$$;

-- Check assets as a backfill of the schedule's latest intervals would. Ticks check nothing, so this
-- is where the guards protect scheduled runs.
CREATE FUNCTION backfill_catalog.validate_definition(
    p backfill_catalog.pipeline, assets backfill_catalog.backfill_asset[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    b      backfill_catalog.backfill := backfill_catalog.with_options(NULL, p);
    sample tstzrange[] := backfill_catalog.sample_of(p);
    f      backfill_catalog.findings;
    known  record;
BEGIN
    b.total_runs := cardinality(sample);
    b.longest := backfill_catalog.longest_of(p, upper(sample[b.total_runs]));
    f := backfill_catalog.validate_assets(b, assets, sample, NULL::jsonb[]);
    PERFORM backfill_catalog.validate_defined_order(p, assets, f.reach);
    PERFORM backfill_catalog.warn(f.warnings);
    FOR known IN SELECT * FROM jsonb_each_text(f.reach) LOOP
        UPDATE backfill_catalog.asset
        SET writes = backfill_catalog.tables_written(known.value),
            touches = backfill_catalog.tables_touched(known.value)
        WHERE (pipeline_id, name) = (p.pipeline_id, known.key);
    END LOOP;
END
$$;

-- Refuse a pipeline's depends_on_past if one of these assets reads ahead of one that it depends on.
CREATE FUNCTION backfill_catalog.validate_defined_order(
    p backfill_catalog.pipeline, assets backfill_catalog.backfill_asset[], reach jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    names text[] := ARRAY(SELECT unnest(depends_on || asset) FROM unnest(assets) WHERE p.depends_on_past);
BEGIN
    IF p.depends_on_past THEN
        PERFORM backfill_catalog.require_order(backfill_catalog.with_options(NULL, p),
            ARRAY(SELECT backfill_catalog.draft_asset(defined, NULL, NULL, NULL)
                  FROM backfill_catalog.asset defined
                  WHERE pipeline_id = p.pipeline_id AND name = ANY (names) ORDER BY position),
            reach, backfill_catalog.sample_of(p));
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.check_pipeline_options(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    max_lookback CONSTANT int := 1000;
BEGIN
    PERFORM backfill_catalog.require_text('name', r.name);
    PERFORM backfill_catalog.check_options(r);
    IF NOT backfill_catalog.is_name(r.name) THEN
        RAISE invalid_name USING MESSAGE = format('"%s" cannot be the name of a pipeline', r.name),
            DETAIL = 'A name has only letters, digits, "_", "." and "-", which tells it from SQL.';
    ELSIF r.lookback > max_lookback THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('lookback must be at most %s', max_lookback);
    END IF;
END
$$;

-- The pipeline that a request redefines; all NULL if its name is free.
CREATE FUNCTION backfill_catalog.take_pipeline_name(r backfill_catalog.request)
RETURNS backfill_catalog.pipeline LANGUAGE plpgsql AS $$
DECLARE
    holder oid;
BEGIN
    PERFORM backfill_catalog.lock_definitions();
    SELECT owner INTO holder FROM backfill_catalog.pipeline WHERE name = r.name;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF NOT pg_has_role(r.caller, holder, 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('pipeline "%s" belongs to another role', r.name),
            DETAIL = 'The names of pipelines are unique in a database.';
    END IF;
    PERFORM backfill_catalog.require_author(r.caller, holder, format('pipeline "%s"', r.name));
    RETURN backfill_catalog.take_pipeline(r.caller, r.name);
END
$$;

-- A definition is whole: what it leaves out goes back to its default. The zone alone stays, or a
-- migration that is rerun from another client would move every boundary.
CREATE FUNCTION backfill_catalog.store_pipeline(
    r backfill_catalog.request, old backfill_catalog.pipeline)
RETURNS backfill_catalog.pipeline LANGUAGE plpgsql AS $$
DECLARE
    new_schedule text := coalesce(r.schedule, 'daily');
    new_zone     text := backfill_catalog.zone(coalesce(r.timezone, old.timezone));
    p            backfill_catalog.pipeline;
BEGIN
    PERFORM backfill_catalog.interval_at(clock_timestamp(), new_schedule, new_zone);
    INSERT INTO backfill_catalog.pipeline
        (pipeline_id, name, owner, owner_name, schedule, timezone, settings, start_delay, lookback)
    SELECT nextval('backfill_catalog.definition_id_seq'), r.name, r.caller,
           pg_get_userbyid(r.caller), new_schedule, new_zone, r.settings, '0', 0
    WHERE old.pipeline_id IS NULL;

    UPDATE backfill_catalog.pipeline
    SET schedule = new_schedule, timezone = new_zone, params = r.params,
        depends_on_past = r.depends_on_past, parallelism = r.parallelism, retries = r.retries,
        retry_delay = r.retry_delay, timeout = r.timeout, max_failures = r.max_failures,
        sleep = r.sleep, max_replica_lag = r.max_replica_lag, yield_after = r.yield_after,
        hold_while = r.hold_while, settings = r.settings, gentle = r.gentle,
        on_success = r.on_success, on_failure = r.on_failure, keep_undo = nullif(r.keep_undo, '0'),
        heal = nullif(r.heal, '0'),
        start_delay = coalesce(r.start_delay, '0'), lookback = coalesce(r.lookback, 0)
    WHERE name = r.name
    RETURNING * INTO p;
    RETURN p;
END
$$;

-- What depends on the pipeline's own options: its params, its SQL and its parallelism.
CREATE FUNCTION backfill_catalog.validate_pipeline(p backfill_catalog.pipeline) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    b backfill_catalog.backfill := backfill_catalog.with_options(NULL, p);
BEGIN
    PERFORM backfill_catalog.markers(p.owner::oid, backfill_catalog.in_zone(p.settings, p.timezone),
        p.params, now(), now() + interval '1 day', p.name, NULL::text, NULL::jsonb, NULL::jsonb);
    PERFORM backfill_catalog.validate_hold_while(b);
    PERFORM backfill_catalog.warn(backfill_catalog.validate_closings(b));
    b.total_runs := p.parallelism;
    b.request := '{}';
    IF p.parallelism IS NOT NULL THEN
        PERFORM backfill_catalog.warn(backfill_catalog.option_warnings(b));
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.do_define_pipeline(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    old backfill_catalog.pipeline;
    p   backfill_catalog.pipeline;
BEGIN
    PERFORM backfill_catalog.require_usage(r.caller);
    PERFORM backfill_catalog.check_pipeline_options(r);
    old := backfill_catalog.take_pipeline_name(r);
    p := backfill_catalog.store_pipeline(r, old);
    PERFORM backfill_catalog.require_login(p.owner::oid, p.owner_name);
    PERFORM backfill_catalog.validate_pipeline(p);

    IF (p.schedule, p.timezone, p.params) IS DISTINCT FROM (old.schedule, old.timezone, old.params) THEN
        PERFORM backfill_catalog.validate_definition(
            p, backfill_catalog.assets_of_pipeline(p.pipeline_id, NULL, NULL, NULL));
        IF p.queued_until > lower(backfill_catalog.interval_at(p.queued_until, p.schedule, p.timezone)) THEN
            RAISE WARNING 'the next interval of pipeline "%" is cut short: %', p.name,
                backfill_catalog.describe_next(p)
                USING DETAIL = 'The schedule carries on from where the old one stopped.';
        END IF;
    ELSIF p.keep_undo IS NOT NULL AND old.keep_undo IS NULL THEN
        PERFORM backfill_catalog.validate_definition(
            p, backfill_catalog.assets_of_pipeline(p.pipeline_id, NULL, NULL, NULL));
    ELSIF p.depends_on_past AND old.depends_on_past IS NOT TRUE THEN
        PERFORM backfill_catalog.validate_defined_order(
            p, backfill_catalog.assets_of_pipeline(p.pipeline_id, NULL, NULL, NULL), NULL::jsonb);
    END IF;
    PERFORM backfill_catalog.note_pipeline_defined(old, p);
    PERFORM backfill_catalog.record_pipeline_action(r, p, 'define_pipeline');
END
$$;

CREATE FUNCTION backfill_catalog.do_drop_pipeline(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    p backfill_catalog.pipeline := backfill_catalog.take_pipeline(r.caller, r.name);
BEGIN
    PERFORM backfill_catalog.remove_assets(r.caller, p,
        ARRAY(SELECT dataset_id FROM backfill_catalog.asset WHERE pipeline_id = p.pipeline_id),
        format('drop pipeline "%s"', p.name));
    PERFORM backfill_catalog.remove_watches(p.pipeline_id, ARRAY(
        SELECT source_id FROM backfill_catalog.watch WHERE pipeline_id = p.pipeline_id));
    DELETE FROM backfill_catalog.schedule_activation WHERE pipeline_id = p.pipeline_id;
    DELETE FROM backfill_catalog.pipeline WHERE pipeline_id = p.pipeline_id;
    PERFORM backfill_catalog.record_pipeline_action(r, p, 'drop_pipeline');
END
$$;
