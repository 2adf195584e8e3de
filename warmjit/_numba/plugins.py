"""Finds and runs plugins, which extend numba through a `numba_extensions` entry point.

numba runs them at its first compile, so a warm process has to find them by itself.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import xxhash

from warmjit._base import host
from warmjit._base.imports import after_import, import_whole
from warmjit._base.protection import protected
from warmjit._numba import compiler_lock, support
from warmjit._program import library

_GROUP = "[numba_extensions]"
_METADATA = (".dist-info", ".egg-info", "EGG-INFO")
#: Each is called when a `typeof` rule may have changed what `has_own_type` said earlier.
on_new_typeof_rule: list[Callable[[], None]] = []


def installed() -> tuple[str, ...]:
    """Return the entry point of each plugin, as `module:function`."""
    return _installed(tuple(sys.path))


def activate() -> None:
    """Run the plugins, if there are any and they have not run yet."""
    if installed():
        _run_all()


@functools.cache
def _run_all() -> None:
    """Run the plugins. numba does so only once, so no other thread or signal may cut in."""

    def run() -> None:
        with compiler_lock():
            entrypoints.init_all()

    if support.fault_after_import():
        protected(import_whole("numba").njit(lambda: None))  # Any compile runs them.
        return
    entrypoints = import_whole("numba.core.entrypoints")
    act_as_after_compile()  # numba runs them after it has made its own registrations.
    protected(run)


@functools.cache
def act_as_after_compile() -> None:
    """Have later extensions follow numba's own implementations, as they do after a compile."""
    after_import("numba", _keep_order)


def _keep_order(numba: ModuleType) -> None:
    if not support.fault_of(numba):
        from warmjit._numba.extensions import order

        order.fill_before_next_extension()


def activate_for(kind: type) -> None:
    """Run the plugins if this class is from one of their packages."""
    if kind.__module__.partition(".")[0] in map(_package, installed()):
        activate()


def has_own_type(kind: type) -> bool:
    """Whether an extension tells numba how to type this named tuple or enum."""
    if kind is tuple:
        return False
    activate_for(kind)
    _watch_typeof()
    rule = getattr(sys.modules.get("numba.extending"), "typeof_impl", None)
    return rule is not None and not library.is_toolchain(rule.dispatch(kind))


@functools.cache
def _watch_typeof() -> None:
    after_import("numba", _announce_typeof_rules)


def _announce_typeof_rules(numba: ModuleType) -> None:
    """Have the registration of a `typeof` rule call the listeners in `on_new_typeof_rule`."""
    if support.fault_of(numba):
        return
    rules = import_whole("numba.core.typing.typeof").typeof_impl
    register = rules.register

    def register_and_announce(kind: Any, rule: Any = None) -> Any:
        result = register(kind, rule)
        if rule is None and result is not kind:  # This is a decorator, which awaits the rule.
            return functools.partial(register_and_announce, kind)
        for listener in on_new_typeof_rule:
            listener()
        return result

    rules.register = register_and_announce


def fingerprint() -> str | None:
    """Return a digest that is equal while the plugins would register the same things.

    The result is None if only running them can tell, as when they read environment variables.
    """
    return _fingerprint(installed())


@functools.lru_cache(maxsize=1)
def _installed(folders: tuple[str, ...]) -> tuple[str, ...]:
    # importlib.metadata would take longer than the rest of a warm start.
    found = []
    # The standard library's folder counts too: in a frozen program it holds every package.
    for text in (text for folder in folders for text in _entry_point_files(folder or ".")):
        section = ""
        for line in map(str.strip, text.splitlines() if _GROUP in text else ()):
            name, _, value = line.partition("=")
            if line.startswith("["):
                section = line
            elif section == _GROUP and name.strip() == "init":
                found.append(value.strip())
    return tuple(sorted(set(found)))


def _entry_point_files(folder: str) -> Iterator[str]:
    """Yield the text of each `entry_points.txt` in a folder or zip file of the import path."""
    try:
        names = os.listdir(folder)
    except NotADirectoryError:
        yield from _zipped_entry_point_files(folder)
        return
    except (OSError, ValueError):
        return
    for path in (f"{folder}/{name}/entry_points.txt" for name in names if name.endswith(_METADATA)):
        if os.access(path, os.R_OK):
            try:
                yield host.read_bytes(path).decode(errors="replace")
            except OSError:
                continue


def _zipped_entry_point_files(path: str) -> Iterator[str]:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if name.endswith("/entry_points.txt"):
                    yield archive.read(name).decode(errors="replace")
    except (OSError, zipfile.BadZipFile):
        return


@functools.cache
def _fingerprint(entry_points: tuple[str, ...]) -> str | None:
    hasher = xxhash.xxh3_128(repr(entry_points).encode())
    for package in sorted(set(map(_package, entry_points))):
        try:
            paths = _source_files(package)
            for path in paths:
                source = host.read_bytes(path)
                if b"environ" in source or b"getenv" in source:
                    return None
                hasher.update(source)
        except (OSError, ImportError, ValueError):
            return None
        if not paths:
            return None
    return hasher.hexdigest()


def _package(entry_point: str) -> str:
    return entry_point.partition(":")[0].partition(".")[0].strip()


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
