"""A profile for a CI job's summary."""

from __future__ import annotations

import re
from collections.abc import Sequence

from warmjit._base.errors import printable
from warmjit._tools.profile import findings, tables
from warmjit._tools.profile.summary import Summary

MOST_ROWS = 30


def text(summary: Summary, most: int | None = MOST_ROWS, verdict: Sequence[str] = ()) -> str:
    """`verdict` has the lines that a baseline gave."""
    blocks = [f"### Compile times: {_escaped(summary.title)}"]
    blocks += ["\n".join(f"- {_escaped(line)}" for line in verdict)] if verdict else []
    if not summary.rows:
        return "\n\n".join([*blocks, _escaped(tables.nothing(summary))]) + "\n"
    blocks.append(tables.headline(summary))
    found = findings.of(summary)[:most]
    advice = [
        f"- {_escaped(f'{each.what} ({each.seconds:.2f} s) Fix: {each.fix}')}" for each in found
    ]
    blocks += ["\n".join(advice)] if advice else []
    blocks.append(_table([*tables.HEADINGS, ""], tables.rows(summary, most), tables.TEXTS))
    blocks.append(_table(tables.PHASE_HEADINGS, tables.phases(summary), 1))
    return "\n\n".join(blocks) + "\n"


def _table(headings: Sequence[str], lines: list[list[str]], texts: int) -> str:
    rule = ["--:" if at >= texts and name else "---" for at, name in enumerate(headings)]
    cells = [headings, rule, *([*map(_escaped, line)] for line in lines)]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _escaped(plain: str) -> str:
    """Backslashes stop markup. GitHub finds links and mentions later, so those are broken up."""
    marked = re.sub(r"[\\`*_{}\[\]<>|~&$#!]", r"\\\g<0>", printable(plain))
    return re.sub(r"@|:(?=//|\w+:)|(?<=www)\.", r"&NoBreak;\g<0>&NoBreak;", marked)
