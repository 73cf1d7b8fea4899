-- What keep_undo saves.
CREATE SEQUENCE backfill_catalog.change_set_id_seq;

CREATE TABLE backfill_catalog.change_set (
    change_set_id bigint PRIMARY KEY,
    backfill_id   bigint NOT NULL,
    run_id        bigint NOT NULL,
    asset         text NOT NULL,
    undone_by     bigint,               -- the run that took it back
    overwritten   bigint                -- how many rows that had changed since were restored by that run
);
CREATE INDEX change_set_of_run ON backfill_catalog.change_set (backfill_id, run_id);

CREATE TYPE backfill_catalog.reference;
CREATE FUNCTION backfill_catalog.reference_in(cstring) RETURNS backfill_catalog.reference
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_reference_in';
CREATE FUNCTION backfill_catalog.reference_out(backfill_catalog.reference) RETURNS cstring
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_reference_out';
CREATE FUNCTION backfill_catalog.reference_recv(internal) RETURNS backfill_catalog.reference
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_reference_recv';
CREATE FUNCTION backfill_catalog.reference_send(backfill_catalog.reference) RETURNS bytea
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_reference_send';
CREATE TYPE backfill_catalog.reference (
    INPUT = backfill_catalog.reference_in, OUTPUT = backfill_catalog.reference_out,
    RECEIVE = backfill_catalog.reference_recv, SEND = backfill_catalog.reference_send, LIKE = bigint);
CREATE CAST (backfill_catalog.reference AS bigint) WITHOUT FUNCTION;

CREATE TABLE backfill_catalog.saved_table (
    change_set_id bigint,
    position      int,
    target        backfill_catalog.reference NOT NULL,
    columns       backfill_catalog.reference[] NOT NULL,
    column_types  text[] NOT NULL,
    target_name   text NOT NULL,
    column_names  text[] NOT NULL,
    encoding      text NOT NULL,
    backfill_id   bigint NOT NULL,
    PRIMARY KEY (change_set_id, position)
);
CREATE INDEX saved_table_of_backfill ON backfill_catalog.saved_table (backfill_id);

CREATE TABLE backfill_catalog.saved_chunk (
    change_set_id bigint,
    position      int,
    chunk         int,
    bytes         bytea NOT NULL,
    PRIMARY KEY (change_set_id, position, chunk)
);
ALTER TABLE backfill_catalog.saved_chunk ALTER bytes SET STORAGE EXTERNAL, ALTER bytes SET STATISTICS 0;

ALTER TABLE backfill_catalog.backfill
    ADD keep_undo interval,
    ADD undo_expires_at timestamptz,
    ADD undo_state text CHECK (undo_state IN ('expired', 'removed'));
CREATE INDEX backfill_keeping_undo ON backfill_catalog.backfill (undo_expires_at)
    WHERE undo_expires_at IS NOT NULL AND undo_state IS DISTINCT FROM 'removed';
ALTER TABLE backfill_catalog.pipeline ADD keep_undo interval;
