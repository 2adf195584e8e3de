"""The cells that the terminal, Markdown and the page have in common. All of them are plain text."""

from __future__ import annotations

import re

from warmjit._base.errors import printable
from warmjit._base.formatting import counted, short, size_text
from warmjit._tools.profile.summary import SIDES, Cost, Row, Summary

HEADINGS = (
    *("function", "target", "constants", "returns"),
    *("cold ms", "callees", "warm ms", "speed-up", "size"),
)
#: How many columns hold text. Numbers follow.
TEXTS = 4
_MAX_NAME = 48
PHASE_HEADINGS = ("phase", "cold ms", "share", "warm ms")
PHASE_NAMES = {"import": "import the compiler", "llvm": "LLVM", "nvrtc": "NVRTC"}


def rows(summary: Summary, most: int | None) -> list[list[str]]:
    """The costliest, then one for the rest, and last the total. The last cell is a note."""
    shown, rest = summary.rows[:most], summary.rows[most:] if most else []
    alike: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
    for row in summary.rows:
        alike.setdefault(_labels(row), set()).add(row.signature)
    lines = []
    for row in shown:
        name, *labels = _labels(row)
        name = name if len(name) <= _MAX_NAME else f"...{name[3 - _MAX_NAME :]}"
        if len(signatures := alike[_labels(row)]) > 1:
            name += f"({short(_telling(row.signature, signatures))})"
        lines.append([printable(name), *labels, *_numbers([row]), row.note])
    if rest:
        lines.append([f"{len(rest):,} more", "", "", "", *_numbers(rest), ""])
    return [*lines, ["total", "", "", "", *_numbers(summary.rows), ""]]


def phases(summary: Summary) -> list[list[str]]:
    """Each phase and the total, in milliseconds and as a share of the cold side."""
    cold, warm = (summary.totals[side] for side in SIDES)
    named = [
        (PHASE_NAMES.get(name, name), cold.phases.get(name, 0.0), warm.phases.get(name, 0.0))
        for name in summary.phases()
    ]
    return [
        [name, milliseconds(a), f"{a / cold.seconds:.0%}" if a else "-", milliseconds(b)]
        for name, a, b in [*named, ("total", cold.seconds, warm.seconds)]
    ]


def headline(summary: Summary) -> str:
    cold, warm = (summary.totals[side] for side in SIDES)
    if not summary.is_rerun:
        counts = f"{counted(cold.compiles, 'compile')} and {counted(warm.kinds['hit'], 'hit')}"
        return f"{counts} took {cold.seconds + warm.seconds:.2f} s."
    first, second = (f"{run.end - run.start:.2f} s" for run in map(summary.runs.__getitem__, SIDES))
    return f"The cold run took {first} ({_counts(cold)}), and the warm {second} ({_counts(warm)})."


def nothing(summary: Summary) -> str:
    what = "called no jitted function" if summary.is_rerun else "looked nothing up"
    return f"{summary.title} {what}."


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.1f}" if seconds else "-"


def constants(row: Row) -> str:
    return ", ".join(map("=".join, row.constants.items()))


def _counts(cost: Cost) -> str:
    return f"{counted(cost.compiles, 'compile')}, {counted(cost.kinds['hit'], 'hit')}"


def _telling(own: tuple[str, ...], signatures: set[tuple[str, ...]]) -> str:
    """Only the types that tell it from its namesakes."""
    differs = [len({each[at : at + 1] for each in signatures}) > 1 for at in range(len(own))]
    kinds = (kind if tells else "..." for kind, tells in zip(own, differs, strict=True))
    return re.sub(r"(, \.\.\.)+", ", ...", ", " + ", ".join(kinds))[2:]


def _labels(row: Row) -> tuple[str, ...]:
    cells = (row.arch or row.target, constants(row), row.return_type or "")
    return row.name, *(short(printable(cell)) for cell in cells)


def _numbers(found: list[Row]) -> list[str]:
    cold, warm = (sum(row.side(side).seconds for row in found) for side in SIDES)
    callees = sum(sum(row.cold.callees.values()) for row in found)
    size = sum(row.size or 0 for row in found)
    is_paired = cold and warm and any(row.speed_up for row in found)
    gain = f"{cold / warm:,.{cold < 10 * warm:d}f}x" if is_paired else "-"
    return [*map(milliseconds, (cold, callees, warm)), gain, size_text(size) if size else "-"]
