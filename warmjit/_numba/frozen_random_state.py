"""Lets code that the installed warmjit compiles draw from a frozen package's random streams."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from warmjit._numba.installed import extension

#: The attribute that gives the address of each of the two generators of random numbers.
_GENERATORS = ("rnd_get_np_state_ptr", "rnd_get_py_state_ptr")


def sharing_random_state(run: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a call of the installed numba's code, so that it continues the package's own streams."""
    own = extension("_helperlib")

    @functools.wraps(run)
    def call(*args: Any) -> Any:
        # Importing numba for this costs nothing, since the call is about to be compiled.
        other = sys.modules.get("numba._helperlib") or importlib.import_module("numba._helperlib")
        _copy_random_state(own, other)
        try:
            return run(*args)
        finally:
            _copy_random_state(other, own)

    return call


def _copy_random_state(source: Any, target: Any) -> None:
    for name in _GENERATORS:
        state = source.rnd_get_state(getattr(source, name)())
        target.rnd_set_state(getattr(target, name)(), state)
