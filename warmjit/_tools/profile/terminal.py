"""Renders a profile as tables: styled on a terminal, and plain elsewhere."""

from __future__ import annotations

import io
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from warmjit._base.errors import printable
from warmjit._tools.profile import findings, tables
from warmjit._tools.profile.summary import ProfileSummary

_MAX_FINDINGS = 10
#: A console of this width never wraps a line.
_UNBOUNDED_WIDTH = 10_000


def render(
    summary: ProfileSummary, max_rows: int | None, verdict: Sequence[str] = ()
) -> list[Table | Text]:
    """Return the parts of a profile for rich to print. With no `max_rows`, nothing is left out.

    `verdict` has the lines from a comparison with a baseline. Every string is wrapped in Text, so
    that rich reads no name as markup.
    """
    ending = [_line(line, "bold red" if line.startswith("FAILED") else "") for line in verdict]
    if not summary.rows:
        return [_line(tables.empty_headline(summary)), *ending]
    notes = tables.reuse_lines(summary, max_rows) + tables.tuning_lines(summary, max_rows)
    return [
        _table(tables.specializations(summary, max_rows)),
        Text(),
        _table(tables.phases(summary)),
        Text(),
        *map(_line, [*notes, ""] if notes else []),
        *_findings(summary, _MAX_FINDINGS if max_rows else None),
        Text(tables.headline(summary), "bold"),
        *ending,
    ]


def render_plain(summary: ProfileSummary) -> str:
    """Return a profile as text without styles."""
    return without_styles(render(summary, tables.DEFAULT_MAX_ROWS))


def without_styles(parts: Sequence[Table | Text]) -> str:
    """Return the result of `render` as plain text, with no line wrapped."""
    file = io.StringIO()
    console = Console(file=file, width=_UNBOUNDED_WIDTH, color_system=None, force_jupyter=False)
    for part in parts:
        console.print(part)
    return "".join(f"{line.rstrip()}\n" for line in file.getvalue().splitlines())


def _findings(summary: ProfileSummary, limit: int | None) -> list[Text]:
    found, lines = findings.of(summary), []
    for each in found[:limit]:
        lines += [_line(f"{each.what} ({each.seconds:.2f} s)", "yellow"), _line(f"Fix: {each.fix}")]
    if limit and len(found) > limit:
        lines.append(Text(f"There are {len(found) - limit:,} more of these."))
    return [*lines, Text()] if lines else []


def _line(line: str, style: str = "") -> Text:
    return Text(printable(line), style)


def _table(cells: tables.TextTable) -> Table:
    """Return a table for rich, without the columns that hold nothing."""
    headings, lines = cells.headings, cells.lines
    table = Table(box=None, pad_edge=False, header_style="bold")
    kept = [at for at in range(len(headings)) if any(line[at] not in ("", "-") for line in lines)]
    for at in kept:
        if at in cells.numeric:
            table.add_column(headings[at], justify="right", no_wrap=True)
        else:
            table.add_column(headings[at], overflow="fold", style="" if headings[at] else "yellow")
    for line in lines:
        table.add_row(*(Text(line[at]) for at in kept), style="bold" if line is lines[-1] else None)
    return table
