"""The manual's SQL does what it says, and its reference and links are complete."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import psycopg
import pytest

pytestmark = pytest.mark.usefixtures("slow")

TOP = Path(__file__).parents[2]
SETTLED = "SELECT bool_and(finished_at IS NOT NULL) FROM backfill_status"
MEMBERS = """
    JOIN pg_depend d ON d.objid = o.oid AND d.deptype = 'e'
    JOIN pg_extension e ON e.oid = d.refobjid AND e.extname = 'backfill'
"""
FUNCTIONS = f"""
    SELECT proname, obj_description(o.oid, 'pg_proc') FROM pg_proc o {MEMBERS}
    WHERE pronamespace = e.extnamespace
"""
# Of two functions with one name, the longer comes last.
ARGUMENTS = f"""
    SELECT proname, coalesce(proargnames[1:pronargs], '{{}}') FROM pg_proc o {MEMBERS}
    WHERE pronamespace = e.extnamespace AND proname !~ '^backfill_bound_' ORDER BY pronargs
"""
VIEWS = f"""
    SELECT relname, obj_description(o.oid, 'pg_class') FROM pg_class o {MEMBERS}
    WHERE relnamespace = e.extnamespace AND relkind = 'v'
"""


def sql_of(markdown):
    return "\n".join(re.findall(r"^```sql\n(.*?)^```", markdown, re.M | re.S))


def recipes():
    setup, *sections = (TOP / "docs/recipes.md").read_text().split("\n## ")
    return sql_of(setup), {section.split("\n")[0]: sql_of(section) for section in sections}


def follow(db, script):
    """Run it in psql. Only the lines that show an error may raise one, and they must."""
    result = db.psql("\\set ON_ERROR_STOP off\n" + script)
    shown = [message.removesuffix(" …") for message in re.findall(r"-- ERROR:  (.*)", script)]
    raised = re.findall(r"ERROR:  (.*)", result.stderr)
    assert len(raised) == len(shown) and all(map(str.startswith, raised, shown)), result.stderr
    db.wait_until(SETTLED)
    return result


def same(table, query):
    """The condition that the table has rows, and just those of the query."""
    return f"""EXISTS (TABLE {table}) AND NOT EXISTS (
        (TABLE {table} EXCEPT ALL ({query})) UNION ALL (({query}) EXCEPT ALL TABLE {table}))"""


def follow_with_notices(db, script):
    result = follow(db, script)
    shown = re.findall(r"-- (NOTICE: .*)", script)
    assert shown and [notice for notice in shown if notice not in result.stderr] == []


def test_the_readme_mends_the_sales_and_fills_the_orders(db):
    db.run("DROP EXTENSION backfill")
    follow_with_notices(db, sql_of((TOP / "README.md").read_text()))
    assert db.value("SELECT " + same("sales", "TABLE source"))
    assert db.value("SELECT bool_and(cents IS NOT DISTINCT FROM amount * 100) FROM orders")
    assert db.column("SELECT rows_updated FROM backfill_status ORDER BY backfill_id") == [
        45, db.value("SELECT count(*) FROM orders")]


def test_the_page_on_keys_does_what_it_says(db):
    db.run("""
        CREATE TABLE orders AS SELECT id, id % 50 AS amount FROM generate_series(1, 20000) id;
        ALTER TABLE orders ADD PRIMARY KEY (id), ADD cents bigint;
        CREATE TABLE orders_copy (LIKE orders INCLUDING ALL);
        INSERT INTO orders_copy VALUES (-1), (7), (900000);
        CREATE TABLE tenants AS
            SELECT 't' || n AS slug, date '2025-03-01' + n AS signed_up
            FROM generate_series(1, 3) n;
        CREATE TABLE calls (slug text, day date);
        CREATE PROCEDURE rebuild(slug text) BEGIN ATOMIC INSERT INTO calls VALUES (slug); END;
        CREATE PROCEDURE reprice(slug text, day date)
            BEGIN ATOMIC INSERT INTO calls VALUES (slug, day); END""")
    page = (TOP / "docs/keys.md").read_text()
    first, rest = page.split("\n## ", 1)
    follow_with_notices(db, sql_of(first))
    follow(db, sql_of(rest))
    assert db.value("SELECT statement FROM backfill_statements WHERE backfill_id = 1") in page
    assert db.value("SELECT " + same("orders_copy", "SELECT id, amount, amount * 100 FROM orders"))
    assert db.value(
        "SELECT " + same("calls", "TABLE tenants UNION SELECT slug, NULL FROM tenants"))


def test_the_page_on_undoing_does_what_it_says(db):
    script = sql_of((TOP / "docs/undo.md").read_text())
    result = follow(db, script)
    printed = re.sub(r"[ |]", "", result.stdout + result.stderr)
    shown = re.findall(r"^-- (?!-|ERROR|   label|The )(.*)", script, re.M)
    assert len(shown) == 7
    assert [line for line in shown if re.sub(r"[ |]", "", line) not in printed] == []
    assert db.column("SELECT amount FROM sales ORDER BY day, shop") == [10, 20, 35]


# For each recipe: what to do before it, and what must hold afterwards.
LOADED = "INSERT INTO sales TABLE source;"
VARIED = "UPDATE source SET amount = amount + extract(day FROM date) ^ 2;"
FEBRUARY = """INSERT INTO source SELECT date - 28, shop, product, amount + 1 FROM source
              WHERE date <= '2025-03-28';"""
SUMS = "SELECT date, sum(sum(amount)) OVER ({}) FROM source WHERE date >= '2025-03-01' GROUP BY 1"
FILL = "Filling a column and making it NOT NULL"
COPY = "Copying a table that is being written"
OUTCOMES = {
    FILL: (
        "",
        """(SELECT count(*) FROM orders WHERE cents = amount * 100) = 1860 AND
           (SELECT attnotnull FROM pg_attribute
            WHERE attrelid = 'orders'::regclass AND attname = 'cents')""",
    ),
    "Purging old rows": (
        "CREATE TABLE earlier AS TABLE orders;",
        same("orders", "SELECT * FROM earlier WHERE date >= '2025-03-15'"),
    ),
    COPY: ("", same("orders_new", "TABLE orders")),
    "Once for each tenant": (
        LOADED,
        same("sales", """SELECT date, shop, product, amount * rate
                         FROM source JOIN tenants USING (shop)"""),
    ),
    "A daily reload": (
        "",
        "(SELECT count(*) FROM sales) = 1860 AND (SELECT scheduled FROM backfill_pipelines)",
    ),
    "Late data": (
        VARIED + "INSERT INTO sales SELECT * FROM source WHERE date < '2025-03-22' OR shop = 1;",
        same("sales", "TABLE source") + " AND " +
        same("takings", "SELECT date, sum(amount) FROM source GROUP BY date"),
    ),
    "A rolling window": (VARIED, same("rolling", SUMS.format("ORDER BY date ROWS 6 PRECEDING"))),
    "Month to date": (
        VARIED + FEBRUARY,
        same("month_to_date", SUMS.format("ORDER BY date")) + " AND " +
        same("monthly", "SELECT min(date), sum(amount) FROM source WHERE date >= '2025-03-01'"),
    ),
    "A running balance": (
        VARIED + "DELETE FROM source WHERE date = '2025-03-10';",
        same("balances", """SELECT day::date, (SELECT sum(amount) FROM source WHERE date <= day)
                            FROM generate_series(date '2025-03-01', '2025-03-31', '1 day') day"""),
    ),
    # Prices change, return to an earlier value or to NULL, and are missing on some days.
    "A slowly changing dimension": (
        """UPDATE source SET amount = nullif((date - '2025-03-01' + shop) / product % 3, 2);
           DELETE FROM source WHERE (date - '2025-03-01' + product) % 13 = 0;""",
        same("prices", """
            SELECT shop, product, amount, lower(days), nullif(upper(days), '2025-04-01')
            FROM (SELECT shop, product, amount, unnest(range_agg(daterange(date, date + 1))) days
                  FROM source GROUP BY 1, 2, 3) versions"""),
    ),
    "Monthly partitions made on demand": (
        VARIED + FEBRUARY,
        same("archive", "TABLE source") + " AND " +
        same("archive_2025_02", "SELECT * FROM source WHERE date < '2025-03-01'"),
    ),
    "Reloading one shop": (
        LOADED + "UPDATE sales SET amount = 0;",
        """(SELECT count(*) = 1860 AND
              bool_and((amount > 0) = (shop = 2 AND date BETWEEN '2025-03-08' AND '2025-03-16'))
            FROM sales)""",
    ),
    "Refusing to empty a day whose source is gone": (
        LOADED,
        """(SELECT count(*) FROM sales) = 1860 AND
           (SELECT interval_start = '2025-03-10' AND sqlstate = '23514' FROM backfill_runs
            WHERE status <> 'success')""",
    ),
    "Mending and retrying": (
        "",
        "(SELECT count(*) FROM shares) = 540 AND (SELECT status FROM backfill_status) = 'success'",
    ),
    "Starting from a migration": (
        "",
        "(SELECT sum(revenue) FROM daily_revenue) = (SELECT sum(amount) FROM source)",
    ),
}


@pytest.mark.parametrize("title", recipes()[1])
def test_a_recipe_does_what_it_says(db, title):
    setup, scripts = recipes()
    before, outcome = OUTCOMES[title]
    follow(db, f"SET backfill.strict = on;\n{setup}\n{before}\n{scripts[title]}")
    assert db.value(f"SELECT {outcome}")


A_WORKER_WAITS = """SELECT count(*) > 0 FROM pg_stat_activity
                    WHERE backend_type = 'backfill worker' AND datname = current_database()
                      AND %s = ANY (pg_blocking_pids(pid))"""
CHANGES = [
    "INSERT INTO orders (amount) VALUES ({id})",
    "UPDATE orders SET date = date + 1 WHERE id = {id}",
    "UPDATE orders SET amount = amount + 1 WHERE id = {id}",
    "UPDATE orders SET id = -id WHERE id = {id}",
    "DELETE FROM orders WHERE id = {id}",
]
# Those changes leave this order alone.
HELD = 1000


def up_to_its_backfill(db, title):
    """Follow a recipe until it creates a backfill, and return the rest."""
    setup, scripts = recipes()
    before, call, rest = scripts[title].partition("CALL backfill_wait")
    db.psql(setup + before)
    return call + rest


@contextmanager
def orders_changing(db):
    """Two connections change orders at random, from before the block until after it."""
    stop, made = Event(), []

    def write(parity):
        choose = random.Random(parity).choice
        ids = [id for id in range(1 + parity, 1861, 2) if id != HELD]
        with db.connect() as writer:
            while not stop.wait(0.001):
                made.append(writer.run(choose(CHANGES).format(id=choose(ids))).rowcount)

    def await_changes():
        goal = sum(made) + 30
        db.wait_until(lambda: sum(made) >= goal or any(writer.done() for writer in writers))

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, parity) for parity in (0, 1)]
        try:
            await_changes()
            yield
            await_changes()
        finally:
            stop.set()
    for writer in writers:
        writer.result()


def follow_past_a_deletion(db, script):
    """A batch meets an order whose deletion has yet to commit."""
    with ThreadPoolExecutor(1) as pool, db.connect() as deleter:
        with deleter.transaction():
            deleter.run("DELETE FROM orders WHERE id = %s", HELD)
            followed = pool.submit(db.psql, script)
            db.wait_until(A_WORKER_WAITS, deleter.info.backend_pid)
        followed.result()


def test_a_column_becomes_not_null_while_orders_change(db):
    script = up_to_its_backfill(db, FILL)
    with orders_changing(db):
        follow_past_a_deletion(db, script)
    assert db.value("SELECT bool_and(cents IS NOT DISTINCT FROM amount * 100) FROM orders")


def test_a_copy_equals_a_table_that_is_being_written(db):
    script = up_to_its_backfill(db, COPY)
    with orders_changing(db):
        follow_past_a_deletion(db, script)
    assert db.value("SELECT " + same("orders_new", "TABLE orders"))


def test_a_copy_without_for_share_brings_a_deleted_row_back(db):
    follow_past_a_deletion(db, up_to_its_backfill(db, COPY).replace("FOR SHARE", ""))
    assert db.column("SELECT id FROM orders_new EXCEPT SELECT id FROM orders") == [HELD]


def test_a_writer_whose_snapshot_is_older_than_the_copy_has_to_try_again(db):
    script = up_to_its_backfill(db, COPY)
    with db.connect() as writer:
        writer.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db.psql(script)
        with pytest.raises(psycopg.errors.SerializationFailure):
            writer.run("DELETE FROM orders WHERE id = %s", HELD)
        writer.run("ROLLBACK")
        writer.run("DELETE FROM orders WHERE id = %s", HELD)
    assert db.value("SELECT " + same("orders_new", "TABLE orders"))


# A run that has created a table stands still before it commits, while advisory lock 1 is held.
HOLD_CREATORS = """
    CREATE FUNCTION hold() RETURNS event_trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); END';
    CREATE EVENT TRIGGER hold ON ddl_command_end WHEN TAG IN ('CREATE TABLE')
        EXECUTE FUNCTION hold();
"""


@pytest.mark.parametrize("page", ["recipes", "markers"])
def test_four_runs_that_lack_one_partition_neither_race_nor_wait_for_its_users(db, page):
    setup, scripts = recipes()
    table, script = scripts["Monthly partitions made on demand"].split(";", 1)
    if page == "markers":
        script = sql_of((TOP / "docs/markers.md").read_text().split("## backfill_param")[1])
    db.run(f"{setup} {table}; {HOLD_CREATORS}")

    with ThreadPoolExecutor(1) as pool, db.connect() as user, user.transaction():
        user.run("SELECT FROM archive; DELETE FROM archive; SELECT pg_advisory_lock(1)")
        followed = pool.submit(db.psql, script)
        db.wait_until("""SELECT count(*) = 4 FROM pg_stat_activity
                         WHERE backend_type = 'backfill worker' AND wait_event_type = 'Lock'
                           AND datname = current_database()""")
        user.run("SELECT pg_advisory_unlock(1)")
        db.wait_until(SETTLED)
        followed.result()

    assert db.value("SELECT status FROM backfill_status") == "success"
    assert db.column("SELECT error FROM backfill_attempts WHERE error IS NOT NULL") == []
    assert db.column("""SELECT pg_get_expr(relpartbound, oid) FROM pg_class
                        WHERE relispartition AND relkind = 'r' ORDER BY relname""") == [
        f"FOR VALUES FROM ('2025-0{month}-01') TO ('2025-0{month + 1}-01')" for month in (2, 3, 4)]


def test_every_function_and_view_has_a_comment(db):
    members = db.rows(FUNCTIONS) + db.rows(VIEWS)
    assert len(members) > 30
    assert [name for name, comment in members if not comment] == []


def test_the_reference_names_every_function_argument_view_column_setting_and_sqlstate(db):
    reference = (TOP / "docs/reference.md").read_text()
    db.run("LOAD 'backfill'")
    names = [name for name, _ in db.rows(FUNCTIONS) if not name.startswith("backfill_bound_")]
    names += db.column("SELECT name FROM pg_settings WHERE name LIKE 'backfill.%'")
    for source in [*TOP.glob("src/**/*.[ch]"), *TOP.glob("sql/*/*.sql")]:
        names += re.findall(r"BF0\d\d", source.read_text().replace("', '", ""))
    assert [name for name in names if not re.search(rf"\b{name}\b", reference)] == []

    listed = dict(re.findall(r"^\| `(?:CALL )?(\w+)`\((.*?)\) \|", reference, re.M))
    assert {name: re.findall(r"\w+", text) for name, text in listed.items()} == dict(
        db.rows(ARGUMENTS))

    counts = "`rows_inserted`, `rows_updated`, `rows_deleted`, `rows_unchanged`"
    for view, _ in db.rows(VIEWS):
        columns = ", ".join(f"`{column.name}`" for column in db.run(f"TABLE {view}").description)
        listed = re.search(rf"^\| `{view}` \|.*\| (.*) \|$", reference, re.M)[1]
        assert listed.replace("`rows_*`", counts) == columns


def test_links_lead_somewhere():
    broken = []
    for page in [*TOP.glob("*.md"), *TOP.glob("docs/*.md"), *TOP.glob("*/README.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            if not target.exists() or anchor and anchor not in anchors:
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
