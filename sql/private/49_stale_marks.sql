-- Stale marks: adding news to them, renewing them, and reading what is stale (src/stale/README.md).

-- Disjoint marks from marks that overlap, of which those with no cause are renewals (src/stale/overlay.c).
CREATE FUNCTION backfill_catalog.overlaid(dataset bigint, layers backfill_catalog.stale_mark[])
    RETURNS SETOF backfill_catalog.stale_mark LANGUAGE c IMMUTABLE STRICT ROWS 2
    AS 'MODULE_PATHNAME', 'backfill_overlay';

CREATE FUNCTION backfill_catalog.as_layer(r backfill_catalog.renewal) RETURNS backfill_catalog.stale_mark
    LANGUAGE sql IMMUTABLE
    RETURN ROW(r.dataset_id, r.span_start, r.span_end, NULL, NULL, NULL, r.round)::backfill_catalog.stale_mark;

CREATE FUNCTION backfill_catalog.spans_of(marks backfill_catalog.stale_mark[]) RETURNS tstzmultirange
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT coalesce(range_agg(tstzrange(span_start, span_end)), '{}') FROM unnest(marks));
END
$$;

-- The stored marks that overlap a span with finite or infinite ends. They are disjoint, so the search
-- starts at the last that does not begin after it.
CREATE FUNCTION backfill_catalog.marks_within(dataset bigint, wanted tstzrange)
RETURNS SETOF backfill_catalog.stale_mark LANGUAGE sql STABLE AS $$
    SELECT * FROM backfill_catalog.stale_mark
    WHERE dataset_id = dataset AND span_end > lower(wanted) AND span_start < upper(wanted)
      AND span_start >= coalesce((SELECT max(span_start) FROM backfill_catalog.stale_mark
                                  WHERE dataset_id = dataset AND span_start <= lower(wanted)), '-infinity')
$$;

-- Turn an asset's news into marks, in a new round, and take away what its renewals cancel.
CREATE FUNCTION backfill_catalog.absorb_news(dataset bigint, waits boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    new_round bigint;
    news      backfill_catalog.news[];
    layers    backfill_catalog.stale_mark[];
    mark      backfill_catalog.stale_mark;
BEGIN
    IF NOT EXISTS (SELECT FROM backfill_catalog.news WHERE dataset_id = dataset
                   UNION ALL
                   SELECT FROM backfill_catalog.renewal WHERE dataset_id = dataset) THEN
        RETURN;
    ELSIF NOT waits THEN
        PERFORM FROM backfill_catalog.dataset d WHERE dataset_id = dataset FOR NO KEY UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            RETURN;
        END IF;
    END IF;
    -- This row's lock makes rounds commit in their order.
    UPDATE backfill_catalog.dataset d SET round = round + 1 WHERE dataset_id = dataset
    RETURNING round INTO new_round;

    WITH told AS (DELETE FROM backfill_catalog.news n WHERE dataset_id = dataset RETURNING n),
    renewed AS (DELETE FROM backfill_catalog.renewal r WHERE dataset_id = dataset RETURNING r)
    SELECT ARRAY(TABLE told), ARRAY(SELECT backfill_catalog.as_layer(r) FROM renewed) INTO news, layers;
    IF new_round IS NULL THEN
        RETURN;     -- the asset has been dropped
    ELSIF cardinality(news) > 0 THEN
        layers := layers || backfill_catalog.marks_of(dataset, news, new_round, false);
    END IF;
    IF layers = '{}' THEN
        RETURN;
    END IF;

    FOR mark IN
        SELECT DISTINCT m.* FROM unnest(backfill_catalog.spans_of(layers)) span,
                                 backfill_catalog.marks_within(dataset, span) m
    LOOP
        DELETE FROM backfill_catalog.stale_mark WHERE (dataset_id, span_start) = (dataset, mark.span_start);
        layers := array_append(layers, mark);
    END LOOP;
    INSERT INTO backfill_catalog.stale_mark SELECT * FROM backfill_catalog.overlaid(dataset, layers);
END
$$;

-- Bring an asset's marks up to date. Returns false if a lock was in the way for too long.
CREATE FUNCTION backfill_catalog.catch_up(id bigint, dataset bigint, waits boolean) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '100 ms' AS $$
BEGIN
    PERFORM backfill_catalog.hand_out(id, waits);
    PERFORM backfill_catalog.absorb_news(dataset, waits);
    RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN false;
END
$$;

-- For a worker, before it reads anything for an attempt (src/runner/freshness.c). If it cannot catch up,
-- it goes on all the same: the interval may then stay stale although it is not.
CREATE FUNCTION backfill_catalog.begin_attempt(
    id bigint, name text, polls boolean,
    OUT is_needless boolean, OUT is_marked boolean, OUT is_outdated boolean, OUT round bigint,
    OUT is_unmarked boolean)    -- in any interval, so the answer holds for all its runs until there is news
LANGUAGE plpgsql AS $$
DECLARE
    max_tries CONSTANT int := 10;
    part       record;
    is_current boolean;
BEGIN
    SELECT tstzrange(r.interval_start, r.interval_end) AS span, b.pipeline_id, b.params,
           b.request -> 'params' AS given, a.dataset_id, a.statement,
           b.request @> '{"reprocess": "stale"}' AS redoes,
           (SELECT is_optional FROM backfill_catalog.asset_run
            WHERE (backfill_id, run_id, asset) = (r.backfill_id, id, name))
    INTO part
    FROM backfill_catalog.run r,
         LATERAL (SELECT pipeline_id, params, request FROM backfill_catalog.backfill
                  WHERE backfill_id = r.backfill_id OFFSET 0) b,
         LATERAL (SELECT dataset_id, statement FROM backfill_catalog.backfill_asset
                  WHERE (backfill_id, asset) = (r.backfill_id, name) OFFSET 0) a
    WHERE r.run_id = id;
    IF NOT FOUND OR polls AND NOT part.is_optional THEN
        RETURN;
    END IF;

    FOR try IN 1 .. max_tries LOOP
        is_current := backfill_catalog.catch_up(part.pipeline_id, part.dataset_id, true);
        EXIT WHEN is_current;
    END LOOP;

    -- One snapshot, so that a redefinition is either in this round and seen here, or neither.
    SELECT d.round, EXISTS (SELECT FROM backfill_catalog.marks_within(d.dataset_id, part.span)),
           backfill_catalog.definition_differs(part.statement, part.params, now.statement,
                                               coalesce(now.params || part.given, part.given, now.params)),
           NOT part.redoes AND NOT EXISTS (SELECT FROM backfill_catalog.stale_mark WHERE dataset_id = d.dataset_id)
    INTO round, is_marked, is_outdated, is_unmarked
    FROM backfill_catalog.dataset d,
         LATERAL (SELECT statement, params FROM backfill_catalog.reader
                  WHERE dataset_id = d.dataset_id OFFSET 0) now
    WHERE d.dataset_id = part.dataset_id;
    is_needless := part.is_optional AND is_current AND is_marked IS NOT TRUE;
END
$$;

-- Skip a claimed asset that is not stale. It makes no attempt, and its coverage stays as it is.
-- The caller holds the backfill's lock.
CREATE FUNCTION backfill_catalog.pass_over(id bigint, token int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r backfill_catalog.run := backfill_catalog.claimed_run(id, token);
BEGIN
    UPDATE backfill_catalog.asset_run
    SET status = 'skipped', waiting_on = NULL, waiting_since = NULL, sqlstate = NULL, error = NULL
    WHERE (backfill_id, run_id, asset) = (r.backfill_id, r.run_id, r.asset);
    UPDATE backfill_catalog.run SET asset = NULL, attempt_started_at = NULL WHERE run_id = r.run_id;
END
$$;

-- Somebody vouches that these spans of a dataset have been loaded, by a mark or by publishing them.
CREATE FUNCTION backfill_catalog.take_as_loaded(dataset bigint, spans tstzmultirange) RETURNS void
LANGUAGE plpgsql STRICT AS $$
DECLARE
    id bigint := (SELECT pipeline_id FROM backfill_catalog.asset WHERE dataset_id = dataset);
BEGIN
    -- An older snapshot could miss a reader, and so must hand nothing out.
    IF current_setting('transaction_isolation') = 'read committed' THEN
        PERFORM backfill_catalog.hand_out_asset(dataset, false);
        PERFORM backfill_catalog.catch_up(id, dataset, false)
        FROM backfill_catalog.pipeline WHERE pipeline_id = id AND backfill_catalog.is_plain_session(owner::oid);
    END IF;
    INSERT INTO backfill_catalog.renewal (dataset_id, span_start, span_end, round)
    SELECT dataset, lower(span), upper(span), round
    FROM backfill_catalog.dataset d, unnest(spans) span WHERE dataset_id = dataset AND id IS NOT NULL;
    PERFORM backfill_catalog.announce_change(dataset, spans);
END
$$;

-- Time that holds rows of an asset's: it is covered, or was until a redo failed.
CREATE FUNCTION backfill_catalog.loaded_within(dataset bigint, wanted tstzmultirange)
RETURNS tstzmultirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    o backfill_catalog.outcomes := backfill_catalog.outcomes_within(dataset, wanted);
BEGIN
    RETURN coalesce(o.covered + o.lapsed, '{}');
END
$$;

-- What is stale in a pipeline within a span, whose ends may be infinite but not missing. It writes nothing,
-- and has one snapshot, in which each change is in exactly one of the tables that it passes through.
CREATE FUNCTION backfill_catalog.stale_marks(id bigint, wanted tstzrange, may_guess boolean)
RETURNS SETOF backfill_catalog.stale_mark LANGUAGE plpgsql STABLE AS $$
DECLARE
    a      record;
    marks  backfill_catalog.stale_mark[];
    loaded tstzmultirange;
BEGIN
    FOR a IN
        SELECT dataset_id, news, (SELECT round FROM backfill_catalog.dataset WHERE dataset_id = asset.dataset_id)
        FROM backfill_catalog.asset
        LEFT JOIN (SELECT dataset_id, array_agg(n) AS news FROM backfill_catalog.pending_news(id) n
                   GROUP BY dataset_id) pending USING (dataset_id)
        WHERE pipeline_id = id ORDER BY position
    LOOP
        marks := ARRAY(SELECT m FROM backfill_catalog.overlaid(a.dataset_id, ARRAY(
                     SELECT m FROM backfill_catalog.marks_within(a.dataset_id, wanted) m
                     UNION ALL
                     SELECT backfill_catalog.as_layer(r) FROM backfill_catalog.renewal r
                     WHERE dataset_id = a.dataset_id)
                 || backfill_catalog.marks_of(a.dataset_id, a.news, a.round + 1, may_guess)) m);
        CONTINUE WHEN marks = '{}';
        loaded := backfill_catalog.loaded_within(
            a.dataset_id, backfill_catalog.spans_of(marks) * multirange(wanted));
        RETURN QUERY
        SELECT dataset_id, lower(span), upper(span), cause, since, latest, round
        FROM unnest(marks), tstzrange(span_start, span_end) marked,
             -- An intersection takes as long as "loaded" is, and a test of containment does not.
             unnest(CASE WHEN loaded @> marked THEN multirange(marked)
                         WHEN loaded && marked THEN loaded * multirange(marked) END) span;
    END LOOP;
END
$$;
