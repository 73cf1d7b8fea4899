-- Batches by key, runs for values, gentle, on_success and on_failure.
ALTER TABLE backfill_catalog.backfill
    ADD gentle boolean NOT NULL DEFAULT false,
    ADD splitting jsonb,
    ADD estimated_keys bigint,
    ADD batch_size int,
    ADD batch_time interval,
    ADD on_success text,
    ADD on_failure text,
    ADD closing_settings jsonb,
    ADD success_run bigint,
    ADD failure_run bigint;
ALTER TABLE backfill_catalog.run ADD piece jsonb, ADD key_count bigint, ADD closes text;
ALTER TABLE backfill_catalog.tally ADD key_count bigint NOT NULL DEFAULT 0;
ALTER TABLE backfill_catalog.pipeline ADD gentle boolean, ADD on_success text, ADD on_failure text;

CALL backfill_script.recreate('backfill_create');
CALL backfill_script.recreate('backfill_preview');
CALL backfill_script.recreate('backfill_alter');
CALL backfill_script.recreate('backfill_define_pipeline');

-- Only CREATE EXTENSION takes the comment from the control file.
COMMENT ON EXTENSION backfill IS 'Run SQL in batches by time, by key or by value, each exactly once';
