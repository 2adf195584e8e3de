"""The tables and sentences that the terminal, Markdown and the page share, as plain text."""

from __future__ import annotations

import re
from dataclasses import dataclass

from warmjit._base.errors import printable
from warmjit._base.events import call_text
from warmjit._base.formatting import counted, short, size_text
from warmjit._tools import tunings
from warmjit._tools.profile.recording import SIDES, RecordedEvent
from warmjit._tools.profile.summary import Cost, ProfileSummary, Row

#: How many rows are shown unless the user asks for all.
DEFAULT_MAX_ROWS = 30
#: The phases whose names in reports differ from those in the JSON.
PHASE_NAMES = {"import": "import the compiler", "llvm": "LLVM", "nvrtc": "NVRTC"}
_MAX_NAME = 48


@dataclass(frozen=True)
class TextTable:
    """A table of plain text. Its last line is the total."""

    headings: tuple[str, ...]
    #: The positions of the columns that hold numbers.
    numeric: range
    lines: list[list[str]]


def specializations(summary: ProfileSummary, max_rows: int | None) -> TextTable:
    """Return the table of the costliest rows, with one line for all the others."""
    shown = summary.rows[:max_rows]
    rest = summary.rows[len(shown) :]
    signatures_by_labels: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
    for row in summary.rows:
        signatures_by_labels.setdefault(_labels(row), set()).add(row.signature)
    lines = []
    for row in shown:
        name, *labels = _labels(row)
        name = _end_of(name)
        signatures = signatures_by_labels[_labels(row)]
        if len(signatures) > 1:
            name += f"({short(_distinguishing_types(row.signature, signatures))})"
        lines.append([printable(name), *labels, *_numbers([row]), row.note])
    if rest:
        lines.append([f"{len(rest):,} more", "", "", "", *_numbers(rest), ""])
    lines.append(["total", "", "", "", *_numbers(summary.rows), ""])
    texts = ("function", "target", "constants", "returns")
    numbers = ("cold ms", "callees", "warm ms", "speed-up", "size")
    # The last column, which has no heading, is for the rows' notes.
    return TextTable((*texts, *numbers, ""), range(len(texts), len(texts) + len(numbers)), lines)


def phases(summary: ProfileSummary) -> TextTable:
    """Return the table of each phase's time, and its share of the cold side."""
    cold, warm = (summary.totals[side] for side in SIDES)

    def line(name: str, cold_seconds: float, warm_seconds: float) -> list[str]:
        share = f"{cold_seconds / cold.seconds:.0%}" if cold_seconds else "-"
        return [name, _milliseconds(cold_seconds), share, _milliseconds(warm_seconds)]

    lines = [
        line(PHASE_NAMES.get(name, name), cold.phases.get(name, 0.0), warm.phases.get(name, 0.0))
        for name in summary.phases()
    ]
    lines.append(line("total", cold.seconds, warm.seconds))
    return TextTable(("phase", "cold ms", "share", "warm ms"), range(1, 4), lines)


def reuse_lines(summary: ProfileSummary, max_rows: int | None) -> list[str]:
    """Return a line for each compile that reused code, or that compiled callees of the user's."""
    costs = ((row, row.side(side).reuse) for row in summary.rows[:max_rows] for side in SIDES)
    return [
        f"{_short_call(row)}: {reuse.text(is_whole=max_rows is None)}"
        for row, reuse in costs
        if reuse.compiled_callees or reuse.reused_callees or reuse.reused_routines
    ]


def tuning_lines(summary: ProfileSummary, max_rows: int | None) -> list[str]:
    """Return a line for each tuning."""
    return [tuning_line(each) for each in [*summary.tunings.values()][:max_rows]]


def tuning_line(event: RecordedEvent) -> str:
    """Say which candidate of a tuning has won, and what that took."""
    report = event.tuning or {}
    found = tunings.trials(report)
    rejected = sum(bool(each["rejected"]) for each in found)
    call = short(call_text(event.function, event.signature, event.constants), 2 * _MAX_NAME)
    among = counted(len(found), "candidate") + (f", {rejected} rejected" if rejected else "")
    how = f"from the {event.found_in}" if event.found_in else f"tuned in {event.seconds:.2f} s"
    return f"{call}, sizes {report.get('sizes')}: {tunings.winner(report)} wins ({among}; {how})"


def headline(summary: ProfileSummary) -> str:
    """Return one sentence that sums up a profile."""
    cold, warm = (summary.totals[side] for side in SIDES)
    if not summary.is_rerun:
        counts = f"{counted(cold.compiles, 'compile')} and {counted(warm.kinds['hit'], 'hit')}"
        return f"{counts} took {cold.seconds + warm.seconds:.2f} s."
    first, second = (f"{summary.recordings[side].seconds:.2f} s" for side in SIDES)
    return f"The cold run took {first} ({_counts(cold)}), and the warm {second} ({_counts(warm)})."


def empty_headline(summary: ProfileSummary) -> str:
    """Return the sentence for a profile that has no rows."""
    what = "called no jitted function" if summary.is_rerun else "looked nothing up"
    return f"{summary.title} {what}."


def _end_of(name: str) -> str:
    return name if len(name) <= _MAX_NAME else f"...{name[3 - _MAX_NAME :]}"


def _short_call(row: Row) -> str:
    return _end_of(row.name) + short(row.call.removeprefix(row.name), _MAX_NAME)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.1f}" if seconds else "-"


def constants_text(row: Row) -> str:
    """Return a row's constants, as in `n=8, exact=True`."""
    return ", ".join(map("=".join, row.constants.items()))


def _counts(cost: Cost) -> str:
    return f"{counted(cost.compiles, 'compile')}, {counted(cost.kinds['hit'], 'hit')}"


def _distinguishing_types(own: tuple[str, ...], signatures: set[tuple[str, ...]]) -> str:
    """Return the types in `own`, with "..." for each series that all `signatures` share."""
    shown = [
        kind if len({each[at : at + 1] for each in signatures}) > 1 else "..."
        for at, kind in enumerate(own)
    ]
    return re.sub(r"(, \.\.\.)+", ", ...", ", " + ", ".join(shown)).removeprefix(", ")


def _labels(row: Row) -> tuple[str, ...]:
    """Return the cells that name a row: its function, target, constants and return type."""
    cells = (row.arch or row.target, constants_text(row), row.return_type or "")
    return row.name, *(short(printable(cell)) for cell in cells)


def _numbers(rows: list[Row]) -> list[str]:
    """Return the numeric cells for the sum of some rows."""
    cold, warm = (sum(row.side(side).seconds for row in rows) for side in SIDES)
    callees = sum(sum(row.cold.callees.values()) for row in rows)
    size = sum(row.size or 0 for row in rows)
    speed_up = "-"
    if any(row.speed_up for row in rows):
        decimals = 1 if cold < 10 * warm else 0
        speed_up = f"{cold / warm:,.{decimals}f}x"
    return [*map(_milliseconds, (cold, callees, warm)), speed_up, size_text(size) if size else "-"]
