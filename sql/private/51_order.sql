-- What users are told of the order of runs, and the requests that no order could finish.

-- What src/api/order.c looks at.
CREATE TYPE backfill_catalog.work AS (
    backfill backfill_catalog.backfill,
    assets   backfill_catalog.backfill_asset[],     -- by position, with the backfill's zone
    reach    text[]                                 -- of each; '' if it is yet to be read
);

CREATE FUNCTION backfill_catalog.work_of(
    b backfill_catalog.backfill, assets backfill_catalog.backfill_asset[], reach jsonb)
RETURNS backfill_catalog.work LANGUAGE plpgsql STABLE AS $$
DECLARE
    a backfill_catalog.backfill_asset;
    w backfill_catalog.work := ROW(b, '{}', '{}');
BEGIN
    FOREACH a IN ARRAY assets LOOP
        a.settings := backfill_catalog.in_zone(a.settings, b.timezone);
        w.assets := array_append(w.assets, a);
        w.reach := array_append(w.reach, coalesce(reach ->> a.asset, ''));
    END LOOP;
    RETURN w;
END
$$;

CREATE TYPE backfill_catalog.meeting AS (
    -- 'refill' if whole runs take turns; 'serial' if each run of the asset meets the one before;
    -- 'upstream' if it reads other intervals of an upstream; otherwise 'ordered'.
    kind     text,
    asset    text,
    leader   text,      -- the asset that it follows in other runs
    meets_in text       -- the table, if that is known
);

-- The one most worth telling, or NULL if no two runs of the sample meet. It has at least two.
CREATE FUNCTION backfill_catalog.find_meeting(w backfill_catalog.work, sample tstzrange[], pieces jsonb[])
    RETURNS backfill_catalog.meeting LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_find_meeting';

-- Where whole runs take turns, the first of these assets that reads an upstream in runs that come later
-- in the queue; or NULL. meets_in is the staging table, if there is one.
CREATE FUNCTION backfill_catalog.find_reading_ahead(
    w backfill_catalog.work, sample tstzrange[], assets text[])
    RETURNS backfill_catalog.meeting
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_find_reading_ahead';

-- One of these runs, and one that has succeeded though it should have followed. They are in the
-- order of the queue.
CREATE FUNCTION backfill_catalog.find_overtaker(
    w backfill_catalog.work, runs bigint[], OUT retried bigint, OUT later bigint, OUT meets_in text)
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_find_overtaker';

-- The tables that a reach writes. NULL if there may be others.
CREATE FUNCTION backfill_catalog.tables_written(reach text) RETURNS text[]
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_tables_written';

-- Those that it is seen to read or write. NULL if some of its SQL could not be analysed.
CREATE FUNCTION backfill_catalog.tables_touched(reach text) RETURNS text[]
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_tables_touched';

-- Refuse depends_on_past where a run would have to wait for one that waits for it.
CREATE FUNCTION backfill_catalog.require_order(
    b backfill_catalog.backfill, assets backfill_catalog.backfill_asset[], reach jsonb,
    sample tstzrange[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ordered text := (SELECT min(asset) FROM unnest(assets) WHERE depends_on_past AND NOT excluded);
    judged  text[] := ARRAY(SELECT asset FROM unnest(assets)
                            WHERE depends_on <> '{}' AND NOT predates_reach AND NOT excluded);
    m       backfill_catalog.meeting;
BEGIN
    IF b.newest_first AND ordered IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('newest_first could never finish, since asset "%s" has depends_on_past', ordered),
            DETAIL = 'Each run would wait for one that comes after it in the queue.',
            HINT = 'Leave newest_first out, or exclude the asset.';
    ELSIF NOT b.depends_on_past OR judged = '{}' OR cardinality(sample) < 2 THEN
        RETURN;
    END IF;

    PERFORM backfill_catalog.require_plain_session(b.owner::oid, b.pipeline);
    m := backfill_catalog.find_reading_ahead(backfill_catalog.work_of(b, assets, reach), sample, judged);
    IF m.asset IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('depends_on_past could never finish, since asset "%s" reads later intervals '
                             'of asset "%s"', m.asset, m.leader),
            DETAIL = 'Each run would wait for the next, which waits for it.',
            HINT = 'Give depends_on_past only to the assets that need it, with backfill_define_asset.';
    END IF;
END
$$;

-- depends_on_past holds back ticks alone, so a backfill that is asked for starts whatever came before.
CREATE FUNCTION backfill_catalog.past_warnings(
    b backfill_catalog.backfill, assets backfill_catalog.backfill_asset[])
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('asset "%s" has failed in the interval before %s, and depends_on_past does not '
                      'hold back this backfill for that', a.asset,
                      backfill_catalog.describe_time(upper(o.failed), b.timezone))
        FROM (SELECT asset, dataset_id FROM unnest(assets)
              WHERE (b.depends_on_past OR depends_on_past) AND NOT excluded AND dataset_id IS NOT NULL
              OFFSET 0) a,
             backfill_catalog.outcomes_within(a.dataset_id, (
                 SELECT range_agg(tstzrange(lower(span) - interval '1 microsecond', lower(span)))
                 FROM unnest(b.ranges) span)) o
        WHERE NOT isempty(o.failed) LIMIT 1);
END
$$;

-- With a staging table, an asset cannot wait for later runs. They may have been loaded before, so
-- this is only a doubt.
CREATE FUNCTION backfill_catalog.staging_doubts(d backfill_catalog.draft) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    b     backfill_catalog.backfill := d.backfill;
    named text[] := ARRAY(SELECT asset FROM unnest(d.assets) WHERE depends_on <> '{}' AND NOT excluded);
    m     backfill_catalog.meeting;
    doubt text;
    hint  text := CASE WHEN b.newest_first THEN 'Leave newest_first out'
                       ELSE 'Exclude that asset, and backfill it afterwards' END;
BEGIN
    IF NOT b.depends_on_past AND named <> '{}' AND cardinality(d.sample) > 1 THEN
        m := backfill_catalog.find_reading_ahead(backfill_catalog.work_of(b, d.assets, d.reach),
                                                 d.sample, named);
    END IF;
    IF m.asset IS NULL THEN
        RETURN '{}';
    END IF;
    doubt := format('asset "%s" would read intervals of asset "%s" before they are loaded, since whole '
                    'runs take turns at table %s', m.asset, m.leader, m.meets_in);
    IF current_setting('backfill.strict')::boolean THEN
        RAISE EXCEPTION USING ERRCODE = 'BF010', MESSAGE = doubt, HINT = hint || '.';
    END IF;
    RETURN ARRAY[doubt || '. ' || hint];
END
$$;

-- Refuse a validated draft whose runs could not go in order, and add to its warnings.
CREATE FUNCTION backfill_catalog.validate_order(d backfill_catalog.draft)
RETURNS backfill_catalog.draft LANGUAGE plpgsql AS $$
DECLARE
    b      backfill_catalog.backfill := d.backfill;
    doubts text[];
BEGIN
    IF b.pipeline IS NOT NULL THEN
        PERFORM backfill_catalog.require_order(b, d.assets, d.reach, d.sample);
        doubts := backfill_catalog.staging_doubts(d);
        b.doubts := b.doubts || doubts;
        b.sql_warnings := b.sql_warnings || doubts || backfill_catalog.past_warnings(b, d.assets);
        d.backfill := b;
    END IF;
    RETURN d;
END
$$;

-- How many runs go at a time, and why not more. The reason is NULL if no two of them meet.
CREATE FUNCTION backfill_catalog.describe_order(
    b backfill_catalog.backfill, d backfill_catalog.draft, OUT width int, OUT reason text, OUT hint text)
LANGUAGE plpgsql AS $$
DECLARE
    alone boolean := (SELECT count(*) = 1 FROM unnest(d.assets) WHERE NOT excluded);
    m     backfill_catalog.meeting;
BEGIN
    width := CASE WHEN b.depends_on_past THEN 1 ELSE b.parallelism END;
    IF width = 1 OR b.total_runs < 2 AND b.estimated_keys IS NULL THEN
        RETURN;
    END IF;
    m := backfill_catalog.find_meeting(backfill_catalog.work_of(b, d.assets, d.reach), d.sample,
                                       coalesce(d.pieces, '{}'));
    IF m.kind = 'refill' OR m.kind = 'serial' AND alone THEN
        width := 1;
    END IF;
    reason := CASE
        WHEN m.kind = 'refill' THEN
            format('asset "%s" refills table %s for the assets after it', m.asset, m.meets_in)
        WHEN m.kind = 'serial' AND alone THEN
            format('each run meets the one before it in table %s', m.meets_in)
        WHEN m.kind = 'serial' THEN
            format('asset "%s" goes 1 at a time, since each of its runs meets the one before it in table %s',
                   m.asset, m.meets_in)
        WHEN m.kind = 'upstream' THEN
            format('asset "%s" waits for the other intervals of asset "%s" that it meets', m.asset, m.leader)
            || coalesce(' in table ' || m.meets_in, '')
        WHEN m.kind = 'ordered' THEN format('runs that meet in table %s go in order', m.meets_in) END;
    hint := CASE WHEN m.kind <> 'upstream' THEN
        'Runs meet if both may write the same rows, or one may read what the other writes. '
        'If their order does not matter, pass allow => ''{unordered}''.' END;
END
$$;

-- These runs have been requeued. Say so if that puts one of them after a run that should follow it.
CREATE FUNCTION backfill_catalog.warn_of_overtaking(id bigint, runs bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    b     backfill_catalog.backfill;
    o     record;
    doubt text;
BEGIN
    SELECT * INTO b FROM backfill_catalog.backfill WHERE backfill_id = id;
    -- The SQL is analysed as its owner, which is safe only as is_plain_session explains.
    IF runs = '{}' OR b.total_runs < 2 OR b.undoes IS NOT NULL
       OR NOT backfill_catalog.is_plain_session(b.owner::oid)
    THEN
        RETURN;
    END IF;
    SELECT * INTO o FROM backfill_catalog.find_overtaker(
        backfill_catalog.work_of(b, backfill_catalog.assets_of(id),
                                 (SELECT reach FROM backfill_catalog.activation WHERE backfill_id = id)),
        ARRAY(SELECT run FROM unnest(runs) run ORDER BY CASE WHEN b.newest_first THEN -run ELSE run END));
    IF o.retried IS NOT NULL THEN
        doubt := format('%s is retried out of order: it meets %s, which has already succeeded',
            backfill_catalog.describe_run(o.retried, NULL::text),
            backfill_catalog.describe_run(o.later, NULL::text) || coalesce(' in table ' || o.meets_in, ''));
        RAISE WARNING USING MESSAGE = doubt,
            DETAIL = 'The result may differ from that of running them in order.',
            HINT = 'To have them run in order, create a backfill of that interval and of all that read it.';
        -- The first is kept, so that backfill_wait does not end in silence.
        UPDATE backfill_catalog.backfill SET warnings = warnings || doubt, doubts = doubts || doubt
        WHERE backfill_id = id
          AND NOT EXISTS (SELECT FROM unnest(warnings) kept WHERE kept LIKE '% retried out of order:%');
    END IF;
END
$$;
