"""The views and layouts of device arrays, which must agree with NumPy's."""

import itertools

import numba
import numpy as np
import pytest
from support.kernels import kernel_of
from support.pipelines import ramp, step, values

from warmjit import DeviceError, gpu

s_ = np.s_
POINT = np.dtype([("id", "i4"), ("at", "f4", (2, 2)), ("inner", [("a", "i2"), ("b", "i2")])])
KEYS = [s_[...], s_[1:3], s_[:, ::2], s_[::2], s_[::-1], s_[..., 1:2], s_[:, None, 1], s_[2:2]]


def pairs():
    """Yield device arrays of many layouts, each with the host array that it should equal."""
    for order, key in itertools.product("CF", KEYS):
        host = ramp(48).reshape(4, 6, 2).copy(order)
        yield gpu.to_device(host)[key], host[key]


def test_reshape_gives_a_view_exactly_where_numpy_does(any_gpu):
    shapes = [-1, (2, -1), (-1, 2), (2, 2, -1), (1, -1, 1), (2, 3, -1), (-1, 6, 2)]
    outcomes = set()
    for (array, host), shape, order in itertools.product(pairs(), shapes, "CFA"):
        try:
            expected = host.reshape(shape, order=order)
        except ValueError:
            with pytest.raises(ValueError, match="cannot get the shape"):
                array.reshape(shape, order=order)
            continue
        outcomes.add(is_view := np.shares_memory(expected, host) or not host.size)
        if is_view:
            view = array.reshape(shape, order=order)
            assert (view.shape, values(view)) == (expected.shape, expected.tolist())
        else:
            with pytest.raises(NotImplementedError, match="would need a copy"):
                array.reshape(shape, order=order)
    assert outcomes == {True, False}


def test_kernels_write_through_reshaped_views(any_gpu):
    array = gpu.to_device(ramp(6))
    step[1, 32](array.reshape(2, 1, 3)[1].squeeze(), 10, 0)
    step[1, 32](array.reshape([3, 2]).ravel(), 1, 1)
    assert values(array) == [1, 2, 3, 31, 41, 51]


def test_flags_and_like_arrays_follow_numpy(any_gpu):
    for array, host in pairs():
        wanted = host.flags.c_contiguous, host.flags.f_contiguous
        assert (array.is_c_contiguous(), array.is_f_contiguous()) == wanted
        assert (array.flags["C_CONTIGUOUS"], array.flags.f_contiguous) == wanted
    for host in [ramp(48).reshape(4, 6, 2).transpose(axes)[::2] for axes in [(1, 0, 2), (2, 0, 1)]]:
        for like in (gpu.device_array_like, gpu.pinned_array_like, gpu.mapped_array_like):
            assert like(host).strides == np.empty_like(host).strides
        assert values(gpu.to_device(host, to=gpu.device_array_like(host))) == host.tolist()


def test_a_transpose_is_a_copy_in_c_order(any_gpu):
    for (array, host), axes in itertools.product(pairs(), [None, (1, -1, 0)]):
        result = array.transpose(axes)
        assert result.is_c_contiguous() and values(result) == host.transpose(axes).tolist()
        result[...] = -1
        assert values(array) == host.tolist()
    vector = gpu.to_device(ramp())
    assert vector.T is vector and values(vector.reshape(2, 4).T)[1] == [1, 5]


def test_a_view_reads_the_same_bytes_as_another_dtype(any_gpu):
    host = np.arange(16, dtype="i4").reshape(4, 4)
    array = gpu.to_device(host)
    for key, dtype in [(s_[:], "u1"), (s_[::2], "i8"), (s_[:, ::2], "u4"), (s_[:], "2i2")]:
        assert values(array[key].view(dtype)) == host[key].view(dtype).tolist()
    array.view(numba.int64)[0] = -1
    assert values(array)[0] == [-1] * 4


def test_split_and_squeeze_give_views(any_gpu):
    array, stream = gpu.to_device(ramp(5)), gpu.stream()
    parts = [*array.split(2, stream)]
    parts[2][0] = 9
    assert [values(part) for part in parts] == [[0, 1], [2, 3], [9]] and array[4] == 9
    assert parts[0].stream is stream is parts[0][1:].stream and array.stream == 0
    assert array.bind(stream).stream is stream and parts[0].bind().stream == 0
    padded = array.reshape(1, 5, 1)
    assert [padded.squeeze(axis).shape for axis in (None, 0, (-1,))] == [(5,), (5, 1), (1, 5)]


def test_a_record_and_its_fields_are_views(any_gpu):
    host = np.zeros(3, POINT)
    array = gpu.to_device(host)
    for each in (host, array):
        each["id"] = [1, 2, 3]
        each[1]["at"][1] = 2.5
        each[2]["inner"]["b"] = 7
        each[0] = each[2]
    kernel_of("record", "record.id += 10")[1, 1](array[1])
    host[1]["id"] += 10
    assert (array.copy_to_host() == host).all() and values(array["at"]) == host["at"].tolist()
    assert [record["id"] for record in array] == [3, 12, 3] and type(array[0]["id"]) is np.int32
    array[0].copy_to_device(host[1])
    array[2].copy_to_host(host[1])
    assert array[0]["id"] == 12 and host["id"].tolist() == [3, 3, 3]
    assert gpu.to_device(host[2])["inner"]["b"] == 7


def test_copies_ignore_axes_of_extent_one(any_gpu):
    array, out = gpu.device_array((2, 1, 3), int), np.zeros((1, 2, 6), int)
    array.copy_to_device(ramp(6).reshape(2, 3, 1))
    array[:, :, ::2].copy_to_device(gpu.to_device(-ramp(4).reshape(2, 2)))
    array.copy_to_host(out[..., ::2])
    assert out[0, :, ::2].tolist() == [[0, 1, -1], [-2, 4, -3]]


def test_an_assigned_device_array_is_broadcast_and_converted(any_gpu):
    array = gpu.to_device(np.zeros((2, 3), int))
    array[:] = gpu.to_device(ramp(3))
    array[1:, 1:] = gpu.to_device(np.array([7.5]))
    array[:, 0] = array[0, 2:]
    assert values(array) == [[2, 1, 2], [2, 7, 7]]


def test_to_device_can_reuse_or_skip(any_gpu):
    array = gpu.to_device(ramp(3))
    assert gpu.to_device(array) is array is gpu.to_device(-ramp(3), to=array)
    assert gpu.to_device(ramp(3), copy=False, to=array) is array and values(array) == [0, -1, -2]
    empty = gpu.to_device(np.ones((2, 3), "f4", order="F"), copy=False)
    assert (empty.shape, empty.strides, empty.dtype) == ((2, 3), (4, 8), np.float32)


def test_to_device_without_a_copy_uploads_nothing(emulated_gpu):
    gpu.to_device(ramp(), copy=False)
    assert emulated_gpu.uploads == 0


@pytest.mark.parametrize("strides", [(8, 16), (64, 16), (-24, 8)])
def test_an_array_gets_the_strides_that_it_asks_for(any_gpu, strides):
    for make in (gpu.device_array, gpu.pinned_array, gpu.mapped_array, gpu.managed_array):
        array = make((2, 3), numba.int64, strides)
        array[...] = ramp(6).reshape(2, 3)
        assert array.strides == strides and np.asarray(array).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert gpu.device_array((2, 3), int, strides).alloc_size == abs(strides[0]) + 2 * strides[1] + 8


def test_bad_requests_raise_what_numba_does_too(any_gpu):
    array, records = gpu.to_device(ramp(6).reshape(2, 3)), gpu.device_array(1, POINT)
    for action, kind, reason in [
        (lambda: array.reshape(4), ValueError, "product is 6"),
        (lambda: array.reshape(6, order="K"), ValueError, "order cannot be 'K'"),
        (lambda: array[:, :2].ravel(), NotImplementedError, "would need a copy"),
        (lambda: array.squeeze(0), ValueError, "axis 0 .* cannot be squeezed"),
        (lambda: array.squeeze(2), ValueError, "do not suit the shape"),
        (lambda: array.transpose((0, 0)), ValueError, "none twice"),
        (lambda: array.transpose((1,)), ValueError, "each axis once"),
        (lambda: array.view("c16"), ValueError, "multiple of 16 bytes"),
        (lambda: array[:, ::2].view("u1"), ValueError, "no gaps"),
        (lambda: array.view(object), TypeError, "dtype of numbers"),
        (lambda: array.split(2), ValueError, "one axis"),
        (lambda: array[0].split(0), ValueError, "positive integer"),
        (lambda: records["name"], ValueError, "choose among: id, at, inner"),
        (lambda: array.copy_to_device(ramp(6)), ValueError, r"but got \(6,\)"),
        (lambda: array.copy_to_host(np.ones((2, 3))), TypeError, "float64"),
        (lambda: array.__setitem__(0, array[:, 0]), ValueError, "does not fit"),
        (lambda: gpu.to_device(ramp(), to=ramp()), TypeError, "`to` cannot be this ndarray"),
        (lambda: gpu.device_array(2.5), TypeError, "shape cannot be 2.5"),
        (lambda: gpu.device_array(2, strides=(8, 8)), ValueError, "one stride for each axis"),
        (array.get_ipc_handle, NotImplementedError, "another process"),
    ]:
        with pytest.raises(kind, match=reason) as caught:
            action()
        assert isinstance(caught.value, DeviceError)
    assert values(array.ravel()) == ramp(6).tolist()
