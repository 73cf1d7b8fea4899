\echo Use "CREATE EXTENSION backfill" to load this file. \quit

-- Views and SQL-standard bodies bind their names now. Others may be able to create functions in the
-- extension's schema, and one of those must not be taken for an overload of the server's.
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE SCHEMA backfill_catalog;
COMMENT ON SCHEMA backfill_catalog IS
    'The tables behind the backfill_* views. USAGE on it lets a role create work.';

-- There are no foreign keys: on the run tables they would lock one hot row for every run, and a
-- restore loads the tables in any order.
SET LOCAL default_table_access_method = heap;
