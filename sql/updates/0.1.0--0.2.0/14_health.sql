-- Health.
ALTER TABLE backfill_catalog.pipeline ADD removed_success_at timestamptz;
ALTER TABLE backfill_catalog.schedule_activation ADD ticked_at timestamptz;
CREATE INDEX backfill_finished_of_pipeline ON backfill_catalog.backfill (pipeline_id, state, finished_at)
    WHERE pipeline_id IS NOT NULL AND finished_at IS NOT NULL;
