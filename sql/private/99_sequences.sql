-- pg_dump reads the position of an extension's dumped sequences even with --schema-only. SELECT
-- allows neither nextval() nor setval(). This follows 99_privileges.sql, which revokes everything.
--
-- In an update, a sequence may carry users' grants. A GRANT in a script records the whole ACL as the
-- extension's own (pg_init_privs), which pg_dump leaves out. So it is given twice: to the real ACL,
-- which is then set aside, and to the default one, which is what stays on record.
DO $$
DECLARE
    s          record;
    command    text;
    privileges aclitem[];
BEGIN
    FOR s IN
        SELECT objid, name, classid FROM backfill_script.member m
        WHERE kind = 'sequence' AND NOT EXISTS (
            -- If an earlier script has granted it, a user's REVOKE since then stands.
            SELECT FROM pg_init_privs, aclexplode(initprivs)
            WHERE (classoid, objoid) = (m.classid, m.objid) AND grantee = 0)
    LOOP
        command := format('GRANT SELECT ON SEQUENCE %s TO PUBLIC', s.name);
        EXECUTE command;
        SELECT relacl INTO STRICT privileges FROM pg_class WHERE oid = s.objid;
        PERFORM backfill_script.set_privileges(s.classid, s.objid, NULL);
        EXECUTE command;
        PERFORM backfill_script.set_privileges(s.classid, s.objid, privileges);
    END LOOP;
END
$$;
