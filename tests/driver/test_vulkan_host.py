"""What only Vulkan does on the host: its entries, how it is chosen, and its limits."""

import gc
import weakref

import numpy as np
import pytest
from support.kernels import kernel_of
from support.pipelines import ramp, step, values

import warmjit
from warmjit import DeviceError, gpu
from warmjit._driver.runtime import devices

PROGRAM = """
    @jit(target="{}", specialize=["n"])
    def fill(x, n):
        x[gpu.grid(1)] = math.exp(n)

    x = np.zeros(2)
    fill[1, 2](x, 1)
    result = x
"""


@pytest.mark.parametrize("target", ["vulkan", "gpu"])
def test_a_warm_process_skips_the_front_end(vulkan_gpu, project, target):
    project.write(main=PROGRAM.format(target))
    cold, warm = project.run(), project.run()
    assert (cold.counts, warm.counts) == ((1, 0), (0, 1))
    assert cold.result == warm.result == pytest.approx([np.e] * 2, rel=1e-15)
    assert warm.compilers == [] and not [name for name in warm.modules if "._codegen." in name]
    assert cold.stderr == warm.stderr == ""


def test_a_machine_without_cuda_takes_vulkan(vulkan_gpu, project, monkeypatch):
    monkeypatch.delenv("WARMJIT_GPU")
    project.write(main=PROGRAM.format("gpu") + "    result = gpu.capabilities().backend, x[1] > 2")
    assert project.run(CUDA_VISIBLE_DEVICES="").result == ["vulkan", True]


def test_it_is_not_available_to_a_program_for_cuda(vulkan_gpu, project, monkeypatch):
    monkeypatch.delenv("WARMJIT_GPU")
    project.write(
        main="""
        for target in ("gpu", "cuda"):
            jit(lambda: None, target=target)
            result = [*vars().get("result", []), gpu.is_available()]
        gpu.use("vulkan")
        result.append(gpu.is_available())
        """
    )
    assert project.run(CUDA_VISIBLE_DEVICES="").result == [True, False, True]


def test_compiling_needs_neither_a_device_nor_wgpu(vulkan_gpu, project):
    project.write(main=PROGRAM.format("vulkan"))
    project.edit("main", "fill[1, 2](x, 1)", "entry = fill.entry(x, 1, block=2)")
    project.edit("main", "result = x", "result = entry.artifacts['spirv'][:4].hex()")
    compiled = project.run()
    assert compiled.result == "03022307" and "wgpu" not in compiled.modules
    project.write(main=PROGRAM.format("vulkan"))
    assert project.run().counts == (0, 1)


def test_a_missing_driver_or_package_is_explained(vulkan_gpu, project):
    project.write(
        main="""
        import os, sys, warmjit
        if "WITHOUT_WGPU" in os.environ:
            sys.modules["wgpu"] = None
        try:
            gpu.to_device(np.zeros(1))
        except warmjit.DeviceError as error:
            result = str(error), gpu.is_available()
        """
    )
    text, is_available = project.run(WITHOUT_WGPU="1").result
    assert " 'wgpu>=" in text and not is_available
    text, is_available = project.run(VK_ICD_FILENAMES="none", VK_DRIVER_FILES="none").result
    assert "no Vulkan device" in text and "mesa-vulkan-drivers" in text and not is_available


def test_the_block_is_a_constant_of_the_entry_and_the_grid_is_not(vulkan_gpu):
    kernel, x = kernel_of("x", "x[0] = gpu.blockDim.x * 100 + gpu.gridDim.x"), gpu.to_device(ramp())
    before = warmjit.stats().compiles
    for grid, block in [(1, 2), (3, 2), (3, 4), (1, 2), (5, 4)]:
        kernel[grid, block](x)
        assert x[0] == block * 100 + grid
    assert warmjit.stats().compiles == before + 2


def test_a_grid_wider_than_a_dispatch(vulkan_gpu):
    kernel = kernel_of("x", "x[gpu.blockIdx.x] += gpu.grid(1) + gpu.gridDim.x")
    x = gpu.to_device(np.zeros(140_000, int))
    with gpu.capture() as graph:
        kernel[x.size, 1](x)
    kernel[x.size, 1](x)
    graph.launch()
    assert (x.copy_to_host() == 2 * (ramp(x.size) + x.size)).all()


def test_an_array_past_the_limit_is_refused(vulkan_gpu, monkeypatch):
    most = gpu.capabilities().max_array_bytes
    with pytest.raises(DeviceError, match=f"(?s)past the {most:,}.*split it"):
        gpu.device_array(most + 1, np.uint8)
    monkeypatch.setattr(devices.current(), "_max_bytes", 800)
    with pytest.raises(DeviceError, match="808 bytes is past"):
        step[1, 32](ramp(101), 1, 1)


def test_the_ends_of_an_array_of_several_chunks(vulkan_gpu):
    host = np.resize(np.arange(251, dtype=np.uint8), 2**25 + 3)
    assert (gpu.to_device(host)[1:].copy_to_host() == host[1:]).all()


def test_what_the_device_cannot_do_is_refused(vulkan_gpu, monkeypatch):
    x, device = gpu.to_device(np.ones(1)), devices.current()
    shared = f"s = gpu.shared.array({gpu.capabilities().max_shared_bytes // 8 + 1}, np.float64)"
    with pytest.raises(warmjit.WarmjitError, match=r"(?s)bytes of shared memory.*Fix: "):
        kernel_of("x", f"{shared}\ns[int(x[0])] = 2\nx[0] = s[1]")[1, 1](x)
    limits = device.adapter.limits
    monkeypatch.setitem(limits, "max-compute-invocations-per-workgroup", 128)
    monkeypatch.setitem(limits, "max-storage-buffers-per-shader-stage", 2)
    monkeypatch.setattr(device.queue.device, "_features", {"shader-int64"})
    whole = gpu.to_device(ramp())
    for launch, reason in [
        (lambda: kernel_of("x", "x[0] = 1")[1, 256](whole), "256 threads in a block.*allows 128"),
        (lambda: kernel_of("a, b, c", "a[0] = b[0] + c[0]")[1, 1](whole, [1], [2]), "3 buffers"),
        (lambda: kernel_of("x", "x[0] *= 3")[1, 1](x), 'needs shader-f64.*floats="single"'),
    ]:
        with pytest.raises(DeviceError, match=f"(?s){reason}"):
            launch()
    single = np.ones(1, np.float32)
    kernel_of("x, by", "x[0] *= by * 1.5", 'floats="single"')[1, 1](single, 2.0)
    assert (values(x), single[0]) == ([1], 3)


def test_other_libraries_are_told_that_the_memory_is_not_theirs(vulkan_gpu):
    x = gpu.to_device(ramp(2))
    assert not hasattr(x, "__cuda_array_interface__")
    with pytest.raises(BufferError, match="cannot be shared"):
        x.__dlpack__()
    assert np.from_dlpack(x, device="cpu").tolist() == np.asarray(x).tolist() == [0, 1]
    with pytest.raises(DeviceError, match="only a CUDA stream"):
        assert gpu.stream().handle


def test_an_array_is_freed_without_the_cycle_collector(vulkan_gpu):
    x = gpu.to_device(ramp())
    for _ in range(2):
        step[1, 32](x, 1, 1)
    gc.collect()
    gc.disable()
    try:
        buffer = weakref.ref(devices.current().memory.locate(x._view[0])[0])
        del x
        gpu.synchronize()
        assert buffer() is None
    finally:
        gc.enable()


def test_a_lost_device_is_explained_and_replaced(vulkan_gpu, project):
    project.write(
        main="""
        import warmjit
        from warmjit._driver.runtime import devices
        from wgpu.backends.wgpu_native._api import lib

        gpu.to_device(np.ones(1)).copy_to_host()
        lib.wgpuDeviceDestroy(devices.current().queue.device._internal)
        try:
            gpu.to_device(np.ones(1))
        except warmjit.DeviceError as error:
            gpu.shutdown()
            result = str(error), gpu.to_device(np.ones(1)).copy_to_host()[0]
        """
    )
    text, value = project.run().result
    assert "gpu.shutdown()" in text and value == 1
