"""The modules themselves: that they are valid, and what they ask of a device."""

import shutil
import subprocess

import numpy as np
import pytest
from support.kernels import kernel_of
from support.spirv import validating

from warmjit import gpu
from warmjit._codegen.vulkan import spirv
from warmjit._driver.runtime import devices

pytestmark = pytest.mark.usefixtures("vulkan_gpu")
needs_validator = pytest.mark.skipif(not shutil.which("spirv-val"), reason="needs spirv-tools")


@needs_validator
def test_an_invalid_module_fails_the_test_that_compiles_it(monkeypatch):
    monkeypatch.setitem(spirv.OPCODES, "IMul", spirv.OPCODES["FMul"])
    with pytest.raises(pytest.fail.Exception, match=r"(?s)spirv-val: .*FMul"):
        kernel_of("x", "x[0] *= x[1]")[1, 1](np.ones(2, np.int32))


@needs_validator
def test_an_invalid_module_from_another_process_fails_the_test(project, monkeypatch, cache):
    project.write(
        main="""
        from warmjit._codegen.vulkan import spirv
        spirv.OPCODES["IMul"] = spirv.OPCODES["FMul"]

        @gpu.jit
        def kernel(x):
            x[0] *= x[1]

        result = len(kernel.entry(np.ones(2, np.int32), arch="vulkan").spirv)
        """
    )
    with pytest.raises(pytest.fail.Exception, match="FMul"), validating(monkeypatch, cache):
        assert project.run().result > 0
    shutil.rmtree(cache)


@pytest.mark.parametrize(
    ("dtype", "body", "features"),
    [
        ("f4", "x[gpu.grid(1)] *= x[0]", []),
        ("f2", "x[gpu.grid(1)] *= x[0]", []),
        ("i4", "gpu.atomic.add(x, gpu.grid(1), x[0])", []),
        ("i8", "x[0] *= x[1]", ["shader-int64"]),
        ("f8", "x[0] *= x[1]", ["shader-f64", "shader-int64"]),
        ("i8", "gpu.atomic.add(x, 0, 1)", ["shader-int64", spirv.INT64_ATOMICS]),
    ],
)
def test_a_kernel_needs_only_the_features_that_it_uses(dtype, body, features):
    assert kernel_of("x", body).entry(np.ones(2, dtype)).report["features"] == features


def test_the_entry_point_for_gpus_gives_the_same_results(monkeypatch):
    """lavapipe can run it only with short loops, and one vector of 8 threads at a fence."""
    body = """
        t, least = gpu.threadIdx.x, gpu.shared.array(1, np.float32)
        least[0] = 99
        gpu.syncthreads()
        for k in range(t + 1):
            x[t] += gpu.atomic.min(least, 0, math.sqrt(k + n))
        gpu.threadfence()
        gpu.syncthreads()
        x[t] = least[0] + TABLE[t * 10]
        """
    monkeypatch.setitem(devices.current().adapter.info, "adapter_type", "DiscreteGPU")
    x = gpu.to_device(np.zeros(8, np.float32))
    kernel_of("x, n", body, TABLE=np.arange(100))[1, 8](x, 16)
    assert x.copy_to_host().tolist() == list(range(4, 84, 10))


@needs_validator
@pytest.mark.parametrize(
    ("line", "count"), [("pass", 0), ("gpu.syncthreads()", 1), ("gpu.threadfence()", 1)]
)
def test_what_threads_pass_through_an_array_is_coherent(line, count):
    kernel = kernel_of("x, y", f"t = gpu.threadIdx.x\nx[t] = y[t]\n{line}\nx[t + 2] = x[1 - t]")
    module = kernel.entry(np.ones(4, "f4"), np.ones(4, "f4")).spirv
    text = subprocess.run(["spirv-dis"], input=module, capture_output=True, check=True).stdout
    assert text.count(b"Coherent") == count
