"""What a profile shows that its reader can act on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from warmjit._engine.explain import UNCACHED
from warmjit._engine.explain.causes import FIRST
from warmjit._engine.explain.differences import GENERIC
from warmjit._tools.profile.summary import Cost, Row, Summary

#: From this many values or types of one argument, it is pointed out.
MANY = 8


@dataclass(frozen=True)
class Finding:
    #: "many values", "many types", or the note of its rows.
    kind: str
    function: str
    #: What it cost: in the cold run for the first two, and else in every run.
    seconds: float
    what: str
    fix: str


def of(summary: Summary) -> list[Finding]:
    """Those that cost in every run come first, and then the costliest."""
    functions: dict[tuple[str, int, str], list[Row]] = {}
    for row in summary.rows:
        functions.setdefault((row.full_name, row.line, row.target), []).append(row)
    found = [each for rows in functions.values() for each in (*_misses(rows), *_varied(rows))]
    return sorted(found, key=lambda each: (each.kind.startswith("many"), -each.seconds))


def _misses(rows: list[Row]) -> Iterator[Finding]:
    name = rows[0].name
    for kind in ("cannot be cached", "missed when warm", "fails in every run"):
        costs = [row.warm if row.warm.outcome else row.cold for row in rows if row.note == kind]
        if costs:
            what, fix = _advice(kind, _listed(costs))
            yield Finding(kind, name, sum(cost.seconds for cost in costs), f"{name} {what}.", fix)


def _advice(kind: str, why: str) -> tuple[str, str]:
    if kind == "fails in every run":
        return "fails to compile, and errors are not cached", "avoid the call that fails."
    if kind == "missed when warm" and "new constant" in why:
        return f"{kind}: {why}", "take what changes from run to run out of `specialize`."
    if kind == "missed when warm":
        return f"{kind}: {why}", "pass what changes from run to run as an argument."
    fix = "pass such values as arguments, or keep that part in a small function of its own."
    fix = "have it compile without object mode." if "in object mode" in why else fix
    return UNCACHED + why.replace(UNCACHED, ""), fix


def _listed(costs: Iterable[Cost]) -> str:
    causes = [*dict.fromkeys(cause for cost in costs for cause in cost.causes if cause != FIRST)]
    return "; ".join(causes[:3] or [FIRST]) + f"; and {len(causes) - 3} more" * (len(causes) > 3)


def _varied(rows: list[Row]) -> Iterator[Finding]:
    name, seconds = rows[0].name, sum(row.cold.seconds for row in rows)
    for text in dict.fromkeys(text for row in rows for text in row.constants):
        if (count := len({row.constants[text] for row in rows if text in row.constants})) >= MANY:
            what = f"`{text}` of {name} took {count:,} values, each compiled by itself."
            fix = f"take {text!r} out of `specialize`, or lower `max_variants`."
            yield Finding("many values", name, seconds, what, fix)
    if any(GENERIC in row.cold.causes for row in rows):
        what = f"{name} had more values than `max_variants`, and then ran generic code."
        fix = "take what varies out of `specialize`, or raise `max_variants`."
        yield Finding("many values", name, seconds, what, fix)
    if (count := max(Counter((row.call, row.arch) for row in rows).values())) >= MANY:
        what = f"{name} has {count:,} entries for one call: {_listed(row.cold for row in rows)}."
        yield Finding("many values", name, seconds, what, "pass what varies as an argument.")
    for place in range(max(len(row.signature) for row in rows)):
        kinds = {row.signature[place] for row in rows if place < len(row.signature)}
        if len(kinds) >= MANY:
            what = f"argument {place + 1} of {name} had {len(kinds):,} types, such as {min(kinds)}."
            yield Finding("many types", name, seconds, what, "convert it before the call.")
