"""lavapipe ends loops after 65,535 iterations. That must never pass for a result."""

import numpy as np
import pytest
from support.kernels import kernel_of

from warmjit import DeviceError, gpu
from warmjit._driver.runtime import devices

pytestmark = pytest.mark.usefixtures("vulkan_gpu")
CUT = r"(?s)<cell \d+>:\d+: .* cut a loop short.*65,535 iterations.*\nFix: spread the work"

HELPERS = """
    @gpu.jit(device=True)
    def count(x, n):
        k = 0
        while True:
            if k >= n: return k
            k += x[1]
    """
#: Each leaves `n` in `x[0]`.
LOOPS = {
    "for": "for i in range(n): x[0] += x[1]",
    "nested": "for i in range(n // 100):\n    for j in range(100): x[0] += x[1]",
    "one after another": "for i in range(n // 2): x[0] += x[1]\n" * 2,
    "left by return": "while True:\n    x[0] += x[1]\n    if x[0] == n: return",
    "in a device function": "x[0] = count(x, n)",
    "with a barrier": "for i in range(n):\n    gpu.syncthreads()\n    x[0] += x[1]",
    "before a fault that it causes": "x[0] = count(x, n)\nif x[0] != n: raise ValueError('short')",
    "around the loops of an operation": """
        for i in range(n // 10):
            x[0] += 10 * ((x[1] * 2.0**1000) % 3.0)
        """,
}


def cuts_loops():
    return "llvmpipe" in gpu.capabilities().name


@pytest.mark.parametrize("name", LOOPS)
def test_a_long_loop_is_finished_or_reported(name):
    kernel, x = kernel_of("x, n", LOOPS[name], before=HELPERS), np.array([0, 1])
    try:
        kernel[1, 1](x, 100_000)
    except DeviceError:
        assert cuts_loops() and x[0] == 0
        with pytest.raises(DeviceError, match=CUT):
            kernel[1, 1](gpu.to_device(x), 100_000)
    else:
        assert x[0] == 100_000
    x[0] = 0
    kernel[1, 1](x, 1000)
    assert x[0] == 1000


@pytest.mark.parametrize("block", [1, 3, (5, 3), 32])
def test_a_block_of_any_width_keeps_its_iterations(block):
    body = "k = count(x, 9)\nfor i in range(k): gpu.atomic.add(x, 0, 1)"
    x = np.array([0, 1])
    kernel_of("x", body, before=HELPERS)[2, block](x)
    assert x[0] == 18 * np.prod(block)


def test_no_count_near_the_limit_is_wrong():
    body = "for i in range(n if gpu.grid(1) == 77 else 0): x[0] += x[1]"
    kernel, finished = kernel_of("x, n", body), []
    for n in range(65_500, 65_550):
        x = np.array([0, 1])
        try:
            kernel[3, 32](x, n)
        except DeviceError:
            assert cuts_loops()
        else:
            finished.append(n)
            assert x[0] == n
    assert 65_500 in finished


def test_only_a_device_that_can_cut_loops_pays_for_the_check(monkeypatch):
    x, device = gpu.to_device(np.array([0, 1])), devices.current()
    for kind, body, reports in [
        ("CPU", LOOPS["for"], True),
        ("CPU", "x[0] += n", False),
        ("DiscreteGPU", LOOPS["for"], False),
    ]:
        monkeypatch.setitem(device.adapter.info, "adapter_type", kind)
        kernel_of("x, n", body)[1, 1](x, 5)
        assert bool(device.modules[-1].report) == reports
    assert x[0] == 15


def test_blocks_that_contend_for_a_lock_all_get_it(vulkan_gpu):
    x = np.zeros(2, np.uint32)
    kernel_of("x", "gpu.atomic.inc(x, 0, 10**9)\nx[1] = gpu.gridDim.x")[300, 256](x)
    assert x.tolist() == [300 * 256, 300]
