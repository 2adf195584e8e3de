"""warmjit avoids the bugs of lavapipe's LLVM: wrong AVX-512 code before 23, and a crash in 15."""

import numpy as np
import pytest
from support.kernels import kernel_of

from warmjit import DeviceError, gpu
from warmjit._driver.vulkan import lavapipe

MERGE = "a & np.uint32(0x0F0F0FF1) | b & np.uint32(0xF0F0F00E)"


@pytest.mark.parametrize(
    ("dtype", "text"), [("u4", MERGE), ("f4", "np.copysign(a, b)"), ("f8", "np.copysign(b, a)")]
)
def test_bits_are_merged_under_a_condition(vulkan_gpu, dtype, text):
    body = f"i = gpu.grid(1)\na, b = x[i], y[i]\nif chosen[i] > 0:\n    b = y.dtype.type({text})"
    a, b, chosen = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 64))
    a, b, out = a.astype(dtype), b.astype(dtype), np.zeros(64, dtype)
    kernel_of("out, x, y, chosen", f"{body}\nout[i] = b")[1, 64](out, a, b, chosen.astype("i4"))
    assert (out == np.where(chosen > 0, eval(text), b)).all()


def test_a_choice_is_widened_after_a_barrier(vulkan_gpu, project):
    project.write(
        main="""
        @gpu.jit
        def kernel(out, x, n):
            t = gpu.threadIdx.x
            gpu.syncthreads()
            s = out.dtype.type(x[t] if t < n else x[t + 1])
            if t == 1:
                s += x[4]
            out[t] = s

        result = []
        for given, wide in (("i4", "i8"), ("u4", "u8"), ("u4", "f8")):
            kernel[1, 4](out := np.zeros(4, wide), np.arange(5, dtype=given), 3)
            result.append(out.tolist())
        """
    )
    assert project.run(WARMJIT_GPU="vulkan").result == [[0, 5, 2, 4]] * 3


@pytest.mark.parametrize(("own", "used"), [(None, "avx"), ("avx2", "avx"), ("sse4.1", "sse4.1")])
def test_the_cap_is_set_only_while_drivers_start(vulkan_gpu, project, monkeypatch, own, used):
    monkeypatch.delenv(lavapipe.CAP, raising=False)
    project.write(
        main=f"""
        import os, wgpu.backends.wgpu_native
        result, find = [], wgpu.gpu.enumerate_adapters_sync
        note = lambda: result.append(os.environ.get({lavapipe.CAP!r}))
        wgpu.gpu.enumerate_adapters_sync = lambda: note() or find()
        gpu.to_device(np.ones(1))
        note()
        """
    )
    assert project.run(**({lavapipe.CAP: own} if own else {})).result == [used, own]


@pytest.mark.parametrize(
    ("setting", "is_second", "is_checked"),
    [("", True, True), ("avx", True, False), ("avx2", True, True), ("", False, False)],
)
def test_a_driver_that_started_earlier_is_checked(
    vulkan_gpu, project, setting, is_second, is_checked
):
    if not any("llvmpipe" in device.name for device in gpu.devices("vulkan")):
        pytest.skip("needs lavapipe")
    project.write(
        main=f"""
        import os, wgpu
        from warmjit._driver.vulkan import lavapipe
        result = []
        lavapipe.check_uncapped = result.append
        if {is_second}:
            wgpu.gpu.enumerate_adapters_sync()
            os.environ[lavapipe.CAP] = "avx"  # Too late.
        gpu.to_device(np.ones(1))
        """
    )
    checked = project.run(**{lavapipe.CAP: setting}).result
    assert checked == [gpu.capabilities().name] * is_checked


@pytest.mark.parametrize(
    ("name", "flags", "is_refused"),
    [
        ("llvmpipe (LLVM 15.0.6, 256 bits)", b"avx2 avx512f", True),
        ("llvmpipe (LLVM 22.1.0, 256 bits)", b"avx2 avx512f", True),
        ("llvmpipe (LLVM 23.1.3, 256 bits)", b"avx2 avx512f", False),
        ("llvmpipe (LLVM 15.0.6, 256 bits)", b"avx avx2", False),
        ("AMD Radeon RX 6800 (LLVM 15.0.6)", b"avx2 avx512f", False),
    ],
)
def test_only_a_driver_with_the_fault_is_refused(monkeypatch, name, flags, is_refused):
    monkeypatch.setattr(lavapipe, "_read", {"cpuinfo": flags}.get)
    if is_refused:
        with pytest.raises(DeviceError, match=r"(?s)AVX-512.*Fix: start Python with GALLIUM"):
            lavapipe.check_uncapped(name)
    else:
        assert lavapipe.check_uncapped(name) is None
