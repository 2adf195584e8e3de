"""Compiles one request for the CPU."""

from __future__ import annotations

import linecache
import re
import time
import warnings
from typing import Any

import numba
from numba.core import compiler_lock, errors, types

from warmjit._codegen.cpu import elf, numba_hooks, objects, units
from warmjit._errors import CompileError, message, place
from warmjit._program.function import Function
from warmjit._program.request import Compiled, Request
from warmjit._program.snapshot import Snapshot
from warmjit._specialize import narrowing, residual
from warmjit._specialize.carrying import Variant
from warmjit._types.model import type_of

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def compile_request(request: Request) -> Compiled:
    root = request.program.root
    if numba.config.DISABLE_JIT:
        what = "numba cannot compile while NUMBA_DISABLE_JIT is set."
        raise root.function.error(what, f"unset it, or call {root.__name__}.py_func.")
    start = time.perf_counter()
    with compiler_lock.global_compiler_lock, warnings.catch_warnings():
        # numba says this of any tuple of jitted functions, even one that it never builds.
        warnings.filterwarnings("ignore", "First-class function type feature is experimental")
        builder = units.Builder()
        try:
            light = {name: type_of(value) for name, value in request.arguments.items()}
            unit = builder.build(Variant(root, request.constants, light))
            signature = _signature(request, builder)
            specialized = time.perf_counter()
            unit.dispatcher.compile(signature)
        except CompileError:
            raise
        except Exception as error:  # numba reports faults in user code with many classes.
            raise _translate(error, root.function, request) from None
        result = unit.dispatcher.overloads[signature]
        _check_result(result.signature.return_type, root.function)
        reached = builder.reached()
        if request.released and any(_could_differ(other) for _, other in reached):
            raise narrowing.WouldDiffer
        compiled = time.perf_counter()
        artifacts, manifest, gap = _package(result, [other for _, other in reached], request)
    shown = unit.residual or residual.specialize(unit.variant, kernel=False)
    callees = [(name, other.residual) for name, other in reached[1:] if other.residual]
    return Compiled(
        source=residual.source_text(shown, callees) if shown else None,
        return_type=str(numba_hooks.plain_type(result.signature.return_type)),
        artifacts=artifacts,
        manifest=manifest,
        timings={
            "specialize": specialized - start,
            "numba": compiled - specialized,
            "package": time.perf_counter() - compiled,
        },
        report=residual.total_counts(other.residual for _, other in reached if other.residual),
        gap=gap,
        runner=result.entry_point if gap else None,
    )


def _signature(request: Request, builder: units.Builder) -> tuple[Any, ...]:
    program = request.program
    function = program.root.function
    kinds = {
        name: numba.typeof(builder.argument(program.with_snapshots(value)))
        for name, value in request.arguments.items()
    }
    if function.variadic and (rest := function.parameters[-1]) in kinds:
        kinds[rest] = types.StarArgTuple(tuple(kinds[rest]))
    return tuple(kinds.values())


def _could_differ(unit: units.Unit) -> bool:
    options = unit.variant.snapshot.function.options
    if options["fastmath"]:
        return True  # A constant lets the optimizer round differently.
    results = unit.dispatcher.overloads.values()
    unified = {name for result in results for name in result.metadata[numba_hooks.UNIFIED]}
    if options["inline"] == "always":
        unified.add(narrowing.UNNAMED)  # It is typed as part of its caller, under other names.
    return unit.residual is not None and narrowing.could_narrow(unit.residual, unified)


def _package(
    result: Any, reached: list[units.Unit], request: Request
) -> tuple[dict[str, bytes], dict[str, Any], str | None]:
    """The artifacts, the manifest, and why they cannot be stored if so."""
    try:
        if request.program.gaps:
            raise objects.Unstorable(request.program.gaps[0])
        others = [other for unit in reached for other in unit.dispatcher.overloads.values()]
        code = objects.extract(result, others, request.program)
    except objects.Unstorable as reason:
        return {"object": result.library._get_compiled_object()}, {}, str(reason)
    artifacts = {"object": code.data, "pickles": code.pickled}
    manifest: dict[str, Any] = {
        "entry_point": result.fndesc.llvm_cpython_wrapper_name,
        "imports": code.imports,
        "layout": None,
    }
    wanted = {manifest["entry_point"], *code.environments}
    if not code.needs_numba and (image := elf.flatten(code.data, wanted)):
        artifacts |= {"image": image.data, "relocations": image.relocations}
        manifest["layout"] = image.layout
    return artifacts, manifest, None


def _check_result(kind: Any, function: Function) -> None:
    if units.is_stand_in(getattr(kind, "instance_class", None)):
        what = f"`{function.name}` returns a dataclass, which compiled code cannot build."
        raise CompileError(message(function.where, what, "return its fields, or a named tuple."))
    if isinstance(kind, types.Dispatcher):
        what = f"`{function.name}` returns a jitted function, which is not supported."
        raise CompileError(message(function.where, what, "choose the function in Python."))
    inner = [getattr(kind, name, None) for name in ("dtype", "type", "value_type", "yield_type")]
    for item in kind if isinstance(kind, types.BaseTuple) else inner:
        if isinstance(item, types.Type):
            _check_result(item, function)


def _translate(error: Exception, function: Function, request: Request) -> CompileError:
    text = _COLOUR.sub("", str(error)).strip()
    text = re.sub(r"^Failed in nopython mode pipeline.*\n|\nDuring: Pass .*", "", text, flags=re.M)
    where, excerpt = function.where, ""
    location = getattr(error, "loc", None)
    if location is not None and location.filename == function.py_func.__code__.co_filename:
        where = place(location.filename, location.line)
        line = linecache.getline(location.filename, location.line).strip()
        excerpt = f"    {line}\n" if line and line not in text else ""
    fix = "keep to the Python and NumPy that numba.njit supports."
    if isinstance(error, errors.ForceLiteralArg):
        text, fix = "it needs an argument as a constant.", "name that argument in `specialize`."
    elif "unify" in text:
        fix = "give the branches one type, or name what chooses between them in `specialize`."
    what = f"numba cannot compile {request.call_text()}:\n{text.strip()}"
    return CompileError(message(where, what, fix, excerpt))


def function_type(snapshot: Snapshot) -> Any:
    """The numba type through which other numba code can call a function of ours."""
    with compiler_lock.global_compiler_lock:
        return types.Dispatcher(units.Builder().argument(snapshot))
