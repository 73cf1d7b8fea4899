
-- The calendar: bounds, and the intervals between them.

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

CREATE FUNCTION @extschema@.backfill_intervals(
    start_at @extschema@.backfill_bound DEFAULT NULL,
    end_at @extschema@.backfill_bound DEFAULT NULL,
    step interval DEFAULT NULL,
    schedule text DEFAULT NULL,
    timezone text DEFAULT NULL,
    align bool DEFAULT true,
    ranges tstzmultirange DEFAULT NULL)
    RETURNS TABLE (n bigint, interval_start timestamptz, interval_end timestamptz)
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';

COMMENT ON FUNCTION @extschema@.backfill_intervals IS
    'Splits a range into half-open intervals by a step or a cron schedule, as a backfill does.';

-- The rows of backfill_intervals, without its notice.
CREATE FUNCTION backfill_catalog.intervals(
    start_at text DEFAULT NULL,
    end_at text DEFAULT NULL,
    ranges tstzmultirange DEFAULT NULL,
    step interval DEFAULT NULL,
    schedule text DEFAULT NULL,
    timezone text DEFAULT NULL,
    align bool DEFAULT NULL)
    RETURNS TABLE (n bigint, interval_start timestamptz, interval_end timestamptz)
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_calendar_intervals';

-- Describes the intervals that start at or before the horizon, and refuses more than max_runs of
-- them. If there are none, ranges, first_start, first_end and range are NULL. The columns are
-- explained in src/calendar/survey.h.
CREATE FUNCTION backfill_catalog.survey(
    start_at text DEFAULT NULL,
    end_at text DEFAULT NULL,
    ranges tstzmultirange DEFAULT NULL,
    step interval DEFAULT NULL,
    schedule text DEFAULT NULL,
    timezone text DEFAULT NULL,
    align bool DEFAULT NULL,
    horizon timestamptz DEFAULT NULL,
    max_runs bigint DEFAULT NULL,
    OUT timezone text,
    OUT runs bigint,
    OUT left_out bigint,
    OUT ranges tstzmultirange,
    OUT first_start timestamptz,
    OUT first_end timestamptz,
    OUT widened bool,
    OUT split text,
    OUT range text,
    OUT within text,
    OUT aligned_to text)
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_calendar_survey';

-- The range between two bounds, not widened.
CREATE FUNCTION backfill_catalog.span(
    start_at text DEFAULT NULL, end_at text DEFAULT NULL, timezone text DEFAULT NULL)
    RETURNS tstzrange
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_calendar_span';

-- A bound read as a start; NULL for NULL.
CREATE FUNCTION backfill_catalog.instant(bound text DEFAULT NULL, timezone text DEFAULT NULL)
    RETURNS timestamptz
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_calendar_instant';

-- The schedule's interval that holds an instant, or the one so many intervals after or before it.
-- A NULL instant gives NULL, once the schedule and the zone have been checked.
CREATE FUNCTION backfill_catalog.interval_at(
    at timestamptz DEFAULT NULL,
    schedule text DEFAULT NULL,
    timezone text DEFAULT NULL,
    shift int DEFAULT 0)
    RETURNS tstzrange
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_calendar_interval_at';

-- The name to store for a zone. Both TimeZone and the functions above accept it later.
CREATE FUNCTION backfill_catalog.zone(timezone text DEFAULT NULL)
    RETURNS text
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_calendar_zone';

-- Unlike AT TIME ZONE, this never takes a zone's name, such as CET, for an abbreviation.
CREATE FUNCTION backfill_catalog.local_time(at timestamptz, timezone text) RETURNS timestamp
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'backfill_calendar_local_time';
