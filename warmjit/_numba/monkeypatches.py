"""Finds the parts of NumPy, numba and llvmlite that this process has monkeypatched.

A key names the toolchain by its versions, which is enough only while the toolchain is as it was
installed. So a process with a patch neither stores CPU code nor uses an entry.

An entry lists the digests of the modules as its compile found them. Usually those are all that a
hit needs. Only a module with another digest is compared, name by name, with `pristine`.
"""

from __future__ import annotations

import builtins
import sys

from warmjit._base.imports import imported
from warmjit._base.native import extension
from warmjit._numba import compiler_lock, module_digests
from warmjit._numba.module_digests import Contents
from warmjit._program.values import Uncacheable

_CONTEXTS = ("typing_context", "target_context")


class _Stamp:
    """Tells in one call of the C extension that none of these modules has changed."""

    def __init__(self, names: list[str], contents: list[Contents]) -> None:
        self.names = names
        self._alive = contents
        self._containers = tuple(item for each in contents for item in each.containers)
        self._functions = tuple(item for each in contents for item in each.functions)
        self._hash = extension.hash_contents(self._containers, self._functions)

    def holds(self) -> bool:
        return bool(extension.hash_contents(self._containers, self._functions) == self._hash)


class _Process:
    """What is known of this process's modules. Threads may repeat each other's work here."""

    def __init__(self) -> None:
        #: How many modules there were, the latest of them, and those among them that are watched.
        self.watched: tuple[int, str, list[str]] = (0, "", [])
        #: The contents of each module that was last found to be unpatched.
        self.unpatched: dict[str, Contents] = {}
        #: The watched modules and their state when all were unpatched, once numba is among them.
        self.stamp: _Stamp | None = None

    def names(self) -> list[str]:
        count, latest, names = self.watched
        present = list(sys.modules)
        if (count, latest) != (len(present), present[-1]):
            names = [name for name in module_digests.LIBRARIES if name in sys.modules]
            if "numba" in sys.modules or "llvmlite" in sys.modules:
                names += filter(module_digests.is_watched, present)
            self.watched = len(present), present[-1], names
        return names

    def remember(self, names: list[str], contents: list[Contents]) -> None:
        """Remembers that these modules are unpatched."""
        stamp = _Stamp(names, contents) if extension else None
        # Another thread may have patched one since it was read.
        if stamp and all(each.is_current() for each in contents):
            self.stamp = stamp


_process = _Process()


def find(harmless: bytes = b"") -> list[str]:
    """Gives the dotted name of each patched thing. `harmless` is from `harmless_digests`."""
    try:
        return _find(harmless)
    except Uncacheable:
        return ["a part of the toolchain"]


def reason_not_to_store() -> str | None:
    """Says why code that is compiled now must not be stored, if there is a reason."""
    from warmjit._numba import pristine

    try:
        patched = _find(b"") or pristine.misplaced_implementations()
    except Uncacheable as reason:
        return str(reason)
    return f"`{patched[0]}` is monkeypatched" if patched else None


def harmless_digests() -> bytes:
    """Gives the digests of the modules as they were installed, and as this process has them."""
    from warmjit._numba import pristine

    digests = {each.digest for each in list(_process.unpatched.values())}
    return b"".join(sorted(digests | set(pristine.load().digests.values())))


def _find(harmless: bytes) -> list[str]:
    patched = _scan(harmless)
    if patched and imported("numba"):
        # A table that another thread's compile is filling looks patched, so wait and look again.
        with compiler_lock():
            return _scan(harmless)
    return patched


def _scan(harmless: bytes) -> list[str]:
    patched, names, stamp = _replaced_context_methods(), _process.names(), _process.stamp
    if module_digests.is_being_imported(
        "numba"
    ):  # Its modules are still adding to each other's tables.
        names = [name for name in names if name in module_digests.LIBRARIES]
    if stamp and stamp.names == names and stamp.holds():
        return patched
    _process.stamp, unpatched = None, []
    is_settled = "numba" in names and not any(map(module_digests.is_being_imported, names))
    for name, namespace in module_digests.namespaces(names).items():
        contents = _process.unpatched.get(name)
        if not (contents and contents.namespace is namespace and contents.is_current()):
            _process.unpatched.pop(name, None)
            contents = Contents(name, namespace)
            if contents.digest not in harmless and (differences := _differences(contents)):
                patched += differences
                continue
            _process.unpatched[name] = contents
        unpatched.append(contents)
    if is_settled and not patched:
        _process.remember(names, unpatched)
    return patched


def _differences(contents: Contents) -> list[str]:
    from warmjit._numba import pristine

    installed = pristine.load()
    if installed.digests.get(contents.name, contents.digest) == contents.digest:
        return []
    before = installed.rows(contents.name)
    now = Contents(contents.name, contents.namespace, detailed=True).rows
    changed = {name for name, text in before.items() if now.get(name) != text}
    if contents.name in module_digests.LIBRARIES:
        changed -= pristine.restored_aliases(contents.name, now)
    else:
        # A new global matters only if it hides a built-in. A new attribute or row always can.
        for name in now.keys() - before.keys():
            owner, dot, _ = name.partition(".")
            is_member = (dot and owner in before) or contents.name == module_digests.UFUNC_TABLE
            if is_member or name in vars(builtins):
                changed.add(name)
    return [f"{contents.name}.{name}" for name in sorted(changed)]


def _replaced_context_methods() -> list[str]:
    """numba has one instance of each of its two contexts, so a program can patch that instead."""
    target = getattr(sys.modules.get("numba.core.registry"), "cpu_target", None)
    found = []
    for name in _CONTEXTS if target else ():
        context = vars(target).get(f"_toplevel_{name}")
        for attribute, value in getattr(context, "__dict__", {}).copy().items():
            method = getattr(type(context), attribute, None) if callable(value) else None
            is_original = getattr(value, "__func__", None) is method
            if callable(method) and not is_original and not module_digests.is_warmjits(value):
                found.append(f"numba.core.registry.cpu_target.{name}.{attribute}")
    return found
