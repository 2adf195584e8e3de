"""Finds the parts of NumPy, numba and llvmlite that this process has monkeypatched.

A key names the toolchain by its versions, which is enough only while the toolchain is as it was
installed. So if a compile could read something that is patched, its code is not stored, and an
entry for that code is not used.

A patch of numba or llvmlite counts for every compile. A patch of NumPy or the standard library
counts only for those that could read the patched name, which `library_uses` works out.

A function that an installed package puts into numba or llvmlite is an exception. It is *keyed*: it
counts as an extension that takes part in every compile.

An entry lists the digests of the unpatched modules as its compile found them. Usually those are all
that a hit needs. Only a module with another digest is compared, name by name, with `pristine`.
"""

from __future__ import annotations

import builtins
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from warmjit._base.imports import imported, resolve_lazy_imports
from warmjit._base.native import extension
from warmjit._numba import compiler_lock, module_digests
from warmjit._numba.module_digests import Contents
from warmjit._program.values import Uncacheable

#: The artifacts in which an entry keeps the digests of unpatched modules, and the optional names
#: that its compile could read.
_DIGESTS, _NAMES = "modules", "library names"
_CONTEXTS = ("typing_context", "target_context")


class _CheckedModule(NamedTuple):
    """A module's contents at one moment, and the dotted names that were patched in it."""

    contents: Contents
    patched: list[str]


class _Stamp:
    """Tells in one call of the C extension whether any of some modules has changed."""

    def __init__(self, names: list[str], modules: list[_CheckedModule]) -> None:
        self.names = names
        self.patched = [name for each in modules for name in each.patched]
        self._alive = modules
        self._containers = tuple(item for each in modules for item in each.contents.containers)
        self._functions = tuple(item for each in modules for item in each.contents.functions)
        self._hash = extension.hash_contents(self._containers, self._functions)

    def holds(self) -> bool:
        """Whether the modules are still as they were."""
        return bool(extension.hash_contents(self._containers, self._functions) == self._hash)


class _Process:
    """What is known of this process's modules. Threads may repeat each other's work here."""

    def __init__(self) -> None:
        #: The result of the latest check of each module.
        self.checked: dict[str, _CheckedModule] = {}
        #: The state of all the watched modules at their latest check.
        self._stamp: _Stamp | None = None
        #: How many modules there were, the latest of them, and those among them that are watched.
        self._watched: tuple[int, str, list[str]] = (0, "", [])

    def scan(self, unpatched_digests: bytes) -> list[str]:
        """Return the dotted name of everything that is patched. Raises Uncacheable."""
        replaced, names, stamp = _replaced_context_methods(), self._watched_names(), self._stamp
        # While numba is being imported, its modules are still adding to each other's tables.
        if module_digests.is_being_imported("numba"):
            names = [name for name in names if name in module_digests.LIBRARIES]
        if stamp and stamp.names == names and stamp.holds():
            return replaced + stamp.patched
        self._stamp = None
        is_settled = not any(map(module_digests.is_being_imported, names))
        namespaces = module_digests.namespaces(names)
        modules = [self._check(name, each, unpatched_digests) for name, each in namespaces.items()]
        if is_settled and extension:
            stamp = _Stamp(names, modules)
            # Another thread may have patched a module since it was read.
            if all(each.contents.is_current() for each in modules):
                self._stamp = stamp
        return replaced + [name for each in modules for name in each.patched]

    def _check(
        self, name: str, namespace: dict[str, object], unpatched_digests: bytes
    ) -> _CheckedModule:
        known = self.checked.get(name)
        if known and known.contents.namespace is namespace and known.contents.is_current():
            return known
        self.checked.pop(name, None)
        contents = Contents(name, namespace)
        patched = [] if contents.digest in unpatched_digests else _differences(contents)
        self.checked[name] = checked = _CheckedModule(contents, patched)
        return checked

    def _watched_names(self) -> list[str]:
        count, latest, names = self._watched
        present = list(sys.modules)
        if (count, latest) != (len(present), present[-1]):
            resolve_lazy_imports(
                lambda x: x in module_digests.LIBRARIES or module_digests.is_watched(x)
            )
            present = list(sys.modules)
            names = [name for name in module_digests.LIBRARIES if name in sys.modules]
            if "numba" in sys.modules or "llvmlite" in sys.modules:
                names += filter(module_digests.is_watched, present)
            self._watched = len(present), present[-1], names
        return names


_process = _Process()


def affecting(artifacts: Mapping[str, bytes]) -> list[str]:
    """Return the dotted name of each patch that would affect a new compile of an entry's code."""
    digests = artifacts[_DIGESTS]

    def scan() -> list[str]:
        patched = _process.scan(digests)
        return patched and _relevant(_split(patched)[0], artifacts[_NAMES].decode().split())

    try:
        patched = scan()
        if patched and imported("numba"):
            # A table that another thread's compile is filling looks patched, so wait and retry.
            with compiler_lock():
                return scan()
    except Uncacheable:
        return ["a part of the toolchain"]
    return patched


def keyed(artifacts: Mapping[str, bytes]) -> dict[str, object]:
    """Return the value of each keyed patch by its dotted name. Raises Uncacheable.

    The artifacts of an entry, if they are given, spare most of the work.
    """
    return _split(_process.scan(artifacts.get(_DIGESTS, b"")))[1]


def _split(patched: list[str]) -> tuple[list[str], dict[str, object]]:
    """Return the names of the patches that cannot be keyed, and the values of the others."""
    if not patched or not imported("numba"):
        return patched, {}
    from warmjit._numba.extensions import patches

    found = patches.keyable(patched)
    return [name for name in patched if name not in found], found


class Patches(NamedTuple):
    """The patches that a compile finds, before it starts or after it ends."""

    names: tuple[str, ...] = ()
    #: Why the process could not be checked, if it could not.
    failure: str | None = None
    #: The name and the id of each keyed patch. These are not among the `names`.
    keyed: tuple[tuple[str, int], ...] = ()

    def reason_not_to_store(self, names_read: Collection[str] = ()) -> str | None:
        """Return why code must not be stored, if its compile could read these optional names."""
        if self.names and (relevant := _relevant(self.names, names_read)):
            return f"`{relevant[0]}` is monkeypatched"
        return self.failure


def present() -> Patches:
    """Return the patches that are in place, and the traces that earlier ones have left in numba."""
    from warmjit._numba import pristine

    try:
        patched = _process.scan(b"")
        if patched and imported("numba"):
            with compiler_lock():  # As in `affecting`.
                patched = _process.scan(b"")
        others, values = _split(patched)
        ids = tuple((name, id(value)) for name, value in values.items())
        return Patches((*others, *pristine.misplaced_implementations()), None, ids)
    except Uncacheable as reason:
        return Patches(failure=str(reason))


def names_read(
    subjects: Iterable[str], attributes: Iterable[str], extension_names: Iterable[str]
) -> set[str]:
    """Return the optional names that a compile could read. Raises Uncacheable.

    `subjects` are those of its typing queries, and `attributes` are the dotted names that it took
    from modules. Extension code can pass any of its `extension_names` to `getattr`.
    """
    from warmjit._numba import pristine

    installed = pristine.load()
    names = set(attributes)
    names.update(f"{each}.{name}" for name in extension_names for each in module_digests.LIBRARIES)
    for subject in subjects:
        names.add(subject.removeprefix("function "))
        names.update(installed.names_by_subject.get(subject, ()))
    return names & installed.optional_names


def entry_artifacts(names: Iterable[str]) -> dict[str, bytes]:
    """Return what `affecting` needs in the entry of a compile that could read these names."""
    from warmjit._numba import pristine

    digests = {each.contents.digest for each in [*_process.checked.values()] if not each.patched}
    digests.update(pristine.load().digests.values())
    return {_DIGESTS: b"".join(sorted(digests)), _NAMES: " ".join(sorted(names)).encode()}


def _relevant(patched: Iterable[str], names: Collection[str]) -> list[str]:
    """Return the patches that matter to a compile that could read these optional names."""
    from warmjit._numba import pristine

    optional = pristine.load().optional_names
    return [name for name in patched if name not in optional or name in names]


def _differences(contents: Contents) -> list[str]:
    """Return the dotted names that differ from those of the module as it was installed."""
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
    """Return the methods that are replaced on numba's one typing context or one target context."""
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
