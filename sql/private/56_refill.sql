-- Retrying an asset that reads a staging table. Other runs have used that table since, so the asset would
-- load their rows, or none, unless the assets that fill it run again too.

-- The tables of each asset; or NULL, with a warning, if the SQL cannot be analysed now. The caller has locked
-- the backfill, so this must not wait for long behind one of its runs that has truncated a table.
CREATE FUNCTION backfill_catalog.tables_for_retry(
    b backfill_catalog.backfill, assets backfill_catalog.backfill_asset[])
RETURNS backfill_catalog.tables[] LANGUAGE plpgsql SET lock_timeout = '500 ms' AS $$
DECLARE
    a      backfill_catalog.backfill_asset;
    r      backfill_catalog.reader;
    t      backfill_catalog.tables;
    tables backfill_catalog.tables[];
BEGIN
    FOREACH a IN ARRAY assets LOOP
        r := backfill_catalog.reader_of(a.dataset_id);
        IF r.dataset_id IS NULL THEN
            -- The pipeline has been dropped, and the backfill has its own copy. No table depends on the schedule.
            PERFORM backfill_catalog.require_plain_session(b.owner::oid, b.pipeline);
            SELECT 0, a.asset, b.owner::oid, backfill_catalog.in_zone(a.settings, b.timezone), a.statement,
                   b.params, '0 0 * * *', b.timezone
            INTO r.dataset_id, r.asset, r.owner, r.settings, r.statement, r.params, r.schedule, r.timezone;
        END IF;
        t := backfill_catalog.tables_of(r.owner, r.settings, r);
        IF EXISTS (SELECT FROM backfill_catalog.asset own, unnest(own.writes) written, pg_class c
                   WHERE own.dataset_id = a.dataset_id AND written <> ALL (t.written)
                     AND c.relnamespace = pg_my_temp_schema() AND c.relname = (parse_ident(written))[2])
        THEN
            RAISE ambiguous_alias USING MESSAGE = 'a temporary table of this session hides one that it writes';
        END IF;
        -- An asset that only clears up needs no rows, so it counts as touching just what it reads.
        IF t.touched <> '{}' AND t.touched <@ t.emptied THEN
            t.touched := coalesce((
                SELECT (backfill_catalog.judge_asset(p, own)).read
                FROM backfill_catalog.asset own JOIN backfill_catalog.pipeline p USING (pipeline_id)
                WHERE own.dataset_id = a.dataset_id), t.touched);
        END IF;
        tables := array_append(tables, t);
    END LOOP;
    RETURN tables;
EXCEPTION WHEN lock_not_available OR insufficient_privilege OR ambiguous_alias THEN
    RAISE WARNING 'this retry refills no staging table, since the pipeline''s SQL could not be checked: %', SQLERRM
        USING DETAIL = 'If a retried asset reads such a table, it finds what the last run has left there.';
    RETURN NULL;
END
$$;

-- Why the fillers of an asset are not run again unasked, as a phrase that fits after "since"; or NULL.
--
-- SQL does not show whether an emptied table is scratch or, say, the latest snapshot, which an earlier interval
-- would overwrite. Nor does it show what triggers and routines write. So it takes repeatable => true.
CREATE FUNCTION backfill_catalog.why_not_refilled(
    assets backfill_catalog.backfill_asset[], tables backfill_catalog.tables[], reader int, fillers int[],
    runs bigint[])
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    awaited text[] := ARRAY(SELECT unnest((assets[n]).depends_on) FROM unnest(reader || fillers) n);
    emptied text[] := '{}';
    filler  backfill_catalog.backfill_asset;
    place   int;
    why     text;
BEGIN
    FOREACH place IN ARRAY fillers LOOP
        filler := assets[place];
        emptied := emptied || (tables[place]).emptied;
        why := CASE
            WHEN NOT (tables[place]).written <@ emptied THEN 'writes a table that is not emptied first'
            WHEN NOT EXISTS (SELECT FROM backfill_catalog.asset WHERE dataset_id = filler.dataset_id AND repeatable)
                THEN 'is not defined with repeatable => true'
            -- If it failed this time, the reader would still start.
            WHEN filler.asset <> ALL (awaited) THEN 'is not in the reader''s depends_on'
            WHEN EXISTS (SELECT FROM backfill_catalog.asset_run
                         WHERE (backfill_id, asset) = (filler.backfill_id, filler.asset) AND run_id = ANY (runs)
                           AND status = 'skipped') THEN 'has been skipped' END;
        IF why IS NOT NULL THEN
            RETURN format('asset "%s" %s', filler.asset, why);
        END IF;
    END LOOP;
    RETURN NULL;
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
    why     text;
BEGIN
    IF NOT EXISTS (SELECT FROM backfill_catalog.asset_run
                   WHERE backfill_id = b.backfill_id AND run_id = ANY (runs) AND status = 'success')
    THEN
        RETURN;
    END IF;
    assets := ARRAY(SELECT a FROM backfill_catalog.backfill_asset a
                    WHERE backfill_id = b.backfill_id AND NOT excluded ORDER BY position);
    tables := backfill_catalog.tables_for_retry(b, assets);
    -- A materialized view is the same whichever run has refreshed it.
    staged := ARRAY(SELECT DISTINCT name FROM unnest(tables) t, unnest(t.emptied) name
                    WHERE NOT EXISTS (
                        SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                        WHERE c.relkind = 'm' AND format('%I.%I', n.nspname, c.relname) = name));

    FOR reader IN REVERSE coalesce(cardinality(tables), 0) .. 2 LOOP
        fillers := backfill_catalog.fillers_for(tables[:reader], reader, staged);
        CONTINUE WHEN fillers = '{}';
        names := ARRAY(SELECT (assets[n]).asset FROM unnest(fillers) n);
        needy := ARRAY(
            SELECT DISTINCT run_id FROM backfill_catalog.asset_run done
            WHERE backfill_id = b.backfill_id AND run_id = ANY (runs) AND asset = ANY (names) AND status = 'success'
              AND coalesce((SELECT status = 'queued' FROM backfill_catalog.asset_run
                            WHERE (backfill_id, run_id, asset)
                                  = (b.backfill_id, done.run_id, (assets[reader]).asset)), true)
            ORDER BY run_id);
        CONTINUE WHEN needy = '{}';

        why := CASE WHEN is_named THEN 'the retry names its assets'
                    ELSE backfill_catalog.why_not_refilled(assets, tables, reader, fillers, needy) END;
        IF why IS NOT NULL THEN
            RAISE WARNING 'asset "%" is retried without asset "%", which fills its staging table',
                (assets[reader]).asset, array_to_string(names, '", "')
                USING DETAIL = format('In %s it reads what the last run has left there. '
                                      'The table is not refilled, since %s.',
                                      backfill_catalog.count_of(cardinality(needy)::bigint, 'run'::text), why),
                      HINT = format('If it is safe to repeat "%3$s" and all that depends on it, do so for each run '
                                    'once it has ended, as in backfill_retry(%1$s, %2$s, %3$L, downstream => true).',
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
