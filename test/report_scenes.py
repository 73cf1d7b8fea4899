"""Backfills with chosen failures, for the tests of both reports."""

# Loads as many rows as the day of the month, unless the table fault has an error for the interval.
WORK = """INSERT INTO loaded SELECT :interval_start FROM generate_series(1, :day)
WHERE sound(:interval_start)"""

SETUP = """
CREATE TABLE loaded (at timestamptz);
CREATE TABLE fault (at timestamptz PRIMARY KEY, error text);
CREATE FUNCTION sound(start timestamptz) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    message text := (SELECT error FROM fault WHERE at = start);
BEGIN
    IF message IS NOT NULL THEN
        RAISE USING MESSAGE = message, DETAIL = 'about ' || message;
    END IF;
    RETURN true;
END $$;
"""


def set_faults(db, faults):
    """Make the intervals that start at the keys fail, with the values as their errors."""
    if not db.value("SELECT to_regclass('fault')"):
        db.run(SETUP)
    db.run("DELETE FROM fault")
    db.run("INSERT INTO fault SELECT * FROM unnest(%s::timestamptz[], %s::text[])",
           list(faults), list(faults.values()))


def create(db, start, end, work=WORK, **options):
    named = "".join(f", {name} => %s" for name in options)
    return db.value(f"SELECT backfill_create(%s, %s, %s{named})",
                    work, start, end, *options.values())


def finish(db, id):
    db.wait_until("SELECT finished_at IS NOT NULL FROM backfill_status WHERE backfill_id = %s", id)
    return id


def play(db, start, end, faults, **options):
    set_faults(db, faults)
    return finish(db, create(db, start, end, **options))
