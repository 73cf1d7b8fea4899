# Alert rules for the metrics of queries.yaml (docs/monitoring.md). The times suit daily pipelines.

groups:
  - name: backfill failures
    rules:
      # A stopped tick makes the status "late" whatever else is wrong, hence the second condition.
      - alert: BackfillPipelineFailing
        expr: backfill_pipeline_failing == 1 or backfill_pipeline_failed_intervals > 0
        for: 5m
        annotations:
          summary: 'Pipeline {{ $labels.pipeline }} in {{ $labels.datname }} has failures that are not mended'

      - alert: BackfillFailed
        expr: backfill_failed_runs{status="failed", pipeline=""} > 0
        annotations:
          summary: 'Backfill {{ $labels.backfill_id }} in {{ $labels.datname }} has failed in {{ $value }} runs'

  - name: backfill silence
    rules:
      - alert: BackfillTickStopped
        expr: count without (pipeline) (backfill_pipeline_seconds_since_tick > 300)
        annotations:
          summary: 'Nothing calls backfill_tick() for {{ $value }} pipelines in {{ $labels.datname }}'

      - alert: BackfillPipelineLate
        expr: backfill_pipeline_late == 1 unless backfill_pipeline_seconds_since_tick > 300
        for: 30m
        annotations:
          summary: 'Pipeline {{ $labels.pipeline }} in {{ $labels.datname }} is late: see waiting_on in backfill_health'

      # With a broken watch the status is "stale", although no interval is known to be.
      - alert: BackfillPipelineStale
        expr: (backfill_pipeline_stale_intervals > 0 or backfill_pipeline_stale == 1) and backfill_pipeline_scheduled == 1
        for: 6h
        annotations:
          summary: 'Pipeline {{ $labels.pipeline }} in {{ $labels.datname }} is stale: see backfill_health'

      # Somebody has unscheduled it, or the database has been restored or upgraded.
      - alert: BackfillScheduleTurnedOff
        expr: backfill_pipeline_scheduled == 0 and max_over_time(backfill_pipeline_scheduled[1d]) == 1
        for: 30m
        annotations:
          summary: 'The schedule of pipeline {{ $labels.pipeline }} in {{ $labels.datname }} is no longer on'

      # The delay lets one that was just resumed or retried end a run. A label that changed would restart it.
      - alert: BackfillStalled
        expr: |
          max without (status, waiting_code) (backfill_seconds_since_progress{status=~"queued|running|unknown"}) > 3600
        for: 15m
        annotations:
          summary: 'Backfill {{ $labels.backfill_id }} in {{ $labels.datname }} has ended no run for an hour'

      # Without this, a broken exporter would look like a database in which all is well.
      - alert: BackfillNotMonitored
        expr: |
          absent(backfill_database_sees_all)
          or backfill_database_sees_all == 0
          or (max_over_time(backfill_database_sees_all[1d]) unless backfill_database_sees_all)
          or (backfill_database_pipelines > 0 unless ignoring (pipeline) backfill_pipeline_scheduled)
        for: 10m
        annotations:
          summary: 'The exporter is down, one of its queries fails, or its role lacks pg_monitor'
