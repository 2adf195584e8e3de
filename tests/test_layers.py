"""Imports point one way."""

import ast

from support.project import ROOT

BASE = {"_arrival", "_concurrency", "_errors", "_events", "_lean", "_stats"}
MAY_IMPORT = {
    "_program": BASE,
    "_settings": BASE,
    "_cache": BASE | {"_settings", "_native"},
    "_explain": BASE | {"_settings", "_cache", "_program", "_pipeline"},
    "_types": {"_lean", "_program"},
    "_specialize": BASE | {"_program", "_types"},
    "_infer": BASE | {"_program", "_types", "_specialize"},
    "_analysis": {"_lean", "_program", "_types", "_specialize", "_infer"},
    "_cpu_driver": BASE | {"_program", "_cache"},
    "_runtime": BASE | {"_program", "_settings", "_shortcuts"},
    "_cuda_driver": BASE | {"_program", "_runtime"},
    "_vulkan_driver": BASE | {"_program", "_runtime"},
    "_codegen": BASE | {"_program", "_types", "_specialize", "_infer", "_analysis", "_cpu_driver"},
}
NUMBA_ADAPTERS = (
    "_adoption/",
    "_codegen/cpu/",
    "_cpu_driver/engine.py",
    "_program/arguments.py",
    "_program/declared.py",
    "_program/extensions/",
    "_program/plugins.py",
    "_program/stock.py",
    "_targets/host.py",
)


def imports():
    for path in (ROOT / "warmjit").rglob("*.py"):
        name = path.relative_to(ROOT / "warmjit").as_posix()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((name, (prefix + alias.name).split(".")) for alias in node.names)


def test_each_stage_knows_only_the_ones_below_it():
    used = {layer: set() for layer in MAY_IMPORT}
    for name, module in imports():
        layer = name.partition("/")[0]
        if layer in used and module[0] == "warmjit":
            used[layer].update(module[1:2])
    assert all(used.values())
    assert {k: v - MAY_IMPORT[k] - {k} for k, v in used.items()} == {k: set() for k in used}


def test_numba_is_used_only_in_its_adapters():
    users = {name for name, module in imports() if module[0] in ("numba", "llvmlite")}
    assert users and [name for name in users if not name.startswith(NUMBA_ADAPTERS)] == []
