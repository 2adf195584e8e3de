"""The result of a command, and helpers that format its text."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from warmjit._base.errors import printable
from warmjit._base.formatting import counted, size_text
from warmjit._cache.store import RECORD_SUFFIX


@dataclass(frozen=True)
class Report:
    """The result of a command, in each form that it may be printed in."""

    text: str
    #: What `--json` prints.
    data: Any
    #: The exit status.
    status: int = 0
    #: Bytes to print in place of both the text and the JSON.
    raw: bytes | None = None
    #: Objects for rich to print in place of the text, on a terminal.
    styled: Sequence[Any] = ()
    #: Lines for standard error.
    remarks: Sequence[str] = ()


def table(rows: Sequence[Sequence[str]], numeric: Collection[int] = ()) -> str:
    """Return rows as aligned columns. Those at the positions `numeric` are aligned right."""
    lines = [[*map(printable, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if index in numeric else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )


def time_text(moment: float) -> str:
    """Return a Unix time as the local date and time, to the minute."""
    return datetime.fromtimestamp(moment, UTC).astimezone().strftime("%Y-%m-%d %H:%M")


def entries_text(count: int, size: int | None = None) -> str:
    """Return a number of entries with their size, if given, as in "3 entries (1.2 MB)"."""
    text = f"{count:,} {'entry' if count == 1 else 'entries'}"
    return text if size is None else f"{text} ({size_text(size)})"


def files_text(names: Collection[str], size: int | None = None) -> str:
    """Count files of the cache by their kind, as in "3 entries and 40 records (1.2 MB)"."""
    counts = count_files(names)
    text = entries_text(counts["entries"])
    text += f" and {counted(counts['records'], 'record')}" if counts["records"] else ""
    return text if size is None else f"{text} ({size_text(size)})"


def count_files(names: Collection[str]) -> dict[str, int]:
    """Return how many of these files are "entries", and how many "records"."""
    records = sum(name.endswith(RECORD_SUFFIX) for name in names)
    return {"entries": len(names) - records, "records": records}


def cell_text(value: Any) -> str:
    """Return a value of a report's JSON as text for one cell of a table."""
    if isinstance(value, dict):
        return ", ".join(f"{name}={cell_text(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(cell_text, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)
