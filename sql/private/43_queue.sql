-- Which runs are next, and which must not start yet.

-- The ids of the first runs that a worker would try, in that order (src/queue/order.c): parked
-- runs whose time has come, and then queued runs that are not parked.
CREATE FUNCTION backfill_catalog.next_runs(
    b backfill_catalog.backfill, how_many int, parked boolean, unparked boolean) RETURNS bigint[]
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_next_runs';

-- The first queued run that is not parked, or NULL.
CREATE FUNCTION backfill_catalog.queue_head(b backfill_catalog.backfill) RETURNS bigint
    LANGUAGE sql RETURN (backfill_catalog.next_runs(b, 1, false, true))[1];

-- NULL for the first run.
CREATE FUNCTION backfill_catalog.status_before(id bigint, later bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT status FROM backfill_catalog.run
            WHERE backfill_id = id AND run_id < later
            ORDER BY run_id DESC LIMIT 1);
END
$$;

-- Whether the queue's head, and so every run behind it, must stay where it is. That is so with
-- depends_on_past until the run before it has succeeded, and while enough runs are already parked
-- on a wait: otherwise a million runs would be parked one after the other, and all be polled.
CREATE FUNCTION backfill_catalog.head_is_blocked(b backfill_catalog.backfill, head bigint)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF b.depends_on_past AND backfill_catalog.status_before(b.backfill_id, head) <> 'success' THEN
        RETURN true;
    END IF;
    RETURN (SELECT count(*) FILTER (WHERE parked_for = 'poll') >= greatest(8, 2.0 * b.parallelism)
                   OR count(*) FILTER (WHERE parked_for = 'uri') >= 1024
            FROM backfill_catalog.run
            WHERE backfill_id = b.backfill_id AND parked_for IS NOT NULL);
END
$$;

-- The runs that could be claimed now, up to so many.
CREATE FUNCTION backfill_catalog.ready_runs(b backfill_catalog.backfill, how_many int)
RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN backfill_catalog.next_runs(b, how_many, true,
        NOT backfill_catalog.head_is_blocked(b, backfill_catalog.queue_head(b)));
END
$$;
