"""Describes NumPy, numba and llvmlite as they were installed, before any program patched them.

A program can patch them before it imports warmjit, so only a fresh interpreter can tell. That takes
about a second, so the description is kept beside warmjit's bytecode until the toolchain changes.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import marshal
import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

import xxhash

from warmjit._base import host
from warmjit._numba import module_digests
from warmjit._numba.runtime import package_folder
from warmjit._program.values import Uncacheable

_COMPILERS = ("numba", "llvmlite")
_PROGRAM = f"import sys; sys.path += sys.argv[1:]; import {__name__} as m; m.print_description()"
_PATIENCE_SECONDS = 300
#: The files of this package whose code shapes the description.
_DESCRIBERS = (
    "module_digests.py",
    "pristine.py",
    "extensions/origins.py",
    "extensions/registry.py",
)
_MENTION = r"\b(?:np|numpy|math|cmath|operator|random|heapq|poly|pu)((?:\.\w+)+)"
#: NumPy's deprecated names, each with the function that programs put back under it.
_ALIASES = {"row_stack": "vstack", "trapz": "trapezoid"}
#: The subjects for which numba registers its implementations only while it is imported.
_FIXED_SUBJECTS = tuple(f"function {name}." for name in ("math", "cmath", "numpy", "random"))


class Description(NamedTuple):
    """The installed toolchain, as `modules.Contents` describes it."""

    digests: dict[str, bytes]
    #: Each module's rows, marshalled. Of NumPy and the standard library, only those numba uses.
    packed_rows: dict[str, bytes]
    #: How many implementations of each function each of numba's modules registers.
    registrations: dict[str, int]

    def rows(self, module: str) -> dict[str, str]:
        rows: dict[str, str] = marshal.loads(self.packed_rows[module])
        return rows


def load() -> Description:
    """Gives the description. Raises Uncacheable if no fresh interpreter can be run."""
    found = _load()
    if isinstance(found, str):
        raise Uncacheable(
            f"warmjit could not run Python to check numba for monkeypatches ({found})"
        )
    return found


def restored_aliases(module: str, rows: dict[str, str]) -> set[str]:
    """Gives the deprecated names that stand for their successors, which changes no meaning."""
    aliases = _ALIASES.items() if module == "numpy" else ()
    return {old for old, new in aliases if rows.get(old) == rows.get(new)}


def misplaced_implementations() -> list[str]:
    """Gives the functions for which numba has registered another function's implementation.

    That happens if `math.cos` is `math.sin` while numba is imported, and it outlasts the patch.
    """
    installed = load().registrations
    extra = (name for name, count in _registrations().items() if count > installed.get(name, 0))
    functions = (name.split()[1] for name in extra)
    return [name for name in functions if name.removeprefix("numpy.") not in _ALIASES.values()]


def _registrations() -> dict[str, int]:
    from warmjit._numba.extensions.registry import registry

    registry.update()
    counts = registry.numbas_own()
    return {name: count for name, count in counts.items() if name.startswith(_FIXED_SUBJECTS)}


@functools.cache
def _load() -> Description | str:
    """Gives the description, or the error that prevented it."""
    folders = [os.path.realpath(package_folder(name) or "") for name in (*_COMPILERS, "numpy")]
    installation = xxhash.xxh32_hexdigest(os.fsencode(folders[0]))
    path = f"{importlib.util.cache_from_source(__file__).removesuffix('.pyc')}.{installation}"
    stamp = _stamp(folders)
    with contextlib.suppress(OSError):
        data = host.read_bytes(path)
        checksum, body = data[:16], data[16:]
        if checksum == xxhash.xxh3_128_digest(stamp + body):
            return Description(*marshal.loads(body))
    try:
        body = _ask_fresh_interpreter()
        description = Description(*marshal.loads(body))
    except Exception as error:  # The program may even have replaced `subprocess`.
        return type(error).__name__
    with contextlib.suppress(OSError):  # A reader tells a partial file by its checksum.
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(xxhash.xxh3_128_digest(stamp + body) + body)
    return description


def _stamp(folders: list[str]) -> bytes:
    """Changes with the interpreter, the toolchain's files, and the code that describes them."""
    *compilers, numpy = folders
    paths = [f"{numpy}/__init__.py", *(path for each in compilers for path in _sources(each))]
    statuses = [os.stat(path) for path in paths if os.path.exists(path)]
    own = [os.path.join(os.path.dirname(__file__), name) for name in _DESCRIBERS]
    texts = [host.read_bytes(path) for path in own if os.path.exists(path)]
    times = [(each.st_size, each.st_mtime_ns) for each in statuses]
    return xxhash.xxh3_128_digest(repr((sys.version, host.python(), times, texts)).encode())


def _sources(folder: str) -> Iterator[str]:
    for parent, children, names in os.walk(folder):
        children[:] = sorted(set(children) - {"__pycache__", "cuda", "tests"})
        yield from (f"{parent}/{name}" for name in sorted(names) if name.endswith(".py"))


def _ask_fresh_interpreter() -> bytes:
    """It runs no start-up file and reads none of the user's settings, since those can patch too."""
    import subprocess

    packages = ("warmjit", *_COMPILERS, "numpy", "xxhash")
    path = [os.path.dirname(os.path.abspath(package_folder(name) or "")) for name in packages]
    flags = ["-I", "-S", *["-O"] * sys.flags.optimize, *["-B"] * sys.dont_write_bytecode]
    return subprocess.run(
        [_interpreter(), *flags, "-c", _PROGRAM, *path],
        env={name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")},
        cwd=os.sep,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_PATIENCE_SECONDS,
        check=True,
        start_new_session=True,  # The program may catch Ctrl-C and go on.
    ).stdout


def _interpreter() -> str:
    """In an application that embeds Python, `sys.executable` can be the application itself."""
    if os.path.basename(sys.executable or "").lower().startswith("python"):
        return sys.executable
    return "{}/bin/python{}.{}".format(sys.base_exec_prefix, *sys.version_info)


def print_description() -> None:
    """Imports all of the toolchain and writes its description. The fresh interpreter runs this."""
    sys.modules["scipy"] = None  # type: ignore[assignment]  # It is slow, and changes no row.
    for name in (*module_digests.LIBRARIES, *_COMPILERS):
        _import_all(name)
    sys.modules["numba.np.ufunc_db"].get_ufuncs()
    used = _used_names()
    digests, packed_rows = {}, {}
    names = [*module_digests.LIBRARIES, *filter(module_digests.is_watched, sys.modules)]
    for name, namespace in module_digests.namespaces(names).items():
        digests[name] = module_digests.Contents(name, namespace).digest
        rows = module_digests.Contents(name, namespace, detailed=True).rows
        if name in module_digests.LIBRARIES and name != "builtins":
            # numba also finds ufuncs and scalar types by names that it computes.
            rows = {k: v for k, v in rows.items() if k in used or v.startswith(("ufunc", "type"))}
        packed_rows[name] = marshal.dumps(rows)
    sys.stdout.buffer.write(marshal.dumps((digests, packed_rows, _registrations())))


def _import_all(name: str) -> None:
    with contextlib.suppress(ImportError):  # A module may need a package that is not installed.
        folders = getattr(importlib.import_module(name), "__path__", ())
        for child in pkgutil.iter_modules(folders, f"{name}."):
            if module_digests.is_watched(child.name):
                _import_all(child.name)


def _used_names() -> set[str]:
    """Gives each name that numba's source takes from NumPy or the standard library."""
    used = set()
    for namespace in module_digests.namespaces(
        [*filter(module_digests.is_watched, sys.modules)]
    ).values():
        if path := namespace.get("__file__"):
            text = host.read_bytes(path).decode(errors="replace")
            used.update("".join(re.findall(_MENTION, text)).split("."))
            for names in re.findall(r"from (?:numpy|c?math)\S* import (\([^)]*|.*)", text):
                used.update(re.findall(r"\w+", names))
    return used
