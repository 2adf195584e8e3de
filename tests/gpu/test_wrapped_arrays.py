"""`as_cuda_array` and its like, which make device arrays of other libraries' memory."""

import ctypes
import weakref

import numpy as np
import pytest
from support.borrowed import ByDlpack, FakeCupy, Memory, by_interface
from support.pipelines import ramp, step, values

from warmjit import DeviceError, gpu
from warmjit._driver.runtime import devices

THEIRS = 77


class Wrapper:
    """Offers a device array through the CUDA array interface alone."""

    def __init__(self, array):
        self.array = array

    @property
    def __cuda_array_interface__(self):
        return self.array.__cuda_array_interface__


def fill_later(driver, address, size, value):
    """Queue another library's write on its own non-blocking stream."""
    items = np.ctypeslib.as_array((ctypes.c_int64 * size).from_address(address))
    driver.queue(THEIRS, lambda: items.fill(value))


def test_the_memory_is_shared(cuda_gpu):
    memory = Memory(host := ramp(6))
    for wrap in (gpu.as_cuda_array, gpu.to_device):
        array = wrap(by_interface(memory, host[::-2]))
        step[1, 32](array[1:], 10, 0)
    array[0] = -1
    assert memory.read() == [0, 100, 2, 300, 4, -1] and values(array) == [-1, 300, 100]
    assert array.device_ctypes_pointer.value == memory.address(host[5:])
    assert gpu.as_cuda_array(array) is array and array.view("u8").gpu_data == array.gpu_data


def test_to_device_copies_a_read_only_array_and_one_with_only_dlpack(cuda_gpu):
    memory = Memory(host := ramp(3))
    array = gpu.to_device(by_interface(memory, host, data=(memory.address(host), True)))
    step[1, 32](array, 10, 0)
    step[1, 32](copy := gpu.to_device(ByDlpack(array)), 1, 1)
    assert (values(copy), values(array), memory.read()) == ([1, 11, 21], [0, 10, 20], [0, 1, 2])


def test_an_arrays_stream_is_handed_on(cuda_gpu):
    stream = gpu.stream()
    for array in (gpu.device_array(2, stream=stream), gpu.mapped_array(2, stream=stream)):
        wrapped = gpu.as_cuda_array(Wrapper(array))
        assert wrapped.stream.external and int(wrapped.stream) == stream.handle
    assert gpu.as_cuda_array(Wrapper(gpu.device_array(0))).stream == 0


def test_the_owner_lives_until_queued_work_is_done(emulated_gpu):
    owner, stream = Wrapper(gpu.to_device(ramp())), gpu.stream()
    reference = weakref.ref(owner)
    step[1, 32, stream](gpu.as_cuda_array(owner)[2:], 10, 1)
    del owner
    devices.current().lifetimes.flush()
    assert reference() and emulated_gpu.clock == 0
    gpu.current_context().deallocations.clear()
    assert reference() is None and "memory" not in emulated_gpu.live()


def test_the_stream_that_an_interface_names_is_waited_for(emulated_gpu, monkeypatch):
    def seen(**options):
        fill_later(emulated_gpu, memory.address(host), 2, len(emulated_gpu.log))
        before = len(emulated_gpu.log)
        gpu.from_cuda_array_interface(described, **options)
        return emulated_gpu.log[before:]

    memory = Memory(host := ramp(2))
    described = by_interface(memory, host, stream=THEIRS).__cuda_array_interface__
    assert seen() == [f"synchronize {THEIRS}"] and seen(sync=False) == []
    monkeypatch.setattr(gpu.config, "CUDA_ARRAY_INTERFACE_SYNC", 0)
    assert seen() == []


def test_cupys_stream_is_followed_and_the_host_does_not_wait(emulated_gpu, monkeypatch):
    cupy = FakeCupy(monkeypatch)
    theirs, cupy.stream.ptr = cupy.array([0, 0]), THEIRS
    fill_later(emulated_gpu, theirs.data.ptr, 2, 5)
    before, out = emulated_gpu.calls.copy(), gpu.device_array(2, int)
    array = gpu.as_cuda_array(theirs)
    assert not {"cuStreamSynchronize", "cuStreamCreate"} & {*(emulated_gpu.calls - before)}
    step[1, 32](array, 10, 1)
    out.copy_to_device(array)
    assert values(out) == [51, 51]


@pytest.mark.parametrize("way", ["input", "output", "reduction"])
def test_cupys_later_work_follows_a_ufunc_on_its_array(emulated_gpu, monkeypatch, way):
    cupy, result = FakeCupy(monkeypatch), gpu.device_array(2, int)
    theirs, cupy.stream.ptr = cupy.array([1, 2]), THEIRS
    negated = gpu.vectorize(["i8(i8)"])(lambda x: -x)
    if way == "reduction":
        gpu.reduce(lambda a, b: a + b)(theirs, res=result)
    else:
        negated(theirs, out=result if way == "input" else theirs)
    fill_later(emulated_gpu, theirs.data.ptr, 2, 5)
    devices.current().wait_for_stream(THEIRS)
    gpu.synchronize()
    assert gpu.as_cuda_array(theirs)[0] == 5
    assert way == "output" or result[0] == (-1 if way == "input" else 3)


def test_what_is_no_array_on_a_gpu_is_refused(cuda_gpu):
    memory = Memory(host := ramp(2))
    assert gpu.is_cuda_array(by_interface(memory, host)) and not gpu.is_cuda_array(host)
    for value, kind, reason in [
        (host, TypeError, "does not implement the CUDA array interface"),
        (by_interface(memory, host, mask=host), NotImplementedError, "Masked arrays"),
        (by_interface(memory, host, typestr="nonsense"), ValueError, "cannot be shared"),
        (by_interface(memory, host, strides=(8, 8)), ValueError, "no array is"),
        (by_interface(memory, host, data=(0, False)), ValueError, "no memory"),
        (by_interface(memory, host, data=(host.ctypes.data, False)), ValueError, "not in a GPU"),
    ]:
        with pytest.raises(kind, match=reason) as caught:
            gpu.as_cuda_array(value)
        assert isinstance(caught.value, DeviceError)
    with pytest.raises(DeviceError, match="pass a dictionary"):
        gpu.from_cuda_array_interface(None)


def test_an_array_on_vulkan_is_a_device_array_without_an_address(vulkan_gpu):
    array = gpu.to_device(ramp())
    assert gpu.is_cuda_array(array) and gpu.as_cuda_array(array) is array
    with pytest.raises(DeviceError, match="has no address"):
        array.gpu_data  # noqa: B018
