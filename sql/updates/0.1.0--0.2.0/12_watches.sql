-- Watched tables.
CREATE TABLE backfill_catalog.source (
    source_id   bigint PRIMARY KEY,
    relation    regclass NOT NULL GENERATED ALWAYS AS ((target::bigint & 4294967295)::oid) STORED,
    time_column name,
    target      backfill_catalog.reference NOT NULL,
    time_target backfill_catalog.reference,
    watched_as  text
);
CREATE TABLE backfill_catalog.source_member (
    member_id      uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    source_id      bigint NOT NULL,
    target         backfill_catalog.reference NOT NULL,
    low            bigint,
    high           bigint,
    is_interrupted boolean NOT NULL DEFAULT false,
    root           backfill_catalog.reference,
    column_types   jsonb
);
CREATE INDEX source_member_of_source ON backfill_catalog.source_member (source_id);
CREATE TABLE backfill_catalog.watch (
    pipeline_id bigint,
    source_id   bigint,
    assets      text[],
    created_at  timestamptz NOT NULL,
    rests_until timestamptz,
    PRIMARY KEY (pipeline_id, source_id)
);
CREATE TABLE backfill_catalog.source_change (
    source_id  bigint NOT NULL,
    low        bigint NOT NULL,
    high       bigint NOT NULL,
    changed_at timestamptz NOT NULL,
    changed_by bigint
);
CREATE INDEX source_change_in_order ON backfill_catalog.source_change (source_id, high, low)
    WITH (deduplicate_items = off);
ALTER TABLE backfill_catalog.source_change SET (vacuum_truncate = false);
ALTER TABLE backfill_catalog.source_change REPLICA IDENTITY FULL;
