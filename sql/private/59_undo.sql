-- backfill_undo, and what the runs of an undo ask (src/undo/undo.c).
--
-- An undo is a backfill with a run for each change set, the latest first. It has the owner of the
-- backfill that it takes back, its *original*, and executes no SQL that the caller has supplied.
-- Of an original and its undos, at most one is unfinished. The original's lock guards that.

-- A NULL run_id means all runs.
CREATE FUNCTION backfill_catalog.left_to_undo(id bigint, run bigint)
RETURNS SETOF backfill_catalog.change_set LANGUAGE sql STABLE AS $$
    SELECT * FROM backfill_catalog.change_set
    WHERE backfill_id = id AND undone_by IS NULL
      AND run_id BETWEEN coalesce(run, 0) AND coalesce(run, 9223372036854775807)
$$;

CREATE FUNCTION backfill_catalog.tables_to_undo(id bigint, run bigint) RETURNS SETOF oid
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT to_regclass(target::text)::oid
    FROM (SELECT DISTINCT ON (target::bigint) target
          FROM backfill_catalog.left_to_undo(id, run)
          JOIN backfill_catalog.saved_table USING (change_set_id)) written
    WHERE target::text <> '';   -- or it has been dropped
END
$$;

CREATE FUNCTION backfill_catalog.refuse_beside(busy bigint, why text) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('backfill %s has not finished', busy), DETAIL = why,
        HINT = format('Wait for it, or cancel it with backfill_cancel(%s).', busy);
END
$$;

-- Refuse to set the original or an undo going, if another of them is unfinished.
CREATE FUNCTION backfill_catalog.require_rest(original bigint, starting bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM backfill_catalog.refuse_beside(backfill_id, CASE WHEN undoes IS NULL
                THEN 'A backfill cannot be undone while it may still change rows.'
                ELSE format('It is undoing backfill %s.', original) END)
    FROM backfill_catalog.backfill
    WHERE (backfill_id = original OR undoes = original) AND finished_at IS NULL
      AND backfill_id IS DISTINCT FROM starting;
END
$$;

-- A retry, a mark or an alter has just set a finished backfill going again.
CREATE FUNCTION backfill_catalog.check_revival(b backfill_catalog.backfill) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    original backfill_catalog.backfill;
BEGIN
    IF b.undoes IS NOT NULL THEN
        PERFORM backfill_catalog.lock(b.undoes);
        SELECT * INTO original FROM backfill_catalog.backfill WHERE backfill_id = b.undoes FOR UPDATE;
        IF NOT FOUND THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format(
                'backfill %s undoes backfill %s, which has been deleted', b.backfill_id, b.undoes);
        END IF;
        PERFORM backfill_catalog.require_saved(original);
    END IF;
    PERFORM backfill_catalog.require_rest(coalesce(b.undoes, b.backfill_id), b.backfill_id);
END
$$;

-- NULL if the table has been dropped.
CREATE FUNCTION backfill_catalog.has_unique_key(relation oid) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'backfill_has_unique_key';

-- Only a key tells which of the present rows a saved one is to overwrite.
CREATE FUNCTION backfill_catalog.require_keys(id bigint, run bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    keyless regclass;
BEGIN
    SELECT written INTO keyless FROM backfill_catalog.tables_to_undo(id, run) written
    WHERE NOT backfill_catalog.has_unique_key(written);
    IF FOUND THEN
        RAISE invalid_column_reference USING
            MESSAGE = format('on_conflict => ''overwrite'' needs a unique key, and table %s has none',
                             keyless),
            HINT = 'Use ''skip'', or add a unique index on plain columns.';
    END IF;
END
$$;

-- It keeps the original's retries and what makes it give way to replicas and other connections. It has no
-- timeout, max_failures, sleep or hold_while until backfill_alter gives it one.
CREATE FUNCTION backfill_catalog.draft_undo(
    r backfill_catalog.request, original backfill_catalog.backfill)
RETURNS backfill_catalog.draft LANGUAGE plpgsql AS $$
DECLARE
    options backfill_catalog.request;
    b       backfill_catalog.backfill;
    d       backfill_catalog.draft;
BEGIN
    options.caller := original.owner::oid;
    options.settings := original.settings;
    options.timezone := original.timezone;
    options.parallelism := 1;
    options.retries := original.retries;
    options.retry_delay := original.retry_delay;
    options.max_replica_lag := original.max_replica_lag;
    options.yield_after := original.yield_after;
    options.gentle := original.gentle;
    options.work := format('-- Undoes backfill %s, with on_conflict => %L.', original.backfill_id,
                           r.on_conflict);

    b := backfill_catalog.with_options(options, NULL::backfill_catalog.pipeline);
    b.kind := 'undo';
    b.undoes := original.backfill_id;
    b.request := jsonb_build_object('undoes', b.undoes, 'on_conflict', r.on_conflict,
                                    'run_id', nullif(r.run_id, -1));
    b.splitting := '{}';
    b.split := 'undo of backfill ' || b.undoes;
    b.ranges := '{}';
    b.aligned_to := 'none';
    b.left_out := 0;
    b.total_runs := 0;
    d.backfill := b;
    d.assets := backfill_catalog.assets_of_sql(options);
    RETURN d;
END
$$;

-- The label is kept with the run, since the original may be deleted first.
CREATE FUNCTION backfill_catalog.undo_pieces(b backfill_catalog.backfill, run bigint) RETURNS jsonb[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT jsonb_build_object('change_set', c.change_set_id, 'label', format(
                   'undo of %s%s (run %s)',
                   backfill_catalog.label(b.splitting, r.piece, r.interval_start, r.interval_end, b.timezone),
                   CASE WHEN b.pipeline IS NOT NULL THEN ', asset ' || c.asset END, c.run_id))
        FROM backfill_catalog.left_to_undo(b.backfill_id, run) c,
             LATERAL (SELECT * FROM backfill_catalog.run WHERE run_id = c.run_id OFFSET 0) r
        ORDER BY c.change_set_id DESC);
END
$$;

CREATE FUNCTION backfill_catalog.do_undo(r backfill_catalog.request) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    s        backfill_catalog.scope;
    original backfill_catalog.backfill;
    b        backfill_catalog.backfill;
BEGIN
    IF r.on_conflict IS NULL OR r.on_conflict NOT IN ('fail', 'skip', 'overwrite') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('on_conflict must be fail, skip or overwrite, not %L', r.on_conflict);
    END IF;
    s := backfill_catalog.take_runs(r);
    original := s.backfill;
    PERFORM backfill_catalog.require_usage(r.caller);
    PERFORM backfill_catalog.require_login(original.owner::oid, original.owner_name);
    IF original.undoes IS NOT NULL THEN
        RAISE wrong_object_type USING
            MESSAGE = format('backfill %s is an undo, which cannot be undone', s.id),
            HINT = format('backfill_retry(%s, run_id) executes a run of the original again.',
                          original.undoes);
    END IF;
    PERFORM backfill_catalog.require_saved(original);
    PERFORM backfill_catalog.require_rest(s.id, NULL::bigint);
    PERFORM backfill_catalog.require_fit(s.id, s.run_id);
    PERFORM backfill_catalog.require_keys(s.id, s.run_id) WHERE r.on_conflict = 'overwrite';

    b := backfill_catalog.store_draft(r, backfill_catalog.draft_undo(r, original),
                                      backfill_catalog.undo_pieces(original, s.run_id));
    PERFORM backfill_catalog.record_action(r, b.owner::oid, 'undo'::text, s.id, s.run_id,
        jsonb_build_object('on_conflict', r.on_conflict, 'runs', b.total_runs, 'undo', b.backfill_id));
    IF b.total_runs = 0 THEN
        RAISE NOTICE 'backfill % created with no runs: nothing is left to undo', b.backfill_id;
    ELSE
        RAISE NOTICE 'backfill % created: % to undo backfill %, one at a time', b.backfill_id,
            backfill_catalog.count_of(b.total_runs, 'run'::text), s.id;
    END IF;
    RETURN b.backfill_id;
END
$$;

-- The last run that wrote one of this change set's tables after it, and has not been undone.
CREATE FUNCTION backfill_catalog.later_run(c backfill_catalog.change_set) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT run_id FROM backfill_catalog.left_to_undo(c.backfill_id, NULL::bigint) later
            JOIN backfill_catalog.saved_table USING (change_set_id)
            WHERE change_set_id > c.change_set_id AND run_id <> c.run_id
              AND target::bigint IN (SELECT target::bigint FROM backfill_catalog.saved_table
                                     WHERE change_set_id = c.change_set_id)
            ORDER BY change_set_id DESC LIMIT 1);
END
$$;

-- What a run of an undo is to do. It is early if a later change set of the same run is not undone.
--
-- After an earlier run has failed, a conflict may be only a row that this other run has yet to put back.
-- Skipping or overwriting it would spoil the result for good, so it fails the run whatever on_conflict is.
CREATE FUNCTION backfill_catalog.undo_task(
    id bigint, OUT change_set_id bigint, OUT is_undone boolean, OUT original bigint,
    OUT original_run bigint, OUT settings jsonb, OUT on_conflict text, OUT broken_run bigint,
    OUT is_early boolean, OUT is_alone boolean, OUT later_run bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    r backfill_catalog.run;
    b backfill_catalog.backfill;
BEGIN
    SELECT * INTO r FROM backfill_catalog.run WHERE run_id = id;
    SELECT * INTO b FROM backfill_catalog.backfill WHERE backfill_id = r.backfill_id;
    change_set_id := r.piece -> 'change_set';
    is_alone := b.request ->> 'run_id' IS NOT NULL;
    SELECT c.undone_by IS NOT NULL, c.backfill_id, c.run_id, a.settings,
           EXISTS (SELECT FROM backfill_catalog.left_to_undo(c.backfill_id, c.run_id) later
                   WHERE later.change_set_id + 0 > c.change_set_id),
           CASE WHEN is_alone THEN backfill_catalog.later_run(c) END
    INTO is_undone, original, original_run, settings, is_early, later_run
    FROM backfill_catalog.change_set c
    LEFT JOIN backfill_catalog.backfill_asset a USING (backfill_id, asset)
    WHERE c.change_set_id = undo_task.change_set_id;
    settings := coalesce(settings, b.settings);

    on_conflict := b.request ->> 'on_conflict';
    IF on_conflict <> 'fail'
       AND (SELECT failed + cancelled > 0 FROM backfill_catalog.totals WHERE backfill_id = b.backfill_id)
    THEN
        SELECT run_id INTO broken_run FROM backfill_catalog.run earlier
        WHERE backfill_id = b.backfill_id AND status <> 'success' AND run_id < id
          AND run_id >= backfill_catalog.first_run_id(b.backfill_id)
          AND (SELECT undone_by IS NULL FROM backfill_catalog.change_set c
               WHERE c.change_set_id = (earlier.piece -> 'change_set')::bigint)
        ORDER BY run_id LIMIT 1;
        on_conflict := CASE WHEN FOUND THEN 'fail' ELSE on_conflict END;
    END IF;
END
$$;

CREATE FUNCTION backfill_catalog.note_undone(id bigint, undo_run bigint, overwrote bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    c backfill_catalog.change_set;
BEGIN
    UPDATE backfill_catalog.change_set SET undone_by = undo_run, overwritten = overwrote
    WHERE change_set_id = id AND undone_by IS NULL RETURNING * INTO c;
    IF NOT FOUND THEN
        RAISE serialization_failure USING MESSAGE = 'the saved rows were undone or removed meanwhile';
    END IF;
    PERFORM backfill_catalog.pass_over_event_ids(backfill_catalog.datasets_of(c.backfill_id));
    PERFORM backfill_catalog.record_coverage(a.dataset_id, backfill_catalog.span_of(r), 'undone'::text),
            backfill_catalog.announce_change(a.dataset_id, backfill_catalog.span_of(r))
    FROM backfill_catalog.backfill_asset a, backfill_catalog.run r
    WHERE (a.backfill_id, a.asset, r.run_id) = (c.backfill_id, c.asset, c.run_id)
      AND a.dataset_id IS NOT NULL;
END
$$;

-- Whether what an asset last did in a run has been taken back.
CREATE FUNCTION backfill_catalog.is_undone(id bigint, run bigint, name text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT undone_by IS NOT NULL FROM backfill_catalog.change_set
                     WHERE (backfill_id, run_id, asset) = (id, run, name)
                     ORDER BY change_set_id + 0 DESC LIMIT 1), false);
END
$$;

-- What an undo with on_conflict => 'overwrite' has discarded, in words, or NULL.
CREATE FUNCTION backfill_catalog.overwriting_warning(b backfill_catalog.backfill) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    run bigint := b.request ->> 'run_id';
BEGIN
    RETURN (
        SELECT format('it overwrote %s that had changed since backfill %s%s',
                      backfill_catalog.count_of(sum(overwritten)::bigint, 'row'::text), b.undoes,
                      ', perhaps in its later runs, which are not undone: the last is run '
                      || max(CASE WHEN run IS NOT NULL THEN backfill_catalog.later_run(c) END))
        FROM backfill_catalog.change_set c
        WHERE backfill_id = b.undoes AND overwritten > 0
          AND (SELECT backfill_id FROM backfill_catalog.run WHERE run_id = c.undone_by) = b.backfill_id
        HAVING count(*) > 0);
END
$$;

-- An undo that has skipped or overwritten rows says so once it has finished, and backfill_wait repeats that.
CREATE FUNCTION backfill_catalog.note_conflicts(b backfill_catalog.backfill, skipped bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    warning text := CASE
        WHEN b.request ->> 'on_conflict' = 'overwrite' THEN backfill_catalog.overwriting_warning(b)
        WHEN b.request ->> 'on_conflict' = 'skip' AND skipped > 0 THEN
            format('it skipped %s that had changed since backfill %s',
                   backfill_catalog.count_of(skipped, 'row'::text), b.undoes) END;
BEGIN
    UPDATE backfill_catalog.backfill SET doubts = ARRAY[warning], sql_warnings = ARRAY[warning]
    WHERE backfill_id = b.backfill_id AND warning IS NOT NULL;
END
$$;
