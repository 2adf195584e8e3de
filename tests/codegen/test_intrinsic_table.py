"""Each row of the table of intrinsics is exported, documented, and compiles where it says so."""

import ast
import functools
import inspect
import pydoc
import textwrap

import numpy as np
import pytest
from support import spirv
from support.kernels import kernel_of
from support.project import ROOT, python

from warmjit import CompileError, gpu
from warmjit._program.intrinsic_table import HINTED_STORES, INTRINSICS, ROWS, Refused
from warmjit._program.vocabulary import Intrinsic

USABLE = [row for row in ROWS.values() if row.rule != "namespace"]
#: The argument for each parameter that cannot take the integer `n`.
ARGUMENTS = {"ndim": "1", "shape": "4", "dtype": "np.int32", "ary": "x", "ndarray": "TABLE"}
ARGUMENTS["array"] = "x"
#: How to store the result of each intrinsic that does not give a number.
RESULTS = {
    **dict.fromkeys(["shared.array", "local.array", "const.array_like"], "out[{n}] = {use}[n]"),
    "match_all_sync": "out[{n}] = {use}[0]",
    **dict.fromkeys(["cg.this_grid", *HINTED_STORES], "{use}"),
}


def line_for(row, n):
    """A line that uses a row, and stores any result so that its code is not dropped."""
    required = [name for name, default in row.defaults.items() if not default]
    arguments = ", ".join(ARGUMENTS.get(name, "n") for name in required)
    use = f"gpu.{row.name}" if row.parameters is None else f"gpu.{row.name}({arguments})"
    is_void = row.is_effect and not (
        hasattr(row.rule, "items") or row.rule.result or row.rule.handler
    )
    return RESULTS.get(row.name, "{use}" if is_void else "out[{n}] = {use}").format(n=n, use=use)


def compile_rows(rows, arch):
    body = "\n".join(line_for(row, n) for n, row in enumerate(rows))
    kernel = kernel_of("out, x, n", body, TABLE=np.arange(4))
    return kernel.entry(np.zeros(len(rows)), np.zeros(4, np.uint32), 1, arch=arch)


def test_every_row_compiles_for_cuda():
    """In one kernel, since each run of NVRTC is slow."""
    assert compile_rows(USABLE, "sm_90").cubin


@pytest.mark.parametrize("row", USABLE, ids=lambda row: row.name)
def test_a_row_compiles_for_vulkan_or_is_refused_with_its_fix(row, monkeypatch, tmp_path):
    if isinstance(row.vulkan, Refused):
        with pytest.raises(CompileError) as error:
            compile_rows([row], "vulkan")
        assert str(error.value).endswith(f"Fix: {row.vulkan.fix}")
    else:
        with spirv.validating(monkeypatch, tmp_path):
            assert compile_rows([row], "vulkan").spirv


def test_the_table_and_the_exports_agree():
    exported = {name for name in gpu.__all__ if isinstance(getattr(gpu, name), Intrinsic)}
    assert exported == {name for name in ROWS if "." not in name}
    for name in ROWS.keys() - {"cg.this_grid()", "cg.this_grid().sync"}:
        assert functools.reduce(getattr, name.split("."), gpu) is INTRINSICS[name]


def test_a_row_has_parameters_if_it_is_a_function():
    for row in ROWS.values():
        assert (row.parameters is None) == isinstance(row.rule, str), row.name
        assert ast.parse(f"def function({row.parameters or ''}): pass")


def test_each_name_has_a_docstring_of_its_own():
    summaries = {inspect.getdoc(each).partition("\n\n")[0] for each in INTRINSICS.values()}
    assert len(summaries) == len(ROWS)
    assert all(summary.endswith(".") for summary in summaries)


def test_help_shows_the_meaning_the_parameters_and_what_vulkan_lacks():
    text = pydoc.render_doc(gpu.shfl_sync, renderer=pydoc.plaintext)
    assert "Return the `value` of lane `src_lane`" in text
    assert "gpu.shfl_sync(mask, value, src_lane)" in text and "Vulkan does not have this" in text
    assert "add" in dir(gpu.atomic)


@pytest.mark.long
def test_a_kernel_passes_mypy(tmp_path):
    pytest.importorskip("mypy")
    source = """
        import numpy as np
        from numpy.typing import NDArray
        from warmjit import gpu

        def kernel(a: NDArray[np.int32]) -> int:
            i = gpu.grid(1)
            row, column = gpu.grid(2)
            tile = gpu.shared.array(32, gpu.bfloat16)
            tile[gpu.threadIdx.x % gpu.warpsize] = a[row + column]
            gpu.syncthreads()
            gpu.atomic.add(a, i, 1)
            gpu.cg.this_grid().sync()
            return gpu.blockIdx.x * gpu.blockDim.x + gpu.laneid
        """
    (tmp_path / "user.py").write_text(textwrap.dedent(source))
    flags = ["--strict", "--warn-unreachable", "--follow-imports=silent"]
    done = python("-m", "mypy", *flags, f"--cache-dir={tmp_path}", tmp_path / "user.py", cwd=ROOT)
    assert done.returncode == 0, done.stdout
