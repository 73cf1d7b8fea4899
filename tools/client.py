"""Connections with short ways to ask a question, and waiting for a condition."""

import time
from collections.abc import Callable
from typing import Any

import psycopg

Row = tuple[Any, ...]

WAIT_SECONDS = 60.0


def wait_until(condition: Callable[[], Any], timeout: float = WAIT_SECONDS, what: str = "") -> Any:
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still {result!r} after {timeout:g} s: {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


class Queries:
    """Parameters are %s. Without any, the text is sent as it is: % and several statements work."""

    def run(self, sql: str, *params: Any) -> psycopg.Cursor[Row]:
        raise NotImplementedError

    def rows(self, sql: str, *params: Any) -> list[Row]:
        return self.run(sql, *params).fetchall()

    def column(self, sql: str, *params: Any) -> list[Any]:
        return [value for (value,) in self.rows(sql, *params)]

    def row(self, sql: str, *params: Any) -> Row:
        rows = self.rows(sql, *params)
        if len(rows) != 1:
            raise AssertionError(f"{len(rows)} rows instead of one from: {sql}")
        return rows[0]

    def value(self, sql: str, *params: Any) -> Any:
        (value,) = self.row(sql, *params)
        return value

    def wait_until(
        self, condition: str | Callable[[], Any], *params: Any, timeout: float = WAIT_SECONDS
    ) -> Any:
        """Wait until a function, or the first value of a query, is true. No row is not true."""
        if not isinstance(condition, str):
            return wait_until(condition, timeout)
        sql = condition
        return wait_until(
            lambda: (self.run(sql, *params).fetchone() or [None])[0], timeout, f"{sql} {params}"
        )


class Connection(psycopg.Connection[Row], Queries):
    """A psycopg connection that also keeps the notices it was sent, as "SEVERITY: message"."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        notices: list[str] = []
        self.notices = notices
        self.add_notice_handler(lambda n: notices.append(f"{n.severity}: {n.message_primary}"))

    def run(self, sql: str, *params: Any) -> psycopg.Cursor[Row]:
        return self.execute(sql, params or None)
