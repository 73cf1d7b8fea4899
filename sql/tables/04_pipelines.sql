-- Pipelines, their assets, and the time that those cover.

CREATE SEQUENCE backfill_catalog.definition_id_seq;
CREATE SEQUENCE backfill_catalog.event_id_seq;

CREATE TABLE backfill_catalog.pipeline (
    pipeline_id     bigint PRIMARY KEY,
    name            text NOT NULL UNIQUE,
    owner           backfill_catalog.role NOT NULL,
    owner_name      name NOT NULL,
    schedule        text NOT NULL,
    timezone        text NOT NULL,
    params          jsonb,
    depends_on_past boolean,
    parallelism     int,
    retries         int,
    retry_delay     interval,
    timeout         interval,
    max_failures    int,
    sleep           interval,
    max_replica_lag interval,
    yield_after     interval,
    hold_while      text,
    settings        jsonb NOT NULL,
    start_delay     interval NOT NULL,
    lookback        int NOT NULL,
    scheduled       boolean NOT NULL DEFAULT false,
    scheduled_from  timestamptz,        -- lookback reaches no further back
    scheduled_at    timestamptz,        -- what was due by then is queued only if it is not covered
    queued_until    timestamptz,        -- the schedule's position
    tick_error      text,               -- why the last tick could not move it
    created_at      timestamptz NOT NULL DEFAULT now(),
    gentle          boolean,
    on_success      text,
    on_failure      text,
    keep_undo       interval,
    heal            interval,
    removed_success_at timestamptz      -- when the latest success ended, of those that are no longer kept
);

-- As activation, for a pipeline's schedule.
CREATE TABLE backfill_catalog.schedule_activation (
    pipeline_id bigint PRIMARY KEY,
    home        text NOT NULL,
    ticked_at   timestamptz
);

-- Something that has coverage: what an asset loads, or a URI published from outside.
CREATE TABLE backfill_catalog.dataset (
    dataset_id bigint PRIMARY KEY DEFAULT nextval('backfill_catalog.definition_id_seq'),
    owner      backfill_catalog.role NOT NULL,
    uri        text UNIQUE,
    round      bigint NOT NULL DEFAULT 0,   -- one more each time that news is added to its stale marks
    warned_at  timestamptz                  -- when a tick last said that it cannot be healed
);

CREATE TABLE backfill_catalog.asset (
    pipeline_id    bigint,
    name           text,
    dataset_id     bigint NOT NULL UNIQUE,
    position       int NOT NULL,
    statement      text NOT NULL,
    checks         text[] NOT NULL,
    allow          text[] NOT NULL,
    depends_on     text[] NOT NULL,
    depends_on_uri text[] NOT NULL,
    wait_for       text,
    wait_timeout   interval,
    settings       jsonb NOT NULL,
    reads_back     interval,
    reads_ahead    interval,
    depends_on_past boolean NOT NULL DEFAULT false,
    predates_reach boolean NOT NULL DEFAULT true,   -- 0.1.0 accepted it, so it is not newly refused
    writes         text[],              -- the tables, for assets that wait for its uri; NULL if unknown
    repeatable     boolean,             -- NULL leaves it to the SQL
    touches        text[],              -- the tables that it reads or writes; NULL if unknown
    PRIMARY KEY (pipeline_id, name)
);
-- Its predicate is that of backfill_asset_in_order, for the same reason.
CREATE INDEX asset_in_order ON backfill_catalog.asset (pipeline_id, position) WHERE position > 0;

-- What became of a dataset over a span. A higher event_id overrides a lower one, so writers only
-- append and never wait for each other. Compaction leaves disjoint rows with event_id 0.
CREATE TABLE backfill_catalog.coverage (
    dataset_id bigint,
    event_id   bigint DEFAULT nextval('backfill_catalog.event_id_seq'),
    span_start timestamptz,
    span_end   timestamptz NOT NULL,
    outcome    text NOT NULL     -- only compaction writes the last two (33_coverage.sql)
        CHECK (outcome IN ('covered', 'failed', 'skipped', 'undone', 'early', 'lapsed, failed', 'lapsed, skipped')),
    PRIMARY KEY (dataset_id, event_id, span_start)
);
CREATE INDEX coverage_uncompacted ON backfill_catalog.coverage (dataset_id) WHERE event_id > 0;
