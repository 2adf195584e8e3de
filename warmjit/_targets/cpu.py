"""The CPU target."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from warmjit._cache.record import Record
from warmjit._cpu_driver import loader, runtime
from warmjit._errors import ConfigError, message, warn_once
from warmjit._program import arguments
from warmjit._program.request import Compiled, Request
from warmjit._program.snapshot import Program
from warmjit._targets import host, numba_state


class Cpu:
    name = "cpu"
    token = staticmethod(arguments.token)
    describe = staticmethod(arguments.describe)

    def identity(self, request: Request) -> Mapping[str, str]:
        request.program.gaps += numba_state.gaps(request.program)
        return {"cpu": host.processor(), **numba_state.settings()}

    def toolchain(self) -> Mapping[str, str]:
        return {
            "numba": _version("numba"),
            "llvmlite": _version("llvmlite"),
            "numpy": np.__version__,
        }

    def conditions(self, request: Request) -> Mapping[str, str]:
        """Code compiled without its source is unpruned, so it must not serve those who have it."""
        from warmjit._specialize import source

        lacking = {}
        for index, snapshot in enumerate(request.program.snapshots):
            if source.is_lacking(snapshot):
                lacking[f"source of {snapshot.__name__}#{index}"] = "missing"
                if snapshot.function.specs:
                    _warn_unpruned(snapshot.function.where, snapshot.__name__)
        return lacking

    def accepts(self, record: Record, request: Request) -> bool:
        return record.toolchain == self.toolchain() and record.conditions == self.conditions(
            request
        )

    def compile(self, request: Request) -> Compiled:
        from warmjit._codegen.cpu import compiler

        compiled = compiler.compile_request(request)
        # Installed packages register their extensions during numba's first compile.
        late = numba_state.gaps(request.program)
        if late and not compiled.gap:
            request.program.gaps += late
            compiled = compiler.compile_request(request)
        return compiled

    def load(self, record: Record, program: Program) -> Callable[..., Any]:
        return loader.load(record, program)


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
        with open(os.path.join(folder, "_version.py"), "rb") as file:
            lines = file.read().decode().splitlines()
    except OSError:
        lines = []
    for line in lines:
        label, _, value = line.strip().rpartition(" ")
        if label in ('"version":', "version_version =") and value[1:2].isdigit():
            return value.strip("\"',")
    return str(__import__(package).__version__)
