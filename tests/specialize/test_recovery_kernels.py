"""Kernels that have no source, and are compiled from their bytecode."""

import ast
import os
import py_compile

import numpy as np
import pytest
from support import control_flow
from support.project import ROOT

from warmjit import CompileError, gpu

KERNEL = """
@gpu.jit(device=True)
def steps(n):
    count = 0
    while n != 1 and count < 100:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        count += 1
    return count

@gpu.jit
def kernel(out):
    first = gpu.shared.array(4, np.int64)
    second = gpu.shared.array(4, np.int64)
    i = gpu.threadIdx.x
    first[i], second[i] = steps(i + 1), 100 * i
    gpu.syncthreads()
    if not 0 <= i < out.size:
        return
    out[i] = first[3 - i] + second[i]
"""
EXPECTED = [2, 107, 201, 300]


def run(text):
    names = {"gpu": gpu, "np": np}
    exec(compile(text, "<generated>", "exec"), names)
    out = np.zeros(4, np.int64)
    names["kernel"][1, 4](out)
    return out.tolist()


def test_a_kernel_from_exec_runs(emulated_gpu):
    assert run(KERNEL) == EXPECTED


def test_a_kernel_from_a_tree_without_positions_keeps_its_arrays_apart(emulated_gpu):
    assert run(control_flow.without_positions(ast.parse(KERNEL))) == EXPECTED


def test_a_kernel_in_a_pyc_file_runs_and_is_cached(project):
    project.write(
        shipped=KERNEL,
        main="""
        import pytest, shipped
        from support import emulator
        with pytest.MonkeyPatch.context() as patch, emulator.installed(patch):
            result = np.zeros(4, np.int64)
            shipped.kernel[1, 4](result)
        """,
    )
    path = project.folder / "shipped.py"
    py_compile.compile(str(path), str(path.with_suffix(".pyc")), doraise=True)
    path.unlink()
    cold, warm = (project.run(PYTHONPATH=f"{ROOT}{os.pathsep}{ROOT / 'tests'}") for _ in range(2))
    assert (cold.result, cold.counts) == (EXPECTED, (1, 0))
    assert (warm.result, warm.counts) == (EXPECTED, (0, 1))


@pytest.mark.parametrize("check", ["assert out[0]", "def f():\n        assert out[0]\n    f()"])
def test_an_assertion_in_a_pyc_file_holds_under_optimization(project, vulkan_gpu, check):
    project.write(
        shipped=f"@gpu.jit\ndef kernel(out):\n    {check}\n    out[0] = 7",
        main="import shipped\nshipped.kernel[1, 1](result := np.zeros(1))",
    )
    path = project.folder / "shipped.py"
    py_compile.compile(str(path), str(path.with_suffix(".pyc")), doraise=True)
    path.unlink()
    assert project.run(PYTHONOPTIMIZE="1").result == [0]


def test_an_error_in_a_recovered_kernel_has_its_line(emulated_gpu):
    with pytest.raises(CompileError, match="<generated>:4: "):
        run("@gpu.jit\ndef kernel(out):\n    out[0] = 1\n    out[1] = out.nothing")


def test_a_kernel_that_cannot_be_recovered_is_refused(emulated_gpu):
    with pytest.raises(CompileError, match=r"`kernel` is missing.*`with` statement on line 3"):
        run("@gpu.jit\ndef kernel(out):\n    with out:\n        pass")
