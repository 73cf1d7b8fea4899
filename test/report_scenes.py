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


def create_split(db, work, **options):
    """A backfill that is given no start and end."""
    named = "".join(f", {name} => %s" for name in options)
    return db.value(f"SELECT backfill_create(%s{named})", work, *options.values())


def stop_by_key(db, **options):
    """Of ten batches the first two succeed and the third fails, which leaves the rest undrawn.

    It succeeds on a retry once "sound" is 1 in every row.
    """
    db.run("""CREATE TABLE orders (id int PRIMARY KEY, n int, sound int);
              INSERT INTO orders SELECT 70000 + i, 0, (i <> 25)::int FROM generate_series(1, 100) i;
              ANALYZE orders""")
    return finish(db, create_split(db, "UPDATE orders SET n = n + 1 / sound", over="orders",
                                   batch_size=10, parallelism=1, max_failures=1, **options))


def play_by_value(db, slugs, failing, **options):
    """A run for each slug. Neither the SQL nor the errors quote one."""
    db.run("CREATE TABLE tenants (n serial, slug text, sound int); CREATE TABLE served (slug text)")
    db.run("INSERT INTO tenants (slug, sound)"
           " SELECT s, (s <> ALL (%s))::int FROM unnest(%s::text[]) s", failing, slugs)
    work = "INSERT INTO served SELECT repeat(slug, 1 / sound) FROM tenants WHERE slug = :slug"
    query = "SELECT slug FROM tenants ORDER BY n"
    return finish(db, create_split(db, work, for_each=query, **options))


def finish(db, id):
    db.wait_until("SELECT finished_at IS NOT NULL FROM backfill_status WHERE backfill_id = %s", id)
    return id


def play(db, start, end, faults, **options):
    set_faults(db, faults)
    return finish(db, create(db, start, end, **options))
