"""Compiles one request for the CPU."""

from __future__ import annotations

import contextlib
import pickle
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import compiler_machinery, errors, types
from numba.core.registry import cpu_target

from warmjit._base.errors import CompileError, Refusal, WarmjitError, message
from warmjit._base.protection import checkpoint, compiler_lock, protected
from warmjit._base.timeline import span
from warmjit._numba import loader, pickles, plugins
from warmjit._numba.compiler import (
    arrays,
    digest,
    elf,
    literals,  # noqa: F401 - Importing it hooks numba.
    loops,
    numba_hooks,
    objects,
    patches,  # noqa: F401 - Likewise.
    repickling,
    timing,
    units,
    world,
)
from warmjit._numba.compiler.errors import translate
from warmjit._numba.compiler.hooks import in_world
from warmjit._numba.extensions import conditions
from warmjit._numba.extensions.survey import Survey
from warmjit._program import values
from warmjit._program.arguments import Literal
from warmjit._program.declared import Declared
from warmjit._program.function import Function
from warmjit._program.program import Program
from warmjit._program.request import CompileResult, Request
from warmjit._program.types.model import type_of
from warmjit._specialize import narrowing, residual, source
from warmjit._specialize.carrying import Variant

#: The world of our own functions, and that of adopted ones.
_worlds: dict[bool, world.World] = {}
#: The settings that choose numba's machine, as they were at the first compile.
_first: dict[str, str | None] = {}


class _Built(NamedTuple):
    result: Any
    builder: units.Builder
    unit: units.Unit
    #: When specializing ended.
    specialized: float


class _NeedsLiterals(Exception):
    """numba can compile the function only for given values of the arguments in `args`."""


@in_world(compiler_machinery.PassManager, "_runPass")
def _run_pass(here: world.World, method: Any, *args: Any) -> Any:
    checkpoint()
    return method(*args)


def compile_request(request: Request, settings: Mapping[str, str]) -> CompileResult:
    """Compile a request with numba."""
    start = time.perf_counter()
    with span("wait"), compiler_lock(), span("codegen"):
        with span("key"):
            plugins.activate()
            if (setting := _changed_too_late(settings)) and not request.uncacheable_reason:
                reason = f"{setting} was changed after numba's first compile"
                request = request._replace(uncacheable_reason=reason, afresh=True)
            extensions, here = _prepare(request.program, settings, request.afresh)
        # What an unreadable extension compiles must not reach a later entry. A compile that ends
        # well says whether one took part.
        here.spoiled = len(extensions.findings()) < len(extensions.registrations)
        try:
            with here.entered() as work, timing.followed(request.program.root.function.wrapper):
                compiled = _compile(request, here, start, extensions, work)
                checkpoint()  # In case numba has swallowed an interrupt.
                return compiled
        except _NeedsLiterals as needs:
            return CompileResult(literals=needs.args, uncacheable_reason=request.uncacheable_reason)


def numba_result(request: Request, settings: Mapping[str, str]) -> Any:
    """numba's own record of a compile, for people to inspect."""
    plugins.activate()
    # Options and extensions may have changed since the program was read, so nothing is shared.
    here = world.World(settings)
    with compiler_lock(), here.entered():
        return _build(request, here).result


def lend(function: Function) -> Any:
    """The type through which other numba code calls a function of ours."""
    return protected(_lend, function)


def _lend(function: Function) -> Any:
    with compiler_lock():
        program = Program(function)
        snapshot = program.add("function", function.wrapper)[0]
        private = units.Builder(world.entered(), program).lend(snapshot)
        return cpu_target.typing_context.resolve_value_type(private)


def signature_of(
    function: Function, constants: Mapping[str, Any], examples: Mapping[str, Any]
) -> tuple[Any, ...]:
    """The numba type of each parameter, and then each extent that is a constant."""
    kinds = {name: numba.typeof(value) for name, value in examples.items()}
    kinds |= {text: _constant_type(value) for text, value in constants.items()}
    if function.variadic and (rest := function.parameters[-1]) in examples:
        kinds[rest] = types.StarArgTuple(tuple(kinds[rest]))
    return tuple(kinds[name] for name in dict.fromkeys([*function.parameters, *constants]))


def _constant_type(value: Any) -> Any:
    return types.literal(value) if type(value) in (bool, int, str) else types.Omitted(value)


def _prepare(
    program: Program, settings: Mapping[str, str], afresh: bool
) -> tuple[conditions.Extensions, world.World]:
    """Read the extensions, and find a world in which nothing has changed under the code."""
    survey = program.survey or Survey()
    extensions = conditions.Extensions(survey)
    names = program.extension_names()
    for finding in extensions.findings():
        names |= finding.names()
    if afresh or program.has_untracked_dependency or program.exposed_to(names):
        return extensions, world.World(settings)  # No change to what it reads could be noticed.
    state = (list(survey.nodes.values()), extensions.registrations)
    here = _worlds.get(world.ADOPTED in settings)
    if here is None or here.settings != settings or not here.admits(*state):
        if here:
            here.discard()
        here = _worlds[world.ADOPTED in settings] = world.World(settings, is_reused=True)
        here.admits(*state)
    return extensions, here


def _changed_too_late(settings: Mapping[str, str]) -> str | None:
    """numba chooses its machine once, so it would not follow these settings as the key does."""
    codegen = cpu_target.target_context.codegen()
    for name in ("NUMBA_CPU_NAME", "NUMBA_OPT"):
        if _first.setdefault(name, settings.get(name)) != settings.get(name):
            return name
    same = codegen._tm_features == codegen._customize_tm_features()
    return None if same else "numba's choice of CPU"


def _compile(
    request: Request, here: world.World, start: float, extensions: conditions.Extensions, work: Any
) -> CompileResult:
    program = request.program
    function = program.root.function
    result, builder, unit, specialized = _build(request, here)
    library, symbol = result.library, result.fndesc.llvm_cpython_wrapper_name
    manifest = loader.CpuManifest(plugins=plugins.fingerprint())
    if function.loop:
        with _translated(request):
            library, symbol, loop_types = loops.build(result, function.loop)
        manifest = manifest._replace(loop=loop_types)
    elif function.is_adopted:
        manifest = manifest._replace(exports=_exports(result))
        symbol = result.fndesc.llvm_cfunc_wrapper_name if function.is_callback else symbol
    _check_result(result.signature.return_type, function)
    reached = builder.reached()
    if request.call.dynamic and any(_could_differ(other) for _, other in reached):
        raise narrowing.WouldDiffer
    compiled = time.perf_counter()
    questions = conditions.store(world.asked(work))
    found, gap, runner = {}, None, None
    exports, ir_digest = manifest.exports, ""
    text = str(library._final_module)
    try:
        found = extensions.conditions(questions, program, {})
        here.spoiled = False
        if known := request.uncacheable_reason or next(iter(here.gaps), None):
            raise values.Uncacheable(known)
        if found or program.survey:
            objects.check_for_addresses(text)
        symbols = [symbol, *exports.values()]
        artifacts, manifest, ir_digest = _package(
            library, symbols, builder, program, text, manifest
        )
        if any(kind == pickles.DATA for kind, *_ in manifest.cells.values()):
            manifest = manifest._replace(views=_views(result, library))
    except values.Uncacheable as reason:
        gap, artifacts = str(reason), {"object": library._get_compiled_object()}
        runner = _in_this_process(result, library, symbol, exports, program)
    if function.is_adopted:
        artifacts["types"] = _pickled_types(result, unit, program)
        if calls := _ufunc_calls(here, work, builder, program):
            artifacts["ufunc calls"] = pickle.dumps(calls)
    with span("specialize"):
        shown = unit.residual or residual.specialize(unit.variant, kernel=False)
    callees = [(name, other.residual) for name, other in reached[1:] if other.residual]
    return_type = str(numba_hooks.plain_type(result.signature.return_type))
    return CompileResult(
        source=residual.source_text(shown, callees) if shown else None,
        return_type=values.without_addresses(return_type),
        artifacts=artifacts | {"questions": questions},
        for_loader=manifest._asdict(),
        ir_digest=ir_digest,
        timings={
            "specialize": specialized - start,
            "numba": compiled - specialized,
            "package": time.perf_counter() - compiled,
        },
        report=residual.total_counts(other.residual for _, other in reached if other.residual),
        conditions=found,
        uncacheable_reason=gap,
        loaded=runner,
    )


def _views(result: Any, library: Any) -> str | None:
    found = arrays.where_views_go(result.signature)
    return found or (loader.RETURNED if objects.has_state(library) else None)


def _in_this_process(
    result: Any, library: Any, symbol: str, exports: Mapping[str, str], program: Program
) -> Any:
    """Return what the loader would, for code that cannot be stored and so stays in numba."""
    read = [each for each in program.objects if isinstance(each, np.ndarray)]
    owner = library, objects.environments(library)
    if _views(result, library):  # numba's environments do not lead to the arrays.
        loader.keep_for_ever((owner, read))
    addresses = {role: library.get_pointer_to_function(name) for role, name in exports.items()}
    function = program.root.function
    entry_point = library.get_pointer_to_function(symbol)
    return loader.runner(function.name, entry_point, bool(function.loop), addresses, owner, read)


def _exports(result: Any) -> dict[str, str]:
    """The symbols through which compiled code calls a function that it is given as a value."""
    names = {"c": result.fndesc.llvm_cfunc_wrapper_name, "numba": result.fndesc.llvm_func_name}
    defined = {function.name for function in result.library.get_defined_functions()}
    return {role: name for role, name in names.items() if name in defined}


def _pickled_types(result: Any, unit: units.Unit, program: Program) -> bytes:
    """The return type, and the other argument types that the function calls itself with."""
    is_recursive = any(callee is unit for _, callee in unit.callees)
    others = [args for args in unit.dispatcher.overloads if args != result.signature.args]
    kinds = [result.signature.return_type, *(others if is_recursive else ())]
    return pickle.dumps([repickling.pickle_type(kind, program) for kind in kinds])


def _ufunc_calls(
    here: world.World, work: Any, builder: units.Builder, program: Program
) -> list[tuple[int, bytes]]:
    """In numba these add loops to the user's ufuncs. Each is by the index of its snapshot."""
    places = builder.twins(program.snapshots)
    indices = {id(u.ufunc): places.get(id(u.dispatcher)) for _, u in builder.reached() if u.ufunc}
    made = {(id(about), asked[0]) for about, asked in world.questions(work)} if indices else ()
    calls = [
        (indices.get(id(ufunc)), repickling.pickle_type(args, program))
        for ufunc, args in here.ufunc_calls
        if (id(ufunc), args) in made
    ]
    return [(index, data) for index, data in calls if index is not None and data]


def _build(request: Request, here: world.World) -> _Built:
    program = request.program
    root = program.root
    builder = units.Builder(here, program)
    with _translated(request):
        examples = request.call.arguments
        # Only specializing reads the types. Without them, callers and callees share one function.
        light = {name: type_of(v) for name, v in examples.items()} if source.is_needed(root) else {}
        returns = numba.typeof(request.call.returns[0]) if request.call.returns else None
        with span("specialize"):
            unit = builder.build(Variant(root, request.constants, light), returns)
        passed = tuple(map(program.with_snapshots, examples.values()))
        signature = builder.signature(Declared(passed, request.call.returns), unit.variant)
        specialized = time.perf_counter()
        args, dispatcher = getattr(signature, "args", signature), unit.dispatcher
        try:
            if dispatcher._can_compile:
                dispatcher.compile(signature)
            else:
                here.use(dispatcher.py_func)
        except errors.ForceLiteralArg as error:
            names = [list(examples)[position] for position in sorted(error.requested_args)]
            if any(isinstance(examples[name], Literal) for name in names):
                raise errors.CompilerError("Repeated literal typing request.") from None
            raise _NeedsLiterals(*names) from None
        except errors.TypingError:
            _try_literal_defaults(dispatcher, args, request)
            raise
    return _Built(dispatcher.overloads[args], builder, unit, specialized)


def _try_literal_defaults(dispatcher: Any, args: tuple[Any, ...], request: Request) -> None:
    """In numba an omitted argument is a literal, so it can index a tuple of mixed types."""
    function = request.program.root.function
    kinds = dict(zip(request.call.arguments, args, strict=True))
    defaults = {
        name: types.literal(value)
        for name, value in function.defaults().items()
        if type(value) in (bool, int, str) and type(request.call.arguments.get(name)) is type(value)
    }
    if defaults and not (function.frozen or function.loop or function.is_adopted):
        with contextlib.suppress(errors.NumbaError):
            dispatcher.compile(tuple((kinds | defaults).values()))
            raise _NeedsLiterals(*defaults)


@contextlib.contextmanager
def _translated(request: Request) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # numba says this of any tuple of jitted functions, even one that it never builds.
            warnings.filterwarnings("ignore", "First-class function type feature is experimental")
            yield
    except (WarmjitError, _NeedsLiterals, Warning):
        raise
    except Refusal as refusal:
        function = request.program.root.function
        what = f"{request.call_text()} cannot be compiled: {refusal.what}"
        raise CompileError(message(function.where, what, refusal.fix)) from None
    except Exception as error:  # numba reports faults in user code with many classes.
        raise translate(error, request) from None


def _could_differ(unit: units.Unit) -> bool:
    options = unit.variant.snapshot.function.options
    if options["fastmath"]:
        return True  # A constant lets the optimizer round differently.
    unknown = [narrowing.UNNAMED]
    results = unit.dispatcher.overloads.values()
    unified = {name for each in results for name in each.metadata.get(numba_hooks.UNIFIED, unknown)}
    if options["inline"] != "never":
        unified.add(narrowing.UNNAMED)  # It is typed as part of its caller, under other names.
    return unit.residual is not None and narrowing.could_narrow(unit.residual, unified)


def _package(
    library: Any,
    symbols: list[str],
    builder: units.Builder,
    program: Program,
    text: str,
    manifest: loader.CpuManifest,
) -> tuple[dict[str, bytes], loader.CpuManifest, str]:
    """Return the artifacts, the completed manifest and the IR's digest. Raises Uncacheable.

    The entry point is the first of `symbols`.
    """
    cells = objects.cells(library, program, builder.twins)
    results = [r for _, unit in builder.reached() for r in unit.dispatcher.results()]
    others = [result.library for result in results] + world.libraries()
    code = objects.extract(library, others, program)
    artifacts = {"object": code.data, "pickles": code.pickled}
    manifest = manifest._replace(
        entry_point=symbols[0],
        imports=code.imports,
        cells=cells,
        symbols=[*dict.fromkeys([*symbols, *code.environments, *cells])],
        has_state=objects.has_state(library),
    )
    if not code.needs_numba and (image := elf.flatten(code.data, set(manifest.symbols))):
        artifacts |= image.artifacts
        manifest = manifest._replace(layout=image.layout)
    return artifacts, manifest, digest.of(text, code.exceptions)


def _parts(kind: Any) -> Iterator[Any]:
    """A type, and every type inside it."""
    yield kind
    inner = [getattr(kind, name, None) for name in ("dtype", "type", "value_type", "yield_type")]
    for item in kind if isinstance(kind, types.BaseTuple) else inner:
        if isinstance(item, types.Type) and item is not kind:
            yield from _parts(item)


def _check_result(kind: Any, function: Function) -> None:
    if any(units.is_stand_in(getattr(part, "instance_class", None)) for part in _parts(kind)):
        what = f"`{function.name}` returns a dataclass, which compiled code cannot build."
        raise CompileError(message(function.where, what, "return its fields, or a named tuple."))
