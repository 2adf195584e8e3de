"""Ties the lifetime of a global or closure array, which code reads in place, to its users.

numba keeps what it has compiled, and thereby each array that it has seen. So it is shown only an
alias, which does not own the memory. And the views that the code returns are given an owner, which
they lack in numba, so that they stay valid when the function has been dropped.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from numba.core import base, cgutils, pythonapi, types

from warmjit._numba.compiler.hooks import in_world
from warmjit._numba.compiler.world import World
from warmjit._numba.loader import RETURNED, STORED

#: No value of these types refers to an array.
_PLAIN = (
    *(types.Number, types.Boolean, types.NPDatetime, types.NPTimedelta, types.EnumMember),
    *(types.NoneType, types.UnicodeType, types.CharSeq, types.UnicodeCharSeq, types.Bytes),
    *(types.Literal, types.Omitted, types.Record, types.SliceType, types.DTypeSpec),
    *(types.Callable, types.FunctionType, types.CPointer, types.RawPointer, types.PyObject),
    types.NumPyRandomGeneratorType,
)


class _Memory:
    """Presents an array's memory to NumPy without keeping the array alive."""

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self.array = weakref.ref(array)
        self.alias: Any = None
        self.__array_interface__ = {
            "version": 3,
            "data": (array.ctypes.data, not array.flags.writeable),
            "shape": array.shape,
            "strides": array.strides,
            "typestr": f"|V{array.itemsize}",
        }


def alias_of(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Return an equal array that is valid only while the given one lives."""
    memory = _Memory(array)
    alias: np.ndarray[Any, Any] = np.asarray(memory).view(array.dtype)
    memory.alias = weakref.ref(alias)
    return alias


def where_views_go(signature: Any) -> str | None:
    """Tell where code of this signature could leave a view of a global array: see `loader`."""
    reached = {*_destinations(signature.return_type, RETURNED, set())}
    for kind in signature.args:
        # A list is copied back to Python, but an array that was passed in cannot be replaced.
        is_reflected = isinstance(kind, types.List)
        reached |= {*_destinations(kind, RETURNED if is_reflected else None, set())}
    return next((each for each in (STORED, RETURNED) if each in reached), None)


def _destinations(kind: Any, place: str | None, seen: set[Any]) -> list[str | None]:
    """List where each array within a type would be, if a value of that type is at `place`."""
    if (kind, place) in seen:
        return []
    seen.add((kind, place))
    if isinstance(kind, types.Array):
        return [] if place == STORED and kind.mutable else [place]  # Global arrays are read-only.
    found: list[str | None] = []
    if isinstance(kind, types.BaseTuple):
        inner = [*kind]
    elif isinstance(kind, types.Optional):
        inner = [kind.type]
    elif isinstance(kind, (types.List, types.Set)):
        inner = [kind.dtype]
    elif isinstance(kind, types.Generator):  # It goes on reading arrays after the call.
        inner, found = [kind.yield_type], [place]
    elif isinstance(kind, types.DeferredType):
        inner = [kind.get()]
    elif isinstance(kind, types.ListType):
        inner, place = [kind.item_type], STORED
    elif isinstance(kind, types.DictType):
        inner, place = [kind.key_type, kind.value_type], STORED
    elif isinstance(kind, types.ClassInstanceType):
        inner, place = [*kind.struct.values()], STORED
    elif isinstance(kind, types.StructRef):
        inner, place = [*kind.field_dict.values()], STORED
    else:
        return [] if isinstance(kind, _PLAIN) else [STORED]
    return found + [each for item in inner for each in _destinations(item, place, seen)]


@in_world(base.BaseContext, "make_constant_array")
def _embed_the_real_array(
    world: World, method: Any, context: Any, builder: Any, kind: Any, array: Any
) -> Any:
    memory = getattr(array.base, "base", None)
    if isinstance(memory, _Memory) and memory.alias() is array:
        array = memory.array()
    return method(context, builder, kind, array)


@in_world(pythonapi.PythonAPI, "from_native_value")
def _give_views_an_owner(
    world: World, method: Any, api: Any, kind: Any, value: Any, env_manager: Any = None
) -> Any:
    """An array without an owner gets the function's environment, which leads to its arrays."""
    context, builder = api.context, api.builder
    if type(kind) is types.Array and context.enable_nrt and env_manager is not None:
        array = context.make_array(kind)(context, builder, value)
        with builder.if_then(cgutils.is_null(builder, array.meminfo), likely=False):
            data = builder.bitcast(array.data, cgutils.voidptr_t)
            owner = api.nrt_meminfo_new_from_pyobject(data, env_manager.env_ptr)
            array.meminfo = builder.bitcast(owner, array.meminfo.type)
        value = array._getvalue()
    return method(api, kind, value, env_manager)
