"""Interval arithmetic: the bounds of each integer operation's result, from its operands' bounds.

The results are the mathematical ones. If they do not fit the operation's type, it may wrap.
"""

from __future__ import annotations

from collections.abc import Callable

#: The least and the greatest value, both included.
Interval = tuple[int, int]


def hull(first: Interval, second: Interval) -> Interval:
    """Return the smallest interval that contains both."""
    return min(first[0], second[0]), max(first[1], second[1])


def within(inner: Interval, outer: Interval) -> bool:
    """Whether `outer` contains all of `inner`."""
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _product(a: Interval, b: Interval) -> Interval:
    corners = (a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])
    return min(corners), max(corners)


def _quotient(a: Interval, b: Interval) -> Interval:
    if b[0] > 0 or b[1] < 0:
        corners = [x // y for x in a for y in b]
        return min(corners), max(corners)
    if b[0] == 0:  # Dividing by zero gives 0.
        return hull(a, (0, 0))
    largest = max(-a[0], a[1])
    return -largest, largest


def _remainder(a: Interval, b: Interval) -> Interval:
    if a[0] >= 0 and b[0] >= 0:
        return 0, min(a[1], max(b[1] - 1, 0))
    return min(b[0] + 1, 0), max(b[1] - 1, 0)


def _bitwise(a: Interval, b: Interval) -> Interval:
    reach = 2 ** max(a[1], b[1], -a[0] - 1, -b[0] - 1).bit_length()
    return (0 if a[0] >= 0 and b[0] >= 0 else -reach), reach - 1


def _masked(a: Interval, b: Interval) -> Interval:
    masks = [high for low, high in (a, b) if low >= 0]
    return (0, min(masks)) if masks else _bitwise(a, b)


def _shift(scale: Callable[[Interval, Interval], Interval]) -> Callable[..., Interval]:
    """Return the rule for a shift, given that for scaling by a power of two."""

    def rule(a: Interval, count: Interval) -> Interval:
        if within(count, (0, 63)):
            return scale(a, (2 ** count[0], 2 ** count[1]))
        return hull(scale(a, (1, 2**64)), (0, 0))

    return rule


def _wrapped(index: Interval, extent: Interval) -> Interval:
    """Return the bounds of an index after `extent` is added to its negative values."""
    negative = (index[0] + extent[0], min(index[1], -1) + extent[1])
    if index[0] >= 0 or index[1] < 0:
        return index if index[0] >= 0 else negative
    return hull(negative, (0, index[1]))


#: The rule for each operation of the IR that has one.
RULES: dict[str, Callable[..., Interval]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "mul": _product,
    "floordiv": _quotient,
    "mod": _remainder,
    "and_": _masked,
    "or_": _bitwise,
    "xor": _bitwise,
    "lshift": _shift(_product),
    "rshift": _shift(_quotient),
    "neg": lambda a: (-a[1], -a[0]),
    "abs": lambda a: (max(a[0], -a[1], 0), max(-a[0], a[1])),
    "min": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "max": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "wrap": _wrapped,
}

_NEGATIONS = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
#: Each comparison, and the one that means the same with the operands swapped.
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def given(comparison: str, holds: bool, a: Interval, b: Interval) -> Interval:
    """Return the part of `a` that is left once its comparison with `b` is known to hold, or not."""
    name = comparison if holds else _NEGATIONS[comparison]
    low, high = a
    if name in ("lt", "le", "eq"):
        high = min(high, b[1] - 1 if name == "lt" else b[1])
    if name in ("gt", "ge", "eq"):
        low = max(low, b[0] + 1 if name == "gt" else b[0])
    if name == "ne" and b[0] == b[1]:
        low = low + 1 if low == b[0] else low
        high = high - 1 if high == b[0] else high
    return (low, high) if low <= high else a  # On an impossible path, any interval will do.
