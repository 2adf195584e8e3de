"""Identifies this Python and this copy of warmjit, and reads the process's environment.

setup.py runs this file by itself, so it imports nothing of warmjit's at the top.
"""

from __future__ import annotations

import functools
import importlib.machinery
import os
import sys
from collections.abc import Mapping
from typing import Any

#: The file, within the package, in which a wheel carries the `source_digest` of each target.
DIGESTS_FILE = "source_digests.json"
#: For each target, the folders of warmjit whose code never runs for it.
UNUSED_FOLDERS = {
    "cpu": ("_codegen", "_driver", "_infer", "gpu"),
    "cuda": ("_codegen/vulkan", "_driver/vulkan", "_numba/compiler"),
    "vulkan": ("_codegen/cuda", "_driver/cuda", "_numba/compiler"),
}
#: The folders and files whose code requests, moves or reports on entries, but cannot change what
#: they hold. A release that changes only these keeps its predecessor's entries.
_NEUTRAL_PATHS = (
    "__init__.py",
    "__main__.py",
    "_api/adoption",
    "_api/precompile",
    "_api/static_types.py",
    "_api/workers",
    "_base/events.py",
    "_base/formatting.py",
    "_base/totals.py",
    "_cache/bundle.py",
    "_cache/entry.py",
    "_cache/exit_watcher.py",
    "_cache/inventory.py",
    "_cache/journal.py",
    "_cache/layers.py",
    "_cache/locks.py",
    "_cache/outcome.py",
    "_cache/remote",
    "_cache/signing.py",
    "_cache/stages.py",
    "_cache/store.py",
    "_cache/tiers.py",
    "_cache/trust.py",
    "_cache/tunings.py",
    "_cache/usage",
    "_cache/writing.py",
    "_engine/call_encoding.py",
    "_engine/emit.py",
    "_engine/explain",
    "_engine/uses.py",
    "_freeze",
    "_tools",
)
#: The environment as it was last seen, first as `os.environ` encodes it and then as text.
_variables: tuple[dict[Any, Any], dict[str, str]] = ({}, {})


def variables() -> Mapping[str, str]:
    """Return the environment variables, in a mapping that is quicker to read than `os.environ`.

    Each lookup asks for fifty variables that are seldom set, and `os.environ` raises and catches
    an exception for each of those.
    """
    global _variables
    encoded, known = getattr(os.environ, "_data", os.environ), _variables
    if encoded != known[0]:
        copy = encoded.copy()
        known = _variables = copy, {os.fsdecode(k): os.fsdecode(v) for k, v in copy.items()}
    return known[1]


def read_bytes(path: str) -> bytes:
    """Return the contents of a file."""
    with open(path, "rb") as file:
        return file.read()


def python() -> str:
    """Return the bytecode's version and the interpreter's binary interface."""
    return f"{sys.implementation.cache_tag} {importlib.machinery.EXTENSION_SUFFIXES[0]}"


def is_frozen() -> bool:
    """Whether this process is a frozen program, whose `sys.executable` is the program itself."""
    return bool(getattr(sys, "frozen", False))


def interpreter() -> str:
    """Return the path of a Python like this one. Raises FileNotFoundError in a frozen program.

    `sys.executable` will not do: where Python is frozen or embedded, it is the application itself.
    """
    if is_frozen():
        raise FileNotFoundError("a frozen program has no Python")
    if os.path.basename(sys.executable or "").lower().startswith("python"):
        return sys.executable
    return "{}/bin/python{}.{}".format(sys.base_exec_prefix, *sys.version_info)


@functools.cache
def own_compiler(target: str) -> str:
    """Return the digest of the source files that can shape a target's entries.

    A wheel carries the digests, which saves each process from reading those files, and so does a
    frozen program. In a checkout they are computed, so that any edit is seen. warmjit's version
    counts only in a copy that has neither the digests nor all of its source.
    """
    import json

    import warmjit

    root = os.path.dirname(warmjit.__file__)
    loader: Any = __spec__.loader
    try:
        digest = json.loads(loader.get_data(os.path.join(root, DIGESTS_FILE)))[target]
    except OSError:
        digest = source_digest(root, target)
        if is_frozen():  # The files that a freezer has left beside its archive may be only some.
            return f"{warmjit.__version__} {digest}"
    return digest or warmjit.__version__


def source_digest(root: str, target: str) -> str | None:
    """Return a digest of the source files that can shape a target's entries.

    `root` is the package's folder. The result is None if some of that source cannot be read, as
    in a zip file or where there is only bytecode.
    """
    import xxhash  # The runtime of a frozen package has this module, but no xxhash.

    hasher = xxhash.xxh3_128()
    skipped = {*_NEUTRAL_PATHS, *UNUSED_FOLDERS[target]}
    folders = [""]
    try:
        for folder in folders:
            names = sorted(os.listdir(f"{root}/{folder}"))
            if not folder and "__init__.py" not in names:
                return None
            for name in names:
                path = folder + name
                if path in skipped or name == "__pycache__":
                    continue
                if name.endswith(".py"):
                    text = read_bytes(f"{root}/{path}")
                    hasher.update(f"{path} {len(text)} ".encode() + text)
                elif name.endswith(".pyc") and name[:-1] not in names:
                    return None
                elif "." not in name and os.path.isdir(f"{root}/{path}"):
                    folders.append(f"{path}/")
    except OSError:
        return None
    return hasher.hexdigest()


def usable_cores() -> int:
    """Return how many processors this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
