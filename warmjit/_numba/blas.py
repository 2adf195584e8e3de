"""Keeps numba from importing SciPy for a program that uses no linear algebra.

As numba fills its registries, it imports SciPy's BLAS only to learn whether it can. That takes a
tenth of a short compile, and only `np.convolve` and `np.correlate` need the answer.
"""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

from warmjit._base.post_import import when_imported
from warmjit._numba.internals import Hooks
from warmjit._numba.module_digests import is_being_imported

HOOKS = Hooks()
_ASKER = "numba.np.arraymath"


@functools.cache
def defer_check() -> None:
    """Have numba look for BLAS only when it needs to know, unless it has begun to look already."""
    if "numba.np.linalg" not in sys.modules:
        when_imported("numba.np.linalg", lambda _: HOOKS.install())
        when_imported(_ASKER, _replace_answer)


@HOOKS.replaces("numba.np.linalg:ensure_blas")
def _ensure_blas(original: Any) -> None:
    if not is_being_imported(_ASKER):
        original()


def _replace_answer(module: ModuleType) -> None:
    vars(module)["_HAVE_BLAS"] = _DeferredAnswer(functools.cache(module._check_blas))


class _DeferredAnswer:
    """Is true if numba finds BLAS. numba looks when this is first tested."""

    def __init__(self, check: Any) -> None:
        self._check = check

    def __bool__(self) -> bool:
        return bool(self._check())
