"""Makes a stored entry callable. Cold and warm calls both come through here."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from warmjit import _stats
from warmjit._cache.record import Record
from warmjit._cpu_driver import image, pickles, runtime
from warmjit._program.snapshot import Program

# Machine code is never unloaded, so neither is anything that it points to.
_immortal: list[object] = []


def load(record: Record, program: Program) -> Callable[..., Any]:
    """A function that takes the entry's arguments by position, and does not check their types."""
    manifest = record.manifest
    objects = pickles.load(record.artifacts["pickles"], program)
    linked = manifest["layout"] and image.link(record.artifacts, manifest["layout"], objects)
    if not linked:
        from warmjit._cpu_driver import engine

        wanted = [manifest["entry_point"], *objects.environments]
        linked = engine.link(record.artifacts["object"], manifest["imports"], wanted, objects)
        _stats.count("numba_loads")
    addresses, keep = linked
    dynfunc = runtime.extension("numba._dynfunc")
    for name, constants in objects.environments.items():
        environment = dynfunc.Environment({})
        environment.consts.extend(constants)
        ctypes.c_void_p.from_address(addresses[name]).value = id(environment)
        _immortal.append(environment)
    _immortal.append(keep)
    entry_point = addresses[manifest["entry_point"]]
    name = record.name.encode(errors="replace").decode()
    function: Callable[..., Any] = dynfunc.make_function(
        sys.modules[__name__], name, "", entry_point, dynfunc.Environment({}), ()
    )
    return function
