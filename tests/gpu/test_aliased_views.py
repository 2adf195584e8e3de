"""Writable host views whose items share memory with each other."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from support.compare import Counter
from support.kernels import kernel_of

from warmjit import CompileError, DeviceError, gpu

pytestmark = pytest.mark.usefixtures("any_gpu")
BODY = """
    v[0, 1] = 100
    for i in range(2):
        for j in range(3):
            v[i, j] += v[1 - i, 2 - j] + 1
    """


def broadcast(x):
    view = np.broadcast_arrays(x[:3], np.zeros((2, 1)))[0]
    view.flags.writeable = True
    return view


VIEWS = [
    lambda x: as_strided(x, (2, 3), (0, 0)),
    lambda x: as_strided(x, (2, 3), (16, 0)),
    lambda x: as_strided(x[5:], (2, 3), (-8, -16)),
    lambda x: as_strided(x[5:], (2, 3), (16, -16)),
    lambda x: sliding_window_view(x, 3, writeable=True)[:2],
    lambda x: sliding_window_view(x[::-1], 3, writeable=True)[1:3],
    broadcast,
]


def in_an_arena(kernel, view):
    with gpu.Arena() as arena:
        arena.bind(view)
        kernel[1, 1](view)


def in_a_graph(kernel, view):
    with gpu.Arena() as arena:
        arena.bind(view)
        with gpu.capture() as graph:
            kernel[1, 1](view)
        arena.upload(view)
        graph.launch()


def as_a_job(kernel, view):
    kernel.forall(1, 1)(view).join()


@pytest.mark.parametrize("run", [lambda k, view: k[1, 1](view), as_a_job, in_an_arena, in_a_graph])
def test_each_item_sees_the_writes_to_the_others(run):
    kernel = kernel_of("v", BODY)
    for view in VIEWS:
        ours, theirs = np.arange(10), np.arange(10)
        run(kernel, view(ours))
        kernel.py_func(view(theirs))
        assert ours.tolist() == theirs.tolist()


def test_threads_add_up_through_a_stride_of_0_in_a_tuple():
    kernel, total = kernel_of("pair", "gpu.atomic.add(pair[1], gpu.grid(1), 1)"), np.zeros(1, "i4")
    kernel.launch((0, as_strided(total, (256,), (0,))), threads=256).join()
    assert total == 256


def test_a_view_that_is_only_read_shares_the_code_of_a_contiguous_array():
    kernel, counter = kernel_of("out, v", "out[:] = v.ravel()"), Counter()
    for view in VIEWS:
        out, given = np.zeros(6, int), view(np.arange(10))
        kernel[1, 1](out, given)
        assert out.tolist() == given.ravel().tolist()
    assert counter.compiles == 1


def test_the_entry_is_the_one_that_a_launch_runs():
    kernel, view = kernel_of("v", BODY), VIEWS[0](np.arange(10))
    kernel.entry(view, block=1)
    counter = Counter()
    kernel[1, 1](view)
    assert counter.compiles == 0


def test_a_read_only_broadcast_is_an_example_of_a_contiguous_array():
    kernel, counter = kernel_of("v", BODY), Counter()
    assert kernel.entry(np.broadcast_to(0, (2, 3))).key == kernel.entry(np.zeros((2, 3), int)).key
    assert counter.compiles == 1


def test_items_that_overlap_in_part_are_refused():
    x = np.zeros(4)
    with pytest.raises(CompileError, match="overlaps itself, and is not aligned"):
        kernel_of("v", "v[0] = 1")[1, 1](as_strided(x, (3,), (4,)))


def test_a_view_that_was_read_only_when_it_was_bound_cannot_be_written():
    view = np.ndarray((2, 3), np.int64, np.arange(10), strides=(0, 8))
    view.flags.writeable = False
    with gpu.Arena() as arena, pytest.raises(DeviceError, match="read-only"):
        arena.bind(view)
        view.flags.writeable = True
        kernel_of("v", BODY)[1, 1](view)


def test_copies_do_what_numpy_does():
    items = np.arange(6).reshape(2, 3) + 50
    for view in VIEWS:
        ours, theirs = np.arange(10), np.arange(10)
        assert gpu.to_device(view(ours)).copy_to_host().tolist() == view(theirs).tolist()
        gpu.to_device(items).copy_to_host(view(ours))
        view(theirs)[...] = items
        assert ours.tolist() == theirs.tolist()
