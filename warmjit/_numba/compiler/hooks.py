"""Declares hooks that act only on a thread that is inside a compilation session."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from warmjit._numba.compiler.session import current_session
from warmjit._numba.internals import Hooks

_Replacement = Callable[..., Any]


class CompilerHooks(Hooks):
    """The hooks of one module of the compiler. `install.install` puts them in place."""

    def in_session(self, *names: str) -> Callable[[_Replacement], _Replacement]:
        """Decorate a function to be called in place of numba's, inside a session only.

        The function gets the session, numba's own function, and then the call's arguments.
        """

        def decorate(replacement: _Replacement) -> _Replacement:
            def make_hook(original: Any) -> Any:
                def hook(*args: Any, **kwargs: Any) -> Any:
                    session = current_session()
                    if session is None:
                        return original(*args, **kwargs)
                    return replacement(session, original, *args, **kwargs)

                return hook

            for name in names:
                self.add(name, make_hook)
            return replacement

        return decorate
