-- Coverage as users meet it: publishing what was loaded from outside, and listing the gaps.

-- The dataset of a URI, which becomes the role's if it is new. It is locked against deletion.
CREATE FUNCTION backfill_catalog.dataset_of_uri(role oid, wanted text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    d backfill_catalog.dataset;
BEGIN
    LOOP
        SELECT * INTO d FROM backfill_catalog.dataset WHERE uri = wanted FOR KEY SHARE;
        EXIT WHEN FOUND;
        PERFORM backfill_catalog.pass_over_definition_ids();
        -- If a rival's row is one that the caller's snapshot can never show, this fails to serialize.
        INSERT INTO backfill_catalog.dataset (owner, uri) VALUES (role, wanted)
        ON CONFLICT (uri) DO NOTHING;
    END LOOP;
    IF NOT pg_has_role(role, d.owner, 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('uri "%s" belongs to another role', wanted),
            DETAIL = 'A URI belongs to the role that first gave it to an asset or published it.';
    END IF;
    RETURN d.dataset_id;
END
$$;

CREATE FUNCTION backfill_catalog.do_publish(r backfill_catalog.request) RETURNS tstzrange
LANGUAGE plpgsql AS $$
DECLARE
    span tstzrange;
    id   bigint;
BEGIN
    PERFORM backfill_catalog.require_usage(r.caller);
    PERFORM backfill_catalog.require_text('uri', r.uri);
    PERFORM backfill_catalog.check_options(r);
    span := backfill_catalog.span(r.start_at, r.end_at, r.timezone);
    id := backfill_catalog.dataset_of_uri(r.caller, r.uri);

    PERFORM backfill_catalog.pass_over_event_ids(ARRAY[id]);
    PERFORM backfill_catalog.record_coverage(id, multirange(span), 'covered');
    PERFORM backfill_catalog.take_as_loaded(id, multirange(span));
    PERFORM backfill_catalog.record_action(r, owner::oid, 'publish', NULL::bigint, NULL::bigint,
        backfill_catalog.arguments(r) || jsonb_build_object('span', span))
    FROM backfill_catalog.dataset WHERE dataset_id = id;
    PERFORM backfill_catalog.warn(backfill_catalog.replication_warnings());
    -- Wake the scheduler even if no run waits yet: one may be about to commit its wait, and it is
    -- the scheduler that compacts coverage.
    PERFORM backfill_catalog.wake_scheduler();
    RETURN span;
END
$$;

CREATE FUNCTION backfill_catalog.do_gaps(r backfill_catalog.request)
RETURNS TABLE (asset text, gap_start timestamptz, gap_end timestamptz, reason text)
LANGUAGE plpgsql AS $$
DECLARE
    p      backfill_catalog.pipeline;
    wanted tstzmultirange;
BEGIN
    PERFORM backfill_catalog.require_text('pipeline', r.pipeline);
    SELECT * INTO p FROM backfill_catalog.pipeline WHERE name = r.pipeline;
    PERFORM backfill_catalog.require_visible(r.caller, p.owner::oid, format('pipeline "%s"', r.pipeline));
    wanted := multirange(backfill_catalog.span(r.start_at, r.end_at, p.timezone));

    RETURN QUERY
    SELECT a.name, lower(gap), upper(gap), kind.reason
    FROM backfill_catalog.asset a
    CROSS JOIN LATERAL backfill_catalog.outcomes_within(a.dataset_id, wanted) o,
         LATERAL (VALUES ('missing', wanted - o.covered - o.failed - o.skipped),
                         ('failed', wanted * o.failed), ('skipped', wanted * o.skipped))
             AS kind (reason, spans),
         unnest(kind.spans) gap
    WHERE a.pipeline_id = p.pipeline_id
    ORDER BY a.position, gap;
END
$$;
