"""Lines in a server's log that always mean a bug: failed assertions, sanitizer reports, leaks.

A test may crash its server on purpose, but it may never cause one of these. Every server's log is
watched from its creation to its removal, so a test need not hand its servers to anybody.
"""

import re
import threading
from pathlib import Path

# What the server says when it has to clean up after C code. Most are WARNINGs in every build.
WARNINGS = "|".join([
    r".* leak: ", r"leak(?:ed|ing) ", r"resource was not closed", r"snapshot \S+ still active",
    r"registered snapshots seem to remain", r".* not closed at end-of-transaction",
    r"\w+ left non-empty SPI stack", r"problem in (?:alloc set|slab|Generation|Bump) ",
    r"detected write past chunk end", r"you don't own a lock of type", r"tuple lock held at commit",
    r"\w+Transaction while in ", r"skipping cleanup for portal", r"GUC nest level = ",
])
ALARM = re.compile(
    rf"^.*(?:TRAP: |==\d+==\s*\w+: \w+Sanitizer|:\d+: runtime error: |WARNING:  (?:{WARNINGS}))",
    re.M,
)

# Enough for a stack. The first few alarms are shown, since later ones mostly repeat them.
CONTEXT_LINES = 60
SHOWN = 3

_lock = threading.RLock()
_offsets: dict[Path, int] = {}
_raised: list[str] = []


def watch(logfile: Path) -> None:
    with _lock:
        _offsets[logfile] = 0


def unwatch(logfile: Path) -> None:
    """Read the rest of a log that is about to be removed."""
    with _lock:
        if logfile in _offsets:
            _read(logfile)
            del _offsets[logfile]


def scan(text: str, origin: str | Path) -> None:
    """Raise an alarm for each such line in the text."""
    with _lock:
        for match in ALARM.finditer(text):
            lines = text[match.start():match.start() + 20000].splitlines()[:CONTEXT_LINES]
            _raised.append("\n".join([f"In {origin}:", *lines]))


def _read(logfile: Path) -> None:
    with open(logfile, "rb") as file:
        file.seek(_offsets[logfile])
        # A line that is still being written is left for the next time.
        lines, newline, _ = file.read().rpartition(b"\n")
    _offsets[logfile] += len(lines + newline)
    scan(lines.decode(errors="replace"), logfile)


def take() -> str:
    """The alarms of all servers since the last call, each with the lines after it, or ""."""
    with _lock:
        for logfile in _offsets:
            _read(logfile)
        shown, more = _raised[:SHOWN], len(_raised) - SHOWN
        _raised.clear()
    return "\n\n".join(shown + ([f"... and {more} more"] if more > 0 else []))
