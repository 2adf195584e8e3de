"""A stream of random numbers for each thread: the same streams as in numba.cuda.random.

The generator is Blackman and Vigna's xoroshiro128+, seeded through SplitMix64. Neighbouring states
are 2**64 steps apart.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from warmjit._base.errors import DeviceError, message
from warmjit._driver.runtime.streams import Stream
from warmjit.gpu import _xoroshiro
from warmjit.gpu._arrays import DeviceArray, device_array
from warmjit.gpu._host import jit

__all__ = [
    "create_xoroshiro128p_states",
    "init_xoroshiro128p_states",
    "xoroshiro128p_dtype",
    "xoroshiro128p_next",
    "xoroshiro128p_normal_float32",
    "xoroshiro128p_normal_float64",
    "xoroshiro128p_uniform_float32",
    "xoroshiro128p_uniform_float64",
]

xoroshiro128p_dtype = np.dtype([("s0", np.uint64), ("s1", np.uint64)], align=True)

# Typed, so that floats="single" leaves them alone.
_UNIT = np.float64(2.0**-53)
_TWO_PI = np.float64(2 * math.pi)


def create_xoroshiro128p_states(
    n: int, seed: int, subsequence_start: int = 0, stream: Stream | int | None = 0
) -> DeviceArray:
    """A device array of `n` states. The first is stream number `subsequence_start` of `seed`."""
    states = device_array(n, xoroshiro128p_dtype, stream=stream)
    init_xoroshiro128p_states(states, seed, subsequence_start, stream)
    return states


def init_xoroshiro128p_states(
    states: DeviceArray, seed: int, subsequence_start: int = 0, stream: Stream | int | None = 0
) -> None:
    """Fill a device array as `create_xoroshiro128p_states` does."""
    try:
        seed, first = operator.index(seed), operator.index(subsequence_start)
    except TypeError:
        first = -1
    if not 0 <= first < 2**64:
        what = "the seed and the first stream's number must be integers."
        raise DeviceError(message("gpu.random", what, "pass (n, seed=1), say."))
    if not isinstance(states, DeviceArray) or states.dtype != xoroshiro128p_dtype:
        what = "the states must be a device array of xoroshiro128p_dtype."
        raise DeviceError(message("gpu.random", what, "use create_xoroshiro128p_states."))
    words = _xoroshiro.streams(seed, first, states.size)
    states.copy_to_device(words.view(xoroshiro128p_dtype).reshape(states.shape), stream)


@jit(device=True)
def _rotate(word: Any, count: Any) -> Any:
    return word << count | word >> (64 - count)


@jit(device=True)
def xoroshiro128p_next(states: Any, index: int) -> np.uint64:
    """The next uint64 of stream `index`."""
    state = states[np.int64(index)]
    first, second = state.s0, state.s1
    mixed = first ^ second
    state.s0 = _rotate(first, 55) ^ mixed ^ mixed << 14
    state.s1 = _rotate(mixed, 36)
    result: np.uint64 = first + second
    return result


@jit(device=True)
def xoroshiro128p_uniform_float64(states: Any, index: int) -> float:
    """A float64 from 0 up to 1."""
    result: float = (xoroshiro128p_next(states, index) >> 11) * _UNIT
    return result


@jit(device=True)
def xoroshiro128p_uniform_float32(states: Any, index: int) -> np.float32:
    """A float32 from 0 to 1. As in numba.cuda, one in 2**25 is rounded up to 1."""
    return np.float32(xoroshiro128p_next(states, index) >> 11) * np.float32(_UNIT)


@jit(device=True)
def xoroshiro128p_normal_float32(states: Any, index: int) -> float:
    """A standard normal float32. It takes two steps of the stream."""
    length = math.sqrt(np.float32(-2) * math.log(xoroshiro128p_uniform_float32(states, index)))
    return length * math.cos(np.float32(_TWO_PI) * xoroshiro128p_uniform_float32(states, index))


@jit(device=True)
def xoroshiro128p_normal_float64(states: Any, index: int) -> float:
    """A standard normal float64. As in numba.cuda, it is made from two float32s."""
    length = math.sqrt(np.float64(-2) * math.log(xoroshiro128p_uniform_float32(states, index)))
    return length * math.cos(_TWO_PI * xoroshiro128p_uniform_float32(states, index))
