"""Checks and converts a kernel's arguments by its annotations. Unknown annotations are ignored.

Only `launch` and `prepare` do that. The ways to launch that numba.cuda has ignore annotations, as
it does, except for the types of lists, which it cannot take.
"""

from __future__ import annotations

import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._driver.runtime.lists import Converter
from warmjit._driver.runtime.views import DeviceView
from warmjit._program import constants
from warmjit._program.snapshot import annotations_of

#: For each of NumPy's kinds of number, the kinds that may be converted to it.
_CONVERTIBLE_FROM = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}
_PYTHON_KINDS = {bool: "b", int: "i", float: "f", complex: "c"}


class Wanted(NamedTuple):
    """What the annotation of one parameter, or of one item of a tuple, asks for."""

    form: Literal["number", "list", "array", "tuple"]
    #: The class of the number or of the items, if it is given.
    item: type | None = None
    ndim: int | None = None
    #: For a tuple, what each item must be.
    parts: tuple[Wanted | None, ...] = ()
    may_be_none: bool = False

    def __str__(self) -> str:
        name = getattr(self.item, "__name__", "any numbers")
        if self.form == "number":
            return name
        if self.form == "list":
            return f"list[{name}]"
        if self.form == "array":
            dimensions = "" if self.ndim is None else f" in {self.ndim} dimensions"
            return f"an array of {name}{dimensions}"
        return f"a {len(self.parts)}-tuple"


def read(py_func: types.FunctionType, defaults: Mapping[str, Any]) -> dict[str, Wanted]:
    """Return what a function's annotations ask for, by parameter. A default of None allows None."""
    found = {}
    for name, hint in annotations_of(py_func).items():
        try:
            holder = types.SimpleNamespace(__annotations__={name: hint})
            wanted = _parse(typing.get_type_hints(holder, py_func.__globals__)[name])
        # An annotation can be any expression, or name what only a type checker imports.
        except Exception:
            continue
        if wanted and name != "return":
            is_optional = wanted.may_be_none or defaults.get(name, ...) is None
            found[name] = wanted._replace(may_be_none=is_optional)
    return found


def _parse(hint: Any) -> Wanted | None:
    origin, args = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        others = [each for each in args if each is not type(None)]
        inner = _parse(others[0]) if len(others) == 1 else None
        return inner and inner._replace(may_be_none=True)
    if _kind(hint):
        return Wanted("number", hint)
    if origin is list:
        return Wanted("list", args[0], 1) if args and _kind(args[0]) in [*"biuf"] else None
    if origin is tuple:
        return Wanted("tuple", parts=tuple(map(_parse, args))) if args and ... not in args else None
    # In some versions of NumPy, this alias is not expanded.
    if getattr(origin, "__name__", "") == "NDArray":
        return Wanted("array", args[0] if args and _kind(args[0]) else None)
    if origin is not np.ndarray:
        return None
    extents, items = map(typing.get_args, (*args, None, None)[:2])
    ndim = len(extents) if extents and ... not in extents else None
    return Wanted("array", items[0] if items and _kind(items[0]) else None, ndim)


def _kind(item: Any) -> str | None:
    """Return NumPy's letter for a class of numbers, or None for anything else."""
    if not isinstance(item, type):
        return None
    if item in _PYTHON_KINDS:
        return _PYTHON_KINDS[item]
    return np.dtype(item).kind if item in {np.dtype(c).type for c in "?bhilqBHILQefdFD"} else None


def apply(wanted: Wanted | None, value: Any, lists: Converter, single: bool) -> Any:
    """Return `value` converted as its annotation asks, or raise `Refusal` if it does not match."""
    if wanted is None or (value is None and wanted.may_be_none):
        return value
    if wanted.form == "number":
        return _number(wanted, value)
    if wanted.form == "tuple":
        if not constants.is_tuple_class(type(value)) or len(value) != len(wanted.parts):
            raise _mismatch(wanted, value)
        parts = iter(wanted.parts)
        return constants.map_items(value, lambda item: apply(next(parts), item, lists, single))
    if isinstance(value, list):
        value = lists(value, _dtype(wanted.item, single) if wanted.item else None)
    if not isinstance(value, (np.ndarray, DeviceView)):
        raise _mismatch(wanted, value)
    if wanted.ndim not in (None, len(value.shape)):
        raise _mismatch(wanted, value)
    if wanted.item in _PYTHON_KINDS:
        matches = _kind_of_dtype(value.dtype).replace("u", "i") == _kind(wanted.item)
    else:
        matches = wanted.item is None or value.dtype == wanted.item
    if not matches:
        raise _mismatch(wanted, value)
    return value


def apply_to_lists(wanted: Wanted | None, value: Any, lists: Converter, single: bool) -> Any:
    """Like `apply`, but leave everything that is not a list as it is."""
    if wanted and wanted.form in ("list", "array") and isinstance(value, list):
        return apply(wanted, value, lists, single)
    if wanted and constants.is_tuple_class(type(value)) and len(value) == len(wanted.parts):
        parts = iter(wanted.parts)
        return constants.map_items(value, lambda x: apply_to_lists(next(parts), x, lists, single))
    return value


def _number(wanted: Wanted, value: Any) -> Any:
    item, kind = wanted.item, _kind(wanted.item)
    assert item and kind
    if isinstance(value, np.generic):
        given: str | None = _kind_of_dtype(value.dtype)
    else:
        given = next(
            (_PYTHON_KINDS[each] for each in _PYTHON_KINDS if isinstance(value, each)), None
        )
    if given is None or given not in _CONVERTIBLE_FROM[kind]:
        raise _mismatch(wanted, value)
    if type(value) is item or (item in _PYTHON_KINDS and given.replace("u", "i") == kind):
        return value
    try:
        with np.errstate(over="ignore"):
            return item(int(value) if kind in "iu" else value)
    except OverflowError:
        what = f"it is annotated as {wanted}, which cannot hold this number."
        raise Refusal(what, "pass a smaller one, or change the annotation.") from None


def _kind_of_dtype(dtype: np.dtype[Any]) -> str:
    return "f" if dtype.name == "bfloat16" else dtype.kind


def _dtype(item: type, single: bool) -> np.dtype[Any]:
    return np.dtype({float: "f4", complex: "c8"}.get(item, item) if single else item)


def _mismatch(wanted: Wanted, value: Any) -> Refusal:
    given = f"this {type(value).__name__}"
    if isinstance(value, (np.ndarray, DeviceView)):
        given = f"a {len(value.shape)}-dimensional array of {value.dtype}"
    what = f"it is annotated as {wanted}, but got {given}."
    fix = "convert the argument, or change the annotation."
    if wanted.form == "list" and isinstance(value, DeviceView):  # An arena may hold the list.
        fix += " An arena takes a list's type as in arena.bind(x, dtype=np.float64)."
    return Refusal(what, fix)


def example(wanted: Wanted | None, single: bool) -> Any:
    """Return an argument that matches an annotation, or None if the annotation says too little."""
    if wanted and wanted.form == "tuple":
        parts = tuple(example(part, single) for part in wanted.parts)
        return None if any(part is None for part in parts) else parts
    if not wanted or not wanted.item:
        return None
    if wanted.form == "number":
        return wanted.item(0)
    return np.zeros((1,) * (wanted.ndim or 1), _dtype(wanted.item, single))
