"""SQL that can be redone, and SQL that is not seen to be. The shapes are model-labelled.

Each writes a table of its own, which stands as @t. It has the columns of "sales" unless the shape
gives a definition.
"""

from typing import NamedTuple

SOURCES = """
    CREATE TABLE sales (id int PRIMARY KEY, day date, ts timestamptz, shop int, n int);
    INSERT INTO sales SELECT i, day, day + i % 24 * interval '1 hour', nullif(i % 4, 0), i
    FROM generate_series(1, 40) i, LATERAL (SELECT date '2025-02-26' + i % 5) d (day);
    CREATE FUNCTION plain_count(day date) RETURNS int LANGUAGE sql STABLE
        RETURN (SELECT count(*) FROM sales WHERE sales.day = plain_count.day);
    CREATE FUNCTION execute(command text) RETURNS void LANGUAGE plpgsql
        AS 'BEGIN EXECUTE command; END';
    CREATE PROCEDURE perform(command text) LANGUAGE sql AS 'SELECT execute(command)';
    CREATE FUNCTION add_twin() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE format('INSERT INTO %I (n) VALUES (1)', TG_TABLE_NAME);
        RETURN NULL;
    END $$;
"""
FIRST_DAY, CORRECTED_DAY, LAST_DAY = "2025-02-26", "2025-02-28", "2025-03-02"
CORRECTION = f"""
    UPDATE sales SET n = n - 100 WHERE day = '{CORRECTED_DAY}';
    INSERT INTO sales VALUES (99, '{CORRECTED_DAY}', '{CORRECTED_DAY} 12:00', 1, 5)"""

ROWS = "CREATE TABLE @t AS TABLE sales WITH NO DATA"
FILLED = "CREATE TABLE @t AS TABLE sales"
BY_DAY = "CREATE TABLE @t (day date PRIMARY KEY, n int)"
BY_SHOP = "CREATE TABLE @t (day date, shop int, n int, PRIMARY KEY (day, shop))"
LOOSE = "CREATE TABLE @t (day date, shop int, n int, UNIQUE (day, shop))"

DAY = "SELECT * FROM sales WHERE day = :date"
HOURS = "ts >= :interval_start AND ts < :interval_end"
TOTAL = "SELECT day, sum(n) AS n FROM sales WHERE day = :date GROUP BY day"
SHOPS = "SELECT day, shop, sum(n) AS n FROM sales WHERE day = :date AND shop > 0 GROUP BY 1, 2"
ANY_SHOP = "SELECT day, shop, sum(n) AS n FROM sales WHERE day = :date GROUP BY 1, 2"
UPSERT = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
WIPE = "DELETE FROM @t WHERE day = :date;"
REPLACE = f"INSERT INTO @t REPLACE WHERE day = :date {DAY}"
ON_SHOP = "ON t.day = s.day AND t.shop = s.shop"


class Shape(NamedTuple):
    table: str
    sql: str
    why: str | None = None


REPEATABLE = {
    "replace where": Shape(ROWS, REPLACE),
    "replace a range of time": Shape(
        ROWS, f"INSERT INTO @t REPLACE WHERE {HOURS} SELECT * FROM sales WHERE {HOURS}"),
    "replace using keys that may be null": Shape(
        LOOSE, f"INSERT INTO @t REPLACE USING (day, shop) {ANY_SHOP}"),
    "replace on the day": Shape(
        ROWS, f"INSERT INTO @t t REPLACE ON t.day = s.day ({DAY}) s"),
    "replace on keys whose nulls match": Shape(LOOSE, f"""
        INSERT INTO @t t REPLACE ON t.day = s.day AND t.shop IS NOT DISTINCT FROM s.shop
        ({ANY_SHOP}) s"""),
    "merge that spares its key": Shape(BY_DAY, f"""
        MERGE INTO @t t USING ({TOTAL}) s ON t.day = s.day
        WHEN MATCHED THEN UPDATE SET * EXCEPT (day) WHEN NOT MATCHED THEN INSERT *"""),
    "merge on the day": Shape(
        BY_DAY, f"MERGE INTO @t t USING ({TOTAL}) s ON t.day = s.day {UPSERT}"),
    "merge on day and shop": Shape(
        BY_SHOP, f"MERGE INTO @t t USING ({SHOPS}) s {ON_SHOP} {UPSERT}"),
    "merge into a table without a key": Shape(
        ROWS, f"MERGE INTO @t t USING ({DAY}) s ON t.day = s.day AND t.id = s.id {UPSERT}"),
    "merge whose ON has the marker": Shape(
        ROWS, f"MERGE INTO @t t USING ({DAY}) s ON t.day = :date AND t.id = s.id {UPSERT}"),
    "merge in which nulls match": Shape(LOOSE, f"""
        MERGE INTO @t t USING ({ANY_SHOP}) s
        ON t.day = s.day AND t.shop IS NOT DISTINCT FROM s.shop {UPSERT}"""),
    "merge that deletes what is not matched": Shape(LOOSE, f"""
        MERGE INTO @t t USING ({ANY_SHOP}) s {ON_SHOP} {UPSERT}
        WHEN NOT MATCHED BY SOURCE AND t.day = :date THEN DELETE"""),
    "merge of changed rows only": Shape(BY_DAY, f"""
        MERGE INTO @t t USING ({TOTAL}) s ON t.day = s.day
        WHEN MATCHED AND t.n <> s.n THEN UPDATE SET n = s.n
        WHEN NOT MATCHED THEN INSERT VALUES (s.day, s.n)"""),
    "upsert": Shape(BY_SHOP, f"""
        INSERT INTO @t {SHOPS} ON CONFLICT (day, shop) DO UPDATE SET n = excluded.n"""),
    "upsert on a cast": Shape(BY_DAY, f"""
        INSERT INTO @t SELECT ts::date, sum(n) FROM sales WHERE {HOURS} GROUP BY 1
        ON CONFLICT (day) DO UPDATE SET n = excluded.n"""),
    "upsert of a function's value": Shape(BY_DAY, """
        INSERT INTO @t VALUES (:date, plain_count(:date))
        ON CONFLICT (day) DO UPDATE SET n = excluded.n"""),
    "delete and insert": Shape(ROWS, f"{WIPE} INSERT INTO @t {DAY}"),
    "delete by day, insert by time": Shape(BY_DAY, f"""
        {WIPE} INSERT INTO @t SELECT ts::date, sum(n) FROM sales WHERE {HOURS} GROUP BY 1"""),
    "delete by time, insert by day": Shape(ROWS, f"""
        DELETE FROM @t WHERE {HOURS}; INSERT INTO @t SELECT * FROM sales WHERE ts::date = :date"""),
    "delete and insert one shop": Shape(ROWS, f"""
        DELETE FROM @t WHERE day = :date AND shop = 2; INSERT INTO @t {DAY} AND shop = 2"""),
    "delete and insert a constant": Shape(LOOSE, """
        DELETE FROM @t WHERE day = :date AND shop = 0;
        INSERT INTO @t SELECT :date, 0, sum(n) FROM sales WHERE day = :date"""),
    "delete and insert by text": Shape("CREATE TABLE @t (ds text, n int)", """
        DELETE FROM @t WHERE ds = :start_date;
        INSERT INTO @t SELECT :start_date, sum(n) FROM sales WHERE day = :date"""),
    "delete and insert twice": Shape(ROWS, f"""
        {WIPE} INSERT INTO @t {DAY} AND shop = 1; INSERT INTO @t {DAY} UNION ALL {DAY}"""),
    "delete in a WITH query": Shape(ROWS, f"""
        WITH gone AS (DELETE FROM @t WHERE day = :date) INSERT INTO @t {DAY}"""),
    "delete, then insert what does not conflict": Shape(BY_SHOP, f"""
        {WIPE} INSERT INTO @t {SHOPS} ON CONFLICT DO NOTHING"""),
    "replace, then add to the new rows": Shape(ROWS, f"""
        {REPLACE}; UPDATE @t SET n = n + 1 WHERE day = :date"""),
    "replace, then total the new rows": Shape(ROWS, f"""
        {REPLACE}; INSERT INTO @t (id, day, n) SELECT 0, :date, sum(n) FROM @t
        WHERE day = :date"""),
    "a lone delete": Shape(FILLED, "DELETE FROM @t WHERE day = :date AND shop IS NULL"),
    "a delete of old rows": Shape(FILLED, "DELETE FROM @t WHERE day < :date - 2"),
    "an update to a constant": Shape(
        FILLED, "UPDATE @t SET shop = 0 WHERE day = :date AND shop IS NULL"),
    "an update from another column": Shape(FILLED, f"UPDATE @t SET n = id * 2 WHERE {HOURS}"),
    "an update from another table": Shape(
        FILLED, "UPDATE @t t SET n = s.n FROM sales s WHERE s.id = t.id AND t.day = :date"),
    "an update that settles": Shape(FILLED, """
        UPDATE @t SET shop = coalesce(shop, 0), n = CASE WHEN n > 9 THEN 9 ELSE n END,
                      id = least(id, 7) WHERE day = :date"""),
    "an update from other columns of its table": Shape(FILLED, """
        UPDATE @t t SET n = (SELECT count(*) FROM @t WHERE day = :date AND shop = t.shop)
        WHERE day = :date"""),
    "overlapping windows": Shape(ROWS, """
        DELETE FROM @t WHERE day BETWEEN :date - 2 AND :date;
        INSERT INTO @t SELECT * FROM sales WHERE day > :date - 3 AND day < :date + 1"""),
    "a list of days": Shape(ROWS, """
        DELETE FROM @t WHERE day IN (:date, :date - 1);
        INSERT INTO @t SELECT * FROM sales WHERE day IN (:date, :date - 1)"""),
    "month to date": Shape(BY_DAY, """
        INSERT INTO @t SELECT date_trunc('month', :date)::date, sum(n) FROM sales
        WHERE day BETWEEN date_trunc('month', :date) AND :date
        ON CONFLICT (day) DO UPDATE SET n = excluded.n"""),
    "year, month and day": Shape("CREATE TABLE @t (y int, m int, d int, n int)", """
        DELETE FROM @t WHERE y = :year AND m = :month AND d = :day;
        INSERT INTO @t SELECT :year, :month, :day, sum(n) FROM sales WHERE day = :date"""),
    "a running balance": Shape(BY_DAY, """
        INSERT INTO @t REPLACE WHERE day = :date
        SELECT :date, coalesce((SELECT n FROM @t WHERE day = :date - 1), 0) + sum(n)
        FROM sales WHERE day = :date"""),
    "a running balance from the latest day": Shape(BY_DAY, """
        INSERT INTO @t
        SELECT :date, coalesce((SELECT n FROM @t WHERE day < :date ORDER BY day DESC LIMIT 1), 0)
                      + sum(n) FROM sales WHERE day = :date
        ON CONFLICT (day) DO UPDATE SET n = excluded.n"""),
    "a temporary table": Shape(ROWS, f"""
        SET LOCAL work_mem = '8MB'; DROP TABLE IF EXISTS @t_new;
        CREATE TEMP TABLE @t_new ON COMMIT DROP AS {DAY};
        CREATE INDEX ON @t_new (id); ANALYZE @t_new; {WIPE} INSERT INTO @t TABLE @t_new"""),
    "a temporary table that is filled": Shape(ROWS, f"""
        CREATE TEMP TABLE @t_new (LIKE sales); INSERT INTO @t_new {DAY};
        UPDATE @t_new SET n = n + 1; INSERT INTO @t REPLACE WHERE day = :date TABLE @t_new"""),
    "a query alone": Shape(ROWS, DAY),
}

# Redoing each of these leaves other rows than loading it once does.
HARMFUL = {
    "an append": Shape(ROWS, f"INSERT INTO @t {DAY}", "it appends to table"),
    "a do block": Shape(ROWS, """
        DO $$ BEGIN INSERT INTO @t (day)
        VALUES (backfill_param('date')::date); END $$""", "DO hides"),
    "a call": Shape(
        ROWS, "CALL perform(format('INSERT INTO @t (day) VALUES (%L)', :date))", "CALL hides"),
    "a volatile function": Shape(
        ROWS, "SELECT execute(format('INSERT INTO @t (day) VALUES (%L)', :date))", "volatile"),
    "a volatile function in a temporary table": Shape(ROWS, """
        CREATE TEMP TABLE @t_new AS SELECT :date AS day;
        DELETE FROM @t_new WHERE execute('INSERT INTO @t (n) VALUES (1)') IS NULL""", "volatile"),
    "replace on a key that may be null": Shape(
        LOOSE, f"INSERT INTO @t t REPLACE {ON_SHOP} ({ANY_SHOP}) s", "key is null"),
    "a star that leaves the key out": Shape(ROWS, f"""
        MERGE INTO @t t USING ({DAY}) s ON t.day = s.day AND t.id = s.id
        WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT * EXCEPT (id)""",
                                            "key is null"),
    "a sum in a column with the table's name": Shape(
        FILLED, "UPDATE @t t SET t.n = t.n + 1 WHERE day = :date", "old value"),
    "a trigger": Shape(f"""{ROWS}; CREATE TRIGGER twin AFTER INSERT ON @t
        FOR EACH ROW WHEN (new.day IS NOT NULL) EXECUTE FUNCTION add_twin()""",
                       f"{WIPE} INSERT INTO @t {DAY}", 'trigger "twin"'),
    "an append in a WITH query": Shape(ROWS, """
        WITH more AS (INSERT INTO @t (n) VALUES (1)) UPDATE @t SET n = 0
        WHERE day = :date""", "WITH"),
    "a total in place": Shape(BY_DAY, f"""
        INSERT INTO @t AS t {TOTAL} ON CONFLICT (day) DO UPDATE SET n = t.n + excluded.n""",
                              "old value of column n"),
    "a maximum in place": Shape(BY_DAY, f"""
        INSERT INTO @t AS t {TOTAL} ON CONFLICT (day) DO
        UPDATE SET n = greatest(t.n, excluded.n)""",
                                "old value of column n"),
    "an increment": Shape(FILLED, "UPDATE @t SET n = n + 1 WHERE day = :date", "old value"),
    "an increment in a subquery": Shape(FILLED, """
        UPDATE @t t SET n = (SELECT sum(t.n + s.id) FROM sales s)
        WHERE day = :date""", "old value"),
    "an increment through the whole row": Shape(FILLED, """
        UPDATE @t t SET n = (to_jsonb(t) ->> 'n')::int + 1 WHERE day = :date""", "old value"),
    "an increment through a join": Shape(FILLED, """
        UPDATE @t t SET n = o.n + 1 FROM @t o WHERE o.id = t.id AND t.day = :date""", "reads rows"),
    "a swap": Shape(FILLED, "UPDATE @t SET n = shop, shop = n WHERE day = :date", "old value"),
    "an increment in two steps": Shape(FILLED, """
        UPDATE @t SET shop = n WHERE day = :date; UPDATE @t SET n = shop + 1 WHERE day = :date""",
                                       "reads rows"),
    "an update before an upsert": Shape(BY_DAY, f"""
        UPDATE @t SET n = 0 WHERE day = :date;
        INSERT INTO @t {TOTAL} ON CONFLICT (day) DO UPDATE SET day = excluded.day""", "reads rows"),
    "clauses that follow each other": Shape(FILLED, f"""
        MERGE INTO @t t USING ({DAY}) s ON t.id = s.id AND t.day = :date
        WHEN MATCHED AND t.n > 0 THEN UPDATE SET n = 0 WHEN MATCHED THEN
        UPDATE SET n = -1""", "WHEN"),
    "a total of its own table": Shape(BY_DAY, """
        INSERT INTO @t REPLACE WHERE day = :date
        SELECT :date, coalesce(sum(n), 0) + 1 FROM @t WHERE day <= :date""", "reads rows"),
    "a total of later days": Shape(BY_DAY, f"""
        {WIPE} INSERT INTO @t SELECT :date, count(*) FROM @t""", "reads rows"),
    "a delete that is narrower by a column": Shape(ROWS, f"""
        DELETE FROM @t WHERE day = :date AND shop = 1; INSERT INTO @t {DAY}""", "not delete first"),
    "a delete that is narrower in time": Shape(ROWS, f"""
        {WIPE} INSERT INTO @t SELECT * FROM sales WHERE day IN (:date, :date - 1)""",
                                               "not delete first"),
    "a delete that is narrower on some days": Shape(ROWS, """
        DELETE FROM @t WHERE day BETWEEN date_trunc('month', :date + 1) AND :date;
        INSERT INTO @t SELECT * FROM sales WHERE day = :date""",
                                                    "not delete first"),
    "a delete in another format": Shape("CREATE TABLE @t (ds text)", """
        DELETE FROM @t WHERE ds = :start_date; INSERT INTO @t VALUES (:start_date_nodash)""",
                                        "not delete first"),
    "a delete that depends on another table": Shape(ROWS, f"""
        DELETE FROM @t WHERE day = :date AND EXISTS (SELECT FROM pg_prepared_xacts);
        INSERT INTO @t {DAY}""", "not delete first"),
    "a delete by another column": Shape(ROWS, f"""
        {WIPE} INSERT INTO @t (ts) SELECT ts FROM sales WHERE day = :date""", "not delete first"),
    "a delete afterwards": Shape(ROWS, f"""
        INSERT INTO @t {DAY}; DELETE FROM @t WHERE day = :date AND shop = 1""", "not delete first"),
    "a delete of this run's rows": Shape(ROWS, """
        DELETE FROM @t WHERE day = :date AND id = :run_id;
        INSERT INTO @t (id, day) VALUES (:run_id, :date)""", "not delete first"),
    "a replace of this run's rows": Shape(ROWS, """
        INSERT INTO @t (id, day) REPLACE WHERE day = :date AND id = :run_id
        SELECT :run_id, :date""",
                                          "not delete first"),
    "an update that moves the new rows": Shape(ROWS, f"""
        {REPLACE}; UPDATE @t SET day = NULL WHERE day = :date""", "reads rows"),
    "a source that is used up": Shape(f"{ROWS}; CREATE TABLE @t_inbox AS TABLE sales", f"""
        {WIPE} INSERT INTO @t SELECT * FROM @t_inbox WHERE day = :date;
        DELETE FROM @t_inbox WHERE day = :date""", "reads rows"),
    "rows that are moved": Shape(f"{ROWS}; CREATE TABLE @t_inbox AS TABLE sales", f"""
        {WIPE} WITH moved AS (DELETE FROM @t_inbox WHERE day = :date RETURNING *)
        INSERT INTO @t TABLE moved""", "WITH"),
    "do nothing on conflict": Shape(
        BY_DAY, f"INSERT INTO @t {TOTAL} ON CONFLICT DO NOTHING", "only adds missing rows"),
    "where not exists": Shape(BY_DAY, f"""
        INSERT INTO @t SELECT * FROM ({TOTAL}) s
        WHERE NOT EXISTS (SELECT FROM @t WHERE day = s.day)""",
                              "it appends"),
    "a merge that only inserts": Shape(BY_DAY, f"""
        MERGE INTO @t t USING ({TOTAL}) s ON t.day = s.day WHEN NOT MATCHED THEN INSERT *""",
                                       "only adds missing rows"),
    "a merge on a key that is null": Shape(
        LOOSE, f"MERGE INTO @t t USING ({ANY_SHOP}) s {ON_SHOP} {UPSERT}", "ON may not find"),
    "a merge that inserts another key": Shape(LOOSE.replace(", UNIQUE (day, shop)", ""), f"""
        MERGE INTO @t t USING ({SHOPS}) s {ON_SHOP} WHEN MATCHED THEN UPDATE SET n = s.n
        WHEN NOT MATCHED THEN INSERT VALUES (s.day, s.shop + 10, s.n)""", "ON may not find"),
    "a merge that toggles": Shape(BY_DAY, f"""
        MERGE INTO @t t USING ({TOTAL}) s ON t.day = s.day
        WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT *""", "may delete the rows"),
    "an upsert on a key that is null": Shape(LOOSE, f"""
        INSERT INTO @t {ANY_SHOP} ON CONFLICT (day, shop) DO UPDATE SET n = excluded.n""",
                                             "may be null"),
    "an upsert on a random key": Shape(BY_SHOP, """
        INSERT INTO @t VALUES (:date, random() * 1e9, 1)
        ON CONFLICT (day, shop) DO UPDATE SET n = 1""", "another value each time"),
    "an upsert on a serial key": Shape(
        "CREATE TABLE @t (id serial, day date, n int, PRIMARY KEY (id, day))",
        f"INSERT INTO @t (day, n) {TOTAL} ON CONFLICT (id, day) DO UPDATE SET n = excluded.n",
        "another value each time"),
    "an upsert on a partial index": Shape(
        f"{ROWS}; CREATE UNIQUE INDEX ON @t (day, id) WHERE n > 9", f"""
        INSERT INTO @t {DAY} ON CONFLICT (day, id) WHERE n > 9 DO
        UPDATE SET shop = excluded.shop""",
        "not made of whole columns"),
    "a slowly changing dimension": Shape(
        "CREATE TABLE @t (shop int, n int, first date, last date)", f"""
        UPDATE @t t SET last = :date FROM ({SHOPS}) s
        WHERE t.shop = s.shop AND t.last IS NULL AND t.n <> s.n;
        INSERT INTO @t SELECT shop, n, day FROM ({SHOPS}) s
        WHERE NOT EXISTS (SELECT FROM @t WHERE shop = s.shop AND last IS NULL)""", "told apart"),
}

# These go wrong only if one interval is redone without the later ones.
OUT_OF_ORDER = {
    "an upsert on the id alone": Shape("CREATE TABLE @t (shop int PRIMARY KEY, n int)", f"""
        INSERT INTO @t SELECT shop, n FROM ({SHOPS}) s
        ON CONFLICT (shop) DO UPDATE SET n = excluded.n""", "told apart"),
    "a staging table": Shape(ROWS, f"TRUNCATE @t; INSERT INTO @t {DAY}", "empties table"),
    "a delete of all later days": Shape(
        ROWS, f"DELETE FROM @t WHERE day >= :date; INSERT INTO @t {DAY}", "told apart"),
    "a key that comes round again": Shape("CREATE TABLE @t (weekend bool, n int)", """
        INSERT INTO @t REPLACE WHERE weekend = (:day < 0)
        SELECT false, sum(n) FROM sales WHERE day = :date""", "told apart"),
}
