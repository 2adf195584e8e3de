"""A user's code, which mypy and pyright check and nothing runs.

Each line that ends in `# error` must get an error, and no other line may.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, assert_type

import numba
import numpy as np
from numpy.typing import NDArray

import warmjit
from warmjit import CpuFunction, Dispatcher, gpu, guvectorize, jit, njit, prange, vectorize

T = TypeVar("T")
Floats = NDArray[np.float64]
host: Floats = np.zeros(8)


class Series:
    """Another library's array."""

    def __array__(self) -> Floats:
        return host


# CPU functions, in each form of the decorator.


@jit
def bare(x: float, n: int = 2) -> float:
    return x**n


@njit(specialize=["n"], fastmath={"nnan"}, parallel=True, cache=True, error_model="numpy")
def total(x: Floats, n: int) -> float:
    result = 0.0
    for i in prange(n):
        result += bare(x[i])
    return result


@njit("int64(int64)", nogil=True)
def with_text(n: int) -> int:
    return n


@njit(["int64(int64)", (numba.int32,)], locals={"n": numba.int64})
def with_list(n: int) -> int:
    return n


@njit(numba.int64(numba.int64))
def with_object(n: int) -> int:
    return n


@jit()
def same(x: T) -> T:
    return x


def plain(n: int) -> int:
    return n


assert_type(bare(1.5), float)
assert_type(bare(1.5, n=3), float)
assert_type(bare.py_func(1.5), float)
assert_type(total(host, 8), float)
assert_type(with_text(1), int)
assert_type(with_list(1), int)
with_object(1)
assert_type(same(host), Floats)
assert_type(jit(plain, specialize="n")(1), int)
assert_type(bare.entry(1.5), warmjit.Entry)
assert_type(bare.precompile([(1.5,)]), list[warmjit.Entry])
assert_type(bare.__name__, str)
as_callable: Callable[[float], float] = bare
as_function: CpuFunction[[int], int] = with_text
as_dispatcher: Dispatcher[..., float] = bare
assert_type(as_dispatcher(1.5), float)

bare("text")  # error
bare(1.5, m=3)  # error
bare.py_func()  # error
total(host)  # error
with_text(1.5)  # error
with_list(1.5)  # error
bare.recompiled()  # error
jit(fastmaht=True)  # error
jit(plain, paralel=True)  # error
jit(nogil="yes")  # error
jit(error_model="c")  # error
jit(specialize=[1])  # error
jit(target="cdua")  # error
jit(floats="single")  # error
jit(device=True)  # error
njit(forceobj=True)  # error


class Point(NamedTuple):
    x: float

    @jit
    def scaled(self, by: float) -> float:
        return self.x * by

    @staticmethod
    @jit(fastmath=True)
    def halve(x: float) -> float:
        return x / 2


assert_type(Point(1).scaled(2), float)
assert_type(Point.scaled(Point(1), 2), float)
assert_type(Point.halve(2), float)
assert_type(Point(1).halve(2), float)
Point(1).scaled("text")  # error
Point(1).halve("text")  # error
Point(1).halve.recompile()


# Ufuncs.


@vectorize
def add(a: float, b: float) -> float:
    return a + b


@vectorize(["float64(float64)"], target="parallel", identity="reorderable", nopython=True)
def negate(a: float) -> float:
    return -add(a, 0)


@guvectorize(["void(float64[:], float64[:])"], "(n)->()", writable_args=("x",))
def row_sum(x: Floats, out: Floats) -> None:
    out[0] = x.sum()


@guvectorize("()->()")
def copy(x: float, out: Floats) -> None:
    out[0] = x


assert_type(add(1.0, 2), float)
assert_type(negate(1.0), float)
assert_type(add.py_func(1.0, 2.0), float)
assert_type(add(host, 2.0), NDArray[Any])
assert_type(add(host, host, out=host, where=True), NDArray[Any])
assert_type(add(1.0, host), Any)
assert_type(add([1.0], Series()), Any)
assert_type(add(np.float32(1), 2), Any)
assert_type(add(1.0, 2.0, host), Any)
assert_type(add(1.0, 2.0, dtype=np.float32), Any)
assert_type(add.reduce(host), Any)
assert_type(add.types, list[str])
assert_type(add.ufunc, np.ufunc)
assert_type(vectorize(with_text)(1), int)
assert_type(row_sum(host), Any)
assert_type(row_sum([[1.0]], host, axis=0), Any)
assert_type(copy(1.0, host), Any)
assert_type(row_sum.py_func(host, host), None)

add(1.0)  # error
add("text", 1.0)  # error
row_sum.py_func(host)  # error
vectorize(target="cdua")  # error
vectorize(identity=2)  # error
vectorize(writable_args=(0,))  # error
guvectorize("(n)->()", fastmaht=True)  # error
guvectorize(["void(float64[:], float64[:])"])  # error


# Kernels.


@gpu.jit(device=True)
def clamp(i: int, size: int) -> int:
    return min(max(i, 0), size - 1)


@gpu.jit
def shift(out: Floats, x: Floats, by: int = 1) -> None:
    i = gpu.grid(1)
    tile = gpu.shared.array(32, gpu.float32)
    tile[gpu.threadIdx.x] = x[clamp(i + by, x.size)]
    gpu.syncthreads()
    gpu.atomic.add(out, i, tile[0])


@jit("void(float64[:])", target="cuda", floats="single", launch_bounds=(256, 2), lineinfo=True)
def clear(x: gpu.DeviceArray) -> None:
    x[gpu.grid(1)] = 0


@gpu.jit(specialize=["n"], max_registers=32, opt=True)
def wide(a: int, b: int, c: int, d: int, e: int, f: int, g: int, n: int) -> None:
    pass


device, stream = gpu.to_device(host), gpu.stream()
assert_type(device, gpu.DeviceArray)
assert_type(device.copy_to_host(), NDArray[Any])
assert_type(gpu.device_array(4, gpu.bfloat16), gpu.DeviceArray)
assert_type(stream, gpu.Stream)
assert_type(clamp(1, 2), int)
assert_type(shift[1, 32](host, host), None)
shift[(1, 2), [8, 8], stream, 64](device, x=device[1:], by=2)
clear[np.int64(1), 32, 0](device)
assert_type(shift.launch(device, host, threads=8), gpu.Job)
assert_type(shift.launch(device, host, 2, threads=(8, 8), stream=stream), gpu.Job)
assert_type(shift.launch(out=device, x=host, threads=8), gpu.Job)
assert_type(wide.launch(1, 2, 3, 4, 5, 6, 7, 8, threads=8), gpu.Job)
assert_type(shift.forall(8)(device, device), gpu.Job)
assert_type(shift.indirect(device, block=64)(device, device), None)
assert_type(shift.entry(host, host, arch="sm_90"), warmjit.Entry)
as_kernel: gpu.Kernel[[gpu.DeviceArray], None] = clear

clamp(1.5, 2)  # error
shift[1, 32](host)  # error
shift[1, 32](host, 2, host)  # error
shift[1, 32](host, host, device)  # error
shift[32](host, host)  # error
shift[1.5, 32](host, host)  # error
shift.launch(host, host)  # error
shift.launch(host, "text", threads=8)  # error
shift.launch(host, host, 1, 2, threads=8)  # error
shift.forall(8)(host)  # error
shift.indirect(device)(host)  # error
shift.inspect_ptx()  # error
device.copy_to_hots()  # error
gpu.jit(floats="half")  # error
gpu.jit(parallel=True)  # error
gpu.jit(target="cpu")  # error


# Functions for C to call.


@warmjit.cfunc("float64(float64)", fastmath=True)
def integrand(x: float) -> float:
    return x


assert_type(integrand(1.0), float)
assert_type(integrand.address, int)
assert_type(integrand.native_name, str)
callback: warmjit.CFunc[[float], float] = integrand
warmjit.cfunc(numba.float64(numba.float64))
integrand("text")  # error
warmjit.cfunc("float64(float64)", specialize=["x"])  # error


# The other types that users receive.

assert_type(warmjit.stats(), warmjit.Stats)
assert_type(warmjit.precompile(), list[warmjit.PrecompileResult])
assert_type(warmjit.gpu.event(), gpu.Event)
assert_type(gpu.capabilities(), gpu.Capabilities)
states = gpu.random.create_xoroshiro128p_states(8, seed=1)
assert_type(gpu.random.xoroshiro128p_uniform_float32(states, 0), np.float32)
with gpu.Arena() as arena, gpu.capture() as graph:
    assert_type(arena, gpu.Arena)
    assert_type(graph, gpu.Graph)
    assert_type(graph.node(), gpu.GraphNode)

warmjit.jitt()  # error
gpu.syncthread()  # error
