"""Decides whether warmjit may rely on the internals of the installed numba.

It may if the version has been tested, and the table in `internals` holds. Otherwise `public`
compiles CPU functions, adoption stands aside, and no entry for the CPU is read or written.

The table can be checked only once numba is imported. Until then the version decides, so a hit still
needs no numba. Code that imports numba to use its internals asks `fault_after_import` first.
"""

from __future__ import annotations

import functools
import os
import sys
from types import ModuleType

from warmjit._base import host
from warmjit._base.errors import ConfigError, message, warn_nonfatal
from warmjit._base.imports import import_whole, imported
from warmjit._numba import installed

#: The versions of numba that have been tested, as their first two numbers, oldest first.
SUPPORTED_VERSIONS = ("0.63", "0.64", "0.65", "0.66", "0.67", "0.68")
#: How the text of every fault begins.
UNKNOWN_NUMBA = "warmjit does not know "


def is_supported(version: str) -> bool:
    """Whether this version of numba has been tested."""
    return ".".join(version.split(".")[:2]) in SUPPORTED_VERSIONS


def fault() -> str | None:
    """Say why numba's internals cannot be used, as far as is known without importing numba."""
    numba = imported("numba")
    return fault_of(numba) if numba else _version_fault(installed_version("numba"))


def fault_after_import() -> str | None:
    """Import numba, and say why its internals cannot be used, if they cannot."""
    return fault_of(import_whole("numba"))


def fault_of(numba: ModuleType) -> str | None:
    """Say why the internals of this numba, whose code has run, cannot be used."""
    version = str(getattr(numba, "__version__", "unknown"))
    if untested := _version_fault(version):
        return untested
    from warmjit._numba import internals

    found = internals.mismatches()
    return f"{UNKNOWN_NUMBA}this build of numba {version} ({found[0]})" if found else None


def warn(reason: str) -> None:
    """Tell the user of a fault, once in a process, whether `@jit` or adoption meets it first."""
    from warmjit._base import installing

    what = (
        f"{reason}. So `@jit` compiles CPU functions in every process, "
        "and numba's own functions run as they would without warmjit."
    )
    fix = "upgrade warmjit, or " + installing.reinstall(f"numba=={SUPPORTED_VERSIONS[-1]}.*")
    warn_nonfatal("numba's version", message(sys.executable, what, fix))


def _version_fault(version: str) -> str | None:
    return None if is_supported(version) else f"{UNKNOWN_NUMBA}numba {version}"


@functools.cache
def installed_version(package: str) -> str:
    """Return an installed package's version, without importing it if its files tell."""
    # importlib.metadata alone would take longer than the rest of a warm start.
    folder = installed.package_folder(package)
    if folder is None:
        from warmjit._base import installing

        what = f"the CPU target needs {package}, which is not installed."
        raise ConfigError(message("warmjit", what, installing.package(package)))
    try:
        lines = host.read_bytes(os.path.join(folder, "_version.py")).decode().splitlines()
    except OSError:
        lines = []
    for line in lines:
        label, _, value = line.strip().rpartition(" ")
        if label in ('"version":', "version_version =") and value[1:2].isdigit():
            return value.strip("\"',")
    return str(__import__(package).__version__)
