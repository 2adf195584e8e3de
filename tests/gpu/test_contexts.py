"""numba.cuda's devices, contexts, reports and errors."""

import gc
import re
import sys
import threading

import numpy as np
import pytest
from support.kernels import kernel_of
from support.pipelines import ramp, step, values

from warmjit import DeviceError, gpu
from warmjit._driver.cuda import attributes, library
from warmjit._driver.runtime import devices
from warmjit._driver.vulkan import adapters
from warmjit.gpu._numba_cuda import HOMES
from warmjit.gpu._numba_cuda.config import Config


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results.pop()


def chosen():
    return gpu.get_current_device().id


def test_every_name_is_exported():
    assert HOMES.keys() <= {*gpu.__all__}
    with pytest.raises(AttributeError, match="Fix: send the device array"):
        gpu.open_ipc_array  # noqa: B018


def test_the_device_describes_itself(any_gpu):
    device, limits = gpu.get_current_device(), gpu.capabilities()
    assert device is gpu.gpus.current is gpu.gpus[0] is gpu.current_context().device
    assert [each.id for each in gpu.list_devices()] == [*range(len(gpu.devices(any_gpu)))]
    assert (device.name, device.MAX_THREADS_PER_BLOCK) == (limits.name, limits.max_threads)
    assert device.WARP_SIZE == 32 and device.supports_float16 and not gpu.is_fp8_supported()
    assert gpu.is_float16_supported() and gpu.is_supported_version() and gpu.cuda_error() is None
    if any_gpu == "cuda":
        assert "sm_{}{}".format(*device.compute_capability) == limits.arch
        assert re.fullmatch(r"GPU-\w{8}(-\w{4}){3}-\w{12}", device.uuid)
        assert gpu.is_bfloat16_supported() == (device.compute_capability.major >= 8)
        assert device.MULTIPROCESSOR_COUNT > 0
    else:
        assert (device.compute_capability, device.uuid) == ((0, 0), None)
        with pytest.raises(AttributeError, match="Vulkan does not tell"):
            device.MULTIPROCESSOR_COUNT  # noqa: B018


def test_only_rare_attributes_need_the_bindings(cuda_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    device = gpu.Device("cuda", 0)
    assert all(isinstance(getattr(device, name), int) for name in attributes.NUMBERS)
    with pytest.raises(AttributeError, match="`link` extra"):
        device.MAXIMUM_TEXTURE1D_WIDTH  # noqa: B018


def test_the_bindings_know_the_other_attributes(cuda_gpu):
    known = pytest.importorskip("cuda.bindings.driver").CUdevice_attribute
    for name, number in attributes.NUMBERS.items():
        assert getattr(known, f"CU_DEVICE_ATTRIBUTE_{name}") == number
    assert gpu.get_current_device().MAXIMUM_TEXTURE1D_WIDTH >= 2**16
    with pytest.raises(AttributeError, match="no attribute WARP_WIDTH"):
        gpu.get_current_device().WARP_WIDTH  # noqa: B018


def test_a_block_chooses_a_device_for_one_thread(emulated_gpu):
    with gpu.gpus[1]:
        array = gpu.to_device(ramp())
        with gpu.gpus[0]:
            assert chosen() == emulated_gpu.device.index == 0
        assert chosen() == emulated_gpu.device.index == 1 and in_thread(chosen) == 0
        with pytest.raises(DeviceError, match="pushed last"):
            gpu.gpus[0].get_primary_context().pop()
        with gpu.use("cuda", 0):
            assert chosen() == 0
        assert chosen() == 1
    assert chosen() == 0 and array.__dlpack_device__()[1] == 1


def test_selecting_a_device_lasts_and_other_libraries_follow(emulated_gpu):
    assert gpu.select_device(np.int32(1)) == gpu.gpus[1] == gpu.gpus.current
    assert gpu.require_context(chosen)() == emulated_gpu.device.index == 1
    assert in_thread(lambda: (gpu.select_device(0).id, gpu.close(), chosen())) == (0, None, 1)
    assert gpu.current_context(0).can_access_peer(1) and chosen() == 0
    with pytest.raises(gpu.CudaAPIError, match="there is no GPU 2"):
        gpu.select_device(2)
    with pytest.raises(IndexError, match="there is no GPU 2"):
        gpu.gpus[2]


def test_a_reset_frees_one_device_and_close_frees_all(emulated_gpu):
    here, listed = gpu.to_device(ramp(2)), [1]
    with gpu.Arena() as arena:
        arena.bind(listed)
        with gpu.gpus[1]:
            there = gpu.to_device(ramp(2))
            gpu.current_context().reset()
        for each in (here, listed):
            step[1, 32](each, 10, 1)
        assert listed == [1] and values(here) == [1, 11]
    gpu.close()
    for array in (there, here):
        with pytest.raises(DeviceError, match="made before"):
            array.copy_to_host()


def test_cleanup_can_be_deferred_and_forced(any_gpu):
    pending = gpu.current_context().deallocations
    gc.collect()
    pending.clear()
    with gpu.defer_cleanup():
        with gpu.current_context().defer_cleanup():
            gpu.device_array(2**26, np.uint8)
        pending.clear()
        assert len(pending) == 1 and pending.is_disabled
    assert len(pending) == 0 and not pending.is_disabled


def test_free_memory_follows_the_arrays(cuda_gpu):
    context, _ = gpu.current_context(), gpu.stream()
    array = gpu.device_array(2**27, np.uint8)
    array_free = context.get_memory_info().free
    del array
    context.deallocations.clear()
    free, total = context.get_memory_info()
    assert array_free < free <= total == gpu.capabilities().max_array_bytes


def test_vulkan_does_not_tell_its_free_memory(vulkan_gpu):
    with pytest.raises(DeviceError, match="only a CUDA context tells its free memory"):
        gpu.current_context().get_memory_info()


def test_detect_lists_the_devices(any_gpu, capsys):
    assert gpu.detect() is True
    text, count = capsys.readouterr().out, len(gpu.gpus)
    assert gpu.capabilities().name in text and f"{count}/{count} devices are supported" in text


def test_profiling_stops_even_after_an_error(emulated_gpu):
    with pytest.raises(ZeroDivisionError), gpu.profiling():
        divmod(1, 0)
    assert emulated_gpu.log == ["start profiling on 0", "stop profiling on 0"]


def test_no_gpu_raises_the_support_error(monkeypatch):
    def missing():
        raise DeviceError("driver: it is missing.\nFix: install it.")

    monkeypatch.setattr(library, "driver", missing)
    monkeypatch.setattr(adapters, "found", missing)
    for name, value in {"_open": {}, "_found": None, "_default": None}.items():
        monkeypatch.setattr(devices, name, value)
    for action in (
        *(gpu.detect, gpu.current_context, gpu.gpus.__len__, lambda: gpu.gpus.current),
        lambda: gpu.use("cuda"),
        lambda: gpu.to_device(ramp()),
        lambda: step[1, 32](ramp(), 1, 1),
    ):
        with pytest.raises(gpu.CudaSupportError, match="it is missing"):
            action()
    assert "it is missing" in gpu.cuda_error() and not gpu.is_supported_version()
    assert issubclass(gpu.CudaSupportError, ImportError)


def test_the_api_error_catches_failed_calls_and_refused_launches(cuda_gpu):
    with pytest.raises(gpu.CudaAPIError) as caught:
        gpu.device_array(2**50, np.uint8)
    assert caught.value.code == 2 and "out of memory" in caught.value.msg
    with pytest.raises(gpu.CudaAPIError, match="must fit on the GPU"):
        kernel_of("x", "gpu.cg.this_grid().sync()")[10**6, 256](gpu.device_array(1))


def test_settings_come_from_numbas_variables_and_can_be_assigned(monkeypatch):
    monkeypatch.setenv("NUMBA_CUDA_ARRAY_INTERFACE_SYNC", "0")
    config = Config()
    config.ANY_NAME = 3
    assert (config.CUDA_ARRAY_INTERFACE_SYNC, config.ENABLE_CUDASIM, config.ANY_NAME) == (0, 0, 3)
    with pytest.raises(AttributeError, match="no setting 'OTHER_NAME'"):
        config.OTHER_NAME  # noqa: B018
