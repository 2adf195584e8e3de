"""Arguments, copies and launches on CUDA."""

import copy
import gc
import pickle
import threading

import numpy as np
import pytest
from support.compare import Counter
from support.project import ROOT, python

from warmjit import DeviceError, gpu


@pytest.fixture
def add():
    @gpu.jit
    def add(out, x, amount):
        i, j = gpu.grid(2)
        if i < out.shape[0] and j < out.shape[1]:
            out[i, j] = x[i, j] + amount

    return add[(2, 2), (4, 4)]


def grid(rows=4, columns=6):
    return np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)


def test_device_arrays_stay_on_the_device(cuda_gpu, add):
    x = gpu.to_device(np.asfortranarray(grid()))
    out = gpu.device_array_like(x)
    add(out, x, 1)
    add(out, out, amount=2)
    gpu.synchronize()
    assert (out.shape, out.dtype, out.ndim, out.size, len(out)) == ((4, 6), np.float32, 2, 24, 4)
    np.testing.assert_array_equal(out.copy_to_host(), grid() + 3)
    np.testing.assert_array_equal(x.copy_to_host(np.zeros((6, 4), np.float32).T), grid())
    x.copy_to_device(grid()[::-1])
    np.testing.assert_array_equal(np.asarray(x), grid()[::-1])


def test_a_copy_of_a_device_array_has_its_own_memory(cuda_gpu):
    original = gpu.to_device(np.ones(2))
    copies = [copy.deepcopy(original), pickle.loads(pickle.dumps(original))]
    original.copy_to_device(np.zeros(2))
    assert [each.copy_to_host().tolist() for each in copies] == [[1, 1], [1, 1]]


def test_strided_host_arrays_share_one_entry(cuda_gpu, add):
    counter = Counter()
    for view in (np.s_[:4, :6], np.s_[::2, ::2], np.s_[6:2:-1, 3:9]):
        backing = np.zeros((8, 12), np.float32)
        expected = backing.copy()
        expected[view] = grid() + 1
        add(backing[view], np.asfortranarray(grid()[::-1])[::-1], 1)
        np.testing.assert_array_equal(backing, expected)
    add(gpu.device_array((4, 6), np.float32), grid(), 1)
    assert counter.compiles == 1


def test_overlapping_host_arrays_overlap_on_the_device(cuda_gpu):
    @gpu.jit
    def ripple(later, earlier):
        for i in range(later.size):
            later[i] += earlier[i]

    for first, second in [
        (np.s_[:], np.s_[:]),
        (np.s_[1:], np.s_[:-1]),
        (np.s_[6::-2], np.s_[1:5]),
    ]:
        x, expected = np.arange(1, 9, dtype=np.int16), np.arange(1, 9, dtype=np.int16)
        ripple[1, 1](x[first], x[second])
        ripple.py_func(expected[first], expected[second])
        np.testing.assert_array_equal(x, expected)


def test_only_written_arrays_come_back(emulated_gpu):
    @gpu.jit(device=True)
    def fill(target, source):
        target[0] = source[0]

    @gpu.jit
    def kernel(a, b, c, source, first):
        target = a
        if not first:
            target = b
        fill(target[0], source)
        fill(c, source)

    a, b, c = np.zeros((1, 1)), np.zeros((1, 1)), np.zeros(1)
    kernel[1, 1](a, b, c, np.broadcast_to(7.0, 1), False)
    assert (a.item(), b.item(), c.item(), emulated_gpu.downloads) == (0, 7, 7, 3)


def test_dropping_a_device_array_frees_it(emulated_gpu):
    array = gpu.device_array(3)
    assert emulated_gpu.used_bytes() == 24
    del array
    gc.collect()
    emulated_gpu.drain()
    assert not emulated_gpu.used_bytes()


def test_scalars_of_every_size_are_packed(cuda_gpu):
    @gpu.jit
    def kernel(a, out, b, c, d, e):
        out[0], out[1], out[2], out[3], out[4], out[5] = a, b, c[0], c[1], d, e

    out = np.zeros(6)
    kernel[1, 1](np.int8(-1), out, np.float32(0.5), (np.uint16(9), 2.5), 2**63, np.True_)
    assert out.tolist() == [-1, 0.5, 9, 2.5, 2**63, 1]


def test_empty_launches_and_arrays(cuda_gpu, add):
    @gpu.jit
    def mark(out):
        out[0] = 1

    out = np.zeros(1)
    mark[0, 32](out)
    add(np.zeros((0, 3), np.float32), gpu.to_device(grid(0, 3)), 1)
    gpu.jit(lambda: None)[1, 1]()
    assert out[0] == 0


def test_launches_from_threads(cuda_gpu, add):
    outs = [np.zeros((4, 6), np.float32) for _ in range(3)]
    for amount, out in enumerate(outs):
        thread = threading.Thread(target=add, args=(out, grid(), amount))
        thread.start()
        thread.join()
    np.testing.assert_array_equal(outs, [grid() + amount for amount in range(3)])


def test_bad_host_arrays_are_refused(cuda_gpu, add):
    with pytest.raises(DeviceError, match="writes to `out`, but that array is read-only"):
        add(np.broadcast_to(grid(), (4, 6)), grid(), 1)
    with pytest.raises(DeviceError, match=r"\(3,\) float64, but got \(4,\) float64"):
        gpu.device_array(3).copy_to_host(np.zeros(4))
    for value in ([[1], [1, 2]], np.ma.array([1])):
        with pytest.raises(DeviceError, match="Fix: "):
            gpu.to_device(value)
    for shape, dtype in [(-1, "f4"), (2, object), (1.5, "f4"), (2, "nonsense")]:
        with pytest.raises(DeviceError, match="Fix: "):
            gpu.device_array(shape, dtype)


@pytest.mark.parametrize(
    ("geometry", "text"),
    [
        (4, "needs a grid and a block"),
        ((1, 0), "block cannot be 0"),
        ((-1, 1), "grid cannot be -1"),
        ((2**32 + 1, 1), "grid cannot be"),
        ((2.0, 1), "grid cannot be 2.0"),
        (((1, 1, 1, 1), 1), "grid cannot be"),
        ((1, (64, 32)), "2048 threads"),
        ((1, 1, 7), "stream cannot be this int"),
        ((1, 1, 0, -1), "dynamic shared memory cannot be -1"),
    ],
)
def test_a_bad_geometry_is_refused(geometry, text):
    with pytest.raises(DeviceError, match=rf"test_launch.py:\d+: .*{text}.*\nFix: "):
        gpu.jit(lambda: None)[geometry]


def test_calling_gpu_code_from_the_host_is_refused():
    with pytest.raises(DeviceError, match="needs a grid and a block"):
        gpu.jit(lambda: None)()
    with pytest.raises(DeviceError, match="only GPU code can call"):
        gpu.jit(lambda: 1, device=True)[1, 1]
    with pytest.raises(DeviceError, match="only inside a kernel"):
        gpu.grid(1)


def test_a_missing_gpu_is_explained(project):
    project.write(
        main="""
        import warmjit
        kernel = gpu.jit(lambda: None)
        result = [gpu.is_available()]
        for attempt in (lambda: kernel[1, 1](), kernel.entry, lambda: gpu.to_device([1])):
            try:
                attempt()
            except warmjit.DeviceError as error:
                result.append(str(error))
        """
    )
    available, *errors = project.run(
        CUDA_VISIBLE_DEVICES="", VK_DRIVER_FILES="none", VK_ICD_FILENAMES="none"
    ).result
    assert not available and errors[0].startswith("main.py:6: `<lambda>` needs a GPU")
    assert ['arch="sm_90"' in error and "libvulkan1" in error for error in errors] == [True] * 3


def test_use_after_a_fork_is_refused(real_gpu, project):
    project.write(
        main="""
        import os, warmjit
        array = gpu.to_device(np.ones(2))
        launch = gpu.jit(lambda x: None)[1, 1]
        launch(array)
        if os.fork() == 0:
            refusals = 0
            for attempt in (array.copy_to_host, lambda: launch(array)):
                try:
                    attempt()
                except warmjit.DeviceError as error:
                    refusals += "spawn" in str(error)
            del array
            os._exit(refusals)
        result = [os.waitstatus_to_exitcode(os.wait()[1]), array.copy_to_host()]
        """
    )
    assert project.run().result == [2, [1, 1]]


def test_the_example_on_a_gpu_cold_and_warm(real_gpu):
    for counts in ("6 compiles, 0 hits", "0 compiles, 6 hits"):
        done = python(ROOT / "examples" / "blur.py")
        assert done.stdout.count("the GPU matches NumPy") == 2, done.stderr
        assert counts in done.stdout
