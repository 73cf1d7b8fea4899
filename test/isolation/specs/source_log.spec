# Writers of a watched table against those who take or read its log. Nobody waits, nobody fails, and
# a change that commits after a row was taken leaves a row of its own. The log starts with one for 1.
# test_source_log.py has the cases that stop a writer in the middle of its commit.

setup
{
    SET client_min_messages = error;
    CREATE TABLE watched (at int);
    CREATE TABLE unwatched (n int);
    DO $$ BEGIN
        PERFORM backfill_define_pipeline('log');
        PERFORM backfill_define_asset('log', 'a', 'SELECT :date FROM watched');
        PERFORM backfill_watch('log', 'watched', 'at');
    END $$;
    CREATE VIEW taken AS
    SELECT low FROM backfill_catalog.source s, backfill_catalog.take_source_changes(s.source_id, false);
    CREATE VIEW logged AS
    SELECT low FROM backfill_catalog.source s, backfill_catalog.read_source_changes(s.source_id);
}
setup { INSERT INTO watched VALUES (1); }

teardown
{
    DROP VIEW taken, logged;
    DO $$ BEGIN PERFORM backfill_drop_pipeline('log'); END $$;
    DROP TABLE watched, unwatched;
}

session writer
step begin        { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step look         { SELECT * FROM logged ORDER BY low; }
step look_stale   { SELECT count(*) FROM backfill_stale; }
step write        { INSERT INTO watched VALUES (1); }
step write_more   { INSERT INTO watched VALUES (3); }
step read         { SELECT count(*) FROM unwatched; }
step commit       { COMMIT; }

session other
step other_begin  { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step other_look   { SELECT count(*) FROM backfill_stale; }
step other_write  { INSERT INTO watched VALUES (5); }
step other_change { INSERT INTO unwatched VALUES (1); }
step other_take   { SELECT * FROM taken; }
step other_commit { COMMIT; }

session taker
step open         { BEGIN; SAVEPOINT before; }
step open_strict  { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step take         { SELECT * FROM taken; }
step put_back     { ROLLBACK TO before; }
step close        { COMMIT; }

# A row that is being taken is not relied on, and a second taker passes it over.
permutation open take write other_take close look

# One that has been put back is.
permutation open take put_back write close look

# The writer's snapshot still has the row, but it is gone.
permutation begin look write take commit look

# Each reads the log and then adds to it, which would be a cycle if reading took predicate locks.
permutation begin look_stale other_begin other_look write_more other_write commit other_commit look

# Nor does taking, which would put the writer between the taker and a transaction that has committed.
permutation begin read other_begin other_change other_commit open_strict take write commit close look
