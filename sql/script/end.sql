
-- The end of the install script and of every update script.

DROP SCHEMA backfill_script CASCADE;
