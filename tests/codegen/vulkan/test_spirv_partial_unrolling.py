"""A loop that reads arrays runs four iterations at a time, with the same results."""

import numpy as np
import pytest
from support import spirv
from support.kernels import kernel_of

from warmjit import gpu

pytestmark = pytest.mark.usefixtures("vulkan_gpu")
#: Each iteration, and whether the loop is unrolled.
ITERATIONS = {
    "a sum in order": ("s = (3 * s + x[i]) % 1009", True),
    "by way of variables": (
        "j = i + 1\nj = 2 * j\ns = (3 * s + x[j] + last) % 1009\nlast = j",
        True,
    ),
    "with a second load": ("s = (3 * s + x[x[i]]) % 1009", True),
    "into an array": ("y[2 + i % 3] = (y[2] + x[i]) % 1009", True),
    "with a branch": ("if x[i] % 2: s = (3 * s + x[i + 1]) % 1009", True),
    "that changes its counter": ("i = i + 2\ns = (3 * s + x[i]) % 1009", True),
    "at the last iteration's index": ("s += x[last]\nlast = i", False),
    "at an index from a branch": ("j = i\nif s % 2: j = 0\ns += x[j]", False),
    "from what it writes": ("y[i + 3] = y[i + 2] + 1", False),
    "that can leave": ("s += x[i]\nif s > 40: break", False),
}


def unrolled_loops(kernel, *arguments):
    """Return 1 if the kernel's only loop was unrolled, and otherwise 0."""
    return spirv.loops(kernel.entry(*arguments).spirv) - 1


@pytest.mark.parametrize("name", ITERATIONS)
def test_every_number_of_iterations_equals_python(name):
    iteration, is_unrolled = ITERATIONS[name]
    iteration = iteration.replace("\n", "\n  ")
    body = f"s = last = i = 0\nfor i in range(t, n, step):\n  {iteration}\ny[0], y[1] = s, i"
    start = "t = gpu.grid(1)\ny, n, step = out[t], sizes[t] & 63, gpu.gridDim.x + 2"
    kernel, sizes = kernel_of("out, x, sizes", f"{start}\n{body}"), np.arange(16, dtype="i4") * 4
    x = np.random.default_rng(0).integers(0, 20, 128).astype("i4")
    out, expected = np.zeros((2, 16, 70), "i4")
    kernel[1, 16](out, x, sizes)
    for t, n in enumerate(sizes.tolist()):
        exec(body, {"y": expected[t], "x": x, "t": t, "n": n, "step": 3})
    np.testing.assert_array_equal(out, expected)
    assert unrolled_loops(kernel, out, x, sizes) == is_unrolled


def test_a_falling_loop_keeps_its_order():
    kernel = kernel_of("y, x", "for i in range(x.size - 1, -1, -1): y[0] = 2 * y[0] + x[i]")
    kernel[1, 1](y := np.zeros(1, "i4"), x := np.array([1, 0, 0, 0, 1, 1, 0, 1], "i4"))
    assert (y[0], unrolled_loops(kernel, y, x)) == (0b10110001, 0)


@pytest.mark.parametrize(
    ("value", "count"), [("math.exp(x[i])", 1), ("math.exp(math.exp(x[i]))", 0)]
)
def test_much_maths_is_not_copied(value, count):
    kernel = kernel_of("y, x", f"for i in range(x.size): y[i] = {value}")
    assert unrolled_loops(kernel, *np.zeros((2, 4), "f4")) == count


def test_maths_is_not_copied_into_addresses():
    iteration = "j = int(math.exp(np.float32(i))) & 3; y[i] = x[j] + x[2 * j]"
    kernel = kernel_of("y, x", f"for i in range(x.size): {iteration}")
    assert unrolled_loops(kernel, *np.zeros((2, 8), "f4")) == 0


@pytest.mark.parametrize(("value", "most"), [("math.exp(x[i])", 2), ("x[i]", 39)])
def test_only_so_many_loops_of_a_kernel_are_copied(value, most):
    kernel = kernel_of("y, x", f"for i in range(x.size): y[i] += {value}\n" * 40)
    assert 2 <= spirv.loops(kernel.entry(*np.zeros((2, 4), "f4")).spirv) - 40 <= most


@pytest.mark.parametrize("dtype", ["i2", "i4", "u4", "i8"])
def test_no_range_wraps(dtype):
    body = """
        t = gpu.grid(1)
        for i in range(ranges[t, 0], ranges[t, 1], ranges[t, 2] & MOST):
            out[t] += 100 + x[i & 3]
        """
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    ends, steps = (least, 0, 1, most - 1, most), (most // 9, most // 3, most // 3 + 1, most)
    ranges = np.array([(a, b, step) for a in ends for b in ends for step in steps], dtype)
    kernel, x = kernel_of("out, x, ranges", body, MOST=most), np.arange(4, dtype="i4")
    kernel[1, len(ranges)](out := np.zeros(len(ranges), "i4"), x, ranges)
    assert out.tolist() == [sum(100 + i % 4 for i in range(*row)) for row in ranges.tolist()]


def test_three_steps_may_pass_32_bits():
    body = "for i in range(0, x[0] & 2**29 - 1, min(max(x[1], 1), 1_500_000_000)): y[0] += x[i & 1]"
    y = np.zeros(1, "i4")
    kernel_of("y, x", body)[1, 1](y, np.array([2**29 - 1, 1_500_000_000], "i4"))
    assert y[0] == 2**29 - 1


def test_an_overlapping_argument_is_read_anew():
    kernel = kernel_of("y, x", "for i in range(y.size): y[i] = x[i] + 1")
    y = gpu.to_device(np.zeros(10, "i4"))
    kernel[1, 1](y[1:], y)
    assert y.copy_to_host().tolist() == list(range(10))
