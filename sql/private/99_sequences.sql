-- pg_dump reads the position of an extension's dumped sequences even with --schema-only. SELECT
-- allows neither nextval() nor setval(). This follows 99_privileges.sql, which revokes everything.
GRANT SELECT ON ALL SEQUENCES IN SCHEMA backfill_catalog TO PUBLIC;
