"""Turns one of numba's compile results into the contents of a record, and back.

The code is LLVM bitcode, optimized and with its callees linked in, just as numba would hand it to a
caller. The symbols in it are unique among all processes (see `session`), so any records can be
linked together.

numba pickles exceptions into the code, with their classes and their places in the source. A record
stores beside each such pickle what it refers to in the function's `Scope`. A `Binding` is that
pickle's meaning in this process.
"""

from __future__ import annotations

import os
import pickle
import zlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
from numba.core import compiler, environment, funcdesc, types, typing
from numba.core.registry import cpu_target

from warmjit._cache.entry_file import StoredEntry
from warmjit._numba import pickles
from warmjit._numba.compiler import arrays, levels, libraries, objects, repickling
from warmjit._numba.compiler.libraries import DeferredLibrary
from warmjit._numba.compiler.records.keys import Scope
from warmjit._numba.compiler.session import CompilationSession
from warmjit._numba.environment import calls_blas
from warmjit._numba.extensions import callbacks
from warmjit._program import library as toolchain
from warmjit._program import values
from warmjit._program.values import Uncacheable

#: The fields of a function's descriptor that are stored as they are.
_FIELDS = ("qualname", "unique_name", "args", "inline", "noalias", "env_name", "abi_tags", "uid")
_THIS_PROCESS = os.urandom(8).hex()


@dataclass(frozen=True, eq=False)
class Binding:
    """The object that one of numba's pickles in a record's code stands for in this process."""

    value: Any
    #: Equal for bindings to the same classes and places.
    identities: list[Hashable]
    #: Whether numba would unpickle something else, as it would after the function's lines moved.
    is_displaced: bool


def has_displaced_pickles(library: Any) -> bool:
    """Whether code would raise a wrong exception unless it is loaded from an entry."""
    held = (x for each in libraries.linked([library]) for x in getattr(each, "kept_alive", ()))
    return any(type(each) is Binding and each.is_displaced for each in held)


class Encoder:
    """Encodes the results of one compile."""

    def __init__(self, session: CompilationSession) -> None:
        self._session = session
        #: The names of the pickles that refer to nothing of the user's.
        self._plain: set[bytes] = set()

    def encode(self, result: Any, scope: Scope) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the fields of a record's manifest, and its artifacts. Raises Uncacheable."""
        description, parts = result.fndesc, _with_homes(result.library)
        modules = [each._final_module for each in parts]
        if any(each.has_dynamic_globals or objects.has_state(each) for each in parts):
            raise Uncacheable("its code holds an address or a variable")
        if description.argtypes != result.signature.args or result.lifted:
            raise Uncacheable("it is no plain function")
        if scope.extensions or len(scope.referents) > 1:
            for module in modules:
                objects.check_for_addresses(str(module))
        fields = {name: getattr(description, name) for name in _FIELDS} | {
            "symbol": description.mangled_name,
            "lacks wrappers": result.library.lacks_wrappers,
            "imports": sorted({name for module in modules for name in libraries.imports(module)}),
            "views": arrays.destinations_of(libraries.linked(parts)),
        }
        constants = {x.env_name: [*x.consts] for p in parts for x in libraries.environments(p)}
        shared = constants, [*result.library._reload_init]
        stored = (
            _pickled_return_type(description.restype, scope),
            repickling.pickle_strictly(shared, Scope()),
            self._references(result.library, modules, scope),
        )
        code = zlib.compress(pickle.dumps([each.bitcode for each in parts]), 1)
        return fields, {"bitcode": code, "pickles": pickle.dumps(stored)}

    def _references(
        self, library: DeferredLibrary, modules: Iterable[Any], scope: Scope
    ) -> dict[bytes, tuple[bytes, list[Any]]]:
        """Pickle again the code's pickles that refer to the scope, each with its origin."""
        found, bindings = {}, self._session.bindings
        for data in (data for module in modules for data in repickling.embedded_pickles(module)):
            if (name := pickles.name_of(data)) in self._plain:
                continue
            known = bindings.get(name)
            value = known.value if known else repickling.unpickle(data)
            pickled = repickling.pickle_strictly(repickling.relocate(value, scope), scope)
            value, references = pickles.read_with_references(pickled, scope)
            if not references.objects and not references.places:
                self._plain.add(name)
                continue
            found[name] = pickled, [] if known and known.is_displaced else _origin(references)
            # The same bytes must not come to mean something else, when the record is linked here.
            binding = known or Binding(value, references.identities, False)
            library.kept_alive.append(bindings.setdefault(name, binding))
        return found


def decode(
    record: StoredEntry,
    args: tuple[Any, ...],
    scope: Scope,
    session: CompilationSession,
    may_be_displaced: bool,
) -> Any:
    """Return the compile result in a record, without an entry point. Raises Uncacheable."""
    fields = record.manifest.for_loader
    pickled_type, shared, references = pickle.loads(record.artifacts["pickles"])
    bindings = {
        name: _binding(name, pickled, origin, scope, session)
        for name, (pickled, origin) in references.items()
    }
    if not may_be_displaced and any(each.is_displaced for each in bindings.values()):
        raise Uncacheable("its exceptions have moved")
    constants, initializers = pickle.loads(shared)
    for initialize in initializers:
        initialize()
    if not all(map(llvm.address_of_symbol, fields["imports"])):
        raise Uncacheable("it calls a function that this process lacks")
    if calls_blas(fields["imports"]):
        from numba.np import linalg

        # Without SciPy these raise, as they would in a compile. The code would abort the process.
        linalg.ensure_blas()
        linalg.ensure_lapack()
    return_type = pickles.read(pickled_type, scope)
    parts = []
    for bitcode in pickle.loads(zlib.decompress(record.artifacts["bitcode"])):
        parts.append(levels.deferred_library(session, record.name))
        parts[-1].fill(bitcode)
    library, *library._linking_libraries = parts
    library.lacks_wrappers = fields["lacks wrappers"]
    library._reload_init.update(initializers)
    arrays.add_destinations(library, fields["views"])
    environments = {name: _environment(name, each) for name, each in constants.items()}
    library.kept_alive += [*environments.values(), *bindings.values()]
    session.bindings.update(bindings)
    description = _descriptor(fields, args, return_type)
    return compiler.compile_result(
        typing_context=cpu_target.typing_context,
        target_context=cpu_target.target_context,
        library=library,
        environment=environments.get(description.env_name),
        fndesc=description,
        signature=typing.signature(return_type, *args),
        objectmode=False,
        lifted=(),
        metadata={},
        reload_init=initializers,
    )


def _with_homes(library: Any) -> list[Any]:
    """Return a library, and then those that have the functions which it calls recursively."""
    found = [library]
    for each in found:
        if not isinstance(each, DeferredLibrary):
            raise Uncacheable("it recurses through a function that has no record")
        for cell in libraries.open_cells(each._final_module):
            if not libraries.home_of(cell, found):
                found.append(libraries.home_of(cell, libraries.linked([library])))
    return found


def _pickled_return_type(kind: Any, scope: Scope) -> bytes:
    # A generator's type names its function. An extension's types may be made as they are needed.
    is_portable = " at 0x" not in str(kind) and not callbacks.holds_foreign_type(kind)
    if is_portable and not isinstance(kind, types.Generator):
        if pickled := repickling.pickle_type(kind, scope):
            return pickled
    raise Uncacheable(f"it returns {values.without_addresses(str(kind))}")


def _origin(references: pickles.References) -> list[Any]:
    """Return what is equal in two processes if numba's own pickle is right for both."""
    names = [
        "named" if _is_importable(each) else f"{_THIS_PROCESS} {id(each)}"
        for each in references.objects
    ]
    return [*references.places, *names]


def _is_importable(value: Any) -> bool:
    return toolchain.is_named(value) and value.__module__ != "__main__"


def _binding(
    name: bytes, pickled: bytes, origin: list[Any], scope: Scope, session: CompilationSession
) -> Binding:
    """Return what a pickle stands for in a scope. Raises Uncacheable."""
    value, references = pickles.read_with_references(pickled, scope)
    known: Binding | None = session.bindings.get(name)
    if known and known.identities != references.identities:
        raise Uncacheable("its code is already linked for another function with the same text")
    return known or Binding(value, references.identities, origin != _origin(references))


def _environment(name: str, constants: list[Any]) -> Any:
    """Return the object that holds the constants of one function in the code."""
    found = environment.lookup_environment(name)
    if found is None:
        found = environment.Environment._memo[name] = environment.Environment({})
        found.consts[:], found.env_name = constants, name
    return found


def _descriptor(fields: Mapping[str, Any], args: tuple[Any, ...], return_type: Any) -> Any:
    return funcdesc.PythonFunctionDescriptor(
        native=True,
        modname=funcdesc._dynamic_modname,
        doc="",
        typemap=None,
        restype=return_type,
        calltypes=None,
        kws=(),
        argtypes=args,
        mangler=lambda *args, **kwargs: fields["symbol"],
        **{name: fields[name] for name in _FIELDS} | {"args": tuple(fields["args"])},
    )
