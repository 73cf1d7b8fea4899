-- Keeping the sequences ahead of the ids in use.
--
-- Logical replication copies rows but not sequences, so on a subscriber they lag behind. Whatever
-- draws ids therefore calls one of these first. Each costs a few index probes, however many ids are
-- then drawn. They look in the tables that refer to an id too, since a publication may have only
-- some tables, and since history outlives what it is about.

-- Have a sequence go on from above "highest", unless it does already.
CREATE FUNCTION backfill_catalog.set_ahead(ids regclass, highest bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF highest > coalesce(pg_sequence_last_value(ids), 0) THEN
        -- Unless callers take turns, the slower could set the sequence back. No backfill has id 0.
        PERFORM backfill_catalog.lock(0::bigint);
        -- Once the first of them has set it, others draw ids without this lock.
        PERFORM setval(ids, highest) WHERE highest > coalesce(pg_sequence_last_value(ids), 0);
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.pass_over_run_ids() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.set_ahead('backfill_catalog.run_id_seq'::regclass,
                                       (SELECT max(run_id) FROM backfill_catalog.run));
END
$$;

CREATE FUNCTION backfill_catalog.pass_over_backfill_ids() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.set_ahead('backfill_catalog.backfill_id_seq'::regclass, greatest(
                (SELECT max(backfill_id) FROM backfill_catalog.backfill),
                (SELECT max(backfill_id) FROM backfill_catalog.backfill_asset),
                (SELECT max(backfill_id) FROM backfill_catalog.run),
                (SELECT max(backfill_id) FROM backfill_catalog.asset_run),
                (SELECT max(backfill_id) FROM backfill_catalog.attempt),
                (SELECT max(backfill_id) FROM backfill_catalog.tally),
                (SELECT max(backfill_id) FROM backfill_catalog.audit))),
            backfill_catalog.pass_over_run_ids();
END
$$;

-- Workers draw these without looking, so whatever activates a backfill looks for them.
CREATE FUNCTION backfill_catalog.pass_over_change_set_ids() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.set_ahead('backfill_catalog.change_set_id_seq'::regclass, greatest(
        (SELECT max(change_set_id) FROM backfill_catalog.change_set),
        (SELECT max(change_set_id) FROM backfill_catalog.saved_table),
        (SELECT max(change_set_id) FROM backfill_catalog.saved_chunk)));
END
$$;

-- The ids of pipelines, datasets and sources.
CREATE FUNCTION backfill_catalog.pass_over_definition_ids() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ids CONSTANT regclass := 'backfill_catalog.definition_id_seq';
BEGIN
    PERFORM backfill_catalog.set_ahead(ids, greatest(
        (SELECT max(pipeline_id) FROM backfill_catalog.pipeline),
        (SELECT max(pipeline_id) FROM backfill_catalog.backfill),
        (SELECT max(dataset_id) FROM backfill_catalog.dataset),
        (SELECT max(dataset_id) FROM backfill_catalog.asset),
        (SELECT max(dataset_id) FROM backfill_catalog.coverage),
        (SELECT max(source_id) FROM backfill_catalog.source),
        -- This column has no index, so it is read only before the database's first id.
        CASE WHEN pg_sequence_last_value(ids) IS NULL THEN
            (SELECT max(dataset_id) FROM backfill_catalog.backfill_asset) END));
END
$$;

-- The ids of audit rows, and of these datasets' coverage, where the higher id overrides the lower.
CREATE FUNCTION backfill_catalog.pass_over_event_ids(datasets bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.set_ahead('backfill_catalog.event_id_seq'::regclass, greatest(
        (SELECT max(audit_id) FROM backfill_catalog.audit),
        (SELECT max((SELECT max(event_id) FROM backfill_catalog.coverage WHERE dataset_id = id))
         FROM unnest(datasets) id)));
END
$$;

CREATE FUNCTION backfill_catalog.datasets_of(id bigint) RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT dataset_id FROM backfill_catalog.backfill_asset
                 WHERE backfill_id = id AND dataset_id IS NOT NULL);
END
$$;
