-- The HTML report: the JSON that src/report/backfill/10_model.js reads, kept within 2 MB.
--
-- The overview, the buckets and the list of runs are limited by their counts and by clipping. The
-- bytes that are left go to the runs' messages, then to their labels and then to their details,
-- failed runs first.

CREATE FUNCTION backfill_catalog.report_page(data text) RETURNS text
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'backfill_report_page';

-- The room that JSON takes in the page.
CREATE FUNCTION backfill_catalog.report_bytes(data text) RETURNS int
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'backfill_report_bytes';

CREATE FUNCTION backfill_catalog.report_clip(body text, most int DEFAULT 500) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN coalesce(nullif(backfill_catalog.clip(body, most), body) || '...', body);

CREATE FUNCTION backfill_catalog.report_seconds(span interval) RETURNS numeric
    LANGUAGE sql IMMUTABLE
    RETURN trim_scale(extract(epoch FROM span));

-- A browser does not know every zone that PostgreSQL does, so it gets the local clock's reading,
-- in seconds since 1970.
CREATE FUNCTION backfill_catalog.report_clock(at timestamptz, timezone text, digits int DEFAULT 0)
    RETURNS numeric
    LANGUAGE sql STABLE
    RETURN trim_scale(
        trunc(extract(epoch FROM backfill_catalog.local_time(at, timezone)), digits));

-- The clock and its offset at an interval's start, then how far each has moved by its end.
CREATE FUNCTION backfill_catalog.report_interval(
    start_at timestamptz, end_at timestamptz, timezone text) RETURNS numeric[]
    LANGUAGE sql STABLE
    RETURN ARRAY[backfill_catalog.report_clock(start_at, timezone, 6),
                 backfill_catalog.report_offset(start_at, timezone),
                 backfill_catalog.report_seconds(
                     backfill_catalog.local_time(end_at, timezone)
                     - backfill_catalog.local_time(start_at, timezone)),
                 backfill_catalog.report_offset(end_at, timezone)
                     - backfill_catalog.report_offset(start_at, timezone)];

CREATE FUNCTION backfill_catalog.report_statements(id bigint) RETURNS json
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH asset AS (
        SELECT position, json_build_object(
                   'asset', asset, 'excluded', excluded,
                   'statement', backfill_catalog.report_clip(statement, 8000),
                   'checks', backfill_catalog.report_clip(array_to_string(checks, E'\n'), 2000),
                   'params', backfill_catalog.report_clip(params::text)) AS item
        FROM @extschema@.backfill_statements WHERE backfill_id = id
    )
    SELECT json_build_object(
        'count', count(*),
        'listed', coalesce(json_agg(item ORDER BY position) FILTER (WHERE bytes <= 130000), '[]'))
    FROM (SELECT *, sum(backfill_catalog.report_bytes(item::text)) OVER (ORDER BY position) AS bytes
          FROM asset) sized;
END;

-- Undos are listed with the latest first.
CREATE FUNCTION backfill_catalog.report_undo_data(b @extschema@.backfill_status) RETURNS jsonb
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT jsonb_build_object(
        'id', b.backfill_id, 'state', state, 'undone', undone, 'remaining', remaining,
        'keptFor', backfill_catalog.report_seconds(b.keep_undo),
        'expiresAt', backfill_catalog.report_clock(b.undo_expires_at, b.timezone),
        'undos', ARRAY(SELECT jsonb_build_object('id', undo_id, 'status', status, 'run', run,
                                                 'onConflict', on_conflict)
                       FROM backfill_catalog.report_undos(b.backfill_id)
                       ORDER BY undo_id DESC LIMIT 100))
    FROM backfill_catalog.report_undo(b);
END;

CREATE FUNCTION backfill_catalog.report_overview(b @extschema@.backfill_status) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN jsonb_build_object(
        'id', b.backfill_id, 'prefix', backfill_catalog.report_prefix(),
        'name', backfill_catalog.report_clip(b.name, 200), 'owner', b.owner, 'kind', b.kind,
        'pipeline', backfill_catalog.report_clip(b.pipeline), 'status', b.status,
        'waitingOn', backfill_catalog.report_clip(b.waiting_on), 'waitingCode', b.waiting_code,
        'progressAt', backfill_catalog.report_clock(b.last_progress_at, b.timezone),
        'sinceProgress', backfill_catalog.report_seconds(statement_timestamp() - b.last_progress_at),
        'warnings', ARRAY(SELECT backfill_catalog.report_clip(unnest(b.warnings[:10]))),
        'warningCount', cardinality(b.warnings),
        'ranges', backfill_catalog.report_ranges(b.ranges, b.timezone), 'timezone', b.timezone,
        'split', backfill_catalog.report_clip(b.split),
        'over', b.over, 'keyColumns', b.key_columns, 'estimatedRows', b.estimated_rows,
        'forEach', backfill_catalog.report_clip(b.for_each, 4000),
        'onSuccess', backfill_catalog.report_clip(b.on_success, 4000),
        'onFailure', backfill_catalog.report_clip(b.on_failure, 4000),
        'totalRuns', b.total_runs, 'percentDone', b.percent_done,
        'mayGrow', backfill_catalog.report_may_grow(b), 'noRuns', backfill_catalog.report_no_runs(b),
        'summary', (SELECT coalesce(jsonb_object_agg(status, runs), '{}')
                    FROM @extschema@.backfill_summary WHERE backfill_id = b.backfill_id),
        'inserted', b.rows_inserted, 'updated', b.rows_updated, 'deleted', b.rows_deleted,
        'unchanged', b.rows_unchanged,
        'createdAt', backfill_catalog.report_clock(b.created_at, b.timezone),
        'finishedAt', backfill_catalog.report_clock(b.finished_at, b.timezone),
        'savedAt', backfill_catalog.report_clock(statement_timestamp(), b.timezone),
        'eta', backfill_catalog.report_clock(b.eta, b.timezone),
        'timeLeft', backfill_catalog.report_seconds(b.time_left),
        'duration', backfill_catalog.report_seconds(b.finished_at - b.started_at),
        'options', jsonb_build_object(
            'parallelism', b.parallelism, 'newestFirst', b.newest_first,
            'dependsOnPast', b.depends_on_past, 'retries', b.retries, 'maxFailures', b.max_failures,
            'gentle', b.gentle, 'batchSize', b.batch_size,
            'batchTime', backfill_catalog.report_seconds(b.batch_time),
            'timeout', backfill_catalog.report_seconds(b.timeout),
            'sleep', backfill_catalog.report_seconds(b.sleep),
            'maxReplicaLag', backfill_catalog.report_seconds(b.max_replica_lag),
            'yieldAfter', backfill_catalog.report_seconds(b.yield_after),
            'holdWhile', backfill_catalog.report_clip(b.hold_while, 200)),
        'statements', backfill_catalog.report_statements(b.backfill_id),
        'undo', backfill_catalog.report_undo_data(b),
        'original', (SELECT backfill_catalog.report_undo_data(original)
                     FROM @extschema@.backfill_status original
                     WHERE b.kind = 'undo' AND backfill_id = substring(b.split, '[0-9]+$')::bigint),
        'isLoadedSince', backfill_catalog.report_loaded_since(b),
        'failures', (SELECT coalesce(jsonb_agg(jsonb_build_object(
                                'sqlstate', sqlstate, 'error', backfill_catalog.report_clip(error),
                                'runs', runs, 'firstRuns', first_runs, 'lastRun', last_run,
                                'assets', backfill_catalog.report_clip(assets),
                                'retry', array_to_string(retry, E'\n')) ORDER BY n), '[]')
                     FROM backfill_catalog.report_failures(b)));

-- A run's assets, and the last ten attempts of each.
CREATE FUNCTION backfill_catalog.report_detail(id bigint, run bigint, timezone text) RETURNS text
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT json_strip_nulls(json_build_object(
        'assets', (
            SELECT json_agg(json_build_object(
                       'asset', asset, 'status', status, 'attempts', attempts,
                       'duration', backfill_catalog.report_seconds(duration),
                       'waited', backfill_catalog.report_seconds(waited),
                       'inserted', rows_inserted, 'updated', rows_updated, 'deleted', rows_deleted,
                       'unchanged', rows_unchanged,
                       'waitingOn', backfill_catalog.report_clip(waiting_on)))
            FROM @extschema@.backfill_asset_runs WHERE backfill_id = id AND run_id = run),
        'attempts', (
            SELECT json_agg(json_build_object(
                       'asset', asset, 'attempt', attempt, 'status', status,
                       'startedAt', backfill_catalog.report_clock(started_at, timezone),
                       'duration', backfill_catalog.report_seconds(finished_at - started_at),
                       'sqlstate', sqlstate, 'error', backfill_catalog.report_clip(error, 2000),
                       'detail', backfill_catalog.report_clip(detail, 1000),
                       'hint', backfill_catalog.report_clip(hint),
                       'context', backfill_catalog.report_clip(context, 1000))
                   ORDER BY started_at, attempt)
            FROM (SELECT *, row_number() OVER (PARTITION BY asset ORDER BY attempt DESC) AS age
                  FROM @extschema@.backfill_attempts WHERE backfill_id = id AND run_id = run) t
            WHERE age <= 10)))::text;
END;

-- The details of these runs by run_id, until the room is used up. The others are never read.
CREATE FUNCTION backfill_catalog.report_details(
    id bigint, runs bigint[], timezone text, room bigint)
    RETURNS text
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE walk (n, member, bytes) AS (
        SELECT 0, NULL::text, 0::bigint
        UNION ALL
        SELECT n + 1, next, bytes + backfill_catalog.report_bytes(next) + 1
        FROM walk, format('"%s":%s', runs[n + 1],
                          backfill_catalog.report_detail(id, runs[n + 1], timezone)) next
        WHERE n < cardinality(runs) AND bytes <= room
    )
    SELECT concat('{', string_agg(member, ','), '}') FROM walk WHERE bytes <= room;
END;

-- The runs that the page lists, the most wanted first: all of them, or if there are too many,
-- those that stand for a bucket and those that need attention.
--
-- A run is plain if its details would only repeat it: bare SQL, not tried or done at the first try.
CREATE FUNCTION backfill_catalog.report_listed(
    b @extschema@.backfill_status, standing_for_buckets bigint[], most int)
    RETURNS TABLE (
        n bigint, run_id bigint, fields text, message text, label text, plain boolean)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH run AS (
        SELECT *, array_position('{failed,running,cancelled,queued,undone,success}',
                                 CASE WHEN run_id IN (SELECT backfill_catalog.report_undone(b))
                                      THEN 'undone' ELSE status END) AS urgency
        FROM (SELECT *, run_id IN (SELECT unnest(standing_for_buckets)) AS stands
              FROM @extschema@.backfill_runs WHERE backfill_id = b.backfill_id) r
        WHERE b.total_runs <= most OR stands OR status IN ('failed', 'running') OR attempts > 1
           OR status = 'queued' AND attempts > 0
        ORDER BY stands DESC, urgency, run_id LIMIT most
    )
    SELECT row_number() OVER (ORDER BY status <> 'failed', attempts <= 1, urgency, run_id),
           run_id,
           array_to_string(
               ARRAY[run_id, urgency - 1]::numeric[]
               || backfill_catalog.report_interval(interval_start, interval_end, b.timezone)
               || ARRAY[attempts, backfill_catalog.report_clock(started_at, b.timezone),
                        backfill_catalog.report_seconds(duration), rows_inserted, rows_updated,
                        rows_deleted, rows_unchanged, wal_bytes,
                        CASE WHEN b.keep_undo IS NOT NULL THEN (
                            SELECT (NOT undone)::int FROM @extschema@.backfill_runs u
                            WHERE u.backfill_id = b.backfill_id AND u.run_id = run.run_id) END,
                        -- A pipeline's runs have this for each asset, in their details.
                        CASE WHEN b.pipeline IS NULL AND attempts > 0 THEN (
                            SELECT backfill_catalog.report_seconds(max(waited))
                            FROM @extschema@.backfill_asset_runs a
                            WHERE a.backfill_id = b.backfill_id AND a.run_id = run.run_id) END],
               ',', 'null'),
           CASE WHEN num_nonnulls(error, waiting_on) > 0 THEN
               to_json(ARRAY[sqlstate, backfill_catalog.report_clip(error),
                             backfill_catalog.report_clip(waiting_on)])::text END,
           -- As report_label(), which would start its query anew for each of so many runs.
           CASE WHEN interval_start IS NULL THEN (
               SELECT backfill_catalog.report_clip(l.label) FROM @extschema@.backfill_runs l
               WHERE l.backfill_id = b.backfill_id AND l.run_id = run.run_id) END,
           b.pipeline IS NULL AND CASE WHEN attempts = 0 THEN true
                                       WHEN attempts > 1 OR status <> 'success' THEN false
                                       ELSE (SELECT every(t.status = 'success') IS TRUE
                                             FROM @extschema@.backfill_attempts t
                                             WHERE t.backfill_id = b.backfill_id
                                               AND t.run_id = run.run_id) END
    FROM run;
END;

-- JSON members for the listed runs, their messages, labels and details, in about so many bytes.
-- Many runs say the same, so each refers to its message by number.
CREATE FUNCTION backfill_catalog.report_run_members(
    b @extschema@.backfill_status, standing_for_buckets bigint[], most int, room bigint)
    RETURNS text
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH run AS (
        SELECT *, CASE WHEN message IS NOT NULL THEN min(n) OVER (PARTITION BY message)
                       ELSE 0 END AS message_id
        FROM backfill_catalog.report_listed(b, standing_for_buckets, most)
    ), list AS MATERIALIZED (
        SELECT concat('[', string_agg(format('[%s,%s,%s]', fields, message_id, plain::int),
                                      ',' ORDER BY run_id), ']') AS runs,
               array_agg(run_id ORDER BY n) FILTER (WHERE NOT plain) AS with_details
        FROM run
    ), message AS (
        SELECT member, sum(backfill_catalog.report_bytes(member) + 1) OVER (ORDER BY n) AS bytes
        FROM run, format('"%s":%s', n, message) member WHERE n = message_id
    ), said AS MATERIALIZED (
        SELECT concat('{', string_agg(member, ','), '}') AS messages,
               (SELECT room - length(runs) FROM list) - coalesce(max(bytes), 0) AS room_left
        FROM message WHERE bytes <= (SELECT (room - length(runs)) * 0.75 FROM list)
    ), label AS (
        SELECT member, sum(backfill_catalog.report_bytes(member) + 1) OVER (ORDER BY n) AS bytes
        FROM run, format('"%s":%s', run_id, to_json(label)) member WHERE label IS NOT NULL
    ), named AS MATERIALIZED (
        SELECT concat('{', string_agg(member, ','), '}') AS labels, max(bytes) AS bytes
        FROM label WHERE bytes <= (SELECT room_left * 0.75 FROM said)
    )
    SELECT format('"runs":%s,"messages":%s,"labels":%s,"details":%s', runs, messages, labels,
                  backfill_catalog.report_details(b.backfill_id, with_details, b.timezone,
                                                  room_left - coalesce(bytes, 0)))
    FROM list, said, named;
END;

-- Up to 10,000 runs are all listed. More are drawn as at most 1,000 buckets. One without an
-- interval goes by the label of its first run. The very last run may be that of on_success.
CREATE FUNCTION backfill_catalog.report_data(b @extschema@.backfill_status) RETURNS text
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH limits (most_runs, most_buckets, room) AS (
        VALUES (10000, 1000, 1850000)
    ), bucketed AS (
        SELECT concat('[', string_agg(to_json(
                   backfill_catalog.report_interval(interval_start, interval_end, b.timezone)
                   || ARRAY[failed, running, cancelled, queued, undone, success - undone,
                            backfill_catalog.report_seconds(longest), rows_inserted, rows_updated,
                            rows_deleted, slowest_run, first_run, last_run])::text,
                   ',' ORDER BY n), ']') AS buckets,
               array_agg(slowest_run) || array_agg(failed_run) FILTER (WHERE failed > 0)
               || array_agg(first_run) FILTER (WHERE interval_start IS NULL)
               || max(last_run) AS standing
        FROM backfill_catalog.report_buckets(
                 b, (SELECT (b.total_runs - 1) / most_buckets + 1 FROM limits))
        WHERE b.total_runs > (SELECT most_runs FROM limits)
    ), head AS MATERIALIZED (
        SELECT format('"backfill":%s,"buckets":%s', backfill_catalog.report_overview(b), buckets)
                   AS members, standing
        FROM bucketed
    )
    SELECT format('{%s,%s}', members, backfill_catalog.report_run_members(
               b, standing, most_runs, room - backfill_catalog.report_bytes(members)))
    FROM limits, head;
END;
