"""The CPU target."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from warmjit._base import host
from warmjit._base.errors import ConfigError, message, warn_nonfatal, warn_once
from warmjit._base.imports import imported
from warmjit._cache.entry_file import StoredEntry
from warmjit._numba import config, environment, loader, monkeypatches, plugins, runtime
from warmjit._program import arguments
from warmjit._program.program import Program
from warmjit._program.request import EXTENSION, CompileResult, Request
from warmjit._program.values import Uncacheable


class Cpu:
    name = "cpu"
    token = staticmethod(arguments.token)
    describe = staticmethod(arguments.describe)
    stand_in = staticmethod(arguments.stand_in)
    #: How many compiles proved unfit to store only after they had used the shared world.
    spoiled_worlds = 0

    def on(self, arch: object) -> Cpu:
        return self

    def cpu_level(self, setting: str | None) -> str | None:
        """The level that was asked for, or else the best below it that this CPU can run."""
        if setting is None or setting in (levels := host.levels()):
            return setting
        best = levels[0] if levels else None
        what = f"this CPU cannot run {setting}, so code is for {best or 'this CPU alone'} instead."
        fix = "choose a level that every machine has, so that they all share their entries."
        warn_nonfatal(("cpu", setting), message("WARMJIT_CPU", what, fix))
        return best

    def lower_levels(self, request: Request) -> Sequence[str]:
        levels = host.levels()
        return levels[levels.index(request.cpu_level) + 1 :] if request.cpu_level else levels

    def key_parts(self, request: Request) -> Mapping[str, str]:
        program = request.program
        parts = {"cpu": request.cpu_level or host.processor(), **config.settings()}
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


def _numba_result(request: Request) -> Any:
    from warmjit._numba.compiler import compiler

    return compiler.numba_result(request, _world_settings(request))


def _world_settings(request: Request) -> dict[str, str]:
    settings = config.settings() | ({"level": request.cpu_level} if request.cpu_level else {})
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
