import copy
import pickle

import numpy as np
import pytest
from support.pipelines import SIZES, ramp, step, subtract, values

from warmjit import DeviceError, gpu

s_ = np.s_
KEYS = [s_[1], s_[1:3], s_[:, 2], s_[::2, 1::3], s_[::-1, ::-2], s_[..., None, 1:], s_[2:2], s_[-1]]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f4", "f8", "c16"])
def test_copies_go_both_ways(any_gpu, size, dtype):
    host = (np.arange(size) % 7).astype(dtype)
    array = gpu.device_array_like(host)
    array.copy_to_device(host)
    other = gpu.device_array(size, dtype)
    other.copy_to_device(array)
    out = np.ones(size, dtype)
    assert other.copy_to_host(out) is out and (out == host).all()


@pytest.mark.parametrize("dtype", ["i1", "i8"])
@pytest.mark.parametrize("order", "CF")
def test_slices_are_views_as_in_numpy(any_gpu, dtype, order):
    host = np.arange(35, dtype=dtype).reshape(5, 7).copy(order)
    array = gpu.to_device(host)
    for number, key in enumerate(KEYS):
        assert (array[key].shape, values(array[key])) == (host[key].shape, host[key].tolist())
        for value in (0, number + 1, host[key] * 2 % 50):
            array[key] = host[key] = value
            assert values(array) == host.tolist()
    assert array[3, -2] == host[3, -2] and type(array[3, -2]) is host.dtype.type
    assert [values(row) for row in array] == host.tolist()


def test_overlapping_copies_read_before_they_write(any_gpu):
    host, array = ramp(70), gpu.to_device(ramp(70))
    for target, source in [(s_[1:], s_[:-1]), (s_[:], s_[::-1]), (s_[:30], s_[40:])]:
        array[target], host[target] = array[source], host[source].copy()
        assert values(array) == host.tolist()


def test_a_sparse_view_of_a_large_array(any_gpu):
    assert values(gpu.to_device(ramp(100_000))[5::40_000]) == [5, 40_005, 80_005]


def test_kernels_take_views(any_gpu):
    array = gpu.to_device(ramp(12))
    step[1, 32](array[1:4], 1, 100)
    subtract[1, 32](array[8:], array[:4], array[7:3:-1])
    assert values(array) == [0, 101, 102, 103, 4, 5, 6, 7, -7, 95, 97, 99]


def test_a_view_keeps_its_memory(any_gpu):
    view = gpu.to_device(ramp())[2:4]
    others = [gpu.to_device(-ramp()) for _ in range(4)]
    assert values(view) == [2, 3] and values(others[3])[2] == -2


def test_copies_and_pickles_have_memory_of_their_own(any_gpu):
    array = gpu.to_device(ramp(3))
    made = [copy.copy(array), copy.deepcopy(array), pickle.loads(pickle.dumps(array))]
    array[:] = 9
    assert [values(each) for each in made] == [[0, 1, 2]] * 3


def test_bad_indices_and_copies_change_nothing(any_gpu):
    array, frozen = gpu.to_device(ramp(3)), ramp(3)
    frozen.flags.writeable = False
    for action, reason in [
        (lambda: array[[0, 1]], "indexed with this list"),
        (lambda: array[True], "indexed with this bool"),
        (lambda: array.copy_to_device(ramp(4)), r"\(3,\) int64, but got \(4,\) int64"),
        (lambda: array.copy_to_host(np.zeros(3)), "but got .* float64"),
        (lambda: array.copy_to_host(frozen), "read-only"),
        (lambda: array.copy_to_host(stream=5), "stream cannot be this int"),
        (lambda: gpu.device_array(-1), "extents of 0 or more"),
    ]:
        with pytest.raises(DeviceError, match=reason):
            action()
    with pytest.raises(IndexError):
        array[3]
    assert values(array) == [0, 1, 2]


def test_pinned_arrays_are_copied_by_the_stream(any_gpu):
    source, out, stream = gpu.pinned_array(65, int), gpu.pinned_array(65, int), gpu.stream()
    source[:] = ramp(65)
    with stream.auto_synchronize():
        array = gpu.to_device(source, stream)
        step[1, 128, stream](array, 2, 1)
        array.copy_to_host(out, stream)
    assert (out == 2 * source + 1).all()


def test_a_pinned_copy_does_not_wait_and_keeps_its_array(emulated_gpu):
    stream, source, out = gpu.stream(), gpu.pinned_array(4, int), gpu.pinned_array(4, int)
    source[:], out[:] = 7, 0
    array = gpu.to_device(source, stream)
    del source
    array.copy_to_host(out, stream)
    assert out.tolist() == [0] * 4
    stream.synchronize()
    assert out.tolist() == [7] * 4


def test_an_ordinary_array_is_read_before_the_copy_returns(any_gpu):
    host, stream = ramp(), gpu.stream()
    array = gpu.to_device(host, stream)
    host[:] = 0
    assert array.copy_to_host(stream=stream).tolist() == ramp().tolist()


def test_an_array_is_pinned_for_a_block(any_gpu):
    out, stream = np.zeros(8, int), gpu.stream()
    with gpu.pinned(out), gpu.pinned(out[2:]):
        gpu.to_device(ramp()).copy_to_host(out, stream)
    assert out.tolist() == ramp().tolist()
    with gpu.pinned(out):
        pass
    with pytest.raises(DeviceError, match="contiguous"), gpu.pinned(out[::2]):
        pass


def test_assigning_a_record_and_what_does_not_fit(any_gpu):
    records = gpu.device_array(2, np.dtype([("a", "i4"), ("b", "f4")]))
    with gpu.capture() as graph:
        records[:] = (1, 2.5)
    graph.launch()
    assert values(records) == [(1, 2.5)] * 2
    for wrong in ([1, 2, 3], "text", 2**70):
        with pytest.raises(DeviceError, match=r"does not fit in \(4,\) int64"):
            gpu.to_device(ramp(4))[:] = wrong
