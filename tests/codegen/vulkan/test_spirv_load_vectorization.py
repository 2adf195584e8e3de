"""Four adjacent accesses become one, wherever that changes no result."""

import textwrap
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import strategies as st
from support import spirv
from support.kernels import kernel_of
from support.lengths import search

from warmjit import gpu

pytestmark = pytest.mark.usefixtures("vulkan_gpu")
THREADS, EACH = 3, 16


def spread(*offsets):
    """Return four stores that are adjacent only if these offsets are equal."""
    stores = [f"y[n + {offset} + {k}] = {10 + k}" for k, offset in enumerate(offsets)]
    return "\n".join([*stores, "if x[n] < 9: y[n + 15] = 1"])


#: Each body, and how many vectors it loads and stores. A thread owns 16 items from `n` on.
BODIES = {
    "copy": ("for k in range(8): y[n + k] = x[n + 7 - k]", 2, 2),
    "in place": ("for k in range(4): y[n + k] = 3 * y[n + k] + k", 1, 1),
    "nested": (
        "for j in range(2):\n  for k in range(4): y[n + 4 * j + k] = x[n + k] * x[n + 4 + j]",
        1,
        2,
    ),
    "beside a slice": ("r = y[n + 1 :]\nfor k in range(4): y[n + k] = x[n + k] + r[0]", 1, 0),
    "stored twice": ("for k in range(4): y[n + k] = k\ny[n + 1] = 9", 0, 1),
    "at constant indices": ("for k in range(4): y[n + k] = x[k]", 0, 1),
    "three of four": ("for k in range(3): y[n + k] = x[n + k]", 0, 0),
    "loaded after a store": ("for k in range(4): y[n + k] = y[n] + y[n + 3] + 1", 0, 0),
    "beside an unknown index": (
        "for k in range(4):\n  y[n + k] = k\n  y[n + 8] += y[n + x[n + k] % 4]",
        1,
        0,
    ),
    "with a moving start": ("for k in range(4):\n  y[n + k] = 1\n  n += x[0] % 2 + 1", 0, 0),
    "with two products": (
        "a = x[0] % 2\n" + spread("a * (x[1] % 1)", "a * a", "a * a", "a * a"),
        0,
        0,
    ),
    "with one product": ("a = x[0] % 2\n" + spread(*["a * a"] * 4), 0, 1),
    "with two registers": (spread("gpu.threadIdx.x", *["gpu.blockIdx.x"] * 3), 0, 0),
    "with a byte that could wrap": ("a = x[0]\n" + spread("np.uint8(a)", "a", "a", "a"), 0, 0),
    "after a loop of no iterations": (
        "for j in range(x.size // 2**40): r = x[1:]\nfor k in range(4): y[n + k] = k\n"
        "if x[0] > 99:\n  for k in range(4): y[n + k] = r[n + k]",
        1,
        2,
    ),
    "past a branch": ("for k in range(4):\n  if x[n] > k: y[n + k] = k", 0, 0),
}


def as_kernel(body):
    return kernel_of("y, x", f"n = {EACH} * gpu.grid(1)\n{body}")


def vector_accesses(kernel, *arrays):
    module = kernel.entry(*arrays).spirv
    return spirv.count(module, "CompositeExtract") // 4, spirv.count(module, "CompositeConstruct")


def equals_python(body, dtype="i4"):
    kernel = as_kernel(body)
    for first, second in ((0, 0), (1, 4), (4, 3)):
        y, x = np.random.default_rng(0).integers(0, 9, (2, THREADS * EACH + 4)).astype(dtype)
        on_device = gpu.to_device(y)
        kernel[1, THREADS](on_device[first:], gpu.to_device(x)[second:])
        with np.errstate(over="ignore"):
            for thread in range(THREADS):
                own = SimpleNamespace(
                    threadIdx=SimpleNamespace(x=thread), blockIdx=SimpleNamespace(x=0)
                )
                exec(
                    body,
                    {"y": y[first:], "x": x[second:], "n": EACH * thread, "gpu": own, "np": np},
                )
        assert on_device.copy_to_host().tolist() == y.tolist()
    return vector_accesses(kernel, y, x)


@pytest.mark.parametrize("name", BODIES)
def test_vectors_move_as_one_at_any_alignment(name):
    body, *expected = BODIES[name]
    assert equals_python(body) == tuple(expected)


def test_a_narrow_sum_wraps_within_an_index():
    body = "a = x[0] + 252\ny[n] = x[np.uint8(a + 9) + 1] + 10 * x[np.int8(a - x[1] - 1) + 20]"
    assert equals_python(body) == (0, 0)


@pytest.mark.parametrize(("dtype", "count"), [("f4", 1), ("u4", 1), ("f8", 0), ("i2", 0)])
def test_only_words_are_vectorized(dtype, count):
    assert equals_python(BODIES["in place"][0], dtype) == (count, count)


def test_each_iteration_loads_an_index_of_its_own():
    """The iteration is too long for the front end to unroll."""
    value = "10 + k + x[n + k] * x[n + k + 1] + x[n + k + 2] * x[n + k + 3]"
    iteration = f"y[n + x[n + 8 + k] + k] = {value}"
    body = f"for k in range(4): {iteration}\nif x[n] < 9: y[n + 15] = 1"
    assert equals_python(body, "u4") == (2, 0)


def test_overlapping_arguments_keep_their_order():
    y = gpu.to_device(np.arange(8, dtype="i4"))
    as_kernel("for k in range(4): y[n + k] = x[n + k]")[1, 1](y[1:], y)
    assert y.copy_to_host().tolist() == [0, 0, 0, 0, 0, 5, 6, 7]


@pytest.mark.parametrize(
    ("ending", "loads"),
    [
        ("gpu.atomic.add(y, n, 5)", 1),
        ("if x[0] < 9: y.view(np.uint8)[0] = 5", 1),
        ("gpu.threadfence()\ny[0] = 5", 0),
    ],
)
def test_an_array_that_needs_atomics_is_not_vectorized(ending, loads):
    kernel = as_kernel(f"for k in range(4): y[n + k] = x[n + k]\n{ending}")
    y, x = np.zeros(4, "i4"), np.arange(4, dtype="i4")
    kernel[1, 1](y, x)
    assert (y.tolist(), vector_accesses(kernel, y, x)) == ([5, 1, 2, 3], (loads, 0))


@pytest.mark.parametrize(
    "loop",
    [
        "for j in range(50): s = s * s + 1",
        "for j in range(20): s = math.exp(s) + x[n + j]",
        "for j in range(1000): s = s * s + x[n + j]",
        "for j in range(100): s = s * s + x[n + j]\n" * 3,
    ],
)
def test_vectorizing_unrolls_no_loop_that_is_costly_or_beside_the_point(loop):
    x = np.zeros(4, "f4")
    entry = as_kernel(f"s = x[0]\n{loop}\nfor k in range(4): y[n + k] = s").entry(x.copy(), x)
    assert spirv.loops(entry.spirv) == loop.count("for")


def test_products_of_products_stay_simple():
    body = "a = b = x[0]\nfor k in range(60): a, b = a * a + x[1], b * b + x[1]\n"
    kernel, x = (
        as_kernel(body + "for k in range(4): y[n + k] = a - b + k"),
        np.arange(4, dtype="i4"),
    )
    kernel[1, 1](y := np.zeros(4, "i4"), x)
    assert y.tolist() == [0, 1, 2, 3]


def test_threads_store_single_items_of_one_vector():
    body = """
        i = gpu.grid(1)
        for k in range(4): y[4 * i + k] = k
        if i < y.size: y[4 * gpu.gridsize(1) + i] = i
        """
    kernel, y = kernel_of("y", body), np.zeros(5 * 2**14, "i4")
    kernel[2**8, 2**6](y)
    assert vector_accesses(kernel, y) == (0, 1)
    np.testing.assert_array_equal(y, np.r_[np.arange(2**16) % 4, np.arange(2**14)])


@st.composite
def bodies(draw):
    def item():
        near = ["k", "k", "k", "4 + k", "3 - k", "7 - k", "m + k", "k + 1", "2", "x[n + k] % 8"]
        return f"[n + {draw(st.sampled_from(near))}]"

    def line():
        kind = draw(st.integers(0, 5))
        value = f"{draw(st.sampled_from(['x', 'y', 'either']))}{item()} * 3 + s"
        return ("m = 4 - m", f"s = ({value}) % 101")[kind] if kind < 2 else f"y{item()} = {value}"

    loops = [
        [line() for _ in range(draw(st.integers(1, 3)))] for _ in range(draw(st.integers(1, 3)))
    ]
    text = "".join(
        f"for k in range(4):\n{textwrap.indent(chr(10).join(each), '  ')}\n" for each in loops
    )
    return f"m, s = 0, 1\neither = x if x[n] % 2 else y\n{text}y[n + 15] = s"


@pytest.mark.parametrize("share", [1 / 3, pytest.param(3, marks=pytest.mark.long)])
def test_generated_runs_equal_python(share):
    counts = []
    search(lambda body: counts.append(equals_python(body)), share, bodies())
    assert np.sum(counts, axis=0).all()
