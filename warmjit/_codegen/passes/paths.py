"""Joins the states of a dataflow analysis where paths meet."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

Key = TypeVar("Key")
Known = TypeVar("Known")


def join(
    states: Iterable[dict[Key, Known] | None], merge: Callable[[Key, Known, Known], Known]
) -> dict[Key, Known] | None:
    """Return the merged state of the keys that every path has.

    None stands for a path that control cannot take, and is the result if all paths are such.
    """
    reached = [state for state in states if state is not None]
    if not reached:
        return None
    first = reached[0]
    for other in reached[1:]:
        first = {key: merge(key, known, other[key]) for key, known in first.items() if key in other}
    return first
