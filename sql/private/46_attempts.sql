-- What follows from the end of an attempt or a poll. Callers hold the backfill's lock.

-- The run, locked, if the worker's claim to it is still valid; else NULL in every field.
CREATE FUNCTION backfill_catalog.claimed_run(id bigint, token int) RETURNS backfill_catalog.run
LANGUAGE plpgsql AS $$
DECLARE
    r backfill_catalog.run;
BEGIN
    SELECT * INTO r FROM backfill_catalog.run
    WHERE run_id = id AND claim = token AND status IN ('running', 'polling')
    FOR NO KEY UPDATE;
    RETURN r;
END
$$;

-- After an asset's success, go on with the same run. Without may_claim it is left for any worker.
CREATE FUNCTION backfill_catalog.continue_run(id bigint, token int, may_claim boolean)
RETURNS backfill_catalog.task LANGUAGE plpgsql AS $$
DECLARE
    r backfill_catalog.run := backfill_catalog.claimed_run(id, token);
BEGIN
    IF r.run_id IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN backfill_catalog.advance(r, may_claim);
END
$$;

CREATE TYPE backfill_catalog.failure AS (
    -- 'error' and 'timeout' use up a retry, the latter only if no batch can be halved instead.
    -- 'transient' and 'lost' use up a requeue, and 'yield' nothing.
    kind     text,
    sqlstate text,
    message  text,
    detail   text,
    hint     text,
    context  text
);

-- The delay after so many failures: it doubles up to the cap.
CREATE FUNCTION backfill_catalog.back_off(first interval, failures int, cap interval)
RETURNS interval LANGUAGE sql IMMUTABLE
RETURN CASE WHEN first >= cap THEN first ELSE least(first * 2 ^ least(failures, 20), cap) END;

-- Record the attempt in progress as failed, and decide when its asset is tried again, if ever.
CREATE FUNCTION backfill_catalog.fail_attempt(r backfill_catalog.run, f backfill_catalog.failure)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    max_requeues CONSTANT int := 5;
    now      timestamptz := clock_timestamp();
    number   int := backfill_catalog.next_attempt(r, r.asset);
    requeued boolean := f.kind IN ('transient', 'lost') AND coalesce(r.requeues, 0) < max_requeues;
    used     int := coalesce((SELECT failures FROM backfill_catalog.asset_run
                              WHERE (backfill_id, run_id, asset) = (r.backfill_id, r.run_id, r.asset)), 0);
    b        backfill_catalog.backfill;
    halved   boolean;
    delay    interval;
    code     text := CASE f.kind WHEN 'yield' THEN 'yield' ELSE 'retry' END;
    why      text;
BEGIN
    SELECT * INTO b FROM backfill_catalog.backfill WHERE backfill_id = r.backfill_id;
    halved := CASE WHEN f.kind IN ('yield', 'timeout') THEN backfill_catalog.halve_batch(b, r) END;
    IF halved AND f.kind = 'timeout' THEN
        delay := '0';
        why := 'another try at half its size, after: ' || f.message;
    ELSIF f.kind = 'yield' THEN
        delay := backfill_catalog.back_off(interval '1 s', coalesce(r.yields, 0), interval '5 min');
        why := 'a delay, after it yielded a lock to another connection';
    ELSIF requeued THEN
        -- The random part keeps two runs that deadlocked from starting together again.
        delay := interval '50 ms' * 2 ^ coalesce(r.requeues, 0) * (1 + random());
        why := 'a retry, after: ' || f.message;
    ELSIF f.kind <> 'lost' AND used < b.retries AND r.closes IS DISTINCT FROM 'on_failure'
          AND f.sqlstate <> 'BF023' THEN    -- an undo's conflict does not go away by itself
        delay := backfill_catalog.back_off(b.retry_delay, used, interval '10 min');
        used := used + 1;
        why := format('retry %s of %s, after: %s', used, b.retries, f.message);
    END IF;
    why := backfill_catalog.clip(why, 200);

    INSERT INTO backfill_catalog.attempt (backfill_id, run_id, asset, attempt, started_at,
                                          finished_at, status, sqlstate, error, detail, hint, context)
    VALUES (r.backfill_id, r.run_id, r.asset, number, r.attempt_started_at, now,
            CASE f.kind WHEN 'yield' THEN 'cancelled' ELSE 'failed' END,
            f.sqlstate, f.message, f.detail, f.hint, f.context);
    PERFORM backfill_catalog.log_failure(r.backfill_id, r.run_id, r.asset, number, delay IS NOT NULL,
                                         f.sqlstate, f.message)
    WHERE f.kind <> 'yield';

    UPDATE backfill_catalog.run
    SET attempts = greatest(attempts, number), sqlstate = f.sqlstate, error = f.message,
        requeues = nullif(coalesce(requeues, 0) + requeued::int, 0),
        yields = nullif(coalesce(yields, 0) + (f.kind = 'yield' AND NOT halved)::int, 0)
    WHERE run_id = r.run_id;

    IF delay IS NULL THEN
        PERFORM backfill_catalog.settle_asset(r, r.asset, 'failed'::text, f.sqlstate, f.message);
    ELSE
        INSERT INTO backfill_catalog.asset_run
            (backfill_id, run_id, asset, status, failures, not_before, waiting_code, waiting_on, sqlstate, error)
        VALUES (r.backfill_id, r.run_id, r.asset, 'queued', used, now + delay, code, why, f.sqlstate, f.message)
        ON CONFLICT (backfill_id, run_id, asset) DO UPDATE
        SET failures = used, watched = false, not_before = now + delay, waiting_code = code, waiting_on = why,
            sqlstate = f.sqlstate, error = f.message;
    END IF;
    PERFORM backfill_catalog.advance(r, false);
END
$$;

-- A worker reports an error. If its claim has been taken away, that has been recorded already.
CREATE FUNCTION backfill_catalog.report_failure(
    id bigint, token int, kind text, code text, message text, detail text, hint text, context text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    longest CONSTANT int := 8000;
    r backfill_catalog.run := backfill_catalog.claimed_run(id, token);
BEGIN
    IF r.asset IS NOT NULL THEN
        PERFORM backfill_catalog.fail_attempt(r, ROW(kind, code,
            backfill_catalog.clip(message, longest), backfill_catalog.clip(detail, longest),
            backfill_catalog.clip(hint, longest), backfill_catalog.clip(context, longest)
        )::backfill_catalog.failure);
    END IF;
END
$$;
