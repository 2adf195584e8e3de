import pickle
import threading

import numpy as np
import pytest
from support import emulator
from support.pipelines import ramp, step, subtract, values

from warmjit import DeviceError, gpu
from warmjit._driver.runtime import devices

#: The number of items from which an upload may skip the staging buffer.
LARGE = 2**15


def test_a_stream_is_in_order_with_the_default_one(any_gpu):
    x, stream = gpu.to_device(ramp(2)), gpu.stream()
    for on, plus in [(0, 1), (stream, 2), (stream, 3), (gpu.default_stream(), 4), (stream, 5)]:
        step[1, 32, on](x, 10, plus)
    assert values(x) == [12345, 112345]


def test_an_event_orders_two_streams(any_gpu):
    x, first, second, event = gpu.to_device(ramp(2)), gpu.stream(), gpu.stream(), gpu.event(False)
    step[1, 32, first](x, 10, 1)
    event.record(first)
    event.wait(second)
    step[1, 32, second](x, 10, 2)
    assert x.copy_to_host(stream=second).tolist() == [12, 112]
    assert event.query()


def test_streams_run_beside_each_other(emulated_gpu):
    x, y, event = gpu.to_device(ramp()), gpu.to_device(ramp()), gpu.event()
    first, second = gpu.stream(), gpu.stream()
    step[1, 32, first](x, 2, 0)
    event.record(first)
    step[1, 32, second](y, 2, 0)
    second.synchronize()
    assert not event.query()
    event.synchronize()
    assert event.query()


def test_events_time_the_work_between_them(any_gpu):
    x, (start, middle, end) = gpu.to_device(ramp(4096)), (gpu.event() for _ in range(3))
    start.record()
    step[16, 256](x, 2, 1)
    middle.record()
    step[16, 256](x, 2, 1)
    end.record()
    assert 0 < start.elapsed_time(middle) < gpu.event_elapsed_time(start, end)


def test_a_time_needs_timed_events_that_were_recorded(any_gpu):
    timed, untimed = gpu.event(), gpu.event(timing=False)
    for event in (timed, untimed):
        event.record()
    for other in (untimed, gpu.event(), 3):
        with pytest.raises(DeviceError, match="timed and have been recorded"):
            timed.elapsed_time(other)


def test_handles_stay_in_their_process(any_gpu):
    job = step.launch(ramp(), 2, 1, threads=8)
    for each in (gpu.stream(), gpu.event(), gpu.Graph(), gpu.Arena(), job):
        with pytest.raises(TypeError, match="belongs to one process"):
            pickle.dumps(each)


def test_devices_are_listed_and_described(any_gpu):
    chosen = gpu.capabilities()
    assert (chosen.backend, chosen.number) == (any_gpu, 0)
    assert gpu.devices(any_gpu)[0] == chosen and chosen in gpu.devices()
    assert chosen.native_indirect == (any_gpu == "vulkan") != chosen.native_graphs
    for choice in [(any_gpu, len(gpu.devices(any_gpu))), (any_gpu, -1), (any_gpu, "0")]:
        with pytest.raises(DeviceError, match="there is no GPU"):
            gpu.use(*choice)
    with pytest.raises(DeviceError, match='pass "cuda" or "vulkan"'):
        gpu.use("metal")


def test_use_chooses_for_a_block_a_thread_or_the_process(emulated_gpu):
    def in_thread(choice=None):
        def run():
            choice and gpu.use(*choice)
            seen.append(gpu.capabilities().number)

        thread = threading.Thread(target=run)
        thread.start()
        thread.join()

    seen = []
    with gpu.use("cuda", 1):
        in_thread()
        in_thread(("cuda", 0))
        seen.append(gpu.capabilities().number)
    in_thread()
    gpu.use("cuda", 1)
    assert [*seen, gpu.capabilities().number] == [1, 0, 1, 0, 1]


def test_a_kernel_runs_where_its_arrays_are(emulated_gpu):
    here = gpu.to_device(ramp(2))
    with gpu.use("cuda", 1):
        there, stream = gpu.to_device(ramp(2)), gpu.stream()
    for x in (here, there, here, there):
        step[1, 32](x, 10, 1)
    for action, reason in [
        (lambda: subtract[1, 32](here, here, there), "`out` is on GPU 0 and `b` is on GPU 1"),
        (lambda: step[1, 32, stream](here, 10, 1), "work is on GPU 0, but the stream is on GPU 1"),
        (lambda: here.copy_to_device(there), "source is on GPU 1"),
        (lambda: gpu.event().record(stream), "stream is on GPU 1"),
    ]:
        with pytest.raises(DeviceError, match=reason):
            action()
    assert values(here) == values(there) == [11, 111]


def test_the_two_back_ends_work_side_by_side(cuda_gpu, vulkan_gpu):
    on_vulkan = gpu.to_device(ramp(2))
    with gpu.use("cuda"):
        on_cuda = gpu.to_device(ramp(2))
    for x in (on_cuda, on_vulkan) * 2:
        step[1, 32](x, 10, 1)
    with pytest.raises(DeviceError, match="`out` is on GPU 0 and `a` is on Vulkan GPU 0"):
        subtract[1, 32](on_cuda, on_vulkan, on_cuda)
    assert values(on_cuda) == values(on_vulkan) == [11, 111]


@pytest.mark.parametrize("version", [2, 3])
def test_both_versions_of_the_capture_query(monkeypatch, version):
    other = f"cuStreamGetCaptureInfo_v{5 - version}"
    with emulator.installed(monkeypatch, without=[other]):
        stream = gpu.stream()
        with gpu.capture(stream):
            assert stream.is_recording
        assert not stream.is_recording
        assert gpu.capabilities().capture_query == version


def test_a_driver_without_pools(monkeypatch):
    with emulator.installed(monkeypatch, has_pools=False) as driver:
        x = gpu.to_device(ramp(2), stream := gpu.stream())
        step[1, 32, stream](x, 10, 1)
        assert values(x) == [1, 11] and not gpu.capabilities().native_pools
        assert not driver.calls["cuMemPoolCreate"]


def test_memory_made_on_one_stream_serves_another(any_gpu):
    first, second = gpu.stream(), gpu.stream()
    x = gpu.device_array(2, np.int64, stream=first)
    step[1, 32, second](x, 0, 7)
    assert x.copy_to_host(stream=second).tolist() == [7, 7]


def test_uploads_to_a_busy_stream_pin_only_so_much(emulated_gpu, monkeypatch):
    monkeypatch.setattr("warmjit._driver.cuda.device._MAX_TOTAL_STAGED_BYTES", 3 * 4096)
    stream, x = gpu.stream(), gpu.to_device(ramp())
    for number in range(10):
        x.copy_to_device(ramp() + number, stream)
    assert emulated_gpu.live()["host memory"] == 3 and values(x) == (ramp() + 9).tolist()


def test_a_large_upload_to_an_idle_stream_is_not_staged(emulated_gpu):
    for _ in range(3):
        stream = gpu.stream()
        step[1, 32, stream](x := gpu.to_device(ramp(LARGE), stream), 10, 1)
        assert x.copy_to_host(stream=stream)[:2].tolist() == [1, 11]
    assert not emulated_gpu.calls["cuMemHostAlloc"]


@pytest.mark.parametrize("is_default_busy", [False, True])
def test_a_large_upload_does_not_wait_for_earlier_work(emulated_gpu, is_default_busy):
    stream, x, host = gpu.stream(), gpu.device_array(LARGE, int), ramp(LARGE)
    step[1, 32, 0 if is_default_busy else stream](x, 0, 7)
    x.copy_to_device(host, stream)
    host[:] = 0
    assert emulated_gpu.clock == 0 and values(x[:3]) == [0, 1, 2]


def test_a_large_upload_has_read_memory_that_another_library_pinned(cuda_gpu):
    stream, host = gpu.stream(), ramp(LARGE)
    pin = devices.current().pin(host.ctypes.data, host.nbytes, host)
    gpu.synchronize()
    x = gpu.to_device(host, stream)
    host[:] = 0
    assert (x.copy_to_host() == ramp(LARGE)).all() and pin.free.alive


def test_a_large_upload_leaves_another_threads_recording_valid(emulated_gpu):
    x, y, stream = gpu.to_device(ramp(2)), gpu.device_array(LARGE, int), gpu.stream()
    step[1, 32](x, 1, 0)
    gpu.synchronize()
    with gpu.capture(gpu.stream()) as graph:
        (thread := threading.Thread(target=y.copy_to_device, args=(ramp(LARGE), stream))).start()
        thread.join()
        step[1, 32](x, 10, 1)
    graph.launch()
    assert values(x) == [1, 11] and y[LARGE - 1] == LARGE - 1
