"""Host arrays that kernels use in place, and the hints for those that launches copy."""

import gc
import pickle

import numpy as np
import pytest
from support.pipelines import ramp, step, subtract, values

from warmjit import DeviceError, gpu

both_kinds = pytest.mark.parametrize("make", ["mapped_array", "managed_array"])


def filled(make, size=4):
    array = getattr(gpu, make)(size, np.int64)
    array[:] = ramp(size)
    return array


@both_kinds
def test_kernels_change_the_hosts_memory(any_gpu, make):
    array = filled(make)
    for _ in range(3):
        step[1, 32](array, 1, 1)
        step[1, 32](array[::-2], 1, 10)
    gpu.synchronize()
    assert isinstance(array, np.ndarray) and array.tolist() == [3, 34, 5, 36]
    assert gpu.is_cuda_array(array) and gpu.to_device(array) is array


@both_kinds
def test_a_launch_copies_nothing_and_keeps_the_memory(emulated_gpu, make):
    """The emulator fails work that touches freed memory."""
    out, stream = gpu.device_array(4, int), gpu.stream()
    for _ in range(3):
        subtract[1, 32, stream](out, filled(make), filled(make)[::-1])
    gc.collect()
    assert (emulated_gpu.uploads, emulated_gpu.downloads, emulated_gpu.clock) == (0, 0, 0)
    assert values(out) == [-3, -1, 1, 3]
    del out
    gpu.current_context().deallocations.clear()
    assert not {"memory", "pinned memory"} & emulated_gpu.live().keys()


@both_kinds
def test_what_numpy_derives_is_in_ordinary_memory(any_gpu, make):
    array = filled(make)
    assert type(array + 1) is np.ndarray and type(array.sum()) is np.int64
    for derived in (array.copy(), array[[0, 1, 2, 3]], pickle.loads(pickle.dumps(array))):
        step[1, 32](array, 1, 0)
        step[1, 32](derived, 2, 0)
        assert derived.tolist() == [0, 2, 4, 6] and not gpu.is_cuda_array(derived)
    array += 1
    assert gpu.is_cuda_array(array) and array.tolist() == [1, 2, 3, 4]


@both_kinds
def test_copies_follow_earlier_launches(any_gpu, make):
    array, other = filled(make), gpu.device_array(4, int)
    step[1, 32](array, 2, 0)
    other.copy_to_device(array)
    array[:] = 1
    step[1, 32](array, 5, 0)
    assert array.copy_to_host().tolist() == [5] * 4 and type(array.copy_to_host()) is np.ndarray
    array.copy_to_device(other)
    assert [part.tolist() for part in array.split(3)] == [[0, 2, 4], [6]]
    assert gpu.as_cuda_array(array).copy_to_host(np.empty((4, 1), int))[3] == 6
    with pytest.raises(ValueError, match="same shape and dtype"):
        array.copy_to_device(ramp(1))


@both_kinds
def test_the_memory_outlives_a_shutdown(any_gpu, make):
    array = filled(make)
    for _ in range(2):
        step[1, 32](array, 1, 1)
    gpu.shutdown()
    step[1, 32](array, 10, 0)
    assert array.tolist() == [20, 30, 40, 50]


def test_a_read_only_view_is_not_written(any_gpu):
    array = filled("mapped_array")
    for _ in range(2):
        step[1, 32](array, 1, 0)
    array.flags.writeable = False
    with pytest.raises(DeviceError, match="read-only"):
        step[1, 32](array, 1, 0)
    for action in (lambda: array.copy_to_device(ramp(4)), gpu.mapped(array).__enter__):
        with pytest.raises(DeviceError, match="read-only"):
            action()


def test_existing_arrays_are_mapped_for_a_block(any_gpu):
    a, b = ramp(3), ramp(3)
    for _ in range(2):
        with gpu.mapped(a) as on_device:
            step[1, 32](on_device, 10, 1)
    del on_device
    with gpu.mapped(a, b, ramp(0), stream=gpu.stream()) as (first, second, empty):
        subtract[1, 32](second, first, second)
        assert second.copy_to_host().tolist() == [11, 110, 209] and empty.size == 0
    assert (a.tolist(), b.tolist()) == ([11, 111, 211], [11, 110, 209])


def test_an_array_is_ordinary_again_after_its_block(any_gpu):
    host, stream = ramp(3), gpu.stream()
    with gpu.mapped(host) as still_held:
        pass
    array = gpu.to_device(host, stream)
    host[:] = 9
    assert values(array) == [0, 1, 2] and values(still_held) == [9, 9, 9]


def test_an_input_is_not_written_back(any_gpu):
    host, listed, resident = ramp(3), [1, 2], gpu.to_device(ramp(3))
    frozen = np.broadcast_to(ramp(1), 3)
    for each in (host, listed, frozen, resident):
        step[1, 32](gpu.In(each), 10, 1)
    assert (host.tolist(), listed, values(resident)) == ([0, 1, 2], [1, 2], [1, 11, 21])
    subtract[1, 32](gpu.Out(host), gpu.In(host[::-1]), gpu.InOut(ramp(3) * 10))
    assert host.tolist() == [2, -9, -20]
