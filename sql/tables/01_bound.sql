-- backfill_bound lets one signature take a date, a time or text, and still tell a day from its
-- first instant. Nothing casts implicitly from it and it has no operators, so it cannot change
-- how any other query is resolved.
--
-- Its functions are public, unlike other helpers, because every caller executes the casts.
CREATE TYPE @extschema@.backfill_bound;

CREATE FUNCTION @extschema@.backfill_bound_in(cstring) RETURNS @extschema@.backfill_bound
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textin';
CREATE FUNCTION @extschema@.backfill_bound_out(@extschema@.backfill_bound) RETURNS cstring
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textout';
CREATE FUNCTION @extschema@.backfill_bound_recv(internal) RETURNS @extschema@.backfill_bound
    LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'textrecv';
CREATE FUNCTION @extschema@.backfill_bound_send(@extschema@.backfill_bound) RETURNS bytea
    LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'textsend';

CREATE TYPE @extschema@.backfill_bound (
    INPUT = @extschema@.backfill_bound_in,
    OUTPUT = @extschema@.backfill_bound_out,
    RECEIVE = @extschema@.backfill_bound_recv,
    SEND = @extschema@.backfill_bound_send,
    LIKE = pg_catalog.text
);

CREATE FUNCTION @extschema@.backfill_bound_from(date) RETURNS @extschema@.backfill_bound
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'backfill_bound_from_date';
CREATE FUNCTION @extschema@.backfill_bound_from(timestamp) RETURNS @extschema@.backfill_bound
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'backfill_bound_from_timestamp';
CREATE FUNCTION @extschema@.backfill_bound_from(timestamptz) RETURNS @extschema@.backfill_bound
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'backfill_bound_from_timestamptz';

CREATE CAST (text AS @extschema@.backfill_bound) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (varchar AS @extschema@.backfill_bound) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (date AS @extschema@.backfill_bound)
    WITH FUNCTION @extschema@.backfill_bound_from(date) AS IMPLICIT;
CREATE CAST (timestamp AS @extschema@.backfill_bound)
    WITH FUNCTION @extschema@.backfill_bound_from(timestamp) AS IMPLICIT;
CREATE CAST (timestamptz AS @extschema@.backfill_bound)
    WITH FUNCTION @extschema@.backfill_bound_from(timestamptz) AS IMPLICIT;
CREATE CAST (@extschema@.backfill_bound AS text) WITHOUT FUNCTION AS ASSIGNMENT;

COMMENT ON TYPE @extschema@.backfill_bound IS
    'The start or end of a range: a date, which means that whole day, or a time.';
COMMENT ON FUNCTION @extschema@.backfill_bound_in(cstring) IS 'Text input of backfill_bound.';
COMMENT ON FUNCTION @extschema@.backfill_bound_out(@extschema@.backfill_bound) IS
    'Text output of backfill_bound.';
COMMENT ON FUNCTION @extschema@.backfill_bound_recv(internal) IS 'Binary input of backfill_bound.';
COMMENT ON FUNCTION @extschema@.backfill_bound_send(@extschema@.backfill_bound) IS
    'Binary output of backfill_bound.';
COMMENT ON FUNCTION @extschema@.backfill_bound_from(date) IS 'A whole day as a bound.';
COMMENT ON FUNCTION @extschema@.backfill_bound_from(timestamp) IS 'A local time as a bound.';
COMMENT ON FUNCTION @extschema@.backfill_bound_from(timestamptz) IS 'An instant as a bound.';
