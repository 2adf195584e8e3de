"""Arguments that share memory, and other launches that fail a kernel's guards."""

import numpy as np
import pytest
from support.compare import Counter
from support.kernels import kernel_of, on_each_gpu

from warmjit import gpu

pytestmark = pytest.mark.usefixtures("any_gpu")
X = np.zeros(64, np.float32)


def test_one_fallback_version_serves_every_launch_that_fails_a_guard():
    body = """
        for i in range(0, out.size, 2):
            out[i], out[i + 1] = x[i + shift] + 1, x[i + shift + 1] + y[0]
        """
    kernel, counter = kernel_of("out, x, y, shift", body), Counter()
    calls = [
        lambda a, b: (a[:8], b, b, 2),
        lambda a, b: (a[:8], b, b, -12),
        lambda a, b: (a[2:10], a, b, 0),
        lambda a, b: (a[:8], b[1:], b, 0),
        lambda a, b: (a, b, a, 0),
    ]
    compiles = []
    for call in calls:
        ours, theirs = ([np.arange(16.0), np.arange(16.0) * 10] for _ in range(2))
        kernel[1, 1](*call(*ours))
        kernel.py_func(*call(*theirs))
        np.testing.assert_array_equal(ours, theirs)
        compiles.append(counter.compiles)
    assert compiles == [1, 2, 2, 2, 2]
    guarded, fallback = (kernel.entry(*call(np.ones(16), np.ones(16))) for call in calls[:2])
    assert "0 <= shift < 2**30" in guarded.report["assumes"] and fallback.report["assumes"] == []
    assert guarded.signature == fallback.signature and guarded.key != fallback.key


def test_the_same_device_array_twice():
    kernel = kernel_of("a, b", "a[0] = 1\nb[0] = 2\na[1] = a[0]")
    first, second = gpu.to_device(X), gpu.to_device(X)
    kernel[1, 1](first, second)
    kernel[1, 1](second, second)
    assert [each.copy_to_host()[1] for each in (first, second)] == [1, 2]


VIEWS = [
    lambda x: (x, x, x),
    lambda x: (x[4:], x[2:], x),
    lambda x: (x[:4], x[8:], x[4:]),
    lambda x: (x[::2], x[1::2], x[::-1]),
]


@on_each_gpu("dtype", ["u1", "f4"], quick=["f4"])
@pytest.mark.parametrize("place", [np.array, gpu.to_device], ids=["host", "device"])
def test_each_view_sees_the_writes_to_the_others(place, dtype):
    body = """
        for i in range(4):
            a[i] = b[i] + c[i + 1]
            c[i] += a[i] + b[i + 1]
        """
    kernel = kernel_of("a, b, c", body)
    for views in VIEWS:
        theirs = np.arange(16, dtype=dtype)
        ours = place(theirs)
        kernel[1, 1](*views(ours))
        kernel.py_func(*views(theirs))
        np.testing.assert_array_equal(np.asarray(ours), theirs)


def test_views_of_different_types():
    body = "small[1], floats[3] = 7, 1.0\nwide[2] = wide[0] + wide[1]\nsmall[24] = small[17]"
    kernel, ours, theirs = kernel_of("wide, small, floats", body), np.arange(4), np.arange(4)
    kernel[1, 1](ours, ours.view("u1"), ours.view("f4"))
    kernel.py_func(theirs, theirs.view("u1"), theirs.view("f4"))
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_atomics_through_two_views(dtype):
    x = np.zeros(3, dtype)
    kernel_of("a, b", "gpu.atomic.add(a, 1, 1)\ngpu.atomic.add(b, 0, 2)")[4, 32](x, x[1:])
    assert x.tolist() == [0, 384, 0]


def test_an_array_that_is_read_while_another_name_writes_it():
    body = """
        t = gpu.threadIdx.x
        before = x[63 - t]
        gpu.syncthreads()
        out[t] = before + 1
        gpu.syncthreads()
        after = x[63 - t]
        gpu.syncthreads()
        out[t] = after * 100 + before
        """
    x, t = gpu.to_device(np.arange(64)), np.arange(64)
    kernel_of("x, out", body)[1, 64](x, x)
    assert (x.copy_to_host() == (t + 1) * 100 + 63 - t).all()
