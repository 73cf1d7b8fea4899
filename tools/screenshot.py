"""Takes the manual's pictures of the report and the overview. tools/screenshot is the way in."""

import subprocess
import sys
from pathlib import Path

from tools.browser import open_file, prefer_theme, set_screen, start_browser
from tools.cluster import Database, Server, exit_on_signals

SCALE = 1.5
PIPELINES = Path(__file__).with_name("screenshot_overview.sql")

# A year of sales, busier at weekends and before Christmas. The copy in "sales" has wrong amounts
# in March and lacks a till in September, and three days of the source break a constraint.
SHOP = """
CREATE TABLE source (date date, receipt int, amount int, PRIMARY KEY (date, receipt));
INSERT INTO source
SELECT day, receipt, 100 + receipt * 37 % 900
FROM generate_series(timestamp '2024-01-01', '2024-12-31', '1 day') day,
     generate_series(1, (1500 + 900 * (extract(isodow FROM day) > 5)::int
                         + 110 * greatest(extract(doy FROM day) - 325, 0)
                           * (day < '2024-12-25')::int)::int) receipt;

CREATE TABLE sales (LIKE source INCLUDING ALL, CONSTRAINT amount_is_positive CHECK (amount > 0));
INSERT INTO sales
SELECT date, receipt,
       amount + (date BETWEEN '2024-03-04' AND '2024-04-07' AND receipt % 3 = 0
                 OR receipt % 211 = 0)::int
FROM source WHERE NOT (date BETWEEN '2024-09-09' AND '2024-09-29' AND receipt % 5 = 0);

UPDATE source SET amount = -amount
WHERE date IN ('2024-05-23', '2024-05-24', '2024-10-15') AND receipt = 7;
ANALYZE;
"""

WORK = """MERGE INTO sales AS t
USING (SELECT * FROM source WHERE date = :date) AS s
ON t.receipt = s.receipt AND t.date = s.date
WHEN MATCHED THEN UPDATE SET *
WHEN NOT MATCHED THEN INSERT *
WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE"""

# The real pointer would be moved away by taking a picture at another scale.
HOVER = """
const cell = document.querySelectorAll(".cell")[215];
const { x, y } = cell.getBoundingClientRect();
cell.dispatchEvent(
  new PointerEvent("pointermove", { bubbles: true, clientX: x + 4, clientY: y + 4 }));
"""

# The weekly report goes on waiting for the days that failed.
SETTLED = """SELECT NOT EXISTS (
    SELECT FROM backfill_status JOIN backfill_runs r USING (backfill_id)
    WHERE r.status IN ('queued', 'running') AND coalesce(r.waiting_on, '') NOT LIKE '%shop://%')"""


def reload_year(db: Database) -> str:
    db.run(SHOP)
    id = db.value(
        "SELECT backfill_create(%s, '2024-01-01', '2024-12-31', name => 'Reload sales for 2024',"
        " parallelism => 2)", WORK)
    db.wait_until("SELECT finished_at IS NOT NULL FROM backfill_status")
    return str(db.value("SELECT backfill_report_html(%s)", id))


def run_pipelines(db: Database) -> str:
    for statement in PIPELINES.read_text().split(";\n")[:-1]:
        db.run(statement)
        db.wait_until(SETTLED)
    return str(db.value("SELECT backfill_overview_html()"))


def photograph(page: Path, screen: tuple[int, int], fragment: str = "", script: str = "") -> bytes:
    with start_browser() as browser:
        set_screen(browser, screen, SCALE)
        prefer_theme(browser, "light")
        open_file(browser, page, fragment)
        browser.execute_cdp_cmd("Runtime.evaluate", {"expression": script})
        return bytes(browser.get_screenshot_as_png())


def save(picture: Path, png: bytes) -> None:
    # A palette keeps the file small.
    picture.write_bytes(subprocess.check_output(["pngquant", "--nofs", "--strip", "-"], input=png))
    print(f"Saved {picture} ({picture.stat().st_size // 1024} kB)")


def main(directory: Path) -> None:
    with Server() as server:
        page = server.directory / "page.html"
        page.write_text(reload_year(server.create_database()))
        save(directory / "report.png", photograph(page, (1200, 866), script=HOVER))
        page.write_text(run_pipelines(server.create_database("shop")))
        save(directory / "overview.png", photograph(page, (1200, 1205), "#pipeline=daily_sales"))


if __name__ == "__main__":
    exit_on_signals()
    main(Path(sys.argv[1]))
