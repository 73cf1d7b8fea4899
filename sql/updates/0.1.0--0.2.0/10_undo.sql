-- Backfills that take others back.
ALTER TABLE backfill_catalog.backfill
    ADD undoes bigint,
    DROP CONSTRAINT backfill_kind_check,
    ADD CONSTRAINT backfill_kind_check CHECK (kind IN ('manual', 'scheduled', 'undo', 'heal'));
CREATE INDEX backfill_undoing ON backfill_catalog.backfill (undoes) WHERE undoes IS NOT NULL;
ALTER TABLE backfill_catalog.coverage
    DROP CONSTRAINT coverage_outcome_check,
    ADD CONSTRAINT coverage_outcome_check
        CHECK (outcome IN ('covered', 'failed', 'skipped', 'undone', 'early', 'lapsed, failed', 'lapsed, skipped'));
