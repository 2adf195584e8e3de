"""The modules that a frozen package's runtime is made of."""

import ast
import sys
from pathlib import Path

import pytest

import warmjit
from warmjit._freeze import vendoring

ROOT = Path(warmjit.__file__).parent
#: These serve only what needs a compiler, so a frozen package refuses to import them.
NEVER_IMPORTED = ("gpu/_numba_cuda/compiling.py", "gpu/_numba_cuda/modules.py", "gpu/_simulator.py")


def run_at_import(node):
    """Yield the nodes that run when a module is imported."""
    for child in ast.iter_child_nodes(node):
        is_for_types = isinstance(child, ast.If) and ast.unparse(child.test).endswith("CHECKING")
        if not isinstance(child, ast.FunctionDef) and not is_for_types:
            yield child
            yield from run_at_import(child)


def imported(source):
    for node in run_at_import(ast.parse(source.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]


@pytest.mark.parametrize("with_kernels", [False, True])
def test_a_runtime_imports_only_itself_numpy_and_the_standard_library(with_kernels):
    modules, missing = vendoring.modules(with_kernels), []
    for path in modules.keys() - NEVER_IMPORTED:
        for name in imported(modules[path]):
            top, *rest = name.split(".")
            file = "/".join(rest) + ".py"
            if top == "warmjit":
                is_missing = (ROOT / file).exists() and file not in modules
            else:
                is_vulkans = top == "wgpu" and path.startswith("_driver/vulkan/")
                is_missing = top not in (*sys.stdlib_module_names, "numpy") and not is_vulkans
            missing += [(path, name)] * is_missing
    assert missing == []


def test_each_replaced_module_exists():
    assert [name for name in vendoring.REPLACED if not (ROOT / f"{name}.py").exists()] == []
