"""A short loop that runs the same way in every launch is unrolled, with the same results."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import strategies as st
from support import spirv
from support.kernels import kernel_of
from support.lengths import search
from support.project import define

pytestmark = pytest.mark.usefixtures("vulkan_gpu")
MIX = "s = (3 * s + k + x[k & 7]) % 1009"
# The front end leaves a `for` loop with an iteration as long as this.
LONG = "; ".join([MIX] * 5)
BRANCHING = f"if s % 3: {LONG}"
#: Each body, and how many loops are left of it.
BODIES = {
    "doubling": (f"k = 1\nwhile k < 256:\n  {MIX}\n  k *= 2", 0),
    "halving": (f"k = 100\nwhile k:\n  {MIX}\n  k //= 2", 0),
    "from the block's size": (f"k = gpu.blockDim.x * 8\nwhile k > 0:\n  {MIX}\n  k >>= 1", 0),
    "of the most iterations": (f"k = 0\nwhile k != 12:\n  {MIX}\n  k += 1", 0),
    "that leaves at its end": (f"k = 1\nwhile True:\n  {MIX}\n  k *= 3\n  if k > 99: break", 0),
    "that skips an iteration": (
        f"k = 0\nwhile k < 5:\n  k += 1\n  if k == 2: continue\n  {MIX}",
        0,
    ),
    "with an else": (f"k = 0\nwhile k < 5:\n  k += 1\n  if k == 3: break\n  {MIX}\nelse: s = 7", 0),
    "with a branch": (f"k = 1\nwhile k < 9:\n  if x[k & 7] % 2: {MIX}\n  k *= 2", 0),
    "after another": (f"k = 1\nwhile k < 9: k *= 2\nwhile k:\n  {MIX}\n  k //= 4", 0),
    "in a loop": ("while s < 900:\n  k = 1\n  while k < 9:\n    s += x[k & 7]\n    k *= 2", 1),
    "in a loop that carries it on": (
        "k = 1\nwhile s < 900:\n  while k < 9:\n    s += x[k & 7]\n    k *= 2\n  s += 99",
        2,
    ),
    "over a range": (f"for k in range(20, 0, -7):\n  {BRANCHING}", 0),
    "over a range that it leaves": (f"for k in range(4):\n  {BRANCHING}\n  if k == 2: break", 0),
    "over an empty range": (f"k = 5\nfor k in range(gpu.blockDim.x - 1):\n  {BRANCHING}", 0),
    "over a range whose end changes": (f"n = 3\nfor k in range(n):\n  {BRANCHING}\n  n += 1", 0),
    "over a range, with too much in all": (f"for k in range(6):\n  {BRANCHING}", 1),
    "over an unknown range": (f"for k in range(x[0] % 5 + 1):\n  {BRANCHING}", 1),
    "over a range, with no branch": (f"for k in range(5):\n  {LONG}", 1),
    "of too many iterations": (f"k = 0\nwhile k != 13:\n  {MIX}\n  k += 1", 1),
    "from an argument": (f"k = x[0]\nwhile k < 99:\n  {MIX}\n  k *= 2", 1),
    "from a branch": (f"k = 1\nif x[0]: k = 3\nwhile k < 99:\n  {MIX}\n  k *= 2", 1),
    "whose step is in a branch": (f"k = 1\nwhile k < 9:\n  {MIX}\n  if s % 2: k += 1\n  k += 1", 1),
    "that may leave": (f"k = 1\nwhile k < 99:\n  {MIX}\n  if s % 3 == 0: break\n  k *= 2", 1),
}


def loops_left(body):
    body = f"s = 1\n{body}\ny[0], y[1] = s, k"
    kernel, x = kernel_of("y, x", body), np.random.default_rng(0).integers(1, 20, 8)
    y, expected = np.zeros((2, 2), "i8")
    kernel[1, 1](y, x)
    exec(body, {"y": expected, "x": x, "gpu": SimpleNamespace(blockDim=SimpleNamespace(x=1))})
    assert y.tolist() == expected.tolist()
    return spirv.loops(kernel.entry(y, x, block=1).spirv)


@pytest.mark.parametrize("name", BODIES)
def test_a_loop_equals_python(name):
    body, count = BODIES[name]
    assert loops_left(body) == count


def test_a_counter_that_wraps_is_not_predicted():
    body = "k = 2**61\nwhile k > 0:\n  y[0] += 1\n  k *= 2\ny[1] = k"
    kernel_of("y", body)[1, 1](y := np.zeros(2, "i8"))
    assert y.tolist() == [2, -(2**63)]


@pytest.mark.parametrize("threads", [1, 24, 64])
def test_a_device_function_scans_a_block_without_a_loop(threads):
    kernel = define("""
        @gpu.jit(device=True)
        def scan(sums, t):
            step = 1
            while step < gpu.blockDim.x:
                gpu.syncthreads()
                before = sums[t - step] if t >= step else 0
                gpu.syncthreads()
                sums[t] += before
                step *= 2

        @gpu.jit
        def kernel(y):
            sums, t = gpu.shared.array(64, np.int32), gpu.threadIdx.x
            sums[t] = y[t]
            scan(sums, t)
            y[t] = sums[t]
        """).kernel
    kernel[1, threads](y := np.arange(threads, dtype="i4"))
    assert y.tolist() == np.arange(threads).cumsum().tolist()
    assert spirv.loops(kernel.entry(y, block=threads).spirv) == 0


def test_only_so_much_of_a_kernel_is_unrolled():
    assert 10 < loops_left(f"k = 1\nwhile k < 256:\n  {MIX}\n  k *= 2\n" * 30) < 30


@pytest.mark.parametrize(
    ("iteration", "dtype"),
    [
        ("y[k] = math.exp(y[0])", "f4"),
        ("y[k] = y[0] / y[1]", "f4"),
        ("gpu.atomic.add(y, k, 1)", "i4"),
        ("y[k] = True", "?"),
        ("y[k] = y[0]", "i4, i4"),
    ],
)
def test_long_code_is_not_copied(iteration, dtype):
    kernel = kernel_of("y", f"k = 1\nwhile k < 9:\n  {iteration}\n  k *= 2")
    assert spirv.loops(kernel.entry(np.zeros(9, dtype)).spirv) == 1


@st.composite
def bodies(draw):
    tests = ["k == 2", "m < k", "m", "s % 2", "k >= 3"]
    actions = [MIX, "m = k - m", "m = s % 3", "m = (m + 1) % 3", "s += m", "break", "continue"]

    def line():
        action = draw(st.sampled_from(actions))
        is_plain = action not in ("break", "continue") and draw(st.booleans())
        return action if is_plain else f"if {draw(st.sampled_from(tests))}: {action}"

    lines = "".join(f"\n  {line()}" for _ in range(draw(st.integers(1, 4))))
    return f"k = m = 0\nwhile k < {draw(st.integers(1, 6))} + m % 2:\n  k += 1{lines}\ns += 7 * m"


@pytest.mark.parametrize("share", [1 / 3, pytest.param(3, marks=pytest.mark.long)])
def test_generated_loops_equal_python(share):
    counts = set()
    search(lambda body: counts.add(loops_left(body)), share, bodies())
    assert counts == {0, 1}
