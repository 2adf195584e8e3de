"""Records what numba's plugins read while they start, and digests those inputs in a later process.

Plugins that would read the same things would register the same things. So a warm process can tell
that without running them, which would take far longer than its hit.
"""

from __future__ import annotations

import builtins
import contextlib
import os
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import xxhash

from warmjit._base import host
from warmjit._program import library

#: Among variables, this stands for all of them. Among folders, it is the list of distributions.
_ALL = "="
#: A shell changes these as it goes. They do not count for code that copies the whole environment.
_SHELLS = frozenset(["_", "OLDPWD", "SHLVL"])
#: The modules of Python's import system, whose reads `Inputs.modules` and `sought` account for.
_IMPORTERS = ("importlib._bootstrap_external", "_frozen_importlib_external", "zipimport")
_METADATA_READERS = ("importlib.metadata", "importlib_metadata")


class Inputs(NamedTuple):
    """What the plugins have read, besides the source of their own packages."""

    variables: list[str]
    files: list[str]
    #: For each other package that they imported, its files, relative to the folder that holds it.
    modules: dict[str, list[str]]
    #: The other modules that they looked for, such as an optional dependency that is absent.
    sought: list[str]
    #: The paths whose existence they tested.
    paths: list[str]
    #: The folders that they listed.
    folders: list[str]


class Recorder:
    """Collects what is read on behalf of some packages."""

    def __init__(self, packages: Collection[str]) -> None:
        self._packages = packages
        self.inputs = Inputs([], [], {}, [], [], [])
        #: The packages that they use and that were imported already, and so may have been changed.
        self.borrowed: list[str] = []
        self.is_on = True
        self._earlier = frozenset(filter(_is_foreign, sys.modules.copy()))
        #: The files of the modules that have been run.
        self._executed: list[str] = []

    def note(self, found: list[str], item: str) -> None:
        """Add an item to a list, if a plugin's call reads it. numba's settings are in the key."""
        if not self.is_on or item in found:
            return
        callers = [name.partition(".")[0] for name in _callers()]
        reader = next((each for each in callers if each not in sys.stdlib_module_names), "numba")
        if _is_foreign(reader) and any(each in self._packages for each in callers):
            found.append(item)

    def on_audit(self, event: str, args: tuple[Any, ...]) -> None:
        """Note what is opened, listed or run. This stays, since an audit hook cannot be removed."""
        if not self.is_on:
            return
        if event == "exec":
            self.note(self._executed, getattr(args[0], "co_filename", ""))
        elif event == "open":
            self._note_path(self.inputs.files, args[0])
        elif event in ("os.listdir", "os.scandir"):
            self._note_path(self.inputs.folders, args[0] or ".")

    def on_stat(self, path: Any = None, *_: Any, **__: Any) -> None:
        """Note a call of `os.stat` or the like."""
        self._note_path(self.inputs.paths, path)

    def on_import(self, name: Any = None, *args: Any, **kwargs: Any) -> None:
        """Note a call of `__import__` or the like, if it names a package that was imported."""
        is_relative = kwargs.get("level") or any(args[3:])
        if not is_relative and (package := str(name).partition(".")[0]) in self._earlier:
            self.note(self.borrowed, package)

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        """Note a module that Python looks for, and leave it to the other finders."""
        package = name.partition(".")[0]
        if _is_foreign(package) and package not in self._packages:
            self.note(self.inputs.sought, name)

    def finish(self) -> None:
        """Complete the inputs, once the plugins have started."""
        inputs = self.inputs
        if _ALL in inputs.variables:
            inputs.variables[:] = [_ALL]
        for name, module in sorted(sys.modules.copy().items()):
            package, *parts = name.split(".")
            path = str(_scope_of(module).get("__file__"))
            if path in self._executed and _is_foreign(package) and package not in self._packages:
                depth = len(parts) + 1 + path.endswith("__init__.py")
                relative = "/".join(path.split(os.sep)[-depth:])
                inputs.modules.setdefault(package, []).append(relative)
                inputs.sought[:] = [each for each in inputs.sought if each != name]

    def _note_path(self, found: list[str], path: Any) -> None:
        if not self.is_on or not isinstance(path, (str, bytes, os.PathLike)):
            return
        name, callers = os.fsdecode(path), [*_callers()]
        if any(each.startswith(_METADATA_READERS) for each in callers):
            self.note(self.inputs.folders, _ALL)
            if name in (*sys.path, ".") or name.endswith("entry_points.txt"):
                return  # The list of distributions stands for these, on any machine.
        if callers and callers[0] not in _IMPORTERS:
            self.note(found, name)


class _Reporting:
    """Stands for a function that has no audit event, and reports each call before making it."""

    def __init__(self, function: Any, report: Callable[..., None]) -> None:
        self.__wrapped__, self._report = function, report

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._report(*args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    # These let it be found in sets such as `os.supports_fd`.
    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


@contextlib.contextmanager
def recording(packages: Collection[str]) -> Iterator[Recorder]:
    """Record the inputs of the block, in which these packages are first imported."""
    import importlib.util

    recorder, mapping = Recorder(packages), type(os.environ)

    class Environ(mapping):  # type: ignore[valid-type,misc]
        """The environment, with a record of what is read from it."""

        def __getitem__(self, name: Any) -> Any:
            recorder.note(recorder.inputs.variables, name)
            return super().__getitem__(name)

        def __iter__(self) -> Any:
            recorder.note(recorder.inputs.variables, _ALL)
            return super().__iter__()

    watched: list[tuple[Any, str, Callable[..., None]]] = [
        *((os, name, recorder.on_stat) for name in ("stat", "lstat", "access")),
        (builtins, "__import__", recorder.on_import),
        (importlib, "import_module", recorder.on_import),
        (importlib.util, "find_spec", recorder.on_import),
    ]
    earlier = sys.modules.keys() - {module.__name__ for module, *_ in watched}
    sys.addaudithook(recorder.on_audit)
    try:
        os.environ.__class__ = Environ
        sys.meta_path.insert(0, recorder)
        for module, name, report in watched:
            setattr(module, name, _Reporting(getattr(module, name), report))
        yield recorder
    finally:
        os.environ.__class__, recorder.is_on = mapping, False
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(recorder)
        _put_back_functions(sys.modules.keys() - earlier)
    recorder.finish()


def _put_back_functions(modules: Iterable[str]) -> None:
    """Replace each `_Reporting` in these modules, where `from os import stat` may have put one."""
    for scope in (_scope_of(sys.modules.get(name)) for name in modules):
        for name, value in [*scope.items()]:
            if type(value) is _Reporting:
                scope[name] = value.__wrapped__


def _scope_of(module: object) -> dict[str, Any]:
    """Return a module's globals. Unlike `vars`, this does not make a lazy module load."""
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def _callers() -> Iterator[str]:
    """Yield the module of each call that is under way outside this one, from the innermost."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_globals is not globals():
            yield str(frame.f_globals.get("__name__"))
        frame = frame.f_back


def digest(packages: Iterable[str], inputs: Inputs) -> str | None:
    """Hash the plugins' source and their inputs as they are now, or return None if that fails."""
    hasher = xxhash.xxh3_128(np.__version__.encode())  # A plugin may read all of this version.
    try:
        for package in packages:
            if not (sources := _source_files(package)):
                return None
            hasher.update(b"".join(map(host.read_bytes, sources)))
        for package, names in inputs.modules.items():
            folder = _folder_holding(package)
            hasher.update(b"".join(host.read_bytes(f"{folder}/{name}") for name in names))
        found = [*map(_can_find, inputs.sought)]
    except (OSError, ImportError, ValueError):
        return None
    names = sorted(os.environ.keys() - _SHELLS) if _ALL in inputs.variables else inputs.variables
    values = [(name, os.environ.get(name)) for name in names]
    files = [*map(_contents, inputs.files), *map(_mode, inputs.paths)]
    hasher.update(ascii([values, found, files, *map(_listing, inputs.folders)]).encode())
    return hasher.hexdigest()


def _can_find(module: str) -> bool:
    """Whether a module is there to be imported. This imports none of its parents."""
    import importlib.machinery
    import importlib.util

    package, *parts = module.split(".")
    if not parts:
        return importlib.util.find_spec(package) is not None
    folder = os.path.join(_folder_holding(package), package, *parts[:-1])
    return importlib.machinery.PathFinder.find_spec(parts[-1], [folder]) is not None


def _mode(path: str) -> int | None:
    """Return the kind of file at a path, or None if there is none."""
    try:
        return stat.S_IFMT(os.stat(path).st_mode)
    except (OSError, ValueError):
        return None


def _listing(folder: str) -> list[str]:
    """Return the names in a folder. Those of the distributions include their versions."""
    if folder == _ALL:
        names = (name for each in sys.path for name in _listing(each or "."))
        return [name for name in names if name.endswith("-info")]
    try:
        return sorted(set(os.listdir(folder)) - {"__pycache__"})
    except (OSError, ValueError):
        return []


def _is_foreign(package: str) -> bool:
    return package not in library.TOOLCHAIN and package not in sys.stdlib_module_names


def _contents(path: str) -> bytes | None:
    """Return the contents of a regular file, or None."""
    try:
        return host.read_bytes(path) if os.path.isfile(path) else None
    except OSError:
        return None


def _folder_holding(package: str) -> str:
    import importlib.util

    spec = importlib.util.find_spec(package)
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    return os.path.dirname(next(iter(places or ()), None) or "")


def _source_files(package: str) -> list[str]:
    import importlib.util

    spec = importlib.util.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        return [spec.origin] if spec and spec.origin else []
    return sorted(
        os.path.join(folder, name)
        for top in spec.submodule_search_locations
        for folder, _, names in os.walk(top)
        for name in names
        if name.endswith(".py")
    )
