-- Reading what keep_undo has saved (src/undo/saved.c).

CREATE FUNCTION backfill_catalog.require_saved(b backfill_catalog.backfill) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF b.keep_undo IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('backfill %s has saved no rows', b.backfill_id),
            HINT = 'Only a backfill that is created with keep_undo saves what it changes.';
    ELSIF backfill_catalog.has_expired(b) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the saved rows of backfill %s have expired', b.backfill_id),
            DETAIL = format('Its keep_undo of %s ended at %s.', b.keep_undo, b.undo_expires_at);
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.check_fit(backfill_catalog.saved_table) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_check_fit';

-- Raise an error unless the rows that are yet to be undone fit their tables. A NULL run_id means all runs.
CREATE FUNCTION backfill_catalog.require_fit(backfill_id bigint, run_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- Nearly all change sets are alike, so they are grouped first.
    PERFORM backfill_catalog.check_fit(t)
    FROM (SELECT min(ARRAY[change_set_id, position])
          FROM backfill_catalog.change_set c JOIN backfill_catalog.saved_table USING (change_set_id)
          WHERE c.backfill_id = require_fit.backfill_id AND undone_by IS NULL
            AND c.run_id BETWEEN coalesce(require_fit.run_id, 0)
                             AND coalesce(require_fit.run_id, 9223372036854775807)
          GROUP BY target::bigint, columns::bigint[], column_types) sample (key)
    JOIN backfill_catalog.saved_table t ON (t.change_set_id, t.position) = (key[1], key[2]);
END
$$;

-- It is STABLE so that both queries have one snapshot, in which a change set is whole or gone.
CREATE FUNCTION backfill_catalog.saved_tables(id bigint) RETURNS SETOF backfill_catalog.saved_table
LANGUAGE plpgsql STABLE AS $$
DECLARE
    b backfill_catalog.backfill;
BEGIN
    SELECT * INTO b FROM backfill_catalog.backfill
    WHERE backfill_id = (SELECT backfill_id FROM backfill_catalog.change_set WHERE change_set_id = id);
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the saved rows are gone',
            DETAIL = 'They have expired, or their backfill has been deleted.';
    END IF;
    PERFORM backfill_catalog.require_saved(b);
    RETURN QUERY SELECT * FROM backfill_catalog.saved_table WHERE change_set_id = id ORDER BY position;
END
$$;

-- The change sets for src/api/saved_changes.c to read, which checks the privileges on their tables.
CREATE FUNCTION backfill_catalog.do_changes(r backfill_catalog.request)
RETURNS TABLE (change_set_id bigint, run_id bigint, label text, asset text) LANGUAGE plpgsql AS $$
DECLARE
    b   backfill_catalog.backfill := backfill_catalog.find_backfill(r);
    one bigint := backfill_catalog.find_run(r);
BEGIN
    RETURN QUERY
    SELECT c.change_set_id, c.run_id,
           (SELECT backfill_catalog.label(b.splitting, piece, interval_start, interval_end, b.timezone)
            FROM backfill_catalog.run WHERE run.run_id = c.run_id), c.asset
    FROM backfill_catalog.change_set c
    WHERE c.backfill_id = b.backfill_id
      AND c.run_id BETWEEN coalesce(one, 0) AND coalesce(one, 9223372036854775807)
    ORDER BY c.run_id, c.change_set_id;

    -- This comes last, so that a list that was taken while they were being removed is not used.
    PERFORM backfill_catalog.require_saved(backfill_catalog.find_backfill(r));
END
$$;
