"""Decides which functions are adopted, by the settings `include` and `exclude`."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence
from typing import Any

from warmjit._base.settings import current
from warmjit._numba.thread_state import temporarily


def covers(py_func: Any, args: Sequence[Any] = ()) -> bool:
    """Whether a function is adopted. Of the names in the settings, the longest match decides.

    `args` are the types that it is called with, which tell the class of a jitclass's member.
    """
    settings = current()
    if not settings.include and not settings.exclude:
        return True
    name = f"{_full_name(py_func, args)}."
    included, excluded = (
        max((len(each) for each in names if name.startswith(f"{each}.")), default=0)
        for names in (settings.include, settings.exclude)
    )
    return included > excluded or not (excluded or settings.include)


def _full_name(py_func: Any, args: Sequence[Any]) -> str:
    module, name = getattr(py_func, "__module__", None), getattr(py_func, "__qualname__", "")
    if module is None:  # numba generates a function for each member of a jitclass.
        owner = getattr(py_func, "__globals__", {}).get("__numba_cls_") or next(iter(args), None)
        if kind := getattr(owner, "class_type", None):
            module, name = kind.jit_methods["__init__"].__module__, kind.class_name
    return f"{'__main__' if module == '__mp_main__' else module}.{name}"


class _Thread(threading.local):
    """The function of the innermost `called_from_python` block on each thread."""

    function: object = None


_thread = _Thread()


def called_from_python(py_func: object) -> contextlib.AbstractContextManager[None]:
    """Record that extension code calls a function in the block, in the middle of a compile."""
    return temporarily(_thread, "function", py_func)


def is_called_from_python(py_func: object) -> bool:
    """Whether this thread is directly inside a `called_from_python` block for the function."""
    return _thread.function is py_func
