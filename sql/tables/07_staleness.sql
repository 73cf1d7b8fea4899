-- What is stale, and the changes that have yet to be turned into that. src/stale/README.md explains
-- how they move from one table to the next.

-- An asset's interval that was loaded with changes, or may have been. Those who read it are yet to be told.
CREATE TABLE backfill_catalog.asset_change (
    dataset_id bigint NOT NULL,
    span_start timestamptz NOT NULL,
    span_end   timestamptz NOT NULL,
    changed_at timestamptz NOT NULL,
    writes     text[]                   -- the rows that it may have changed (src/reach/changes.c), if known
);
CREATE INDEX asset_change_of_dataset ON backfill_catalog.asset_change (dataset_id);
ALTER TABLE backfill_catalog.asset_change REPLICA IDENTITY FULL;

-- A change that concerns one asset, before its reach has been asked which intervals that means.
CREATE TABLE backfill_catalog.news (
    dataset_id bigint NOT NULL,
    -- 'definition' and 'manual' have the span that is stale. 'source' has a source_change, as has 'named
    -- source', whose watch names this asset. The rest have an asset_change: of 'itself', of an 'upstream',
    -- of a 'uri', or of another asset of its pipeline, which runs 'before' or 'after' it.
    origin     text NOT NULL,
    changed_at timestamptz NOT NULL,
    source     backfill_catalog.reference,  -- its time column, or the table if it has none
    low        bigint,
    high       bigint,
    span_start timestamptz,
    span_end   timestamptz,
    writes     text[]                   -- of a source, the names of its table and time column
);
CREATE INDEX news_of_dataset ON backfill_catalog.news (dataset_id);
ALTER TABLE backfill_catalog.news REPLICA IDENTITY FULL;

-- Time whose inputs have changed. It is stale where it has been loaded. An asset's marks are disjoint.
CREATE TABLE backfill_catalog.stale_mark (
    dataset_id bigint,
    span_start timestamptz,
    span_end   timestamptz NOT NULL,
    cause      text NOT NULL,           -- of the earliest change
    since      timestamptz NOT NULL,
    latest     timestamptz NOT NULL,    -- when the latest change was made
    round      bigint NOT NULL,         -- the dataset's, when that change was added
    PRIMARY KEY (dataset_id, span_start)
);

-- An interval that was loaded by a run which had seen the marks up to a round.
CREATE TABLE backfill_catalog.renewal (
    dataset_id bigint NOT NULL,
    span_start timestamptz NOT NULL,
    span_end   timestamptz NOT NULL,
    round      bigint NOT NULL
);
CREATE INDEX renewal_of_dataset ON backfill_catalog.renewal (dataset_id);
ALTER TABLE backfill_catalog.renewal REPLICA IDENTITY FULL;
