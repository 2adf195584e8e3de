"""Short ways to run a few lines as a kernel."""

import textwrap

import numba
import numpy as np
import pytest

from support.project import define
from warmjit import gpu
from warmjit._infer import ir


def on_each_gpu(name, values, quick):
    """Runs a test for each value and each of `any_gpu`. On Vulkan, all but `quick` are long."""
    assert set(quick) <= set(values)
    cases = [
        pytest.param(device, value, marks=[pytest.mark.long] * is_long)
        for device in ("emulated_gpu", "real_gpu", "vulkan_gpu")
        for value in values
        for is_long in [device == "vulkan_gpu" and value not in quick]
    ]
    return pytest.mark.parametrize(f"any_gpu, {name}", cases, indirect=["any_gpu"])


def in_groups(items, size):
    """One group, except on Vulkan: lavapipe compiles a kernel in time quadratic in its size."""
    size = size if gpu.capabilities().backend == "vulkan" else len(items)
    return [items[start : start + size] for start in range(0, len(items), size)]


def kernel_of(parameters, body, options="", before="", **names):
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    text = f"{textwrap.dedent(before)}\n@gpu.jit({options})\ndef kernel({parameters}):\n{body}"
    return define(text, **names).kernel


def stages_of(kernel, *args, arch="vulkan"):
    """Compile a kernel, and return its IR after each stage, by the stage's name."""
    stages = {}
    with ir.observing(stages.setdefault):  # The maths library's functions come later.
        kernel.entry(*args, arch=arch)
    return stages


def ulps(ours, theirs):
    """The largest error, in steps of the floats around the right value or, if complex, its size."""
    with np.errstate(all="ignore"):
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        steps = abs(ours.astype("c16") - theirs) / np.spacing(abs(theirs))
    return np.where(same, 0, np.where(np.isnan(steps), np.inf, steps)).max()


def run_beside_numba(body, *columns):
    """Run `body` for each row of values of a and b, as a kernel and under numba."""
    text = "import cmath\ndef f(a, b):\n    " + body.replace("\n", "\n    ")
    text += "\ndevice = gpu.jit(f, device=True)"
    theirs = numba.njit(define(text).f, error_model="numpy")
    expected = [theirs(*row) for row in zip(*columns, strict=True)]
    kinds = [numba.types.unliteral(kind) for kind in theirs.nopython_signatures[0].return_type]
    # One array for each type, since a Vulkan device binds only so many.
    tables = {str(kind): np.zeros((len(kinds), len(expected)), str(kind)) for kind in kinds}
    outs = [tables[str(kind)][row] for row, kind in enumerate(kinds)]
    targets = "".join(f"{kind}s[{row}, i], " for row, kind in enumerate(kinds))
    text += f"\n@gpu.jit\ndef kernel(a, b, {', '.join(name + 's' for name in tables)}):"
    text += f"\n    i = gpu.grid(1)\n    {targets} = device(a[i], b[i])"
    cell = define(text)
    cell.kernel[len(expected), 1](*columns, *tables.values())
    ours = cell.device.entry(*(column[0] for column in columns)).return_type
    assert ours == str(numba.types.Tuple(kinds))
    return outs, [
        np.array(c, out.dtype) for c, out in zip(zip(*expected, strict=True), outs, strict=True)
    ]


def run_each_beside_numba(expressions, *columns, at_once=100):
    ours, theirs = [], []
    for group in in_groups(expressions, at_once):
        lines = [f"r{index} = {text}" for index, text in enumerate(group)]
        lines.append("return " + "".join(f"r{index}, " for index in range(len(group))))
        mine, right = run_beside_numba("\n".join(lines), *columns)
        ours, theirs = ours + mine, theirs + right
    return ours, theirs


def run_beside_python(body, before=""):
    """Run `body` as a kernel and in Python for n from 0 to 2, and compare what it writes."""
    kernel = kernel_of("out, x, n", body, before=before)
    plain = before.replace("@gpu.jit(device=True)", "")
    function = kernel_of("out, x, n", body, before=plain).py_func
    for n in range(3):
        ours, theirs = np.zeros((2, 12))
        kernel[1, 1](ours, np.arange(1.0, 13).reshape(3, 4), n)
        function(theirs, np.arange(1.0, 13).reshape(3, 4), n)
        assert ours.tolist() == theirs.tolist()
