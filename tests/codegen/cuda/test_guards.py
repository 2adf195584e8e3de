"""The guards that a kernel relies on, and what happens to a launch that fails one."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import kernel_of

from warmjit import gpu
from warmjit._codegen.passes import intervals

X = np.zeros(64, np.float32)
QUADS = """
    first = 4 * gpu.grid(1)
    if first < out.size:
        for j in range(4):
            out[first + j] = x[first + j] + amount
    """


def accesses(entry):
    return sorted(re.findall(r"\b(?:ld|st)\.global\S*", entry.ptx))


def test_adjacent_accesses_are_merged():
    entry = kernel_of("out, x, amount", QUADS).entry(X, X.copy(), X[0], arch="sm_90")
    assert accesses(entry) == ["ld.global.v4.f32", "st.global.v4.f32"]
    counts = [
        entry.report[f"{kind}_{when}"]
        for kind in ("loads", "stores")
        for when in ("before", "after")
    ]
    assert (counts, entry.report["packed"]) == ([4, 1, 4, 1], 2)


@pytest.mark.parametrize(
    ("body", "x", "load"),
    [
        ("for j in range(32): s += x[i * 32 + j]", X, "v4.f32"),
        ("for v in x[i]: s += v", X.reshape(8, 8), "v4.f32"),
        ("s = x[i, 0] - x[i, 1]", X.reshape(32, 2), "v2.f32"),
        ("s = pair(x, 2 * i)", X.astype("f8"), "v2.f64"),
        ("s = abs(x[i])", X.view("c8"), "v2.f32"),
        ("s = x[i].a + x[i].b", X.view([("a", "f4"), ("b", "f4")]), "v2.f32"),
        ("s = x[i] + x[i + 1]", X, "nc.f32"),
    ],
)
def test_the_loads_of_common_patterns(body, x, load):
    before = "@gpu.jit(device=True)\ndef pair(x, at): return x[at] * x[at + 1]"
    body = f"i, s = gpu.grid(1), np.float32(0)\n{body}\nout[i] = s"
    kernel = kernel_of("out, x", body, "specialize='x.shape[-1]'", before)
    entry = kernel.entry(X.copy(), x, arch="sm_90")
    loads = {each for each in accesses(entry) if "ld" in each}
    if "release 12." in entry.ptx and re.search(r"for |pair", body):
        load = load.partition(".")[2]  # NVRTC 12 does not merge these.
    assert loads == {f"ld.global.{load}"}


def test_plain_indexing_is_32_bit_arithmetic_without_tests():
    body = """
        for i in range(gpu.grid(1), out.size, gpu.gridsize(1)):
            row, column = i // width, i % width
            if column > 0:
                out[i] = x[row, column - 1] + x[row // 2, column]
        """
    entry = kernel_of("out, x, width", body).entry(X, np.zeros((8, 8), "f4"), 8, arch="sm_90")
    assert b"wrap" not in entry.artifacts["cuda"]
    assert not re.search(r"(div|rem|setp\.\w+|mul\.lo)\.[su]64", entry.ptx)


@pytest.mark.parametrize(
    ("line", "restricted"),
    [
        ("pass", ["out", "x"]),
        ("gpu.syncthreads()", ["x"]),
        ("gpu.threadfence()", ["x"]),
        ("gpu.atomic.add(out, 0, 1)", ["x"]),
        ("gpu.threadfence_system()", []),
    ],
)
def test_restrict_spares_what_threads_could_talk_through(line, restricted):
    entry = kernel_of("out, x", f"out[0] = x[0]\n{line}").entry(X, X.copy(), arch="sm_90")
    assert re.findall(r"__restrict__ ([a-z]+)", entry.artifacts["cuda"].decode()) == restricted


BROKEN_FIRST = """
    @gpu.jit
    def kernel(out, x, y, value, at):
        out[gpu.grid(1) + at] = x[gpu.grid(1)] + y[gpu.grid(1)] + value

    out, x = np.zeros(4), np.zeros(4)
    calls = [(-1, 0), (2**40, 1), (5, 2), (-1, -1), (5, 2**31)]
    result = [kernel.entry(out, x, x[1:], *call, arch="sm_90").key for call in calls[::ORDER]]
    """


def test_failing_a_guard_that_the_code_does_not_rely_on_compiles_nothing(project):
    project.write(main=BROKEN_FIRST.replace("ORDER", "-1"))
    cold = project.run()
    project.edit("main", "[::-1]", "[::1]")
    warm = project.run(WARMJIT_FORBID_COMPILE="1")
    guarded, fallback = warm.result[0], warm.result[-1]
    assert warm.result == [guarded] * 3 + [fallback] * 2 and guarded != fallback
    assert (cold.counts, warm.counts, warm.compilers) == ((2, 0), (0, 2), [])
    assert cold.result == warm.result[::-1]


def test_arrays_past_32_bits(real_gpu):
    body = """
        for i in range(gpu.grid(1), x.shape[0], gpu.gridsize(1)):
            x[i, -1] = i % 251
        """
    x, out = gpu.device_array((2**16 + 3, 2**16), np.uint8), np.zeros(2)
    kernel_of("x", body)[64, 256](x)
    kernel_of("out, x", "out[:] = x[-1, -1], x.flat[2**32 + 2**16 - 1]")[1, 1](out, x)
    assert out.tolist() == [(2**16 + 2) % 251, 2**16 % 251]


def test_grids_past_32_bits(real_gpu):
    kernel = kernel_of("out", "if gpu.grid(1) == gpu.gridsize(1) - 1: out[0] = gpu.grid(1)")
    out = np.zeros(1)
    for blocks in (3, 2**22 + 1):
        kernel[blocks, 1024](out)
        assert out[0] == blocks * 1024 - 1


def test_large_arrays_get_the_fallback_version():
    kernel = kernel_of("x", "x[gpu.grid(1)] = 1")
    sizes = (8, 2**30 - 1, 2**30, 2**40)
    entries = [kernel.entry(np.broadcast_to(X[0], size), arch="sm_90") for size in sizes]
    assert entries[0] is entries[1] is not entries[2] is entries[3]


OPERATIONS = {
    "add": lambda a, b: a + b, "sub": lambda a, b: a - b, "mul": lambda a, b: a * b,
    "floordiv": lambda a, b: b and a // b, "mod": lambda a, b: b and a % b,
    "and_": lambda a, b: a & b, "or_": lambda a, b: a | b, "xor": lambda a, b: a ^ b,
    "lshift": lambda a, b: a << (b & 63), "rshift": lambda a, b: a >> (b & 63),
    "min": min, "max": max, "wrap": lambda a, b: a + b if a < 0 else a,
    "neg": lambda a: -a, "abs": abs,
}  # fmt: skip
#: A number between its two bounds.
TRIPLES = st.lists(st.integers(-9, 9) | st.integers(-(2**63), 2**63), min_size=3, max_size=3).map(
    sorted
)


@settings(max_examples=10 * settings().max_examples)
@given(a=TRIPLES, b=TRIPLES)
def test_generated_intervals_hold_every_result(a, b):
    assert OPERATIONS.keys() == intervals.RULES.keys()
    for name, operation in OPERATIONS.items():
        given = [a, b][: 1 if name in ("neg", "abs") else 2]
        low, high = intervals.RULES[name](*(tuple(each[::2]) for each in given))
        assert low <= operation(*(each[1] for each in given)) <= high, name
    for name in intervals.MIRRORED:
        low, high = intervals.given(name, getattr(a[1], f"__{name}__")(b[1]), a[::2], b[::2])
        assert low <= a[1] <= high, name
