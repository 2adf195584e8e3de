"""Reads the option `tune`, which lists the values among which warmjit may choose."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from types import CodeType
from typing import Any

from warmjit._base.errors import Refusal
from warmjit._program import constants

MAX_CANDIDATES = 256
#: In a kernel's `tune`, this name need not be a parameter. It is the block of `launch`.
BLOCK = "block"
_FORMS = 'write {"tile": [16, 32]}, or [{"tile": 16}, {"tile": 32}].'

#: One value for each tuned name.
Candidate = Mapping[str, Any]


def parse(given: Any, allowed: Sequence[str]) -> tuple[Candidate, ...]:
    """Return the distinct candidates, with the reference first. Raises Refusal.

    `allowed` are the names that can be tuned.
    """
    if isinstance(given, Mapping):
        columns = [_listed(f"tune[{name!r}]", values) for name, values in given.items()]
        _check_count(math.prod(map(len, columns)))
        rows = [dict(zip(given, row, strict=True)) for row in itertools.product(*columns)]
    else:
        rows = _listed("tune", given)
        _check_count(len(rows))
    if not all(isinstance(row, Mapping) for row in rows):
        raise Refusal("a list for `tune` must hold dicts.", _FORMS)
    if not rows or not rows[0]:
        raise Refusal("`tune` has no candidates.", _FORMS)
    for name in (name for row in rows for name in row if name not in allowed):
        known = ", ".join(allowed) or "(there are none)"
        what = f"`tune` names {name!r}, which is no parameter that can be passed by name."
        raise Refusal(what, f"choose among: {known}.")
    if odd := next((row for row in rows if row.keys() != rows[0].keys()), None):
        what = f"one candidate of `tune` names {[*rows[0]]}, and another {[*odd]}."
        raise Refusal(what, "give every candidate the same names.")
    return distinct({name: _constant(name, row[name]) for name in rows[0]} for row in rows)


def of_function(
    given: Any, code: CodeType, specialize: Sequence[Any], is_kernel: bool
) -> tuple[Candidate, ...]:
    """Return the candidates for a function's code. Raises Refusal."""
    by_name = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
    found = parse(given, [*dict.fromkeys([*by_name, *[BLOCK] * is_kernel])])
    specialized = {str(each).partition(".")[0].strip() for each in specialize}
    for name in specialized.intersection(found[0]):
        what = f"`{name}` is in both `tune` and `specialize`."
        raise Refusal(what, "take it out of `specialize`: a tuned parameter is a constant anyway.")
    return found


def distinct(candidates: Iterable[Candidate]) -> tuple[Candidate, ...]:
    """Return candidates without those that repeat an earlier one."""
    found: dict[Any, Candidate] = {}
    for candidate in candidates:
        found.setdefault(tuple(map(constants.identity, candidate.values())), candidate)
    return tuple(found.values())


def show(candidate: Candidate) -> str:
    """Return a candidate as in `T=16, R=4`."""
    return ", ".join(f"{name}={constants.show(value)}" for name, value in candidate.items())


def _listed(label: str, items: Any) -> list[Any]:
    """Return the items of a list, reading at most one more than the limit."""
    if isinstance(items, str | bytes | Mapping | set | frozenset) or not isinstance(
        items, Iterable
    ):
        raise Refusal(f"`{label}` takes a list, not this {type(items).__name__}.", _FORMS)
    return [*itertools.islice(items, MAX_CANDIDATES + 1)]


def _check_count(count: int) -> None:
    if count > MAX_CANDIDATES:
        what = f"`tune` has more than {MAX_CANDIDATES} candidates, which is the limit."
        raise Refusal(what, "give fewer values, or list the combinations that make sense as dicts.")


def _constant(name: str, value: Any) -> Any:
    try:
        constants.identity(value)
    except Refusal as refusal:
        raise Refusal(f"a candidate for `{name}`: {refusal.what}", refusal.fix) from None
    return constants.freeze(value)
