"""A profile as tables: styled on a terminal, and plain elsewhere."""

from __future__ import annotations

import io
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from warmjit._base.errors import printable
from warmjit._tools.profile import findings, tables
from warmjit._tools.profile.summary import Summary

MOST_ROWS, _MOST_FINDINGS = 30, 10
_UNBOUNDED = 10_000


def parts(summary: Summary, most: int | None, verdict: Sequence[str] = ()) -> list[Table | Text]:
    """All text is given as Text, so that no name is read as markup."""
    ending = [_line(line, "bold red" if line.startswith("FAILED") else "") for line in verdict]
    if not summary.rows:
        return [_line(tables.nothing(summary)), *ending]
    found: list[Table | Text] = [
        _table([*tables.HEADINGS, ""], tables.rows(summary, most), tables.TEXTS),
        Text(),
        _table(tables.PHASE_HEADINGS, tables.phases(summary), 1),
        Text(),
    ]
    advice = findings.of(summary)
    for each in advice[: most and _MOST_FINDINGS]:
        found += [_line(f"{each.what} ({each.seconds:.2f} s)", "yellow"), _line(f"Fix: {each.fix}")]
    if most and len(advice) > _MOST_FINDINGS:
        found.append(Text(f"There are {len(advice) - _MOST_FINDINGS:,} more of these."))
    return [*found, *[Text()] * bool(advice), Text(tables.headline(summary), "bold"), *ending]


def text(summary: Summary) -> str:
    return plain(parts(summary, MOST_ROWS))


def plain(found: Sequence[Table | Text]) -> str:
    file = io.StringIO()
    console = Console(file=file, width=_UNBOUNDED, color_system=None, force_jupyter=False)
    for part in found:
        console.print(part)
    return "".join(f"{line.rstrip()}\n" for line in file.getvalue().splitlines())


def _line(line: str, style: str = "") -> Text:
    return Text(printable(line), style)


def _table(headings: Sequence[str], lines: list[list[str]], texts: int) -> Table:
    """A column with nothing in it is left out."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    kept = [at for at in range(len(headings)) if any(line[at] not in ("", "-") for line in lines)]
    for at in kept:
        if at >= texts and headings[at]:
            table.add_column(headings[at], justify="right", no_wrap=True)
        else:
            table.add_column(headings[at], overflow="fold", style="" if headings[at] else "yellow")
    for line in lines:
        table.add_row(*(Text(line[at]) for at in kept), style="bold" if line is lines[-1] else None)
    return table
