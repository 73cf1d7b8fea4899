-- Who did what.

CREATE TABLE backfill_catalog.audit (
    audit_id    bigint PRIMARY KEY DEFAULT nextval('backfill_catalog.event_id_seq'),
    at          timestamptz NOT NULL DEFAULT clock_timestamp(),
    role        name NOT NULL,
    owner       backfill_catalog.role NOT NULL,     -- of what was acted on
    action      text NOT NULL,
    backfill_id bigint,
    run_id      bigint,
    detail      jsonb NOT NULL,
    reason      text
);
CREATE INDEX audit_of_backfill ON backfill_catalog.audit (backfill_id);
