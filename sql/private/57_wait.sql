-- backfill_wait, and what it reads (src/api/wait.c).

-- Keys belong to owners. The caller's own comes first, then that of a role whose work it controls, as
-- it does the backfills that it creates of that role's pipeline, and last one that it only monitors.
CREATE FUNCTION backfill_catalog.find_by_key(caller oid, key text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    ids bigint[] := ARRAY(SELECT backfill_id FROM backfill_catalog.backfill
                          WHERE owner = caller AND owner::oid <> 0 AND idempotency_key = key);
BEGIN
    IF ids = '{}' THEN
        ids := ARRAY(SELECT backfill_id FROM backfill_catalog.backfill
                     WHERE owner::oid <> 0 AND idempotency_key = key
                       AND backfill_catalog.may_see(pg_get_userbyid(caller), owner::oid)
                     ORDER BY pg_has_role(caller, owner::oid, 'USAGE') DESC FETCH FIRST ROW WITH TIES);
    END IF;
    key := backfill_catalog.clip(key, 1000);

    IF ids = '{}' THEN
        RAISE undefined_object USING MESSAGE = format('no backfill has idempotency key "%s"', key),
            HINT = 'One that another connection creates is found once that has committed.';
    ELSIF cardinality(ids) > 1 THEN
        RAISE cardinality_violation USING
            MESSAGE = format('several owners have a backfill with idempotency key "%s"', key),
            DETAIL = format('They are backfills %s.', (SELECT string_agg(id::text, ', ' ORDER BY id) FROM unnest(ids) id)),
            HINT = 'Pass its backfill_id, or SET ROLE to its owner.';
    END IF;
    RETURN ids[1];
END
$$;

CREATE FUNCTION backfill_catalog.progress(
    caller oid, id bigint, holds_locks boolean, OUT status text, OUT waiting_on text,
    OUT percent bigint, OUT estimate text,
    OUT total bigint, OUT done bigint, OUT failed bigint, OUT running bigint,
    OUT seconds_left bigint, OUT is_blocked_by_caller boolean, OUT doubts text[],
    OUT on_failure_warning text, OUT owner_problem text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM backfill_catalog.require_visible(
        caller, (SELECT owner::oid FROM backfill_catalog.backfill WHERE backfill_id = id),
        'backfill ' || id);
    SELECT s.status, s.waiting_on, floor(percent_done),
           total_runs, success_runs + failed_runs + cancelled_runs,
           failed_runs, running_runs, coalesce(ceil(extract(epoch FROM time_left)), -1)
    INTO status, waiting_on, percent, total, done, failed, running, seconds_left
    FROM @extschema@.backfill_status s WHERE backfill_id = id;

    -- Once every batch has succeeded, the runs are all known and the estimate is of no more use.
    SELECT CASE WHEN b.state <> 'success' AND b.success_run IS NULL
                THEN backfill_catalog.report_count(b.estimated_keys, 'row') END,
           b.doubts, backfill_catalog.on_failure_warning(b.warnings),
           backfill_catalog.owner_problem(b.owner::oid, b.owner_name)
    INTO estimate, doubts, on_failure_warning, owner_problem
    FROM backfill_catalog.backfill b WHERE backfill_id = id;
    is_blocked_by_caller := holds_locks AND EXISTS (
        SELECT FROM unnest(backfill_catalog.worker_pids(id)) pid
        WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid)));
END
$$;

-- This goes to the log, so it must not name a run's keys or values.
CREATE FUNCTION backfill_catalog.first_failure(id bigint) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce((
        SELECT format('run %s%s%s: %s%s', run_id, ' (' || closes || ')',
                      to_char(backfill_catalog.local_time(interval_start, timezone), ' (YYYY-MM-DD HH24:MI:SS)'),
                      error, ' (SQLSTATE ' || sqlstate || ')')
        FROM backfill_catalog.first_failed_run(id)
        JOIN backfill_catalog.backfill USING (backfill_id)), 'its failed runs have just been retried');
END
$$;

-- A retry does not settle an undo's conflict, whose own hint says what does.
CREATE FUNCTION backfill_catalog.failure_hint(id bigint) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce((
        SELECT (SELECT hint FROM backfill_catalog.attempt
                WHERE (backfill_id, run_id) = (id, first.run_id) ORDER BY finished_at DESC LIMIT 1)
               || ' backfill_runs has every error.'
        FROM (SELECT run_id, sqlstate FROM backfill_catalog.run
              WHERE backfill_id = id AND status = 'failed' AND run_id >= backfill_catalog.first_run_id(id)
              ORDER BY run_id LIMIT 1) first
        WHERE sqlstate = 'BF023'
          AND (SELECT undoes IS NOT NULL FROM backfill_catalog.backfill WHERE backfill_id = id)),
        format('backfill_runs has every error, and backfill_retry(%s) tries again.', id));
END
$$;
