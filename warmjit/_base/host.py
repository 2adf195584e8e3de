"""Identifies this Python and this copy of warmjit."""

from __future__ import annotations

import functools
import importlib.machinery
import os
import sys

import xxhash

#: For each target, the folders of warmjit whose code never runs for it.
UNUSED_FOLDERS = {
    "cpu": ("_codegen", "_driver", "_infer", "gpu"),
    "cuda": ("_codegen/vulkan", "_driver/vulkan", "_numba/compiler"),
    "vulkan": ("_codegen/cuda", "_driver/cuda", "_numba/compiler"),
}
#: The folders whose code requests, moves or reports on entries, but cannot change what they hold.
_NEUTRAL_FOLDERS = (
    "_api/adoption",
    "_api/precompile",
    "_cache",
    "_engine/explain",
    "_numba/adoption",
    "_tools",
)


def read_bytes(path: str) -> bytes:
    """Return the contents of a file."""
    with open(path, "rb") as file:
        return file.read()


def python() -> str:
    """The bytecode's version and the interpreter's binary interface."""
    return f"{sys.implementation.cache_tag} {importlib.machinery.EXTENSION_SUFFIXES[0]}"


@functools.cache
def own_compiler(target: str) -> str:
    """The version, and a digest of the files that the target uses: any edit is seen."""
    import warmjit

    hasher = xxhash.xxh3_128()
    root = os.path.dirname(warmjit.__file__)
    skipped = {f"{root}/{folder}" for folder in _NEUTRAL_FOLDERS + UNUSED_FOLDERS[target]}
    folders = [root]
    for folder in folders:
        try:
            names = sorted(os.listdir(folder))
        except OSError:  # In a zip file, the version has to do.
            continue
        for name in names:
            path = f"{folder}/{name}"
            if name.endswith(".py"):
                hasher.update(read_bytes(path))
            elif "." not in name and name != "__pycache__" and path not in skipped:
                folders.append(path)
    return f"{warmjit.__version__} {hasher.hexdigest()}"


def levels() -> list[str]:  # MOVED to warmjit._numba.processor
    """Return `warmjit._numba.processor.levels()`."""
    module = "warmjit._numba.processor"
    return list(importlib.import_module(module).levels())
