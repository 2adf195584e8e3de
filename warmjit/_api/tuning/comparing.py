"""Decides whether two candidates' results differ by more than rounding."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

#: How many items are compared at a time, which bounds the memory for temporary arrays.
_CHUNK = 2**18
_BFLOAT16_EPSILON = 2**-7


def difference(found: Mapping[str, Any], expected: Mapping[str, Any]) -> str | None:
    """Describe the first result that differs from the expected one of its name, if any does."""
    for name, value in expected.items():
        if what := _difference(found[name], value):
            return f"{name} {what}"
    return None


def is_comparable(value: Any) -> bool:
    """Whether `difference` can tell if a value has changed."""
    if isinstance(value, np.ndarray | np.generic):
        return not value.dtype.hasobject
    if isinstance(value, str | bytes | range | Set):
        return True
    if isinstance(value, Mapping | Sequence):
        return all(map(is_comparable, value.values() if isinstance(value, Mapping) else value))
    has_equality = any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])
    return has_equality or value is None or isinstance(value, enum.Enum)


def _difference(found: Any, expected: Any) -> str | None:
    if isinstance(expected, int | float | complex) and type(found) is not type(expected):
        return f"is {type(found).__name__} instead of {type(expected).__name__}"
    if isinstance(expected, np.ndarray | np.generic | float | complex):
        return _of_arrays(np.asarray(found), np.asarray(expected))
    if isinstance(expected, Mapping) and isinstance(found, Mapping):
        if found.keys() != expected.keys():
            return "has other keys"
        found, expected = [found[key] for key in expected], [*expected.values()]
    is_sequence = isinstance(expected, Sequence) and not isinstance(expected, str | bytes)
    if is_sequence and isinstance(found, Sequence):
        if len(found) != len(expected):
            return f"has {len(found)} items instead of {len(expected)}"
        return next(filter(None, map(_difference, found, expected)), None)
    return None if np.all(found == expected) else f"has {found!r} instead of {expected!r}"


def _of_arrays(found: Any, expected: Any) -> str | None:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return f"is {found.dtype}{[*found.shape]} instead of {expected.dtype}{[*expected.shape]}"
    if expected.dtype.names:
        fields = (_of_arrays(found[name], expected[name]) for name in expected.dtype.names)
        return next(filter(None, fields), None)
    found, expected, shape = found.reshape(-1), expected.reshape(-1), expected.shape
    tolerance, scale = _tolerance(expected.dtype), None
    for start in range(0, expected.size, _CHUNK):
        ours, theirs = found[start : start + _CHUNK], expected[start : start + _CHUNK]
        if ours.tobytes() == theirs.tobytes():
            continue
        if tolerance:
            scale = _typical_size(expected) if scale is None else scale
            wide = np.result_type(np.float32, ours.dtype) if ours.itemsize > 2 else np.float32
            with np.errstate(all="ignore"):
                is_same = np.isclose(
                    ours.astype(wide),
                    theirs.astype(wide),
                    tolerance,
                    tolerance ** (4 / 3) * scale,
                    True,
                )
        else:
            is_same = ours == theirs
        if not is_same.all():
            at = int(is_same.argmin())
            place = f" at {[*map(int, np.unravel_index(start + at, shape))]}" if shape else ""
            return f"has {ours[at]} instead of {theirs[at]}{place}"
    return None


def _tolerance(dtype: np.dtype[Any]) -> float:
    """Return the relative error that counts as rounding: about half of a float's digits."""
    if dtype.name == "bfloat16":
        return math.sqrt(_BFLOAT16_EPSILON)
    return math.sqrt(np.finfo(dtype).eps) if dtype.kind in "fc" else 0.0


def _typical_size(values: Any) -> float:
    """Return the median magnitude. A sum whose terms cancel has errors relative to that."""
    sample = np.abs(values[:: max(1, values.size // 4099)].astype(complex))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.median(sample)) if sample.size else 0.0
