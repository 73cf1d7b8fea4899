-- The schema of everything private.
--
-- Its tables have no foreign keys: on the run tables they would lock one hot row for every run, and
-- a restore loads the tables in any order.
CREATE SCHEMA backfill_catalog;
COMMENT ON SCHEMA backfill_catalog IS
    'The tables behind the backfill_* views. USAGE on it lets a role create work.';
