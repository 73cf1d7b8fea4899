-- What keep_undo saves.

CREATE SEQUENCE backfill_catalog.change_set_id_seq;

-- One for each attempt that has committed under keep_undo, even if it changed nothing. The id is drawn
-- while the attempt still holds its row locks, so attempts that wrote the same rows have ids in the
-- order of their commits.
CREATE TABLE backfill_catalog.change_set (
    change_set_id bigint PRIMARY KEY,
    backfill_id   bigint NOT NULL,
    run_id        bigint NOT NULL,
    asset         text NOT NULL,
    undone_by     bigint                -- the run that took it back
);
CREATE INDEX change_set_of_run ON backfill_catalog.change_set (backfill_id, run_id);
