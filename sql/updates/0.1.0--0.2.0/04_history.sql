-- Nothing that is done often reads every backfill, or every asset of one.
CREATE INDEX backfill_unfinished ON backfill_catalog.backfill (backfill_id)
    WHERE state IN ('active', 'paused');
CREATE INDEX backfill_unfinished_of_pipeline ON backfill_catalog.backfill (pipeline_id)
    WHERE state IN ('active', 'paused') AND pipeline_id IS NOT NULL;
CREATE INDEX backfill_expiring ON backfill_catalog.backfill (finished_at)
    WHERE kind IN ('scheduled', 'heal') AND state = 'success';
CREATE INDEX backfill_scheduled_ranges ON backfill_catalog.backfill USING gist (ranges)
    WHERE kind = 'scheduled';
CREATE INDEX backfill_by_creation ON backfill_catalog.backfill (created_at);
CREATE INDEX backfill_by_finish ON backfill_catalog.backfill (finished_at, backfill_id);
CREATE INDEX backfill_asset_in_order ON backfill_catalog.backfill_asset (backfill_id, position)
    WHERE position > 0;
CREATE INDEX asset_in_order ON backfill_catalog.asset (pipeline_id, position) WHERE position > 0;
