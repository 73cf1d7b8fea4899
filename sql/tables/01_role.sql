-- A reference to a role. It is stored as an OID, so it follows a rename and a new role with an old
-- name inherits nothing, and it is dumped as a name, so it survives a move to another cluster.
-- Unlike regrole, it restores as "nobody" where the role is gone.
CREATE TYPE backfill_catalog.role;
CREATE FUNCTION backfill_catalog.role_in(cstring) RETURNS backfill_catalog.role
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_role_in';
CREATE FUNCTION backfill_catalog.role_out(backfill_catalog.role) RETURNS cstring
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_role_out';
CREATE TYPE backfill_catalog.role (
    INPUT = backfill_catalog.role_in, OUTPUT = backfill_catalog.role_out, LIKE = oid);
CREATE CAST (backfill_catalog.role AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (oid AS backfill_catalog.role) WITHOUT FUNCTION AS ASSIGNMENT;
