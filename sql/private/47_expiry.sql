-- How long saved rows are kept, and their removal.
--
-- undo_expires_at is set when a backfill finishes, and cleared when it is set going again. Once that time
-- has passed and no undo is unfinished, the rows are refused to everybody. undo_state then makes that
-- final: 'expired' while the scheduler removes them, and 'removed' afterwards.

CREATE FUNCTION backfill_catalog.unfinished_undo(id bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT backfill_id FROM backfill_catalog.backfill
            WHERE undoes = id AND finished_at IS NULL LIMIT 1);
END
$$;

CREATE FUNCTION backfill_catalog.has_expired(b backfill_catalog.backfill) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN b.undo_state IS NOT NULL
        OR coalesce(b.undo_expires_at <= clock_timestamp(), false)
           AND backfill_catalog.unfinished_undo(b.backfill_id) IS NULL;
END
$$;

-- Make the expiry final, if it is due. Whoever starts an undo has the row's lock, and so is either
-- seen here or sees this.
CREATE FUNCTION backfill_catalog.expire(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM backfill_catalog.backfill WHERE backfill_id = id FOR NO KEY UPDATE;
    UPDATE backfill_catalog.backfill b SET undo_state = 'expired', version = version + 1
    WHERE backfill_id = id AND undo_state IS NULL AND backfill_catalog.has_expired(b);
END
$$;

-- For a backfill that has just finished. Days are those of UTC, whatever the session's zone.
CREATE FUNCTION backfill_catalog.start_expiry(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- A mark can give a finished backfill another status, and with that another finished_at.
    PERFORM backfill_catalog.expire(id);
    UPDATE backfill_catalog.backfill
    SET undo_expires_at = (finished_at AT TIME ZONE 'UTC' + keep_undo) AT TIME ZONE 'UTC'
    WHERE backfill_id = id AND undo_state IS NULL;
END
$$;

-- For a finished backfill that is about to be set going again. That must not bring expired rows back,
-- neither its own nor those that it undoes. Its runs then save nothing, as a part cannot be undone.
CREATE FUNCTION backfill_catalog.stop_expiry(b backfill_catalog.backfill) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF b.undoes IS NOT NULL THEN
        PERFORM backfill_catalog.expire(b.undoes);
    ELSIF b.keep_undo IS NOT NULL THEN
        PERFORM backfill_catalog.expire(b.backfill_id);
        UPDATE backfill_catalog.backfill SET undo_expires_at = NULL
        WHERE backfill_id = b.backfill_id AND undo_state IS NULL;
        IF NOT FOUND THEN
            RAISE WARNING 'what backfill % does from now on cannot be undone', b.backfill_id
                USING DETAIL = 'Its saved rows have expired, so it saves no more.';
        END IF;
    END IF;
END
$$;

-- Remove a backfill's saved rows, 16 MB at a time. Returns false if it stopped because the time was up.
CREATE FUNCTION backfill_catalog.remove_saved_rows(id bigint, until timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    t record;
BEGIN
    FOR t IN SELECT change_set_id, position FROM backfill_catalog.saved_table WHERE backfill_id = id LOOP
        LOOP
            DELETE FROM backfill_catalog.saved_chunk WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM backfill_catalog.saved_chunk
                WHERE (change_set_id, position) = (t.change_set_id, t.position) ORDER BY chunk LIMIT 64));
            EXIT WHEN NOT FOUND;
            IF clock_timestamp() > until THEN
                RETURN false;
            END IF;
        END LOOP;
        DELETE FROM backfill_catalog.saved_table
        WHERE (change_set_id, position) = (t.change_set_id, t.position);
    END LOOP;
    RETURN true;
END
$$;

-- The backfills whose rows have expired, and are not all removed yet.
CREATE VIEW backfill_catalog.expired AS
SELECT backfill_id FROM backfill_catalog.backfill b
WHERE undo_expires_at <= statement_timestamp() AND undo_state IS DISTINCT FROM 'removed'
  AND backfill_catalog.has_expired(b);

-- No process of ours stays for the sake of an expiry, so calls that are made anyway look for one.
CREATE FUNCTION backfill_catalog.wake_for_expired() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM backfill_catalog.expired) THEN
        PERFORM backfill_catalog.wake_scheduler();
    END IF;
END
$$;

-- For the scheduler, which has workers to look after too. So this stops after about 50 ms, and returns
-- whether it did.
CREATE FUNCTION backfill_catalog.remove_expired() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    until CONSTANT timestamptz := clock_timestamp() + interval '50 ms';
    id    bigint;
BEGIN
    FOR id IN SELECT backfill_id FROM backfill_catalog.expired FOR NO KEY UPDATE SKIP LOCKED LOOP
        PERFORM backfill_catalog.expire(id);
        CONTINUE WHEN (SELECT undo_state IS NULL FROM backfill_catalog.backfill WHERE backfill_id = id);
        IF NOT backfill_catalog.remove_saved_rows(id, until) THEN
            RETURN true;
        END IF;
        UPDATE backfill_catalog.backfill SET undo_state = 'removed' WHERE backfill_id = id;
    END LOOP;
    RETURN false;
END
$$;
