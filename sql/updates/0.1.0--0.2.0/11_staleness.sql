-- Staleness.
ALTER TABLE backfill_catalog.pipeline ADD heal interval;
ALTER TABLE backfill_catalog.dataset ADD round bigint NOT NULL DEFAULT 0, ADD warned_at timestamptz;
ALTER TABLE backfill_catalog.asset ADD repeatable boolean, ADD touches text[];
ALTER TABLE backfill_catalog.backfill_asset ADD left_out boolean NOT NULL DEFAULT false;
ALTER TABLE backfill_catalog.asset_run ADD is_optional boolean NOT NULL DEFAULT false;
CREATE TABLE backfill_catalog.asset_change (
    dataset_id bigint NOT NULL,
    span_start timestamptz NOT NULL,
    span_end   timestamptz NOT NULL,
    changed_at timestamptz NOT NULL,
    writes     text[]
);
CREATE INDEX asset_change_of_dataset ON backfill_catalog.asset_change (dataset_id);
ALTER TABLE backfill_catalog.asset_change REPLICA IDENTITY FULL;
CREATE TABLE backfill_catalog.news (
    dataset_id bigint NOT NULL,
    origin     text NOT NULL,
    changed_at timestamptz NOT NULL,
    source     backfill_catalog.reference,
    low        bigint,
    high       bigint,
    span_start timestamptz,
    span_end   timestamptz,
    writes     text[]
);
CREATE INDEX news_of_dataset ON backfill_catalog.news (dataset_id);
ALTER TABLE backfill_catalog.news REPLICA IDENTITY FULL;
CREATE TABLE backfill_catalog.stale_mark (
    dataset_id bigint,
    span_start timestamptz,
    span_end   timestamptz NOT NULL,
    cause      text NOT NULL,
    since      timestamptz NOT NULL,
    latest     timestamptz NOT NULL,
    round      bigint NOT NULL,
    PRIMARY KEY (dataset_id, span_start)
);
CREATE TABLE backfill_catalog.renewal (
    dataset_id bigint NOT NULL,
    span_start timestamptz NOT NULL,
    span_end   timestamptz NOT NULL,
    round      bigint NOT NULL
);
CREATE INDEX renewal_of_dataset ON backfill_catalog.renewal (dataset_id);
ALTER TABLE backfill_catalog.renewal REPLICA IDENTITY FULL;
