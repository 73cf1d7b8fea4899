"""The manual's SQL does what it says, and its reference and links are complete."""

import re
from pathlib import Path

import pytest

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


def differences(db, table, other):
    return db.value(f"SELECT count(*) FROM (({table} EXCEPT ALL {other}) UNION ALL "
                    f"({other} EXCEPT ALL {table})) d")


def test_the_readme_mends_the_sales(db):
    db.run("DROP EXTENSION backfill")
    script = sql_of((TOP / "README.md").read_text())
    result = follow(db, script)
    assert re.search(r"-- (NOTICE: .*)", script)[1] in result.stderr
    assert differences(db, "TABLE sales", "TABLE source") == 0
    assert db.value("SELECT rows_updated FROM backfill_status") == 45


# For each recipe: what to do before it, and what must hold afterwards.
LOADED = "INSERT INTO sales TABLE source;"
OUTCOMES = {
    "A daily reload": (
        "",
        "(SELECT count(*) FROM sales) = 1860 AND (SELECT scheduled FROM backfill_pipelines)",
    ),
    "Reloading one shop": (
        LOADED + "UPDATE sales SET amount = 0;",
        """(SELECT count(*) = 1860 AND
              bool_and((amount > 0) = (shop = 2 AND date BETWEEN '2025-03-08' AND '2025-03-16'))
            FROM sales)""",
    ),
    "Filling a new column of a big table": (
        LOADED,
        "(SELECT count(*) FROM sales WHERE amount_cents = amount * 100) = 1860",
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
    follow(db, f"{setup}\n{before}\n{scripts[title]}")
    assert db.value(f"SELECT {outcome}")


def test_every_function_and_view_has_a_comment(db):
    members = db.rows(FUNCTIONS) + db.rows(VIEWS)
    assert len(members) > 30
    assert [name for name, comment in members if not comment] == []


def test_the_reference_names_every_function_view_column_setting_and_sqlstate(db):
    reference = (TOP / "docs/reference.md").read_text()
    db.run("LOAD 'backfill'")
    names = [name for name, _ in db.rows(FUNCTIONS) if not name.startswith("backfill_bound_")]
    names += db.column("SELECT name FROM pg_settings WHERE name LIKE 'backfill.%'")
    for source in [*TOP.glob("src/**/*.[ch]"), *TOP.glob("sql/*/*.sql")]:
        names += re.findall(r"BF0\d\d", source.read_text().replace("', '", ""))
    assert [name for name in names if not re.search(rf"\b{name}\b", reference)] == []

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
