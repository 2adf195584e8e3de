"""Identifies this processor, this Python and this copy of warmjit."""

from __future__ import annotations

import functools
import importlib.machinery
import os
import sys

import xxhash

from warmjit._base import cpuid
from warmjit._base.imports import import_whole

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
# What each level adds to the one before, under LLVM's names.
_LEVELS = {
    "x86-64": "cmov cx8 mmx sse sse2",
    "x86-64-v2": "cx16 sahf sse3 popcnt sse4.1 sse4.2 ssse3",
    "x86-64-v3": "lzcnt avx avx2 bmi bmi2 f16c fma movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}


@functools.cache
def processor() -> str:
    """Gives the CPU's model, and the instruction sets that this process can execute."""
    if description := cpuid.describe():
        return description
    llvm = import_whole("llvmlite.binding")
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # numba then compiles for the model alone.
        features = ""
    return f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()} {features}"


def levels() -> list[str]:
    """The portable levels that this processor can run, the highest first."""
    return _levels(processor())


@functools.cache
def _levels(description: str) -> list[str]:
    flags = {word.removeprefix("+") for word in description.replace(",", " ").split()}
    found: list[str] = []
    for level, needs in _LEVELS.items() if sys.maxsize > 2**32 else ():
        if not flags.issuperset(needs.split()):
            break
        found.insert(0, level)
    return found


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
