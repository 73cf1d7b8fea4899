-- The reports, which run as their caller (sql/private/80_report.sql).

-- Compiling these queries would take longer than running them.
CREATE OR REPLACE FUNCTION @extschema@.backfill_report(backfill_id bigint, page int DEFAULT 1)
    RETURNS SETOF text
    LANGUAGE sql STABLE ROWS 60 SET jit = off
BEGIN ATOMIC
    SELECT unnest(backfill_catalog.report_header(b, may_grow) || backfill_catalog.report_timeline(b)
                  || backfill_catalog.report_summary(b, may_grow)
                  || backfill_catalog.report_errors(b) || backfill_catalog.report_runs(b, page))
    FROM backfill_catalog.report_status(backfill_report.backfill_id, page) b,
         backfill_catalog.report_may_grow(b) may_grow;
END;

COMMENT ON FUNCTION @extschema@.backfill_report IS
    'A backfill as lines for a terminal: its status, timeline, failures and a page of 30 runs.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_report_html(backfill_id bigint) RETURNS text
    LANGUAGE sql STABLE SET jit = off
BEGIN ATOMIC
    SELECT backfill_catalog.report_page(backfill_catalog.report_data(b))
    FROM backfill_catalog.report_status(backfill_report_html.backfill_id) b;
END;

COMMENT ON FUNCTION @extschema@.backfill_report_html IS
    'A backfill as one self-contained web page, which "psql -At -o report.html" saves.';

CREATE OR REPLACE FUNCTION @extschema@.backfill_overview_html() RETURNS text
    LANGUAGE sql STABLE SET jit = off
BEGIN ATOMIC
    SELECT backfill_catalog.overview_page(backfill_catalog.overview_data());
END;

COMMENT ON FUNCTION @extschema@.backfill_overview_html IS
    'The pipelines and the latest backfills as one self-contained web page, which "psql -At -o overview.html" saves.';
