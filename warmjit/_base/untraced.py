"""Keeps `torch.compile` from tracing warmjit's own Python code.

Within a compiled function, PyTorch traces every Python function that runs, and turns NumPy's calls
into its own. That would break the compiler and the code that prepares a launch.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from warmjit._base.post_import import when_imported

_T = TypeVar("_T")
_TRACER = "torch._dynamo"
#: The attributes to wrap once the tracer has been imported, each with its owner.
_pending: list[tuple[Any, str]] = []


def untraced(*names: str) -> Callable[[_T], _T]:
    """Return a decorator for a class or a module, which exempts some of its functions from tracing.

    That covers all that they call. A program that never imports the tracer is not slowed down.
    """

    def register(owner: _T) -> _T:
        is_first = not _pending
        _pending.extend((owner, name) for name in names)
        if is_first and sys.modules.get(_TRACER, "absent") is not None:
            when_imported(_TRACER, _wrap_pending)
        return owner

    return register


def _wrap_pending(tracer: ModuleType) -> None:
    while _pending:
        owner, name = _pending.pop()
        setattr(owner, name, tracer.disable(getattr(owner, name)))
