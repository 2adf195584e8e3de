"""Lets an operand with its own `__array_ufunc__`, such as a Dask array, take over a ufunc's call.

NumPy does this too, but it hands the operand its own ufunc object, which cannot be pickled and
cannot add a loop. This module follows NumPy's rules, and hands over the decorated function instead.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

_DEFAULT = np.ndarray.__array_ufunc__
#: Most operands have one of these classes, none of which overrides ufuncs.
_PLAIN = frozenset([np.ndarray, bool, int, float, complex, *np.sctypeDict.values()])


def any_among(values: Iterable[Any]) -> bool:
    """Whether one of a call's arguments, or an output in a tuple among them, overrides ufuncs."""
    for value in values:
        if type(value) not in _PLAIN:
            if _overrides(value) or (type(value) is tuple and any_among(value)):
                return True
    return False


def offer(jitted: Any, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return the result of the first operand that takes the call, or else NotImplemented."""
    if not args:
        return NotImplemented
    # NumPy checks the arguments, and turns the outputs and the options into keywords.
    (_, *rest), keywords = getattr(jitted.ufunc, method)(_Recorder(), *args[1:], **kwargs)
    inputs = (args[0], *rest)
    operands = (*inputs, *keywords.get("out", ()), keywords.get("where"))
    candidates = _in_order(filter(_overrides, operands))
    if any(type(each).__array_ufunc__ is None for each in candidates):
        return NotImplemented  # Such an operand forbids ufuncs, and NumPy will say so.
    for each in candidates:
        result = type(each).__array_ufunc__(each, jitted, method, *inputs, **keywords)
        if result is not NotImplemented:
            return result
    return NotImplemented


class _Recorder:
    """A first operand that makes NumPy return the arguments which an override would get."""

    def __array_ufunc__(self, ufunc: Any, method: str, /, *inputs: Any, **keywords: Any) -> Any:
        return inputs, keywords


def _overrides(value: Any) -> bool:
    return getattr(type(value), "__array_ufunc__", _DEFAULT) is not _DEFAULT


def _in_order(operands: Iterable[Any]) -> list[Any]:
    """Return the first operand of each class, left to right, but a subclass before its base."""
    left: dict[type, Any] = {}
    for operand in operands:
        left.setdefault(type(operand), operand)
    ordered = []
    while left:
        kind = next(k for k in left if not any(k in other.__mro__[1:] for other in left))
        ordered.append(left.pop(kind))
    return ordered
