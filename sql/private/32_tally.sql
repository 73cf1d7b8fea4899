-- A backfill's counts, kept so that nobody has to count a million runs.
--
-- From here on, private functions set no search_path of their own: nobody may execute them but
-- through src/store/store.c, which pins it once for the whole call.

CREATE VIEW backfill_catalog.totals AS
SELECT b.backfill_id, t.*, coalesce(t.failed >= b.max_failures, false) AS reached_max_failures,
       -- What progress is measured in: runs, or by key the rows of their batches.
       CASE WHEN b.estimated_keys IS NULL THEN t.success + t.failed + t.cancelled
            ELSE t.key_count END AS work_done
FROM backfill_catalog.backfill b
CROSS JOIN LATERAL (
    SELECT sum(queued)::bigint AS queued, sum(polling)::bigint AS polling,
           sum(running)::bigint AS running, sum(success)::bigint AS success,
           sum(failed)::bigint AS failed, sum(cancelled)::bigint AS cancelled,
           sum(counted)::bigint AS counted,
           sum(rows_inserted)::bigint AS rows_inserted, sum(rows_updated)::bigint AS rows_updated,
           sum(rows_deleted)::bigint AS rows_deleted, sum(rows_unchanged)::bigint AS rows_unchanged,
           sum(key_count)::bigint AS key_count, max(progressed_at) AS progressed_at
    FROM backfill_catalog.tally
    WHERE backfill_id = b.backfill_id AND epoch = b.tally_epoch) t;

-- For queries that seldom need it, and would be slower to plan with the view in them.
CREATE FUNCTION backfill_catalog.reached_max_failures(id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT t.reached_max_failures FROM backfill_catalog.totals t WHERE backfill_id = id);
END
$$;

-- Every UPDATE of runs is counted by this. Workers' direct writes, which fire no statement
-- triggers, are counted by the same code (src/queue/tally.c).
CREATE FUNCTION backfill_catalog.tally_changes() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_tally_changes';

CREATE TRIGGER tally_changes AFTER UPDATE ON backfill_catalog.run
    REFERENCING OLD TABLE AS old_runs NEW TABLE AS new_runs
    EXECUTE FUNCTION backfill_catalog.tally_changes();
ALTER TABLE backfill_catalog.run ENABLE ALWAYS TRIGGER tally_changes;

-- Replace a backfill's rows by their sum. Needs the backfill's lock, exclusively.
CREATE FUNCTION backfill_catalog.fold_tally(id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    new_epoch bigint;
BEGIN
    INSERT INTO backfill_catalog.tally
        (backfill_id, epoch, queued, polling, running, success, failed, cancelled,
         counted, rows_inserted, rows_updated, rows_deleted, rows_unchanged, key_count, progressed_at)
    SELECT backfill_id, b.tally_epoch + 1, queued, polling, running, success, failed, cancelled,
           counted, rows_inserted, rows_updated, rows_deleted, rows_unchanged, key_count, progressed_at
    FROM backfill_catalog.totals JOIN backfill_catalog.backfill b USING (backfill_id)
    WHERE backfill_id = id
    RETURNING epoch INTO new_epoch;

    DELETE FROM backfill_catalog.tally WHERE backfill_id = id AND epoch = new_epoch - 1;
    UPDATE backfill_catalog.backfill SET tally_epoch = new_epoch WHERE backfill_id = id;
END
$$;
