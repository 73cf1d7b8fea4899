-- What the server's log is told. docs/operating.md promises the form of these lines.

-- The line goes to no client, and nowhere if the transaction is rolled back (src/api/server_log.c).
CREATE FUNCTION backfill_catalog.log_at_commit(sqlstate text, line text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_log_at_commit';

-- Users' text is written as JSON strings, so that it can neither end the line nor pass for a field.
-- An error's detail and context are left out, since they are where the server quotes rows.
CREATE FUNCTION backfill_catalog.log_event(id bigint, event text, fields text, code text, message text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.log_at_commit(code, concat_ws(' ', 'backfill', id, event || ':',
        'database=' || to_json(current_database()),
        'owner=' || to_json(coalesce((SELECT rolname FROM pg_roles WHERE oid = b.owner::oid), b.owner_name)),
        'pipeline=' || to_json(b.pipeline), 'name=' || to_json(b.name), fields, 'sqlstate=' || code,
        'message=' || to_json(backfill_catalog.clip(message, 1000))))
    FROM backfill_catalog.backfill b WHERE backfill_id = id;
END
$$;

-- "attempt" is NULL if it has failed without one, and "asset" if no worker got as far as that.
CREATE FUNCTION backfill_catalog.log_failure(
    id bigint, run bigint, asset text, attempt int, is_retried boolean, code text, message text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.log_event(id, format('run %s failed', run),
        concat_ws(' ', 'asset=' || to_json(asset), 'attempt=' || attempt, 'will_retry=' || is_retried),
        code, message);
END
$$;

-- A run that failed only for want of another has no SQLSTATE, and is not the cause.
CREATE FUNCTION backfill_catalog.first_failed_run(id bigint) RETURNS backfill_catalog.run
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT r FROM backfill_catalog.run r
            WHERE backfill_id = id AND status = 'failed' AND run_id >= backfill_catalog.first_run_id(id)
            ORDER BY sqlstate IS NULL, run_id LIMIT 1);
END
$$;

-- Where no run has a SQLSTATE to give, it is the one that backfill_wait raises.
CREATE FUNCTION backfill_catalog.log_finish(t backfill_catalog.totals, outcome text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    cause backfill_catalog.run;
BEGIN
    IF outcome = 'failed' THEN
        cause := backfill_catalog.first_failed_run(t.backfill_id);
    END IF;
    PERFORM backfill_catalog.log_event(t.backfill_id, 'finished'::text,
        concat(format('status=%s success_runs=%s failed_runs=%s cancelled_runs=%s queued_runs=%s',
                      outcome, t.success, t.failed, t.cancelled, t.queued), ' run=' || cause.run_id),
        coalesce(cause.sqlstate, CASE outcome WHEN 'success' THEN '00000' WHEN 'failed' THEN 'BF001'
                                              ELSE 'BF002' END),
        cause.error);
END
$$;
