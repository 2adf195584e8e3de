"""Describes NumPy, numba and llvmlite as they were installed, before any program patched them.

A program can patch them before it imports warmjit, so only a fresh interpreter can tell. That takes
a few seconds, so the description is kept beside warmjit's bytecode until the toolchain changes.
If that place is read-only, it is kept in the private temporary folder. A frozen program has no
interpreter to ask, so it carries the description that was made when it was built.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import marshal
import os
import pkgutil
import re
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import xxhash

from warmjit._base import host
from warmjit._numba import module_digests
from warmjit._numba.installed import package_folder
from warmjit._program.values import Uncacheable

_COMPILERS = ("numba", "llvmlite")
#: The packages of warmjit whose code shapes the description.
_OWN_PACKAGES = ("_numba", "_program", "_specialize")
#: A failed attempt is not repeated for this many times as long as it took. So a passing fault ends
#: soon, and a lasting one takes a small share of the program's time.
_RETRY_FACTOR = 10
_CHECKSUM_SIZE = 16
_MENTION = r"\b(?:np|numpy|math|cmath|operator|random|heapq|hq|poly|pu)((?:\.\w+)+)"
#: NumPy's deprecated names, each with the function that programs put back under it.
_ALIASES = {"row_stack": "vstack", "trapz": "trapezoid"}
#: The subjects for which numba registers its implementations only while it is imported.
_FIXED_SUBJECTS = tuple(f"function {name}." for name in ("math", "cmath", "numpy", "random"))


class Description(NamedTuple):
    """The toolchain as it was installed, in the terms of `module_digests.Contents`."""

    #: The digest of each module.
    digests: dict[str, bytes]
    #: Each module's rows, marshalled. NumPy and the standard library have only those numba uses.
    packed_rows: dict[str, bytes]
    #: How many implementations of each function each of numba's modules registers.
    registrations: dict[str, int]
    #: The dotted names that some compiles cannot read. `library_uses` finds them.
    optional_names: frozenset[str]
    #: For each subject of a typing query, the optional names that its implementations can read.
    names_by_subject: dict[str, tuple[str, ...]]

    def rows(self, module: str) -> dict[str, str]:
        """Return the description of each name in a module."""
        rows: dict[str, str] = marshal.loads(self.packed_rows[module])
        return rows


class _Failure(NamedTuple):
    """The latest attempt to get the description, if it failed."""

    error: str
    #: When to try again, by `time.monotonic`.
    retry_time: float


_description: Description | None = None
_failure = _Failure("", 0.0)


def load() -> Description:
    """Return the description. Raises Uncacheable if no fresh interpreter can be run."""
    global _description, _failure
    if _description is None and (start := time.monotonic()) >= _failure.retry_time:
        try:
            _description = _read_or_make()
        except (OSError, EOFError, ValueError, TypeError) as error:
            end = time.monotonic()
            _failure = _Failure(type(error).__name__, end + _RETRY_FACTOR * (end - start))
    if _description is None:
        what = "warmjit could not run Python to check numba for monkeypatches"
        raise Uncacheable(f"{what} ({_failure.error})")
    return _description


def restored_aliases(module: str, rows: dict[str, str]) -> set[str]:
    """Return the deprecated names that stand for their successors, which changes no meaning."""
    aliases = _ALIASES.items() if module == "numpy" else ()
    return {old for old, new in aliases if rows.get(old) == rows.get(new)}


def misplaced_implementations() -> list[str]:
    """Return the functions for which numba has registered another function's implementation.

    That happens if `math.cos` is `math.sin` while numba is imported, and it outlasts the patch.
    """
    installed = load().registrations
    extra = (name for name, count in _registrations().items() if count > installed.get(name, 0))
    functions = (name.split()[1] for name in extra)
    return [name for name in functions if name.removeprefix("numpy.") not in _ALIASES.values()]


def _registrations() -> dict[str, int]:
    from warmjit._numba.extensions.registry import registry

    registry.update()
    counts = registry.count_numbas_own()
    return {name: count for name, count in counts.items() if name.startswith(_FIXED_SUBJECTS)}


def decode(body: bytes) -> Description:
    """Return the description that `describe` has marshalled. Raises EOFError if it is cut short."""
    return Description(*marshal.loads(body))


def _read_or_make() -> Description:
    """Read the stored description. If it is missing or stale, make and store a new one."""
    if host.is_frozen():
        from warmjit._base import frozen

        return decode(host.read_bytes(frozen.path_of(frozen.TOOLCHAIN_FILE)))
    folders = [os.path.realpath(package_folder(name) or "") for name in (*_COMPILERS, "numpy")]
    installation = xxhash.xxh32_hexdigest(os.fsencode(folders[0]))
    path = f"{importlib.util.cache_from_source(__file__).removesuffix('.pyc')}.{installation}"
    stamp = _stamp(folders)
    for read in host.read_bytes, _read_private_copy:
        with contextlib.suppress(OSError):
            data = read(path)
            checksum, body = data[:_CHECKSUM_SIZE], data[_CHECKSUM_SIZE:]
            if checksum == xxhash.xxh3_128_digest(stamp + body):
                return decode(body)
    from warmjit._numba import fresh_interpreter

    body = fresh_interpreter.call(__name__, describe.__name__)
    description = decode(body)
    _store(path, xxhash.xxh3_128_digest(stamp + body) + body)
    return description


def _read_private_copy(path: str) -> bytes:
    from warmjit._base import private_folder

    return private_folder.read(os.path.basename(path))


def _store(path: str, data: bytes) -> None:
    """Write a description, if any place allows it. A reader tells a partial one by its checksum."""
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(data)
    except OSError:
        from warmjit._base import private_folder

        with contextlib.suppress(OSError):
            private_folder.write(os.path.basename(path), data)


def _stamp(folders: list[str]) -> bytes:
    """Return a digest of the interpreter's version, and of the sizes and times of the sources."""
    *compilers, numpy = folders
    own = [f"{package_folder('warmjit')}/{name}" for name in _OWN_PACKAGES]
    paths = [f"{numpy}/__init__.py", *(path for each in compilers + own for path in _sources(each))]
    statuses = [os.stat(path) for path in paths if os.path.exists(path)]
    times = [(each.st_size, each.st_mtime_ns) for each in statuses]
    return xxhash.xxh3_128_digest(repr((sys.version, host.python(), times)).encode())


def _sources(folder: str) -> Iterator[str]:
    for parent, children, names in os.walk(folder):
        children[:] = sorted(set(children) - {"__pycache__", "cuda", "tests"})
        yield from (f"{parent}/{name}" for name in sorted(names) if name.endswith(".py"))


def describe() -> bytes:
    """Import all of the toolchain, and return its marshalled description.

    Only the fresh interpreter calls this.
    """
    sys.modules["scipy"] = None  # type: ignore[assignment]  # It is slow, and changes no row.
    for name in (*module_digests.LIBRARIES, *_COMPILERS):
        _import_all(name)
    sys.modules["numba.np.ufunc_db"].get_ufuncs()
    from warmjit._numba import library_uses
    from warmjit._numba.extensions.registry import registry

    compilers = module_digests.namespaces([*filter(module_digests.is_watched, sys.modules)])
    libraries = module_digests.namespaces([*module_digests.LIBRARIES])
    paths = {name: each["__file__"] for name, each in compilers.items() if "__file__" in each}
    used = {name for path in paths.values() for name in _names_from_libraries(path)}
    digests, packed_rows = {}, {}
    for name, namespace in (libraries | compilers).items():
        digests[name] = module_digests.Contents(name, namespace).digest
        rows = module_digests.Contents(name, namespace, detailed=True).rows
        if name in libraries and name != "builtins":
            # numba also finds ufuncs and scalar types by names that it computes.
            rows = {k: v for k, v in rows.items() if k in used or v.startswith(("ufunc", "type"))}
        packed_rows[name] = marshal.dumps(rows)
    registrations = _registrations()
    uses = library_uses.analyse([*paths], registry.numbas_implementations())
    description = Description(digests, packed_rows, registrations, uses.optional, uses.by_subject)
    return marshal.dumps(tuple(description))


def _import_all(name: str) -> None:
    with contextlib.suppress(ImportError):  # A module may need a package that is not installed.
        folders = getattr(importlib.import_module(name), "__path__", ())
        for child in pkgutil.iter_modules(folders, f"{name}."):
            if module_digests.is_watched(child.name):
                _import_all(child.name)


def _names_from_libraries(path: str) -> set[str]:
    """Return each name that a source file takes from NumPy or the standard library."""
    text = host.read_bytes(path).decode(errors="replace")
    used = set("".join(re.findall(_MENTION, text)).split("."))
    for names in re.findall(r"from (?:numpy|c?math)\S* import (\([^)]*|.*)", text):
        used.update(re.findall(r"\w+", names))
    return used
