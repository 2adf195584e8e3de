import numpy as np
import pytest
from support.kernels import kernel_of
from support.pipelines import SIZES, ramp, step, subtract, values

from warmjit import DeviceError, WarmjitError, gpu


@pytest.mark.parametrize("size", SIZES)
def test_leaving_the_block_downloads(any_gpu, size):
    x, listed = ramp(size), [1] * size or [1]
    with gpu.Arena() as arena:
        arena.bind(x, listed)
        for each in (x, listed):
            step[1, 128](each, 10, 1)
            step.launch(each, 10, 2, threads=len(each)).join()
        assert x.tolist() == [*range(size)] and {*listed} == {1}
    assert x.tolist() == [100 * n + 12 for n in range(size)] and {*listed} == {112}


def test_launches_copy_nothing_and_only_newer_arrays_come_back(emulated_gpu):
    out, a, b = [0] * 8, ramp(), ramp() * 3
    with gpu.Arena() as arena:
        arena.bind(out, a, b)
        for _ in range(5):
            subtract.forall(8)(out, b, a)
        a[:] = -1
        assert (emulated_gpu.uploads, emulated_gpu.downloads) == (3, 0)
        assert emulated_gpu.log == ["launch on 0"] * 5
    assert emulated_gpu.downloads == 1 and out == (ramp() * 2).tolist() and (a == -1).all()


def test_upload_download_and_release_are_explicit(any_gpu):
    x, y = [1], np.array([1])
    with gpu.Arena() as arena:
        arena.bind(x, y)
        x[0] = y[0] = 2
        arena.upload(x)
        for each in (x, y):
            step[1, 1](each, 10, 3)
        arena.download()
        assert (x[0], y[0]) == (23, 13)
        for each in (x, y):
            step[1, 1](each, 10, 4)
        arena.release(x)
        arena.release(y, download=False)
        assert (x[0], y[0]) == (234, 13)
        step[1, 1](y, 10, 5)
        assert y[0] == 135


def test_views_and_tuples_of_a_bound_array_use_its_device_copy(any_gpu):
    x = ramp(6)
    with gpu.Arena() as arena:
        arena.bind(x)
        step[1, 32](x[::2], 1, 10)
        kernel_of("pair", "pair[0][0] = pair[1][2]")[1, 1]((x[5:], x))
        assert x.tolist() == [*range(6)]
    assert x.tolist() == [10, 1, 12, 3, 14, 12]


@pytest.mark.filterwarnings("ignore:Setting the dtype")
def test_a_changed_length_or_dtype_is_an_error(any_gpu):
    listed, x = [1, 2], ramp(2)
    with gpu.Arena() as arena:
        arena.bind(listed, x)
        listed.append(3)
        x.dtype = np.float64
        for each, now in [(listed, "has 3 items"), (x, r"is \(2,\) float64")]:
            for action in (arena.upload, arena.download, lambda each: step[1, 1](each, 1, 1)):
                with pytest.raises(WarmjitError, match=rf"bound as \(2,\) int64, and now {now}"):
                    action(each)
        listed[1:] = [0.5]
        with pytest.raises(DeviceError, match="holds a float"):
            arena.upload(listed)


def test_one_array_that_cannot_come_back_holds_up_no_other(any_gpu):
    grown, other = [1], [1]
    with pytest.raises(DeviceError, match="now has 2 items"), gpu.Arena() as arena:
        arena.bind(grown, other)
        for each in (grown, other):
            step[1, 1](each, 10, 1)
        grown.append(5)
    assert (grown, other) == ([1, 5], [11])


def test_an_exception_in_the_block_still_downloads(any_gpu):
    x = [1]
    with pytest.raises(KeyError), gpu.Arena() as arena:
        arena.bind(x)
        step[1, 1](x, 10, 1)
        raise KeyError
    assert x == [11]


def test_misuse_is_refused(any_gpu):
    x, frozen, free = ramp(), ramp(), [1]
    frozen.flags.writeable = False
    with gpu.Arena() as arena, gpu.Arena() as other:
        arena.bind(x[2:], frozen, frozen)
        for action, reason in [
            (lambda: other.bind(free, frozen), "bound already"),
            (lambda: arena.bind(x), "bound already"),
            (lambda: arena.bind(3), "cannot bind this int"),
            (lambda: other.download(free), "not bound in it"),
            (lambda: step[1, 1](x, 1, 1), "shares memory with an array that an arena holds"),
            (lambda: step[1, 1](frozen, 1, 1), "read-only"),
        ]:
            with pytest.raises(WarmjitError, match=reason):
                action()
    with pytest.raises(DeviceError, match="closed"):
        arena.bind(free)


def test_a_dropped_arena_unbinds_its_arrays(any_gpu):
    x = [1]
    gpu.Arena().bind(x)
    step[1, 1](x, 10, 1)
    assert x == [11]


def test_copies_take_what_is_on_the_device(any_gpu):
    x, listed, target = ramp(2), [1, 2], gpu.device_array(2, np.int64)
    with gpu.Arena() as arena:
        arena.bind(x, listed)
        with gpu.capture() as graph:
            target.copy_to_device(x)
        step[1, 32](x, 10, 1)
        step[1, 32](listed, 10, 2)
        graph.launch()
        assert (values(target), values(gpu.to_device(listed))) == ([1, 11], [12, 22])
        target[:1] = x[1:]
        assert values(target) == [11, 11]
        with pytest.raises(DeviceError, match="an arena holds the host array"):
            target.copy_to_host(x)


def test_a_list_can_be_bound_as_its_annotation_has_it(any_gpu):
    kernel, x = kernel_of("x: list[np.float32]", "x[0] /= 2"), [1]
    with gpu.Arena() as arena:
        arena.bind(x)
        with pytest.raises(TypeError, match=r"arena.bind\(x, dtype="):
            kernel.launch(x, threads=1)
        arena.release(x)
        with pytest.raises(DeviceError, match="a list cannot be complex64"):
            arena.bind(x, dtype=np.complex64)
        arena.bind(x, dtype=np.float32)
        kernel[1, 1](x)
    assert x == [0.5]


def test_counts_that_are_too_large_lose_no_other_result(any_gpu):
    counts, other = gpu.to_device(np.uint32([1, 2**20, 1])), gpu.to_device(ramp())
    bound, loose = [1, 2], [3]
    with pytest.raises(DeviceError, match="its counts were past"), gpu.Arena() as arena:
        arena.bind(bound)
        step[1, 32](bound, 10, 0)
        step.indirect(counts)(other, 0, 0)
    step.indirect(counts)(other, 0, 0)
    with pytest.raises(DeviceError, match="its counts were past"):
        step[1, 32](loose, 10, 0)
    assert (bound, loose) == ([10, 20], [30])
