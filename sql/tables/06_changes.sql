-- What keep_undo saves.

CREATE SEQUENCE backfill_catalog.change_set_id_seq;

-- One for each attempt that has committed under keep_undo, even if it changed nothing. The id is drawn
-- while the attempt still holds its row locks, so attempts that wrote the same rows have ids in the
-- order of their commits. It outlasts its saved rows, as the record of whether it was undone.
CREATE TABLE backfill_catalog.change_set (
    change_set_id bigint PRIMARY KEY,
    backfill_id   bigint NOT NULL,
    run_id        bigint NOT NULL,
    asset         text NOT NULL,
    undone_by     bigint,               -- the run that took it back
    overwritten   bigint                -- how many rows that had changed since were restored by that run
);
CREATE INDEX change_set_of_run ON backfill_catalog.change_set (backfill_id, run_id);

-- A table, or a column of one. It is stored as an OID and a number, so it follows a rename, and is dumped
-- as a name, so it survives a restore. Unlike regclass, it restores as "nothing" where that name is missing.
CREATE TYPE backfill_catalog.reference;
CREATE FUNCTION backfill_catalog.reference_in(cstring) RETURNS backfill_catalog.reference
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_reference_in';
CREATE FUNCTION backfill_catalog.reference_out(backfill_catalog.reference) RETURNS cstring
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_reference_out';
-- A binary subscription can do without these for a single value, but not for an array.
CREATE FUNCTION backfill_catalog.reference_recv(internal) RETURNS backfill_catalog.reference
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_reference_recv';
CREATE FUNCTION backfill_catalog.reference_send(backfill_catalog.reference) RETURNS bytea
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_reference_send';
CREATE TYPE backfill_catalog.reference (
    INPUT = backfill_catalog.reference_in, OUTPUT = backfill_catalog.reference_out,
    RECEIVE = backfill_catalog.reference_recv, SEND = backfill_catalog.reference_send, LIKE = bigint);
CREATE CAST (backfill_catalog.reference AS bigint) WITHOUT FUNCTION;

-- One for each table that a change set has rows of (src/undo/layout.h).
CREATE TABLE backfill_catalog.saved_table (
    change_set_id bigint,
    position      int,                  -- in the order in which the tables were first written
    target        backfill_catalog.reference NOT NULL,
    columns       backfill_catalog.reference[] NOT NULL,
    column_types  text[] NOT NULL,
    target_name   text NOT NULL,        -- this and the next are for messages, once the objects are gone
    column_names  text[] NOT NULL,
    encoding      text NOT NULL,        -- of the text in its rows, which a restore cannot convert
    backfill_id   bigint NOT NULL,
    PRIMARY KEY (change_set_id, position)
);
CREATE INDEX saved_table_of_backfill ON backfill_catalog.saved_table (backfill_id);

-- Those rows, as one string of bytes that is cut into chunks (src/undo/chunks.h).
CREATE TABLE backfill_catalog.saved_chunk (
    change_set_id bigint,
    position      int,
    chunk         int,
    bytes         bytea NOT NULL,
    PRIMARY KEY (change_set_id, position, chunk)
);
-- Compressing would take longer than all the rest of saving. Statistics would hold copies of users' data.
ALTER TABLE backfill_catalog.saved_chunk ALTER bytes SET STORAGE EXTERNAL, ALTER bytes SET STATISTICS 0;
