-- waiting_code, last_progress_at, waited, and the time that "eta" leaves out.
ALTER TABLE backfill_catalog.run ADD waiting_code text, ADD queued_at timestamptz;
ALTER TABLE backfill_catalog.asset_run ADD waiting_code text, ADD queued_at timestamptz;
ALTER TABLE backfill_catalog.tally ADD progressed_at timestamptz;
ALTER TABLE backfill_catalog.activation ADD waiting_code text, ADD held_since timestamptz;

-- The next scheduler notes it again, with its code.
UPDATE backfill_catalog.activation SET waiting_on = NULL WHERE waiting_on IS NOT NULL;

-- It gains idempotency_key.
CALL backfill_script.recreate('backfill_wait');
