-- Watched tables.
CREATE TABLE backfill_catalog.source (
    source_id   bigint PRIMARY KEY,
    relation    regclass NOT NULL,
    time_column name
);
CREATE TABLE backfill_catalog.watch (
    pipeline_id bigint,
    source_id   bigint,
    assets      text[],
    created_at  timestamptz NOT NULL,
    PRIMARY KEY (pipeline_id, source_id)
);
CREATE TABLE backfill_catalog.source_change (
    source_id  bigint NOT NULL,
    low        bigint NOT NULL,
    high       bigint NOT NULL,
    changed_at timestamptz NOT NULL,
    changed_by bigint
);
CREATE INDEX source_change_in_order ON backfill_catalog.source_change (source_id, high, low);
ALTER TABLE backfill_catalog.source_change SET (vacuum_truncate = false);
ALTER TABLE backfill_catalog.source_change REPLICA IDENTITY FULL;
