"""Kernels' results: on a GPU where there is one, and everywhere on the emulator and lavapipe."""

import collections
import dataclasses
import enum
import math

import numba
import numpy as np
import pytest
from support.compare import Counter, bits
from support.project import define

from warmjit import WarmjitWarning, gpu, jit

pytestmark = pytest.mark.usefixtures("any_gpu")
RANDOM = np.random.default_rng(0)


def test_fir():
    @jit(target="gpu", specialize=["n"])
    def fir(out, x, w, n):
        i = gpu.grid(1)
        if i < out.size:
            s = np.float32(0)
            for j in range(n):
                s += x[i + j] * w[j]
            out[i] = s

    x = RANDOM.random(1000, np.float32)
    for n in (8, 40):
        w, out = RANDOM.random(n, np.float32), np.zeros(1001 - n, np.float32)
        fir[4, 256](out, x, w, n=n)
        np.testing.assert_allclose(out, np.correlate(x, w), rtol=1e-5)


def test_thread_indices_in_three_dimensions():
    @gpu.jit
    def where(out):
        x, y, z = gpu.grid(3)
        thread = gpu.threadIdx
        cell = out[x][y, z]
        cell[0], cell[1], cell[2] = thread.x, thread.y, thread.z
        cell[3] = gpu.blockIdx.x + 10 * gpu.blockIdx.y + 100 * gpu.blockIdx.z
        cell[4] = gpu.blockDim.y * gpu.gridDim.z + gpu.gridsize(2)[1] + gpu.warpsize
        cell[-1] = out.size + out.ndim + len(cell)

    out = np.zeros((8, 9, 4, 6), np.int32)
    where[(2, 3, 2), (4, 3, 2)](out)
    x, y, z = np.indices(out.shape[:3])
    blocks = x // 4 + y // 3 * 10 + z // 2 * 100
    expected = [x % 4, y % 3, z % 2, blocks, x * 0 + 47, x * 0 + out.size + 10]
    np.testing.assert_array_equal(out, np.stack(expected, -1))


def test_tiled_matmul_with_shared_arrays():
    @jit(target="gpu", specialize=["tile", "dtype"])
    def matmul(out, a, b, tile, dtype):
        left = gpu.shared.array((tile, tile), dtype)
        right = gpu.shared.array(shape=(tile, tile), dtype=a.dtype)
        i, j = gpu.grid(2)
        ti, tj = gpu.threadIdx.x, gpu.threadIdx.y
        total = 0
        for k in range(0, a.shape[1], tile):
            left[ti, tj] = a[i, k + tj] if i < a.shape[0] and k + tj < a.shape[1] else 0
            right[ti, tj] = b[k + ti, j] if k + ti < b.shape[0] and j < b.shape[1] else 0
            gpu.syncthreads()
            for m in range(tile):
                total += left[ti, m] * right[m, tj]
            gpu.syncthreads()
        if i < out.shape[0] and j < out.shape[1]:
            out[i, j] = total

    a, b, out = RANDOM.random((19, 21)), RANDOM.random((21, 13)), np.zeros((19, 13))
    matmul[(3, 2), (8, 8)](out, a, b, 8, np.float64)
    np.testing.assert_allclose(out, a @ b, rtol=1e-13)


def test_reduction_with_while():
    @gpu.jit(specialize=["threads"])
    def block_sums(out, x, threads):
        partial = gpu.shared.array(threads, numba.int64)
        t = gpu.threadIdx.x
        partial[t] = 0
        for i in range(gpu.grid(1), len(x), gpu.gridsize(1)):
            partial[t] += x[i]
        half = threads // 2
        while half:
            gpu.syncthreads()
            if t < half:
                partial[t] += partial[t + half]
            half >>= 1
        if t != 0:
            return
        out[gpu.blockIdx.x] = partial[0]

    x, out = RANDOM.integers(-99, 99, 5000), np.zeros(3, np.int64)
    block_sums[3, 128](out, x, 128)
    assert out.sum() == x.sum()


def test_local_arrays_and_device_functions():
    @jit(target="gpu", device=True)
    def sort(values):
        for i in range(1, len(values)):
            j = i
            while j > 0 and values[j - 1] > values[j]:
                values[j - 1], values[j] = values[j], values[j - 1]
                j -= 1

    @jit(target="gpu", device=True, specialize=["values.shape"])
    def extremes(values, scale=1):
        return values[0] * scale, values[values.size - 1] * scale

    @jit(target="gpu", specialize=["x.shape[1]"])
    def spread(out, x):
        i = gpu.grid(1)
        row = gpu.local.array(x.shape[1], np.int16)
        for j in range(x.shape[1]):
            row[j] = x[i, j]
        sort(row)
        low, high = extremes(row, scale=2)
        out[i] = high - low + extremes(row)[0]

    x, out = RANDOM.integers(0, 999, (32, 5)), np.zeros(32)
    spread[2, 16](out, x)
    np.testing.assert_array_equal(out, np.ptp(x, 1) * 2 + x.min(1))


class Mode(enum.Enum):
    UP = "up"
    DOWN = "down"


@dataclasses.dataclass(frozen=True)
class Settings:
    mode: Mode
    taps: tuple


Shift = collections.namedtuple("Shift", "by times")


def test_structured_constants_and_arguments():
    halve = gpu.jit(lambda v: v / 2, device=True)
    apply = gpu.jit(lambda function, v, cast: cast(function(v)), device=True)

    @gpu.jit(specialize=["settings", "step"])
    def kernel(out, settings, step, shift, mask=None):
        i = gpu.grid(1)
        if mask is not None and mask[i]:
            return
        value = settings.taps[i % 3] + shift.by * shift[1]
        out[i] = apply(step, value if settings.mode == Mode.UP else -value, np.int32)

    out = np.zeros(4)
    kernel[1, 4](out, Settings(Mode.DOWN, [2, 5, 8]), halve, Shift(np.int8(1), 2.0))
    assert out.tolist() == [-2, -3, -5, -2]
    kernel[1, 4](out, Settings(Mode.UP, (2, 5, 8)), halve, Shift(1, 2.0), out < -2)
    assert out.tolist() == [2, -3, -5, 2]


def test_specializations_of_a_device_function_share_its_shared_array():
    @gpu.jit(device=True, specialize=["put"])
    def stash(v, put):
        slots = gpu.shared.array(4096, np.float64)
        if put:
            slots[0] = v
        return slots[0]

    @gpu.jit
    def kernel(out):
        stash(7.0, True)
        out[0] = stash(0.0, False)

    out = np.zeros(1)
    kernel[1, 1](out)
    assert out[0] == 7


def test_integers_wrap_whatever_is_constant():
    def kernel(out, x, factor):
        out[0] = x[0] * factor > 0

    for names in ([], ["factor"]):
        out = np.ones(1)
        gpu.jit(kernel, specialize=names)[1, 1](out, np.array([2]), 6364136223846793005)
        assert out[0] == 0


def test_sizes_and_dtypes_taken_from_other_arrays():
    same = gpu.jit(lambda i: i, device=True)

    @gpu.jit(specialize=["n"])
    def kernel(out, n):
        row = out[same(0)]
        levels = gpu.shared.array(int(math.log2(n)), np.int8)
        mine = gpu.local.array(levels.shape, row.dtype)
        row[0] = mine.size + row.dtype.type(2.75)

    out = np.zeros((1, 1), np.int32)
    kernel[1, 1](out, 8)
    assert out[0, 0] == 5


def test_numpys_print_options_do_not_touch_constants():
    @gpu.jit
    def kernel(out):
        out[0] = np.float32(1234567.9)

    out = np.zeros(1)
    with np.printoptions(legacy="1.13"):
        kernel[1, 1](out)
    assert out[0] == 1234567.875


def test_a_value_from_the_previous_iteration():
    @gpu.jit
    def differences(out, x):
        for i in range(x.size):
            if i > 0:
                out[i] = x[i] - previous  # noqa: F821
            previous = x[i]  # noqa: F841

    out = np.zeros(3)
    differences[1, 1](out, np.array([1.0, 4.0, 9.0]))
    assert out.tolist() == [0, 3, 5]


def test_evaluation_order_is_pythons():
    @gpu.jit(device=True)
    def bump(x):
        x[0] += 1
        return x[0]

    @gpu.jit
    def kernel(x):
        x[1] = x[0] * 100 + bump(x) * 10 + bump(x)
        x[2] = x[0] > 9 and bump(x)
        x[bump(x)] += 7

    x = np.zeros(4, np.int64)
    kernel[1, 1](x)
    assert x.tolist() == [3, 12, 0, 7]


def test_names_that_c_reserves():
    kernel = define(
        """
        @gpu.jit
        def main(double, größe, Array, i64):
            int_, __global__, threadIdx = größe, Array, i64
            double[0] = int_ + __global__ + threadIdx
        """
    ).main
    out = np.zeros(1)
    kernel[1, 1](out, 1, 2, 3)
    assert out[0] == 6


def test_constants_do_not_change_what_is_fused(any_gpu):
    def kernel(out, v, a, flag):
        out[0] = a * 0.1 - v
        out[1] = (v * 0.1 if flag else v) - v / 10

    generic, specialized = np.zeros(2), np.zeros(2)
    gpu.jit(kernel)[1, 1](generic, 3 * 0.1, 3.0, True)
    gpu.jit(kernel, specialize=["a", "flag"])[1, 1](specialized, 3 * 0.1, 3.0, True)
    assert bits(specialized) == bits(generic)

    @gpu.jit
    def fused(out, v, a):
        out[0] = gpu.fma(a, 0.1, -v)

    fused[1, 1](right := np.zeros(1), 3 * 0.1, 3.0)
    assert generic[0] == right[0]
    assert right[0] != 0 or any_gpu == "vulkan"  # Its driver may round the product first.


@pytest.mark.parametrize(("other", "compiles"), [(np.float32, 2), (np.float64, 4)])
def test_max_variants(other, compiles):
    @gpu.jit(specialize=["n"], max_variants=1)
    def kernel(out, n):
        v = np.float32(0.1) if n > 1 else other(0.1)
        out[n] = v * v

    out, counter = np.zeros(4), Counter()
    with pytest.warns(WarmjitWarning, match="`n`"):
        for n in range(4):
            kernel[1, 1](out, n)
    assert out.tolist() == [other(0.1) * other(0.1)] * 2 + [np.float32(0.1) * np.float32(0.1)] * 2
    assert counter.compiles == compiles


def test_named_tuples_and_starred_arguments():
    cell = define(
        """
        Point = collections.namedtuple("Point", "x y z", defaults=[0.5])

        @gpu.jit(device=True)
        def moved(x, y, z, *, by=1):
            return Point(y=y + by, x=x), z

        @gpu.jit
        def kernel(out, start):
            point, z = moved(*start, by=2)
            out[:] = (*point, z, len(point), point.y)
            for n, item in enumerate(reversed(point[:2])):
                out[n] += 10 * item
        """
    )
    out = np.zeros(6)
    cell.kernel[1, 1](out, cell.Point(1, 2, 3))
    assert out.tolist() == [41, 14, 0.5, 3, 3, 4]


def test_long_tuples_are_indexed_at_run_time():
    @gpu.jit(specialize=["table"])
    def kernel(out, table, pairs):
        i = gpu.grid(1)
        out[i] = table[-i * 100] + pairs[i][1] + (i in table)

    out, pairs = np.zeros(6), tuple((n, n / 2) for n in range(6))
    kernel[1, 6](out, tuple(range(3, 1003)), pairs)
    assert out.tolist() == [3, 903.5, 804, 705.5, 606, 506.5]


def test_a_cpu_function_serves_in_a_kernel():
    @jit(fastmath=True)
    def norm(row):
        total = 0.0
        for value in row:
            total += value * value
        return math.sqrt(total)

    halved = numba.njit(lambda v: v / 2)

    @gpu.jit
    def kernel(out, x):
        out[gpu.grid(1)] = halved(norm(x[gpu.grid(1)]))

    x, out = np.array([[3.0, 4.0], [5.0, 12.0]]), np.zeros(2)
    kernel[1, 2](out, x)
    assert out.tolist() == [norm(row) / 2 for row in x] == [2.5, 6.5]


def test_a_literal_is_a_constant_where_a_device_function_needs_one():
    @gpu.jit(device=True)
    def fill(size, pair, which=1):
        tile = gpu.shared.array(size, np.int64)
        tile[-1] = pair[which]
        return tile[size - 1] + tile.size

    @gpu.jit
    def kernel(out):
        out[0] = fill(32, (out[0], 7))

    out = np.zeros(1)
    kernel[1, 1](out)
    assert out[0] == 39
