"""Records what numba's plugins read while they start, and digests those inputs in a later process.

Plugins that would read the same things would register the same things. So a warm process can tell
that without running them, which would take far longer than its hit.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import xxhash

from warmjit._base import host
from warmjit._program import library

#: Among the names of variables, this stands for all of them.
_ALL = "="
#: A shell changes these as it goes. They do not count for code that copies the whole environment.
_SHELLS = frozenset(["_", "OLDPWD", "SHLVL"])
#: Python opens these to import modules and to find entry points.
_PYTHONS_FILES = (".py", ".pyc", "entry_points.txt", "METADATA", "PKG-INFO")


class Inputs(NamedTuple):
    """What the plugins have read, besides the source of their own packages."""

    variables: list[str]
    files: list[str]
    #: For each other package that they imported, its files, relative to the folder that holds it.
    modules: dict[str, list[str]]


class _Recorder:
    """Collects what is read on behalf of some packages."""

    def __init__(self, packages: Collection[str]) -> None:
        self._packages = packages
        self.inputs = Inputs([], [], {})
        #: The files of the modules that have been run.
        self.executed: list[str] = []
        self.is_on = True

    def note(self, found: list[str], item: str) -> None:
        """Add an item to a list, if a plugin's call reads it. numba's settings are in the key."""
        frame: FrameType | None = sys._getframe(2)
        callers = []
        while frame:
            callers.append(str(frame.f_globals.get("__name__")).partition(".")[0])
            frame = frame.f_back
        reader = next((each for each in callers if each not in sys.stdlib_module_names), "numba")
        if _is_foreign(reader) and item not in found and any(x in self._packages for x in callers):
            found.append(item)

    def on_audit(self, event: str, args: tuple[Any, ...]) -> None:
        """Note a file that is opened or run. This stays, since an audit hook cannot be removed."""
        if not self.is_on:
            return
        if event == "exec":
            self.note(self.executed, getattr(args[0], "co_filename", ""))
        elif event == "open" and not isinstance(args[0], int):
            path = os.fsdecode(args[0])
            if not path.endswith(_PYTHONS_FILES) and ".pyc." not in path and path not in sys.path:
                self.note(self.inputs.files, path)


@contextlib.contextmanager
def recording(packages: Collection[str]) -> Iterator[Inputs]:
    """Yield the inputs of the block, in which these packages are first imported."""
    recorder, mapping = _Recorder(packages), type(os.environ)
    inputs = recorder.inputs

    class Environ(mapping):  # type: ignore[valid-type,misc]
        """The environment, with a record of what is read from it."""

        def __getitem__(self, name: Any) -> Any:
            recorder.note(inputs.variables, name)
            return super().__getitem__(name)

        def __iter__(self) -> Any:
            recorder.note(inputs.variables, _ALL)
            return super().__iter__()

    sys.addaudithook(recorder.on_audit)
    os.environ.__class__ = Environ
    try:
        yield inputs
    finally:
        os.environ.__class__, recorder.is_on = mapping, False
    if _ALL in inputs.variables:
        inputs.variables[:] = [_ALL]
    for name, module in sorted(sys.modules.copy().items()):
        package, *parts = name.split(".")
        path = str(getattr(module, "__dict__", {}).get("__file__"))
        if path in recorder.executed and _is_foreign(package) and package not in packages:
            depth = len(parts) + 1 + path.endswith("__init__.py")
            inputs.modules.setdefault(package, []).append("/".join(path.split(os.sep)[-depth:]))


def digest(packages: Iterable[str], inputs: Inputs | None) -> str | None:
    """Hash the plugins' source and their inputs as they are now, or return None if that fails.

    Without a record of the inputs, it fails for source that mentions environment variables.
    """
    hasher = xxhash.xxh3_128()
    try:
        for package in packages:
            sources = [*map(host.read_bytes, _source_files(package))]
            if not sources or (
                not inputs and any(b"environ" in x or b"getenv" in x for x in sources)
            ):
                return None
            hasher.update(b"".join(sources))
        for package, names in inputs.modules.items() if inputs else ():
            folder = _folder_holding(package)
            hasher.update(b"".join(host.read_bytes(f"{folder}/{name}") for name in names))
    except (OSError, ImportError, ValueError):
        return None
    if inputs:
        names = (
            sorted(os.environ.keys() - _SHELLS) if _ALL in inputs.variables else inputs.variables
        )
        values = [(name, os.environ.get(name)) for name in names]
        hasher.update(ascii([values, *map(_contents, inputs.files)]).encode())
    return hasher.hexdigest()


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
