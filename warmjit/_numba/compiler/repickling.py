"""Pickles again the objects that numba has pickled into the code, so that they can be stored.

numba's pickles hold this machine's paths, and copies of the classes of `__main__`, which in
another process would be other classes than the user's.
"""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import os
import pickle
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import llvmlite.ir
from numba.core import dispatcher, environment, ir, serialize
from numba.core.bytecode import FunctionIdentity

from warmjit._numba import pickles
from warmjit._numba.extensions.stored_queries import ToolchainOnly
from warmjit._program import bytecode
from warmjit._program.program import Reach
from warmjit._program.values import Uncacheable

_ENVIRONMENT = "_ZN08NumbaEnv"
_PICKLE = ".const.pickledata."


def repickle(module: Any, program: Reach, bindings: Mapping[bytes, Any]) -> tuple[bytes, list[str]]:
    """Return a module's objects for `pickles.load`, and a description of each exception in it.

    `bindings` say what the pickles in the code of records stand for.
    """
    embedded, environments = {}, {}
    for data in embedded_pickles(module):
        name = pickles.name_of(data)
        # A pickle that numba could not read either fails only if the code ever needs it.
        with contextlib.suppress(AttributeError, RecursionError):
            value = known.value if (known := bindings.get(name)) else unpickle(data)
            embedded[name] = relocate(value, program)
    for variable in module.global_variables:
        if variable.name.startswith(_ENVIRONMENT):
            found = environment.lookup_environment(variable.name)
            if found is not None:
                environments[variable.name] = list(found.consts)
    file = io.BytesIO()
    _EntryPickler(file, program).dump((embedded, environments))
    return file.getvalue(), [text for value in embedded.values() for text in _exception_text(value)]


def embedded_pickles(module: Any) -> Iterator[bytes]:
    """Yield the pickles that numba has put into a module."""
    for variable in module.global_variables:
        if variable.name.startswith(_PICKLE) and ".sha1" not in variable.name:
            yield _initializer(str(variable))


def unpickle(data: bytes) -> Any:
    """Read one of numba's pickles without changing the user's classes."""
    return _NumbaUnpickler(data).load()


def pickle_type(kind: Any, program: Reach) -> bytes | None:
    """Pickle a numba type for `pickles.read`. Return None if it would not come back the same."""
    try:
        data = pickle_strictly(kind, program)
        return data if pickles.read(data, program) == kind else None
    except Exception:  # Pickling runs the user's code.
        return None


def pickle_strictly(value: Any, program: Reach) -> bytes:
    """Pickle a value that holds only the toolchain's objects and the program's, or else raise."""
    file = io.BytesIO()
    _StrictPickler(file, program).dump(value)
    return file.getvalue()


def _exception_text(value: Any) -> list[str]:
    """Describe the class and constant arguments of `value`, if it is an exception to raise."""
    match value:
        case (type() as kind, args, _) if issubclass(kind, BaseException):
            plain = [arg for arg in args or () if isinstance(arg, (str, int, float))]
            # Some of numba's own messages name a place in the source, or a symbol.
            return [re.sub(r"\S*[/\\]\S*|\.py\W+\d+|(0x|_ZN|#)\w+", "", f"{kind.__name__} {plain}")]
    return []


def _initializer(definition: str) -> bytes:
    """Return the bytes in LLVM's definition of a string constant."""
    text = definition[definition.index(' c"') + 3 : definition.rindex('"')].encode()
    return re.sub(rb"\\(\\|[0-9A-F]{2})", _unescape, text)


def _unescape(match: re.Match[bytes]) -> bytes:
    return b"\\" if match[1] == b"\\" else bytes([int(match[1], 16)])


class _Reference(NamedTuple):
    """Something that the loading process supplies: see `pickles.load`."""

    identifier: tuple[Any, ...]


def relocate(value: Any, program: Reach) -> Any:
    """If `value` is an exception to raise, make its place relative to the function's code."""
    match value:
        case (type() as kind, tuple(args), (str(name), str(filename), int(line))):
            if issubclass(kind, BaseException):
                for owner, code in _functions_from(filename, program):
                    if line in (lines := bytecode.lines(code)):
                        place = pickles.PLACE, name, owner, lines.index(line)
                        return kind, args, _Reference(place)
                return kind, args, (name, os.path.basename(filename), line)
    return value


def _functions_from(filename: str, program: Reach) -> Iterator[tuple[Any, CodeType]]:
    """Yield the code of the program's functions from a file, each after its place in the program.

    The place of a snapshot is its index. That of extension code is its group and its index there.
    """
    for index, snapshot in enumerate(program.snapshots):
        if snapshot.code.co_filename == filename:
            yield index, snapshot.code
    for group, referents in program.referents.items():
        for index, each in enumerate(referents):
            if type(each) is FunctionType and each.__code__.co_filename == filename:
                yield (group, index), each.__code__


class _NumbaUnpickler(pickle.Unpickler):
    """Reads one of numba's pickles without changing the user's classes."""

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data))

    def find_class(self, module: str, name: str) -> Any:
        """Find a global, but disarm the function that restores the state of a class."""
        # cloudpickle finds the user's live class again; keep it from overwriting the methods.
        if name == "_class_setstate":
            return lambda kind, state: kind
        return super().find_class(module, name)


class _EntryPickler(serialize.NumbaPickler):  # type: ignore[misc]
    """Pickles as numba does, but with references in place of the program's own objects."""

    def __init__(self, file: io.BytesIO, program: Reach) -> None:
        super().__init__(file, protocol=5)
        self._program = program

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        """Return the reference to a value that the loading process supplies, or else None."""
        return _reference_to(value, self._program)

    def reducer_override(self, value: Any) -> Any:
        """Store a block in object mode as numba's IR, without what ties it to this process."""
        if isinstance(value, dispatcher.LiftedCode):
            # Under its old name, numba would hand out a block that has another function's cells.
            states = value._reduce_states() | {"uuid": _Reference((pickles.NEW_NAME,))}
            return functools.partial(type(value)._rebuild, **states), ()
        if isinstance(value, ir.Global):
            return ir.Global, (value.name, None, value.loc)  # It is looked up as the block runs.
        if isinstance(value, FunctionIdentity):
            return FunctionIdentity.from_function, (self._function_in_same_module(value.func),)
        return super().reducer_override(value)

    def _function_in_same_module(self, function: FunctionType) -> Any:
        """Return any function of the program from the same module. numba needs only the module."""
        program = self._program
        for index, snapshot in enumerate(program.snapshots):
            if snapshot.module and snapshot.module == function.__module__:
                return _Reference((pickles.PY_FUNC, index))
        for other in itertools.chain(*program.referents.values()):
            if isinstance(other, FunctionType) and other.__globals__ is function.__globals__:
                if other.__module__ == function.__module__:
                    return other
        raise Uncacheable("it enters object mode from generated code")


class _StrictPickler(ToolchainOnly):
    """Pickles with references in place of the program's classes and functions, and copies none."""

    def __init__(self, file: io.BytesIO, program: Reach) -> None:
        super().__init__(file, protocol=5)
        self._program = program

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        """Return the reference to a value that the loading process supplies, or else None."""
        return _reference_to(value, self._program)


def _reference_to(value: object, program: Reach) -> tuple[Any, ...] | None:
    if isinstance(value, _Reference):
        return value.identifier
    if isinstance(value, llvmlite.ir.Value) or value is pickles.PLACEHOLDER:
        return (pickles.RUN_TIME_VALUE,)
    if isinstance(value, (str, bytes, int, float)):
        return None
    place = program.place_of(value)
    return place and (pickles.OBJECT, *place)
