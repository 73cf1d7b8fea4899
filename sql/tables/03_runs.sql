-- Runs and what became of them. src/README.md explains how they change, and under which lock.

CREATE SEQUENCE backfill_catalog.run_id_seq;

-- A run is identified and ordered by its id. Its interval is NULL if it is not a span of time;
-- otherwise the ids of a backfill's runs rise with their intervals. So run_at() finds one by its
-- time with no third index, which would make creating a third slower.
--
-- A row doubles in size as its run is done; the free space keeps those updates on the page.
CREATE TABLE backfill_catalog.run (
    backfill_id        bigint,
    run_id             bigint NOT NULL UNIQUE,
    interval_start     timestamptz,
    interval_end       timestamptz,
    claim              int NOT NULL DEFAULT 0,  -- the token: one more for every claim
    attempts           int NOT NULL DEFAULT 0,  -- the most that any one asset has ended
    -- 'polling' is claimed, to try a wait_for query, and is shown as queued.
    status             text NOT NULL DEFAULT 'queued',
    pid                int,
    asset              text,                    -- what the claimant is executing or polling
    attempt_started_at timestamptz,
    started_at         timestamptz,
    finished_at        timestamptz,
    rows_inserted      bigint,
    rows_updated       bigint,
    rows_deleted       bigint,
    rows_unchanged     bigint,
    wal_bytes          bigint,
    -- A queued run with not_before is parked: workers find it by that time, not by its place in the queue.
    not_before         timestamptz,
    parked_for         text,                    -- 'poll', 'turn', 'uri', 'past', or NULL for a delay
    waiting_on         text,
    requeues           int,                     -- after deadlocks and lost workers
    yields             int,
    sqlstate           text,
    error              text,
    -- The position of the asset that was claimed last, where advance() begins to look for the next.
    -- It is only a hint: with any value, or NULL, every asset is still executed after its upstreams.
    asset_position     int,
    piece              jsonb,                   -- its keys or its values (src/split/piece.h)
    key_count          bigint,                  -- the rows of a batch; NULL until it is drawn
    closes             text,                    -- 'on_success' or 'on_failure', if it executes that
    waiting_code       text,                    -- of waiting_on, and meaningless without it
    queued_at          timestamptz,             -- if that was later than the backfill's creation
    PRIMARY KEY (backfill_id, run_id)
) WITH (fillfactor = 50);
CREATE INDEX run_parked ON backfill_catalog.run (backfill_id, not_before)
    WHERE not_before IS NOT NULL;
CREATE INDEX run_waiting ON backfill_catalog.run (backfill_id, parked_for) WHERE parked_for IS NOT NULL;

-- Where an asset stands in a run. There is no row until something has happened to it, and the one
-- asset of bare SQL needs none while its status is the run's.
CREATE TABLE backfill_catalog.asset_run (
    backfill_id   bigint,
    run_id        bigint,
    asset         text,
    status        text NOT NULL,        -- any of a run's but running; skipped; upstream_failed
    failures      int NOT NULL DEFAULT 0,       -- errors that count against "retries"
    not_before    timestamptz,
    waiting_on    text,
    waiting_since timestamptz,          -- when wait_timeout began to count
    awaited_uri   text,
    polled        boolean NOT NULL DEFAULT false,   -- wait_for has returned true
    sqlstate      text,
    error         text,
    watched       boolean NOT NULL DEFAULT false,   -- the watcher asks its wait_for
    -- It waits for its turn after this run, which may be another backfill's, or after one asset of it.
    awaited_run   bigint,
    awaited_asset text,
    awaits_attempt boolean NOT NULL DEFAULT false,  -- but only while that asset is executing
    -- It is executed only if it is stale when its turn comes. If it is skipped, it has been passed over.
    is_optional   boolean NOT NULL DEFAULT false,
    waiting_code  text,                 -- of waiting_on, and meaningless without it
    queued_at     timestamptz,          -- the run's, when this asset was last claimed
    PRIMARY KEY (backfill_id, run_id, asset)
);
CREATE INDEX asset_run_awaiting ON backfill_catalog.asset_run (awaited_run)
    WHERE awaited_run IS NOT NULL;

-- Attempts that have ended. The one in progress is described by its run.
CREATE TABLE backfill_catalog.attempt (
    backfill_id    bigint,
    run_id         bigint,
    started_at     timestamptz NOT NULL,
    finished_at    timestamptz NOT NULL,
    rows_inserted  bigint,
    rows_updated   bigint,
    rows_deleted   bigint,
    rows_unchanged bigint,
    attempt        int,
    asset          text,
    status         text NOT NULL,       -- success, failed or cancelled
    sqlstate       text,
    error          text,
    detail         text,
    hint           text,
    context        text,
    PRIMARY KEY (backfill_id, run_id, asset, attempt)
);

-- Changes to a backfill's counts, which add up to its totals. Each worker keeps a row of its own.
-- Folding them starts a new epoch, so that readers pass over the dead rows of earlier ones even
-- while an old snapshot keeps those from being vacuumed.
CREATE TABLE backfill_catalog.tally (
    backfill_id    bigint NOT NULL,
    epoch          bigint NOT NULL,
    queued         bigint NOT NULL DEFAULT 0,
    polling        bigint NOT NULL DEFAULT 0,
    running        bigint NOT NULL DEFAULT 0,
    success        bigint NOT NULL DEFAULT 0,
    failed         bigint NOT NULL DEFAULT 0,
    cancelled      bigint NOT NULL DEFAULT 0,
    counted        bigint NOT NULL DEFAULT 0,   -- runs whose row counts are known
    rows_inserted  bigint NOT NULL DEFAULT 0,
    rows_updated   bigint NOT NULL DEFAULT 0,
    rows_deleted   bigint NOT NULL DEFAULT 0,
    rows_unchanged bigint NOT NULL DEFAULT 0,
    pid            int,                         -- the worker that keeps adding to this row, if any
    key_count      bigint NOT NULL DEFAULT 0,   -- of the batches that have ended
    progressed_at  timestamptz                  -- not a difference: the latest of the rows counts
) WITH (fillfactor = 50);
CREATE INDEX tally_of_backfill ON backfill_catalog.tally (backfill_id, epoch);
ALTER TABLE backfill_catalog.tally REPLICA IDENTITY FULL;

-- Permission for a backfill to run in this database. It is not dumped, and a copy or an upgrade has
-- another home(), so work that has moved stays idle until it is resumed.
CREATE TABLE backfill_catalog.activation (
    backfill_id       bigint PRIMARY KEY,
    home              text NOT NULL,
    server_started_at timestamptz NOT NULL,     -- of the server under which runs were claimed
    activated_at      timestamptz NOT NULL,     -- for the pace; moved on by the time spent held
    runs_done_before  bigint NOT NULL,          -- work_done of "totals" then, for the pace
    waiting_on        text,
    worker_lost_at    timestamptz,
    suspects          bigint[],                 -- runs that have lost a worker more than once
    suspected_of_crash boolean NOT NULL DEFAULT false,  -- and one of them to a crash
    held_by           text,                     -- set while hold_while holds, in words
    -- Each asset's reach by its name, as text (src/reach/reach.h). It is a cache that holds only in
    -- this database and for this version, for a worker that finds a table locked.
    reach             jsonb,
    waiting_code      text,                     -- of waiting_on, and meaningless without it
    held_since        timestamptz               -- set while no run is in flight and none can start
);
