-- The calendar: bounds, and the intervals between them (src/split/calendar/).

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
-- them. If there are none, ranges, longest and range are NULL. The columns are explained in
-- src/split/calendar/survey.h.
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
    OUT longest tstzrange,
    OUT widened bool,
    OUT split text,
    OUT range text,
    OUT whole_days bool)
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_calendar_survey';

-- The range between two bounds, not widened.
CREATE FUNCTION backfill_catalog.span(
    start_at text DEFAULT NULL, end_at text DEFAULT NULL, timezone text DEFAULT NULL)
    RETURNS tstzrange
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_calendar_span';

-- Whether a bound is NULL, or no time passes between the two. One that cannot be read is refused.
CREATE FUNCTION backfill_catalog.span_is_empty(start_at text, end_at text, timezone text)
    RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_calendar_span_is_empty';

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

-- A time as messages give it: '2025-03-08 00:00'.
CREATE FUNCTION backfill_catalog.describe_time(at timestamptz, timezone text) RETURNS text
LANGUAGE sql STABLE
RETURN to_char(backfill_catalog.local_time(at, timezone), 'YYYY-MM-DD HH24:MI');
