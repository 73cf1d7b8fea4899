-- Retrying an asset that reads a staging table. Other runs have used that table since, so the asset would
-- load their rows, or none, unless the assets that fill it run again too.

-- Whether running these assets again changes nothing but staging tables, which they first empty.
CREATE FUNCTION backfill_catalog.only_refill(
    assets backfill_catalog.backfill_asset[], tables backfill_catalog.tables[], fillers int[])
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    emptied text[] := ARRAY(SELECT unnest((tables[n]).emptied) FROM unnest(fillers) n);
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM unnest(fillers) n JOIN backfill_catalog.asset a ON a.dataset_id = (assets[n]).dataset_id
        WHERE ((tables[n]).written <@ emptied) IS NOT TRUE OR NOT a.repeatable);
END
$$;

-- After reset_assets: also forget the success of the fillers of each asset that these runs are to execute.
-- Warn instead if that is not safe, or if the caller has named the assets.
CREATE FUNCTION backfill_catalog.refill_staging(b backfill_catalog.backfill, runs bigint[], is_named boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    assets  backfill_catalog.backfill_asset[];
    tables  backfill_catalog.tables[];
    staged  text[];
    fillers int[];
    names   text[];
    needy   bigint[];
BEGIN
    IF NOT backfill_catalog.is_plain_session(b.owner::oid) OR NOT EXISTS (
        SELECT FROM backfill_catalog.asset_run
        WHERE backfill_id = b.backfill_id AND run_id = ANY (runs) AND status = 'success')
    THEN
        RETURN;
    END IF;
    SELECT array_agg(a ORDER BY a.position), array_agg(t ORDER BY a.position) INTO assets, tables
    FROM backfill_catalog.backfill_asset a, backfill_catalog.reader_of(a.dataset_id) r,
         backfill_catalog.tables_of(r.owner, r.settings, r) t
    WHERE a.backfill_id = b.backfill_id AND NOT a.excluded;
    -- A materialized view is the same whichever run has refreshed it.
    staged := ARRAY(SELECT DISTINCT name FROM unnest(tables) t, unnest(t.emptied) name
                    WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = to_regclass(name) AND relkind = 'm'));

    FOR reader IN REVERSE coalesce(cardinality(assets), 0) .. 2 LOOP
        fillers := backfill_catalog.fillers_for(tables[:reader], reader, staged);
        CONTINUE WHEN fillers = '{}';
        names := ARRAY(SELECT (assets[n]).asset FROM unnest(fillers) n);
        needy := ARRAY(
            SELECT DISTINCT run_id FROM backfill_catalog.asset_run done
            WHERE backfill_id = b.backfill_id AND run_id = ANY (runs) AND asset = ANY (names) AND status = 'success'
              AND coalesce((SELECT status = 'queued' FROM backfill_catalog.asset_run
                            WHERE (backfill_id, run_id, asset)
                                  = (b.backfill_id, done.run_id, (assets[reader]).asset)), true));
        CONTINUE WHEN needy = '{}';

        IF is_named OR NOT backfill_catalog.only_refill(assets, tables, fillers) THEN
            RAISE WARNING 'asset "%" is retried without asset "%", which fills its staging table',
                (assets[reader]).asset, names[1]
                USING DETAIL = 'It reads what the last run has left there.',
                      HINT = format('To fill the table again: backfill_retry(%s, %s, %L, downstream => true).',
                                    b.backfill_id, needy[1], names[1]);
        ELSE
            DELETE FROM backfill_catalog.asset_run
            WHERE backfill_id = b.backfill_id AND run_id = ANY (needy) AND asset = ANY (names)
              AND status = 'success';
            RAISE NOTICE 'asset "%" runs again too, to fill the staging table of asset "%"',
                array_to_string(names, '", "'), (assets[reader]).asset;
        END IF;
    END LOOP;
END
$$;
