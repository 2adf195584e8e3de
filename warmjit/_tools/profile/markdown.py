"""Renders a profile as Markdown, for the summary of a CI job."""

from __future__ import annotations

import re
from collections.abc import Sequence

from warmjit._base.errors import printable
from warmjit._tools.profile import findings, tables
from warmjit._tools.profile.summary import ProfileSummary


def render(
    summary: ProfileSummary,
    max_rows: int | None = tables.DEFAULT_MAX_ROWS,
    verdict: Sequence[str] = (),
) -> str:
    """Return a profile as Markdown. `verdict` has the lines from a comparison with a baseline."""
    blocks = [f"### Compile times: {_escaped(summary.title)}", _bullets(verdict)]
    if summary.rows:
        advice = [
            f"{each.what} ({each.seconds:.2f} s) Fix: {each.fix}"
            for each in findings.of(summary)[:max_rows]
        ]
        blocks += [
            tables.headline(summary),
            _bullets(advice),
            _table(tables.specializations(summary, max_rows)),
            _table(tables.phases(summary)),
            _bullets(tables.reuse_lines(summary, max_rows)),
            _bullets(tables.tuning_lines(summary, max_rows)),
        ]
    else:
        blocks.append(_escaped(tables.empty_headline(summary)))
    return "\n\n".join(block for block in blocks if block) + "\n"


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {_escaped(line)}" for line in lines)


def _table(table: tables.TextTable) -> str:
    rule = ["--:" if at in table.numeric else "---" for at in range(len(table.headings))]
    cells = [table.headings, rule, *([*map(_escaped, line)] for line in table.lines)]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _escaped(plain: str) -> str:
    """Escape text so that it cannot act as markup.

    GitHub finds links, mentions and emoji after it has handled backslashes. So those are broken up
    with an invisible character.
    """
    marked = re.sub(r"[\\`*_{}\[\]<>|~&$#!]", r"\\\g<0>", printable(plain))
    return re.sub(r"@|:(?=//|\w+:)|(?<=www)\.", r"&NoBreak;\g<0>&NoBreak;", marked)
