"""Other libraries' streams, CUDA's special ones, and callbacks."""

import asyncio
import ctypes

import numpy as np
import pytest
from support.pipelines import ramp, step, values

from warmjit import DeviceError, WarmjitWarning, gpu
from warmjit._driver.runtime import devices

THEIRS = 77


@pytest.fixture
def unordered(cuda_gpu):
    """The handle of a non-blocking stream, such as PyTorch makes."""
    made = devices.current().new_stream(is_ordered=False)
    yield made.value
    gpu.synchronize()


def test_a_non_blocking_stream_is_in_order_with_the_default_one(unordered):
    stream = gpu.external_stream(unordered)
    x, counts = gpu.to_device(ramp(2), stream), gpu.to_device(np.ones(3, np.uint32))
    with gpu.capture() as graph:
        step[1, 32](x, 10, 7)
    for on, plus in [(0, 1), (stream, 2), (stream, 3), (0, 4)]:
        step[1, 32, on](x, 10, plus)
    step.launch(x, 10, 5, threads=2, stream=stream)
    step.indirect(counts, stream=stream)(x, 10, 6)
    graph.launch(stream)
    assert values(x) == [1234567, 11234567]
    assert stream.external and int(stream) == stream.handle == unordered


@pytest.mark.parametrize("way", ["launch", "upload", "copy", "graph", "event"])
def test_work_runs_between_the_owners_earlier_and_later_work(unordered, way):
    device, stream, own = devices.current(), gpu.external_stream(unordered), gpu.stream()
    x, five, nine, out = (gpu.to_device(np.array([n])) for n in (0, 5, 9, 0))
    with gpu.capture() as graph:
        step[1, 32](x, 2, -1)

    def by_events():
        (before := gpu.event()).record(stream)
        before.wait(own)
        step[1, 32, own](x, 2, -1)
        (after := gpu.event()).record(own)
        after.wait(stream)

    gpu.synchronize()
    device.copy(x._address, five._address, 8, unordered)
    {
        "launch": lambda: step[1, 32, stream](x, 2, -1),
        "upload": lambda: x.copy_to_device(np.array([9]), stream),
        "copy": lambda: x.copy_to_device(nine, stream),
        "graph": lambda: graph.launch(stream),
        "event": by_events,
    }[way]()
    device.copy(out._address, x._address, 8, unordered)
    stream.synchronize()
    assert values(out) == [9]


def test_memory_is_not_freed_under_the_work_of_an_external_stream(emulated_gpu):
    """The emulator fails work that touches freed memory."""
    for _ in range(3):
        step[1, 32, gpu.external_stream(THEIRS)](gpu.to_device(ramp()), 10, 1)
    devices.current().lifetimes.flush()
    gpu.default_stream().synchronize()
    assert emulated_gpu.clock == 3
    gpu.current_context().deallocations.clear()
    assert (
        emulated_gpu.live().keys() <= {"event", "module"} and THEIRS not in emulated_gpu.destroyed
    )


def test_two_external_streams_run_beside_each_other(emulated_gpu):
    x, y = gpu.to_device(ramp()), gpu.to_device(ramp())
    first, second = gpu.external_stream(THEIRS), gpu.external_stream(THEIRS + 1)
    step[1, 32, first](x, 2, 0)
    step[1, 32, second](y, 2, 0)
    second.synchronize()
    assert emulated_gpu.clock == 1


def test_the_owners_capture_takes_a_launch_and_nothing_else(emulated_gpu):
    x, stream = gpu.to_device(ramp(2)), gpu.external_stream(THEIRS)
    step[1, 32, stream](x, 1, 0)
    gpu.synchronize()
    emulated_gpu.stream(THEIRS).captured = captured = []
    step[1, 32, stream](x, 10, 1)
    with pytest.raises(DeviceError, match="another library is capturing"):
        x.copy_to_device(ramp(2), stream)
    assert stream.is_recording and values(x) == [0, 1]
    emulated_gpu.stream(THEIRS).captured = None
    captured.pop()()
    assert values(x) == [1, 11]
    with pytest.raises(DeviceError, match="cannot be recorded"), gpu.capture(stream):
        pass


def test_a_handle_is_checked_but_not_touched(cuda_gpu):
    assert gpu.external_stream(0x1234).handle == 0x1234
    for wrong in (-1, "1", None, ctypes.c_void_p(1)):
        with pytest.raises(DeviceError, match="handle cannot be"):
            gpu.external_stream(wrong)


def test_vulkan_has_no_external_streams(vulkan_gpu):
    with pytest.raises(DeviceError, match="only CUDA"):
        gpu.external_stream(0)


def test_the_special_streams_are_in_order_with_the_default_one(any_gpu):
    x, special = (
        gpu.to_device(ramp(2)),
        [gpu.legacy_default_stream(), gpu.per_thread_default_stream()],
    )
    if any_gpu == "cuda":
        special += map(gpu.external_stream, (0, 2))
        assert [*map(int, special)] == [1, 2, 0, 2]
    for stream in special:
        step[1, 32, stream](x, 10, 1)
        step[1, 32](x, 10, 2)
    assert x.copy_to_host(stream=special[1])[0] == int("12" * len(special))


def test_a_callback_runs_between_earlier_and_later_work(any_gpu):
    def callback(*args):
        seen.append((*args, int(x[0])))
        x[0] = 5
        garbage.clear()  # The driver's thread must not be the one that frees this.

    x, stream, seen = gpu.mapped_array(1, int), gpu.stream(), []
    x[0], garbage = 1, [gpu.device_array(2**26, np.uint8)]
    step[1, 1, stream](x, 10, 2)
    stream.add_callback(callback, "given")
    step[1, 1, stream](x, 10, 3)
    stream.synchronize()
    assert seen == [(stream, 0, "given", 12)] and x[0] == 53


def test_an_error_in_a_callback_is_a_warning(any_gpu):
    stream = gpu.stream()
    with pytest.warns(WarmjitWarning, match="ZeroDivisionError"), stream.auto_synchronize():
        stream.add_callback(lambda *_: 1 / 0)
    with pytest.raises(DeviceError, match="cannot be this int"):
        stream.add_callback(3)
    with gpu.capture(stream), pytest.raises(DeviceError, match="cannot add a callback"):
        stream.add_callback(print)


async def finish(stream):
    future = stream.async_done()
    stream.synchronize()  # The emulator runs only what is waited for.
    return await future


def test_a_stream_can_be_awaited(any_gpu):
    stream = gpu.stream()
    assert asyncio.run(finish(stream)) is stream


def test_awaiting_a_failed_stream_raises(emulated_gpu):
    emulated_gpu.callback_status = 700
    with pytest.raises(DeviceError, match="status 700"):
        asyncio.run(finish(gpu.stream()))


def test_a_callback_that_is_queued_at_exit_still_runs(real_gpu, project):
    project.write(
        main="gpu.stream().add_callback(lambda *_: open('called', 'w').close())\nresult = None"
    )
    project.run()
    assert (project.folder / "called").exists()
