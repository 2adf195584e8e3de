"""The compiler's work, counted in calls, grows as a low power of a kernel's depth."""

import collections
import functools
import os
import sys

import numpy as np
import pytest
from support.kernels import kernel_of
from support.lengths import mostly_long

import warmjit
from warmjit._infer.statements import BodyLowering

PACKAGE = os.path.dirname(warmjit.__file__) + os.sep
FOR, WHILE = "for i{k} in range(n):", "while x[{k}] < n:"


def nest(depth, before, header, after, innermost="pass"):
    """Statements within each other. In each text, {k} is the level and {j} the next one."""

    def level(k):
        if k == depth:
            return [innermost.format(k=k)]
        first, head, last = (text.format(k=k, j=k + 1) for text in (before, header, after))
        inside = [*level(k + 1), *last.splitlines()]
        return [*first.splitlines(), head, *(f"    {line}" for line in inside)]

    return "\n".join(level(0)), ""


def loops(before, header, after, innermost="pass"):
    return lambda depth: nest(depth, before, header, after, innermost)


def expression(form, start="n", use="x[0] = {}"):
    def make(depth):
        return use.format(functools.reduce(lambda e, _: form.format(e), range(depth), start)), ""

    return make


def calls(body):
    def make(depth):
        texts = [f"def f{depth}(x, n, v):\n    return v + x[n]"]
        texts += [f"def f{k}(x, n, v):\n" + body.format(j=k + 1) for k in range(depth)]
        return "x[0] = f0(x, n, 0)", "\n".join(f"@gpu.jit(device=True)\n{t}" for t in texts)

    return make


def repeated(first, line, last):
    return lambda depth: ("\n".join([first, *[line] * depth, last]), "")


def reading_every_level(depth):
    total = " + ".join(f"v{k}" for k in range(depth))
    return nest(depth, "v{k} = 0", FOR, "v{k} += 0.5", f"x[0] = {total}")


KERNELS = {
    "for loops that widen": loops("v{k} = 0", FOR, "v{k} += 0.5\nx[0] = v{k}"),
    "while loops that widen": loops("v{k} = 0", WHILE, "v{k} += 0.5\nx[{k}] += v{k}"),
    "loops that widen twice": loops("v{k} = w{k} = 0", FOR, "w{k} += v{k}\nv{k} += 0.5"),
    "loops that read every level": reading_every_level,
    "loops that widen a tuple": loops("v{k} = 0, n", FOR, "v{k} = v{k}[1] / 2, v{k}[0]"),
    "loops that widen a view": loops("v{k} = x", FOR, "v{k} = v{k}[::2]\nv{k}[0] = 1"),
    "loops that read before they assign": loops("", FOR, "if i{k}: x[0] = v{k}\nv{k} = i{k}"),
    "loops that carry intervals": loops("v{k} = 0", FOR, "v{k} += 1\nx[v{k}] = 1"),
    "loops that carry a thread's index": loops(
        "v{k} = 0", FOR, "v{k} += gpu.threadIdx.x", "gpu.syncthreads()"
    ),
    "loops that threads leave": loops(
        "gpu.syncthreads() if {k} == 0 else None", FOR, "if x[gpu.grid(1)]: break"
    ),
    "loops of constant length": loops("", "for i{k} in range(2):", "x[i{k}] += 1"),
    "loops of one iteration": loops("", "for i{k} in range(1):", "", "x[0] += 1"),
    "loops that halve a step": loops("v{k} = 4", "while v{k} > 0:", "v{k} //= 2\nx[v{k}] += 1"),
    "branches that widen": loops("v{k} = 0", "if x[{k}] > n:", "v{k} = 0.5\nx[0] = v{k}"),
    "branches that return": loops(
        "if x[gpu.grid(1)] > {k}: return\ngpu.syncthreads()", "if n > {k}:", "x[0] = 1"
    ),
    "calls in loops that widen": calls(
        "    for i in range(n):\n        v += f{j}(x, n, v)\n    return v"
    ),
    "calls with literals": calls("    return f{j}(x, 1, 2 * v) + 1"),
    "nested tuples that are compared": expression("({}, n)", use="t = {}\nx[:2] = t == t, t < t"),
    "conditional expressions": expression("({} if x[n] > 1 else n + 1)"),
    "conditions within conditions": expression("(n if {} > 3 else 2)"),
    "short circuits": expression("({} and n or 2)"),
    "chained comparisons": expression("(0 < {} < n)"),
    "divisions": expression("(({}) // n % 7)"),
    "indices within indices": expression("int(x[{}])"),
    "index arithmetic": expression("(3 * ({} + n) - 1)", use="x[{0}] = x[{0} + 1]"),
    "slices of slices": expression("{}[n::n]", "x", "{}[0] = 1"),
    "functions": expression("abs(min(np.sign({}), divmod(n, 3)[0]))"),
    "casts": expression("np.int32(np.int64({}) + 1)", use="x[{}] = 1"),
    "complex numbers": expression("(complex({}).conjugate() * 2j).real"),
    "a variable that doubles": repeated("v = gpu.grid(1)", "v = v + v", "x[v] = x[v + 1] / n"),
    "a variable that is squared": repeated("v = n", "v = v * v + v", "x[4 * v] = x[4 * v + 1]"),
}


def calls_to_compile(kernel, arch):
    """How often each of warmjit's functions is called."""
    counts = collections.Counter()

    def count(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):
            counts[frame.f_code] += 1

    sys.setprofile(count)
    try:
        kernel.entry(np.zeros(32, np.float32), 2, arch=arch)
    finally:
        sys.setprofile(None)
    return counts


@pytest.mark.parametrize("arch", [pytest.param("sm_90", marks=pytest.mark.long), "vulkan"])
@pytest.mark.parametrize("name", mostly_long(KERNELS, 8))
def test_twice_the_depth_takes_at_most_sixteen_times_the_work(name, arch):
    """That allows for a fourth power. A doubling at each level would give 64."""
    shallow, deep = (
        calls_to_compile(kernel_of("x, n", body, before=before), arch)
        for body, before in map(KERNELS[name], (6, 12))
    )
    grown = {code: (shallow[code], n) for code, n in deep.items() if n > 16 * shallow[code] + 400}
    assert not grown


@pytest.mark.parametrize(("depth", "passes"), [(1, 3), (6, 48), (12, 168)])
def test_passes_over_loops_that_widen_grow_with_the_square_of_the_depth(depth, passes):
    body, _ = KERNELS["for loops that widen"](depth)
    counts = calls_to_compile(kernel_of("x, n", body), "vulkan")
    assert counts[BodyLowering._block.__code__] - 1 == passes


@pytest.mark.long
def test_deep_loops_that_widen_give_pythons_result(any_gpu):
    body, _ = nest(12, "v{k} = 1", FOR, "v{k} += v{j} / 4\nx[{k}] = v{k}", "v{k} = x[20] + 2")
    kernel, ours, theirs = kernel_of("x, n", body), np.zeros(32), np.zeros(32)
    kernel[1, 1](ours, 2)
    kernel.py_func(theirs, 2)
    assert ours.tolist() == theirs.tolist()
