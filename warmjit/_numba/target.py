"""The CPU target as the engine sees it: its part of the key, its compiler and its loader."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from warmjit._base.errors import message, warn_nonfatal, warn_once
from warmjit._base.imports import import_whole, imported
from warmjit._cache.entry_file import StoredEntry
from warmjit._numba import (
    arguments,
    environment,
    loader,
    monkeypatches,
    plugins,
    processor,
    support,
    variable_names,
)
from warmjit._program.freezing import Describer
from warmjit._program.function import Function
from warmjit._program.program import Program
from warmjit._program.request import EXTENSION, Call, CompileResult, Request
from warmjit._program.values import Uncacheable

#: The artifacts that hold nearly all the bytes of an entry's code.
_CODE = ("object", "image")
#: The labels of two conditions under which a compile cannot be stored.
_PATCH, _UNKEYED = "monkeypatch", "an extension without a fingerprint"


class CpuDescriber(Describer):
    """Describes numba's functions and extensions. It imports numba only once it has met one."""

    has_own_type = staticmethod(plugins.has_own_type)

    def is_extended(self, kind: type) -> bool:
        """Whether numba's extension API gives a meaning to this class of the user's."""
        plugins.activate_for(kind)
        if not imported("numba"):
            return False
        if support.fault():
            return arguments.has_numba_type(kind)
        from warmjit._numba.extensions.registry import is_known_class

        return is_known_class(kind)

    def new_extension_hasher(self) -> Any:
        """Run numba's plugins, and return a hasher for the extensions as they are then."""
        if reason := support.fault_after_import():
            raise Uncacheable(reason)
        from warmjit._numba.extensions.hasher import ExtensionHasher

        plugins.activate()
        return ExtensionHasher()

    def enters_only_object_mode(self, values: Iterable[object]) -> bool:
        """Whether `objmode` is the one context manager of numba's among these values."""
        from warmjit._numba import object_mode

        return object_mode.enters_only_object_mode(values)

    def function_of(self, dispatcher: Any, is_adopted: bool) -> Function:
        """Describe a function that numba has decorated. Raises Uncacheable."""
        if reason := support.fault():
            raise Uncacheable(reason)
        from warmjit._numba import dispatchers

        return dispatchers.function_of(dispatcher, is_adopted)


class Cpu:
    """The CPU target, which compiles with numba. `_engine.target.Target` describes its methods."""

    name = "cpu"
    describer = CpuDescriber()
    token = staticmethod(arguments.token)
    describe = staticmethod(arguments.describe)
    stand_in = staticmethod(arguments.stand_in)
    #: How many compiles proved unfit to store only after they had used the shared session.
    tainted_sessions = 0

    def on(self, arch: object) -> Cpu:
        """Return this target, since the CPU has no architectures to choose from."""
        return self

    def cpu_level(self, setting: str | None) -> str | None:
        """Return the level that was asked for, or else the best below it that this CPU can run."""
        if setting is None or setting in (levels := processor.levels()):
            return setting
        best = levels[0] if levels else None
        what = f"this CPU cannot run {setting}, so code is for {best or 'this CPU alone'} instead."
        fix = "choose a level that every machine of this architecture has, to share entries."
        warn_nonfatal(("cpu", setting), message("WARMJIT_CPU", what, fix))
        return best

    def lower_levels(self, request: Request) -> Sequence[str]:
        """Return the levels below the request's that this CPU can run, the best first."""
        levels = processor.levels()
        return levels[levels.index(request.cpu_level) + 1 :] if request.cpu_level else levels

    def key_parts(self, request: Request) -> Mapping[str, str]:
        """Return the CPU and numba's settings, and what debug information says of the source."""
        program = request.program
        parts = {"cpu": request.cpu_level or processor.describe(), **environment.settings()}
        if "NUMBA_DEBUGINFO" in parts or any(
            s.function.options.get("debug") for s in program.snapshots
        ):
            parts |= {"lines": program.lines(), "files": program.files(), "names": _names(program)}
        if program.reads("numba.np.ufunc.parallel.set_num_threads"):
            parts["NUMBA_NUM_THREADS"] = environment.thread_limit()
        return parts | {"variables": variable_names.key_part(request, parts)}

    def toolchain(self) -> Mapping[str, str]:
        """Return the versions of numba, llvmlite and NumPy, without importing the first two."""
        return {
            "numba": support.installed_version("numba"),
            "llvmlite": support.installed_version("llvmlite"),
            "numpy": np.__version__,
        }

    def accepts(self, entry: StoredEntry, request: Request) -> bool:
        """Whether an entry's toolchain and conditions hold, and no monkeypatch affects its code."""
        if entry.toolchain != self.toolchain():
            return False
        named = variable_names.conditions(entry.conditions, request.program)
        if not entry.has_code:
            return named.items() <= entry.conditions.items()
        extended = _of_extensions(entry.conditions)
        found = environment.conditions(entry.conditions) | named
        others = entry.conditions.keys() - extended.keys() - found.keys()
        lacking = {label: entry.conditions[label] for label in others}
        # Code compiled without its source is unpruned, so it must not serve a process with source.
        if lacking and lacking != _lacking_source(request.program):
            return False
        if not found.items() <= entry.conditions.items():
            return False
        # The extensions come first, since a plugin that is run for them may patch numba.
        if not _extensions_are(extended, entry, request.program):
            return False
        if monkeypatches.affecting(entry.artifacts):
            return False
        plugins.act_as_after_compile()
        return True

    def conditions(self, entry: StoredEntry, request: Request) -> Mapping[str, str]:
        """Return what an entry's conditions would be now, and the monkeypatches that affect it."""
        extensions = _extensions({}, entry, request.program) or {}
        patches = monkeypatches.affecting(entry.artifacts) if entry.has_code else []
        patched = {f"monkeypatch of {name}": "present" for name in patches[:3]}
        found = environment.conditions(entry.conditions)
        found |= variable_names.conditions(entry.conditions, request.program)
        return extensions | _lacking_source(request.program) | found | patched

    def queries_of(self, entry: StoredEntry) -> dict[str, bytes]:
        """Return an entry's artifacts without its code. They tell what its compile asked for."""
        return {name: data for name, data in entry.artifacts.items() if name not in _CODE}

    def conditions_of_refusal(
        self, reason: str, compiled: StoredEntry | None, request: Request
    ) -> dict[str, str]:
        """Return what must change, besides the key, before another compile could be stored."""
        patches = monkeypatches.present()
        causes = [name for name in patches.names if f"`{name}`" in reason]
        causes += [reason] if reason == patches.failure else []
        found = {_PATCH: causes[0]} if causes else {}
        if compiled:
            # The compile's own conditions are best, since it may have changed the extensions.
            present = _extensions({}, compiled, request.program)
            found |= _of_extensions(compiled.conditions) or present or {}
            found |= {_UNKEYED: "present"} if present is None else {}
        return found

    def still_refuses(self, reminder: StoredEntry, request: Request) -> bool:
        """Whether the `conditions_of_refusal` hold that were stored with some `queries_of`."""
        if reminder.toolchain != self.toolchain():
            return False
        from warmjit._numba.extensions import order

        order.fill_registries()  # A compile would do so, and numba's cache is about to.
        conditions = reminder.conditions
        if _PATCH in conditions:
            patches = monkeypatches.present()
            return conditions[_PATCH] in (*patches.names, patches.failure)
        if not reminder.artifacts:
            return True
        expected = _of_extensions(conditions)
        present = _extensions(expected, reminder, request.program)
        return present is None or (present == expected and _UNKEYED not in conditions)

    def compile(self, request: Request) -> CompileResult:
        """Compile a request with numba, and find its conditions or why it cannot be stored."""
        from warmjit._base.timeline import span

        with span("import"):
            unknown = support.fault_after_import()
        if unknown:
            return _compile_publicly(request, unknown)
        with span("import"):
            from warmjit._numba.compiler import compiler
            from warmjit._numba.extensions import order, volatile
        with span("specialize"):
            lacking = _lacking_source(request.program)
        with span("import"), plugins.recording(request.program):
            order.fill_registries()
        with span("key"):
            before = monkeypatches.present()
        if patched := before.reason_not_to_store():
            # Code from a patched toolchain gets a session of its own, which no entry shares.
            reason = request.uncacheable_reason or patched
            request = request._replace(uncacheable_reason=reason, afresh=True)
        # What was compiled without a patch must not be reused under it, nor the other way round.
        settings = _session_settings(request) | {"patches": " ".join(before.names)}
        late_reasons: list[str] = []
        try:
            with volatile.watching(request.program, late_reasons):
                compiled = compiler.compile_request(request, settings)
            if not patched:
                with span("key"):
                    compiled = _guard_against_patches(compiled, request, before, late_reasons)
        finally:
            Cpu.tainted_sessions += bool(late_reasons)
        reasons = [request.uncacheable_reason, *late_reasons, compiled.uncacheable_reason]
        first_reason = next(filter(None, reasons), None)
        named = variable_names.used_by(compiled, request)
        conditions = {**compiled.conditions, **lacking}
        conditions |= variable_names.conditions(named, request.program)
        if not first_reason and not compiled.literals:
            conditions |= environment.conditions(environment.used_by(compiled))
        loaded = compiled.loaded and _for_monitoring(compiled.loaded, request.function)
        return compiled._replace(
            conditions=conditions, uncacheable_reason=first_reason, loaded=loaded
        )

    def inspect(self, request: Request) -> Any:
        """Compile a request again and return numba's own result, which an entry does not keep."""
        from warmjit._base.compile_limits import run_compiler

        return run_compiler(_numba_result, request)

    def load(self, entry: StoredEntry, program: Program) -> Any:
        """Return the function or the `loader.LoadedCode` that runs an entry's code."""
        return _for_monitoring(loader.load(entry, program), program.root.function)


def lend(function: Function) -> Any:
    """Return the numba type through which code that warmjit did not compile calls a function."""
    if reason := support.fault_after_import():
        support.warn(reason)
        return import_whole("warmjit._numba.public.compiler").lend(function, Cpu.describer)
    return import_whole("warmjit._numba.compiler.compiler").lend(function, Cpu.describer)


def lent_compile_result(lent: Any, signature: Any) -> Any:
    """Return numba's compile result for one signature of a type that `lend` returned."""
    return lent.dispatcher.get_compile_result(signature)


def signature_of(function: Function, call: Call) -> tuple[Any, ...]:
    """Return numba's type for each parameter of a call, and for each extent that is a constant."""
    signatures = import_whole("warmjit._numba.compiler.signatures")
    return tuple(signatures.signature_of(function, call.constants, call.arguments))


def dispatcher_method(name: str) -> Any:
    """Return a method of numba's dispatcher class, as a plain function."""
    return getattr(type(import_whole("numba").njit(lambda: None)), name)


def make_ufunc(
    function: Function, inputs: int, outputs: int, loops: Sequence[tuple[Any, StoredEntry]]
) -> Any:
    """Return a NumPy ufunc for a vectorized function, given the code and entry of each loop."""
    if support.fault():
        return import_whole("warmjit._numba.public.ufuncs").make_ufunc(function, loops)
    return loader.make_ufunc(function, inputs, outputs, loops)


def register_as_dispatcher(kind: type) -> None:
    """Have numba take the instances of a class for jitted functions, if numba is imported."""
    if dispatcher := getattr(sys.modules.get("numba.core.dispatcher"), "Dispatcher", None):
        dispatcher.register(kind)


def _guard_against_patches(
    compiled: CompileResult, request: Request, before: monkeypatches.Patches, reasons: list[str]
) -> CompileResult:
    """Add to `reasons` if a patch could have shaped new code, or else record what it read."""
    from warmjit._numba.extensions import conditions

    names: set[str] = set()
    if not compiled.literals:
        queries = compiled.artifacts["questions"]
        names = monkeypatches.names_read(
            conditions.subjects_of(queries),
            conditions.module_attributes(queries),
            conditions.names_in_extensions(request.program),
        )
    # The compile may have imported more of numba, or another thread may have patched it meanwhile.
    after = monkeypatches.present()
    if reason := before.reason_not_to_store(names) or after.reason_not_to_store(names):
        reasons.append(reason)
    if reason or compiled.literals:
        return compiled
    return compiled._replace(
        artifacts={**compiled.artifacts, **monkeypatches.entry_artifacts(names)}
    )


def _compile_publicly(request: Request, reason: str) -> CompileResult:
    from warmjit._numba.public import compiler

    support.warn(reason)
    _lacking_source(request.program)  # It warns of each function that cannot be pruned.
    return compiler.compile_request(request)._replace(uncacheable_reason=reason)


def _numba_result(request: Request) -> Any:
    if support.fault_after_import():
        return import_whole("warmjit._numba.public.compiler").numba_result(request)
    from warmjit._numba.compiler import compiler

    return compiler.numba_result(request, _session_settings(request))


def _for_monitoring(code: Any, function: Function) -> Any:
    """Under NUMBA_ENABLE_SYS_MONITORING, give each call a frame that is named for the function.

    Tools such as cProfile then see the call. An adopted function's own dispatcher tells them.
    """
    if function.is_adopted or not callable(code) or not environment.monitors_calls():
        return code
    call, own = (lambda *args: code(*args)), function.py_func.__code__
    names = ("co_name", "co_qualname", "co_filename", "co_firstlineno")
    call.__code__ = call.__code__.replace(**{name: getattr(own, name) for name in names})
    return call


def _names(program: Program) -> str:
    """Describe the names by which a debugger knows each function and its variables."""
    functions = [(each.function.py_func, each.code) for each in program.snapshots]
    return ascii([(f.__module__, f.__qualname__, c.co_varnames) for f, c in functions])


def _session_settings(request: Request) -> dict[str, str]:
    """Return what a compilation session must have in common with a request to serve it."""
    settings = environment.settings() | ({"level": request.cpu_level} if request.cpu_level else {})
    settings |= {"spoiled": str(Cpu.tainted_sessions), "BLAS": str(environment.numba_has_blas())}
    settings |= {"observer": str(environment.reason_to_compile())}
    return settings | ({"adopted": "yes"} if request.program.root.function.is_adopted else {})


def _of_extensions(conditions: Mapping[str, str]) -> dict[str, str]:
    return {label: text for label, text in conditions.items() if label.startswith(EXTENSION)}


def _extensions_are(expected: Mapping[str, str], entry: StoredEntry, program: Program) -> bool:
    """Whether exactly the `expected` shared extensions would shape an entry's code now."""
    if not imported("numba"):
        if not plugins.installed():
            return not expected
        if plugins.would_give(loader.manifest_of(entry).plugins, expected):
            return True
    return _extensions(expected, entry, program) == expected


def _extensions(
    expected: Mapping[str, str], entry: StoredEntry, program: Program
) -> dict[str, str] | None:
    """Return the conditions on shared extensions, or None if one has no fingerprint."""
    if support.fault_after_import():
        return None
    from warmjit._numba.extensions.conditions import Extensions
    from warmjit._numba.extensions.hasher import ExtensionHasher

    plugins.activate(program)
    try:
        extensions = Extensions(program.extension_hasher or ExtensionHasher())
        return extensions.conditions(entry.artifacts["questions"], program, expected)
    except Uncacheable:
        return None


def _lacking_source(program: Program) -> dict[str, str]:
    """Return a condition for each function that is compiled without its source."""
    from warmjit._specialize import source

    lacking = {}
    for index, snapshot in enumerate(program.snapshots):
        if source.is_lacking(snapshot):
            lacking[f"source of {snapshot.__name__}#{index}"] = "missing"
            if snapshot.function.specs:
                _warn_unpruned(snapshot.function.where, snapshot.__name__)
    return lacking


def _warn_unpruned(where: str, name: str) -> None:
    what = f"the source of `{name}` is missing or has changed, so its branches are not pruned."
    fix = "define it in a file, and import it again after editing."
    warn_once(("no source", where, name), message(where, what, fix))
