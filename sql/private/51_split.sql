-- Drafts that go by key or by value, in place of time. A run's keys or values are its *piece*, and
-- what they are of is the backfill's *splitting* (src/split/piece.h).

-- These three act as "role" (src/api/pieces.c).

-- The statement with :in_batch added, unless it has a key marker.
CREATE FUNCTION backfill_catalog.with_batch_condition(
    role oid, settings jsonb, params jsonb, splitting jsonb, statement text) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_with_batch_condition';

-- The first so many batches, and then the rest as one more piece if there is any.
CREATE FUNCTION backfill_catalog.draw_batches(
    role oid, settings jsonb, splitting jsonb, size bigint, how_many bigint,
    OUT pieces jsonb[], OUT estimated_keys bigint)
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_draw_batches';

CREATE FUNCTION backfill_catalog.read_each(
    role oid, settings jsonb, params jsonb, query text, most bigint,
    OUT splitting jsonb, OUT pieces jsonb[])
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_read_each';

CREATE FUNCTION backfill_catalog.goes_by_time(r backfill_catalog.request) RETURNS boolean
    LANGUAGE sql IMMUTABLE RETURN r.over IS NULL AND r.for_each IS NULL;

-- Refuse a request that mixes two ways to split.
CREATE FUNCTION backfill_catalog.require_one_split(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ranged  text := CASE WHEN r.start_at IS NOT NULL THEN 'start_at' WHEN r.end_at IS NOT NULL THEN 'end_at'
                         WHEN r.ranges IS NOT NULL THEN 'ranges' END;
    timed   text := coalesce(ranged, CASE
        WHEN r.dates IS NOT NULL THEN 'dates' WHEN r.step IS NOT NULL THEN 'step'
        WHEN r.schedule IS NOT NULL THEN 'schedule' WHEN r.newest_first THEN 'newest_first' END);
    batched text := CASE WHEN r.key_columns IS NOT NULL THEN 'key_columns'
                         WHEN r.batch_size IS NOT NULL THEN 'batch_size'
                         WHEN r.batch_time IS NOT NULL THEN 'batch_time' END;
    own     text := CASE WHEN r.over IS NOT NULL THEN 'over' WHEN r.for_each IS NOT NULL THEN 'for_each' END;
    pair    text[] := CASE WHEN r.over IS NOT NULL AND r.for_each IS NOT NULL THEN '{over, for_each}'
                           WHEN own IS NOT NULL AND timed IS NOT NULL THEN ARRAY[own, timed]
                           WHEN r.dates IS NOT NULL AND ranged IS NOT NULL THEN ARRAY['dates', ranged] END;
BEGIN
    IF pair IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s cannot be combined with %s', pair[1], pair[2]),
            DETAIL = 'Work is split in one way: by a range of time, by dates, over a table or for each row.';
    ELSIF batched IS NOT NULL AND r.over IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = batched || ' needs over',
            HINT = 'Name the table to split by key, as in over => ''orders''.';
    ELSIF r.for_each ~ '^\s*\{[^{]' THEN
        RAISE syntax_error USING MESSAGE = 'for_each is a query, not a list',
            HINT = 'Write it as SELECT unnest(ARRAY[1, 2]) AS shop, and use :shop in the SQL.';
    ELSIF own IS NOT NULL AND backfill_catalog.is_name(r.work) THEN
        RAISE invalid_parameter_value USING MESSAGE = own || ' needs SQL, not the name of a pipeline',
            DETAIL = 'Pipelines go by time.';
    END IF;
END
$$;

-- For backfill_alter too. Without either, batches size themselves as they did, or else to 200 ms.
CREATE FUNCTION backfill_catalog.with_batch_size(b backfill_catalog.backfill, size int, aim interval)
RETURNS backfill_catalog.backfill LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    b.batch_size := size;
    b.batch_time := CASE WHEN size IS NULL THEN coalesce(aim, b.batch_time, '200 ms') END;
    RETURN b;
END
$$;

CREATE FUNCTION backfill_catalog.confined_to_batch(
    b backfill_catalog.backfill, a backfill_catalog.backfill_asset)
RETURNS backfill_catalog.backfill_asset LANGUAGE plpgsql AS $$
BEGIN
    IF b.splitting ? 'table' THEN
        a.statement := backfill_catalog.with_batch_condition(
            b.owner::oid, a.settings, b.params, b.splitting, a.statement);
    END IF;
    RETURN a;
END
$$;

-- Add the splitting to a draft. The pieces are all the rows of for_each, or else the first so many
-- batches and the rest; with NULL, just an example. They may be many, so the draft holds a sample.
CREATE FUNCTION backfill_catalog.draft_pieces(
    r backfill_catalog.request, INOUT draft backfill_catalog.draft, batches bigint, OUT pieces jsonb[])
LANGUAGE plpgsql AS $$
DECLARE
    example_size CONSTANT int := 1000;
    most     bigint := current_setting('backfill.max_runs');
    b        backfill_catalog.backfill := draft.backfill;
    settings jsonb := backfill_catalog.in_zone(r.settings, b.timezone);
    names    text;
    found    record;
BEGIN
    IF r.over IS NULL THEN
        SELECT * INTO found FROM backfill_catalog.read_each(r.caller, settings, b.params, r.for_each, most);
        b.splitting := found.splitting || jsonb_build_object('query', r.for_each);
    ELSE
        b.splitting := backfill_catalog.splitting_by_key(r);
        b := backfill_catalog.with_batch_size(b, r.batch_size, r.batch_time);
        draft.assets := ARRAY[backfill_catalog.confined_to_batch(b, draft.assets[1])];
        SELECT * INTO found FROM backfill_catalog.draw_batches(
            r.caller, settings, b.splitting, least(r.batch_size, example_size), 1::bigint);
        b.estimated_keys := found.estimated_keys;
        IF b.estimated_keys / r.batch_size > most THEN
            RAISE program_limit_exceeded USING
                MESSAGE = format('batch_size %s would make about %s runs, and the limit is %s',
                                 r.batch_size, b.estimated_keys / r.batch_size, most),
                HINT = 'Raise batch_size or backfill.max_runs, or leave batch_size out.';
        ELSIF batches IS NOT NULL THEN
            SELECT * INTO found FROM backfill_catalog.draw_batches(
                r.caller, settings, b.splitting, coalesce(r.batch_size, example_size), batches);
        END IF;
    END IF;
    pieces := found.pieces;

    names := (SELECT string_agg(c ->> 'name', ', ') FROM jsonb_array_elements(b.splitting -> 'columns') c);
    b.split := CASE WHEN r.over IS NULL THEN 'for each ' || names
                    ELSE format('%s by %s', (SELECT relname FROM pg_class WHERE oid = r.over), names) END;
    b.ranges := '{}';
    b.aligned_to := 'none';
    b.left_out := 0;
    b.total_runs := cardinality(pieces);
    draft.backfill := b;
    draft.pieces := pieces[:backfill_catalog.sample_size()];
    draft.sample := array_fill(NULL::tstzrange, ARRAY[greatest(cardinality(draft.pieces), 2)]);
    draft.is_empty := true;
END
$$;

-- 'about 2,000,000 rows of orders by id, in batches of about 200 ms'
CREATE FUNCTION backfill_catalog.describe_pieces(b backfill_catalog.backfill) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    thousands CONSTANT text := 'FM999,999,999,999,999,990';
    digits    int := length(b.estimated_keys::text);
BEGIN
    IF b.estimated_keys IS NULL THEN
        RETURN format('%s, one %s', backfill_catalog.count_of(b.total_runs, 'run'::text), b.split);
    END IF;
    RETURN format('about %s rows of %s, in batches of %s',
        to_char(round(b.estimated_keys, least(2 - digits, 0)), thousands), b.split,
        coalesce(to_char(b.batch_size, thousands),
                 'about ' || to_char(extract(epoch FROM b.batch_time) * 1000, thousands) || ' ms'));
END
$$;
