"""Finds the problems in a profile that its reader can act on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from warmjit._engine.explain import UNCACHED
from warmjit._engine.explain.advice import advice_for
from warmjit._engine.explain.causes import FIRST_SEEN
from warmjit._engine.explain.differences import UNSPECIALIZED
from warmjit._tools.profile.summary import (
    ALWAYS_FAILS,
    CANNOT_BE_CACHED,
    MISSED_WHEN_WARM,
    Cost,
    ProfileSummary,
    Row,
)

#: An argument with at least this many values or types is pointed out.
_MANY = 8
_MAX_CAUSES = 3


@dataclass(frozen=True)
class Finding:
    """A problem with one function, its cost and its fix."""

    #: "many values", "many types", or the `note` of the function's rows.
    kind: str
    function: str
    #: The cost: in the cold run for the two "many" kinds, and in every run for the others.
    seconds: float
    what: str
    fix: str


def of(summary: ProfileSummary) -> list[Finding]:
    """Return a profile's findings: first those that cost time in every run, each by cost."""
    functions: dict[tuple[str, int, str], list[Row]] = {}
    for row in summary.rows:
        functions.setdefault((row.full_name, row.line, row.target), []).append(row)
    found: list[Finding] = []
    for rows in functions.values():
        found += [*_recurring_costs(rows), *_many_specializations(rows)]
    return sorted(found, key=lambda each: (each.kind.startswith("many"), -each.seconds))


def _recurring_costs(rows: list[Row]) -> Iterator[Finding]:
    """Yield a finding for each reason why one function is compiled again in every run."""
    name = rows[0].name
    for kind in (CANNOT_BE_CACHED, MISSED_WHEN_WARM, ALWAYS_FAILS):
        costs = [row.warm if row.warm.outcome else row.cold for row in rows if row.note == kind]
        if costs:
            what, fix = _advice(kind, _causes_text(costs))
            yield Finding(kind, name, sum(cost.seconds for cost in costs), f"{name} {what}.", fix)


def _advice(kind: str, why: str) -> tuple[str, str]:
    """Return the problem and the fix for the note `kind`, given the causes of the misses."""
    if kind == ALWAYS_FAILS:
        return "fails to compile, and errors are not cached", "avoid the call that fails."
    if kind == MISSED_WHEN_WARM and "new constant" in why:
        return f"{kind}: {why}", "take what changes from run to run out of `specialize`."
    if kind == MISSED_WHEN_WARM:
        return f"{kind}: {why}", "pass what changes from run to run as an argument."
    return UNCACHED + why.replace(UNCACHED, ""), advice_for(why)


def _causes_text(costs: Iterable[Cost]) -> str:
    """Return the first few distinct causes, with "first time seen" only if there is no other."""
    causes = [*dict.fromkeys(c for cost in costs for c in cost.causes if c != FIRST_SEEN)]
    text = "; ".join(causes[:_MAX_CAUSES]) or FIRST_SEEN
    left_out = len(causes) - _MAX_CAUSES
    return f"{text}; and {left_out} more" if left_out > 0 else text


def _many_specializations(rows: list[Row]) -> Iterator[Finding]:
    """Yield a finding for each constant, closure or argument that multiplies a function's rows."""
    name, seconds = rows[0].name, sum(row.cold.seconds for row in rows)
    for text in dict.fromkeys(text for row in rows for text in row.constants):
        count = len({row.constants[text] for row in rows if text in row.constants})
        if count >= _MANY:
            what = f"`{text}` of {name} took {count:,} values, each compiled by itself."
            fix = f"take {text!r} out of `specialize`, or lower `max_variants`."
            yield Finding("many values", name, seconds, what, fix)
    if any(UNSPECIALIZED in row.cold.causes for row in rows):
        what = f"{name} had more values than `max_variants`, and then ran generic code."
        fix = "take what varies out of `specialize`, or raise `max_variants`."
        yield Finding("many values", name, seconds, what, fix)
    count = max(Counter((row.call, row.arch) for row in rows).values())
    if count >= _MANY:
        why = _causes_text(row.cold for row in rows)
        what = f"{name} has {count:,} entries for one call: {why}."
        yield Finding("many values", name, seconds, what, "pass what varies as an argument.")
    for position in range(max(len(row.signature) for row in rows)):
        types = {row.signature[position] for row in rows if position < len(row.signature)}
        if len(types) >= _MANY:
            argument = f"argument {position + 1} of {name}"
            what = f"{argument} had {len(types):,} types, such as {min(types)}."
            yield Finding("many types", name, seconds, what, "convert it before the call.")
