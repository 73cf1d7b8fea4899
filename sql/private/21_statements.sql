-- What the SQL written for a MERGE or a REPLACE calls. Counting is not marked VOLATILE, since that
-- would keep NOT EXISTS from becoming a join.

CREATE FUNCTION backfill_catalog.same_values(VARIADIC "any") RETURNS boolean
    LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'backfill_same_values';
COMMENT ON FUNCTION backfill_catalog.same_values("any") IS
    'Given pairs of a column and a value: would assigning the values leave every byte as it is?';

CREATE FUNCTION backfill_catalog.count_unchanged(boolean) RETURNS boolean
    LANGUAGE c STABLE STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'backfill_count_unchanged';
COMMENT ON FUNCTION backfill_catalog.count_unchanged(boolean) IS
    'Returns its argument, and counts a row as unchanged if that is true.';

CREATE FUNCTION backfill_catalog.source_rows() RETURNS SETOF record
    LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'backfill_source_rows';
COMMENT ON FUNCTION backfill_catalog.source_rows() IS
    'The stored source of the statement that is running, in a form that Citus can read.';
