"""Ties the lifetime of a global or closure array, which code reads in place, to its users.

numba keeps what it has compiled, and thereby each array that it has seen. So numba is shown only an
alias, which does not own the memory. A view that the code hands to Python, as a result, in an
exception or in an `objmode` block, has no owner in numba. We give it one, so that the view stays
valid after the function has been dropped. Code that one of numba's own compiles calls has no
wrapper of ours to do that, so there the array is reference-counted from the start.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.runtime import nrt

from warmjit._numba.compiler.hooks import CompilerHooks
from warmjit._numba.compiler.libraries import linked
from warmjit._numba.compiler.session import CompilationSession
from warmjit._numba.loader import RETURNED, STORED
from warmjit._program.snapshot import is_read_in_place

HOOKS = CompilerHooks()

#: The attribute of a code library that holds the places to which its body can send an array.
_DESTINATIONS = "_warmjit_destinations"
#: The attribute of a code library that holds its references to the arrays that it counts.
_COUNTED = "_warmjit_counted_arrays"
#: How numba's names for the wrappers that Python calls begin.
_WRAPPER = "_ZN7cpython"
#: No value of these types refers to an array.
_PLAIN = (
    *(types.Number, types.Boolean, types.NPDatetime, types.NPTimedelta, types.EnumMember),
    *(types.NoneType, types.UnicodeType, types.CharSeq, types.UnicodeCharSeq, types.Bytes),
    *(types.Literal, types.Omitted, types.Record, types.SliceType, types.DTypeSpec),
    *(types.Callable, types.FunctionType, types.CPointer, types.RawPointer, types.PyObject),
    types.NumPyRandomGeneratorType,
)


class _BorrowedMemory:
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
    memory = _BorrowedMemory(array)
    alias: np.ndarray[Any, Any] = np.asarray(memory).view(array.dtype)
    memory.alias = weakref.ref(alias)
    return alias


def where_views_go(signature: Any, libraries: Iterable[Any]) -> str | None:
    """Return where code could leave a view of a global array, if anywhere.

    That is RETURNED for an array that Python is given, or STORED for a container that outlives the
    call. `libraries` hold the code, together with those that they link.
    """
    reached = {*_destinations(signature.return_type, RETURNED, set())}
    for kind in signature.args:
        # A list is copied back to Python, but an array that was passed in cannot be replaced.
        is_reflected = isinstance(kind, types.List)
        reached |= {*_destinations(kind, RETURNED if is_reflected else None, set())}
    reached.update(destinations_of(linked(libraries)))
    return next((each for each in (STORED, RETURNED) if each in reached), None)


def destinations_of(libraries: Iterable[Any]) -> list[str | None]:
    """List the places to which the bodies of some libraries can send an array."""
    return [*{place for each in libraries for place in getattr(each, _DESTINATIONS, ())}]


def add_destinations(library: Any, places: Iterable[str | None]) -> None:
    """Record places to which a library's body can send an array."""
    vars(library).setdefault(_DESTINATIONS, set()).update(places)


def _record_exchange(api: Any, kind: Any, place: str | None) -> None:
    """Record that the code being lowered exchanges a value with Python in the middle of a call.

    The wrapper that Python calls is left out: it never runs for a callee, and the signature
    describes it.
    """
    if not api.builder.function.name.startswith(_WRAPPER):
        for library in api.context._codelib_stack[-1:]:
            add_destinations(library, _destinations(kind, place, set()))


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


@HOOKS.in_session("numba.core.base:BaseContext.make_constant_array")
def _embed_the_real_array(
    session: CompilationSession, original: Any, context: Any, builder: Any, kind: Any, array: Any
) -> Any:
    """Have the code refer to the array behind an alias, which is the one in the program."""
    memory = getattr(array.base, "base", None)
    if isinstance(memory, _BorrowedMemory) and memory.alias() is array:
        array = memory.array()
    value = original(context, builder, kind, array)
    if session.is_external and context.enable_nrt and is_read_in_place(array, "cpu"):
        return _counted(context, builder, kind, value, array)
    return value


def _counted(context: Any, builder: Any, kind: Any, value: Any, array: Any) -> Any:
    """Return a constant array whose views each hold a reference to the Python array."""
    address = nrt._nrt.meminfo_new(array.ctypes.data, array)
    vars(context._codelib_stack[-1]).setdefault(_COUNTED, []).append(nrt.MemInfo(address))
    counted = context.make_array(kind)(context, builder, value)
    owner = context.add_dynamic_addr(builder, address, info="the owner of an array")
    counted.meminfo = builder.bitcast(owner, counted.meminfo.type)
    return counted._getvalue()


@HOOKS.in_session("numba.core.pythonapi:PythonAPI.from_native_value")
def _give_views_an_owner(
    session: CompilationSession,
    original: Any,
    api: Any,
    kind: Any,
    value: Any,
    env_manager: Any = None,
) -> Any:
    """Make the function's environment, which holds its arrays, the owner of an ownerless view."""
    _record_exchange(api, kind, RETURNED)
    context, builder = api.context, api.builder
    if type(kind) is types.Array and context.enable_nrt and env_manager is not None:
        array = context.make_array(kind)(context, builder, value)
        with builder.if_then(cgutils.is_null(builder, array.meminfo), likely=False):
            data = builder.bitcast(array.data, cgutils.voidptr_t)
            owner = api.nrt_meminfo_new_from_pyobject(data, env_manager.env_ptr)
            array.meminfo = builder.bitcast(owner, array.meminfo.type)
        value = array._getvalue()
    return original(api, kind, value, env_manager)


@HOOKS.in_session("numba.core.pythonapi:PythonAPI.to_native_value")
def _record_container(
    session: CompilationSession, original: Any, api: Any, kind: Any, value: Any
) -> Any:
    """An `objmode` block can hand the code a container that Python goes on holding."""
    _record_exchange(api, kind, None)
    return original(api, kind, value)
