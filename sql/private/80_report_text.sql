-- The text report. Each section is an array of lines, at most 78 columns wide so that psql's frame
-- fits in 80. What we add is ASCII, which every encoding and terminal has.

-- The only way in for users' text. A NULL body gives no lines.
CREATE FUNCTION backfill_catalog.report_wrap(label text, body text, max_lines int DEFAULT 3)
    RETURNS text[]
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'backfill_report_wrap';

CREATE FUNCTION backfill_catalog.report_number(n numeric) RETURNS text
    LANGUAGE sql STABLE
    RETURN to_char(n, 'FM999,999,999,999,999,999,990');

CREATE FUNCTION backfill_catalog.report_count(n bigint, noun text) RETURNS text
    LANGUAGE sql STABLE
    RETURN backfill_catalog.report_number(n) || ' ' || noun || CASE n WHEN 1 THEN '' ELSE 's' END;

CREATE FUNCTION backfill_catalog.report_duration(duration interval) RETURNS text
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT CASE WHEN s > 0 AND s < 0.0001 THEN '<0.1 ms'
                WHEN s < 0.01 THEN trunc(s * 1000, 1)::text || ' ms'
                WHEN s < 1 THEN trunc(s * 1000)::text || ' ms'
                WHEN s < 60 THEN trunc(s, 1)::text || ' s'
                WHEN s < 3600 THEN format('%s min %s s', div(s, 60), trunc(s % 60))
                WHEN s < 86400 THEN format('%s h %s min', div(s, 3600), div(s % 3600, 60))
                WHEN s >= 86400 THEN format('%s d %s h', div(s, 86400), div(s % 86400, 3600)) END
    FROM extract(epoch FROM duration) s;
END;

CREATE FUNCTION backfill_catalog.report_time(
    at timestamptz, timezone text, pattern text DEFAULT 'YYYY-MM-DD HH24:MI:SS') RETURNS text
    LANGUAGE sql STABLE
    RETURN to_char(backfill_catalog.local_time(at, timezone), pattern);

-- The shortest to_char() pattern that loses nothing of these instants.
CREATE FUNCTION backfill_catalog.report_pattern(instants timestamptz[], timezone text) RETURNS text
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT 'YYYY-MM-DD' || CASE WHEN every(t = date_trunc('day', t)) THEN ''
                                WHEN every(t = date_trunc('minute', t)) THEN ' HH24:MI'
                                WHEN every(t = date_trunc('second', t)) THEN ' HH24:MI:SS'
                                WHEN every(t = date_trunc('millisecond', t)) THEN ' HH24:MI:SS.MS'
                                ELSE ' HH24:MI:SS.US' END
    FROM unnest(instants) at, backfill_catalog.local_time(at, timezone) t;
END;

-- As ' (UTC-4)' or ' (UTC+5:30)'. A bare '-04:00' after a time would read as the end of a span.
CREATE FUNCTION backfill_catalog.report_utc(minutes int) RETURNS text
    LANGUAGE sql STABLE STRICT
    RETURN format(' (UTC%s%s%s)', CASE WHEN minutes < 0 THEN '-' ELSE '+' END, abs(minutes) / 60,
                  to_char(nullif(abs(minutes) % 60, 0), 'FM":"00'));

-- Whether the clock changes within an hour of these times. Only offsets tell a repeated hour's passes apart.
CREATE FUNCTION backfill_catalog.report_clock_changes(
    first_at timestamptz, last_at timestamptz, timezone text) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN backfill_catalog.report_offset(first_at - interval '1 hour', timezone)
           <> backfill_catalog.report_offset(last_at + interval '1 hour', timezone);

CREATE FUNCTION backfill_catalog.report_symbol(status text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN CASE status WHEN 'success' THEN '#' WHEN 'failed' THEN 'X' WHEN 'running' THEN '>'
                       WHEN 'queued' THEN '.' WHEN 'cancelled' THEN '-'
                       WHEN 'undone' THEN '<' END;

-- A line of the header for each way to split. Those that do not apply have a NULL body.
CREATE FUNCTION backfill_catalog.report_split(b @extschema@.backfill_status, may_grow boolean)
    RETURNS TABLE (label text, body text)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    VALUES ('Ranges', coalesce(nullif(backfill_catalog.report_ranges(b.ranges, b.timezone), ''), 'none')
                      || CASE WHEN b.ranges IS NOT NULL THEN format(' (%s)', b.timezone) END),
           ('Over', b.over || format(
                ' by %s%s, in batches of %s', array_to_string(b.key_columns, ', '),
                CASE WHEN may_grow
                     THEN ', about ' || backfill_catalog.report_count(b.estimated_rows, 'row') END,
                coalesce(backfill_catalog.report_number(b.batch_size),
                         'about ' || backfill_catalog.report_duration(b.batch_time)))),
           ('For each', b.for_each),
           ('Undoes', CASE b.kind WHEN 'undo' THEN replace(b.split, 'undo of ', '') END);
END;

-- The header's lines about keep_undo.
CREATE FUNCTION backfill_catalog.report_undo_facts(b @extschema@.backfill_status)
    RETURNS TABLE (label text, body text)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT fact.*
    FROM backfill_catalog.report_undo(b), backfill_catalog.report_time(b.undo_expires_at, b.timezone) expiry,
         LATERAL (VALUES
             ('Undone', backfill_catalog.report_count(nullif(undone, 0), 'run')),
             ('Undo', CASE state
                 WHEN 'undoing' THEN 'under way in backfill '
                     || (SELECT max(undo_id) FROM backfill_catalog.report_undos(b.backfill_id)
                         WHERE NOT is_finished)
                 WHEN 'expired' THEN 'expired at ' || expiry
                 WHEN 'unfinished' THEN
                     format('possible for %s after it finishes', backfill_catalog.report_duration(b.keep_undo))
                 ELSE 'possible until ' || expiry
                     || CASE remaining WHEN 0 THEN ', but no run is left to undo'
                             ELSE format(' (%s)', backfill_catalog.report_count(remaining, 'run')) END END),
             ('', CASE WHEN state = 'possible' AND remaining > 0 THEN
                 format('SELECT %sbackfill_undo(%s);', backfill_catalog.report_prefix(), b.backfill_id) END)
         ) fact;
END;

CREATE FUNCTION backfill_catalog.report_header(b @extschema@.backfill_status, may_grow boolean)
    RETURNS text[]
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT backfill_catalog.report_wrap('', concat('Backfill ', b.backfill_id, ': ' || b.name), 2)
           || array_agg(line ORDER BY fact.n, wrapped.n)
    FROM (VALUES
              (1, 'Status', format('%s, %s%% done', b.status, trim_scale(b.percent_done))),
              (2, 'Runs', CASE b.total_runs WHEN 0 THEN 'none' ELSE format(
                  '%s%s (%s failed)%s, up to %s at a time%s',
                  backfill_catalog.report_number(b.total_runs),
                  CASE WHEN may_grow THEN ' so far' END,
                  backfill_catalog.report_number(b.failed_runs),
                  CASE WHEN b.ranges IS NOT NULL THEN ', split by ' || b.split END,
                  b.parallelism, CASE WHEN b.gentle THEN ', gently' END) END),
              (4, 'Pipeline', b.pipeline),
              (5, 'On success', b.on_success),
              (6, 'On failure', b.on_failure),
              (7, 'Created at', format(
                  '%s%s by %s', backfill_catalog.report_time(b.created_at, b.timezone),
                  CASE WHEN b.ranges IS NULL THEN format(' (%s)', b.timezone) END, b.owner)),
              (8, 'Finished at', backfill_catalog.report_time(b.finished_at, b.timezone)
                  || concat(' after '
                            || backfill_catalog.report_duration(b.finished_at - b.started_at))),
              (9, 'Time left', backfill_catalog.report_duration(b.time_left) || ', until about '
                               || backfill_catalog.report_time(b.eta, b.timezone)),
              (10, 'Progress at', CASE WHEN b.finished_at IS NULL THEN
                  backfill_catalog.report_time(b.last_progress_at, b.timezone) || ', '
                  || backfill_catalog.report_duration(greatest(statement_timestamp() - b.last_progress_at, '0'))
                  || ' ago' END),
              (11, 'Waiting on', b.waiting_on),
              (12, 'Rows', backfill_catalog.report_number(b.rows_inserted) || ' inserted, '
                           || backfill_catalog.report_number(b.rows_updated) || ' updated, '
                           || backfill_catalog.report_number(b.rows_deleted) || ' deleted, '
                           || backfill_catalog.report_number(b.rows_unchanged) || ' unchanged')
          UNION ALL
          SELECT 3, * FROM backfill_catalog.report_split(b, may_grow)
          UNION ALL
          SELECT 12 + n, label, body
          FROM backfill_catalog.report_undo_facts(b) WITH ORDINALITY u (label, body, n)
          UNION ALL
          SELECT 20 + n, 'Warning', warning FROM unnest(b.warnings) WITH ORDINALITY w (warning, n)
         ) fact (n, label, body),
         unnest(backfill_catalog.report_wrap(format('  %-13s', label), body, 5))
             WITH ORDINALITY wrapped (line, n);
END;

-- A bucket shows the status that most needs attention. A few runs are spaced out, to make room
-- for more dates above them. By key or by value, the ids of the runs stand there instead.
CREATE FUNCTION backfill_catalog.report_timeline(b @extschema@.backfill_status) RETURNS text[]
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH scale AS (
        SELECT (b.total_runs + 75) / 76 AS size,
               least(greatest(76 / greatest(b.total_runs, 1), 1), 6)::int AS pitch
    ), cell AS (
        SELECT n, interval_start, first_run, backfill_catalog.report_symbol(
                   CASE WHEN failed > 0 THEN 'failed' WHEN running > 0 THEN 'running'
                        WHEN queued > 0 THEN 'queued' WHEN cancelled > 0 THEN 'cancelled'
                        WHEN undone > 0 THEN 'undone' ELSE 'success' END) AS symbol
        FROM backfill_catalog.report_buckets(b, (SELECT size FROM scale))
    ), dates AS (
        -- Where cells are a day apart or more, the time of day would only take up room.
        SELECT CASE WHEN (max(interval_start) - min(interval_start))
                         / nullif(count(interval_start) - 1, 0) >= '1 day' THEN 'YYYY-MM-DD'
                    ELSE backfill_catalog.report_pattern(array_agg(interval_start), b.timezone)
               END AS pattern
        FROM cell
    ), mark AS (
        SELECT n, label, max(length(label)) OVER () AS width
        FROM dates, cell, coalesce(
            backfill_catalog.report_time(interval_start, b.timezone, pattern),
            CASE WHEN b.ranges IS NULL THEN 'run ' || first_run END) label
    ), axis AS (
        SELECT rtrim(string_agg(rpad(label, stride * pitch), '' ORDER BY n)) AS labels,
               rtrim(string_agg(rpad('|', stride * pitch), '' ORDER BY n)) AS ticks
        FROM scale, mark, LATERAL (SELECT (width + 1) / pitch + 1) cells_apart (stride)
        WHERE label IS NOT NULL AND n % stride = 0 AND n * pitch + width <= 76
    )
    SELECT array_remove(ARRAY[
        '', CASE size WHEN 1 THEN 'Timeline, a character for each run'
                 ELSE format('Timeline, a character for every %s runs (X if any of them failed)',
                             backfill_catalog.report_number(size)) END,
        '  ' || labels, '  ' || ticks,
        '  ' || (SELECT string_agg(symbol, repeat(' ', pitch - 1) ORDER BY n) FROM cell), '',
        '  ' || (SELECT string_agg(backfill_catalog.report_symbol(status) || ' ' || status, '   ')
                 FROM unnest('{success,failed,running,queued,cancelled,undone}'::text[]) status
                 WHERE status <> 'undone' OR b.keep_undo IS NOT NULL)], NULL)
    FROM scale, axis WHERE b.total_runs > 0;
END;

-- Until all is done, the header's figure is the only percentage: it is rounded down and may go by rows.
CREATE FUNCTION backfill_catalog.report_summary(b @extschema@.backfill_status, may_grow boolean)
    RETURNS text[]
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT ARRAY['', concat('Summary', CASE WHEN may_grow THEN
                                           ' (keys not yet in a batch count as one run)' END)]
           || array_agg(
               concat(format('  %-9s %11s', status, backfill_catalog.report_number(runs)),
                      CASE WHEN b.percent_done = 100 THEN
                          format(' %6s%%', coalesce(nullif(percent, 0)::text, '<0.1')) END,
                      CASE WHEN NOT may_grow THEN
                          '  ' || repeat(backfill_catalog.report_symbol(status),
                                         greatest(round(percent * 0.4), 1)::int) END)
               ORDER BY runs DESC, status)
    FROM (SELECT count(*) FROM backfill_catalog.report_undone(b)) taken_back (undone),
         LATERAL (VALUES ('queued', b.queued_runs), ('running', b.running_runs),
                         ('success', b.success_runs - undone), ('undone', undone),
                         ('failed', b.failed_runs), ('cancelled', b.cancelled_runs)) s (status, runs),
         round(100.0 * runs / nullif(b.total_runs, 0), 1) percent
    WHERE runs > 0 HAVING count(*) > 0;
END;

-- 'run 6 at 2025-03-13' or 'run 6: id 1 to 100'. For a role that only monitors, the label is 'run 6'.
CREATE FUNCTION backfill_catalog.report_run_name(b @extschema@.backfill_status, run bigint) RETURNS text
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT 'run ' || run || coalesce(
        ' at ' || backfill_catalog.report_time(
                      at, b.timezone, backfill_catalog.report_pattern(ARRAY[at], b.timezone))
               || CASE WHEN backfill_catalog.report_clock_changes(at, at, b.timezone)
                       THEN backfill_catalog.report_utc(backfill_catalog.report_offset(at, b.timezone))
                       ELSE '' END,
        ': ' || nullif(label, 'run ' || run), '')
    FROM (SELECT interval_start, label FROM @extschema@.backfill_runs
          WHERE backfill_id = b.backfill_id AND run_id = run) r (at, label);
END;

CREATE FUNCTION backfill_catalog.report_errors(b @extschema@.backfill_status) RETURNS text[]
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT ARRAY['', 'Failures'] || array_agg(line ORDER BY n, position)
    FROM backfill_catalog.report_failures(b), unnest(
        CASE WHEN n > 1 THEN ARRAY[''] END
        || ARRAY(SELECT unnest(backfill_catalog.report_wrap('  ', backfill_catalog.report_run_name(b, run)))
                 FROM unnest(first_runs) run)
        || backfill_catalog.report_wrap('  ', format('and %s more, up to ',
               backfill_catalog.report_number(runs - cardinality(first_runs)))
               || CASE WHEN runs > cardinality(first_runs)
                       THEN backfill_catalog.report_run_name(b, last_run) END)
        || backfill_catalog.report_wrap('    ', 'in ' || assets)
        || backfill_catalog.report_wrap(concat('    ', sqlstate || ' '), coalesce(error, 'other errors'))
        || CASE WHEN runs > 1 THEN
               ARRAY[format('    To retry these %s runs:', backfill_catalog.report_number(runs))] END
        || ARRAY(SELECT unnest(backfill_catalog.report_wrap('    ', sql, 9)) FROM unnest(retry) sql)
    ) WITH ORDINALITY lines (line, position)
    HAVING count(*) > 0;
END;

-- Some runs as the cells of a table, under a row of headings. A run without an interval has its
-- label for a start, which by time is that of on_success or on_failure.
CREATE FUNCTION backfill_catalog.report_cells(b @extschema@.backfill_status, skip bigint, most int)
    RETURNS TABLE (n bigint, cells text[], label text)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH run AS (
        SELECT *, backfill_catalog.report_offset(interval_start, b.timezone) AS minutes,
               CASE WHEN interval_start IS NULL
                    THEN backfill_catalog.report_label(b.backfill_id, run_id) END AS label
        FROM (SELECT interval_start, interval_end, run_id, status, duration,
                     rows_inserted, rows_updated, rows_deleted
              FROM @extschema@.backfill_runs WHERE backfill_id = b.backfill_id
              ORDER BY run_id OFFSET skip LIMIT most) page
    ), style AS (
        SELECT backfill_catalog.report_pattern(
                   array_agg(interval_start) || array_agg(interval_end), b.timezone) AS pattern,
               max(interval_end - interval_start) <= '12 hours' AS short,
               min(minutes) < max(minutes) OR backfill_catalog.report_clock_changes(
                   min(interval_start), max(interval_start), b.timezone) AS clock_changes
        FROM run
    )
    SELECT 0, ARRAY['run', 'start', 'end', 'status', 'duration',
                    CASE WHEN b.ranges IS NULL OR short AND clock_changes THEN 'changed'
                         ELSE 'rows changed' END],
           CASE WHEN b.kind = 'undo' THEN 'what' WHEN b.over IS NULL THEN 'values' ELSE 'keys' END
    FROM style
    UNION ALL
    SELECT row_number() OVER (ORDER BY run_id), ARRAY[
        run_id::text,
        coalesce(backfill_catalog.report_time(interval_start, b.timezone, pattern)
                     || CASE WHEN short AND clock_changes THEN backfill_catalog.report_utc(minutes)
                             ELSE '' END,
                 label),
        backfill_catalog.report_time(
            interval_end, b.timezone,
            CASE WHEN short THEN coalesce(substring(pattern, 'HH.*'), pattern) ELSE pattern END),
        CASE WHEN run_id IN (SELECT backfill_catalog.report_undone(b)) THEN 'undone' ELSE status END,
        backfill_catalog.report_duration(duration),
        backfill_catalog.report_number(rows_inserted::numeric + rows_updated + rows_deleted)],
        label
    FROM run, style;
END;

-- By key or by value, start and end are left out. The label comes last, where it can be wrapped.
CREATE FUNCTION backfill_catalog.report_table(b @extschema@.backfill_status, skip bigint, most int)
    RETURNS text[]
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH cell AS (
        SELECT n, col, cell, label, max(length(cell)) OVER (PARTITION BY col) AS width
        FROM backfill_catalog.report_cells(b, skip, most),
             unnest(cells) WITH ORDINALITY cells (cell, col)
        WHERE b.ranges IS NOT NULL OR col NOT IN (2, 3)
    ), line AS (
        SELECT n, label, string_agg(
                   format('  %*s', CASE WHEN col IN (2, 3, 4) THEN -width ELSE width END, cell),
                   '' ORDER BY col) AS line
        FROM cell GROUP BY n, label
    )
    SELECT array_agg(part ORDER BY n, position)
    FROM line, unnest(CASE
        WHEN b.ranges IS NULL THEN backfill_catalog.report_wrap(line || '  ', label)
        WHEN length(rtrim(line)) > 78 THEN ARRAY[backfill_catalog.clip(line, 75) || '...']
        ELSE ARRAY[rtrim(line)] END) WITH ORDINALITY parts (part, position);
END;

CREATE FUNCTION backfill_catalog.report_runs(b @extschema@.backfill_status, page int) RETURNS text[]
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT CASE WHEN pages = 0 THEN ARRAY['', backfill_catalog.report_no_runs(b)]
                WHEN page > pages THEN
                    ARRAY['', format('There are no runs on page %s; the last is %s.', page, pages)]
                ELSE ARRAY['', format('Runs %s to %s of %s (page %s of %s)',
                                      backfill_catalog.report_number(skip + 1),
                                      backfill_catalog.report_number(last),
                                      backfill_catalog.report_number(b.total_runs), page, pages)]
                     || backfill_catalog.report_table(b, skip, size) END
    FROM (VALUES (30)) page_of (size),
         LATERAL (SELECT (b.total_runs + size - 1) / size, (page - 1)::bigint * size,
                         least(page::bigint * size, b.total_runs)) p (pages, skip, last);
END;
