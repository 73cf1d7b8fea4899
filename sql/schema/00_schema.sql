\echo Use "CREATE EXTENSION backfill" to load this file. \quit

CREATE SCHEMA backfill_catalog;
COMMENT ON SCHEMA backfill_catalog IS
    'The tables behind the backfill_* views. USAGE on it lets a role create work.';
