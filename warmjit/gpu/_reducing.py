"""Combines all the items of an array on a GPU, with a function of the user's."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from warmjit._api import decorator
from warmjit._base.errors import message
from warmjit._base.untraced import untraced
from warmjit._driver.runtime.streams import Stream
from warmjit._program.intrinsic_table import INTRINSICS
from warmjit.gpu._arrays import DeviceArray
from warmjit.gpu._creation import device_array
from warmjit.gpu._operands import as_operand, hand_back, stream_for

_BLOCK, _MAX_BLOCKS = 256, 1024
_grid, _gridsize, _shared, _syncthreads, _thread, _block = (
    INTRINSICS[name]
    for name in ("grid", "gridsize", "shared", "syncthreads", "threadIdx", "blockIdx")
)


@untraced("__call__")
class Reduce:
    """A reduction by a function of two numbers, which must be associative and commutative.

    `@gpu.reduce` makes one. Its kernels are cached like any others.
    """

    def __init__(self, functor: Any) -> None:
        is_ready = getattr(getattr(functor, "_function", None), "device", False)
        combine = functor if is_ready else decorator.jit(functor, target="gpu", device=True)
        self._where = combine._function.where
        self._kernel = _kernel_for(combine)
        functools.update_wrapper(self, combine.py_func)

    def __call__(
        self, arr: Any, size: int | None = None, res: Any = None, init: Any = 0, stream: Any = 0
    ) -> Any:
        """Combine `init` and the first `size` items of a vector, which is on the host or a GPU.

        The result is returned or, with `res`, written to the first item of that device array. An
        `init` of None is left out.
        """
        items = whole = as_operand(arr)
        if np.ndim(items) != 1 or (init is None and not len(items[:size])):
            what = "a reduction needs an array of one dimension, and at least one value."
            raise TypeError(message(self._where, what, "flatten the array with ravel()."))
        items, out = items[:size], as_operand(res)
        if res is not None and not (np.ndim(out) == 1 and len(out) and out.dtype == items.dtype):
            what = f"`res` must be a vector of {items.dtype} with at least one item."
            raise TypeError(message(self._where, what, "pass such an array, or none."))
        stream = stream_for(stream, [items, out], self._kernel._function.backend)
        first = None if init is None else items.dtype.type(init)
        result: DeviceArray = device_array(1, items.dtype, stream=stream) if res is None else res
        self._combine(items, first, result, stream)
        hand_back([arr], [whole])
        return result[0] if res is None else None

    def _combine(self, items: Any, first: Any, result: DeviceArray, stream: Stream) -> None:
        """Queue the kernels that combine `items` and `first`, in the dtype of `result`."""
        if (blocks := min(-(-len(items) // _BLOCK), _MAX_BLOCKS)) > 1:
            partials = device_array(blocks, result.dtype, stream=stream)
            self._kernel[blocks, _BLOCK, stream](items, partials, None)
            items = partials
        self._kernel[1, _BLOCK, stream](items, result, first)


def _kernel_for(combine: Any) -> Any:
    """Return a kernel in which each block combines its share of the items, and `first`."""

    def kernel(items: Any, results: Any, first: Any) -> None:
        values, own = _shared.array(_BLOCK, results.dtype), _thread.x
        count = min(_BLOCK, len(items) - _block.x * _BLOCK)
        if own < count:
            value = items[_grid(1)]
            for index in range(_grid(1) + _gridsize(1), len(items), _gridsize(1)):
                value = combine(value, items[index])
            values[own] = value
        half = _BLOCK // 2
        while half:
            _syncthreads()
            if own < half and own + half < count:
                values[own] = combine(values[own], values[own + half])
            half //= 2
        if own == 0:
            if first is None:
                results[_block.x] = values[0]
            else:
                results[0] = combine(values[0], first) if count else first

    kernel.__name__ = kernel.__qualname__ = combine.__name__
    target: Any = combine._function.backend or "gpu"
    return decorator.jit(kernel, target=target, launch_bounds=_BLOCK)
