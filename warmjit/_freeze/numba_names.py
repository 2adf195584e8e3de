"""What a frozen package gets for `import numba`: the decorators, `prange` and `TypingError`.

The functions keep numba's exact meaning, as adopted ones do. An installed warmjit serves a frozen
package's calls that have no entry through these names, so later releases must keep them.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from warmjit._api import decorator
from warmjit._base.errors import CompileError
from warmjit._program import options as target_options
from warmjit._program.function import Adoption, is_jitted
from warmjit._program.vocabulary import prange

__all__ = ["TypingError", "guvectorize", "jit", "njit", "prange", "vectorize"]

#: A package catches this to try another way when a function has no code for some types.
TypingError = CompileError


def jit(signature_or_function: Any = None, **options: Any) -> Any:
    """Do what `numba.jit` does."""
    if not isinstance(signature_or_function, FunctionType):
        return lambda function: _jit(function, signature_or_function, options)
    return _jit(signature_or_function, None, options)


njit = jit


def vectorize(ftylist_or_function: Any = (), **options: Any) -> Any:
    """Do what `numba.vectorize` does."""
    if isinstance(ftylist_or_function, FunctionType) or is_jitted(ftylist_or_function):
        return _ufunc(ftylist_or_function, (), None, options)
    return lambda function: _ufunc(function, ftylist_or_function, None, options)


def guvectorize(*args: Any, **options: Any) -> Callable[[Any], Any]:
    """Do what `numba.guvectorize` does."""
    return lambda function: _ufunc(function, args[0] if args[1:] else (), args[-1], options)


def _jit(function: Any, signatures: Any, options: dict[str, Any]) -> Any:
    made: Any = decorator.jit(function, **options)
    inherits = tuple(name for name in target_options.INHERITED if name not in options)
    return _adopted(made, inherits, signatures if isinstance(signatures, list) else [signatures])


def _ufunc(function: Any, signatures: Any, layout: str | None, options: dict[str, Any]) -> Any:
    from warmjit._api import ufuncs

    listed = signatures if isinstance(signatures, (list, tuple)) else [signatures]
    return _adopted(ufuncs.make(function, (), layout, options), (), [*listed])


def _adopted(made: Any, inherits: tuple[str, ...], signatures: list[Any]) -> Any:
    """Give a new function numba's meaning, and then compile or fetch its signatures."""
    made._function.adoption = Adoption(inherits, is_callback=False)
    if signatures not in ([], [None]):
        made._confine(signatures)
    return made
