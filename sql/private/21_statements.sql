-- What the SQL written for a MERGE or a REPLACE calls.

CREATE FUNCTION backfill_catalog.source_rows() RETURNS SETOF record
    LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'backfill_source_rows';
COMMENT ON FUNCTION backfill_catalog.source_rows() IS
    'The stored source of the statement that is running, in a form that Citus can read.';
