"""Finds and runs plugins, which extend numba through a `numba_extensions` entry point.

numba runs them at its first compile, so a warm process has to find them by itself.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from warmjit._base import host
from warmjit._base.imports import after_import, import_whole
from warmjit._base.protection import protected
from warmjit._numba import compiler_lock, support
from warmjit._program import library

if TYPE_CHECKING:
    from warmjit._numba.plugin_inputs import Inputs

_GROUP = "[numba_extensions]"
_METADATA = (".dist-info", ".egg-info", "EGG-INFO")
#: Each is called when a `typeof` rule may have changed what `has_own_type` said earlier.
on_new_typeof_rule: list[Callable[[], None]] = []


class _Start:
    """What is known of the plugins' start in this process."""

    #: Whether the chance to record it has passed.
    is_past = False
    #: What they read, if that was recorded.
    inputs: Inputs | None = None
    #: A weak reference to the program in whose lookup they started.
    program: Callable[[], object] = staticmethod(lambda: None)
    #: The conditions that they gave that program, before other code could change their state.
    conditions: Mapping[str, str] | None = None


_start = _Start()


def installed() -> tuple[str, ...]:
    """Return the entry point of each plugin, as `module:function`."""
    return _installed(tuple(sys.path))


def activate(program: object = None) -> None:
    """Run the plugins, if there are any and they have not run yet, for this program's lookup."""
    if installed():
        with recording(program):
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


@contextlib.contextmanager
def recording(program: object) -> Iterator[None]:
    """Record what the plugins read, if the block is the first to run any of their code."""
    packages = _packages(installed())
    if not packages or _start.is_past or _is_any_imported(packages) or support.fault_after_import():
        yield
        return
    from warmjit._numba import plugin_inputs
    from warmjit._numba.extensions.registry import registry

    with compiler_lock():
        _start.is_past = True
        registry.update()
        if registry.shared() or _is_any_imported(packages):
            yield
            return
        with plugin_inputs.recording(packages) as recorder:
            yield
        if all(package in sys.modules for package in packages) and not recorder.borrowed:
            _start.inputs = recorder.inputs
            _start.program = weakref.ref(program) if program else _start.program
            _digest_of_start()  # The program may go on to change those inputs.


def _is_any_imported(packages: list[str]) -> bool:
    return any(package in sys.modules for package in packages)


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
    if str(kind.__module__).partition(".")[0] in map(_package, installed()):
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
    """Describe what the plugins, which have run, registered things from. See `would_give`.

    The result is None if only running them can tell what they would register.
    """
    digest = _digest_of_start() if installed() and _start.inputs else None
    return digest and json.dumps([installed(), digest, _start.inputs, {}])


def with_conditions(
    known: str | None, conditions: Mapping[str, str], program: object
) -> str | None:
    """Add to a fingerprint the conditions of an entry, if they follow from the plugins' inputs.

    They must be for rewrites and the like, which every compile has.
    """
    if _start.inputs and _start.program() is program:
        _start.conditions = conditions
    if known and conditions == _start.conditions:
        return json.dumps([*json.loads(known)[:-1], conditions])
    return known


def would_give(known: str | None, conditions: Mapping[str, str]) -> bool:
    """Whether the plugins would give exactly these conditions, going by an entry's fingerprint."""
    if not known:
        return False
    entry_points, digest, inputs, given = json.loads(known)
    if tuple(entry_points) != installed() or given != conditions:
        return False
    # The program may have changed a package that it has imported.
    _, _, modules, sought, *_ = inputs
    if _is_any_imported([*_packages(installed()), *modules, *sought]):
        return False
    return bool(digest == _digest(installed(), json.dumps(inputs)))


@functools.cache
def _digest_of_start() -> str | None:
    return _digest(installed(), json.dumps(_start.inputs))


@functools.cache
def _digest(entry_points: tuple[str, ...], inputs: str) -> str | None:
    from warmjit._numba import plugin_inputs

    return plugin_inputs.digest(_packages(entry_points), plugin_inputs.Inputs(*json.loads(inputs)))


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


def _package(entry_point: str) -> str:
    return entry_point.partition(":")[0].partition(".")[0].strip()


def _packages(entry_points: tuple[str, ...]) -> list[str]:
    return sorted(set(map(_package, entry_points)))
