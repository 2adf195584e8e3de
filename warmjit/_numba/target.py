"""The CPU target as the engine sees it: its part of the key, its compiler and its loader."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from warmjit._base.errors import message, warn_nonfatal
from warmjit._base.imports import import_whole, imported
from warmjit._cache.entry_file import StoredEntry
from warmjit._numba import (
    arguments,
    environment,
    loader,
    plugins,
    processor,
    support,
    validity,
    variable_names,
)
from warmjit._program.freezing import Describer
from warmjit._program.function import Function
from warmjit._program.program import Program
from warmjit._program.request import Call, CompileResult, Request
from warmjit._program.values import Uncacheable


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
    toolchain = staticmethod(validity.toolchain)
    accepts = staticmethod(validity.accepts)
    conditions = staticmethod(validity.conditions)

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

    def compile(self, request: Request) -> CompileResult:
        """Compile a request with numba, and find its conditions or why it cannot be stored."""
        compiled: CompileResult = import_whole("warmjit._numba.misses").compile_request(request)
        function = request.function
        loaded = compiled.loaded and _for_monitoring(
            loader.for_caller(compiled.loaded, function), function
        )
        return compiled._replace(loaded=loaded)

    def inspect(self, request: Request) -> Any:
        """Compile a request again and return numba's own result, which an entry does not keep."""
        from warmjit._base.compile_limits import run_compiler

        return run_compiler(import_whole("warmjit._numba.misses").numba_result, request)

    def load(self, entry: StoredEntry, program: Program) -> Any:
        """Return the function or the `loader.LoadedCode` that runs an entry's code."""
        function = program.root.function
        return _for_monitoring(loader.for_caller(loader.load(entry, program), function), function)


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
