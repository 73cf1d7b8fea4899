-- What keep_undo saves.
CREATE SEQUENCE backfill_catalog.change_set_id_seq;

CREATE TABLE backfill_catalog.change_set (
    change_set_id bigint PRIMARY KEY,
    backfill_id   bigint NOT NULL,
    run_id        bigint NOT NULL,
    asset         text NOT NULL,
    undone_by     bigint                -- the run that took it back
);
CREATE INDEX change_set_of_run ON backfill_catalog.change_set (backfill_id, run_id);

ALTER TABLE backfill_catalog.backfill ADD keep_undo interval;
ALTER TABLE backfill_catalog.pipeline ADD keep_undo interval;
