-- What the text and the HTML report share.
--
-- The reports run as their caller and read only the public views, so they can show nothing that
-- the caller could not query. Their bodies are SQL-standard, which binds every name now: the
-- caller needs no USAGE on backfill_catalog, and the caller's search_path has no say.
--
-- 99_privileges.sql lets anyone execute every function that the reports call, directly or not.

CREATE FUNCTION backfill_catalog.report_status(id bigint, page int DEFAULT 1)
    RETURNS @extschema@.backfill_status
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    b record;
BEGIN
    IF id IS NULL OR page IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = format(
            '%s must not be null', CASE WHEN id IS NULL THEN 'backfill_id' ELSE 'page' END);
    END IF;
    IF page < 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'page must be at least 1';
    END IF;
    SELECT * INTO b FROM @extschema@.backfill_status WHERE backfill_id = id;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('backfill %s does not exist', id);
    END IF;
    RETURN b;
END
$$;

-- Minutes ahead of UTC.
CREATE FUNCTION backfill_catalog.report_offset(at timestamptz, timezone text) RETURNS int
    LANGUAGE sql STABLE
    RETURN extract(epoch FROM backfill_catalog.local_time(at, timezone)
                              - timezone('UTC', at)) / 60;

CREATE FUNCTION backfill_catalog.report_ranges(ranges tstzmultirange, timezone text) RETURNS text
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'backfill_report_ranges';

-- What the caller has to write before a name of ours: the schema and a dot, or nothing.
CREATE FUNCTION backfill_catalog.report_prefix() RETURNS text
    LANGUAGE sql STABLE
    RETURN left('@extschema@.backfill_runs'::regclass::text, -length('backfill_runs'));

-- Whether a backfill by key may have keys that are not drawn yet. However many they are, they count
-- as one run, so a share of the runs then says nothing about a share of the work.
CREATE FUNCTION backfill_catalog.report_may_grow(b @extschema@.backfill_status) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN b.over IS NOT NULL AND EXISTS (
        SELECT FROM @extschema@.backfill_runs
        WHERE backfill_id = b.backfill_id AND status IN ('queued', 'running', 'cancelled')
          AND label NOT IN ('on_success', 'on_failure'));

CREATE FUNCTION backfill_catalog.report_no_runs(b @extschema@.backfill_status) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN 'There are no runs' || CASE
        WHEN b.kind = 'undo' THEN ': nothing was left to undo.'
        WHEN b.over IS NOT NULL THEN ': the table was empty.'
        WHEN b.for_each IS NOT NULL THEN ': for_each returned no rows.' ELSE '.' END;

-- Labels are looked up for the runs that are shown. A scan would make one for every run.
CREATE FUNCTION backfill_catalog.report_label(id bigint, run bigint) RETURNS text
    LANGUAGE sql STABLE
    RETURN (SELECT label FROM @extschema@.backfill_runs WHERE backfill_id = id AND run_id = run);

-- The runs that have succeeded and been taken back, to which the reports give the status 'undone'.
-- Reading that column costs a lookup for each run, which only a backfill with keep_undo is to pay.
CREATE FUNCTION backfill_catalog.report_undone(b @extschema@.backfill_status) RETURNS SETOF bigint
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT run_id FROM @extschema@.backfill_runs
    WHERE b.keep_undo IS NOT NULL AND backfill_id = b.backfill_id AND status = 'success' AND undone;
END;

-- The runs in order, so many to a bucket. Those that are undone also count under "success".
CREATE FUNCTION backfill_catalog.report_buckets(b @extschema@.backfill_status, size bigint)
    RETURNS TABLE (
        n bigint, interval_start timestamptz, interval_end timestamptz, runs bigint,
        queued bigint, running bigint, success bigint, failed bigint, cancelled bigint, undone bigint,
        rows_inserted numeric, rows_updated numeric, rows_deleted numeric,
        longest interval, slowest_run bigint, failed_run bigint, first_run bigint, last_run bigint)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT r.n, min(r.interval_start), max(r.interval_end), count(*),
           count(*) FILTER (WHERE status = 'queued'), count(*) FILTER (WHERE status = 'running'),
           count(*) FILTER (WHERE status = 'success'), count(*) FILTER (WHERE status = 'failed'),
           count(*) FILTER (WHERE status = 'cancelled'),
           count(*) FILTER (WHERE run_id IN (SELECT backfill_catalog.report_undone(b))),
           sum(r.rows_inserted), sum(r.rows_updated), sum(r.rows_deleted), max(duration),
           -(max(ARRAY[coalesce(date_part('epoch', duration), -1), -run_id]))[2]::bigint,
           min(run_id) FILTER (WHERE status = 'failed'), min(run_id), max(run_id)
    FROM (SELECT (row_number() OVER (ORDER BY run_id) - 1) / size AS n, *
          FROM @extschema@.backfill_runs WHERE backfill_id = b.backfill_id) r
    GROUP BY r.n;
END;

-- Lines of SQL that retry these failed runs and no others. "too_many" is the condition that stands
-- in for a long list. Of several runs, one that has succeeded by the time it is pasted is left alone.
CREATE FUNCTION backfill_catalog.report_retry(
    b @extschema@.backfill_status, runs bigint[], too_many text[]) RETURNS text[]
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT CASE
        WHEN cardinality(runs) = 1 THEN
            ARRAY[format('SELECT %sbackfill_retry(%s, %s);', prefix, b.backfill_id, runs[1])]
        -- Without run_id it would also take runs that are cancelled or undone, or have yet to fail.
        WHEN cardinality(runs) = b.failed_runs AND b.cancelled_runs = 0 AND b.keep_undo IS NULL
             AND b.finished_at IS NOT NULL THEN
            ARRAY[format('SELECT %sbackfill_retry(%s);', prefix, b.backfill_id)]
        ELSE ARRAY[format('SELECT sum(%sbackfill_retry(%s, run_id))', prefix, b.backfill_id),
                   format('FROM %sbackfill_runs r WHERE backfill_id = %s AND status = ''failed''',
                          prefix, b.backfill_id)]
             || CASE WHEN cardinality(runs) > 20 THEN too_many
                     ELSE ARRAY[format('AND run_id IN (%s);', array_to_string(runs, ', '))] END END
    FROM backfill_catalog.report_prefix() prefix;
END;

-- Which assets of a pipeline have failed in these runs, as 'asset a' or 'assets a, b'.
-- A NULL message stands for any.
CREATE FUNCTION backfill_catalog.report_failed_assets(id bigint, runs bigint[], message text)
    RETURNS text
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT CASE count(DISTINCT asset) WHEN 1 THEN 'asset ' ELSE 'assets ' END
           || string_agg(DISTINCT asset, ', ' ORDER BY asset)
    FROM unnest(runs) run, LATERAL (
        SELECT asset FROM @extschema@.backfill_asset_runs
        WHERE backfill_id = id AND run_id = run AND status = 'failed'
          AND (message IS NULL OR error = message) OFFSET 0) failed;
END;

-- The failed runs grouped by error, most frequent first. Errors with no SQLSTATE, which are for want
-- of other runs, come last. Beyond the first five, all are one group whose error is NULL.
-- A group names its first runs and its last.
CREATE FUNCTION backfill_catalog.report_failures(b @extschema@.backfill_status)
    RETURNS TABLE (
        n bigint, sqlstate text, error text, runs bigint, first_runs bigint[], last_run bigint,
        assets text, retry text[])
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH by_error AS (
        SELECT row_number() OVER (ORDER BY min(r.sqlstate) IS NULL, count(*) DESC, min(run_id)) AS place,
               min(r.sqlstate) AS sqlstate, r.error, min(run_id) AS first_run, array_agg(run_id) AS ids
        FROM @extschema@.backfill_runs r
        WHERE backfill_id = b.backfill_id AND status = 'failed' AND b.failed_runs > 0
        GROUP BY r.error
    ), failure AS (
        SELECT least(place, 6) AS n, array_agg(id ORDER BY id) AS ids
        FROM by_error, unnest(ids) id GROUP BY 1
    )
    -- Many runs are found by the error of one, which needs no quoting.
    SELECT f.n, e.sqlstate, e.error, cardinality(f.ids), f.ids[:8], f.ids[cardinality(f.ids)],
           CASE WHEN b.pipeline IS NOT NULL
                THEN backfill_catalog.report_failed_assets(b.backfill_id, f.ids, e.error) END,
           backfill_catalog.report_retry(b, f.ids, CASE WHEN e.place IS NOT NULL
               THEN ARRAY[format('AND error = (SELECT error FROM %sbackfill_runs WHERE run_id = %s);',
                                 prefix, e.first_run)]
               ELSE ARRAY[format('AND NOT EXISTS (SELECT FROM %sbackfill_runs', prefix),
                          format('WHERE error = r.error AND run_id IN (%s));',
                                 (SELECT string_agg(first_run::text, ', ' ORDER BY place)
                                  FROM by_error WHERE place < f.n))] END)
    FROM failure f LEFT JOIN by_error e ON e.place = f.n AND f.n < 6,
         backfill_catalog.report_prefix() prefix;
END;

-- Whether an asset that failed here has been loaded since, so that a retry would load it again.
CREATE FUNCTION backfill_catalog.report_loaded_since(b @extschema@.backfill_status) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN b.pipeline IS NOT NULL AND b.failed_runs > 0 AND EXISTS (
        SELECT FROM (SELECT asset, range_agg(tstzrange(interval_start, interval_end)) AS spans
                     FROM @extschema@.backfill_asset_runs
                     WHERE backfill_id = b.backfill_id AND status = 'failed' GROUP BY asset) f
        WHERE spans && (SELECT covered FROM @extschema@.backfill_coverage
                        WHERE pipeline = b.pipeline AND asset = f.asset));

-- The undos of a backfill that still exist, and the arguments that they were given.
CREATE FUNCTION backfill_catalog.report_undos(id bigint)
    RETURNS TABLE (undo_id bigint, status text, is_finished boolean, run bigint, on_conflict text)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT u.backfill_id, u.status, u.finished_at IS NOT NULL, a.run_id, a.detail ->> 'on_conflict'
    FROM @extschema@.backfill_audit a, LATERAL (
        SELECT backfill_id, status, finished_at FROM @extschema@.backfill_status
        WHERE backfill_id = (a.detail ->> 'undo')::bigint OFFSET 0) u
    WHERE a.backfill_id = id AND a.action = 'undo';
END;

-- How many runs are undone and how many could yet be, and whether backfill_undo would start now:
-- the state is 'possible', 'unfinished', 'undoing' or 'expired'. Without keep_undo there is no row.
CREATE FUNCTION backfill_catalog.report_undo(b @extschema@.backfill_status)
    RETURNS TABLE (state text, undone bigint, remaining bigint)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT CASE WHEN EXISTS (SELECT FROM backfill_catalog.report_undos(b.backfill_id)
                             WHERE NOT is_finished) THEN 'undoing'
                WHEN b.undo_expires_at <= statement_timestamp() THEN 'expired'
                WHEN b.finished_at IS NULL THEN 'unfinished' ELSE 'possible' END, runs.*
    FROM (SELECT count(*) FILTER (WHERE undone AND status = 'success'), count(*) FILTER (WHERE NOT undone)
          FROM @extschema@.backfill_runs
          WHERE backfill_id = b.backfill_id AND b.keep_undo IS NOT NULL) runs
    WHERE b.keep_undo IS NOT NULL;
END;
