# Control functions against each other and against claims: whoever comes second waits for the
# first to end, and then acts on what that left.

setup
{
    SET client_min_messages = error;
    CREATE TABLE loaded (day int);
    CREATE TABLE subject AS
    SELECT backfill_create('INSERT INTO loaded VALUES (:day)', '2025-01-01', '2025-01-03',
                           paused => true) AS id;
    CREATE VIEW second_run AS
    SELECT id, run_id FROM subject JOIN backfill_runs ON backfill_id = id
    WHERE interval_start = '2025-01-02';

    CREATE FUNCTION outcome(OUT backfill text, OUT runs text[], OUT days int[])
    LANGUAGE plpgsql AS $$
    BEGIN
        LOOP
            SELECT status INTO backfill FROM backfill_status JOIN subject ON backfill_id = id;
            EXIT WHEN backfill NOT IN ('queued', 'running');
            PERFORM pg_sleep(0.01);
        END LOOP;
        runs := ARRAY(SELECT status FROM backfill_runs JOIN subject ON backfill_id = id
                      ORDER BY run_id);
        days := ARRAY(SELECT day FROM loaded ORDER BY day);
    END $$;
}

teardown
{
    DROP FUNCTION outcome;
    DROP TABLE subject, loaded CASCADE;
}

session first
setup           { BEGIN; }
step cancel     { SELECT backfill_cancel(id) FROM subject; }
step cancel_one { SELECT backfill_cancel(id, run_id) FROM second_run; }
step fail       { SELECT backfill_mark(id, 'failed') FROM subject; }
step go         { SELECT backfill_resume(id) FROM subject; }
step commit     { COMMIT; }
step rollback   { ROLLBACK; }

session second
step snapshot   { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM loaded; }
step cancel_too { SELECT backfill_cancel(id) FROM subject; }
step retry      { SELECT backfill_retry(id) FROM subject; }
step mark       { SELECT backfill_mark(id, 'success', run_id) FROM second_run; }
step resume     { SELECT backfill_resume(id) FROM subject; }
step end        { COMMIT; }
step outcome    { SELECT * FROM outcome(); }

permutation cancel cancel_too commit outcome
permutation cancel cancel_too rollback outcome
permutation cancel retry commit outcome
permutation cancel retry rollback outcome
permutation cancel mark commit outcome
permutation fail cancel_too commit outcome
permutation snapshot fail retry commit end outcome

# No worker claims a run that was cancelled before it could see the resume.
permutation cancel_one resume commit outcome
permutation go cancel_one commit outcome
