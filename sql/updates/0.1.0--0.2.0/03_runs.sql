-- Runs are ordered by id, and need no interval.
ALTER TABLE backfill_catalog.run DROP CONSTRAINT run_pkey;
ALTER TABLE backfill_catalog.run
    ADD PRIMARY KEY (backfill_id, run_id),
    ALTER interval_start DROP NOT NULL,
    ALTER interval_end DROP NOT NULL,
    ADD asset_position int;
ALTER TABLE backfill_catalog.backfill ADD head_run_id bigint;

ALTER TABLE backfill_catalog.tally ADD pid int;

-- What the watcher looks after.
ALTER TABLE backfill_catalog.activation ADD held_by text;
ALTER TABLE backfill_catalog.asset_run ADD watched boolean NOT NULL DEFAULT false;
