-- Keeping a source's triggers and rows in step with its table.
--
-- The members of a source are its table and all partitions and inheritance children under it. Each
-- has triggers of its own. A row trigger on a partitioned table would be cloned to new partitions
-- with their creator's privileges, so everybody would need EXECUTE on note_change().
--
-- follow_source() compares the catalogs with what was seen last. So it need not know which command
-- has run, and can make up for commands that no event trigger saw.

-- Lock tables as creating or dropping triggers will, but all at once, so that no writer ends in a deadlock.
CREATE FUNCTION backfill_catalog.lock_members(relations oid[], is_for_drop boolean) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_lock_members';

CREATE FUNCTION backfill_catalog.put_trigger(
    relation oid, name name, source_id bigint, is_for_rows boolean) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_put_trigger';

CREATE FUNCTION backfill_catalog.drop_trigger(relation oid, name name) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_drop_trigger';

-- Whether a column of this type can be a time column.
CREATE FUNCTION backfill_catalog.has_positions(type oid) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'backfill_has_positions';

-- A table and its descendants, without locks. Workers cannot read a temporary child, so it is left out.
CREATE FUNCTION backfill_catalog.tree_of(root oid) RETURNS TABLE (relation oid, relkind "char")
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree AS (
        SELECT oid AS relation, relkind FROM pg_class WHERE oid = root
        UNION
        SELECT child.oid, child.relkind
        FROM tree
        CROSS JOIN LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = tree.relation OFFSET 0) link
        CROSS JOIN LATERAL (SELECT oid, relkind FROM pg_class
                            WHERE oid = inhrelid AND relpersistence <> 't' OFFSET 0) child)
    TABLE tree
$$;

-- The two parts of a reference.
CREATE FUNCTION backfill_catalog.table_in(backfill_catalog.reference) RETURNS oid
    LANGUAGE sql IMMUTABLE RETURN ($1::bigint & 4294967295)::oid;
CREATE FUNCTION backfill_catalog.column_in(backfill_catalog.reference) RETURNS smallint
    LANGUAGE sql IMMUTABLE RETURN $1::bigint >> 32 & 65535;

-- The members as the catalogs have them.
CREATE VIEW backfill_catalog.present_member AS
SELECT s.source_id, tree.* FROM backfill_catalog.source s, backfill_catalog.tree_of(s.relation) tree;

-- And as they were last seen.
CREATE VIEW backfill_catalog.known_member AS
SELECT *, backfill_catalog.table_in(target) AS relation FROM backfill_catalog.source_member;

-- The triggers that members should have, and their tgenabled; NULL for one that is missing.
-- src/api/watch_events.c knows a member by these names. PostgreSQL 15 has no TRUNCATE triggers on
-- foreign tables.
CREATE VIEW backfill_catalog.member_trigger AS
SELECT m.source_id, m.relation, name, is_for_rows,
       (SELECT tgenabled FROM pg_trigger
        WHERE (tgrelid, tgname) = (m.relation, name)
          AND tgfoid = 'backfill_catalog.note_change'::regproc) AS state
FROM backfill_catalog.present_member m
JOIN (VALUES ('rows', true, 'p'::"char"), ('truncate', false, 'f')) kind (suffix, is_for_rows, not_on)
    ON m.relkind <> not_on
CROSS JOIN LATERAL (SELECT format('backfill_watch_%s_%s', m.source_id, suffix)::name) named (name);

-- The triggers that there are, under whatever name and on whatever table.
CREATE VIEW backfill_catalog.present_trigger AS
SELECT tgrelid AS relation, tgname AS name, tgargs
FROM pg_depend, LATERAL (SELECT tgrelid, tgname, tgargs FROM pg_trigger WHERE oid = objid OFFSET 0) t
WHERE (refclassid, refobjid, classid)
    = ('pg_proc'::regclass, 'backfill_catalog.note_change'::regproc, 'pg_trigger'::regclass);

CREATE FUNCTION backfill_catalog.triggers_of_source(id bigint) RETURNS TABLE (relation oid, name name)
LANGUAGE sql STABLE AS $$
    SELECT relation, name FROM backfill_catalog.present_trigger WHERE tgargs = id::text::bytea || '\x00'::bytea
$$;

CREATE FUNCTION backfill_catalog.reference_to(relation regclass, column_name name)
RETURNS backfill_catalog.reference LANGUAGE sql STABLE
RETURN concat_ws('.', (pg_identify_object('pg_class'::regclass, relation, 0)).identity,
                 quote_ident(column_name))::backfill_catalog.reference;

CREATE FUNCTION backfill_catalog.note_any_row(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.note_range(id, '-9223372036854775808'::bigint, 9223372036854775807);
END
$$;

-- False only for a table that is sure to have no rows.
CREATE FUNCTION backfill_catalog.may_have_rows(relation oid) RETURNS boolean LANGUAGE sql
RETURN coalesce((SELECT relkind = 'f' OR pg_relation_size(oid) > 0 FROM pg_class WHERE oid = relation), true);

-- The tables that are to lose these sources' triggers, or else the new members that are to get them.
CREATE FUNCTION backfill_catalog.tables_to_change(ids bigint[], is_for_drop boolean) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF is_for_drop THEN
        RETURN ARRAY(SELECT relation FROM unnest(ids) id, backfill_catalog.triggers_of_source(id)
                     UNION
                     SELECT relation FROM backfill_catalog.present_member WHERE source_id = ANY (ids) ORDER BY 1);
    END IF;
    RETURN ARRAY(SELECT relation FROM backfill_catalog.present_member WHERE source_id = ANY (ids)
                 EXCEPT
                 SELECT relation FROM backfill_catalog.known_member WHERE source_id = ANY (ids) ORDER BY 1);
END
$$;

-- Lock those, and return them. If some come or go during the wait, it lets go of all and starts over.
CREATE FUNCTION backfill_catalog.lock_tables_to_change(ids bigint[], is_for_drop boolean) RETURNS oid[]
LANGUAGE plpgsql AS $$
DECLARE
    tables oid[] := backfill_catalog.tables_to_change(ids, is_for_drop);
    locked oid[] := '{}';
BEGIN
    WHILE tables <> locked LOOP
        BEGIN
            PERFORM backfill_catalog.lock_members(tables, is_for_drop);
            locked := tables;
            tables := backfill_catalog.tables_to_change(ids, is_for_drop);
            IF tables <> locked THEN
                RAISE object_in_use;
            END IF;
        EXCEPTION WHEN object_in_use THEN
            locked := '{}';
        END;
    END LOOP;
    RETURN tables;
END
$$;

-- Give new members their triggers, and return them.
CREATE FUNCTION backfill_catalog.admit_members(s backfill_catalog.source) RETURNS uuid[]
LANGUAGE plpgsql AS $$
DECLARE
    arrived  oid[] := backfill_catalog.lock_tables_to_change(ARRAY[s.source_id], false);
    admitted uuid[];
BEGIN
    IF arrived = '{}' THEN
        RETURN '{}';
    END IF;

    PERFORM backfill_catalog.put_trigger(relation, name, source_id, is_for_rows)
    FROM backfill_catalog.member_trigger WHERE source_id = s.source_id AND relation IN (SELECT unnest(arrived));
    WITH added AS (
        INSERT INTO backfill_catalog.source_member (source_id, target)
        SELECT s.source_id, backfill_catalog.reference_to(relation, NULL) FROM unnest(arrived) relation
        RETURNING member_id)
    SELECT array_agg(member_id) INTO admitted FROM added;
    RETURN admitted;
END
$$;

-- Log the rows of members that have left, and take our triggers off those that still exist.
CREATE FUNCTION backfill_catalog.dismiss_members(id bigint, is_timely boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    departed oid[] := ARRAY(SELECT relation FROM backfill_catalog.known_member WHERE source_id = id
                            EXCEPT
                            SELECT relation FROM backfill_catalog.present_member WHERE source_id = id);
    m        record;
BEGIN
    IF departed = '{}' THEN
        RETURN;
    END IF;
    PERFORM backfill_catalog.drop_trigger(relation, name) FROM backfill_catalog.triggers_of_source(id)
    WHERE relation IN (SELECT unnest(departed));
    FOR m IN
        DELETE FROM backfill_catalog.known_member
        WHERE source_id = id AND relation IN (SELECT unnest(departed)) RETURNING *
    LOOP
        IF m.low IS NOT NULL
           AND (m.is_interrupted OR NOT is_timely OR backfill_catalog.may_have_rows(m.relation))
        THEN
            PERFORM backfill_catalog.note_range(id, m.low, m.high);
        END IF;
    END LOOP;
END
$$;

-- The time column is followed through a rename. Once it is dropped, whichever column takes its name
-- takes its place, and until then writers log a change of any row.
CREATE FUNCTION backfill_catalog.follow_time_column(s backfill_catalog.source)
RETURNS backfill_catalog.source LANGUAGE plpgsql AS $$
DECLARE
    was     smallint := backfill_catalog.column_in(s.time_target);
    present record;
BEGIN
    SELECT attnum, attname INTO present FROM pg_attribute
    WHERE attrelid = s.relation AND NOT attisdropped AND (attnum = was OR attname = s.time_column)
    ORDER BY attnum IS DISTINCT FROM was LIMIT 1;

    IF present.attnum IS DISTINCT FROM was THEN
        PERFORM backfill_catalog.note_any_row(s.source_id);
    END IF;
    IF present.attnum IS DISTINCT FROM was OR present.attname <> s.time_column THEN
        UPDATE backfill_catalog.source
        SET time_column = coalesce(present.attname, time_column),
            time_target = CASE WHEN present.attnum IS NOT NULL
                               THEN backfill_catalog.reference_to(relation, present.attname) END
        WHERE source_id = s.source_id RETURNING * INTO s;
    END IF;
    RETURN s;
END
$$;

-- Note the bounds of these members; of all, if that is NULL. If the source's table is a partition
-- itself, they get none: those of its ancestors would stop holding when it is detached.
-- One that had other bounds may have been detached and attached again, so both count as changed.
CREATE FUNCTION backfill_catalog.measure_members(s backfill_catalog.source, members uuid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    key name := (SELECT s.time_column FROM pg_class WHERE oid = s.relation AND NOT relispartition);
    m   record;
BEGIN
    FOR m IN
        SELECT member_id, k.low AS old_low, k.high AS old_high, b.low, b.high
        FROM backfill_catalog.known_member k, backfill_catalog.source_bounds(k.relation, key) b
        WHERE source_id = s.source_id AND (members IS NULL OR member_id IN (SELECT unnest(members)))
          AND (SELECT relkind FROM pg_class WHERE oid = k.relation) <> 'p'
          AND (k.low, k.high) IS DISTINCT FROM (b.low, b.high)
    LOOP
        UPDATE backfill_catalog.source_member SET low = m.low, high = m.high WHERE member_id = m.member_id;
        IF m.old_low IS NOT NULL THEN
            PERFORM backfill_catalog.note_range(s.source_id, m.old_low, m.old_high),
                    backfill_catalog.note_range(s.source_id, m.low, m.high);
        END IF;
    END LOOP;
END
$$;

-- The rows of a source have left a partitioned table. News of the source itself no longer concerns
-- those who read that one.
CREATE FUNCTION backfill_catalog.tell_readers_of(root backfill_catalog.reference, id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    n backfill_catalog.news;
BEGIN
    FOR n IN SELECT * FROM backfill_catalog.news_of_source(
        ROW(id, '-9223372036854775808', 9223372036854775807, clock_timestamp(), NULL))
    LOOP
        n.source := root;
        INSERT INTO backfill_catalog.news SELECT n.*;
    END LOOP;
END
$$;

-- Any row counts as changed if a column has got another type, or the table another root. The types
-- are kept by name, since a restore changes their OIDs and the numbers of columns.
CREATE FUNCTION backfill_catalog.follow_table(s backfill_catalog.source) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t record;
BEGIN
    SELECT member_id, root AS old_root, column_types AS old_types,
           backfill_catalog.reference_to(coalesce(pg_partition_root(relation), relation), NULL) AS root,
           (SELECT coalesce(jsonb_object_agg(attname, typname || ' ' || atttypmod), '{}')
            FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
            WHERE attrelid = relation AND attnum > 0) AS types
    INTO t FROM backfill_catalog.known_member WHERE (source_id, relation) = (s.source_id, s.relation);
    IF (t.old_root::bigint, t.old_types) IS NOT DISTINCT FROM (t.root::bigint, t.types) THEN
        RETURN;
    END IF;

    UPDATE backfill_catalog.source_member SET root = t.root, column_types = t.types WHERE member_id = t.member_id;
    IF t.old_root::bigint <> t.root::bigint
       OR EXISTS (SELECT FROM jsonb_each(t.old_types) WHERE value <> t.types -> key)
    THEN
        PERFORM backfill_catalog.note_any_row(s.source_id);
    END IF;
    IF backfill_catalog.table_in(t.old_root) NOT IN (backfill_catalog.table_in(t.root), s.relation) THEN
        PERFORM backfill_catalog.tell_readers_of(t.old_root, s.source_id);
    END IF;
    IF t.old_root::bigint IS DISTINCT FROM t.root::bigint THEN
        PERFORM backfill_catalog.measure_members(s, NULL::uuid[]);
    END IF;
END
$$;

-- A table's owner may disable or drop our triggers, and that stands. When they are enabled again,
-- the member's rows count as changed. ENABLE TRIGGER leaves them off for subscriptions, so they are
-- then made to fire always.
CREATE FUNCTION backfill_catalog.follow_triggers(id bigint, is_timely boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    m record;
BEGIN
    FOR m IN
        SELECT relation, bool_or(is_off) AS is_off, bool_or(is_interrupted) AS is_interrupted,
               min(low) AS low, max(high) AS high
        FROM (SELECT relation, coalesce(state NOT IN ('A', 'O'), true), NULL::boolean, NULL::bigint, NULL::bigint
              FROM backfill_catalog.member_trigger WHERE source_id = id AND state IS DISTINCT FROM 'A'
              UNION ALL
              SELECT relation, NULL, is_interrupted, low, high
              FROM backfill_catalog.known_member WHERE source_id = id
        ) fact (relation, is_off, is_interrupted, low, high)
        GROUP BY relation HAVING count(is_off) > 0 OR bool_or(is_interrupted)
    LOOP
        m.is_off := m.is_off IS TRUE;
        IF m.is_off <> m.is_interrupted THEN
            UPDATE backfill_catalog.known_member SET is_interrupted = m.is_off
            WHERE (source_id, relation) = (id, m.relation);
        END IF;
        CONTINUE WHEN m.is_off;
        PERFORM backfill_catalog.put_trigger(relation, name, id, is_for_rows)
        FROM backfill_catalog.member_trigger WHERE (source_id, relation, state) = (id, m.relation, 'O');
        IF m.low IS NOT NULL AND (m.is_interrupted OR NOT is_timely) THEN
            PERFORM backfill_catalog.note_range(id, m.low, m.high);
        END IF;
    END LOOP;
END
$$;

-- "is_timely" if this is the transaction of the DDL. Otherwise a table that is empty now may not
-- have been so all along. It locks no table of the user's unless something has changed.
CREATE FUNCTION backfill_catalog.follow_source(id bigint, is_timely boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    s        backfill_catalog.source;
    admitted uuid[];
    was      bigint;
BEGIN
    SELECT * INTO s FROM backfill_catalog.source WHERE source_id = id;
    IF NOT FOUND THEN
        RETURN;
    ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = s.relation) THEN
        PERFORM backfill_catalog.remove_dropped_source(id);
        RETURN;
    END IF;

    admitted := backfill_catalog.admit_members(s);
    PERFORM backfill_catalog.dismiss_members(id, is_timely);
    was := s.time_target::bigint;
    s := backfill_catalog.follow_time_column(s);
    PERFORM backfill_catalog.follow_table(s);
    PERFORM backfill_catalog.measure_members(
        s, CASE WHEN is_timely AND s.time_target::bigint IS NOT DISTINCT FROM was THEN admitted END);
    PERFORM backfill_catalog.note_range(id, low, high) FROM backfill_catalog.known_member
    WHERE member_id = ANY (admitted)
      AND CASE WHEN low IS NOT NULL THEN NOT is_timely OR backfill_catalog.may_have_rows(relation) END;
    PERFORM backfill_catalog.follow_triggers(id, is_timely);
END
$$;

-- Drop triggers that have the source's id but should not be there, as one that has been renamed.
-- A dump without data also leaves those, for ids that are then drawn again.
CREATE FUNCTION backfill_catalog.drop_stray_triggers(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.drop_trigger(relation, name)
    FROM (SELECT relation, name FROM backfill_catalog.triggers_of_source(id)
          EXCEPT
          SELECT relation, name FROM backfill_catalog.member_trigger WHERE source_id = id) stray;
END
$$;

-- Put back what has been disabled or dropped. Any row may have changed meanwhile.
CREATE FUNCTION backfill_catalog.mend_source(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.follow_source(id, false);
    PERFORM backfill_catalog.lock_members(ARRAY(
        SELECT relation FROM backfill_catalog.member_trigger WHERE source_id = id AND state IS DISTINCT FROM 'A'),
        false);
    PERFORM backfill_catalog.put_trigger(relation, name, id, is_for_rows)
    FROM backfill_catalog.member_trigger WHERE source_id = id AND state IS DISTINCT FROM 'A';
    IF FOUND THEN
        UPDATE backfill_catalog.source_member SET is_interrupted = false
        WHERE source_id = id AND is_interrupted;
        PERFORM backfill_catalog.note_any_row(id);
        PERFORM backfill_catalog.drop_stray_triggers(id);
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.create_source(watched regclass, column_name name) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    s backfill_catalog.source;
BEGIN
    INSERT INTO backfill_catalog.source (source_id, time_column, target, time_target, watched_as)
    VALUES (nextval('backfill_catalog.definition_id_seq'), column_name,
            backfill_catalog.reference_to(watched, NULL),
            CASE WHEN column_name IS NOT NULL THEN backfill_catalog.reference_to(watched, column_name) END,
            (pg_identify_object('pg_class'::regclass, coalesce(pg_partition_root(watched), watched), 0)).identity)
    RETURNING * INTO s;
    PERFORM backfill_catalog.drop_stray_triggers(s.source_id);
    PERFORM backfill_catalog.admit_members(s);
    PERFORM backfill_catalog.follow_table(s);
    RETURN s.source_id;
END
$$;

-- Before a source's watches change: what has happened until now, also in this transaction, is for
-- the watches as they were.
CREATE FUNCTION backfill_catalog.hand_out_so_far(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.flush_noted(id);
    PERFORM backfill_catalog.hand_out_source(id, true);
END
$$;

-- The triggers go first. That waits for writers, who would otherwise log after the log is emptied,
-- and for DDL, which may add members and would wait in turn for the rows.
CREATE FUNCTION backfill_catalog.remove_source(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.lock_tables_to_change(ARRAY[id], true);
    PERFORM backfill_catalog.drop_trigger(relation, name) FROM backfill_catalog.triggers_of_source(id);
    PERFORM backfill_catalog.hand_out_so_far(id);
    DELETE FROM backfill_catalog.source WHERE source_id = id;
    DELETE FROM backfill_catalog.watch WHERE source_id = id;
    DELETE FROM backfill_catalog.source_member WHERE source_id = id;
    PERFORM backfill_catalog.drop_idle_event_triggers();
END
$$;

-- Whoever drops the table may not be allowed to see the pipelines, so they are not named.
CREATE FUNCTION backfill_catalog.remove_dropped_source(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE WARNING 'a table that backfill watched has been dropped, which ends its watches'
        USING HINT = 'If another table takes its place, call backfill_watch for that one.';
    PERFORM backfill_catalog.remove_source(id);
END
$$;
