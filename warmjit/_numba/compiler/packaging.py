"""Turns what numba has compiled into the artifacts and the manifest of an entry."""

from __future__ import annotations

import pickle
from typing import Any, NamedTuple

import numpy as np

from warmjit._base.timeline import span
from warmjit._numba import loader, pickles, plugins
from warmjit._numba.compiler import arrays, digest, elf, libraries, loops, objects, repickling
from warmjit._numba.compiler.building import Built
from warmjit._numba.compiler.errors import translated_errors
from warmjit._numba.compiler.queries import QueryLog
from warmjit._numba.compiler.session import CompilationSession
from warmjit._program.request import Request


class MachineCode(NamedTuple):
    """numba's library of code for a request, and the symbol that Python or NumPy calls in it."""

    library: Any
    entry_point: str
    #: Only `plugins`, `loop` and `exports` are filled in.
    manifest: loader.CpuManifest


class Package(NamedTuple):
    """The parts of a compile's result that hold its code."""

    artifacts: dict[str, bytes]
    manifest: loader.CpuManifest
    ir_digest: str = ""
    #: For code that cannot be stored: why not, and the object that runs it in this process.
    uncacheable_reason: str | None = None
    loaded: Any = None


def machine_code(request: Request, built: Built) -> MachineCode:
    """Return the code to package. For a ufunc, this first builds the loop around the function."""
    function, result = request.program.root.function, built.result
    manifest = loader.CpuManifest(plugins=plugins.fingerprint())
    if function.loop:
        with translated_errors(request):
            library, symbol, loop_types = loops.build(result, function.loop)
        return MachineCode(library, symbol, manifest._replace(loop=loop_types))
    symbol = result.fndesc.llvm_cpython_wrapper_name
    is_callback = function.is_callback or loader.ONLY_FOR_C in function.options
    if is_callback:
        symbol = result.fndesc.llvm_cfunc_wrapper_name
    with span("llvm"):
        result.library._get_compiled_object()  # Emitting it can show that it cannot be stored.
    if is_callback or function.is_adopted:
        manifest = manifest._replace(exports=_exports(result))
    return MachineCode(result.library, symbol, manifest)


def for_storing(
    code: MachineCode, built: Built, session: CompilationSession, has_extensions: bool
) -> Package:
    """Package code so that another process can load it. Raises Uncacheable."""
    library, program = code.library, built.program
    llvm_ir = str(library._final_module)
    if has_extensions:
        objects.check_for_addresses(llvm_ir)
    cells = objects.cells(library, program, built.units.snapshot_indices)
    other_libraries = _unit_libraries(built) + session.clone_libraries()
    extracted = objects.extract(library, other_libraries, program, session)
    symbols = [code.entry_point, *code.manifest.exports.values(), *extracted.environments, *cells]
    manifest = code.manifest._replace(
        entry_point=code.entry_point,
        imports=extracted.imports,
        cells=cells,
        symbols=[*dict.fromkeys(symbols)],
        has_state=objects.has_state(library),
    )
    artifacts = {"object": extracted.data, "pickles": extracted.pickled}
    if not extracted.needs_numba and (image := elf.flatten(extracted.data, set(symbols))):
        artifacts |= image.artifacts
        manifest = manifest._replace(layout=image.layout)
    if any(kind == pickles.DATA for kind, *_ in cells.values()):
        manifest = manifest._replace(views=_where_views_go(built, library))
    return Package(artifacts, manifest, digest.of(llvm_ir, extracted.exceptions))


def for_this_process(code: MachineCode, built: Built, uncacheable_reason: str) -> Package:
    """Package code that cannot be stored. It runs from the memory where numba has put it."""
    library, function = code.library, built.program.root.function
    artifacts = {"object": library._get_compiled_object()}
    read = [each for each in built.program.objects if isinstance(each, np.ndarray)]
    owner = library, libraries.environments(library)
    if _where_views_go(built, library):  # numba's environments do not hold the arrays.
        loader.keep_for_ever((owner, read))
    address_of = library.get_pointer_to_function
    exports = {convention: address_of(name) for convention, name in code.manifest.exports.items()}
    entry_point = address_of(code.entry_point)
    loaded = loader.runner(function.name, entry_point, bool(function.loop), exports, owner, read)
    return Package(artifacts, code.manifest, "", uncacheable_reason, loaded)


def adoption_artifacts(
    built: Built, session: CompilationSession, log: QueryLog
) -> dict[str, bytes]:
    """Return what a hit of an adopted function needs to leave numba in the state of a compile."""
    if not built.program.root.function.is_adopted:
        return {}
    artifacts = {"types": _pickled_types(built)}
    if calls := _ufunc_calls(built, session, log):
        artifacts["ufunc calls"] = pickle.dumps(calls)
    return artifacts


def _unit_libraries(built: Built) -> list[Any]:
    """Return the libraries of the function and its callees. A recursive call links none of them."""
    return [result.library for _, unit in built.units.reached() for result in unit.clone.results()]


def _where_views_go(built: Built, library: Any) -> str | None:
    found = arrays.where_views_go(built.result.signature, [library, *_unit_libraries(built)])
    return found or (loader.RETURNED if objects.has_state(library) else None)


def _exports(result: Any) -> dict[str, str]:
    """Return the symbols through which compiled code calls a function that it gets as a value."""
    names = {"c": result.fndesc.llvm_cfunc_wrapper_name, "numba": result.fndesc.llvm_func_name}
    defined = {function.name for function in result.library.get_defined_functions()}
    return {convention: name for convention, name in names.items() if name in defined}


def _pickled_types(built: Built) -> bytes:
    """Pickle the return type, and the other argument types that the function calls itself with."""
    root, signature = built.root, built.result.signature
    kinds = [signature.return_type]
    if any(callee is root for _, callee in root.callees):
        kinds += [args for args in root.clone.overloads if args != signature.args]
    return pickle.dumps([repickling.pickle_type(kind, built.program) for kind in kinds])


def _ufunc_calls(
    built: Built, session: CompilationSession, log: QueryLog
) -> list[tuple[int, bytes]]:
    """List the calls that in numba add loops to the user's adopted ufuncs.

    Each is the index of the ufunc's snapshot, and the pickled types of the arguments.
    """
    by_clone = built.units.snapshot_indices(built.program.snapshots)
    by_ufunc = {
        id(unit.ufunc): by_clone.get(id(unit.clone))
        for _, unit in built.units.reached()
        if unit.ufunc and unit.partial.snapshot.function.is_adopted
    }
    if not by_ufunc:
        return []
    typed = {(id(about), query.types) for about, query in log.all_queries()}
    calls = [
        (by_ufunc.get(id(ufunc)), repickling.pickle_type(args, built.program))
        for ufunc, args in session.ufunc_calls
        if (id(ufunc), args) in typed
    ]
    return [(index, data) for index, data in calls if index is not None and data]
