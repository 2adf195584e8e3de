"""Turns `gpu` into a front for numba's simulator, while NUMBA_ENABLE_CUDASIM is set."""

from __future__ import annotations

import functools
import sys
from typing import Any

from warmjit._numba import simulator
from warmjit._program.intrinsic_table import INTRINSICS

#: The names that keep their meaning, apart from the types of numbers.
_KEPT = ("Job", "Kernel", "jit", "literal_unroll", "random")


class _Forwarded:
    """An intrinsic that was named outside a kernel. Each use leads to the running kernel's."""

    def __init__(self, *path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _intrinsic(*self._path, name)

    # As a property it adds no frame. The simulator tells shared arrays apart by the caller's line.
    @property
    def __call__(self) -> Any:
        if simulator.running_kernel() is None:
            return INTRINSICS[".".join(self._path)]  # A call says that it needs a kernel.
        return _intrinsic(*self._path)


def _intrinsic(*path: str) -> Any:
    running = simulator.running_kernel()
    return _Forwarded(*path) if running is None else functools.reduce(getattr, path, running)


def take_over(names: dict[str, Any]) -> None:
    """Replace the names in the namespace of `gpu` by the simulator's."""
    own_lookup = names["__getattr__"]
    for name in names["__all__"]:
        if name not in _KEPT and getattr(names.get(name), "__module__", "") != "numpy":
            names.pop(name, None)
    names["literal_unroll"] = lambda container: container
    # numba's own module gives the same numbers, and keeps its states in the simulator's arrays.
    sys.modules["warmjit.gpu.random"] = simulator.cuda("random")

    def find(name: str) -> Any:
        if name in _KEPT or name.startswith("_"):
            return own_lookup(name)
        if name in INTRINSICS:
            return _intrinsic(name)
        try:
            return getattr(simulator.cuda(), name)
        except AttributeError:
            what = f"numba's simulator of CUDA has no attribute {name!r}"
            raise AttributeError(f"{what}\nFix: unset NUMBA_ENABLE_CUDASIM.") from None

    names["__getattr__"] = find
