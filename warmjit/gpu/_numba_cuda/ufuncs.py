"""numba.cuda's decorators for ufuncs and reductions."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from warmjit._program.function import is_jitted
from warmjit.gpu._reducing import Reduce
from warmjit.gpu._ufuncs import GpuUfunc

reduce = Reduce


def vectorize(ftylist_or_function: Any = (), target: str = "gpu", **options: Any) -> Any:
    """Make a ufunc for a GPU from a function of scalars. The options are those of `gpu.jit`."""
    options["target"] = target
    if isinstance(ftylist_or_function, FunctionType) or is_jitted(ftylist_or_function):
        return GpuUfunc(ftylist_or_function, (), None, options)
    return lambda function: GpuUfunc(function, ftylist_or_function or (), None, options)


def guvectorize(
    signatures: Any, layout: str, /, target: str = "gpu", **options: Any
) -> Callable[[Any], GpuUfunc]:
    """Make a generalized ufunc for a GPU, with a layout such as `"(n),()->(n)"`."""
    return lambda function: GpuUfunc(function, signatures, layout, {**options, "target": target})
