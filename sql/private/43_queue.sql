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

-- The last run that starts at or before a time, or else the first run (src/queue/progress.c).
CREATE FUNCTION backfill_catalog.run_at(id bigint, at timestamptz) RETURNS bigint
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'backfill_run_at';

-- Found by their ids, since no index has the intervals. One that ends before the span may be among them.
CREATE FUNCTION backfill_catalog.runs_within(id bigint, span tstzrange) RETURNS SETOF backfill_catalog.run
LANGUAGE sql STABLE AS $$
    SELECT * FROM backfill_catalog.run
    WHERE backfill_id = id AND interval_start < upper(span)
      AND run_id BETWEEN (SELECT backfill_catalog.run_at(id, lower(span)))
                     AND (SELECT backfill_catalog.run_at(id, upper(span)))
    OFFSET 0
$$;

-- All NULL for the first run.
CREATE FUNCTION backfill_catalog.run_before(id bigint, later bigint) RETURNS backfill_catalog.run
LANGUAGE plpgsql STABLE AS $$
DECLARE
    first bigint := backfill_catalog.first_run_id(id);
BEGIN
    RETURN (SELECT r FROM backfill_catalog.run r
            WHERE backfill_id = id AND run_id >= first AND run_id < later
            ORDER BY run_id DESC LIMIT 1);
END
$$;

-- Whether the queue's head, and so every run behind it, must stay where it is. That is so with
-- depends_on_past until the run before it has succeeded, and while enough runs are already parked
-- on a wait: otherwise a million runs would be parked one after the other, and all be polled.
--
-- Workers park up to 1,024 runs, but the scheduler starts one for that only when half as many are
-- left. Otherwise it would start a worker each time that one run has had its turn.
CREATE FUNCTION backfill_catalog.head_is_blocked(
    b backfill_catalog.backfill, head bigint, for_new_worker boolean)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF b.depends_on_past AND (backfill_catalog.run_before(b.backfill_id, head)).status <> 'success' THEN
        RETURN true;
    END IF;
    RETURN head IS NOT NULL AND NOT backfill_catalog.is_awaited_from(b, head) AND (
        SELECT count(*) FILTER (WHERE parked_for = 'poll') >= greatest(8, 2.0 * b.parallelism)
               OR count(*) FILTER (WHERE parked_for IN ('turn', 'uri'))
                  >= CASE WHEN for_new_worker THEN 512 ELSE 1024 END
        FROM backfill_catalog.run WHERE backfill_id = b.backfill_id AND parked_for IS NOT NULL);
END
$$;

-- Whether some run, of any backfill, waits for this one's head or for a run behind that. The queue
-- must then go on however many runs are parked, since they may all be waiting for that one.
CREATE FUNCTION backfill_catalog.is_awaited_from(b backfill_catalog.backfill, head bigint)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    tail bigint := CASE WHEN b.newest_first THEN backfill_catalog.first_run_id(b.backfill_id)
                        ELSE backfill_catalog.last_run_id(b.backfill_id) END;
BEGIN
    RETURN head IS NOT NULL AND EXISTS (
        SELECT FROM backfill_catalog.asset_run
        WHERE awaited_run BETWEEN least(head, tail) AND greatest(head, tail));
END
$$;

-- The runs that could be claimed now, up to so many.
CREATE FUNCTION backfill_catalog.ready_runs(b backfill_catalog.backfill, how_many int)
RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    IF b.failure_run IS NOT NULL THEN
        RETURN ARRAY(SELECT run_id FROM backfill_catalog.run
                     WHERE run_id = b.failure_run AND not_before <= clock_timestamp());
    END IF;
    RETURN backfill_catalog.next_runs(b, how_many, true,
        NOT backfill_catalog.head_is_blocked(b, backfill_catalog.queue_head(b), true));
END
$$;
