# Queries for prometheus-postgres-exporter's --extend.query-path (docs/monitoring.md).
# If the extension is not in the schema "public", change that name throughout.

backfill_database:
  query: |
    SELECT current_database() AS datname, count(*) AS pipelines,
           pg_has_role('pg_monitor', 'USAGE')::int AS sees_all
    FROM public.backfill_pipelines
  metrics:
    - datname: {usage: LABEL, description: The database}
    - pipelines: {usage: GAUGE, description: How many pipelines the exporter can see}
    - sees_all: {usage: GAUGE, description: 1 if the exporter may see every role's work}

backfill_pipeline:
  query: |
    SELECT current_database() AS datname, pipeline, p.scheduled::int,
           (status = 'late')::int AS late, (status = 'failing')::int AS failing, (status = 'stale')::int AS stale,
           failed_intervals, stale_intervals,
           extract(epoch FROM lag)::float8 AS lag_seconds,
           extract(epoch FROM now() - last_tick_at)::float8 AS seconds_since_tick,
           extract(epoch FROM now() - last_success_at)::float8 AS seconds_since_success
    FROM public.backfill_health JOIN public.backfill_pipelines p USING (pipeline)
  metrics:
    - datname: {usage: LABEL, description: The database}
    - pipeline: {usage: LABEL, description: The pipeline}
    - scheduled: {usage: GAUGE, description: 1 if its schedule is on}
    - late: {usage: GAUGE, description: 1 if its status is late}
    - failing: {usage: GAUGE, description: 1 if its status is failing}
    - stale: {usage: GAUGE, description: 1 if its status is stale}
    - failed_intervals: {usage: GAUGE, description: Intervals that have failed and are not mended}
    - stale_intervals: {usage: GAUGE, description: Intervals whose inputs have changed since they were loaded}
    - lag_seconds: {usage: GAUGE, description: Time since the end of the last interval that every asset covers}
    - seconds_since_tick: {usage: GAUGE, description: Time since backfill_tick() last looked at it}
    - seconds_since_success: {usage: GAUGE, description: Time since one of its backfills last succeeded}

# Why a pipeline is late or stays stale.
backfill_pipeline_waiting:
  query: |
    SELECT current_database() AS datname, pipeline, waiting_code, count(*) AS backfills
    FROM public.backfill_status
    WHERE finished_at IS NULL AND pipeline IS NOT NULL AND waiting_code IS NOT NULL
    GROUP BY pipeline, waiting_code
  metrics:
    - datname: {usage: LABEL, description: The database}
    - pipeline: {usage: LABEL, description: The pipeline}
    - waiting_code: {usage: LABEL, description: What holds them up}
    - backfills: {usage: GAUGE, description: Its unfinished backfills that wait for that}

# What people have started, while it is unfinished and for a day after it has failed. Ticks' backfills
# are left out: each would be a new series, and backfill_pipeline speaks for them.
backfill:
  query: |
    SELECT current_database() AS datname, backfill_id::text, name, pipeline, status, waiting_code,
           percent_done::float8, failed_runs,
           extract(epoch FROM now() - coalesce(last_progress_at, created_at))::float8 AS seconds_since_progress
    FROM public.backfill_status
    WHERE kind IN ('manual', 'undo')
      AND (finished_at IS NULL OR finished_at > now() - interval '1 day' AND status = 'failed')
  metrics:
    - datname: {usage: LABEL, description: The database}
    - backfill_id: {usage: LABEL, description: The backfill}
    - name: {usage: LABEL, description: Its name}
    - pipeline: {usage: LABEL, description: Its pipeline}
    - status: {usage: LABEL, description: Its status}
    - waiting_code: {usage: LABEL, description: What holds it up}
    - percent_done: {usage: GAUGE, description: How far it has got}
    - failed_runs: {usage: GAUGE, description: Runs that have failed}
    - seconds_since_progress: {usage: GAUGE, description: Time since a run last ended}
