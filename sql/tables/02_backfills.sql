-- Backfills and their SQL.

CREATE SEQUENCE backfill_catalog.backfill_id_seq;

CREATE TABLE backfill_catalog.backfill (
    backfill_id     bigint PRIMARY KEY,
    version         int NOT NULL,       -- workers read the backfill again when this changes
    position        timestamptz,        -- unused; a dump of 0.1.0 has this column
    tally_epoch     bigint NOT NULL,
    state           text NOT NULL
                    CHECK (state IN ('active', 'paused', 'success', 'failed', 'cancelled')),
    abandoned       boolean NOT NULL,   -- it stopped because no worker could start
    name            text,
    kind            text NOT NULL CHECK (kind IN ('manual', 'scheduled', 'undo', 'heal')),
    pipeline_id     bigint,
    pipeline        text,
    owner           backfill_catalog.role NOT NULL,
    owner_name      name NOT NULL,      -- shown once the role is gone
    idempotency_key text,
    request         jsonb NOT NULL,     -- the arguments that the caller gave
    warnings        text[] NOT NULL,    -- about the range and the options
    sql_warnings    text[] NOT NULL,    -- replaced when the SQL is
    left_out        bigint NOT NULL,    -- intervals that had not begun
    ranges          tstzmultirange NOT NULL,
    timezone        text NOT NULL,
    split           text NOT NULL,      -- the step or schedule, in words
    within          text,               -- unused, but dumps of 0.1.0 have it
    aligned_to      text NOT NULL,      -- 'day' for whole days, else 'none'; 0.1.0 also wrote 'month' and 'year'
    total_runs      bigint NOT NULL,
    newest_first    boolean NOT NULL,
    depends_on_past boolean NOT NULL,
    params          jsonb,
    skip_unchanged  boolean NOT NULL,
    parallelism     int NOT NULL,
    retries         int NOT NULL,
    retry_delay     interval NOT NULL,
    timeout         interval,
    max_failures    int,
    sleep           interval,
    max_replica_lag interval,
    yield_after     interval,
    hold_while      text,
    settings        jsonb NOT NULL,     -- what hold_while was written under
    created_at      timestamptz NOT NULL,
    started_at      timestamptz,
    finished_at     timestamptz,
    -- Where a search of the queue starts: every run before this one has been claimed or parked.
    -- NULL is the very beginning.
    head_run_id     bigint,
    doubts          text[] NOT NULL DEFAULT '{}',   -- those of the warnings that are about wrong rows
    longest         tstzrange,          -- of its intervals, for the guards; NULL if 0.1.0 stored it
    gentle          boolean NOT NULL DEFAULT false,
    -- The table and its key, or the columns of for_each (src/split/piece.h). NULL if it goes by time.
    splitting       jsonb,
    estimated_keys  bigint,             -- the table's rows at creation; NULL unless it goes by key
    batch_size      int,
    batch_time      interval,           -- NULL if there is a batch_size
    on_success      text,
    on_failure      text,
    closing_settings jsonb,             -- what each of those two was written under, by its name
    success_run     bigint,             -- the run of on_success, once that has become due
    failure_run     bigint,             -- the run of on_failure, until it has ended
    keep_undo       interval,           -- how long after finished_at its change sets are kept
    undo_expires_at timestamptz,        -- this and the next: see sql/private/47_expiry.sql
    undo_state      text CHECK (undo_state IN ('expired', 'removed')),
    undoes          bigint              -- of an undo: the backfill that it takes back, which may be gone
);
-- Every owner that is gone restores as 0.
CREATE UNIQUE INDEX backfill_idempotency_key ON backfill_catalog.backfill (owner, idempotency_key)
    WHERE idempotency_key IS NOT NULL AND owner::oid <> 0;
CREATE INDEX backfill_of_pipeline ON backfill_catalog.backfill (pipeline_id, backfill_id)
    WHERE pipeline_id IS NOT NULL;
-- A schedule leaves a finished backfill for every tick, so nothing that is done often may read them all.
CREATE INDEX backfill_unfinished ON backfill_catalog.backfill (backfill_id)
    WHERE state IN ('active', 'paused');
CREATE INDEX backfill_unfinished_of_pipeline ON backfill_catalog.backfill (pipeline_id)
    WHERE state IN ('active', 'paused') AND pipeline_id IS NOT NULL;
CREATE INDEX backfill_finished_of_pipeline ON backfill_catalog.backfill (pipeline_id, state, finished_at)
    WHERE pipeline_id IS NOT NULL AND finished_at IS NOT NULL;
CREATE INDEX backfill_expiring ON backfill_catalog.backfill (finished_at)
    WHERE kind IN ('scheduled', 'heal') AND state = 'success';
CREATE INDEX backfill_scheduled_ranges ON backfill_catalog.backfill USING gist (ranges)
    WHERE kind = 'scheduled';
CREATE INDEX backfill_keeping_undo ON backfill_catalog.backfill (undo_expires_at)
    WHERE undo_expires_at IS NOT NULL AND undo_state IS DISTINCT FROM 'removed';
CREATE INDEX backfill_undoing ON backfill_catalog.backfill (undoes) WHERE undoes IS NOT NULL;
CREATE INDEX backfill_by_creation ON backfill_catalog.backfill (created_at);
CREATE INDEX backfill_by_finish ON backfill_catalog.backfill (finished_at, backfill_id);

-- The assets of a backfill, as they were defined when it was created or last retried.
CREATE TABLE backfill_catalog.backfill_asset (
    backfill_id    bigint,
    asset          text,
    position       int NOT NULL,        -- after every asset that it depends on
    dataset_id     bigint,              -- NULL for bare SQL, which has no coverage
    statement      text NOT NULL,
    checks         text[] NOT NULL,
    allow          text[] NOT NULL,
    depends_on     text[] NOT NULL,
    depends_on_uri text[] NOT NULL,
    wait_for       text,
    wait_timeout   interval,
    settings       jsonb NOT NULL,      -- search_path and the like, as they were for its author
    excluded       boolean NOT NULL,
    reads_back     interval,
    reads_ahead    interval,
    depends_on_past boolean NOT NULL DEFAULT false,
    predates_reach boolean NOT NULL DEFAULT true,   -- as in the table "asset"
    left_out       boolean NOT NULL DEFAULT false,  -- excluded since "assets" does not name it
    PRIMARY KEY (backfill_id, asset)
);
-- Every position is above 0. The predicate leaves this index to the queries that repeat it: while the
-- table is small, the planner would find it as good as the primary key for a lookup by name.
CREATE INDEX backfill_asset_in_order ON backfill_catalog.backfill_asset (backfill_id, position)
    WHERE position > 0;
