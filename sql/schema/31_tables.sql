-- The tables. src/README.md explains how they change, and under which lock.
--
-- There are no foreign keys: on the run tables they would lock one hot row for every run, and a
-- restore loads the tables in any order. Workers reach backfill, run, attempt, asset_run, tally and
-- coverage without SQL (src/catalog/access.c), so those must be heap tables.
SET LOCAL default_table_access_method = heap;

CREATE SEQUENCE backfill_catalog.backfill_id_seq;
CREATE SEQUENCE backfill_catalog.run_id_seq;
CREATE SEQUENCE backfill_catalog.definition_id_seq;
CREATE SEQUENCE backfill_catalog.event_id_seq;

CREATE TABLE backfill_catalog.backfill (
    backfill_id     bigint PRIMARY KEY,
    version         int NOT NULL,       -- workers read the backfill again when this changes
    position        timestamptz,        -- the queue's head: only parked runs wait before it
    tally_epoch     bigint NOT NULL,
    state           text NOT NULL
                    CHECK (state IN ('active', 'paused', 'success', 'failed', 'cancelled')),
    abandoned       boolean NOT NULL,   -- it stopped because no worker could start
    name            text,
    kind            text NOT NULL CHECK (kind IN ('manual', 'scheduled')),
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
    within          text NOT NULL,      -- with aligned_to, what the grain guard needs to know
    aligned_to      text NOT NULL,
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
    finished_at     timestamptz
);
-- Every owner that is gone restores as 0.
CREATE UNIQUE INDEX backfill_idempotency_key ON backfill_catalog.backfill (owner, idempotency_key)
    WHERE idempotency_key IS NOT NULL AND owner::oid <> 0;
CREATE INDEX backfill_of_pipeline ON backfill_catalog.backfill (pipeline_id, backfill_id)
    WHERE pipeline_id IS NOT NULL;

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
    PRIMARY KEY (backfill_id, asset)
);

-- A row doubles in size as its run is done; the free space keeps those updates on the page.
CREATE TABLE backfill_catalog.run (
    backfill_id        bigint,
    run_id             bigint NOT NULL UNIQUE,
    interval_start     timestamptz,
    interval_end       timestamptz NOT NULL,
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
    -- A queued run with not_before is parked: workers find it by that time, not by its position.
    not_before         timestamptz,
    parked_for         text,                    -- 'poll', 'uri', 'past', or NULL for a delay
    waiting_on         text,
    requeues           int,                     -- after deadlocks and lost workers
    yields             int,
    sqlstate           text,
    error              text,
    PRIMARY KEY (backfill_id, interval_start)
) WITH (fillfactor = 50);
CREATE INDEX run_parked ON backfill_catalog.run (backfill_id, not_before)
    WHERE not_before IS NOT NULL;
CREATE INDEX run_waiting ON backfill_catalog.run (backfill_id) WHERE parked_for IS NOT NULL;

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
    PRIMARY KEY (backfill_id, run_id, asset)
);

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
    rows_unchanged bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);
CREATE INDEX tally_of_backfill ON backfill_catalog.tally (backfill_id, epoch);
ALTER TABLE backfill_catalog.tally REPLICA IDENTITY FULL;

-- Leave for a backfill to run in this database. It is not dumped, and a copy or an upgrade has
-- another home(), so work that has moved stays idle until it is resumed.
CREATE TABLE backfill_catalog.activation (
    backfill_id       bigint PRIMARY KEY,
    home              text NOT NULL,
    server_started_at timestamptz NOT NULL,     -- of the server under which runs were claimed
    activated_at      timestamptz NOT NULL,
    runs_done_before  bigint NOT NULL,          -- with activated_at, gives the pace for "eta"
    waiting_on        text,
    worker_lost_at    timestamptz,
    suspects          bigint[],                 -- runs that have lost a worker more than once
    suspected_of_crash boolean NOT NULL DEFAULT false   -- and one of them to a crash
);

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
    created_at      timestamptz NOT NULL DEFAULT now()
);

-- As activation, for a pipeline's schedule.
CREATE TABLE backfill_catalog.schedule_activation (
    pipeline_id bigint PRIMARY KEY,
    home        text NOT NULL
);

-- Something that has coverage: what an asset loads, or a URI published from outside.
CREATE TABLE backfill_catalog.dataset (
    dataset_id bigint PRIMARY KEY DEFAULT nextval('backfill_catalog.definition_id_seq'),
    owner      backfill_catalog.role NOT NULL,
    uri        text UNIQUE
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
    PRIMARY KEY (pipeline_id, name)
);

-- What became of a dataset over a span. A higher event_id overrides a lower one, so writers only
-- append and never wait for each other. Compaction leaves disjoint rows with event_id 0.
CREATE TABLE backfill_catalog.coverage (
    dataset_id bigint,
    event_id   bigint DEFAULT nextval('backfill_catalog.event_id_seq'),
    span_start timestamptz,
    span_end   timestamptz NOT NULL,
    outcome    text NOT NULL CHECK (outcome IN ('covered', 'failed', 'skipped')),
    PRIMARY KEY (dataset_id, event_id, span_start)
);
CREATE INDEX coverage_uncompacted ON backfill_catalog.coverage (dataset_id) WHERE event_id > 0;

CREATE TABLE backfill_catalog.audit (
    audit_id    bigint PRIMARY KEY DEFAULT nextval('backfill_catalog.event_id_seq'),
    at          timestamptz NOT NULL DEFAULT clock_timestamp(),
    role        name NOT NULL,
    owner       backfill_catalog.role NOT NULL,     -- of what was acted on
    action      text NOT NULL,
    backfill_id bigint,
    run_id      bigint,
    detail      jsonb NOT NULL,
    reason      text
);
CREATE INDEX audit_of_backfill ON backfill_catalog.audit (backfill_id);

DO $$
DECLARE
    member record;
BEGIN
    FOR member IN
        SELECT oid::regclass AS name, relname, relkind FROM pg_class
        WHERE relnamespace = 'backfill_catalog'::regnamespace AND relkind IN ('r', 'S')
    LOOP
        IF member.relname NOT IN ('activation', 'schedule_activation') THEN
            PERFORM pg_extension_config_dump(member.name, '');
        END IF;
        -- Whoever can write a row can have SQL run as any role, and pg_write_all_data needs no grant.
        IF member.relkind = 'r' THEN
            EXECUTE format(
                'CREATE TRIGGER refuse_direct_write BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE '
                'ON %s EXECUTE FUNCTION backfill_catalog.refuse_direct_write()', member.name);
            EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER refuse_direct_write', member.name);
            -- A subscription fires no statement triggers. Nothing else fires this one.
            EXECUTE format(
                'CREATE TRIGGER refuse_replicated_write AFTER INSERT OR UPDATE OR DELETE ON %s '
                'FOR EACH ROW EXECUTE FUNCTION backfill_catalog.refuse_direct_write()', member.name);
            EXECUTE format('ALTER TABLE %s ENABLE REPLICA TRIGGER refuse_replicated_write', member.name);
        END IF;
    END LOOP;
END
$$;
