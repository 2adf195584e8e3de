"""A stream of random numbers for each thread of a kernel: the same streams as numba.cuda.random's.

Make the states on the host with `create_xoroshiro128p_states`, and pass them to a kernel. There,
each thread draws numbers by its own index, as in `xoroshiro128p_uniform_float32(states,
gpu.grid(1))`. No two threads may use one index at once.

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
from warmjit.gpu._arrays import DeviceArray
from warmjit.gpu._creation import device_array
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

#: The dtype of an array of states.
xoroshiro128p_dtype = np.dtype([("s0", np.uint64), ("s1", np.uint64)], align=True)

# These are NumPy scalars so that the option floats="single" does not narrow them.
_UNIT = np.float64(2.0**-53)
_TWO_PI = np.float64(2 * math.pi)


def create_xoroshiro128p_states(
    n: int, seed: int, subsequence_start: int = 0, stream: Stream | int | None = 0
) -> DeviceArray:
    """Return a device array of `n` states, one for each thread that will draw numbers.

    State `i` starts stream number `subsequence_start + i` of `seed`. To give several GPUs or
    processes different numbers, use one seed and ranges of streams that do not overlap. `stream` is
    the GPU stream that uploads the states.
    """
    states = device_array(n, xoroshiro128p_dtype, stream=stream)
    init_xoroshiro128p_states(states, seed, subsequence_start, stream)
    return states


def init_xoroshiro128p_states(
    states: DeviceArray, seed: int, subsequence_start: int = 0, stream: Stream | int | None = 0
) -> None:
    """Seed a device array of `xoroshiro128p_dtype`, as `create_xoroshiro128p_states` does."""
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
    """Advance `states[index]`, and return 64 random bits. Call it in a kernel."""
    state = states[np.int64(index)]
    first, second = state.s0, state.s1
    mixed = first ^ second
    state.s0 = _rotate(first, 55) ^ mixed ^ mixed << 14
    state.s1 = _rotate(mixed, 36)
    result: np.uint64 = first + second
    return result


@jit(device=True)
def xoroshiro128p_uniform_float64(states: Any, index: int) -> float:
    """Return a uniform float64 in [0, 1) from `states[index]`. Call it in a kernel."""
    result: float = (xoroshiro128p_next(states, index) >> 11) * _UNIT
    return result


@jit(device=True)
def xoroshiro128p_uniform_float32(states: Any, index: int) -> np.float32:
    """Return a uniform float32 in [0, 1] from `states[index]`. Call it in a kernel.

    As in numba.cuda, one result in 2**25 is rounded up to 1.
    """
    return np.float32(xoroshiro128p_next(states, index) >> 11) * np.float32(_UNIT)


@jit(device=True)
def xoroshiro128p_normal_float32(states: Any, index: int) -> float:
    """Return a standard normal float32 from `states[index]`. Call it in a kernel.

    It advances the state by two steps.
    """
    length = math.sqrt(np.float32(-2) * math.log(xoroshiro128p_uniform_float32(states, index)))
    return length * math.cos(np.float32(_TWO_PI) * xoroshiro128p_uniform_float32(states, index))


@jit(device=True)
def xoroshiro128p_normal_float64(states: Any, index: int) -> float:
    """Return a standard normal float64 from `states[index]`. Call it in a kernel.

    It advances the state by two steps. As in numba.cuda, it is made from two uniform float32
    values.
    """
    length = math.sqrt(np.float64(-2) * math.log(xoroshiro128p_uniform_float32(states, index)))
    return length * math.cos(_TWO_PI * xoroshiro128p_uniform_float32(states, index))
