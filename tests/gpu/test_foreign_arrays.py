"""Graphs, jobs and waits beside another library, with its streams and its own captures."""

import ctypes
import threading

import numpy as np
import pytest
from support.borrowed import FakeCupy
from support.pipelines import ramp, step, values

from warmjit import DeviceError, gpu
from warmjit._driver.runtime import device

THEIRS = 77


@pytest.fixture
def cupy(emulated_gpu, monkeypatch):
    library = FakeCupy(monkeypatch)
    library.stream.ptr = THEIRS
    return library


def memory_of(array):
    return np.ctypeslib.as_array((ctypes.c_int64 * array.shape[0]).from_address(array.data.ptr))


def test_a_replay_follows_a_foreign_arrays_current_stream(cupy, emulated_gpu):
    x, seen = cupy.array([0, 0]), []
    step[1, 32](x, 1, 0)
    with gpu.capture() as graph:
        step[1, 32](x, 10, 1)
    gpu.synchronize()
    cupy.stream.ptr = THEIRS + 1
    emulated_gpu.queue(THEIRS + 1, lambda: memory_of(x).fill(5))
    graph.launch()
    emulated_gpu.queue(THEIRS + 1, lambda: seen.extend(memory_of(x))).finish()
    assert seen == [51, 51]


def test_a_foreign_capture_takes_a_job_and_refuses_other_launches(cupy, emulated_gpu):
    x, counts = cupy.array([1]), cupy.array(np.ones(3, np.uint32))
    plain = [lambda: step.launch(x, 10, 1, threads=1), lambda: step.forall(1)(x, 10, 2)]
    with gpu.capture() as graph:
        step[1, 32](x, 1, 0)
    refused = [lambda: step.indirect(counts)(x, 1, 0), graph.launch]
    for launch in plain + refused:
        launch()
    gpu.synchronize()
    emulated_gpu.stream(THEIRS).captured = captured = []
    before = emulated_gpu.calls.copy()
    jobs = [launch() for launch in plain]
    for launch in refused:
        with pytest.raises(DeviceError, match="another library is capturing"):
            launch()
    assert not [name for name in emulated_gpu.calls - before if "Event" in name or "Mem" in name]
    emulated_gpu.stream(THEIRS).captured = None
    with pytest.raises(DeviceError, match="recorded in a graph"):
        jobs[0].join()
    for action in captured:
        action()
    assert memory_of(x).tolist() == [11212]


def test_a_first_indirect_launch_leaves_a_foreign_capture_valid(cupy, emulated_gpu):
    x, counts = cupy.array([1]), cupy.array(np.ones(3, np.uint32))
    emulated_gpu.stream(THEIRS).captured, before = [], emulated_gpu.calls.copy()
    with pytest.raises(DeviceError, match="another library is capturing"):
        step.indirect(counts)(x, 1, 0)
    emulated_gpu.stream(THEIRS).captured = None
    assert not [name for name in emulated_gpu.calls - before if "Alloc" in name]


def test_a_repeated_indirect_launch_checks_the_stream_and_the_device(cupy, emulated_gpu):
    x, counts = cupy.array([1]), gpu.to_device(np.ones(3, np.uint32))
    for _ in range(3):
        before = emulated_gpu.calls["cuStreamWaitEvent"]
        step.indirect(counts)(x, 10, 1)
        assert emulated_gpu.calls["cuStreamWaitEvent"] == before + 2
    with gpu.use("cuda", 1):
        there = gpu.to_device(ramp())
    for _ in range(3):
        with pytest.raises(DeviceError, match="the counts are on GPU 0"):
            step.indirect(counts)(there, 10, 1)


def test_a_wait_for_a_foreign_stream_outlasts_a_recording(cupy, monkeypatch):
    def wait():
        try:
            gpu.synchronize()
            seen.extend(memory_of(x))
        except DeviceError as error:
            seen.append(str(error))

    x, seen = cupy.array([1]), []
    step[1, 32](x, 10, 2)
    with monkeypatch.context() as patch, gpu.capture():
        patch.setattr(device, "_RECORDING_TIMEOUT", 0)
        (timing_out := threading.Thread(target=wait)).start()
        timing_out.join()
    with gpu.capture():
        (waiting := threading.Thread(target=wait)).start()
        waiting.join(0.05)
    waiting.join()
    assert "while a graph is being recorded" in seen[0] and seen[1:] == [12]


def test_a_shared_array_can_be_reached_from_other_gpus(emulated_gpu):
    x = gpu.to_device(ramp())
    assert emulated_gpu.peers == []
    x.__dlpack__(), x.__dlpack__()
    assert emulated_gpu.peers == [1] and values(x) == ramp().tolist()
