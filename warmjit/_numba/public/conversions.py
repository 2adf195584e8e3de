"""Finds out which types numba converts, by compiling a call."""

from __future__ import annotations

import functools
from typing import Any

import numba

from warmjit._base.compile_limits import run_compiler


@functools.cache
def can_convert(given: Any, wanted: Any) -> bool:
    """Whether numba lets a value of the type `given` be passed for one of the type `wanted`."""

    def compile_call() -> None:
        callee = numba.njit([(wanted,)])(lambda value: None)
        numba.njit([(given,)])(lambda value: callee(value))

    try:
        run_compiler(compile_call)
    except numba.NumbaError:
        return False
    return True
