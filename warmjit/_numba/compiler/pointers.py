"""Compiles C functions, and integers that are addresses, such that the loader can replace them.

numba names a cell after the address in it, so two objects with one address would share a cell. Here
a cell also names its *source*: the object that the address came from. An integer would not get a
cell at all, so numba is shown an `OpaqueAddress` in its place.
"""

from __future__ import annotations

import numbers
import re
import sys
import weakref
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any, NoReturn

import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.dispatcher import Dispatcher

from warmjit._numba import pickles
from warmjit._numba.compiler.hooks import CompilerHooks
from warmjit._numba.compiler.session import CompilationSession
from warmjit._numba.extensions import places, purity
from warmjit._program import cython_exports, library, pointers, values
from warmjit._program.pointers import Address, Pointer
from warmjit._program.program import Program

HOOKS = CompilerHooks()

#: How the name of every cell begins. The address follows, in hexadecimal.
CELL = "numba.dynamic.globals."
_SOURCE = re.compile(r"\.from\.(\w+)")
#: The attribute of a code library that keeps the sources of its cells alive.
_SOURCES = "_warmjit_sources"
#: The stand-ins that are in use, by the id of their address.
_opaque: weakref.WeakValueDictionary[int, OpaqueAddress] = weakref.WeakValueDictionary()
#: The jitted functions that code has used as values, by their ids, which numba puts into cells.
_functions: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
#: The place in extension code that has put each address into a cell.
_makers: dict[int, str] = {}


class OpaqueAddress:
    """An integer whose value numba cannot learn. Code that needs the value fails to compile."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._numba_type_ = numba.typeof(address.value)

    def __eq__(self, other: object) -> bool:
        """Raise if the answer depends on the address. numba then leaves it to run time."""
        is_numeric = isinstance(other, (OpaqueAddress, numbers.Number, np.ndarray, np.generic))
        if is_numeric and other is not self:
            raise TypeError("an address is known only at run time")
        return other is self

    __hash__ = object.__hash__

    def __deepcopy__(self, memo: object) -> OpaqueAddress:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("an address is known only at run time")


def opaque(address: Address) -> OpaqueAddress:
    """Return what numba is shown in place of an address."""
    return _opaque.setdefault(id(address), OpaqueAddress(address))


def has_integer_address(program: Program) -> bool:
    """Whether a program reads an address as an integer."""
    return Address in map(type, program.objects)


@HOOKS.in_session("numba.core.base:BaseContext.get_constant_generic")
def _lower_into_cell(
    session: CompilationSession, original: Any, context: Any, builder: Any, ty: Any, val: Any
) -> Any:
    """Have the code read a C function or an opaque address from a cell that names its source."""
    if type(val) is OpaqueAddress:
        loaded = _load_cell(context, builder, val._address.value, val._address)
        # `locals`, or another assignment to the same variable, can give it any type.
        number = builder.ptrtoint(loaded, context.get_value_type(val._numba_type_))
        return context.cast(builder, number, val._numba_type_, ty)
    if isinstance(val, Dispatcher):
        _functions[id(val)] = val
    is_function = isinstance(ty, (types.ExternalFunctionPointer, types.FunctionType))
    if not is_function or not values.is_c_function(val):
        return original(context, builder, ty, val)
    add_numbas_cell = context.add_dynamic_addr

    def add_cell(builder: Any, intaddr: int, info: str) -> Any:
        if intaddr == id(val):
            return add_numbas_cell(builder, intaddr, info)
        loaded = _load_cell(context, builder, intaddr, val)
        if intaddr and isinstance(ty, types.FunctionType):
            # This removes numba's code for a null address, which could not be loaded without numba.
            for promise in ("nonnull", "noundef"):
                loaded.set_metadata(promise, builder.module.add_metadata([]))
        return loaded

    context.add_dynamic_addr = add_cell
    try:
        return original(context, builder, ty, val)
    finally:
        del context.add_dynamic_addr


@HOOKS.in_session("numba.core.base:BaseContext.add_dynamic_addr")
def _note_origin(
    session: CompilationSession, original: Any, context: Any, builder: Any, intaddr: int, info: str
) -> Any:
    """Find the C function whose address an extension puts into a cell, or else note the line."""
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).startswith("warmjit."):
        frame = frame.f_back
    if frame and purity.is_foreign_code(frame.f_globals):
        _makers[intaddr] = places.of_code(frame.f_code, frame.f_globals, ["add_dynamic_addr"])
        sources = [each for each in _converted_in(frame) if _address_or_none(each) == intaddr]
        if context.allow_dynamic_globals and len({*map(id, sources)}) == 1:
            return _load_cell(context, builder, intaddr, sources[0])
    return original(context, builder, intaddr, info)


def _converted_in(frame: FrameType) -> list[object]:
    """Return the C functions that a call has at hand, if its code takes the address of any."""
    names = frame.f_code.co_names
    if "get_pointer" not in names and not {"cast", "c_void_p"}.issubset(names):
        return []
    held = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
    return [each for each in held if values.is_c_function(each)]


def maker_of(address: int) -> str | None:
    """Say where an extension has put this address into a cell, if one has."""
    return _makers.get(address)


def _load_cell(context: Any, builder: Any, address: int, source: object) -> Any:
    vars(context._codelib_stack[-1]).setdefault(_SOURCES, []).append(source)
    name = f"{CELL}{int(address):x}.from.{id(source):x}"
    cell = cgutils.add_global_variable(builder.module, cgutils.voidptr_t, name)
    cell.linkage = "linkonce"  # LLVM may not assume the value of such a variable.
    cell.initializer = cgutils.intp_t(int(address)).inttoptr(cgutils.voidptr_t)
    return builder.load(cell)


def names_source(cell: str) -> bool:
    """Whether a cell holds a C function or an opaque address, and not an object of numba's."""
    return _SOURCE.search(cell) is not None


def function_at(address: int) -> FunctionType | None:
    """Return the Python function of the jitted function that a cell refers to, if it does."""
    return getattr(_functions.get(address), "py_func", None)


def reference_for(cell: str, address: int, program: Program) -> list[Any] | None:
    """Return how the loader finds the C function or integer in a cell, if any process can.

    Where the address could have come from several places, the loader checks that they still agree.
    """
    source = _SOURCE.search(cell)
    held = [*_held_at(address, program)]
    found = [place for each, place in held if source and id(each) == int(source[1], 16)]
    if not found:
        # Extension code has made this pointer. It can have learnt the address of a `cfunc` only
        # from that object, and that of an export from the export's name or from another pointer.
        found = [[pickles.CYTHON_EXPORT, *name] for name in cython_exports.names_of(address)]
        if found or any(_is_callback(each) for each, _ in held):
            found += [place for _, place in held]
    return [pickles.AGREEING, *found] if len(found) > 1 else next(iter(found), None)


def _held_at(address: int, program: Program) -> Iterator[tuple[object, list[Any]]]:
    """Yield each source that the program holds for an address, with the reference to it."""
    for group, referents in program.referents.items():
        frozen = {id(each.owner) for each in referents if type(each) is Pointer}
        for index, each in enumerate(referents):
            is_source = type(each) in (Pointer, Address) or values.is_c_function(each)
            if is_source and id(each) not in frozen and _address_or_none(each) == address:
                yield each.owner if type(each) is Pointer else each, [pickles.POINTER, group, index]


def _address_or_none(function: object) -> int | None:
    try:
        return pointers.address_of(function)
    except values.Uncacheable:
        return None


def _is_callback(value: object) -> bool:
    return isinstance(value, values.Callback) or library.is_numba_callback(value)
