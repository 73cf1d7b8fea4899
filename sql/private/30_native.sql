-- The private functions that are written in C, for the files that follow.

-- What tells this database from a restored, upgraded or copied one, but not from its standby.
CREATE FUNCTION backfill_catalog.home() RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'backfill_home';

-- Whether anything looks after this database: 'served', 'no slot' or 'unknown'.
CREATE FUNCTION backfill_catalog.scheduler_state() RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'backfill_scheduler_state';

-- Start or wake this database's scheduler when the transaction commits.
CREATE FUNCTION backfill_catalog.wake_scheduler() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_wake_scheduler';

CREATE FUNCTION backfill_catalog.worker_pids(backfill_id bigint) RETURNS int[]
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_worker_pids';

-- Take a backfill's lock exclusively, until the transaction ends.
CREATE FUNCTION backfill_catalog.lock(backfill_id bigint) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_lock';

CREATE FUNCTION backfill_catalog.can_become(member oid, role oid) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'backfill_can_become';

-- The first so many characters. Use it instead of left(), which in a SQL_ASCII database can cut a
-- character in two (src/clip.c).
CREATE FUNCTION backfill_catalog.clip(body text, most int) RETURNS text
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_clip';

-- A run's interval, or else its keys or values, in words.
CREATE FUNCTION backfill_catalog.label(
    splitting jsonb, piece jsonb, interval_start timestamptz, interval_end timestamptz, timezone text)
    RETURNS text LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'backfill_label';

-- These act as "role", under the settings given, and give up a superuser's privileges first.
CREATE FUNCTION backfill_catalog.validate_script(
    role oid, settings jsonb, params jsonb, interval_start timestamptz, interval_end timestamptz,
    pipeline text, asset text, after_upstream boolean, statement text, checks text[],
    allow text[], skip_unchanged boolean, runs bigint, sample tstzrange[], depends_on_past boolean,
    newest_first boolean, is_lenient boolean, longest_start timestamptz, longest_end timestamptz,
    splitting jsonb, pieces jsonb[], is_captured boolean,
    OUT warnings text[], OUT doubts text[], OUT reach text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_validate_script';

-- Returns the warnings.
CREATE FUNCTION backfill_catalog.validate_condition(
    role oid, settings jsonb, params jsonb, interval_start timestamptz, interval_end timestamptz,
    pipeline text, asset text, after_upstream boolean, what text, query text) RETURNS text[]
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_validate_condition';

CREATE FUNCTION backfill_catalog.markers(
    role oid, settings jsonb, params jsonb, interval_start timestamptz, interval_end timestamptz,
    pipeline text, asset text, splitting jsonb, piece jsonb) RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_markers';

-- The keys of params that the SQL has as markers, in lower case.
CREATE FUNCTION backfill_catalog.params_marked(
    role oid, settings jsonb, params jsonb, splitting jsonb, sql text[])
    RETURNS text[] LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_params_marked';

CREATE FUNCTION backfill_catalog.execute_as(role oid, settings jsonb, command text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_execute_as';
