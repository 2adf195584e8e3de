"""lavapipe ignores conditions that nest over 80 deep. No kernel may get there."""

import numpy as np
import pytest
from support.kernels import kernel_of

from warmjit import CompileError
from warmjit._codegen.vulkan import nesting

pytestmark = pytest.mark.usefixtures("vulkan_gpu")

COUNT, T = 100, np.arange(128)
STEPS = np.minimum(T + 1, COUNT)


def repeated(text, indent=0):
    lines = [line for n in range(COUNT) for line in text.format(n=n).splitlines()]
    return "".join(" " * indent + line + "\n" for line in lines)


FIND = f"@gpu.jit(device=True)\ndef find(x, t):\n{repeated('if x[t] + t == {n}: return {n}', 4)}"
#: Each body, and what it leaves in `x`.
DEEP = {
    "return": (repeated("x[t] += 1\nif t == {n}: return"), STEPS),
    "continue": (
        "for j in range(x[t] + 3):\n    if j == 2: break\n"
        + repeated("x[t] += 1\nif t == {n}: continue", 4),
        2 * STEPS,
    ),
    "return from a loop": (
        "for j in range(x[t] + 2):\n" + repeated("x[t] += 1\nif t == {n}: return", 4) + "x[t] = 0",
        STEPS * (T < COUNT),
    ),
    "elif": (
        "if t < 0: pass\n" + repeated("elif t <= {n}: gpu.atomic.add(x, t, {n})"),
        T * (T < COUNT),
    ),
    "results": ("x[t] = find(x, t)", np.where(T < COUNT, T, -1)),
    "barriers": (
        repeated("if x.size == {n}: return")
        + "x[t] = t\ngpu.syncthreads()\nt2 = x[t ^ 63]\ngpu.syncthreads()\nx[t] = t2",
        T ^ 63,
    ),
}


QUICK = ("results",)
CASES = [pytest.param(name, marks=() if name in QUICK else pytest.mark.long) for name in DEEP]


@pytest.mark.parametrize("name", CASES)
def test_a_hundred_conditions_all_count(name):
    (body, expected), x = DEEP[name], np.zeros(T.size, np.int32)
    kernel_of("x", f"t = gpu.grid(1)\n{body}", before=f"{FIND}    return -1")[2, 64](x)
    assert x.tolist() == expected.tolist()


def test_a_hundred_checks_of_debug_all_count():
    kernel = kernel_of("x", repeated("x[gpu.grid(1) + {n}] = {n}"), "debug=True")
    x = np.zeros(COUNT, np.int32)
    kernel[1, 1](x)
    assert x.tolist() == list(range(COUNT))
    with pytest.raises(IndexError, match="index 95 is out"):
        kernel[1, 1](x[:95])


def test_what_stays_too_deep_is_refused(monkeypatch):
    monkeypatch.setattr(nesting, "_MAX_DEPTH", 4)
    body = "".join(f"{' ' * n}for i{n} in range(x.size):\n" for n in range(5)) + "     x[0] += 1"
    with pytest.raises(CompileError, match=r"loops and calls nest over 2 deep.*\nFix: "):
        kernel_of("x", body).entry(T)
