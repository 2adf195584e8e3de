"""A repeated launch does what the first did. These run with and without the C extension."""

import collections
import contextlib
import inspect
import itertools
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.borrowed import FakeCupy, Memory
from support.compare import Counter
from support.dispatch import assert_no_leak, repeat
from support.kernels import kernel_of

from warmjit import CompileError, DeviceError, WarmjitWarning, gpu
from warmjit._driver.runtime.launch import Launcher

Pair = collections.namedtuple("Pair", "a b")


def result_of(kernel, size, *args, geometry=(1, 1), **kwargs):
    def launch():
        out = gpu.to_device(np.zeros(size))
        kernel[geometry](out, *args, **kwargs)
        return out.copy_to_host().tolist()

    return repeat(kernel, launch)


@pytest.fixture
def cupy(monkeypatch):
    return FakeCupy(monkeypatch)


def test_numbers_of_every_kind_are_packed(cuda_gpu):
    values = [np.dtype(code).type(-3 if code in "bhilqefd" else 3) for code in "bQBdhfHlieIL?"]
    values += [True, -7, 2**64 - 2048, 0.5]
    body = [f"out[{n}] = flat[{n}]" for n in range(len(values))]
    body += ["out[17], out[18], out[19], out[20] = pair.a.imag, pair.b[0].real, pair.b[1].imag, k"]
    kernel = kernel_of("out, flat, nothing, pair, k=4", "\n".join(body))
    pair = Pair(np.complex64(1 + 2j), (3 + 4j, np.complex128(5 + 6j)))
    assert result_of(kernel, 21, tuple(values), pair=pair, nothing=None) == [*values, 2, 3, 6, 4]


def test_single_floats_and_declared_types(cuda_gpu):
    single = kernel_of("out, a", "out[0] = a", 'floats="single"')
    assert result_of(single, 1, 0.1) == [float(np.float32(0.1))]
    assert result_of(single, 1, 1e300) == [np.inf]

    signature = '"void(float64[:], int8, float32, float16)"'
    declared = kernel_of("out, a, b, c", "out[0], out[1], out[2] = a, b, c", signature)
    half = np.float16(3)
    assert result_of(declared, 3, 100, 2**24 + 1, half) == [100, 2**24, 3]
    out = gpu.device_array(3)
    for args, expected in [((200, 1, half), [-56, 1, 3]), ((1, 2, 3), [1, 2, 3])] * 2:
        declared[1, 1](out, *args)
        assert out.copy_to_host().tolist() == expected


def test_constants_and_extents(cuda_gpu):
    kernel = kernel_of("out, n, x", "out[0] = n[0] * x.shape[1]", 'specialize=["n", "x.shape[1]"]')
    for n, width in [([2], 3), ([3], 3), ([2], 4)]:
        assert result_of(kernel, 1, n, gpu.device_array((2, width))) == [n[0] * width]


def test_constants_past_the_limit_are_passed(cuda_gpu):
    kernel = kernel_of("out, n, m", "out[0] = n - m", 'specialize=["n"], max_variants=0')
    with pytest.warns(WarmjitWarning, match="more than 0"):
        assert [result_of(kernel, 1, n, 1) for n in (5, 7)] == [[4], [6]]


def test_geometry(cuda_gpu):
    body = """
        out[0], out[1], out[2] = gpu.gridDim.x, gpu.gridDim.y, gpu.gridDim.z
        out[3], out[4], out[5] = gpu.blockDim.x, gpu.blockDim.y, gpu.blockDim.z
        out[6] = gpu.shared.array(0, np.uint8).size
    """
    kernel = kernel_of("out", body, "launch_bounds=64")
    for geometry, expected in [
        ((2, np.int64(3)), [2, 1, 1, 3, 1, 1, 0]),
        (((1, 2, 3), [4, 2], 0, 16), [1, 2, 3, 4, 2, 1, 16]),
        (((2,), (1, 1, 2), None, 60_000), [2, 1, 1, 1, 1, 2, 60_000]),
        (((2, 0), 1), [0] * 7),
    ]:
        assert result_of(kernel, 7, geometry=geometry) == expected
    for geometry, text in [((1, 65), "can have 64"), ((1, 1, 0, 10**6), "bytes of shared memory")]:
        with pytest.raises(DeviceError, match=text):
            kernel[geometry](gpu.device_array(7))


def test_a_configured_kernel_is_an_ordinary_callable(cuda_gpu):
    out, configured = gpu.device_array(1), kernel_of("out", "out[0] = gpu.blockDim.x")[1, 3]
    assert weakref.ref(configured)() is configured and inspect.signature(configured).bind(out)
    pickle.loads(pickle.dumps(configured))(out)
    assert out.copy_to_host().tolist() == [3]


def test_each_failed_guard_reaches_the_fallback_version(cuda_gpu, cupy, monkeypatch):
    body = "for j in range(4):\n    out[4 * gpu.grid(1) + j] = x[4 * gpu.grid(1) + j] + x[at]"
    kernel = kernel_of("out, x, at", body)
    chosen, launch = [], Launcher.stage
    monkeypatch.setattr(Launcher, "stage", lambda *a: chosen.append(a[0]) or launch(*a))

    def run(target, source, at):
        memory = Memory(np.arange(16, dtype=np.float32))
        expected = memory.host.copy()
        for j in range(4):
            expected[target][j] = expected[source][j] + expected[source][at]
        views = (cupy.ndarray(memory, memory.host[part]) for part in (target, source))
        kernel[1, 1](*views, at)
        assert memory.read() == expected.tolist()

    counter, passing = Counter(), (np.s_[0:4], np.s_[4:8], 0)
    repeat(kernel, lambda: run(*passing))
    for failing in [
        (np.s_[1:5], np.s_[8:12], 0),
        (np.s_[4:8], np.s_[4:8], 0),
        (np.s_[4:8], np.s_[0:5], 4),
        (np.s_[0:4], np.s_[4:8], -1),
    ]:
        kernel._changed()  # Now the extension knows only the guarded version.
        run(*passing)
        repeat(kernel, lambda failing=failing: run(*failing))
        assert chosen[-1] is not chosen[0]
    repeat(kernel, lambda: run(np.s_[4:8], np.s_[3::-1], 1))
    assert counter.compiles == 3


def test_a_large_array_reaches_the_fallback_version(cuda_gpu, cupy):
    kernel, memory = kernel_of("out, x", "out[0] = x.size * x.size"), Memory(np.zeros(1))
    for size in (5, 2**31):
        x = cupy.ndarray(memory, np.broadcast_to(memory.host, size))
        assert result_of(kernel, 1, x) == [size * size]


def test_threads_launch_at_once(cuda_gpu):
    kernel = kernel_of("out, step", "out[0] = out[0] * 3 % 1001 + step")

    def work(step):
        out, expected = gpu.to_device(np.zeros(1, np.int64)), 0
        for _ in range(50):
            kernel[1, 1](out, step)
            expected = expected * 3 % 1001 + step
        return out.copy_to_host().tolist() == [expected]

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(-4, 4)))


def test_no_path_leaks(emulated_gpu, cupy):
    kernel = kernel_of("out, x, name, k=1e300", "out[0] = x[0][0]", 'specialize=["name"]')
    out, x, name, grid = gpu.device_array(1), cupy.array([1.0]), "".join("ab"), [1, 1]

    def step():
        kernel[grid, 1](out, (x, 1j), name=name)
        for geometry, args in [((grid, 0), ()), ((1, 1), (out, name, name)), ((1, 1), (out,))]:
            with contextlib.suppress(DeviceError, CompileError, TypeError):
                kernel[geometry](*args)
        emulated_gpu.log.clear()
        emulated_gpu.drain()

    watched = (out, out._view, x, x.shape, x.data, name, grid, kernel, cupy.stream)
    assert_no_leak(step, *watched)


def test_the_leak_check_tells_a_leak_from_a_table_that_grows_once():
    kept, steps = [None] * 2000, itertools.count()

    def leak():
        kept[next(steps)] = object()

    with pytest.raises(AssertionError, match="every round"):
        assert_no_leak(leak)
    later = itertools.count()
    assert_no_leak(lambda: next(later) == 300 and kept.append(bytes(100_000)))
    assert len(kept) == 2001


COUNTED = "out[gpu.blockIdx.x] = gpu.gridDim.x * by + gpu.blockDim.x"


def test_a_repeated_indirect_launch_follows_its_counts_and_its_block(cuda_gpu):
    kernel, counts = kernel_of("out, by", COUNTED), gpu.to_device(np.uint32([2, 1, 1, 3, 1, 1]))

    def result(offset, block, by):
        out = gpu.to_device(np.zeros(4, int))
        kernel.indirect(counts, offset, block)(out, by=by)
        return out.copy_to_host().tolist()

    assert repeat(kernel, lambda: result(0, 1, 10)) == [21, 21, 0, 0]
    assert repeat(kernel, lambda: result(12, 5, 100)) == [305, 305, 305, 0]
    assert result(12, 1, 100) == [301, 301, 301, 0]
    assert result_of(kernel, 2, 10, geometry=(1, 1)) == [11, 0]


def test_a_repeated_indirect_launch_keeps_its_guards(cuda_gpu):
    kernel = kernel_of("x, out", "x[0] = 0\nout[gpu.blockIdx.x] = gpu.gridDim.x")
    counts, other = (gpu.to_device(np.uint32([30, 1, 1])) for _ in range(2))
    out, launch = gpu.to_device(np.zeros(30, int)), kernel.indirect(counts, block=1)
    for _ in range(3):
        launch(other, out)
    out[:] = 0
    with gpu.capture() as graph:
        launch(other, out)
    assert out.copy_to_host().tolist() == [0] * 30
    launch(counts, out)
    assert out.copy_to_host().tolist() == [30] * 30
    counts[0], counts[1] = 1, 70_000
    launch(other, out)
    with pytest.raises(DeviceError, match="counts were past"):
        gpu.synchronize()
    del graph
    gpu.shutdown()
    fresh = gpu.to_device(np.uint32([1, 1, 1])), gpu.to_device(np.zeros(30, int))
    kernel.indirect(gpu.to_device(np.uint32([1, 1, 1])), block=1)(*fresh)
    with pytest.raises(DeviceError, match="shutdown"):
        launch(*fresh)
