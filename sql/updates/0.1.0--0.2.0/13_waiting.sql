-- waiting_code, last_progress_at, waited, and the time that "eta" leaves out.
ALTER TABLE backfill_catalog.run ADD waiting_code text, ADD queued_at timestamptz;
ALTER TABLE backfill_catalog.asset_run ADD waiting_code text, ADD queued_at timestamptz;
ALTER TABLE backfill_catalog.tally ADD progressed_at timestamptz;
ALTER TABLE backfill_catalog.activation ADD waiting_code text, ADD held_since timestamptz;

-- These are all that the scheduler of 0.1.0 could say.
UPDATE backfill_catalog.activation SET waiting_code = code
FROM (VALUES ('hold_while', 'hold_while'), ('replica lag', 'replica_lag'), ('an overlapping run', 'overlap'),
             ('its turn', 'crashes'), ('a free worker (', 'max_workers'),
             ('a free worker slot', 'max_worker_processes')) reason (words, code)
WHERE starts_with(waiting_on, words);

-- It gains idempotency_key.
CALL backfill_script.recreate('backfill_wait');
