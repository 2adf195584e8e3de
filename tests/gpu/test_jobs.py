import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpy.typing as npt
import pytest
from support.kernels import kernel_of
from support.pipelines import SIZES, ramp, step, subtract, values

import warmjit
from warmjit import DeviceError, WarmjitError, gpu
from warmjit._driver.runtime import devices


@pytest.mark.parametrize("size", SIZES)
def test_every_form_of_launch_at_every_size(any_gpu, size):
    host, listed, resident = ramp(size), ramp(size).tolist(), gpu.to_device(ramp(size))
    for x in (host, resident, *[listed][:size]):
        step.launch(x, 10, 1, threads=size).join()
        assert step.forall(size)(x, 10, 2).done() or x is resident
    expected = [100 * n + 12 for n in range(size)]
    assert host.tolist() == listed == values(resident) == expected


def test_launch_returns_at_once_and_join_writes_back(emulated_gpu):
    x = ramp(2)
    job = step.launch(x, 10, 1, threads=2)
    assert not job.done() and emulated_gpu.log == ["launch on 0"]
    job.join(download=False)
    assert job.done() and x.tolist() == [0, 1] and emulated_gpu.downloads == 0
    job.join()
    assert x.tolist() == [1, 11]
    x[:] = 5
    job.join()
    assert x.tolist() == [5, 5]


def test_only_what_the_kernel_wrote_comes_back(any_gpu):
    out, a, b = [0, 0], np.array([5, 7]), [1, 2]
    job = subtract.launch(out, a, b, threads=2)
    a[:], b[0] = 0, 100
    job.join()
    assert (out, a.tolist(), b) == ([4, 5], [0, 0], [100, 2])


def test_a_strided_array_keeps_what_lies_between_its_items(any_gpu):
    x = ramp(6)
    job = step.launch(x[::2], 1, 100, threads=3)
    x[1] = -1
    job.join()
    assert x.tolist() == [100, -1, 102, 3, 104, 5]


def test_lists_of_each_kind(any_gpu):
    kernel = kernel_of("a, b, c", "i = gpu.grid(1)\na[i] += 1\nb[i] /= 2\nc[i] = not c[i]")
    lists = [2**40, -1], [1, 0.5], [True, False]
    kernel[1, 2](*lists)
    assert repr(lists) == repr(([2**40 + 1, 0], [0.5, 0.25], [False, True]))


def test_a_list_that_is_passed_twice_is_one_array(any_gpu):
    x = [5, 6]
    kernel_of("a, b", "a[0] = 1\nb[1] = b[0] + 1").forall(1, 1)(x, x)
    assert x == [1, 2]


def test_bad_lists_are_refused(any_gpu):
    for x, reason in [([[1]], "holds a list"), (["1"], "holds a str"), ([2**70], "does not fit")]:
        with pytest.raises(WarmjitError, match=f"(?s)`x`.*{reason}.*Fix: "):
            step.launch(x, 1, 1, threads=1)


def test_a_list_that_has_grown_loses_nothing(any_gpu):
    x = [1, 2]
    job = step.launch(x, 10, 0, threads=2)
    x.append(3)
    with pytest.raises(DeviceError, match=r"had 2 items .* now has 3"):
        job.join()
    assert x.pop() == 3
    job.join()
    assert x == [10, 20]


def test_only_arrays_only_scalars_or_nothing(any_gpu):
    x = [1]
    kernel_of("x", "x[0] = 2").launch(x, threads=1).join()
    kernel_of("", "pass").launch(threads=1).join()
    checking = kernel_of("n, f", "assert n == 2 * f", "debug=True")
    checking.launch(3, 1.5, threads=1).join()
    job = checking.launch(3, 1.0, threads=1)
    for _ in range(2):
        with pytest.raises(AssertionError):
            job.join()
    assert x == [2]


def test_each_job_has_its_own_fault(any_gpu):
    kernel, x = kernel_of("x, i", "x[i] = 1", "debug=True"), gpu.to_device(ramp(2))
    bad, good = (kernel.launch(x, i, threads=1) for i in (5, 0))
    good.join()
    with pytest.raises(IndexError, match="5"):
        bad.join()


def test_threads_cover_several_axes_within_the_kernels_bounds(any_gpu):
    body = "i, j = gpu.grid(2)\nif i < 20 and j < 9:\n    x[i, j] = gpu.blockDim.x * gpu.blockDim.y"
    x = np.zeros((20, 9), int)
    kernel_of("x", body, "launch_bounds=64").launch(x, threads=x.shape).join()
    assert (x == 64).all()


def test_bad_numbers_of_threads_are_refused(any_gpu):
    for threads in (-1, 1.5, (1, 1, 1, 1), None, 2**45):
        with pytest.raises(DeviceError, match=r"(?s)threads.*Fix: "):
            step.launch(ramp(), 1, 1, threads=threads)


def test_annotations_convert_and_check(any_gpu):
    @gpu.jit
    def scale(x: list[float], n: int, by: float, seen: npt.NDArray[np.int32]):
        if gpu.grid(1) < n:
            x[gpu.grid(1)] *= by
            seen[0] = 1

    x, seen = [1, 2], np.zeros(1, np.int32)
    scale.launch(x, 2, 3, seen, threads=2).join()
    assert repr(x) == "[3.0, 6.0]" and seen[0] == 1
    for args, reason in [
        ((x, 2.0, 3, seen), "`n`.*annotated as int, but got this float"),
        ((ramp(2), 2, 3, seen), r"`x`.*list\[float\], but got .* int64"),
        ((1.0, 2, 3, seen), "`x`.*but got this float"),
        ((x, 2, 3, ramp(1)), "`seen`.*array of int32"),
        ((x, 2, 3, [0.5]), "`seen`.*holds a float"),
    ]:
        with pytest.raises(WarmjitError, match=reason):
            scale.launch(*args, threads=2)


def test_numba_cudas_ways_to_launch_ignore_annotations(any_gpu):
    kernel = kernel_of("out: int, n: float, x: list[float]", "out[0] = n + 1\nx[0] += 0.5")
    out, x = np.zeros(1, np.int64), [1]
    for launch in (kernel[1, 1], kernel.forall(1, 1)):
        launch(out, 2**60, x)
        assert out[0] == 2**60 + 1
    assert x == [2.0]  # Only the annotation says what a list holds.


def test_repeated_launches_of_both_kinds_keep_their_own_types(any_gpu):
    kernel, out = kernel_of("out, n: float", "out[0] = n + 1"), gpu.device_array(1, np.int64)
    for _ in range(3):
        kernel.launch(out, 2**60, threads=1).join()
        assert out[0] == 2**60
        kernel[1, 256](out, 2**60)
        assert out[0] == 2**60 + 1
        kernel.forall(1)(out, 2**60)
        assert out[0] == 2**60 + 1


def test_prepare_compiles_what_the_first_launch_needs(any_gpu):
    body = "if gpu.grid(1) < n:\n    x[gpu.grid(1)] += by * k"
    kernel, x = kernel_of("x: list[float], n: int, by, k", body, 'specialize=["k"]'), [1.0]
    with pytest.raises(WarmjitError, match=r"(?s)`by`.*Fix: "):
        kernel.prepare(k=2)
    before = warmjit.stats().compiles
    assert kernel.prepare(by=0.0, k=2).return_type == "none"
    assert warmjit.stats().compiles == before + 1
    kernel.launch(x, 1, 0.25, 2, threads=1).join()
    assert x == [1.5] and warmjit.stats().compiles == before + 1


def test_eight_threads_launch_at_once(any_gpu):
    def work(number):
        stream = gpu.stream() if number % 2 else 0
        host, resident = [number] * 65, gpu.to_device(np.full(65, number), stream)
        with gpu.capture() as graph:
            step[1, 128](resident, 2, 0)
        start.wait(60)
        for _ in range(12):
            job = step.launch(host, 2, 1, threads=65, stream=stream)
            graph.launch(stream)
            step[1, 128, stream](resident, 1, 1)
            job.join()
        return {*host, *values(resident)}

    start = threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        assert [*pool.map(work, range(8))] == [{(number + 1) * 4096 - 1} for number in range(8)]


def test_two_threads_make_the_first_download_at_once(emulated_gpu, monkeypatch):
    def new_stream(is_ordered):
        made = make(is_ordered)
        # Python 3.11 lets only one thread into a cached property.
        with contextlib.suppress(threading.BrokenBarrierError):
            both.wait(1)
        return made

    device, both, hosts = devices.current(), threading.Barrier(2), [ramp(2), ramp(2)]
    make, streams = device.new_stream, set()
    monkeypatch.setattr(device, "new_stream", new_stream)
    monkeypatch.setattr(device, "wait_for_stream", streams.add)
    threads = [threading.Thread(target=step[1, 32], args=(x, 10, 1)) for x in hosts]
    for action in (threading.Thread.start, threading.Thread.join):
        [*map(action, threads)]
    assert len(streams) == 1 and [x.tolist() for x in hosts] == [[1, 11]] * 2
