-- Which runs are next, and which must not start yet.

-- The ids of the first runs that a worker would try, in that order (src/queue/order.c): parked
-- runs whose time has come, and then queued runs that are not parked.
CREATE FUNCTION backfill_catalog.next_runs(
    b backfill_catalog.backfill, how_many int, parked boolean, unparked boolean) RETURNS bigint[]
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_next_runs';

-- The first queued run that is not parked, or NULL.
CREATE FUNCTION backfill_catalog.queue_head(b backfill_catalog.backfill) RETURNS bigint
    LANGUAGE sql RETURN (backfill_catalog.next_runs(b, 1, false, true))[1];

-- The least and the greatest id of a backfill's runs, or NULL if it has none.
--
-- Given "backfill_id = id", the planner may walk the index on run_id alone and filter, which reads
-- every other backfill's runs. These leave it only the primary key, and let others bound that walk.
CREATE FUNCTION backfill_catalog.first_run_id(id bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT CASE WHEN backfill_id = id THEN run_id END FROM backfill_catalog.run
            WHERE backfill_id >= id ORDER BY backfill_id, run.run_id LIMIT 1);
END
$$;

CREATE FUNCTION backfill_catalog.last_run_id(id bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT CASE WHEN backfill_id = id THEN run_id END FROM backfill_catalog.run
            WHERE backfill_id <= id ORDER BY backfill_id DESC, run.run_id DESC LIMIT 1);
END
$$;

-- The last run that starts at or before a time, or else the first run. Ids rise with time, so this
-- is a binary search; they may have gaps.
CREATE FUNCTION backfill_catalog.run_at(id bigint, at timestamptz) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    low    bigint := backfill_catalog.first_run_id(id);
    high   bigint := backfill_catalog.last_run_id(id);
    middle bigint;
    probe  bigint;
    start  timestamptz;
BEGIN
    WHILE low < high LOOP
        middle := high - (high - low) / 2;
        SELECT run_id, interval_start INTO probe, start FROM backfill_catalog.run
        WHERE backfill_id = id AND run_id BETWEEN middle AND high ORDER BY run_id LIMIT 1;
        IF start <= at THEN
            low := probe;
        ELSE
            high := middle - 1;
        END IF;
    END LOOP;
    RETURN low;
END
$$;

-- NULL for the first run.
CREATE FUNCTION backfill_catalog.status_before(id bigint, later bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    first bigint := backfill_catalog.first_run_id(id);
BEGIN
    RETURN (SELECT status FROM backfill_catalog.run
            WHERE backfill_id = id AND run_id >= first AND run_id < later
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
