"""Arrays to and from the real PyTorch, CuPy and JAX."""

import os
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from support.dispatch import assert_no_leak, repeat

from warmjit import DeviceError, gpu

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def torch(real_gpu):
    return pytest.importorskip("torch")


@pytest.fixture
def cupy(real_gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def jax(real_gpu):
    return pytest.importorskip("jax")


@pytest.fixture
def copy():
    @gpu.jit
    def copy(out, x):
        i, j = gpu.grid(2)
        if i < out.shape[0] and j < out.shape[1]:
            out[i, j] = x[i, j]

    return copy


@pytest.fixture
def slow_kernel():
    """A kernel so slow that work which does not wait for it gives another answer."""

    @gpu.jit
    def slow_step(out, x, digit):
        for _ in range(50):
            gpu.nanosleep(1_000_000)
        out[0] = x[0] * 10 + digit

    return slow_step


@pytest.fixture
def slow_step(slow_kernel):
    return slow_kernel[1, 1]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "complex64", "bool", "uint8"])
def test_tensors_of_each_type_and_layout(torch, copy, dtype):
    x = (torch.arange(24, device="cuda").reshape(4, 6) % 5).to(getattr(torch, dtype))
    for view in (x, x.T, x[1:, ::2], x[:1].expand(3, 6), x[:0]):

        def run(view=view):
            out = torch.zeros_like(view, memory_format=torch.contiguous_format)
            copy[1, (8, 8)](out, view)
            return torch.equal(out, view)

        assert repeat(copy, run)


def test_tensors_that_cannot_be_borrowed(torch, copy):
    x = torch.ones(2, 2, device="cuda")
    z = x * 1j
    for fine in (x, torch.nn.Parameter(x), z, z.imag):
        repeat(copy, lambda fine=fine: copy[1, 1](torch.empty_like(fine), fine))
    for value, text in [
        (x.cpu(), "not on an NVIDIA GPU"),
        (z.conj(), "conjugation is pending"),
        (z.conj().imag, "conjugation is pending"),
        (x.to_sparse(), "does not share its memory"),
        (x.to(torch.float8_e4m3fn), "dtype float8_e4m3fn"),
    ]:
        with pytest.raises(DeviceError, match=f"argument `x` of `copy`: .*{text}"):
            copy[1, 1](torch.empty_like(z if value.is_complex() else x), value)


@pytest.mark.parametrize("dtype", ["f4", "c16", ml_dtypes.bfloat16])
def test_cupy_arrays_of_each_type_and_layout(cupy, copy, dtype):
    x = cupy.asarray(np.arange(24).reshape(4, 6).astype(dtype))
    for view in (x, x.T, x[::-1, 1::2]):

        def run(view=view):
            out = cupy.empty(view.shape, view.dtype)
            copy[1, (8, 8)](out, view)
            return out.get().tolist() == view.get().tolist()

        assert repeat(copy, run)


@pytest.mark.parametrize("mixed", [False, True])
def test_order_on_a_stream_of_pytorch(torch, slow_step, mixed):
    def run():
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(1, dtype=torch.int64, device="cuda")
            between = gpu.device_array(1, np.int64) if mixed else torch.empty_like(x)
            torch.cuda._sleep(100_000_000)
            x += 1
            slow_step(between, x, 2)
            slow_step(x, between, 3)
            return (x * 10 + 4).item()

    assert [run() for _ in range(3)] == [1234] * 3


def test_a_wrapped_tensor_on_an_external_stream_of_pytorch(torch, slow_kernel):
    def run():
        with torch.cuda.stream(side := torch.cuda.Stream()):
            stream = gpu.external_stream(side.cuda_stream)
            x = torch.zeros(1, dtype=torch.int64, device="cuda")
            wrapped, between = gpu.as_cuda_array(x), gpu.device_array(1, np.int64)
            torch.cuda._sleep(100_000_000)
            x += 1
            slow_kernel[1, 1, stream](between, wrapped, 2)
            slow_kernel[1, 1, stream](wrapped, between, 3)
            del wrapped, between
            return (x * 10 + 4).item()

    assert [run() for _ in range(3)] == [1234] * 3


def test_order_between_cupy_and_pytorch(torch, cupy, slow_step):
    for _ in range(3):
        with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
            x, y = torch.zeros(1, dtype=torch.int64, device="cuda"), cupy.zeros(1, np.int64)
            torch.cuda._sleep(100_000_000)
            x += 1
            slow_step(y, x, 2)
            slow_step(y, y, 3)
            assert (y * 10 + 4).item() == 1234


def test_a_launch_is_captured_in_a_graph_of_pytorch(torch, slow_step):
    x, graph = torch.zeros(1, dtype=torch.int64, device="cuda"), torch.cuda.CUDAGraph()
    slow_step(x, x, 1)
    with torch.cuda.graph(graph):
        slow_step(x, x, 2)
    graph.replay()
    graph.replay()
    assert x.item() == 122


def test_jax_arrays_are_read_but_not_written(jax, copy):
    for dtype in (np.float32, ml_dtypes.bfloat16):
        big = jax.numpy.ones((4096, 4096), dtype)
        x = (big @ big @ big)[:2, :3] / 2**24  # It is still being computed.
        out = gpu.device_array((2, 3), dtype)
        copy[1, (8, 8)](out, x)
        assert out.copy_to_host().tolist() == [[1] * 3] * 2
        with pytest.raises(DeviceError, match="read-only"):
            copy[1, (8, 8)](x, out)


def test_our_arrays_are_shared_in_order(torch, cupy, jax, slow_step):
    seed = gpu.to_device(np.ones(1, np.int32))
    for take, address in [
        (torch.from_dlpack, lambda x: x.data_ptr()),
        (lambda x: torch.as_tensor(x, device="cuda"), lambda x: x.data_ptr()),
        (cupy.from_dlpack, lambda x: x.data.ptr),
        (cupy.asarray, lambda x: x.data.ptr),
        (jax.numpy.from_dlpack, lambda x: x.unsafe_buffer_pointer()),
    ] * 2:
        ours = gpu.to_device(np.zeros(1, np.int32))
        with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
            slow_step(ours, seed, 2)
            theirs = take(ours)
            assert address(theirs) == ours._memory.value
            del ours
            assert (theirs + 100).tolist() == [112]
    with cupy.cuda.Stream(non_blocking=True):
        alias = cupy.from_dlpack(seed)
        slow_step(alias, alias, 2)
        assert seed.copy_to_host().tolist() == [12]
    halves = torch.from_dlpack(gpu.to_device(np.full(2, 1.5, ml_dtypes.bfloat16)))
    assert (halves.dtype, halves.tolist()) == (torch.bfloat16, [1.5, 1.5])


def test_the_interface_in_a_thread_with_no_context(cupy, copy):
    class Wrapped:
        def __init__(self, array):
            self.__cuda_array_interface__ = array.__cuda_array_interface__

    x, out = cupy.ones((2, 2)), cupy.zeros((2, 2))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(copy[1, (2, 2)], Wrapped(out), Wrapped(x)).result()
    assert out.tolist() == [[1, 1], [1, 1]]


def test_launches_on_foreign_arrays_do_not_leak(torch, cupy, copy):
    out, x = torch.zeros(2, 2, device="cuda"), cupy.ones((2, 2), np.float32)
    assert_no_leak(lambda: copy[1, 1](out, x), out, x, x.data)
