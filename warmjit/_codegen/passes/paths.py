"""What is known where paths meet."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

Key = TypeVar("Key")
Known = TypeVar("Known")


def join(
    states: Iterable[dict[Key, Known] | None], merge: Callable[[Key, Known, Known], Known]
) -> dict[Key, Known] | None:
    """Keeps only what every path knows about. None stands for a path that control cannot take."""
    reached = [state for state in states if state is not None]
    if not reached:
        return None
    first = reached[0]
    for other in reached[1:]:
        first = {key: merge(key, known, other[key]) for key, known in first.items() if key in other}
    return first
