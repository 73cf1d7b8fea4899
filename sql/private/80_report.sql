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

-- The runs in order, so many to a bucket.
CREATE FUNCTION backfill_catalog.report_buckets(id bigint, size bigint)
    RETURNS TABLE (
        n bigint, interval_start timestamptz, interval_end timestamptz, runs bigint,
        queued bigint, running bigint, success bigint, failed bigint, cancelled bigint,
        rows_inserted numeric, rows_updated numeric, rows_deleted numeric,
        longest interval, slowest_run bigint, failed_run bigint, first_run bigint, last_run bigint)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT r.n, min(r.interval_start), max(r.interval_end), count(*),
           count(*) FILTER (WHERE status = 'queued'), count(*) FILTER (WHERE status = 'running'),
           count(*) FILTER (WHERE status = 'success'), count(*) FILTER (WHERE status = 'failed'),
           count(*) FILTER (WHERE status = 'cancelled'),
           sum(r.rows_inserted), sum(r.rows_updated), sum(r.rows_deleted), max(duration),
           -(max(ARRAY[coalesce(date_part('epoch', duration), -1), -run_id]))[2]::bigint,
           min(run_id) FILTER (WHERE status = 'failed'), min(run_id), max(run_id)
    FROM (SELECT (row_number() OVER (ORDER BY run_id) - 1) / size AS n, *
          FROM @extschema@.backfill_runs WHERE backfill_id = id) r
    GROUP BY r.n;
END;

-- The failed runs grouped by error, most frequent first, each with lines of SQL that retry it.
-- Those with no SQLSTATE, which failed for want of others, come last.
-- For several runs that SQL finds them by their error, which needs no quoting and no long list.
CREATE FUNCTION backfill_catalog.report_failures(b @extschema@.backfill_status, most int)
    RETURNS TABLE (
        n bigint, sqlstate text, error text, runs bigint, first_run bigint,
        first_start timestamptz, retry text[])
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT row_number() OVER (ORDER BY f.sqlstate IS NULL, f.runs DESC, f.first_run), f.*,
           CASE WHEN f.runs = 1 THEN
                    ARRAY[format('SELECT %sbackfill_retry(%s, %s);', prefix, b.backfill_id,
                                 f.first_run)]
                WHEN f.runs = b.failed_runs AND b.cancelled_runs = 0 THEN
                    ARRAY[format('SELECT %sbackfill_retry(%s);', prefix, b.backfill_id)]
                ELSE ARRAY[
                    format('SELECT sum(%sbackfill_retry(%s, run_id))', prefix, b.backfill_id),
                    format('FROM %sbackfill_runs WHERE backfill_id = %s AND status = ''failed''',
                           prefix, b.backfill_id),
                    format('AND error = (SELECT error FROM %sbackfill_runs WHERE run_id = %s);',
                           prefix, f.first_run)] END
    FROM (SELECT min(r.sqlstate) AS sqlstate, r.error, count(*) AS runs, min(run_id) AS first_run,
                 min(interval_start)
          FROM @extschema@.backfill_runs r
          WHERE backfill_id = b.backfill_id AND status = 'failed' AND b.failed_runs > 0
          GROUP BY r.error
          ORDER BY min(r.sqlstate) IS NULL, runs DESC, first_run LIMIT most) f,
         backfill_catalog.report_prefix() prefix;
END;
