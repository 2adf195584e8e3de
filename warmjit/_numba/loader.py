"""Makes a stored entry callable. Cold and warm calls both come through here.

Machine code refers to the program's objects, such as a closure's large array or C function,
through cells that the loader fills. All functions that would fill them alike share one copy of the
code. Once nothing can run a copy any more, it lets go of those objects and serves the next
function.

No copy is ever unmapped, because arrays and strings that the code has made can point into it.
"""

from __future__ import annotations

import ctypes
import importlib
import sys
import weakref
from collections.abc import Hashable, Mapping, Sequence
from hashlib import sha256
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from warmjit._base import stats
from warmjit._base.imports import import_whole
from warmjit._numba import c_modules, image, pickles, runtime
from warmjit._program.function import Function, Jitted
from warmjit._program.program import Program
from warmjit._program.request import Unloadable

if TYPE_CHECKING:
    from warmjit._cache.entry_file import StoredEntry

#: The values of a manifest's `views`, which says where views of the program's arrays can end up:
#: in results that Python is given, or also in containers of numba's, where we cannot follow them.
RETURNED, STORED = "returned", "stored"
#: The option that marks the function of a `warmjit.cfunc`, which Python cannot call.
ONLY_FOR_C = "no_cpython_wrapper"
#: numba's name for the code of each identity of a ufunc.
_UFUNC_IDENTITIES = {
    None: "PyUFunc_None",
    0: "PyUFunc_Zero",
    1: "PyUFunc_One",
    "reorderable": "PyUFunc_ReorderableNone",
}

#: The address for a cell, and the objects that must outlive it.
_Resolved = tuple[int | None, list[object]]

#: The copies that nothing uses, by their code.
_spare: dict[Hashable, list[_Copy]] = {}
#: The instances that are in use, by their code and what they are bound to.
_instances: weakref.WeakValueDictionary[Hashable, _Instance] = weakref.WeakValueDictionary()
#: What must live as long as the process, or as long as some arrays, by their ids.
_permanent: dict[Hashable, object] = {}


class CpuManifest(NamedTuple):
    """What the loader needs to know about an entry's object code. Every field is valid JSON."""

    #: A fingerprint of the installed plugins of numba, if one could be taken.
    plugins: str | None = None
    #: For the loop of a ufunc: the NumPy type number of each of its arguments and results.
    loop: Sequence[int] | None = None
    #: For an adopted function or a `cfunc`: the symbols through which compiled code calls it.
    exports: Mapping[str, str] = {}
    entry_point: str = ""
    #: The symbols that the code needs from the process, and those that the loader needs from it.
    imports: Any = ()
    symbols: Sequence[str] = ()
    #: For each cell that the loader fills: the kind of address, and where its object is found.
    cells: Mapping[str, Sequence[Any]] = {}
    #: How to map the flattened image, if the entry has one.
    layout: Any = None
    #: Whether the code has variables of its own, so that functions cannot share a copy.
    has_state: bool = False
    #: RETURNED or STORED, if views of the program's arrays can outlive a call.
    views: str | None = None


def manifest_of(entry: StoredEntry) -> CpuManifest:
    """Return the manifest of an entry for the CPU."""
    return CpuManifest(**entry.manifest.for_loader)


class _Copy:
    """One copy of an entry's code in memory."""

    def __init__(self, entry: StoredEntry) -> None:
        manifest = manifest_of(entry)
        self.callbacks = pickles.Callbacks()
        layout = manifest.layout
        linked = layout and image.link(entry.artifacts, layout, self.callbacks)
        if not linked:
            import_whole("numba")
            from warmjit._numba import llvm_loader

            code, symbols = entry.artifacts["object"], manifest.symbols
            linked = llvm_loader.link(code, manifest.imports, symbols, self.callbacks)
            stats.count("numba_loads")
        self.addresses: dict[str, int] = linked[0]
        keep_for_ever((linked[1], self.callbacks))

    def fill(self, symbol: str, address: int | None) -> None:
        """Write an address into one of the code's cells."""
        ctypes.c_void_p.from_address(self.addresses[symbol]).value = address


class _Lease:
    """Gives a copy back for reuse when it is destroyed."""

    def __init__(self, copy: _Copy, spare: list[_Copy]) -> None:
        self._copy, self._spare = copy, spare

    def __del__(self) -> None:
        self._spare.append(self._copy)


class _Instance:
    """A copy of an entry's code, bound to the objects of one program."""

    def __init__(self, entry: StoredEntry, spare: list[_Copy], objects: pickles.Objects) -> None:
        try:
            self.copy = spare.pop()
        except IndexError:
            self.copy = _Copy(entry)
        # The garbage collector does not look into an array. So the lease outlasts the finalizers
        # of whatever is collected with this instance, and those may still run the code.
        self._lease = np.array(_Lease(self.copy, spare), object)
        self._objects = objects
        #: The objects that the code's cells refer to. Arrays are here only if views can escape.
        self.bound: list[object] = []
        self._environments = [self._environment(*each) for each in objects.environments.items()]
        self.copy.callbacks.bind(objects)

    def _environment(self, symbol: str, constants: list[Any]) -> object:
        """Make the object in which a compiled function finds its constants, and bind it."""
        # A running generator, and a view of a global array, keep their environment alive.
        environment = c_modules.extension("numba._dynfunc").Environment({"instance": self})
        environment.consts.extend(constants)
        self.copy.fill(symbol, id(environment))
        return environment


class LoadedCode:
    """Machine code that is called by its address. It can run for as long as this object lives."""

    def __init__(
        self,
        entry_point: Any,
        addresses: Mapping[str, int],
        owner: object,
        arrays: Sequence[object],
    ) -> None:
        #: A function for Python to call, or the address of a ufunc's loop.
        self.entry_point = entry_point
        #: Where compiled code calls it, by convention: "c" and "numba".
        self.addresses = addresses
        self._owner, self._arrays = owner, arrays
        self._is_exposed = False

    def expose(self) -> None:
        """Keep the code for holders of its bare address, for as long as its arrays live.

        That is what numba promises of a `cfunc`, or of a function in a typed list.
        """
        if not self._is_exposed:
            self._is_exposed = True
            if self._arrays:
                _keep_with(self._arrays, self._owner)
            else:
                keep_for_ever(self._owner)


def keep_for_ever(value: object) -> None:
    """Keep an object alive for the rest of the process."""
    _permanent[id(value)] = value


def load(entry: StoredEntry, program: Program) -> Any:
    """Return a function that takes the entry's arguments by position, and does not check them.

    For the loop of a ufunc, a `cfunc` and an adopted function, return a LoadedCode.
    """
    manifest = manifest_of(entry)
    cells = {name: _resolve(program, *reference) for name, reference in manifest.cells.items()}
    arrays = [
        each for _, owners in cells.values() for each in owners if isinstance(each, np.ndarray)
    ]
    instance = _instance(entry, program, cells)
    addresses = instance.copy.addresses
    exports = {role: addresses[name] for role, name in manifest.exports.items()}
    entry_point = addresses[manifest.entry_point]
    return runner(entry.name, entry_point, manifest.loop is not None, exports, instance, arrays)


def for_caller(code: Any, function: Function) -> Any:
    """Return loaded code in the form that a function's own wrapper takes.

    A function of a frozen package can have numba's meaning, and yet one of warmjit's wrappers.
    """
    is_called = function.is_adopted and not function.loop and isinstance(function.wrapper, Jitted)
    return code.entry_point if is_called and isinstance(code, LoadedCode) else code


def runner(
    name: str,
    entry_point: int,
    is_loop: bool,
    exports: Mapping[str, int],
    owner: object,
    arrays: Sequence[object],
) -> Any:
    """Wrap code in memory as `load` does. The result keeps `owner` and `arrays` alive."""
    if is_loop:
        return LoadedCode(entry_point, {}, owner, arrays)
    dynfunc = c_modules.extension("numba._dynfunc")
    name = name.encode(errors="replace").decode()
    function = dynfunc.make_function(
        sys.modules[__name__], name, "", entry_point, dynfunc.Environment({}), (owner, arrays)
    )
    return LoadedCode(function, exports, owner, arrays) if exports else function


def make_ufunc(
    function: Function, inputs: int, outputs: int, loops: Sequence[tuple[LoadedCode, StoredEntry]]
) -> Any:
    """Return a NumPy ufunc for a vectorized function, given the code and entry of each loop."""
    internal = c_modules.extension("numba.np.ufunc._internal")
    loop, py_func = function.loop, function.py_func
    assert loop is not None
    identity = getattr(internal, _UFUNC_IDENTITIES[loop.identity])
    codes = [code for code, _ in loops]
    types = [manifest_of(entry).loop for _, entry in loops]
    if loop.layout is None and not loop.parallel:
        # Built this way, as in numba, the first loop that will do wins over an exact match.
        holder = internal._DUFunc(SimpleNamespace(py_func=py_func), identity=identity)
        for code, numbers in zip(codes, types, strict=True):
            holder._add_loop(code.entry_point, numbers)
        try:
            holder.ufunc._warmjit_loops = codes
        except AttributeError:  # Before NumPy 2.2, nothing can be kept on a ufunc.
            for code in codes:
                keep_for_ever(code)
        return holder.ufunc
    wrapper: Any = function.wrapper
    return internal.fromfunc(
        wrapper.__name__,
        wrapper.__doc__,
        [code.entry_point for code in codes],
        types,
        inputs,
        outputs,
        [None] * len(loops),
        codes,
        identity,
        *(() if loop.layout is None else (loop.layout, loop.writable)),
    )


def _instance(entry: StoredEntry, program: Program, cells: Mapping[str, _Resolved]) -> _Instance:
    """Return a copy of an entry's code that is bound to a program, sharing one where it can."""
    manifest = manifest_of(entry)
    objects, references = pickles.load(entry.artifacts["pickles"], program)
    imports = runtime.addresses_of(manifest.imports)  # A program can bind a symbol anew.
    code = sha256(entry.artifacts["object"]).digest(), *imports.values()
    values = [each for _, owners in cells.values() for each in owners]
    # Of two objects with the address of one C function, it may be only one that keeps it valid.
    owners = [id(value) for value in values if not isinstance(value, np.ndarray)]
    key = code, *[address for address, _ in cells.values()], *owners, *references.identities
    # A variable that an intrinsic has put into the code belongs to one function alone.
    is_shared = not manifest.has_state
    if is_shared and (instance := _instances.get(key)):
        return instance
    instance = _Instance(entry, _spare.setdefault(code, []) if is_shared else [], objects)
    instance.bound += references.objects
    instance.bound += [v for v in values if manifest.views or not isinstance(v, np.ndarray)]
    for name, (address, _) in cells.items():
        instance.copy.fill(name, address)
    if manifest.exports:
        objects.share()
    if manifest.views == STORED or (is_shared and not values and not references.objects):
        keep_for_ever(instance)
    return _instances.setdefault(key, instance) if is_shared else instance


def _resolve(program: Program, kind: str, *place: Any) -> _Resolved:
    """Return the address that belongs in a cell, and the objects that must outlive it."""
    if kind == pickles.SYMBOL:
        return runtime.address_of(place[0]), []
    if kind == pickles.CYTHON_EXPORT:
        from warmjit._program import cython_exports

        return cython_exports.address_of(*place), []
    if kind == pickles.POINTER:
        from warmjit._program import pointers

        held = program.referents[place[0]][place[1]]
        return pointers.address_of(held), [held]
    if kind == pickles.AGREEING:
        found = [_resolve(program, *reference) for reference in place]
        if len({address for address, _ in found}) > 1:
            raise Unloadable("its machine code takes two C functions for one, and now they differ")
        return found[0][0], [each for _, owners in found for each in owners]
    if kind == pickles.FUNCTION:
        value: Any = program.snapshots[place[0]].function.wrapper
    else:
        value = program.referents[place[0]][place[1]]
    if kind == pickles.BOX:
        boxing = importlib.import_module("numba.experimental.jitclass.boxing")
        value = boxing._specialize_box(value.instance_type)
    return value.ctypes.data if kind == pickles.DATA else id(value), [value]


def _keep_with(arrays: Sequence[object], owner: object) -> None:
    """Keep `owner` alive until one of the arrays is destroyed."""
    key = id(owner), *map(id, arrays)
    watchers = [weakref.ref(array, lambda _: _permanent.pop(key, None)) for array in arrays]
    _permanent[key] = owner, watchers
