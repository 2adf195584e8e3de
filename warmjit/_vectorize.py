"""`@vectorize` and `@guvectorize`, which make a ufunc for the CPU or for a GPU."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, Unpack, overload

from warmjit._base.errors import ConfigError, caller, message
from warmjit._cache import journal
from warmjit._program.function import is_jitted

if TYPE_CHECKING:
    from typing import ParamSpec, TypeVar

    from warmjit._api.static_types import (
        GeneralizedUfuncOptions,
        GpuTargetName,
        Signatures,
        UfuncOptions,
    )
    from warmjit._api.ufuncs import GeneralizedUfunc, Ufunc
    from warmjit.gpu._ufuncs import GpuUfunc

    P = ParamSpec("P")
    R = TypeVar("R")

journal.announce_step()


@overload
def vectorize(
    ftylist_or_function: Callable[..., Any], *, target: GpuTargetName, **settings: Any
) -> GpuUfunc: ...
@overload
def vectorize(
    ftylist_or_function: Signatures | None = (), *, target: GpuTargetName, **settings: Any
) -> Callable[[Callable[..., Any]], GpuUfunc]: ...
@overload
def vectorize(
    ftylist_or_function: Callable[P, R], **settings: Unpack[UfuncOptions]
) -> Ufunc[P, R]: ...
@overload
def vectorize(
    ftylist_or_function: Signatures | None = (), **settings: Unpack[UfuncOptions]
) -> Callable[[Callable[P, R]], Ufunc[P, R]]: ...
def vectorize(ftylist_or_function: Any = (), **settings: Any) -> Any:
    """Make a `Ufunc` from a function of scalars, as `numba.vectorize` does, and cache its loops.

    If signatures are given, their loops are made at once, and no others are. Otherwise a loop is
    added whenever none suits a call. `target` is `"cpu"` or `"parallel"`. The other options are
    `identity`, `fastmath` and `boundscheck`.

    With the target `"cuda"`, `"vulkan"` or `"gpu"`, the result is a `gpu.GpuUfunc`, and the options
    are those of `gpu.jit`.
    """
    if isinstance(ftylist_or_function, FunctionType) or is_jitted(ftylist_or_function):
        return _make(ftylist_or_function, (), None, settings)
    return lambda function: _make(function, ftylist_or_function, None, settings)


@overload
def guvectorize(
    signatures: Signatures, layout: str, /, *, target: GpuTargetName, **settings: Any
) -> Callable[[Callable[..., Any]], GpuUfunc]: ...
@overload
def guvectorize(
    layout: str, /, **settings: Unpack[GeneralizedUfuncOptions]
) -> Callable[[Callable[P, R]], GeneralizedUfunc[P, R]]: ...
@overload
def guvectorize(
    signatures: Signatures, layout: str, /, **settings: Unpack[GeneralizedUfuncOptions]
) -> Callable[[Callable[P, R]], GeneralizedUfunc[P, R]]: ...
def guvectorize(*args: Any, **settings: Any) -> Any:
    """Make a `GeneralizedUfunc`, as `numba.guvectorize` does, and cache its loops.

    It takes signatures and a layout such as `"(n),()->(n)"`. It also takes the layout alone, and
    each call must then pass the outputs. The options are those of `vectorize`, and `writable_args`.
    """
    if not 1 <= len(args) <= 2 or not isinstance(args[-1], str):
        what = "@guvectorize takes signatures and a layout, or a layout alone."
        fix = 'write @guvectorize(["void(float64[:], float64[:])"], "(n)->(n)").'
        raise ConfigError(message(caller(), what, fix))
    return lambda function: _make(function, args[0] if len(args) == 2 else (), args[-1], settings)


def _make(function: Any, signatures: Any, layout: str | None, settings: dict[str, Any]) -> Any:
    if settings.get("target") in ("cuda", "vulkan", "gpu"):
        from warmjit.gpu._ufuncs import GpuUfunc

        return GpuUfunc(function, signatures or (), layout, settings)
    from warmjit._api import ufuncs

    return ufuncs.make(function, signatures, layout, settings)
