"""What a command has to say, for people and as JSON."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from warmjit._base.errors import printable
from warmjit._base.formatting import size_text


@dataclass(frozen=True)
class Report:
    text: str
    facts: Any
    status: int = 0
    #: Bytes to print in place of either.
    raw: bytes | None = None
    #: What rich prints in place of the text, on a terminal.
    styled: Sequence[Any] = ()
    #: Lines for standard error.
    remarks: Sequence[str] = ()


def table(rows: Sequence[Sequence[str]], numeric: Collection[int] = ()) -> str:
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
    return datetime.fromtimestamp(moment, UTC).astimezone().strftime("%Y-%m-%d %H:%M")


def entries_text(count: int, size: int | None = None) -> str:
    text = f"{count:,} {'entry' if count == 1 else 'entries'}"
    return text if size is None else f"{text} ({size_text(size)})"
