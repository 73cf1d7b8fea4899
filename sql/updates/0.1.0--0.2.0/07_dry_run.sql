-- backfill_dry_run takes depends_on_past, and backfill_explain takes assets.
CALL backfill_script.recreate('backfill_dry_run');
CALL backfill_script.recreate('backfill_explain');
