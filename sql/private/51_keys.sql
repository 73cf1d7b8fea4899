-- Choosing the key by which a table is split.

-- Each index of a table, with its columns as a splitting has them. "problem" says why batches
-- cannot step along its first so many columns; by default those are all of them.
CREATE FUNCTION backfill_catalog.key_indexes(relation oid, width int)
RETURNS TABLE (index name, is_primary boolean, names text[], columns jsonb, problem text)
LANGUAGE sql STABLE AS $$
    SELECT c.relname, i.indisprimary, k.names, k.columns,
           CASE WHEN am.amname <> 'btree' THEN 'is not a btree'
                WHEN NOT i.indisvalid THEN 'is not valid'
                WHEN i.indpred IS NOT NULL THEN 'is partial'
                WHEN NOT k.in_default_order THEN 'does not have the default operator class'
                WHEN k.directions > 1 THEN 'mixes ascending and descending columns' END
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am am ON am.oid = c.relam
    CROSS JOIN LATERAL (
        -- Bit 1 of an option is DESC, and bit 2 NULLS FIRST.
        SELECT array_agg(a.attname::text ORDER BY n) AS names,
               jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
                   'name', a.attname,
                   'type', (WITH RECURSIVE base AS (
                                SELECT * FROM pg_type WHERE oid = a.atttypid
                                UNION ALL
                                SELECT t.* FROM pg_type t JOIN base ON t.oid = base.typbasetype)
                            SELECT format('%s.%I', typnamespace::regnamespace, typname)
                            FROM base WHERE typbasetype = 0),
                   'collation', (SELECT format('%s.%I', collnamespace::regnamespace, collname)
                                 FROM pg_collation WHERE oid = i.indcollation[n]),
                   'nulls_first', nullif(i.indoption[n] IN (1, 2), false))) ORDER BY n) AS columns,
               bool_and(EXISTS (SELECT FROM pg_opclass own JOIN pg_opclass usual USING (opcfamily, opcintype)
                                WHERE own.oid = i.indclass[n] AND usual.opcdefault)) AS in_default_order,
               count(DISTINCT i.indoption[n] & 1) AS directions
        FROM generate_series(0, least(i.indnkeyatts, width) - 1) n
        LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (relation, i.indkey[n])) k
    WHERE i.indrelid = relation
$$;

CREATE FUNCTION backfill_catalog.require_splittable(r backfill_catalog.request) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    c       pg_class;
    unknown text;
BEGIN
    SELECT * INTO c FROM pg_class WHERE oid = r.over;
    IF NOT FOUND THEN
        RAISE undefined_table USING MESSAGE = format('relation with OID %s does not exist', r.over::oid);
    ELSIF c.relkind NOT IN ('r', 'p') THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', r.over),
            HINT = 'Go over a table that has the key. The SQL may still read a view, with :in_batch.';
    ELSIF c.relpersistence = 't' THEN
        RAISE wrong_object_type USING MESSAGE = format('table %I is temporary', c.relname),
            DETAIL = 'Runs execute in other connections, which cannot read it.';
    ELSIF r.key_columns = '{}' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'key_columns must name at least one column';
    END IF;

    unknown := (SELECT name FROM unnest(r.key_columns) name WHERE NOT EXISTS (
        SELECT FROM pg_attribute
        WHERE attrelid = r.over AND attname = name AND attnum > 0 AND NOT attisdropped) LIMIT 1);
    IF unknown IS NOT NULL THEN
        RAISE undefined_column USING MESSAGE = format('table %s has no column "%s"', r.over, unknown);
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.splitting_by_key(r backfill_catalog.request) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    listed   text := (SELECT string_agg(quote_ident(name), ', ') FROM unnest(r.key_columns) name);
    key      record;
    nullable text;
BEGIN
    PERFORM backfill_catalog.require_splittable(r);
    SELECT * INTO key FROM backfill_catalog.key_indexes(r.over, cardinality(r.key_columns))
    WHERE coalesce(names = ARRAY(SELECT unnest(r.key_columns)), false) AND r.key_columns IS NOT NULL
       OR is_primary AND r.key_columns IS NULL
    ORDER BY problem IS NOT NULL, NOT is_primary, index LIMIT 1;

    IF NOT FOUND AND r.key_columns IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s has no primary key', r.over),
            HINT = 'Name the leading NOT NULL columns of a btree index in key_columns.';
    END IF;

    -- From version 18 on, a NOT NULL constraint may be NOT VALID.
    nullable := (
        SELECT attname FROM pg_attribute
        WHERE attrelid = r.over AND attname = ANY (coalesce(r.key_columns, key.names))
          AND (NOT attnotnull OR EXISTS (
              SELECT FROM pg_constraint
              WHERE conrelid = r.over AND contype = 'n' AND conkey[1] = attnum AND NOT convalidated))
        ORDER BY attnum LIMIT 1);
    IF nullable IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('key column "%s" of table %s can be NULL', nullable, r.over),
            DETAIL = 'A row with a NULL key would be in no batch.',
            HINT = 'Make the column NOT NULL, or go by other columns.';
    ELSIF key.index IS NULL OR key.problem IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s has no usable index that begins with (%s)', r.over,
                             coalesce(listed, array_to_string(key.names, ', '))),
            DETAIL = coalesce('Index "' || key.index || '" ' || key.problem || '.',
                              'Without one, every batch would read the whole table.'),
            HINT = format('Create a btree index on %s (%s).', r.over,
                          coalesce(listed, array_to_string(key.names, ', ')));
    END IF;
    RETURN jsonb_build_object('columns', key.columns, 'table', (
        SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = r.over));
END
$$;
