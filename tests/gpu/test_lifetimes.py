import ctypes
import gc
import os
import re

import numpy as np
import pytest
from support import emulator
from support.kernels import kernel_of
from support.pipelines import ramp, step, values
from support.project import ROOT

import warmjit
from warmjit import DeviceError, gpu
from warmjit._driver.cuda import library
from warmjit._driver.runtime import devices

#: The driver's numbers for a pool's attributes.
RESERVED, IN_USE = 5, 7


def use_everything():
    x, listed, stream = gpu.to_device(ramp(2)), [1], gpu.stream()
    graph = gpu.Graph()
    graph.node(after=graph.node(lambda: step[1, 32](x, 10, 1)))
    graph.launch(stream)
    step.launch(ramp(), 10, 1, threads=8, stream=stream)
    step.launch(listed, 10, 1, threads=1).join()
    with gpu.Arena() as arena:
        arena.bind(listed)
        step[1, 1](listed, 10, 2)
    assert (values(x), listed) == ([1, 11], [112])


def pool_bytes(device, attribute):
    query, found = ctypes.CDLL("libcuda.so.1").cuMemPoolGetAttribute, ctypes.c_uint64()
    assert query(ctypes.c_void_p(device._memory._pool), attribute, ctypes.byref(found)) == 0
    return found.value


def held_resources(request):
    """Count warmjit's live handles, and what the driver says that warmjit holds."""
    gc.collect()
    gpu.synchronize()
    device = devices.current()
    if "emulated_gpu" in request.fixturenames:
        driver = request.getfixturevalue("emulated_gpu")
        theirs = driver.live(), driver.used_bytes()
    elif device.backend == "vulkan":
        import wgpu

        counts = wgpu.diagnostics.wgpu_native_counts.get_dict()
        theirs = {name: row["count"] for name, row in counts.items()}
    else:
        theirs = pool_bytes(device, IN_USE)
    return len(device.lifetimes.live), theirs


@pytest.mark.parametrize("rounds", [100, pytest.param(10_000, marks=pytest.mark.long)])
def test_graphs_jobs_and_arenas_leave_nothing_behind(any_gpu, request, rounds):
    def after(count):
        for _ in range(count):
            use_everything()
        held_resources(request)
        devices.current().pool.clear()  # How much is idle there depends on the GPU's pace.
        return held_resources(request)

    assert after(3) == after(rounds)


def test_a_steady_state_allocates_nothing(any_gpu, monkeypatch):
    def launches():
        jobs = [step.launch(x, 1, 1, threads=8, stream=on) for x in hosts for on in (0, stream)]
        for job in jobs:
            job.join()
        step[1, 32](hosts[0], 1, 1)
        step.launch(resident, 1, 1, threads=8).join()
        step.launch(resident, 1, 1, threads=8)
        gpu.synchronize()

    hosts, resident, stream = [ramp(), [1, 2]], gpu.to_device(ramp()), gpu.stream()
    launches()
    live, made = devices.current().lifetimes.live, []
    monkeypatch.setattr(live, "add", made.append)
    for _ in range(5):
        launches()
    assert made == []
    gpu.device_array(1)
    assert len(made) == 1


def test_what_queued_work_uses_is_not_freed(emulated_gpu):
    """The emulator fails work that touches freed memory."""
    out, stream = gpu.to_device(ramp(2)), gpu.stream()
    kernel = kernel_of("out, a", "out[1] = out[1] * 10 + a[3]")
    for _ in range(2):
        kernel[1, 1, stream](out, gpu.to_device(ramp(), stream))
        kernel.launch(out, ramp(), threads=1, stream=gpu.stream())
    with gpu.capture() as graph:
        kernel[1, 1](out, gpu.device_array(4, int))
    graph.launch(gpu.stream())
    del kernel, graph, stream
    devices.current().lifetimes.flush()
    devices.current().pool.clear()
    emulated_gpu.drain()
    assert emulated_gpu.failures == [] and emulated_gpu.clock == 5


def test_shutdown_frees_all_and_the_next_launch_does_not_compile(any_gpu):
    listed, x, stream, event = [1], gpu.to_device(ramp()), gpu.stream(), gpu.event()
    arena, device = gpu.Arena(), devices.current()
    arena.bind(listed)
    for each in (x, x, listed):
        step[1, 32](each, 10, 1)
    job = step.launch(ramp(), 10, 1, threads=8)
    with gpu.capture() as graph:
        step[1, 32](x, 10, 1)
    compiles = warmjit.stats().compiles
    gpu.shutdown()
    assert listed == [11] and not [h for h in device.lifetimes.live if h.free.alive]
    fresh = gpu.to_device(ramp(2))
    for old in (
        *(x.copy_to_host, stream.synchronize, event.record, graph.launch, job.join, arena.upload),
        lambda: step[1, 32](x, 10, 1),
        lambda: step[1, 32, stream](fresh, 10, 1),
        lambda: fresh.copy_to_device(x[:2]),
    ):
        with pytest.raises(DeviceError, match=r"made before gpu.shutdown"):
            old()
    for _ in range(3):
        step[1, 32](fresh, 10, 1)
    assert values(fresh) == [111, 1111] and warmjit.stats().compiles == compiles


def test_shutdown_leaves_the_driver_with_nothing(emulated_gpu):
    kept = [gpu.to_device(ramp()), gpu.pinned_array(3), gpu.event(), gpu.stream(), gpu.Graph()]
    use_everything()
    gpu.shutdown()
    gpu.shutdown()
    assert kept and not emulated_gpu.live()


def test_a_pool_serves_across_shutdowns_and_is_emptied_by_each(emulated_gpu):
    for count, use in enumerate([gpu.to_device, gpu.to_device, lambda x: step[1, 32](x, 1, 1)], 1):
        use(ramp())
        gpu.shutdown()
        assert [emulated_gpu.calls[f"cuMemPool{n}"] for n in ("Create", "TrimTo")] == [1, count]


def test_many_shutdowns_return_all_memory(real_gpu, project):
    """This runs in a new process, where no other library shares one of warmjit's arrays."""
    project.write(
        main=f"""
        import sys
        sys.path[:0] = {[str(ROOT / "tests"), str(ROOT / "tests/gpu")]}
        from test_lifetimes import RESERVED, devices, pool_bytes, use_everything
        result = []
        for _ in range(30):
            kept, device = [gpu.device_array(2**n) for n in range(24)], devices.current()
            use_everything()
            before = pool_bytes(device, RESERVED)
            gpu.shutdown()
            result.append([before > 2**26, pool_bytes(device, RESERVED)])
        """
    )
    assert project.run().result == [[True, 0]] * 30


def test_out_of_memory_leaves_the_gpu_usable(any_gpu):
    with pytest.raises(DeviceError, match=r"(?s)1,125,899,906,842,624 bytes.*Fix: "):
        gpu.device_array(2**50, np.uint8)
    use_everything()


def test_idle_and_dropped_memory_is_freed_for_a_new_array(monkeypatch):
    with emulator.installed(monkeypatch, total_bytes=2**20):
        stream = gpu.stream()
        step.launch(ramp(100_000), 1, 1, threads=1, stream=stream)
        for _ in range(3):
            gpu.device_array(110_000, stream=stream)
        kept = gpu.device_array(110_000)
        with pytest.raises(DeviceError, match="out of memory"):
            step[1, 1](ramp(100_000), 1, 1)
        del kept
        step[1, 1](ramp(100_000), 1, 1)


def test_every_driver_call_is_checked(monkeypatch):
    def scenario():
        use_everything()
        start, end, out = gpu.event(), gpu.event(), gpu.pinned_array(3, np.uint32)
        counts = gpu.to_device(np.ones(3, np.uint32))
        start.record()
        step.indirect(counts)(x := gpu.to_device(ramp()), 1, 1)
        x[:4] = x[4:]
        x[:] = 0
        end.record()
        end.wait(stream := gpu.stream())
        counts.copy_to_host(out, stream)
        assert end.query() in (True, False) and not stream.is_recording
        start.elapsed_time(end)
        gpu.capabilities()
        gpu.synchronize()

    with emulator.installed(monkeypatch) as driver:
        scenario()
        names = {*driver.calls}
    assert len(names) > 40
    at_loading = {"cuInit", "cuDriverGetVersion"}
    for name in at_loading:
        driver = emulator.Emulator()
        driver.refuse[name] = 1
        with pytest.raises(DeviceError, match=f"{name} failed.*INVALID_VALUE"):
            library.Driver(driver)
    # A finalizer cannot raise its errors. It is also what first calls the functions for events.
    for name in sorted(names - at_loading - {"cuEventQuery", "cuEventRecord"}):
        if re.search("Destroy|Free|Unregister", name):
            continue
        with emulator.installed(monkeypatch, may_leak=True) as driver:
            driver.refuse[name] = 1
            with pytest.raises(DeviceError, match=f"{name} failed.*INVALID_VALUE"), gpu.use("cuda"):
                scenario()
            use_everything()


def test_an_events_failures_are_raised(emulated_gpu):
    event = gpu.event()
    for name, action in [("cuEventRecord", event.record), ("cuEventQuery", event.query)]:
        emulated_gpu.refuse[name] = 1
        with pytest.raises(DeviceError, match=f"{name} failed"):
            action()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_and_the_parent_goes_on(any_gpu):
    x, graph = gpu.to_device(ramp(2)), gpu.Graph()
    for _ in range(2):
        step[1, 32](x, 10, 1)
    job = step.launch(ramp(), 1, 1, threads=8)
    if not (child := os.fork()):
        refused = 0
        try:
            for action in (
                *(x.copy_to_host, graph.launch, job.join, gpu.stream, gpu.Arena, gpu.shutdown),
                lambda: step[1, 32](x, 10, 1),
                lambda: step[1, 32](ramp(), 10, 1),
                lambda: gpu.to_device(ramp()),
            ):
                with pytest.raises(DeviceError, match=r'(?s)was forked.*"spawn"'):
                    action()
                refused += 1
        finally:
            os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert values(x) == [11, 111]


def test_an_event_that_fails_holds_up_no_other(emulated_gpu):
    for _ in range(3):
        step.launch(ramp(), 1, 1, threads=8)
    emulated_gpu.refuse["cuEventQuery"] = 1
    gpu.synchronize()
    before = emulated_gpu.live()
    for _ in range(2):
        step.launch(ramp(), 1, 1, threads=8)
    assert emulated_gpu.live() == before
