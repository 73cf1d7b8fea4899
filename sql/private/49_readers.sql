-- Asking an asset's reach about changes (src/api/staleness.c). That is done as its owner, and locks its
-- tables for a moment.

-- An asset as it is defined now (src/stale/reader.h).
CREATE VIEW backfill_catalog.reader AS
SELECT a.dataset_id, p.pipeline_id, p.name AS pipeline, a.name AS asset, a.position, p.owner::oid,
       backfill_catalog.in_zone(a.settings, p.timezone) AS settings, a.statement, p.params, p.schedule,
       p.timezone, a.reads_back, a.reads_ahead, a.depends_on_past OR p.depends_on_past AS depends_on_past,
       'unordered' = ANY (a.allow) AS is_unordered, a.touches IS NOT NULL AS was_analyzed
FROM backfill_catalog.asset a JOIN backfill_catalog.pipeline p USING (pipeline_id);

-- All NULL if the asset is gone.
CREATE FUNCTION backfill_catalog.reader_of(dataset bigint) RETURNS backfill_catalog.reader
LANGUAGE plpgsql STABLE AS $$
DECLARE
    r backfill_catalog.reader;
BEGIN
    SELECT * INTO r FROM backfill_catalog.reader WHERE dataset_id = dataset;
    IF FOUND THEN
        PERFORM backfill_catalog.require_plain_session(r.owner, r.pipeline);
    END IF;
    RETURN r;
END
$$;

-- The marks that news means. Their dataset_id and round are 0.
-- With "may_guess", a table that is locked raises no error.
CREATE FUNCTION backfill_catalog.map_news(
    role oid, settings jsonb, r backfill_catalog.reader, news backfill_catalog.news[],
    loaded_until timestamptz, may_guess boolean)
    RETURNS SETOF backfill_catalog.stale_mark LANGUAGE c STABLE STRICT ROWS 2
    AS 'MODULE_PATHNAME', 'backfill_map_news';

-- What an asset's runs in a span may write, as asset_change.writes has it.
-- "staged" are the tables that its pipeline empties.
CREATE FUNCTION backfill_catalog.writes_within(
    role oid, settings jsonb, r backfill_catalog.reader, span_start timestamptz, span_end timestamptz,
    staged text[])
    RETURNS text[] LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'backfill_writes_within';

CREATE TYPE backfill_catalog.tables AS (touched text[], written text[], emptied text[]);

CREATE FUNCTION backfill_catalog.tables_of(role oid, settings jsonb, r backfill_catalog.reader)
    RETURNS backfill_catalog.tables LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'backfill_tables_of';

CREATE FUNCTION backfill_catalog.reading_of(
    role oid, settings jsonb, r backfill_catalog.reader, relation oid, time_column text)
    RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'backfill_reading_of';

-- How an asset is seen to read a source: 'limited' by its time column, 'unlimited', or NULL if not at all.
CREATE FUNCTION backfill_catalog.reads_of(dataset bigint, id bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    r backfill_catalog.reader := backfill_catalog.reader_of(dataset);
BEGIN
    RETURN (SELECT backfill_catalog.reading_of(r.owner, r.settings, r, relation::oid, time_column::text)
            FROM backfill_catalog.source WHERE source_id = id AND r.dataset_id IS NOT NULL);
END
$$;

-- The time outside which an asset has loaded nothing, and is about to load nothing; NULL if that is all.
CREATE FUNCTION backfill_catalog.horizon(dataset bigint, OUT span_start timestamptz, OUT span_end timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT min(first), max(last)
    FROM (SELECT span_start, span_end FROM backfill_catalog.coverage WHERE dataset_id = dataset
          UNION ALL
          SELECT lower(ranges), upper(ranges) FROM backfill_catalog.backfill
          WHERE state IN ('active', 'paused')
            AND pipeline_id = (SELECT pipeline_id FROM backfill_catalog.asset WHERE dataset_id = dataset)
         ) spans (first, last)
$$;

-- The marks that an asset's news means, in a given round. They may overlap.
CREATE FUNCTION backfill_catalog.marks_of(
    dataset bigint, news backfill_catalog.news[], new_round bigint, may_guess boolean)
RETURNS backfill_catalog.stale_mark[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    marks        backfill_catalog.stale_mark[];
    to_map       backfill_catalog.news[];
    stages       boolean;
    loaded_until timestamptz := '-infinity';
    r            backfill_catalog.reader;
BEGIN
    SELECT array_agg(ROW(dataset, span_start, span_end, origin, changed_at, changed_at, new_round)
                     ::backfill_catalog.stale_mark) FILTER (WHERE origin IN ('definition', 'manual')),
           array_agg(n ORDER BY source::bigint, origin COLLATE "C", low)
               FILTER (WHERE origin NOT IN ('definition', 'manual')),
           bool_or(origin = 'itself' AND 'stage' = ANY (writes))
    INTO marks, to_map, stages FROM unnest(news) n;
    IF to_map IS NULL THEN
        RETURN coalesce(marks, '{}');
    ELSIF stages THEN
        loaded_until := (SELECT coalesce(upper(covered), '-infinity')
                         FROM backfill_catalog.dataset_outcomes WHERE dataset_id = dataset);
    END IF;
    r := backfill_catalog.reader_of(dataset);
    RETURN marks || ARRAY(
        SELECT ROW(dataset, span_start, span_end, cause, since, latest, new_round)::backfill_catalog.stale_mark
        FROM backfill_catalog.map_news(r.owner, r.settings, r, to_map, loaded_until, may_guess));
END
$$;

-- Tell the readers of a dataset that something other than a run of its asset has changed these spans.
CREATE FUNCTION backfill_catalog.announce_change(dataset bigint, spans tstzmultirange) RETURNS void
LANGUAGE plpgsql STRICT SET lock_timeout = '100 ms' AS $$
DECLARE
    span   tstzrange;
    r      backfill_catalog.reader;
    writes text[];
BEGIN
    FOR span IN SELECT unnest(spans) LOOP
        BEGIN
            r := backfill_catalog.reader_of(dataset);
            writes := backfill_catalog.writes_within(r.owner, r.settings, r, lower(span), upper(span),
                (backfill_catalog.tables_of(r.owner, r.settings, r)).emptied);
        EXCEPTION WHEN lock_not_available OR insufficient_privilege THEN
            writes := NULL;
        END;
        INSERT INTO backfill_catalog.asset_change (dataset_id, span_start, span_end, changed_at, writes)
        SELECT dataset, lower(span), upper(span), clock_timestamp(), writes
        FROM backfill_catalog.dataset d WHERE dataset_id = dataset;
    END LOOP;
END
$$;
