"""Reading the text report, and the data of the page."""

import json
import re
import unicodedata


def report(db, id, page=1, schema=""):
    return "\n".join(db.column(f"SELECT {schema}backfill_report(%s, page => %s)", id, page))


def section(text, heading):
    """The lines under a heading, up to the next one."""
    return re.search(rf"^{heading}.*\n((?:(?: .*)?\n)*)", text + "\n", re.M)[1].splitlines()


def retries(text):
    return re.findall(r"^ +(SELECT [^;]*;)", text, re.M)


def page_data(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.S)[1])


def columns(line):
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
               for c in line)


def masked(text):
    """Without what differs from one time to the next."""
    text = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "TIME", text)
    return re.sub(r" +<?[\d.]+ m?s\b", " DURATION", text)
