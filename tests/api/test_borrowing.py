"""Arrays of other libraries, through fakes. tests/driver/test_cuda_peers.py has real ones."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from support.borrowed import ByDlpack, ByOldDlpack, FakeCupy, Memory, by_interface
from support.dispatch import repeat
from support.kernels import kernel_of

from warmjit import CompileError, DeviceError, gpu
from warmjit._driver.runtime import dlpack


@pytest.fixture
def add():
    return kernel_of("out, x", "for i in range(out.shape[0]):\n    out[i] += x[i]")


@pytest.fixture
def cupy(monkeypatch):
    return FakeCupy(monkeypatch)


def log_of(emulated, launch):
    emulated.log.clear()
    launch()
    return [*emulated.log]


@pytest.mark.parametrize("view", [np.s_[1], np.s_[:, 2], np.s_[2, ::-1], np.s_[0, :0]])
def test_views_through_the_interface(cuda_gpu, add, view):
    memory = Memory(np.arange(12.0).reshape(3, 4))
    expected = memory.host.copy()
    expected[view] += 100
    add[1, 1](by_interface(memory, memory.host[view]), np.full(4, 100.0))
    assert memory.read() == expected.tolist()


def test_records_through_the_interface(cuda_gpu):
    memory = Memory(np.array([(1, 2.0)], np.dtype([("a", "i1"), ("b", "f8")], align=True)))
    kernel_of("x", "x[0].b += x[0].a")[1, 1](by_interface(memory, memory.host))
    assert memory.read() == [(1, 3.0)]


@pytest.mark.parametrize("wrap", [ByDlpack, ByOldDlpack])
def test_our_own_arrays_through_dlpack(cuda_gpu, wrap):
    kernel = kernel_of("x", "x[1, 0] = x[0, 1]")
    for dtype, order in [("f4", "C"), ("c16", "F"), ("?", "C"), (ml_dtypes.bfloat16, "C")]:
        x = gpu.to_device(np.array([[0, 1, 0], [0, 0, 0]], dtype, order=order))
        kernel[1, 1](wrap(x))
        assert x.copy_to_host().astype("c8").tolist() == [[0, 1, 0], [1, 0, 0]]
        like = gpu.device_array_like(wrap(x))
        assert (like.shape, like.dtype, like.strides) == (x.shape, x.dtype, x.strides)


def test_what_our_arrays_export(cuda_gpu):
    x = gpu.to_device(np.asfortranarray(np.ones((2, 3), np.int16)))
    interface = x.__cuda_array_interface__
    address = interface.pop("data")[0]
    described = {"shape": (2, 3), "strides": (2, 4), "typestr": "<i2", "descr": [("", "<i2")]}
    assert interface == described | {"stream": 1, "version": 3}
    assert gpu.device_array(0).__cuda_array_interface__["data"] == (0, False)
    assert x.__dlpack_device__() == (2, 0)
    shared, copied = x.__dlpack__(), x.__dlpack__(max_version=(1, 0), copy=True)
    assert address == dlpack._open(shared)[0].data != dlpack._open(copied)[0].data
    on_host = x.__dlpack__(max_version=(1, 0), dl_device=(1, 0))
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":  # NumPy 2.0 lacks DLPack 1.0 and its flags.
        assert [dlpack._open(each)[1].value for each in (shared, copied, on_host)] == [0, 2, 2]
        assert np.from_dlpack(x, device="cpu").tolist() == [[1] * 3] * 2
    for refused in ({"dl_device": (2, 1)}, {"dl_device": (1, 0), "copy": False}):
        with pytest.raises(BufferError, match="Fix: "):
            x.__dlpack__(**refused)
    with pytest.raises(BufferError):
        gpu.device_array(1, "f4,f4").__dlpack__()


def test_a_capsule_keeps_the_memory_and_orders_the_stream(emulated_gpu):
    x = gpu.device_array(3)
    watched, capsule = weakref.ref(x), x.__dlpack__(stream=7)
    del x
    gc.collect()
    assert watched() is not None and emulated_gpu.log == ["7 waits for 0"]
    del capsule
    gpu.synchronize()
    assert not emulated_gpu.used_bytes()


def test_sharing_waits_for_launches_and_copies_then_wait_for_every_stream(emulated_gpu):
    x = gpu.device_array(3)
    assert log_of(emulated_gpu, x.copy_to_host) == []
    assert log_of(emulated_gpu, lambda: x.__cuda_array_interface__) == ["synchronize 0"]
    assert log_of(emulated_gpu, x.copy_to_host) == ["synchronize"]


def test_a_launch_lets_go_of_its_arrays_at_once(emulated_gpu, cupy):
    kernel = kernel_of("out, a, b, c, d", "out[0] = a[0] + b[0][0] + c[0] + d[0]")
    gc.disable()
    try:
        for _ in range(2):  # The compiler, which runs the first time, has cycles of its own.
            out, theirs, host = gpu.device_array(1), cupy.array([1.0]), np.ones(2)
            kernel[1, 1](ByDlpack(out), theirs, (theirs,), host, host[1:])
            watched = list(map(weakref.ref, (out, theirs, host)))
            del out, theirs, host
        assert [each() for each in watched] == [None] * 3
    finally:
        gc.enable()


def test_a_launch_joins_the_stream_of_its_arrays(emulated_gpu, cupy, add):
    theirs, ours = [cupy.array([1.0]) for _ in range(2)], gpu.to_device(np.ones(1))
    for stream in (0, 7, 8):
        cupy.stream.ptr = stream
        log = repeat(add, lambda: log_of(emulated_gpu, lambda: add[1, 1](*theirs)))
        assert log == [f"launch on {stream}"]
    add[1, 1](theirs[0], theirs[1])
    cupy.stream.ptr = 0
    assert repeat(add, lambda: log_of(emulated_gpu, lambda: add[1, 1](ours, theirs[0]))) == [
        "launch on 0"
    ]
    cupy.stream.ptr = 7
    joined = ["0 waits for 7", "launch on 0", "7 waits for 0"]
    assert log_of(emulated_gpu, lambda: add[1, 1](ours, theirs[0])) == joined
    assert log_of(emulated_gpu, lambda: add[1, 1](theirs[0], np.ones(1)))[:3] == joined
    together = kernel_of("x", "gpu.cg.this_grid().sync()")
    assert log_of(emulated_gpu, lambda: together[1, 1](theirs[0])) == joined


def test_a_launch_waits_if_the_owner_names_no_stream(emulated_gpu, add):
    memory, ours = Memory(np.ones(1)), gpu.to_device(np.ones(1))
    unnamed = by_interface(memory, memory.host, stream=None)
    for x, before in [(unnamed, ["synchronize"]), (ByDlpack(gpu.device_array(1)), [])] * 2:
        log = log_of(emulated_gpu, lambda x=x: add[1, 1](ours, x))
        assert log == [*before, "launch on 0", "synchronize 0"]


def test_a_kernel_runs_where_its_arrays_are(emulated_gpu, cupy, add):
    for index in (0, 1, 0):
        out, x = (cupy.array([1.0], index) for _ in range(2))
        launch = lambda out=out, x=x: add[1, 1](out, x)  # noqa: E731
        assert repeat(add, lambda f=launch: log_of(emulated_gpu, f)) == ["launch on 0"]
        assert out.memory.read() == [4]
    far = Memory(np.ones(1), 1)
    add[1, 1](by_interface(far, far.host), np.ones(1))
    assert far.read() == [2]
    beside = gpu.device_array_like(cupy.array([1.0], 1))
    assert beside.__dlpack_device__() == gpu.device_array_like(beside).__dlpack_device__() == (2, 1)
    with pytest.raises(DeviceError, match="`out` is on GPU 0 and `x` is on GPU 1"):
        add[1, 1](out, cupy.array([1.0], 1))


def test_what_cannot_be_borrowed(cuda_gpu, cupy, add):
    memory, ours = Memory(np.zeros(4)), gpu.device_array(1)
    host = memory.host[:1]
    add[1, 1](cupy.ndarray(memory, host), ours)
    nowhere = cupy.ndarray(memory, host)
    nowhere.data.ptr = 0
    for value, error, text in [
        (by_interface(memory, host, data=(memory.address(host), True)), DeviceError, "read-only"),
        (by_interface(memory, host, mask=ours), DeviceError, "`out` of `kernel`: .* masked"),
        (by_interface(memory, host, typestr="nonsense"), DeviceError, "does not share its memory"),
        (by_interface(memory, host, typestr=">f8"), CompileError, "dtype >f8"),
        (by_interface(memory, memory.host[:2], strides=(12,)), CompileError, "do not suit"),
        (
            cupy.ndarray(memory, memory.host.view("u1")[4:12].view("f8")),
            CompileError,
            "do not suit",
        ),
        (nowhere, CompileError, "no memory"),
        (ByDlpack(np.zeros(1)), DeviceError, "not on an NVIDIA GPU"),
    ]:
        with pytest.raises(error, match=rf"{text}.*\nFix: "):
            add[1, 1](value, ours)
    with pytest.raises(DeviceError, match="masked"):
        gpu.device_array_like(by_interface(memory, host, mask=ours))
    with pytest.raises(DeviceError, match="not an array on the host"):
        gpu.to_device(object())
    with pytest.raises(CompileError, match=r"convert it with tuple"):
        add[1, 1](ours, type("Size", (tuple,), {})([1]))
