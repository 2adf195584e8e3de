"""Replaces functions of numba's with ours, each of which is given the original.

The original stays in the replacement's closure, where the check for monkeypatches looks for it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from warmjit._numba.compiler.world import entered

_Replacement = Callable[..., Any]


def everywhere(owner: Any, name: str) -> Callable[[_Replacement], None]:
    """Call the decorated function in place of numba's, with that as its first argument."""

    def install(replacement: _Replacement) -> None:
        method = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: replacement(method, *args, **kwargs))

    return install


def in_world(owner: Any, name: str) -> Callable[[_Replacement], None]:
    """Inside a world, call the decorated function with the world and numba's own function."""

    def install(replacement: _Replacement) -> None:
        original = getattr(owner, name)
        method: Any = original.fget if isinstance(original, property) else original

        def either(*args: Any, **kwargs: Any) -> Any:
            world = entered()
            if world is None:
                return method(*args, **kwargs)
            return replacement(world, method, *args, **kwargs)

        setattr(owner, name, property(either) if isinstance(original, property) else either)

    return install
