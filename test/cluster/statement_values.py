"""The types that a column of the differential tests may have in source and target, with values.

A value is its text as PostgreSQL prints it, so values are identical if their texts are the same.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

TYPES = """
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE DOMAIN day AS date;
    CREATE DOMAIN code AS varchar(3);
    CREATE TYPE pair AS (amount numeric, note text)"""
CASELESS = """CREATE COLLATION caseless
              (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"""


@dataclass(frozen=True)
class Kind:
    target: str
    source: str
    values: list[str]  # in the source; {} stands for the key's number or day
    stored: Callable = str  # what the target makes of one
    equal: Callable | None = str  # the same for stored values that are equal; None if never a key

    @property
    def rounds(self):
        """Whether source keys that differ can become one key in the target."""
        return self.stored in (whole, date_part)


def whole(text):
    return f"{Decimal(text):.0f}"


def tenths(text):
    return f"{Decimal(text):.1f}"


def date_part(text):
    return text[:10]


def number(text):
    return text if text == "NaN" else Decimal(text)


def _long_texts():
    """One to be compressed, one to be moved out of line, one for both; each with a near twin."""
    noise = random.Random(0).randbytes(1100).hex()
    return [text + end for text in ("ab" * 1100, noise, noise + "c" * 2200) for end in "01"]


LONG = _long_texts()
TEXTS = ["", "a", "b" * 126, "b" * 127, *LONG]  # a header of one byte serves up to 126
WORDS = ["a", "A", "a ", "b", "abc"]
DECIMALS = ["1", "1.0", "1.00", "2", "3"]
FLOATS = ["0", "-0", "0.1", "2", "NaN"]

KINDS = {
    "k": [
        Kind("int", "int", ["{}"], equal=Decimal),
        Kind("int", "bigint", ["{}"], equal=Decimal),
        Kind("bigint", "smallint", ["{}"], equal=Decimal),
        Kind("positive", "int", ["{}"], equal=Decimal),
        Kind("numeric", "numeric", ["{}", "{}.0"], equal=Decimal),
        Kind("numeric(6, 1)", "int", ["{}"], tenths, Decimal),
        Kind("numeric(6, 1)", "numeric", ["{}", "{}.0"], tenths, Decimal),
        Kind("int", "numeric", ["{}", "{}.0", "{}.2"], whole, Decimal),
    ],
    "d": [
        Kind("date", "date", ["{}"]),
        Kind("date", "date", ["{}"]),
        Kind("day", "date", ["{}"]),
        Kind("date", "timestamp", ["{}", "{}", "{}", "{} 12:00"], date_part),
    ],
    "v": [
        Kind("numeric", "numeric", DECIMALS, equal=number),
        Kind("numeric(5, 1)", "numeric", [*DECIMALS, "1.04"], tenths, number),
        Kind("int", "numeric", [*DECIMALS, "1.4"], whole, number),
        Kind("float8", "float8", FLOATS, equal=number),
        Kind("float4", "float8", FLOATS, equal=number),
    ],
    "w": [
        Kind("text", "text", WORDS),
        Kind("varchar(3)", "text", [*WORDS, "b    "], lambda text: text[:3]),
        Kind("code", "varchar(5)", WORDS),
        Kind("char(3)", "text", WORDS, lambda text: text.ljust(3)),
        Kind("text", "char(3)", WORDS, str.rstrip),
        Kind("bpchar", "bpchar", WORDS, equal=str.rstrip),
        Kind("name", "text", WORDS),
        Kind("text COLLATE caseless", "text COLLATE caseless", WORDS, equal=str.lower),
        Kind("text COLLATE caseless", "text", WORDS, equal=str.lower),
        Kind("text", "text COLLATE caseless", WORDS),
    ],
    "x": [
        *[Kind("text", "text", TEXTS)] * 4,
        Kind("varchar(9000)", "text", TEXTS),
        Kind("json", "json", ["[1]", "[ 1]", "null", f'"{LONG[2]}"'], equal=None),
        Kind("jsonb", "json", ["[1.0]", "[1.00]", f'"{LONG[0]}"', f'"{LONG[1]}"'], equal=None),
        Kind("text[]", "text[]", ["{}", "{a}", "[0:0]={a}", "{NULL}", f"{{{LONG[4]}}}"],
             equal=None),
        Kind("pair", "pair", ["(1.0,a)", "(1.00,a)", "(,)", f"(1,{LONG[0]})"], equal=None),
        Kind("interval", "interval", ["1 day", "24:00:00", "1 mon"],
             equal=lambda text: text == "1 mon"),
        Kind("timetz", "timetz", ["12:00:00+00", "13:00:00+01"]),
        Kind("boolean", "boolean", ["t", "f"]),
        Kind("point", "point", ["(0,1)", "(-0,1)"], equal=None),
    ],
    # This column is dropped and added again, with a default, between one case and the next.
    "m": [Kind(target, "int", ["7", "7", "8"]) for target in ("int", "bigint", "numeric", "text")],
}
