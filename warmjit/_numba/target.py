"""The CPU target."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from warmjit._base import host
from warmjit._base.errors import ConfigError, message, warn_nonfatal, warn_once
from warmjit._base.imports import import_whole, imported
from warmjit._cache.entry_file import StoredEntry
from warmjit._numba import (
    arguments,
    environment,
    loader,
    monkeypatches,
    plugins,
    processor,
    runtime,
)
from warmjit._program.freezing import Describer
from warmjit._program.function import Function
from warmjit._program.program import Program
from warmjit._program.request import EXTENSION, Call, CompileResult, Request
from warmjit._program.values import Uncacheable


class CpuDescriber(Describer):
    """Describes numba's functions and extensions. It imports numba only once it has met one."""

    has_own_type = staticmethod(plugins.has_own_type)

    def is_extended(self, kind: type) -> bool:
        """Whether numba's extension API gives a meaning to this class of the user's."""
        plugins.activate_for(kind)
        if not imported("numba"):
            return False
        from warmjit._numba.extensions.registry import is_known_class

        return is_known_class(kind)

    def new_survey(self) -> Any:
        """Run numba's plugins, and return a `Survey` of the extensions as they are then."""
        from warmjit._numba.extensions.survey import Survey

        plugins.activate()
        return Survey()

    def enters_only_object_mode(self, values: Iterable[object]) -> bool:
        """Whether `objmode` is the one context manager of numba's among these values."""
        from warmjit._numba import object_mode

        return object_mode.enters_only_object_mode(values)

    def function_of(self, dispatcher: Any, is_adopted: bool) -> Function:
        """Describe a function that numba has decorated. Raises Uncacheable."""
        from warmjit._numba import dispatchers

        return dispatchers.function_of(dispatcher, is_adopted)


class Cpu:
    """The CPU target, which compiles with numba. `_engine.target.Target` describes its methods."""

    name = "cpu"
    describer = CpuDescriber()
    token = staticmethod(arguments.token)
    describe = staticmethod(arguments.describe)
    stand_in = staticmethod(arguments.stand_in)
    #: How many compiles proved unfit to store only after they had used the shared world.
    spoiled_worlds = 0

    def on(self, arch: object) -> Cpu:
        return self

    def cpu_level(self, setting: str | None) -> str | None:
        """The level that was asked for, or else the best below it that this CPU can run."""
        if setting is None or setting in (levels := processor.levels()):
            return setting
        best = levels[0] if levels else None
        what = f"this CPU cannot run {setting}, so code is for {best or 'this CPU alone'} instead."
        fix = "choose a level that every machine has, so that they all share their entries."
        warn_nonfatal(("cpu", setting), message("WARMJIT_CPU", what, fix))
        return best

    def lower_levels(self, request: Request) -> Sequence[str]:
        levels = processor.levels()
        return levels[levels.index(request.cpu_level) + 1 :] if request.cpu_level else levels

    def key_parts(self, request: Request) -> Mapping[str, str]:
        program = request.program
        parts = {"cpu": request.cpu_level or processor.describe(), **environment.settings()}
        if "NUMBA_DEBUGINFO" in parts or any(
            s.function.options.get("debug") for s in program.snapshots
        ):
            parts |= {"lines": program.lines(), "files": program.files()}
        if program.reads("numba.np.ufunc.parallel.set_num_threads"):
            parts["NUMBA_NUM_THREADS"] = environment.thread_limit()
        return parts

    def toolchain(self) -> Mapping[str, str]:
        return {
            "numba": _version("numba"),
            "llvmlite": _version("llvmlite"),
            "numpy": np.__version__,
        }

    def accepts(self, record: StoredEntry, request: Request) -> bool:
        if record.toolchain != self.toolchain():
            return False
        if not record.has_code:
            return True
        extended = {k: v for k, v in record.conditions.items() if k.startswith(EXTENSION)}
        found = environment.conditions(record.conditions)
        others = record.conditions.keys() - extended.keys() - found.keys()
        lacking = {label: record.conditions[label] for label in others}
        # Code compiled without its source is unpruned, so it must not serve those who have it.
        if lacking and lacking != _lacking_source(request.program):
            return False
        if not found.items() <= record.conditions.items():
            return False
        # The extensions come first, since a plugin that is run for them may patch numba.
        if not _extensions_are(extended, record, request.program):
            return False
        if monkeypatches.find(record.artifacts["modules"]):
            return False
        plugins.act_as_after_compile()
        return True

    def conditions(self, record: StoredEntry, request: Request) -> Mapping[str, str]:
        extensions = _extensions({}, record, request.program) or {}
        patched = {f"monkeypatch of {name}": "present" for name in monkeypatches.find()[:3]}
        found = environment.conditions(record.conditions)
        return extensions | _lacking_source(request.program) | found | patched

    def compile(self, request: Request) -> CompileResult:
        from warmjit._base.timeline import span

        with span("import"):
            from warmjit._numba.compiler import compiler
            from warmjit._numba.extensions import order, volatile
        with span("specialize"):
            lacking = _lacking_source(request.program)
        with span("import"):
            order.fill_registries()
        with span("key"):
            patched = monkeypatches.reason_not_to_store()
        if patched:
            # Code from a patched toolchain gets a world of its own, which no entry shares.
            reason = request.uncacheable_reason or patched
            request = request._replace(uncacheable_reason=reason, afresh=True)
        late_reasons: list[str] = []
        try:
            with volatile.watching(request.program, late_reasons):
                compiled = compiler.compile_request(request, _world_settings(request))
            with span("key"):
                # The compile may have imported more of numba, or another thread patched it.
                if not patched and (patched := monkeypatches.reason_not_to_store()):
                    late_reasons.append(patched)
        finally:
            Cpu.spoiled_worlds += bool(late_reasons)
        reasons = [request.uncacheable_reason, *late_reasons, compiled.uncacheable_reason]
        first_reason = next(filter(None, reasons), None)
        conditions, artifacts = {**compiled.conditions, **lacking}, compiled.artifacts
        if not first_reason and not compiled.literals:
            conditions |= environment.conditions(environment.used_by(compiled))
            artifacts = {**artifacts, "modules": monkeypatches.harmless_digests()}
        return compiled._replace(
            conditions=conditions, artifacts=artifacts, uncacheable_reason=first_reason
        )

    def inspect(self, request: Request) -> Any:
        """numba's own record of the compile, which an entry does not keep."""
        from warmjit._base.compile_limits import run_compiler

        return run_compiler(_numba_result, request)

    def load(self, record: StoredEntry, program: Program) -> Any:
        return loader.load(record, program)


def lend(function: Function) -> Any:
    """Return the numba type through which code that warmjit did not compile calls a function."""
    return import_whole("warmjit._numba.compiler.compiler").lend(function, Cpu.describer)


def lent_compile_result(lent: Any, signature: Any) -> Any:
    """Return numba's compile result for one signature of a type that `lend` returned."""
    return lent.dispatcher.get_compile_result(signature)


def signature_of(function: Function, call: Call) -> tuple[Any, ...]:
    """Return numba's type for each parameter of a call, and for each extent that is a constant."""
    compiler = import_whole("warmjit._numba.compiler.compiler")
    return tuple(compiler.signature_of(function, call.constants, call.arguments))


def dispatcher_method(name: str) -> Any:
    """Return a method of numba's dispatcher class, as a plain function."""
    return getattr(import_whole("numba.core.dispatcher").Dispatcher, name)


def register_as_dispatcher(kind: type) -> None:
    """Have numba take the instances of a class for jitted functions, if numba is imported."""
    if dispatcher := getattr(sys.modules.get("numba.core.dispatcher"), "Dispatcher", None):
        dispatcher.register(kind)


def _numba_result(request: Request) -> Any:
    from warmjit._numba.compiler import compiler

    return compiler.numba_result(request, _world_settings(request))


def _world_settings(request: Request) -> dict[str, str]:
    settings = environment.settings() | ({"level": request.cpu_level} if request.cpu_level else {})
    settings |= {"spoiled": str(Cpu.spoiled_worlds), "BLAS": str(environment.numba_has_blas())}
    return settings | ({"adopted": "yes"} if request.program.root.function.is_adopted else {})


def _extensions_are(expected: Mapping[str, str], record: StoredEntry, program: Program) -> bool:
    """Whether just these extensions of numba's own vocabulary would shape the record's code now."""
    if not imported("numba"):
        if not plugins.installed():
            return not expected
        known = loader.manifest_of(record).plugins
        if not expected and known and known == plugins.fingerprint():
            return True
    return _extensions(expected, record, program) == expected


def _extensions(
    expected: Mapping[str, str], record: StoredEntry, program: Program
) -> dict[str, str] | None:
    """None if one of them cannot be fingerprinted."""
    from warmjit._numba.extensions.conditions import Extensions
    from warmjit._numba.extensions.survey import Survey

    plugins.activate()
    try:
        extensions = Extensions(program.survey or Survey())
        return extensions.conditions(record.artifacts["questions"], program, expected)
    except Uncacheable:
        return None


def _lacking_source(program: Program) -> dict[str, str]:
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


@functools.cache
def _version(package: str) -> str:
    # importlib.metadata alone would take longer than the rest of a warm start.
    folder = runtime.package_folder(package)
    if folder is None:
        what = f"the CPU target needs {package}, which is not installed."
        raise ConfigError(message("warmjit", what, f"pip install {package}"))
    try:
        lines = host.read_bytes(os.path.join(folder, "_version.py")).decode().splitlines()
    except OSError:
        lines = []
    for line in lines:
        label, _, value = line.strip().rpartition(" ")
        if label in ('"version":', "version_version =") and value[1:2].isdigit():
            return value.strip("\"',")
    return str(__import__(package).__version__)
