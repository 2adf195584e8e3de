"""Decides whether a stored CPU entry holds in this process, beyond what its key says."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping

import numpy as np
import xxhash

from warmjit._base.errors import message, warn_once
from warmjit._base.imports import imported
from warmjit._cache.entry_file import StoredEntry
from warmjit._numba import environment, loader, monkeypatches, plugins, support, variable_names
from warmjit._program.program import Program
from warmjit._program.request import EXTENSION, Request
from warmjit._program.values import Uncacheable


def toolchain() -> Mapping[str, str]:
    """Return the versions of numba, llvmlite and NumPy, without importing the first two."""
    return {
        "numba": support.installed_version("numba"),
        "llvmlite": support.installed_version("llvmlite"),
        "numpy": _release_series(np.__version__),
        "numpy loops": _ufunc_loops(),
    }


@functools.cache
def _release_series(version: str) -> str:
    """Return `2.4` for `2.4.6`, since numba reads no more of NumPy's version than that.

    A pre-release, a development build or a local build promises nothing, so it counts in full.
    """
    series, _, patch = version.rpartition(".")
    is_release = patch.isdecimal() and series.replace(".", "", 1).isdecimal() and "." in series
    return series if is_release else version


@functools.cache
def _ufunc_loops() -> str:
    """Return a digest of the types that NumPy's ufuncs take, which a patch release could change.

    numba chooses among these loops to type a call. They are read from NumPy's C module, because a
    monkeypatch of `numpy` itself is a matter for `monkeypatches`.
    """
    members = vars(sys.modules["numpy._core._multiarray_umath"]).copy()
    loops = [
        f"{name} {' '.join(value.types)}"
        for name, value in members.items()
        if type(value) is np.ufunc and not name.startswith("_")
    ]
    return xxhash.xxh32_hexdigest("\n".join(sorted(loops)).encode())


def accepts(entry: StoredEntry, request: Request) -> bool:
    """Whether an entry's toolchain and conditions hold, and no monkeypatch affects its code."""
    if entry.toolchain != toolchain():
        return False
    named = variable_names.conditions(entry.conditions, request.program)
    if not entry.has_code:
        return named.items() <= entry.conditions.items()
    extended = of_extensions(entry.conditions)
    found = environment.conditions(entry.conditions) | named
    others = entry.conditions.keys() - extended.keys() - found.keys()
    lacking = {label: entry.conditions[label] for label in others}
    # Code compiled without its source is unpruned, so it must not serve a process with source.
    if lacking and lacking != lacking_source(request.program):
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


def conditions(entry: StoredEntry, request: Request) -> Mapping[str, str]:
    """Return what an entry's conditions would be now, and the monkeypatches that affect it."""
    extensions = of_present_extensions({}, entry, request.program) or {}
    patches = monkeypatches.affecting(entry.artifacts) if entry.has_code else []
    patched = {f"monkeypatch of {name}": "present" for name in patches[:3]}
    found = environment.conditions(entry.conditions)
    found |= variable_names.conditions(entry.conditions, request.program)
    return extensions | lacking_source(request.program) | found | patched


def of_extensions(conditions: Mapping[str, str]) -> dict[str, str]:
    """Return those of the conditions that are about shared extensions."""
    return {label: text for label, text in conditions.items() if label.startswith(EXTENSION)}


def _extensions_are(expected: Mapping[str, str], entry: StoredEntry, program: Program) -> bool:
    """Whether exactly the `expected` shared extensions would shape an entry's code now."""
    if not imported("numba"):
        if not plugins.installed():
            return not expected
        if plugins.would_give(loader.manifest_of(entry).plugins, expected):
            return True
    return of_present_extensions(expected, entry, program) == expected


def of_present_extensions(
    expected: Mapping[str, str], entry: StoredEntry, program: Program
) -> dict[str, str] | None:
    """Return the conditions on shared extensions, or None if one has no fingerprint."""
    if support.fault_after_import():
        return None
    from warmjit._numba.extensions.conditions import Extensions
    from warmjit._numba.extensions.hasher import ExtensionHasher

    plugins.activate(program)
    try:
        patched = monkeypatches.keyed(entry.artifacts)
        extensions = Extensions(program.extension_hasher or ExtensionHasher(), patched)
        return extensions.conditions(entry.artifacts["questions"], program, expected)
    except Uncacheable:
        return None


def lacking_source(program: Program) -> dict[str, str]:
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
