-- Tables whose changes are noticed, and the log of those changes.

-- A table with one time column, or with none. Its triggers serve every watch of the two.
CREATE TABLE backfill_catalog.source (
    source_id   bigint PRIMARY KEY,     -- from definition_id_seq
    -- A dump leaves this out, so a restore that lacks one table still loads the other sources.
    relation    regclass NOT NULL GENERATED ALWAYS AS ((target::bigint & 4294967295)::oid) STORED,
    time_column name,
    target      backfill_catalog.reference NOT NULL,
    time_target backfill_catalog.reference, -- finds time_column after a rename; NULL once it is dropped
    watched_as  text                    -- what a reach called the table when the watch began
);

-- A source's table, partitions and inheritance children, as last seen. The bounds of a partition's
-- time column are kept here because the catalogs no longer have them once it has left.
CREATE TABLE backfill_catalog.source_member (
    member_id      uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    source_id      bigint NOT NULL,
    target         backfill_catalog.reference NOT NULL,
    low            bigint,              -- both NULL for a partitioned table, which has no rows of its own
    high           bigint,
    is_interrupted boolean NOT NULL DEFAULT false,  -- one of its triggers was found disabled or missing
    -- Only for the source's own table:
    root           backfill_catalog.reference,      -- the top of its partition tree, or else itself
    column_types   jsonb                            -- by the columns' names
);
CREATE INDEX source_member_of_source ON backfill_catalog.source_member (source_id);

CREATE TABLE backfill_catalog.watch (
    pipeline_id bigint,
    source_id   bigint,
    assets      text[],                 -- NULL for whichever assets read the table
    created_at  timestamptz NOT NULL,
    rests_until timestamptz,            -- ticks do not look for missed DDL before then
    PRIMARY KEY (pipeline_id, source_id)
);

-- Rows of a source have changed whose time column lay, or lies, between two positions (src/reach/limits.h).
-- Both are inclusive. NULL is at the lowest position, and the whole range of bigint is any row.
CREATE TABLE backfill_catalog.source_change (
    source_id  bigint NOT NULL,
    low        bigint NOT NULL,
    high       bigint NOT NULL,
    changed_at timestamptz NOT NULL,
    changed_by bigint                   -- the dataset of the asset whose run wrote them, if one did
);
-- Writers' scans are short, and must get past dead entries. Merged with a live one, those cannot be marked.
CREATE INDEX source_change_in_order ON backfill_catalog.source_change (source_id, high, low)
    WITH (deduplicate_items = off);
-- To shorten the table, VACUUM would lock it against the writers of watched tables.
ALTER TABLE backfill_catalog.source_change SET (vacuum_truncate = false);
ALTER TABLE backfill_catalog.source_change REPLICA IDENTITY FULL;
